"""Computes the records of several requests together, so that a request's failure is only its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from torch import Tensor

from ..configuration.errors import InvalidInputError
from ..inference.aspects import parse_aspects
from ..inference.classifier import Classifier
from ..modeling.inference import Outputs
from ..modeling.pipeline_text_classification import build_extra_fields
from ..modeling.tasks import MultiLabelTask, Task
from ..tokenization.tokenization_instruction import InstructionTokenizer
from .schemas import Options, ScoreFunction

Records = list[list[dict[str, Any]]]  # for each text

_SCORE_FUNCTIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    "softmax": Task.compute_probabilities,
    "sigmoid": MultiLabelTask.compute_probabilities,
    "none": Tensor.float,
}


@dataclass(frozen=True)
class Job:
    texts: list[str]
    options: Options
    score_function: ScoreFunction | None = None
    top_k: int | None = None
    allows_truncation: bool = True

    @property
    def size(self) -> int:
        """Each aspect may cost as much as the text."""
        return len(self.texts) * (1 + len(self.options.aspects or ()))

    @property
    def inputs(self) -> list[dict[str, str]]:
        variables = self.options.model_dump(include={"domain", "aspect"}, exclude_none=True)
        return [{"text": text, **variables} for text in self.texts]


def _encode_job(classifier: Classifier, job: Job) -> list[list[int]]:
    """No rows if the model has only aspects to judge. Raises for every option that the model cannot serve."""
    options = job.options
    if options.aspects or options.aspect:
        classifier.info.validate_supports_aspects()
    if options.aspects and options.aspect:
        raise InvalidInputError("Give either `aspects` or `aspect`, not both.")
    if isinstance(classifier.tokenizer, InstructionTokenizer):
        classifier.tokenizer.validate_domain(options.domain)
    elif options.domain:
        raise InvalidInputError("`domain` has no effect: this model has no instruction.")
    if options.emotions and classifier.emotion_task is None:
        raise InvalidInputError("`emotions` needs a model that was trained on emotions.")
    if options.max_error is not None:
        classifier.validate_bounds_apply(job.inputs[0])
    aspects = parse_aspects(options.aspects)
    if not classifier.get_prediction_columns([], options.max_error, False, aspects).classifies_texts:
        return []
    rows, truncation_flags = classifier.encode_inputs(job.inputs)
    if not job.allows_truncation and any(truncation_flags):
        raise InvalidInputError(f"Truncation is off, and text {truncation_flags.index(True) + 1} is too long.")
    return rows


def _build_records(classifier: Classifier, job: Job, outputs: Outputs | None) -> Records:
    options = job.options
    records: Records = [[{"label": None, "score": None}] for _ in job.texts]
    if outputs is not None:
        compute_scores = _SCORE_FUNCTIONS.get(job.score_function, classifier.task.compute_probabilities)
        ranked = compute_scores(outputs["logits"]).sort(descending=True, stable=True)
        scores, class_ids = (values[:, : job.top_k].tolist() for values in ranked)
        records = [
            [{"label": classifier.task.classes[index], "score": score} for index, score in zip(*row, strict=True)]
            for row in zip(class_ids, scores, strict=True)
        ]
        threshold = None if options.max_error is None else classifier.select_threshold(options.max_error)
        extra_fields = build_extra_fields(outputs, classifier.config, threshold, options.emotions, False)
        for text_records, fields in zip(records, extra_fields, strict=True):
            text_records[0] |= fields
    if aspects := parse_aspects(options.aspects):
        for text_records, *predictions in zip(records, *classifier.predict_aspects(job.inputs, aspects), strict=True):
            pairs = zip(aspects, predictions, strict=True)
            text_records[0]["aspects"] = {aspect.name: prediction._asdict() for aspect, prediction in pairs}
    return records


def _call_or_catch(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _score_encoded_jobs(
    classifier: Classifier, jobs: Sequence[Job], encoded: Sequence[list[list[int]]]
) -> list[Records | Exception]:
    rows = [row for job_rows in encoded for row in job_rows]
    outputs = _call_or_catch(classifier.backend.run, rows, classifier.arguments.batch_size) if rows else {}
    if isinstance(outputs, Exception):
        if len(jobs) == 1:
            return [outputs]
        return [_score_encoded_jobs(classifier, [job], [part])[0] for job, part in zip(jobs, encoded, strict=True)]
    parts = (
        {name: values[start:end] for name, values in outputs.items()} if end > start else None
        for start, end in pairwise(accumulate(map(len, encoded), initial=0))
    )
    return [_call_or_catch(_build_records, classifier, job, part) for job, part in zip(jobs, parts, strict=True)]


def score_jobs(classifier: Classifier, jobs: Sequence[Job]) -> list[Records | Exception]:
    """Each job's records or its error. The backend batches the rows of all jobs by length."""
    results = [_call_or_catch(_encode_job, classifier, job) for job in jobs]
    indices = [index for index, rows in enumerate(results) if not isinstance(rows, Exception)]
    scored = _score_encoded_jobs(classifier, [jobs[index] for index in indices], [results[index] for index in indices])
    for index, result in zip(indices, scored, strict=True):
        results[index] = result
    return results
