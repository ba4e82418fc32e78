"""An explanation, and how it looks in a terminal and in a notebook."""

import re
from dataclasses import dataclass
from functools import cached_property

from ..templating import render_page

LISTED_WORDS = 10

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # these would steer a terminal


@dataclass(frozen=True)
class Word:
    text: str
    share: float  # positive for the predicted class, negative against it; the sizes of a text's shares sum to 1
    was_read: bool  # false in the middle of a text that is too long
    emotion: str | None


@dataclass(frozen=True)
class Explanation:
    label: str
    score: float
    words: list[Word]
    emotions: dict[str, float]  # the likeliest first
    head_weights: dict[int, list[float]]  # by layer, counted from 1

    @cached_property
    def strongest(self) -> list[Word]:
        return sorted((word for word in self.words if word.was_read), key=lambda word: -abs(word.share))[:LISTED_WORDS]

    def get_relative_attribution(self, word: Word) -> float:
        return abs(word.share) / (abs(self.strongest[0].share) or 1) if word.was_read else 0

    def _format_word(self, word: Word, color: bool) -> str:
        text, intensity = _escape_control_characters(word.text), self.get_relative_attribution(word)
        if not color or intensity < 0.2:
            return text
        return f"\x1b[{int(intensity > 0.6)};{34 if word.share > 0 else 33}m{text}\x1b[0m"

    def as_text(self, color: bool = False) -> str:
        lines = [f"{self.label} ({self.score:.1%}). Each word's attribution, for (+) or against (-) that:"]
        for word in self.strongest:
            lines.append(f"{word.share:+8.1%}  {word.text}" + (f"  ({word.emotion})" if word.emotion else ""))
        if truncated_count := sum(not word.was_read for word in self.words):
            lines.append(f"The text is too long, so {truncated_count:,} words in its middle were not read.")
        if self.emotions:
            lines.append("Emotions: " + ", ".join(f"{name} {score:.0%}" for name, score in self.emotions.items()))
        for layer, weights in self.head_weights.items():
            lines.append(f"Head weights, layer {layer}: " + " ".join(f"{weight:.2f}" for weight in weights))
        text = " ".join(self._format_word(word, color) for word in self.words)
        return "\n".join([text, *map(_escape_control_characters, lines)])

    def as_html(self) -> str:
        return render_page("explanation.html", it=self)

    __str__ = as_text
    _repr_html_ = as_html


def _escape_control_characters(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
