"""Calibrates the saved model and scores it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from accelerate import PartialState
from torch import Tensor

from ..configuration.errors import InvalidInputError, NonFiniteOutputError
from ..data.splits import Example, build_targets, get_cluster_ids
from ..inference.backends import EMBEDDINGS
from ..inference.calibration_fitting import (
    fit_abstention_thresholds,
    fit_multi_label_calibration,
    fit_temperature,
    store_calibration,
)
from ..inference.checkpoints import read_config
from ..inference.classifier import Classifier
from ..metrics import Metrics, build_abstention_table, compute_logit_metrics, compute_metrics_by_length
from ..modeling.calibration import Calibration
from ..modeling.tasks import MultiLabelTask, Task, get_main_task
from .config import TrainingConfig
from .data_preparation import TrainingData
from .fit import DIVERGENCE_MESSAGE

DIVERGENCE_CHECK_ROW_COUNT = 8


@dataclass(frozen=True)
class EvaluationOutput:
    rows: list[Example]
    logits: Tensor
    embeddings: Tensor

    @property
    def labels(self) -> Tensor:
        return build_targets(self.rows, self.logits.shape[1])

    def select_rows(self, indices: list[int]) -> "EvaluationOutput":
        return EvaluationOutput([self.rows[index] for index in indices], self.logits[indices], self.embeddings[indices])

    def apply_calibration(self, calibration: Calibration) -> "EvaluationOutput":
        return replace(self, logits=calibration.apply(self.logits))

    def compute_metrics(self, task: Task) -> Metrics:
        return compute_logit_metrics(self.logits, self.labels, task, get_cluster_ids(self.rows))


class RunScores(NamedTuple):
    metrics: dict[str, Metrics]  # of each split that has rows
    test: EvaluationOutput | None  # the outputs behind the test metrics
    task: Task
    calibration: Calibration


def score_rows(
    directory: Path, rows: list[Example], description: str | None, output_name: str = "logits"
) -> EvaluationOutput:
    classifier = Classifier.from_pretrained(directory, device=str(PartialState().device))
    try:
        outputs = classifier.compute_outputs([row.inputs for row in rows], description, with_embeddings=True)
    except NonFiniteOutputError as error:
        raise InvalidInputError(DIVERGENCE_MESSAGE) from error
    return EvaluationOutput(rows, outputs[output_name], outputs[EMBEDDINGS])


def _fit_calibration(data: TrainingData, validation: EvaluationOutput, has_bias: bool) -> Calibration:
    # The final model has trained on out-of-fold rows, so they bound nothing. They fit no parameter for each class,
    # which would flatter the scores on them.
    is_held_out = bool(data.calibration_indices)
    fitted = validation.select_rows(data.calibration_indices) if is_held_out else validation
    if data.is_multi_label:
        calibration = fit_multi_label_calibration(fitted.logits, fitted.labels, has_bias and is_held_out, is_held_out)
        task: Task = MultiLabelTask(data.classes, thresholds=calibration.label_thresholds)
    else:
        calibration, task = fit_temperature(fitted.logits, fitted.labels, has_bias and is_held_out), Task(data.classes)
    if is_held_out and data.error_bound_indices:
        bounded = validation.select_rows(data.error_bound_indices).apply_calibration(calibration)
        thresholds = fit_abstention_thresholds(
            calibration.apply(fitted.logits), bounded.logits, bounded.labels, get_cluster_ids(bounded.rows), task
        )
        calibration = replace(calibration, thresholds=thresholds)
    return replace(calibration, validation_row_count=len(validation.rows), training_row_count=len(data.train))


def calibrate_and_score(
    config: TrainingConfig, data: TrainingData, directory: Path, out_of_fold: EvaluationOutput | None
) -> RunScores:
    def score_split(name: str, rows: list[Example], output_name: str = "logits") -> EvaluationOutput:
        return score_rows(directory, rows, name if config.shows_progress else None, output_name)

    # Out-of-fold rows select nothing, so their scores stand in for either split that was not given.
    validation = (
        score_split("validation", data.held_out["validation"]) if "validation" in data.held_out else out_of_fold
    )
    calibration, outputs = Calibration(), {}
    if validation is not None:
        if config.model.calibrate:
            calibration = store_calibration(directory, partial(_fit_calibration, data, validation))
        outputs["validation"] = validation.apply_calibration(calibration)
    if "test" in data.held_out:
        outputs["test"] = score_split("test", data.held_out["test"])
    elif out_of_fold is not None:
        outputs["test"] = out_of_fold if data.calibration_indices else out_of_fold.apply_calibration(calibration)
    if not data.held_out:
        score_split("check", data.train[:DIVERGENCE_CHECK_ROW_COUNT])

    task = get_main_task(read_config(str(directory)))
    metrics = {name: output.compute_metrics(task) for name, output in outputs.items()}
    for name in metrics.keys() - data.held_out.keys():
        metrics[name]["cv_folds"] = len(data.folds)
    if (test := outputs.get("test")) is not None:
        texts = [row.text for row in test.rows]
        metrics["test"]["by_length"] = compute_metrics_by_length(texts, test.logits, test.labels, task)
        if config.model.calibrate and "test" in data.held_out:
            metrics["test"]["abstention"] = build_abstention_table(test.logits, test.labels, calibration, task)
    if data.emotions is not None and data.emotions.validation and "validation" in metrics:
        emotions = score_split("emotions", data.emotions.validation, "emotion_logits")
        metrics["validation"]["emotions"] = emotions.compute_metrics(Task(data.emotions.names))
    return RunScores(metrics, test, task, calibration)
