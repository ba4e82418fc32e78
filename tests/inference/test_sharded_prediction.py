import pandas as pd
import pytest
from filelock import FileLock

from sentiheads.arguments import ReadArguments
from sentiheads.configuration.errors import InvalidInputError
from sentiheads.data.readers import open_table
from sentiheads.inference import sharded_prediction
from sentiheads.inference.classifier import Classifier
from tests.helpers import SimulatedInterrupt, interrupt_after_call, launch_on_two_machines
from tests.tiny import make_separable_reviews, write_csv


def test_two_machines_write_the_output_of_one_process(trained_model_directory, run_cli, tmp_path):
    table = pd.DataFrame(make_separable_reviews(1400) * 3, columns=["text", "label"]).reset_index()
    table.loc[5, "text"] = None
    (directory := tmp_path / "parts").mkdir()
    for index in range(12):
        table[350 * index : 350 * (index + 1)].to_parquet(directory / f"part-{index}.parquet", index=False)
    outputs = launch_on_two_machines("predict.py", trained_model_directory, directory, "--output", tmp_path / "two.csv")
    assert ["Wrote 4,200 rows" in output for output in outputs] == [True, False]
    run_cli("predict", trained_model_directory, directory, "--output", tmp_path / "one.csv")
    assert (tmp_path / "two.csv").read_bytes() == (tmp_path / "one.csv").read_bytes()
    assert list(pd.read_csv(tmp_path / "two.csv")["index"]) == list(range(4200))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.csv", "parts", "two.csv"]


@pytest.mark.parametrize(("change", "computed_count"), [(None, 2), ("text", 3), ("flag", 5)])
def test_resumed_run_reuses_only_its_own_shards(
    change, computed_count, trained_model_directory, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(sharded_prediction, "SHARD_ROWS", 10)
    rows = make_separable_reviews(45)
    command = ["predict", trained_model_directory, write_csv(tmp_path / "in.csv", rows), "--dtype=float32", "--output"]
    with monkeypatch.context() as patch, pytest.raises(SimulatedInterrupt):
        interrupt_after_call(patch, sharded_prediction, "write_json", 3)
        run_cli(*command, tmp_path / "out.jsonl", "--sharded")
    assert not (tmp_path / "out.jsonl").exists()

    write_csv(tmp_path / "in.csv", [("terrible", "negative"), *rows[1:]] if change == "text" else rows)
    flags, calls, iter_predictions = ["--probabilities"] * (change == "flag"), [], Classifier.iter_predictions
    monkeypatch.setattr(Classifier, "iter_predictions", lambda *args: calls.append(1) or iter_predictions(*args))
    run_cli(*command, tmp_path / "out.jsonl", "--sharded", *flags)
    assert len(calls) == computed_count
    run_cli(*command, tmp_path / "expected.jsonl", *flags)
    written, expected = (pd.read_json(tmp_path / f"{name}.jsonl", lines=True) for name in ("out", "expected"))
    pd.testing.assert_frame_equal(written, expected, atol=1e-4)


def test_concurrent_run_is_rejected(trained_model_directory, get_cli_error, tmp_path):
    file = write_csv(tmp_path / "in.csv", make_separable_reviews(4))
    with FileLock(tmp_path / "out.csv.shards" / "lock"):
        error = get_cli_error("predict", trained_model_directory, file, "--sharded", "--output", tmp_path / "out.csv")
    assert "Another run" in error


def test_parquet_directory_keeps_every_column(trained_model_directory, get_cli_error, tmp_path):
    parts = {
        "year=2023/a": {"text": ["one"], "stars": [1]},
        "year=2024/a": {"text": ["two"], "stars": [2.5], "id": ["x"]},
    }
    for name, columns in parts.items():
        (tmp_path / name).parent.mkdir()
        pd.DataFrame(columns).to_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert list(open_table(tmp_path, ReadArguments()).iter_rows()) == [
        {"text": "one", "stars": 1, "year": 2023, "id": None},
        {"text": "two", "stars": 2.5, "year": 2024, "id": "x"},
    ]
    error = get_cli_error("predict", trained_model_directory, tmp_path, "--output", tmp_path / "out.parquet")
    assert "part of the input" in error
    (tmp_path / "year=2024" / "b.parquet").write_bytes(b"truncated")
    with pytest.raises(InvalidInputError, match=r"b\.parquet"):
        open_table(tmp_path, ReadArguments())


def test_directory_of_splits_is_not_merged(tmp_path):
    for name in ("train-00000-of-00001", "test"):
        pd.DataFrame({"text": ["one"]}).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(InvalidInputError, match="several splits"):
        open_table(tmp_path, ReadArguments())
