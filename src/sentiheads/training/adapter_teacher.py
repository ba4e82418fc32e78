"""Soft star ratings from a teacher model, for the adapter's rows whose own labels are coarser."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from joblib import Memory
from numpy.typing import NDArray

from ..configuration.errors import InvalidInputError
from ..inference.classifier import Classifier
from .adapter_data import POLARITY_STARS, AdapterRow

STAR_COUNT = 5


def _predict_stars(teacher: str, texts: list[str]) -> NDArray[np.floating]:
    classifier = Classifier.from_pretrained(teacher)
    if len(classifier.classes) != STAR_COUNT:
        raise InvalidInputError(f"The teacher {teacher} must predict 1 to 5 stars, not {classifier.classes}.")
    return classifier.predict_proba(texts)


def _get_allowed_stars(row: AdapterRow) -> list[int]:
    """The teacher may move a composed review's estimated rating by one star, and never overrules a polarity."""
    if row.source == "composed_reviews":
        return [stars for stars in range(1, STAR_COUNT + 1) if abs(stars - row.stars[0]) <= 1]
    return list(row.stars) if row.source == "dynasent" and row.stars != POLARITY_STARS["neutral"] else []


def add_teacher_labels(rows: Sequence[AdapterRow], teacher: str, cache_directory: Path | None) -> list[AdapterRow]:
    """With `cache_directory`, the teacher runs once for a stage, however many backbones train on it."""
    indices = [index for index, row in enumerate(rows) if _get_allowed_stars(row)]
    predict_stars = Memory(cache_directory, verbose=0).cache(_predict_stars)
    labeled_rows = list(rows)
    for index, prediction in zip(indices, predict_stars(teacher, [rows[index].text for index in indices]), strict=True):
        allowed = prediction * np.isin(range(1, STAR_COUNT + 1), _get_allowed_stars(rows[index]))
        labeled_rows[index] = replace(rows[index], stars=(), star_probabilities=tuple(allowed / allowed.sum()))
    return labeled_rows
