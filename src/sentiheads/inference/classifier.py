"""The one object that predicts, with a checkpoint, an export or any other Hugging Face text classifier."""

import copy
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from ..arguments import InferenceArguments, LabelArguments, ReadArguments, build_argument_groups
from ..configuration.backbones import UNLIMITED_LENGTH, get_max_sequence_length
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..configuration.remote_code import find_stale_files
from ..data.columns import InputColumns
from ..data.languages import MULTILINGUAL
from ..data.readers import DataSource, is_data_path, open_table
from ..data.table import Row, Table
from ..data.training_record import RECORD_PATH
from ..hub import UploadTarget, upload_model
from ..metrics import Metrics
from ..modeling.calibration import Calibration
from ..modeling.inference import (
    SORT_BUFFER_SIZE,
    Backend,
    Encode,
    Input,
    Outputs,
    ProgressCallback,
    encode_inputs,
    iter_outputs,
)
from ..modeling.model_utils import load_weights
from ..modeling.tasks import MultiLabelTask, get_class_names, get_emotion_task, get_main_task
from ..pretrained.mentions import MentionDetector
from ..tokenization.preprocessing import clean_text, truncate_middle_characters
from ..tokenization.tokenization_instruction import DEFAULT_MAX_LENGTH, InstructionTokenizer, load_stock_tokenizer
from ..utils import create_private_directory, create_progress_bar, move_model, open_atomic
from .aspects import Aspect, AspectPrediction, Aspects, parse_aspects, predict_aspects
from .backends import EMBEDDINGS, GraphBackend, ModelBackend, concatenate_outputs
from .calibration_fitting import get_current_calibration
from .cascade import CascadeBackend
from .checkpoints import ModelInfo
from .evaluation import EvaluationSet
from .exports import DOCUMENT_FILES, list_model_files, load_export_backend
from .prediction_columns import PredictionColumns

ASPECT_BUFFER_SIZE = 256  # each text becomes several rows


def _encode_with_stock_tokenizer(
    tokenizer: PreTrainedTokenizerBase, max_length: int, inputs: Sequence[Input]
) -> tuple[list[list[int]], list[bool]]:
    texts = [
        truncate_middle_characters(clean_text(row if isinstance(row, str) else row["text"]), max_length)[0]
        for row in inputs
    ]
    batch = tokenizer(texts, truncation=True, max_length=max_length, split_special_tokens=True)
    rows = [ids or [tokenizer.eos_token_id] for ids in batch["input_ids"]]  # GPT-2's gives no token for no text
    if batch.encodings is not None:
        return rows, [bool(encoding.overflowing) for encoding in batch.encodings]
    token_budget = max_length - tokenizer.num_special_tokens_to_add()
    return rows, [
        len(row) == max_length and len(tokenizer.tokenize(text)) > token_budget
        for row, text in zip(rows, texts, strict=True)
    ]


def _load_model(info: ModelInfo, arguments: InferenceArguments) -> PreTrainedModel:
    config = info.config
    if len(get_class_names(config)) < 2 or config.problem_type == "regression":
        raise InvalidInputError(f"{info.name} is a regression model, not a classifier.")
    dtype = "float32" if arguments.dtype == "auto" else arguments.dtype
    model, missing_keys = load_weights(
        AutoModelForSequenceClassification, info.name, dtype=dtype, trust_remote_code=arguments.trust_remote_code
    )
    if missing_keys:
        raise InvalidInputError(f"{info.name} is not a trained classifier: it has no weights for {missing_keys[0]}.")
    with wrap_library_errors(f"Cannot use the device {arguments.device!r}"):
        return model.to(arguments.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")


def _restore_classifier(files: dict[str, bytes], arguments: InferenceArguments) -> "Classifier":
    directory = Path(tempfile.mkdtemp(prefix="sentiheads-"))
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
    classifier = Classifier(ModelInfo.load(directory, arguments.trust_remote_code), arguments)
    weakref.finalize(classifier, _remove_directory, directory, os.getpid())
    return classifier


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked worker must not delete its parent's files
        shutil.rmtree(directory, ignore_errors=True)


class Classifier:
    """
    A text classifier: a tokenizer, a backend, a task and a calibration. Create one with `from_pretrained`.

    The `data` of its methods is a text, a list of texts or dicts, a DataFrame, a Series, a `Dataset`, or the path of a
    file. Their `**arguments` have the names of the command's flags, such as `text_column`.
    """

    def __init__(self, info: ModelInfo, arguments: InferenceArguments) -> None:
        self.info, self.arguments = info, arguments
        self.tokenizer: PreTrainedTokenizerBase
        self.encode_inputs: Encode
        if info.has_instruction_tokenizer:
            with wrap_library_errors(f"Cannot load the tokenizer of {info.name}"):
                self.tokenizer = InstructionTokenizer.from_pretrained(info.name)
            self.encode_inputs = partial(encode_inputs, self.tokenizer)
            max_length = self.tokenizer.model_max_length
        else:
            self.tokenizer = load_stock_tokenizer(info.name, arguments.trust_remote_code)
            backbone_config = getattr(info.config, "backbone_config", info.config)
            max_length = self.tokenizer.model_max_length  # which some tokenizers leave unlimited
            if max_length > getattr(backbone_config, "max_position_embeddings", 0):
                limit = get_max_sequence_length(backbone_config)
                max_length = min(max_length, DEFAULT_MAX_LENGTH if limit == UNLIMITED_LENGTH else limit)
            self.encode_inputs = partial(_encode_with_stock_tokenizer, self.tokenizer, max_length)
        self.max_length: int = max_length

        self.model: PreTrainedModel | None = None  # an export has none
        self.backend: Backend
        if not info.is_export:
            self.model = _load_model(info, arguments)
            self.backend = ModelBackend(self.model, self.tokenizer, allow_bf16=arguments.dtype == "auto")
        elif arguments.device in (None, "cpu") and arguments.dtype == "auto":
            self.backend = load_export_backend(Path(info.name), self.tokenizer)
        else:
            raise InvalidInputError(
                f"{info.name} is an export. It runs on the CPU in its own precision, so omit --device and --dtype."
            )
        self.config = info.config if self.model is None else self.model.config
        self.task, self.emotion_task = get_main_task(self.config), get_emotion_task(self.config)

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str],
        *,
        device: str | None = None,
        dtype: str = "auto",
        batch_size: int | None = None,
        trust_remote_code: bool = False,
    ) -> Self:
        """
        Args:
            model: The name of a built-in model, such as "builtin:sentiment", or the directory or Hub id of a
                checkpoint, an export, or any text classifier.
            device: Such as "cpu" or "cuda:1". By default the GPU, if there is one.
            dtype: "float32", "bfloat16" or "float16". By default bfloat16 where the hardware has it.
            batch_size: The rows in a batch. By default it depends on the texts' length.
            trust_remote_code: Whether to run another publisher's code. Our own models do not need it.
        """
        arguments = InferenceArguments(device, str(dtype).removeprefix("torch."), batch_size, trust_remote_code)
        return cls(ModelInfo.load(model, trust_remote_code), arguments)

    def __repr__(self) -> str:
        return f"Classifier({self.info.name!r}, classes={self.classes})"

    def __reduce__(self) -> tuple[Callable[..., "Classifier"], tuple[object, ...]]:
        # By value, since the other process may have no access to the directory, and a runtime's session has no pickle.
        with TemporaryDirectory() as name:
            self.save_pretrained(name)
            paths = sorted(path for path in Path(name).rglob("*") if path.is_file())
            return _restore_classifier, (
                {path.relative_to(name).as_posix(): path.read_bytes() for path in paths},
                self.arguments,
            )

    @property
    def classes(self) -> list[str]:
        return list(self.task.classes)

    @property
    def calibration(self) -> Calibration:
        if self.model is None:
            return Calibration.from_dict(getattr(self.config, "calibration", None) or {})
        return get_current_calibration(self.model)

    def select_threshold(self, max_error: float) -> float:
        if self.model is None and not self.calibration.thresholds:
            raise InvalidInputError(
                "An export does not keep its source's error bounds. To fit its own, export again with "
                "--validation_file: labelled rows that the model never trained on."
            )
        return self.calibration.select_threshold(max_error)

    def _get_embedding_backend(self) -> Backend:
        backend = copy.copy(self.backend.full_backend if isinstance(self.backend, CascadeBackend) else self.backend)
        if isinstance(backend, GraphBackend) and EMBEDDINGS not in backend.output_names:
            raise InvalidInputError(f"{self.info.name} was exported before 0.4, without embeddings. Export it again.")
        assert isinstance(backend, GraphBackend | ModelBackend)
        backend.outputs_embeddings = True
        return backend

    def compute_outputs(
        self, inputs: Sequence[Input], description: str | None = None, with_embeddings: bool = False
    ) -> Outputs:
        """The output tensors for one or more inputs. A progress bar with `description` is shown if that is given."""
        backend = self._get_embedding_backend() if with_embeddings else self.backend
        with create_progress_bar(description, len(inputs)) as bar:
            return self._run_backend(backend, inputs, bar.update)

    def get_prediction_columns(
        self,
        input_columns: list[str],
        max_error: float | None,
        probabilities: bool,
        aspects: Sequence[Aspect] = (),
        quotes: bool = False,
    ) -> PredictionColumns:
        classifies_texts = not (aspects and self.info.aspect_column)
        if not classifies_texts and (max_error is not None or probabilities):
            raise InvalidInputError(
                "For this model, --max_error and --probabilities need --aspect_column, not --aspects."
            )
        if aspects and isinstance(self.task, MultiLabelTask):
            raise InvalidInputError("A multi-label model takes --aspect_column, not --aspects.")
        if quotes and not aspects:
            raise InvalidInputError("--quotes needs --aspects.")
        threshold = None if max_error is None else self.select_threshold(max_error)
        has_stages = isinstance(self.backend, CascadeBackend)
        languages = getattr(self.config, "languages", None) if self.info.is_sentiheads_model else None
        if aspects:  # the mention detector reads only English
            languages = ["en"]
        return PredictionColumns(
            self.task,
            self.emotion_task,
            threshold,
            has_stages,
            probabilities,
            input_columns,
            None if MULTILINGUAL in (languages or ()) else languages,
            classifies_texts,
            aspects,
            quotes,
        )

    @cached_property
    def _mention_detector(self) -> MentionDetector:
        return MentionDetector.load("cpu" if self.model is None else self.model.device)

    def _run_backend(
        self, backend: Backend, inputs: Sequence[Input], on_progress: ProgressCallback | None = None
    ) -> Outputs:
        return concatenate_outputs(
            iter_outputs(self.encode_inputs, backend, inputs, self.arguments.batch_size, on_progress)
        )

    def predict_aspects(
        self, inputs: Sequence[Mapping[str, str]], aspects: Sequence[Aspect]
    ) -> list[list[AspectPrediction]]:
        return predict_aspects(inputs, aspects, self._mention_detector, self.task, self.compute_outputs)

    def _predict_rows(
        self, inputs: Sequence[Mapping[str, str]], columns: PredictionColumns, on_progress: ProgressCallback
    ) -> list[Row]:
        if columns.threshold is not None:
            self.validate_bounds_apply(inputs[0])
        outputs = (
            self._run_backend(self.backend, inputs, None if columns.aspects else on_progress)
            if columns.classifies_texts
            else {}
        )
        aspect_predictions = []
        if columns.aspects:
            aspect_predictions = self.predict_aspects(inputs, columns.aspects)
            on_progress(len(inputs))
        return columns.build_rows([row["text"] for row in inputs], outputs, aspect_predictions)

    def validate_bounds_apply(self, inputs: Mapping[str, str]) -> None:
        if "aspect" in inputs and self.info.aspect_column is None:
            raise InvalidInputError("--max_error's bounds were fitted to whole texts, so omit it or --aspect_column.")

    def iter_predictions(
        self,
        rows: Iterable[tuple[Row, Mapping[str, str] | None]],
        columns: PredictionColumns,
        text_count: int | None = None,
    ) -> Iterator[tuple[Row, Row]]:
        """Each row with its prediction's cells, which are None for a row with no input. `text_count` adds a bar."""
        remaining = iter(rows)
        with create_progress_bar("predict" if text_count else None, text_count or 0) as bar:
            while buffer := list(islice(remaining, ASPECT_BUFFER_SIZE if columns.aspects else SORT_BUFFER_SIZE)):
                inputs = [row_input for _, row_input in buffer if row_input is not None]
                predictions = iter(self._predict_rows(inputs, columns, bar.update) if inputs else ())
                for row, row_input in buffer:
                    yield row, dict.fromkeys(columns.types) if row_input is None else next(predictions)

    def _read_inputs(
        self, data: DataSource, arguments: Mapping[str, Any], has_aspects: bool = False
    ) -> tuple[Table, list[dict[str, str] | None]]:
        (read_arguments,) = build_argument_groups(arguments, ReadArguments)
        table = open_table([data] if isinstance(data, str) and not is_data_path(data) else data, read_arguments)
        columns = InputColumns.from_table(table, self.info.resolve_input_columns(table, read_arguments, has_aspects))
        return table, [row_input for _, row_input in columns.iter_inputs(table)]

    def predict(
        self,
        data: DataSource,
        *,
        max_error: float | None = None,
        probabilities: bool = False,
        aspects: Aspects | None = None,
        quotes: bool = False,
        **arguments: Any,
    ) -> pd.DataFrame:
        """
        The columns that `sentiheads predict` adds, on the index of `data`.

        Args:
            max_error: Adds `needs_review`, so that the other rows have at most this error rate.
            probabilities: Adds a column `probability_CLASS` for each class.
            aspects: Names, or a dict of names and descriptions. Each adds `aspect_NAME` and `aspect_NAME_score`.
            quotes: Adds `aspect_NAME_quote`, the sentences that the aspect was judged on.
        """
        table, inputs = self._read_inputs(data, arguments, aspects is not None)
        columns = self.get_prediction_columns(table.columns, max_error, probabilities, parse_aspects(aspects), quotes)
        predictions = self.iter_predictions((({}, row) for row in inputs), columns, len(inputs) - inputs.count(None))
        index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
        return pd.DataFrame([cells for _, cells in predictions], index=index, columns=list(columns.types))

    def _compute_array(self, data: DataSource, arguments: Mapping[str, Any], output_name: str) -> Tensor:
        inputs = self._read_inputs(data, arguments)[1]
        texts = [row for row in inputs if row is not None]
        values = self.compute_outputs(
            texts or [{"text": "", "aspect": self.info.aspect_column}], "predict", output_name == EMBEDDINGS
        )[output_name]
        array = torch.full((len(inputs), values.shape[1]), torch.nan)
        array[[index for index, row in enumerate(inputs) if row is not None]] = values[: len(texts)]
        return array

    def predict_proba(self, data: DataSource, **arguments: object) -> NDArray[np.float32]:
        """The probabilities, as [rows, classes] in the order of `classes`. A row with no text has NaN."""
        return self.task.compute_probabilities(self._compute_array(data, arguments, "logits")).numpy()

    def encode(self, data: DataSource, **arguments: object) -> NDArray[np.float32]:
        """The embeddings, as [rows, features]: what the output layer reads. A row with no text has NaN."""
        return self._compute_array(data, arguments, EMBEDDINGS).numpy()

    def evaluate(
        self, data: DataSource, *, max_error: float | None = None, emotions: bool = False, **arguments: Any
    ) -> Metrics:
        """
        The metrics of `sentiheads evaluate` on the new rows. Those on rows that it trained on are under `trained_rows`.

        Args:
            max_error: Adds the coverage and the error rate under abstention.
            emotions: Whether the labels are emotions.
        """
        read_arguments, label_arguments = build_argument_groups(arguments, ReadArguments, LabelArguments)
        return self.score_rows(
            EvaluationSet.read(self.info, data, read_arguments, label_arguments, emotions), max_error
        )

    def score_rows(self, rows: EvaluationSet, max_error: float | None = None) -> Metrics:
        if max_error is not None and (rows.task.output_name != "logits" or rows.merges_classes):
            raise InvalidInputError(
                "--max_error applies only to the model's own classes, not to emotions or merged classes."
            )
        threshold = None if max_error is None else self.select_threshold(max_error)
        inputs = [row.inputs for row in rows.new_rows + rows.trained_rows]
        if threshold is not None:
            self.validate_bounds_apply(inputs[0])
        outputs = self.compute_outputs(inputs, "evaluate")
        return rows.compute_metrics(outputs, max_error, threshold)

    def _write_model_files(self, directory: Path) -> None:
        source = Path(self.info.name)
        if self.model is None:
            names = list_model_files(source)
        else:
            self.model.save_pretrained(directory)
            self.tokenizer.save_pretrained(directory)
            names = [name for name in DOCUMENT_FILES if (source / name).is_file()]
        for name in names:
            shutil.copyfile(source / name, directory / name)

    def save_pretrained(self, path: str | os.PathLike[str]) -> None:
        """Saves the model with its card, its metrics and its private training record, replacing any model at `path`."""
        directory, record_path = Path(path).expanduser(), Path(self.info.name, RECORD_PATH)
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory, prefix=".", suffix=".partial") as name:
            self._write_model_files(staging_directory := Path(name))
            saved_names = [file.name for file in staging_directory.iterdir()]
            move_model(staging_directory, directory)
        for stale_name in find_stale_files([file.name for file in directory.iterdir()], saved_names):
            (directory / stale_name).unlink()
        if record_path.is_file():
            create_private_directory(directory)
            with open_atomic(directory / RECORD_PATH) as file:
                file.write(record_path.read_bytes())

    def push_to_hub(
        self, repo_id: str, *, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> str:
        """Uploads the model in one commit, without its training record. Returns the repository's full name."""
        with TemporaryDirectory() as name:
            self._write_model_files(directory := Path(name))
            names = [path.name for path in directory.iterdir() if path.is_file()]
            return upload_model(directory, names, UploadTarget(repo_id, not private, token, revision))
