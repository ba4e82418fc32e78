import random

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, precision_recall_fscore_support

from sentiheads.metrics import compute_metrics


@pytest.mark.parametrize("seed", range(10))
def test_metrics_match_scikit_learn(seed):
    generator = random.Random(seed)
    rows = generator.randint(1, 30)
    truth, predicted = generator.choices(range(3), k=rows), generator.choices(range(4), k=rows)
    scores = compute_metrics(predicted, truth, list("abcde"))
    expected = precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)[:3]
    assert [scores["precision"], scores["recall"], scores["macro_f1"]] == pytest.approx(expected)
    assert scores["accuracy"] == pytest.approx(accuracy_score(truth, predicted))
    assert scores["confusion_matrix"] == confusion_matrix(truth, predicted, labels=range(5)).tolist()


def test_intervals_and_majority_baseline():
    scores = compute_metrics([0] * 70 + [1] * 10 + [0] * 10 + [1] * 10, [0] * 80 + [1] * 20, ["a", "b"])
    assert scores["accuracy_interval"] == pytest.approx([0.7112, 0.8666], abs=1e-4)  # Wilson's, for 80 of 100
    assert scores["majority_baseline"] == pytest.approx({"accuracy": 0.8, "macro_f1": 4 / 9})
    perfect = compute_metrics([0, 1] * 7, [0, 1] * 7, ["a", "b"])
    assert perfect["macro_f1_interval"][0] < 0.9
    assert perfect["macro_f1_interval"][1] == 1


def test_macro_f1_interval_coverage():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(40):
        truth = generator.integers(2, size=100)
        predicted = np.where(generator.random(100) < 0.8, truth, 1 - truth)
        low, high = compute_metrics(predicted, truth, ["a", "b"])["macro_f1_interval"]
        covered += low <= 0.8 <= high
        assert high - low < 0.25
    assert covered >= 35
