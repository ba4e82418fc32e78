"""
Fits a temperature and abstention thresholds, and stores them in a checkpoint.

Our models apply the calibration in `forward`. A `plain` model has no custom code, so its last layer is rescaled, and a
fingerprint ties its error bounds to its weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.stats import beta
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedModel

from ..configuration.configuration_base import SentiheadsConfig
from ..data.training_record import fingerprint_weights
from ..metrics import compute_design_effect, compute_macro_f1, count_accepted_predictions
from ..modeling.calibration import AbstentionThreshold, Calibration, discard_stale_calibration, needs_review
from ..modeling.model_utils import NO_HUB_KERNELS, get_output_layer
from ..modeling.modeling_base import SentiheadsClassifier
from ..modeling.tasks import SINGLE_LABEL_TASK, MultiLabelTask, Task

MIN_ROWS = 10
MIN_ROWS_FOR_TEMPERATURE_BELOW_ONE = 200  # with fewer rows, a temperature < 1 overfits
PARAMETER_PENALTY = 2.0  # in log-likelihood; chance gives this much about one time in twenty
MAX_F1_LOST_TO_BIAS = 0.01  # biases restore the classes' true odds, which can undo the correction for imbalance
THRESHOLD_COUNT = 10
ROUNDING_TOLERANCE = 1e-5
CONFIDENCE = 0.95
THRESHOLD_LOGITS = torch.linspace(-6, 3, 91)  # the candidates for a label's decision threshold
THRESHOLD_PENALTY = 2.0  # in correct rows, for each squared unit of log-odds from the shared threshold


@torch.enable_grad()
def fit_parameters(
    logits: Tensor, targets: Tensor, with_bias: bool, task: Task = SINGLE_LABEL_TASK
) -> tuple[float, Calibration]:
    """The maximum a posteriori parameters under a standard normal prior, and their penalized loss."""
    class_count = logits.shape[1]
    compute_likelihood_loss: Callable[..., Tensor] = (
        binary_cross_entropy_with_logits if isinstance(task, MultiLabelTask) else cross_entropy
    )

    def compute_loss(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        parameters = torch.tensor(values, requires_grad=True)  # the temperature's logarithm, then the biases
        scaled = logits / parameters[0].exp() + parameters[1:]
        loss = compute_likelihood_loss(scaled, targets, reduction="sum") + parameters.square().sum() / 2
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    min_log_temperature = -3 if len(targets) >= MIN_ROWS_FOR_TEMPERATURE_BELOW_ONE else 0
    bounds = [(min_log_temperature, 5)] + [(-5, 5) if with_bias else (0, 0)] * class_count
    best = minimize(compute_loss, np.zeros(1 + class_count), jac=True, bounds=bounds, method="L-BFGS-B")
    penalty = PARAMETER_PENALTY * (class_count if with_bias else 1)
    return best.fun + penalty, Calibration(float(np.exp(best.x[0])), best.x[1:].tolist())


def fit_temperature(logits: Tensor, targets: Tensor, allow_bias: bool = True) -> Calibration:
    """No change, a temperature, or also a bias for each class: the simplest that these rows support."""
    logits, class_count = logits.double().clone(), logits.shape[1]
    identity = Calibration(1.0, [0.0] * class_count)
    if len(targets) < MIN_ROWS:
        return identity
    candidates = [
        (cross_entropy(logits, targets, reduction="sum").item(), identity),
        fit_parameters(logits, targets, False),
    ]
    if allow_bias and len(targets.unique()) == class_count:
        loss, biased = fit_parameters(logits, targets, True)
        if compute_macro_f1(biased.apply(logits), targets) >= compute_macro_f1(logits, targets) - MAX_F1_LOST_TO_BIAS:
            candidates.append((loss, biased))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def fit_label_thresholds(logits: Tensor, targets: Tensor, for_each_label: bool) -> list[float]:
    """The threshold with the best macro-F1. A label leaves it only as far as its own positive rows justify."""
    is_positive, counts = targets.bool(), targets.sum(dim=0)
    selections = (logits >= threshold for threshold in THRESHOLD_LOGITS)
    scores = torch.stack(  # F1 as [threshold, label]
        [2 * (flags & is_positive).sum(dim=0) / (flags.sum(dim=0) + counts).clamp(min=1) for flags in selections]
    )
    shared = THRESHOLD_LOGITS[(counts.sum() * scores.mean(dim=1) - THRESHOLD_LOGITS.square() / 10).argmax()]
    gains = counts * scores * for_each_label - THRESHOLD_PENALTY * (THRESHOLD_LOGITS[:, None] - shared).square()
    return THRESHOLD_LOGITS[gains.argmax(dim=0)].sigmoid().tolist()


def fit_multi_label_calibration(logits: Tensor, targets: Tensor, with_bias: bool, for_each_label: bool) -> Calibration:
    if len(targets) < MIN_ROWS:
        return Calibration()
    calibration = fit_parameters(logits.double().clone(), targets.double(), with_bias, MultiLabelTask([]))[1]
    return replace(
        calibration, label_thresholds=fit_label_thresholds(calibration.apply(logits), targets, for_each_label)
    )


def _move_between_rows(confidences: Tensor, quantile: Tensor) -> float:
    """Rounding differs by batch, so a threshold at a frequent text's own confidence would accept it at random."""
    lower = confidences[confidences < quantile - ROUNDING_TOLERANCE]
    return float(quantile + lower.max()) / 2 if len(lower) else 0.0


def fit_abstention_thresholds(
    calibration_logits: Tensor,
    logits: Tensor,
    labels: Tensor,
    cluster_ids: Sequence[int] | None = None,
    task: Task = SINGLE_LABEL_TASK,
) -> list[AbstentionThreshold]:
    """
    Thresholds at the deciles of the calibration rows' confidence, with error bounds from the other rows.

    Each is a Clopper-Pearson bound at a tenth of the significance level, so that a user may pick any of them.
    Every row counts towards the error rate, but copies of a text count as fewer trials (Korn and Graubard, 1998).
    """
    confidences = task.decode(calibration_logits)[1]
    quantiles = confidences.quantile(torch.arange(1, THRESHOLD_COUNT) / THRESHOLD_COUNT, interpolation="lower")
    significance = (1 - CONFIDENCE) / THRESHOLD_COUNT
    thresholds = []
    for threshold in sorted({0.0, *(_move_between_rows(confidences, quantile) for quantile in quantiles)}):
        accepted_count, error_count = count_accepted_predictions(logits, labels, threshold, task)
        is_accepted = ~needs_review(logits, threshold, task)
        design_effect = compute_design_effect(compress(cluster_ids or (), is_accepted.tolist()))
        errors, successes = error_count / design_effect, (accepted_count - error_count) / design_effect
        bound = float(beta.ppf(1 - significance, errors + 1, successes)) if successes else 1.0
        thresholds.append(AbstentionThreshold(threshold, accepted_count, error_count, bound))
    return thresholds


def store_calibration(directory: Path, fit_calibration: Callable[[bool], Calibration]) -> Calibration:
    """`fit_calibration` is told whether the model supports a bias for each class."""
    config = AutoConfig.from_pretrained(directory)
    if isinstance(config, SentiheadsConfig):
        calibration = fit_calibration(True)
        config.calibration = calibration.to_dict()
        config.save_pretrained(directory)
        return calibration
    model = AutoModelForSequenceClassification.from_pretrained(directory, disable_mmap=True, **NO_HUB_KERNELS)
    layer = get_output_layer(model)
    calibration = fit_calibration(layer.bias is not None)
    with torch.no_grad():
        layer.weight /= calibration.temperature
        if layer.bias is not None:
            layer.bias.copy_(calibration.apply(layer.bias))
    model.config.calibration = replace(
        calibration, weights_fingerprint=fingerprint_weights(model.parameters())
    ).to_dict()
    model.save_pretrained(directory)
    return calibration


def get_current_calibration(model: PreTrainedModel) -> Calibration:
    """An empty calibration if the weights are not those that the stored one was fitted to."""
    if isinstance(model, SentiheadsClassifier):
        discard_stale_calibration(model)
        return Calibration.from_dict(model.config.calibration or {})
    stored = getattr(model.config, "calibration", None)
    is_current = isinstance(stored, dict) and stored.get("weights") == fingerprint_weights(model.parameters())
    return Calibration.from_dict(stored) if stored and is_current else Calibration()
