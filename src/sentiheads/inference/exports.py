"""The files of an export, and the backend that runs them."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from .._compat import import_without_telemetry
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..configuration.remote_code import collect_module_sources
from ..modeling.inference import Backend
from .backends import GraphBackend, OnnxBackend, OpenVinoBackend
from .cascade import CascadeBackend, FirstStage, RowTranslator, StudentStage
from .checkpoints import EXPORT_RECORD_FILE, validate_files

EXPORT_VERSION = 2
GRAPH_FILES = {"onnx": "model.onnx", "onnx-int8": "model.onnx", "openvino": "openvino_model.xml"}
ONNX_WEIGHTS_FILE = "model.onnx.data"  # only for a graph over 2 GiB
OPENVINO_WEIGHTS_FILE = "openvino_model.bin"
FIRST_STAGE_FILE = "first_stage.safetensors"
STUDENT_PREFIX = "student_"  # of the files of its graph
STUDENT_ROUTING_FILE, STUDENT_TOKENIZER_FILE = "student_stage.safetensors", "student_tokenizer.json"
DOCUMENT_FILES = ("README.md", "metrics.json")


def list_graph_files(directory: Path) -> list[str]:
    """The files that the export's record calls for."""
    record = json.loads((directory / EXPORT_RECORD_FILE).read_bytes())
    if record.get("export_version", 0) > EXPORT_VERSION:
        raise InvalidInputError(f"{directory} was exported by a later release. Upgrade sentiheads.")
    if record.get("format") not in GRAPH_FILES:
        raise InvalidInputError(f"{directory / EXPORT_RECORD_FILE} is damaged: it names no format. Export again.")
    names = [FIRST_STAGE_FILE] if record.get("fast") else []
    names += [STUDENT_ROUTING_FILE, STUDENT_TOKENIZER_FILE] if record.get("student") else []
    for prefix in [STUDENT_PREFIX, ""] if record.get("student") else [""]:
        names.insert(0, prefix + GRAPH_FILES[record["format"]])
        if record["format"] == "openvino":
            names.append(prefix + OPENVINO_WEIGHTS_FILE)
    if record["format"] == "onnx" and (directory / ONNX_WEIGHTS_FILE).exists():
        names.append(ONNX_WEIGHTS_FILE)
    if missing := [name for name in names if not (directory / name).is_file()]:
        raise FileNotFoundError(f"The export in {directory} is incomplete: it has no {missing[0]}.")
    return names


def _load_graph(path: Path, pad_token_id: int, max_length: int) -> GraphBackend:
    runtime = import_without_telemetry("onnxruntime" if path.suffix == ".onnx" else "openvino")
    try:
        if path.suffix == ".onnx":
            return OnnxBackend(path, pad_token_id)
        weight_bytes = path.with_suffix(".bin").stat().st_size
        return OpenVinoBackend(runtime.Core().read_model(path), pad_token_id, max_length, weight_bytes)
    except Exception as error:
        # OpenVINO raises `RuntimeError`, and ONNX Runtime a class of its own for each cause.
        if not isinstance(error, RuntimeError) and not type(error).__module__.startswith("onnxruntime"):
            raise
        cause = str(error).strip().splitlines()[-1]
        raise InvalidInputError(
            f"{path} or its weights are damaged. Copy or export it again. The cause: {cause:.200}"
        ) from error


def load_export_backend(directory: Path, tokenizer: PreTrainedTokenizerBase) -> Backend:
    names = list_graph_files(directory)
    backend = _load_graph(directory / names[0], tokenizer.pad_token_id, tokenizer.model_max_length)
    if FIRST_STAGE_FILE not in names:
        return backend
    first_stage, student_stage = FirstStage.load(directory / FIRST_STAGE_FILE), None
    if STUDENT_ROUTING_FILE in names:
        with wrap_library_errors(f"{directory / STUDENT_TOKENIZER_FILE} is damaged"):
            student_tokenizer = Tokenizer.from_file(str(directory / STUDENT_TOKENIZER_FILE))
        truncation: Any = student_tokenizer.truncation
        student_stage = StudentStage(
            RowTranslator(tokenizer.backend_tokenizer, student_tokenizer, first_stage.template_lengths.tolist()),
            # The mask hides the padding, whatever its id.
            _load_graph(directory / (STUDENT_PREFIX + names[0]), 0, truncation["max_length"]),
            *load_file(directory / STUDENT_ROUTING_FILE)["thresholds"].tolist(),
        )
    return CascadeBackend(first_stage, backend, student_stage)


def list_model_files(directory: Path) -> list[str]:
    """The files of a checkpoint or export that belong to the model. A user's other files in the directory do not."""
    is_graph = (directory / EXPORT_RECORD_FILE).is_file()
    names = [
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        EXPORT_RECORD_FILE if is_graph else "model.safetensors",
    ]
    if missing := [name for name in names if not (directory / name).is_file()]:
        raise FileNotFoundError(f"{directory} holds no finished model with its tokenizer: it has no {missing[0]}.")
    validate_files((directory / name for name in names), "Copy the model again.")
    config, tokenizer = (
        json.loads((directory / name).read_bytes()) for name in ("config.json", "tokenizer_config.json")
    )
    references = [*config.get("auto_map", {}).values(), *tokenizer.get("auto_map", {}).get("AutoTokenizer", ())]
    code = {
        name
        for reference in filter(None, references)
        for name in collect_module_sources(directory / f"{reference.split('.')[0]}.py")
    }
    documents = [name for name in DOCUMENT_FILES if (directory / name).is_file()]
    return [*names, *(list_graph_files(directory) if is_graph else ()), *sorted(code), *documents]
