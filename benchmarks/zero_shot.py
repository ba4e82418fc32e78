"""
Macro-F1 with no labels: the built-in models beside two Hub classifiers, on data sets that the adapter never saw.

    python benchmarks/zero_shot.py DATA_DIR [--split validation] [--rows N] [--models NAME ...]

Every model reads the same text: at most 92 tokens of its start and its end, which is 96 with our instruction.
"""

import argparse
import statistics
from pathlib import Path

from samples import BINARY, DATASETS, STARS, TERNARY, read_sample

from sentiheads import Classifier
from sentiheads.cli.process import configure_malloc

MODELS: dict[str, dict[tuple[str, ...], str]] = {
    "builtin": {BINARY: "builtin:binary", TERNARY: "builtin:sentiment", STARS: "builtin:stars"},
    "builtin-base": {BINARY: "builtin:binary-base", TERNARY: "builtin:sentiment-base", STARS: "builtin:stars-base"},
    "nlptown": dict.fromkeys([BINARY, TERNARY, STARS], "nlptown/bert-base-multilingual-uncased-sentiment"),
    "sst2": {BINARY: "distilbert/distilbert-base-uncased-finetuned-sst-2-english"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    configure_malloc()
    samples = {
        name: read_sample(args.data_dir / name, args.split, args.rows, classes) for name, classes in DATASETS.items()
    }
    for model in args.models:
        scores = {}
        for name, classes in DATASETS.items():
            if classes in MODELS[model]:
                classifier = Classifier.from_pretrained(MODELS[model][classes])
                # On two classes, a star model must not lose rows to its three-star class.
                drop_classes = ["neutral"] if classes == BINARY and len(classifier.classes) == len(STARS) else None
                scores[name] = 100 * classifier.evaluate(samples[name], drop_classes=drop_classes)["macro_f1"]
        scores["mean"] = statistics.fmean(scores.values())
        print(f"{model}: {', '.join(f'{name} {score:.1f}' for name, score in scores.items())}", flush=True)


if __name__ == "__main__":
    main()
