"""Loads, freezes and resizes the backbones and heads of our models and of stock classifiers."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

from ..configuration.backbones import BACKBONES, get_backbone_spec
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..tokenization.preprocessing import normalize_class_name
from .tasks import get_class_names

# For every `from_pretrained`. Otherwise a model on a GPU fetches compiled code from the Hub, or fails with no network.
NO_HUB_KERNELS: dict[str, Any] = {"use_kernels": False}


def set_attention_dropout(config: PreTrainedConfig, rate: float) -> None:
    if not 0 <= rate < 1:
        raise InvalidInputError(f"`attention_dropout` must be at least 0 and below 1, not {rate}.")
    if rate or config.model_type in BACKBONES:
        setattr(config, get_backbone_spec(config.model_type).attention_dropout, float(rate))


def get_encoder(model: Any) -> PreTrainedModel:
    """The stack of layers that reads the text, without any head or decoder."""
    return model.base_model.get_encoder() if model.config.is_encoder_decoder else model.base_model


def get_head_parameters(model: PreTrainedModel) -> list[nn.Parameter]:
    backbone = set(model.base_model.parameters())
    return [parameter for parameter in model.parameters() if parameter not in backbone]


def get_output_layer(model: PreTrainedModel) -> nn.Linear:
    """The layer that turns a text's representation into logits, in our models and the stock ones."""
    backbone = set(model.base_model.modules())
    return [module for module in model.modules() if isinstance(module, nn.Linear) and module not in backbone][-1]


def get_output_layers(model: Any) -> list[nn.Linear]:
    return model.get_output_layers() if hasattr(model, "get_output_layers") else [get_output_layer(model)]


def _get_pooler_options(config: PreTrainedConfig) -> dict[str, object]:
    return {"add_pooling_layer": False} if get_backbone_spec(config.model_type).has_pooler else {}


def build_encoder(config: PreTrainedConfig) -> PreTrainedModel:
    return get_encoder(AutoModel.from_config(config, **_get_pooler_options(config)))


def load_weights(model_class: Any, name: str | os.PathLike[str], **options: object) -> tuple[Any, list[str]]:
    """The model, by default in float32, and the names of the weights that its files lack."""
    with wrap_library_errors(f"Cannot load the weights of {name}"):
        model, report = model_class.from_pretrained(
            name,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, with the tensor's name
            **{"dtype": torch.float32, **NO_HUB_KERNELS, **options},
        )
    if report["mismatched_keys"]:
        key, saved_shape, expected_shape = min(report["mismatched_keys"])
        raise InvalidInputError(
            f"The weights of {name} do not match its config.json: {key} has shape {tuple(saved_shape)}, "
            f"and the config implies {tuple(expected_shape)}."
        )
    return model, sorted(report["missing_keys"])


def validate_no_missing_weights(name: str | os.PathLike[str], missing_keys: list[str]) -> None:
    if missing_keys:
        raise InvalidInputError(
            f"{name} has no weights for {len(missing_keys)} tensors, such as {missing_keys[0]}, so they would be "
            "random. Check that its weights file is complete, and is of the architecture that its config.json names."
        )


def select_missing_keys(model: nn.Module, submodule: nn.Module, missing_keys: list[str]) -> list[str]:
    """The `missing_keys` of `model` that are inside `submodule`. A pooler is no part of the encoder's output."""
    tensors = {id(tensor) for tensor in submodule.state_dict(keep_vars=True).values()}
    state = model.state_dict(keep_vars=True)
    return [key for key in missing_keys if id(state.get(key)) in tensors and "pooler" not in key.split(".")]


def load_encoder(backbone: str | os.PathLike[str], config: PreTrainedConfig) -> PreTrainedModel:
    model, missing_keys = load_weights(AutoModel, backbone, config=config, **_get_pooler_options(config))
    validate_no_missing_weights(backbone, select_missing_keys(model, get_encoder(model), missing_keys))
    return get_encoder(model)


def freeze_lowest_layers(encoder: PreTrainedModel, num_layers: int, freeze_embeddings: bool) -> None:
    if encoder.config.model_type not in BACKBONES and not num_layers:
        encoder.get_input_embeddings().requires_grad_(not freeze_embeddings)
        return
    spec = get_backbone_spec(encoder.config.model_type)
    # Trained embeddings would pull gradients through every frozen layer.
    if freeze_embeddings or num_layers:
        for path in spec.embeddings:
            encoder.get_submodule(path).requires_grad_(False)
    for index in range(num_layers):
        encoder.get_submodule(f"{spec.layers}.{index}").requires_grad_(False)


def match_classes(old: Sequence[str], new: Sequence[str]) -> list[int | None]:
    """For each new class, the index of the old one with its name, or None."""
    known = {normalize_class_name(name): index for index, name in enumerate(old)}
    return [known.get(normalize_class_name(name)) for name in new]


@torch.no_grad()
def change_classes(config: PreTrainedConfig, layers: Sequence[nn.Linear], classes: Sequence[str]) -> None:
    """Rebuilds the layers that have one output for each class. A class whose name is known keeps its weights."""
    origins = match_classes(get_class_names(config), classes)
    for layer in layers:
        layer.out_features = len(classes)
        for name, old in list(layer.named_parameters()):
            # A new class starts as the average one, so that it is neither favoured nor out of reach.
            rows = [
                old.mean(dim=0) + 0.02 * torch.randn_like(old[0]) if origin is None else old[origin]
                for origin in origins
            ]
            setattr(layer, name, nn.Parameter(torch.stack(rows)))
    if list(classes) != get_class_names(config):
        vars(config).pop("class_values", None)
    config.id2label = dict(enumerate(classes))
    config.label2id = {name: index for index, name in enumerate(classes)}


def get_head_names(model: Any) -> list[str]:
    """The modules outside the backbone that have weights. PEFT cannot wrap a list, so its members are named."""
    names = []
    for name, module in model.named_children():
        if isinstance(module, nn.ModuleList):
            names += [f"{name}.{index}" for index in range(len(module))]
        elif module is not model.base_model and any(True for _ in module.parameters()):
            names.append(name)
    return names


def add_heads_to_modules_to_save(model: nn.Module, adapter: Any) -> None:
    """Runs once PEFT has placed its adapters, and before its classifier class wraps the `modules_to_save`."""
    heads, listed = get_head_names(model), adapter.modules_to_save or []
    if adapter.task_type != "SEQ_CLS":
        if not set(heads) <= set(listed):
            raise InvalidInputError('Give the adapter\'s config `task_type="SEQ_CLS"`, so that the heads train.')
        return
    # PEFT takes any layer named "score" for a classifier, and "all-linear" puts adapters inside our heads too.
    adapter.modules_to_save = [name for name in dict.fromkeys([*listed, *heads]) if name != "score"]
    for head in map(model.get_submodule, heads):
        for path, layer in reversed(list(head.named_modules())[1:]):
            for inner in {"base_layer", "original_module"} & dict(layer.named_children()).keys():
                head.set_submodule(path, layer.get_submodule(inner))
