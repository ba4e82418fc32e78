"""Writes some of a table's rows for a person to review, with all their columns and their row numbers."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from .table import Row, Table, get_unused_name
from .writers import SAMPLING_COLUMN, SOURCE_ROW_COLUMN, OutputSchema, write_rows


def snapshot_rows(table: Table, numbers: Container[int]) -> Table:
    """A copy in memory of the rows with these numbers, from 1. The others are empty, so that no number changes."""
    rows = [row if number in numbers else {} for number, row in enumerate(table.iter_rows(), start=1)]
    return replace(table, iter_numbered_rows=lambda: enumerate(rows, start=1))


def select_review_rows(table: Table, added_cells: Mapping[int, Row], added_columns: Sequence[str]) -> pd.DataFrame:
    """The rows whose numbers, from 1, are the keys of `added_cells`, in that order."""
    rows = {number: row for number, row in enumerate(table.iter_rows(), start=1) if number in added_cells}
    # A file of ours keeps its first row numbers. Only an earlier output of the same command has all these columns.
    own_columns = {SAMPLING_COLUMN, *(added_columns if {SOURCE_ROW_COLUMN, *added_columns} <= {*table.columns} else ())}
    names = {name: name if name in own_columns else get_unused_name(name, table.columns) for name in added_columns}
    records = [
        {SOURCE_ROW_COLUMN: number, **rows[number], **{names[name]: cell for name, cell in cells.items()}}
        for number, cells in added_cells.items()
    ]
    columns = list(dict.fromkeys([*table.columns, *names.values(), SOURCE_ROW_COLUMN]))
    # As objects, so that a column of integers with gaps does not become floats.
    return pd.DataFrame([[record.get(name) for name in columns] for record in records], columns=columns, dtype=object)


def write_review_rows(path: Path, rows: pd.DataFrame, table: Table) -> None:
    schema, records = OutputSchema.from_table(table), rows.to_dict("records")
    schema.columns = list(rows.columns)
    for record in records:
        schema.update_types(record)
    write_rows(path, schema, records)
