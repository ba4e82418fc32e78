"""Training loses nothing: not a finished model, not others' files, and not its own work when it is killed."""

import json
import shutil
import subprocess
import sys
import time

import pytest
from transformers import Trainer

from sentiheads.training import workflow
from sentiheads.training.run_directory import RunDirectory
from tests.helpers import SimulatedInterrupt, interrupt_after_call
from tests.tiny import make_separable_reviews, write_csv

UNINTERRUPTED_CONTENTS = {}  # by flags, shared between the cases


@pytest.fixture
def command(tiny_flags, tmp_path):
    # Texts of many lengths and some wrong labels, so that batch order and model selection both matter.
    rows = [
        (text + " so" * (n % 9), "positive" if n % 7 == 0 else label)
        for n, (text, label) in enumerate(make_separable_reviews(50))
    ]
    data = write_csv(tmp_path / "reviews.csv", rows)
    return ["train", *tiny_flags, "--train_file", data, "--eval_steps", 4, "--output_dir"]


def read_directory_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_sigkill_resumes_to_same_model(run_cli, command, tmp_path, capsys):
    run_cli(*command, tmp_path / "uninterrupted")
    directory = tmp_path / "killed"
    program = [sys.executable, "-m", "sentiheads.recipes.train", *map(str, command[1:]), directory]
    with subprocess.Popen(program, stdout=subprocess.DEVNULL) as process:
        while not (directory / "_private" / "unfinished" / "checkpoint-12").exists():
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()  # SIGKILL, as that checkpoint is being written
    assert not (directory / "config.json").exists()
    run_cli(*command, directory)
    assert "Resuming from checkpoint-" in capsys.readouterr().out
    assert read_directory_contents(directory) == read_directory_contents(tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("owner", "name", "call", "flags"),
    [
        (Trainer, "training_step", 2, []),
        (Trainer, "_save_optimizer_and_scheduler", 3, []),
        (Trainer, "_save_checkpoint", 5, []),
        (Trainer, "training_step", 12, ["--eval_strategy", "epoch"]),
        (Trainer, "training_step", 11, ["--train_sampling_strategy", "random", "--gradient_accumulation_steps", 2]),
        (Trainer, "training_step", 22, ["--cv_folds", 2]),
        (Trainer, "train", 1, ["--early_stopping_patience", 1]),
        (Trainer, "training_step", 10, ["--lora"]),
        (workflow, "calibrate_and_score", 1, ["--method", "plain"]),
        (RunDirectory, "finalize_model", 1, []),
    ],
    ids=[
        "before a save",
        "in a save",
        "last save",
        "by epoch",
        "random order",
        "in a fold",
        "early stop",
        "with adapters",
        "once calibrated",
        "at the end",
    ],
)
def test_interrupted_run_resumes_to_same_model(run_cli, command, tmp_path, monkeypatch, owner, name, call, flags):
    if str(flags) not in UNINTERRUPTED_CONTENTS:
        run_cli(*command, tmp_path / "uninterrupted", *flags)
        UNINTERRUPTED_CONTENTS[str(flags)] = read_directory_contents(tmp_path / "uninterrupted")
    with monkeypatch.context() as patch, pytest.raises(SimulatedInterrupt):
        interrupt_after_call(patch, owner, name, call)
        run_cli(*command, tmp_path / "stopped", *flags)
    assert len(list((tmp_path / "stopped").rglob("checkpoint-*"))) <= 3
    run_cli(*command, tmp_path / "stopped", *flags)
    assert read_directory_contents(tmp_path / "stopped") == UNINTERRUPTED_CONTENTS[str(flags)]
    assert not list((tmp_path / "stopped").rglob("checkpoint-*"))


def test_interrupted_final_save_leaves_no_stray_file(run_cli, command, tmp_path, monkeypatch):
    run_cli(*command, tmp_path / "uninterrupted")
    directory = RunDirectory(str(tmp_path / "stopped"))
    with monkeypatch.context() as patch, pytest.raises(SimulatedInterrupt):
        interrupt_after_call(patch, workflow, "fit", 1)
        run_cli(*command, directory.path)
    (directory.staging_directory / ".tmpAbC123").write_bytes(b"half of the weights")
    (directory.staging_directory / "model.safetensors").replace(directory.path / "model.safetensors")
    run_cli(*command, directory.path)
    assert read_directory_contents(directory.path) == read_directory_contents(tmp_path / "uninterrupted")


def test_resume_rejects_changed_settings_or_data(run_cli, get_cli_error, command, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SimulatedInterrupt):
        interrupt_after_call(patch, Trainer, "training_step", 10)
        run_cli(*command, tmp_path / "model")
    assert "differs in: learning_rate" in get_cli_error(*command, tmp_path / "model", "--learning_rate", 1e-4)
    original = (tmp_path / "reviews.csv").read_bytes()
    (tmp_path / "reviews.csv").write_bytes(original.replace(b"film", b"play", 1))
    assert "differs in: data" in get_cli_error(*command, tmp_path / "model")
    (tmp_path / "reviews.csv").write_bytes(original)
    run_cli(*command, tmp_path / "model")
    assert json.loads((tmp_path / "model" / "metrics.json").read_text())["test"]["rows"] > 0


def test_existing_files_are_not_overwritten(get_cli_error, command, trained_model_directory, tmp_path):
    finished = shutil.copytree(trained_model_directory, tmp_path / "finished")
    assert "already holds a finished model" in get_cli_error(*command, finished)
    assert read_directory_contents(finished) == read_directory_contents(trained_model_directory)
    (finished / "metrics.json").unlink()
    assert "already holds a finished model" in get_cli_error(*command, finished)
    assert "is not empty" in get_cli_error(*command, tmp_path)
    assert "is a file" in get_cli_error(*command, tmp_path / "reviews.csv")
    assert not (tmp_path / "_private").exists()


def test_output_directory_is_locked(get_cli_error, command, tmp_path):
    with RunDirectory(str(tmp_path / "model")).acquire_lock({}):
        assert "Another run is training" in get_cli_error(*command, tmp_path / "model")
