"""From a study's YAML file to its runs."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import product
from pathlib import Path
from typing import Any

from ..configuration.errors import InvalidInputError
from ..metrics import PRIMARY_METRICS
from ..training.config import (
    DATA_SETTINGS,
    TrainingConfig,
    get_unsupported_settings,
    override_settings,
    remove_nulls,
    resolve_mapping,
)
from ..training.yaml_files import read_yaml

_DEFAULTS: dict[str, Any] = {
    "settings": {},
    "datasets": {"data": {}},
    "variants": {"default": {}},
    "search": {},
    "sizes": [None],
    "seeds": [1, 2, 3],
    "split": "validation",
    "metric": "macro_f1",
    "baseline": "",
}
_RESERVED_SETTINGS = {"seed", "max_train_samples", "output_dir", "cv_folds", "push_to_hub", "hub_token"}


@cache
def compute_content_digest(path: Path, pattern: str = "[!.]*") -> str:
    digest = hashlib.sha256()
    for file in sorted(path.rglob(pattern)) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class Run:
    dataset: str
    variant: str
    size: int | None
    seed: int
    split: str
    settings: dict[str, Any]
    data_dir: Path

    def __str__(self) -> str:
        return f"{self.variant} on {self.dataset}, {self.size or 'all'} labels, seed {self.seed}"

    @cached_property
    def local_paths(self) -> dict[str, Path]:
        named = {name: Path(self.settings[name]).expanduser() for name in DATA_SETTINGS if name in self.settings}
        return {name: self.data_dir / path for name, path in named.items() if (self.data_dir / path).exists()}

    @cached_property
    def key(self) -> str:
        """Runs with the same settings and the same data are one run, whatever their names and paths."""
        described = self.settings | {name: compute_content_digest(path) for name, path in self.local_paths.items()}
        return hashlib.sha256(json.dumps([self.split, described], sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def config(self) -> TrainingConfig:
        return TrainingConfig.from_settings(
            self.settings | {name: str(path) for name, path in self.local_paths.items()}
        )


@dataclass(frozen=True)
class Grid:
    runs: list[Run]
    split: str
    metric: str
    baseline: str


def _validate_grid(values: dict[str, Any]) -> dict[str, Any]:
    if unknown := values.keys() - _DEFAULTS.keys():
        raise InvalidInputError(f"{min(map(str, unknown))!r} is not one of {', '.join(_DEFAULTS)}.")
    grid = _DEFAULTS | {name: value for name, value in values.items() if value}
    grid["baseline"] = str(grid["baseline"]) if isinstance(grid["baseline"], int) else grid["baseline"]
    for name, default in _DEFAULTS.items():
        if type(grid[name]) is not type(default):
            form = {"dict": "a mapping", "list": "a list", "str": "a name"}[type(default).__name__]
            raise InvalidInputError(f"`{name}` must be {form}, not {grid[name]!r}.")
    for name, choices in (("split", ("validation", "test")), ("metric", PRIMARY_METRICS)):
        if grid[name] not in choices:
            raise InvalidInputError(f"`{name}` must be one of {', '.join(choices)}, not {grid[name]!r}.")
    return grid


def _validate_integers(name: str, values: object) -> list[Any]:
    if not isinstance(values, list) or not all(type(value) is int or values == [None] for value in values):
        raise InvalidInputError(f"`{name}` must be a list of integers, not {values!r}.")
    return list(dict.fromkeys(values))


def _resolve_settings(values: Any, name: object) -> dict[str, Any]:
    if not isinstance(values or {}, dict):
        raise InvalidInputError(f"{name} must hold settings, such as `preset: [{values}]`, not {values!r}.")
    settings = resolve_mapping(values or {}, name)
    if reserved := remove_nulls(settings).keys() & _RESERVED_SETTINGS:
        raise InvalidInputError(
            f"{name}: a study takes no `{min(reserved)}`. It has `sizes` and `seeds`, and keeps no model."
        )
    return settings


def _list_search_points(search: dict[str, Any]) -> list[dict[str, Any]]:
    for name, values in search.items():
        if not isinstance(values, list) or not values:
            raise InvalidInputError(f"`search` needs a list of values for {name}, not {values!r}.")
    return [dict(zip(search, values, strict=True)) for values in product(*search.values())]


def _expand_variants(grid: dict[str, Any]) -> dict[str, tuple[dict[str, Any], list[int | None]]]:
    """Each variant at each point of the search: its settings and its sizes."""
    variants = {}
    for name, values in grid["variants"].items():
        sizes = grid["sizes"]
        if isinstance(values, dict):
            values = dict(values)  # a YAML alias is the same object as its anchor
            sizes = values.pop("sizes", sizes)
        own = _resolve_settings(values, name)
        unsupported = get_unsupported_settings(own.get("method"))
        for point in _list_search_points(
            {key: tried for key, tried in grid["search"].items() if key not in unsupported}
        ):
            title = ", ".join([str(name), *(f"{key} {value}" for key, value in point.items())])
            if title in variants:
                raise InvalidInputError(f"two variants have the title {title!r}.")
            variants[title] = (
                override_settings(own, _resolve_settings(point, "search")),
                _validate_integers("sizes", sizes),
            )
    return variants


def read_grid(path: Path, data_dir: Path) -> Grid:
    values = read_yaml(path)
    compute_content_digest.cache_clear()  # the files may have changed since an earlier study in this process
    try:
        grid = _validate_grid(values)
        shared, variants = _resolve_settings(grid["settings"], "settings"), _expand_variants(grid)
        datasets = {str(name): _resolve_settings(own, name) for name, own in grid["datasets"].items()}
        titles = {title.casefold(): title for title in variants}
        baseline = grid["baseline"] if grid["baseline"] in variants else titles.get(grid["baseline"].casefold())
        if grid["baseline"] and baseline is None:
            raise InvalidInputError(f"`baseline` must be one of {list(variants)}, not {grid['baseline']!r}.")
        runs = []
        # Seeds go slowest, so that an interrupted study has complete comparisons.
        for seed, dataset, (variant, (own, sizes)) in product(
            _validate_integers("seeds", grid["seeds"]), datasets, variants.items()
        ):
            settings = remove_nulls(reduce(override_settings, [shared, datasets[dataset], own]))
            if not settings.keys() & {"dataset", "train_file"}:
                raise InvalidInputError(
                    "it names no data. Give `dataset` or `train_file` under `settings` or `datasets`."
                )
            for size in sizes:
                drawn = {"seed": seed, "max_train_samples": size}
                runs.append(Run(dataset, variant, size, seed, grid["split"], settings | drawn, data_dir))
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    return Grid(runs, grid["split"], grid["metric"], baseline or next(iter(variants)))
