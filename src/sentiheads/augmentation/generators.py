"""
Generates SEA's candidates: T5's top k infills for a masked adjective or noun (steps 1-3), and rewrites (step 4).

Unconstrained infills are often meaningless or opposite in sentiment. So an infill must be a single word with the masked
word's part of speech and polarity, and close to it in T5's embeddings.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from textblob.en import lexicon, parser, sentiment
from torch.nn.functional import normalize

from .t5 import SENTINEL, T5

MAX_WORDS = 40

_SENTENCE_END = re.compile(r"(?<=[.!?]) ")

MASKED_TAGS = ("JJ", "JJR", "JJS", "NN", "NNS")
MAX_MASKS_PER_SEGMENT = 3
MIN_SIMILARITY = 7.0  # in standard deviations of the similarity between any two words
MAX_LOG_ODDS_BELOW_ORIGINAL = 3.5
SIMILARITY_WEIGHT = 1.0  # against log-probability, when fills are ranked

# Tagged as adjectives or nouns, but they have no substitutes.
_FUNCTION_WORDS = frozenset(
    """
    anybody anyone anything everybody everyone everything nobody none nothing somebody someone something others ones
    today tomorrow tonight yesterday few many much more most less least other same own such several next last first
    second third previous right left lot lots bit kind sort thanks home
    """.split()  # noqa: SIM905
)
_BEFORE_A_VERB = ("PRP", "TO", "MD")  # the tagger has no context, and takes "hope" in "I hope" for a noun
_TOKEN = re.compile(r"\S*[@#/_]\S*|\w+(?:['’´-]\w+)*|\S")
_FINAL_ARTICLE = re.compile(r"\b([Aa])n? $")

REQUESTS = {
    "formal": "Paraphrase the following sentence in a formal style.",
    "informal": "Paraphrase the following sentence in a casual, informal style.",
    "rationale": "Explain why the writer of the following sentence feels this way.",
}


def split_into_segments(cleaned_text: str) -> list[str]:
    """One segment for a short text, or one for each sentence. A run-on sentence is split every `MAX_WORDS` words."""
    if cleaned_text.count(" ") < MAX_WORDS:
        return [cleaned_text]
    sentences = [sentence.split(" ") for sentence in _SENTENCE_END.split(cleaned_text)]
    return [
        " ".join(words[start : start + MAX_WORDS]) for words in sentences for start in range(0, len(words), MAX_WORDS)
    ]


@dataclass(frozen=True)
class MaskedSpan:
    before: str
    word: str
    after: str

    def apply_infill(self, fill: str) -> str:
        fill = fill.upper() if self.word.isupper() else fill.capitalize() if self.word[0].isupper() else fill
        starts_with_vowel = re.match(r"(?!uni|us[aeu]|eu)[aeiou]|hour|hon", fill.lower())
        return _FINAL_ARTICLE.sub(r"\1n " if starts_with_vowel else r"\1 ", self.before) + fill + self.after


def _get_polarity(word: str) -> int:
    score = sentiment(word)[0]
    return (score > 0.05) - (score < -0.05)


class MaskInfiller:
    def __init__(self, t5: T5, top_k: int) -> None:
        self.t5, self.top_k = t5, top_k
        word_token_ids = {token[1:]: index for token, index in t5.tokenizer.get_vocab().items() if token[0] == "▁"}
        self.token_ids = {
            word: word_token_ids[word]
            for word in sorted(word_token_ids.keys() - _FUNCTION_WORDS)
            if re.fullmatch("[a-z]{3,}", word) and lexicon.get(word) in MASKED_TAGS
        }
        self.words = list(self.token_ids)
        embeddings = t5.model.get_input_embeddings().weight.detach().cpu()[list(self.token_ids.values())]
        self.vectors = normalize(embeddings - embeddings.mean(dim=0), dim=1)
        self.spread = (self.vectors[::10] @ self.vectors[1::10].T).std()
        self._neighbors = cache(self._find_neighbors)

    def _find_neighbors(self, word: str) -> dict[str, float]:
        if word not in self.token_ids:
            return {}
        similarity = self.vectors @ self.vectors[self.words.index(word)] / self.spread
        close = {self.words[start]: float(similarity[start]) for start in torch.where(similarity >= MIN_SIMILARITY)[0]}
        kind = lexicon.get(word), _get_polarity(word)
        return {
            other: score
            for other, score in close.items()
            if not other.startswith(word) and (lexicon.get(other), _get_polarity(other)) == kind
        }

    def _find_masked_spans(self, segment: str) -> list[MaskedSpan]:
        tokens = list(_TOKEN.finditer(segment))
        tags = ["", *(tag for _, tag in parser.find_tags([token[0] for token in tokens]))]
        spans = []
        for index, token in enumerate(tokens):
            is_name = index > 0 and token[0].istitle() and tokens[index - 1][0] not in ".!?"
            is_verb = tags[index + 1].startswith("NN") and (
                tags[index] in _BEFORE_A_VERB or (index > 0 and tokens[index - 1][0] == "i")
            )
            if not is_name and not is_verb and self._neighbors(token[0].lower()):
                spans.append(MaskedSpan(segment[: token.start()], token[0], segment[token.end() :]))
        return spans

    def __call__(self, segments: Sequence[str], prefixes: Sequence[str], generator: random.Random) -> list[list[str]]:
        """Each segment's candidates: the best infill of each span, then the second best, and so on."""
        spans = [
            (index, span)
            for index, found in enumerate(map(self._find_masked_spans, segments))
            for span in generator.sample(found, min(len(found), MAX_MASKS_PER_SEGMENT))
        ]
        scores = self.t5.compute_infill_log_probabilities(
            [prefixes[index] + span.before + SENTINEL + span.after for index, span in spans]
        )
        ranked: list[list[tuple[int, float, str]]] = [[] for _ in segments]
        for (index, span), log_odds in zip(spans, scores, strict=True):
            min_log_odds = log_odds[self.token_ids[span.word.lower()]] - MAX_LOG_ODDS_BELOW_ORIGINAL
            candidate_scores = [
                (float(log_odds[self.token_ids[fill]]) + SIMILARITY_WEIGHT * similarity, fill)
                for fill, similarity in self._neighbors(span.word.lower()).items()
                if log_odds[self.token_ids[fill]] >= min_log_odds and fill not in segments[index].lower()
            ]
            best = sorted(candidate_scores, reverse=True)[: self.top_k]
            ranked[index] += [
                (rank, -candidate_score, span.apply_infill(fill)) for rank, (candidate_score, fill) in enumerate(best)
            ]
        return [[text for *_, text in sorted(candidates)] for candidates in ranked]


def rewrite_segments(t5: T5, kind: str, segments: Sequence[str], prefixes: Sequence[str]) -> list[str]:
    prompts = [f"{prefix}{REQUESTS[kind]}\n\n{segment}" for segment, prefix in zip(segments, prefixes, strict=True)]
    if kind != "rationale":
        return t5.generate_text(prompts)
    reasons = t5.generate_text(prompts, opening="Because")
    return [
        f"{segment.rstrip('.!, ')} because{reason.removeprefix('Because')}"
        for segment, reason in zip(segments, reasons, strict=True)
    ]
