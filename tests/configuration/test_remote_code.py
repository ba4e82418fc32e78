"""Checkpoints in a process that cannot import this package."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest
import torch
from huggingface_hub import HfApi

from sentiheads import InstructionTokenizer
from sentiheads.configuration.remote_code import collect_module_sources
from sentiheads.modeling.inference import has_native_bf16
from tests.helpers import build_untrained_model
from tests.tiny import BACKBONE_TYPES

TEXTS = ["I don't like it. <mask> </s> <br />", "great " * 200, ""]

STANDALONE_SCRIPT = """
import json, sys
sys.modules["sentiheads"] = None
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

texts, results = json.loads(sys.argv[1]), {}
for path in sys.argv[2:]:
    classify = pipeline("text-classification", path, trust_remote_code=True, dtype="float32")
    classify.save_pretrained(path + "-again")
    auto_class = AutoModelForSequenceClassification if path.endswith("plain") else AutoModel
    auto_class.from_pretrained(path + "-again", trust_remote_code=True).save_pretrained(path + "-third")
    AutoTokenizer.from_pretrained(path + "-again", trust_remote_code=True).save_pretrained(path + "-third")
    third = pipeline("text-classification", path + "-third", trust_remote_code=True, dtype="float32")
    assert type(third).__name__ == type(classify).__name__
    results[path] = [[record["score"] for record in pipe(texts)] for pipe in (classify, third)]
print(json.dumps(results))
"""


def compute_standalone_scores(paths, tmp_path):
    command = [sys.executable, "-c", STANDALONE_SCRIPT, json.dumps(TEXTS), *paths]
    environment = {**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules"), "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def compute_top_scores(model, tokenizer):
    with torch.no_grad():
        logits = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits
    tolerance = 5e-4 if torch.cuda.is_available() else 1e-5  # the pipeline takes the GPU, where cuDNN uses TF32
    return pytest.approx(logits.softmax(dim=1).amax(dim=1).tolist(), abs=tolerance)


def test_checkpoints_round_trip_without_package(build_model_and_tokenizer, tiny_backbone, tmp_path):
    expected = {}
    for model_type, method in product(BACKBONE_TYPES, ["cisea_mrfe", "adaptive_scl", "plain"]):
        if method == "plain":
            model, tokenizer = build_untrained_model("--method", method, "--backbone", tiny_backbone(model_type))
        else:
            model, tokenizer = build_model_and_tokenizer(method, tiny_backbone(model_type))
        path = tmp_path / f"{model_type}-{method}"
        model.save_pretrained(path)
        tokenizer.save_pretrained(path)
        assert {file.suffix for file in path.iterdir()} == {".py", ".json", ".safetensors"}
        expected[str(path)] = [compute_top_scores(model.eval(), tokenizer)] * 2
    assert compute_standalone_scores(expected, tmp_path) == expected


def test_save_with_push_uploads_code(build_model_and_tokenizer, tiny_backbone, tmp_path, monkeypatch):
    sent = set()
    monkeypatch.setattr(HfApi, "create_repo", lambda api, repo_id, **_: SimpleNamespace(repo_id=repo_id))
    monkeypatch.setattr(HfApi, "list_repo_files", lambda *_, **__: [])
    monkeypatch.setattr(
        HfApi, "create_commit", lambda api, operations, **_: sent.update(o.path_in_repo for o in operations)
    )
    _, tokenizer = build_model_and_tokenizer("cisea_mrfe", tiny_backbone())
    (tmp_path / "notes.py").write_text("mine")
    tokenizer.save_pretrained(tmp_path, push_to_hub=True, repo_id="someone/model")
    assert sent == {path.name for path in tmp_path.iterdir()} - {"notes.py"}


ECOSYSTEM_SCRIPT = """
import importlib.metadata, sys
sys.modules["sentiheads"] = None
import datasets
from transformers import AutoModel, AutoTokenizer

checkpoint, plain, rows = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(checkpoint, trust_remote_code=True)
reloaded = AutoTokenizer.from_pretrained(checkpoint, trust_remote_code=True)
mapped = [datasets.load_from_disk(rows).map(lambda row, t=t: t(row["text"])) for t in (tokenizer, reloaded)]
print(mapped[0].cache_files == mapped[1].cache_files)
try:
    AutoTokenizer.from_pretrained(plain)
except ValueError as error:
    print(error)
get_version = importlib.metadata.version
importlib.metadata.version = lambda name: "4.57.0" if name == "transformers" else get_version(name)
try:
    AutoModel.from_pretrained(checkpoint, trust_remote_code=True)
except ImportError as error:
    print(error)
"""


def test_standalone_tokenizer_is_cached_required_and_version_checked(trained_model_directory, tiny_backbone, tmp_path):
    datasets.Dataset.from_dict({"text": TEXTS}).save_to_disk(tmp_path / "rows")
    plain = shutil.copytree(tiny_backbone(), tmp_path / "plain")
    InstructionTokenizer.from_backbone(plain, template="{text}").save_pretrained(plain)
    command = [sys.executable, "-c", ECOSYSTEM_SCRIPT, trained_model_directory, plain, tmp_path / "rows"]
    process = subprocess.run(
        command, env={**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules")}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    is_cached, tokenizer_error, version_error, advice = process.stdout.splitlines()
    assert is_cached == "True"
    assert "trust_remote_code=True" in tokenizer_error
    assert "transformers>=5.10.4" in version_error and "pip install --upgrade" in advice


def test_saving_tokenizer_into_released_checkpoint_updates_all_code(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "releases/0.3.3/cisea_mrfe.zip", tmp_path)
    InstructionTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    for name in ("modeling_cisea_mrfe", "pipeline_text_classification"):
        expected = collect_module_sources(Path(importlib.import_module(f"sentiheads.modeling.{name}").__file__))
        assert collect_module_sources(tmp_path / f"{name}.py") == expected


@pytest.mark.parametrize("is_supported", [False, True])
def test_cpu_capabilities_on_oldest_torch(monkeypatch, is_supported):
    cpu = SimpleNamespace(_is_avx512_bf16_supported=lambda: is_supported, _is_amx_tile_supported=lambda: False)
    monkeypatch.setattr(torch, "cpu", cpu)
    assert has_native_bf16(torch.device("cpu")) == is_supported
