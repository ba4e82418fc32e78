"""
Seeded, stratified splits and samples.

Copies of a text, which differ at most in case, spacing, punctuation and emoticons, form a cluster that stays on one
side of a split. A frequent text, such as "ok", is different: its rows are independent, and new data has it too. So
each of its rows is a cluster of its own, and every split gets its share of them.
"""

import math
import random
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import torch

from ..configuration.errors import InvalidInputError
from ..tokenization.preprocessing import INVISIBLE_PATTERN, clean_text

HOLDOUT_RATIO = 0.1
# A text is frequent from this multiple of its class's median copy count. Conflicting labels show that its rows are
# independent. With one label they may be copies, so it must also be short, and more frequent.
FREQUENCY_FACTOR_WITH_CONFLICTS = 5
FREQUENCY_FACTOR_WITH_ONE_LABEL = 20
MAX_FREQUENT_TEXT_WORDS = 5
ALWAYS_FREQUENT_ROW_COUNT = 50

# Emoticons that contain letters or digits. The others consist of punctuation.
_EMOTICON_PATTERN = re.compile(r"[:;=<](?:['^-]?([dpos3x])\1*|/3+)(?!\w)")
_WORD_EMOTICON_PATTERN = re.compile(r"(?<!\w)(xd+|d:|[ot0]_+[ot0]|o\.o)(?!\w)")
_WORD_EMOTICON_PARTS = ("xd", "d:", "_", "o.o")  # a quick test before that pattern, which is slow


class _WordCharacterTable(dict[int, int | None]):
    """For `str.translate`: keeps letters, digits, and combining marks, which are vowels in many scripts."""

    def __missing__(self, code: int) -> int | None:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else None
        return self[code]


_WORD_CHARACTERS = _WordCharacterTable()


def _remove_punctuation(normalized_text: str) -> str:
    if not normalized_text.isascii():
        normalized_text = unicodedata.normalize("NFKC", INVISIBLE_PATTERN.sub("", normalized_text)).casefold()
    words = _EMOTICON_PATTERN.sub(" ", normalized_text)
    if any(part in words for part in _WORD_EMOTICON_PARTS):
        words = _WORD_EMOTICON_PATTERN.sub("", words)
    return words.translate(_WORD_CHARACTERS) or normalized_text


def get_deduplication_key(text: str) -> str:
    """Equal for all copies of a text."""
    return _remove_punctuation(clean_text(text).casefold())


@dataclass(frozen=True)
class Example:
    text: str
    label: int  # of a multi-label row: its rarest label, by which it is stratified
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)  # for the template, such as "domain"
    source_text: str | None = None  # the text that an augmented row was made from
    row_index: int = field(default=-1, compare=False)  # in its `LabeledSplit`
    is_frequent: bool = field(default=False, compare=False)
    label_set: tuple[int, ...] | None = None  # all the labels of a multi-label row
    is_model_sampled: bool = field(default=False, compare=False)  # by `suggest`, so it is no random sample to score on

    @cached_property
    def key(self) -> str:
        return _remove_punctuation(self.normalized_text)

    @cached_property
    def normalized_text(self) -> str:
        return clean_text(self.text).casefold()

    @property
    def domain(self) -> str | None:
        return self.variables.get("domain")

    @property
    def inputs(self) -> dict[str, str]:
        """All that a model may see of the row."""
        return {"text": self.text, **self.variables}

    def get_target(self, class_count: int) -> int | list[float]:
        return (
            self.label if self.label_set is None else [float(index in self.label_set) for index in range(class_count)]
        )


def find_frequent_keys(rows: Iterable[Example]) -> set[str]:
    clusters = defaultdict(list)
    for row in rows:
        if "aspect" not in row.variables:  # the rows of one text's aspects are never independent
            clusters[row.key].append(row)
    # By class, since a user may have oversampled one.
    sizes = defaultdict(list)
    for cluster in clusters.values():
        for label in {row.label for row in cluster}:
            sizes[label].append(len(cluster))
    median_sizes = {label: statistics.median_low(values) for label, values in sizes.items()}

    def is_frequent(cluster: list[Example]) -> bool:
        labels = {row.label for row in cluster}
        if len(labels) == 1 and len(cluster[0].text.split()) > MAX_FREQUENT_TEXT_WORDS:
            return False
        factor = FREQUENCY_FACTOR_WITH_ONE_LABEL if len(labels) == 1 else FREQUENCY_FACTOR_WITH_CONFLICTS
        exact_count = max(Counter(row.normalized_text for row in cluster).values())
        return len(cluster) >= ALWAYS_FREQUENT_ROW_COUNT or exact_count >= factor * max(
            map(median_sizes.__getitem__, labels)
        )

    return {key for key, cluster in clusters.items() if len(cluster) > 1 and is_frequent(cluster)}


def mark_frequent_rows(rows: Iterable[Example], frequent_keys: Container[str]) -> list[Example]:
    return [
        replace(row, is_frequent=True) if row.key in frequent_keys and "aspect" not in row.variables else row
        for row in rows
    ]


def get_cluster_ids(rows: Sequence[Example]) -> list[int]:
    """Rows with different ids are independent trials."""
    first_indices: dict[str, int] = {}
    return [index if row.is_frequent else first_indices.setdefault(row.key, index) for index, row in enumerate(rows)]


def remove_overlapping_rows(rows: Sequence[Example], others: Iterable[Example]) -> list[Example]:
    keys = {row.key for row in others}
    return [row for row in rows if row.is_frequent or row.key not in keys]


def _group_clusters(rows: Sequence[Example]) -> list[list[Example]]:
    """In an order that does not depend on the order of the file."""
    rows = sorted(
        rows, key=lambda row: (row.normalized_text, row.label, row.text, [*row.variables.values()], row.label_set)
    )
    clusters = defaultdict(list)
    for cluster_id, row in zip(get_cluster_ids(rows), rows, strict=True):
        clusters[cluster_id].append(row)
    return list(clusters.values())


def _shuffle_clusters_by_class(rows: Sequence[Example], seed: int) -> list[list[list[Example]]]:
    classes = defaultdict(list)
    for cluster in _group_clusters(rows):
        classes[cluster[len(cluster) // 2].label].append(cluster)
    for clusters in classes.values():
        random.Random(seed).shuffle(clusters)
    return [classes[label] for label in sorted(classes)]


def split_holdout_rows(
    rows: Sequence[Example], part_count: int, seed: int, ratio: float = HOLDOUT_RATIO
) -> list[list[Example]]:
    """The rows that remain for training, then `part_count` parts with `ratio` of each class."""
    parts: list[list[Example]] = [[] for _ in range(part_count + 1)]
    for first_cluster, *clusters in _shuffle_clusters_by_class(rows, seed):
        parts[0] += first_cluster  # so that every class is trained
        capacities = [max(1, round(ratio * sum(map(len, [first_cluster, *clusters]))))] * part_count
        for cluster in clusters:
            index = next((index for index in range(part_count) if len(cluster) <= capacities[index]), None)
            if index is not None:
                capacities[index] -= len(cluster)
            parts[0 if index is None else index + 1] += cluster
    return parts


def split_validation_rows(rows: Sequence[Example], seed: int) -> tuple[list[int], list[int]]:
    """The indices of two random halves that share no cluster."""
    cluster_ids = get_cluster_ids(rows)
    shuffled_ids = sorted(set(cluster_ids), key=lambda index: (rows[index].normalized_text, rows[index].label))
    random.Random(seed).shuffle(shuffled_ids)
    first_ids = set(shuffled_ids[::2])
    first, second = (
        [index for index, cluster_id in enumerate(cluster_ids) if (cluster_id in first_ids) == is_first]
        for is_first in (True, False)
    )
    return first, second


def make_folds(rows: Sequence[Example], fold_count: int, seed: int) -> list[list[Example]]:
    folds: list[list[Example]] = [[] for _ in range(fold_count)]
    clusters = list(chain(*_shuffle_clusters_by_class(rows, seed)))
    if not 2 <= fold_count <= len(clusters):
        raise InvalidInputError(
            f"--cv_folds must be between 2 and the {len(clusters)} different texts, not {fold_count}."
        )
    for index, cluster in enumerate(clusters):
        folds[index % fold_count] += cluster
    return folds


def shuffle_by_class(rows: Sequence[Example], seed: int) -> dict[int, list[Example]]:
    classes = defaultdict(list)
    for row in random.Random(seed).sample(rows, len(rows)):
        classes[row.label].append(row)
    return dict(sorted(classes.items()))


def sample_stratified(rows: Sequence[Example], size: int | None, seed: int) -> list[Example]:
    """`size` rows with the classes in proportion, and at least one row of each."""
    if size is None or size >= len(rows):
        return list(rows)
    classes = shuffle_by_class(rows, seed)
    if size < len(classes):
        raise InvalidInputError(f"A sample of {size} rows cannot hold all {len(classes)} classes.")
    quotas = dict.fromkeys(classes, 1)
    for _ in range(size - len(classes)):
        quotas[max(classes, key=lambda label: len(classes[label]) * size / len(rows) - quotas[label])] += 1
    return [row for label, members in classes.items() for row in members[: quotas[label]]]


def oversample_minority_classes(rows: Sequence[Example]) -> list[Example]:
    """
    The one correction for imbalance: a class that is k times rarer than the largest is seen about √k times an epoch.

    Full balance would overfit the few rare rows, and would over-predict their class. Multi-label data has a long
    tail of labels, so its median label takes the place of the largest.
    """
    counts = Counter(row.label for row in rows)
    reference = max(counts.values()) if rows[0].label_set is None else statistics.median_high(counts.values())
    return [row for row in rows for _ in range(max(1, round(math.sqrt(reference / counts[row.label]))))]


def build_targets(rows: Sequence[Example], class_count: int) -> torch.Tensor:
    return torch.tensor([row.get_target(class_count) for row in rows])
