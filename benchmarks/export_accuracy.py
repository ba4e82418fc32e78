"""
The accuracy of an int8 and a `--fast` export beside their source's, on its own kind of text and on other kinds.

    python benchmarks/export_accuracy.py DATA_DIR RUNS_DIR NAME [--source MODEL] [--other_sets NAME ...] [EXPORT FLAGS]

NAME is a data set, with any suffix after a hyphen. The source is by default accuracy.py's run `source-NAME` in
RUNS_DIR. The exports go into RUNS_DIR, and are kept for serving_speed.py.
"""

import argparse
import json
import shutil
import subprocess
import sys
from operator import eq
from pathlib import Path
from statistics import mean

import pyarrow as pa
import pyarrow.parquet as pq
import transformers
from flipped_reviews import build_flipped_reviews
from measuring import get_peak_megabytes, run_in_new_process
from samples import BINARY, DATASETS

from sentiheads.cli.process import configure_malloc
from sentiheads.inference.cascade import STAGE, compute_stage_share
from sentiheads.inference.checkpoints import EXPORT_RECORD_FILE
from sentiheads.inference.classifier import Classifier
from sentiheads.inference.exports import FIRST_STAGE_FILE

FLIPPED_ROWS, SINGLE_ROWS = 400, 50

Predictions = dict[
    str, tuple[list[int], float]
]  # for each set: the classes, and the share that the full model did not see


def write_exports(directories: dict[str, Path], texts: Path, export_flags: list[str]) -> None:
    """The int8 export is the other without its small stages. Exporting again would write the same graph."""
    if not directories["fast"].exists():
        flags = ["--fast", f"--calibration_file={texts}", *export_flags]
        command = ["export", str(directories["source"]), *flags, f"--output_dir={directories['fast']}"]
        subprocess.run([sys.executable, "-m", "sentiheads", *command], check=True)
    shutil.copytree(
        directories["fast"], directories["int8"], ignore=shutil.ignore_patterns(FIRST_STAGE_FILE), dirs_exist_ok=True
    )
    record = directories["int8"] / EXPORT_RECORD_FILE
    if json.loads(record.read_bytes())["precision"] == "no int8":
        shutil.rmtree(directories.pop("int8"))
        return
    record.write_text(json.dumps(json.loads(record.read_bytes()) | {"fast": False, "student": False}), encoding="utf-8")


def predict_sets(directory: Path, sets: dict[str, list[str]]) -> tuple[Predictions, float]:
    """The answers, and the process's peak megabytes. Single texts count too, as each length needs its own kernels."""
    transformers.logging.set_verbosity_error()
    configure_malloc()
    classifier, predictions = Classifier.from_pretrained(directory, device="cpu"), {}
    for name, texts in sets.items():
        outputs = classifier.compute_outputs(texts)
        share = 1 - compute_stage_share(outputs, "full") if STAGE in outputs else 0
        predictions[name] = outputs["logits"].argmax(dim=1).tolist(), share
        for text in texts[:SINGLE_ROWS]:
            classifier.compute_outputs([text])
    return predictions, get_peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("runs_dir", type=Path)
    parser.add_argument("name")
    parser.add_argument("--source", type=Path)
    parser.add_argument("--other_sets", nargs="*", default=["imdb", "twitter", "amazon"])
    parser.add_argument("--rows", type=int, default=5000, help="Of the model's own test set.")
    parser.add_argument("--other_rows", type=int, default=1000, help="Of each other test set.")
    parser.add_argument("--format", default="openvino")
    parser.add_argument("--max_calibration_samples", type=int, default=50_000)
    parser.add_argument("--drop_emotions", action="store_true")
    args = parser.parse_args()
    export_flags = [f"--{name}={vars(args)[name]}" for name in ("format", "max_calibration_samples", "drop_emotions")]
    own_set = args.name.partition("-")[0]
    directories = {kind: args.runs_dir / f"{kind}-{args.name}" for kind in ("source", "int8", "fast")}
    directories["source"] = args.source or directories["source"]
    write_exports(directories, args.data_dir / own_set / "train.parquet", export_flags)

    tests = {name: pq.read_table(args.data_dir / name / "test.parquet") for name in (own_set, *args.other_sets)}
    if "dynasent" in tests and DATASETS.get(own_set) == BINARY:
        rows = tests["dynasent"].to_pandas().query("label != 1")
        tests["dynasent"] = pa.Table.from_pandas(rows.assign(label=rows["label"] // 2))
    tables = {name: table[: args.rows if name == own_set else args.other_rows] for name, table in tests.items()}
    if own_set == "imdb":
        tables |= build_flipped_reviews(tests["imdb"], FLIPPED_ROWS)
    sets, predictions = {name: table["text"].to_pylist() for name, table in tables.items()}, {}
    for kind, directory in directories.items():
        predictions[kind], megabytes = run_in_new_process(predict_sets, directory, sets)
        for name, (classes, share) in predictions[kind].items():
            accuracy = mean(map(eq, classes, tables[name]["label"].to_pylist()))
            agreement = mean(map(eq, classes, predictions["source"][name][0]))
            figures = f"{accuracy:.2%} right, {agreement:.2%} agree, {share:.2%} by the small stages"
            print(f"RESULT {name}, {len(classes):,} rows, {kind}: {figures}")
        print(f"RESULT {kind}: {megabytes:,.0f} peak MB", flush=True)


if __name__ == "__main__":
    main()
