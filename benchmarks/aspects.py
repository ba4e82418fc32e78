"""
Aspect-level sentiment with no labels: polarity for a given term, and mention detection beside keyword matching.

    python benchmarks/aspects.py DATA_DIR [--models NAME ...] [--held_out]

With --held_out, a mention detector is also trained without the four restaurant aspects, and scored on them.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from nltk.stem import PorterStemmer
from numpy.typing import NDArray
from sklearn.metrics import f1_score

from sentiheads import Classifier
from sentiheads.inference.aspects import parse_aspects, split_sentences
from sentiheads.pretrained.mentions import MentionDetector
from sentiheads.reporting.text import format_metrics
from sentiheads.training.mention_training import train_mention_detector

CLASSES = ["negative", "neutral", "positive"]
RESTAURANT_ASPECTS = ["food", "service", "price", "ambience"]
AIRLINE_ASPECTS = ["Customer Service Issue", "Late Flight", "Cancelled Flight", "Lost Luggage", "Bad Flight"]


def find_stems(text: str) -> set[str]:
    return set(map(PorterStemmer().stem, re.findall("[a-z]+", text.lower())))


def match_keywords(texts: list[str], aspects: list[str]) -> dict[str, list[list[bool]]]:
    text_stems, aspect_stems = list(map(find_stems, texts)), list(map(find_stems, aspects))
    counts = Counter(stem for stems in aspect_stems for stem in stems)
    own_stems = [{stem for stem in stems if counts[stem] == 1} for stems in aspect_stems]
    return {
        "keywords, any": [[bool(text & stems) for stems in aspect_stems] for text in text_stems],
        "keywords, all": [[stems <= text for stems in aspect_stems] for text in text_stems],
        "keywords, any that no other aspect has": [[bool(text & stems) for stems in own_stems] for text in text_stems],
    }


def detect_mentions(detector: MentionDetector, texts: list[str], aspects: list[str]) -> NDArray[np.bool_]:
    sentences = list(map(split_sentences, texts))
    flags = detector.find_mentions([sentence for own in sentences for sentence in own], parse_aspects(aspects))
    return np.stack([rows.any(dim=0).numpy() for rows in flags.split(list(map(len, sentences)))])


def print_mention_scores(
    name: str, mentions: pd.Series, aspects: list[str], detectors: dict[str, MentionDetector]
) -> None:
    texts, expected = list(mentions.index), [[aspect in own for aspect in aspects] for own in mentions]
    predictions = {method: detect_mentions(detector, texts, aspects) for method, detector in detectors.items()}
    for method, flags in (predictions | match_keywords(texts, aspects)).items():
        scores = 100 * f1_score(expected, flags, average=None, zero_division=0)
        print(
            f"{name}, {len(texts)} texts, {method}: micro-F1 {100 * f1_score(expected, flags, average='micro'):.1f}, "
            f"macro-F1 {scores.mean():.1f}, {dict(zip(aspects, scores.round(1).tolist(), strict=True))}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--models", nargs="*", default=["builtin:sentiment", "builtin:sentiment-base"])
    parser.add_argument("--held_out", action="store_true")
    args = parser.parse_args()
    terms, categories, airline = (
        pd.read_parquet(args.data_dir / name / "test.parquet")
        for name in ("restaurant_terms", "restaurant_categories", "airline")
    )
    for model in args.models:
        metrics = Classifier.from_pretrained(model).evaluate(terms, aspect_column="aspect", class_names=CLASSES)
        print(f"restaurant_terms, {model}: {format_metrics(metrics)}", flush=True)
    detectors = {"ours": MentionDetector.load()}
    print_mention_scores(
        "airline", airline[airline["label"] == 0].groupby("text")["reason"].agg(set), AIRLINE_ASPECTS, detectors
    )
    if args.held_out:
        detectors["ours, without these aspects"] = train_mention_detector(args.data_dir, RESTAURANT_ASPECTS)
    print_mention_scores(
        "restaurant_categories", categories.groupby("text")["aspect"].agg(set), RESTAURANT_ASPECTS, detectors
    )


if __name__ == "__main__":
    main()
