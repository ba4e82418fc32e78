"""Formats metrics as text."""

from collections.abc import Sequence

from ..metrics import Metrics


def format_metrics(metrics: Metrics) -> str:
    """The primary metrics with their 95% intervals, and the baseline."""
    scores = ", ".join(
        "{} {:.1%} ({:.1%} to {:.1%})".format(title, metrics[name], *metrics[f"{name}_interval"])
        for title, name in (("accuracy", "accuracy"), ("macro-F1", "macro_f1"))
    )
    return f"{scores} on {metrics['rows']:,} rows; majority class {metrics['majority_baseline']['accuracy']:.1%}"


def format_task_metrics(metrics: Metrics) -> list[str]:
    """A sentence on the metrics that only multi-label or ordered classes have."""
    if "micro_f1" in metrics:
        return [f"Micro-F1 is {metrics['micro_f1']:.1%}. Accuracy counts a row only if all its labels are correct."]
    if metrics.get("quadratic_weighted_kappa") is None or len(metrics["per_class"]) < 3:
        return []
    return [
        f"The mean absolute error is {metrics['mean_absolute_error']:.2f}, or {metrics['expected_rating_error']:.2f} "
        f"for the expected rating. Quadratic-weighted kappa is {metrics['quadratic_weighted_kappa']:.3f}."
    ]


def format_split_metrics(split_metrics: dict[str, Metrics]) -> list[str]:
    if not split_metrics:
        return ["No scores: no rows are known to be new to the model."]
    titled = {
        f"{metrics['cv_folds']}-fold cross-validation" if "cv_folds" in metrics else name: metrics
        for name, metrics in split_metrics.items()
    }
    if emotions := split_metrics.get("validation", {}).get("emotions"):
        titled["emotions, validation"] = emotions
    return [
        "Scores, with 95% intervals:",
        *(f"  {title}: {format_metrics(metrics)}" for title, metrics in titled.items()),
        *format_task_metrics(split_metrics.get("test") or split_metrics["validation"]),
    ]


def format_abstention(level: Metrics) -> str:
    error = "" if level["error"] is None else f", with an error rate of {level['error']:.1%}"
    return f"With --max_error {level['max_error']:g}, it accepts {level['coverage']:.1%} of the rows{error}."


def align_columns(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join([str(name).ljust(widths[0]), *map(str.rjust, map(str, cells), widths[1:])]) for name, *cells in rows
    ]


def format_evaluation(metrics: Metrics) -> str:
    lines = []
    if trained := metrics.get("trained_rows"):
        lines.append(f"Rows that the model trained on, which count in no other score: {format_metrics(trained)}")
    if not metrics["rows"]:
        return "\n".join([*lines, "No row is new to the model, so there is no score for new rows."])
    lines += [
        f"{'New rows, with' if trained else 'With'} 95% intervals: {format_metrics(metrics)}",
        f"Expected calibration error: {metrics['calibration_error']:.3f}",
        *format_task_metrics(metrics),
        *map(format_abstention, metrics.get("abstention", ())),
    ]
    if "first_stage_share" in metrics:
        lines.append(f"The first stage classified {metrics['first_stage_share']:.1%}.")
    if metrics.get("student_stage_share"):
        lines.append(f"The student classified {metrics['student_stage_share']:.1%}.")
    classes = metrics["per_class"]
    macro_scores = {
        "precision": metrics["precision"],
        "recall": metrics["recall"],
        "f1": metrics["macro_f1"],
        "rows": metrics["rows"],
    }
    class_rows = [
        [name, *(f"{scores[key]:.1%}" for key in ("precision", "recall", "f1")), scores["rows"]]
        for name, scores in [*classes.items(), ("macro average", macro_scores)]
    ]
    lines += ["", *align_columns([["class", "precision", "recall", "F1", "rows"], *class_rows])]
    if "confusion_matrix" in metrics:
        confusion_rows = [[name, *counts] for name, counts in zip(classes, metrics["confusion_matrix"], strict=True)]
        lines += [
            "",
            "Confusion matrix, with a row for each true class and a column for each predicted one:",
            *align_columns([["", *classes], *confusion_rows]),
        ]
    return "\n".join(lines)
