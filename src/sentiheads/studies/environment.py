"""What a run's result depends on beyond its settings and its data files' content."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import MISSING, fields
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from ..arguments import TRAINING_GROUPS, ModelArguments, ReadArguments
from ..auto_classes import MODEL_CLASSES
from ..data.readers import open_dataset
from ..inference.checkpoints import read_config
from ..pretrained.adapters import ADAPTER_DIRECTORY
from ..training.config import DATA_SETTINGS
from ..training.defaults import build_training_arguments, get_head_learning_rate
from .grid import Run, compute_content_digest

Environment = dict[str, str | None]  # digests by the digest of a name, so that the results file holds no path

DEFAULTS_KEY = "defaults"
_PROBE_ROW_COUNTS = (64, 1000, 20_000)


def _hash_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _hash_defaults() -> str:
    """Covers the release, the adapters, every default, and the precision that this hardware selects."""
    groups: list[Any] = [*TRAINING_GROUPS, *(model.config_class for model in MODEL_CLASSES.values())]
    defaults = [
        [(setting.name, setting.default) for setting in fields(group) if setting.default is not MISSING]
        for group in groups
    ]
    schedules = [
        vars(build_training_arguments({}, ModelArguments(), Path(), count, 0, from_adapter))
        for count in _PROBE_ROW_COUNTS
        for from_adapter in (False, True)
    ]
    names = (
        "num_train_epochs",
        "per_device_train_batch_size",
        "learning_rate",
        "warmup_steps",
        "weight_decay",
        "optim",
        "bf16",
    )
    return _hash_value(
        [
            version("sentiheads"),
            compute_content_digest(ADAPTER_DIRECTORY, "*.safetensors"),
            defaults,
            [get_head_learning_rate(ModelArguments(), from_adapter) for from_adapter in (False, True)],
            [[schedule[name] for name in names] for schedule in schedules],
        ]
    )


def _get_model_revision(name: str) -> str:
    if Path(name).expanduser().is_dir():
        paths = sorted(path for path in Path(name).expanduser().iterdir() if path.is_file())
        return _hash_value([compute_content_digest(path) for path in paths])
    read_config(name)
    return _hash_value(Path(str(cached_file(name, "config.json"))).parent.name)  # the snapshot's commit


def _hash_hub_dataset(run: Run, name: str) -> str:
    data, digest = run.config.data, hashlib.sha256()
    versions = (data.dataset_config, data.dataset_revision) if name == "dataset" else ()
    for split, tables in open_dataset(run.settings[name], ReadArguments(), *versions).items():
        for row in chain.from_iterable(table.iter_rows() for table in tables):
            digest.update(ascii([split, row]).encode())
    return digest.hexdigest()[:12]


def compute_environment(runs: Iterable[Run]) -> Environment:
    """The current environment of all the runs. Each run's own is the part that `list_dependencies` names."""
    environment: Environment = {DEFAULTS_KEY: _hash_defaults()}
    for run in runs:
        for key, compute_digest in list_dependencies(run).items():
            if key not in environment:
                environment[key] = compute_digest()
    return environment


def list_dependencies(run: Run) -> dict[str, Callable[[], str]]:
    config = run.config
    models = [config.model.backbone]
    if config.data.augment:
        augmentation = config.augmentation
        models += filter(
            None,
            [
                augmentation.generator,
                augmentation.filter_model,
                None if augmentation.kinds == ["fill"] else augmentation.rewriter,
            ],
        )
    dependencies: dict[str, Callable[[], str]] = {
        _hash_value(name): partial(_get_model_revision, name) for name in models
    }
    for name in run.settings.keys() & DATA_SETTINGS:
        if (path := run.local_paths.get(name)) is None:
            key = _hash_value([name, run.settings[name], config.data.dataset_config, config.data.dataset_revision])
            dependencies[key] = partial(_hash_hub_dataset, run, name)
        else:  # a file's name sets its split and its format
            names = (
                [file.relative_to(path) for file in sorted(path.rglob("[!.]*"))]
                if path.is_dir()
                else path.suffix.lower()
            )
            dependencies[_hash_value([name, compute_content_digest(path)])] = partial(_hash_value, names)
    return dependencies
