"""Ranks labeled rows by how likely their label is to be wrong, from out-of-fold logits."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from torch import Tensor

from ..data.labeled import LabeledSplit
from ..data.review_files import select_review_rows
from ..data.splits import Example, build_targets
from ..data.table import Row, Table
from ..data.writers import SOURCE_ROW_COLUMN, SUGGESTION_COLUMN
from ..modeling.tasks import Task
from .prediction_columns import SCORE_DIGITS

MAX_LISTED_CONFLICTS = 10
AUDIT_COLUMNS = (SUGGESTION_COLUMN, "label_probability", "conflicting_rows")


def _list_conflicts(rows: Sequence[Example], row_numbers: Sequence[object]) -> list[str | None]:
    """For each row, the numbers of the copies of its text that have another label."""
    copies: dict[object, dict[object, list[object]]] = defaultdict(lambda: defaultdict(list))
    keys = [((row.key, *row.variables.items()), (row.label, row.label_set)) for row in rows]
    for (text_key, label_key), number in zip(keys, row_numbers, strict=True):
        copies[text_key][label_key].append(number)
    conflicts = (
        [
            number
            for label, numbers in copies[text_key].items()
            if label != own
            for number in numbers[:MAX_LISTED_CONFLICTS]
        ]
        for text_key, own in keys
    )
    return [" ".join(map(str, numbers[:MAX_LISTED_CONFLICTS])) or None for numbers in conflicts]


def build_audit_table(
    table: Table, split: LabeledSplit, rows: Sequence[Example], logits: Tensor, task: Task
) -> pd.DataFrame:
    """`rows` are of `split`, which was read from `table`. The least probable label is first."""
    targets, row_numbers = (
        build_targets(rows, len(task.classes)),
        [split.rows[row.row_index].row_number for row in rows],
    )
    probabilities = (-task.compute_row_losses(logits, targets)).exp()
    suggestions, is_correct = task.get_label_names(task.decode(logits)[0]), task.find_correct_rows(logits, targets)
    source_rows = (
        [row.get(SOURCE_ROW_COLUMN) for row in table.iter_rows()] if SOURCE_ROW_COLUMN in table.columns else []
    )
    conflicts = _list_conflicts(rows, [source_rows[number - 1] if source_rows else number for number in row_numbers])
    cells: dict[int, Row] = {}
    for index in probabilities.argsort(stable=True).tolist():
        suggestion = None if is_correct[index] else suggestions[index]
        values = (suggestion, round(float(probabilities[index]), SCORE_DIGITS), conflicts[index])
        cells[row_numbers[index]] = dict(zip(AUDIT_COLUMNS, values, strict=True))
    return select_review_rows(table, cells, AUDIT_COLUMNS)
