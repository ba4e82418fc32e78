"""The file of finished runs: one line of JSON for each, with no text and no path."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock
from torch import Tensor

from ..configuration.errors import wrap_library_errors
from ..data.splits import build_targets
from ..metrics import PRIMARY_METRICS, compute_logit_metrics
from ..modeling.tasks import MultiLabelTask, Task
from ..training.data_preparation import TrainingData
from ..utils import open_atomic
from .environment import DEFAULTS_KEY, Environment
from .grid import Run

Record = dict[str, Any]


def build_record(run: Run, data: TrainingData, logits: Tensor, seconds: float, environment: Environment) -> Record:
    task = (MultiLabelTask if data.is_multi_label else Task)(data.classes)
    metrics = compute_logit_metrics(logits, build_targets(data.held_out[run.split], len(data.classes)), task)
    return {
        "key": run.key,
        "run": str(run),
        "split": run.split,
        "rows": metrics["rows"],
        **{name: round(metrics[name], 4) for name in PRIMARY_METRICS},
        "classes_predicted": len(task.decode(logits)[0].unique(dim=0)),
        "seconds": round(seconds),
        "environment": environment,
    }


def read_results(path: Path) -> list[Record]:
    records = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], start=1):
        if line.strip():
            with wrap_library_errors(
                f"{path}, line {number}, is not a run's result. Correct or delete that line. The cause"
            ):
                records.append(json.loads(line))
                if not {"key", *PRIMARY_METRICS} <= records[-1].keys():
                    raise KeyError("a key is missing")
    return records


def select_comparable_results(
    records: list[Record], runs: Iterable[Run], environment: Environment | None = None
) -> dict[str, Record]:
    """
    The newest record of each run, by key, among those that share one environment.

    That is `environment` if it is given, or else the environment of the newest records.
    """
    keys, shared, selected = {run.key for run in runs}, dict(environment or {}), dict[str, Record]()
    for record in reversed(records):
        own = {DEFAULTS_KEY: None} | record.get("environment", {})
        if record["key"] in keys - selected.keys() and all(
            shared.get(name, value) == value for name, value in own.items()
        ):
            selected[record["key"]] = record
            shared |= own
    return selected


def add_result(path: Path, record: Record, lock_path: Path) -> None:
    with FileLock(lock_path), open_atomic(path) as file:
        file.writelines(json.dumps(line).encode() + b"\n" for line in [*read_results(path), record])
