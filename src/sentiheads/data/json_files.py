"""Reads JSON and JSON Lines, including the exports of pandas, doccano and Label Studio."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..arguments import ReadArguments
from ..configuration.errors import InvalidInputError
from .columns import TEXT_COLUMN, split_name
from .table import Row, Table, make_unique_names, read_lines

MAX_JSON_DEPTH = 100


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return record


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_build_object)


def _is_too_deep(document: object) -> bool:
    level = [document]
    for _ in range(MAX_JSON_DEPTH):
        children = (
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        )
        if not (level := list(chain.from_iterable(children))):
            return False
    return True


def _parse_json(text: str, path: Path, line: int | None = None) -> Any:
    location = f"{path}, line {line:,}" if line else str(path)
    try:
        document = _DECODER.decode(text)
        if text.count("[") + text.count("{") >= MAX_JSON_DEPTH and _is_too_deep(document):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"{path}, line {line or error.lineno:,} is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InvalidInputError(f"{location} is nested more than {MAX_JSON_DEPTH} levels deep. Flatten it.") from None
    except ValueError as error:
        raise InvalidInputError(f"{location}: {str(error).split(';')[0]}.") from None
    return document


def _flatten_label_studio_task(task: Row) -> Row:
    """The task's data, with a column for each labeling control. Predictions are not labels."""
    values: dict[str, list[Any]] = defaultdict(list)
    for annotation in task["annotations"]:
        for result in () if annotation.get("was_cancelled") else annotation.get("result") or ():
            value = result.get("value") or {}
            if "start" not in value:  # a span's label is not the text's
                for label in value.get("choices") or ([value["rating"]] if "rating" in value else []):
                    values[result.get("from_name", "label")].append(label)
    labels = {name: list(dict.fromkeys(found)) for name, found in values.items()}
    return {"id": task.get("id"), **task["data"], **labels}


def _get_child(parent: Any, key: str) -> Any:
    return parent.get(key) if isinstance(parent, dict) else None


def _convert_record(record: object, arguments: ReadArguments) -> Row | None:
    if isinstance(record, str):
        return {"text": record}
    if isinstance(record, list) and len(record) == len(arguments.column_names or ()) > 0:
        return dict(zip(arguments.column_names or (), record, strict=True))
    if not isinstance(record, dict):
        return None
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        try:
            record = _flatten_label_studio_task(record)
        except (AttributeError, TypeError):
            return None
    elif isinstance(record.get("data"), str) and isinstance(record.get("label"), list) and "text" not in record:
        record = {"text" if key == "data" else key: value for key, value in record.items()}  # older doccano exports
    for path in (arguments.text_column, arguments.domain_column):
        if path and "." in path and path not in record and isinstance(record.get(path.split(".")[0]), dict):
            record = record | {path: reduce(_get_child, path.split("."), record)}
    return record


def build_record_table(
    source: str, iter_records: Callable[[], Iterable[tuple[int, object]]], arguments: ReadArguments, unit: str = "row"
) -> Table:
    """A record is an object, a string, or with `column_names` a list."""
    supported_arguments: set[str] = set()

    def iter_numbered_rows() -> Iterator[tuple[int, Row]]:
        for number, record in iter_records():
            if (row := _convert_record(record, arguments)) is None:
                advice = " Name a list's values with --column_names." if isinstance(record, list) else ""
                raise InvalidInputError(
                    f'{source}, {unit} {number:,} holds {record!r:.60}, not a record such as {{"text": ...}}.{advice}'
                )
            if isinstance(record, list):
                supported_arguments.add("column_names")
            yield number, row

    columns = list(dict.fromkeys(key for _, row in iter_numbered_rows() for key in row))
    if not columns:
        raise InvalidInputError(f"{source} is empty.")
    return Table(source, columns, iter_numbered_rows, unit, supported_arguments=frozenset(supported_arguments))


def read_json_lines(path: Path, arguments: ReadArguments) -> Table:
    def iter_records() -> Iterator[tuple[int, object]]:
        for number, line in enumerate(read_lines(path, arguments.encoding), start=1):
            if line.strip():
                yield number, _parse_json(line, path, number)

    return build_record_table(str(path), iter_records, arguments, "line")


def _is_list_of(value: object, item_type: type) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], item_type)


def transpose_columns(document: Mapping[str, Any], source: object) -> list[Row]:
    """The rows of an object of columns. Each column is a list, or an object from row ids to values."""
    columns = {key: value if isinstance(value, dict) else dict(enumerate(value)) for key, value in document.items()}
    row_ids = next(iter(columns.values())).keys()
    if uneven := [key for key, column in columns.items() if column.keys() != row_ids]:
        raise InvalidInputError(f"{source}: the columns {next(iter(columns))!r} and {uneven[0]!r} have different rows.")
    return [{key: column[row_id] for key, column in columns.items()} for row_id in row_ids]


def _find_records(document: object, path: Path, text_column: str | None) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if _is_list_of(document.get("columns"), str) and _is_list_of(document.get("data"), list):  # pandas' "split"
        names = make_unique_names(document["columns"])
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in document["data"]]
    text_keys = TEXT_COLUMN.match_columns(list(document), text_column)
    own_texts = [key for key in text_keys if isinstance(document[key], str)]
    lists = [key for key, value in document.items() if _is_list_of(value, dict)]
    if own_texts and lists and not text_column and split_name(own_texts[0]) != ["text"]:
        if not (nested_texts := TEXT_COLUMN.match_columns(list(document[lists[0]][0]))):
            return [document]
        raise InvalidInputError(
            f"{path} may be one record with its text in {own_texts[0]!r}, or the records in {lists[0]!r} with theirs "
            f"in {nested_texts[0]!r}. Name the field with --text_column, or save the list as a file of its own."
        )
    if own_texts or ("annotations" in lists and isinstance(document.get("data"), dict)):
        return [document]
    if text_lists := [key for key in text_keys if _is_list_of(document[key], str)]:
        row_count = len(document[text_lists[0]])
        return transpose_columns(
            {key: value if isinstance(value, list) else [value] * row_count for key, value in document.items()}, path
        )
    if len(lists) > 1:
        raise InvalidInputError(
            f"{path} holds several lists of records ({', '.join(lists)}). Save each as its own file."
        )
    if lists:
        return document[lists[0]]
    objects = [value for value in document.values() if isinstance(value, dict)]
    if wrappers := [value for value in objects if any(_is_list_of(child, dict) for child in value.values())]:
        return _find_records(wrappers[0], path, text_column) if len(wrappers) == 1 else [document]
    if objects and len(objects) == len(document) and TEXT_COLUMN.match_columns(list(objects[0]), text_column):
        return [{"id": key, **value} for key, value in document.items()]  # records by id, pandas' "index"
    is_nested_path = text_column is not None and not text_keys and text_column.split(".")[0] in document
    if document and all(isinstance(value, list | dict) for value in document.values()) and not is_nested_path:
        return transpose_columns(document, path)
    return [document]


def read_json(path: Path, arguments: ReadArguments) -> Table:
    first_lines = [line.strip() for line in islice(filter(str.strip, read_lines(path, arguments.encoding)), 2)]
    if len(first_lines) != 1 and all(line.startswith("{") and line.endswith("}") for line in first_lines):
        return read_json_lines(path, arguments)  # `datasets` and many exports name JSON Lines .json
    document = _parse_json("".join(read_lines(path, arguments.encoding)), path)
    records = _find_records(document, path, arguments.text_column)
    return build_record_table(str(path), lambda: enumerate(records, start=1), arguments)
