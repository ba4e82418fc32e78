"""Opens a file, a directory, a Hub dataset or an object in memory as tables."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..arguments import ReadArguments
from ..configuration.errors import InvalidInputError, wrap_library_errors
from .columns import SAMPLE_ROW_COUNT
from .json_files import build_record_table, read_json, read_json_lines, transpose_columns
from .table import DECOMPRESSORS, Row, Table, is_blank, make_unique_names, read_lines
from .text_files import read_delimited, read_text_file
from .workbooks import read_workbook

DataSource: TypeAlias = (
    Table | str | os.PathLike[str] | pd.DataFrame | datasets.Dataset | Mapping[str, Any] | Iterable[Any]
)

SAMPLE_FILE = str(Path(__file__).with_name("sample_reviews.csv"))
ARROW_BATCH_ROWS = 1024
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    "test": "test",
}
UNLABELED_DIRECTORIES = ("unsup", "unsupervised", "unlabeled", "unlabelled")

_SHARD_NUMBER_PATTERN = re.compile(r"-\d+-of-\d+.*")


def _build_arrow_table(source: str, schema: pa.Schema, iter_batches: Callable[[], Iterable[Any]]) -> Table:
    names = make_unique_names(schema.names)

    def iter_rows() -> Iterator[Row]:
        with wrap_library_errors(f"{source} is damaged"):
            for batch in iter_batches():
                yield from batch.rename_columns(names).to_pylist()

    renamed = pa.schema([column.with_name(name) for column, name in zip(schema, names, strict=True)], schema.metadata)
    return Table(source, names, lambda: enumerate(iter_rows(), start=1), schema=renamed)


def _read_parquet_schema(path: Path) -> pa.Schema:
    with wrap_library_errors(f"{path} is not a Parquet file, or is damaged"):
        return pq.read_schema(path)


def read_parquet(path: Path, arguments: ReadArguments) -> Table:
    def iter_batches() -> Iterator[pa.RecordBatch]:
        # Buffered, or a whole row group would be held in memory.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from file.iter_batches(ARROW_BATCH_ROWS)

    return _build_arrow_table(str(path), _read_parquet_schema(path), iter_batches)


def _read_dataset(source: str, dataset: datasets.Dataset) -> Table:
    return _build_arrow_table(
        source, dataset.features.arrow_schema, partial(dataset.with_format("arrow").iter, ARROW_BATCH_ROWS)
    )


def _read_dataframe(frame: pd.DataFrame) -> Table:
    names, cells = make_unique_names(frame.columns), frame.astype(object).where(frame.notna(), None)

    def iter_numbered_rows() -> Iterator[tuple[int, Row]]:
        for number, values in enumerate(cells.itertuples(index=False, name=None), start=1):
            plain_values = (value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in values)
            yield number, dict(zip(names, plain_values, strict=True))

    return Table("The DataFrame", names, iter_numbered_rows)


READERS: dict[str, Callable[[Path, ReadArguments], Table]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_text_file,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".xlsx": read_workbook,
    ".parquet": read_parquet,
}


def _remove_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def _get_split_name(path: Path) -> str | None:
    return SPLIT_NAMES.get(
        _SHARD_NUMBER_PATTERN.sub("", _remove_compression_suffix(path).stem).lower().removesuffix(".ft")
    )


def _get_file_version(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _read_file(path: Path, arguments: ReadArguments) -> Table:
    suffix = _remove_compression_suffix(path).suffix.lower()
    if suffix not in READERS or (suffix in (".xlsx", ".parquet") and suffix != path.suffix.lower()):
        raise InvalidInputError(
            f"{path} has an unsupported format. Save it as one of: {', '.join(READERS)}. "
            f"The text formats may be compressed as {', '.join(DECOMPRESSORS)}."
        )
    version = _get_file_version(path)
    table = READERS[suffix](path, arguments)

    def validate_unchanged() -> None:
        if _get_file_version(path) != version:
            raise InvalidInputError(f"{path} changed while it was being read. Run the command again on a stable copy.")

    def iter_numbered_rows() -> Iterator[tuple[int, Row]]:
        rows = table.iter_numbered_rows()
        while True:
            try:
                batch = list(islice(rows, SAMPLE_ROW_COUNT))
            finally:
                validate_unchanged()  # also the true cause of an error in a half-written row
            if not batch:
                return
            yield from batch

    return replace(table, iter_numbered_rows=iter_numbered_rows)


def _list_visible(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "_")))


def _read_class_directories(directory: Path, arguments: ReadArguments) -> Table:
    """A subdirectory for each class, with one file for each text. Files beside the subdirectories are not data."""
    paths = {path: _list_visible(path) for path in _list_visible(directory) if path.is_dir()}
    if not paths:
        raise InvalidInputError(
            f"{directory} is a directory with no Parquet file, no saved Dataset and no subdirectory for each class. "
            "Name a file in it, or for --dataset name the files like train.csv and test.csv."
        )
    for path in chain(*paths.values()):
        if not path.is_file() or path.suffix.lower() not in ("", ".txt"):
            raise InvalidInputError(f"{path} is not a .txt file, so {directory} is not a directory for each class.")

    def iter_rows() -> Iterator[Row]:
        for class_directory, text_paths in paths.items():
            label = None if class_directory.name.lower() in UNLABELED_DIRECTORIES else class_directory.name
            for path in text_paths:
                text = "".join(read_lines(path, arguments.encoding)).rstrip("\r\n")
                yield {"text": text, "label": label, "file": path.relative_to(directory).as_posix()}

    return Table(str(directory), ["text", "label", "file"], lambda: enumerate(iter_rows(), start=1))


def _list_parquet_files(directory: Path) -> list[Path]:
    """In natural order, so that part-2 precedes part-10."""
    paths = [
        file
        for path in _list_visible(directory)
        for file in (_list_parquet_files(path) if path.is_dir() else [path] if path.suffix == ".parquet" else [])
    ]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()))


def _read_parquet_directory(directory: Path, paths: list[Path]) -> Table:
    """The files as one table, with a column for each key of a path such as `year=2024/part-0.parquet`."""
    import pyarrow.dataset

    if len({_get_split_name(path) for path in paths} - {None}) > 1:
        raise InvalidInputError(f"{directory} holds several splits. Name one file, or give the directory as --dataset.")
    schemas = list(map(_read_parquet_schema, paths))
    with wrap_library_errors(f"The Parquet files of {directory} have conflicting column types"):
        options = {"partitioning": "hive", "partition_base_dir": str(directory)}
        dataset = pyarrow.dataset.dataset(list(map(str, paths)), format="parquet", **options)
        schema = pa.unify_schemas([dataset.schema, *schemas], promote_options="permissive")
    scan_options = pyarrow.dataset.ParquetFragmentScanOptions(use_buffered_stream=True, pre_buffer=False)

    def iter_batches() -> Iterator[pa.RecordBatch]:
        for fragment in dataset.get_fragments():
            # By row group, since a scanner reads ahead without waiting for its consumer.
            for group in fragment.split_by_row_group():
                yield from group.to_batches(schema, batch_size=ARROW_BATCH_ROWS, fragment_scan_options=scan_options)

    return _build_arrow_table(str(directory), schema, iter_batches)


def _load_from_disk(directory: Path) -> Any:
    with wrap_library_errors(f"Cannot load the saved dataset in {directory}"):
        return datasets.load_from_disk(str(directory))


def _read_source(source: DataSource, arguments: ReadArguments) -> Table:
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if (path / "dataset_dict.json").is_file():
            raise InvalidInputError(
                f"{path} holds several splits. Name one, such as {path / 'test'}, or give it as --dataset."
            )
        if (path / "state.json").is_file():
            return _read_dataset(str(path), _load_from_disk(path))
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        if path.is_dir() and (paths := _list_parquet_files(path)):
            return _read_parquet_directory(path, paths)
        return _read_class_directories(path, arguments) if path.is_dir() else _read_file(path, arguments)
    if isinstance(source, datasets.DatasetDict):
        raise InvalidInputError(f"The DatasetDict has the splits {list(source)}. Pass one of them.")
    if isinstance(source, datasets.Dataset):
        return _read_dataset("The Dataset", source)
    if isinstance(source, pd.Series):
        source = source.to_frame("text")
    if hasattr(source, "to_pandas"):  # Polars and Arrow
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        return _read_dataframe(source)
    if isinstance(source, Mapping):
        is_record = any(isinstance(value, str) for value in source.values())
        source = [dict(source)] if is_record or not source else transpose_columns(source, "The data")
    if not isinstance(source, Iterable):
        raise InvalidInputError(f"The data must be a path, DataFrame, Dataset or list, not {type(source).__name__}.")
    records = [
        {"text": None} if is_blank(record) else list(record) if isinstance(record, tuple) else record
        for record in source
    ]
    if not records:
        return Table("The list", ["text"], lambda: iter(()))
    return build_record_table("The list", lambda: enumerate(records, start=1), arguments)


def _validate_arguments_apply(arguments: ReadArguments, tables: Sequence[Table]) -> None:
    for name in ("column_names", "sheet"):
        if getattr(arguments, name) and not any(name in table.supported_arguments for table in tables):
            raise InvalidInputError(f"--{name} does not apply to the format of {tables[0].source}. Omit it.")


def open_table(source: DataSource, arguments: ReadArguments) -> Table:
    table = _read_source(source, arguments)
    _validate_arguments_apply(arguments, [table])
    return table


def open_labeled_files(paths: Sequence[str] | None, arguments: ReadArguments) -> list[Table]:
    """Files that `suggest` wrote have a header, one sheet, and are UTF-8, whatever the first file needs."""
    return [_read_source(path, ReadArguments(text_column=arguments.text_column)) for path in paths or ()]


def _read_split_directory(directory: Path, arguments: ReadArguments) -> dict[str, list[Table]]:
    split_paths: dict[str, list[Path]] = {}
    for path in sorted([*directory.glob("*"), *directory.glob("data/*")]):
        if (split := _get_split_name(path)) and _remove_compression_suffix(path).suffix.lower() in READERS:
            split_paths.setdefault(split, []).append(path)
    if not split_paths:
        subdirectories = (path for path in _list_visible(directory) if path.is_dir())
        split_paths = {SPLIT_NAMES[key]: [path] for path in subdirectories if (key := path.name.lower()) in SPLIT_NAMES}
    for split, paths in split_paths.items():
        if len(paths) > 1 and not all(_SHARD_NUMBER_PATTERN.search(path.stem) for path in paths):
            names = ", ".join(path.name for path in paths)
            raise InvalidInputError(f"{directory} has more than one {split} file: {names}. Move all but one elsewhere.")
    split_paths = split_paths or {"train": [directory]}
    return {split: [_read_source(path, arguments) for path in paths] for split, paths in split_paths.items()}


def is_hub_name(source: object) -> bool:
    return isinstance(source, str) and not Path(source).expanduser().exists()


def _read_splits(
    source: DataSource, arguments: ReadArguments, config_name: str | None, revision: str | None
) -> dict[str, list[Table]]:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The DatasetDict"
    if is_hub_name(source) and _remove_compression_suffix(Path(name)).suffix.lower() not in READERS:
        with wrap_library_errors(f"{name!r} is not a local directory, and could not be loaded from the Hub"):
            source = datasets.load_dataset(name, config_name, revision=revision)
    elif isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).is_dir():
        if not (path / "dataset_dict.json").exists():
            return _read_split_directory(path, arguments)
        source = _load_from_disk(path)
    if not isinstance(source, datasets.DatasetDict):
        return {"train": [_read_source(source, arguments)]}
    return {SPLIT_NAMES[key]: [_read_dataset(f"{name} ({key})", source[key])] for key in source if key in SPLIT_NAMES}


def open_dataset(
    source: DataSource | None,
    arguments: ReadArguments,
    config_name: str | None = None,
    revision: str | None = None,
    overrides: Mapping[str, DataSource] | None = None,
) -> dict[str, list[Table]]:
    """The tables of each split of `source`. `overrides` adds or replaces splits."""
    splits = {} if source is None else _read_splits(source, arguments, config_name, revision)
    splits |= {split: [_read_source(override, arguments)] for split, override in (overrides or {}).items()}
    if "train" not in splits:
        raise InvalidInputError(f"{source} has no training split. A directory needs a file named like train.csv.")
    _validate_arguments_apply(arguments, list(chain(*splits.values())))
    return splits


def is_data_path(text: str) -> bool:
    """Whether a string names a data file, as opposed to being a text to classify."""
    if _remove_compression_suffix(Path(text[-100:] or "_")).suffix.lower() not in READERS:
        return False
    return os.path.isfile(os.path.expanduser(text)) or not any(map(str.isspace, text))  # noqa: PTH111, PTH113
