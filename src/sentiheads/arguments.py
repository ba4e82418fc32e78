"""The argument groups of the commands and the Python API. This module imports no slow library."""

import argparse
import inspect
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

from .configuration.errors import InvalidInputError
from .utils import suggest_name

KINDS = ("fill", "formal", "informal", "rationale")
Period = Literal["day", "week", "month", "quarter", "year"]
DateOrder = Literal["dmy", "mdy", "ymd"]

DEFAULT_OUTPUT_DIR = "sentiheads-model"
API_KEY_VARIABLE = "SENTIHEADS_API_KEY"
STUDENT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "off", "0"], False
)


def define_flag(description: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": description})


def parse_bool(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return _BOOLEANS[text.lower()]


def get_flag_type(annotation: Any) -> Any:
    """The type that a flag is parsed as: the first of a union, so `int` for `int | None`."""
    return get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation


def add_flags(parser: argparse.ArgumentParser, group: type, booleans_take_values: bool = False) -> None:
    """Adds a flag for each field. The parsed namespace has only the flags that were given."""
    section = parser.add_argument_group(inspect.getdoc(group))
    for setting in fields(group):
        if "help" not in setting.metadata:
            continue
        flag_type, options = get_flag_type(setting.type), dict[str, Any]()
        if flag_type is bool:
            options = (
                {"type": parse_bool, "nargs": "?", "const": True, "metavar": "BOOL"}
                if booleans_take_values
                else {"action": "store_true"}
            )
        elif get_origin(flag_type) is Literal:
            options = {"choices": get_args(flag_type)}
        elif get_origin(flag_type) is list:
            options = {"type": get_args(flag_type)[0], "nargs": "+", "metavar": "X"}
        else:
            options = {"type": flag_type, "metavar": "N" if flag_type in (int, float) else "X"}
        default = (
            f" Default: {str(setting.default).lower() if flag_type is bool else setting.default}."
            if setting.default
            else ""
        )
        section.add_argument(
            f"--{setting.name}", default=argparse.SUPPRESS, help=setting.metadata["help"] + default, **options
        )


def build_argument_groups(values: Mapping[str, Any], *groups: type) -> list[Any]:
    """An instance of each group, from the values that have its fields' names. Any other name is an error."""
    settings = {setting.name: setting for group in groups for setting in fields(group) if "help" in setting.metadata}
    converted = {}
    for name, value in values.items():
        if name not in settings:
            raise InvalidInputError(f"There is no argument {name!r}.{suggest_name(name, settings)}")
        if get_origin(get_flag_type(settings[name].type)) is list and value is not None:
            value = [
                str(item) for item in (value if isinstance(value, Iterable) and not isinstance(value, str) else [value])
            ]
        converted[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return [
        group(
            **{
                setting.name: converted[setting.name]
                for setting in fields(group)
                if converted.get(setting.name) is not None
            }
        )
        for group in groups
    ]


class FlagParser(argparse.ArgumentParser):
    """Raises a short error, with the nearest flag for a misspelled one, instead of printing the usage."""

    def error(self, message: str) -> NoReturn:
        raise InvalidInputError(message)

    def parse_known_args(self, *args: object, **kwargs: object) -> Any:
        namespace, unknown = super().parse_known_args(*args, **kwargs)
        if unknown:
            flags = (flag for flag in self._option_string_actions if "-" not in flag[2:])
            self.error(f"unrecognized argument {unknown[0]}.{suggest_name(unknown[0].split('=')[0], flags)}")
        return namespace, unknown


@dataclass(frozen=True)
class ReadArguments:
    """Reading files"""

    text_column: str | None = define_flag("The column of texts, where it is not obvious.")
    domain_column: str | None = define_flag("A column that gives each row its own domain, such as movie or hotel.")
    aspect_column: str | None = define_flag("A column that names the aspect to judge in each row, such as service.")
    column_names: list[str] | None = define_flag("Names for the columns of a file that has no header, in order.")
    encoding: str = define_flag("The encoding of a text file that is not UTF-8, such as cp1252 or utf-16.", "utf-8")
    sheet: str | None = define_flag("The sheet to read from a workbook that has several.")


@dataclass(frozen=True)
class LabelArguments:
    """Labels"""

    label_column: str | None = define_flag("The column of labels, where it is not obvious.")
    class_names: list[str] | None = define_flag(
        "Names for label codes, from the lowest code to the highest, or pairs such as negative=-1."
    )
    label_separator: str | None = define_flag("Separates several labels in a cell, such as the comma in billing,bug.")
    drop_classes: list[str] | None = define_flag("Skip the rows with these labels, as the file writes them.")
    fold_stars: bool = define_flag("Read 1-2 stars as negative and 4-5 as positive, and skip 3.", False)
    keep_neutral: bool = define_flag("With --fold_stars: read 3 stars as neutral.", False)

    def __post_init__(self) -> None:
        if self.keep_neutral and not self.fold_stars:
            raise InvalidInputError("--keep_neutral needs --fold_stars.")
        if self.label_separator == "":
            raise InvalidInputError("--label_separator is empty. Put quotes around one such as ';' or '|'.")


@dataclass(frozen=True)
class InferenceArguments:
    """Inference"""

    device: str | None = define_flag("Such as cpu or cuda:1. By default the GPU, if there is one.")
    dtype: str = define_flag("float32, bfloat16 or float16. By default bfloat16 where the hardware has it.", "auto")
    batch_size: int | None = define_flag("Rows in a batch. By default, it depends on the texts' length.")
    trust_remote_code: bool = define_flag("Run the code that comes with a model. Our own models do not need it.", False)

    def __post_init__(self) -> None:
        if self.dtype not in ("auto", "float32", "bfloat16", "float16"):
            raise InvalidInputError(f"--dtype must be float32, bfloat16 or float16, not {self.dtype!r}.")


@dataclass(frozen=True)
class AugmentArguments:
    """Augmentation"""

    augment_ratio: float = define_flag("New rows for each training row. Rare classes get them first.", 1.0)
    augment_kinds: list[str] | None = define_flag(f"Any of {', '.join(KINDS)}. By default fill alone, the fast one.")
    augment_top_k: int = define_flag("How many of T5's fills to try for each masked word.", 3)
    generator: str = define_flag("The T5 or FLAN-T5 that fills masked words.", "google-t5/t5-small")
    rewriter: str = define_flag("The instruction-tuned T5 that writes the other kinds.", "google/flan-t5-base")
    filter_model: str | None = define_flag("A classifier that confirms labels. By default, one is fitted to the rows.")
    augment_cache: str | None = define_flag("A directory for the work in progress, which later runs can share.")

    def __post_init__(self) -> None:
        if unknown := set(self.kinds) - set(KINDS):
            raise InvalidInputError(f"--augment_kinds takes {', '.join(KINDS)}, not {min(unknown)!r}.")
        if not 0 < self.augment_ratio <= 20:
            raise InvalidInputError(f"--augment_ratio must be above 0 and at most 20, not {self.augment_ratio}.")
        if not 1 <= self.augment_top_k <= 20:
            raise InvalidInputError(f"--augment_top_k must be between 1 and 20, not {self.augment_top_k}.")

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(self.augment_kinds or ["fill"]))


@dataclass(frozen=True)
class AugmentContext:
    """Context for T5, which in training is the run's own"""

    template: str | None = define_flag("The instruction, whose words in front of the text T5 reads too.")
    domain: str | None = define_flag("What the texts review, such as movie.")
    seed: int = define_flag("The same seed gives the same rows.", 42)


@dataclass(frozen=True)
class AugmentJob:
    options: AugmentArguments
    template: str | None
    domain: str | None
    seed: int


@dataclass(frozen=True)
class ExportArguments:
    """Export"""

    output_dir: str | None = define_flag("A new or empty directory.")
    format: str = define_flag(
        "openvino: int8, for a CPU with VNNI. onnx-int8: faster on a CPU with AVX2 alone. onnx: float32.", "openvino"
    )
    fast: bool = define_flag("Add a cascade: small distilled models classify the easy texts.", False)
    drop_emotions: bool = define_flag("Give no emotions. With --fast, fewer texts then need the full model.", False)
    calibration_file: str | None = define_flag("Texts like those that the export will read. They need no labels.")
    max_calibration_samples: int = define_flag("Use a seeded sample of at most this many of them.", 50_000)
    validation_file: str | None = define_flag(
        "Labelled rows that the model never trained on, for --max_error's bounds."
    )

    def __post_init__(self) -> None:
        if self.format not in ("onnx", "onnx-int8", "openvino"):
            raise InvalidInputError(f"--format must be onnx, onnx-int8 or openvino, not {self.format!r}.")
        if self.output_dir is None:
            raise InvalidInputError("Name a directory for the export with --output_dir.")
        if self.calibration_file is None and (self.fast or self.format != "onnx"):
            feature = "--fast" if self.fast else "int8"
            raise InvalidInputError(
                f"{feature} is fitted to your texts. Give some, labelled or not, with --calibration_file."
            )


@dataclass(frozen=True)
class DistillArguments:
    """Distillation"""

    output_dir: str | None = define_flag("A new or empty directory for the student.")
    backbone: str = define_flag("The student's pretrained encoder.", STUDENT_BACKBONE)
    max_train_samples: int = define_flag("Use a seeded sample of at most this many texts.", 50_000)
    num_train_epochs: int | None = define_flag("By default from 10 for a few texts to 1 for 16,000.")
    validation_file: str | None = define_flag(
        "Labelled rows that the teacher never trained on, to score both models and for --max_error's bounds."
    )
    seed: int = define_flag("For the sample, the variants, the initial weights and the batch order.", 42)

    def __post_init__(self) -> None:
        if self.output_dir is None:
            raise InvalidInputError("Name a directory for the student with --output_dir.")
        if self.num_train_epochs is not None and self.num_train_epochs < 1:
            raise InvalidInputError(f"--num_train_epochs must be at least 1, not {self.num_train_epochs}.")


def _validate_port(port: int) -> None:
    if not 0 <= port < 2**16:
        raise InvalidInputError(f"--port must be between 0 and 65535, not {port}.")


@dataclass(frozen=True)
class ServeArguments:
    """Server"""

    host: str = define_flag(f"Give 0.0.0.0 to serve other machines, with a key in {API_KEY_VARIABLE}.", "127.0.0.1")
    port: int = define_flag("The port to listen on.", 8000)
    max_payload_bytes: int = define_flag("A larger request gets status 413.", 2_000_000)
    max_request_texts: int = define_flag("A request with more gets 422. Each aspect of a text counts as one.", 256)
    max_queue_texts: int = define_flag("A request that would make more texts wait gets 429.", 512)

    def __post_init__(self) -> None:
        _validate_port(self.port)
        if min(self.max_payload_bytes, self.max_request_texts, self.max_queue_texts) < 1:
            raise InvalidInputError("--max_payload_bytes, --max_request_texts and --max_queue_texts must be above 0.")

    @property
    def request_text_limit(self) -> int:
        """A request that exceeds the queue could never be accepted."""
        return min(self.max_request_texts, self.max_queue_texts)


@dataclass(frozen=True)
class DemoArguments:
    """Demo"""

    host: str = define_flag("Give 0.0.0.0 to show the page to other machines. It has no login.", "127.0.0.1")
    port: int = define_flag("The port to listen on.", 7860)
    space_dir: str | None = define_flag("Serve nothing, and write the files of a Hub Space to this new directory.")

    def __post_init__(self) -> None:
        _validate_port(self.port)


@dataclass(frozen=True)
class SummaryArguments:
    """Summary"""

    group_by: list[str] | None = define_flag("Columns to break the shares down by, each on its own.")
    date_column: str | None = define_flag("A column of dates, for shares by period and the groups that got worse.")
    date_order: DateOrder | None = define_flag("How to read a date such as 03/04/2024, if no other row settles it.")
    period: Period = define_flag("The length of a period.", "month")
    prediction_column: str | None = define_flag("The column of predictions. By default prediction.")
    negative_classes: list[str] | None = define_flag("By default the negative sentiments, or one and two stars.")
    themes: int = define_flag("The most themes to list. With 0, the page quotes no text.", 10)
    label_column: str | None = define_flag("True labels of some rows, which correct the shares for the model's errors.")
    class_names: list[str] | None = define_flag("The classes of label codes, in order or as pairs such as negative=0.")
    model: str | None = define_flag("The model that predicted. Rows that it trained on then correct nothing.")

    def __post_init__(self) -> None:
        for name, choices in {"period": get_args(Period), "date_order": (*get_args(DateOrder), None)}.items():
            if getattr(self, name) not in choices:
                raise InvalidInputError(f"--{name} must be one of {', '.join(filter(None, choices))}.")
        if self.themes < 0:
            raise InvalidInputError(f"--themes must be at least 0, not {self.themes}.")
        if self.date_column is None and (self.date_order or self.period != "month"):
            raise InvalidInputError("--date_order and --period need --date_column.")


@dataclass(frozen=True)
class SuggestArguments:
    """Selection"""

    count: int = define_flag("How many rows to select.", 100)
    random_share: float = define_flag("The share of them that is random. Only those score and calibrate a model.", 0.25)
    label_column: str | None = define_flag("The column of labels, where it is not obvious, or a name for a new one.")
    labeled_files: list[str] | None = define_flag("Earlier outputs, filled in. Their texts are not selected again.")
    max_candidates: int = define_flag("Choose among a random sample of this many texts.", 5000)
    seed: int = define_flag("The same seed gives the same rows.", 42)

    def __post_init__(self) -> None:
        if self.count < 1:
            raise InvalidInputError(f"--count must be at least 1, not {self.count}.")
        if not 0 <= self.random_share <= 1:
            raise InvalidInputError(f"--random_share must be between 0 and 1, not {self.random_share}.")
        if self.max_candidates <= self.count:
            raise InvalidInputError(f"--max_candidates must be above --count, {self.count}, not {self.max_candidates}.")


@dataclass(frozen=True)
class AuditArguments:
    """Audit"""

    model: str | None = define_flag("Gives the features, and has not trained on the rows. By default a built-in one.")
    multi_label: bool | None = define_flag("A text has any number of labels. By default, if a row has several.")


@dataclass(frozen=True)
class CompareArguments:
    """Comparison"""

    max_regression: float | None = define_flag(
        "Exit with status 3 unless B is shown to lose at most this, such as 0.01."
    )
    metric: Literal["macro_f1", "accuracy"] = define_flag("The score that --max_regression is about.", "macro_f1")

    def __post_init__(self) -> None:
        if self.metric not in ("macro_f1", "accuracy"):
            raise InvalidInputError(f"--metric must be macro_f1 or accuracy, not {self.metric!r}.")
        if not 0 <= (self.max_regression or 0) < 1:
            raise InvalidInputError(
                f"--max_regression is a fraction, such as 0.01 for a point, not {self.max_regression}."
            )


@dataclass(frozen=True)
class StudyArguments:
    """Study"""

    data_dir: str | None = define_flag("The directory in which the grid's data files are. By default, the grid's own.")
    results: str | None = define_flag("The file of finished runs. By default results.jsonl, beside the grid.")
    output_dir: str = define_flag("The directory for tables, plots and unfinished runs.", "sentiheads-study")
    tables_only: bool = define_flag("Train nothing, and compare the runs that have finished.", False)


@dataclass(frozen=True)
class DataArguments:
    """Data and splits"""

    dataset: str | None = define_flag("A Hub data set, or a directory of files named train.*, validation.* and test.*.")
    dataset_config: str | None = define_flag("The configuration of a Hub data set that has several.")
    dataset_revision: str | None = define_flag("The branch, tag or commit of a Hub data set.")
    train_file: str | None = define_flag("A file of labelled texts. With no data given, a bundled sample is used.")
    validation_file: str | None = define_flag("Rows that select the model. By default, a tenth of the training file.")
    test_file: str | None = define_flag("Rows that only score the model. By default, a tenth of the training file.")
    labeled_files: list[str] | None = define_flag("More training rows, such as filled-in outputs of suggest.")
    max_train_samples: int | None = define_flag("Train on a seeded, stratified sample of this many rows.")
    max_eval_samples: int | None = define_flag("Validate and test on such samples of this many rows each.")
    cv_folds: int | None = define_flag(
        "Score by cross-validation, then train on all rows. By default 3 up to 300 rows, else 0, which holds rows out."
    )
    multi_label: bool | None = define_flag("Give a text any number of labels. By default, if a row has several.")
    ordered_classes: bool | None = define_flag("The classes are a scale. By default, if they are stars or sentiments.")
    repeat_rare_classes: bool = define_flag("Oversample minority classes.", True)
    augment: bool = define_flag("Add variants of the training rows, written by T5 and checked by a classifier.", False)
    emotion_file: str | None = define_flag(
        "A file, directory or Hub data set of texts with one emotion each, to learn too."
    )
    emotion_column: str | None = define_flag("Its column of emotions, where that is not obvious.")
    emotion_names: list[str] | None = define_flag(
        "Names for its numeric labels, from the lowest number to the highest."
    )
    max_emotion_samples: int | None = define_flag("Train on this many of its rows, with more of the rare emotions.")


@dataclass(frozen=True)
class ModelArguments:
    """Model"""

    method: Literal["cisea_mrfe", "adaptive_scl", "plain"] | None = define_flag(
        "By default cisea_mrfe, or the method of the checkpoint that --backbone names."
    )
    backbone: str = define_flag(
        "A Hub model, a directory, or one of our checkpoints. For texts that are not English, XLM-RoBERTa is chosen.",
        "distilbert/distilroberta-base",
    )
    use_sentiment_adapter: bool | None = define_flag(
        "Start from the pretrained adapter. By default, if the backbone has one and the labels are sentiments."
    )
    domain: str | None = define_flag("What the texts review, such as movie. It goes into the instruction.")
    template: str | None = define_flag(
        "An instruction's name, or your own: {text}, and optionally {domain}, {about}, {cues}, {aspect} and <mask>."
    )
    use_prefix: bool = define_flag("Keep the instruction's words in front of the text.", True)
    use_cues: bool = define_flag("Repeat the text's sentiment words in the instruction.", False)
    cue_words: list[str] | None = define_flag("The words to look for, in place of the English list.")
    max_length: int | None = define_flag("The most tokens in a row, instruction included. Default: 512.")
    attention_dropout: float = define_flag("Above 0, a CPU cannot use fused attention.", 0.0)
    head_learning_rate: float | None = define_flag(
        "The learning rate of the heads. By default 1e-3, or 1e-4 from the sentiment adapter."
    )
    early_stopping_patience: int | None = define_flag("Stop after this many validations without improvement.")
    global_batch_size: int | None = define_flag("Rows in one update, over all processes and accumulation steps.")
    lora: bool = define_flag(
        "Train low-rank adapters in place of the backbone's weights, and merge them at the end.", False
    )
    lora_rank: int = define_flag("The adapters' rank.", 8)
    lora_alpha: int = define_flag("The adapters are scaled by this over their rank.", 16)
    calibrate: bool = define_flag("Fit a temperature, and the error bounds for --max_error, on validation rows.", True)


@dataclass(frozen=True)
class OutputArguments:
    """Report and model card"""

    report: bool = define_flag("Write _private/report.html.", True)
    language: list[str] | None = define_flag(
        "The languages that the model covers, such as de, or multilingual. By default, those of its texts."
    )
    card_dataset: str | None = define_flag("For the model card: the Hub data set of which your files are a copy.")
    public: bool = define_flag("With --push_to_hub: create a public repository, or write to one that exists.", False)


@dataclass(frozen=True)
class CommonTrainingArguments:
    """Optimization and output (the most used of transformers' TrainingArguments)"""

    output_dir: str = define_flag("A new or empty directory for the model.", DEFAULT_OUTPUT_DIR)
    num_train_epochs: float | None = define_flag("By default from 20 for a few rows to 1 for 16,000.")
    learning_rate: float | None = define_flag("By default 3e-5, or 3e-4 with --lora.")
    per_device_train_batch_size: int | None = define_flag("By default 16, or 8 under 256 rows.")
    seed: int = define_flag("For the splits, the initial weights and the batch order.", 42)
    push_to_hub: bool = define_flag("Upload the finished model.", False)
    hub_model_id: str | None = define_flag("The repository. By default the name of --output_dir.")


TRAINING_GROUPS = (DataArguments, ReadArguments, LabelArguments, ModelArguments, AugmentArguments, OutputArguments)


def add_training_flags(parser: argparse.ArgumentParser, preset_names: Collection[str] | None = None) -> None:
    parser.usage = "%(prog)s [--train_file FILE] [--output_dir DIRECTORY] [flags]"
    parser.description = "Train a classifier. Later presets have priority, then the YAML file, then flags."
    parser.add_argument(
        "--help_all", action="store_true", help="Also list the model configs' and all TrainingArguments' flags."
    )
    parser.add_argument(
        "--preset",
        nargs="+",
        action="extend",
        choices=preset_names,
        metavar="NAME",
        help="Named groups of settings. See docs/presets.md.",
    )
    parser.add_argument(
        "--config", action="append", metavar="FILE", help="A YAML file whose keys are these flags' names."
    )
    for group in TRAINING_GROUPS:
        add_flags(parser, group, booleans_take_values=True)
