"""Matches labeled rows to a model's classes, and scores the model's outputs on them."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch

from ..arguments import LabelArguments, ReadArguments
from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import infer_class_values
from ..data.columns import EMOTION_COLUMN, LABEL_COLUMN
from ..data.labeled import load_labeled_data
from ..data.labels import STAR_POLARITIES, convert_stars_to_polarity, get_label_key, parse_class_names
from ..data.readers import DataSource, open_table
from ..data.splits import Example, build_targets, get_cluster_ids, mark_frequent_rows
from ..metrics import PRIMARY_METRICS, Metrics, compute_error_and_coverage, compute_logit_metrics
from ..modeling.inference import Outputs
from ..modeling.tasks import MultiLabelTask, Task, get_emotion_task, get_main_task
from .cascade import STAGE, compute_stage_share
from .checkpoints import ModelInfo

_STARS_PATTERN = re.compile(r"([1-5]) ?stars?")
_POLARITY_ALIASES = {"neg": "negative", "neu": "neutral", "pos": "positive"}

logger = logging.getLogger(__name__)


def _get_class_key(name: str) -> str:
    """Also equal for "4 stars" and "4", for "NEG" and "negative", and for "LABEL_0" and "0"."""
    key = get_label_key(name.removeprefix("LABEL_"))
    return stars[1] if (stars := _STARS_PATTERN.fullmatch(key)) else _POLARITY_ALIASES.get(key, key)


def _group_classes(classes: list[str], labels: Iterable[str], arguments: LabelArguments) -> dict[str, list[int]]:
    """The classes to score, each with the indices of the model's classes that it stands for."""
    keys = list(map(_get_class_key, classes))
    names, pairs = parse_class_names(arguments.class_names or ())
    polarities = set(STAR_POLARITIES.values())
    group_names: list[str | None] = list(classes)
    if pairs and not set(map(_get_class_key, names)) <= set(keys):
        key_names = {_get_class_key(label): name for label, name in pairs.items()}
        group_names = [key_names.get(key, name) for key, name in zip(keys, classes, strict=True)]
    elif sorted(keys) == list("12345") and set(map(_get_class_key, labels)) <= polarities:
        is_binary = (arguments.fold_stars and not arguments.keep_neutral) or "neutral" in (arguments.drop_classes or ())
        group_names = [None if is_binary and key == "3" else convert_stars_to_polarity(key) for key in keys]
    groups = defaultdict(list)
    for index, name in enumerate(group_names):
        if name is not None:
            groups[name].append(index)
    if list(groups) != classes:
        pairings = (f"{name} = {' + '.join(classes[index] for index in indices)}" for name, indices in groups.items())
        logger.info(f"The model's classes are scored as: {', '.join(pairings)}.")
    return dict(groups)


@dataclass(frozen=True)
class EvaluationSet:
    task: Task
    class_groups: dict[str, list[int]]
    new_rows: list[Example]
    trained_rows: list[Example]  # those that the model or an ancestor trained on
    row_numbers: list[int]  # in the file, by `row_index`

    @classmethod
    def read(
        cls,
        info: ModelInfo,
        source: DataSource,
        read_arguments: ReadArguments,
        label_arguments: LabelArguments,
        emotions: bool = False,
    ) -> Self:
        if (task := get_emotion_task(info.config) if emotions else get_main_task(info.config)) is None:
            raise InvalidInputError("--emotions needs a model that was trained with --emotion_file.")
        table = open_table(source, read_arguments)
        saved_codes = dict(getattr(info.config, "emotion_codes", None) or ()) if emotions else info.label_codes
        matcher = EMOTION_COLUMN if emotions else LABEL_COLUMN
        read_arguments = info.resolve_input_columns(table, read_arguments)
        if is_multi_label := isinstance(task, MultiLabelTask):
            label_arguments = info.resolve_label_separator(label_arguments)
        labeled = load_labeled_data(
            {"test": [table]}, read_arguments, label_arguments, saved_codes, matcher, multi_label=is_multi_label
        )
        split = labeled.splits["test"]
        groups = _group_classes(task.classes, split.labels, label_arguments)
        if is_multi_label and len(groups) != len(task.classes):
            raise InvalidInputError("A multi-label model's classes cannot be merged. Omit --class_names.")
        names = {_get_class_key(name): name for name in groups} | {get_label_key(name): name for name in groups}
        split.rename_labels(lambda label: names.get(get_label_key(label)) or names.get(_get_class_key(label), label))
        advice = "Map labels to classes with --class_names CLASS=LABEL ..., or " + (
            "split cells with --label_separator." if is_multi_label else "stars to polarity with --fold_stars."
        )
        rows, record = split.to_examples(list(groups), advice), info.training_record
        if not record.is_complete:
            logger.warning(
                f"{info.name} has no complete training record, so rows that it trained on cannot be excluded."
            )
        new_rows, trained_rows = record.partition_rows(mark_frequent_rows(rows, record.find_frequent_keys(rows)))
        return cls(task, groups, new_rows, trained_rows, [row.row_number for row in split.rows])

    @property
    def merges_classes(self) -> bool:
        return len(self.class_groups) != len(self.task.classes)

    @property
    def scored_task(self) -> Task:
        """The task over the classes that are scored."""
        classes = list(self.class_groups)
        values = infer_class_values(classes) if self.merges_classes else self.task.class_values
        return replace(self.task, classes=classes, class_values=values)

    def merge_logits(self, outputs: Outputs) -> torch.Tensor:
        logits = outputs[self.task.output_name]
        return torch.stack([logits[:, indices].logsumexp(dim=1) for indices in self.class_groups.values()], dim=1)

    def _compute_row_metrics(
        self, rows: list[Example], outputs: Outputs, max_error: float | None, threshold: float | None
    ) -> Metrics:
        task, logits, labels = self.scored_task, self.merge_logits(outputs), build_targets(rows, len(self.class_groups))
        metrics = compute_logit_metrics(logits, labels, task, get_cluster_ids(rows))
        if STAGE in outputs:
            metrics |= {f"{name}_stage_share": compute_stage_share(outputs, name) for name in ("first", "student")}
        if threshold is not None:
            metrics["abstention"] = [
                {"max_error": max_error, **compute_error_and_coverage(logits, labels, threshold, task)}
            ]
        return metrics

    def compute_metrics(
        self, outputs: Outputs, max_error: float | None = None, threshold: float | None = None
    ) -> Metrics:
        """`outputs` are those for the new rows, followed by those for the trained rows."""
        metrics: Metrics = {**dict.fromkeys(PRIMARY_METRICS), "rows": 0}
        if self.new_rows:
            new_outputs = {name: values[: len(self.new_rows)] for name, values in outputs.items()}
            metrics = self._compute_row_metrics(self.new_rows, new_outputs, max_error, threshold)
        if self.trained_rows:
            trained_outputs = {name: values[len(self.new_rows) :] for name, values in outputs.items()}
            metrics["trained_rows"] = self._compute_row_metrics(
                self.trained_rows, trained_outputs, max_error, threshold
            )
        return metrics
