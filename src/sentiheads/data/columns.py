"""Selects the text, label, domain and aspect columns of a table by their names."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from ..arguments import ReadArguments
from ..configuration.errors import InvalidInputError
from .table import Row, Table, is_blank

MAX_NAME_WORDS = 3
SAMPLE_ROW_COUNT = 100

_NON_TEXT_PATTERN = re.compile(r"[-+\d\s.,:/%TZe$€£]*|true|false|yes|no|y|n|na|n/a|nan|null", re.IGNORECASE)


def split_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_name_like(cell: str) -> bool:
    words = split_name(cell[:200])
    return 0 < len(words) <= MAX_NAME_WORDS and not words[0].isdigit()


def format_columns(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:40]) for column in columns)


@dataclass(frozen=True)
class ColumnMatcher:
    name: str  # a column with exactly this name has priority
    suffixes: tuple[str, ...] = ()  # these also match as the last word, as in "Customer Review"
    aliases: tuple[str, ...] = ()

    def is_exact_name(self, column: str) -> bool:
        return "".join(split_name(column[:200])) in (self.name, *self.suffixes, *self.aliases)

    def match_columns(self, columns: Sequence[str], requested: str | None = None) -> list[str]:
        if requested is not None and requested in columns:
            return [requested]
        words = {column: split_name(column[:200]) for column in columns}
        expected_name = "".join(split_name(requested or self.name))
        if (named := [column for column in columns if "".join(words[column]) == expected_name]) or requested:
            return named
        return [
            column
            for column in columns
            if is_name_like(column) and (words[column][-1] in self.suffixes or self.is_exact_name(column))
        ]

    def select_column(self, table: Table, requested: str | None, excluded: Collection[str] = ()) -> str:
        matches = [column for column in self.match_columns(table.columns, requested) if column not in excluded]
        if matches and not requested and f"{matches[0]}.1" in table.columns:
            matches.append(f"{matches[0]}.1")
        if len(matches) == 1:
            return matches[0]
        advice = [] if self.name != "text" and len(table.columns) == 1 else [f"Name one with --{self.name}_column."]
        if matches:
            problem = f"more than one possible {self.name} column: {format_columns(matches)}"
        else:
            problem = f"no column named {requested!r}" if requested else f"no obvious {self.name} column"
            if "column_names" in table.supported_arguments:
                advice.append("If the file has no header row, name all its columns with --column_names.")
        raise InvalidInputError(
            " ".join([f"{table.source} has {problem}. Its columns are {format_columns(table.columns)}.", *advice])
        )


_TEXT_WORDS = ("text", "review", "tweet", "comment", "content", "message", "sentence")
TEXT_COLUMN = ColumnMatcher(
    "text",
    suffixes=(*_TEXT_WORDS, *(f"{word}s" for word in _TEXT_WORDS), "body", "feedback"),
    aliases=("reviewtext", "description", "ticket"),
)
LABEL_COLUMN = ColumnMatcher(
    "label",
    suffixes=("label", "sentiment", "rating", "stars", "polarity"),
    aliases=("labels", "class", "category", "cats", "target", "score", "star", "overall"),
)
EMOTION_COLUMN = ColumnMatcher("emotion", ("emotion", "label"), ("emotions", "labels", "class", "feeling"))
DOMAIN_COLUMN = ColumnMatcher("domain")
ASPECT_COLUMN = ColumnMatcher("aspect")


def _find_non_text_columns(table: Table) -> list[str]:
    """Columns whose name suggests text, but whose values are numbers, dates or flags, such as `total_reviews`."""
    candidates = [column for column in TEXT_COLUMN.match_columns(table.columns) if split_name(column) != ["text"]]
    sample = list(islice(table.iter_rows(), SAMPLE_ROW_COUNT)) if candidates else []
    cells = {column: [row[column] for row in sample if not is_blank(row.get(column))] for column in candidates}
    return [
        column
        for column, values in cells.items()
        if values and all(_NON_TEXT_PATTERN.fullmatch(str(value).strip()) for value in values)
    ]


def get_optional_text(row: Row, column: str | None) -> str | None:
    return None if column is None or is_blank(cell := row.get(column)) else " ".join(str(cell).split())


@dataclass(frozen=True)
class InputColumns:
    """The columns that a model may read."""

    text: str
    domain: str | None
    aspect: str | None

    @classmethod
    def from_table(cls, table: Table, arguments: ReadArguments) -> Self:
        excluded = [] if arguments.text_column else _find_non_text_columns(table)
        return cls(
            TEXT_COLUMN.select_column(table, arguments.text_column, excluded),
            arguments.domain_column and DOMAIN_COLUMN.select_column(table, arguments.domain_column),
            arguments.aspect_column and ASPECT_COLUMN.select_column(table, arguments.aspect_column),
        )

    @property
    def by_role(self) -> dict[str, str]:
        return {role: column for role, column in vars(self).items() if column}

    def get_variables(self, row: Row) -> dict[str, str]:
        """The row's values for the template's placeholders."""
        columns = {"domain": self.domain, "aspect": self.aspect}
        return {name: value for name, column in columns.items() if (value := get_optional_text(row, column))}

    def iter_inputs(self, table: Table) -> Iterator[tuple[Row, dict[str, str] | None]]:
        """Each row with the model's input, or with None if it lacks its text or its aspect."""
        for _, row, text in table.iter_texts(self.text):
            variables = self.get_variables(row)
            yield (
                row,
                None if text is None or (self.aspect and "aspect" not in variables) else {"text": text, **variables},
            )
