"""The class that `pipeline("text-classification")` gives for our checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from transformers import PreTrainedConfig, TextClassificationPipeline

from ..configuration.errors import InvalidInputError
from ..tokenization.tokenization_instruction import PIPELINE_OPTIONS, InstructionTokenizer
from .calibration import Calibration, discard_stale_calibration, needs_review
from .inference import Backend, Input, Outputs, TorchBackend, encode_inputs, iter_outputs
from .tasks import MultiLabelTask, get_emotion_task, get_main_task

_ROW_KEYS = ("text", "text_pair", "domain", "aspect")
# `padding` cannot change a result, since the attention mask hides it.
_TOKENIZER_OPTIONS = ("max_length", "domain", "aspect", "truncation", "padding")


def _convert_table_to_rows(table: Any, tokenizer: object) -> list[dict[str, Any]]:
    """The input columns of a pandas, Polars or Arrow table. Iterating one would give its columns or their names."""
    names = list(getattr(table, "column_names", None) or table.columns)
    if names.count("text") != 1:
        raise InvalidInputError(f"A table needs exactly one column named 'text', and this one has {names}.")
    saved_columns = (getattr(tokenizer, name, None) for name in ("domain_column", "aspect_column"))
    columns = {name: table[name] for name in (*_ROW_KEYS, *saved_columns) if name is not None and name in names}
    values = [column.to_pylist() if hasattr(column, "to_pylist") else list(column) for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _encode_with_options(
    tokenizer: InstructionTokenizer, options: dict[str, Any], items: Sequence[Input]
) -> tuple[list[list[int]], list[bool]]:
    rows, truncation_flags = encode_inputs(tokenizer, items, *map(options.get, ("max_length", "domain", "aspect")))
    if options.get("truncation") in (False, "do_not_truncate") and any(truncation_flags):
        raise InvalidInputError(
            "`truncation` is off, but a text exceeds `max_length`. Omit `truncation` to truncate it."
        )
    return rows, truncation_flags


def build_extra_fields(
    outputs: Outputs,
    config: PreTrainedConfig,
    threshold: float | None,
    return_emotions: bool,
    return_expected_rating: bool,
) -> list[dict[str, Any]]:
    """For each row, the fields that a record has beside its label and its score."""
    columns: dict[str, Sequence[object]] = {}
    task, logits = get_main_task(config), outputs["logits"]
    if isinstance(task, MultiLabelTask):
        columns["labels"] = task.get_label_names(task.decode(logits)[0])
    if threshold is not None:
        columns["needs_review"] = needs_review(logits, threshold, task).tolist()
    if return_expected_rating:
        columns["expected_rating"] = task.compute_expected_ratings(logits).tolist()
    if return_emotions:
        if (emotion_task := get_emotion_task(config)) is None:
            raise InvalidInputError("This model was not trained on emotions. Train one with --emotion_file.")
        probabilities = emotion_task.compute_probabilities(outputs[emotion_task.output_name]).tolist()
        columns["emotions"] = [dict(zip(emotion_task.classes, row, strict=True)) for row in probabilities]
    return [{name: values[index] for name, values in columns.items()} for index in range(len(logits))]


class LengthBatchedPipeline(TextClassificationPipeline):
    """The stock pipeline's inputs and records, computed in batches of similar length."""

    def __init__(self, **kwargs: object) -> None:
        self._allow_bf16 = kwargs.pop("dtype", "auto") == "auto"  # an explicit dtype disables autocast
        super().__init__(**kwargs)

    def check_model_type(self, supported_models: object) -> None:
        """Does nothing: the stock list cannot know our classes."""

    def _get_backend(self) -> Backend:
        tokenizer: Any = self.tokenizer
        return TorchBackend(self.model, tokenizer.pad_token_id, self._allow_bf16)

    def _select_threshold(self, max_error: float) -> float:
        discard_stale_calibration(self.model)
        return Calibration.from_dict(self.model.config.calibration or {}).select_threshold(max_error)

    def _sanitize_parameters(self, *args: object, **kwargs: object) -> Any:
        own_options = {name: kwargs.pop(name) for name in PIPELINE_OPTIONS if name in kwargs}
        tokenizer_options, model_options, record_options = super()._sanitize_parameters(*args, **kwargs)
        return tokenizer_options, model_options, record_options | own_options

    def _build_extra_fields(self, outputs: Outputs, options: Mapping[str, Any]) -> list[dict[str, Any]]:
        threshold = None if options.get("max_error") is None else self._select_threshold(options["max_error"])
        flags = (bool(options.get(name)) for name in ("return_emotions", "return_expected_rating"))
        return build_extra_fields(outputs, self.model.config, threshold, *flags)

    def _iter_records(self, outputs: Outputs, options: Mapping[str, Any]) -> Iterator[Any]:
        stock_options = {name: value for name, value in options.items() if name not in PIPELINE_OPTIONS}
        for logits, fields in zip(outputs["logits"].split(1), self._build_extra_fields(outputs, options), strict=True):
            records = super().postprocess({"logits": logits}, **stock_options)
            yield records | fields if isinstance(records, dict) else [record | fields for record in records]

    def postprocess(  # type: ignore[override]
        self, outputs: Outputs, **options: Any
    ) -> Any:
        return next(self._iter_records(outputs, options))

    def __call__(
        self, inputs: Any, *args: object, num_workers: Any = None, batch_size: int | None = None, **kwargs: object
    ) -> Any:
        tokenizer: Any = self.tokenizer
        if args or kwargs.get("text_pair") is not None:
            raise InvalidInputError(
                "The pipeline takes one positional argument and no `text_pair`. Pass several texts as one list, or "
                "join a pair into one text."
            )
        if hasattr(inputs, "columns"):
            inputs = _convert_table_to_rows(inputs, tokenizer)
        if not hasattr(tokenizer, "encode_rows"):  # a model with no slot can be saved with its backbone's tokenizer
            options = {"truncation": True, "num_workers": num_workers, "batch_size": batch_size}
            return super().__call__(inputs, **options | kwargs)
        tokenizer_options, _, record_options = self._sanitize_parameters(**kwargs)
        encoding_options = {**self._preprocess_params, **tokenizer_options}
        if unsupported := [
            name
            for name, value in encoding_options.items()
            if name not in _TOKENIZER_OPTIONS and value is not None and (name, value) != ("add_special_tokens", True)
        ]:
            raise InvalidInputError(f"The pipeline does not support `{unsupported[0]}`.")
        tokenizer.validate_domain(encoding_options.get("domain"))
        record_options = {**self._postprocess_params, **record_options}
        if record_options.get("max_error") is not None:
            self._select_threshold(record_options["max_error"])  # raises before any computation

        encode = partial(_encode_with_options, tokenizer, encoding_options)
        batch_size = self._batch_size if batch_size is None else batch_size
        is_single = inputs is None or isinstance(inputs, str | bytes | Mapping)
        rows: Any = [inputs] if is_single else inputs
        records = (
            record
            for outputs in iter_outputs(encode, self._get_backend(), rows, batch_size)
            for record in self._iter_records(outputs, record_options)
        )
        if is_single:
            return list(records) if isinstance(inputs, str) and "top_k" not in kwargs else next(records)
        return records if isinstance(inputs, Iterator | torch.utils.data.Dataset) else list(records)
