import datetime
import json
import re
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from sentiheads.inference import classifier
from tests.helpers import load_json_lines, read_csv
from tests.tiny import make_new_reviews, make_separable_review, make_separable_reviews, write_csv

SPECIAL_TEXTS = ["Café 😀", "=1+1", "a\r\nb\u2028c", " 007 ", "null", "", "so great " * 200, "good<br />&amp; bad"]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_predict_preserves_rows_and_matches_pipeline(run_cli, trained_model_directory, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(classifier, "SORT_BUFFER_SIZE", 3)
    rows = [(f"{index:03}", text, "mine") for index, text in enumerate(SPECIAL_TEXTS)]
    output = tmp_path / "new folder" / f"out{suffix}"
    data = write_csv(tmp_path / "in.csv", rows, ("id", "Review", "Score"))
    run_cli("predict", trained_model_directory, data, "--output", output, "--dtype", "float32")
    written = load_json_lines(output) if suffix == ".jsonl" else pq.read_table(output).to_pylist()

    added_columns = ["prediction", "score_2", "truncated", "expected_rating", "unsupported_language"]
    assert list(written[0]) == ["id", "Review", "Score", *added_columns]
    assert [tuple(row.values())[:3] for row in written] == rows
    assert [row["truncated"] for row in written] == [False] * 5 + [None, True, False]
    classify = pipeline("text-classification", str(trained_model_directory), trust_remote_code=True, dtype="float32")
    for row in written:
        expected = classify(row["Review"])[0] if row["Review"] else {"label": None, "score": None}
        assert (row["prediction"], row["score_2"]) == (expected["label"], pytest.approx(expected["score"], abs=1e-5))


def test_csv_output_escapes_formulas(run_cli, trained_model_directory, tmp_path):
    formulas = ["=1+1", "@user hi", "+cmd", "-2+3", "\t=x", " =x"]
    rows = [
        (text, number) for text, number in zip([*formulas, "Café;=1"], ["-1", "+4", "-0.5", "1e-3"] * 2, strict=False)
    ]
    run_cli(
        "predict",
        trained_model_directory,
        write_csv(tmp_path / "in.csv", rows, ("text", "=n")),
        "--output",
        tmp_path / "out.csv",
    )
    assert (tmp_path / "out.csv").read_bytes().startswith("\ufeff".encode())
    written = read_csv(tmp_path / "out.csv")
    assert [row["text"] for row in written] == [*(f"'{text}" for text in formulas), "Café;=1"]
    assert [row["'=n"] for row in written] == [number for _, number in rows]


def test_output_preserves_column_types(run_cli, trained_model_directory, tmp_path):
    table = pa.table({"text": ["good", None], "n": pa.array([1, None], pa.int8()), "tags": [["a"], []]})
    table = table.append_column("shop", pa.array(["x", "y"]).dictionary_encode())
    pq.write_table(table, tmp_path / "in.parquet")
    run_cli("predict", trained_model_directory, tmp_path / "in.parquet", "--output", tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").select(table.column_names) == table

    workbook, day = openpyxl.Workbook(), datetime.datetime(2024, 3, 1)
    for row in (["text", "day", "mixed"], ["good", day, 1], ["bad", day, "x"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    run_cli("predict", trained_model_directory, tmp_path / "in.xlsx", "--output", tmp_path / "b.parquet")
    written = pq.read_table(tmp_path / "b.parquet").to_pydict()
    assert (written["day"], written["mixed"]) == ([day, day], ["1", "x"])


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_late_keys_and_lone_surrogates_are_preserved(run_cli, trained_model_directory, tmp_path, suffix):
    (tmp_path / "in.jsonl").write_text('{"text": "good \\ud83d"}\n{"text": "bad", "late": 1}\n')
    output = tmp_path / f"out{suffix}"
    run_cli("predict", trained_model_directory, tmp_path / "in.jsonl", "--output", output)
    readers = {".csv": read_csv, ".jsonl": load_json_lines, ".parquet": lambda path: pq.read_table(path).to_pylist()}
    first, second = readers[suffix](output)
    assert first["text"] == ("good \ud83d" if suffix == ".jsonl" else "good \\ud83d")
    assert int(second["late"]) == 1


def test_output_is_atomic_and_not_overwritten(run_cli, get_cli_error, trained_model_directory, tmp_path, monkeypatch):
    data, output = write_csv(tmp_path / "in.csv", make_separable_reviews(10)), tmp_path / "out.csv"
    output.write_text("mine")
    assert "--overwrite" in get_cli_error("predict", trained_model_directory, data, "--output", output)
    assert "--overwrite" in get_cli_error("evaluate", trained_model_directory, data, "--output", output)
    assert "is the input file" in get_cli_error(
        "predict", trained_model_directory, data, "--output", data, "--overwrite"
    )

    def raise_disk_full(*_):
        yield {"text": "first"}, {"prediction": "negative", "unsupported_language": False}
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(classifier.Classifier, "iter_predictions", raise_disk_full)
        assert "No space" in get_cli_error("predict", trained_model_directory, data, "--output", output, "--overwrite")
    assert output.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]
    run_cli("predict", trained_model_directory, data, "--output", output, "--overwrite")
    assert [row["prediction"] for row in read_csv(output)] == ["negative", "positive"] * 5


def test_predict_rejects_invalid_arguments(get_cli_error, trained_model_directory, tiny_backbone, tmp_path):
    data, output = write_csv(tmp_path / "in.csv", make_separable_reviews(4)), ["--output", tmp_path / "out.csv"]
    assert "not a trained classifier" in get_cli_error("predict", tiny_backbone(), data, *output)
    assert "no config.json" in get_cli_error("predict", tmp_path, data, *output)
    assert "must end in" in get_cli_error("predict", trained_model_directory, data, "--output", tmp_path / "out.doc")
    assert "Cannot use the device" in get_cli_error(
        "predict", trained_model_directory, data, *output, "--device", "gpu"
    )
    (tmp_path / "huge.txt").write_text("fine\n" + "a" * 1_000_001)
    assert "line 2" in get_cli_error(
        "predict", tiny_backbone(), tmp_path / "huge.txt", *output
    )  # before loading refuses it
    assert not (tmp_path / "out.csv").exists()


def test_evaluate_matches_labels_by_name(run_cli, get_cli_error, trained_model_directory, tmp_path, capsys):
    rows = [*make_new_reviews(8, (" NEGATIVE", "Positive"))[::-1], (make_separable_review("great"), "negative")]
    run_cli(
        "evaluate", trained_model_directory, write_csv(tmp_path / "a.csv", rows), "--output", tmp_path / "scores.json"
    )
    assert json.loads((tmp_path / "scores.json").read_text())["confusion_matrix"] == [[4, 1], [0, 4]]
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["positive", "80.0%", "100.0%", "88.9%", "4"] in lines
    assert ["negative", "4", "1"] in lines

    codes = write_csv(tmp_path / "b.csv", make_new_reviews(8, (0, 4)))
    assert "--class_names" in get_cli_error("evaluate", trained_model_directory, codes)
    run_cli("evaluate", trained_model_directory, codes, "--class_names", "negative", "positive")
    assert "accuracy 100.0%" in capsys.readouterr().out


def test_stock_classifier_matches_stock_pipeline(run_cli, backbone, tmp_path):
    directory = tmp_path / "stock"
    AutoModelForSequenceClassification.from_pretrained(backbone, id2label={0: "NEG", 1: "POS"}).save_pretrained(
        directory
    )
    AutoTokenizer.from_pretrained(backbone).save_pretrained(directory)
    rows = [*make_separable_reviews(4, ("neg", "pos")), ("so good </s> " * 300, "pos")]
    data = write_csv(tmp_path / "in.csv", rows)
    run_cli("predict", directory, data, "--output", tmp_path / "out.jsonl", "--dtype", "float32")
    written = load_json_lines(tmp_path / "out.jsonl")
    expected = pipeline("text-classification", str(directory))([text for text, _ in rows[:4]])
    assert [row["score"] for row in written[:4]] == pytest.approx([record["score"] for record in expected], abs=1e-5)
    assert [row["truncated"] for row in written] == [False] * 4 + [True]
    run_cli("evaluate", directory, data, "--output", tmp_path / "scores.json", "--dtype", "float32")
    right = sum(row["prediction"].lower() == row["label"] for row in written)
    assert json.loads((tmp_path / "scores.json").read_text())["accuracy"] == right / 5


def test_killed_predict_leaves_no_file(trained_model_directory, tmp_path):
    data = write_csv(tmp_path / "in.csv", make_separable_reviews(1000) * 100)
    command = [
        sys.executable,
        "-m",
        "sentiheads",
        "predict",
        trained_model_directory,
        data,
        "--output",
        tmp_path / "out.csv",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if re.search(r"predict: +\d+%", line))
        process.kill()
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "--help"], ["train", "--help"]])
def test_help_imports_no_slow_library(arguments):
    program = (
        f"import atexit, sys; sys.argv[1:] = {arguments}\n"
        "atexit.register(lambda: print({'torch', 'transformers', 'numpy'} & sys.modules.keys()))\n"
        "from sentiheads.cli import main; main()"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("usage: sentiheads")
    assert printed.endswith("set()\n")
