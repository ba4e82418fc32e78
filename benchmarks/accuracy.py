"""
The models that docs/results.md scores, outside its studies. A finished run is kept, and a killed one resumes.

    python benchmarks/accuracy.py DATA_DIR RUNS_DIR [PATTERN ...]

DATA_DIR holds a folder of splits for each data set. A pattern such as "trust-*" picks runs by name.
"""

import argparse
import json
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

EMOTIONS = (
    "--emotion_file {data}/goemotions --emotion_names anger disgust fear joy neutral sadness surprise "
    "--max_emotion_samples 16000"
)
SHORT_REVIEWS = "--max_length 128 --max_train_samples 1000 --num_train_epochs 2 --eval_strategy no"
BASE = (
    "--backbone FacebookAI/roberta-base --num_frozen_layers 6 --seed 1 --num_train_epochs 1 --max_eval_samples 200 "
    "--eval_strategy no"
)

# Each run's data set, and its other flags.
RUNS = {
    **{
        f"trust-{name}": (dataset, f"--template review --seed 1 {flags}")
        for name, (dataset, flags) in {
            "twitter": ("twitter", "--max_train_samples 4000"),
            "emotions": ("twitter", f"--max_train_samples 4000 {EMOTIONS}"),
            "yelp": ("yelp", f"--domain restaurant {SHORT_REVIEWS}"),
            "amazon": ("amazon", f"--domain product {SHORT_REVIEWS}"),
        }.items()
    },
    "source-twitter": ("twitter", "--seed 1 --max_train_samples 4000 --max_eval_samples 2000"),
    "source-imdb": (
        "imdb",
        "--seed 1 --max_train_samples 1600 --num_train_epochs 1 --max_eval_samples 400 --eval_strategy no",
    ),
    "source-twitter-base": ("twitter", f"{BASE} --max_train_samples 4000"),
    "source-imdb-base": ("imdb", f"{BASE} --max_train_samples 1200"),
}
# What the peers of serving_speed.py run.
RUNS |= {
    name.replace("source", "plain"): (dataset, f"{flags} --method plain --max_eval_samples 200")
    for name, (dataset, flags) in RUNS.items()
    if name.startswith("source")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("runs_dir", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    args = parser.parse_args()
    for name, (dataset, flags) in RUNS.items():
        if not any(fnmatch(name, pattern) for pattern in args.patterns):
            continue
        output = args.runs_dir / name
        if not (output / "metrics.json").exists():
            paths = ["--dataset", str(args.data_dir / dataset), "--output_dir", str(output)]
            own = [flag.format(data=args.data_dir) for flag in f"{flags} --use_sentiment_adapter false".split()]
            subprocess.run([sys.executable, "-m", "sentiheads.recipes.train", *paths, *own], check=True)
        metrics = json.loads((output / "metrics.json").read_bytes())
        scores = (f"{split} {metrics[split]['accuracy']:.2%} / {metrics[split]['macro_f1']:.2%}" for split in metrics)
        print(f"{name:34} accuracy / macro-F1:", *scores)


if __name__ == "__main__":
    main()
