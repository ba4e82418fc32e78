"""Started twice by `accelerate launch`: runs the recipe for each set of flags, and records what this process did."""

import json
import os
import sys
import time
from pathlib import Path

from sentiheads.augmentation import workflow
from sentiheads.cli import main
from sentiheads.training import fit, run_directory

directory, runs, delay = json.loads(sys.argv[1])
log = Path(directory, f"process-{os.environ['RANK']}.log")


def log_calls(owner, name, describe, seconds=0):
    original = getattr(owner, name)

    def log_and_call(*args):
        with log.open("a") as file:
            print(describe(*args), file=file)
        time.sleep(seconds)
        return original(*args)

    setattr(owner, name, log_and_call)


log_calls(workflow, "generate_augmented_rows", lambda *_: "augmented", delay)
log_calls(run_directory.RunDirectory, "finalize_model", lambda *_: "wrote")
log_calls(fit, "_compute_primary_metrics", lambda _, output: f"evaluated {len(output.label_ids)}")

log.touch()
while len(list(Path(directory).glob("process-*.log"))) < 2:  # so that slow imports do not use up the short timeout
    time.sleep(0.05)
for flags in runs:
    main(["train", *flags])
