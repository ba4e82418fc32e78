"""
Searches held-out rows for the thresholds of `--fast` that cost the least time within the permitted loss of accuracy.

It needs no labels: by the full model's calibrated scores, a prediction loses its class's distance to the best.
"""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ..inference.cascade import compute_emotion_margins, compute_top_margins
from ..modeling.inference import Outputs
from ..modeling.tasks import Task

MAX_EXPECTED_LOSSES = {"logits": 0.003, "emotion_logits": 0.02}  # of accuracy, in all stages together
FINE_STEP_COUNT, COARSE_STEP_COUNT = 50, 10
STUDENT_OVERHEAD = 0.02  # a smaller saving does not repay its memory


class Routing(NamedTuple):
    cost: float  # as a share of the full model's
    first_margin: float
    emotion_margin: float  # for both stages
    student_entry_margin: float  # below this margin of the first stage, the student would seldom repay its time
    student_margin: float


def _compute_expected_losses(outputs: Outputs, teacher_outputs: Outputs) -> Tensor:
    """[rows, outputs], as shares of each output's limit."""
    losses = []
    for name in MAX_EXPECTED_LOSSES.keys() & outputs.keys():
        probabilities = Task.compute_probabilities(teacher_outputs[name])
        chosen = probabilities.gather(1, outputs[name].argmax(dim=1, keepdim=True))[:, 0]
        losses.append((probabilities.amax(dim=1) - chosen) / MAX_EXPECTED_LOSSES[name] / len(chosen))
    return torch.stack(losses, dim=1)


def _measure_stage(outputs: Outputs, teacher_outputs: Outputs) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's class margin, emotion margin and expected losses."""
    losses = _compute_expected_losses(outputs, teacher_outputs)
    return compute_top_margins(outputs["logits"]), compute_emotion_margins(outputs), losses


def _list_thresholds(margins: Tensor, count: int) -> list[float]:
    return [*margins.quantile(torch.arange(count) / count, interpolation="lower").unique().tolist(), torch.inf]


def fit_routing(
    outputs: Outputs,
    passes_guards: Tensor,
    teacher_outputs: Outputs,
    student_outputs: Outputs | None = None,
    student_cost: float = 0.0,
) -> Routing:
    """`outputs` are the first stage's. A student that saves no time gets an infinite entry margin."""
    margins, emotion_margins, losses = _measure_stage(outputs, teacher_outputs)
    student_margins, student_emotion_margins, student_losses = _measure_stage(
        student_outputs or outputs, teacher_outputs
    )
    order, best = student_margins.argsort(descending=True), Routing(1.0, torch.inf, 0.0, torch.inf, torch.inf)
    for first_margin, emotion_margin, entry_margin in product(
        _list_thresholds(margins, FINE_STEP_COUNT),
        _list_thresholds(emotion_margins, COARSE_STEP_COUNT) if "emotion_logits" in outputs else [0.0],
        _list_thresholds(margins, COARSE_STEP_COUNT) if student_outputs else [torch.inf],
    ):
        is_first = passes_guards & (margins >= first_margin) & (emotion_margins >= emotion_margin)
        if ((remaining_loss := 1 - losses[is_first].sum(dim=0)) < 0).any():
            continue
        is_entered = passes_guards & ~is_first & (margins >= entry_margin)
        candidates = order[(is_entered & (student_emotion_margins >= emotion_margin))[order]]
        accepted = candidates[(student_losses[candidates].cumsum(dim=0) <= remaining_loss).all(dim=1)]
        cost = 1 + float(student_cost * is_entered.sum() - is_first.sum() - len(accepted)) / len(margins)
        cost += STUDENT_OVERHEAD * bool(len(accepted))
        if cost < best.cost:
            student_margin = float(student_margins[accepted[-1]]) if len(accepted) else torch.inf
            best = Routing(
                cost, first_margin, emotion_margin, entry_margin if len(accepted) else torch.inf, student_margin
            )
    return best
