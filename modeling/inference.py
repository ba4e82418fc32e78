"""Runs a model efficiently: length-sorted batches, and the precision and attention kernel that suit the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import chain, islice, starmap
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, pad
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.modeling_outputs import BaseModelOutput

from ..configuration.backbones import BACKBONES
from ..configuration.errors import InvalidInputError, NonFiniteOutputError

CPU_ATTENTION, GPU_ATTENTION = "sentiheads_cpu", "sentiheads_gpu"

SORT_BUFFER_SIZE = 2048  # read ahead and sorted together; bounds the memory that a stream needs
CPU_BATCH_TOKENS = 1024
ACCELERATOR_BATCH_TOKENS = 16_384
PAD_TO_MULTIPLE_OF = 16
SMALL_BATCH_TOKENS = 128  # up to here, reading the weights takes longer than the arithmetic
MIN_LARGE_HIDDEN_SIZE = 512  # a narrower model spends its time in Python, which `_CpuLinearMode` would add to
BATCH_OVERHEAD_RATIO = 1 / 16  # the fixed cost of a batch, as a share of the tokens in a full one
WEIGHT_SAMPLE_SIZE = 64
MICRO_BATCH_MAX_TOKENS = 2048

Input = str | Mapping[str, Any]  # a text, or a row with a `text` and template variables: `domain` and `aspect`
Encode = Callable[[Sequence[Input]], tuple[list[list[int]], list[bool]]]  # to token ids, and truncation flags
Outputs = dict[str, Tensor]  # "logits" and any others, each with a row for each input, on the CPU
ProgressCallback = Callable[[int], object]


def get_cpu_capabilities() -> Mapping[str, object]:
    cpu: Any = torch.cpu
    if hasattr(cpu, "get_capabilities"):
        return cpu.get_capabilities()
    # The oldest torch that transformers accepts has only these private functions.
    return {"avx512_bf16": cpu._is_avx512_bf16_supported(), "amx_bf16": cpu._is_amx_tile_supported()}


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = get_cpu_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _matmul_attention_forward(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """On a CPU with bfloat16 and no AMX, the fused kernel takes twice as long as two matrix products."""
    if not (value.is_cpu and value.dtype == torch.bfloat16) or module.is_causal or options.get("dropout"):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scores = (query * options["scaling"]) @ key.mT
    if attention_mask is not None:
        scores += torch.where(attention_mask, 0, scores.new_tensor(torch.finfo(scores.dtype).min))
    return (scores.softmax(dim=-1) @ value).transpose(1, 2).contiguous(), None


def _no_cudnn_attention_forward(*args: Any, **options: Any) -> tuple[Tensor, None]:
    """cuDNN plans anew for each shape, which takes longer than a batch does, and our batches differ in shape."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return sdpa_attention_forward(*args, **options)


for name, attend in {CPU_ATTENTION: _matmul_attention_forward, GPU_ATTENTION: _no_cudnn_attention_forward}.items():
    AttentionInterface.register(name, attend)
    AttentionMaskInterface.register(name, sdpa_mask)


def select_attention_implementation(model: Any, device: torch.device) -> None:
    """Replaces only the default SDPA implementation, and only on a supported backbone."""
    features, config = get_cpu_capabilities(), model.base_model.config
    if config.model_type not in BACKBONES or config._attn_implementation != "sdpa":
        return
    if device.type == "cuda":
        config._attn_implementation = GPU_ATTENTION
    elif device.type == "cpu" and features.get("avx512_bf16") and not features.get("amx_bf16"):
        config._attn_implementation = CPU_ATTENTION


_bf16_weights = WeakIdKeyDictionary()


def get_bf16_weight(weight: Tensor) -> Tensor:
    """A copy that is kept until the weight changes. Fused optimizers leave its version, so a sample is compared too."""
    version = 0 if weight.is_inference() else weight._version
    state = version, weight.flatten()[:: 1 + weight.numel() // WEIGHT_SAMPLE_SIZE].tolist()
    saved = _bf16_weights.get(weight)
    if saved is None or saved[0] != state:
        saved = _bf16_weights[weight] = state, weight.bfloat16()
    return saved[1]


@cache
def should_use_onednn() -> bool:
    """On an AMD CPU, MKL's float32 products with few rows take up to twice as long as oneDNN's."""
    return torch.backends.mkldnn.is_available() and "AMD" in str(get_cpu_capabilities().get("cpu_name"))


class _CpuLinearMode(TorchFunctionMode):
    """Speeds up the linear layers in this thread without changing the model, which the user may also be training."""

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if function is linear and len(args) == 3 and type(args[1]) is nn.Parameter and args[1].dtype == torch.float32:
            inputs, weight, bias = args
            if torch.is_autocast_enabled("cpu"):  # which would convert the weight on every call
                return linear(inputs, get_bf16_weight(weight), bias)
            if should_use_onednn():
                return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return function(*args, **(kwargs or {}))


def validate_finite_outputs(outputs: Mapping[str, Tensor | None]) -> None:
    """argmax would turn a row of NaN into the first class."""
    for name in ("logits", "emotion_logits"):
        if (values := outputs.get(name)) is not None and not values.isfinite().all():
            raise NonFiniteOutputError(
                f"The model's {name} are NaN or infinite. Its weights are damaged, its training diverged, or its "
                "activations overflow in this dtype."
            )


def _list_variable(rows: Sequence[Mapping[str, Any]], name: str, column: str | None, default: str | None) -> list[Any]:
    cells = (row.get(name, row.get(column or name)) for row in rows)
    return [cell.strip() or default if isinstance(cell, str) else default for cell in cells]  # an empty cell is NaN


def encode_inputs(
    tokenizer: Any,
    inputs: Sequence[Input],
    max_length: int | None = None,
    domain: str | None = None,
    aspect: str | None = None,
) -> tuple[list[list[int]], list[bool]]:
    rows = [row if isinstance(row, Mapping) else {"text": row} for row in inputs]
    for row in rows:
        if "text" not in row or row.get("text_pair") is not None:
            raise InvalidInputError(f"A row needs one text, under the key 'text'. This row's keys are {list(row)}.")
    domains = _list_variable(rows, "domain", tokenizer.domain_column, domain)
    aspects = _list_variable(rows, "aspect", tokenizer.aspect_column, aspect)
    tokenizer.validate_aspects(aspects)
    return tokenizer.encode_rows([row["text"] for row in rows], max_length, domains, aspect=aspects)


def encode_all(encode: Encode, items: Sequence[Input]) -> list[list[int]]:
    """The token ids, encoded one buffer at a time, since a tokenizer's encodings are far larger than the ids."""
    return [
        row
        for start in range(0, len(items), SORT_BUFFER_SIZE)
        for row in encode(items[start : start + SORT_BUFFER_SIZE])[0]
    ]


def get_batch_token_budget(device: torch.device) -> int:
    return CPU_BATCH_TOKENS if device.type == "cpu" else ACCELERATOR_BATCH_TOKENS


def batch_by_length(lengths: list[int], max_tokens: int, max_rows: int | None = None) -> Iterator[list[int]]:
    """Row numbers, longest rows first, in batches of `max_rows` rows if given, or else of `max_tokens` tokens."""
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    start = 0
    while start < len(order):
        size = max_rows or max(1, max_tokens // max(1, lengths[order[start]]))
        yield order[start : start + size]
        start += size


def split_padded_batch(batch: list[int], lengths: list[int], overhead_tokens: float) -> list[list[int]]:
    """Splits a batch, longest rows first, wherever that saves more padding than another batch costs."""
    savings = [(lengths[batch[0]] - lengths[row]) * (len(batch) - index) for index, row in enumerate(batch)]
    if max(savings) <= overhead_tokens:
        return [batch]
    index = savings.index(max(savings))
    return [
        part for half in (batch[:index], batch[index:]) for part in split_padded_batch(half, lengths, overhead_tokens)
    ]


def compute_padded_widths(lengths: list[int]) -> list[int]:
    """Long rows round up to a few widths, because a runtime compiles its kernels anew for each shape."""
    longest = max(lengths, default=0)
    return [
        length if length < 4 * PAD_TO_MULTIPLE_OF else min(longest, length + -length % PAD_TO_MULTIPLE_OF)
        for length in lengths
    ]


def pad_rows(rows: list[list[int]], pad_token_id: int, min_width: int = 0) -> tuple[Tensor, Tensor]:
    """The ids, padded on the right, and their attention mask."""
    width = max(min_width, *map(len, rows))
    mask = torch.arange(width) < torch.tensor([[len(row)] for row in rows])
    return torch.tensor([row + [pad_token_id] * (width - len(row)) for row in rows]), mask.long()


class Backend(ABC):
    """Turns rows of token ids into output tensors. It owns batching and padding."""

    def __init__(self, pad_token_id: int, batch_token_budget: int = CPU_BATCH_TOKENS) -> None:
        self.pad_token_id = pad_token_id
        self.batch_token_budget = batch_token_budget

    @abstractmethod
    def compute(self, input_ids: Tensor, mask: Tensor) -> Outputs:
        """The outputs for one right-padded batch."""

    def compute_widths(self, lengths: list[int]) -> list[int]:
        return compute_padded_widths(lengths)

    def compute_batches(self, batches: Iterable[tuple[Tensor, Tensor]], batch_count: int) -> Iterator[Outputs]:
        return starmap(self.compute, batches)

    def run(
        self, rows: list[list[int]], batch_size: int | None = None, on_progress: ProgressCallback | None = None
    ) -> Outputs:
        """The outputs for one or more rows, in their order. Copies of a row are computed once."""
        distinct_indices: dict[tuple[int, ...], int] = {}
        indices = [distinct_indices.setdefault(tuple(row), len(distinct_indices)) for row in rows]
        distinct = list(map(list, distinct_indices))
        if on_progress is not None:
            on_progress(len(rows) - len(distinct))
        widths = self.compute_widths([len(row) for row in distinct])
        batches = list(batch_by_length(widths, self.batch_token_budget, batch_size))
        if batch_size is None:
            overhead_tokens = BATCH_OVERHEAD_RATIO * self.batch_token_budget
            batches = [part for batch in batches for part in split_padded_batch(batch, widths, overhead_tokens)]
        inputs = (
            pad_rows([distinct[index] for index in batch], self.pad_token_id, widths[batch[0]]) for batch in batches
        )
        results = []
        for batch, outputs in zip(batches, self.compute_batches(inputs, len(batches)), strict=True):
            validate_finite_outputs(outputs)
            results.append(outputs)
            if on_progress is not None:
                on_progress(len(batch))
        if len(rows) == 1:
            return results[0]
        order = torch.tensor(list(chain(*batches))).argsort()[indices]
        return {name: torch.cat([outputs[name] for outputs in results])[order] for name in results[0]}


class TorchBackend(Backend):
    """Runs a PyTorch sequence classifier on the device where it is."""

    def __init__(self, model: PreTrainedModel, pad_token_id: int, allow_bf16: bool = True) -> None:
        weight = next(model.parameters())
        super().__init__(pad_token_id, get_batch_token_budget(weight.device))
        self.model = model
        self.uses_bf16 = allow_bf16 and weight.dtype == torch.float32 and has_native_bf16(weight.device)
        if self.uses_bf16 or weight.device.type == "cuda":
            select_attention_implementation(model, weight.device)

    def compute_widths(self, lengths: list[int]) -> list[int]:
        is_float32_on_cpu = self.model.device.type == "cpu" and self.model.dtype == torch.float32 and not self.uses_bf16
        return lengths if is_float32_on_cpu else compute_padded_widths(lengths)  # it compiles nothing for long rows

    def build_model_inputs(self, input_ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        return {"input_ids": input_ids, "attention_mask": mask}

    @torch.inference_mode()
    def compute(self, input_ids: Tensor, mask: Tensor) -> Outputs:
        device, is_small_batch = self.model.device, input_ids.numel() < SMALL_BATCH_TOKENS
        is_large_on_cpu = device.type == "cpu" and getattr(self.model.config, "hidden_size", 0) >= MIN_LARGE_HIDDEN_SIZE
        uses_linear_mode = is_large_on_cpu and (self.uses_bf16 or (is_small_batch and should_use_onednn()))
        # Without that mode's copies, a small batch does not repay the conversion of the weights.
        uses_autocast = self.uses_bf16 and (uses_linear_mode or not is_small_batch)
        with (
            torch.autocast(device.type, torch.bfloat16, enabled=uses_autocast),
            _CpuLinearMode() if uses_linear_mode else nullcontext(),
        ):
            output = self.model(**self.build_model_inputs(input_ids.to(device), mask.to(device)))
        return {name: output[name].float().cpu() for name in ("logits", "emotion_logits") if name in output}


def iter_outputs(
    encode: Encode,
    backend: Backend,
    inputs: Iterable[Input],
    batch_size: int | None = None,
    on_progress: ProgressCallback | None = None,
) -> Iterator[Outputs]:
    """The outputs for each buffer of inputs, with the flag "truncated" for each row."""
    if batch_size is not None and batch_size < 1:
        raise InvalidInputError(f"`batch_size` must be at least 1, not {batch_size}.")
    remaining = iter(inputs)
    # Batches of one gain nothing from sorting, so a live stream gets each result at once.
    buffer_size = 1 if batch_size == 1 else max(SORT_BUFFER_SIZE, batch_size or 0)
    while buffer := list(islice(remaining, buffer_size)):
        rows, truncation_flags = encode(buffer)
        yield backend.run(rows, batch_size, on_progress) | {"truncated": torch.tensor(truncation_flags)}


def should_split_batch(input_ids: Tensor) -> bool:
    return input_ids.is_cpu and input_ids.numel() > MICRO_BATCH_MAX_TOKENS


def encode_micro_batches(encode: Callable[[Tensor, Tensor], Any], input_ids: Tensor, mask: Tensor) -> BaseModelOutput:
    """Encodes rows of similar length together, which fits a CPU's caches, and joins their states for the loss."""
    lengths = mask.sum(dim=1).tolist()
    parts, order = [], []
    for rows in batch_by_length(lengths, MICRO_BATCH_MAX_TOKENS):
        end = lengths[rows[0]]
        states = encode(input_ids[rows, :end], mask[rows, :end]).last_hidden_state
        parts.append(pad(states, (0, 0, 0, mask.shape[1] - end)))
        order += rows
    joined: Any = torch.cat(parts)[torch.tensor(order).argsort()]
    return BaseModelOutput(last_hidden_state=joined)
