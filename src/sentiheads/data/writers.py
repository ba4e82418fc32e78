"""Streams rows into a CSV, TSV, JSON Lines or Parquet file."""

import codecs
import csv
import datetime
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from ..configuration.errors import InvalidInputError
from ..utils import open_atomic
from .table import Row, Table

PARQUET_GROUP_ROWS = 8192
ASPECT_PREFIX = "aspect_"
SOURCE_ROW_COLUMN, SUGGESTION_COLUMN, CHANGE_COLUMN = "source_row", "suggested_class", "change"
SAMPLING_COLUMN, MODEL_SAMPLING, RANDOM_SAMPLING = "sampled_by", "model", "random"

# Apostrophes count as part of a formula, so that escaping is reversible for a text that starts with one.
_FORMULA = re.compile(r"'*([\t\r]|\s*[=+\-@＝＋－＠])")
# A file with any of these sets of columns was written by us. In any other, a leading apostrophe is the user's.
_OUTPUT_COLUMN_SETS = (
    {"prediction", "truncated"},
    {"augmentation", "source_text"},
    *({SOURCE_ROW_COLUMN, name} for name in (SAMPLING_COLUMN, SUGGESTION_COLUMN, CHANGE_COLUMN)),
)
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_NEEDS_ESCAPING = re.compile("[\x85\u2028\u2029\ud800-\udfff]")  # line breaks to some readers, and lone surrogates
_LINE_BREAK_PATTERN = re.compile("[\r\n]")
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)
_ARROW_TYPES = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime.datetime}): pa.timestamp("us"),
}


@dataclass
class OutputSchema:
    """The output's columns. Parquet needs their types before the first row, so `update_types` sees every row first."""

    columns: list[str]
    known_types: dict[str, pa.DataType] = field(default_factory=dict)
    metadata: dict[bytes, bytes] | None = None
    _cell_types: dict[str, set[type]] = field(default_factory=lambda: defaultdict(set))
    _large_integer_columns: set[str] = field(default_factory=set)

    @classmethod
    def from_table(cls, table: Table) -> Self:
        if table.schema is None:
            return cls(list(table.columns))
        # `datasets` keeps the names of a ClassLabel column there.
        metadata = {key: value for key, value in (table.schema.metadata or {}).items() if key == b"huggingface"}
        return cls(list(table.columns), dict(zip(table.schema.names, table.schema.types, strict=True)), metadata)

    def update_types(self, row: Row) -> None:
        for column, cell in row.items():
            if cell is not None and cell == cell:
                is_large = isinstance(cell, int) and abs(cell) > 2**53  # float64 would round it
                self._cell_types[column].add(str if is_large and abs(cell) >= 2**63 else type(cell))
                if is_large:
                    self._large_integer_columns.add(column)

    def to_arrow(self) -> pa.Schema:
        """A column of mixed or nested values becomes text."""
        types = {
            column: _ARROW_TYPES.get(frozenset(cell_types), pa.string())
            for column, cell_types in self._cell_types.items()
            if not (float in cell_types and column in self._large_integer_columns)
        } | self.known_types
        return pa.schema([(column, types.get(column, pa.string())) for column in self.columns], self.metadata)


def _replace_non_finite(value: object) -> object:
    """JSON has no such numbers. NaN marks a missing value, and an infinity is kept as text."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    return list(map(_replace_non_finite, value)) if isinstance(value, list | tuple) else value


def _format_json(value: object) -> str:
    try:
        return _JSON_ENCODER.encode(value)
    except ValueError:
        return _JSON_ENCODER.encode(_replace_non_finite(value))


def _format_cell(cell: object) -> str:
    if isinstance(cell, list | dict):
        return _format_json(cell)
    return "" if cell is None or cell != cell else str(cell)


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def escape_formula(cell: object) -> str:
    """With an apostrophe in front if a spreadsheet would run it as a formula."""
    text = _format_cell(cell)
    return f"'{text}" if _is_formula(text) else text


def unescape_formula(cell: object) -> Any:
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _is_formula(cell[1:]) else cell


def find_aspect_columns(columns: Collection[str]) -> list[str]:
    """Those that `predict --aspects` wrote."""
    return [name for name in columns if name.startswith(ASPECT_PREFIX) and f"{name}_score" in columns]


def has_escaped_formulas(columns: Collection[str]) -> bool:
    return bool(find_aspect_columns(columns)) or any(column_set.issubset(columns) for column_set in _OUTPUT_COLUMN_SETS)


def _write_delimited(file: IO[bytes], schema: OutputSchema, rows: Iterable[Row], delimiter: str) -> None:
    stream = codecs.getwriter("utf-8-sig")(file, "backslashreplace")  # Excel reads UTF-8 only after a byte-order mark
    writer, quoting_writer = (
        csv.writer(stream, delimiter=delimiter, quoting=quoting) for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    )
    writer.writerow(map(escape_formula, schema.columns))
    for row in rows:
        cells = [escape_formula(row.get(column)) for column in schema.columns]
        # With every cell quoted, a multi-line text cannot be mistaken for rows between stray quotes.
        (quoting_writer if _LINE_BREAK_PATTERN.search("".join(cells)) else writer).writerow(cells)


def _write_json_lines(file: IO[bytes], schema: OutputSchema, rows: Iterable[Row]) -> None:
    for row in rows:
        file.write(_NEEDS_ESCAPING.sub(lambda match: f"\\u{ord(match[0]):04x}", _format_json(row)).encode() + b"\n")


def _build_arrow_column(cells: list[object], data_type: pa.DataType) -> pa.Array:
    if not pa.types.is_floating(data_type):
        cells = [None if cell != cell else cell for cell in cells]
    if data_type == pa.string():
        cells = [None if cell is None else _format_cell(cell).encode(errors="backslashreplace") for cell in cells]
    return pa.array(cells, data_type)


def _write_parquet(file: IO[bytes], output_schema: OutputSchema, rows: Iterable[Row]) -> None:
    schema, remaining = output_schema.to_arrow(), iter(rows)
    with pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(remaining, PARQUET_GROUP_ROWS)):
            columns = [_build_arrow_column([row.get(column.name) for row in group], column.type) for column in schema]
            writer.write_batch(pa.record_batch(columns, schema=schema))


WRITERS: dict[str, Callable[[IO[bytes], OutputSchema, Iterable[Row]], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}


def validate_output_format(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise InvalidInputError(f"--output {path} must end in one of: {', '.join(WRITERS)}.")


def write_rows(path: Path, schema: OutputSchema, rows: Iterable[Row]) -> None:
    """Writes the file atomically."""
    with open_atomic(path) as file:
        WRITERS[path.suffix.lower()](file, schema, rows)
