"""`distill`: trains a student on a teacher's predictions for the user's texts, and compares the two."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from transformers import set_seed

from ..arguments import STUDENT_BACKBONE, DistillArguments, InferenceArguments, LabelArguments, ReadArguments
from ..configuration.backbones import get_backbone_spec, get_max_sequence_length
from ..configuration.errors import InvalidInputError
from ..data.languages import find_languages
from ..data.readers import DataSource, is_hub_name, open_table
from ..data.splits import Example, build_targets, get_cluster_ids
from ..data.unlabeled import Inputs, sample_distinct_texts
from ..inference.agreement import run_benchmark
from ..inference.checkpoints import ModelInfo
from ..inference.classifier import Classifier
from ..inference.error_bounds import fit_error_bounds, read_validation_rows
from ..metrics import Metrics, compute_logit_metrics
from ..modeling.inference import encode_all, encode_inputs
from ..modeling.tasks import IGNORE_INDEX
from ..reporting.card import CardSource, write_card
from ..tokenization.preprocessing import ABOUT, ASPECT, TEXT
from ..tokenization.tokenization_instruction import DEFAULT_MAX_LENGTH, InstructionTokenizer
from ..utils import create_model_directory, validate_new_directory, write_json
from .student import build_student, calibrate_student, generate_variants, get_default_epochs, train_on_logits

MIN_TEXTS = 20
HOLDOUT_RATIO = 0.1  # for the temperature, and again for the comparison
MAX_CALIBRATION_TEXTS, MAX_CHECKING_TEXTS = 300, 1000


@dataclass(frozen=True)
class DistillationResult:
    output_dir: Path
    checked_row_count: int  # rows that nothing was fitted to
    agreement: float  # with the teacher's predictions on those
    emotion_agreement: float | None
    texts_per_second: float
    speedup: float  # over the teacher
    validation_metrics: dict[str, Metrics]  # of "student" and "teacher", with `validation_file`


@dataclass(frozen=True)
class _StudentData:
    training: Inputs
    calibration: Inputs
    checking: Inputs
    validation: list[Example]
    languages: list[str]
    read_arguments: ReadArguments


def _read_data(
    info: ModelInfo,
    source: DataSource,
    arguments: DistillArguments,
    read_arguments: ReadArguments,
    label_arguments: LabelArguments,
) -> _StudentData:
    validation = read_validation_rows(info, arguments.validation_file, read_arguments, label_arguments)
    table = open_table(source, read_arguments)
    read_arguments = info.resolve_input_columns(table, read_arguments)
    sample = sample_distinct_texts(table, read_arguments, validation, arguments.max_train_samples, arguments.seed)
    if sample.text_count < MIN_TEXTS:
        raise InvalidInputError(
            f"distill needs {MIN_TEXTS} different texts that are not in --validation_file, and has "
            f"{sample.text_count} from {table.source}. They need no labels, and thousands give a better student."
        )
    holdout_count = round(HOLDOUT_RATIO * sample.text_count)
    checking_end = min(MAX_CHECKING_TEXTS, holdout_count)
    calibration_end = checking_end + min(MAX_CALIBRATION_TEXTS, holdout_count)
    training = sample.select_inputs(calibration_end)
    languages = find_languages([row["text"] for row in training])
    if languages != ["en"] and arguments.backbone == STUDENT_BACKBONE:
        raise InvalidInputError(
            f"The default student reads only English, and the texts' languages are: {', '.join(languages)}. Name a "
            "small encoder for those with --backbone."
        )
    calibration, checking = sample.select_inputs(checking_end, calibration_end), sample.select_inputs(0, checking_end)
    return _StudentData(training, calibration, checking, validation, languages, read_arguments)


def _build_tokenizer(backbone: ModelInfo, teacher: Classifier, arguments: ReadArguments) -> InstructionTokenizer:
    """Its instruction has only the teacher's variables."""
    template = f"{ABOUT}{TEXT}" if arguments.domain_column else TEXT
    limits = teacher.tokenizer.model_max_length, get_max_sequence_length(backbone.config), DEFAULT_MAX_LENGTH
    tokenizer = InstructionTokenizer.from_backbone(
        backbone.name,
        domain=teacher.info.tokenizer_config.get("domain") if arguments.domain_column else None,
        template=template,
        max_length=min(limits),
        aspect_template=arguments.aspect_column and f"{ASPECT}: {template}",
    )
    tokenizer.domain_column, tokenizer.aspect_column = arguments.domain_column, arguments.aspect_column
    return tokenizer


def _write_student(
    teacher: Classifier, backbone: ModelInfo, data: _StudentData, arguments: DistillArguments, directory: Path
) -> dict[str, object]:
    """Returns the settings for the card."""
    set_seed(arguments.seed)
    tokenizer = _build_tokenizer(backbone, teacher, data.read_arguments)
    model, encode = build_student(backbone.name, teacher.config), partial(encode_inputs, tokenizer)
    model.to(torch.device("cpu") if teacher.model is None else teacher.model.device)
    inputs = data.training + generate_variants(data.training, arguments.seed)
    epochs, pad_token_id = arguments.num_train_epochs or get_default_epochs(len(inputs)), tokenizer.pad_token_id
    outputs = teacher.compute_outputs(inputs, "teacher")
    train_on_logits(model, encode_all(encode, inputs), outputs, pad_token_id, epochs, arguments.seed)
    outputs = teacher.compute_outputs(data.calibration)
    calibrate_student(model, encode_all(encode, data.calibration), outputs, teacher.config, pad_token_id)
    model.config.languages = data.languages
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return {
        "Model-labelled rows": f"{len(data.training):,}",
        "Model-labelled variants": f"{len(inputs) - len(data.training):,}",
        "Epochs": epochs,
        "Seed": arguments.seed,
    }


def _validate_student(
    teacher: Classifier, student: Classifier, rows: list[Example], directory: Path
) -> dict[str, Metrics]:
    """Also saves the student's error bounds."""
    if not rows:
        return {}
    calibration, metrics = fit_error_bounds(student, rows, teacher)
    student.config.calibration = calibration.to_dict()
    student.config.save_pretrained(directory)
    logits = teacher.compute_outputs([row.inputs for row in rows], "teacher")["logits"]
    targets = build_targets(rows, len(teacher.classes))
    return {"student": metrics, "teacher": compute_logit_metrics(logits, targets, teacher.task, get_cluster_ids(rows))}


def distill_model(
    model: str | os.PathLike[str],
    source: DataSource,
    arguments: DistillArguments,
    read_arguments: ReadArguments,
    label_arguments: LabelArguments,
    inference_arguments: InferenceArguments,
) -> DistillationResult:
    destination = validate_new_directory(str(arguments.output_dir))
    info, backbone = ModelInfo.load(model, inference_arguments.trust_remote_code), ModelInfo.load(arguments.backbone)
    get_backbone_spec(backbone.config.model_type)
    data = _read_data(info, source, arguments, read_arguments, label_arguments)
    teacher = Classifier(info, inference_arguments)
    with create_model_directory(destination) as directory:
        settings = _write_student(teacher, backbone, data, arguments, directory)
        student = Classifier(ModelInfo.load(directory), inference_arguments)
        metrics = _validate_student(teacher, student, data.validation, directory)
        reference, benchmark = (
            run_benchmark(classifier.encode_inputs, classifier.backend, data.checking, "compare", teacher.task)
            for classifier in (teacher, student)
        )
        agreement = benchmark.compute_agreement(reference)
        comparison = {"rows": len(data.checking), "agreement": agreement}
        write_json(directory / "metrics.json", {"distillation": comparison, "validation": metrics.get("student")})
        backbone_id = arguments.backbone if is_hub_name(arguments.backbone) else None
        write_card(directory, CardSource(data.languages, backbone_id, None, None, None), None, settings, comparison)
    info.training_record.add_rows([Example(row["text"], IGNORE_INDEX) for row in data.training]).save(destination)
    return DistillationResult(
        destination,
        len(data.checking),
        agreement,
        benchmark.compute_emotion_agreement(reference),
        benchmark.texts_per_second,
        benchmark.texts_per_second / reference.texts_per_second,
        metrics,
    )
