"""CISEA-MRFE: contextual instruction with multi-refined feature extraction."""

import os
import warnings
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedModel

from ..configuration.configuration_cisea_mrfe import CiseaMrfeConfig
from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import EMOTION_WORDS, expand_synonyms, infer_label_words
from ..tokenization.tokenization_instruction import InstructionTokenizer
from .layers import gather_hidden_states
from .model_utils import get_encoder, load_encoder, load_weights, match_classes
from .modeling_base import SentiheadsClassifier
from .mrfe import EmotionEvidence, ModifierScope, Mrfe
from .tasks import get_class_names


def encode_label_words(tokenizer: InstructionTokenizer, label_words: list[str]) -> list[list[int]]:
    """For each class, the tokens of its word and of that word's synonyms."""
    return [
        [token for word in words for token in tokenizer.encode_word(word)] for words in expand_synonyms(label_words)
    ]


def average_token_embeddings(table: Tensor, words: list[list[int]]) -> Tensor:
    """For each class, the mean of its tokens' rows in a vocabulary table."""
    return torch.stack([table[token_ids].mean(dim=0) for token_ids in words])


class LabelSlot(nn.Module):
    """A language-model head whose vocabulary has one entry for each class."""

    def __init__(self, config: CiseaMrfeConfig) -> None:
        super().__init__()
        if config.slot_token_id is None:
            raise InvalidInputError(
                "`use_slot` needs `slot_token_id`. Build the model with `from_backbone`, which sets it."
            )
        spec, width = config.backbone_spec, config.hidden_size
        self.spec = spec
        self.token_id = config.slot_token_id
        self.transform = nn.Sequential()
        if spec.lm_head is not None:
            eps = spec.lm_head.norm_eps
            eps = eps if isinstance(eps, float) else getattr(config.backbone_config, eps)
            self.transform.extend([nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width, eps)])
        self.read_out = nn.Linear(width, config.num_classes)

    @torch.no_grad()
    def copy_lm_head(self, language_model: nn.Module, decoder: nn.Linear, words: list[list[int]] | None) -> None:
        if self.spec.lm_head is not None:
            for layer, path in (
                (self.transform[0], self.spec.lm_head.dense),
                (self.transform[2], self.spec.lm_head.norm),
            ):
                # ModernBERT's layers have no bias, so this layer's bias stays zero.
                layer.load_state_dict(language_model.get_submodule(path).state_dict(), strict=False)
        if words is not None:
            self.read_out.weight.copy_(average_token_embeddings(decoder.weight, words))
            if decoder.bias is not None:
                self.read_out.bias.copy_(average_token_embeddings(decoder.bias, words))

    def _find_slot_positions(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        is_slot = (input_ids == self.token_id) & mask
        is_slot[:, 0] = False  # GPT-2's rows also open with that token
        if not (is_slot.sum(dim=1) == 1).all():
            raise InvalidInputError(
                "This model needs exactly one label slot in each row, and its own tokenizer adds that. Load the "
                "tokenizer from the checkpoint with `trust_remote_code=True`, or build it with "
                "`InstructionTokenizer.from_backbone`."
            )
        positions = is_slot.int().argmax(dim=1)
        return positions - 1 if self.spec.is_causal else positions  # a causal model predicts the next token

    def forward(self, embeddings: Tensor, input_ids: Tensor, mask: Tensor) -> Tensor:
        return self.read_out(
            self.transform(gather_hidden_states(embeddings, self._find_slot_positions(input_ids, mask)))
        )


class CiseaMrfeForSequenceClassification(SentiheadsClassifier):
    """MRFE's logits (Eq. 17) plus the label slot's. Its input must come from `InstructionTokenizer`."""

    config: CiseaMrfeConfig

    def __init__(self, config: CiseaMrfeConfig, backbone: PreTrainedModel | None = None) -> None:
        super().__init__(config, backbone)
        self.slot = LabelSlot(config) if config.use_slot else None
        self.mrfe = Mrfe(config)
        self.classifier = nn.Linear(self.mrfe.width, config.num_classes)
        self.post_init()

    @classmethod
    def _load_backbone(cls, backbone: str | os.PathLike[str], config: Any) -> Self:
        tokenizer = InstructionTokenizer.from_backbone(backbone, template="{text}")
        config.slot_token_id = tokenizer.slot_token_id
        language_model = _load_language_model(backbone, config) if config.use_slot else None
        if language_model is None:
            if config.label_words is not None:
                reason = f"{backbone} has no language-model head" if config.use_slot else "`use_slot` is false"
                warnings.warn(f"`label_words` has no effect, because {reason}.", stacklevel=3)
            config.label_words = None
            model = cls(config, load_encoder(backbone, config.backbone_config))
        else:
            config.label_words = config.label_words or infer_label_words(get_class_names(config))
            model = cls(config, get_encoder(language_model))
            words = config.label_words and encode_label_words(tokenizer, config.label_words)
            assert model.slot is not None
            model.slot.copy_lm_head(language_model, language_model.get_output_embeddings(), words)
        model.eval()._initialize_emotions(tokenizer)
        return model

    @torch.no_grad()
    def _initialize_emotions(self, tokenizer: InstructionTokenizer) -> None:
        """Starts each prototype (Eq. 13) from the backbone's output for that emotion's words in "I feel ..."."""
        if self.mrfe.eece is None or (emotions := self.mrfe.eece.emotions) is None:
            return
        names = self.config.emotion_names or EMOTION_WORDS
        emotion_words = [EMOTION_WORDS.get(name.lower(), (name.lower(),)) for name in names]
        sentences = [f"I feel {word}" for words in emotion_words for word in words]
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        states = self.encode(batch["input_ids"], batch["attention_mask"].bool()).last_hidden_state
        assert states is not None
        last_word = batch["attention_mask"].sum(dim=1) - (1 if tokenizer.sep_token is None else 2)
        word_states = self._compress_outlier_features(gather_hidden_states(states, last_word))
        groups = word_states.split([len(words) for words in emotion_words])
        emotions.prototypes.copy_(torch.stack([group.mean(dim=0) for group in groups]))
        if emotions.modifiers is not None:
            emotions.modifiers.read_vocabulary(tokenizer)

    def _change_emotions(self, names: list[str] | None) -> None:
        """Other emotions get new channels. With no names, the channels stay and are no longer shown."""
        if names == self.config.emotion_names:
            return
        self.config.emotion_names = names
        if names:
            self.config.num_emotions = len(names)
            self.config.validate()
            assert self.mrfe.eece is not None
            self.mrfe.eece.emotions = EmotionEvidence(self.config)
            self._initialize_emotions(InstructionTokenizer.from_backbone(str(self.name_or_path), template="{text}"))

    @classmethod
    def _load_checkpoint(cls, checkpoint: str | os.PathLike[str], attention_dropout: float, settings: Any) -> Self:
        others = {name: value for name, value in settings.items() if name != "emotion_names"}
        model = super()._load_checkpoint(checkpoint, attention_dropout, others)
        model._change_emotions(settings.get("emotion_names", model.config.emotion_names))
        return model

    @torch.no_grad()
    def _change_classes(self, target_config: Any) -> None:
        """A new class's slot starts from its word's embedding, to which every supported head is tied."""
        classes, old_words = get_class_names(target_config), self.config.label_words
        origins = match_classes(get_class_names(self.config), classes)
        super()._change_classes(target_config)
        if self.slot is None or old_words is None:
            if target_config.label_words is not None:
                raise InvalidInputError(f"`label_words` cannot be set: {self.name_or_path} was trained without any.")
            return
        for name, origin, word in zip(classes, origins, target_config.label_words or (), strict=False):
            if origin is not None and word != old_words[origin]:
                raise InvalidInputError(
                    f"`label_words` gives {word!r} for class {name!r}, which keeps the weights that it trained from "
                    f"{old_words[origin]!r}. Give that word for it, omit `label_words`, or train from a backbone."
                )
        words = target_config.label_words or infer_label_words(classes)
        self.config.label_words = [
            (words or classes)[index] if origin is None else old_words[origin] for index, origin in enumerate(origins)
        ]
        if words is not None and (new := [index for index, origin in enumerate(origins) if origin is None]):
            tokenizer = InstructionTokenizer.from_pretrained(str(self.name_or_path))
            embeddings: Any = self.get_input_embeddings()
            self.slot.read_out.weight[new] = average_token_embeddings(
                embeddings.weight, encode_label_words(tokenizer, words)
            )[new]

    @torch.no_grad()
    def _infer_input_ids(self, inputs_embeds: Tensor) -> Tensor:
        """The slot and the negators are found by id, so each embedding stands for the token closest in direction."""
        embeddings: Any = self.get_input_embeddings()
        directions = normalize(embeddings.weight, dim=1)
        # Attribution methods scale the embeddings towards zero, which keeps their direction.
        return torch.stack([(row.to(directions.dtype) @ directions.T).argmax(dim=1) for row in inputs_embeds])

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        embeddings = super().resize_token_embeddings(*args, **kwargs)
        for module in self.mrfe.modules():
            if isinstance(module, ModifierScope):
                module.resize(embeddings.num_embeddings)
        return embeddings

    def new_parameters(self) -> list[nn.Parameter]:
        pretrained: set[nn.Parameter] = set()
        if self.slot is not None:
            pretrained = set((self.slot.transform if self.config.label_words is None else self.slot).parameters())
        return [parameter for parameter in super().new_parameters() if parameter not in pretrained]

    def get_output_layers(self) -> list[nn.Linear]:
        return [self.classifier] if self.slot is None else [self.classifier, self.slot.read_out]

    def _compute_logits(self, states: Tensor, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | None]:
        features, emotion_logits = self.mrfe(self._compress_outlier_features(states), input_ids, mask)
        logits = self.classifier(self.dropout(features))
        if self.slot is not None:
            logits = logits + self.slot(states, input_ids, mask)
        return logits, emotion_logits if self.config.emotion_names else None


def _load_language_model(backbone: str | os.PathLike[str], config: CiseaMrfeConfig) -> Any:
    """The backbone with its pretrained language-model head, or None if it has none that reads the encoder."""
    spec = config.backbone_spec
    if spec.lm_head is None and not spec.is_causal:
        return None
    auto_class: Any = AutoModelForCausalLM if spec.is_causal else AutoModelForMaskedLM
    model, missing_keys = load_weights(auto_class, backbone, config=config.backbone_config)
    return None if missing_keys else model  # `load_encoder` then checks the encoder's own weights
