"""Identifies the language of texts."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from ..tokenization.preprocessing import clean_text

MULTILINGUAL = "multilingual"
MAX_CHARACTERS = 200  # bounds the time for each text
MIN_ODDS = 5  # of the likeliest language against each expected one
MIN_PROBABILITY = 0.1
MIN_LANGUAGE_SHARE = 0.1
MIN_NON_ENGLISH_SHARE = 0.2  # of the texts; with less, they count as English
SAMPLE_SIZE = 500

_NO_LANGUAGE = "zxx"  # ISO 639's code for numbers, symbols and markup
_ENGLISH_CREOLES = ("pcm",)  # informal English is often taken for these


@cache
def _load_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def find_other_language(text: str, expected_languages: Collection[str]) -> str | None:
    """The text's ISO 639 code if it is clearly in none of `expected_languages`. A very short text gives None."""
    words = clean_text(text[:MAX_CHARACTERS]).lower().split()
    ranking = _load_identifier().rank(" ".join(word for word in words if not word.startswith(("@", "#", "http"))))
    ranking = [("en" if code in _ENGLISH_CREOLES else code, probability) for code, probability in ranking]
    language, probability = ranking[0]
    expected_probability = next((value for code, value in ranking if code in expected_languages), 0.0)
    is_clear = probability >= max(MIN_PROBABILITY, MIN_ODDS * expected_probability)
    return language if is_clear and language != _NO_LANGUAGE else None


def find_languages(texts: Sequence[str]) -> list[str]:
    """The languages of at least `MIN_LANGUAGE_SHARE` of the texts each, or `MULTILINGUAL` for many smaller shares."""
    sample = random.Random(0).sample(texts, min(len(texts), SAMPLE_SIZE))
    counts, min_count = Counter(find_other_language(text, ["en"]) for text in sample), MIN_LANGUAGE_SHARE * len(sample)
    other_count = len(sample) - counts.pop(None, 0)
    if other_count < max(2, MIN_NON_ENGLISH_SHARE * len(sample)):
        return ["en"]
    languages = sorted(str(code) for code, count in counts.items() if count >= min_count)
    # Short texts in another language are also among those that are not clearly so.
    return [*languages, *(["en"] if other_count < len(sample) / 2 else [])] if languages else [MULTILINGUAL]
