"""Streams a file's rows, each with its prediction, into another file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..arguments import ReadArguments
from ..data.columns import InputColumns
from ..data.readers import DataSource, open_table
from ..data.table import Row, Table
from ..data.writers import ASPECT_PREFIX, OutputSchema, write_rows
from .aspects import NOT_MENTIONED
from .checkpoints import ModelInfo
from .classifier import Classifier
from .prediction_columns import PredictionColumns


@dataclass(frozen=True)
class PredictionSummary:
    output: Path
    text_column: str
    added_columns: list[str]
    class_counts: dict[str, int]
    empty_row_count: int  # rows with no text or no aspect, and so no prediction
    review_count: int | None  # rows marked `needs_review`, if `max_error` was given
    unsupported_language_count: int
    row_count: int
    aspect_counts: dict[str, dict[str, int]]  # for each of `aspects`, by class and `not_mentioned`


@dataclass(frozen=True)
class PredictionInput:
    table: Table
    columns: InputColumns
    schema: OutputSchema
    row_count: int
    text_count: int

    @classmethod
    def scan(cls, source: DataSource, info: ModelInfo, arguments: ReadArguments, has_aspects: bool) -> Self:
        """A first pass, which finds any invalid row before the model is loaded."""
        table = open_table(source, arguments)
        columns = InputColumns.from_table(table, info.resolve_input_columns(table, arguments, has_aspects))
        schema, row_count, text_count = OutputSchema.from_table(table), 0, 0
        for row, inputs in columns.iter_inputs(table):
            schema.update_types(row)
            row_count += 1
            text_count += inputs is not None
        return cls(table, columns, schema, row_count, text_count)

    def iter_inputs(self) -> Iterator[tuple[Row, dict[str, str] | None]]:
        return self.columns.iter_inputs(self.table)

    def iter_predictions(self, classifier: Classifier, columns: PredictionColumns) -> Iterator[tuple[Row, Row]]:
        return classifier.iter_predictions(self.iter_inputs(), columns, self.text_count)


def write_predictions(
    output: Path, data: PredictionInput, columns: PredictionColumns, predictions: Iterable[tuple[Row, Row]]
) -> PredictionSummary:
    schema = replace(
        data.schema, columns=[*data.schema.columns, *columns.types], known_types=data.schema.known_types | columns.types
    )
    aspect_columns = {aspect.name: ASPECT_PREFIX + aspect.name for aspect in columns.aspects}
    counted_names = ["prediction", "needs_review", "unsupported_language", *aspect_columns.values()]
    counts = {name: Counter[object]() for name in counted_names}
    counted_columns = {columns.names[name]: counts[name] for name in counts.keys() & columns.names}

    def iter_rows() -> Iterator[Row]:
        for row, prediction in predictions:
            for column, counter in counted_columns.items():
                counter.update(cell if isinstance(cell := prediction[column], list) else [cell])
            yield row | prediction

    write_rows(output, schema, iter_rows())
    classes = columns.task.classes
    return PredictionSummary(
        output,
        data.columns.text,
        list(columns.types),
        {name: counts["prediction"][name] for name in classes if columns.classifies_texts},
        data.row_count - data.text_count,
        None if columns.threshold is None else counts["needs_review"][True],
        counts["unsupported_language"][True],
        data.row_count,
        {
            aspect: {name: counts[column][name] for name in [*classes, NOT_MENTIONED]}
            for aspect, column in aspect_columns.items()
        },
    )
