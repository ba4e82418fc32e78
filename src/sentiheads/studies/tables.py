"""A study's scores as Markdown tables, with paired t-tests against its baseline."""

from collections.abc import Sequence
from statistics import mean, stdev
from typing import Any

from scipy.stats import ttest_1samp

from ..templating import format_inline_code
from .grid import Grid

Setup = tuple[str, int | None]  # a variant and a size
BySeed = dict[int, float]  # in percent
Scores = dict[Setup, dict[str, BySeed]]  # the middle key is the data set


def collect_scores(grid: Grid, records: dict[str, dict[str, Any]]) -> Scores:
    scores: Scores = {}
    for run in grid.runs:
        by_seed = scores.setdefault((run.variant, run.size), {}).setdefault(run.dataset, {})
        if run.key in records:
            by_seed[run.seed] = 100 * records[run.key][grid.metric]
    return scores


def average_over_datasets(by_dataset: dict[str, BySeed]) -> BySeed:
    """For the seeds that have finished on every data set."""
    seeds = set.intersection(*map(set, by_dataset.values()))
    return {seed: mean(by_seed[seed] for by_seed in by_dataset.values()) for seed in sorted(seeds)}


def _format_cell(by_seed: BySeed, num_seeds: int) -> str:
    if not by_seed:
        return "-"
    spread = f" ± {stdev(by_seed.values()):.1f}" if len(by_seed) > 1 else ""
    unfinished = f" ({len(by_seed)} of {num_seeds} seeds)" if len(by_seed) < num_seeds else ""
    return f"{mean(by_seed.values()):.1f}{spread}{unfinished}"


def compute_paired_test(
    variant_scores: dict[str, BySeed], baseline_scores: dict[str, BySeed]
) -> tuple[list[float], float | None]:
    """The differences between runs with the same data set and seed, and the two-sided p-value of their mean."""
    differences = [
        variant_scores[name][seed] - baseline_scores[name][seed]
        for name in variant_scores
        for seed in variant_scores[name].keys() & baseline_scores[name].keys()
    ]
    return differences, float(ttest_1samp(differences, 0).pvalue) if len(
        {round(difference, 6) for difference in differences}
    ) > 1 else None


def _format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])


def _list_comparisons(scores: Scores, baseline: str) -> list[list[Any]]:
    """Against the baseline with as many labels, and with more."""
    rows = []
    for (variant, size), variant_scores in scores.items():
        for (other, other_size), baseline_scores in scores.items():
            if variant != other == baseline and (other_size is None or (size or other_size + 1) <= other_size):
                differences, p_value = compute_paired_test(variant_scores, baseline_scores)
                if differences:
                    shown = "-" if p_value is None else f"{p_value:.2g}"
                    sizes = size or "all", other_size or "all"
                    rows.append(
                        [format_inline_code(variant), *sizes, f"{mean(differences):+.1f}", shown, len(differences)]
                    )
    return rows


def render_tables(grid: Grid, records: dict[str, dict[str, object]]) -> str:
    scores, num_seeds = collect_scores(grid, records), len({run.seed for run in grid.runs})
    datasets = list(dict.fromkeys(run.dataset for run in grid.runs))
    columns = [*map(format_inline_code, datasets), *(["Mean"] if len(datasets) > 1 else [])]
    rows = []
    for (variant, size), by_dataset in scores.items():
        cells = [*by_dataset.values(), average_over_datasets(by_dataset)][: len(columns)]
        rows.append(
            [format_inline_code(variant), size or "all", *(_format_cell(by_seed, num_seeds) for by_seed in cells)]
        )
    finished = [run for run in grid.runs if run.key in records]
    collapsed = [format_inline_code(run) for run in finished if records[run.key]["classes_predicted"] == 1]
    parts = [
        f"{format_inline_code(grid.metric)} on the {grid.split} rows, in percent: mean ± standard deviation of seeds. "
        f"{len(finished)} of {len(grid.runs)} runs have finished.\n",
        _format_table(["Variant", "Labels", *columns], rows),
        f"Runs that gave every row the same class: {', '.join(collapsed) or 'none'}.\n",
    ]
    if comparisons := _list_comparisons(scores, grid.baseline):
        parts += [
            f"Against {format_inline_code(grid.baseline)}, by two-sided t-tests that pair runs by data set and seed. "
            "The p-values are not corrected for the number of tests.\n",
            _format_table(["Variant", "Labels", "Baseline's labels", "Difference", "p", "Pairs"], comparisons),
        ]
    return "\n".join(parts)
