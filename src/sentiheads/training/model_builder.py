"""Builds the model and the tokenizer that a run starts from."""

import copy
import warnings
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel, set_seed
from transformers.pytorch_utils import Conv1D

from ..auto_classes import MODEL_CLASSES
from ..configuration.backbones import get_backbone_spec
from ..configuration.configuration_base import MULTI_LABEL, SINGLE_LABEL
from ..configuration.errors import InvalidInputError
from ..data.columns import split_name
from ..data.labels import assign_class_values, parse_leading_number
from ..data.languages import MULTILINGUAL
from ..inference.checkpoints import ModelInfo
from ..modeling.model_utils import (
    change_classes,
    freeze_lowest_layers,
    get_encoder,
    get_head_names,
    get_output_layer,
    load_weights,
    match_classes,
    select_missing_keys,
    set_attention_dropout,
    validate_no_missing_weights,
)
from ..modeling.tasks import get_class_names, get_main_task
from ..pretrained.adapters import SentimentAdapter
from ..tokenization.preprocessing import (
    ASPECT,
    DEFAULT_ASPECT_TEMPLATE,
    DEFAULT_TEMPLATE,
    DOMAIN,
    SLOT,
    TEXT,
    has_domain_placeholder,
    select_parts,
)
from ..tokenization.tokenization_instruction import InstructionTokenizer
from .adapter_initialization import find_applicable_adapter, initialize_from_adapter
from .config import TrainingConfig, get_config_fields
from .data_preparation import TrainingData
from .head_transfer import transfer_head
from .verbalizer import choose_label_words, initialize_label_priors, initialize_verbalizer


def add_adapters(model: PreTrainedModel, rank: int, alpha: int) -> Any:
    """Adds LoRA to the backbone's unfrozen layers. The heads train in full."""
    if rank < 1 or alpha < 1:
        raise InvalidInputError(f"--lora_rank and --lora_alpha must be at least 1, not {rank} and {alpha}.")
    targets = {
        name: module
        for name, module in model.base_model.named_modules(prefix=model.base_model_prefix)
        if isinstance(module, nn.Linear | Conv1D) and module.weight.requires_grad
    }
    if not targets:
        raise InvalidInputError(
            "--lora has nothing to adapt, because every layer is frozen. Lower --num_frozen_layers."
        )
    config = LoraConfig(
        task_type="SEQ_CLS",
        r=rank,
        lora_alpha=alpha,
        target_modules=list(targets),
        modules_to_save=get_head_names(model),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),  # GPT-2's layout
    )
    return get_peft_model(model, config)


def resolve_method(config: TrainingConfig, base: ModelInfo) -> tuple[str, bool]:
    """The method to train, and whether `base` is a checkpoint of that method."""
    base.validate_not_exported("trained")
    saved_method = next(
        (name for name, model in MODEL_CLASSES.items() if type(base.config) is model.config_class), None
    )
    saved_method = saved_method or ("plain" if base.has_instruction_tokenizer else None)
    method = config.model.method or saved_method or "cisea_mrfe"
    if saved_method in MODEL_CLASSES and method != saved_method:
        raise InvalidInputError(
            f"{base.name} was trained as {saved_method}, so training from it cannot use --method {method}."
        )
    if method not in ("plain", saved_method):
        get_backbone_spec(base.config.model_type)
    if unsupported := config.model_config.keys() - get_config_fields(method).keys():
        raise InvalidInputError(f"--{min(unsupported)} is not a setting of --method {method}.")
    if config.data.emotion_file is not None:
        has_channels = all(
            config.model_config.get(name, getattr(base.config, name, True)) for name in ("use_eece", "use_emotions")
        )
        if method != "cisea_mrfe" or not has_channels:
            raise InvalidInputError(
                "--emotion_file trains EECE's emotion channels, which only cisea_mrfe with EECE has."
            )
    return method, method == saved_method


def build_tokenizer(config: TrainingConfig, base: ModelInfo, data: TrainingData) -> InstructionTokenizer:
    arguments, (method, is_continued_training) = config.model, resolve_method(config, base)
    template, aspect_template, domain_column = arguments.template, None, data.domain_column
    if template is not None and (ASPECT in template) != (data.aspect_column is not None):
        raise InvalidInputError(f"--template must hold {ASPECT} if and only if --aspect_column is given.")
    if data.aspect_column is not None:
        template, aspect_template = None, template or base.tokenizer_config.get("aspect_template")
    default_template = None if is_continued_training else DEFAULT_TEMPLATE if method == "cisea_mrfe" else TEXT
    tokenizer = InstructionTokenizer.from_backbone(
        base.name,
        domain=arguments.domain,
        template=template or default_template,
        use_prefix=arguments.use_prefix,
        use_slot=config.model_config.get("use_slot", True),
        max_length=arguments.max_length,
        use_cues=arguments.use_cues,
        cue_words=arguments.cue_words,
        aspect_template=aspect_template,
    )
    if data.aspect_column is not None:
        has_prefix = has_domain_placeholder(tokenizer.template)
        tokenizer.aspect_template = aspect_template or select_parts(DEFAULT_ASPECT_TEMPLATE, has_prefix, use_slot=True)
        tokenizer.aspect_column = data.aspect_column
    if has_domain_placeholder(tokenizer.template):
        tokenizer.domain_column = domain_column or base.tokenizer_config.get("domain_column")
    elif domain_column is not None:
        raise InvalidInputError(
            f"--domain_column needs a --template with {DOMAIN}, and {tokenizer.template!r} has none."
        )
    return tokenizer


def _build_plain_model(
    config: TrainingConfig, base: ModelInfo, classes: list[str], pad_token_id: int
) -> PreTrainedModel:
    model_config: Any = copy.deepcopy(base.config)
    set_attention_dropout(model_config, config.model.attention_dropout)
    model_config.pad_token_id = pad_token_id
    frozen_layer_count = config.model_config.get("num_frozen_layers", 0)
    if frozen_layer_count and not 0 <= frozen_layer_count <= model_config.num_hidden_layers:
        raise InvalidInputError(
            f"--num_frozen_layers must be between 0 and {model_config.num_hidden_layers}, not {frozen_layer_count}."
        )
    if not base.is_stock_classifier:
        model_config.id2label = dict(enumerate(classes))
    model, missing_keys = load_weights(AutoModelForSequenceClassification, base.name, config=model_config)
    validate_no_missing_weights(
        base.name, select_missing_keys(model, model if base.is_sentiheads_model else model.base_model, missing_keys)
    )
    change_classes(model.config, [get_output_layer(model)], classes)
    vars(model.config).pop("calibration", None)
    model.num_labels = len(classes)
    freeze_lowest_layers(get_encoder(model), frozen_layer_count, config.model_config.get("freeze_embeddings", True))
    return model


def _build_custom_model(
    config: TrainingConfig,
    base: ModelInfo,
    data: TrainingData,
    tokenizer: InstructionTokenizer,
    adapter: SentimentAdapter | None,
) -> PreTrainedModel:
    (method, is_continued_training), settings = resolve_method(config, base), dict(config.model_config)
    origins = match_classes(get_class_names(base.config) if is_continued_training else [], data.classes)
    new_classes = [index for index, origin in enumerate(origins) if origin is None]
    may_be_scale = len(new_classes) == len(origins) and not data.is_multi_label
    words, infer_label_order = choose_label_words(data.classes, settings.get("label_words"), may_be_scale)
    if method == "cisea_mrfe":
        # Unsupervised channels drift, so lose their names. `fit` supervises those that began as the adapter's.
        if data.emotions or not hasattr(base.config, "sentiment_adapter"):
            settings["emotion_names"] = data.emotions and data.emotions.names
        if infer_label_order and (not is_continued_training or base.config.label_words):
            settings["label_words"] = words
    try:
        with warnings.catch_warnings():
            if infer_label_order:  # those words are not the user's
                warnings.filterwarnings("ignore", "`label_words` has no effect")
            model: Any = MODEL_CLASSES[method].from_backbone(
                base.name, config.model.attention_dropout, id2label=dict(enumerate(data.classes)), **settings
            )
    except StrictDataclassError as error:
        raise InvalidInputError(str(error.__cause__)) from error
    has_slot = method == "cisea_mrfe" and model.slot is not None
    for template in filter(None, [tokenizer.template, tokenizer.aspect_template]):
        if has_slot and SLOT not in template:
            raise InvalidInputError(f"The template {template!r} has no slot. Add {SLOT}, or give --use_slot false.")
    if adapter is not None:
        if not initialize_from_adapter(model, tokenizer, adapter, data.train, config):
            set_seed(config.seed)  # the run then equals one with --use_sentiment_adapter false
            return _build_custom_model(config, base, data, tokenizer, None)
        if has_slot and tokenizer.aspect_template is None:
            tokenizer.aspect_template = adapter.config.aspect_template
    elif has_slot and new_classes and not data.is_multi_label and model.config.label_words is not None:
        initialize_verbalizer(model, tokenizer, data.train, new_classes, infer_label_order, config.seed)
    return model


def list_model_languages(config: TrainingConfig, base: ModelInfo, data: TrainingData) -> list[str]:
    if config.output.language:
        return config.output.language
    if getattr(base.config, "backbone_config", base.config).model_type == "xlm-roberta":
        return [MULTILINGUAL]
    inherited = getattr(base.config, "languages", ()) if base.is_sentiheads_model else ()
    return sorted({*inherited, *data.languages})


def _resolve_class_values(config: TrainingConfig, model: PreTrainedModel, data: TrainingData) -> list[float]:
    """Empty for unordered classes. Names, the adapter or a checkpoint may already have given the values."""
    if config.data.ordered_classes is False or data.is_multi_label:
        return []
    if values := get_main_task(model.config).class_values:
        return list(values)
    has_rating_column = split_name(data.train_source.columns[1])[-1:] in (["rating"], ["stars"], ["star"])
    if config.data.ordered_classes or (has_rating_column and None not in map(parse_leading_number, data.classes)):
        if not config.labels.class_names and None in map(parse_leading_number, data.classes):
            raise InvalidInputError("--ordered_classes needs the classes in order, from the lowest, as --class_names.")
        return assign_class_values(data.classes, range(len(data.classes)))
    return []


def build_model(
    config: TrainingConfig, base: ModelInfo, data: TrainingData
) -> tuple[PreTrainedModel, InstructionTokenizer]:
    tokenizer = build_tokenizer(config, base, data)
    is_plain = resolve_method(config, base)[0] == "plain"
    if is_plain:
        model = _build_plain_model(config, base, data.classes, tokenizer.pad_token_id)
    else:
        adapter = find_applicable_adapter(config, base, len(data.classes), data.is_multi_label)
        model = _build_custom_model(config, base, data, tokenizer, adapter)
    # A plain model has already kept the weights of each class whose name is known.
    origins = match_classes(get_class_names(base.config), data.classes)
    model.config.problem_type = MULTI_LABEL if data.is_multi_label else SINGLE_LABEL
    if data.is_multi_label:
        keeps_head = base.config.problem_type == MULTI_LABEL and (is_plain or base.is_sentiheads_model)
        new_classes = [index for index, origin in enumerate(origins) if origin is None or not keeps_head]
        initialize_label_priors(model, tokenizer, data.train, new_classes, config.seed)
        model.config.label_separator = data.label_separator
    elif base.is_stock_classifier and not (is_plain and any(origin is not None for origin in origins)):
        transfer_head(model, tokenizer, base, data.train, config.seed)
    model.config.class_values = _resolve_class_values(config, model, data)
    model.config.languages = list_model_languages(config, base, data)
    # As pairs, because a config's JSON sorts the keys of an object, and the order is that of the classes.
    for name, codes in {
        "label_codes": data.label_codes,
        "emotion_codes": data.emotions and data.emotions.label_codes,
    }.items():
        vars(model.config).pop(name, None)
        if codes:
            setattr(model.config, name, [list(pair) for pair in codes.items()])
    return model, tokenizer
