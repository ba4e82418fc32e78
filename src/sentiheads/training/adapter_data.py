"""The rows that a sentiment adapter trains on: samples of open data sets, and texts generated from a phrase list."""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.resources import files
from itertools import chain, cycle, islice
from pathlib import Path
from typing import cast

import pandas as pd

from ..configuration.errors import InvalidInputError
from ..modeling.tasks import IGNORE_INDEX
from ..pretrained.adapters import EMOTION_NAMES
from .yaml_files import read_yaml

Stars = tuple[int, ...]  # the ratings that a label allows, and none for a row without a sentiment label

POLARITY_STARS: dict[str, Stars] = {"negative": (1, 2), "neutral": (3,), "positive": (4, 5)}
_CODE_STARS = list(POLARITY_STARS.values())
# Surprise has either sign, and raters also chose "neutral" for opinions that show no emotion.
_EMOTION_POLARITIES = dict.fromkeys(["anger", "disgust", "fear", "sadness"], "negative") | {"joy": "positive"}
# The counts of negative and positive sentences in a composed review, by its rating.
_SENTENCE_COUNTS = {
    1: [(3, 0), (4, 0)],
    2: [(2, 1), (3, 1)],
    3: [(1, 1), (2, 2)],
    4: [(1, 3), (1, 4)],
    5: [(0, 3), (0, 4)],
}
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")  # TweetEval has these as literal text
RECIPE_DIRECTORY = Path(str(files("sentiheads.recipes")), "adapter")

DATASETS = ("dynasent", "tweeteval", "clothing", "goemotions", "mams_terms", "mams_categories")
WRITTEN_REVIEWS = "written_reviews"
MIN_ASPECT_TERM_COUNT = 5  # in MAMS, for a word to count as an aspect in other sentences


@dataclass(frozen=True)
class AdapterRow:
    text: str
    stars: Stars
    emotion_id: int = IGNORE_INDEX
    aspect: str | None = None
    is_rating: bool = False  # as opposed to a polarity
    sentences: tuple[str, ...] = ()  # the data set's rows that a composed text consists of
    source: str = ""  # its name in the mix
    star_probabilities: tuple[float, ...] = ()  # a teacher's soft label, which replaces `stars`


def read_train_split(data_directory: Path, name: str) -> pd.DataFrame:
    if name != WRITTEN_REVIEWS:
        return pd.read_parquet(data_directory / name / "train.parquet")
    reviews = cast(dict[str, list[str]], read_yaml(RECIPE_DIRECTORY / "reviews.yaml")).values()
    return pd.DataFrame([{"text": text, "label": label} for label, texts in enumerate(reviews) for text in texts])


class RowSampler:
    """Reads only `train.parquet` of each of `DATASETS`, whose licences allow publishing weights."""

    def __init__(self, data_directory: Path, seed: int) -> None:
        self.random = random.Random(seed)
        self.read_table = cache(partial(read_train_split, data_directory))
        phrases = read_yaml(RECIPE_DIRECTORY / "phrases.yaml")
        self.words = {name: value.split("|") for name, value in phrases.items() if isinstance(value, str)}
        self.labeled_phrases: dict[str, dict[str, list[str]]] = {
            name: {str(label): items.split("|") for label, items in value.items()}
            for name, value in phrases.items()
            if isinstance(value, dict)
        }
        self.get_sentences = cache(
            lambda label: self.read_table("dynasent").query(f"label == {label}")["text"].tolist()
        )

    def sample_rows(self, mix: Mapping[str, int | list[int]]) -> list[AdapterRow]:
        """`mix` has a row count for each class of a data set, and one row count for a generator."""
        generators: dict[str, Callable[[], AdapterRow]] = {
            "composed_reviews": self._compose_review,
            "emoji": self._generate_emoji_row,
            "negation": self._generate_adjective_row,
            "short_texts": self._generate_short_row,
            "aspect_clauses": self._generate_aspect_clauses,
            "aspect_sentences": self._sample_aspect_sentence,
        }
        rows: list[AdapterRow] = []
        for name, counts in mix.items():
            if name in (*DATASETS, WRITTEN_REVIEWS) and isinstance(counts, list):
                sample = [row for label, count in enumerate(counts) for row in self._sample_class(name, label, count)]
            elif name in generators and isinstance(counts, int):
                sample = [generators[name]() for _ in range(counts)]
            else:
                raise InvalidInputError(
                    f"The mix has {name}: {counts}. It takes a list of row counts for each of {', '.join(DATASETS)}, "
                    f"{WRITTEN_REVIEWS}, and one row count for each of {', '.join(generators)}."
                )
            rows += [replace(row, source=name) for row in sample]
        return rows

    def _sample_class(self, name: str, label: int, count: int) -> Iterator[AdapterRow]:
        records = self.read_table(name).query(f"label == {label}").to_dict("records")
        self.random.shuffle(records)
        for record in islice(cycle(records), count):
            text = _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), record["text"])
            if name == "goemotions":
                yield AdapterRow(text, POLARITY_STARS.get(_EMOTION_POLARITIES.get(EMOTION_NAMES[label], ""), ()), label)
            else:
                is_rating = name in ("clothing", WRITTEN_REVIEWS)
                stars = (label + 1,) if is_rating else _CODE_STARS[label]
                yield AdapterRow(text, stars, aspect=record.get("aspect"), is_rating=is_rating)

    def _choose_phrase(self, group: str) -> tuple[str, str]:
        key = self.random.choice(list(self.labeled_phrases[group]))
        return key, self.random.choice(self.labeled_phrases[group][key])

    def _vary_style(self, text: str) -> str:
        variant = self.random.choices([text, text.lower(), text.capitalize(), text.upper()], [4, 3, 4, 1])[0]
        return variant + ("" if text.endswith("?") else self.random.choice(["", "", ".", ".", "!"]))

    def _compose_review(self) -> AdapterRow:
        rating = self.random.randint(1, 5)
        negative_count, positive_count = self.random.choice(_SENTENCE_COUNTS[rating])
        labels = [0] * negative_count + [1] * self.random.randint(0, 1) + [2] * positive_count
        self.random.shuffle(labels)
        sentences = tuple(self.random.choice(self.get_sentences(label)) for label in labels)
        return AdapterRow(" ".join(sentences), (rating,), is_rating=True, sentences=sentences)

    def _generate_emoji_row(self) -> AdapterRow:
        polarity = self.random.choices(list(POLARITY_STARS), [5, 1, 5])[0]
        choices = self.labeled_phrases["emoji"][polarity]
        emoji = self.random.choice(choices) * self.random.choice([1, 1, 1, 2, 3])
        neutral_text = self.random.choice(
            ["", self.random.choice(self.words["subjects"]), self.random.choice(self.get_sentences(1)).rstrip(".")]
        )
        text = f"{neutral_text} {emoji}" if self.random.random() < 0.85 else f"{emoji} {neutral_text}"
        return AdapterRow(text.strip(), POLARITY_STARS[polarity], sentences=(neutral_text,))

    def _generate_adjective_row(self) -> AdapterRow:
        key, adjective = self._choose_phrase("adjectives")
        rating, subject = int(key), self.random.choice(self.words["subjects"])
        if rating in (2, 4) and self.random.random() < 0.7:
            verb = self.random.choice(self.words["negators"])
            text = self.random.choice([f"not {adjective}", f"{subject} {verb} {adjective}"])
            return AdapterRow(self._vary_style(text), (3, 4) if rating == 2 else (1, 2))
        intensifier = self.random.choice(self.words["intensifiers"]) if " " not in adjective else "just"
        text = self.random.choice([adjective, f"{subject} was {adjective}", f"{subject} is {intensifier} {adjective}"])
        return AdapterRow(self._vary_style(text), (rating,), is_rating=True)

    def _generate_short_row(self) -> AdapterRow:
        key, text = self._choose_phrase(self.random.choice(["texts", "texts", "messages"]))
        return AdapterRow(self._vary_style(text), POLARITY_STARS.get(key) or (int(key),), is_rating=key.isdecimal())

    def _generate_aspect_clauses(self) -> AdapterRow:
        """Two opinions outside MAMS's domain. Half of the rows ask for an aspect by a name that the text lacks."""
        nouns, adjectives = self.labeled_phrases["aspects"], self.labeled_phrases["adjectives"]
        clauses, questions = [], []
        for name in self.random.sample(list(nouns), 2):
            noun, rating = self.random.choice(nouns[name]), self.random.choices(range(1, 6), [3, 3, 1, 3, 3])[0]
            verb, stars = self.random.choice(["is", "was"]), _CODE_STARS[(rating > 2) + (rating > 3)]
            if rating == 4 and self.random.random() < 0.3:
                verb, stars = self.random.choice(self.words["negators"]), POLARITY_STARS["negative"]
            clauses.append(f"the {noun} {verb} {self.random.choice(adjectives[str(rating)])}")
            questions.append((self.random.choice([name, noun]), stars))
        is_contrast = questions[0][1] != questions[1][1]
        text = (self.random.choice(self.words["contrasts"]) if is_contrast else " and ").join(clauses)
        aspect, stars = self.random.choice(questions)
        return AdapterRow(self._vary_style(text), stars, aspect=aspect)

    @cached_property
    def _aspect_terms(self) -> set[str]:
        counts = self.read_table("mams_terms")["aspect"].str.lower().value_counts()
        nouns = [noun for group in self.labeled_phrases["aspects"].values() for noun in group]
        return {*counts.index[counts >= MIN_ASPECT_TERM_COUNT], *nouns}

    def _sample_aspect_sentence(self) -> AdapterRow:
        """A sentence's label as that of a noun in it. In MAMS, the aspects of a sentence never agree."""
        label = self.random.choices(range(3), [3, 1, 4])[0]
        sentences = self.get_sentences(label)
        start = self.random.randrange(len(sentences))
        for text in chain(islice(sentences, start, None), sentences):
            if terms := sorted(self._aspect_terms.intersection(re.findall(r"\w+", text.lower()))):
                return AdapterRow(text, _CODE_STARS[label], aspect=self.random.choice(terms))
        raise InvalidInputError(f"aspect_sentences: no dynasent row with label {label} contains an aspect term.")
