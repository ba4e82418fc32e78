"""Applies a checkpoint's calibration: temperature scaling, and the confidence threshold for `max_error`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from ..configuration.errors import InvalidInputError
from .tasks import SINGLE_LABEL_TASK, Task

# The keys of `config.calibration`, which released checkpoints store.
_STORED_KEYS = {
    "temperature": "temperature",
    "bias": "bias",
    "label_thresholds": "label_thresholds",
    "validation_row_count": "validation_rows",
    "training_row_count": "training_rows",
    "weights_fingerprint": "weights",
}
_STORED_THRESHOLD_KEYS = ("threshold", "answered", "errors", "bound")
_INTEGER_TYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by element size

LEARNING_CURVE_EXPONENT = 0.3  # a rule of thumb: error falls as the number of training rows to this power


class AbstentionThreshold(NamedTuple):
    """A confidence threshold, and its result on held-out rows. All of a checkpoint's bounds hold at once, at 95%."""

    threshold: float
    accepted_count: int
    error_count: int
    error_upper_bound: float


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    bias: list[float] | None = None
    thresholds: list[AbstentionThreshold] = field(default_factory=list)
    validation_row_count: int = 0
    training_row_count: int = 0
    weights_fingerprint: str | None = None  # for a `plain` model, which cannot discard its calibration itself
    label_thresholds: list[float] | None = None  # of a multi-label model: the probability from which each label applies

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        values = {name: stored[key] for name, key in _STORED_KEYS.items() if key in stored}
        thresholds = [
            AbstentionThreshold(*(level[key] for key in _STORED_THRESHOLD_KEYS)) for level in stored.get("levels", ())
        ]
        return cls(thresholds=thresholds, **values)

    def to_dict(self) -> dict[str, Any]:
        stored = {key: value for name, key in _STORED_KEYS.items() if (value := getattr(self, name)) is not None}
        return stored | {"levels": [dict(zip(_STORED_THRESHOLD_KEYS, level, strict=True)) for level in self.thresholds]}

    def apply(self, logits: Tensor) -> Tensor:
        return logits / self.temperature + logits.new_tensor(self.bias or 0.0)

    def select_threshold(self, max_error: float) -> float:
        """The lowest confidence threshold whose error bound is at most `max_error`."""
        if not 0 < max_error < 1:
            raise InvalidInputError(f"`max_error` is a fraction between 0 and 1, such as 0.05 for 5%, not {max_error}.")
        if not self.thresholds:
            raise InvalidInputError(
                "This model has no error bounds. Training fits them on validation rows, and any further weight update "
                f"discards them. max_error={max_error:g} needs at least {math.ceil(11 / max_error):,} validation rows."
            )
        if thresholds := [level.threshold for level in self.thresholds if level.error_upper_bound <= max_error]:
            return min(thresholds)
        smallest_bound = math.ceil(1000 * min(level.error_upper_bound for level in self.thresholds)) / 1000
        raise InvalidInputError(
            f"max_error={max_error:g} is below the smallest calibrated error bound, {smallest_bound:g} "
            f"(95% confidence). {self._estimate_required_labels(max_error)}"
        )

    def _estimate_required_labels(self, max_error: float) -> str:
        rates = [
            (level.error_count / level.accepted_count, level.error_upper_bound)
            for level in self.thresholds
            if level.accepted_count
        ]
        growth_factors = [
            _compute_kl_divergence(rate, bound) / _compute_kl_divergence(rate, max_error)
            for rate, bound in rates
            if rate < max_error
        ]
        if growth_factors:
            count = _format_rounded_count(self.validation_row_count * (min(growth_factors) - 1))
            return (
                f"Its most confident predictions may qualify, and roughly {count} more validation labels would show it."
            )
        lowest_rate = min(rates, default=(1.0, 1.0))[0]
        growth_factor = (1.5 * lowest_rate / max_error) ** (1 / LEARNING_CURVE_EXPONENT)
        return (
            f"Its most confident predictions have an error rate of {lowest_rate:.1%}. It needs roughly "
            f"{_format_rounded_count(self.training_row_count * (growth_factor - 1))} more training labels, "
            "or a larger backbone."
        )


def _compute_kl_divergence(rate: float, limit: float) -> float:
    """The evidence that one row gives for an error rate of `rate` being under `limit`."""
    return sum(p * math.log(p / max(q, 1e-12)) for p, q in ((rate, limit), (1 - rate, 1 - limit)) if p > 0)


def _format_rounded_count(count: float) -> str:
    return f"{float(f'{max(count, 10):.2g}'):,.0f}"


def needs_review(logits: Tensor, threshold: float, task: Task = SINGLE_LABEL_TASK) -> Tensor:
    return ~(task.decode(logits)[1] >= threshold)  # true for NaN too


def _compute_weight_checksums(model: nn.Module) -> list[int]:
    """Integer sums of the bit patterns, which do not depend on the device's order of summation."""
    return [
        int(weight.detach().view(_INTEGER_TYPES[weight.element_size()]).sum(dtype=torch.int32))
        for weight in model.parameters()
    ]


def discard_stale_calibration(model: Any) -> None:
    """Discards the calibration if a weight has changed since a backward pass reached it."""
    if model.calibrated_checksums is None:
        return
    if model.config.calibration is None or model.calibrated_checksums != _compute_weight_checksums(model):
        model.config.calibration = model.calibrated_checksums = None
    elif all(weight.grad is None for weight in model.parameters()):  # no optimizer step is pending
        model.calibrated_checksums = None


def calibrate_output(model: Any, logits: Tensor) -> Tensor:
    """Applies the model's calibration in eval mode. A weight update in either mode discards it."""
    config = model.config

    def record_checksums(*_: object) -> None:
        if model.calibrated_checksums is None:
            model.calibrated_checksums = _compute_weight_checksums(model)

    discard_stale_calibration(model)
    if config.calibration is not None and logits.requires_grad:
        if model.training and getattr(model, "_is_replica", False):  # a DataParallel replica exposes no parameters
            config.calibration = None
        # Attribution methods also run backward passes, so only a later change of the weights counts as training.
        for weight in model.parameters():
            if weight.requires_grad:
                get_gradient_edge(weight).node.register_prehook(record_checksums)
    return (
        logits
        if config.calibration is None or model.training
        else Calibration.from_dict(config.calibration).apply(logits)
    )
