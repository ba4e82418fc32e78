"""Reads and validates labeled data, for training, evaluation, augmentation and export alike."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import datasets
import pyarrow as pa

from ..arguments import LabelArguments, ReadArguments
from ..configuration.errors import InvalidInputError
from .columns import EMOTION_COLUMN, LABEL_COLUMN, ColumnMatcher, InputColumns, get_optional_text
from .labels import (
    LIST_SEPARATORS,
    LabelCodes,
    convert_stars_to_polarity,
    find_classes,
    find_combined_label,
    get_class_ids,
    get_label_key,
    parse_class_names,
    parse_labels,
    resolve_label_codes,
    validate_labels,
)
from .splits import Example
from .table import Table
from .writers import MODEL_SAMPLING, SAMPLING_COLUMN

# Together, these columns mark the rows that `sentiheads augment` wrote.
KIND_COLUMN, SOURCE_COLUMN = "augmentation", "source_text"
MAX_RARE_LABEL_COUNT = 2

_CODE_PAIR_PATTERN = re.compile(r"\d+,(?!(0+|[27]?50*)$)\d+")  # as opposed to a rating with a decimal comma

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabeledRow:
    text: str
    labels: tuple[str, ...]  # exactly one, unless the data is multi-label
    variables: dict[str, str]
    source_text: str | None
    label_cell: object  # the label as the file has it
    table: Table
    row_number: int  # in that table
    is_model_sampled: bool

    @property
    def label(self) -> str:
        return self.labels[0]


@dataclass
class LabeledSplit:
    source: str = ""
    columns: list[str] = field(default_factory=list)  # of the text, the label, and any domain and aspect
    rows: list[LabeledRow] = field(default_factory=list)
    skipped_row_counts: Counter[str] = field(default_factory=Counter)  # by reason
    dropped_labels: set[str] = field(default_factory=set)
    declared_codes: LabelCodes = field(default_factory=dict)
    is_multi_label: bool = False
    tables: Sequence[Table] = ()

    @property
    def labels(self) -> list[str]:
        return [label for row in self.rows for label in row.labels]

    def rename_labels(self, rename: Callable[[str], str]) -> None:
        names = {label: rename(label) for label in set(self.labels)}
        self.rows = [
            replace(row, labels=tuple(dict.fromkeys(names[label] for label in row.labels))) for row in self.rows
        ]

    def format_summary(self) -> str:
        reasons = "".join(f"; skipped {count:,} with {reason}" for reason, count in self.skipped_row_counts.items())
        return f"{self.source}: {len(self.rows):,} rows{reasons}."

    def to_examples(self, classes: Sequence[str], advice: str = "") -> list[Example]:
        class_ids = get_class_ids(self.labels, classes, self.source, advice)
        counts, remaining_ids, examples = Counter(class_ids), iter(class_ids), []
        for index, row in enumerate(self.rows):
            ids = tuple(sorted(islice(remaining_ids, len(row.labels))))
            rarest_id = min(ids, key=counts.__getitem__, default=len(classes))
            label_set = ids if self.is_multi_label else None
            examples.append(
                Example(
                    row.text,
                    rarest_id,
                    row.variables,
                    row.source_text,
                    index,
                    label_set=label_set,
                    is_model_sampled=row.is_model_sampled,
                )
            )
        return examples


@dataclass(frozen=True)
class LabeledData:
    splits: dict[str, LabeledSplit]
    classes: list[str]  # of the first split
    label_codes: LabelCodes


def _get_declared_codes(table: Table, column: str, arguments: LabelArguments) -> LabelCodes | None:
    """The class names that `datasets` stores with a column of numbers, in which -1 means unlabeled."""
    if table.schema is None:
        return None
    data_type = table.schema.field(column).type
    if not pa.types.is_integer(data_type.value_type if pa.types.is_list(data_type) else data_type):
        return None
    schema = pa.schema([table.schema.field(column)], table.schema.metadata)  # `datasets` rejects some other types
    feature = datasets.Features.from_arrow_schema(schema)[column]
    if not isinstance(feature := getattr(feature, "feature", feature), datasets.ClassLabel):
        return None
    names, (new_names, pairs) = list(map(str, feature.names)), parse_class_names(arguments.class_names or ())
    declared_keys = set(map(get_label_key, names))
    if (
        new_names
        and not arguments.fold_stars
        and declared_keys.isdisjoint(pairs or ())
        and not set(map(get_label_key, new_names)) <= declared_keys
    ):
        names = new_names if pairs is None and len(new_names) == len(names) else list(map(str, range(len(names))))
    return {str(code): name for code, name in enumerate(names)}


def _validate_rare_labels(table: Table, label_column: str, rows: list[LabeledRow], locations: list[int]) -> None:
    """An unquoted separator turns part of a text into a label, which would become a class in the model card."""
    if any(len(row.labels) != 1 for row in rows):
        return
    counts = Counter(get_label_key(row.label) for row in rows)
    classes = {key for key, count in counts.items() if count > MAX_RARE_LABEL_COUNT}
    suspects = {
        number: row for number, row in zip(locations, rows, strict=True) if get_label_key(row.label) not in classes
    }
    if not suspects or len(classes) < 2 or "column_names" not in table.supported_arguments:
        return
    later_columns = table.columns[table.columns.index(label_column) + 1 :]
    class_counts: Counter[str] = Counter()
    shifted_columns: dict[int, list[str]] = {}
    for number, cells in table.iter_numbered_rows():
        columns = [column for column in later_columns if get_label_key(str(cells.get(column))[:100]) in classes]
        class_counts.update(columns)
        if number in suspects:
            shifted_columns[number] = columns
    max_word_count = max(len(key.split()) for key in classes)
    for number, row in suspects.items():
        is_shifted = any(class_counts[column] <= len(suspects) for column in shifted_columns[number])
        if is_shifted or len(row.label.split()) > max_word_count + 2:
            raise InvalidInputError(
                f"{table.format_location(number)} has the label {row.label[:40]!r}, which looks like part of its text. "
                "Put quotes around a text that contains the separator, or skip the row with --drop_classes."
            )


def _drop_and_fold_labels(
    labels: tuple[str, ...], cell: object, dropped_keys: set[str], arguments: LabelArguments, split: LabeledSplit
) -> tuple[str, ...] | None:
    """Applies `--drop_classes` and `--fold_stars`. None for a row that they skip, which `split` counts."""
    if dropped_keys:
        drops_cell = get_label_key(str(cell)) in dropped_keys
        dropped = [label for label in labels if drops_cell or get_label_key(label) in dropped_keys]
        split.dropped_labels.update(dropped)
        labels = tuple(label for label in labels if label not in dropped)
        if not labels and (dropped or drops_cell):
            split.skipped_row_counts[f"the label {', '.join(dropped) or '[]'!r}"] += 1
            return None
    if arguments.fold_stars:
        labels = tuple(map(convert_stars_to_polarity, labels))
        if labels == ("neutral",) and not arguments.keep_neutral:
            split.skipped_row_counts["three stars"] += 1
            return None
    return labels


def read_labeled_rows(
    tables: Sequence[Table],
    read_arguments: ReadArguments,
    label_arguments: LabelArguments,
    label_matcher: ColumnMatcher = LABEL_COLUMN,
    multi_label: bool | None = False,
) -> LabeledSplit:
    """Unless `multi_label` is false, a row may have several labels, or an empty list of them."""
    split = LabeledSplit(tables=tables)
    dropped_keys = set(map(get_label_key, label_arguments.drop_classes or ()))
    for table in tables:
        inputs = InputColumns.from_table(table, read_arguments)
        label_column = label_matcher.select_column(table, label_arguments.label_column)
        for role, column in inputs.by_role.items():
            if column == label_column:
                raise InvalidInputError(
                    f"Column {column!r} of {table.source} is the label, so it cannot be the {role}."
                )
        source_column = SOURCE_COLUMN if {KIND_COLUMN, SOURCE_COLUMN} <= set(table.columns) else None
        split.source = f"{tables[0].source} (text {inputs.text!r}, label {label_column!r})"
        split.columns = [inputs.text, label_column, *filter(None, [inputs.domain, inputs.aspect])]
        declared_codes = _get_declared_codes(table, label_column, label_arguments)
        if declared_codes and not label_arguments.fold_stars:
            split.declared_codes = {code: name for code, name in declared_codes.items() if code != name}
        rows, locations = [], []
        for row_number, (location, cells, text) in enumerate(table.iter_texts(inputs.text), start=1):
            cell, variables = cells.get(label_column), inputs.get_variables(cells)
            try:
                labels = parse_labels(cell, label_arguments.label_separator)
                if labels and declared_codes is not None:
                    labels = tuple(declared_codes[code] for code in labels if code in declared_codes) or None
                if labels and len(labels) > 1 and (multi_label is False or label_arguments.fold_stars):
                    raise InvalidInputError(f"The label is {cell!r:.60}, but each row needs exactly one class.")
                if text is None or labels is None or (not labels and multi_label is False):
                    split.skipped_row_counts["no text" if text is None else "no label"] += 1
                    continue
                if inputs.aspect and "aspect" not in variables:
                    split.skipped_row_counts["no aspect"] += 1
                    continue
                if (labels := _drop_and_fold_labels(labels, cell, dropped_keys, label_arguments, split)) is None:
                    continue
            except InvalidInputError as error:
                raise InvalidInputError(f"{table.format_location(location)}: {error}") from None
            is_model_sampled = str(cells.get(SAMPLING_COLUMN)).strip().casefold() == MODEL_SAMPLING
            source_text = get_optional_text(cells, source_column)
            rows.append(LabeledRow(text, labels, variables, source_text, cell, table, row_number, is_model_sampled))
            locations.append(location)
        _validate_rare_labels(table, label_column, rows, locations)
        split.rows += rows
    return split


def _validate_no_combined_labels(split: LabeledSplit) -> None:
    """Each combination of labels would become a class."""
    cells = {row.label_cell for row in split.rows if isinstance(row.label_cell, str)}
    labels = sorted(set(split.labels))
    combined = find_combined_label(labels) or next(
        ((cell, ",") for cell in sorted(cells) if _CODE_PAIR_PATTERN.fullmatch(cell)), None
    )
    advice = "For a multi-label model, give --label_separator {!r}. If it is one class, give --multi_label false."
    if combined is not None:
        cell, separator = combined
        raise InvalidInputError(f"{split.source}: {cell!r:.60} looks like several labels. {advice.format(separator)}")
    for separator in LIST_SEPARATORS:
        if label := next((label for label in labels if separator in label), None):
            logger.warning(f"{label!r:.60} is read as one class. {advice.format(separator)}")


def _resolve_problem_type(splits: Collection[LabeledSplit], multi_label: bool | None, separator: str | None) -> None:
    """Labeling tools export a single label as a list too, and an unlabeled row as an empty list."""
    rows = [row for split in splits for row in split.rows]
    is_multi_label = multi_label
    if is_multi_label is None:
        is_multi_label = separator is not None or any(len(row.labels) > 1 for row in rows)
        if is_multi_label and (empty_count := sum(not row.labels for row in rows)) > len(rows) / 2:
            raise InvalidInputError(
                f"{empty_count:,} of {len(rows):,} rows have an empty list of labels. If no label applies to them, "
                "give --multi_label true. If they are unlabelled, give --drop_classes '[]'."
            )
    for split in splits:
        split.is_multi_label = is_multi_label
        if not is_multi_label and (empty_count := sum(not row.labels for row in split.rows)):
            split.rows = [row for row in split.rows if row.labels]
            split.skipped_row_counts["no label"] += empty_count


def _validate_inputs_differ_from_labels(split: LabeledSplit) -> None:
    targets = [frozenset(map(get_label_key, row.labels)) for row in split.rows]
    for role in ("text", "domain", "aspect"):
        values = [row.text if role == "text" else row.variables.get(role) for row in split.rows]
        if len(set(zip(values, targets, strict=True))) == len(set(values)) == len(set(targets)) < len(split.rows) / 2:
            raise InvalidInputError(
                f"{split.source}: the {role} column has one value for each class, so it is the label in another form. "
                f"Name another column with --{role}_column."
            )


def load_labeled_data(
    split_tables: Mapping[str, Sequence[Table]],
    read_arguments: ReadArguments,
    label_arguments: LabelArguments,
    saved_codes: LabelCodes | None = None,
    matcher: ColumnMatcher = LABEL_COLUMN,
    optional_splits: Collection[str] = (),
    multi_label: bool | None = False,
) -> LabeledData:
    """
    Reads the splits together, so that a code has the same class in each. A split named "train" must be trainable.

    Args:
        saved_codes: The checkpoint's map from label codes to class names.
        optional_splits: Splits that are omitted if they have no labels, as a benchmark's test split often has none.
        multi_label: Whether a row has any number of labels. With None, the rows decide.
    """
    is_emotion = matcher is EMOTION_COLUMN and "train" in split_tables
    column_flag, names_flag = (
        ("--emotion_column", "--emotion_names") if is_emotion else ("--label_column", "--class_names")
    )
    splits = {
        name: read_labeled_rows(tables, read_arguments, label_arguments, matcher, multi_label)
        for name, tables in split_tables.items()
    }
    _resolve_problem_type(splits.values(), multi_label, label_arguments.label_separator)
    for name, split in list(splits.items()):
        if name != "train" and (sampled_count := sum(row.is_model_sampled for row in split.rows)):
            split.rows = [row for row in split.rows if not row.is_model_sampled]
            split.skipped_row_counts[f"{SAMPLING_COLUMN}={MODEL_SAMPLING}, which are no random sample"] += sampled_count
        logger.info(split.format_summary())
        if name in optional_splits and set(split.labels) <= {"-1"} - set(splits["train"].labels):
            logger.info(f"The {name} split is unlabelled, so it is not used.")
            del splits[name]
        elif not split.labels:
            raise InvalidInputError(f"No row has both a text and a label. {split.format_summary()}")
    if "train" in splits:
        train = splits["train"]
        if multi_label is None and not train.is_multi_label:
            _validate_no_combined_labels(train)
        validate_labels(train.labels, train.source, (column_flag, names_flag), bool(label_arguments.class_names))
        _validate_inputs_differ_from_labels(train)

    labels = {label for split in splits.values() for label in split.labels}
    names, pairs = parse_class_names(label_arguments.class_names or (), names_flag)
    all_labels = labels.union(*(split.dropped_labels for split in splits.values()))
    if pairs is None and len(find_classes(all_labels)) == len(names):  # the names cover the dropped classes too
        labels = all_labels
    label_codes = resolve_label_codes(labels, label_arguments.class_names, saved_codes or {}, names_flag)
    renames = {get_label_key(name): name for name in names} | label_codes
    for split in splits.values():
        if renames:
            split.rename_labels(lambda label: renames.get(get_label_key(label), label))
    first_split = splits.get("train") or next(iter(splits.values()))
    classes = find_classes(first_split.labels)
    order = names or list(dict.fromkeys(label_codes.values()))
    classes.sort(key=lambda name: order.index(name) if name in order else len(order))
    return LabeledData(splits, classes, label_codes or first_split.declared_codes)
