"""Writes an export: traces the graph, fits what it needs, and checks it against its source."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..arguments import ExportArguments, InferenceArguments, LabelArguments, ReadArguments
from ..configuration.configuration_base import MULTI_LABEL
from ..configuration.errors import InvalidInputError
from ..data.readers import SAMPLE_FILE, open_table
from ..data.splits import Example
from ..data.unlabeled import sample_distinct_texts
from ..inference.agreement import run_benchmark
from ..inference.cascade import compute_stage_share
from ..inference.checkpoints import EXPORT_RECORD_FILE, ModelInfo
from ..inference.classifier import Classifier
from ..inference.error_bounds import fit_error_bounds, read_validation_rows
from ..inference.exports import EXPORT_VERSION
from ..metrics import Metrics
from ..modeling.calibration import Calibration
from ..utils import create_model_directory, validate_new_directory, write_json
from .cascade_fitting import write_cascade
from .formats import ExportTexts, write_graph

MAX_CHECK_TEXTS = 1000
MIN_TEXTS = {"onnx": 2, "onnx-int8": 200, "openvino": 200, "fast": 2000}


@dataclass(frozen=True)
class ExportResult:
    output_dir: Path
    precision: str
    checked_text_count: int  # texts that nothing was fitted to
    agreement: float  # with the source's predictions on those
    emotion_agreement: float | None
    texts_per_second: float
    speedup: float  # over the source
    first_stage_share: float | None  # with `fast`
    student_stage_share: float | None  # with `fast`, unless the source is about as small as a student
    validation_metrics: Metrics | None  # with `validation_file`


def _read_texts(
    info: ModelInfo, arguments: ExportArguments, read_arguments: ReadArguments, excluded_rows: list[Example]
) -> ExportTexts:
    """`excluded_rows` bound the error rates, so nothing may be fitted to them."""
    if arguments.calibration_file is None:
        records = pd.read_csv(SAMPLE_FILE).assign(aspect="quality")
        read_arguments = ReadArguments(aspect_column=info.aspect_column and "aspect")
        table = open_table(records, read_arguments)
    else:
        table = open_table(arguments.calibration_file, read_arguments)
        read_arguments = info.resolve_input_columns(table, read_arguments)
    sample = sample_distinct_texts(table, read_arguments, excluded_rows, arguments.max_calibration_samples)
    if sample.text_count < (min_count := MIN_TEXTS["fast" if arguments.fast else arguments.format]):
        raise InvalidInputError(
            f"This export needs {min_count:,} different texts that are not in --validation_file, and has "
            f"{sample.text_count:,} from {table.source}. They need no labels."
        )
    check_count = min(MAX_CHECK_TEXTS, sample.text_count // (4 if arguments.fast else 2))
    return ExportTexts(fitting=sample.select_inputs(check_count), checking=sample.select_inputs(0, check_count))


def _write_export(
    info: ModelInfo, arguments: ExportArguments, texts: ExportTexts, rows: list[Example], directory: Path
) -> ExportResult:
    source = Classifier(info, InferenceArguments(device="cpu"))
    if arguments.drop_emotions and source.emotion_task is not None:
        source.config.emotion_names = None
    if arguments.fast:  # the first stage would ignore an aspect
        source.tokenizer.aspect_template = None
    backend, benchmark, reference, precision = write_graph(arguments.format, source, texts, directory)
    has_student = arguments.fast and write_cascade(arguments.format, source, backend, texts, directory)

    config = copy.deepcopy(source.config)
    label_thresholds = source.calibration.label_thresholds
    config.calibration = label_thresholds and Calibration(label_thresholds=label_thresholds).to_dict()
    for name in ("auto_map", "custom_pipelines"):
        vars(config).pop(name, None)
    config.to_json_file(directory / "config.json")
    source.tokenizer.save_pretrained(directory)
    record = {
        "export_version": EXPORT_VERSION,
        "format": arguments.format,
        "precision": precision,
        "fast": arguments.fast,
        "student": has_student,
    }
    write_json(directory / EXPORT_RECORD_FILE, record)
    exported, shares, metrics = Classifier.from_pretrained(directory), {}, None
    if arguments.fast:
        benchmark = run_benchmark(exported.encode_inputs, exported.backend, texts.checking, "fast")
        stage_names = ["first", "student"] if has_student else ["first"]
        shares = {f"{name}_stage_share": compute_stage_share(benchmark.outputs, name) for name in stage_names}
    if rows:
        calibration, metrics = fit_error_bounds(exported, rows, source)
        config.calibration = calibration.to_dict()
        config.to_json_file(directory / "config.json")
    agreement = benchmark.compute_agreement(reference)
    results = {**shares, "checked_texts": len(texts.checking), "agreement": agreement}
    write_json(directory / EXPORT_RECORD_FILE, record | results)
    return ExportResult(
        Path(str(arguments.output_dir)).expanduser(),
        precision,
        len(texts.checking),
        agreement,
        benchmark.compute_emotion_agreement(reference),
        benchmark.texts_per_second,
        benchmark.texts_per_second / reference.texts_per_second,
        shares.get("first_stage_share"),
        shares.get("student_stage_share"),
        metrics,
    )


def export_model(
    model: str | os.PathLike[str],
    arguments: ExportArguments,
    read_arguments: ReadArguments,
    label_arguments: LabelArguments,
) -> ExportResult:
    """The output directory appears only once the export has passed its check."""
    destination = validate_new_directory(str(arguments.output_dir))
    info = ModelInfo.load(model)
    info.validate_sentiheads_checkpoint("exported")
    if arguments.fast and (info.aspect_column or info.config.problem_type == MULTI_LABEL):
        raise InvalidInputError(
            "The first stage of --fast gives a whole text one class. Export this model, or a student from "
            "`sentiheads distill`, without it."
        )
    rows = read_validation_rows(info, arguments.validation_file, read_arguments, label_arguments)
    texts = _read_texts(info, arguments, read_arguments, rows)
    with create_model_directory(destination) as directory:
        result = _write_export(info, arguments, texts, rows, directory)
    if info.training_record.trained_hashes:
        info.training_record.save(destination)
    return result
