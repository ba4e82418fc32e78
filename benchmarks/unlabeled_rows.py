"""
Whether 3,000 unlabelled rows improve a model that trained on 64 labels, by macro-F1 on 1,000 test rows.

    python benchmarks/unlabeled_rows.py DATA_DIR [--datasets NAME ...] [--seeds N ...] [--students NAME ...]

Three teachers learn the same labels: the model itself with class-balanced targets, an ensemble of three folds, and
RoBERTa-base. Each is scored. For each of --students, the model then trains an epoch on that teacher's probabilities.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import torch
from samples import read_labeled_sample, train_without_holdout
from sklearn.metrics import f1_score
from torch import Tensor

from sentiheads import Classifier
from sentiheads.cli.process import configure_malloc
from sentiheads.distillation.student import train_on_logits
from sentiheads.training.defaults import ADAPTER_HEAD_LEARNING_RATE, ADAPTER_LEARNING_RATE

LABELED_ROWS, UNLABELED_ROWS, TEST_ROWS, FOLD_COUNT = 64, 3000, 1000, 3
TEACHERS = ("balanced", "ensemble", "larger")
SHARPENING_TEMPERATURE = 0.5  # without it, a model's own probabilities give no gradient


def compute_log_probabilities(models: list[Classifier], rows: pd.DataFrame) -> Tensor:
    return torch.stack([torch.from_numpy(model.predict_proba(rows[["text"]])) for model in models]).mean(dim=0).log()


def balance_classes(logits: Tensor) -> Tensor:
    """Divides by the root of each class's predicted share, which favors rare classes without forcing equal shares."""
    return (logits - logits.softmax(dim=1).mean(dim=0).log() / 2) / SHARPENING_TEMPERATURE


def run_experiment(data_directory: Path, seed: int, student_names: list[str], directory: Path) -> None:
    rows = read_labeled_sample(data_directory, "train", LABELED_ROWS + UNLABELED_ROWS, seed)
    rows, test = rows.sample(frac=1, random_state=seed), read_labeled_sample(data_directory, "test", TEST_ROWS)
    labeled, unlabeled = rows.iloc[:LABELED_ROWS], rows.iloc[LABELED_ROWS:]
    model = train_without_holdout(labeled, directory / "model", seed)

    def print_score(name: str, logits: Tensor) -> None:
        score = f1_score(test["label"], [model.classes[index] for index in logits.argmax(dim=1)], average="macro")
        print(f"RESULT {data_directory.name}, seed {seed}, {name}: {score:.1%}", flush=True)

    print_score("labels alone", test_logits := compute_log_probabilities([model], test))
    print_score("balanced teacher", balance_classes(test_logits))
    folds = [labeled.drop(labeled.index[index::FOLD_COUNT]) for index in range(FOLD_COUNT)]
    teachers = {
        "ensemble": [train_without_holdout(fold, directory / str(index), seed) for index, fold in enumerate(folds)],
        "larger": [train_without_holdout(labeled, directory / "larger", seed, backbone="FacebookAI/roberta-base")],
    }
    for name, models in teachers.items():
        print_score(f"{name} teacher", compute_log_probabilities(models, test))
    for name in student_names:
        logits = compute_log_probabilities(teachers.get(name, [model]), unlabeled)
        student = Classifier.from_pretrained(model.info.name)
        student.config.emotion_names = None
        train_on_logits(
            student.model,
            student.encode_inputs(list(unlabeled["text"]))[0],
            {"logits": balance_classes(logits) if name == "balanced" else logits},
            student.backend.pad_token_id,
            epochs=1,
            seed=seed,
            learning_rates=(ADAPTER_LEARNING_RATE, ADAPTER_HEAD_LEARNING_RATE),
        )
        print_score(f"student of the {name} teacher", compute_log_probabilities([student], test))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--datasets", nargs="+", default=["airline", "twitter", "yelp", "amazon"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--students", nargs="*", choices=TEACHERS, default=list(TEACHERS))
    args = parser.parse_args()
    configure_malloc()
    for name in args.datasets:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as directory:
                run_experiment(args.data_dir / name, seed, args.students, Path(directory))


if __name__ == "__main__":
    main()
