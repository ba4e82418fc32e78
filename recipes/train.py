"""Trains a sentiment classifier, as `sentiheads train` does: `accelerate launch recipes/train.py --help`."""

import sys

from sentiheads.cli.parser import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
