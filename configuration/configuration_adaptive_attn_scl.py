"""The config of adaptive attention with supervised contrastive learning."""

from huggingface_hub.dataclasses import strict

from .configuration_base import SentiheadsConfig

PAPER_GATED_LAYERS = 6


@strict
class AdaptiveAttnSclConfig(SentiheadsConfig):
    """
    Takes the arguments of `SentiheadsConfig`, where `num_frozen_layers` now defaults to all but the gated layers, and:

    Args:
        use_gating: Whether the top layers weigh their attention heads for each text (Eq. 2-4).
        num_gated_layers: How many top layers do. Six by default, or half of a backbone with fewer than twelve.
        gate_size: The hidden width of each gate (Eq. 3).
        rescale_gates: Multiply the head weights by the number of heads, so that equal weights change nothing.
            Without it they sum to one, as Eq. 4 is written.
    """

    model_type = "adaptive_attn_scl"

    num_frozen_layers: int | None = None
    supcon_weight: float | int = 0.3
    use_gating: bool = True
    num_gated_layers: int | None = None
    gate_size: int = 64
    rescale_gates: bool = True

    def __post_init__(self, **kwargs: object) -> None:
        super().__post_init__(**kwargs)
        depth = self.backbone_config.num_hidden_layers
        if self.num_gated_layers is None:
            self.num_gated_layers = min(PAPER_GATED_LAYERS, (depth + 1) // 2)
        if self.num_frozen_layers is None:
            self.num_frozen_layers = min(max(depth - self.num_gated_layers, 0), depth)

    def validate_gating(self) -> None:
        self.check_range("num_gated_layers", low=1, high=self.backbone_config.num_hidden_layers)
        self.check_range("gate_size", low=1)
