"""The report's plots. Each function draws one, and says whether it had anything to draw."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.manifold import TSNE
from torch import Tensor

from ..metrics import compute_reliability_bins
from ..modeling.tasks import Task

MAX_TSNE_ROWS = 600
MAX_CLASSES_IN_A_LEGEND = 10

_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "sentiheads",
    "text.parse_math": False,  # a class may be named "$$"
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def render_svg(draw: Callable[[Figure], bool], size: tuple[float, float]) -> bytes | None:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, file = Figure(figsize=size, layout="constrained"), io.BytesIO()
        if not draw(figure):
            return None
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def render_image(draw: Callable[[Axes], bool], size: tuple[float, float] = (5, 3.2)) -> str | None:
    """The plot as an SVG file in base64."""
    svg = render_svg(lambda figure: draw(figure.subplots()), size)
    return None if svg is None else base64.b64encode(svg).decode()


def plot_history(history: Sequence[dict[str, float]], titles: dict[str, str], axes: Axes) -> bool:
    for key, title in titles.items():
        if points := [(entry["step"], entry[key]) for entry in history if key in entry]:
            axes.plot(*zip(*points, strict=True), "o-", markersize=4, label=title)
    if axes.lines:
        axes.set(xlabel="step", xlim=(0, None))
        axes.legend()
    return bool(axes.lines)


def _format_percent_axes(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def plot_reliability(logits: Tensor, labels: Tensor, task: Task, axes: Axes) -> bool:
    bins = compute_reliability_bins(logits, labels, task)
    start = min(1 / logits.shape[1], bins[0].confidence)
    axes.plot([start, 1], [start, 1], "--", color="grey")
    sizes = [12 + 300 * part.row_count / len(labels) for part in bins]
    axes.scatter([part.confidence for part in bins], [part.accuracy for part in bins], sizes, zorder=2)
    axes.set(xlabel="mean score", ylabel="accuracy")
    _format_percent_axes(axes)
    return True


def plot_coverage(
    logits: Tensor, labels: Tensor, task: Task, offered_levels: Sequence[dict[str, object]], axes: Axes
) -> bool:
    is_wrong, scores = ~task.find_correct_rows(logits, labels), task.decode(logits)[1]
    accepted_counts = torch.arange(1, len(labels) + 1)
    errors = is_wrong[scores.argsort(descending=True, stable=True)].cumsum(dim=0) / accepted_counts
    shown = slice(len(labels) // 50, None, max(1, len(labels) // 400))  # the first few rows are noise
    axes.plot((accepted_counts / len(labels))[shown], errors[shown], label="measured")
    if offered_levels:
        axes.plot(
            *zip(*((level["coverage"], level["max_error"]) for level in offered_levels), strict=True),
            "v",
            label="max_error",
        )
    axes.set(xlabel="coverage", ylabel="error rate", xlim=(0, 1.02), ylim=(0, None))
    axes.legend()
    _format_percent_axes(axes)
    return True


def plot_embeddings(features: Tensor, is_correct: Tensor, labels: Tensor, classes: list[str], axes: Axes) -> bool:
    rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))[:MAX_TSNE_ROWS]
    features, labels, is_correct = features[rows], labels[rows], is_correct[rows]
    if len(features.unique(dim=0)) < 4:
        return False
    tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=500, init="random", random_state=0)
    points = torch.from_numpy(tsne.fit_transform(features.numpy()))
    dots = []
    for label in range(len(classes)):
        correct, incorrect = points[(labels == label) & is_correct], points[(labels == label) & ~is_correct]
        dots.append(axes.scatter(correct[:, 0], correct[:, 1], s=14, color=f"C{label}", alpha=0.7))
        axes.scatter(incorrect[:, 0], incorrect[:, 1], s=24, color=f"C{label}", marker="x")
    if len(classes) <= MAX_CLASSES_IN_A_LEGEND:  # beyond that, colours repeat
        axes.legend(dots, [name[:30] for name in classes], loc="upper left", bbox_to_anchor=(1, 1))
    axes.set_axis_off()
    return True
