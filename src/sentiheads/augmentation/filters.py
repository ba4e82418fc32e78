"""Rejects candidates: by lexical checks, and by a classifier that confirms the label (Eq. 8)."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from ..configuration.lexicon import NEGATORS
from ..data.labels import get_class_ids
from ..data.splits import Example, sample_stratified
from ..inference.checkpoints import read_config
from ..inference.classifier import Classifier
from ..modeling.tasks import get_class_names
from ..tokenization.preprocessing import clean_text
from .generators import split_into_segments
from .t5 import T5

CHECKS = ("copy", "prompt echo", "debris", "negation", "content", "filter")  # in the order in which they apply
MIN_WORDS_SHARED = 0.6

_GENERATION_ARTIFACT_PATTERN = re.compile(
    r"<extra_id_\d+>|extra_id|<unk>|<pad>|</s>|\b(\w+)(?:\W+\1\b){2}", re.IGNORECASE
)
_NEGATORS = {word.replace("'", "") for word in NEGATORS}

Filter = Callable[[Sequence[str]], Tensor]  # cleaned texts -> [text, class] probabilities

MAX_FITTED_WORDS = 30_000  # about 2,000 tweets
MIN_FITTED_ROWS_PER_CLASS = 100
TASK_PREFIX = "sst2 sentence: "  # T5's own sentiment task, which brings sentiment out in its states
INVERSE_REGULARIZATION_STRENGTH = 0.003  # scikit-learn's C


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub("['’´`]", "", text.lower()))


def _get_bigrams(words: list[str]) -> set[tuple[str, ...]]:
    return set(pairwise(words))


def _count_negations(words: list[str]) -> int:
    return sum(word in _NEGATORS for word in words)


def find_rejection_reason(candidate: str, source: str, prompt: str, adds_reason: bool = False) -> str | None:
    """The first check that the candidate fails. `prompt` is all that T5 was told besides the source."""
    new, old = split_words(candidate), split_words(source)
    reason = new[len(old) + 1 :]
    if new == old or (adds_reason and len(set(reason) - set(old)) <= len(reason) / 2):
        return "copy"
    if len(_get_bigrams(new) & _get_bigrams(split_words(prompt)) - _get_bigrams(old)) > 1 or "paraphrase" in set(
        new
    ) - set(old):
        return "prompt echo"
    if (
        len(_GENERATION_ARTIFACT_PATTERN.findall(candidate)) > len(_GENERATION_ARTIFACT_PATTERN.findall(source))
        or not new
    ):
        return "debris"
    if _count_negations(new) != _count_negations(old):
        return "negation"
    shared = (Counter(new) & Counter(old)).total()
    if not adds_reason and shared + 1 < MIN_WORDS_SHARED * max(len(new), len(old)):
        return "content"
    return None


class EncoderProbe:
    """Logistic regression on T5's encoder. Unlike a bag of words, it can judge a word that no training row has."""

    def __init__(self, t5: T5, rows: Sequence[Example], num_classes: int, seed: int) -> None:
        self.t5 = t5
        mean_words = sum(len(row.text.split()) for row in rows) / len(rows)
        size = max(int(MAX_FITTED_WORDS / mean_words), MIN_FITTED_ROWS_PER_CLASS * num_classes)
        rows = sample_stratified(rows, size, seed)
        texts = [clean_text(row.text) for row in rows]
        self._fitted_states = self._encode_segments(
            [segment for text in texts for segment in split_into_segments(text)]
        )
        self.regression = make_pipeline(
            StandardScaler(), LogisticRegression(C=INVERSE_REGULARIZATION_STRENGTH, class_weight="balanced")
        )
        self.regression.fit(self._compute_features(texts), [row.label for row in rows])

    def _encode_segments(self, segments: list[str]) -> dict[str, Tensor]:
        segments = list(dict.fromkeys(segments))
        return dict(
            zip(segments, self.t5.compute_mean_states([TASK_PREFIX + segment for segment in segments]), strict=True)
        )

    def _compute_features(self, texts: Sequence[str]) -> Tensor:
        rows = list(map(split_into_segments, texts))
        new = self._encode_segments(
            [segment for segments in rows for segment in segments if segment not in self._fitted_states]
        )
        states = self._fitted_states | new
        return torch.stack([torch.stack([states[segment] for segment in segments]).mean(dim=0) for segments in rows])

    def __call__(self, texts: Sequence[str]) -> Tensor:
        return torch.from_numpy(self.regression.predict_proba(self._compute_features(texts)))


def get_filter_columns(name: str, classes: list[str]) -> list[int]:
    """The index of each of our classes among the named classifier's."""
    other_values = [label.removeprefix("LABEL_") for label in get_class_names(read_config(name))]
    advice = f"Those are the classes of --filter_model {name}. Give yours the same names with --class_names."
    return get_class_ids([label.removeprefix("LABEL_") for label in classes], other_values, "The data", advice)


def load_filter_model(name: str, classes: list[str]) -> Filter:
    columns, classifier = get_filter_columns(name, classes), Classifier.from_pretrained(name)
    return lambda texts: classifier.task.compute_probabilities(classifier.compute_outputs(texts)["logits"])[:, columns]
