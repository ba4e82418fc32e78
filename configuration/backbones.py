"""Everything that differs between the supported backbones."""

from dataclasses import dataclass, replace

from transformers import PreTrainedConfig

from .errors import InvalidInputError

UNLIMITED_LENGTH = 2**31


@dataclass(frozen=True)
class MaskedLmHead:
    """Where a masked language model keeps the layers between its last hidden state and its vocabulary."""

    dense: str
    norm: str
    norm_eps: str | float = "layer_norm_eps"  # the config field that holds it, or its fixed value


@dataclass(frozen=True)
class BackboneSpec:
    """Module paths are relative to the encoder, except `attention` (to a layer) and `lm_head` (to the whole LM)."""

    embeddings: tuple[str, ...]
    layers: str
    attention: str
    attention_dropout: str  # the config field's name
    lm_head: MaskedLmHead | None = None
    has_pooler: bool = False
    is_causal: bool = False
    has_outlier_features: bool = False  # a few output features are a thousand times the size of the rest
    normalizes_token_embeddings: bool = False  # no position is added first, so a word's embedding loses its size
    reserved_positions: int = 0
    value_projection: str | None = None  # set for attention that bypasses `AttentionInterface`, so is gated there


_BERT_LAYOUT = BackboneSpec(("embeddings",), "encoder.layer", "attention.self", "attention_probs_dropout_prob")
_ROBERTA = replace(
    _BERT_LAYOUT, lm_head=MaskedLmHead("lm_head.dense", "lm_head.layer_norm"), has_pooler=True, reserved_positions=2
)

BACKBONES = {
    "bert": replace(
        _BERT_LAYOUT,
        lm_head=MaskedLmHead("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"),
        has_pooler=True,
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "mpnet": replace(_ROBERTA, attention="attention.attn", value_projection="v"),
    # These two are pretrained as discriminators, so they have no usable language-model head.
    "electra": _BERT_LAYOUT,
    "deberta-v2": replace(_BERT_LAYOUT, value_projection="value_proj"),
    "distilbert": BackboneSpec(
        embeddings=("embeddings",),
        layers="transformer.layer",
        attention="attention",
        attention_dropout="attention_dropout",
        lm_head=MaskedLmHead("vocab_transform", "vocab_layer_norm", norm_eps=1e-12),
    ),
    "modernbert": BackboneSpec(
        embeddings=("embeddings",),
        layers="layers",
        attention="attn",
        attention_dropout="attention_dropout",
        lm_head=MaskedLmHead("head.dense", "head.norm", norm_eps="norm_eps"),
        normalizes_token_embeddings=True,
    ),
    "bart": BackboneSpec(
        embeddings=("embed_tokens", "embed_positions", "layernorm_embedding"),
        layers="layers",
        attention="self_attn",
        attention_dropout="attention_dropout",
    ),
    "gpt2": BackboneSpec(
        embeddings=("wte", "wpe"),
        layers="h",
        attention="attn",
        attention_dropout="attn_pdrop",
        is_causal=True,
        has_outlier_features=True,
    ),
}


def get_backbone_spec(model_type: str) -> BackboneSpec:
    if model_type not in BACKBONES:
        raise InvalidInputError(
            f"Backbones of type {model_type!r} are not supported. Use one of: {', '.join(BACKBONES)}; "
            "or train it with --method plain."
        )
    return BACKBONES[model_type]


def get_max_sequence_length(config: PreTrainedConfig) -> int:
    """The longest sequence for which the backbone has positions. An unknown one may reserve two, as RoBERTa does."""
    positions = getattr(config, "max_position_embeddings", -1)
    if config.model_type in BACKBONES:
        return positions - BACKBONES[config.model_type].reserved_positions
    return positions - 2 if positions > 2 else UNLIMITED_LENGTH
