"""The settings that both models share."""

import copy
import math
import os
from typing import Any, Final

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig

from .backbones import BackboneSpec, get_backbone_spec
from .errors import InvalidInputError
from .remote_code import REQUIREMENTS, RemoteCodeMixin, format_class_reference

FORMAT_VERSION = 3
SINGLE_LABEL: Final = "single_label_classification"
MULTI_LABEL: Final = "multi_label_classification"

_LABEL_DEPENDENT_FIELDS = ("label_words", "label_codes", "class_values", "calibration")


@strict
class SentiheadsConfig(RemoteCodeMixin, PreTrainedConfig):
    """
    Args:
        backbone_config: The encoder's own config. BERT-base if left out.
        num_frozen_layers: How many of the backbone's lowest layers are not trained.
        freeze_embeddings: Whether the embeddings are not trained. Under a frozen layer they never are.
        dropout: Dropout in the layers that we add.
        supcon_weight: The weight of the supervised contrastive loss. At 0 its projection head is not built.
        supcon_temperature: The temperature of that loss.
        projection_size: The width of the space in which that loss compares rows.
        calibration: The stored form of the `Calibration` that was fitted to these weights.
    """

    sub_configs = {"backbone_config": AutoConfig}
    keys_to_ignore_at_inference = ["hidden_states", "attentions", "emotion_logits", "token_emotion_logits"]

    backbone_config: Any = None
    format_version: int = FORMAT_VERSION
    num_frozen_layers: int | None = 0
    freeze_embeddings: bool = True
    dropout: float | int = 0.1
    supcon_weight: float | int = 0.0
    supcon_temperature: float | int = 0.07
    projection_size: int = 256
    calibration: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if isinstance(self.backbone_config, PreTrainedConfig):
            # A copy, because nesting resets the attention implementation of a config that a model may be using.
            self.backbone_config = copy.deepcopy(self.backbone_config)
        else:
            self.backbone_config = AutoConfig.for_model(**(self.backbone_config or {"model_type": "bert"}))
        get_backbone_spec(self.backbone_config.model_type)
        self.backbone_config.name_or_path = ""  # often a local path, which must not be published
        super().__post_init__(**kwargs)
        if self.label2id is None and self.id2label is not None:
            self.label2id = {name: int(index) for index, name in self.id2label.items()}

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        num_labels = kwargs.get("num_labels") or len(kwargs.get("id2label") or ())
        if num_labels and num_labels != len(config_dict.get("id2label") or range(2)):
            config_dict = {name: value for name, value in config_dict.items() if name not in _LABEL_DEPENDENT_FIELDS}
        return super().from_dict(config_dict, **kwargs)

    @property
    def backbone_spec(self) -> BackboneSpec:
        return get_backbone_spec(self.backbone_config.model_type)

    @property
    def hidden_size(self) -> int:
        return self.backbone_config.hidden_size

    @property
    def num_classes(self) -> int:
        """`num_labels`, which a built config always has."""
        return len(self.id2label or ())

    def check_range(self, *names: str, low: float, high: float = math.inf) -> None:
        for name in names:
            value = getattr(self, name)
            if isinstance(value, bool) or not low <= value <= high:
                limits = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                raise InvalidInputError(f"`{name}` must be {limits}, not {value!r}.")

    def validate_shared_settings(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InvalidInputError(
                f"This checkpoint has format version {self.format_version}, and this release of sentiheads reads "
                f"up to version {FORMAT_VERSION}. Upgrade sentiheads."
            )
        if self.problem_type not in (None, SINGLE_LABEL, MULTI_LABEL):
            raise InvalidInputError(f"These are classifiers, so `problem_type` cannot be {self.problem_type!r}.")
        self.check_range("num_labels", low=2)
        self.check_range("num_frozen_layers", low=0, high=self.backbone_config.num_hidden_layers)
        self.check_range("dropout", low=0, high=0.99)
        self.check_range("supcon_weight", low=0)
        self.check_range("supcon_temperature", low=1e-4)
        self.check_range("projection_size", low=1)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        self.auto_map: dict[str, str] = {
            **vars(self).get("auto_map", {}),
            "AutoConfig": format_class_reference(self.get_remote_code_class()),
        }
        self.format_version = FORMAT_VERSION
        self.requirements = list(REQUIREMENTS)
        self._save_code(save_directory)
        super().save_pretrained(save_directory, *args, **kwargs)
