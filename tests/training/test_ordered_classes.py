"""The expected rating and the ordinal metrics."""

import pytest
import torch
from transformers import pipeline

from sentiheads import Classifier
from sentiheads.configuration.lexicon import infer_class_values
from sentiheads.metrics import compute_logit_metrics
from sentiheads.modeling.tasks import Task, get_main_task
from tests.helpers import build_untrained_model
from tests.tiny import make_scale_reviews, write_csv


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["POSITIVE", "negative", "neutral"], [1, -1, 0]),
        (["1 star", "3 stars", "4.5 stars"], [1, 3, 4.5]),
        (list("12345"), [1, 2, 3, 4, 5]),
        (list("012"), None),
        (["billing", "negative"], None),
    ],
)
def test_names_give_class_values(names, expected):
    assert infer_class_values(names) == expected


def test_ordinal_metrics_follow_the_values_and_not_the_class_order():
    task = Task(["b", "c", "a"], class_values=[2, 3, 1])
    metrics = compute_logit_metrics(50 * torch.eye(3)[[2, 0, 1, 1]], torch.tensor([2, 0, 1, 2]), task)
    assert metrics["mean_absolute_error"] == metrics["expected_rating_error"] == 0.5
    assert metrics["quadratic_weighted_kappa"] == pytest.approx(1 - 1 / 1.625)
    assert compute_logit_metrics(torch.eye(3)[[0]], torch.tensor([0]), task)["quadratic_weighted_kappa"] is None


@pytest.mark.parametrize(
    ("labels", "column", "flags", "expected"),
    [
        ("012", "label", [], [0, 1, 2]),
        ("210", "label", [], [3, 2, 1]),
        ("012", "label", ["--ordered_classes", "false"], None),
        ("012", "label", ["--method", "plain"], None),
        ("024", "rating", ["--method", "plain"], [0, 2, 4]),
        ("zyx", "label", ["--method", "plain", "--ordered_classes", "--class_names", *"zyx"], [1, 2, 3]),
    ],
)
def test_training_records_class_values(labels, column, flags, expected, tiny_adapter, tmp_path):
    path = write_csv(tmp_path / "a.csv", make_scale_reviews(60, labels), ("text", column))
    model, _ = build_untrained_model("--backbone", tiny_adapter.config.backbone, "--train_file", path, *flags)
    assert get_main_task(model.config).class_values == expected


def test_expected_rating_is_the_mean_of_the_probabilities(tiny_adapter, tmp_path):
    classifier = Classifier.from_pretrained("builtin:stars", dtype="float32")
    texts = [text for text, _ in make_scale_reviews(5, "12345")]
    expected = classifier.predict_proba(texts) @ [1, 2, 3, 4, 5]
    assert classifier.predict(texts)["expected_rating"].tolist() == pytest.approx(expected, abs=1e-5)
    classifier.save_pretrained(tmp_path)
    classify = pipeline("text-classification", str(tmp_path), trust_remote_code=True, dtype="float32")
    records = classify(texts, return_expected_rating=True)
    assert [record["expected_rating"] for record in records] == pytest.approx(expected, abs=1e-4)
