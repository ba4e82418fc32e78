"""The base class of both classifiers: the backbone, the loss, loading and saving."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput
from transformers.utils import can_return_tuple

from ..configuration.backbones import get_max_sequence_length
from ..configuration.configuration_base import MULTI_LABEL, SentiheadsConfig
from ..configuration.errors import InvalidInputError
from ..configuration.remote_code import RemoteCodeMixin, format_class_reference
from .calibration import calibrate_output, discard_stale_calibration
from .inference import encode_micro_batches, should_split_batch, validate_finite_outputs
from .layers import CustomInitMixin, gather_hidden_states, masked_mean, reorder_tokens
from .model_utils import (
    NO_HUB_KERNELS,
    add_heads_to_modules_to_save,
    build_encoder,
    change_classes,
    freeze_lowest_layers,
    get_head_parameters,
    load_encoder,
    load_weights,
    set_attention_dropout,
    validate_no_missing_weights,
)
from .pipeline_text_classification import LengthBatchedPipeline
from .tasks import (
    IGNORE_INDEX,
    ProjectionHead,
    Task,
    compute_supcon_loss,
    get_class_names,
    get_emotion_task,
    get_main_task,
)

_CONFIG_KEYWORDS = {"num_labels", "attn_implementation"}  # taken by every config, though not fields of it
_CLASS_SETTINGS = {"num_labels", "id2label", "label2id", "label_words"}
_TRAINING_SETTINGS = {
    "num_frozen_layers",
    "freeze_embeddings",
    "dropout",
    "supcon_temperature",
    "emotion_weight",
    "problem_type",
}
_OPTIONAL_OUTPUTS = ("output_hidden_states", "output_attentions")
_ARGUMENTS_WITHOUT_EFFECT = ("use_cache", "num_items_in_batch")  # passed by PEFT and `Trainer`


@dataclass
class ClassifierOutput(SequenceClassifierOutput):
    """The stock fields and, for a model with `emotion_names`, logits in the order of those names."""

    emotion_logits: Tensor | None = None  # [batch, emotions]: the mean over the text's tokens
    token_emotion_logits: Tensor | None = None  # [batch, tokens, emotions]


def restore_token_order(order: Tensor, encoded: BaseModelOutput, token_emotions: Tensor | None) -> dict[str, Any]:
    """The outputs that have a value for each token, with the padding back where the caller had it."""
    outputs: dict[str, Any] = {}
    inverse_order = order.argsort(dim=1)
    if token_emotions is not None:
        outputs["token_emotion_logits"] = reorder_tokens(token_emotions, inverse_order)
    if encoded.hidden_states is not None:
        outputs["hidden_states"] = tuple(reorder_tokens(layer, inverse_order) for layer in encoded.hidden_states)
    if encoded.attentions is not None:
        outputs["attentions"] = tuple(
            layer.take_along_dim(inverse_order[:, None, :, None], 2).take_along_dim(inverse_order[:, None, None, :], 3)
            for layer in encoded.attentions
        )
    return outputs


def _validate_extra_arguments(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        has_no_effect = (
            value is None or name in _ARGUMENTS_WITHOUT_EFFECT or (name == "token_type_ids" and not value.any())
        )
        if not has_no_effect and name not in _OPTIONAL_OUTPUTS:
            raise InvalidInputError(f"This model's `forward` does not support `{name}`. Omit it.")


class SentiheadsClassifier(RemoteCodeMixin, PreTrainedModel):
    config: SentiheadsConfig
    base_model_prefix = "backbone"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    accepts_loss_kwargs = False  # the loss is a mean, so `Trainer` has to divide it by the accumulation steps

    classifier: nn.Linear
    calibrated_checksums: list[int] | None = None  # of the weights, while an optimizer step may be pending

    def __init__(self, config: SentiheadsConfig, backbone: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        config.validate()  # `from_pretrained` applies its overrides unchecked
        self.backbone = build_encoder(config.backbone_config) if backbone is None else backbone
        config.backbone_config = self.backbone.config
        config.backbone_config.name_or_path = ""
        self.dropout = nn.Dropout(config.dropout)
        self.projection = ProjectionHead(config) if config.supcon_weight else None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "peft_config":  # PEFT's only notification that it has wrapped the model
            for adapter in value.values():
                add_heads_to_modules_to_save(self, adapter)
        super().__setattr__(name, value)

    @property
    def num_labels(self) -> int:
        return self.config.num_classes

    def post_init(self) -> None:
        super().post_init()
        self.freeze_backbone()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, CustomInitMixin):
            module.initialize_weights()
        else:
            super()._init_weights(module)

    def freeze_backbone(self) -> None:
        freeze_lowest_layers(self.backbone, self.config.num_frozen_layers or 0, self.config.freeze_embeddings)

    @classmethod
    def from_backbone(cls, backbone: str | os.PathLike[str], attention_dropout: float = 0.0, **settings: Any) -> Self:
        """
        A classifier to train. `settings` go to its config, such as `num_labels` or `id2label`.

        `backbone` is a pretrained model, or a checkpoint of this class, whose classes are then matched by name.
        Attention dropout is off by default, because on a CPU it rules out fused attention.
        """
        config_class: Any = cls.config_class
        if unknown := settings.keys() - inspect.signature(config_class).parameters.keys() - _CONFIG_KEYWORDS:
            raise TypeError(f"{config_class.__name__} has no setting named {', '.join(sorted(unknown))}.")
        if PreTrainedConfig.get_config_dict(backbone)[0].get("model_type") == config_class.model_type:
            return cls._load_checkpoint(backbone, attention_dropout, settings)
        backbone_config = AutoConfig.from_pretrained(backbone, trust_remote_code=False)
        set_attention_dropout(backbone_config, attention_dropout)
        return cls._load_backbone(backbone, config_class(backbone_config=backbone_config, **settings)).eval()

    @classmethod
    def _load_checkpoint(
        cls, checkpoint: str | os.PathLike[str], attention_dropout: float, settings: Mapping[str, object]
    ) -> Self:
        config_class: Any = cls.config_class
        config = config_class.from_pretrained(checkpoint)
        config.calibration = None
        set_attention_dropout(config.backbone_config, attention_dropout)
        for name in settings.keys() - _CLASS_SETTINGS - {"attn_implementation"}:
            if name not in _TRAINING_SETTINGS and settings[name] != getattr(config, name):
                raise InvalidInputError(
                    f"`{name}` is {getattr(config, name)} in {checkpoint}, and its layers depend on it."
                )
            setattr(config, name, settings[name])
        attention = settings.get("attn_implementation")
        model, missing_keys = load_weights(cls, checkpoint, config=config, attn_implementation=attention)
        validate_no_missing_weights(checkpoint, missing_keys)
        if classes := {name: settings[name] for name in settings.keys() & _CLASS_SETTINGS}:
            keeps_names = "id2label" not in classes and classes.get("num_labels") in (None, config.num_classes)
            model._change_classes(config_class(**classes | ({"id2label": config.id2label} if keeps_names else {})))
        return model

    def _change_classes(self, target_config: SentiheadsConfig) -> None:
        change_classes(self.config, self.get_output_layers(), get_class_names(target_config))

    @classmethod
    def _load_backbone(cls, backbone: str | os.PathLike[str], config: Any) -> Self:
        return cls(config, load_encoder(backbone, config.backbone_config))

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        loaded: Any = super().from_pretrained(*args, **NO_HUB_KERNELS | kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.freeze_backbone()  # loading makes every weight trainable
        for parameter in get_head_parameters(model):
            # Weights mapped from a file may be unaligned, and small products then round differently.
            parameter.data = parameter.data.clone()
        return loaded

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        discard_stale_calibration(self)
        reference = format_class_reference(self.get_remote_code_class())
        self.config.auto_map = {"AutoModel": reference, "AutoModelForSequenceClassification": reference}
        pipeline = {"impl": format_class_reference(LengthBatchedPipeline), "pt": ["AutoModelForSequenceClassification"]}
        self.config.custom_pipelines = {task: dict(pipeline) for task in ("text-classification", "sentiment-analysis")}
        if is_main_process:
            self._save_code(save_directory)
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        return self.backbone.resize_token_embeddings(*args, **kwargs)  # which records the size where loading reads it

    def new_parameters(self) -> list[nn.Parameter]:
        """The parameters that did not come pretrained with the backbone."""
        return get_head_parameters(self)

    def get_output_layers(self) -> list[nn.Linear]:
        """The layers that have one output for each class."""
        return [self.classifier]

    def encode(self, input_ids: Tensor, mask: Tensor, **options: Any) -> BaseModelOutput:
        """Runs the backbone on right-padded rows."""
        if self.config.backbone_spec.is_causal:
            options["use_cache"] = False
        if options.get("inputs_embeds") is None:
            options["input_ids"] = input_ids
        return self.backbone(attention_mask=mask, return_dict=True, **options)

    def _compress_outlier_features(self, states: Tensor) -> Tensor:
        """GPT-2's outlier features would dominate the new layers. asinh keeps small values, and maps 300 to 6."""
        return states.asinh() if self.config.backbone_spec.has_outlier_features else states

    def _compute_logits(self, states: Tensor, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each text's logits, and each token's logits for the named emotions, if there are any."""
        raise NotImplementedError

    def classify(self, states: Tensor, input_ids: Tensor, mask: Tensor) -> ClassifierOutput:
        """Runs the heads on the backbone's last hidden states. Like `encode`, it takes right-padded rows."""
        # The heads are a small part of the work, and the LSTM needs the precision.
        with torch.autocast(input_ids.device.type, enabled=False):
            logits, token_emotions = self._compute_logits(states.to(self.classifier.weight.dtype), input_ids, mask)
            return ClassifierOutput(
                logits=cast(Any, calibrate_output(self, logits)),
                emotion_logits=None if token_emotions is None else masked_mean(token_emotions, mask),
                token_emotion_logits=token_emotions,
            )

    def compute_loss(
        self,
        output: ClassifierOutput,
        states: Tensor,
        mask: Tensor,
        labels: Tensor | None,
        emotion_ids: Tensor | None = None,
        gather_rows: Callable[[Tensor], Tensor] = torch.as_tensor,
        smoothing: float = 0.0,
    ) -> Tensor:
        """The mean over the rows, of all processes, that have a target, plus in training mode the contrastive loss."""
        task_targets = [] if labels is None else [(get_main_task(self.config), labels)]
        if emotion_ids is not None:
            if (emotion_task := get_emotion_task(self.config)) is None:
                raise InvalidInputError("`emotion_ids` needs a CISEA-MRFE model that was built with `emotion_names`.")
            task_targets.append((emotion_task, emotion_ids))
        with torch.autocast(mask.device.type, enabled=False):
            row_losses = torch.stack(
                [
                    task.compute_row_losses(output[task.output_name], targets, smoothing)
                    for task, targets in task_targets
                ]
            ).sum(dim=0)
            has_target = torch.stack([task.has_target(targets) for task, targets in task_targets]).any(dim=0)
            loss = gather_rows(row_losses).sum() / gather_rows(has_target.long()).sum().clamp(min=1)
            if labels is None or self.projection is None or not self.training:
                return loss
            if self.config.problem_type != MULTI_LABEL:
                if labels.is_floating_point():
                    labels = labels.argmax(dim=-1).masked_fill(~Task.has_target(labels), IGNORE_INDEX)
                labels = labels.view(-1)
            states = states.to(self.classifier.weight.dtype)
            return loss + self._compute_contrastive_loss(states, mask, labels, gather_rows)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        gather_rows: Callable[[Tensor], Tensor] | None = None,
        emotion_ids: Tensor | None = None,
        smoothing: float = 0.0,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> ClassifierOutput:
        """
        With `labels` or `emotion_ids`, the loss is cross-entropy, plus in training mode the contrastive loss.

        Either is -100 for a row that lacks it, and `labels` may also be distributions. With
        `problem_type="multi_label_classification"`, `labels` has a 0 or a 1 for each class.

        `gather_rows` joins a tensor with those of the other processes, so that the loss is that of all their rows.
        `smoothing` is label smoothing: `Trainer` would take any argument with "label" in its name for a column of
        labels.

        `inputs_embeds` replaces the token embeddings. Other backbone arguments, such as `position_ids`, are rejected.
        """
        _validate_extra_arguments(kwargs)
        if input_ids is None:
            if inputs_embeds is None:
                raise InvalidInputError("`forward` needs `input_ids` or `inputs_embeds`.")
            input_ids = self._infer_input_ids(inputs_embeds)
        elif inputs_embeds is not None and inputs_embeds.shape[:2] != input_ids.shape:
            raise InvalidInputError(
                f"`inputs_embeds` has shape {tuple(inputs_embeds.shape)}, but `input_ids` has {tuple(input_ids.shape)}."
            )
        mask = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        self._validate_lengths(mask)
        # With all padding on the right, a token's position is the same in any batch, on every backbone.
        order = (~mask).int().argsort(dim=1, stable=True)
        input_ids, mask = input_ids.gather(1, order), mask.gather(1, order)
        options = {name: True for name in _OPTIONAL_OUTPUTS if kwargs.get(name) or getattr(self.config, name)}
        encoded: Any
        if inputs_embeds is not None:
            encoded = self.encode(input_ids, mask, inputs_embeds=reorder_tokens(inputs_embeds, order), **options)
        elif self.training and should_split_batch(input_ids) and not options:
            encoded = encode_micro_batches(self.encode, input_ids, mask)
        else:
            encoded = self.encode(input_ids, mask, **options)
        output = self.classify(encoded.last_hidden_state, input_ids, mask)
        if not self.training:
            validate_finite_outputs(output)
        loss: Any = None
        if labels is not None or emotion_ids is not None:
            gather_rows = gather_rows or torch.as_tensor
            loss = self.compute_loss(
                output, encoded.last_hidden_state, mask, labels, emotion_ids, gather_rows, smoothing
            )
        token_outputs = restore_token_order(order, encoded, output.token_emotion_logits)
        return ClassifierOutput(loss, output.logits, emotion_logits=output.emotion_logits, **token_outputs)

    def _infer_input_ids(self, inputs_embeds: Tensor) -> Tensor:
        """Placeholder ids, for heads that read only the hidden states."""
        return inputs_embeds.new_zeros(inputs_embeds.shape[:2], dtype=torch.long)

    def _validate_lengths(self, mask: Tensor) -> None:
        limit = get_max_sequence_length(self.config.backbone_config)
        if mask.shape[1] > limit:
            raise InvalidInputError(f"The input has {mask.shape[1]} tokens, and this backbone reads at most {limit}.")
        if not mask.any(dim=1).all():
            raise InvalidInputError(
                "A row has no tokens. The checkpoint's own tokenizer gives some even for an empty text."
            )

    def _compute_contrastive_loss(
        self, states: Tensor, mask: Tensor, labels: Tensor, gather_rows: Callable[[Tensor], Tensor]
    ) -> Tensor:
        assert self.projection is not None
        # In a causal model only the last token has seen the whole text.
        summary = (
            gather_hidden_states(states, mask.sum(dim=1) - 1) if self.config.backbone_spec.is_causal else states[:, 0]
        )
        projections = gather_rows(self.projection(self._compress_outlier_features(summary)))
        return self.config.supcon_weight * compute_supcon_loss(
            projections, gather_rows(labels), self.config.supcon_temperature
        )
