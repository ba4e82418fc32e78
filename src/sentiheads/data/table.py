"""The result of every reader: named columns, and rows that can be streamed more than once."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, zip_longest
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ..configuration.errors import InvalidInputError
from ..tokenization.preprocessing import validate_text_size

Row = dict[str, Any]
NumberedRows = Callable[[], Iterator[tuple[int, Row]]]

DECOMPRESSORS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_blank(cell: object) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())  # NaN differs from itself


def make_unique_names(header: Iterable[object]) -> list[str]:
    """The header's names. A missing or repeated one is generated, so that no column is lost."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, start=1):
        name = f"column_{position}" if is_blank(cell) else str(cell).strip()
        candidates = (f"{name}.{repeat}" if repeat else name for repeat in count())
        names[next(candidate for candidate in candidates if candidate not in names)] = None
    return list(names)


def get_unused_name(name: str, columns: Iterable[str]) -> str:
    used_names = {column.casefold() for column in columns}
    candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(candidate for candidate in candidates if candidate.casefold() not in used_names)


@dataclass(frozen=True)
class Table:
    source: str  # for messages
    columns: list[str]
    iter_numbered_rows: NumberedRows
    unit: str = "row"  # what the numbers count, for messages
    schema: pa.Schema | None = None  # where the format has types of its own
    supported_arguments: frozenset[str] = frozenset()  # the format-specific fields of `ReadArguments` that apply

    def iter_rows(self) -> Iterator[Row]:
        return (row for _, row in self.iter_numbered_rows())

    def format_location(self, number: int) -> str:
        return f"{self.source}, {self.unit} {number:,}"

    def iter_texts(self, column: str) -> Iterator[tuple[int, Row, str | None]]:
        """Each row's number, its cells, and its text or None."""
        for number, row in self.iter_numbered_rows():
            cell = row.get(column)
            try:
                if isinstance(cell, list | dict | bytes):
                    raise InvalidInputError(f"Column {column!r} holds {cell!r:.60}, which is not a text.")
                text = None if is_blank(cell) else str(cell)
                validate_text_size(text or "")
            except InvalidInputError as error:
                raise InvalidInputError(f"{self.format_location(number)}: {error}") from None
            yield number, row, text


def _open_text(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    return DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding, errors=errors, newline="")


def _find_undecodable_line(path: Path, encoding: str) -> int:
    """The decoder works on blocks, so its error has no line. The two lenient error handlers differ on that line."""
    with (
        suppress(UnicodeError),
        _open_text(path, encoding, "replace") as one,
        _open_text(path, encoding, "ignore") as other,
    ):
        return next(
            number for number, (first, second) in enumerate(zip_longest(one, other), start=1) if first != second
        )
    return 1


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """A text file's lines with their endings. Concatenated files have a byte-order mark at the start of each part."""
    try:
        with _open_text(path, encoding) as file:
            first_line = file.readline()
            if 3 * first_line.count("\0") >= len(first_line.rstrip("\r\n")) > 1:
                raise InvalidInputError(f"{path}, line 1 is full of NUL bytes, as UTF-16 is. Give --encoding utf-16.")
            yield from (line.removeprefix("\ufeff") for line in chain([first_line], file))
    except LookupError:
        raise InvalidInputError(f"--encoding {encoding!r} is not a known encoding. Try cp1252 or utf-16.") from None
    except UnicodeError:
        raise InvalidInputError(
            f"{path}, line {_find_undecodable_line(path, encoding):,} is not valid {encoding}. Correct that line, or "
            "name the file's encoding with --encoding, such as cp1252, utf-16 or utf-16-le."
        ) from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InvalidInputError(f"Cannot read {path}: {error}") from None
