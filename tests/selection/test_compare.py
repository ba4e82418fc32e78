"""`sentiheads compare`."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import f1_score

import sentiheads
from sentiheads.selection.comparison import compute_paired_scores
from tests.helpers import load_json, read_csv
from tests.tiny import make_new_reviews, make_scale_reviews, make_separable_reviews, write_csv


def simulate_scores(generator, row_count, error_rates, copy_count=1):
    labels = generator.integers(2, size=row_count)
    predictions = [labels ^ (generator.random(row_count) < rate) for rate in error_rates]
    flags = [np.eye(2, dtype=bool)[values].repeat(copy_count, axis=0) for values in (labels, *predictions)]
    return compute_paired_scores(*flags, np.arange(row_count).repeat(copy_count)), labels, predictions


def test_scores_equal_scikit_learn():
    (accuracy, macro_f1, _, second_class), labels, (first, second) = simulate_scores(
        np.random.default_rng(0), 99, (0.2, 0.1)
    )
    assert (accuracy.a, second_class.b) == pytest.approx(((labels == first).mean(), f1_score(labels, second)))
    assert macro_f1.difference == pytest.approx(
        f1_score(labels, second, average="macro") - f1_score(labels, first, average="macro")
    )


@pytest.mark.parametrize("copy_count", [1, 5])
def test_interval_covers_the_true_difference(copy_count):
    generator = np.random.default_rng(0)
    scores = [simulate_scores(generator, 150, (0.1, 0.15), copy_count)[0][0] for _ in range(150)]
    assert 0.91 <= np.mean([score.low <= -0.05 <= score.high for score in scores]) <= 0.99


def test_few_equal_rows_prove_nothing():
    few, many = (simulate_scores(np.random.default_rng(0), count, (0, 0))[0][1] for count in (20, 2000))
    assert few.low < -0.05 and many.low > -0.002


def test_exit_status_reports_a_regression(trained_model_directory, run_cli, capsys, tmp_path):
    reversed_directory = shutil.copytree(trained_model_directory, tmp_path / "reversed")
    names = {"id2label": {0: "positive", 1: "negative"}, "label2id": {"positive": 0, "negative": 1}}
    (reversed_directory / "config.json").write_text(json.dumps(load_json(reversed_directory / "config.json") | names))
    path = write_csv(tmp_path / "a.csv", make_separable_reviews(200) + make_new_reviews(60))
    run_cli("compare", reversed_directory, trained_model_directory, path, "--max_regression", 0)
    assert "On 100 rows, leaving out 160" in capsys.readouterr().out
    with pytest.raises(SystemExit) as stop:
        run_cli(
            "compare",
            trained_model_directory,
            reversed_directory,
            path,
            "--max_regression",
            0.02,
            "--output",
            tmp_path / "b.csv",
        )
    assert stop.value.code == 3
    rows, source = read_csv(tmp_path / "b.csv"), read_csv(path)
    assert len(rows) == 100 and all(source[int(row["source_row"]) - 1]["text"] == row["text"] for row in rows)
    assert all((row["change"] == "broken") == (row["prediction_a"] == row["label"]) for row in rows)


def test_models_with_other_classes_are_compared_on_the_labels(tiny_adapter, tmp_path):
    path = write_csv(tmp_path / "a.csv", make_scale_reviews(40, ["negative", "positive"]))
    result = sentiheads.compare("builtin:stars", "builtin:binary", path)
    assert list(result.class_scores) == ["negative", "positive"] and result.is_no_worse is None
    expected = [sentiheads.evaluate(model, path)["accuracy"] for model in ("builtin:stars", "builtin:binary")]
    assert result.scores["accuracy"][:2] == pytest.approx(expected)
