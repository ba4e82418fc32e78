"""A study's scores as one figure, with a panel for each data set."""

from statistics import mean, pstdev, stdev

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..reporting.plots import render_svg
from .tables import BySeed, Scores, Setup, average_over_datasets

PANEL_INCHES = 3.2


def _summarize_seeds(by_seed: BySeed) -> tuple[float, float]:
    return mean(by_seed.values()), (stdev if len(by_seed) > 1 else pstdev)(by_seed.values())


def _plot_curves(axes: Axes, panel: dict[Setup, BySeed]) -> None:
    for index, variant in enumerate(dict.fromkeys(variant for variant, _ in panel)):
        points = [(size, *_summarize_seeds(runs)) for (name, size), runs in panel.items() if name == variant and runs]
        if points:
            sizes, means, spreads = zip(*sorted(points), strict=True)
            axes.errorbar(sizes, means, spreads, fmt="o-", color=f"C{index}", capsize=2, label=f" {variant}")
    sizes = tuple(sorted({size or 0 for _, size in panel}))
    axes.set(xscale="log", xlabel="labels", xticks=sizes, xticklabels=list(map(str, sizes)))
    axes.minorticks_off()


def _plot_dots(axes: Axes, panel: dict[Setup, BySeed]) -> None:
    for position, runs in enumerate(panel.values()):
        if runs:
            center, spread = _summarize_seeds(runs)
            axes.errorbar(center, -position, xerr=spread, fmt="o", color="C0", capsize=2)
    names = [f"{variant} ({size or 'all'})" for variant, size in panel]
    axes.set_yticks(range(0, -len(panel), -1), names)
    axes.grid(axis="y", alpha=0.3)


def plot_scores(scores: Scores, metric: str) -> bytes:
    """Learning curves if there are several sizes, or else a dot for each variant."""
    datasets = list(next(iter(scores.values())))
    panels = [(name, {setup: by_dataset[name] for setup, by_dataset in scores.items()}) for name in datasets]
    if len(datasets) > 1:
        panels.append(("mean", {setup: average_over_datasets(by_dataset) for setup, by_dataset in scores.items()}))
    sizes = {size for _, size in scores}
    has_curves = len(sizes) > 1 and None not in sizes

    def draw(figure: Figure) -> bool:
        all_axes = figure.subplots(1, len(panels), squeeze=False, sharey=not has_curves)[0]
        for axes, (title, panel) in zip(all_axes, panels, strict=True):
            (_plot_curves if has_curves else _plot_dots)(axes, panel)
            axes.set_title(title)
        if has_curves and all_axes[0].lines:
            figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside right upper")
        figure.suptitle(f"{metric}, %")
        return True

    return render_svg(draw, (PANEL_INCHES * (len(panels) + 1), max(PANEL_INCHES, 0.25 * len(scores) + 1))) or b""
