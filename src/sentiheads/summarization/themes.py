"""Finds the subjects that negative texts mention more often than the other texts do."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import torch
from nltk.stem import PorterStemmer
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from textblob.en import lexicon, sentiment
from torch.nn.functional import normalize

from ..configuration.lexicon import CUE_WORDS, NEGATORS
from ..inference.aspects import split_sentences
from ..pretrained.sentence_encoder import SentenceEncoder
from ..tokenization.preprocessing import clean_text

MAX_CANDIDATES = 300
MIN_TEXT_COUNT, MIN_TEXT_SHARE = 3, 0.002
MIN_NOUN_SHARE = 0.2  # of a stem's occurrences, for those in a noun phrase
MIN_LIFT = 1.15  # of a term's frequency in the negative texts over that in the others
MAX_SHARE_OF_OTHER_TEXTS = 0.18  # a term in more of them names the domain, as "flight" does, and not a complaint
MIN_SIMILARITY = 0.45  # of two terms in one theme
MAX_OVERLAP = 0.6  # of a theme's texts with an earlier theme's
MIN_NAME_SHARE = 0.03  # of a theme's texts, for a phrase to be its name
MIN_VERDICT_POLARITY = 0.45
MAX_TERMS, QUOTE_COUNT, QUOTE_CHARACTERS = 8, 3, 280

_GENERIC_WORDS = (
    # Verdicts that are nouns or verbs.
    "joke disaster nightmare disappointment disappoint shame mistake failure problem issue trouble complaint crap shit "
    "fuck suck disgrace bummer frustration fault hell dislike garbage trash frustrate annoy overrated underwhelm hype "
    # Words that any complaint may have.
    "thing stuff time way day week month year today tomorrow yesterday tonight night morning lot bit guy people person "
    "kind sort reason fact idea point end case experience star review one place use try want need get got make made go "
    "went know think thought say said tell told look feel felt come came give gave take took let put help hope wish "
    "expect seem don didn doesn isn wasn couldn wouldn won ve ll amp lol pls thx user http ugh wtf smh yes hour hr hrs "
    "minute min second ask question answer understand explain receive arrive happen decide business company item "
    "product"
)
_POSSESSIVES = {"my", "our", "your", "their", "its"}
_DETERMINERS = {"the", "a", "an", "no", *_POSSESSIVES}
_UNREAD_PATTERN = re.compile(r"@\w+|https?:\S*|www\.\S+")
_TOKEN_PATTERN = re.compile(r"[^\W\d_]+(?:'[a-z]+)?|[.,;:!?()]|\d+")

_stem_word = lru_cache(maxsize=100_000)(PorterStemmer().stem)
_EXCLUDED_STEMS = {_stem_word(word) for word in _GENERIC_WORDS.split()}
_SUBJECT_STOP_WORDS = {"bill", "call", "system", "fire", "interest", "top", "bottom", "thin", "thick", "empty", "name"}
_EXCLUDED_WORDS = {*ENGLISH_STOP_WORDS, *CUE_WORDS, *(word.replace("'", "") for word in NEGATORS)} - {
    *_SUBJECT_STOP_WORDS,
    *("refund", "broke", "broken", "slow", "dirty", "stale", "rude", "bland", "overpriced"),
}


@dataclass
class Theme:
    name: str
    terms: list[str]  # a text has the theme if it has a form of any of these words
    quotes: list[str]
    count: int = 0


def _split_words(text: str) -> list[str]:
    return _TOKEN_PATTERN.findall(_UNREAD_PATTERN.sub(" . ", clean_text(text).lower().replace("’", "'")))


@lru_cache(maxsize=100_000)
def _is_content_word(word: str) -> bool:
    is_verdict = abs(sentiment(word)[0]) >= MIN_VERDICT_POLARITY and lexicon.get(word, "JJ").startswith(("JJ", "RB"))
    return (
        word.isalpha()
        and len(word) > 2
        and not (word in _EXCLUDED_WORDS or _stem_word(word) in _EXCLUDED_STEMS or is_verdict)
    )


def _get_tag(word: str) -> str:
    """The word's commonest part of speech. Most unknown words are product terms."""
    return lexicon.get(word) or ("RB" if word.endswith("ly") else "VBN" if word.endswith("ed") else "NN")


def _is_subject(word: str) -> bool:
    return _is_content_word(word) and _get_tag(word).startswith(("NN", "VB"))


def _find_subject_stems(texts: list[list[str]]) -> dict[str, str]:
    """The stems that are often part of a noun phrase, as "the wait" and "cancelled flight" are, by their spelling."""
    counts, phrase_counts, spellings = Counter[str](), Counter[str](), dict[str, str]()
    for word, count in Counter(word for words in texts for word in words).most_common():
        spellings.setdefault(_stem_word(word), word)
        counts[_stem_word(word)] += count
    for (first, second), count in Counter(pair for words in texts for pair in pairwise(words)).items():
        if first in _DETERMINERS or (_get_tag(first).startswith("JJ") and _get_tag(second).startswith("NN")):
            phrase_counts[_stem_word(second)] += count
        elif _is_noun_phrase(first, second):
            phrase_counts.update(dict.fromkeys(map(_stem_word, (first, second)), count))
    return {
        stem: word
        for stem, word in spellings.items()
        if _is_subject(word) and phrase_counts[stem] >= MIN_NOUN_SHARE * counts[stem]
    }


def _is_noun_phrase(first: str, second: str) -> bool:
    is_tagged = _get_tag(first).startswith(("JJ", "NN", "VBN", "VBD")) and _get_tag(second).startswith("NN")
    return is_tagged and _is_content_word(first) and _is_content_word(second)


def _find_stems(text: str) -> set[str]:
    return set(map(_stem_word, _split_words(text)))


def _score_terms(
    negative_stems: list[set[str]], other_stems: list[set[str]], spellings: dict[str, str]
) -> dict[str, float]:
    """How many more negative texts have each stem than the other texts' frequency predicts, best first."""
    counts, other_counts = (
        Counter(stem for stems in texts for stem in stems) for texts in (negative_stems, other_stems)
    )
    # Complaints are often longer, which makes every word more frequent in them.
    length_ratio = (
        counts.total() / max(1, len(negative_stems)) / max(1, other_counts.total() / max(1, len(other_stems)))
    )
    scores = {}
    for stem in sorted(spellings):
        other_share = (other_counts[stem] + 0.5) / len(other_stems) if other_counts[stem] else 0
        expected_count = other_share * len(negative_stems) * length_ratio
        min_count = max(MIN_TEXT_COUNT, MIN_TEXT_SHARE * len(negative_stems), MIN_LIFT * expected_count)
        is_domain = other_share > MAX_SHARE_OF_OTHER_TEXTS and counts[stem] < 2 * expected_count
        if counts[stem] >= min_count and not is_domain:
            scores[stem] = counts[stem] - expected_count
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:MAX_CANDIDATES])


def _group_terms(scores: dict[str, float], spellings: dict[str, str]) -> list[list[str]]:
    """Each stem, from the best, takes the remaining ones of similar meaning. The best groups are first."""
    stems, encoder = list(scores), SentenceEncoder()
    embeddings = normalize(encoder.embed_texts([spellings[stem] for stem in stems]), dim=1)
    common = normalize(encoder.embed_texts(sorted(ENGLISH_STOP_WORDS)[::4]), dim=1).mean(dim=0)  # all words share it
    embeddings = normalize(embeddings - common, dim=1)
    groups, is_free = [], torch.ones(len(stems), dtype=torch.bool)
    for index in range(len(stems)):
        if is_free[index]:
            members = torch.where(is_free & (embeddings @ embeddings[index] >= MIN_SIMILARITY))[0][:MAX_TERMS]
            is_free[members] = False
            groups.append([stems[member] for member in members])
    return sorted(groups, key=lambda group: -sum(scores[stem] for stem in group))


def _select_theme_name(stems: list[str], texts: list[list[str]]) -> str | None:
    """Its commonest noun phrase, or else its best noun. A theme with neither is no subject."""
    phrases = Counter(
        phrase
        for words in texts
        for phrase in dict.fromkeys(pairwise(word for word in words if word not in _POSSESSIVES))  # "lost my bag"
        if not {_stem_word(word) for word in phrase}.isdisjoint(stems) and _is_noun_phrase(*phrase)
    )
    for phrase, count in phrases.most_common(1):
        if count >= max(MIN_TEXT_COUNT, MIN_NAME_SHARE * len(texts)):
            return " ".join(phrase)
    forms = Counter(word for words in texts for word in words if _stem_word(word) in stems)
    return next((word for word, _ in forms.most_common() if _get_tag(word).startswith("NN")), None)


def _select_quotes(name: str, stems: list[str], texts: Iterable[str]) -> list[str]:
    """Sentences of a readable length, first those that have the theme's name and no praise."""
    sentences = {
        tuple(_split_words(sentence)): sentence
        for text in texts
        for sentence in [next((part for part in split_sentences(text) if not _find_stems(part).isdisjoint(stems)), "")]
        if sentence
    }
    ranked = sorted(
        sentences.values(),
        key=lambda sentence: (name not in sentence.lower(), sentiment(sentence)[0] > 0, abs(len(sentence) - 100)),
    )
    return [quote[:QUOTE_CHARACTERS] + "…" * (len(quote) > QUOTE_CHARACTERS) for quote in ranked[:QUOTE_COUNT]]


def find_themes(negative_texts: Sequence[str], other_texts: Sequence[str], theme_count: int) -> list[Theme]:
    """The themes of a sample, not yet counted."""
    negative_words = list(map(_split_words, negative_texts))
    negative_stems = [set(map(_stem_word, words)) for words in negative_words]
    spellings = _find_subject_stems(negative_words)
    if not (scores := _score_terms(negative_stems, list(map(_find_stems, other_texts)), spellings)):
        return []
    themes: dict[str, Theme] = {}
    covered_indices: list[set[int]] = []
    for stems in _group_terms(scores, spellings):
        indices = [index for index, own_stems in enumerate(negative_stems) if not own_stems.isdisjoint(stems)]
        if any(len(covered.intersection(indices)) > MAX_OVERLAP * len(indices) for covered in covered_indices):
            continue
        name = _select_theme_name(stems, [negative_words[index] for index in indices])
        if name is not None and name not in themes:
            quotes = _select_quotes(name, stems, (negative_texts[index] for index in indices))
            themes[name] = Theme(name, [spellings[stem] for stem in stems], quotes)
            covered_indices.append(set(indices))
        if len(themes) == theme_count:
            break
    return list(themes.values())


def match_themes(themes: Sequence[Theme], text: str) -> list[Theme]:
    stems = _find_stems(text)
    return [theme for theme in themes if not stems.isdisjoint(map(_stem_word, theme.terms))]
