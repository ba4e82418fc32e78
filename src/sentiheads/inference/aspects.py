"""Judges each named aspect of a text on the sentences that mention it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from torch import Tensor

from ..configuration.errors import InvalidInputError
from ..modeling.inference import Input, Outputs
from ..modeling.tasks import Task
from ..pretrained.mentions import MentionDetector
from ..tokenization.preprocessing import clean_text

NOT_MENTIONED = "not_mentioned"
MAX_ASPECTS = 100
MAX_ASPECT_CHARACTERS = 200
MAX_SENTENCE_WORDS = 60  # a longer run without punctuation is split
MAX_FRAGMENT_WORDS = 4
QUOTE_SEPARATOR = " […] "

Aspects: TypeAlias = str | Iterable[str] | Mapping[str, str | None]

_LINE_BREAK = re.compile(r"<br ?/?>|[\r\n]+", re.IGNORECASE)
_SENTENCE_END = re.compile(
    r"(?<=[.!?…])(?<!\b[A-Z]\.)(?<!\b(?i:mr|ms|dr|st|vs)\.)(?<!\b(?i:mrs|e\.g|i\.e)\.) "
    r"|(?<=[.!?][\"”)]) |(?<=[a-z]{2}[.!?])(?=[A-Z][a-z ])|(?<=[。！？])"
)
_PRONOUN_START = re.compile(r"((but|and|sadly|unfortunately|however),? )?(it|they|he|she|that|which|both)\b", re.I)


class Aspect(NamedTuple):
    name: str
    description: str = ""


class AspectPrediction(NamedTuple):
    label: object = NOT_MENTIONED
    score: float | None = None
    quote: str | None = None


def parse_aspects(aspects: Aspects | None) -> list[Aspect]:
    """From names, each optionally with `: description` or `=description`, or from a map of names to descriptions."""
    if aspects is None:
        return []
    if isinstance(aspects, Mapping):
        pairs = [[name, description or ""] for name, description in aspects.items()]
    else:
        pairs = [re.split("[:=]", item, maxsplit=1) for item in ([aspects] if isinstance(aspects, str) else aspects)]
    parsed = [Aspect(*(" ".join(part.split()).strip(", ") for part in pair)) for pair in pairs]
    if not 0 < len(parsed) <= MAX_ASPECTS:
        raise InvalidInputError(f"--aspects takes 1 to {MAX_ASPECTS} aspects, not {len(parsed)}.")
    for name, description in parsed:
        if not any(map(str.isalnum, name)) or len(name + description) > MAX_ASPECT_CHARACTERS:
            raise InvalidInputError(
                f"An aspect needs a name, and at most {MAX_ASPECT_CHARACTERS} characters with its description. "
                f"Got {name[:40]!r}."
            )
        if "," in name:
            raise InvalidInputError(f"{name!r} looks like several aspects. Separate them with spaces, not commas.")
    columns = [f"{aspect.name}{suffix}".casefold() for aspect in parsed for suffix in ("", "_score", "_quote")]
    if repeated := [column for column in columns if columns.count(column) > 1]:
        raise InvalidInputError(f"--aspects would give two columns for {repeated[0]!r}. Name each aspect once.")
    return parsed


def split_sentences(text: str) -> list[str]:
    """The cleaned text's sentences."""
    sentences = (sentence for line in _LINE_BREAK.split(text) for sentence in _SENTENCE_END.split(clean_text(line)))
    return [
        " ".join(words[start : start + MAX_SENTENCE_WORDS])
        for words in map(str.split, sentences)
        for start in range(0, len(words), MAX_SENTENCE_WORDS)
    ]


def _is_back_reference(sentence: str) -> bool:
    return bool(_PRONOUN_START.match(sentence)) or len(sentence.split()) <= MAX_FRAGMENT_WORDS


def select_passages(sentences: Sequence[str], is_mentioned: Tensor, aspect_index: int) -> list[str]:
    """The runs of sentences about an aspect. "It was cold." continues one, unless it mentions another aspect."""
    passages: list[str] = []
    is_in_passage = False
    for sentence, flags in zip(sentences, is_mentioned.tolist(), strict=True):
        is_selected = flags[aspect_index] or (is_in_passage and not any(flags) and _is_back_reference(sentence))
        if is_selected:
            passages.append(f"{passages.pop()} {sentence}" if is_in_passage else sentence)
        is_in_passage = is_selected
    return passages


def predict_aspects(
    inputs: Sequence[Mapping[str, str]],
    aspects: Sequence[Aspect],
    detector: MentionDetector,
    task: Task,
    compute_outputs: Callable[[Sequence[Input]], Outputs],
) -> list[list[AspectPrediction]]:
    """For each aspect, a prediction for each input."""
    sentences = [split_sentences(row["text"]) for row in inputs]
    is_mentioned = detector.find_mentions([sentence for own in sentences for sentence in own], aspects)
    passages = {
        (aspect_index, row_index): selected
        for row_index, flags in enumerate(is_mentioned.split(list(map(len, sentences))))
        for aspect_index in range(len(aspects))
        if (selected := select_passages(sentences[row_index], flags, aspect_index))
    }
    predictions = [[AspectPrediction()] * len(inputs) for _ in aspects]
    questions: list[Input] = [
        {**inputs[row_index], "text": " ".join(selected), "aspect": aspects[aspect_index].name.replace("_", " ")}
        for (aspect_index, row_index), selected in passages.items()
    ]
    if questions:
        class_ids, scores = task.decode(compute_outputs(questions)["logits"])
        answers = zip(passages.items(), task.get_label_names(class_ids), scores.tolist(), strict=True)
        for ((aspect_index, row_index), selected), label, score in answers:
            predictions[aspect_index][row_index] = AspectPrediction(label, score, QUOTE_SEPARATOR.join(selected))
    return predictions
