"""A `Trainer` with the contrastive loss across processes, a learning rate for new layers, and CPU speed-ups."""

import math
from collections.abc import Iterator, Sized
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor, nn
from torch.distributed.nn.functional import all_gather
from torch.utils.data import Sampler, SequentialSampler
from transformers import PreTrainedModel
from transformers.trainer_pt_utils import LengthGroupedSampler, get_length_grouped_indices

from ..configuration.configuration_base import MULTI_LABEL
from ..modeling.inference import MICRO_BATCH_MAX_TOKENS, batch_by_length, select_attention_implementation
from ..modeling.model_utils import get_head_parameters
from ..modeling.tasks import IGNORE_INDEX, Task
from .hub_trainer import HubUploadTrainer

_RANDOM_LEVELS = 2**16

_TOKEN_KEYS = {"input_ids", "attention_mask"}
_LABEL_KEYS = {"labels", "emotion_ids"}


class CpuDropout(nn.Dropout):
    """Draws four decisions from each random number. On a CPU, PyTorch's dropout is a tenth of a training step."""

    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * _RANDOM_LEVELS)
        if not (self.training and input.is_cpu and 0 < dropped < _RANDOM_LEVELS) or torch.compiler.is_compiling():
            return super().forward(input)
        numbers = torch.empty(math.ceil(input.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: input.numel()].view(input.shape)
        keeps = draws >= dropped - _RANDOM_LEVELS // 2
        return input * keeps.view(torch.uint8).to(input.dtype).div_(1 - self.p)


def install_cpu_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.__class__ = CpuDropout


def split_micro_batches(batch: dict[str, Tensor]) -> list[tuple[dict[str, Tensor], float]]:
    """Parts that fit a CPU's caches, each with its weight in the mean loss. A batch with unknown keys is not split."""
    labels = [batch[name] for name in batch.keys() & _LABEL_KEYS]
    has_class_ids = "labels" not in batch or not (batch["labels"].ndim > 1 or batch["labels"].is_floating_point())
    is_known = batch.keys() - _LABEL_KEYS == _TOKEN_KEYS and labels and has_class_ids
    if not is_known or batch["input_ids"].numel() <= MICRO_BATCH_MAX_TOKENS:
        return [(batch, 1.0)]
    labeled = torch.where(torch.stack(list(map(Task.has_target, labels))).any(dim=0))[0]
    mask = batch["attention_mask"][labeled]
    ends = (mask * torch.arange(1, mask.shape[1] + 1)).amax(dim=1).tolist()
    parts = []
    for members in batch_by_length(ends, MICRO_BATCH_MAX_TOKENS):
        rows, end = labeled[members], ends[members[0]]
        part = {name: values[rows, :end] if name in _TOKEN_KEYS else values[rows] for name, values in batch.items()}
        parts.append((part, len(rows) / len(labeled)))
    return parts or [(batch, 1.0)]


class SeededLengthSampler(Sampler[int]):
    """Groups rows by length. The order depends on seed and epoch alone, so a resumed run sees the same batches."""

    def __init__(self, lengths: list[int], batch_size: int, seed: int) -> None:
        self.lengths = lengths
        self.batch_size = batch_size
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed * 10_007 + self.epoch)
        return iter(get_length_grouped_indices(self.lengths, self.batch_size, generator=generator))


def gather_rows(rows: Tensor) -> Tensor:
    """The rows of all processes. Unlike `accelerator.gather`, this passes gradients back."""
    return torch.cat(all_gather(rows.contiguous()))


class SupConTrainer(HubUploadTrainer):
    """
    Trains our models, or any stock classifier. The loss is the model's own, so the stock `Trainer` gives the same one.

    Args:
        head_learning_rate: The rate for layers that did not come pretrained. By default, `args.learning_rate`.
    """

    def __init__(self, *args: Any, head_learning_rate: float | None = None, **kwargs: Any) -> None:
        self.head_learning_rate = head_learning_rate
        self._loss_weight = 1.0
        super().__init__(*args, **kwargs)
        self._optimize_model(self.model)
        # A classifier's loss is a mean over rows. `Trainer` would treat a stock model's as a sum.
        self.model_accepts_loss_kwargs = False
        if self._has_sentiheads_model:
            self.label_smoother = None  # it would replace the model's loss, with all its other terms

    def _optimize_model(self, model: nn.Module | None) -> None:
        if isinstance(model, PreTrainedModel | PeftModel):
            select_attention_implementation(_unwrap_peft_model(model), self.args.device)
            install_cpu_dropout(model)

    def call_model_init(self, *args: Any, **kwargs: Any) -> nn.Module:
        model = super().call_model_init(*args, **kwargs)
        self._optimize_model(model)
        return model

    def _hp_search_setup(self, trial: Any) -> None:
        # The stock method sets only the names that `args` has.
        vars(self.args)["head_learning_rate"] = (
            None if self.head_learning_rate is None else float(self.head_learning_rate)
        )
        super()._hp_search_setup(trial)
        self.head_learning_rate = vars(self.args).pop("head_learning_rate")

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """A tie goes to the checkpoint with the lower validation loss."""
        if super()._determine_best_metric(metrics, trial):
            return True
        if (name := self.args.metric_for_best_model) is None or self.state.best_global_step is None:
            return False
        losses = {entry["step"]: entry["eval_loss"] for entry in self.state.log_history if "eval_loss" in entry}
        is_tied = metrics[f"eval_{name.removeprefix('eval_')}"] == self.state.best_metric
        if is_tied and metrics.get("eval_loss", math.inf) < losses.get(self.state.best_global_step, -math.inf):
            self.state.best_global_step = self.state.global_step
            return True
        return False

    @property
    def _has_sentiheads_model(self) -> bool:
        return hasattr(_unwrap_peft_model(self.model), "new_parameters")  # a checkpoint's own code has its own classes

    @property
    def _has_multi_label_loss(self) -> bool:
        """The stock multi-label loss cannot ignore a row."""
        return self._has_sentiheads_model and _unwrap_peft_model(self.model).config.problem_type == MULTI_LABEL

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        batches, num_items = super().get_batch_samples(*args, **kwargs)
        rows: Any = self.train_dataset
        is_last = self.accelerator.gradient_state.end_of_dataloader and not self.args.dataloader_drop_last
        if self.args.world_size > 1 and batches and is_last and isinstance(rows, Sized):
            # accelerate fills the last batch with repeats, which must not count, least of all as positives.
            size = self.args.per_device_train_batch_size
            num_real = (len(rows) - 1) % (size * self.args.world_size) + 1 - size * self.args.process_index
            for name in batches[-1].keys() & {"labels", "emotion_ids"}:
                targets = batches[-1][name]
                if not targets.is_floating_point() or (name == "labels" and self._has_multi_label_loss):
                    targets[max(0, num_real) :] = IGNORE_INDEX
                elif name == "emotion_ids":
                    targets[max(0, num_real) :] = 0
        return batches, num_items

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Tensor:
        # The contrastive loss, and a user's own, may compare rows. Processes must take equal numbers of steps.
        is_own_loss = self.compute_loss_func is None and type(self).compute_loss is SupConTrainer.compute_loss
        is_mean_of_rows = is_own_loss and getattr(_unwrap_peft_model(self.model), "projection", None) is None
        splits = is_mean_of_rows and self.args.device.type == "cpu" and self.args.world_size == 1
        losses = []
        for part, self._loss_weight in split_micro_batches(inputs) if splits else [(inputs, 1.0)]:
            losses.append(super().training_step(model, part, *args, **kwargs))
        self._loss_weight = 1.0
        return torch.stack(losses).sum()

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        shares_batch = self.args.world_size > 1 and model.training
        if self._has_sentiheads_model:
            inputs = {**inputs, "gather_rows": gather_rows if shares_batch else None}
            if self.args.label_smoothing_factor:
                inputs["smoothing"] = self.args.label_smoothing_factor
        elif shares_batch and "labels" in inputs:
            count = (inputs["labels"] != IGNORE_INDEX).sum().float()
            loss: Any = super().compute_loss(model, inputs, *args, **kwargs)
            return torch.where(count > 0, loss, 0) * count / self.accelerator.reduce(count, "mean")
        loss = super().compute_loss(model, inputs, *args, **kwargs)
        return loss if self._loss_weight == 1 else loss * self._loss_weight

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new and self.head_learning_rate is not None:
            model = _unwrap_peft_model(self.model)
            new_parameters = set(model.new_parameters() if self._has_sentiheads_model else get_head_parameters(model))
            for group in list(optimizer.param_groups):
                heads = [parameter for parameter in group["params"] if parameter in new_parameters]
                group["params"] = [parameter for parameter in group["params"] if parameter not in new_parameters]
                optimizer.add_param_group({**group, "params": heads, "lr": self.head_learning_rate})
        return optimizer

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Sampler[int] | None:
        sampler = super()._get_train_sampler(*args, **kwargs)
        if isinstance(sampler, LengthGroupedSampler):
            seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
            return SeededLengthSampler(list(sampler.lengths), sampler.batch_size, seed)
        return sampler

    def _get_eval_sampler(self, eval_dataset: Any) -> Sampler[int] | None:
        sampler = super()._get_eval_sampler(eval_dataset)
        # The stock sampler would return predictions in a shuffled order.
        return SequentialSampler(eval_dataset) if isinstance(sampler, LengthGroupedSampler) else sampler


def _unwrap_peft_model(model: Any) -> Any:
    return model.get_base_model() if isinstance(model, PeftModel) else model
