"""A failure names its cause, and a defect keeps its traceback."""

import json
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Trainer

from sentiheads.data.readers import SAMPLE_FILE
from sentiheads.inference.classifier import Classifier
from tests.helpers import SimulatedInterrupt, interrupt_after_call, load_json


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("archive", "name"),
    [
        *(
            ("cisea_mrfe", name)
            for name in ("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json")
        ),
        *(("openvino", name) for name in ("export.json", "openvino_model.xml", "openvino_model.bin")),
        ("onnx", "model.onnx"),
        ("onnx", "first_stage.safetensors"),
    ],
)
def test_truncated_model_file_is_named(get_cli_error, tmp_path, archive, name):
    tests = Path(__file__).parents[1]
    shutil.unpack_archive(
        tests / ("exports/version_1_fast_onnx.zip" if archive == "onnx" else f"releases/0.3.3/{archive}.zip"),
        tmp_path / "model",
    )
    truncate_file(tmp_path / "model" / name)
    message = get_cli_error("predict", tmp_path / "model", SAMPLE_FILE, "--output", tmp_path / "out.csv")
    assert Path(name).stem in message and "damaged" in message and len(message) < 500


@pytest.mark.parametrize("name", ["run.json", "optimizer.pt", "model.safetensors"])
def test_truncated_resume_state_is_named_with_working_advice(
    run_cli, get_cli_error, tiny_flags, tmp_path, monkeypatch, name
):
    command = ["train", *tiny_flags, "--max_steps", 2, "--save_steps", 1, "--output_dir", tmp_path]
    with monkeypatch.context() as patch, pytest.raises(SimulatedInterrupt):
        interrupt_after_call(patch, Trainer, "_save_checkpoint", 1)
        run_cli(*command)
    truncate_file(next(tmp_path.rglob(name)))
    message = get_cli_error(*command)
    assert f"{name} is damaged" in message
    shutil.rmtree(re.search(r"Delete (\S+)", message)[1])
    run_cli(*command)
    assert (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize(
    "size_limit", [20_000, 150_000, 800_000]
)  # for the code, the weights and the optimizer's state
def test_full_disk_gives_short_message(get_cli_error, tiny_flags, tmp_path, size_limit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        message = get_cli_error("train", *tiny_flags, "--max_steps", 1, "--output_dir", tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "No space left" in message


def test_defect_keeps_its_traceback(run_cli, trained_model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(Classifier, "iter_predictions", lambda *_: int("defect"))
    with pytest.raises(ValueError, match="defect"):
        run_cli("predict", trained_model_directory, SAMPLE_FILE, "--output", tmp_path / "out.csv")


def test_interrupt_during_imports_gives_short_message(tmp_path):
    program = (
        "import os, signal, sys, wrapt\n"
        "wrapt.register_post_import_hook(lambda _: os.kill(os.getpid(), signal.SIGINT), 'numpy')\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from sentiheads.cli import main; main(['train'])"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert (process.returncode, process.stderr) == (130, "Stopped.\n")


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
@pytest.mark.parametrize("defect", ["renamed_weights", "wrong_shape", "no_vocabulary"])
def test_backbone_that_does_not_load_is_rejected(get_cli_error, tiny_backbone, tmp_path, method, defect):
    backbone = shutil.copytree(tiny_backbone(), tmp_path / "backbone")
    if defect == "renamed_weights":
        weights = load_file(Path(tiny_backbone(), "model.safetensors"))
        save_file(
            {name.replace("layer.1", "block.1"): tensor for name, tensor in weights.items()},
            backbone / "model.safetensors",
        )
    elif defect == "wrong_shape":
        (backbone / "config.json").write_text(
            json.dumps(load_json(backbone / "config.json") | {"intermediate_size": 8})
        )
    else:
        for path in backbone.glob("tokenizer*"):
            path.unlink()
    message = get_cli_error("train", "--backbone", backbone, "--method", method, "--output_dir", tmp_path / "model")
    assert {"renamed_weights": "no weights for 16", "wrong_shape": "do not match", "no_vocabulary": "tokenizer"}[
        defect
    ] in message


@pytest.mark.parametrize("archive", ["cisea_mrfe", "plain"])
def test_non_finite_outputs_are_rejected(get_cli_error, tmp_path, archive):
    shutil.unpack_archive(Path(__file__).parents[1] / f"releases/0.3.3/{archive}.zip", directory := tmp_path / "model")
    weights = load_file(directory / "model.safetensors")
    save_file(
        {
            name: tensor * torch.nan if name.startswith("classifier") else tensor.clone()
            for name, tensor in weights.items()
        },
        directory / "model.safetensors",
    )
    assert "NaN or infinite" in get_cli_error("predict", directory, SAMPLE_FILE, "--output", tmp_path / "out.csv")
    assert "NaN or infinite" in get_cli_error("explain", directory, "fine")
    assert not (tmp_path / "out.csv").exists()


def test_unused_settings_are_reported(run_cli, tiny_flags, tmp_path, capsys):
    flags = ["--method", "plain", "--domain", "hotel", "--lora_rank", 4, "--hub_model_id", "me/x", "--max_steps", 1]
    run_cli("train", *tiny_flags, *flags, "--disable_tqdm", "false", "--output_dir", tmp_path)
    printed = capsys.readouterr().out
    assert re.findall(r"--(\w+) has no effect", printed) == ["lora_rank", "hub_model_id", "domain"]
    assert "{" not in printed.replace("{text}", "") and "--max_error" not in printed
