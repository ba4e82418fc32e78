"""Trains one model on one set of rows, from the start or from an interrupted run's checkpoint."""

import logging
import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import PartialState
from torch import Tensor
from transformers import (
    EarlyStoppingCallback,
    EvalPrediction,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    set_seed,
)

from ..configuration.errors import InvalidInputError, NonFiniteOutputError, wrap_library_errors
from ..data.splits import Example, oversample_minority_classes
from ..inference.checkpoints import ModelInfo
from ..metrics import PRIMARY_METRICS, compute_logit_metrics
from ..modeling.inference import TorchBackend, encode_all, encode_inputs
from ..modeling.tasks import IGNORE_INDEX, Task, get_emotion_task, get_main_task
from ..tokenization.tokenization_instruction import InstructionTokenizer
from ..utils import create_progress_bar
from .config import Settings, TrainingConfig
from .data_preparation import TrainingData
from .defaults import build_training_arguments, get_default_epochs, get_head_learning_rate
from .model_builder import add_adapters, build_model
from .run_directory import find_latest_complete_checkpoint
from .trainer import SupConTrainer

MIN_EMOTION_TARGET_ROWS, EMOTION_TARGET_RATIO = 256, 0.125
DIVERGENCE_MESSAGE = "Training diverged: the model's outputs are not finite numbers. Lower --learning_rate."

logger = logging.getLogger(__name__)


class FitOutput(NamedTuple):
    arguments: TrainingArguments
    head_learning_rate: float
    from_adapter: bool
    history: list[dict[str, float]]  # what `Trainer` logged


class _ProgressBar(TrainerCallback):
    """One bar with the latest loss, in place of `Trainer`'s bars and log dictionaries."""

    def __init__(self, description: str | None) -> None:
        self.description = description

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        description = self.description if state.is_world_process_zero else None
        self.bar = create_progress_bar(description, state.max_steps - state.global_step, "step")

    def on_step_end(self, *_: object, **__: object) -> None:
        self.bar.update()

    def on_log(self, *_: object, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            self.bar.set_postfix(loss=f"{kwargs['logs']['loss']:.3f}", refresh=False)

    def on_train_end(self, *_: object, **__: object) -> None:
        self.bar.close()


class _ResumableEarlyStopping(EarlyStoppingCallback):
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        # The stock callback restarts its count, so a resumed run would train longer than an uninterrupted one.
        saved: Any = state.stateful_callbacks
        self.early_stopping_patience_counter = saved[type(self).__name__]["attributes"][
            "early_stopping_patience_counter"
        ]

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self.early_stopping_patience_counter >= self.early_stopping_patience:
            control.should_training_stop, control.should_evaluate, control.should_save = True, False, False


def _encode_rows(
    tokenizer: InstructionTokenizer, rows: Sequence[Example], class_count: int, key: str = "labels"
) -> list[dict[str, Any]]:
    token_ids = encode_all(partial(encode_inputs, tokenizer), [row.inputs for row in rows])
    return [
        {"input_ids": input_ids, key: row.get_target(class_count)}
        for input_ids, row in zip(token_ids, rows, strict=True)
    ]


def _add_emotion_targets(model: Any, pad_token_id: int, rows: list[dict[str, Any]], seed: int) -> None:
    """The starting model's own emotions for a sample of the rows. Without targets, its emotion channels drift."""
    token_ids = list(dict.fromkeys(tuple(row["input_ids"]) for row in rows))
    count = min(len(token_ids), max(MIN_EMOTION_TARGET_ROWS, round(EMOTION_TARGET_RATIO * len(token_ids))))
    sample = random.Random(seed).sample(token_ids, count)
    logits = TorchBackend(model.eval().to(PartialState().device), pad_token_id).run(list(map(list, sample)))[
        "emotion_logits"
    ]
    targets = dict(zip(sample, Task.compute_probabilities(logits).tolist(), strict=True))
    for row in rows:
        row["emotion_ids"] = targets.get(tuple(row["input_ids"]), [0.0] * logits.shape[1])


def _build_training_rows(
    config: TrainingConfig, data: TrainingData, model: Any, tokenizer: InstructionTokenizer, from_adapter: bool
) -> tuple[list[dict[str, Any]], Settings]:
    """The rows of one epoch, and the `TrainingArguments` that the user or these rows fix."""
    examples = [*data.train, *data.augmented_rows]
    rows = _encode_rows(
        tokenizer,
        oversample_minority_classes(examples) if config.data.repeat_rare_classes else examples,
        len(data.classes),
    )
    if data.emotions is None:
        if get_emotion_task(model.config) is not None:
            _add_emotion_targets(model, tokenizer.pad_token_id, rows, config.seed)
        return rows, config.training
    emotion_rows = _encode_rows(tokenizer, data.emotions.train, len(data.emotions.names), "emotion_ids")
    if "num_train_epochs" not in config.training:
        # One long epoch, in which each task's rows are seen as often as they would be alone.
        rows, emotion_rows = (part * get_default_epochs(len(part), from_adapter) for part in (rows, emotion_rows))
    no_labels = [float(IGNORE_INDEX)] * len(data.classes) if data.is_multi_label else IGNORE_INDEX
    no_targets = {"labels": no_labels, "emotion_ids": IGNORE_INDEX}
    # The best checkpoint for sentiment may be one that has not learned the emotions yet.
    defaults = {"num_train_epochs": 1, "load_best_model_at_end": config.model.early_stopping_patience is not None}
    return [no_targets | row for row in rows + emotion_rows], defaults | config.training


def _compute_primary_metrics(task: Task, output: EvalPrediction) -> dict[str, float]:
    metrics = compute_logit_metrics(torch.tensor(output.predictions), torch.tensor(output.label_ids), task)
    return {name: metrics[name] for name in PRIMARY_METRICS}


def _select_logits(outputs: Tensor | tuple[Tensor, ...], labels: Tensor) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs  # stock BART also returns its encoder's states


def fit(
    config: TrainingConfig,
    base: ModelInfo,
    data: TrainingData,
    checkpoint_directory: Path,
    destination: Path,
    description: str = "train",
) -> FitOutput:
    set_seed(config.seed)
    model: Any
    model, tokenizer = build_model(config, base, data)
    from_adapter = hasattr(model.config, "sentiment_adapter") and not hasattr(base.config, "sentiment_adapter")
    rows, overrides = _build_training_rows(config, data, model, tokenizer, from_adapter)
    if config.model.lora:
        model = add_adapters(model, config.model.lora_rank, config.model.lora_alpha)
    head_learning_rate = get_head_learning_rate(config.model, from_adapter)
    arguments = build_training_arguments(
        overrides, config.model, checkpoint_directory, len(rows), len(data.calibration_indices), from_adapter
    )
    callbacks: list[TrainerCallback] = [_ProgressBar(description if config.shows_progress else None)]
    validation = None
    if arguments.eval_strategy != "no":
        validation = sorted(
            _encode_rows(tokenizer, data.calibration_rows, len(data.classes)), key=lambda row: len(row["input_ids"])
        )
        if config.model.early_stopping_patience is not None:
            callbacks.append(_ResumableEarlyStopping(config.model.early_stopping_patience))
    with wrap_library_errors("Invalid training arguments"):
        trainer = SupConTrainer(
            model=model,
            args=arguments,
            processing_class=tokenizer,
            train_dataset=rows,
            eval_dataset=validation,
            compute_metrics=partial(_compute_primary_metrics, get_main_task(model.config)),
            preprocess_logits_for_metrics=_select_logits,
            callbacks=callbacks,
            head_learning_rate=head_learning_rate,
        )
    for callback in trainer.callback_handler.callbacks[:]:
        if type(callback).__name__ in ("PrinterCallback", "ProgressCallback", "NotebookProgressCallback"):
            trainer.remove_callback(callback)
    checkpoint = find_latest_complete_checkpoint(checkpoint_directory)
    if checkpoint is not None:
        logger.info(f"Resuming from {checkpoint.name}.")
    elif arguments.resume_from_checkpoint and not Path(arguments.resume_from_checkpoint).is_dir():
        raise InvalidInputError(
            "--resume_from_checkpoint is not a directory. To resume a run, repeat its command without it."
        )
    try:
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else arguments.resume_from_checkpoint)
    except NonFiniteOutputError as error:
        raise InvalidInputError(DIVERGENCE_MESSAGE) from error
    if arguments.should_save:
        for path in destination.glob("*"):  # from an interrupted save, such as the weights' temporary file
            path.unlink()
        # Not `trainer.save_model`, which adds a pickle of the arguments with their local paths.
        (model.merge_and_unload() if config.model.lora else model).save_pretrained(destination)
        tokenizer.save_pretrained(destination)
    trainer.accelerator.wait_for_everyone()
    return FitOutput(arguments, head_learning_rate, from_adapter, trainer.state.log_history)
