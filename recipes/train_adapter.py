"""Trains one stage of a sentiment adapter. docs/development.md has the commands that made the shipped ones."""

import argparse
from pathlib import Path

import yaml

from sentiheads._compat import suppress_loading_reports
from sentiheads.cli.process import configure_malloc
from sentiheads.pretrained.adapters import SentimentAdapter
from sentiheads.training.adapter_training import Stage, train_adapter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", type=Path, help="A YAML file with the data mix, the seed and the learning rate.")
    parser.add_argument("--data_dir", type=Path, required=True, help="Holds NAME/train.parquet for each data set.")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--backbone", default="distilbert/distilroberta-base")
    parser.add_argument("--languages", nargs="+", default=["en"], help="Those that the backbone covers.")
    parser.add_argument("--continue_from", type=Path, help="The output directory of the previous stage.")
    parser.add_argument("--cache_dir", type=Path, help="Keeps the teacher's predictions for other backbones.")
    args = parser.parse_args()
    configure_malloc()
    stage = Stage(**yaml.safe_load(args.stage.read_bytes()))
    previous = args.continue_from and SentimentAdapter.load(args.continue_from)
    with suppress_loading_reports():
        train_adapter(args.backbone, stage, args.data_dir, args.output_dir, previous, args.languages, args.cache_dir)


if __name__ == "__main__":
    main()
