import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSequenceClassification, pipeline

from sentiheads import SupConTrainer
from sentiheads.inference.checkpoints import ModelInfo
from sentiheads.training.data_preparation import prepare_data
from sentiheads.training.model_builder import build_model
from sentiheads.training.run_directory import RunDirectory
from tests.helpers import parse_flags
from tests.tiny import make_separable_review, make_separable_reviews, write_csv

RECIPE = Path(__file__).parents[2] / "recipes" / "train.py"
LAUNCH = [sys.executable, "-m", "accelerate.commands.launch"]


@pytest.fixture
def train(run_cli, tiny_flags, tmp_path):
    """Trains on the rows into `tmp_path / "model"`, and gives the metrics."""

    def metrics(rows, *flags):
        data = write_csv(tmp_path / "reviews.csv", rows)
        run_cli("train", *tiny_flags, "--train_file", data, "--output_dir", tmp_path / "model", *flags)
        return json.loads((tmp_path / "model" / "metrics.json").read_text())

    return metrics


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
def test_each_method_learns_and_prints_usage(train, method, capsys):
    metrics = train(make_separable_reviews(300, ("Sad", "Happy", "Meh")), "--method", method)
    assert metrics["test"]["accuracy"] == metrics["validation"]["macro_f1"] == 1
    printed = capsys.readouterr().out
    assert "test: accuracy 100.0%" in printed
    names = {}
    exec("\n".join(line.strip() for line in printed.split("Use the model:\n")[1].splitlines()), names)
    assert names["classify"](make_separable_review("great"))[0]["label"] == "Happy"


def test_output_directory_has_no_private_data(trained_model_directory):
    files = [path for path in trained_model_directory.iterdir() if path.name not in ("_private", ".gitignore")]
    assert {path.suffix for path in files} == {".py", ".json", ".safetensors", ".md"}
    for secret in (str(trained_model_directory.parents[1]), make_separable_reviews(1)[0][0]):
        assert not [path.name for path in files if secret.encode() in path.read_bytes()]
    assert {path.name for path in (trained_model_directory / "_private").iterdir()} <= {
        "run.json",
        "run.lock",
        "training_record.safetensors",
    }


def test_weights_have_config_file_mode(trained_model_directory):
    assert (trained_model_directory / "model.safetensors").stat().st_mode == (
        trained_model_directory / "config.json"
    ).stat().st_mode


def test_labels_do_not_affect_tokens(run_cli, tiny_flags, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(SupConTrainer, "train", lambda trainer, **_: seen.append(trainer.train_dataset))
    for index, labels in enumerate([("negative", "positive"), ("positive", "negative")]):
        data = write_csv(tmp_path / f"{index}.csv", make_separable_reviews(40, labels))
        run_cli("train", *tiny_flags, "--train_file", data, "--output_dir", tmp_path / str(index))
    before, after = ({tuple(row["input_ids"]): row["labels"] for row in rows} for rows in seen)
    assert len(before) == 32
    assert after == {ids: 1 - label for ids, label in before.items()}


def test_minority_class_is_learned(train):
    rows = make_separable_reviews(600)
    metrics = train(rows[0::2] + rows[1:40:2])
    assert metrics["test"]["per_class"]["positive"]["recall"] == 1
    assert metrics["test"]["majority_baseline"]["accuracy"] == pytest.approx(30 / 32)


def test_cross_validation_scores_all_rows(train, monkeypatch):
    sizes, real_train = [], SupConTrainer.train
    monkeypatch.setattr(
        SupConTrainer,
        "train",
        lambda trainer, **kw: (sizes.append(len(trainer.train_dataset)), real_train(trainer, **kw)),
    )
    scores = train(make_separable_reviews(150), "--cv_folds", 3)["test"]
    assert sizes == [100, 100, 100, 150]
    assert (scores["rows"], scores["cv_folds"]) == (150, 3)
    assert scores["accuracy"] > 0.9


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
def test_continued_training_matches_classes_by_name(train, run_cli, method, tmp_path):
    train(make_separable_reviews(200), "--method", method, "--domain", "hotel")
    old = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    data = write_csv(tmp_path / "new.csv", make_separable_reviews(300, ("NEGATIVE", "positive", "bug")))
    flags = ["--backbone", str(tmp_path / "model"), "--train_file", str(data), "--cv_folds", 0]

    settings = parse_flags(flags)
    base = ModelInfo.load(tmp_path / "model")
    model, tokenizer = build_model(settings, base, prepare_data(settings, base))
    assert model.config.id2label == {0: "bug", 1: "NEGATIVE", 2: "positive"}
    assert tokenizer.domain == "hotel"
    batch = tokenizer("the film was great", return_tensors="pt")
    torch.testing.assert_close(model(**batch).logits[:, 1:], old(**batch).logits)

    run_cli("train", *flags, "--learning_rate", 3e-3, "--num_train_epochs", 4, "--output_dir", tmp_path / "second")
    classify = pipeline("text-classification", str(tmp_path / "second"), trust_remote_code=True)
    assert classify(make_separable_review("okay"))[0]["label"] == "bug"


def test_continued_training_rejects_other_method(get_cli_error, trained_model_directory, tmp_path):
    message = get_cli_error(
        "train", "--backbone", trained_model_directory, "--method", "adaptive_scl", "--output_dir", tmp_path / "out"
    )
    assert "was trained as cisea_mrfe" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--train_file", "missing.csv"], "There is no file missing.csv"),
        (["--text_column", "body"], "no column named 'body'"),
        (["--learning_rat", "1"], "--learning_rat"),
        (["--backbone", "./no/such/model"], "Cannot open the model"),
        (["--fusion", "product"], "invalid choice"),
        (["--kernel_sizes", "2"], "`kernel_sizes` must be"),
        (["--gate_size", "8"], "not a setting of --method cisea_mrfe"),
        (["--template", "{text} and so"], "has no slot"),
        (["--label_words", "bad"], "one word for each"),
        (["--max_length", "4"], "instruction alone"),
        (["--num_train_epochs", "0"], "must be above 0"),
        (["--metric_for_best_model", "f1"], "macro_f1"),
        (["--global_batch_size", "0"], "must be a multiple"),
        (["--lora", "--num_frozen_layers", "2"], "nothing to adapt"),
    ],
)
def test_train_rejects_invalid_arguments(get_cli_error, tiny_flags, tmp_path, flags, message):
    command = ["train", *tiny_flags, "--max_steps", 1, "--output_dir", tmp_path / "model"]
    error = get_cli_error(*command, *flags)
    assert message in error
    assert len(error) < 400
    with RunDirectory(str(tmp_path / "model")).acquire_lock({"a corrected": "run"}):
        assert not (tmp_path / "model" / "config.json").exists()


def test_accelerate_launches_two_processes(tiny_flags, tmp_path):
    data = write_csv(tmp_path / "reviews.csv", make_separable_reviews(300))
    launcher = [*LAUNCH, "--multi_gpu", "--num_processes", "2", "--main_process_port", "0"]
    flags = ["--method", "adaptive_scl", "--use_cpu", "--train_file", data, "--output_dir", tmp_path / "model"]
    process = subprocess.run(
        [*launcher, RECIPE, *tiny_flags, *flags, "--eval_strategy", "epoch", "--calibrate", "false"],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("test: accuracy 100.0%") == 1
    assert json.loads((tmp_path / "model" / "_private" / "run.json").read_text())["processes"] == 2


@pytest.mark.parametrize("users_limit", [None, "1"])
def test_launcher_thread_limit_is_lifted(tmp_path, monkeypatch, users_limit):
    monkeypatch.delenv("OMP_NUM_THREADS")
    if users_limit:
        monkeypatch.setenv("OMP_NUM_THREADS", users_limit)
    script = tmp_path / "threads.py"
    script.write_text(
        "import psutil, torch\n"
        "from sentiheads.cli.process import configure_threads\n"
        "psutil.cpu_count = lambda logical: 3\n"
        "psutil.Process.cpu_affinity = lambda process: [0, 1, 2, 3]\n"
        "torch.set_num_threads = print\n"
        "configure_threads()\n"
    )
    printed = subprocess.run([*LAUNCH, script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ([] if users_limit else ["3"])


def test_plain_checkpoint_as_backbone(train, run_cli, tmp_path):
    train(make_separable_reviews(40), "--method", "plain", "--max_steps", 1)
    flags = ["--backbone", tmp_path / "model", "--method", "cisea_mrfe", "--max_steps", 1, "--cv_folds", 0]
    run_cli("train", *flags, "--output_dir", tmp_path / "second")
    assert "<mask>" in json.loads((tmp_path / "second" / "tokenizer_config.json").read_text())["template"]


def test_offline_error_is_short(tmp_path):
    command = [sys.executable, RECIPE, "--backbone", "someone/model", "--output_dir", tmp_path / "model"]
    process = subprocess.run(command, env={**os.environ, "HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("error: Cannot open the model 'someone/model'")
    assert not (tmp_path / "model").exists()
