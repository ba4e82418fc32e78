"""
Training beside a plain head under the stock `Trainer`: the same backbone, threads and trainable layers, in turn.

    python benchmarks/training_speed.py DATA_DIR [twitter imdb amazon memory]

Each contender has its own process. The seconds are those of the training loop.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from measuring import get_peak_megabytes, run_in_new_process

EPOCH_ROWS = 2000
SENTIHEADS_ROWS = 1280  # a sample of those, on which we try for the peer's accuracy in half its time
TEST_ROWS = 1000
DEFAULT_STEPS = {"twitter": 60, "imdb": 10, "amazon": 10}  # in random order, a few steps show the stock pace
TUNED = {"bf16": True, "train_sampling_strategy": "group_by_length"}

Result = dict[str, float]


def _prepare(flags: list[str]) -> Any:
    import transformers

    from sentiheads.training.config import TrainingConfig
    from sentiheads.training.data_preparation import prepare_data

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    quiet = "--disable_tqdm --logging_strategy no --save_strategy no --eval_strategy no --num_train_epochs 1"
    settings = TrainingConfig.from_flags([*quiet.split(), "--max_eval_samples", str(TEST_ROWS), *flags])
    return settings, prepare_data(settings)


def _build_result(directory: str, rows: int, history: list[dict[str, float]], test: list[Any]) -> Result:
    from sentiheads import Classifier

    seconds = history[-1]["train_runtime"]
    result = {"rows": rows, "seconds": seconds, "rows/s": rows / seconds, "peak MB": get_peak_megabytes()}
    if test:
        logits = Classifier.from_pretrained(directory).compute_outputs([row.inputs for row in test])["logits"]
        hits = [int(scores.argmax()) == row.label for scores, row in zip(logits, test, strict=True)]
        result["accuracy"] = 100 * sum(hits) / len(hits)
    return result


def train_stock(flags: list[str], arguments: dict[str, Any], scores: bool) -> Result:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

    from sentiheads.tokenization.preprocessing import clean_text

    settings, data = _prepare([*flags, "--max_train_samples", str(EPOCH_ROWS)])
    set_seed(settings.seed)
    if arguments == TUNED:
        torch.backends.cuda.enable_cudnn_sdp(False)  # as ours does
    tokenizer: Any = AutoTokenizer.from_pretrained(settings.model.backbone)
    options: Any = {"num_labels": len(data.classes), "use_kernels": False}  # with Hub kernels, a GPU needs the network
    model = AutoModelForSequenceClassification.from_pretrained(settings.model.backbone, **options)
    model.base_model.embeddings.requires_grad_(False)
    rows = [{**tokenizer(clean_text(row.text), truncation=True), "labels": row.label} for row in data.train]
    with tempfile.TemporaryDirectory() as directory:
        quiet: Any = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": not torch.cuda.is_available()}
        args = TrainingArguments(directory, num_train_epochs=1, **quiet, **arguments)
        trainer = Trainer(model, args, train_dataset=rows, processing_class=tokenizer)
        trainer.train()
        trainer.save_model()
        seen = min(len(rows), trainer.state.global_step * args.train_batch_size)
        return _build_result(directory, seen, trainer.state.log_history, data.held_out["test"] if scores else [])


def train_sentiheads(flags: list[str], scores: bool) -> Result:
    from sentiheads.cli.process import configure_malloc
    from sentiheads.inference.checkpoints import ModelInfo
    from sentiheads.training.fit import fit

    configure_malloc()
    settings, data = _prepare([*flags, "--repeat_rare_classes", "false", "--use_sentiment_adapter", "false"])
    with tempfile.TemporaryDirectory() as directory:
        record = fit(
            settings, ModelInfo.load(settings.model.backbone), data, Path(directory), model := Path(directory, "model")
        )
        return _build_result(str(model), len(data.train), record.history, data.held_out["test"] if scores else [])


def print_result(title: str, result: Result, peers: dict[str, Result]) -> None:
    figures = [f"{value:,.1f} {name}" for name, value in result.items()]
    ratios = [f"{result['rows/s'] / peer['rows/s']:.2f}x {name}" for name, peer in peers.items()]
    print(f"RESULT {title}: {', '.join(figures + ratios)}", flush=True)


def compare_trainers(name: str, flags: list[str]) -> None:
    scores, peers = name != "twitter", {}
    for title, arguments in {"stock": {"max_steps": DEFAULT_STEPS[name]}, "tuned stock": TUNED}.items():
        peers[title] = run_in_new_process(train_stock, flags, arguments, scores and arguments is TUNED)
        print_result(f"{name}, {title}", peers[title], {})
    print_result(
        f"{name}, ours",
        run_in_new_process(train_sentiheads, [*flags, f"--max_train_samples={SENTIHEADS_ROWS}"], scores),
        peers,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("parts", nargs="*", default=[*DEFAULT_STEPS, "memory"])
    parser.add_argument("--backbone", default="distilbert/distilroberta-base")
    args = parser.parse_args()
    for name in args.parts:
        if name != "memory":
            compare_trainers(name, [f"--dataset={args.data_dir / name}", f"--backbone={args.backbone}"])
            continue
        # Length grouping puts the longest rows first, so both batches have 16 rows of 512 tokens.
        flags = [f"--dataset={args.data_dir / 'imdb'}", "--max_train_samples=4000", "--max_steps=2"]
        for method in ("cisea_mrfe", "adaptive_scl"):
            result = run_in_new_process(
                train_sentiheads, [*flags, "--backbone=FacebookAI/roberta-base", f"--method={method}"], False
            )
            print(f"RESULT RoBERTa-base at 512 tokens, {method}: {result['peak MB']:,.0f} peak MB", flush=True)


if __name__ == "__main__":
    main()
