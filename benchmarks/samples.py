"""Seeded samples of the measurement data, and training on exactly such a sample."""

from pathlib import Path
from typing import Any

import pandas as pd
from measuring import truncate_texts

import sentiheads
from sentiheads.data.splits import Example, sample_stratified

BINARY, TERNARY, STARS = ("negative", "positive"), ("negative", "neutral", "positive"), ("1", "2", "3", "4", "5")
DATASETS = {"imdb": BINARY, "amazon": BINARY, "twitter": BINARY, "airline": TERNARY, "yelp": STARS}
MAX_TEXT_TOKENS = 92


def read_sample(
    directory: Path, split: str, row_count: int, classes: tuple[str, ...] | None, seed: int = 1
) -> pd.DataFrame:
    """Stratified, with truncated texts. `classes` names the label codes, if the labels are codes."""
    path = directory / f"{split}.parquet"
    table = pd.read_parquet(path if path.exists() else directory / "train.parquet")  # IMDb has no validation split
    rows = sample_stratified(list(map(Example, table["text"], table["label"])), row_count, seed)
    tokenizer = sentiheads.InstructionTokenizer.from_backbone("distilbert/distilroberta-base", template="{text}")
    texts = truncate_texts([row.text for row in rows], tokenizer, MAX_TEXT_TOKENS)
    return pd.DataFrame({"text": texts, "label": [classes[row.label] if classes else row.label for row in rows]})


def read_labeled_sample(directory: Path, split: str, row_count: int, seed: int = 1) -> pd.DataFrame:
    return read_sample(directory, split, row_count, DATASETS.get(directory.name), seed)


def train_without_holdout(rows: pd.DataFrame, directory: Path, seed: int, **settings: Any) -> sentiheads.Classifier:
    """Default training on all the rows. A placeholder row fills each other split, so that no fold is trained."""
    splits = {f"{name}_file": [{"text": name, "label": rows["label"].iloc[0]}] for name in ("validation", "test")}
    settings |= {"calibrate": False, "report": False, "disable_tqdm": True, "seed": seed, **splits}
    return sentiheads.train(rows, directory, **settings).classifier
