"""Fits the bounds for `max_error` to an export or a student, whose predictions differ from its source's."""

import logging
from dataclasses import replace

from ..arguments import LabelArguments, ReadArguments
from ..configuration.errors import InvalidInputError
from ..data.readers import DataSource
from ..data.splits import Example, build_targets, get_cluster_ids, split_validation_rows
from ..metrics import Metrics, compute_logit_metrics
from ..modeling.calibration import Calibration
from .calibration_fitting import fit_abstention_thresholds
from .checkpoints import ModelInfo
from .classifier import Classifier
from .evaluation import EvaluationSet

logger = logging.getLogger(__name__)


def read_validation_rows(
    info: ModelInfo, source: DataSource | None, read_arguments: ReadArguments, label_arguments: LabelArguments
) -> list[Example]:
    """The rows of `--validation_file` that the source model has not trained on."""
    if source is None:
        if label_arguments != LabelArguments():
            raise InvalidInputError("The flags for labels need --validation_file.")
        return []
    rows = EvaluationSet.read(info, source, read_arguments, label_arguments)
    if rows.merges_classes:
        raise InvalidInputError(f"--validation_file needs the model's own classes: {', '.join(rows.task.classes)}.")
    if len(set(get_cluster_ids(rows.new_rows))) < 2:
        raise InvalidInputError("--validation_file needs more than one text that the model has not trained on.")
    if rows.trained_rows:
        logger.info(f"Removed {len(rows.trained_rows):,} validation rows that the model has trained on.")
    return rows.new_rows


def fit_error_bounds(classifier: Classifier, rows: list[Example], source: Classifier) -> tuple[Calibration, Metrics]:
    """The classifier's logits are calibrated already, so only the thresholds and their bounds are new."""
    fitted, bounded = split_validation_rows(rows, seed=0)
    logits = classifier.compute_outputs([row.inputs for row in rows], "bounds")["logits"]
    labels, cluster_ids = build_targets(rows, len(classifier.classes)), get_cluster_ids(rows)
    thresholds = fit_abstention_thresholds(
        logits[fitted], logits[bounded], labels[bounded], [cluster_ids[index] for index in bounded], classifier.task
    )
    calibration = replace(
        classifier.calibration,
        thresholds=thresholds,
        validation_row_count=len(rows),
        training_row_count=source.calibration.training_row_count or len(rows),
    )
    return calibration, compute_logit_metrics(logits, labels, classifier.task, cluster_ids)
