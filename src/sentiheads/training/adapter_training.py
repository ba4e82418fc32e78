"""Trains a sentiment adapter for one epoch, from a bare backbone or from an earlier adapter."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import get_linear_schedule_with_warmup, set_seed

from ..configuration.lexicon import SENTIMENT_SCALES
from ..data.splits import MAX_FREQUENT_TEXT_WORDS, Example
from ..data.training_record import TrainingRecord
from ..modeling.inference import batch_by_length, has_native_bf16, pad_rows
from ..modeling.layers import masked_mean
from ..modeling.modeling_cisea_mrfe import CiseaMrfeForSequenceClassification
from ..modeling.tasks import get_emotion_task
from ..pretrained.adapters import (
    EMOTION_NAMES,
    MEAN_POOL_CLASSIFIER,
    OUTPUT_COUNT,
    SCALE_OUTPUTS,
    AdapterConfig,
    SentimentAdapter,
    hash_weights,
)
from ..tokenization.preprocessing import DEFAULT_ASPECT_TEMPLATE, DEFAULT_TEMPLATE
from ..tokenization.tokenization_instruction import InstructionTokenizer
from ..utils import create_progress_bar
from .adapter_data import AdapterRow, RowSampler, Stars
from .adapter_teacher import add_teacher_labels

LORA_RANK, LORA_ALPHA = 16, 32
LABEL_SMOOTHING = 0.05
MEAN_POOL_LOSS_WEIGHT = 0.3
WARMUP_RATIO = 0.05

# The ratings that each class of a trained scale stands for.
_SCALE_STARS = {2: [{1, 2}, {4, 5}], 3: [{1, 2}, {3}, {4, 5}], 5: [{1}, {2}, {3}, {4}, {5}]}
_ARCHITECTURE_FIELDS = ("model_type", "num_hidden_layers", "hidden_size", "vocab_size")


@dataclass(frozen=True)
class Stage:
    mix: dict[str, int | list[int]]
    seed: int
    learning_rate: float = 5e-4
    polarity_weight_on_stars: float = 1.0  # of the star scale's loss, for rows that have a polarity but no rating
    max_length: int = 96
    batch_tokens: int = 768
    teacher: str | None = None  # a classifier of 1 to 5 stars


def build_allowed_outputs(stars: Stars, star_weight: float = 1.0) -> list[float]:
    """For each output, its scale's loss weight if the label allows its class, else 0."""
    return [
        0.0 if ratings.isdisjoint(stars) else star_weight if class_count == 5 else 1.0
        for class_count, scale in _SCALE_STARS.items()
        for ratings in scale
    ]


def build_soft_targets(star_probabilities: Sequence[float]) -> list[float]:
    """For each output, the total probability of its ratings. A row without a soft label has zeros."""
    probabilities = dict(enumerate(star_probabilities, start=1))
    return [
        sum(probabilities.get(stars, 0.0) for stars in ratings) for scale in _SCALE_STARS.values() for ratings in scale
    ]


def compute_soft_label_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """For each row, the mean over the scales of the smoothed cross-entropy, weighted by the targets' sum."""
    losses = []
    for class_count in _SCALE_STARS:
        outputs = SCALE_OUTPUTS[class_count]
        smoothed = targets[:, outputs].lerp(targets[:, outputs].mean(dim=1, keepdim=True), LABEL_SMOOTHING)
        losses.append(nn.functional.cross_entropy(logits[:, outputs], smoothed, reduction="none"))
    return torch.stack(losses).mean(dim=0)


def compute_partial_label_losses(logits: Tensor, allowed: Tensor) -> Tensor:
    """For each row, the mean over the scales of -log of the allowed classes' total probability, with smoothing."""
    losses = []
    for class_count in _SCALE_STARS:
        outputs = SCALE_OUTPUTS[class_count]
        log_probabilities, is_allowed = logits[:, outputs].log_softmax(dim=1), allowed[:, outputs] > 0
        log_likelihood = log_probabilities.masked_fill(~is_allowed, -1e4).logsumexp(dim=1)
        loss = -(1 - LABEL_SMOOTHING) * log_likelihood - LABEL_SMOOTHING * log_probabilities.mean(dim=1)
        losses.append(loss * allowed[:, outputs].amax(dim=1))
    return torch.stack(losses).mean(dim=0)


class AdapterModel(nn.Module):
    """CISEA-MRFE with LoRA and the outputs of every scale, and a second output layer over the mean hidden state."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        words = [word for class_count in _SCALE_STARS for word in SENTIMENT_SCALES[class_count]]
        self.model: Any = CiseaMrfeForSequenceClassification.from_backbone(
            backbone, num_labels=OUTPUT_COUNT, label_words=words, emotion_names=EMOTION_NAMES
        )
        encoder = self.model.backbone.requires_grad_(False)
        self.backbone_sha256 = hash_weights(encoder)
        assert self.model.slot is not None
        self.model.slot.transform.requires_grad_(False)
        self.model.add_module(MEAN_POOL_CLASSIFIER, nn.Linear(encoder.config.hidden_size, OUTPUT_COUNT))
        layers = [name for name, module in encoder.named_modules() if isinstance(module, nn.Linear)]
        inject_adapter_in_model(LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=layers), encoder)
        for module in encoder.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0  # one epoch does not overfit

    def get_adapter_weights(self) -> dict[str, nn.Parameter]:
        return {
            name.removesuffix(".default.weight"): parameter
            for name, parameter in self.model.named_parameters()
            if not name.startswith("backbone.") or ".lora_" in name
        }

    def forward(self, input_ids: Tensor, mask: Tensor, allowed: Tensor, targets: Tensor, emotion_ids: Tensor) -> Tensor:
        states = self.model.encode(input_ids, mask).last_hidden_state
        output = self.model.classify(states, input_ids, mask)
        mean_pool_logits = self.model.get_submodule(MEAN_POOL_CLASSIFIER)(masked_mean(states, mask)).float()
        emotion_task = get_emotion_task(self.model.config)
        assert emotion_task is not None
        losses, mean_pool_losses = (
            compute_partial_label_losses(logits, allowed) + compute_soft_label_losses(logits, targets)
            for logits in (output.logits, mean_pool_logits)
        )
        return (
            losses
            + MEAN_POOL_LOSS_WEIGHT * mean_pool_losses
            + emotion_task.compute_row_losses(output.emotion_logits, emotion_ids)
        ).mean()


def _build_batches(backbone: str, rows: Sequence[AdapterRow], stage: Stage) -> list[tuple[Tensor, ...]]:
    """Rows of equal length share a batch, which wastes no padding. The batches are in random order."""
    tokenizer = InstructionTokenizer.from_backbone(
        backbone, max_length=stage.max_length, aspect_template=DEFAULT_ASPECT_TEMPLATE
    )
    generator = random.Random(stage.seed)
    rows = generator.sample(rows, len(rows))
    token_ids = tokenizer.encode_rows([row.text for row in rows], aspect=[row.aspect for row in rows])[0]
    batches: list[tuple[Tensor, ...]] = []
    for indices in batch_by_length(list(map(len, token_ids)), stage.batch_tokens):
        input_ids, mask = pad_rows([token_ids[index] for index in indices], tokenizer.pad_token_id)
        members = [rows[index] for index in indices]
        allowed = torch.tensor(
            [
                build_allowed_outputs(row.stars, 1.0 if row.is_rating else stage.polarity_weight_on_stars)
                for row in members
            ]
        )
        targets = torch.tensor([build_soft_targets(row.star_probabilities) for row in members], dtype=torch.float32)
        batches.append((input_ids, mask.bool(), allowed, targets, torch.tensor([row.emotion_id for row in members])))
    return generator.sample(batches, len(batches))


def _run_epoch(model: AdapterModel, batches: list[tuple[Tensor, ...]], learning_rate: float) -> None:
    accelerator = Accelerator()
    model.to(accelerator.device).train()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, round(WARMUP_RATIO * len(batches)), len(batches))
    with create_progress_bar("adapter", len(batches), "step") as bar:
        for batch in batches:
            with torch.autocast(accelerator.device.type, torch.bfloat16, has_native_bf16(accelerator.device)):
                loss = model(*(tensor.to(accelerator.device) for tensor in batch))
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            bar.update()


def train_adapter(
    backbone: str,
    stage: Stage,
    data_directory: Path,
    output_directory: Path,
    previous: SentimentAdapter | None = None,
    languages: Sequence[str] = ("en",),
    cache_directory: Path | None = None,
) -> SentimentAdapter:
    rows = RowSampler(data_directory, stage.seed).sample_rows(stage.mix)
    if stage.teacher is not None:
        rows = add_teacher_labels(rows, stage.teacher, cache_directory)
    set_seed(stage.seed)
    model = AdapterModel(backbone)
    if previous is not None:
        previous.validate_backbone_hash(model.backbone_sha256)
        for name, parameter in model.get_adapter_weights().items():
            parameter.data.copy_(previous.weights[name])
    _run_epoch(model, _build_batches(backbone, rows, stage), stage.learning_rate)

    # A short text, such as "Great!", identifies no row: any user's data has independent rows with it.
    record = (previous.training_record if previous else TrainingRecord()).add_rows(
        [
            Example(text, 0)
            for row in rows
            for text in (row.text, *row.sentences)
            if len(text.split()) > MAX_FREQUENT_TEXT_WORDS
        ]
    )
    config = AdapterConfig(
        backbone=backbone,
        backbone_sha256=model.backbone_sha256,
        architecture={name: getattr(model.model.backbone.config, name) for name in _ARCHITECTURE_FIELDS},
        languages=list(languages),
        lora_scale=LORA_ALPHA / LORA_RANK,
        template=DEFAULT_TEMPLATE,
        aspect_template=DEFAULT_ASPECT_TEMPLATE,
        stages=[*(previous.config.stages if previous else ()), asdict(stage)],
    )
    return SentimentAdapter.create(output_directory, config, model.get_adapter_weights(), record)
