"""Reads CSV, TSV, fastText and plain text files."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from ..arguments import ReadArguments
from ..configuration.errors import InvalidInputError
from ..tokenization.preprocessing import MAX_TEXT_CHARACTERS
from .columns import SAMPLE_ROW_COUNT, is_name_like
from .grids import build_grid_table, find_header, get_filled_width, score_header
from .table import Row, Table, read_lines

DELIMITERS = (",", ";", "\t", "|")
NO_DELIMITER = "\x1f"  # for a file of one column, whose commas are all part of the texts
MAX_SAMPLE_LINE_CHARACTERS = 50_000

_FASTTEXT_LABEL_PATTERN = re.compile(r"(?:^|\s+)__label__(\S+)")


def _read_sample_lines(path: Path, encoding: str) -> list[str]:
    lines = islice(filter(str.strip, read_lines(path, encoding)), SAMPLE_ROW_COUNT)
    return [line[:MAX_SAMPLE_LINE_CHARACTERS].rstrip("\r\n") for line in lines]


def _split_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = (next(csv.reader([line], delimiter=delimiter)) for line in lines)
    return [cells for cells in rows if get_filled_width(cells)]


def _find_delimiter(lines: list[str], arguments: ReadArguments) -> tuple[str, list[str]]:
    """The delimiter that gives the best header, or the most rows that fit `column_names`, and the first row."""
    candidates: list[tuple[tuple[int, ...], str, list[str]]] = [((), NO_DELIMITER, [])]
    for delimiter in DELIMITERS:
        if not (rows := _split_lines(lines, delimiter)):
            continue
        if names := arguments.column_names:
            # Texts may all have one comma, but hardly all one tab.
            score = sum(len(cells) == len(names) for cells in rows), delimiter == "\t", len(rows[0])
            candidates.append((score, delimiter, rows[0] if len(names) > 1 else []))
        else:
            index, header_score = find_header(rows, arguments.text_column)
            width = len(rows[index])
            is_regular = width > 1 and all(len(cells) == width for cells in rows[index:])
            # Below a certain header, a text may contain "text" between two other delimiters.
            position = -index if header_score.is_certain else 0
            candidates.append(
                ((*header_score[:2], position, *header_score[2:], is_regular, width), delimiter, rows[index])
            )
    _, delimiter, header = max(candidates, key=lambda candidate: candidate[0])
    return (delimiter if len(header) > 1 or len(arguments.column_names or ()) > 1 else NO_DELIMITER), header


def _get_shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell.rstrip("\r\n"))


def _has_swallowed_rows(lines: list[str], cells: list[str], delimiter: str, sample_lines: list[str]) -> bool:
    """
    Whether a quoted cell that spans `lines` is several rows between two stray quotes.

    It is if each line has a full row of cells, and another column has that column's usual values on them.
    """
    quoted_index = next(index for index, cell in enumerate(cells) if "\n" in cell or "\r" in cell)
    rows = [line.split(delimiter) for line in lines if line.strip()]
    if len(rows) < 2 or any(len(row) < len(cells) for row in rows):
        return False
    own_lines = {line.rstrip("\r\n") for line in lines}
    other_lines = (line for line in sample_lines[1:] if line not in own_lines and '"' not in line)
    other_rows = [row for line in other_lines if len(row := line.split(delimiter)) >= len(cells)]
    for index in (*range(quoted_index), *range(quoted_index + 1 - len(cells), 0)):
        shapes = {_get_shape(row[index]) for row in (cells, *other_rows)} - {""}
        # One of the lines holds the record's own cell.
        match_count = sum(_get_shape(row[index]) in shapes and '"' not in row[index] for row in rows) - 1
        if match_count >= (1 if delimiter == "\t" else (len(rows) - 1) / 2):
            return True
    return False


def _iter_records(
    path: Path, encoding: str, delimiter: str, skips_spaces: bool, sample_lines: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """
    Each record's line number and cells.

    Tab-separated and one-column files need no quoting, so a line of theirs with a stray quote is read as it stands.
    """
    csv.field_size_limit(MAX_TEXT_CHARACTERS)
    unread, pending, record_lines = read_lines(path, encoding), deque[str](), list[str]()

    def iter_lines() -> Iterator[str]:
        while (line := pending.popleft() if pending else next(unread, None)) is not None:
            record_lines.append(line)
            yield line

    line_number = 1
    while True:
        try:
            for cells in csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=skips_spaces, strict=True):
                if len(record_lines) > 1 and _has_swallowed_rows(record_lines, cells, delimiter, sample_lines):
                    cause = (
                        f"a quote runs to line {line_number + len(record_lines) - 1:,}, across what look like rows. "
                        "Delete it if it is stray, or else put quotes around every cell of that row"
                    )
                    break
                yield line_number, cells
                line_number += len(record_lines)
                record_lines.clear()
            else:
                return
        except csv.Error as error:
            cause = (
                f"a cell is over the limit of {MAX_TEXT_CHARACTERS:,} characters, or a quote is never closed"
                if "field limit" in str(error)
                else 'a quote is not closed, or stands inside a quoted cell without being doubled ("")'
            )
        if delimiter not in ("\t", NO_DELIMITER):
            raise InvalidInputError(f"{path}, line {line_number:,}: {cause}.")
        yield line_number, record_lines[0].rstrip("\r\n").split(delimiter)
        line_number += 1
        pending.extendleft(reversed(record_lines[1:]))
        record_lines.clear()


def read_delimited(path: Path, arguments: ReadArguments) -> Table:
    lines = _read_sample_lines(path, arguments.encoding)
    delimiter, header = _find_delimiter(lines, arguments)
    # A typed file may have a space after every delimiter. If the header has none, spaces belong to the texts.
    skips_spaces = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    grid = partial(_iter_records, path, arguments.encoding, delimiter, skips_spaces, lines)
    return build_grid_table(str(path), grid, arguments)


def _parse_fasttext_line(line: str) -> Row:
    labels = _FASTTEXT_LABEL_PATTERN.findall(line)
    return {
        "text": _FASTTEXT_LABEL_PATTERN.sub("", line).strip(),
        "label": labels[0] if len(labels) == 1 else labels or None,
    }


def read_text_file(path: Path, arguments: ReadArguments) -> Table:
    """A `.txt` file has fastText lines, delimited columns, or one text on each line."""
    lines, names = _read_sample_lines(path, arguments.encoding), arguments.column_names or []
    is_fasttext = not names and 2 * sum(bool(_FASTTEXT_LABEL_PATTERN.search(line)) for line in lines) > len(lines)
    if not is_fasttext and len(names) != 1 and lines:
        delimiter, header = _find_delimiter(lines, arguments)
        has_tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
        score = score_header([header], 0, arguments.text_column)
        is_header = delimiter != NO_DELIMITER and score.has_exact_name and all(map(is_name_like, filter(None, header)))
        if names or has_tabs or (is_header and header in _split_lines(lines[:1], delimiter)):
            return read_delimited(path, arguments)
    columns = ["text", "label"] if is_fasttext else names or ["text"]

    def iter_numbered_rows() -> Iterator[tuple[int, Row]]:
        for number, line in enumerate(read_lines(path, arguments.encoding), start=1):
            if line.strip() if is_fasttext else line:
                yield number, _parse_fasttext_line(line) if is_fasttext else {columns[0]: line.rstrip("\r\n")}

    return Table(str(path), columns, iter_numbered_rows, "line", supported_arguments=frozenset({"column_names"}))
