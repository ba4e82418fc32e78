"""
The themes of `summarize` against the airline tweets' recorded reasons, and its time and memory on large files.

    python benchmarks/summary.py DATA_DIR [--rows N ...]

The tweets' true labels stand in for predictions. Large files repeat the tweets, with dates over two years.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import measure_command, run_in_new_process

CLASSES = ["negative", "neutral", "positive"]


def write_predictions(data_directory: Path, path: Path, row_count: int) -> None:
    import pandas as pd  # not in the parent, whose memory a measured process starts from

    table = pd.read_parquet(data_directory / "airline" / "train.parquet").sample(
        row_count, replace=True, random_state=0
    )
    times = pd.date_range("2023-01-01", "2024-12-31", periods=row_count).strftime("%d/%m/%Y %H:%M:%S")
    table = table.assign(prediction=table["label"].map(CLASSES.__getitem__), created=times)
    table[["text", "airline", "created", "prediction"]].to_csv(path, index=False)


def print_themes(data_directory: Path) -> None:
    import pandas as pd

    import sentiheads
    from sentiheads.summarization.themes import match_themes

    table = pd.read_parquet(data_directory / "airline" / "test.parquet")
    table["prediction"] = table.pop("label").map(CLASSES.__getitem__)
    negative = table[table["prediction"] == "negative"]
    for theme in sentiheads.summarize(table).themes:
        reasons = negative["reason"][[bool(match_themes([theme], text)) for text in negative["text"]]]
        reason, share = next(reasons.value_counts(normalize=True).items())
        base_rate = (negative["reason"] == reason).mean()
        print(f"{theme.name}: {theme.count} texts, {share:.0%} {reason} (of all negative texts: {base_rate:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    args = parser.parse_args()
    run_in_new_process(print_themes, args.data_dir)
    for row_count in args.rows:
        with tempfile.TemporaryDirectory() as directory:
            run_in_new_process(write_predictions, args.data_dir, path := Path(directory, "in.csv"), row_count)
            flags = ["--group_by", "airline", "--date_column", "created", "--output", Path(directory, "out.html")]
            seconds, megabytes = measure_command([sys.executable, "-m", "sentiheads", "summarize", path, *flags])
            print(f"{row_count:,} rows: {seconds:.0f} s, {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
