"""
How far the predicted class's probability falls when a text loses the tenth of its words that the explanation ranks
highest, and when it loses as many random ones.

    python benchmarks/explanation_deletion.py MODEL TEXTS.parquet [--rows 200]
"""

import argparse
import math
import random
import time
from pathlib import Path
from statistics import mean
from typing import Any

import pyarrow.parquet as pq
import transformers

from sentiheads import Explainer

RANDOM_DRAWS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("texts", type=Path, help="A Parquet file with a text column.")
    parser.add_argument("--rows", type=int, default=200)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    explain, generator = Explainer(args.model), random.Random(0)
    classify: Any = transformers.pipeline("text-classification", args.model, trust_remote_code=True)
    top_falls, random_falls, seconds = [], [], 0.0
    for text in pq.read_table(args.texts)["text"][-args.rows :].to_pylist():
        start = time.perf_counter()
        explanation = explain(text)
        seconds += time.perf_counter() - start
        read = [index for index, word in enumerate(explanation.words) if word.was_read]
        count = math.ceil(len(read) / 10)
        top = sorted(read, key=lambda index: -explanation.words[index].share)[:count]
        shortened = [
            " ".join(word.text for index, word in enumerate(explanation.words) if index not in deleted)
            for deleted in [top, *(generator.sample(read, count) for _ in range(RANDOM_DRAWS))]
        ]
        falls = [
            explanation.score - next(record["score"] for record in records if record["label"] == explanation.label)
            for records in classify(shortened, top_k=None)
        ]
        top_falls.append(falls[0])
        random_falls += falls[1:]
    print(
        f"{len(top_falls)} texts: the top words take {mean(top_falls):.3f} and random ones {mean(random_falls):.3f}, "
        f"a ratio of {mean(top_falls) / mean(random_falls):.1f}. {seconds / len(top_falls):.2f} s for a text."
    )


if __name__ == "__main__":
    main()
