"""Compares an export or a student with its source, in predictions and in speed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ..modeling.inference import Backend, Encode, Input, Outputs, iter_outputs
from ..modeling.tasks import SINGLE_LABEL_TASK, Task
from ..utils import create_progress_bar
from .backends import concatenate_outputs

MIN_AGREEMENT = 0.985  # rounding alone flips a few near-ties in a thousand
MAX_SCORE_SHIFT = 0.03  # a wrong graph may still agree on easy texts


@dataclass(frozen=True)
class BenchmarkResult:
    outputs: Outputs
    texts_per_second: float
    task: Task = SINGLE_LABEL_TASK  # the source's applies to both sides of a comparison

    def compute_agreement(self, source: "BenchmarkResult") -> float:
        expected = source.task.decode(source.outputs["logits"])[0]
        return source.task.find_correct_rows(self.outputs["logits"], expected).float().mean().item()

    def compute_emotion_agreement(self, source: "BenchmarkResult") -> float | None:
        if "emotion_logits" not in self.outputs:
            return None
        emotions, expected = (result.outputs["emotion_logits"].argmax(dim=1) for result in (self, source))
        return (emotions == expected).float().mean().item()

    def compute_score_shift(self, source: "BenchmarkResult", name: str = "logits") -> float:
        """The mean over texts of the largest change in a probability."""
        task = source.task if name == "logits" else SINGLE_LABEL_TASK
        change = task.compute_probabilities(self.outputs[name]) - task.compute_probabilities(source.outputs[name])
        return change.abs().amax(dim=1).mean().item()

    def is_within_tolerance(self, source: "BenchmarkResult") -> bool:
        return all(
            self.compute_score_shift(source, name) <= MAX_SCORE_SHIFT
            for name in source.outputs
            if name.endswith("logits")
        )

    def meets_min_agreement(self, source: "BenchmarkResult") -> bool:
        return self.compute_agreement(source) >= MIN_AGREEMENT and self.is_within_tolerance(source)


def run_benchmark(
    encode: Encode,
    backend: Backend,
    inputs: Sequence[Input],
    description: str | None = None,
    task: Task = SINGLE_LABEL_TASK,
) -> BenchmarkResult:
    start = time.perf_counter()
    with create_progress_bar(description, len(inputs)) as bar:
        outputs = concatenate_outputs(iter_outputs(encode, backend, inputs, on_progress=bar.update))
    return BenchmarkResult(outputs, len(inputs) / (time.perf_counter() - start), task)
