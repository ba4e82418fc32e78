"""The Python API: a function for each command. Keyword arguments have the names of the command's flags."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from accelerate import PartialState

from ._compat import suppress_loading_reports
from .arguments import (
    DEFAULT_OUTPUT_DIR,
    AuditArguments,
    AugmentArguments,
    AugmentContext,
    AugmentJob,
    CompareArguments,
    DistillArguments,
    ExportArguments,
    InferenceArguments,
    LabelArguments,
    ReadArguments,
    StudyArguments,
    SuggestArguments,
    SummaryArguments,
    build_argument_groups,
)
from .configuration.errors import InvalidInputError
from .data.readers import DataSource, open_table
from .data.review_files import write_review_rows
from .data.table import Table
from .data.writers import validate_output_format
from .distillation.workflow import DistillationResult, distill_model
from .exporting.workflow import ExportResult, export_model
from .hub import UploadTarget, format_retry_advice, upload_model
from .inference.aspects import Aspects, parse_aspects
from .inference.checkpoints import ModelInfo
from .inference.classifier import Classifier
from .inference.evaluation import EvaluationSet
from .inference.explainer import Explainer
from .inference.explanation import Explanation
from .inference.exports import list_model_files
from .inference.file_prediction import PredictionInput, PredictionSummary, write_predictions
from .inference.sharded_prediction import predict_shards, select_local_device
from .metrics import Metrics
from .pretrained.builtin import resolve_builtin_model
from .reporting.text import format_split_metrics
from .selection.auditing import audit_labels
from .selection.comparison import Comparison, compare_models
from .studies.runner import StudyResult, run_study
from .templating import render_page
from .training.config import TrainingConfig
from .training.run_directory import RunDirectory
from .training.workflow import run_training
from .utils import open_atomic, require_extra, write_json

if TYPE_CHECKING:
    from .summarization.workflow import Summary

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainingResult:
    output_dir: Path
    metrics: dict[str, Metrics]  # by split, as in metrics.json. Empty in all but the main process of a distributed run
    repository: str | None = None  # with `push_to_hub`

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier.from_pretrained(self.output_dir)

    def __repr__(self) -> str:
        return "\n".join([f"TrainingResult({str(self.output_dir)!r})", *format_split_metrics(self.metrics)])

    def _repr_html_(self) -> str:
        return render_page("metrics_table.html", metrics=self.metrics)


def _select_output_directory() -> str:
    """A notebook cell is often run again, and must not need a new name each time."""
    names = (f"{DEFAULT_OUTPUT_DIR}-{number}" if number > 1 else DEFAULT_OUTPUT_DIR for number in count(1))
    return next(name for name in names if not RunDirectory(name).metrics_file.exists())


def train(data: DataSource | None = None, output_dir: PathLike | None = None, **settings: object) -> TrainingResult:
    """
    Splits the data, trains, calibrates, scores, and saves the model with its card, as `sentiheads train` does.

    Args:
        data: A file, a directory, a Hub dataset id, a DataFrame, a `Dataset`, a `DatasetDict` or a list of dicts.
        output_dir: A new or empty directory. By default `sentiheads-model`, numbered if that holds a finished model.
        settings: Any of the command's flags, such as `backbone` or `cv_folds`. `validation_file`, `test_file` and
            `emotion_file` also take data in memory.
    """
    if data is not None:
        if settings.keys() & {"dataset", "train_file"}:
            raise InvalidInputError("Give either `data`, or `dataset` or `train_file`, not both.")
        settings |= {"dataset": data, "train_file": None}
    config = TrainingConfig.from_keywords(**settings, **({} if output_dir is None else {"output_dir": output_dir}))
    if output_dir is None and config.output_dir == DEFAULT_OUTPUT_DIR:
        config = replace(config, output_dir=_select_output_directory())
    with suppress_loading_reports():
        result = TrainingResult(Path(config.output_dir).expanduser().resolve(), run_training(config) or {})
    if PartialState().is_main_process and (target := config.upload_target) is not None:
        return replace(result, repository=upload_directory(result.output_dir, target))
    return result


def _is_same_file(path: Path, source: object) -> bool:
    other = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    return other is not None and other.exists() and path.exists() and path.samefile(other)


def get_summary_table_path(page: PathLike, source: object) -> Path:
    """The page's name with .csv, unless the predictions have that name."""
    path = Path(page).expanduser().with_suffix(".csv")
    return path.with_stem(f"{path.stem}_summary") if _is_same_file(path, source) else path


def _validate_output_path(output: PathLike, source: object, overwrite: bool) -> Path:
    path = Path(output).expanduser()
    if path.suffix.lower() == ".parquet" and any(_is_same_file(parent, source) for parent in path.resolve().parents):
        raise InvalidInputError(f"--output {path} would become a part of the input directory. Name another.")
    if path.exists():
        if not path.is_file():
            raise InvalidInputError(f"--output {path} is a directory or a device. Name a file.")
        if _is_same_file(path, source):
            raise InvalidInputError(f"--output {path} is the input file. Name another.")
        if not overwrite:
            raise FileExistsError(f"{path} already exists. Name another --output, or give --overwrite.")
    return path


def predict(
    model: PathLike,
    file: DataSource,
    output: PathLike,
    *,
    overwrite: bool = False,
    max_error: float | None = None,
    probabilities: bool = False,
    aspects: Aspects | None = None,
    quotes: bool = False,
    sharded: bool = False,
    **arguments: Any,
) -> PredictionSummary:
    """
    Streams each row of `file`, with its prediction, to `output`. For a DataFrame, use `Classifier.predict`.

    With `sharded`, a launcher's processes share the work, and an interrupted call resumes.
    """
    read_arguments, inference_arguments = build_argument_groups(arguments, ReadArguments, InferenceArguments)
    path, parsed_aspects = _validate_output_path(output, file, overwrite), parse_aspects(aspects)
    validate_output_format(path)
    table, info = open_table(file, read_arguments), ModelInfo.load(model, inference_arguments.trust_remote_code)
    data = PredictionInput.scan(table, info, read_arguments, bool(parsed_aspects))
    if sharded and not info.is_export:
        inference_arguments = select_local_device(inference_arguments)
    classifier = Classifier(info, inference_arguments)
    columns = classifier.get_prediction_columns(table.columns, max_error, probabilities, parsed_aspects, quotes)
    if sharded:
        return predict_shards(path, data, classifier, columns)
    return write_predictions(path, data, columns, data.iter_predictions(classifier, columns))


def evaluate(
    model: PathLike,
    file: DataSource,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    max_error: float | None = None,
    emotions: bool = False,
    **arguments: Any,
) -> Metrics:
    """Like `Classifier.evaluate`, but checks the data before it loads the model. `output` is a JSON file."""
    read_arguments, label_arguments, inference_arguments = build_argument_groups(
        arguments, ReadArguments, LabelArguments, InferenceArguments
    )
    path = None if output is None else _validate_output_path(output, file, overwrite)
    info = ModelInfo.load(model, inference_arguments.trust_remote_code)
    rows = EvaluationSet.read(info, file, read_arguments, label_arguments, emotions)
    metrics = Classifier(info, inference_arguments).score_rows(rows, max_error)
    if path is not None:
        write_json(path, metrics)
    return metrics


def summarize(
    file: DataSource, output: PathLike | None = None, *, overwrite: bool = False, **arguments: Any
) -> "Summary":
    """Summarizes the output of `predict`. `output` is an HTML page to write, with a CSV file of the same name."""
    # The part-of-speech lexicon takes a second to import.
    from .summarization.rendering import write_summary
    from .summarization.workflow import build_summary

    read_arguments, summary_arguments = build_argument_groups(arguments, ReadArguments, SummaryArguments)
    if output is not None and Path(output).suffix.lower() not in (".html", ".htm"):
        raise InvalidInputError(f"--output {output} must end in .html. The CSV file is written beside it.")
    paths = [] if output is None else [Path(output), get_summary_table_path(output, file)]
    paths = [_validate_output_path(path, file, overwrite) for path in paths]
    summary = build_summary(file, read_arguments, summary_arguments)
    if paths:
        write_summary(summary, Path(file).name if isinstance(file, str | os.PathLike) else "predictions", *paths)
    return summary


def _prepare_review(
    file: DataSource, output: PathLike | None, overwrite: bool, arguments: ReadArguments
) -> tuple[Table, Callable[[pd.DataFrame], None]]:
    """The input, and a function that writes rows of it to `output`, if there is one."""
    if output is None:
        return open_table(file, arguments), lambda _: None
    validate_output_format(path := _validate_output_path(output, file, overwrite))
    table = open_table(file, arguments)
    return table, lambda rows: write_review_rows(path, rows, table)


def suggest(
    model: PathLike, file: DataSource, output: PathLike | None = None, *, overwrite: bool = False, **arguments: Any
) -> pd.DataFrame:
    """The unlabeled rows of `file` to label next, with all their columns."""
    from .selection.suggestion import suggest_rows  # no other command should wait for scikit-learn's clustering

    groups = build_argument_groups(arguments, ReadArguments, InferenceArguments, SuggestArguments)
    if output is not None:
        for path in groups[2].labeled_files or ():
            _validate_output_path(output, path, overwrite)
    table, write_output = _prepare_review(file, output, overwrite, groups[0])
    write_output(rows := suggest_rows(os.fspath(model), table, *groups))
    return rows


def audit(
    file: DataSource, output: PathLike | None = None, *, overwrite: bool = False, **arguments: Any
) -> pd.DataFrame:
    """The labeled rows of `file` with all their columns, the likeliest label errors first."""
    groups = build_argument_groups(arguments, ReadArguments, LabelArguments, InferenceArguments, AuditArguments)
    table, write_output = _prepare_review(file, output, overwrite, groups[0])
    write_output(rows := audit_labels(table, *groups))
    return rows


def compare(
    model_a: PathLike,
    model_b: PathLike,
    file: DataSource,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    **arguments: Any,
) -> Comparison:
    """Scores both models on the rows that neither trained on. `output` gets the rows whose prediction changed."""
    groups = build_argument_groups(arguments, ReadArguments, LabelArguments, InferenceArguments, CompareArguments)
    table, write_output = _prepare_review(file, output, overwrite, groups[0])
    comparison = compare_models((os.fspath(model_a), os.fspath(model_b)), table, *groups)
    write_output(comparison.changed_rows)
    return comparison


def explain(
    model: PathLike,
    text: str | Iterable[str],
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    domain: str | None = None,
    aspect: str | None = None,
    device: str | None = None,
) -> list[Explanation]:
    """The word attributions for each text. `output` is an HTML file to write them to."""
    path = None if output is None else _validate_output_path(output, None, overwrite)
    explainer = Explainer(model, device=device)
    explanations = [explainer(item, domain, aspect) for item in ([text] if isinstance(text, str) else text)]
    if path is not None:
        with open_atomic(path) as file:
            file.write(render_page("explanations.html", explanations=explanations).encode())
    return explanations


def augment(file: DataSource, output: PathLike, *, overwrite: bool = False, **arguments: Any) -> int:
    """Writes variants of the labeled rows of `file` to `output`, and returns their number."""
    from .augmentation.workflow import augment_file

    read_arguments, label_arguments, options, context = build_argument_groups(
        arguments, ReadArguments, LabelArguments, AugmentArguments, AugmentContext
    )
    if read_arguments.aspect_column or label_arguments.label_separator:
        raise InvalidInputError("Augmentation cannot confirm the labels of aspects or of multi-label rows.")
    path = _validate_output_path(output, file, overwrite)
    return augment_file(file, path, read_arguments, label_arguments, AugmentJob(options, **vars(context)))


def distill(
    model: PathLike, file: DataSource, output_dir: PathLike | None = None, **arguments: Any
) -> DistillationResult:
    """Trains a small student on the predictions of `model` for the texts of `file`, which need no labels."""
    groups = build_argument_groups(
        {"output_dir": output_dir, **arguments}, DistillArguments, ReadArguments, LabelArguments, InferenceArguments
    )
    with suppress_loading_reports():
        return distill_model(model, file, *groups)


def export(model: PathLike, output_dir: PathLike | None = None, **arguments: Any) -> ExportResult:
    """Writes the model for ONNX Runtime, or in int8 for OpenVINO."""
    groups = build_argument_groups(
        {"output_dir": output_dir, **arguments}, ExportArguments, ReadArguments, LabelArguments
    )
    require_extra(groups[0].format)
    with suppress_loading_reports():
        return export_model(model, *groups)


def study(grid: PathLike, **arguments: Any) -> StudyResult:
    """Trains the runs that the YAML file `grid` lists, and compares them."""
    with suppress_loading_reports():
        return run_study(Path(grid).expanduser(), *build_argument_groups(arguments, StudyArguments))


def upload_directory(directory: Path, target: UploadTarget) -> str:
    return upload_model(directory, list_model_files(directory), target, format_retry_advice(directory, target))


def push(
    model: PathLike, repository: str, *, public: bool = False, revision: str | None = None, token: str | None = None
) -> str:
    """Uploads the model in the directory `model` to the Hub, and returns the repository's full name."""
    return upload_directory(
        Path(resolve_builtin_model(os.fspath(model))).expanduser(), UploadTarget(repository, public, token, revision)
    )
