"""
Kept rows a second through `sentiheads augment`, start-up and the filter's fitting included.

    python benchmarks/augmentation_speed.py DATA_DIR

DATA_DIR holds twitter/train.parquet and imdb/train.parquet. The rows come from the end of each file.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from measuring import measure_command

WORKLOADS = {"200 tweets": ("twitter", 200), "2,000 tweets": ("twitter", 2000), "40 reviews": ("imdb", 40)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--keep", type=Path, help="A folder for the new rows, to read them.")
    args = parser.parse_args()
    for title, (name, num_rows) in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            source, output = (
                Path(temporary_directory, "rows.parquet"),
                Path(temporary_directory, f"{name}-{num_rows}.jsonl"),
            )
            pq.write_table(pq.read_table(args.data_dir / name / "train.parquet")[-num_rows:], source)
            seconds, megabytes = measure_command(
                [sys.executable, "-m", "sentiheads", "augment", source, "--output", output]
            )
            kept = len(output.read_bytes().splitlines())
            print(f"{title:14} {kept:5,} rows in {seconds:3.0f} s: {kept / seconds:4.1f} a second, {megabytes:,.0f} MB")
            if args.keep:
                shutil.copy(output, args.keep)


if __name__ == "__main__":
    main()
