"""Importing this module makes the Auto classes load our checkpoints with the installed code."""

from typing import Any

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from .modeling.modeling_adaptive_attn_scl import AdaptiveAttnSclForSequenceClassification
from .modeling.modeling_base import SentiheadsClassifier
from .modeling.modeling_cisea_mrfe import CiseaMrfeForSequenceClassification
from .tokenization.tokenization_instruction import InstructionTokenizer

MODEL_CLASSES: dict[str, type[SentiheadsClassifier]] = {
    "cisea_mrfe": CiseaMrfeForSequenceClassification,
    "adaptive_scl": AdaptiveAttnSclForSequenceClassification,
}

for model_class in MODEL_CLASSES.values():
    config_class: Any = model_class.config_class
    AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
    AutoModel.register(config_class, model_class, exist_ok=True)
    AutoModelForSequenceClassification.register(config_class, model_class, exist_ok=True)
    AutoTokenizer.register(config_class, tokenizer_class=InstructionTokenizer, exist_ok=True)
