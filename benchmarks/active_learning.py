"""
A simulated labelling loop: `suggest`, random rows, and small-text's best strategy. It needs `pip install small-text`.

    python benchmarks/active_learning.py DATA_DIR [--datasets NAME ...] [--seeds N ...] [--strategies NAME ...]

Each strategy selects two rounds of 128 rows from the same pool, and our default training follows each round. small-text
starts from random rows, and then uses breaking ties, the best strategy of Schröder et al. (2022).
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from samples import read_labeled_sample, train_without_holdout
from sklearn.metrics import f1_score

import sentiheads
from sentiheads.cli.process import configure_malloc

ROUND_ROWS, POOL_ROWS, TEST_ROWS = 128, 1500, 1000


def select_with_suggest(pool: pd.DataFrame, directory: Path, seed: int) -> pd.DataFrame:
    model, labeled = "builtin:sentiment", pool.iloc[:0]
    for is_last_round in (False, True):
        rows = pool.assign(label=labeled["label"])
        numbers = sentiheads.suggest(model, rows, count=ROUND_ROWS, seed=seed)["source_row"]
        labeled = pd.concat([labeled, pool.iloc[numbers.astype(int) - 1]])
        if not is_last_round:
            model = train_without_holdout(labeled, directory / "suggest-1", seed).info.name
    return labeled


def select_with_small_text(pool: pd.DataFrame, directory: Path, seed: int) -> pd.DataFrame:
    from small_text.query_strategies import BreakingTies

    labeled, candidates = pool.iloc[:ROUND_ROWS], pool.iloc[ROUND_ROWS:]
    probabilities = train_without_holdout(labeled, directory / "small-text-1", seed).predict_proba(candidates[["text"]])
    classifier, no_rows = SimpleNamespace(predict_proba=lambda _: probabilities), np.empty(0, int)
    indices = BreakingTies().query(classifier, candidates, np.arange(len(candidates)), no_rows, no_rows, n=ROUND_ROWS)
    return pd.concat([labeled, candidates.iloc[indices]])


STRATEGIES: dict[str, Callable[[pd.DataFrame, Path, int], pd.DataFrame]] = {
    "suggest": select_with_suggest,
    "random": lambda pool, *_: pool.iloc[: 2 * ROUND_ROWS],
    "random-doubled": lambda pool, *_: pool.iloc[: 4 * ROUND_ROWS],
    "small-text": select_with_small_text,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--datasets", nargs="+", default=["airline", "yelp", "amazon", "banking77"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    args = parser.parse_args()
    configure_malloc()
    for name in args.datasets:
        test = read_labeled_sample(args.data_dir / name, "test", TEST_ROWS)
        for seed in args.seeds:
            pool = read_labeled_sample(args.data_dir / name, "train", POOL_ROWS, seed).sample(frac=1, random_state=seed)
            with tempfile.TemporaryDirectory() as directory:
                for strategy in args.strategies:
                    rows = STRATEGIES[strategy](pool, Path(directory), seed)
                    predictions = train_without_holdout(rows, Path(directory, strategy), seed).predict(test[["text"]])
                    score = f1_score(test["label"], predictions["prediction"], average="macro")
                    print(f"RESULT {name}, seed {seed}, {strategy}, {len(rows)} labels: {score:.1%}", flush=True)


if __name__ == "__main__":
    main()
