"""Detects which sentences mention an aspect, from the similarity of their tokens to the aspect's name."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from ..configuration.errors import InvalidInputError
from .adapters import hash_weights
from .sentence_encoder import SENTENCE_ENCODER, SentenceEncoder

MENTION_WEIGHTS = Path(__file__).parent / "weights" / "mentions" / "mentions.safetensors"
BOTTLENECK_SIZE = 64
INITIAL_SCALE, INITIAL_BIAS = 20.0, -7.0  # from a cosine to log-odds


class ResidualProjection(nn.Module):
    """Starts as centering alone, so that an aspect unlike any in training keeps the encoder's own similarities."""

    def __init__(self, width: int, residual_weight: float) -> None:
        super().__init__()
        self.center, self.residual_weight = nn.Buffer(torch.zeros(width)), residual_weight
        self.down, self.up = nn.Linear(width, BOTTLENECK_SIZE), nn.Linear(BOTTLENECK_SIZE, width)
        for parameter in self.up.parameters():
            nn.init.zeros_(parameter)

    def forward(self, states: Tensor) -> Tensor:
        unit = normalize(states - self.center, dim=-1)
        residual = self.up(nn.functional.gelu(self.down(BOTTLENECK_SIZE**0.5 * unit)))
        return normalize(unit + self.residual_weight * residual, dim=-1)


class MentionHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens, self.queries = ResidualProjection(width, 0.2), ResidualProjection(width, 0.1)
        self.scale_factor, self.bias_factor = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def forward(self, token_states: Sequence[Tensor], query_embeddings: Tensor) -> Tensor:
        """The log-odds, as [sentences, queries]: a soft maximum over each sentence's tokens."""
        similarities = self.tokens(torch.cat(list(token_states))) @ self.queries(query_embeddings).T
        by_sentence = (INITIAL_SCALE * self.scale_factor * similarities).split(list(map(len, token_states)))
        padded = pad_sequence(list(by_sentence), batch_first=True, padding_value=-1e4)
        return padded.logsumexp(dim=1) + INITIAL_BIAS * self.bias_factor


def _find_distinctive_words(names: Sequence[str]) -> list[list[str]]:
    """For a name that shares words with another, its other words: "late flight" and "cancelled flight" need them."""
    name_words = [list(dict.fromkeys(re.findall(r"[^\W_]+", name.lower()))) for name in names]
    counts = Counter(word for words in name_words for word in words)
    own_words = [[word for word in words if counts[word] == 1] for words in name_words]
    return [own if len(own) < len(words) else [] for own, words in zip(own_words, name_words, strict=True)]


@dataclass(frozen=True)
class MentionDetector:
    encoder: SentenceEncoder
    head: MentionHead

    @classmethod
    def load(cls, device: str | torch.device = "cpu") -> Self:
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers must not depend on this
            encoder = SentenceEncoder(device)
            head = MentionHead(encoder.model.config.hidden_size)
        with safe_open(MENTION_WEIGHTS, "pt") as file:
            if file.metadata()["encoder_sha256"] != hash_weights(encoder.model):
                raise InvalidInputError(f"The mention detector was trained on other weights of {SENTENCE_ENCODER}.")
        head.load_state_dict(load_file(MENTION_WEIGHTS))
        return cls(encoder, head.requires_grad_(False))

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        weights = {name: weight.half() for name, weight in self.head.state_dict().items()}
        save_file(weights, path, {"encoder_sha256": hash_weights(self.encoder.model)})

    def find_mentions(self, sentences: Sequence[str], aspects: Sequence[tuple[str, str]]) -> Tensor:
        """Flags as [sentences, aspects]. An aspect is a name and a description, any part of which may match too."""
        names = [name.replace("_", " ") for name, _ in aspects]
        distinctive_words = _find_distinctive_words(names)
        phrases = [[part for part in re.split("[,;]", description) if part.strip()] for _, description in aspects]
        queries = list(dict.fromkeys(query for group in [names, *distinctive_words, *phrases] for query in group))
        embeddings, logits = self.encoder.embed_texts(queries), torch.empty(len(sentences), len(queries))
        for indices, states in self.encoder.iter_token_states(sentences) if sentences else ():
            logits[indices] = self.head(states, embeddings)

        def select_logits(group: Sequence[str]) -> Tensor:
            return logits[:, [queries.index(query) for query in group]]

        columns = [
            (select_logits([name])[:, 0] > 0) & (select_logits(words or [name]).mean(dim=1) > 0)
            | (select_logits(parts) > 0).any(dim=1)
            for name, words, parts in zip(names, distinctive_words, phrases, strict=True)
        ]
        return torch.stack(columns, dim=1)
