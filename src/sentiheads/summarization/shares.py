"""Each class's share of a group, with a 95% interval, and corrected for the classifier's errors."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..metrics import compute_wilson_intervals
from .counting import Cell, CellCounts

MIN_LABELED_ROWS_PER_CLASS = 10
MIN_SINGULAR_VALUE = 0.1  # of the error rates' matrix; below it, the correction multiplies noise by more than ten
DRAW_COUNT = 1000
PRIOR_COUNT = 0.5  # Jeffreys

CORRECTED_COLUMNS = ["corrected_share", "corrected_low", "corrected_high"]


def _normalize_rows(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values / np.maximum(values.sum(axis=-1, keepdims=True), 1e-12)


def find_correction_obstacle(confusion: NDArray[np.float64], classes: Sequence[str]) -> str | None:
    if rare := [name for name, row in zip(classes, confusion, strict=True) if row.sum() < MIN_LABELED_ROWS_PER_CLASS]:
        return f"fewer than {MIN_LABELED_ROWS_PER_CLASS} rows are labelled {rare[0]!r}"
    if np.linalg.svd(_normalize_rows(confusion), compute_uv=False).min() < MIN_SINGULAR_VALUE:
        return "the model confuses some classes too often"
    return None


class ShareCorrector:
    """
    Adjusted classify-and-count (Forman 2005): solves for the true shares that would give the predicted ones.

    It needs only each true class's error rates, so the labelled rows may have other class proportions than a group.
    """

    def __init__(self, confusion: NDArray[np.float64], classes: Sequence[str], label_ids: Mapping[str, int]) -> None:
        self.classes, self.label_ids, self.generator = list(classes), label_ids, np.random.default_rng(0)
        self.inverse_rates = np.linalg.pinv(self._draw_shares(confusion, PRIOR_COUNT / len(classes)))

    def _draw_shares(self, counts: NDArray[np.float64], prior: float = PRIOR_COUNT) -> NDArray[np.float64]:
        """The observed shares, followed by draws from their Dirichlet posterior."""
        draws = self.generator.gamma(counts + prior, size=(DRAW_COUNT, *counts.shape))
        return _normalize_rows(np.concatenate([counts[None], draws]))

    def correct_shares(self, counts: CellCounts) -> NDArray[np.float64]:
        """The share and its bounds, as [classes, 3]. A labelled row counts by its label."""
        unlabeled, labeled = (
            np.array([float(counts.predictions[name]) for name in self.classes]),
            np.zeros(len(self.classes)),
        )
        for (label, prediction), count in counts.labeled.items():
            if label in self.label_ids:
                labeled[self.label_ids[label]] += count
                unlabeled[self.classes.index(prediction)] -= count
        solved = (self._draw_shares(unlabeled)[:, None] @ self.inverse_rates)[:, 0]
        shares = _normalize_rows(
            unlabeled.sum() * _normalize_rows(solved.clip(0)) + labeled.sum() * self._draw_shares(labeled)
        )
        low, high = np.quantile(shares[1:], [0.025, 0.975], axis=0)
        return np.stack([shares[0], np.minimum(low, shares[0]), np.maximum(high, shares[0])], axis=1)


def add_share_columns(counts: pd.DataFrame) -> pd.DataFrame:
    """Adds `count` as a share of `rows`, with its interval."""
    low, high = compute_wilson_intervals(counts["count"].to_numpy(), counts["rows"].to_numpy())
    return counts.assign(share=counts["count"] / counts["rows"], low=low, high=high)


def build_share_table(
    cells: Mapping[Cell, CellCounts], classes: Mapping[str, Sequence[str]], correctors: Mapping[str, ShareCorrector]
) -> pd.DataFrame:
    """A row for each class of each cell. `classes` and `correctors` are by measure."""
    rows = []
    for cell in sorted(cells, key=lambda cell: (list(classes).index(cell.measure), cell)):
        counts, names = cells[cell], classes[cell.measure]
        corrector = correctors.get(cell.measure)
        corrected = corrector.correct_shares(counts) if corrector else np.full((len(names), 3), np.nan)
        rows += [
            (*cell, name, counts.row_count, counts.predictions[name], *values)
            for name, values in zip(names, corrected, strict=True)
        ]
    table = pd.DataFrame(rows, columns=[*Cell._fields, "class", "rows", "count", *CORRECTED_COLUMNS])
    return add_share_columns(table.drop(columns=CORRECTED_COLUMNS)).join(table[CORRECTED_COLUMNS])
