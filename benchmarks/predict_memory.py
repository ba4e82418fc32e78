"""
Peak memory and speed of `sentiheads predict` as the file grows. Needs Linux or macOS.

    python benchmarks/predict_memory.py TWEETS.parquet

The model has a real vocabulary and one narrow layer, so that a million rows take minutes and its weights hide nothing.
"""

import argparse
import csv
import json
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from measuring import measure_command

VOCABULARY = "distilbert/distilroberta-base"


def save_small_model(directory: Path) -> None:
    from transformers import AutoConfig

    from sentiheads import AdaptiveAttnSclConfig, AdaptiveAttnSclForSequenceClassification, InstructionTokenizer

    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AdaptiveAttnSclConfig(backbone_config=AutoConfig.from_pretrained(VOCABULARY, **shape))
    AdaptiveAttnSclForSequenceClassification(config).save_pretrained(directory)
    InstructionTokenizer.from_backbone(VOCABULARY, template="{text}").save_pretrained(directory)


def write_input(tweets: Path, num_rows: int, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = cycle(pq.read_table(tweets)["text"].to_pylist())
    rows = [{"id": index, "text": f"{text} {index}"} for index, text in enumerate(islice(texts, num_rows))]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([("id", "text"), *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tweets", type=Path, help="A Parquet file with a text column.")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", default=["csv", "jsonl", "parquet"])
    args = parser.parse_args()
    program = shutil.which("sentiheads", path=Path(sys.executable).parent) or "sentiheads"
    print(f"--help: {min(measure_command([program, '--help'])[0] for _ in range(5)):.2f} s")
    # Files are made in another process, because a child's peak starts from its parent's size.
    with tempfile.TemporaryDirectory() as temporary_directory, ProcessPoolExecutor(1) as helper:
        model = Path(temporary_directory, "model")
        helper.submit(save_small_model, model).result()
        for suffix in args.formats:
            for num_rows in args.rows:
                source, output = Path(temporary_directory, f"in.{suffix}"), Path(temporary_directory, f"out.{suffix}")
                helper.submit(write_input, args.tweets, num_rows, source).result()
                command = [program, "predict", str(model), str(source), "--output", str(output), "--overwrite"]
                seconds, megabytes = measure_command(command)
                print(f"{suffix:8} {num_rows:>9,} rows: {megabytes:5.0f} MB, {seconds:4.0f} s", flush=True)


if __name__ == "__main__":
    main()
