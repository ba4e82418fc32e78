"""Finds likely label errors with linear models on frozen features, each scored out of fold."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from ..arguments import AuditArguments, InferenceArguments, LabelArguments, ReadArguments
from ..configuration.errors import InvalidInputError
from ..data.labeled import load_labeled_data
from ..data.languages import find_languages
from ..data.splits import Example, build_targets, get_cluster_ids, make_folds
from ..data.table import Table
from ..inference.backends import EMBEDDINGS
from ..inference.checkpoints import ModelInfo
from ..inference.classifier import Classifier
from ..inference.label_errors import build_audit_table
from ..modeling.tasks import MultiLabelTask, Task
from ..pretrained.builtin import BUILTIN_PREFIX
from .features import embed_topics, normalize_features

FOLD_COUNT = 10
RIDGE_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


def compute_out_of_fold_scores(features: Tensor, targets: Tensor, folds: Sequence[list[int]]) -> Tensor:
    """Ridge regression onto the 0 or 1 of each class, with the penalty that predicts best."""
    features, centered = features.double(), (targets - targets.mean(dim=0)).double()
    gram, moments = features.T @ features, features.T @ centered
    scores = centered.new_empty(len(RIDGE_PENALTIES), *centered.shape)
    for fold in folds:
        held_out = features[fold]
        eigenvalues, eigenvectors = torch.linalg.eigh(gram - held_out.T @ held_out)
        projected, rotated = held_out @ eigenvectors, eigenvectors.T @ (moments - held_out.T @ centered[fold])
        for index, penalty in enumerate(RIDGE_PENALTIES):
            scores[index, fold] = projected / (eigenvalues + penalty) @ rotated
    return scores[(scores - centered).square().sum(dim=(1, 2)).argmin()].float()


@torch.enable_grad()
def _combine_scores(scores: Tensor, targets: Tensor, task: Task) -> Tensor:
    """Logits from a weight for each kind of features, and a bias for each class."""
    weights, bias = torch.ones(len(scores), requires_grad=True), torch.zeros(len(task.classes), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=100, line_search_fn="strong_wolfe")

    def compute_logits() -> Tensor:
        return (scores * weights[:, None, None].square()).sum(dim=0) + bias

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        penalty = (weights.square().sum() + bias.square().sum()) / 20
        (loss := (task.compute_row_losses(compute_logits(), targets).sum() + penalty) / len(targets)).backward()
        return loss

    optimizer.step(compute_loss)
    return compute_logits().detach()


def compute_out_of_fold_logits(feature_sets: Sequence[Tensor], rows: Sequence[Example], task: Task) -> Tensor:
    indexed_rows = [replace(row, row_index=index) for index, row in enumerate(rows)]
    folds = [[row.row_index for row in fold] for fold in make_folds(indexed_rows, FOLD_COUNT, seed=0)]
    targets = build_targets(rows, len(task.classes))
    indicators = task.convert_to_indicators(targets)
    scores = torch.stack([compute_out_of_fold_scores(features, indicators, folds) for features in feature_sets])
    return _combine_scores(scores, targets, task)


def audit_labels(
    table: Table,
    read_arguments: ReadArguments,
    label_arguments: LabelArguments,
    inference_arguments: InferenceArguments,
    arguments: AuditArguments,
) -> pd.DataFrame:
    labeled = load_labeled_data({"train": [table]}, read_arguments, label_arguments, multi_label=arguments.multi_label)
    split = labeled.splits["train"]
    rows = [row for row in split.to_examples(labeled.classes) if row.source_text is None]
    if len(set(get_cluster_ids(rows))) < FOLD_COUNT:
        raise InvalidInputError(f"An audit needs {FOLD_COUNT} different labelled texts. {split.format_summary()}")
    is_english = find_languages([row.text for row in rows]) == ["en"]
    name = arguments.model or ("builtin:sentiment" if is_english else "builtin:multilingual")
    info = ModelInfo.load(name, inference_arguments.trust_remote_code)
    if not name.startswith(BUILTIN_PREFIX) and (
        not info.training_record.is_complete or info.training_record.partition_rows(rows)[1]
    ):
        raise InvalidInputError(f"{name} may have trained on these rows, and would repeat their errors. Omit --model.")
    if read_arguments.aspect_column:
        info.validate_supports_aspects()
    inputs = [row.inputs for row in rows]
    outputs = Classifier(info, inference_arguments).compute_outputs(inputs, "audit", with_embeddings=True)
    feature_sets = [normalize_features(outputs[EMBEDDINGS]), *([embed_topics(inputs)] if is_english else [])]
    task = (MultiLabelTask if split.is_multi_label else Task)(labeled.classes)
    return build_audit_table(table, split, rows, compute_out_of_fold_logits(feature_sets, rows, task), task)
