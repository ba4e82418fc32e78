"""Fits the first stage of `--fast` to the full model's logits, and its routing thresholds on held-out rows."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, mse_loss, normalize

from ..inference.calibration_fitting import fit_temperature
from ..inference.cascade import GUARD_FEATURES, FirstStage
from ..inference.students import WIDTH, HashedNgramModel, LstmStudent, apply_tfidf, count_features
from ..modeling.inference import Outputs, batch_by_length, pad_rows
from ..modeling.tasks import Task
from .routing import Routing, fit_routing

MIN_TEXTS_WITH_A_FEATURE = 3  # so that a name in one or two texts leaves no trace
EPOCHS = 5
STEPS_IN_AN_EPOCH = 800
MIN_BATCH_ROWS = 16
MIN_BOUNDARY_MARGIN = -1.0  # in logits
MIN_WINDOWS_TO_CENTER = 1000
OUTLIER_QUANTILE = 0.03  # of the user's own texts, which are escalated so that out-of-distribution texts are too


def _fit_ngram_model(rows: list[list[int]], logits: Tensor) -> HashedNgramModel:
    counts = count_features(rows)
    texts_with = np.bincount(counts.indices, minlength=counts.shape[1])
    kept = texts_with >= MIN_TEXTS_WITH_A_FEATURE
    idf = np.where(kept, 1 + np.log(len(rows) / np.maximum(texts_with, 1)), 0).astype(np.float32)
    ridge = Ridge().fit(apply_tfidf(counts, idf)[:, kept], logits.numpy())
    weights = np.zeros((len(idf), logits.shape[1]), np.float32)
    weights[kept] = ridge.coef_.T
    return HashedNgramModel(idf, weights, ridge.intercept_.astype(np.float32))


def _fit_lstm_student(rows: list[list[int]], logits: Tensor, embeddings: Tensor) -> LstmStudent:
    torch.manual_seed(0)
    width = embeddings.shape[1]
    embeddings = normalize(embeddings - embeddings.mean(dim=0), dim=1) * width**0.5
    narrow, model = nn.Linear(width, WIDTH), LstmStudent(torch.empty(0), logits.shape[1])
    batches = [
        (*pad_rows([rows[row] for row in batch], 0), logits[batch])
        for batch in batch_by_length([*map(len, rows)], 0, max(MIN_BATCH_ROWS, len(rows) // STEPS_IN_AN_EPOCH))
    ]
    parameters = [*narrow.parameters(), *model.parameters()]
    optimizer = torch.optim.AdamW(parameters, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=EPOCHS * len(batches), pct_start=0.1)
    for _ in range(EPOCHS):
        for ids, mask, targets in (batches[index] for index in torch.randperm(len(batches))):
            tokens, indices = ids.unique(return_inverse=True)
            mse_loss(model(dropout(embedding(indices, narrow(embeddings[tokens])), 0.1), mask), targets).backward()
            nn.utils.clip_grad_norm_(parameters, 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.table = narrow(embeddings).detach()
    return model


def _center_logits(window_logits: Tensor) -> Tensor:
    """Removes the model's class bias on fragments, which would mask one class's verdicts and inflate the other's."""
    return window_logits - window_logits.mean(dim=0) if len(window_logits) >= MIN_WINDOWS_TO_CENTER else window_logits


def fit_thresholds(
    stage: FirstStage,
    held_out: list[list[int]],
    teacher_outputs: Outputs,
    student_outputs: Outputs | None = None,
    student_cost: float = 0.0,
) -> tuple[FirstStage, Routing]:
    outputs, features = stage.compute_outputs(held_out)
    outlier_thresholds = (
        feature.quantile(OUTLIER_QUANTILE, interpolation="lower")
        for feature in (features.feature_coverage, features.token_count)
    )
    thresholds = torch.tensor([0, MIN_BOUNDARY_MARGIN, *outlier_thresholds, 0])
    passes_guards = features.find_passing_rows(thresholds, GUARD_FEATURES)
    routing = fit_routing(outputs, passes_guards, teacher_outputs, student_outputs, student_cost)
    thresholds[0], thresholds[-1] = routing.first_margin, routing.emotion_margin
    return replace(stage, thresholds=thresholds), routing


def fit_first_stage(
    rows: list[list[int]],
    teacher_outputs: Outputs,
    text_count: int,
    held_out: list[list[int]],
    held_out_outputs: Outputs,
    embeddings: Tensor,
    template_lengths: tuple[int, int],
) -> FirstStage:
    """
    A stage that lacks only its thresholds.

    `rows` are `text_count` different texts, and then their boundary windows. `embeddings` are the full model's.
    """
    parts = [teacher_outputs[name] for name in ("logits", "emotion_logits") if name in teacher_outputs]
    centered = torch.cat([logits - logits.mean(dim=1, keepdim=True) for logits in parts], dim=1)
    targets = torch.cat([centered[:text_count], _center_logits(centered[text_count:])])
    models = _fit_ngram_model(rows[:text_count], targets[:text_count]), _fit_lstm_student(rows, targets, embeddings)
    class_count = torch.tensor(parts[0].shape[1])
    stage = FirstStage(*models, torch.tensor(template_lengths), torch.ones(1), torch.empty(0), class_count)
    probabilities = Task.compute_probabilities(held_out_outputs["logits"]).double()
    calibration = fit_temperature(stage.compute_outputs(held_out)[0]["logits"], probabilities, allow_bias=False)
    return replace(stage, temperature=torch.tensor([calibration.temperature]))
