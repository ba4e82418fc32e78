"""A complete run: lock the directory, cross-validate if requested, train, score the saved model and finalize it."""

import hashlib
import json
import logging
import shutil
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from accelerate import PartialState
from safetensors.torch import load_file, save

from ..arguments import AugmentArguments, AugmentJob, ModelArguments
from ..data.readers import is_hub_name
from ..data.review_files import snapshot_rows, write_review_rows
from ..data.splits import Example, remove_overlapping_rows
from ..data.table import Table
from ..distributed import run_on_main_process
from ..hub import open_repository
from ..inference.backends import concatenate_outputs
from ..inference.checkpoints import ModelInfo, validate_files
from ..inference.label_errors import build_audit_table
from ..metrics import Metrics
from ..modeling.tasks import Task
from ..reporting.card import CardResults, CardSource, render_card_metadata, write_card
from ..templating import format_inline_code
from ..tokenization.preprocessing import TEXT, has_domain_placeholder
from ..tokenization.tokenization_instruction import InstructionTokenizer
from ..utils import get_install_hint, open_atomic
from .config import DATA_SETTINGS, Settings, TrainingConfig, remove_nulls
from .data_preparation import TrainingData, prepare_data, read_training_data
from .defaults import build_training_arguments
from .fit import FitOutput, fit
from .model_builder import build_tokenizer, list_model_languages, resolve_method
from .run_directory import RunDirectory
from .scoring import EvaluationOutput, calibrate_and_score, score_rows

# These change what is shown or where the rows come from, and not the model. The rows themselves are compared.
_RESUME_IGNORED_FIELDS = {
    "disable_tqdm",
    "log_level",
    "logging_steps",
    "augment_cache",
    "labeled_files",
    *DATA_SETTINGS,
}
MULTILINGUAL_BACKBONE = "FacebookAI/xlm-roberta-base"

logger = logging.getLogger(__name__)


def _build_augment_job(config: TrainingConfig) -> AugmentJob:
    template = config.model.template if config.model.use_prefix else TEXT
    return AugmentJob(config.augmentation, template, config.model.domain, config.data_seed)


def add_augmented_rows(
    config: TrainingConfig, data: TrainingData, directory: RunDirectory, save_rows: bool
) -> TrainingData:
    if not config.data.augment:
        return data
    from ..augmentation.workflow import generate_augmented_rows, write_variants  # slow to import

    def generate_rows() -> list[Example]:
        cache_directory = directory.private / "augmentation"
        variants = generate_augmented_rows(
            _build_augment_job(config), data.train, data.classes, cache_directory, config.shows_progress
        )
        if save_rows:
            write_variants(directory.private / "augmented.csv", variants, data.train_source)
        return [variant.example for variant in variants]

    # A variant may equal a held-out text by chance.
    rows = remove_overlapping_rows(run_on_main_process(generate_rows), chain(*data.held_out.values()))
    return replace(data, augmented_rows=[*data.augmented_rows, *rows])


def build_run_fingerprint(config: TrainingConfig, data: TrainingData, process_count: int) -> Settings:
    """All that must be the same for a run to resume."""
    digest = hashlib.sha256(json.dumps(data.classes).encode())
    emotion_rows = data.emotions.train if data.emotions else []
    for name, rows in {
        "train": data.train,
        "variants": data.augmented_rows,
        "emotions": emotion_rows,
        **data.held_out,
    }.items():
        for row in rows:
            digest.update(json.dumps([name, row.text, row.get_target(len(data.classes)), dict(row.variables)]).encode())
    values = vars(config.data) | vars(config.model) | vars(config.augmentation) | config.model_config | config.training
    settings = {name: value for name, value in values.items() if name not in _RESUME_IGNORED_FIELDS}
    return settings | {"seed": config.seed, "data": digest.hexdigest(), "processes": process_count}


def _warn_about_unused_settings(config: TrainingConfig, data: TrainingData, tokenizer: InstructionTokenizer) -> None:
    """Not an error, since a preset may set them, and a later flag turn their feature off."""
    model, defaults = config.model, ModelArguments()
    hub_names = [*config.hub.keys() - {"push_to_hub"}, *(["public"] if config.output.public else [])]
    is_local = not is_hub_name(config.data.dataset)
    unused_names = {
        "without --lora": [
            name
            for name in ("lora_rank", "lora_alpha")
            if not model.lora and getattr(model, name) != getattr(defaults, name)
        ],
        "without --augment": [
            name
            for name, value in vars(config.augmentation).items()
            if not config.data.augment and value != getattr(AugmentArguments(), name)
        ],
        "without --push_to_hub": [] if config.hub.get("push_to_hub") else hub_names,
        "without validation rows": ["early_stopping_patience"]
        if model.early_stopping_patience and not data.calibration_indices
        else [],
        f"with the template {tokenizer.template!r}": ["domain"]
        if model.domain and not has_domain_placeholder(tokenizer.template)
        else [],
        "on local data": [
            *(["dataset_revision"] if is_local and config.data.dataset_revision else []),
            *(["dataset_config"] if is_local and config.data.dataset_config and not config.output.card_dataset else []),
        ],
    }
    for condition, names in unused_names.items():
        for name in sorted(names):
            logger.warning(f"--{name} has no effect {condition}.")


def _score_fold(config: TrainingConfig, fold: TrainingData, fold_directory: Path, result_path: Path) -> None:
    output = score_rows(
        fold_directory / "model", fold.held_out["fold"], fold_directory.name if config.shows_progress else None
    )
    with open_atomic(result_path) as file:
        file.write(save({"logits": output.logits, "embeddings": output.embeddings}))
    shutil.rmtree(fold_directory)


def _cross_validate(
    config: TrainingConfig, base: ModelInfo, data: TrainingData, directory: RunDirectory
) -> EvaluationOutput:
    results = []
    for index in range(len(data.folds)):
        fold_directory = directory.checkpoint_directory / f"fold-{index + 1}"
        result_path = fold_directory.with_suffix(".safetensors")
        if not result_path.exists():
            fold = add_augmented_rows(config, data.exclude_fold(index), directory, save_rows=False)
            fit(config, base, fold, fold_directory, fold_directory / "model", f"fold {index + 1} of {len(data.folds)}")
            run_on_main_process(partial(_score_fold, config, fold, fold_directory, result_path))
        validate_files([result_path], "Delete it and repeat the command.")
        results.append(load_file(result_path))
    return EvaluationOutput(list(chain(*data.folds)), **concatenate_outputs(results))


def _select_backbone(config: TrainingConfig, base: ModelInfo, languages: list[str]) -> tuple[TrainingConfig, ModelInfo]:
    if config.is_backbone_named or languages == ["en"]:
        return config, base
    logger.info(f"The texts' languages are: {', '.join(languages)}. The backbone is {MULTILINGUAL_BACKBONE}.")
    return replace(config, model=replace(config.model, backbone=MULTILINGUAL_BACKBONE)), ModelInfo.load(
        MULTILINGUAL_BACKBONE
    )


def _build_card_source(config: TrainingConfig, base: ModelInfo, data: TrainingData) -> CardSource:
    dataset = config.output.card_dataset or config.data.dataset
    dataset = dataset if is_hub_name(dataset) else None
    return CardSource(
        languages=list_model_languages(config, base, data),
        backbone=config.model.backbone if is_hub_name(config.model.backbone) else None,
        dataset=dataset,
        # --test_file replaces the dataset's own test split.
        test_dataset=dataset if config.output.card_dataset or config.data.test_file is None else None,
        dataset_config=config.data.dataset_config,
    )


def _list_training_settings(config: TrainingConfig, data: TrainingData, output: FitOutput) -> Settings:
    model, arguments = config.model, output.arguments
    duration = (
        {"Steps": arguments.max_steps} if arguments.max_steps > 0 else {"Epochs": f"{arguments.num_train_epochs:g}"}
    )
    return remove_nulls(
        {
            "Labelled rows": f"{len(data.train):,}",
            "Augmented rows": f"{len(data.augmented_rows):,}" if data.augmented_rows else None,
            "Emotion rows": data.emotions and f"{len(data.emotions.train):,}",
            **duration,
            "Rows in a step": arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size,
            "Learning rate": arguments.learning_rate,
            "Learning rate of the heads": output.head_learning_rate,
            "Weight decay": arguments.weight_decay,
            "LoRA rank, merged": model.lora_rank if model.lora else None,
            "Precision": "bfloat16" if arguments.bf16 else "float16" if arguments.fp16 else "float32",
            "Seed": arguments.seed,
            **{format_inline_code(name): format_inline_code(value) for name, value in config.model_config.items()},
        }
    )


def _snapshot_fold_rows(data: TrainingData) -> list[Table]:
    """For the audit, which is written after training. By then, the user may have edited or moved the files."""
    rows = [data.train_source.rows[row.row_index] for row in chain(*data.folds)]
    return [
        snapshot_rows(table, {row.row_number for row in rows if row.table is table})
        for table in (data.train_source.tables if rows else ())
    ]


def _write_audit_files(
    directory: RunDirectory, data: TrainingData, snapshots: list[Table], out_of_fold: EvaluationOutput, task: Task
) -> None:
    """A file for each of the training split's files, since row numbers are within a file."""
    split = data.train_source
    for number, (table, snapshot) in enumerate(zip(split.tables, snapshots, strict=True), start=1):
        indices = [index for index, row in enumerate(out_of_fold.rows) if split.rows[row.row_index].table is table]
        if indices:
            own = out_of_fold.select_rows(indices)
            path = directory.private / ("audit.csv" if number == 1 else f"audit_{number}.csv")
            write_review_rows(path, build_audit_table(snapshot, split, own.rows, own.logits, task), snapshot)


def _finish_run(
    config: TrainingConfig,
    card_source: CardSource,
    data: TrainingData,
    directory: RunDirectory,
    output: FitOutput,
    out_of_fold: EvaluationOutput | None,
    snapshots: list[Table],
) -> None:
    if output.from_adapter:
        logger.info("The model started from the sentiment adapter.")
    metrics, test, task, calibration = calibrate_and_score(config, data, directory.staging_directory, out_of_fold)
    results = CardResults(metrics["test"], data.has_explicit_test_split, data.test_row_count) if test else None
    write_card(
        directory.staging_directory,
        card_source,
        results,
        _list_training_settings(config, data, output),
    )
    if test is not None and config.output.report and get_install_hint("report") is None:
        from ..reporting.report import render_report  # an extra

        page = render_report(
            directory.path.resolve().name, metrics, output.history, test.rows, test.logits, test.embeddings, task
        )
        with open_atomic(directory.report_file, temporary_directory=directory.checkpoint_directory) as file:
            file.write(page.encode())
    if out_of_fold is not None:
        _write_audit_files(directory, data, snapshots, out_of_fold.apply_calibration(calibration), task)
    directory.finalize_model(metrics, data.record)


def run_training(config: TrainingConfig) -> dict[str, Metrics] | None:
    """Leaves a finished model in the output directory, and returns its metrics to the main process alone."""
    # Every invalid argument raises before anything is written.
    directory = RunDirectory(config.output_dir)
    directory.validate_is_usable()
    base = ModelInfo.load(config.model.backbone)
    resolve_method(config, base)
    source = read_training_data(config, base)
    config, base = _select_backbone(config, base, source.languages)
    data = prepare_data(config, base, source)
    snapshots = _snapshot_fold_rows(data)
    card_source = _build_card_source(config, base, data)
    card = render_card_metadata(card_source)
    arguments = build_training_arguments(
        config.training, config.model, directory.checkpoint_directory, len(data.train), 0
    )
    _warn_about_unused_settings(config, data, build_tokenizer(config, base, data))
    if config.data.augment:
        from ..augmentation.workflow import validate_augmentation_models

        validate_augmentation_models(_build_augment_job(config), data.classes)
    if (target := config.upload_target) is not None:
        run_on_main_process(partial(open_repository, target, card))

    is_main_process = PartialState().is_main_process
    fingerprint = build_run_fingerprint(config, data, arguments.world_size)
    with directory.acquire_lock(fingerprint) if is_main_process else nullcontext():
        if not run_on_main_process(directory.metrics_file.exists):
            out_of_fold = _cross_validate(config, base, data, directory) if data.folds else None
            data = add_augmented_rows(config, data, directory, save_rows=True)
            output = fit(config, base, data, directory.checkpoint_directory, directory.staging_directory)
            run_on_main_process(
                partial(_finish_run, config, card_source, data, directory, output, out_of_fold, snapshots)
            )
        if not is_main_process:
            return None
        directory.clean_up()
    return json.loads(directory.metrics_file.read_bytes())
