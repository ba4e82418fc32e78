"""The Python API."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import constants
from sklearn.metrics import confusion_matrix
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import sentiheads
from sentiheads.inference.calibration_fitting import get_current_calibration
from sentiheads.inference.classifier import Classifier
from sentiheads.modeling.model_utils import get_output_layer
from tests.helpers import load_json
from tests.tiny import make_new_reviews, make_separable_review, make_separable_reviews, write_csv

TEXTS = [make_separable_review("great"), make_separable_review("terrible")]


@pytest.fixture(scope="module")
def training_result(tmp_path_factory, tiny_backbone):
    frame = pd.DataFrame(make_separable_reviews(200, ("Sad", "Glad")), columns=["review", "sentiment"])
    settings = {"backbone": Path(tiny_backbone()), "learning_rate": 2e-3, "num_train_epochs": 4, "kernel_sizes": (1, 3)}
    return sentiheads.train(frame, tmp_path_factory.mktemp("api") / "model", report=False, cv_folds=0, **settings)


@pytest.fixture(scope="module", params=["checkpoint", "export", "stock"])
def classifier(request, training_result, tiny_backbone, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "export":
        sentiheads.export(training_result.output_dir, directory, format="onnx")
    elif request.param == "stock":
        save_stock_classifier(tiny_backbone(), directory, ["Glad", "Sad"])
    return training_result.classifier if request.param == "checkpoint" else Classifier.from_pretrained(directory)


def save_stock_classifier(backbone, directory, classes):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(backbone, id2label=dict(enumerate(classes)))
    for part in (model, AutoTokenizer.from_pretrained(backbone)):
        part.save_pretrained(directory)


def test_train_on_dataframe_does_what_the_command_does(training_result):
    assert training_result.metrics == load_json(training_result.output_dir / "metrics.json")
    assert (training_result.metrics["test"]["rows"], training_result.metrics["test"]["accuracy"]) == (20, 1)
    assert training_result.classifier.calibration.thresholds
    assert "100.0%" in (training_result.output_dir / "README.md").read_text("utf-8")
    assert "100.0%" in repr(training_result) and "<td>100.0%" in training_result._repr_html_()
    assert training_result.classifier.predict(TEXTS)["prediction"].tolist() == ["Glad", "Sad"]


def test_train_without_output_dir_keeps_earlier_model(tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"text": text, "label": label} for text, label in make_separable_reviews(40)]
    splits = datasets.DatasetDict(
        train=datasets.Dataset.from_list(rows[:34]), test=datasets.Dataset.from_list(rows[34:])
    )
    results = [sentiheads.train(data, backbone=tiny_backbone(), max_steps=1, report=False) for data in (rows, splits)]
    assert [(result.output_dir.name, result.metrics["test"]["rows"]) for result in results] == [
        ("sentiheads-model", 40),
        ("sentiheads-model-2", 6),
    ]


def test_predict_keeps_index_and_matches_probabilities(classifier):
    frame = pd.DataFrame({"body": [TEXTS[0], None, TEXTS[1]], "score": 1}, index=[7, 7, 3])
    predictions, probabilities = classifier.predict(frame, probabilities=True), classifier.predict_proba(frame)
    language = ["unsupported_language"] * classifier.info.is_sentiheads_model
    assert list(predictions.columns) == [
        "prediction",
        "score_2",
        "truncated",
        "probability_Glad",
        "probability_Sad",
        *language,
    ]
    assert list(predictions.index) == [7, 7, 3]
    np.testing.assert_allclose(predictions[["probability_Glad", "probability_Sad"]], probabilities, atol=1e-5)
    assert np.isnan(probabilities[1]).all() and predictions.iloc[1].isna().all()
    assert predictions["prediction"].iloc[2] == classifier.classes[probabilities[2].argmax()]
    assert classifier.predict([]).empty and classifier.predict_proba([]).shape == (0, 2)


def test_all_input_types_agree(classifier, tmp_path):
    path = write_csv(tmp_path / "a.csv", [[text] for text in TEXTS], ["text"])
    records = [{"text": text} for text in TEXTS]
    dataset, expected = datasets.Dataset.from_list(records), classifier.predict_proba(TEXTS)
    for data in (
        pd.Series(TEXTS),
        np.array(TEXTS),
        records,
        {"text": TEXTS},
        dataset,
        dataset["text"],
        path,
        str(path),
    ):
        np.testing.assert_allclose(classifier.predict_proba(data), expected)
    np.testing.assert_allclose(classifier.predict_proba(TEXTS[0]), expected[:1], atol=0.02)
    with pytest.raises(sentiheads.InvalidInputError, match="Did you mean text_column"):
        classifier.predict(records, text_colum="text")


def test_embeddings_are_the_output_layers_input(classifier, training_result):
    model = classifier.model or training_result.classifier.model
    layers = model.get_output_layers() if hasattr(model, "get_output_layers") else [get_output_layer(model)]
    features = torch.from_numpy(classifier.encode(TEXTS)).split([layer.in_features for layer in layers], dim=1)
    logits = get_current_calibration(model).apply(
        sum(layer.cpu()(part) for layer, part in zip(layers, features, strict=True))
    )
    np.testing.assert_allclose(logits.softmax(dim=1).detach(), classifier.predict_proba(TEXTS), atol=0.02)


def test_classifier_saves_pickles_and_pushes(classifier, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    rows = pd.DataFrame(make_separable_reviews(40, ("Sad", "Glad")), columns=["text", "label"])
    classifier.save_pretrained(tmp_path / "saved")
    for copy in (Classifier.from_pretrained(tmp_path / "saved"), pickle.loads(pickle.dumps(classifier))):
        assert copy.evaluate(rows)["confusion_matrix"] == classifier.evaluate(rows)["confusion_matrix"]
    assert classifier.push_to_hub("model") == "me/model" and hub.private["me/model"]
    assert hub.files["me/model"].keys() == {path.name for path in (tmp_path / "saved").glob("[!._]*")}


def test_pickle_and_pushed_export_predict_in_another_process(training_result, hub, tmp_path):
    sentiheads.export(training_result.output_dir, tmp_path / "export", format="onnx")
    sentiheads.push(tmp_path / "export", "me/export")
    program = (
        "import pickle, sys, sentiheads\n"
        "for classifier in (pickle.load(sys.stdin.buffer), sentiheads.Classifier.from_pretrained('me/export')):\n"
        "    print(*classifier.predict(sys.argv[1:])['prediction'])"
    )
    environment = {**os.environ, "HF_HOME": str(tmp_path / "cache")}
    command, content = [sys.executable, "-c", program, *TEXTS], pickle.dumps(training_result.classifier)
    process = subprocess.run(command, input=content, env=environment, capture_output=True)
    assert process.stdout.split() == [b"Glad", b"Sad"] * 2, process.stderr


@pytest.mark.parametrize(
    ("labels", "arguments", "groups"),
    [
        ([1, 2, 3, 4, 5], {}, {"1 star": [0], "2 stars": [1], "3 stars": [2], "4 stars": [3], "5 stars": [4]}),
        (["neg", "Neutral", "POS"], {}, {"negative": [0, 1], "neutral": [2], "positive": [3, 4]}),
        (
            [1, 3, 5],
            {"fold_stars": True, "keep_neutral": True},
            {"negative": [0, 1], "neutral": [2], "positive": [3, 4]},
        ),
        ([2, 4], {"fold_stars": True}, {"negative": [0, 1], "positive": [3, 4]}),
        (
            ["bad", "good"],
            {"class_names": ["bad=1", "bad=2", "bad=3", "good=4", "good=5"]},
            {"bad": [0, 1, 2], "good": [3, 4]},
        ),
    ],
)
def test_evaluate_matches_star_classes(tiny_backbone, tmp_path, labels, arguments, groups):
    save_stock_classifier(tiny_backbone(), tmp_path, ["1 star", *(f"{stars} stars" for stars in range(2, 6))])
    classifier = Classifier.from_pretrained(tmp_path, dtype="float32")
    frame = pd.DataFrame(make_new_reviews(2 * len(labels), labels), columns=["text", "label"])
    probabilities = classifier.predict_proba(frame)
    predictions = np.stack([probabilities[:, indices].sum(axis=1) for indices in groups.values()]).argmax(axis=0)
    expected = confusion_matrix([*range(len(labels))] * 2, predictions).tolist()
    metrics = classifier.evaluate(frame, **arguments)
    assert (list(metrics["per_class"]), metrics["confusion_matrix"]) == (list(groups), expected)


@pytest.mark.parametrize("imports", ["import peft, sentiheads", "import sentiheads, peft"])
def test_import_registers_auto_classes_in_any_order(imports):
    program = (
        f"import sys; sys.argv = ['sentiheads']; {imports}\n"
        "from transformers import AutoConfig; from peft import LoraModel\n"
        "assert type(AutoConfig.for_model('cisea_mrfe')) is sentiheads.CiseaMrfeConfig\n"
        "assert 'cisea_mrfe' in LoraModel.target_module_mapping"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
