"""Pooling and layers that both models use. `states` is [batch, tokens, width] and `mask` is [batch, tokens]."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from transformers import initialization


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(~mask[..., None], 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def masked_max(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)


def gather_hidden_states(states: Tensor, positions: Tensor) -> Tensor:
    return states[torch.arange(states.shape[0], device=states.device), positions]


def reorder_tokens(states: Tensor, order: Tensor) -> Tensor:
    return states.gather(1, order[..., None].expand_as(states))


class AttentionPool(nn.Module):
    """A weighted mean with weights softmax(v · tanh(W h + b)) (CISEA-MRFE, Eq. 11)."""

    def __init__(self, width: int, attention_size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, attention_size)
        self.score = nn.Linear(attention_size, 1, bias=False)

    def forward(self, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = self.score(torch.tanh(self.hidden(keys)))  # [batch, items, 1]
        if mask is not None:
            scores = scores.masked_fill(~mask[..., None], -torch.inf)
        return (scores.softmax(dim=1) * values).sum(dim=1)


class CustomInitMixin(ABC):
    @abstractmethod
    def initialize_weights(self) -> None:
        """Use `transformers.initialization` here: unlike `torch.nn.init`, it spares weights that were loaded."""


class ZeroLinear(nn.Linear, CustomInitMixin):
    def initialize_weights(self) -> None:
        initialization.zeros_(self.weight)
        initialization.zeros_(self.bias)


class NearIdentityConv(nn.Conv1d, CustomInitMixin):
    """A depthwise convolution that starts by passing each token on almost unchanged."""

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def initialize_weights(self) -> None:
        kernel = 0.02 * torch.randn_like(self.weight)
        kernel[..., self.kernel_size[0] // 2] += 1
        initialization.copy_(self.weight, kernel)
        if self.bias is not None:
            initialization.zeros_(self.bias)
