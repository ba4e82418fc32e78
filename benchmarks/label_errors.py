"""
How many flipped labels `audit` ranks in its top tenth, beside cleanlab. It needs `pip install cleanlab`.

    python benchmarks/label_errors.py DATA_DIR [--datasets NAME ...] [--rows N]

Each of three seeds flips 5% of the labels. cleanlab follows its tutorial for text: sentence embeddings, and five-fold
logistic regression. The features do not depend on the labels, so they are computed once, from at most 96 tokens.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measuring import truncate_texts
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict

from sentiheads import Classifier, InstructionTokenizer
from sentiheads.cli.process import configure_malloc
from sentiheads.data.splits import Example
from sentiheads.modeling.tasks import Task
from sentiheads.selection.auditing import compute_out_of_fold_logits
from sentiheads.selection.features import embed_topics, normalize_features

FLIPPED_SHARE, TOP_SHARE, MAX_TEXT_TOKENS = 0.05, 0.1, 92


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--datasets", nargs="+", default=["amazon", "twitter"])
    parser.add_argument("--rows", type=int, default=1000)
    args = parser.parse_args()
    from cleanlab.rank import get_label_quality_scores

    configure_malloc()
    classifier = Classifier.from_pretrained("builtin:sentiment")
    tokenizer = InstructionTokenizer.from_backbone("distilbert/distilroberta-base", template="{text}")
    for name in args.datasets:
        table = pd.read_parquet(args.data_dir / name / "train.parquet").head(args.rows)
        texts, (true_labels, classes) = (
            truncate_texts(list(table["text"]), tokenizer, MAX_TEXT_TOKENS),
            pd.factorize(table["label"]),
        )
        features = [
            normalize_features(torch.from_numpy(classifier.encode(texts))),
            embed_topics([{"text": text} for text in texts]),
        ]
        task, recalls = Task(list(map(str, classes))), dict[str, list[float]]()
        for seed in range(3):
            generator, labels = np.random.default_rng(seed), true_labels.copy()
            flipped = generator.choice(len(labels), round(FLIPPED_SHARE * len(labels)), replace=False)
            labels[flipped] = (labels[flipped] + generator.integers(1, len(classes), len(flipped))) % len(classes)
            logits = compute_out_of_fold_logits(features, list(map(Example, texts, labels.tolist())), task)
            regression = LogisticRegressionCV(Cs=[1, 3, 10], cv=3, scoring="neg_log_loss", max_iter=400)
            probabilities = cross_val_predict(regression, features[1].numpy(), labels, method="predict_proba")
            qualities = {
                "ours": -task.compute_row_losses(logits, torch.from_numpy(labels)).numpy(),
                "cleanlab": get_label_quality_scores(labels, probabilities),
            }
            for method, scores in qualities.items():
                top_indices = scores.argsort()[: round(TOP_SHARE * len(labels))]
                recalls.setdefault(method, []).append(np.isin(flipped, top_indices).mean())
        print(name, {method: f"{statistics.fmean(values):.1%}" for method, values in recalls.items()}, flush=True)


if __name__ == "__main__":
    main()
