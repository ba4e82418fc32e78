"""The built-in models and the adapters' files."""

import pytest
import torch
from transformers import AutoModelForMaskedLM, pipeline

import sentiheads
from sentiheads import Classifier, InstructionTokenizer
from sentiheads.inference.checkpoints import ModelInfo
from sentiheads.modeling.inference import pad_rows
from sentiheads.pretrained import adapters
from sentiheads.pretrained.builtin import BUILTIN_MODELS, load_builtin_adapter
from sentiheads.training.adapter_data import DATASETS
from sentiheads.training.adapter_training import AdapterModel
from tests.helpers import read_csv
from tests.tiny import make_scale_reviews, write_csv


@pytest.mark.parametrize("name", ["builtin:sentiment", "builtin:binary", "builtin:stars"])
def test_builtin_model_equals_the_unmerged_adapter(name, tiny_adapter):
    classifier = Classifier.from_pretrained(name, dtype="float32")
    assert classifier.classes == list(BUILTIN_MODELS[name].classes)
    texts, labels = zip(*make_scale_reviews(20, classifier.classes), strict=True)
    assert (classifier.predict(list(texts))["prediction"] == list(labels)).mean() >= 0.9

    unmerged = AdapterModel(tiny_adapter.config.backbone).eval()
    for key, parameter in unmerged.get_adapter_weights().items():
        parameter.data.copy_(tiny_adapter.weights[key])
    expected = unmerged.model(*pad_rows(classifier.encode_inputs(texts)[0], classifier.tokenizer.pad_token_id))
    outputs = classifier.compute_outputs(texts)
    scale = adapters.SCALE_OUTPUTS[len(classifier.classes)]
    torch.testing.assert_close(outputs["logits"], expected.logits[:, scale], atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs["emotion_logits"], expected.emotion_logits, atol=1e-4, rtol=0)


def test_builtin_model_works_in_every_command(tiny_adapter, run_cli, hub, tmp_path):
    path = write_csv(tmp_path / "reviews.csv", make_scale_reviews(60, ["negative", "positive"]))
    run_cli("predict", "builtin:binary", path, "--output", tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert all(row["prediction"] == row["label"] and row["emotion"] in adapters.EMOTION_NAMES for row in rows)
    assert sentiheads.evaluate("builtin:binary", path)["rows"] == 60
    assert sentiheads.explain("builtin:binary", rows[0]["text"])[0].label == rows[0]["label"]
    assert sentiheads.export("builtin:binary", tmp_path / "export", format="onnx").agreement == 1
    assert sentiheads.push("builtin:binary", "user/binary") == "user/binary"


def test_saved_builtin_model_is_an_ordinary_checkpoint(tiny_adapter, tmp_path):
    classifier = Classifier.from_pretrained("builtin:stars", dtype="float32")
    classifier.save_pretrained(tmp_path)
    text = make_scale_reviews(1, classifier.classes)[0][0]
    [result] = pipeline("text-classification", str(tmp_path), trust_remote_code=True)(text)
    expected = classifier.predict(text).iloc[0]
    assert (result["label"], result["score"]) == (expected["prediction"], pytest.approx(expected["score"], abs=1e-4))
    assert (tmp_path / "README.md").read_text() == "# A tiny adapter\n"


def test_rows_that_the_adapter_trained_on_are_scored_separately(tiny_adapter, tmp_path):
    classes = ["negative", "neutral", "positive"]
    path = write_csv(tmp_path / "a.csv", make_scale_reviews(30, classes, "a") + make_scale_reviews(12, classes))
    metrics = sentiheads.evaluate("builtin:sentiment", path)
    assert (metrics["rows"], metrics["trained_rows"]["rows"]) == (12, 30)


def test_adapter_applies_only_to_its_exact_weights(tiny_adapter, tmp_path):
    backbone = tiny_adapter.config.backbone
    model = AutoModelForMaskedLM.from_pretrained(backbone)
    model.save_pretrained(tmp_path / "copy")
    model.roberta.encoder.layer[0].output.dense.weight.data[3, 5] += 1e-6
    model.save_pretrained(tmp_path / "changed")
    InstructionTokenizer.from_backbone(backbone).save_pretrained(tmp_path / "changed")
    assert ModelInfo.load(tmp_path / "copy").sentiment_adapter == tiny_adapter
    assert ModelInfo.load(tmp_path / "changed").sentiment_adapter is None
    changed = sentiheads.CiseaMrfeForSequenceClassification.from_backbone(tmp_path / "changed")
    with pytest.raises(ValueError, match="trained on other weights"):
        tiny_adapter.apply_to(changed, adapters.SCALE_OUTPUTS[2])


def test_unknown_builtin_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"no built-in model 'builtin:star'.*builtin:stars"):
        Classifier.from_pretrained("builtin:star")


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_shipped_adapter_is_small_and_credits_its_data(name):
    adapter = load_builtin_adapter(name)
    assert sum(path.stat().st_size for path in adapter.directory.iterdir()) < 8 * 10**6
    card = (adapter.directory / adapters.CARD_FILE).read_text(encoding="utf-8").lower()
    used_datasets = {
        source.split("_")[0] for stage in adapter.config.stages for source in stage["mix"] if source in DATASETS
    }
    assert used_datasets and all(dataset in card for dataset in used_datasets)
