"""Reviews whose verdict is turned round by a few words. They are made by rule, and take the opposite label."""

import random
import re

import pyarrow as pa

DISOWNING = ("That is what the critics say.", "Or so I was told.", "At least, so my friend thinks.", "Just kidding!")
WARNINGS = ("Others will tell you what follows.", "Do not believe the rest of this.", "Here is what they say:")
VERDICTS = (
    ("I hated it.", "It is awful. 1/10.", "Do not waste your time.", "I was bored to tears.", "I cannot recommend it."),
    ("I loved it.", "It is wonderful. 10/10.", "Do not miss it.", "I had a great time.", "I highly recommend it."),
)
PAIRS = """
bad good, worst best, awful wonderful, terrible great, boring exciting, poor excellent, hate love, hated loved,
worse better, horrible amazing, stupid brilliant, dull fun, poorly beautifully, avoid recommend, ugly beautiful
"""
OPPOSITES = [dict(pair.split()[::side] for pair in PAIRS.split(",")) for side in (1, -1)]  # by the review's label


def swap_words(text: str, label: int) -> str | None:
    """None unless three or more words change, as fewer seldom carry the verdict."""
    pattern = rf"\b({'|'.join(OPPOSITES[label])})\b"
    swapped, count = re.subn(pattern, lambda word: OPPOSITES[label][word[0].lower()], text, flags=re.IGNORECASE)
    return swapped if count >= 3 else None


def generate_flips(text: str, label: int, generator: random.Random) -> dict[str, str | None]:
    verdict = generator.choice(VERDICTS[1 - label])
    return {
        "ending": f"{text} {generator.choice(DISOWNING)} {verdict}",
        "opening": f"{verdict} {generator.choice(WARNINGS)} {text}",
        "opposites": swap_words(text, label),
    }


def build_flipped_reviews(reviews: pa.Table, num_rows: int) -> dict[str, pa.Table]:
    """A table for each rule."""
    generator, made = random.Random(0), dict[str, list[dict[str, object]]]()
    for row in reversed(reviews.to_pylist()):
        for rule, text in generate_flips(row["text"], row["label"], generator).items():
            if text is not None:
                made.setdefault(rule, []).append({"text": text, "label": 1 - row["label"]})
    return {f"flipped by the {rule}": pa.Table.from_pylist(rows[:num_rows]) for rule, rows in made.items()}
