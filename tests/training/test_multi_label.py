"""Multi-label data, from the file to the pipeline and the export."""

import itertools
import math
import random

import datasets
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from transformers import TextClassificationPipeline, pipeline

import sentiheads
from sentiheads import Classifier, ExportedPipeline
from sentiheads.data.labels import parse_labels
from sentiheads.data.writers import escape_formula
from sentiheads.inference.calibration_fitting import fit_label_thresholds
from sentiheads.metrics import compute_logit_metrics
from sentiheads.modeling.tasks import IGNORE_INDEX, MultiLabelTask, compute_supcon_loss
from sentiheads.training.config import TrainingConfig
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import read_csv
from tests.tiny import write_csv

CUES = {"billing": "great", "bug": "terrible", "login": "okay"}


def make_tickets(count, seed=0):
    """Each label has a word of its own, which a tiny backbone can learn."""
    generator = random.Random(seed)
    label_sets = [[], *(list(labels) for size in (1, 2) for labels in itertools.combinations(CUES, size))]
    return [
        {"text": f"{seed} {index}" + "".join(f" {CUES[label]}" * 4 for label in labels), "label": labels}
        for index, labels in enumerate(generator.choices(label_sets, k=count))
    ]


def prepare_rows(rows, **settings):
    return prepare_data(TrainingConfig.from_keywords(train_file=rows, **{"cv_folds": 0} | settings))


def prepare_cells(cells, **settings):
    return prepare_rows([{"text": f"text {index}", "label": cell} for index, cell in enumerate(cells * 12)], **settings)


@pytest.fixture(scope="module")
def train_tickets(tiny_backbone):
    schedule = {"backbone": tiny_backbone(), "learning_rate": 3e-3, "num_train_epochs": 5, "disable_tqdm": True}
    return lambda rows, directory, **settings: sentiheads.train(rows, directory, **schedule | settings)


@pytest.fixture(scope="module", params=["cisea_mrfe", "adaptive_scl", "plain"])
def result(request, train_tickets, tmp_path_factory):
    return train_tickets(
        make_tickets(400), tmp_path_factory.mktemp("tickets"), method=request.param, report=request.param == "plain"
    )


@pytest.mark.parametrize(
    "cell", [["a", "b"], '["a", "b"]', "['a', 'b']", "['a' 'b']", "[a, b]", " ('a','b') ", ["a", None, "A ", "b"]]
)
def test_list_is_read_in_every_spelling(cell):
    assert [label.lower() for label in parse_labels(cell)] == ["a", "b"]


@given(
    st.lists(st.from_regex(r"[a-m][a-z' ,\"]{4,8}[a-z]", fullmatch=True), max_size=4, unique_by=lambda name: name[0])
)
def test_written_prediction_is_read_back(labels):
    assert parse_labels(escape_formula(labels)) == tuple(" ".join(label.split()) for label in labels)


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["billing,bug", "billing", "bug"], ","),
        (["billing; bug", "login; bug"], ";"),
        (["a|b", "b", "c"], "|"),
        (["billing/bug", "billing", "bug"], "/"),
        (["billing bug", "billing", "bug"], " "),
        (["1,2", "1", "2"], ","),
    ],
)
def test_combined_labels_are_never_silently_classes(cells, separator):
    with pytest.raises(ValueError, match="looks like several labels") as error:
        prepare_cells(cells)
    assert f"--label_separator {separator!r}" in str(error.value)
    assert max(len(row.label_set) for row in prepare_cells(cells, label_separator=separator).train) == 2
    assert len(prepare_cells(cells, multi_label=False).classes) == len(cells)


@pytest.mark.parametrize(
    "cells", [["4,5", "4", "5"], ["very negative", "negative"], ["anecdotes/misc", "food"], [["a"], ["b"], []]]
)
def test_single_labels_are_not_read_as_multi_label(cells):
    assert not prepare_cells(cells).is_multi_label


def test_mostly_empty_lists_are_ambiguous():
    cells = [["a", "b"], ["a"], [], [], []]
    with pytest.raises(ValueError, match=r"36 of 60 rows have an empty list"):
        prepare_cells(cells)
    assert len(prepare_cells(cells, multi_label=True).train_source.rows) == 60
    assert len(prepare_cells([*cells, None], drop_classes=["[]"]).train_source.rows) == 24


def test_declared_codes_name_the_labels():
    features = datasets.Features(
        text=datasets.Value("string"), labels=datasets.List(datasets.ClassLabel(names=["x", "y"]))
    )
    rows = datasets.Dataset.from_dict(
        {"text": [f"t {i}" for i in range(30)], "labels": [[0], [1], [0, 1]] * 10}, features
    )
    assert prepare_rows(rows).classes == ["x", "y"]


def test_rare_label_is_in_every_split():
    data = prepare_cells([["common"]] * 30 + [["common", "other"]] * 9 + [["common", "rare"]])
    rare = data.classes.index("rare")
    assert [sum(rare in row.label_set for row in rows) for rows in (data.train, *data.held_out.values())] == [10, 1, 1]


def test_loss_ignores_rows_without_targets():
    targets = torch.tensor([[1.0, 0.0], [IGNORE_INDEX, IGNORE_INDEX]])
    losses = MultiLabelTask(["a", "b"]).compute_row_losses(torch.zeros(2, 2), targets)
    assert losses.tolist() == pytest.approx([2 * math.log(2), 0])


def test_supcon_weighs_positives_by_shared_labels():
    projections, class_ids = torch.randn(6, 4, generator=torch.manual_seed(0)), torch.tensor([0, 0, 1, 1, 2, 0])
    one_hot = torch.eye(3)[class_ids]
    assert compute_supcon_loss(projections, one_hot, 0.5) == pytest.approx(
        compute_supcon_loss(projections, class_ids, 0.5)
    )
    unit = torch.nn.functional.normalize(projections[:3])
    losses = -(unit @ unit.T).fill_diagonal_(-math.inf).log_softmax(dim=1)
    expected = (
        (2 * losses[0, 1] + losses[0, 2]) / 3 + (2 * losses[1, 0] + losses[1, 2]) / 3 + losses[2, :2].mean()
    ) / 3
    assert compute_supcon_loss(projections[:3], torch.tensor([[1.0, 1], [1, 1], [1, 0]]), 1) == pytest.approx(expected)


def test_fitted_thresholds_raise_macro_f1_on_new_rows():
    torch.manual_seed(0)
    logits = 1.5 * torch.randn(8000, 4) - torch.tensor([0.0, 2, 3, 4])
    targets = torch.bernoulli(logits.sigmoid())
    thresholds = fit_label_thresholds(logits[:2000], targets[:2000], for_each_label=True)
    fitted, default = (
        compute_logit_metrics(logits[2000:], targets[2000:], MultiLabelTask(list("abcd"), thresholds=values))
        for values in (thresholds, None)
    )
    assert fitted["macro_f1"] > default["macro_f1"] + 0.08
    assert default["macro_f1"] == pytest.approx(f1_score(targets[2000:], logits[2000:] > 0, average="macro"))
    assert default["calibration_error"] < 0.03
    assert default["macro_f1_interval"] == pytest.approx([default["macro_f1"]] * 2, abs=0.03)


def test_model_learns_and_reports_each_label(result):
    test = result.metrics["test"]
    assert min(test["micro_f1"], test["macro_f1"]) > 0.8 and list(test["per_class"]) == list(CUES)
    assert "Micro-F1" in (result.output_dir / "README.md").read_text()
    assert len(result.classifier.calibration.label_thresholds) == 3


def test_every_interface_agrees(result, run_cli, tmp_path):
    rows = make_tickets(30, seed=1)
    texts, classifier = [row["text"] for row in rows], Classifier.from_pretrained(result.output_dir, dtype="float32")
    predictions, probabilities = classifier.predict(texts)["prediction"].tolist(), classifier.predict_proba(texts)
    classify = pipeline("text-classification", str(result.output_dir), trust_remote_code=True, dtype="float32")
    stock = TextClassificationPipeline(model=classify.model, tokenizer=classify.tokenizer)
    scores = [{item["label"]: item["score"] for item in record} for record in stock(texts, top_k=None)]
    assert pd.DataFrame(scores)[list(CUES)].to_numpy() == pytest.approx(probabilities, abs=1e-4)
    if type(classify) is not TextClassificationPipeline:
        assert [record["labels"] for record in classify(texts)] == predictions

    path = write_csv(tmp_path / "in.csv", [(row["text"], "|".join(row["label"]) or "[]") for row in rows])
    for suffix in ("csv", "parquet"):
        run_cli("predict", result.output_dir, path, "--output", tmp_path / f"out.{suffix}", "--dtype", "float32")
    assert [list(parse_labels(row["prediction"])) for row in read_csv(tmp_path / "out.csv")] == predictions
    assert list(map(list, pd.read_parquet(tmp_path / "out.parquet")["prediction"])) == predictions
    accuracy = sum(row["label"] == labels for row, labels in zip(rows, predictions, strict=True)) / len(rows)
    assert classifier.evaluate(path, label_separator="|")["accuracy"] == pytest.approx(accuracy)
    with pytest.raises(ValueError, match="split cells with --label_separator"):
        classifier.evaluate(path)


@pytest.mark.parametrize("result", ["cisea_mrfe"], indirect=True)
def test_export_keeps_the_thresholds(result, tmp_path):
    rows = make_tickets(60, seed=2)
    exported = sentiheads.export(
        result.output_dir,
        tmp_path / "onnx",
        format="onnx",
        validation_file=write_csv(tmp_path / "a.csv", [(row["text"], row["label"]) for row in rows]),
    )
    assert exported.agreement > 0.98 and exported.validation_metrics["micro_f1"] > 0.8
    assert Classifier.from_pretrained(tmp_path / "onnx").task == result.classifier.task
    assert ExportedPipeline(tmp_path / "onnx")("1 2" + " great" * 4 + " okay" * 4)[0]["labels"] == ["billing", "login"]
    assert sentiheads.explain(result.output_dir, "1 2" + " terrible" * 4)[0].label == "bug"
    with pytest.raises(ValueError, match="--fast gives a whole text one class"):
        sentiheads.export(result.output_dir, tmp_path / "fast", fast=True, calibration_file=tmp_path / "a.csv")


def test_cross_validation_and_retraining_keep_the_separator(train_tickets, tmp_path):
    first, second = (
        [row | {"label": ";".join(row["label"])} for row in make_tickets(60, seed) if row["label"]] for seed in (3, 4)
    )
    settings = {"num_train_epochs": 1, "report": False, "cv_folds": 2}
    result = train_tickets(first, tmp_path / "first", label_separator=";", **settings)
    assert result.metrics["test"]["rows"] == len(first) and len(set(result.classifier.task.thresholds)) == 1
    assert result.classifier.evaluate(second)["rows"] == len(second)
    assert train_tickets(
        second, tmp_path / "second", backbone=result.output_dir, **settings
    ).classifier.classes == list(CUES)
