"""Predicts a file on several processes or machines: `accelerate launch recipes/predict.py --help`."""

import sys

from sentiheads.cli.parser import main

if __name__ == "__main__":
    main(["predict", "--sharded", *sys.argv[1:]])
