"""Sentiment classifiers that train on few labels and load like any Hugging Face model."""

import importlib
import sys
from typing import TYPE_CHECKING

from ._compat import call_when_imported, register_lora_targets

if TYPE_CHECKING:
    from .api import (
        TrainingResult,
        audit,
        augment,
        compare,
        distill,
        evaluate,
        explain,
        export,
        predict,
        push,
        study,
        suggest,
        summarize,
        train,
    )
    from .configuration.configuration_adaptive_attn_scl import AdaptiveAttnSclConfig
    from .configuration.configuration_cisea_mrfe import CiseaMrfeConfig
    from .configuration.errors import InvalidInputError
    from .inference.classifier import Classifier
    from .inference.explainer import Explainer
    from .inference.exported_pipeline import ExportedPipeline
    from .modeling.modeling_adaptive_attn_scl import AdaptiveAttnSclForSequenceClassification
    from .modeling.modeling_cisea_mrfe import CiseaMrfeForSequenceClassification
    from .server.launching import demo, serve
    from .tokenization.tokenization_instruction import InstructionTokenizer
    from .training.trainer import SupConTrainer

__all__ = [
    "AdaptiveAttnSclConfig",
    "AdaptiveAttnSclForSequenceClassification",
    "CiseaMrfeConfig",
    "CiseaMrfeForSequenceClassification",
    "Classifier",
    "Explainer",
    "ExportedPipeline",
    "InstructionTokenizer",
    "InvalidInputError",
    "SupConTrainer",
    "TrainingResult",
    "audit",
    "augment",
    "compare",
    "demo",
    "distill",
    "evaluate",
    "explain",
    "export",
    "predict",
    "push",
    "serve",
    "study",
    "suggest",
    "summarize",
    "train",
]

# Each name is imported on first use, because torch and transformers take seconds that `--help` must not spend.
_MODULES = {
    "AdaptiveAttnSclConfig": "configuration.configuration_adaptive_attn_scl",
    "AdaptiveAttnSclForSequenceClassification": "modeling.modeling_adaptive_attn_scl",
    "CiseaMrfeConfig": "configuration.configuration_cisea_mrfe",
    "CiseaMrfeForSequenceClassification": "modeling.modeling_cisea_mrfe",
    "Classifier": "inference.classifier",
    "Explainer": "inference.explainer",
    "ExportedPipeline": "inference.exported_pipeline",
    "InstructionTokenizer": "tokenization.tokenization_instruction",
    "InvalidInputError": "configuration.errors",
    "SupConTrainer": "training.trainer",
    "demo": "server.launching",
    "serve": "server.launching",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module(".auto_classes", __name__)
    return getattr(importlib.import_module(f".{_MODULES.get(name, 'api')}", __name__), name)


def __dir__() -> list[str]:
    return __all__


def _register_auto_classes() -> None:
    # One of the model's own modules may be what imports transformers, and cannot be imported again until it is done.
    packages = tuple(f"{__name__}.{package}." for package in ("configuration", "tokenization", "modeling"))
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(packages)]
    if not any(getattr(module.__spec__, "_initializing", False) for module in modules):
        importlib.import_module(".auto_classes", __name__)


call_when_imported("transformers", _register_auto_classes)
call_when_imported("peft", register_lora_targets)
