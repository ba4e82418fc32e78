"""What a model's outputs mean: probabilities, decoding and confidence, and the losses that train them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize
from transformers import PreTrainedConfig

from ..configuration.configuration_base import MULTI_LABEL, SentiheadsConfig
from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import infer_class_values

IGNORE_INDEX = -100


@dataclass(frozen=True)
class Task:
    """Single-label classification from one of the model's outputs."""

    classes: list[str]
    output_name: str = "logits"
    loss_weight: float = 1.0
    class_values: Sequence[float] | None = None  # each class's value on a scale, if the classes are ordered

    @staticmethod
    def compute_probabilities(logits: Tensor) -> Tensor:
        return logits.float().softmax(dim=-1)

    def decode(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's prediction in the form of its target, and the probability that the prediction is correct."""
        confidences, class_ids = self.compute_probabilities(logits).max(dim=-1)
        return class_ids, confidences

    def get_label_names(self, predictions: Tensor) -> Sequence[str | list[str]]:
        return [self.classes[index] for index in predictions.tolist()]

    def convert_to_indicators(self, targets: Tensor) -> Tensor:
        """Targets or predictions as a 0 or a 1 for each class."""
        return targets if targets.ndim == 2 else torch.eye(len(self.classes))[targets]

    def find_correct_rows(self, logits: Tensor, targets: Tensor) -> Tensor:
        is_equal = self.decode(logits)[0] == targets
        return is_equal.all(dim=1) if is_equal.ndim == 2 else is_equal

    def compute_expected_ratings(self, logits: Tensor) -> Tensor:
        if self.class_values is None:
            raise InvalidInputError("This model's classes are not ordered. Train with --ordered_classes true.")
        return self.compute_probabilities(logits) @ logits.new_tensor(self.class_values, dtype=torch.float32)

    @staticmethod
    def has_target(targets: Tensor) -> Tensor:
        return targets.sum(dim=-1) > 0 if targets.is_floating_point() else targets.view(-1) != IGNORE_INDEX

    def compute_row_losses(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """Cross-entropy (CISEA-MRFE, Eq. 18). `targets` are class indices, or distributions over the classes."""
        if targets.is_floating_point() and targets.shape != logits.shape:
            raise InvalidInputError(
                f"Float labels must be distributions of shape {tuple(logits.shape)}, not {tuple(targets.shape)}."
            )
        targets = targets if targets.is_floating_point() else targets.view(-1)
        losses = cross_entropy(logits.float(), targets, reduction="none", label_smoothing=smoothing)
        return self.loss_weight * losses * self.has_target(targets)


SINGLE_LABEL_TASK = Task([])  # for logits whose class names do not matter


@dataclass(frozen=True)
class MultiLabelTask(Task):
    """An independent decision for each class. A target has a 0 or a 1 for each."""

    thresholds: Sequence[float] | None = None  # the probability from which each label applies; by default 0.5

    @staticmethod
    def compute_probabilities(logits: Tensor) -> Tensor:
        return logits.float().sigmoid()

    def decode(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.compute_probabilities(logits)
        is_selected = probabilities >= probabilities.new_tensor(self.thresholds or 0.5)
        return is_selected.float(), torch.where(is_selected, probabilities, 1 - probabilities).prod(dim=-1)

    def get_label_names(self, predictions: Tensor) -> list[list[str]]:
        return [list(compress(self.classes, flags)) for flags in predictions.tolist()]

    @staticmethod
    def has_target(targets: Tensor) -> Tensor:
        return (targets != IGNORE_INDEX).all(dim=-1)

    def compute_row_losses(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """Binary cross-entropy. It is summed over the classes, so that it is on the scale of the other losses."""
        if targets.shape != logits.shape:
            raise InvalidInputError(
                f"Multi-label targets must have shape {tuple(logits.shape)}, not {tuple(targets.shape)}."
            )
        smoothed = targets.float().clamp(min=0) * (1 - smoothing) + smoothing / 2
        losses = binary_cross_entropy_with_logits(logits.float(), smoothed, reduction="none")
        return losses.sum(dim=-1) * self.has_target(targets)


def get_class_names(config: PreTrainedConfig) -> list[str]:
    return [name for _, name in sorted((config.id2label or {}).items())]


def get_main_task(config: PreTrainedConfig) -> Task:
    classes = get_class_names(config)
    if config.problem_type == MULTI_LABEL:
        return MultiLabelTask(classes, thresholds=(getattr(config, "calibration", None) or {}).get("label_thresholds"))
    # An empty list marks classes that are unordered in spite of their names.
    values = config.class_values if hasattr(config, "class_values") else infer_class_values(classes)
    return Task(classes, class_values=values or None)


def get_emotion_task(config: PreTrainedConfig) -> Task | None:
    names = getattr(config, "emotion_names", None)
    return Task(names, "emotion_logits", getattr(config, "emotion_weight", 1.0)) if names else None


def compute_supcon_loss(projections: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """
    Eq. 5 of the adaptive attention paper: a mean over anchors and their positives. Zero without positives.

    With multi-label targets, a positive's weight is the Jaccard similarity of the two rows' labels.
    """
    unit = normalize(projections.float(), dim=-1)
    if labels.ndim == 1:
        has_label, similarities = labels >= 0, (labels[:, None] == labels[None, :]).float()
    else:
        has_label, flags = MultiLabelTask.has_target(labels), labels.float().clamp(min=0)
        shared_counts, counts = flags @ flags.T, flags.sum(dim=1)
        similarities = shared_counts / (counts[:, None] + counts[None, :] - shared_counts).clamp(min=1e-9)
    is_pair = has_label[:, None] & has_label[None, :] & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    # A finite floor, because a row of -inf, as in a batch of one, would make the gradients NaN.
    log_probabilities = (unit @ unit.T / temperature).masked_fill(~is_pair, -1e9).log_softmax(dim=1)
    weights = similarities * is_pair
    totals = weights.sum(dim=1)
    anchor_losses = -(log_probabilities * weights).sum(dim=1) / totals.clamp(min=1e-9)
    return anchor_losses.sum() / (totals > 0).sum().clamp(min=1)


class ProjectionHead(nn.Sequential):
    def __init__(self, config: SentiheadsConfig) -> None:
        width = config.hidden_size
        super().__init__(
            nn.Linear(width, width), nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(width, config.projection_size)
        )
