"""What a run starts from: the sentiment adapter, a fine-tuned head, or a multilingual backbone."""

import random
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, set_seed

import sentiheads
from sentiheads import Classifier
from sentiheads.pretrained.adapters import EMOTION_NAMES
from sentiheads.training import workflow
from sentiheads.training.adapter_initialization import infer_class_order
from sentiheads.training.config import TrainingConfig
from tests.helpers import build_untrained_model, load_json, parse_flags
from tests.tiny import make_scale_reviews, write_csv

POLARITIES = ["negative", "neutral", "positive"]


def build_from_rows(tmp_path, backbone, rows, *flags):
    set_seed(42)
    return build_untrained_model("--backbone", backbone, "--train_file", write_csv(tmp_path / "a.csv", rows), *flags)


def compute_accuracy(model, tokenizer, labels):
    texts, expected = zip(*make_scale_reviews(30, labels, "very"), strict=True)
    class_ids = model.eval()(**tokenizer(texts, padding=True, return_tensors="pt")).logits.argmax(dim=1).tolist()
    return (
        sum(model.config.id2label[index] == str(label) for index, label in zip(class_ids, expected, strict=True)) / 30
    )


@pytest.mark.parametrize(
    "labels",
    [POLARITIES, ["NEG", "pos"], [0, 1], [1, 0], [2, 0, 1], [1, 2, 3, 4, 5], [4, 3, 2, 1, 0], ["unhappy", "happy"],
     ["very negative", "negative", "neutral", "positive", "very positive"]],
    ids=str,
)  # fmt: skip
def test_adapter_matches_labels_before_any_update(tiny_adapter, tiny_backbone, tmp_path, labels):
    model, tokenizer = build_from_rows(tmp_path, tiny_backbone(), make_scale_reviews(40, labels))
    assert compute_accuracy(model, tokenizer, labels) >= 0.9
    assert model.config.emotion_names == EMOTION_NAMES
    assert model.config.label_words[model.config.label2id[str(labels[0])]] == "terrible"


@pytest.mark.parametrize(
    ("flags", "has_emotions"),
    [
        (["--method", "adaptive_scl"], False),
        (["--use_sade", "false"], False),
        (["--use_emotions", "false"], False),
        (["--use_slot", "false"], True),
    ],
    ids=str,
)
def test_adapter_fits_other_architectures(tiny_adapter, tiny_backbone, tmp_path, flags, has_emotions):
    model, _ = build_from_rows(tmp_path, tiny_backbone(), make_scale_reviews(40, POLARITIES), *flags)
    assert model.config.sentiment_adapter == tiny_backbone()
    assert bool(getattr(model.config, "emotion_names", None)) == has_emotions


@pytest.mark.parametrize("topics", [["billing", "bug"], [0, 1, 2], list("abcdef")], ids=str)
def test_other_labels_train_as_without_the_adapter(tiny_adapter, tiny_backbone, tmp_path, topics):
    rows = [(text, topics[index // 2 % len(topics)]) for index, (text, _) in enumerate(make_scale_reviews(72, [0, 1]))]
    default, without_adapter = (
        build_from_rows(tmp_path, tiny_backbone(), rows, *flags)[0] for flags in ([], ["--no_use_sentiment_adapter"])
    )
    torch.testing.assert_close(default.state_dict(), without_adapter.state_dict(), atol=0, rtol=0)
    assert default.config.emotion_names is None


@pytest.mark.parametrize("seed", range(10))
def test_class_order_needs_a_scale(seed):
    generator = torch.Generator().manual_seed(seed)
    labels, noise = torch.arange(300) % 3, torch.randn(300, generator=generator)
    order = random.Random(seed).sample(range(3), 3)
    names = ["x", "y", "z"]
    assert infer_class_order(noise + 2 * torch.tensor(order).argsort()[labels], labels, names) == (order, True)
    # Like joy, anger and fear: one class is more positive, and the others do not differ.
    assert not infer_class_order(noise + 3 * (labels == 0), labels, names)[1]
    assert not infer_class_order(noise, labels, names)[1]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--method", "plain"], "plain never uses it"), (["--label_words", "bad", "good"], "replace --label_words")],
)
def test_inapplicable_adapter_is_skipped_unless_requested(tiny_adapter, tiny_backbone, tmp_path, flags, reason):
    rows = make_scale_reviews(20, [0, 1])
    assert not hasattr(build_from_rows(tmp_path, tiny_backbone(), rows, *flags)[0].config, "sentiment_adapter")
    with pytest.raises(ValueError, match=reason):
        build_from_rows(tmp_path, "builtin:sentiment", rows, *flags)


@pytest.mark.parametrize("preset", ["cisea_mrfe_paper", "adaptive_scl_paper", "imdb_headline", "imdb_adaptive_scl"])
def test_paper_presets_disable_the_adapter(preset):
    assert parse_flags(["--preset", preset]).model.use_sentiment_adapter is False


def test_default_run_keeps_emotions_and_scores_only_new_rows(tiny_adapter, tiny_backbone, tmp_path):
    rows = make_scale_reviews(30, POLARITIES) + make_scale_reviews(9, POLARITIES, "a")  # the adapter trained on those
    settings = {"report": False, "disable_tqdm": True}
    result = sentiheads.train(
        write_csv(tmp_path / "a.csv", rows), tmp_path / "first", backbone=tiny_backbone(), **settings
    )
    assert (result.metrics["test"]["rows"], result.metrics["test"]["cv_folds"]) == (30, 3)
    assert result.metrics["test"]["accuracy"] >= 0.9
    assert "DynaSent" in (tmp_path / "first" / "README.md").read_text(encoding="utf-8")
    assert load_json(tmp_path / "first" / "config.json")["calibration"]["training_rows"] == 39

    continued = sentiheads.train(
        tmp_path / "a.csv", tmp_path / "second", backbone=tmp_path / "first", learning_rate=2e-3, **settings
    )
    texts = [text for text, _ in rows]
    expected, actual = (
        classifier.compute_outputs(texts)["emotion_logits"].softmax(dim=1)
        for classifier in (Classifier.from_pretrained("builtin:sentiment"), continued.classifier)
    )
    assert (expected - actual).abs().max() < 0.1


@pytest.fixture(scope="module")
def fine_tuned_backbone(tmp_path_factory, tiny_backbone):
    directory = tmp_path_factory.mktemp("fine-tuned")
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(tiny_backbone())
    model = AutoModelForSequenceClassification.from_pretrained(tiny_backbone(), id2label=dict(enumerate(POLARITIES)))
    texts, labels = zip(*make_scale_reviews(30, range(3), "a"), strict=True)
    batch, optimizer = (
        tokenizer(list(texts), padding=True, return_tensors="pt"),
        torch.optim.AdamW(model.parameters(), 3e-3),
    )
    for _ in range(60):
        model(**batch, labels=torch.tensor(labels)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    for part in (model, tokenizer):
        part.save_pretrained(directory)
    return directory


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
@pytest.mark.parametrize("labels", [POLARITIES, [1, 0]], ids=str)
def test_fine_tuned_backbone_keeps_its_head(fine_tuned_backbone, tmp_path, method, labels):
    model, tokenizer = build_from_rows(
        tmp_path, fine_tuned_backbone, make_scale_reviews(18, labels), "--method", method
    )
    assert compute_accuracy(model, tokenizer, labels) >= 0.9


def test_head_with_known_classes_is_kept_whatever_the_labels(fine_tuned_backbone, tmp_path):
    model, tokenizer = build_from_rows(tmp_path, fine_tuned_backbone, make_scale_reviews(18, POLARITIES[::-1]))
    assert compute_accuracy(model, tokenizer, POLARITIES) >= 0.9


def test_non_english_texts_select_the_multilingual_backbone(tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "MULTILINGUAL_BACKBONE", tiny_backbone("xlm-roberta"))
    rows = [
        {"text": f"Die Lieferung Nummer {index} war leider schon wieder zu spät.", "label": index % 2}
        for index in range(10)
    ]
    settings = {"backbone": tiny_backbone(), "max_steps": 1, "cv_folds": 0, "report": False, "disable_tqdm": True}
    config = TrainingConfig.from_keywords(dataset=rows, output_dir=tmp_path / "chosen", **settings)
    workflow.run_training(replace(config, is_backbone_named=False))
    chosen = Classifier.from_pretrained(tmp_path / "chosen")
    assert chosen.config.backbone_config.model_type == "xlm-roberta"
    assert "unsupported_language" not in chosen.predict("Das ist gut.")
    named = sentiheads.train(rows, tmp_path / "named", **settings).classifier
    assert (named.config.backbone_config.model_type, named.config.languages) == ("roberta", ["de"])
    assert not parse_flags([]).is_backbone_named
