"""Trains a small transformer on a teacher's probabilities."""

import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, get_linear_schedule_with_warmup

from ..configuration.configuration_base import MULTI_LABEL, SINGLE_LABEL
from ..data.unlabeled import Inputs
from ..inference.calibration_fitting import fit_parameters
from ..modeling.calibration import Calibration
from ..modeling.inference import Outputs, TorchBackend, batch_by_length, has_native_bf16, pad_rows
from ..modeling.modeling_cisea_mrfe import CiseaMrfeForSequenceClassification
from ..modeling.tasks import MultiLabelTask, get_emotion_task, get_main_task
from ..utils import create_progress_bar

BATCH_ROWS = 16
LEARNING_RATE, HEAD_LEARNING_RATE = 1e-4, 1e-3
WARMUP_RATIO = 0.06
MAX_EPOCHS, MIN_ROWS_IN_ALL_EPOCHS = 10, 24_000
MIN_TRAINING_ROWS, MAX_VARIANTS_PER_TEXT = 8000, 8
MAX_SPAN_WORDS = 48  # bounds the cost of the variants of long reviews
_INHERITED_SETTINGS = ("label_codes", "emotion_codes", "label_separator")


def generate_variants(inputs: Inputs, seed: int) -> Inputs:
    """
    Spans of the texts, some joined to a span of another, up to `MIN_TRAINING_ROWS` in all (after Tang et al. 2019).

    They need not keep their text's sentiment, since the teacher labels them.
    """
    generator, variants = random.Random(seed), {}

    def sample_span(row: dict[str, str]) -> list[str]:
        words = row["text"].split()
        length = generator.randint(min(len(words), 3), min(len(words), MAX_SPAN_WORDS))
        return words[(start := generator.randint(0, len(words) - length)) : start + length]

    for index in range(min(MIN_TRAINING_ROWS - len(inputs), MAX_VARIANTS_PER_TEXT * len(inputs))):
        spans = [sample_span(row := inputs[index % len(inputs)])]
        if generator.random() < 0.5:
            spans.insert(generator.randrange(2), sample_span(generator.choice(inputs)))
        text = " ".join(word for span in spans for word in span)
        if text != row["text"]:
            variants[text, row.get("aspect")] = row | {"text": text}
    return list(variants.values())


def get_default_epochs(row_count: int) -> int:
    return max(1, min(MAX_EPOCHS, round(MIN_ROWS_IN_ALL_EPOCHS / row_count)))


def build_student(backbone: str, teacher_config: PreTrainedConfig) -> CiseaMrfeForSequenceClassification:
    """With the teacher's task. It has no label slot, whose instruction would lengthen every row."""
    task, emotion_task = get_main_task(teacher_config), get_emotion_task(teacher_config)
    model = CiseaMrfeForSequenceClassification.from_backbone(
        backbone,
        id2label=dict(enumerate(task.classes)),
        problem_type=MULTI_LABEL if isinstance(task, MultiLabelTask) else SINGLE_LABEL,
        emotion_names=emotion_task and emotion_task.classes,
        use_slot=False,
        supcon_weight=0.0,
        num_frozen_layers=0,
        freeze_embeddings=True,
    )
    model.config.update({name: value for name in _INHERITED_SETTINGS if (value := getattr(teacher_config, name, None))})
    model.config.class_values = list(task.class_values or ())
    return model


def train_on_logits(
    model: Any,
    rows: Sequence[list[int]],
    teacher_outputs: Outputs,
    pad_token_id: int,
    epochs: int,
    seed: int,
    learning_rates: tuple[float, float] = (LEARNING_RATE, HEAD_LEARNING_RATE),
) -> None:
    """Minimizes the cross-entropy to the teacher's probabilities. Such targets need no dropout."""
    tasks = {"labels": get_main_task(model.config), "emotion_ids": get_emotion_task(model.config)}
    targets = {
        name: task.compute_probabilities(teacher_outputs[task.output_name]) for name, task in tasks.items() if task
    }
    heads = set(model.new_parameters())
    groups = [
        {"params": [weight for weight in model.parameters() if (weight in heads) == is_head], "lr": rate}
        for is_head, rate in zip((False, True), learning_rates, strict=True)
    ]
    optimizer, generator = torch.optim.AdamW(groups, fused=True), random.Random(seed)
    batches = list(batch_by_length([len(row) for row in rows], 0, BATCH_ROWS))
    step_count, device = epochs * len(batches), model.device
    schedule = get_linear_schedule_with_warmup(optimizer, round(WARMUP_RATIO * step_count), step_count)
    for module in model.train().modules():
        if isinstance(module, nn.Dropout):
            module.eval()
    with create_progress_bar("student", step_count, "step") as bar:
        for batch in (batch for _ in range(epochs) for batch in generator.sample(batches, len(batches))):
            inputs = (part.to(device) for part in pad_rows([rows[index] for index in batch], pad_token_id))
            with torch.autocast(device.type, torch.bfloat16, enabled=has_native_bf16(device)):
                loss = model(*inputs, **{name: values[batch].to(device) for name, values in targets.items()}).loss
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            bar.update()
    model.eval()


def calibrate_student(
    model: Any, rows: list[list[int]], teacher_outputs: Outputs, teacher_config: PreTrainedConfig, pad_token_id: int
) -> None:
    """Fits a temperature to the teacher's probabilities on rows that the student has not trained on."""
    task, logits = get_main_task(teacher_config), TorchBackend(model, pad_token_id).run(rows)["logits"]
    probabilities = task.compute_probabilities(teacher_outputs["logits"]).double()
    temperature = fit_parameters(logits.double().clone(), probabilities, False, task)[1].temperature
    thresholds = task.thresholds if isinstance(task, MultiLabelTask) else None
    model.config.calibration = Calibration(
        temperature, validation_row_count=len(rows), label_thresholds=list(thresholds) if thresholds else None
    ).to_dict()
