"""`sentiheads audit`, and the same table from cross-validated training."""

import pytest
import torch
from sklearn.linear_model import Ridge

import sentiheads
from sentiheads.arguments import ReadArguments
from sentiheads.data.readers import open_table
from sentiheads.data.review_files import select_review_rows
from sentiheads.selection import auditing
from sentiheads.training import workflow
from tests.helpers import read_csv
from tests.tiny import make_scale_reviews, make_separable_reviews, write_csv

FLIPPED_ROWS = (4, 31, 58)


@pytest.fixture
def noisy_file(tmp_path):
    rows = make_scale_reviews(80, ["negative", "positive"])
    for number in FLIPPED_ROWS:
        text, label = rows[number - 1]
        rows[number - 1] = text, {"negative": "positive", "positive": "negative"}[label]
    rows += [("No label.", ""), (rows[3][0].upper() + "!", "positive")]
    return write_csv(tmp_path / "a.csv", [(*row, "=1+1") for row in rows], ("review", "sentiment", "note"))


def test_scores_come_from_the_other_folds(monkeypatch):
    monkeypatch.setattr(auditing, "RIDGE_PENALTIES", [3.0])
    features, targets = torch.randn(2, 12, 3, generator=torch.manual_seed(0))
    scores = auditing.compute_out_of_fold_scores(features, targets, [list(range(4)), list(range(4, 12))])
    ridge = Ridge(3.0, fit_intercept=False).fit(features[4:].numpy(), (targets - targets.mean(dim=0))[4:].numpy())
    assert scores[:4].numpy() == pytest.approx(ridge.predict(features[:4].numpy()), abs=1e-5)


def check_audit(rows):
    assert len(rows) == 81 and {int(row["source_row"]) for row in rows[:3]} == set(FLIPPED_ROWS)
    assert all(row["suggested_class"] not in ("", row["sentiment"]) and row["note"] == "'=1+1" for row in rows[:3])
    assert {row["source_row"]: row["conflicting_rows"] for row in rows if row["conflicting_rows"]} == {
        "4": "82",
        "82": "4",
    }


@pytest.mark.downloads
def test_flipped_labels_come_first_and_the_output_is_an_input(noisy_file, tiny_adapter, run_cli, tmp_path):
    run_cli("audit", noisy_file, "--output", tmp_path / "audit.csv")
    check_audit(read_csv(tmp_path / "audit.csv"))
    again = sentiheads.audit(tmp_path / "audit.csv")
    assert list(again.columns) == list(read_csv(tmp_path / "audit.csv")[0]) and set(again["note"]) == {"=1+1"}
    assert set(map(int, again["source_row"][:3])) == set(FLIPPED_ROWS)
    assert set(again["conflicting_rows"].dropna()) == {"4", "82"}


def test_cross_validated_training_saves_an_audit(noisy_file, tiny_adapter, tmp_path):
    sentiheads.train(
        noisy_file, tmp_path / "model", backbone=tiny_adapter.config.backbone, report=False, disable_tqdm=True
    )
    check_audit(read_csv(tmp_path / "model" / "_private" / "audit.csv"))


@pytest.mark.parametrize(
    "change_file", [lambda path: path.write_text("edited"), lambda path: path.unlink(missing_ok=True)]
)
def test_audit_has_the_rows_as_training_read_them(change_file, noisy_file, tiny_adapter, tmp_path, monkeypatch):
    fit = workflow.fit

    def change_file_and_fit(*arguments):
        change_file(noisy_file)
        return fit(*arguments)

    monkeypatch.setattr(workflow, "fit", change_file_and_fit)
    sentiheads.train(
        noisy_file, tmp_path / "model", backbone=tiny_adapter.config.backbone, report=False, disable_tqdm=True
    )
    check_audit(read_csv(tmp_path / "model" / "_private" / "audit.csv"))


def test_model_that_trained_on_the_rows_is_refused(trained_model_directory, tmp_path):
    with pytest.raises(ValueError, match="may have trained on these rows"):
        sentiheads.audit(write_csv(tmp_path / "a.csv", make_separable_reviews(200)), model=trained_model_directory)


def test_review_keeps_a_users_column_with_an_added_name():
    table = open_table([{"text": "a", "source_row": 7, "change": "mine"}], ReadArguments())
    rows = select_review_rows(table, {1: {"prediction_a": "x", "change": "fixed"}}, ["prediction_a", "change"])
    assert rows.iloc[0].to_dict() == {
        "text": "a",
        "source_row": 7,
        "change": "mine",
        "prediction_a": "x",
        "change_2": "fixed",
    }
