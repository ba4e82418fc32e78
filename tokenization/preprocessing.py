"""The string operations before tokenization: cleaning, and the contextual instruction (CISEA-MRFE, Eq. 1-6)."""

import html
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import NEGATORS

MAX_TEXT_CHARACTERS = 1_000_000
MAX_CHARACTERS_PER_TOKEN = 24  # on average; English has four or five

_LINE_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
# Only whole entities: by itself, `html.unescape` would turn "cheap&nothing else" into "cheap¬hing else".
_ENTITY = re.compile(r"&#?\w{1,8};")
_LONE_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
# Variation selectors, soft hyphens, zero-width spaces, direction marks, byte-order marks, NUL and terminal colors.
INVISIBLE_PATTERN = re.compile(
    "\x1b\\[[0-9;]*m|[\0\ufe00-\ufe0f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)

TEXT = "{text}"
DOMAIN = "{domain}"
CUES = "{cues}"
ASPECT = "{aspect}"
SLOT = "<mask>"
ABOUT = "{about}"  # the next line for a text that has a domain, and nothing for one that has none
ABOUT_SENTENCE = "This is a {domain} review. "
DEFAULT_TEMPLATE = "{about}{text} It was <mask>."
DEFAULT_ASPECT_TEMPLATE = "{about}{text} The {aspect} was <mask>."
TEMPLATES = {
    "short": DEFAULT_TEMPLATE,
    "review": "This is a {domain} review. {text} Overall, it was <mask>.",
    "movie": "This is a movie review. {text} Overall, the movie was <mask>.",
    "restaurant": "This is a restaurant review. {text} Overall, the place was <mask>.",
    "product": "This is a product review. {text} Overall, the product was <mask>.",
    "tweet": "This is a tweet. {text} Overall, I feel <mask>.",
    "neutral": "{text} Overall, it was <mask>.",
    "paper": 'Review: "{text}" Comment: The review is <mask>.',
}
CUE_SENTENCE = " Key words: {cues}."
MAX_CUES = 3

_WORD = re.compile(r"\w+(?:'\w+)?|[.,;:!?]")
_PLACEHOLDER = re.compile(r"\{(?:domain|cues|aspect)\}")


def normalize_class_name(name: str) -> str:
    """Equal for names that differ only in case, white space, invisible characters, Unicode form or a final period."""
    name = unicodedata.normalize("NFKC", INVISIBLE_PATTERN.sub("", name)).replace("’", "'")
    name = " ".join(name.casefold().split())
    return name[:-1] if name.endswith(".") and name[-2:-1].isalpha() else name


def validate_text_size(text: str) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InvalidInputError(
            f"A text has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}. It starts {text[:40]!r}."
        )


def clean_text(text: str) -> str:
    """Resolves HTML entities and turns `<br />` tags and each run of white space into one space."""
    if not isinstance(text, str):
        raise TypeError(f"A text must be a string, not {type(text).__name__}: {text!r:.60}")
    validate_text_size(text)
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = _LONE_SURROGATE_PATTERN.sub("\ufffd", _LINE_BREAK_TAG.sub(" ", text))
    return " ".join(text.split())


def truncate_middle_characters(text: str, max_tokens: int) -> tuple[str, bool]:
    """Drops a middle that cannot fit, so that a huge text is not tokenized in full. Also returns whether it did."""
    kept = max_tokens * MAX_CHARACTERS_PER_TOKEN
    return (f"{text[:kept]} {text[-kept:]}", True) if len(text) > 2 * kept else (text, False)


@dataclass(frozen=True)
class Instruction:
    """The template on either side of the text. Each side is split in two where it holds the slot."""

    before: list[str]
    after: list[str]


def validate_template(template: str) -> None:
    if template.count(TEXT) != 1:
        raise InvalidInputError(
            f"A template must hold {TEXT} exactly once, and {template!r} does not. "
            f"The ready templates are named {', '.join(TEMPLATES)}."
        )
    if template.count(SLOT) > 1 or "[MASK]" in template:
        raise InvalidInputError(
            f"A template has at most one slot, written {SLOT} for every backbone. Got {template!r}."
        )
    if "{" in _PLACEHOLDER.sub("", template.replace(TEXT, "").replace(ABOUT, "")):
        raise InvalidInputError(
            f"A template's only placeholders are {TEXT}, {DOMAIN}, {ABOUT}, {CUES} and {ASPECT}. Got {template!r}."
        )


def has_domain_placeholder(template: str) -> bool:
    return DOMAIN in template or ABOUT in template


def select_parts(template: str, use_prefix: bool, use_slot: bool, use_cues: bool = False) -> str:
    """The template without the parts that are switched off: the side that holds the slot, or the words in front."""
    template = TEMPLATES.get(template, template)
    validate_template(template)
    before, after = template.split(TEXT)
    keeps_before = use_slot if SLOT in before else use_prefix
    keeps_after = use_slot or SLOT not in after
    selected = (before if keeps_before else "") + TEXT + (after if keeps_after else "")
    if not use_cues or CUES in selected:
        return selected
    return re.sub(r"\{text\}\S*", lambda text: text[0] + CUE_SENTENCE, selected)


def select_cues(text: str, cue_words: Collection[str]) -> str:
    """Eq. 3's sentiment identifier: the text's last few cue words, each with a negator that stands just before it."""
    words = _WORD.findall(text.lower().replace("’", "'"))
    cues = [
        " ".join(
            [*(near for near in words[max(0, index - 2) : index] if _is_negator_in_scope(near, words[index - 1])), word]
        )
        for index, word in enumerate(words)
        if word in cue_words
    ]
    return ", ".join(reversed(list(dict.fromkeys(reversed(cues)))[:MAX_CUES]))


def _is_negator_in_scope(word: str, word_before_cue: str) -> bool:
    return word in NEGATORS and word_before_cue[0].isalnum()


def render(template: str, domain: str | None, cues: str = "", aspect: str = "") -> Instruction:
    template = template.replace(ABOUT, ABOUT_SENTENCE if domain else "")
    if not domain:
        template = template.replace(f"{DOMAIN} ", "")
    values = {DOMAIN: domain or "", CUES: cues or "none", ASPECT: aspect}
    # The values go in last, so that they are only ever text.
    before, after = (
        [_PLACEHOLDER.sub(lambda name: values[name[0]], part) for part in side.split(SLOT)]
        for side in template.split(TEXT)
    )
    return Instruction(before, after)


def get_prefix(template: str | None, domain: str | None) -> str:
    """The words in front of the text, unless they hold the slot."""
    return render(select_parts(template or DEFAULT_TEMPLATE, use_prefix=True, use_slot=False), domain).before[0]
