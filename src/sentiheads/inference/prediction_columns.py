"""The columns that a prediction adds to a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from torch import Tensor

from ..data.languages import find_other_language
from ..data.table import Row, get_unused_name
from ..data.writers import ASPECT_PREFIX
from ..modeling.calibration import needs_review
from ..modeling.inference import Outputs
from ..modeling.tasks import MultiLabelTask, Task
from .aspects import Aspect, AspectPrediction
from .cascade import STAGE, STAGE_NAMES

SCORE_DIGITS = 6


def _round_scores(scores: Tensor) -> list[float]:
    return [round(score, SCORE_DIGITS) for score in scores.tolist()]


def _decode_columns(task: Task, outputs: Outputs) -> list[Sequence[object]]:
    predictions, confidences = task.decode(outputs[task.output_name])
    return [task.get_label_names(predictions), _round_scores(confidences)]


@dataclass(frozen=True)
class PredictionColumns:
    task: Task
    emotion_task: Task | None
    threshold: float | None
    has_stages: bool
    has_probabilities: bool
    input_columns: list[str]
    languages: list[str] | None  # those that the model covers, if they are known and limited
    classifies_texts: bool  # false if it judges only `aspects`
    aspects: Sequence[Aspect]
    has_quotes: bool

    @cached_property
    def _text_types(self) -> dict[str, pa.DataType]:
        if not self.classifies_texts:
            return {}
        label_type = pa.list_(pa.string()) if isinstance(self.task, MultiLabelTask) else pa.string()
        types = {"prediction": label_type, "score": pa.float64(), "truncated": pa.bool_()}
        if self.threshold is not None:
            types["needs_review"] = pa.bool_()
        if self.has_stages:
            types["stage"] = pa.string()
        if self.task.class_values is not None:
            types["expected_rating"] = pa.float64()
        if self.emotion_task is not None:
            types |= {"emotion": pa.string(), "emotion_score": pa.float64()}
        if self.has_probabilities:
            types |= {f"probability_{name}": pa.float64() for name in self.task.classes}
        return types

    @cached_property
    def _default_types(self) -> dict[str, pa.DataType]:
        suffixes = {"": pa.string(), "_score": pa.float64(), **({"_quote": pa.string()} if self.has_quotes else {})}
        aspect_types = {
            f"{ASPECT_PREFIX}{aspect.name}{suffix}": data_type
            for aspect in self.aspects
            for suffix, data_type in suffixes.items()
        }
        return self._text_types | ({"unsupported_language": pa.bool_()} if self.languages else {}) | aspect_types

    @cached_property
    def names(self) -> dict[str, str]:
        """By each column's default name, the one that it has beside the input's columns."""
        return {name: get_unused_name(name, self.input_columns) for name in self._default_types}

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return {self.names[name]: data_type for name, data_type in self._default_types.items()}

    def build_rows(
        self, texts: Sequence[str], outputs: Outputs, aspect_predictions: Sequence[Sequence[AspectPrediction]]
    ) -> list[Row]:
        """`aspect_predictions` has a prediction of each text for each aspect."""
        columns = self._build_text_columns(outputs) if self.classifies_texts else []
        if self.languages:
            columns.append([find_other_language(text, self.languages) is not None for text in texts])
        for predictions in aspect_predictions:
            labels, scores, quotes = zip(*predictions, strict=True)
            columns += [labels, [score and round(score, SCORE_DIGITS) for score in scores]]
            columns += [quotes] if self.has_quotes else []
        return [dict(zip(self.types, cells, strict=True)) for cells in zip(*columns, strict=True)]

    def _build_text_columns(self, outputs: Outputs) -> list[Sequence[object]]:
        columns, logits = [*_decode_columns(self.task, outputs), outputs["truncated"].tolist()], outputs["logits"]
        if self.threshold is not None:
            columns.append(needs_review(logits, self.threshold, self.task).tolist())
        if self.has_stages:
            columns.append([STAGE_NAMES[index] for index in outputs[STAGE].tolist()])
        if self.task.class_values is not None:
            columns.append(_round_scores(self.task.compute_expected_ratings(logits)))
        if self.emotion_task is not None:
            columns += _decode_columns(self.emotion_task, outputs)
        if self.has_probabilities:
            columns += map(_round_scores, self.task.compute_probabilities(logits).T)
        return columns
