"""`sentiheads suggest`, and how training treats the rows that it selects."""

import pandas as pd
import pytest
import torch

import sentiheads
from sentiheads.modeling.tasks import Task
from sentiheads.selection import suggestion
from sentiheads.selection.suggestion import compute_uncertainties, select_covering_rows
from sentiheads.training.config import TrainingConfig
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import read_csv
from tests.tiny import make_new_reviews, make_separable_reviews, write_csv


def test_uncertainty_is_one_less_the_margin():
    logits = torch.tensor([[0.4, 0.4, 0.2], [0.1, 0.7, 0.2]]).log()
    assert compute_uncertainties(logits, Task(["a", "b", "c"])).tolist() == pytest.approx([1, 0.5])


def test_selection_covers_unlabeled_clusters_without_repeats():
    features, weights = torch.eye(4).repeat_interleave(torch.tensor([50, 6, 5, 1]), dim=0), torch.ones(62)
    for labeled_features, expected in ((features[:0], [0, 1, 2, 3]), (features[:1], [1, 2, 3])):
        indices = select_covering_rows(features, weights, labeled_features, len(expected))
        assert features[indices].argmax(dim=1).tolist() == expected
    assert len(set(select_covering_rows(features, weights, features[:0], 10))) == 10


@pytest.mark.parametrize("seed", range(3))
def test_each_selection_has_the_largest_gain(seed, monkeypatch):
    monkeypatch.setattr(suggestion, "MAX_COVERED_ROWS", 30)
    torch.manual_seed(seed)
    features, weights = torch.nn.functional.normalize(torch.randn(43, 5)), torch.rand(40)
    selected = select_covering_rows(features[:40], weights, features[40:], 8)
    similarities = (features[:30] @ features.T).relu()
    for step, index in enumerate(selected):
        totals = [weights[:30] @ similarities[:, [40, 41, 42, *selected[:step], row]].amax(dim=1) for row in range(40)]
        assert totals[index] == pytest.approx(max(totals))


@pytest.mark.downloads
def test_rounds_select_only_new_texts_and_train_again(trained_model_directory, run_cli, tmp_path):
    labels = {f"={text}": label for text, label in make_new_reviews(60)}
    labeled = list(labels.items())[:10]
    rows = [*labeled, *((text, "") for text in labels), *((text.upper(), "") for text in labels)]
    path = write_csv(
        tmp_path / "all.csv", [(f"00{index}", *row) for index, row in enumerate(rows, start=1)], ("id", "text", "label")
    )
    rounds = []
    for number in range(2):
        flags = ["--labeled_files", *rounds] if rounds else []
        run_cli(
            "suggest",
            trained_model_directory,
            path,
            "--count",
            20,
            "--output",
            output := tmp_path / f"{number}.csv",
            *flags,
        )
        selected = read_csv(output)
        assert all(row["id"] == f"00{row['source_row']}" and row["text"].startswith("'=") for row in selected)
        assert [row["sampled_by"] for row in selected].count("random") == 5
        filled_rows = [(row | {"label": labels[row["text"][1:].lower()]}).values() for row in selected]
        rounds.append(write_csv(output, filled_rows, list(selected[0])))
    data = prepare_data(TrainingConfig.from_keywords(train_file=path, labeled_files=rounds))
    assert len({row.text.lower() for row in data.train} & labels.keys()) == len(data.train) == 50
    assert sum(map(len, data.folds)) == 20


def test_file_without_labels_gets_a_label_column(trained_model_directory):
    texts = [text for text, _ in make_separable_reviews(200)]
    rows = sentiheads.suggest(trained_model_directory, texts, count=100)
    assert list(rows.columns) == ["text", "label", "sampled_by", "source_row"] and rows["label"].isna().all()
    assert list(rows["sampled_by"]) == ["random"] * 40  # the model trained on the others
    with pytest.raises(ValueError, match="If 'rating' is not the label"):
        sentiheads.suggest(trained_model_directory, pd.DataFrame({"text": ["New."], "rating": [5]}))


@pytest.mark.parametrize("fold_count", [0, 3])
def test_model_sampled_rows_are_trained_on_and_never_scored(fold_count, trained_model_directory):
    rows = pd.DataFrame(make_new_reviews(200), columns=["text", "label"])
    rows["sampled_by"] = ["model", "model", "random", "random", None] * 40
    sampled_texts = set(rows["text"][rows["sampled_by"] == "model"])
    data = prepare_data(TrainingConfig.from_keywords(train_file=rows, cv_folds=fold_count))
    scored_texts = {row.text for part in (*data.folds, *data.held_out.values()) for row in part}
    assert scored_texts and scored_texts.isdisjoint(sampled_texts) and sampled_texts < {row.text for row in data.train}
    assert sentiheads.evaluate(trained_model_directory, rows)["rows"] == 120
