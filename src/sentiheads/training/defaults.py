"""Defaults for the `TrainingArguments` that the user did not give, by the size of the data and the hardware."""

import math
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from .._compat import disable_data_parallel
from ..arguments import ModelArguments
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..metrics import PRIMARY_METRICS
from ..modeling.inference import has_native_bf16

LEARNING_RATE = 3e-5
LORA_LEARNING_RATE = 3e-4
HEAD_LEARNING_RATE = 1e-3
ADAPTER_LEARNING_RATE, ADAPTER_HEAD_LEARNING_RATE = 2e-5, 1e-4
MAX_EPOCHS = 20
ROWS_FOR_ONE_EPOCH = 16_000
ROWS_FOR_TWO_EPOCHS = 1000
MAX_STEPS_BETWEEN_SAVES = 500
MAX_VALIDATIONS = 4  # in a run so short that the line above asks for no more
MIN_ROWS_TO_SELECT = 200  # on fewer validation rows, checkpoint selection fits noise
MIN_UPDATES_FOR_LARGER_BATCH = 1000


def get_default_epochs(row_count: int, from_adapter: bool = False) -> int:
    """8 for 64 rows, 4 for 256, 2 from 1,000, and 1 from 16,000. From the sentiment adapter, half as many."""
    if row_count >= ROWS_FOR_ONE_EPOCH:
        return 1
    epochs = min(MAX_EPOCHS, math.ceil(2 * math.sqrt(max(1, ROWS_FOR_TWO_EPOCHS / row_count))))
    return math.ceil(epochs / 2) if from_adapter else epochs


def get_head_learning_rate(model: ModelArguments, from_adapter: bool) -> float:
    default = ADAPTER_HEAD_LEARNING_RATE if from_adapter else HEAD_LEARNING_RATE
    return default if model.head_learning_rate is None else model.head_learning_rate


def _get_hardware_defaults(overrides: dict[str, Any]) -> dict[str, Any]:
    accelerator = None if overrides.get("use_cpu") else torch.accelerator.current_accelerator(check_available=True)
    return {
        "use_cpu": accelerator is None,
        "bf16": not overrides.get("fp16") and has_native_bf16(accelerator or torch.device("cpu")),
        "dataloader_pin_memory": accelerator is not None and accelerator.type == "cuda",
    }


def _divide_global_batch(size: int, overrides: dict[str, Any], device_count: int) -> dict[str, int]:
    """The largest batch that each device may take, and the accumulation that makes up the rest."""
    if size < 1 or size % device_count:
        raise InvalidInputError(f"--global_batch_size must be a multiple of the {device_count} devices, not {size}.")
    if "gradient_accumulation_steps" in overrides:
        raise InvalidInputError("Give either --global_batch_size or --gradient_accumulation_steps, not both.")
    rows_per_device = size // device_count
    limit = min(rows_per_device, overrides.get("per_device_train_batch_size", rows_per_device))
    batch = next(rows for rows in range(limit, 0, -1) if rows_per_device % rows == 0)
    return {"per_device_train_batch_size": batch, "gradient_accumulation_steps": rows_per_device // batch}


def build_training_arguments(
    overrides: dict[str, Any],
    model: ModelArguments,
    output_dir: Path,
    row_count: int,
    validation_row_count: int,
    from_adapter: bool = False,
) -> TrainingArguments:
    batch_size = 8 if row_count < 256 else 16
    values = {
        "num_train_epochs": get_default_epochs(row_count, from_adapter),
        "per_device_train_batch_size": batch_size,
        "per_device_eval_batch_size": 32,
        "gradient_accumulation_steps": 1,
        "max_steps": -1,
        "learning_rate": LORA_LEARNING_RATE if model.lora else ADAPTER_LEARNING_RATE if from_adapter else LEARNING_RATE,
        "warmup_steps": 0.1,
        "weight_decay": 0.01,
        "optim": "adamw_torch_fused",
        "train_sampling_strategy": "group_by_length",
        "metric_for_best_model": "macro_f1",
        "save_total_limit": 1,  # and the best one
        "ddp_find_unused_parameters": False,
        "disable_tqdm": False,
        **_get_hardware_defaults(overrides),
        **overrides,
    }
    for name in ("num_train_epochs", "per_device_train_batch_size", "gradient_accumulation_steps"):
        if not values[name] > 0:
            raise InvalidInputError(f"--{name} must be above 0, not {values[name]}.")

    if (metric := values["metric_for_best_model"]).removeprefix("eval_") not in (*PRIMARY_METRICS, "loss"):
        raise InvalidInputError(
            f"--metric_for_best_model must be loss or one of {', '.join(PRIMARY_METRICS)}, not {metric!r}."
        )

    placement = {name: values[name] for name in ("use_cpu", "ddp_backend", "ddp_timeout") if name in values}
    with wrap_library_errors("Invalid training arguments"):
        device_count = TrainingArguments(str(output_dir), **placement).world_size
    if "per_device_train_batch_size" not in overrides:
        # More processes share a small run's batch. They enlarge it only while enough updates remain.
        largest = int(row_count * values["num_train_epochs"] / MIN_UPDATES_FOR_LARGER_BATCH / device_count)
        values["per_device_train_batch_size"] = max(1, batch_size // device_count, min(batch_size, largest))
    if model.global_batch_size is not None:
        values |= _divide_global_batch(model.global_batch_size, overrides, device_count)

    epochs = values["num_train_epochs"]
    steps_per_epoch = math.ceil(
        row_count / device_count / values["per_device_train_batch_size"] / values["gradient_accumulation_steps"]
    )
    steps = values["max_steps"] if values["max_steps"] > 0 else math.ceil(epochs * steps_per_epoch)
    interval = min(math.ceil(steps / min(math.ceil(epochs), MAX_VALIDATIONS)), MAX_STEPS_BETWEEN_SAVES)
    stops_early = model.early_stopping_patience is not None
    asked_to_validate = stops_early or overrides.keys() & {"eval_strategy", "eval_steps", "load_best_model_at_end"}
    if validation_row_count < (1 if asked_to_validate else MIN_ROWS_TO_SELECT):
        values |= {"load_best_model_at_end": False, "metric_for_best_model": None}
    if not validation_row_count:
        values["eval_strategy"] = "no"
    values.setdefault("eval_strategy", "epoch" if overrides.get("save_strategy") == "epoch" else "steps")
    values.setdefault("save_strategy", "epoch" if values["eval_strategy"] == "epoch" else "steps")
    values.setdefault("load_best_model_at_end", "no" not in (values["eval_strategy"], values["save_strategy"]))
    values.setdefault("save_steps", overrides.get("eval_steps", interval))
    values.setdefault("eval_steps", values["save_steps"])
    values.setdefault("logging_steps", max(1, steps // 10))
    with wrap_library_errors("Invalid training arguments"):
        return disable_data_parallel(TrainingArguments(output_dir=str(output_dir), **values))
