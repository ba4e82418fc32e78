"""
Adaptive attention (Eq. 2-4) with supervised contrastive learning.

The gates reach the attention modules through the backbone's keyword arguments. No module holds per-call state, so
gating works with threads, activation checkpointing and adapters.
"""

import copy
import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ..configuration.backbones import BackboneSpec
from ..configuration.configuration_adaptive_attn_scl import AdaptiveAttnSclConfig
from .layers import ZeroLinear, masked_mean
from .modeling_base import SentiheadsClassifier

# One name for each copy of this file, as checkpoints of different releases may share a process.
GATED_ATTENTION = f"gated_by_{__name__}"


class HeadGate(nn.Module):
    def __init__(self, config: AdaptiveAttnSclConfig) -> None:
        super().__init__()
        num_heads = config.backbone_config.num_attention_heads
        self.scale = num_heads if config.rescale_gates else 1
        self.hidden = nn.Linear(config.hidden_size, config.gate_size)
        self.score = ZeroLinear(config.gate_size, num_heads)  # all heads start with the same weight

    def forward(self, layer_input: Tensor, mask: Tensor) -> Tensor:
        context = masked_mean(layer_input, mask)  # Eq. 2
        return self.scale * self.score(self.hidden(context).relu()).softmax(dim=-1)  # Eq. 3: [batch, heads]


@dataclass(frozen=True)
class Gating:
    """What one forward pass passes to the gated attention modules."""

    gates: nn.ModuleList
    mask: Tensor
    attention_implementation: str


@dataclass(frozen=True)
class _HeadGateHook:
    gate_index: int

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        gating = kwargs["gating"]
        return args, {**kwargs, "head_weights": gating.gates[self.gate_index](args[0], gating.mask)}


def _gated_attention_forward(
    module: nn.Module, *args: object, gating: Gating, head_weights: Tensor, **kwargs: object
) -> tuple[Tensor, Tensor | None]:
    eager = sys.modules[type(module).__module__].eager_attention_forward  # each architecture has its own
    attend = ALL_ATTENTION_FUNCTIONS.get_interface(gating.attention_implementation, eager)
    heads, attentions = attend(module, *args, **kwargs)  # [batch, tokens, heads, head width]
    return heads * head_weights[:, None, :, None].to(heads.dtype), attentions  # Eq. 4


AttentionInterface.register(GATED_ATTENTION, _gated_attention_forward)


@dataclass(frozen=True)
class _ValueGatedForward:
    """Eq. 4 for attention that takes no keyword arguments from the backbone: scales each head's values instead."""

    attention: nn.Module
    projection_name: str
    gates: nn.ModuleList
    gate_index: int

    def __call__(self, states: Tensor, attention_mask: Tensor | None, *args: object, **kwargs: object) -> Any:
        if attention_mask is None:
            mask = states.new_ones(states.shape[:2], dtype=torch.bool)
        else:  # [batch, 1, query, key], either additive or binary
            mask = attention_mask[:, 0, 0] == (0 if attention_mask.is_floating_point() else 1)
        head_weights = self.gates[self.gate_index](states, mask)
        projection = self.attention.get_submodule(self.projection_name)

        def project_values(inputs: Tensor) -> Tensor:
            values = projection(inputs)
            heads = values.reshape(*values.shape[:2], head_weights.shape[1], -1)
            return (heads * head_weights[:, None, :, None].to(values.dtype)).flatten(2)

        view = copy.copy(self.attention)  # shallow, and local to this call
        vars(view)[self.projection_name] = project_values
        return type(view).forward(view, states, attention_mask, *args, **kwargs)


def install_gate(attention: Any, spec: BackboneSpec, gates: nn.ModuleList, gate_index: int) -> None:
    if spec.value_projection is not None:
        attention.forward = _ValueGatedForward(attention, spec.value_projection, gates, gate_index)
        return
    # Only this module's config is changed: the backbone picks the form of its padding mask by the original name.
    attention.config = copy.copy(attention.config)
    attention.config._attn_implementation = GATED_ATTENTION
    attention.register_forward_pre_hook(_HeadGateHook(gate_index), with_kwargs=True)


class AdaptiveAttnSclForSequenceClassification(SentiheadsClassifier):
    """A backbone whose top layers weigh their attention heads for each text, classified from its mean state."""

    config: AdaptiveAttnSclConfig

    def __init__(self, config: AdaptiveAttnSclConfig, backbone: PreTrainedModel | None = None) -> None:
        super().__init__(config, backbone)
        self.head_gates = None
        if config.use_gating:
            spec, depth = config.backbone_spec, config.backbone_config.num_hidden_layers
            gated_layers = range(depth - (config.num_gated_layers or 0), depth)
            self.head_gates = nn.ModuleList(HeadGate(config) for _ in gated_layers)
            for gate_index, layer in enumerate(gated_layers):
                attention = self.backbone.get_submodule(f"{spec.layers}.{layer}.{spec.attention}")
                install_gate(attention, spec, self.head_gates, gate_index)
        self.classifier = nn.Linear(config.hidden_size, config.num_classes)
        self.post_init()

    def encode(self, input_ids: Tensor, mask: Tensor, **options: object) -> BaseModelOutput:
        if self.head_gates is not None and self.config.backbone_spec.value_projection is None:
            options["gating"] = Gating(self.head_gates, mask, self.backbone.config._attn_implementation)
        return super().encode(input_ids, mask, **options)

    def _compute_logits(self, states: Tensor, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, None]:
        return self.classifier(self.dropout(masked_mean(self._compress_outlier_features(states), mask))), None
