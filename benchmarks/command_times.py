"""
Seconds and peak memory of the commands that work on a file, from start to end, on airline tweets.

    python benchmarks/command_times.py DATA_DIR [--rows 200 2000] [--commands NAME ...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from measuring import measure_command

CLASS_FLAGS = ["--class_names", "negative", "neutral", "positive"]
COMMANDS = {  # the arguments before the file, and those after it
    "predict": (["predict", "builtin:sentiment"], []),
    "aspects": (["predict", "builtin:sentiment"], ["--aspects", "service", "delays", "luggage"]),
    "suggest": (["suggest", "builtin:sentiment"], ["--label_column", "new_label", "--count", "50"]),
    "audit": (["audit"], CLASS_FLAGS),
    "compare": (["compare", "builtin:sentiment", "builtin:stars"], CLASS_FLAGS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 2000])
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    args = parser.parse_args()
    table = pq.read_table(args.data_dir / "airline" / "train.parquet")
    for row_count in args.rows:
        with tempfile.TemporaryDirectory() as directory:
            pq.write_table(table[:row_count], file := Path(directory, "rows.parquet"))
            for name in args.commands:
                (before, after), output = COMMANDS[name], Path(directory, f"{name}.csv")
                command = [sys.executable, "-m", "sentiheads", *before, file, *after, "--output", output]
                print(
                    "RESULT {}, {:,} rows: {:.0f} s, {:.0f} MB".format(name, row_count, *measure_command(command)),
                    flush=True,
                )


if __name__ == "__main__":
    main()
