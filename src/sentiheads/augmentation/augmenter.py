"""Makes and checks the variants of a batch of rows."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest

import torch
from torch import Tensor

from ..arguments import AugmentJob
from ..data.splits import Example, get_deduplication_key
from ..tokenization.preprocessing import clean_text, get_prefix
from .filters import EncoderProbe, Filter, find_rejection_reason, load_filter_model
from .generators import REQUESTS, MaskInfiller, rewrite_segments, split_into_segments
from .t5 import T5

MAX_PROBABILITY_LOST = 0.1  # by one segment. In a long review, the other sentences would hide a flipped one


@dataclass
class TextSegment:
    row: int
    text: str
    prefix: str
    is_last: bool
    candidates: list[str]


class Augmenter:
    """Loads each model when it is first needed, so a run that finds everything in the cache loads none."""

    def __init__(self, job: AugmentJob, rows: Sequence[Example], classes: list[str]) -> None:
        self.job, self.rows, self.classes = job, rows, classes
        self._keys = {row.key for row in rows}
        self._t5 = cache(T5)
        self._probabilities: dict[str, Tensor] = {}

    @cached_property
    def _filler(self) -> MaskInfiller:
        return MaskInfiller(self._t5(self.job.options.generator), self.job.options.augment_top_k)

    @cached_property
    def _filter(self) -> Filter:
        options = self.job.options
        if options.filter_model is not None:
            return load_filter_model(options.filter_model, self.classes)
        return EncoderProbe(self._t5(options.generator), self.rows, len(self.classes), self.job.seed)

    def _score_candidates(self, texts: list[str]) -> None:
        if new := [text for text in dict.fromkeys(texts) if text not in self._probabilities]:
            self._probabilities |= zip(new, self._filter(new), strict=True)

    def _propose_candidates(self, kind: str, segments: list[TextSegment], seed: str) -> None:
        generator = random.Random(seed)
        segments = [segment for segment in segments if segment.is_last or kind != "rationale"]
        texts, prefixes = [segment.text for segment in segments], [segment.prefix for segment in segments]
        if kind == "fill":
            proposals = self._filler(texts, prefixes, generator)
        else:
            t5 = self._t5(self.job.options.rewriter)
            torch.manual_seed(generator.getrandbits(32))
            proposals = [[text] for text in rewrite_segments(t5, kind, texts, prefixes)]
        for segment, candidates in zip(segments, proposals, strict=True):
            segment.candidates = candidates

    def _filter_segments(
        self, kind: str, segments: list[TextSegment], label: int, limit: int, counts: Counter[str]
    ) -> None:
        for segment in segments:
            prompt, tried = segment.prefix + REQUESTS.get(kind, ""), segment.candidates[:limit]
            rejection_reasons = [
                find_rejection_reason(text, segment.text, prompt, kind == "rationale") for text in tried
            ]
            counts.update(
                ["proposed"] * len(tried)
                + [rejection_reason for rejection_reason in rejection_reasons if rejection_reason]
            )
            segment.candidates = [
                text for text, rejection_reason in zip(tried, rejection_reasons, strict=True) if not rejection_reason
            ]
        self._score_candidates(
            [text for segment in segments if segment.candidates for text in (segment.text, *segment.candidates)]
        )
        for segment in (segment for segment in segments if segment.candidates):
            min_probability = self._probabilities[segment.text][label] - MAX_PROBABILITY_LOST
            kept = [text for text in segment.candidates if self._probabilities[text][label] >= min_probability]
            counts["filter"] += len(segment.candidates) - len(kept)
            segment.candidates = kept

    def _generate_variants(
        self, kind: str, rows: Sequence[Example], limit: int, seed: str, counts: Counter[str]
    ) -> list[list[str]]:
        segments = []
        for index, row in enumerate(rows):
            texts, prefix = (
                split_into_segments(clean_text(row.text)),
                get_prefix(self.job.template, row.domain or self.job.domain),
            )
            segments += [
                TextSegment(index, text, prefix, index_in_row == len(texts) - 1, [])
                for index_in_row, text in enumerate(texts)
            ]
        self._propose_candidates(kind, segments, seed)
        self._filter_segments(kind, segments, rows[0].label, limit, counts)

        # A row's nth variant has each segment's nth candidate. A segment with fewer is unchanged.
        variants: list[list[str]] = []
        for index in range(len(rows)):
            own = [segment for segment in segments if segment.row == index]
            drafts = zip_longest(*(segment.candidates for segment in own))
            variants.append(
                [" ".join(new or old.text for new, old in zip(draft, own, strict=True)) for draft in drafts]
            )
        self._score_candidates([text for texts in variants for text in texts])
        return variants

    def __call__(self, rows: Sequence[Example], limit: int, seed: str) -> tuple[list[list[list[str]]], Counter[str]]:
        """For rows of one class: up to `limit` [kind, text] pairs for each, and what became of the candidates."""
        self._probabilities.clear()
        counts: Counter[str] = Counter()
        ranked: list[list[tuple[int, float, str, str]]] = [[] for _ in rows]
        seen, generator = set(), random.Random(seed)
        for kind in self.job.options.kinds:
            for index, texts in enumerate(self._generate_variants(kind, rows, limit, f"{seed} {kind}", counts)):
                for rank, text in enumerate(texts):
                    if (key := get_deduplication_key(text)) in seen or key in self._keys:
                        counts["copy"] += 1
                    elif self._probabilities[text].argmax() != rows[index].label:
                        counts["filter"] += 1
                    else:
                        seen.add(key)
                        ranked[index].append((rank, generator.random(), kind, text))  # so that the kinds take turns
        return [[[kind, text] for *_, kind, text in sorted(kept)[:limit]] for kept in ranked], counts
