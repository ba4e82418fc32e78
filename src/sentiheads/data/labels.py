"""Parses labels, and maps them to classes."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from ..configuration.errors import InvalidInputError
from ..tokenization.preprocessing import INVISIBLE_PATTERN, normalize_class_name
from .table import is_blank

MAX_DISTINCT_LABEL_SHARE = 0.9  # a first round of `suggest` among many classes has few rows of each
MAX_CLASSES = 200
MAX_LABEL_CHARACTERS = 80
LIST_SEPARATORS = (",", ";", "|", "，", "、")
MISSING_MARKS = {"na", "n/a", "nan", "null", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
STAR_POLARITIES: dict[float | None, str] = {1: "negative", 2: "negative", 3: "neutral", 4: "positive", 5: "positive"}

LabelCodes = dict[str, str]  # from a label's key to its class name

_NUMBER = re.compile(r"[-+]?\d{1,12}([.,]\d+)?([eE][-+]0\d)?")
_NUMPY_ITEM = re.compile(r"""'[^']*'|"[^"]*"|-?\d+""")
_NUMPY_LIST = re.compile(rf"\[\s*(?:{_NUMPY_ITEM.pattern})(?:\s+(?:{_NUMPY_ITEM.pattern}))+\s*\]")
_LEADING_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


@lru_cache(maxsize=1024)
def _normalize_label(text: str) -> str | None:
    name = " ".join(unicodedata.normalize("NFC", text).replace("\N{MINUS SIGN}", "-").split())
    visible_name = INVISIBLE_PATTERN.sub("", name).strip()
    if not visible_name or visible_name.casefold() in MISSING_MARKS:
        return None
    if visible_name.isdecimal() or not _NUMBER.fullmatch(visible_name):
        return visible_name if visible_name.isascii() else name  # an emoji keeps its variation selector
    return f"{float(visible_name.replace(',', '.')) + 0:.12g}"


def _parse_list(text: str) -> object:
    """A list as JSON, Python, NumPy or a person writes it into a cell. Any other text is unchanged."""
    if (stripped := text.strip())[:1] + stripped[-1:] not in ("[]", "()", "{}"):
        return text
    if _NUMPY_LIST.fullmatch(stripped):  # it has no commas, so Python would join its strings
        stripped = f"[{','.join(_NUMPY_ITEM.findall(stripped))}]"
    with suppress(ValueError, SyntaxError, RecursionError, TypeError):
        if isinstance(items := ast.literal_eval(stripped), list | tuple | set | dict):
            return items
    return stripped[1:-1].split(",") if "," in text and stripped[0] != "(" else text


def parse_labels(cell: object, separator: str | None = None) -> tuple[str, ...] | None:
    """A cell's labels, with normalized spaces and 4.0 written as 4. An empty list has none, and a blank cell None."""
    if isinstance(cell, str):
        cell = _parse_list(cell)
    is_list = isinstance(cell, list | tuple | set)
    items = list(cell) if isinstance(cell, list | tuple | set) else [cell]
    if any(isinstance(item, list | dict) for item in items):
        raise InvalidInputError(f"The label is {cell!r:.60}, which is neither a class nor a list of classes.")
    texts = [str(item) for item in items if not is_blank(item)]
    if separator is not None:  # "N/A" is a missing value under any separator
        texts = [part for text in texts if _normalize_label(text) for part in text.split(separator)]
    labels = {get_label_key(label): label for text in texts if (label := _normalize_label(text))}
    return tuple(labels.values()) if labels or (is_list and not items) else None


def find_combined_label(labels: Iterable[str]) -> tuple[str, str] | None:
    """A label that consists of other labels, and its separator."""
    keys = {get_label_key(label): label for label in labels}
    for separator in (*LIST_SEPARATORS, "/", "+", "&", " and ", " "):
        parts = {key: {get_label_key(part) for part in key.split(separator) if part.strip()} for key in keys}
        part_counts = Counter(part for own_parts in parts.values() for part in own_parts)
        for key, own_parts in parts.items():
            if len(own_parts) > 1 and (
                any(part_counts[part] > 1 for part in own_parts)
                if separator in LIST_SEPARATORS
                else own_parts <= keys.keys()
            ):
                return keys[key], separator
    return None


@lru_cache(maxsize=1024)
def get_label_key(name: str) -> str:
    """Names with the same key are the same class."""
    name = normalize_class_name(name)
    name = _normalize_label(name) or name
    return str(int(name)) if name.isdecimal() and _NUMBER.fullmatch(name) else name


def parse_leading_number(name: str) -> float | None:
    match = _LEADING_NUMBER.match(name)
    return float(match[0]) if match else None


def convert_stars_to_polarity(name: str) -> str:
    if (stars := parse_leading_number(name)) not in STAR_POLARITIES:
        raise InvalidInputError(f"--fold_stars needs labels from 1 to 5 stars, and found {name!r}.")
    return STAR_POLARITIES[stars]


def find_classes(labels: Iterable[str]) -> list[str]:
    """Each class in its most common spelling: numbers in numeric order, then names in alphabetical order."""
    spellings: dict[str, str] = {}
    for name, _ in sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(get_label_key(name), name)
    numbers = {name: parse_leading_number(name) for name in spellings.values()}
    return sorted(numbers, key=lambda name: (numbers[name] is None, numbers[name], get_label_key(name)))


def validate_labels(labels: Sequence[str], source: str, flags: tuple[str, str], has_class_names: bool) -> None:
    """`flags` are those that name the column and the classes."""
    classes = find_classes(labels)
    examples = ", ".join(repr(name[:30]) for name in classes[:3])
    if len(classes) == 1:
        raise InvalidInputError(f"{source} has only one class, {examples}. Training needs at least two.")
    is_over_limit = len(classes) > MAX_CLASSES or max(map(len, classes)) > MAX_LABEL_CHARACTERS
    if is_over_limit or (len(classes) > max(5, MAX_DISTINCT_LABEL_SHARE * len(labels)) and not has_class_names):
        advice = "" if is_over_limit else f" If these are the classes, list them with {flags[1]}."
        raise InvalidInputError(
            f"{source} looks like free text or ids, not labels: {len(classes):,} different values in "
            f"{len(labels):,} rows, such as {examples}. Name the right column with {flags[0]}.{advice}"
        )


def parse_class_names(class_names: Sequence[str], flag: str = "--class_names") -> tuple[list[str], LabelCodes | None]:
    """The class names in order and, if each item has the form NAME=LABEL, the map that they state."""
    pairs = [item.rpartition("=") for item in class_names]
    if pairs and all(name and label for name, _, label in pairs):
        label_codes = {get_label_key(label): name for name, _, label in pairs}
        if len(label_codes) == len(pairs):
            return list(dict.fromkeys(label_codes.values())), label_codes
    elif len(set(map(get_label_key, class_names))) == len(class_names):
        return list(class_names), None
    raise InvalidInputError(f"{flag} names a class or a label twice: {' '.join(class_names)}.")


def _is_code(key: str) -> bool:
    return parse_leading_number(key) is not None or key in ("true", "false")


def resolve_label_codes(
    labels: Iterable[str], class_names: Sequence[str] | None, saved_codes: LabelCodes, flag: str = "--class_names"
) -> LabelCodes:
    """
    The class name of each label that stands for one.

    A code's class follows from explicit pairs, from the checkpoint's `saved_codes`, or from its rank when there is
    exactly one code for each name. It is never guessed from an incomplete set of codes.
    """
    keys = list(map(get_label_key, find_classes(labels)))
    saved_names = list(dict.fromkeys(map(get_label_key, saved_codes.values())))
    names, stated_codes = parse_class_names(class_names or (), flag)
    name_keys = list(map(get_label_key, names))
    if stated_codes is not None:
        if unknown := [key for key in keys if key not in stated_codes and key not in name_keys]:
            raise InvalidInputError(
                f"{flag} has no pair for the labels {unknown[:20]}. Add one, or give --drop_classes."
            )
        return stated_codes
    if not names:
        codes = [key for key in keys if key not in saved_names]
        # Where class names are numbers too, a label is a name unless `class_names` says that it is a code.
        if saved_codes.keys().isdisjoint(codes) or not saved_codes.keys().isdisjoint(saved_names):
            return {}
        if all(key in saved_codes for key in codes if _is_code(key)):
            return saved_codes
    elif name_keys == saved_names and all(key in saved_codes for key in keys):
        return saved_codes
    elif all(key in name_keys for key in keys) and (len(keys) == len(names) or not any(map(_is_code, name_keys))):
        return {}
    elif all(map(_is_code, keys)) and len(keys) == len(names):
        ranked_codes = dict(zip(keys, names, strict=True))
        changed = [
            key
            for key in keys
            if get_label_key(saved_codes.get(key, ranked_codes[key])) != get_label_key(ranked_codes[key])
        ]
        if name_keys != saved_names or not changed:
            return ranked_codes
    context = f" {flag} gives {names}." if names else ""
    if saved_codes:
        context += f" The model was trained with {' '.join(f'{name}={key}' for key, name in saved_codes.items())}."
    raise InvalidInputError(
        f"The classes of the labels {keys[:20]} are ambiguous.{context} "
        f"Give each label's class as a NAME=LABEL pair, as in {flag} negative=0 positive=4."
    )


def get_class_ids(labels: Sequence[str], classes: Sequence[str], source: str, advice: str = "") -> list[int]:
    key_ids = {get_label_key(name): index for index, name in enumerate(classes)}
    label_ids = {label: key_ids.get(get_label_key(label), -1) for label in set(labels)}
    if unknown := sorted(label for label, index in label_ids.items() if index < 0):
        examples = ", ".join(repr(name[:40]) for name in unknown[:10])
        raise InvalidInputError(
            f"{source} has labels that were not seen in training: {examples}. "
            f"The classes are {', '.join(map(repr, classes))}. {advice}".strip()
        )
    return [label_ids[label] for label in labels]


def assign_class_values(classes: Sequence[str], ranks: Sequence[int]) -> list[float]:
    """Classes that are numbers in the order of `ranks` keep their values. Any others count from 1."""
    numbers = [number for name in classes if (number := parse_leading_number(name)) is not None]
    is_in_order = len(set(numbers)) == len(classes) and [sorted(numbers)[rank] for rank in ranks] == numbers
    return numbers if is_in_order else [rank + 1.0 for rank in ranks]
