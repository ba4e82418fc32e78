"""Finds the groups whose negative share rose significantly, or is significantly above the other groups'."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import binom, hypergeom

from .counting import Cell, CellCounts

SIGNIFICANCE_LEVEL = 0.05  # for all the tests of one kind together
MAX_PERIODS_SINCE_CHANGE = 6
MIN_DIFFERENCE = 0.01  # on a million rows, a smaller one is significant too


class Difference(NamedTuple):
    cell: Cell  # for a rise, its period is the first one after the change
    share: float
    row_count: int
    reference_share: float  # before the change, or in the other groups
    reference_row_count: int
    p_value: float  # one-sided, by Fisher's exact test


def _count_negative_rows(counts: CellCounts, negative_classes: Collection[str]) -> tuple[int, int]:
    return sum(counts.predictions[name] for name in negative_classes), counts.row_count


def _compare_shares(cell: Cell, count: int, row_count: int, total_count: int, total_row_count: int) -> Difference:
    reference_row_count = total_row_count - row_count
    p_value = float(hypergeom.sf(count - 1, total_row_count, total_count, row_count))
    reference_share = (total_count - count) / reference_row_count
    return Difference(cell, count / row_count, row_count, reference_share, reference_row_count, p_value)


def _select_significant(differences: list[Difference], test_count: int) -> list[Difference]:
    """Holm's procedure. The result has adjusted p-values, and the largest difference first."""
    significant, p_value = [], 0.0
    for rank, difference in enumerate(sorted(differences, key=lambda difference: difference.p_value)):
        p_value = max(p_value, difference.p_value * (test_count - rank))
        if p_value < SIGNIFICANCE_LEVEL and difference.share - difference.reference_share >= MIN_DIFFERENCE:
            significant.append(difference._replace(p_value=p_value))
    return sorted(significant, key=lambda difference: difference.reference_share - difference.share)


def find_worsened_groups(cells: Mapping[Cell, CellCounts], negative_classes: Collection[str]) -> list[Difference]:
    """Tests each recent period as the start of a rise that lasts until the group's latest period."""
    series: dict[Cell, dict[str, tuple[int, int]]] = defaultdict(dict)
    for cell in sorted(cell for cell in cells if cell.period):
        series[cell._replace(period="")][cell.period] = _count_negative_rows(cells[cell], negative_classes)
    recent_periods = sorted({cell.period for cell in cells})[-MAX_PERIODS_SINCE_CHANGE:]
    rises, test_count = [], 0
    for cell, by_period in series.items():
        counts = np.array(list(by_period.values()))
        candidates = [
            _compare_shares(
                cell._replace(period=period), *counts[start:].sum(axis=0).tolist(), *counts.sum(axis=0).tolist()
            )
            for start, period in enumerate(by_period)
            if start and period in recent_periods
        ]
        if candidates:
            test_count += 1
            best = min(candidates, key=lambda candidate: (candidate.p_value, -candidate.share))
            # A last period with few rows is no evidence that the rise has ended.
            has_recovered = counts[-1, 0] / counts[-1, 1] <= (best.reference_share + best.share) / 2 and (
                binom.cdf(counts[-1, 0], counts[-1, 1], best.share) < SIGNIFICANCE_LEVEL
            )
            rises += [] if has_recovered else [best._replace(p_value=best.p_value * len(candidates))]
    return _select_significant(rises, test_count)


def find_worse_groups(cells: Mapping[Cell, CellCounts], negative_classes: Collection[str]) -> list[Difference]:
    """Compares each group with all other rows, over all periods."""
    differences = [
        _compare_shares(
            cell, *_count_negative_rows(counts, negative_classes), *_count_negative_rows(total, negative_classes)
        )
        for cell, counts in cells.items()
        if cell.column and not cell.period and counts.row_count < (total := cells[Cell(cell.measure)]).row_count
    ]
    return _select_significant(differences, len(differences))
