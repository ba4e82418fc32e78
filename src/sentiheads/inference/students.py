"""The two small models of a `--fast` export's first stage: a linear model over hashed n-grams, and an LSTM."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor, nn

from ..modeling.inference import batch_by_length, pad_rows
from ..modeling.layers import masked_max, masked_mean

BUCKET_BITS = 20

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing

WIDTH = 64
BATCH_TOKENS = 8192


def count_features(rows: list[list[int]]) -> csr_array:
    """[row, bucket]. Each token gives two features: itself, and itself with the token before it."""
    ends = np.cumsum([0, *map(len, rows)])
    ids = np.fromiter(chain.from_iterable(rows), np.uint64, ends[-1]) + np.uint64(1)
    before = np.roll(ids, 1)
    before[ends[:-1]] = 0
    keys = np.stack([ids, ids + (before << np.uint64(32))], axis=1).ravel() * _MIXER
    buckets = ((keys ^ keys >> np.uint64(32)) * _MIXER >> np.uint64(64 - BUCKET_BITS)).astype(np.int32)
    counts = csr_array((np.ones(len(buckets), np.float32), buckets, 2 * ends), shape=(len(rows), 2**BUCKET_BITS))
    counts.sum_duplicates()
    return counts


def apply_tfidf(counts: csr_array, idf: NDArray[np.float32]) -> csr_array:
    """TF-IDF rows of length one."""
    features = counts.copy()
    features.data = (1 + np.log(features.data)) * idf[features.indices]
    lengths = np.sqrt((features * features).sum(axis=1))
    features.data /= np.repeat(np.maximum(lengths, 1e-6), np.diff(features.indptr))
    return features


@dataclass(frozen=True)
class HashedNgramModel:
    idf: NDArray[np.float32]  # [bucket]: the inverse document frequency, or 0 if too few texts had it
    weights: NDArray[np.float32]  # [bucket, class]
    bias: NDArray[np.float32]

    def compute_logits(self, rows: list[list[int]]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each row's logits, and the fraction of its features that the fitting texts had."""
        counts = count_features(rows)
        known = np.add.reduceat(self.idf[counts.indices] > 0, counts.indptr[:-1], dtype=int)
        return apply_tfidf(counts, self.idf) @ self.weights + self.bias, known / np.diff(counts.indptr)


class LstmStudent(nn.Module):
    def __init__(self, table: Tensor, num_classes: int) -> None:
        super().__init__()
        self.table = nn.Buffer(table)  # [token, WIDTH]: one linear map of all the embeddings, so it marks no word
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.read_out = nn.Linear(2 * WIDTH, num_classes)

    def forward(self, embedded: Tensor, mask: Tensor) -> Tensor:
        states, mask = self.lstm(embedded)[0], mask.bool()
        return self.read_out(torch.cat([masked_mean(states, mask), masked_max(states, mask)], dim=1))

    @torch.no_grad()
    def compute_logits(self, rows: list[list[int]]) -> Tensor:
        logits = torch.empty(len(rows), self.read_out.out_features)
        for batch in batch_by_length([*map(len, rows)], BATCH_TOKENS):
            ids, mask = pad_rows([rows[row] for row in batch], 0)
            logits[batch] = self(self.table[ids], mask)
        return logits
