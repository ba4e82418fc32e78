"""Builds the training, validation and test splits of a run from its data arguments."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from ..arguments import DataArguments, LabelArguments, ReadArguments
from ..configuration.configuration_base import MULTI_LABEL
from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import is_label_code
from ..data.columns import ASPECT_COLUMN, EMOTION_COLUMN
from ..data.labeled import LabeledData, LabeledSplit, load_labeled_data
from ..data.labels import LabelCodes, find_classes
from ..data.languages import find_languages
from ..data.readers import SAMPLE_FILE, open_dataset, open_labeled_files
from ..data.splits import (
    HOLDOUT_RATIO,
    Example,
    get_cluster_ids,
    get_deduplication_key,
    make_folds,
    mark_frequent_rows,
    oversample_minority_classes,
    remove_overlapping_rows,
    sample_stratified,
    split_holdout_rows,
    split_validation_rows,
)
from ..data.table import Table
from ..data.training_record import TrainingRecord
from ..inference.checkpoints import ModelInfo
from ..tokenization.preprocessing import TEXT, select_parts
from .adapter_initialization import find_applicable_adapter
from .config import TrainingConfig

SMALL_TEST_ROW_COUNT = 50
MAX_EMOTION_VALIDATION_ROWS = 2000
MAX_RETRAINING_HOLDOUT_RATIO = 0.25  # of the new rows, for each split
DEFAULT_FOLD_COUNT = 3  # the folds then take twice the time of the final training
MIN_ROWS_FOR_DEFAULT_FOLDS, MAX_ROWS_FOR_DEFAULT_FOLDS = 2 * DEFAULT_FOLD_COUNT, 300

logger = logging.getLogger(__name__)


class SourceData(NamedTuple):
    labeled: LabeledData
    read_arguments: ReadArguments  # with the columns that a checkpoint supplies
    label_separator: str | None
    languages: list[str]


@dataclass(frozen=True)
class EmotionData:
    names: list[str]
    label_codes: LabelCodes
    train: list[Example]  # with minority emotions oversampled
    validation: list[Example]


@dataclass(frozen=True)
class TrainingData:
    classes: list[str]
    label_codes: LabelCodes
    domain_column: str | None
    aspect_column: str | None
    label_separator: str | None
    languages: list[str]  # of the training texts
    train: list[Example]
    held_out: dict[str, list[Example]]  # "validation" and "test", where there are rows for them
    folds: list[list[Example]]  # with cross-validation: of the rows in `train` that no ancestor trained on
    train_source: LabeledSplit  # as it was read, before any row was held out
    augmented_rows: list[Example]  # each trains only where its source row does
    emotions: EmotionData | None
    calibration_indices: list[int]  # the validation rows that select the checkpoint and the temperature
    error_bound_indices: list[int]  # the validation rows that select nothing, and bound the error rates
    base_record: TrainingRecord  # of the checkpoint that the run continues from
    has_explicit_test_split: bool  # as opposed to held out of the training split
    test_row_count: int  # before sampling

    @property
    def is_multi_label(self) -> bool:
        return self.train_source.is_multi_label

    @property
    def calibration_rows(self) -> list[Example]:
        return [self.held_out["validation"][index] for index in self.calibration_indices]

    @property
    def record(self) -> TrainingRecord:
        return self.base_record.add_rows(
            [*self.train, *self.augmented_rows, *(self.emotions.train if self.emotions else ())]
        )

    def exclude_fold(self, index: int) -> "TrainingData":
        fold = self.folds[index]
        fold_indices = {row.row_index for row in fold}
        train = [row for row in self.train if row.row_index not in fold_indices]
        return replace(
            self,
            train=train,
            held_out={**self.held_out, "fold": fold},
            augmented_rows=_select_augmented_rows(train, remove_overlapping_rows(self.augmented_rows, fold)),
            emotions=self.emotions and replace(self.emotions, train=remove_overlapping_rows(self.emotions.train, fold)),
            calibration_indices=[],
            error_bound_indices=[],
        )


def _select_augmented_rows(sources: list[Example], augmented_rows: list[Example]) -> list[Example]:
    keys = {row.key for row in sources}
    return [row for row in augmented_rows if get_deduplication_key(row.source_text or "") in keys]


def _open_splits(data: DataArguments, read_arguments: ReadArguments) -> dict[str, list[Table]]:
    sources = {"train": data.train_file, "validation": data.validation_file, "test": data.test_file}
    overrides = {name: source for name, source in sources.items() if source is not None}
    if data.dataset is not None and data.train_file is not None:
        raise InvalidInputError("Give either --dataset or --train_file, not both.")
    if data.dataset is None and data.train_file is None:
        if overrides or data.labeled_files:
            raise InvalidInputError(
                "--validation_file, --test_file and --labeled_files need training data: give --train_file."
            )
        overrides["train"] = SAMPLE_FILE
        logger.info("No data given, so this run uses the bundled, model-labelled sample. Its scores are no benchmark.")
    splits = open_dataset(data.dataset, read_arguments, data.dataset_config, data.dataset_revision, overrides)
    splits["train"] += open_labeled_files(data.labeled_files, read_arguments)
    return splits


def _to_examples(labeled: LabeledData, record: TrainingRecord) -> tuple[dict[str, list[Example]], list[Example]]:
    """Each split's rows, and the rows that `sentiheads augment` wrote, which would leak their sources if split."""
    all_rows = {name: split.to_examples(labeled.classes) for name, split in labeled.splits.items()}
    splits = {name: [row for row in rows if row.source_text is None] for name, rows in all_rows.items()}
    for name, rows in splits.items():
        if not rows:
            raise InvalidInputError(f"{labeled.splits[name].source} holds only augmented rows. Add their source rows.")
    frequent_keys = record.find_frequent_keys(list(chain(*splits.values())))
    augmented_rows = [row for row in all_rows["train"] if row.source_text is not None]
    return {name: mark_frequent_rows(rows, frequent_keys) for name, rows in splits.items()}, augmented_rows


def _remove_leaked_rows(splits: dict[str, list[Example]], record: TrainingRecord) -> None:
    for name in [name for name in splits if name != "train"]:
        splits[name], trained_rows = record.partition_rows(splits[name])
        if not splits[name]:
            raise InvalidInputError(f"--backbone has trained on every {name} row. Give other rows, or omit that split.")
        if trained_rows:
            logger.info(f"Removed {len(trained_rows):,} {name} rows that --backbone has trained on.")
    for name, other in (("train", "test"), ("train", "validation"), ("validation", "test")):
        if name in splits and other in splits:
            kept = remove_overlapping_rows(splits[name], splits[other])
            if removed_count := len(splits[name]) - len(kept):
                if all(row.is_frequent for row in kept):
                    raise InvalidInputError(
                        f"Every {name} text is also in the {other} split. Give different rows, or only one file."
                    )
                logger.info(f"Removed {removed_count:,} {name} rows whose text is also in the {other} split.")
            splits[name] = kept


def _partition_scorable_rows(rows: list[Example], record: TrainingRecord) -> tuple[list[Example], list[Example]]:
    """The rows that may be held out, and the others: those that were trained on, or that a model sampled."""
    sampled_rows = [row for row in rows if row.is_model_sampled]
    new_rows, other_rows = record.add_rows(sampled_rows).partition_rows(
        [row for row in rows if not row.is_model_sampled]
    )
    return new_rows, other_rows + sampled_rows


def _hold_out_splits(
    rows: list[Example], names: list[str], record: TrainingRecord, seed: int
) -> dict[str, list[Example]]:
    """The training rows, and each named split if rows that the checkpoint has not trained on can fill it."""
    new_rows, trained_rows = _partition_scorable_rows(rows, record)
    ratio = min(MAX_RETRAINING_HOLDOUT_RATIO, HOLDOUT_RATIO * (len(rows) / max(1, len(new_rows))))
    train, *parts = split_holdout_rows(new_rows, len(names), seed, ratio)
    if trained_rows:
        logger.info(
            f"{len(trained_rows):,} rows are never held out: --backbone has trained on them, or a model sampled them."
        )
    if not parts[0]:
        if not trained_rows:
            raise InvalidInputError("There are too few different texts to hold any out. Label more, or use --cv_folds.")
        logger.warning(f"Too few rows are new for a {' or '.join(names)} split, so this run has none.")
        return {"train": rows}
    if len(parts[0]) < SMALL_TEST_ROW_COUNT:
        logger.info(
            f"Only {len(parts[0])} rows are held out for {names[0]}, so their scores are imprecise. "
            "--cv_folds 5 scores every new row."
        )
    if not parts[-1]:
        logger.warning("There are too few different texts for a validation split, so the scores are not calibrated.")
    return {"train": train + trained_rows, **{name: part for name, part in zip(names, parts, strict=True) if part}}


def _select_fold_count(config: TrainingConfig, splits: dict[str, list[Example]]) -> int:
    """A tenth of a few hundred rows is too few to score or calibrate on, and too many to leave out of training."""
    if config.data.cv_folds is not None:
        return config.data.cv_folds
    rows = splits["train"]
    random_count = sum(not row.is_model_sampled for row in rows)
    if "validation" in splits or config.requests_validation or random_count > MAX_ROWS_FOR_DEFAULT_FOLDS:
        return 0
    cluster_count = len(set(get_cluster_ids(sample_stratified(rows, config.data.max_train_samples, config.data_seed))))
    return DEFAULT_FOLD_COUNT if cluster_count >= MIN_ROWS_FOR_DEFAULT_FOLDS else 0


def _make_new_row_folds(rows: list[Example], fold_count: int, record: TrainingRecord, seed: int) -> list[list[Example]]:
    new_rows, trained_rows = _partition_scorable_rows(rows, record)
    if trained_rows and len(set(get_cluster_ids(new_rows))) < fold_count:
        logger.warning("Too few rows are new and randomly sampled for cross-validation, so this run has none.")
        return []
    return make_folds(new_rows, fold_count, seed)


def _prepare_emotions(
    config: TrainingConfig,
    train: list[Example],
    held_out: list[Example],
    base: ModelInfo | None,
    record: TrainingRecord,
) -> EmotionData | None:
    """No text of `held_out` is trained on, and no text that the model trains on is scored."""
    data, seed = config.data, config.data_seed
    if data.emotion_file is None:
        if data.emotion_names or data.emotion_column or data.max_emotion_samples:
            raise InvalidInputError("--emotion_names, --emotion_column and --max_emotion_samples need --emotion_file.")
        return None
    # One source may hold both kinds of label, and is then read in the same way twice.
    is_same_source = any(
        source is data.emotion_file
        or (isinstance(source, str) and isinstance(data.emotion_file, str) and source == data.emotion_file)
        for source in (data.train_file, data.dataset)
    )
    read_arguments = config.read_arguments if is_same_source else ReadArguments(encoding=config.read_arguments.encoding)
    tables = {name: split for name, split in open_dataset(data.emotion_file, read_arguments).items() if name != "test"}
    label_arguments = LabelArguments(label_column=data.emotion_column, class_names=data.emotion_names)
    saved_codes = getattr(base and base.config, "emotion_codes", None)
    labeled = load_labeled_data(tables, read_arguments, label_arguments, saved_codes, EMOTION_COLUMN)
    names = find_classes(labeled.classes)
    if any(map(is_label_code, names)):
        raise InvalidInputError(
            f"The emotions of --emotion_file are codes: {names[:20]}. Name them with --emotion_names."
        )

    rows = labeled.splits["train"].to_examples(names)
    candidates: list[Example] = []
    if "validation" in labeled.splits:
        candidates = labeled.splits["validation"].to_examples(names)
    elif record.is_complete:
        held_out_keys = {row.key for row in held_out}
        unrelated_rows = remove_overlapping_rows(rows, [*train, *held_out])
        candidates = [
            *split_holdout_rows(unrelated_rows, 1, seed)[1],
            *(row for row in rows if row.key in held_out_keys),
        ]
    validation = record.partition_rows(remove_overlapping_rows(candidates, train))[0]
    if not (rows := remove_overlapping_rows(rows, [*held_out, *validation])):
        raise InvalidInputError("Every text of --emotion_file is held out for validation or test.")
    rows = sample_stratified(
        oversample_minority_classes(rows) if data.repeat_rare_classes else rows, data.max_emotion_samples, seed
    )
    logger.info(f"Emotion rows: {len(rows):,} training, repeats included. Emotions: {', '.join(names)}.")
    return EmotionData(
        names, labeled.label_codes, rows, sample_stratified(validation, MAX_EMOTION_VALIDATION_ROWS, seed)
    )


def read_training_data(config: TrainingConfig, base: ModelInfo | None) -> SourceData:
    """`base` describes `--backbone`. A checkpoint supplies its label codes, its problem type and its input columns."""
    data, label_arguments, multi_label = config.data, config.labels, config.data.multi_label
    tables, read_arguments = _open_splits(data, config.read_arguments), config.read_arguments
    if base is not None and read_arguments.domain_column is None:
        template = select_parts(
            config.model.template or base.tokenizer_config.get("template", TEXT), config.model.use_prefix, True
        )
        read_arguments = base.resolve_domain_column(tables["train"][0], read_arguments, template)
    if base is not None and base.aspect_column and read_arguments.aspect_column is None:
        read_arguments = replace(
            read_arguments, aspect_column=base.resolve_input_columns(tables["train"][0], ReadArguments()).aspect_column
        )
    if read_arguments.aspect_column is None and (columns := ASPECT_COLUMN.match_columns(tables["train"][0].columns)):
        logger.warning(f"Column {columns[0]!r} is not used. If the labels are for it, give --aspect_column.")
    if (
        base is not None
        and base.is_sentiheads_model
        and base.config.problem_type == MULTI_LABEL
        and multi_label is None
    ):
        label_arguments, multi_label = base.resolve_label_separator(label_arguments), True
    optional_splits = [
        name for name, source in {"validation": data.validation_file, "test": data.test_file}.items() if source is None
    ]
    labeled = load_labeled_data(
        tables,
        read_arguments,
        label_arguments,
        base.label_codes if base else None,
        optional_splits=optional_splits,
        multi_label=multi_label,
    )
    train = labeled.splits["train"]
    if data.augment and (train.is_multi_label or read_arguments.aspect_column):
        raise InvalidInputError("--augment cannot confirm the labels of aspects or of multi-label rows. Omit it.")
    if data.emotion_file is not None and read_arguments.aspect_column:
        raise InvalidInputError("Give either --aspect_column or --emotion_file, not both.")
    if data.ordered_classes and train.is_multi_label:
        raise InvalidInputError("Multi-label classes cannot be ordered. Omit --ordered_classes.")
    languages = find_languages(sorted(row.text for row in train.rows))
    return SourceData(labeled, read_arguments, label_arguments.label_separator, languages)


def prepare_data(
    config: TrainingConfig, base: ModelInfo | None = None, source: SourceData | None = None
) -> TrainingData:
    """Splits `source`, which by default is read here. No row that `base` or its adapter trained on is held out."""
    data, seed = config.data, config.data_seed
    record = TrainingRecord() if base is None else base.training_record
    if config.training.get("resume_from_checkpoint"):  # weights whose rows are unknown
        record = replace(record, is_complete=False)
    labeled, read_arguments, label_separator, languages = source or read_training_data(config, base)
    is_multi_label = labeled.splits["train"].is_multi_label
    if base is not None and (adapter := find_applicable_adapter(config, base, len(labeled.classes), is_multi_label)):
        record = replace(record, trained_hashes=record.trained_hashes | adapter.training_record.trained_hashes)
    splits, augmented_rows = _to_examples(labeled, record)
    _remove_leaked_rows(splits, record)

    missing = [name for name in ("test", "validation") if name not in splits]
    fold_count = _select_fold_count(config, splits)
    if not record.is_complete and (missing or fold_count):
        logger.warning(
            f"{config.model.backbone} has no complete record of its training rows, so none of these rows is held out "
            "or cross-validated. For scores and error bounds, give --validation_file and --test_file with new rows."
        )
    elif missing and not fold_count:
        splits |= _hold_out_splits(splits["train"], missing, record, seed)
    train = sample_stratified(splits.pop("train"), data.max_train_samples, seed)
    counts = Counter(label for row in train for label in (row.label_set if is_multi_label else [row.label]) or ())
    if lost := [name for index, name in enumerate(labeled.classes) if not counts[index]]:
        raise InvalidInputError(
            f"No training row is left for {', '.join(map(repr, lost))}: all are in another split too."
        )
    held_out: dict[str, list[Example]] = {
        name: sample_stratified(splits[name], data.max_eval_samples, seed)
        for name in ("validation", "test")
        if name in splits
    }
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in {"training": train, **held_out}.items())
    class_sizes = ", ".join(f"{name} ({counts[index]:,})" for index, name in enumerate(labeled.classes))
    logger.info(f"Rows: {sizes}. Classes, with their training rows: {class_sizes}.")

    all_held_out = list(chain(*splits.values()))
    if input_row_count := len(augmented_rows):
        augmented_rows = _select_augmented_rows(train, remove_overlapping_rows(augmented_rows, all_held_out))
        logger.info(
            f"Of {input_row_count:,} augmented rows, {len(augmented_rows):,} come from training rows and are used."
        )
    validation = held_out.get("validation", [])
    indices = split_validation_rows(validation, seed) if config.model.calibrate else (list(range(len(validation))), [])
    return TrainingData(
        classes=labeled.classes,
        label_codes=labeled.label_codes or (base.label_codes if base else {}),
        domain_column=read_arguments.domain_column,
        aspect_column=read_arguments.aspect_column,
        label_separator=label_separator,
        languages=languages,
        train=train,
        held_out=held_out,
        folds=_make_new_row_folds(train, fold_count, record, seed) if fold_count and record.is_complete else [],
        train_source=labeled.splits["train"],
        augmented_rows=augmented_rows,
        emotions=_prepare_emotions(config, train, all_held_out, base, record),
        calibration_indices=indices[0],
        error_bound_indices=indices[1],
        base_record=record,
        has_explicit_test_split="test" in labeled.splits,
        test_row_count=len(splits.get("test", [])),
    )
