"""Frozen features of texts: a classifier's own, and a sentence encoder's, which also knows topics."""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.nn.functional import normalize

from ..pretrained.sentence_encoder import SentenceEncoder
from ..tokenization.preprocessing import clean_text


def normalize_features(features: Tensor) -> Tensor:
    """Centered, with a mean squared norm of 1."""
    centered = features - features.mean(dim=0)
    return centered / centered.square().sum(dim=1).mean().sqrt().clamp(min=1e-9)


def embed_topics(inputs: Sequence[Mapping[str, str]]) -> Tensor:
    texts = [" ".join([row.get("aspect", ""), clean_text(row["text"])]) for row in inputs]
    return normalize_features(normalize(SentenceEncoder().embed_texts(texts), dim=1))
