"""Classification metrics with confidence intervals, calibration error, and error against coverage."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import datasets
import evaluate
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import norm
from sklearn.metrics import cohen_kappa_score, confusion_matrix, f1_score, precision_recall_fscore_support
from torch import Tensor

from .modeling.calibration import Calibration, needs_review
from .modeling.tasks import SINGLE_LABEL_TASK, MultiLabelTask, Task
from .tokenization.preprocessing import clean_text

Metrics = dict[str, Any]  # with the keys that docs/predicting.md lists

PRIMARY_METRICS = ("accuracy", "precision", "recall", "macro_f1")
LENGTH_BUCKETS = {"under 100": (0, 99), "100 to 300": (100, 300), "over 300": (301, math.inf)}  # in words
CALIBRATION_BIN_COUNT = 10
BOOTSTRAP_SAMPLE_COUNT = 1000
BOOTSTRAP_BATCH_SIZE = 100  # bounds the memory for many classes
MAX_REPORTED_ERROR_BOUND = 0.5


class ReliabilityBin(NamedTuple):
    row_count: int
    confidence: float
    accuracy: float


def compute_reliability_bins(logits: Tensor, labels: Tensor, task: Task = SINGLE_LABEL_TASK) -> list[ReliabilityBin]:
    """The non-empty bins of equal width on the confidence scale."""
    confidences = task.decode(logits)[1]
    bin_ids = (confidences * CALIBRATION_BIN_COUNT).long().clamp(max=CALIBRATION_BIN_COUNT - 1)
    is_correct = task.find_correct_rows(logits, labels).float()
    masks = (bin_ids == bin_id for bin_id in bin_ids.unique())
    return [
        ReliabilityBin(int(mask.sum()), confidences[mask].mean().item(), is_correct[mask].mean().item())
        for mask in masks
    ]


def compute_expected_calibration_error(logits: Tensor, labels: Tensor, task: Task = SINGLE_LABEL_TASK) -> float:
    bins = compute_reliability_bins(logits, labels, task)
    return sum(row_count * abs(confidence - accuracy) for row_count, confidence, accuracy in bins) / len(labels)


def compute_design_effect(cluster_ids: Iterable[int]) -> float:
    """Kish's factor by which copies of a text reduce the effective number of independent rows."""
    sizes = Counter(cluster_ids).values()
    return sum(size**2 for size in sizes) / sum(sizes) if sizes else 1.0


def count_accepted_predictions(
    logits: Tensor, labels: Tensor, threshold: float, task: Task = SINGLE_LABEL_TASK
) -> tuple[int, int]:
    """The number of rows that reach the threshold, and the number of errors among them."""
    is_accepted = ~needs_review(logits, threshold, task)
    return int(is_accepted.sum()), int((is_accepted & ~task.find_correct_rows(logits, labels)).sum())


def compute_error_and_coverage(
    logits: Tensor, labels: Tensor, threshold: float, task: Task = SINGLE_LABEL_TASK
) -> Metrics:
    accepted_count, error_count = count_accepted_predictions(logits, labels, threshold, task)
    return {"coverage": accepted_count / len(labels), "error": error_count / accepted_count if accepted_count else None}


def build_abstention_table(logits: Tensor, labels: Tensor, calibration: Calibration, task: Task) -> list[Metrics]:
    """The result on these rows of each `max_error` that the calibration supports, largest first."""
    table: list[Metrics] = []
    for level in calibration.thresholds:
        max_error = math.ceil(1000 * level.error_upper_bound) / 1000
        if max_error < (table[-1]["max_error"] if table else MAX_REPORTED_ERROR_BOUND):
            table.append({"max_error": max_error, **compute_error_and_coverage(logits, labels, level.threshold, task)})
    return table


def compute_macro_f1(logits: Tensor, labels: Tensor) -> float:
    return float(f1_score(labels, logits.argmax(dim=1), average="macro", zero_division=0))


def _bootstrap_macro_f1_interval(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """
    A Bayesian bootstrap over the confusion matrix, with a prior of one correct and one incorrect row.

    Without the prior, a perfect score on fifteen rows would have an interval of zero width.
    """
    occurs = counts.sum(axis=0) + counts.sum(axis=1) > 0
    counts, size = counts[occurs][:, occurs], int(occurs.sum())
    prior = np.where(np.eye(size, dtype=bool), 1 / size, 1 / max(1, size * (size - 1)))
    generator, scores = np.random.default_rng(0), []
    # F1 comes directly from the matrices, since scikit-learn would take seconds for all the samples.
    for _ in range(BOOTSTRAP_SAMPLE_COUNT // BOOTSTRAP_BATCH_SIZE):
        samples = generator.gamma(counts + prior, size=(BOOTSTRAP_BATCH_SIZE, size, size))
        totals = samples.sum(axis=1) + samples.sum(axis=2)
        scores.append(np.mean(2 * samples.diagonal(axis1=1, axis2=2) / np.maximum(totals, 1e-300), axis=1))
    return np.quantile(scores, [0.025, 0.975])


def compute_wilson_intervals(counts: ArrayLike, row_counts: ArrayLike) -> NDArray[np.float64]:
    """The lower and the upper 95% bounds. SciPy's takes one share at a time, and a summary has many thousands."""
    counts, row_counts, z = np.asarray(counts), np.asarray(row_counts), norm.ppf(0.975)
    center, radius = counts + z**2 / 2, z * np.sqrt(counts * (row_counts - counts) / row_counts + z**2 / 4)
    return (np.stack([center - radius, center + radius]) / (row_counts + z**2)).clip(0, 1).round(12)


def _compute_accuracy_interval(accuracy: float, effective_row_count: float) -> list[float]:
    trial_count = max(1, round(effective_row_count))
    return compute_wilson_intervals(round(accuracy * trial_count), trial_count).tolist()


def _build_class_metrics(
    classes: Sequence[str], support: NDArray[np.int64], class_scores: Sequence[NDArray[np.float64]]
) -> dict[str, Metrics]:
    return {
        name: {**dict(zip(("precision", "recall", "f1"), map(float, scores), strict=True)), "rows": int(row_count)}
        for name, row_count, *scores in zip(classes, support, *class_scores, strict=True)
    }


class ClassificationMetrics(evaluate.Metric):
    """An `evaluate` metric that needs no network."""

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Accuracy, and macro-averaged precision, recall and F1.",
            citation="",
            features=datasets.Features({"predictions": datasets.Value("int64"), "references": datasets.Value("int64")}),
        )

    def _compute(
        self, predictions: list[int], references: list[int], classes: Sequence[str], design_effect: float = 1.0
    ) -> Metrics:
        class_ids = list(range(len(classes)))
        confusion = confusion_matrix(references, predictions, labels=class_ids)
        *class_scores, support = precision_recall_fscore_support(
            references, predictions, labels=class_ids, zero_division=0
        )
        occurs = confusion.sum(axis=0) + support > 0
        precision, recall, macro_f1 = (float(scores[occurs].mean()) for scores in class_scores)
        accuracy = float(np.trace(confusion) / len(references))
        low, high = _bootstrap_macro_f1_interval(confusion / design_effect)
        majority_predictions = [support.argmax()] * len(references)
        return {
            "accuracy": accuracy,
            "precision": precision,
            "recall": recall,
            "macro_f1": macro_f1,
            "rows": len(references),
            "accuracy_interval": _compute_accuracy_interval(accuracy, len(references) / design_effect),
            "macro_f1_interval": [float(min(low, macro_f1)), float(max(high, macro_f1))],
            "majority_baseline": {
                "accuracy": float(support.max() / len(references)),
                "macro_f1": float(f1_score(references, majority_predictions, average="macro", zero_division=0)),
            },
            "per_class": _build_class_metrics(classes, support, class_scores),
            "confusion_matrix": confusion.tolist(),
        }


def compute_metrics(
    predictions: Sequence[int], references: Sequence[int], classes: Sequence[str], design_effect: float = 1.0
) -> Metrics:
    metric = ClassificationMetrics(keep_in_memory=True)
    return metric.compute(predictions=predictions, references=references, classes=classes, design_effect=design_effect)


def compute_multi_label_metrics(
    predictions: NDArray[np.bool_], references: NDArray[np.bool_], classes: Sequence[str], design_effect: float = 1.0
) -> Metrics:
    """Accuracy is the share of rows whose whole set of labels is correct."""
    *class_scores, support = precision_recall_fscore_support(references, predictions, zero_division=0)
    occurs = (predictions | references).any(axis=0)
    precision, recall, macro_f1 = (float(scores[occurs].sum() / max(1, occurs.sum())) for scores in class_scores)
    accuracy = float((predictions == references).all(axis=1).mean())
    # The same Bayesian bootstrap as for one label, over each label's true positives and errors.
    counts = np.stack([predictions & references, predictions != references]).sum(axis=1)[:, occurs] / design_effect
    prior = 1 / max(1, occurs.sum())
    hits, errors = np.random.default_rng(0).gamma(
        counts[:, None] + prior, size=(2, BOOTSTRAP_SAMPLE_COUNT, occurs.sum())
    )
    low, high = np.quantile(prior * (2 * hits / np.maximum(2 * hits + errors, 1e-300)).sum(axis=1), [0.025, 0.975])
    label_sets, set_counts = np.unique(references, axis=0, return_counts=True)
    majority_scores = label_sets[set_counts.argmax()] * 2 * support / (support + len(references))
    return {
        "accuracy": accuracy,
        "precision": precision,
        "recall": recall,
        "macro_f1": macro_f1,
        "micro_f1": float(f1_score(references, predictions, average="micro", zero_division=0)),
        "rows": len(references),
        "accuracy_interval": _compute_accuracy_interval(accuracy, len(references) / design_effect),
        "macro_f1_interval": [float(min(low, macro_f1)), float(max(high, macro_f1))],
        "majority_baseline": {
            "accuracy": float(set_counts.max() / len(references)),
            "macro_f1": float(majority_scores.sum() / max(1, np.count_nonzero(support))),
        },
        "per_class": _build_class_metrics(classes, support, class_scores),
    }


def compute_ordinal_metrics(logits: Tensor, labels: Tensor, task: Task) -> Metrics:
    values, predictions = np.array(task.class_values), task.decode(logits)[0].numpy()
    true_values, is_constant = values[labels.numpy()], len({*predictions.tolist(), *labels.tolist()}) == 1
    order = values.argsort()
    return {
        "mean_absolute_error": float(np.abs(values[predictions] - true_values).mean()),
        "expected_rating_error": float(np.abs(task.compute_expected_ratings(logits).numpy() - true_values).mean()),
        "quadratic_weighted_kappa": None  # it is 0 / 0 on a single class
        if is_constant
        else float(cohen_kappa_score(labels, predictions, labels=order, weights="quadratic")),
    }


def compute_logit_metrics(logits: Tensor, labels: Tensor, task: Task, cluster_ids: Iterable[int] = ()) -> Metrics:
    predictions, design_effect = task.decode(logits)[0], compute_design_effect(cluster_ids)
    if isinstance(task, MultiLabelTask):
        metrics = compute_multi_label_metrics(
            predictions.bool().numpy(), labels.bool().numpy(), task.classes, design_effect
        )
    else:
        metrics = compute_metrics(predictions.tolist(), labels.tolist(), task.classes, design_effect)
    if task.class_values is not None:
        metrics |= compute_ordinal_metrics(logits, labels, task)
    return metrics | {"calibration_error": compute_expected_calibration_error(logits, labels, task)}


def compute_metrics_by_length(texts: Sequence[str], logits: Tensor, labels: Tensor, task: Task) -> dict[str, Metrics]:
    word_counts = np.array([len(clean_text(text).split()) for text in texts])
    bucket_metrics = {}
    for bucket, (low, high) in LENGTH_BUCKETS.items():
        indices = np.flatnonzero((word_counts >= low) & (word_counts <= high)).tolist()
        metrics = compute_logit_metrics(logits[indices], labels[indices], task) if indices else {"rows": 0}
        bucket_metrics[bucket] = {name: metrics[name] for name in (*PRIMARY_METRICS, "rows") if name in metrics}
    return bucket_metrics
