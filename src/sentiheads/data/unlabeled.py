"""Samples the texts that an export or a student is fitted to. They need no labels."""

import random
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..arguments import ReadArguments
from .columns import InputColumns
from .splits import Example, get_deduplication_key
from .table import Table

Inputs = list[dict[str, str]]


class TextSample(NamedTuple):
    inputs_by_text: list[Inputs]  # a text has an input for each of its aspects

    def select_inputs(self, start: int = 0, end: int | None = None) -> Inputs:
        """The inputs of a range of the texts, so that no text is in two ranges."""
        return [row for inputs in self.inputs_by_text[start:end] for row in inputs]

    @property
    def text_count(self) -> int:
        return len(self.inputs_by_text)


def sample_distinct_texts(
    table: Table, arguments: ReadArguments, excluded_rows: Iterable[Example], max_count: int, seed: int = 0
) -> TextSample:
    """In a seeded order that does not depend on the table's."""
    distinct = defaultdict[str, dict[str | None, dict[str, str]]](dict)
    for _, inputs in InputColumns.from_table(table, arguments).iter_inputs(table):
        if inputs is not None:
            distinct[get_deduplication_key(inputs["text"])][inputs.get("aspect")] = inputs
    keys = sorted(distinct.keys() - {row.key for row in excluded_rows})
    sample = random.Random(seed).sample(keys, max(0, min(len(keys), max_count)))
    return TextSample([list(distinct[key].values()) for key in sample])
