"""Selects the rows to label next: uncertain and diverse ones to train on, and random ones to score on."""

import math
import random
from collections.abc import Iterator, Mapping

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..arguments import InferenceArguments, ReadArguments, SuggestArguments
from ..configuration.errors import InvalidInputError
from ..data.columns import LABEL_COLUMN, InputColumns
from ..data.labels import parse_labels
from ..data.languages import find_languages
from ..data.readers import open_labeled_files
from ..data.review_files import select_review_rows
from ..data.splits import get_deduplication_key
from ..data.table import Table
from ..data.unlabeled import Inputs
from ..data.writers import MODEL_SAMPLING, RANDOM_SAMPLING, SAMPLING_COLUMN, has_escaped_formulas
from ..inference.backends import EMBEDDINGS
from ..inference.checkpoints import ModelInfo
from ..inference.classifier import Classifier
from ..modeling.tasks import MultiLabelTask, Task
from ..pretrained.builtin import BUILTIN_PREFIX
from .features import embed_topics, normalize_features

MAX_COVERED_ROWS = 2500  # stand for all candidates, which bounds the time and the matrix of similarities
MAX_LABELED_ROWS = 2500
MIN_WEIGHT, BUILTIN_MIN_WEIGHT = 0.01, 0.5


def _get_input_key(inputs: Mapping[str, str]) -> tuple[str, str]:
    return get_deduplication_key(inputs["text"]), inputs.get("aspect", "").casefold()


def _find_label_column(table: Table, requested: str | None) -> str | None:
    """None if the table has no such column yet."""
    return (
        LABEL_COLUMN.select_column(table, requested) if LABEL_COLUMN.match_columns(table.columns, requested) else None
    )


def _iter_inputs(
    table: Table, read_arguments: ReadArguments, label_column: str | None
) -> Iterator[tuple[int, dict[str, str], bool]]:
    """Each row's number, its input, and whether it has a label."""
    for number, (row, inputs) in enumerate(InputColumns.from_table(table, read_arguments).iter_inputs(table), start=1):
        if inputs is not None:
            yield number, inputs, label_column is not None and bool(parse_labels(row.get(label_column)))


def _sample_inputs(
    table: Table, info: ModelInfo, read_arguments: ReadArguments, arguments: SuggestArguments, label_column: str | None
) -> tuple[list[tuple[int, dict[str, str]]], Inputs]:
    """
    The candidates, with their row numbers, and a sample of the labeled inputs.

    Candidates are distinct and in a random order, in which a text with more copies tends to come earlier.
    """
    labeled_inputs: dict[tuple[str, str], dict[str, str]] = {}
    unlabeled_numbers: dict[tuple[str, str], tuple[float, int]] = {}
    generator = random.Random(arguments.seed)
    for other in open_labeled_files(arguments.labeled_files, read_arguments):
        other_label_column = LABEL_COLUMN.select_column(other, arguments.label_column)
        labeled_inputs |= {
            _get_input_key(inputs): inputs
            for _, inputs, has_label in _iter_inputs(other, read_arguments, other_label_column)
            if has_label
        }
    for number, inputs, has_label in _iter_inputs(table, read_arguments, label_column):
        key, entry = _get_input_key(inputs), (generator.random(), number)
        # The record knows texts, and a text that was trained on may have other aspects to label.
        if has_label or ("aspect" not in inputs and info.training_record.contains_key(key[0])):
            labeled_inputs[key] = inputs
        else:
            unlabeled_numbers[key] = min(entry, unlabeled_numbers.get(key, entry))
    entries = sorted(entry for key, entry in unlabeled_numbers.items() if key not in labeled_inputs)
    candidates = {number: dict[str, str]() for _, number in entries[: arguments.max_candidates]}
    for number, inputs, _ in _iter_inputs(table, read_arguments, None):
        if number in candidates:
            candidates[number] = inputs
    labeled_count = min(len(labeled_inputs), MAX_LABELED_ROWS)
    return list(candidates.items()), generator.sample(list(labeled_inputs.values()), labeled_count)


def compute_uncertainties(logits: Tensor, task: Task) -> Tensor:
    if isinstance(task, MultiLabelTask):
        return 1 - task.decode(logits)[1]
    return 1 + task.compute_probabilities(logits).topk(2).values.diff()[:, 0]  # 1 less the margin


def select_covering_rows(features: Tensor, weights: Tensor, labeled_features: Tensor, count: int) -> list[int]:
    """
    Greedy facility location (uncertainty herding, Bae et al. 2025), over rows in a random order.

    Each selection most raises the weighted sum of the rows' similarities to their nearest labeled or selected row.
    """
    features, weights = normalize(features), weights[:MAX_COVERED_ROWS].float()
    covered = features[:MAX_COVERED_ROWS]
    similarities = covered @ features.T
    # The column of zeros is the coverage of a row that no labeled row resembles, also when there are none.
    coverage = pad(covered @ normalize(labeled_features).T, (0, 1)).amax(dim=1, keepdim=True)
    gains, selected = weights @ (similarities - coverage).relu_(), []
    for _ in range(count):
        selected.append(index := int(gains.argmax()))
        changed = torch.where(similarities[:, index] > coverage[:, 0])[0]
        previous, current = coverage[changed], similarities[changed, index, None]
        gains -= weights[changed] @ (similarities[changed].clamp_(previous, current) - previous)
        coverage[changed] = current
        gains[index] = -torch.inf
    return selected


def _select_by_model(
    classifier: Classifier, inputs: Inputs, labeled_inputs: Inputs, count: int, is_builtin: bool
) -> list[int]:
    if "en" in find_languages([row["text"] for row in inputs]):
        # Only the rows that are covered need a weight.
        logits = classifier.compute_outputs(inputs[:MAX_COVERED_ROWS], "suggest")["logits"]
        features = embed_topics(inputs + labeled_inputs)
    else:
        outputs = classifier.compute_outputs(inputs + labeled_inputs, "suggest", with_embeddings=True)
        logits, features = outputs["logits"][: len(inputs)], normalize_features(outputs[EMBEDDINGS])
    # A built-in model's uncertainty says little if the user's classes are not its own.
    weights = compute_uncertainties(logits, classifier.task) + (BUILTIN_MIN_WEIGHT if is_builtin else MIN_WEIGHT)
    return select_covering_rows(features[: len(inputs)], weights, features[len(inputs) :], count)


def suggest_rows(
    model: str,
    table: Table,
    read_arguments: ReadArguments,
    inference_arguments: InferenceArguments,
    arguments: SuggestArguments,
) -> pd.DataFrame:
    info = ModelInfo.load(model, inference_arguments.trust_remote_code)
    read_arguments, label_column = (
        info.resolve_input_columns(table, read_arguments),
        _find_label_column(table, arguments.label_column),
    )
    if SAMPLING_COLUMN in table.columns and not has_escaped_formulas(table.columns):
        raise InvalidInputError(f"{table.source} has a column {SAMPLING_COLUMN!r}, which would be replaced. Rename it.")
    candidates, labeled_inputs = _sample_inputs(table, info, read_arguments, arguments, label_column)
    if not candidates:
        advice = (
            f" If {label_column!r} is not the label, name a new column with --label_column." if label_column else ""
        )
        raise InvalidInputError(f"{table.source} has no text that is unlabelled and new to the model.{advice}")
    # The random rows are drawn first, so that they are a sample of all candidates. So is a selection of them all.
    random_count = (
        len(candidates) if len(candidates) <= arguments.count else math.ceil(arguments.random_share * arguments.count)
    )
    methods = [(number, RANDOM_SAMPLING) for number, _ in candidates[:random_count]]
    if random_count < arguments.count < len(candidates):
        numbers, inputs = zip(*candidates[random_count:], strict=True)
        classifier, is_builtin = Classifier(info, inference_arguments), model.startswith(BUILTIN_PREFIX)
        labeled_inputs += [row for _, row in candidates[:random_count]]
        indices = _select_by_model(classifier, list(inputs), labeled_inputs, arguments.count - random_count, is_builtin)
        methods += [(numbers[index], MODEL_SAMPLING) for index in indices]
    random.Random(arguments.seed).shuffle(methods)  # so that a file that is only partly filled in has both kinds
    added_columns = [*([] if label_column else [arguments.label_column or LABEL_COLUMN.name]), SAMPLING_COLUMN]
    return select_review_rows(table, {number: {SAMPLING_COLUMN: method} for number, method in methods}, added_columns)
