"""Labels and splits, as the recipe makes them from its flags."""

import random
from collections import Counter

import datasets
import pytest

from sentiheads.data.splits import (
    Example,
    make_folds,
    oversample_minority_classes,
    sample_stratified,
    split_holdout_rows,
)
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import parse_flags
from tests.tiny import make_separable_reviews, write_csv


def prepare_from_flags(*flags):
    return prepare_data(parse_flags(["--cv_folds", 0, *flags]))


def write_labeled_file(tmp_path, labels):
    return write_csv(
        tmp_path / "a.csv", [(f"text {row}", labels[row % len(labels)]) for row in range(30 * len(labels))]
    )


@pytest.mark.parametrize(
    ("labels", "flags", "classes"),
    [
        (["Positive", " positive", "Positive", "negative"], [], ["negative", "Positive"]),
        (["+", "-", "?"], [], ["+", "-", "?"]),
        (["TRUE", "FALSE"], [], ["FALSE", "TRUE"]),
        (["4.0", "4", "4,0", "4.000e+00", "0", "#DIV/0!"], [], ["0", "4"]),
        (["01", "01", "1", "02"], [], ["01", "02"]),
        (["1", "0", "-1", "+1"], [], ["-1", "0", "1"]),
        (["10", "9", "2"], [], ["2", "9", "10"]),
        (["10 stars", "2 stars"], [], ["2 stars", "10 stars"]),
        (["4", "0"], ["--class_names", "sad", "happy"], ["sad", "happy"]),
        (["b", "a"], ["--class_names", "b", "a"], ["b", "a"]),
        (["1", "2", "3", "4.0", "5"], ["--fold_stars"], ["negative", "positive"]),
    ],
)
def test_label_spellings_merge_into_classes(tmp_path, labels, flags, classes):
    assert prepare_from_flags("--train_file", write_labeled_file(tmp_path, labels), *flags).classes == classes


def test_fold_stars_and_class_names_map_rows(tmp_path):
    path = write_labeled_file(tmp_path, [1, 2, 3, 4, 5])
    data = prepare_from_flags("--train_file", path, "--fold_stars")
    assert {(int(row.text.split()[1]) % 5 + 1, row.label) for row in data.train} == {(1, 0), (2, 0), (4, 1), (5, 1)}
    data = prepare_from_flags("--train_file", write_labeled_file(tmp_path, [1, -1]), "--class_names", "sad", "happy")
    assert {(int(row.text.split()[1]) % 2, data.classes[row.label]) for row in data.train} == {(0, "happy"), (1, "sad")}


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([(f"t{n}", "pos") for n in range(20)], [], "only one class"),
        ([(f"t{n}", n) for n in range(20)], [], "free text or ids"),
        ([(f"t{n}", "") for n in range(20)], [], "No row has both"),
        ([("a", 0), ("b", 1)], [], "too few different texts"),
        (make_separable_reviews(20, (0, 4)), ["--fold_stars"], "from 1 to 5"),
        (make_separable_reviews(20), ["--class_names", "a", "b"], "--class_names"),
        (make_separable_reviews(20), ["--max_train_samples", "1"], "cannot hold all 2 classes"),
        (make_separable_reviews(20), ["--cv_folds", "1"], "--cv_folds"),
    ],
)
def test_invalid_labels_are_rejected(tmp_path, rows, flags, message):
    with pytest.raises(ValueError, match=message):
        prepare_from_flags("--train_file", write_csv(tmp_path / "a.csv", rows), *flags)


def test_unseen_test_label_is_rejected(tmp_path):
    write_csv(tmp_path / "train.csv", make_separable_reviews(20))
    write_csv(tmp_path / "test.csv", [("so so", "neutral")])
    with pytest.raises(ValueError, match="not seen in training: 'neutral'"):
        prepare_from_flags("--dataset", tmp_path)


def test_automatic_split_is_stratified_and_seeded(tmp_path):
    rows = [(f"text {row}", "a" if row < 800 else "b") for row in range(1000)]
    path = write_csv(tmp_path / "a.csv", rows)
    data = prepare_from_flags("--train_file", path)
    counts = [Counter(row.label for row in split) for split in (data.train, *data.held_out.values())]
    assert counts == [{0: 640, 1: 160}, {0: 80, 1: 20}, {0: 80, 1: 20}]
    assert prepare_from_flags("--train_file", write_csv(tmp_path / "b.csv", rows[::-1])).held_out == data.held_out
    assert prepare_from_flags("--train_file", path, "--seed", 1).held_out != data.held_out

    small = prepare_from_flags("--train_file", path, "--max_train_samples", 50, "--max_eval_samples", 10)
    assert Counter(row.label for row in small.train) == {0: 40, 1: 10}
    assert Counter(row.label for row in small.held_out["test"]) == {0: 8, 1: 2}


def test_overlap_between_explicit_splits_is_removed(tmp_path, caplog):
    caplog.set_level("INFO")
    rows = make_separable_reviews(60)
    write_csv(tmp_path / "train.csv", rows[:42])
    write_csv(tmp_path / "dev.csv", rows[40:51])
    write_csv(tmp_path / "test.csv", [(f" {text.upper()}<br />", label) for text, label in rows[50:] + rows[:3]])
    data = prepare_from_flags("--dataset", tmp_path)
    assert [len(split) for split in (data.train, data.held_out["validation"], data.held_out["test"])] == [37, 10, 13]
    assert "Removed 3 train rows whose text is also in the test split." in caplog.messages


@pytest.mark.parametrize("seed", range(25))
def test_splits_preserve_rows_and_clusters(seed):
    generator = random.Random(seed)
    rows = [
        Example(generator.choice([str.upper, str.lower])(f"text {generator.randrange(40)}"), generator.randrange(3))
        for _ in range(generator.randint(30, 120))
    ]
    for parts in (split_holdout_rows(rows, 2, seed), make_folds(rows, 4, seed)):
        assert Counter(row for part in parts for row in part) == Counter(rows)
        assert sum(len({row.text.lower() for row in part}) for part in parts) == len({row.text.lower() for row in rows})
    size = generator.randint(3, len(rows))
    sample = sample_stratified(rows, size, seed)
    assert len(sample) == size
    assert Counter(sample) <= Counter(rows)
    assert {row.label for row in sample} == {row.label for row in rows}


def test_only_minority_classes_are_oversampled():
    rows = [Example(str(row), label) for label, count in enumerate([90, 60, 10]) for row in range(count)]
    assert Counter(row.label for row in oversample_minority_classes(rows)) == {0: 90, 1: 60, 2: 30}


def test_split_of_minus_one_is_unlabeled(tmp_path):
    write_csv(tmp_path / "train.csv", make_separable_reviews(40, (0, 1)))
    write_csv(tmp_path / "test.csv", [("secret", -1), ("hidden", -1)])
    data = prepare_from_flags("--dataset", tmp_path)
    assert (data.classes, len(data.held_out["test"])) == (["0", "1"], 4)


@pytest.mark.parametrize(("names", "first_class"), [(["pos", "neg"], "neg"), (["sad", "happy"], "sad")])
def test_class_names_override_class_label(tmp_path, names, first_class):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["neg", "pos"])})
    columns = dict(zip(features, zip(*make_separable_reviews(40, (0, 1)), strict=True), strict=True))
    datasets.DatasetDict(train=datasets.Dataset.from_dict(columns, features)).save_to_disk(tmp_path)
    data = prepare_from_flags("--dataset", tmp_path, "--class_names", *names)
    assert data.classes == names
    assert {data.classes[row.label] for row in data.train if "terrible" in row.text} == {first_class}


def test_two_texts_per_class_give_only_a_test_split(tmp_path):
    data = prepare_from_flags("--train_file", write_csv(tmp_path / "a.csv", make_separable_reviews(4)))
    assert (len(data.train), {name: len(rows) for name, rows in data.held_out.items()}) == (2, {"test": 2})


@pytest.mark.parametrize(
    ("row_count", "flags", "fold_count"),
    [
        (6, [], 3),
        (300, [], 3),
        (301, [], 0),
        (4, [], 0),
        (100, ["--cv_folds", 0], 0),
        (100, ["--cv_folds", 5], 5),
        (100, ["--early_stopping_patience", 2], 0),
        (100, ["--eval_strategy", "no"], 3),
        (100, ["--preset", "cisea_mrfe_paper"], 0),
    ],
)
def test_few_rows_are_cross_validated_by_default(tmp_path, row_count, flags, fold_count):
    path = write_csv(tmp_path / "a.csv", make_separable_reviews(row_count))
    data = prepare_data(parse_flags(["--train_file", path, *flags]))
    assert len(data.folds) == fold_count
    assert (len(data.train) == sum(map(len, data.folds)) == row_count) == bool(fold_count)
    assert bool(data.held_out) != bool(fold_count)


@pytest.mark.parametrize(("class_count", "lists_names"), [(22, False), (40, True)])
def test_many_classes_with_few_rows_are_accepted(class_count, lists_names, tmp_path):
    names = [f"intent_{index}" for index in range(50)]
    rows = [(f"question {index}", names[index % class_count]) for index in range(40)]
    flags = ["--class_names", *names] if lists_names else []
    data = prepare_from_flags("--train_file", write_csv(tmp_path / "round.csv", rows), "--cv_folds", 3, *flags)
    assert set(data.classes) == set(names[:class_count])
    assert len(data.train) == 40
