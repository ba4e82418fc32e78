"""The settings of a training run, from flags, presets, YAML files, studies or keyword arguments."""

import argparse
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, make_dataclass
from enum import Enum
from functools import cache, reduce
from importlib.resources import files
from pathlib import Path
from typing import Any, Self, cast

from transformers import HfArgumentParser, PreTrainedConfig, TrainingArguments
from transformers.hf_argparser import string_to_bool

from ..arguments import (
    DEFAULT_OUTPUT_DIR,
    TRAINING_GROUPS,
    AugmentArguments,
    DataArguments,
    FlagParser,
    LabelArguments,
    ModelArguments,
    OutputArguments,
    ReadArguments,
    add_flags,
    add_training_flags,
    define_flag,
    parse_bool,
)
from ..auto_classes import MODEL_CLASSES
from ..configuration.errors import InvalidInputError
from ..hub import UploadTarget
from ..pretrained.builtin import BUILTIN_PREFIX, load_builtin_adapter
from ..utils import suggest_name
from .yaml_files import read_yaml

Settings = dict[str, Any]  # parsed values by name. None resets a setting to its default

PRESETS = {path.stem: path for path in sorted(Path(str(files("sentiheads.recipes")), "presets").rglob("*.yaml"))}
DATA_SETTINGS = ("dataset", "train_file", "validation_file", "test_file", "emotion_file")

_INTERNAL_CONFIG_FIELDS = {
    *("backbone_config", "format_version", "slot_token_id", "calibration", "emotion_names", "num_emotions"),
    *(setting.name for setting in fields(PreTrainedConfig)),
}
# Each of these two replaces the other, as both set the rows in an update.
_EXCLUSIVE_SETTINGS = {
    "gradient_accumulation_steps": "global_batch_size",
    "global_batch_size": "gradient_accumulation_steps",
}


def get_config_fields(method: str) -> dict[str, Any]:
    """The fields of a method's config that are also settings, with their types."""
    if method == "plain":
        return {"num_frozen_layers": int, "freeze_embeddings": bool}
    config_class: Any = MODEL_CLASSES[method].config_class
    return {
        setting.name: setting.type for setting in fields(config_class) if setting.name not in _INTERNAL_CONFIG_FIELDS
    }


_ALL_CONFIG_FIELDS = get_config_fields("cisea_mrfe") | get_config_fields("adaptive_scl")


class _TrainingParser(FlagParser, HfArgumentParser):
    pass


@cache
def get_training_parser() -> FlagParser:
    parser = _TrainingParser([cast(Any, TrainingArguments)], prog="sentiheads train", allow_abbrev=False)
    add_training_flags(parser, PRESETS)
    config_flags = [
        (name, annotation, define_flag("See docs/methods.md.")) for name, annotation in _ALL_CONFIG_FIELDS.items()
    ]
    add_flags(parser, make_dataclass("ConfigArguments", config_flags, namespace={"__doc__": "Model configs"}), True)
    for action in list(parser._actions):
        action.default = argparse.SUPPRESS
        parser._option_string_actions.setdefault(f"--{action.dest.replace('_', '-')}", action)
        if action.type in (string_to_bool, parse_bool):
            action.type, action.nargs, action.const = parse_bool, "?", True
            if f"--no_{action.dest}" not in parser._option_string_actions:
                parser.add_argument(
                    f"--no_{action.dest}",
                    dest=action.dest,
                    action="store_false",
                    default=argparse.SUPPRESS,
                    help=argparse.SUPPRESS,
                )
    return parser


def _parse_json_scalars(value: object) -> object:
    if isinstance(value, dict):
        return {key: _parse_json_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_parse_json_scalars, value))
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower())
    return value


def _parse_item(action: argparse.Action, item: object) -> object:
    if item is None or isinstance(item, list | tuple):
        raise InvalidInputError(f"--{action.dest} cannot hold {item!r}. Put quotes around a value that is text.")
    text = (
        json.dumps(_parse_json_scalars(item))
        if isinstance(item, dict)
        else str(item.value if isinstance(item, Enum) else item)
    )
    try:
        value = get_training_parser()._get_value(action, text)
        get_training_parser()._check_value(action, value)
    except argparse.ArgumentError as error:
        raise InvalidInputError(str(error)) from None
    return value


def _parse_mapping(values: Mapping[str, Any]) -> Settings:
    """Converts each value with its flag's type, so that no text is ever parsed as another flag."""
    actions, settings = get_training_parser()._option_string_actions, Settings()
    for name, value in values.items():
        if (action := actions.get(f"--{name}")) is None or action.nargs == 0:
            names = (flag[2:] for flag, action in actions.items() if action.nargs != 0 and "-" not in flag[2:])
            raise InvalidInputError(f"There is no setting --{name}.{suggest_name(str(name), names)}")
        if value is None or (name in DATA_SETTINGS and not isinstance(value, str | int | os.PathLike)):
            settings[action.dest] = value
        elif action.nargs == "+" or action.dest == "config":
            items = value if isinstance(value, Iterable) and not isinstance(value, str | dict) else [value]
            settings[action.dest] = [_parse_item(action, item) for item in items]
        else:
            settings[action.dest] = _parse_item(
                action, value[0] if isinstance(value, list) and len(value) == 1 else value
            )
    return settings


def remove_nulls(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if value is not None}


def _merge_settings(earlier: Settings, later: Settings) -> Settings:
    replaced = {_EXCLUSIVE_SETTINGS.get(name) for name in remove_nulls(later)}
    return {name: value for name, value in earlier.items() if name not in replaced} | later


def _read_settings_files(paths: Iterable[Path]) -> Settings:
    return reduce(_merge_settings, (resolve_mapping(read_yaml(path), path) for path in paths), {})


def resolve_mapping(values: Mapping[str, Any], source: object) -> Settings:
    """The settings of a YAML mapping, with its presets expanded."""
    try:
        settings = _parse_mapping(values)
    except InvalidInputError as error:
        raise InvalidInputError(f"{source}: {error}") from None
    if settings.pop("config", None):
        raise InvalidInputError(f"{source}: a YAML file can name presets, but not another file. Give --config twice.")
    return _merge_settings(_read_settings_files(PRESETS[name] for name in settings.pop("preset", None) or []), settings)


def get_unsupported_settings(method: str | None) -> set[str]:
    return _ALL_CONFIG_FIELDS.keys() - get_config_fields(method).keys() if method else set()


def override_settings(earlier: Settings, later: Settings) -> Settings:
    # A preset can then serve another method as well, such as its paper's baseline.
    unsupported = get_unsupported_settings(later.get("method"))
    return _merge_settings({name: value for name, value in earlier.items() if name not in unsupported}, later)


@dataclass(frozen=True)
class TrainingConfig:
    data: DataArguments
    read_arguments: ReadArguments
    labels: LabelArguments
    model: ModelArguments
    augmentation: AugmentArguments
    output: OutputArguments
    model_config: Settings  # the fields of the model's config that were given
    training: Settings  # the `TrainingArguments` that were given
    hub: Settings  # those of them that concern uploading, which `Trainer` never sees
    output_dir: str
    is_backbone_named: bool

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """The one constructor. `settings` are parsed values, and may name presets and YAML files."""
        settings = dict(settings)
        paths = [
            *(PRESETS[name] for name in settings.pop("preset", None) or ()),
            *map(Path, settings.pop("config", None) or ()),
        ]
        remaining = remove_nulls(override_settings(_read_settings_files(paths), settings))

        is_backbone_named = "backbone" in remaining
        if is_backbone_named and remaining["backbone"].startswith(BUILTIN_PREFIX):
            if not remaining.setdefault("use_sentiment_adapter", True):
                raise InvalidInputError(
                    "A built-in --backbone is the sentiment adapter, so omit --use_sentiment_adapter."
                )
            remaining["backbone"] = load_builtin_adapter(remaining["backbone"]).config.backbone

        def pop_settings(names: Iterable[str]) -> Settings:
            return {name: remaining.pop(name) for name in list(names) if name in remaining}

        groups: list[Any] = [
            group(**pop_settings(setting.name for setting in fields(group))) for group in TRAINING_GROUPS
        ]
        model_config = pop_settings(_ALL_CONFIG_FIELDS)
        hub = pop_settings(name for name in remaining if name == "push_to_hub" or name.startswith("hub_"))
        output_dir = remaining.pop("output_dir", DEFAULT_OUTPUT_DIR)
        data, read_arguments, labels, model, augmentation, output = groups
        return cls(
            data,
            read_arguments,
            labels,
            model,
            augmentation,
            output,
            model_config,
            remaining,
            hub,
            output_dir,
            is_backbone_named,
        )

    @classmethod
    def from_flags(cls, argv: Sequence[str]) -> Self:
        return cls.from_settings(vars(get_training_parser().parse_args(argv)))

    @classmethod
    def from_keywords(cls, **values: object) -> Self:
        return cls.from_settings(_parse_mapping(values))

    @property
    def seed(self) -> int:
        return self.training.get("seed", 42)

    @property
    def data_seed(self) -> int:
        return self.training.get("data_seed", self.seed)

    @property
    def requests_validation(self) -> bool:
        """Whether a setting needs validation rows during training."""
        names = {"eval_strategy", "eval_steps", "load_best_model_at_end"}
        return self.model.early_stopping_patience is not None or any(
            self.training.get(name) not in (None, False, "no") for name in names
        )

    @property
    def shows_progress(self) -> bool:
        return not self.training.get("disable_tqdm", False)

    @property
    def upload_target(self) -> UploadTarget | None:
        if not self.hub.get("push_to_hub"):
            return None
        if self.hub.get("hub_strategy", "end") != "end" or self.hub.get("hub_always_push"):
            raise InvalidInputError(
                "Training uploads once, at the end, so it takes no --hub_strategy or --hub_always_push."
            )
        if self.output.public and self.hub.get("hub_private_repo"):
            raise InvalidInputError("Give either --public or --hub_private_repo, not both.")
        return UploadTarget(
            self.hub.get("hub_model_id") or Path(self.output_dir).expanduser().resolve().name,
            public=self.output.public or self.hub.get("hub_private_repo") is False,
            token=self.hub.get("hub_token"),
            revision=self.hub.get("hub_revision"),
        )
