"""
Macro-F1 with no labels on tweets in seven languages other than English, beside nlptown's multilingual model.

    python benchmarks/multilingual.py DATA_DIR [--rows_per_language N]
"""

import argparse
import statistics
from pathlib import Path

import pandas as pd

from sentiheads import Classifier
from sentiheads.cli.process import configure_malloc

MODELS = ["builtin:multilingual", "nlptown/bert-base-multilingual-uncased-sentiment"]
CLASSES = ["negative", "neutral", "positive"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--rows_per_language", type=int, default=200)
    args = parser.parse_args()
    configure_malloc()
    table = pd.read_parquet(args.data_dir / "multilingual" / "test.parquet")
    table = table[~table["language"].isin(["en", "english"])]  # those rows are TweetEval's
    table = table.assign(label=table["label"].map(CLASSES.__getitem__)).groupby("language").head(args.rows_per_language)
    for model in MODELS:
        classifier = Classifier.from_pretrained(model)
        scores = {name: 100 * classifier.evaluate(rows)["macro_f1"] for name, rows in table.groupby("language")}
        scores["mean"] = statistics.fmean(scores.values())
        print(f"{model}: {', '.join(f'{name} {score:.1f}' for name, score in scores.items())}", flush=True)


if __name__ == "__main__":
    main()
