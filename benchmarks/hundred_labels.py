"""
A default run on 100 labelled rows: what it reports from cross-validation, and what it then does on 1,000 test rows.

    python benchmarks/hundred_labels.py DATA_DIR [airline amazon ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

from samples import DATASETS, read_sample

import sentiheads
from sentiheads.cli.process import configure_malloc
from sentiheads.pretrained.adapters import EMOTION_NAMES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("datasets", nargs="*", default=["airline", "amazon"])
    args = parser.parse_args()
    configure_malloc()
    emotion_rows = read_sample(args.data_dir / "goemotions", "test", 1000, tuple(EMOTION_NAMES))
    builtin = sentiheads.Classifier.from_pretrained("builtin:sentiment")
    print(f"builtin: emotions {builtin.evaluate(emotion_rows, emotions=True)['macro_f1']:.1%}", flush=True)
    for name in args.datasets:
        train, test = (
            read_sample(args.data_dir / name, split, row_count, DATASETS[name])
            for split, row_count in (("train", 100), ("test", 1000))
        )
        with tempfile.TemporaryDirectory() as directory:
            start = time.perf_counter()
            result = sentiheads.train(train, directory, report=False, disable_tqdm=True)
            seconds = time.perf_counter() - start
            reported, measured = result.metrics["test"], result.classifier.evaluate(test)
            emotions = result.classifier.evaluate(emotion_rows, emotions=True)
        print(
            f"{name}: {seconds:.0f} s, reported macro-F1 {reported['macro_f1']:.1%}, test {measured['macro_f1']:.1%}, "
            f"test calibration error {measured['calibration_error']:.3f}, emotions {emotions['macro_f1']:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
