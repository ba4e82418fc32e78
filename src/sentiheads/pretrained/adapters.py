"""A sentiment adapter: LoRA weights and pretrained heads for one exact backbone."""

import copy
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedConfig

from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import EMOTION_WORDS
from ..data.training_record import TrainingRecord
from ..modeling.model_utils import load_encoder

ADAPTER_DIRECTORY = Path(__file__).parent / "weights"
CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "adapter.json", "adapter.safetensors", "README.md"

# The adapter has one output for each class of three separate scales, so a model's output layer is a selection of rows.
# The indices of each scale's outputs by its class count, most negative first.
SCALE_OUTPUTS = {2: [0, 1], 3: [2, 3, 4], 4: [5, 6, 8, 9], 5: [5, 6, 7, 8, 9]}
OUTPUT_COUNT = 10
EMOTION_NAMES = list(EMOTION_WORDS)

MEAN_POOL_CLASSIFIER = "mean_pool_classifier"  # the output layer for adaptive_scl
TRAINED_HASHES = "trained_hashes"
_EMOTION_LAYERS = "mrfe.eece.emotions."
_OUTPUT_LAYERS = ("classifier.", "slot.read_out.", f"{MEAN_POOL_CLASSIFIER}.")


def _select_mrfe_shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    """Those that must all be equal for the pretrained MRFE to fit."""
    return {
        name: weight.shape
        for name, weight in weights.items()
        if name.startswith("mrfe.") and not name.startswith(_EMOTION_LAYERS)
    }


def hash_weights(encoder: nn.Module) -> str:
    digest = hashlib.sha256()
    for _, parameter in sorted(encoder.named_parameters()):
        digest.update(parameter.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


@dataclass(frozen=True)
class AdapterConfig:
    backbone: str  # its Hub id
    backbone_sha256: str  # from `hash_weights`
    architecture: dict[str, Any]  # config values that rule out most other backbones without loading their weights
    languages: list[str]
    lora_scale: float
    template: str
    aspect_template: str
    stages: list[dict[str, Any]]  # the settings of each training run, in order


@dataclass(frozen=True)
class SentimentAdapter:
    directory: Path
    config: AdapterConfig

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(directory, AdapterConfig(**json.loads((directory / CONFIG_FILE).read_bytes())))

    @classmethod
    def create(
        cls, directory: Path, config: AdapterConfig, weights: Mapping[str, Tensor], record: TrainingRecord
    ) -> Self:
        directory.mkdir(parents=True, exist_ok=True)
        tensors = {name: weight.detach().cpu().half().contiguous() for name, weight in weights.items()}
        tensors[TRAINED_HASHES] = torch.tensor(sorted(record.trained_hashes), dtype=torch.int64)
        save_file(tensors, directory / WEIGHTS_FILE)
        (directory / CONFIG_FILE).write_text(json.dumps(asdict(config), indent=2) + "\n", encoding="utf-8")
        return cls(directory, config)

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        tensors = load_file(self.directory / WEIGHTS_FILE)
        return {name: tensor.float() for name, tensor in tensors.items() if name != TRAINED_HASHES}

    @cached_property
    def training_record(self) -> TrainingRecord:
        return TrainingRecord(frozenset(load_file(self.directory / WEIGHTS_FILE)[TRAINED_HASHES].tolist()))

    def validate_backbone_hash(self, sha256: str) -> None:
        if sha256 != self.config.backbone_sha256:
            raise InvalidInputError(
                f"The sentiment adapter was trained on other weights of {self.config.backbone} than those loaded "
                f"(expected SHA-256 {self.config.backbone_sha256[:12]})."
            )

    @torch.no_grad()
    def _merge_into(self, encoder: nn.Module) -> None:
        self.validate_backbone_hash(hash_weights(encoder))
        for name, down in self.weights.items():
            if name.endswith(".lora_A"):
                layer: Any = encoder.get_submodule(name.removeprefix("backbone.").removesuffix(".lora_A"))
                up = self.weights[name.replace(".lora_A", ".lora_B")]
                layer.weight.data = layer.weight.addmm(up, down, alpha=self.config.lora_scale)

    def apply_to(self, model: Any, outputs: Sequence[int]) -> None:
        """Merges LoRA into the backbone, and loads the heads that fit. `outputs` has an index for each class."""
        self._merge_into(model.backbone)
        weights = {
            name: weight[list(outputs)] if name.startswith(_OUTPUT_LAYERS) else weight
            for name, weight in self.weights.items()
            if not name.startswith("backbone.")
        }
        if not hasattr(model, "mrfe"):
            weights = {f"classifier.{name}": weights[f"{MEAN_POOL_CLASSIFIER}.{name}"] for name in ("weight", "bias")}
        elif _select_mrfe_shapes(dict(model.named_parameters())) != _select_mrfe_shapes(weights):
            weights = {name: weight for name, weight in weights.items() if name.startswith("slot.")}
        elif model.config.use_emotions and not model.config.emotion_names:
            model.config.emotion_names = list(EMOTION_NAMES)
        if getattr(model.config, "emotion_names", None) != EMOTION_NAMES:
            weights = {name: weight for name, weight in weights.items() if not name.startswith(_EMOTION_LAYERS)}
        model.load_state_dict(weights, strict=False)
        model.config.sentiment_adapter = self.config.backbone


def find_adapter(backbone: str, config: PreTrainedConfig) -> SentimentAdapter | None:
    """The shipped adapter that was trained on exactly these weights, whatever their name or path."""
    adapters = [
        adapter
        for adapter in (SentimentAdapter.load(path.parent) for path in ADAPTER_DIRECTORY.glob(f"*/{CONFIG_FILE}"))
        if all(getattr(config, name, None) == value for name, value in adapter.config.architecture.items())
    ]
    sha256 = adapters and hash_weights(load_encoder(backbone, copy.deepcopy(config)))
    return next((adapter for adapter in adapters if adapter.config.backbone_sha256 == sha256), None)
