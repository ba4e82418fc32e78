"""The `--fast` cascade: a cheap first stage, a student and the full model each classify what the last one could not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

from ..modeling.inference import Backend, Outputs, ProgressCallback, validate_finite_outputs
from .backends import GraphBackend
from .students import HashedNgramModel, LstmStudent

LSTM_LOGIT_WEIGHT = 2 / 3  # of the logits
BOUNDARY_TOKENS = 10  # the length of a short verdict
MIN_TOKENS_FOR_BOUNDARIES = 48  # in a shorter text, a verdict dominates the logits anyway

# From field names to the keys that released exports store.
_NGRAM_KEYS = {"idf": "rarity", "weights": "weights", "bias": "bias"}
_ROUTING_KEYS = {
    "template_lengths": "frame",
    "temperature": "temperature",
    "thresholds": "floors",
    "class_count": "class_count",
}

STAGE = "stage"  # the output with each prediction's index into `STAGE_NAMES`
STAGE_NAMES = ("first", "student", "full")
GUARD_FEATURES = slice(1, 4)  # the routing features that describe the text, and so apply to the student too


def compute_logit_margin(logits: Tensor, classes: Tensor) -> Tensor:
    """The logit of each row's class, less the largest other logit."""
    chosen = classes[:, None]
    return logits.gather(1, chosen)[:, 0] - logits.scatter(1, chosen, -torch.inf).amax(dim=1)


def extract_boundary_windows(
    rows: list[list[int]], template_lengths: Sequence[int]
) -> tuple[list[int], list[list[int]]]:
    """
    Which rows are long, and the start and the end of each of those, as rows of their own.

    `template_lengths` is the number of the instruction's tokens in front of a text, and after it.
    """
    prefix_length, suffix_length = template_lengths
    long = [
        index for index, row in enumerate(rows) if len(row) - prefix_length - suffix_length >= MIN_TOKENS_FOR_BOUNDARIES
    ]
    cuts = (prefix_length + BOUNDARY_TOKENS, suffix_length), (prefix_length, suffix_length + BOUNDARY_TOKENS)
    return long, [rows[row][:head] + rows[row][len(rows[row]) - tail :] for row in long for head, tail in cuts]


def compute_top_margins(logits: Tensor) -> Tensor:
    return compute_logit_margin(logits, logits.argmax(dim=1))


def compute_emotion_margins(outputs: Outputs) -> Tensor:
    if "emotion_logits" not in outputs:
        return torch.full((len(outputs["logits"]),), torch.inf)
    return compute_top_margins(outputs["emotion_logits"])


class RoutingFeatures(NamedTuple):
    """The evidence for the first stage's prediction on each row. Each feature must reach its threshold."""

    margin: Tensor
    boundary_margin: Tensor  # a verdict at either end may reverse the rest
    feature_coverage: Tensor
    token_count: Tensor
    emotion_margin: Tensor

    def find_passing_rows(self, thresholds: Tensor, features: slice = slice(None)) -> Tensor:
        return (torch.stack(self, dim=1) >= thresholds)[:, features].all(dim=1)


@dataclass(frozen=True)
class FirstStage:
    ngram_model: HashedNgramModel  # both models have an output for each class, and then one for each emotion
    lstm_student: LstmStudent
    template_lengths: Tensor
    temperature: Tensor
    thresholds: Tensor  # in the order of `RoutingFeatures`
    class_count: Tensor

    def compute_outputs(self, rows: list[list[int]]) -> tuple[Outputs, RoutingFeatures]:
        ngram_logits, feature_coverage = map(torch.from_numpy, self.ngram_model.compute_logits(rows))
        joined = ngram_logits.lerp(self.lstm_student.compute_logits(rows), LSTM_LOGIT_WEIGHT)
        logits, emotion_logits = joined.tensor_split([class_count := int(self.class_count)], dim=1)
        outputs = {"logits": logits / self.temperature}
        if emotion_logits.shape[1]:
            outputs["emotion_logits"] = emotion_logits
        long, boundary_windows = extract_boundary_windows(rows, self.template_lengths.tolist())
        window_logits = self.lstm_student.compute_logits(boundary_windows)[:, :class_count]
        window_margins = compute_logit_margin(window_logits, logits[long].argmax(dim=1).repeat_interleave(2))
        boundary_margins = torch.full((len(rows),), torch.inf)
        boundary_margins[long] = window_margins.view(-1, 2).amin(dim=1)
        return outputs, RoutingFeatures(
            compute_top_margins(outputs["logits"]),
            boundary_margins,
            feature_coverage.float(),
            torch.Tensor([*map(len, rows)]),
            compute_emotion_margins(outputs),
        )

    def save(self, path: Path) -> None:
        tensors = {
            key: torch.from_numpy(getattr(self.ngram_model, name)).contiguous() for name, key in _NGRAM_KEYS.items()
        }
        tensors |= {key: getattr(self, name) for name, key in _ROUTING_KEYS.items()}
        save_file(tensors | self.lstm_student.state_dict(), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = load_file(path)
        if "class_count" not in tensors:  # export format 1, which has no emotions
            tensors["class_count"] = torch.tensor(len(tensors["bias"]))
            tensors["floors"] = torch.cat([tensors["floors"], torch.zeros(1)])
        ngram_model = HashedNgramModel(**{name: tensors.pop(key).numpy() for name, key in _NGRAM_KEYS.items()})
        routing = {name: tensors.pop(key) for name, key in _ROUTING_KEYS.items()}
        lstm_student = LstmStudent(tensors["table"], len(ngram_model.bias))
        lstm_student.load_state_dict(tensors)
        return cls(ngram_model, lstm_student, **routing)


@dataclass(frozen=True)
class RowTranslator:
    """Turns the full model's token ids into the student's, without the instruction."""

    source: Tokenizer
    student: Tokenizer
    template_lengths: Sequence[int]

    def __post_init__(self) -> None:
        self.student.encode_special_tokens = True  # a "[SEP]" in a text stays text

    def decode_rows(self, rows: list[list[int]]) -> list[str]:
        prefix_length, suffix_length = self.template_lengths
        return self.source.decode_batch([row[prefix_length : len(row) - suffix_length] for row in rows])

    def __call__(self, rows: list[list[int]]) -> list[list[int]]:
        return [encoding.ids for encoding in self.student.encode_batch_fast(self.decode_rows(rows))]


@dataclass(frozen=True)
class StudentStage:
    translate: RowTranslator
    backend: Backend
    entry_margin: float  # of the first stage
    margin: float
    emotion_margin: float

    def find_accepted_rows(self, outputs: Outputs) -> Tensor:
        is_confident = compute_top_margins(outputs["logits"]) >= self.margin
        return is_confident & (compute_emotion_margins(outputs) >= self.emotion_margin)


def compute_stage_share(outputs: Outputs, stage_name: str) -> float:
    return (outputs[STAGE] == STAGE_NAMES.index(stage_name)).float().mean().item()


class CascadeBackend(Backend):
    def __init__(
        self, first_stage: FirstStage, full_backend: GraphBackend, student_stage: StudentStage | None = None
    ) -> None:
        super().__init__(full_backend.pad_token_id)
        self.first_stage, self.student_stage, self.full_backend = first_stage, student_stage, full_backend

    def compute(self, input_ids: Tensor, mask: Tensor) -> Outputs:
        return self.run(
            [row[:token_count] for row, token_count in zip(input_ids.tolist(), mask.sum(dim=1).tolist(), strict=True)]
        )

    def run(
        self, rows: list[list[int]], batch_size: int | None = None, on_progress: ProgressCallback | None = None
    ) -> Outputs:
        outputs, features = self.first_stage.compute_outputs(rows)
        first, student, full = range(len(STAGE_NAMES))
        stages = torch.where(features.find_passing_rows(self.first_stage.thresholds), first, full)

        def replace_outputs(indices: list[int], new_outputs: Outputs) -> None:
            for name, values in outputs.items():
                values[indices] = new_outputs[name]

        if (stage := self.student_stage) is not None:
            is_candidate = (stages == full) & features.find_passing_rows(self.first_stage.thresholds, GUARD_FEATURES)
            if indices := torch.where(is_candidate & (features.margin >= stage.entry_margin))[0].tolist():
                student_outputs = stage.backend.run(stage.translate([rows[index] for index in indices]), batch_size)
                replace_outputs(indices, student_outputs)
                stages[indices] = torch.where(stage.find_accepted_rows(student_outputs), student, full)
        indices = torch.where(stages == full)[0].tolist()
        if on_progress is not None:
            on_progress(len(rows) - len(indices))
        if indices:
            replace_outputs(indices, self.full_backend.run([rows[index] for index in indices], batch_size, on_progress))
        validate_finite_outputs(outputs)
        return outputs | {STAGE: stages}
