"""Turns a grid of cells, from a delimited file or a workbook, into a table: finds its header, and checks its rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from ..arguments import ReadArguments
from ..configuration.errors import InvalidInputError
from .columns import LABEL_COLUMN, SAMPLE_ROW_COUNT, TEXT_COLUMN, format_columns, is_name_like, split_name
from .table import Row, Table, is_blank, make_unique_names
from .writers import has_escaped_formulas, unescape_formula

MAX_TITLE_ROWS = 10

Cells = Sequence[Any]
CellGrid = Callable[[], Iterator[tuple[int, Cells]]]  # each row's line number and cells


class HeaderScore(NamedTuple):
    """The evidence that a row is the header, strongest first."""

    has_text_column: bool
    is_certain: bool  # it has the requested column, `text`, or exact names of both a text and a label column
    is_tabular: bool  # it has several cells, and so do most rows below it
    has_exact_name: bool


def get_filled_width(cells: Cells) -> int:
    """The number of cells up to the last one that is not blank."""
    width = len(cells)
    while width and is_blank(cells[width - 1]):
        width -= 1
    return width


def sample_grid(grid: CellGrid) -> list[tuple[int, Cells]]:
    return list(islice(((line, cells) for line, cells in grid() if get_filled_width(cells)), SAMPLE_ROW_COUNT))


def _get_names(cells: Cells) -> list[str]:
    return [str(cell).strip() for cell in cells if not is_blank(cell)]


def _has_text_and_label_names(names: list[str]) -> bool:
    return all(any(map(matcher.is_exact_name, names)) for matcher in (TEXT_COLUMN, LABEL_COLUMN))


def score_header(rows: Sequence[Cells], index: int, text_column: str | None) -> HeaderScore:
    names, below = _get_names(rows[index]), rows[index + 1 :]
    matches = TEXT_COLUMN.match_columns(names, text_column)
    is_named = any(text_column or split_name(name) == ["text"] for name in matches)
    return HeaderScore(
        has_text_column=bool(matches),
        is_certain=is_named or _has_text_and_label_names(names),
        is_tabular=len(names) > 1 and 2 * sum(get_filled_width(cells) > 1 for cells in below) >= len(below),
        has_exact_name=is_named or any(map(TEXT_COLUMN.is_exact_name, matches)),
    )


def find_header(rows: Sequence[Cells], text_column: str | None) -> tuple[int, HeaderScore]:
    """The header's index among a file's first non-blank rows. The rows above it are a title."""
    scores: dict[int, HeaderScore] = {}
    for index, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        score = score_header(rows, index, text_column)
        is_widest = all(get_filled_width(above) < get_filled_width(cells) for above in rows[:index])
        if is_widest or (
            score.is_certain and all(map(is_name_like, _get_names(cells))) and not _has_recurring_cell(rows, index)
        ):
            scores[index] = score
            if score.has_exact_name and (score.is_tabular or (score.is_certain and len(_get_names(cells)) > 1)):
                break
    return max(scores.items(), key=lambda item: item[1])


def _has_recurring_cell(rows: Sequence[Cells], index: int) -> bool:
    """Whether a cell of the row is also a value further down its column, as a label is and a column name is not."""
    return any(
        cell == value and not is_blank(cell)
        for other in rows[index + 1 :]
        if _normalize_header(other) != _normalize_header(rows[index])
        for cell, value in zip(rows[index], other, strict=False)
    )


def _validate_header(source: str, sample: list[tuple[int, Cells]], index: int, score: HeaderScore) -> None:
    """A row that only ends in a word such as "content" may also be data, or a title."""
    rows, line = [cells for _, cells in sample], sample[index][0]
    if score.has_exact_name or not score.has_text_column:
        return
    if _has_recurring_cell(rows, index) and len(rows[index]) > 1:
        raise InvalidInputError(
            f"{source}, line {line:,} may be a header or data. If it is data, name the columns with --column_names. "
            "Otherwise give --text_column."
        )
    if LABEL_COLUMN.match_columns(_get_names(rows[index])):
        return
    for later in range(index + 1, min(len(rows), MAX_TITLE_ROWS + 1)):
        is_candidate = score_header(rows, later, None).has_exact_name and not _has_recurring_cell(rows, later)
        if is_candidate and all(map(is_name_like, _get_names(rows[later]))):
            raise InvalidInputError(
                f"{source}: line {line:,} or line {sample[later][0]:,} may be the header. Give --text_column."
            )


def _normalize_header(cells: Cells) -> tuple[str, ...]:
    return tuple("" if cell is None else str(cell).strip().casefold() for cell in cells[: get_filled_width(cells)])


def build_grid_table(source: str, grid: CellGrid, arguments: ReadArguments) -> Table:
    sample = sample_grid(grid)
    if not sample:
        raise InvalidInputError(f"{source} is empty.")
    header: Cells
    if arguments.column_names:
        header, header_line, titles = arguments.column_names, 0, []
        if (cell_count := max(len(cells) for _, cells in sample)) < len(header):
            raise InvalidInputError(f"--column_names has {len(header)} names, but {source} has {cell_count} columns.")
    else:
        index, score = find_header([cells for _, cells in sample], arguments.text_column)
        _validate_header(source, sample, index, score)
        (header_line, header), titles = sample[index], [cells for _, cells in sample[:index]]
        header = header[: max(get_filled_width(cells) for _, cells in sample[index:])]
    columns, normalized_header = make_unique_names(header), _normalize_header(header)
    width, is_escaped = len(columns), has_escaped_formulas(columns)
    if is_escaped:
        columns = list(map(unescape_formula, columns))
    # Concatenated files repeat their title and header. In a single column, those could be texts.
    repeated_rows = {normalized_header, *map(_normalize_header, titles)} if width > 1 else set()
    header_words = {*chain(*repeated_rows), *TEXT_COLUMN.suffixes, *LABEL_COLUMN.suffixes} - {""}
    # After an unquoted separator, the last cell spills into a column that is otherwise empty.
    last_cells = [cells[-1] for line, cells in sample if line > header_line and len(cells) == width]
    has_spare_column = 2 * sum(map(is_blank, last_cells)) > len(sample)

    def iter_numbered_rows() -> Iterator[tuple[int, Row]]:
        for line, cells in grid():
            filled_width = get_filled_width(cells)
            if line <= header_line or not (filled_width or (width == 1 and cells == [""])):
                continue
            if width > 1 and str(cells[filled_width - 1]).strip().casefold() in header_words:
                normalized = _normalize_header(cells)
                if normalized in repeated_rows:
                    continue
                if sorted(normalized) == sorted(normalized_header) or _is_other_header(cells):
                    raise InvalidInputError(
                        f"{source}, line {line:,} is a header that differs from {format_columns(columns)}. Give all "
                        "parts of the file the same columns in the same order, and delete that line."
                    )
            if filled_width > width or (has_spare_column and len(cells) > filled_width == width):
                raise InvalidInputError(
                    f"{source}, line {line:,} has {len(cells)} cells, but the header has {width}. "
                    "Name every column, and put quotes around a text that contains the separator."
                )
            cells = list(map(unescape_formula, cells)) if is_escaped else cells
            yield line, dict(zip(columns, chain(cells, repeat(None)), strict=False))

    return Table(source, columns, iter_numbered_rows, "line", supported_arguments=frozenset({"column_names"}))


def _is_other_header(cells: Cells) -> bool:
    names = _get_names(cells)
    return all(map(is_name_like, names)) and _has_text_and_label_names(names)
