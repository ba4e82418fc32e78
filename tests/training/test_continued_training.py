"""Training from a checkpoint: its record of trained rows, its label codes and its settings."""

import shutil
from itertools import chain

import pytest
from huggingface_hub import ModelCard
from transformers import AutoModel

from sentiheads.data.training_record import TrainingRecord
from sentiheads.inference.checkpoints import ModelInfo
from sentiheads.modeling.tasks import get_class_names
from sentiheads.training.config import TrainingConfig
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import load_json
from tests.tiny import make_new_reviews, make_separable_reviews, write_csv

NAMES = ["negative", "neutral", "positive"]
ROWS = [
    (text, code, ["gym", "book"][index % 2])
    for index, (text, code) in enumerate(make_separable_reviews(300, (-1, 1, 0)))
]
HEADER = ("text", "label", "topic")


@pytest.fixture(scope="module")
def parent(tmp_path_factory, run_cli, tiny_flags):
    """Trained on the first 240 rows."""
    directory = tmp_path_factory.mktemp("parent")
    flags = ["--class_names", *NAMES, "--domain_column", "topic", "--output_dir", directory / "model"]
    run_cli("train", *tiny_flags, "--train_file", write_csv(directory / "rows.csv", ROWS[:240], HEADER), *flags)
    return directory / "model"


def prepare_rows(backbone, rows, **settings):
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    return prepare_data(
        TrainingConfig.from_keywords(train_file=records, backbone=backbone, **{"cv_folds": 0} | settings),
        ModelInfo.load(backbone),
    )


def count_trained_rows(directory, rows):
    return len(TrainingRecord.load(directory).partition_rows(rows)[1])


def test_held_out_rows_and_folds_exclude_trained_rows(parent):
    rows = [(f"{text}!", *cells) for text, *cells in ROWS]
    data = prepare_rows(parent, rows)
    assert count_trained_rows(parent, data.train) == 192
    assert [len(split) for split in data.held_out.values()] == [27, 27]
    assert count_trained_rows(parent, list(chain(*data.held_out.values()))) == 0
    data = prepare_rows(parent, rows, cv_folds=2)
    assert (len(data.train), len(data.exclude_fold(0).train), sum(map(len, data.folds))) == (300, 246, 108)
    with_test_file = prepare_rows(
        parent, rows[240:270], test_file=[{"text": text, "label": code, "topic": "a"} for text, code, _ in rows[:240]]
    )
    assert len(with_test_file.held_out["test"]) == 48


def test_record_codes_and_domain_column_pass_to_descendants(parent, run_cli, tmp_path):
    data = write_csv(tmp_path / "rows.csv", ROWS[240:], HEADER)
    flags = ["--max_steps", 1, "--cv_folds", 0, "--report", "false"]
    run_cli("train", "--backbone", parent, "--train_file", data, *flags, "--output_dir", tmp_path / "child")
    info = ModelInfo.load(tmp_path / "child")
    assert info.label_codes == {"-1": "negative", "0": "neutral", "1": "positive"}
    assert (get_class_names(info.config), info.tokenizer_config["domain_column"]) == (NAMES, "topic")
    assert len(info.training_record.trained_hashes) == 192 + 48
    assert {row.domain for row in prepare_rows(parent, ROWS).train} == {"gym", "book"}


@pytest.mark.parametrize("flags", [[], ["--class_names", *NAMES]])
def test_evaluate_uses_saved_codes_and_separates_trained_rows(parent, run_cli, tmp_path, flags):
    data = write_csv(tmp_path / "subset.csv", [row for row in ROWS if row[1] != -1], HEADER)
    run_cli("evaluate", parent, data, *flags, "--output", tmp_path / "metrics.json")
    metrics = load_json(tmp_path / "metrics.json")
    assert (metrics["rows"], metrics["accuracy"], metrics["trained_rows"]["rows"]) == (72, 1, 128)


@pytest.mark.parametrize("flags", [[], ["--cv_folds", 2]])
def test_missing_record_gives_no_scores_or_bounds(parent, run_cli, tmp_path, capsys, flags):
    copy = shutil.copytree(parent, tmp_path / "copy", ignore=shutil.ignore_patterns("_private"))
    data = write_csv(tmp_path / "rows.csv", ROWS, HEADER)
    run_cli(
        "train", "--backbone", copy, "--train_file", data, "--max_steps", 1, *flags, "--output_dir", tmp_path / "child"
    )
    assert "no complete record" in capsys.readouterr().out
    assert load_json(tmp_path / "child" / "metrics.json") == {}
    assert load_json(tmp_path / "child" / "config.json")["calibration"] is None
    card = ModelCard.load(tmp_path / "child" / "README.md")
    assert not card.data.eval_results and "no test scores" in card.text
    assert prepare_rows(tmp_path / "child", ROWS).held_out == {}
    new_rows = [{"text": text, "label": code, "topic": "a"} for text, code in make_new_reviews(9, (-1, 1, 0))]
    assert list(prepare_rows(copy, ROWS, test_file=new_rows).held_out) == ["test"]


def test_record_is_incomplete_after_weights_change(parent, tmp_path):
    copy = shutil.copytree(parent, tmp_path / "copy")
    model = AutoModel.from_pretrained(parent)
    model.save_pretrained(copy)
    assert TrainingRecord.load(copy).is_complete
    model.classifier.bias.data += 1
    model.save_pretrained(copy)
    assert not TrainingRecord.load(copy).is_complete


def test_other_label_words_for_known_classes_are_rejected(parent, get_cli_error, tmp_path):
    flags = ["--train_file", write_csv(tmp_path / "rows.csv", ROWS, HEADER), "--label_words", "bad", "okay", "great"]
    assert "'bad' for class 'negative'" in get_cli_error(
        "train", "--backbone", parent, *flags, "--output_dir", tmp_path / "child"
    )
