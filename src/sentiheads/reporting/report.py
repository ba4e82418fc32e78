"""One self-contained page on a finished run."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ..data.splits import Example, build_targets
from ..metrics import Metrics
from ..modeling.tasks import Task
from ..templating import render_page
from ..tokenization.preprocessing import clean_text
from . import plots
from .text import format_task_metrics

MISCLASSIFIED_ROW_COUNT = 20


def _select_misclassified_rows(
    rows: Sequence[Example], logits: Tensor, targets: Tensor, task: Task
) -> list[dict[str, object]]:
    predictions, scores = task.decode(logits)
    labels, predicted_labels, confidences = (
        task.get_label_names(targets),
        task.get_label_names(predictions),
        scores.tolist(),
    )
    indices = [index for index, label in enumerate(labels) if label != predicted_labels[index]]
    return [
        {
            "text": clean_text(rows[index].text),
            "label": labels[index],
            "prediction": predicted_labels[index],
            "score": confidences[index],
        }
        for index in sorted(indices, key=lambda index: -confidences[index])[:MISCLASSIFIED_ROW_COUNT]
    ]


def render_report(
    name: str,
    metrics: dict[str, Metrics],
    history: Sequence[dict[str, float]],
    rows: Sequence[Example],
    logits: Tensor,
    embeddings: Tensor,
    task: Task,
) -> str:
    """`rows`, `logits` and `embeddings` are those of the test split."""
    labels, color_ids = build_targets(rows, len(task.classes)), torch.tensor([row.label for row in rows])
    plotters = {
        "Loss": partial(plots.plot_history, history, {"loss": "training", "eval_loss": "validation"}),
        "Validation scores": partial(
            plots.plot_history, history, {"eval_accuracy": "accuracy", "eval_macro_f1": "macro-F1"}
        ),
        "Reliability": partial(plots.plot_reliability, logits, labels, task),
        "Error against coverage": partial(
            plots.plot_coverage, logits, labels, task, metrics["test"].get("abstention", ())
        ),
    }
    images = {title: plots.render_image(plotter) for title, plotter in plotters.items()}
    images["Representation"] = plots.render_image(
        partial(plots.plot_embeddings, embeddings, task.find_correct_rows(logits, labels), color_ids, task.classes),
        (8, 4.5),
    )
    misclassified_rows = _select_misclassified_rows(rows, logits, labels, task)
    return render_page(
        "report.html",
        name=name,
        metrics=metrics,
        plots=images,
        misclassified_rows=misclassified_rows,
        task_metrics=format_task_metrics(metrics["test"]),
    )
