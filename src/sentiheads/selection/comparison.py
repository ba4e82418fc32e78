"""Compares two models on the same labeled rows."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest

from ..arguments import CompareArguments, InferenceArguments, LabelArguments, ReadArguments
from ..configuration.errors import InvalidInputError
from ..data.review_files import select_review_rows
from ..data.splits import Example, build_targets, get_cluster_ids
from ..data.table import Row, Table
from ..data.writers import CHANGE_COLUMN
from ..inference.checkpoints import ModelInfo
from ..inference.classifier import Classifier
from ..inference.evaluation import EvaluationSet

DRAW_COUNT = 2000
PRIOR_ROW_COUNT = 0.5  # that each model alone gets right; without it, a few equal rows would prove the models equal
CHANGE_COLUMNS = ("prediction_a", "prediction_b", CHANGE_COLUMN)

Flags = NDArray[np.bool_]  # [rows, classes]


class PairedScore(NamedTuple):
    a: float
    b: float
    difference: float  # of B over A
    low: float  # the difference's 95% interval
    high: float


@dataclass(frozen=True)
class Comparison:
    row_count: int
    excluded_row_count: int  # rows that either model trained on
    scores: dict[str, PairedScore]  # "accuracy" and "macro_f1"
    class_scores: dict[str, PairedScore]  # each class's F1
    fixed_count: int  # rows that only B gets right
    broken_count: int  # rows that only A gets right
    mcnemar_p_value: float
    texts_per_second: tuple[float, float]
    changed_rows: pd.DataFrame = field(repr=False)
    is_no_worse: bool | None = None  # with `max_regression`


class _ModelResult(NamedTuple):
    targets: Flags
    predictions: Flags
    names: Sequence[object]
    texts_per_second: float


def _count_outcomes(targets: Flags, predictions: Flags) -> NDArray[np.int64]:
    """For each row: 1, whether it is correct, then each class's true positives, then each class's errors."""
    is_correct = (targets == predictions).all(axis=1, keepdims=True)
    return np.hstack([np.ones_like(is_correct), is_correct, targets & predictions, targets != predictions]).astype(int)


def _compute_scores(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """From sums of `_count_outcomes`: accuracy, macro-F1, then each class's F1."""
    hits, errors = np.split(totals[..., 2:], 2, axis=-1)
    class_scores = 2 * hits / np.maximum(2 * hits + errors, 1e-300)
    return np.concatenate(
        [totals[..., 1:2] / totals[..., :1], class_scores.mean(axis=-1, keepdims=True), class_scores], axis=-1
    )


def compute_paired_scores(targets: Flags, first: Flags, second: Flags, cluster_ids: Sequence[int]) -> list[PairedScore]:
    """Accuracy, macro-F1 and each class's F1, with a Bayesian bootstrap that draws the copies of a text together."""
    outcomes = pd.DataFrame(np.hstack([_count_outcomes(targets, flags) for flags in (first, second)]))
    patterns, counts = np.unique(outcomes.groupby(np.array(cluster_ids)).sum().to_numpy(), axis=0, return_counts=True)
    labels = np.eye(targets.shape[1], dtype=bool)
    right, wrong = _count_outcomes(labels, labels), _count_outcomes(labels, np.roll(labels, 1, axis=1) & ~labels)
    prior_patterns = np.vstack([np.hstack([right, wrong]), np.hstack([wrong, right])])
    shapes = np.concatenate([counts, np.full(len(prior_patterns), PRIOR_ROW_COUNT / len(labels))])
    draws = np.random.default_rng(0).gamma(shapes, size=(DRAW_COUNT, len(shapes))) @ np.vstack(
        [patterns, prior_patterns]
    )
    a, b = map(_compute_scores, np.split(np.vstack([counts @ patterns, draws]), 2, axis=1))
    differences = b - a
    low, high = np.quantile(differences[1:], [0.025, 0.975], axis=0)
    columns = (a[0], b[0], differences[0], np.minimum(low, differences[0]), np.maximum(high, differences[0]))
    return [PairedScore(*map(float, values)) for values in zip(*columns, strict=True)]


def _run_model(
    info: ModelInfo, labeled: EvaluationSet, rows: list[Example], arguments: InferenceArguments
) -> _ModelResult:
    classifier, inputs = Classifier(info, arguments), [row.inputs for row in rows]
    classifier.compute_outputs(inputs[:1])  # the first call sets kernels up
    start = time.perf_counter()
    outputs = classifier.compute_outputs(inputs, "compare")
    seconds, task = time.perf_counter() - start, labeled.scored_task
    predictions = task.decode(labeled.merge_logits(outputs))[0]
    targets, flags = (
        task.convert_to_indicators(values).bool().numpy()
        for values in (build_targets(rows, len(task.classes)), predictions)
    )
    return _ModelResult(targets, flags, task.get_label_names(predictions), len(rows) / seconds)


def _align_classes(
    first: _ModelResult, second: _ModelResult, first_names: list[str], second_names: list[str]
) -> tuple[list[int], list[int]]:
    """Each model's indices of the classes that the rows have. The same class is the one with the same rows."""
    first_ids, second_ids = (np.flatnonzero(result.targets.any(axis=0)).tolist() for result in (first, second))
    matches = [
        sorted(
            (other for other in second_ids if np.array_equal(first.targets[:, index], second.targets[:, other])),
            key=lambda other: second_names[other] != first_names[index],
        )
        for index in first_ids
    ]
    if not all(matches):
        raise InvalidInputError("The two models group these labels differently. Give one map with --class_names.")
    return first_ids, [own[0] for own in matches]


def _read_evaluation_sets(
    infos: list[ModelInfo], table: Table, read_arguments: ReadArguments, label_arguments: LabelArguments
) -> list[EvaluationSet]:
    if read_arguments.aspect_column is None:  # both must answer the same question
        columns = [info.resolve_input_columns(table, read_arguments).aspect_column for info in infos]
        read_arguments = replace(read_arguments, aspect_column=columns[0] or columns[1])
    sets = [EvaluationSet.read(info, table, read_arguments, label_arguments) for info in infos]
    if type(sets[0].task) is not type(sets[1].task):
        raise InvalidInputError("One model is multi-label and the other is not, so their scores do not compare.")
    return sets


def _list_changes(first: _ModelResult, second: _ModelResult, indices: list[int], gains: list[int]) -> dict[int, Row]:
    """By index, the broken rows first. A gain is 1 for a fixed row, and -1 for a broken one."""
    names = {-1: "broken", 0: "both_wrong", 1: "fixed"}
    return {
        index: dict(zip(CHANGE_COLUMNS, (first.names[index], second.names[index], names[gains[index]]), strict=True))
        for index in sorted(indices, key=gains.__getitem__)
    }


def compare_models(
    models: tuple[str, str],
    table: Table,
    read_arguments: ReadArguments,
    label_arguments: LabelArguments,
    inference_arguments: InferenceArguments,
    arguments: CompareArguments,
) -> Comparison:
    infos = [ModelInfo.load(model, inference_arguments.trust_remote_code) for model in models]
    sets = _read_evaluation_sets(infos, table, read_arguments, label_arguments)
    by_number = [{labeled.row_numbers[row.row_index]: row for row in labeled.new_rows} for labeled in sets]
    if not (numbers := sorted(by_number[0].keys() & by_number[1].keys())):
        raise InvalidInputError(f"Every row of {table.source} is one that either model trained on. Give other rows.")
    first, second = (
        _run_model(info, labeled, [rows[number] for number in numbers], inference_arguments)
        for info, labeled, rows in zip(infos, sets, by_number, strict=True)
    )
    first_names, second_names = (labeled.scored_task.classes for labeled in sets)
    first_ids, second_ids = _align_classes(first, second, first_names, second_names)
    targets, predictions = (
        first.targets[:, first_ids],
        (first.predictions[:, first_ids], second.predictions[:, second_ids]),
    )
    cluster_ids = get_cluster_ids([by_number[0][number] for number in numbers])
    accuracy, macro_f1, *class_scores = compute_paired_scores(targets, *predictions, cluster_ids)

    gains = (predictions[1] == targets).all(axis=1).astype(int) - (predictions[0] == targets).all(axis=1)
    cluster_gains = np.bincount(cluster_ids, gains)  # copies of a text are one trial
    trial_count = np.count_nonzero(cluster_gains)
    changed_indices = np.flatnonzero((predictions[0] != predictions[1]).any(axis=1)).tolist()
    changes = _list_changes(first, second, changed_indices, gains.tolist())
    scores = {"accuracy": accuracy, "macro_f1": macro_f1}
    return Comparison(
        row_count=len(numbers),
        excluded_row_count=len(sets[0].new_rows) + len(sets[0].trained_rows) - len(numbers),
        scores=scores,
        class_scores={first_names[index]: score for index, score in zip(first_ids, class_scores, strict=True)},
        fixed_count=int((gains > 0).sum()),
        broken_count=int((gains < 0).sum()),
        mcnemar_p_value=float(binomtest(int((cluster_gains > 0).sum()), trial_count).pvalue) if trial_count else 1.0,
        texts_per_second=(first.texts_per_second, second.texts_per_second),
        changed_rows=select_review_rows(table, {numbers[index]: row for index, row in changes.items()}, CHANGE_COLUMNS),
        is_no_worse=None
        if arguments.max_regression is None
        else scores[arguments.metric].low >= -arguments.max_regression,
    )
