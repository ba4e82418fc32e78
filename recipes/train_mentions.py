"""Trains the mention detector for `predict --aspects`."""

import argparse
from pathlib import Path

from sentiheads.training.mention_training import train_mention_detector


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="Holds NAME/train.parquet for each data set.")
    parser.add_argument("--output", type=Path, required=True, help="A .safetensors file to write.")
    args = parser.parse_args()
    train_mention_detector(args.data_dir).save(args.output)


if __name__ == "__main__":
    main()
