"""Workarounds for the libraries that the tooling uses. Those that a checkpoint needs are in its own modules."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from .utils import require_extra

if TYPE_CHECKING:
    from transformers import TrainingArguments

# safetensors, tokenizers, torch and OpenVINO report a failed write as text in an exception of their own.
_DISK_FULL_PATTERN = re.compile(
    r"No space left|quota exceeded|File too large"
    r"|unexpected pos \d+ vs|file write failed|iostream error|basic_ios::clear"
)
# The linear layers inside any of the supported backbones' transformer layers, by the names that they have there.
_LORA_TARGETS = (
    r"backbone\..*\.(query|key|value|dense|[qkv]_lin|out_lin|lin[12]|[qkv]_proj|out_proj|fc[12]|c_attn|c_proj|c_fc"
    r"|Wqkv|Wo|Wi|(query|key|value)_proj|[qkvo])"
)


def import_without_telemetry(name: str) -> Any:
    """ONNX Runtime, OpenVINO and NNCF report their use unless they are imported through this function."""
    if find_spec(name) is None:  # to run an export, its runtime is enough
        require_extra("onnx" if name == "onnxruntime" else "openvino")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    modules: Any = sys.modules
    modules.setdefault("openvino_telemetry", None)  # its import then fails, and OpenVINO and NNCF use their stubs
    return importlib.import_module(name)


def is_disk_full_error(error: BaseException | None) -> bool:
    while error is not None:
        if _DISK_FULL_PATTERN.search(str(error)) and not type(error).__module__.startswith("sentiheads"):
            return True
        error = error.__cause__ or error.__context__
    return False


def disable_data_parallel(arguments: "TrainingArguments") -> "TrainingArguments":
    """Without a launcher, `Trainer` would multiply the batch by the visible GPUs, and so divide the updates."""
    arguments._n_gpu = min(1, arguments.n_gpu)
    return arguments


def call_when_imported(module_name: str, callback: Callable[[], object]) -> None:
    """Calls `callback` now if the module is loaded, or else after its import."""
    register_post_import_hook(lambda _: callback(), module_name)


@contextmanager
def suppress_loading_reports() -> Iterator[None]:
    """A backbone's unused and new weights are expected in training, and the missing ones are checked by us."""
    from transformers.utils import logging

    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


def register_lora_targets() -> None:
    """PEFT has default `target_modules` only for the model types in its own table."""
    from peft import LoraModel

    LoraModel.target_module_mapping.update(dict.fromkeys(["cisea_mrfe", "adaptive_attn_scl"], _LORA_TARGETS))
