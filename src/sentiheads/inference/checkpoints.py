"""Reads and validates what a model's directory or Hub repository holds, without loading its weights."""

import json
import logging
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from huggingface_hub import snapshot_download
from safetensors import safe_open
from transformers import AutoConfig, PreTrainedConfig
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import cached_file

from .. import auto_classes as auto_classes
from ..arguments import LabelArguments, ReadArguments
from ..configuration.configuration_base import SentiheadsConfig
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..data.columns import ASPECT_COLUMN, DOMAIN_COLUMN
from ..data.labels import LabelCodes
from ..data.table import Table
from ..data.training_record import TrainingRecord
from ..pretrained.adapters import SentimentAdapter, find_adapter
from ..pretrained.builtin import resolve_builtin_model
from ..tokenization.preprocessing import DOMAIN, TEXT, has_domain_placeholder
from ..tokenization.tokenization_instruction import NO_ASPECT_TEMPLATE_MESSAGE, InstructionTokenizer

EXPORT_RECORD_FILE = "export.json"

_JSON_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", EXPORT_RECORD_FILE)

logger = logging.getLogger(__name__)


def validate_files(paths: Iterable[Path], advice: str) -> None:
    """Names a truncated or damaged file. The libraries that load them report only an offset."""
    for path in paths:
        with wrap_library_errors(f"{path} is damaged. {advice} The cause"):
            if path.suffix == ".safetensors":
                safe_open(path, "pt")
            elif path.suffix in (".pt", ".pth"):
                zipfile.ZipFile(path).close()
            elif path.name == "tokenizer.json":  # too large to parse twice
                if not path.read_bytes().rstrip().endswith(b"}"):
                    raise EOFError("it is truncated")
            elif path.suffix == ".json" and not isinstance(json.loads(path.read_bytes()), dict):
                raise TypeError("it holds no JSON object")


def read_config(name: str, trust_remote_code: bool = False) -> PreTrainedConfig:
    if (directory := Path(name)).is_dir():
        if not (directory / "config.json").exists():
            raise InvalidInputError(f"{name} holds no finished model: it has no config.json.")
        paths = [
            path for path in sorted(directory.iterdir()) if path.name in _JSON_FILES or path.suffix == ".safetensors"
        ]
        validate_files(paths, "Copy or download the model again.")
    else:
        try:
            PreTrainedConfig.get_config_dict(name)
        except (OSError, ValueError) as error:
            raise InvalidInputError(
                f"Cannot open the model {name!r}: it is not a local directory, and the Hub has no such model or cannot "
                "be reached. Check the name, the network and, for a private model, your login."
            ) from error
    with wrap_library_errors(f"Cannot load the config of {name}"):
        return AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)


def get_display_name(model: str | os.PathLike[str]) -> str:
    """Of a local directory only the last part, so that no path is shown to others."""
    return Path(model).resolve().name if Path(model).is_dir() else os.fspath(model)


def is_export(name: str) -> bool:
    if Path(name).is_dir():
        return Path(name, EXPORT_RECORD_FILE).is_file()
    with suppress(OSError, ValueError):
        return cached_file(name, EXPORT_RECORD_FILE, _raise_exceptions_for_missing_entries=False) is not None
    return False


@dataclass(frozen=True)
class ModelInfo:
    name: str  # a local directory, or a Hub id
    config: PreTrainedConfig
    tokenizer_config: dict[str, Any]
    is_export: bool

    @classmethod
    def load(cls, model: str | os.PathLike[str], trust_remote_code: bool = False) -> Self:
        name = resolve_builtin_model(os.fspath(model))
        if (path := Path(name).expanduser()).is_dir():
            name = str(path)
        config, has_graph = read_config(name, trust_remote_code), is_export(name)
        if has_graph and not path.is_dir():  # the runtimes read local files
            name = str(snapshot_download(name))
        return cls(name, config, get_tokenizer_config(name), has_graph)

    @property
    def has_instruction_tokenizer(self) -> bool:
        return self.tokenizer_config.get("tokenizer_class") == InstructionTokenizer.__name__

    @property
    def is_sentiheads_model(self) -> bool:
        return self.has_instruction_tokenizer or isinstance(self.config, SentiheadsConfig)

    @property
    def label_codes(self) -> LabelCodes:
        return dict(getattr(self.config, "label_codes", None) or ())

    @property
    def aspect_column(self) -> str | None:
        """That of the training rows, if the model was trained on aspects."""
        return self.tokenizer_config.get("aspect_column")

    @cached_property
    def training_record(self) -> TrainingRecord:
        """Empty for another publisher's model, which has not trained on the user's rows."""
        return TrainingRecord.load(self.name) if self.is_sentiheads_model else TrainingRecord()

    @cached_property
    def sentiment_adapter(self) -> SentimentAdapter | None:
        return find_adapter(self.name, self.config)

    @property
    def is_stock_classifier(self) -> bool:
        names = self.config.architectures or ()
        return not isinstance(self.config, SentiheadsConfig) and any(
            name.endswith("ForSequenceClassification") for name in names
        )

    def validate_not_exported(self, purpose: str) -> None:
        if self.is_export:
            raise InvalidInputError(f"{self.name} is an export, which cannot be {purpose}. Name its source checkpoint.")

    def validate_sentiheads_checkpoint(self, purpose: str) -> None:
        self.validate_not_exported(purpose)
        if not self.has_instruction_tokenizer:
            raise InvalidInputError(
                f"Only models that sentiheads trained can be {purpose}, and {self.name} is not one."
            )

    @property
    def supports_aspects(self) -> bool:
        return bool(self.tokenizer_config.get("aspect_template"))

    def validate_supports_aspects(self) -> None:
        if not self.supports_aspects:
            raise InvalidInputError(NO_ASPECT_TEMPLATE_MESSAGE)

    def resolve_input_columns(self, table: Table, arguments: ReadArguments, has_aspects: bool = False) -> ReadArguments:
        """For prediction. With `has_aspects`, the caller names the aspects, and no column does."""
        arguments = self.resolve_domain_column(table, arguments)
        if has_aspects and arguments.aspect_column:
            raise InvalidInputError("Give either --aspects or --aspect_column, not both.")
        if has_aspects or arguments.aspect_column:
            self.validate_supports_aspects()
            return arguments
        if self.aspect_column is None:
            return arguments
        for name in (self.aspect_column, ASPECT_COLUMN.name):
            if ASPECT_COLUMN.match_columns(table.columns, name):
                return replace(arguments, aspect_column=name)
        raise InvalidInputError(
            f"The model was trained on aspects, and {table.source} has no column {self.aspect_column!r}. Name the "
            "column with --aspect_column or, to predict, the aspects with --aspects."
        )

    def resolve_label_separator(self, arguments: LabelArguments) -> LabelArguments:
        """For a multi-label model: by default, that of its training rows."""
        separator = arguments.label_separator or getattr(self.config, "label_separator", None)
        return replace(arguments, label_separator=separator)

    def resolve_domain_column(
        self, table: Table, arguments: ReadArguments, template: str | None = None
    ) -> ReadArguments:
        """A model that trained with a domain for each row gets one here too, by default from the same column."""
        template = template or self.tokenizer_config.get("template", TEXT)
        saved_column = self.tokenizer_config.get("domain_column")
        if not has_domain_placeholder(template):
            if arguments.domain_column is not None:
                raise InvalidInputError(f"--domain_column needs a template with {DOMAIN}, and {template!r} has none.")
            return arguments
        if arguments.domain_column is not None or saved_column is None:
            return arguments
        if not DOMAIN_COLUMN.match_columns(table.columns, saved_column):
            logger.warning(
                f"{table.source} lacks {saved_column!r}, the domain column of training. Its rows get the saved domain."
            )
            return arguments
        return replace(arguments, domain_column=saved_column)
