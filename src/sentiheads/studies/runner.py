"""Trains the runs of a study that have no result yet. Several processes can share a study."""

import hashlib
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from ..arguments import StudyArguments
from ..configuration.errors import InvalidInputError
from ..inference.checkpoints import ModelInfo
from ..training.data_preparation import TrainingData, prepare_data
from ..training.defaults import MAX_STEPS_BETWEEN_SAVES
from ..training.fit import fit
from ..training.model_builder import resolve_method
from ..training.run_directory import RunDirectory
from ..training.scoring import score_rows
from ..training.workflow import add_augmented_rows
from ..utils import create_private_directory, get_install_hint, open_atomic
from .environment import DEFAULTS_KEY, Environment, compute_environment, list_dependencies
from .grid import Grid, Run, read_grid
from .results import Record, add_result, build_record, read_results, select_comparable_results
from .tables import collect_scores, render_tables

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyResult:
    markdown: str
    paths: list[Path]  # the files that were written

    def _repr_markdown_(self) -> str:
        return self.markdown


@contextmanager
def _add_run_context(run: Run) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{run}: {error}") from error


def prepare_run_data(run: Run, base: ModelInfo, cache: dict[str, TrainingData]) -> TrainingData:
    """Without the rows that would select a checkpoint, since a run's size counts every label that it uses."""
    config = replace(run.config, data=replace(run.config.data, cv_folds=0))
    model = config.model
    # The backbone and its adapter each bring a record of the rows that cannot be scored.
    inherited = (
        [base.name, model.template, model.use_prefix]
        if base.is_sentiheads_model
        else [base.name, model.use_sentiment_adapter, model.method == "plain", "label_words" in config.model_config]
    )
    key = repr([replace(config.data, augment=False), config.read_arguments, config.labels, config.data_seed, inherited])
    if key not in cache:
        cache[key] = replace(prepare_data(config, base), calibration_indices=[], error_bound_indices=[])
    if len(cache[key].train) < (run.size or 0):
        raise InvalidInputError(f"there are only {len(cache[key].train):,} training rows. Lower `sizes`.")
    if run.split not in cache[key].held_out:
        raise InvalidInputError(f"no rows are known to be new to the backbone. Give `{run.split}_file`.")
    return cache[key]


def _train_and_score(
    run: Run, cache: dict[str, TrainingData], directory: RunDirectory, environment: Environment
) -> Record:
    base = ModelInfo.load(run.config.model.backbone)
    data = prepare_run_data(run, base, cache)
    quiet = {"disable_tqdm": True, "logging_strategy": "no", "save_steps": MAX_STEPS_BETWEEN_SAVES}
    config, start = replace(run.config, training=quiet | run.config.training), time.perf_counter()
    augmented = add_augmented_rows(config, data, directory, save_rows=False)
    fit(config, base, augmented, directory.checkpoint_directory, directory.staging_directory)
    seconds = time.perf_counter() - start
    output = score_rows(directory.staging_directory, data.held_out[run.split], None)
    return build_record(run, data, output.logits, seconds, environment)


def _train_missing_runs(grid: Grid, results_path: Path, output_directory: Path, environment: Environment) -> None:
    def list_missing_runs() -> list[Run]:
        finished = select_comparable_results(read_results(results_path), grid.runs, environment)
        return [run for run in grid.runs if run.key not in finished]

    runs, cache = list_missing_runs(), dict[str, TrainingData]()
    private_directory = create_private_directory(output_directory)
    for number, run in enumerate(runs, start=1):
        if number > 1 and (run.dataset, run.seed) != (runs[number - 2].dataset, runs[number - 2].seed):
            cache.clear()
        try:
            lock = FileLock(private_directory / f"{run.key}.lock").acquire(blocking=False)
        except Timeout:  # another process is training it
            continue
        with lock, _add_run_context(run):
            if run in list_missing_runs():
                own_environment = {name: environment[name] for name in (DEFAULTS_KEY, *list_dependencies(run))}
                # An interrupted run resumes only in the same environment.
                directory = (
                    private_directory
                    / run.key
                    / hashlib.sha256(repr(sorted(own_environment.items())).encode()).hexdigest()[:8]
                )
                record = _train_and_score(run, cache, RunDirectory(str(directory)), own_environment)
                add_result(results_path, record, private_directory / "results.lock")
                shutil.rmtree(directory.parent)
                logger.info(f"{number} of {len(runs)}, {run}: {record[grid.metric]:.1%}")


def run_study(path: Path, arguments: StudyArguments) -> StudyResult:
    grid = read_grid(path, Path(arguments.data_dir or path.parent).expanduser())
    results_path = Path(arguments.results or path.with_name("results.jsonl")).expanduser()
    output_directory, environment = Path(arguments.output_dir).expanduser(), None
    if not arguments.tables_only:
        for run in {(run.dataset, run.variant): run for run in grid.runs}.values():  # before hours are spent on others
            with _add_run_context(run):
                resolve_method(run.config, ModelInfo.load(run.config.model.backbone))
        environment = compute_environment(grid.runs)
        _train_missing_runs(grid, results_path, output_directory, environment)
    all_records = read_results(results_path)
    records = select_comparable_results(all_records, grid.runs, environment)
    if excluded_keys := {record["key"] for record in all_records} & {run.key for run in grid.runs} - records.keys():
        logger.warning(f"{len(excluded_keys)} results are excluded, because their defaults, backbone or data differ.")
    markdown = render_tables(grid, records)
    contents = {output_directory / f"{path.stem}.md": markdown.encode()}
    if (hint := get_install_hint("report")) is None:
        from .plots import plot_scores  # an extra

        contents[output_directory / f"{path.stem}.svg"] = plot_scores(collect_scores(grid, records), grid.metric)
    else:
        logger.info(f"No plot. {hint}")
    for destination, content in contents.items():
        with open_atomic(destination) as file:
            file.write(content)
    return StudyResult(markdown, list(contents))
