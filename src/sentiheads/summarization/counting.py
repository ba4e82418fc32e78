"""Counts a file's predictions by group and period, in one pass whose memory does not grow with the rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Self

from ..arguments import SummaryArguments
from ..configuration.errors import InvalidInputError
from ..data.columns import LABEL_COLUMN, ColumnMatcher, format_columns, get_optional_text
from ..data.dates import PERIOD_FORMATS, DateReader, NotADateError
from ..data.labels import MAX_CLASSES, parse_labels
from ..data.splits import get_deduplication_key
from ..data.table import Row, Table
from ..data.training_record import TrainingRecord
from ..data.writers import find_aspect_columns
from ..tokenization.preprocessing import normalize_class_name

MAX_GROUPS = 1000  # in one column
MAX_CELLS = 200_000
MAX_INVALID_DATE_SHARE = 0.2  # an export may have a few shifted cells; with more, it is the wrong column
DATE_CHECK_ROW_COUNT = 1000
BLANK_GROUP = "(blank)"

_parse_text_labels = lru_cache(maxsize=4096)(parse_labels)
_get_group_key = lru_cache(maxsize=4096)(normalize_class_name)


class Cell(NamedTuple):
    """The rows of one group in one period. Empty fields stand for all rows."""

    measure: str  # the column of predictions
    column: str = ""
    group: str = ""
    period: str = ""


@dataclass
class CellCounts:
    row_count: int = 0
    predictions: Counter[str] = field(default_factory=Counter)
    labeled: Counter[tuple[str, str]] = field(default_factory=Counter)  # by label and prediction


def _select_column(table: Table, name: str, flag: str) -> str:
    if len(matches := ColumnMatcher(name).match_columns(table.columns, name)) != 1:
        raise InvalidInputError(
            f"{table.source} has no column {name!r} for {flag}. Its columns are {format_columns(table.columns)}."
        )
    return matches[0]


@dataclass(frozen=True)
class SummaryColumns:
    prediction: str | None
    aspects: list[str]
    groups: list[str]
    date: str | None
    label: str | None

    @classmethod
    def from_table(cls, table: Table, arguments: SummaryArguments) -> Self:
        aspects, prediction = find_aspect_columns(table.columns), arguments.prediction_column
        if prediction is None and "prediction_2" in table.columns:
            raise InvalidInputError(f"{table.source} has several predictions. Name one with --prediction_column.")
        if prediction is not None:
            prediction = _select_column(table, prediction, "--prediction_column")
        elif matches := ColumnMatcher("prediction").match_columns(table.columns):
            prediction = matches[0]
        elif not aspects:
            raise InvalidInputError(
                f"{table.source} has no column 'prediction'. Give the output of `sentiheads predict`, or name a "
                "column with --prediction_column."
            )
        labels = LABEL_COLUMN.match_columns(
            [name for name in table.columns if name != prediction and name.lower() != "score"]
        )
        labels = [name for name in labels if not name.startswith(("expected_rating", "probability_", "aspect_"))]
        if arguments.label_column is not None:
            labels = [_select_column(table, arguments.label_column, "--label_column")]
        return cls(
            prediction,
            aspects,
            list(dict.fromkeys(_select_column(table, name, "--group_by") for name in arguments.group_by or ())),
            arguments.date_column and _select_column(table, arguments.date_column, "--date_column"),
            labels[0] if len(labels) == 1 and prediction else None,
        )

    @property
    def measures(self) -> list[str]:
        return [*filter(None, [self.prediction]), *self.aspects]


def parse_prediction(cell: object) -> tuple[str, ...] | None:
    return _parse_text_labels(cell) if isinstance(cell, str) else parse_labels(cell)


@dataclass
class PredictionCounts:
    cells: dict[Cell, CellCounts] = field(default_factory=lambda: defaultdict(CellCounts))
    row_count: int = 0
    undated_row_count: int = 0
    invalid_date_count: int = 0
    first_date_error: str = ""
    unsupported_language_count: int = 0
    is_multi_label: bool = False
    rating_sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # of `expected_rating`, by class
    label_names: set[str] = field(default_factory=set)


class _RowCounter:
    def __init__(
        self,
        table: Table,
        columns: SummaryColumns,
        arguments: SummaryArguments,
        record: TrainingRecord,
        text_column: str | None,
    ) -> None:
        self.columns, self.record, self.text_column = columns, record, text_column
        self.counts, self.measures, self.unit = PredictionCounts(), columns.measures, table.unit
        self.format_period = PERIOD_FORMATS[arguments.period]
        self.dates = DateReader(
            lambda: (row.get(columns.date or "") for row in table.iter_rows()),
            arguments.date_order,
            needs_day=arguments.period in ("day", "week"),
        )
        self.group_names: dict[str, dict[str, str]] = {column: {} for column in columns.groups}  # the first spellings

    def _iter_groups(self, row: Row) -> Iterator[tuple[str, str]]:
        yield "", ""
        for column, names in self.group_names.items():
            cell = row.get(column)
            name = get_optional_text(
                {column: int(cell)} if isinstance(cell, float) and cell.is_integer() else row, column
            )
            name = names.setdefault(_get_group_key(name or BLANK_GROUP), name or BLANK_GROUP)
            if len(names) > MAX_GROUPS:
                raise InvalidInputError(f"--group_by {column} has more than {MAX_GROUPS:,} different values.")
            yield column, name

    def _read_label(self, row: Row) -> str | None:
        """A row that the model trained on would hide its errors, so it counts as unlabeled."""
        if self.columns.label is None or len(self.counts.label_names) > MAX_CLASSES:
            return None
        cell = row.get(self.columns.label)
        if isinstance(cell, dict) or len(labels := parse_prediction(cell) or ()) != 1:
            return None
        text = self.record.trained_hashes and get_optional_text(row, self.text_column)
        if text and self.record.contains_key(get_deduplication_key(text)):
            return None
        self.counts.label_names.add(labels[0])
        return labels[0]

    def add_row(self, number: int, row: Row) -> None:
        counts, periods = self.counts, [""]
        counts.row_count += 1
        counts.unsupported_language_count += row.get("unsupported_language") in (True, "True", "TRUE")
        if self.columns.date is not None:
            try:
                day = self.dates.parse_date(row.get(self.columns.date))
                periods += [] if day is None else [self.format_period(day)]
                counts.undated_row_count += day is None
            except NotADateError as error:
                counts.invalid_date_count += 1
                counts.first_date_error = counts.first_date_error or f"{self.unit} {number:,}: {error}"
        groups = list(self._iter_groups(row))
        for measure in self.measures:
            if (classes := parse_prediction(row.get(measure))) is None:
                continue
            label = None
            if measure == self.columns.prediction:
                counts.is_multi_label |= len(classes) != 1
                if len(classes) == 1:
                    label = self._read_label(row)
                    with suppress(KeyError, TypeError, ValueError):
                        counts.rating_sums[classes[0]] += float(row["expected_rating"])
            for column, group in groups:
                for period in periods:
                    cell = counts.cells[Cell(measure, column, group, period)]
                    cell.row_count += 1
                    for name in classes:
                        cell.predictions[name] += 1
                    if label is not None:
                        cell.labeled[label, classes[0]] += 1
            if len(counts.cells[Cell(measure)].predictions) > MAX_CLASSES:
                raise InvalidInputError(f"Column {measure!r} has more than {MAX_CLASSES} classes.")
        if len(counts.cells) > MAX_CELLS:
            raise InvalidInputError(
                f"The summary would have more than {MAX_CELLS:,} combinations of group, period and aspect. "
                "Give a longer --period, or fewer columns for --group_by."
            )


def _validate_date_count(table: Table, counts: PredictionCounts) -> None:
    if counts.invalid_date_count > MAX_INVALID_DATE_SHARE * (counts.row_count - counts.undated_row_count):
        raise InvalidInputError(
            f"{table.source}, {counts.first_date_error} That is so for {counts.invalid_date_count:,} of the first "
            f"{counts.row_count:,} rows. Correct them, or name another --date_column."
        )


def count_predictions(
    table: Table, columns: SummaryColumns, arguments: SummaryArguments, record: TrainingRecord, text_column: str | None
) -> PredictionCounts:
    counter = _RowCounter(table, columns, arguments, record, text_column)
    for number, row in table.iter_numbered_rows():
        try:
            counter.add_row(number, row)
        except InvalidInputError as error:
            raise InvalidInputError(f"{table.format_location(number)}: {error}") from None
        if counter.counts.row_count % DATE_CHECK_ROW_COUNT == 0:
            _validate_date_count(table, counter.counts)
    _validate_date_count(table, counter.counts)
    if not counter.counts.cells:
        raise InvalidInputError(f"{table.source} has no row with a prediction.")
    counter.counts.cells = dict(counter.counts.cells)
    return counter.counts
