"""
SetFit at its defaults, on the very rows of a study's runs. It needs `pip install setfit`, and `spacy` for aspects.

    python benchmarks/setfit_peer.py rows GRID DATA_DIR ROWS.json
    python benchmarks/setfit_peer.py train ROWS.json [--encoder NAME] [--max_steps N]

The second step needs only SetFit, so it can run on another machine. Its default of every pair takes hours on a CPU.
"""

import argparse
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

DEFAULT_ENCODER = "sentence-transformers/paraphrase-mpnet-base-v2"


def write_rows(grid_path: Path, data_directory: Path, output: Path) -> None:
    from measuring import truncate_texts

    from sentiheads import InstructionTokenizer
    from sentiheads.inference.checkpoints import ModelInfo
    from sentiheads.studies.grid import read_grid
    from sentiheads.studies.runner import prepare_run_data

    records = []
    runs = [run for run in read_grid(grid_path, data_directory).runs if run.variant.startswith("ours")]
    base = ModelInfo.load(runs[0].config.model.backbone)
    tokenizer = InstructionTokenizer.from_backbone(base.name, template="{text}")
    for run in runs:
        data = prepare_run_data(run, base, {})
        record: dict[str, Any] = {"dataset": run.dataset, "seed": run.seed, "is_multi_label": data.is_multi_label}
        for name, rows in {"train": data.train, "test": data.held_out[run.split]}.items():
            texts = truncate_texts([row.text for row in rows], tokenizer, run.settings["max_length"])
            record[name] = {"text": texts, "label": [row.get_target(len(data.classes)) for row in rows]}
            if data.aspect_column:
                record[name]["aspect"] = [row.variables["aspect"] for row in rows]
        records.append(record)
    output.write_text(json.dumps(records))


def prepend_aspects(model: Any, split: dict[str, list[Any]]) -> None:
    """As SetFit's ABSA does, with spaCy's tokens: each aspect with three tokens on either side, and then the text."""
    import spacy

    documents, spans = list(spacy.blank("en").pipe(split["text"])), []
    for document, aspect in zip(documents, split.pop("aspect"), strict=True):
        start = max(0, document.text.find(aspect))
        span: Any = document.char_span(start, start + len(aspect), alignment_mode="expand")
        spans.append([slice(span.start, span.end)])
    split["text"] = list(model.prepend_aspects(documents, spans))


def score_setfit(record: dict[str, Any], encoder: str, max_steps: int) -> tuple[float, float]:
    """Macro-F1 and accuracy."""
    from datasets import Dataset
    from setfit import PolarityModel, SetFitModel, Trainer, TrainingArguments
    from sklearn.metrics import accuracy_score, f1_score

    has_aspects = "aspect" in record["train"]
    model = (PolarityModel if has_aspects else SetFitModel).from_pretrained(
        encoder,
        head_params={"class_weight": "balanced"},  # the one change, since the score is macro-F1
        multi_target_strategy="one-vs-rest" if record["is_multi_label"] else None,
    )
    for split in ("train", "test") if has_aspects else ():
        prepend_aspects(model, record[split])
    with tempfile.TemporaryDirectory() as directory:
        arguments = TrainingArguments(
            directory, seed=record["seed"], max_steps=max_steps, save_strategy="no", report_to="none"
        )
        Trainer(model, arguments, train_dataset=Dataset.from_dict(record["train"])).train()
    predictions = model.predict(record["test"]["text"], as_numpy=True)
    labels = record["test"]["label"]
    return f1_score(labels, predictions, average="macro", zero_division=0), accuracy_score(labels, predictions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    steps = parser.add_subparsers(dest="step", required=True)
    rows, train = steps.add_parser("rows"), steps.add_parser("train")
    for name in ("grid", "data_dir", "rows"):
        rows.add_argument(name, type=Path)
    train.add_argument("rows", type=Path)
    train.add_argument("--encoder", default=DEFAULT_ENCODER)
    train.add_argument("--max_steps", type=int, default=-1, help="By default, enough for every pair.")
    args = parser.parse_args()
    if args.step == "rows":
        write_rows(args.grid, args.data_dir, args.rows)
        return
    scores = defaultdict(list)
    for record in json.loads(args.rows.read_bytes()):
        macro_f1, accuracy = score_setfit(record, args.encoder, args.max_steps)
        scores[record["dataset"]].append(macro_f1)
        print(
            f"{record['dataset']}, seed {record['seed']}: macro-F1 {macro_f1:.1%}, accuracy {accuracy:.1%}", flush=True
        )
    print(f"macro-F1, mean: {statistics.fmean(map(statistics.fmean, scores.values())):.1%}")


if __name__ == "__main__":
    main()
