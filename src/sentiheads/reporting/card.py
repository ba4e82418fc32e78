"""A run's model card. It names no local path, and quotes no row."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from huggingface_hub.utils import validate_repo_id
from transformers import AutoConfig

from ..configuration.configuration_base import MULTI_LABEL
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..configuration.remote_code import REQUIREMENTS
from ..hub import MODEL_ID_PLACEHOLDER
from ..metrics import Metrics
from ..modeling.calibration import Calibration
from ..modeling.tasks import get_class_names, get_emotion_task
from ..templating import format_inline_code
from ..tokenization.tokenization_instruction import InstructionTokenizer
from .text import format_task_metrics

_METHODS = {
    "cisea_mrfe": (
        "CISEA-MRFE",
        'that of "Multi-refined Feature Enhanced Sentiment Analysis Using Contextual Instruction"',
    ),
    "adaptive_attn_scl": (
        "Adaptive attention with supervised contrastive learning",
        'that of "Dynamic Adaptive Attention and Supervised Contrastive Learning: A Novel Hybrid Framework for Text '
        'Sentiment Classification"',
    ),
}
_LANGUAGE_PATTERN = re.compile(r"[a-z]{2,3}|code|multilingual|multimodal")
_PLAIN = ("Fine-tuned text classifier", "plain fine-tuning")
_METRICS = {
    "accuracy": ("accuracy", "Accuracy"),
    "macro_f1": ("f1", "Macro-F1"),
    "micro_f1": ("micro_f1", "Micro-F1"),
    "calibration_error": ("ece", "ECE"),
}


@dataclass(frozen=True)
class CardSource:
    """Where the model comes from. Only Hub ids are named."""

    languages: list[str]
    backbone: str | None
    dataset: str | None
    test_dataset: str | None
    dataset_config: str | None


@dataclass(frozen=True)
class CardResults:
    metrics: Metrics
    has_explicit_test_split: bool
    available_row_count: int

    def describe_rows(self) -> tuple[str, str]:
        """For the metadata and for the text. The Hub compares models by split, so only a complete one is `test`."""
        row_count = self.metrics["rows"]
        if "cv_folds" in self.metrics:
            return "cross-validation", f"{row_count:,} rows, by cross-validation"
        split = "test" if self.has_explicit_test_split else "held out of train"
        description = "test rows" if self.has_explicit_test_split else "rows held out of the training split"
        if row_count < self.available_row_count:
            return (
                f"{split} (sample of {row_count})",
                f"a sample of {row_count:,} of the {self.available_row_count:,} {description}",
            )
        return split, f"{row_count:,} {description}"


def _describe_calibration(stored: dict[str, object] | None) -> str:
    if stored is None:
        return "The scores are not calibrated."
    calibration = Calibration.from_dict(stored)
    if calibration.temperature == 1 and not any(calibration.bias or ()):
        return f"The {calibration.validation_row_count:,} validation rows gave no clear reason to adjust the scores."
    return f"The scores are calibrated on validation rows, with a temperature of {calibration.temperature:.2f}."


def _build_metadata(source: CardSource, title: str | None = None, results: CardResults | None = None) -> ModelCardData:
    if invalid := [language for language in source.languages if not _LANGUAGE_PATTERN.fullmatch(language)]:
        raise InvalidInputError(
            f"--language takes lower-case ISO 639 codes, such as de, or multilingual, not {invalid[0]!r}."
        )
    if source.dataset is not None:
        with wrap_library_errors("The dataset for the model card is not a Hub id"):
            validate_repo_id(source.dataset)
    eval_results = results and [
        EvalResult(
            task_type="text-classification",
            dataset_type=source.test_dataset or "unknown",
            dataset_name=source.test_dataset or "Data that is not published with the model",
            dataset_config=source.test_dataset and source.dataset_config,
            dataset_split=results.describe_rows()[0],
            metric_type=metric_type,
            metric_name=name,
            metric_value=round(results.metrics[key], 4),
        )
        for key, (metric_type, name) in _METRICS.items()
        if key in results.metrics
    ]
    return ModelCardData(
        language=source.languages,
        library_name="transformers",
        pipeline_tag="text-classification",
        base_model=source.backbone,
        datasets=source.dataset and [source.dataset],
        tags=["sentiheads", "sentiment-analysis"],
        model_name=title,
        eval_results=eval_results or None,
    )


def render_card_metadata(source: CardSource) -> str:
    """A card with only the metadata that is known before training. It raises for a value that the Hub would reject."""
    return f"---\n{_build_metadata(source).to_yaml()}\n---\n"


def write_card(
    directory: Path,
    source: CardSource,
    results: CardResults | None,
    training_settings: dict[str, Any],
    distillation: Metrics | None = None,
) -> None:
    config, tokenizer = AutoConfig.from_pretrained(directory), InstructionTokenizer.from_pretrained(directory)
    title, method = _METHODS.get(config.model_type, _PLAIN)
    backbone_type, emotion_task = getattr(config, "backbone_config", config).model_type, get_emotion_task(config)
    ModelCard.from_template(
        _build_metadata(source, title, results),
        template_str=(files("sentiheads.model_cards") / "template.md").read_text(encoding="utf-8"),
        title=title,
        method=method,
        backbone=format_inline_code(source.backbone) if source.backbone else f"a local {backbone_type} model",
        scored_rows=results and results.describe_rows()[1],
        dataset=format_inline_code(source.test_dataset) if source.test_dataset else "data that is not published here",
        location=MODEL_ID_PLACEHOLDER,
        requirements=" and ".join(map(format_inline_code, REQUIREMENTS)),
        labels=list(map(format_inline_code, get_class_names(config))),
        emotions=emotion_task and list(map(format_inline_code, emotion_task.classes)),
        languages=list(map(format_inline_code, source.languages)),
        instruction=format_inline_code(tokenizer.aspect_template if tokenizer.aspect_column else tokenizer.template),
        has_aspects=tokenizer.aspect_column is not None,
        is_multi_label=config.problem_type == MULTI_LABEL,
        is_plain=config.model_type not in _METHODS,
        task_metrics=format_task_metrics(results.metrics) if results else [],
        domain=tokenizer.domain and format_inline_code(tokenizer.domain),
        max_length=tokenizer.model_max_length,
        test=results and results.metrics,
        calibration=_describe_calibration(getattr(config, "calibration", None)),
        has_adapter=hasattr(config, "sentiment_adapter"),
        training=training_settings,
        distillation=distillation,
        percent="{:.1%}".format,
    ).save(directory / "README.md")
