"""
The private record of the texts that a checkpoint and its ancestors trained on.

It holds a 64-bit hash of each text's deduplication key. Anyone with the file can test whether a given text is in it,
so it stays in the private directory, which no upload includes.
"""

import hashlib
import os
import random
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from ..configuration.errors import wrap_library_errors
from ..utils import PRIVATE_DIRECTORY, create_private_directory, open_atomic
from .splits import Example, find_frequent_keys, get_deduplication_key

RECORD_PATH = Path(PRIVATE_DIRECTORY, "training_record.safetensors")


def _hash_key(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), signed=True)


def fingerprint_weights(tensors: Iterable[Tensor]) -> str:
    """A hash of a sample of each tensor. It is equal in float32 and bfloat16."""
    samples = [tensor.detach().flatten()[-256:].bfloat16().float().cpu() for tensor in tensors]
    return hashlib.sha256(b"".join(sample.numpy().tobytes() for sample in samples)).hexdigest()


def _fingerprint_directory(directory: Path) -> str:
    return fingerprint_weights(
        tensor for path in sorted(directory.glob("model*.safetensors")) for _, tensor in sorted(load_file(path).items())
    )


@dataclass(frozen=True)
class TrainingRecord:
    trained_hashes: frozenset[int] = frozenset()
    frequent_hashes: frozenset[int] = frozenset()
    is_complete: bool = True  # false if the weights also trained on unknown rows

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Self:
        """The record of one of our checkpoints or exports. One from the Hub, or from before 0.4, has none."""
        path = Path(directory, RECORD_PATH)
        if not path.is_file():
            return cls(is_complete=False)
        with (
            wrap_library_errors(f"{path} is damaged. Restore it, or delete it to go without"),
            safe_open(path, "pt") as file,
        ):
            trained, frequent = (frozenset(file.get_tensor(name).tolist()) for name in ("trained", "frequent"))
            # The user's own loop may have trained on, and saved into the same directory.
            return cls(trained, frequent, file.metadata()["weights"] == _fingerprint_directory(Path(directory)))

    def save(self, directory: Path, weights_directory: Path | None = None) -> None:
        tensors = {
            name: torch.tensor(sorted(hashes), dtype=torch.int64)
            for name, hashes in {"trained": self.trained_hashes, "frequent": self.frequent_hashes}.items()
        }
        fingerprint = _fingerprint_directory(weights_directory or directory) if self.is_complete else "unknown"
        create_private_directory(directory)
        with open_atomic(directory / RECORD_PATH) as file:
            file.write(save(tensors, {"weights": fingerprint}))

    def add_rows(self, rows: Sequence[Example]) -> Self:
        return replace(
            self,
            trained_hashes=self.trained_hashes.union(_hash_key(row.key) for row in rows),
            frequent_hashes=self.frequent_hashes.union(_hash_key(row.key) for row in rows if row.is_frequent),
        )

    def contains_key(self, key: str) -> bool:
        """Whether a text with this deduplication key was trained on."""
        return _hash_key(key) in self.trained_hashes

    def find_frequent_keys(self, rows: Sequence[Example]) -> set[str]:
        """The texts that are frequent in `rows`, or were in the training data."""
        recorded = (
            {row.key for row in rows if _hash_key(row.key) in self.frequent_hashes} if self.frequent_hashes else set()
        )
        return find_frequent_keys(rows) | recorded

    def partition_rows(self, rows: Sequence[Example]) -> tuple[list[Example], list[Example]]:
        """
        The new rows, and those that were trained on. The frequent rows must be marked.

        A frequent text does not identify its row. Its rows count as new in the same proportion as the other rows, so
        that it keeps its share of the scores.
        """
        if not self.trained_hashes:
            return list(rows), []
        keys = (row.key if row.source_text is None else get_deduplication_key(row.source_text) for row in rows)
        is_new = [not self.contains_key(key) for key in keys]
        new_ratio = statistics.fmean(
            [flag for flag, row in zip(is_new, rows, strict=True) if not row.is_frequent] or [1]
        )
        indices = [index for index, row in enumerate(rows) if row.is_frequent and not is_new[index]]
        for index in random.Random(0).sample(indices, round(new_ratio * len(indices))):
            is_new[index] = True
        return list(compress(rows, is_new)), [row for flag, row in zip(is_new, rows, strict=True) if not flag]
