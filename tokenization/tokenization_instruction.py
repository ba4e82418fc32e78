"""The tokenizer that carries a checkpoint's instruction and its length policy."""

import importlib
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoTokenizer,
    BatchEncoding,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
    TokenizersBackend,
)
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy

from ..configuration.backbones import BACKBONES, get_max_sequence_length
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..configuration.lexicon import CUE_WORDS
from ..configuration.remote_code import RemoteCodeMixin, format_class_reference
from .preprocessing import (
    ASPECT,
    CUES,
    DEFAULT_TEMPLATE,
    SLOT,
    TEXT,
    clean_text,
    has_domain_placeholder,
    render,
    select_cues,
    select_parts,
    truncate_middle_characters,
    validate_template,
)

DEFAULT_MAX_LENGTH = 512
TRUNCATION_HEAD_RATIO = 0.25  # of an over-long text; a review's verdict tends to come last
UNSUPPORTED_OPTIONS = ("is_split_into_words", "return_overflowing_tokens", "return_offsets_mapping")
PIPELINE_OPTIONS = (
    "max_error",
    "return_emotions",
    "return_expected_rating",
)  # the stock pipeline would pass these to the tokenizer
# Saved as `truncation_side`. A stock tokenizer rejects it with this text, instead of encoding without the cleaning,
# the instruction and the truncation that the model trained with.
_SAVED_TRUNCATION_SIDE = "middle. This checkpoint needs its own tokenizer: load it with trust_remote_code=True"
NO_ASPECT_TEMPLATE_MESSAGE = (
    "This model has no instruction for aspects. Use a built-in model, or train one with --aspect_column."
)
_BACKBONE_OPTIONS = ("boundary_token_ids", "first_unknown_id", "padding_side")


class TemplateTokens(NamedTuple):
    prefix_ids: list[int]  # the ids in front of a text
    separator: str  # between them and the text
    suffix_ids: list[int]

    @property
    def size(self) -> int:
        return len(self.prefix_ids) + len(self.suffix_ids)


def _truncate_middle_tokens(tokens: list[Any], token_budget: int) -> list[Any]:
    head = int(token_budget * TRUNCATION_HEAD_RATIO)
    return tokens if len(tokens) <= token_budget else tokens[:head] + tokens[head - token_budget :]


def _register_module_with_parent(name: str) -> None:
    """transformers omits this for remote code, so dill recurses into our classes when `Dataset.map` hashes them."""
    package = name.rpartition(".")[0]
    for module_name, module in list(sys.modules.items()):
        parent_name, _, attribute = module_name.rpartition(".")
        if parent_name == package:
            vars(importlib.import_module(package)).setdefault(attribute, module)


def _convert_fastbpe_tokenizer(source: PreTrainedTokenizerBase) -> tuple[Tokenizer, int]:
    """BERTweet has only a Python tokenizer. It marks word continuations with "@@", where BPE marks word ends."""
    special_tokens = source.all_special_tokens
    vocabulary = {
        token if token in special_tokens else token[:-2] if token.endswith("@@") else f"{token}</w>": token_id
        for token, token_id in source.get_vocab().items()
    }
    first_unknown_id = max(vocabulary.values()) + 1
    merges = [pair for pair in source.bpe_ranks if len(pair) == 2]
    missing_tokens = {token for left, right in merges for token in (left, right, left + right)} - vocabulary.keys()
    vocabulary |= {token: token_id for token_id, token in enumerate(sorted(missing_tokens), first_unknown_id)}
    backend = Tokenizer(models.BPE(vocabulary, merges, unk_token=source.unk_token, end_of_word_suffix="</w>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.WhitespaceSplit(), decoders.BPEDecoder()
    return backend, first_unknown_id


def _convert_stock_tokenizer(source: PreTrainedTokenizerBase, model_type: str) -> tuple[Tokenizer, dict[str, Any]]:
    """The backend of a backbone's tokenizer, and the options that reproduce its special tokens."""
    options: dict[str, Any] = {}
    if model_type not in BACKBONES:
        body, row = (source.encode("a", add_special_tokens=flag) for flag in (False, True))
        start = row.index(body[0])
        # An empty text needs a token too.
        start_ids = row[:start] if len(row) > len(body) else [source.bos_token_id or source.eos_token_id]
        options = {"boundary_token_ids": [start_ids, row[start + len(body) :]], "padding_side": source.padding_side}
    if hasattr(source, "backend_tokenizer"):
        return source.backend_tokenizer, options
    if not hasattr(source, "bpe_ranks") or not any(token.endswith("@@") for token in source.get_vocab()):
        raise InvalidInputError(f"{type(source).__name__} is not supported: it has no `tokenizers` backend.")
    backend, first_unknown_id = _convert_fastbpe_tokenizer(source)
    return backend, options | {"first_unknown_id": first_unknown_id}


def load_stock_tokenizer(name: str | os.PathLike[str], trust_remote_code: bool = False) -> Any:
    with wrap_library_errors(f"Cannot load the tokenizer of {name}"):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code)
    # Without vocabulary files, transformers builds a tokenizer that maps every word to the unknown token.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InvalidInputError(f"{name} has no tokenizer vocabulary. Save the tokenizer's files beside the weights.")
    return tokenizer


class InstructionTokenizer(RemoteCodeMixin, TokenizersBackend):
    """
    Cleans each text, cuts the middle out of one that is too long, and puts the instruction around it.

    It never changes the backend's settings after loading, so threads can share it.

    Args:
        template: Holds `{text}`, and may hold `{domain}`, `{about}`, `{cues}` and the label slot, `<mask>`.
        domain: What the texts are about, such as "movie". A call's own `domain=` wins over it.
        cue_words: The words from which `{cues}` is picked. By default, a list of English sentiment words.
        domain_column: The column that gave each training row its domain. `predict` and `evaluate` look for it.
        aspect_template: The instruction for a row that has an aspect. It holds `{aspect}`.
        aspect_column: The column that gave each training row its aspect. Such a model needs one for each text.
        boundary_token_ids: The special tokens before and after a row, where those are not the usual CLS and SEP.
        first_unknown_id: Ids from this one on exist only as steps of BPE merges, and encode as the unknown token.
    """

    model_input_names = ["input_ids", "attention_mask"]

    def __init__(
        self,
        *args: Any,
        template: str = TEXT,
        domain: str | None = None,
        cue_words: Sequence[str] | None = None,
        domain_column: str | None = None,
        boundary_token_ids: Sequence[list[int]] | None = None,
        first_unknown_id: int | None = None,
        aspect_template: str | None = None,
        aspect_column: str | None = None,
        **kwargs: Any,
    ) -> None:
        for instruction in (template, aspect_template or TEXT):
            validate_template(instruction)
        self.aspect_template, self.aspect_column = aspect_template, aspect_column
        kwargs |= {"aspect_template": aspect_template, "aspect_column": aspect_column}
        self.template = template
        self.domain = domain
        self.cue_words = (
            [word.lower() for word in cue_words or CUE_WORDS] if CUES in template + (aspect_template or "") else None
        )
        if phrases := [word for word in self.cue_words or () if select_cues(word, [word]) != word]:
            raise InvalidInputError(f"Each cue word must be a single word, and {phrases[0]!r} is not.")
        self.domain_column = domain_column
        kwargs |= {"split_special_tokens": True, "cue_words": self.cue_words, "domain_column": domain_column}
        self.boundary_token_ids, self.first_unknown_id = boundary_token_ids, first_unknown_id
        kwargs |= {"boundary_token_ids": boundary_token_ids, "first_unknown_id": first_unknown_id}
        if kwargs.pop("truncation_side", None) == "left":
            raise InvalidInputError("InstructionTokenizer truncates the middle, so it takes no `truncation_side`.")
        super().__init__(*args, template=template, domain=domain, **kwargs)
        self.truncation_side = _SAVED_TRUNCATION_SIDE
        self.init_kwargs["truncation_side"] = _SAVED_TRUNCATION_SIDE
        self._auto_map = {"AutoTokenizer": [None, format_class_reference(self.get_remote_code_class())]}
        for instruction in (template, aspect_template or TEXT):
            if self.mask_token is None and SLOT in instruction.split(TEXT)[0]:
                raise InvalidInputError(
                    f"This backbone reads left to right, so {SLOT} must come after {TEXT} in {instruction!r}."
                )
        if self.mask_token is None and ASPECT in (aspect_template or "").partition(SLOT)[2]:
            raise InvalidInputError(f"This backbone reads left to right, so {SLOT} must come after {ASPECT}.")
        # A unigram model finds special tokens in plain text even when told not to, so those are encoded in two parts.
        self._escaped_special_token_ids = {
            self.convert_tokens_to_ids(token): [*self._encode_text(token[0]), *self._encode_text(token[1:])]
            for token in self.all_special_tokens
            if token != self.unk_token
        }
        if first_unknown_id is not None:
            unknown_ids = range(first_unknown_id, len(self))
            self._escaped_special_token_ids |= {index: [self.unk_token_id] for index in unknown_ids}
        _register_module_with_parent(__name__)

    @classmethod
    def from_backbone(
        cls,
        backbone: str | os.PathLike[str],
        domain: str | None = None,
        template: str | None = None,
        use_prefix: bool = True,
        use_slot: bool = True,
        max_length: int | None = None,
        use_cues: bool = False,
        cue_words: Sequence[str] | None = None,
        aspect_template: str | None = None,
    ) -> Self:
        """
        The backbone's own vocabulary with an instruction. `template="{text}"` gives no instruction.

        `template` may also be the name of a ready one. `use_cues` or `cue_words` adds cue words to it.

        If `backbone` is one of our checkpoints, an omitted argument keeps its saved value.
        """
        saved = PreTrainedConfig.get_config_dict(backbone)[0]
        if "model_type" not in saved:
            raise InvalidInputError(f"{backbone} holds no model: it has no config.json that names a `model_type`.")
        backbone_settings = saved.get("backbone_config") or saved
        with wrap_library_errors(f"Cannot read the config of {backbone}"):
            limit = get_max_sequence_length(AutoConfig.for_model(**backbone_settings))
        if max_length is not None and max_length > limit:
            raise InvalidInputError(f"`max_length` is {max_length}, but {backbone} reads at most {limit} tokens.")

        source: PreTrainedTokenizerBase
        use_cues = use_cues or bool(cue_words)
        if cls.is_saved_in(backbone):
            source = cls.from_pretrained(backbone)
            template, domain = template or source.template, domain or source.domain
            cue_words, aspect_template = cue_words or source.cue_words, aspect_template or source.aspect_template
            default_length = source.model_max_length
            backend, options = source.backend_tokenizer, {name: getattr(source, name) for name in _BACKBONE_OPTIONS}
        else:
            source = load_stock_tokenizer(backbone)
            default_length = min(limit, DEFAULT_MAX_LENGTH)
            backend, options = _convert_stock_tokenizer(source, backbone_settings["model_type"])
        backend.no_truncation()
        backend.no_padding()
        tokenizer = cls(
            tokenizer_object=backend,
            template=select_parts(template or DEFAULT_TEMPLATE, use_prefix, use_slot, use_cues),
            domain=domain,
            cue_words=cue_words,
            aspect_template=aspect_template,
            model_max_length=default_length if max_length is None else max_length,
            **{"pad_token": source.eos_token, **source.special_tokens_map, **options},
        )
        tokenizer.encode_rows([""])  # raises if the instruction alone fills `max_length`
        return tokenizer

    @classmethod
    def is_saved_in(cls, checkpoint: str | os.PathLike[str]) -> bool:
        return get_tokenizer_config(checkpoint).get("tokenizer_class") == cls.get_remote_code_class().__name__

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        # The stock method would rebuild the backend from its vocabulary and lose the normaliser.
        return kwargs

    @property
    def slot_token_id(self) -> int:
        """The mask token or, for GPT-2, which has none, an end-of-text token in the place of the next word."""
        return self.eos_token_id if self.mask_token is None else self.mask_token_id

    def validate_domain(self, domain: str | Sequence[str | None] | None) -> None:
        if domain is not None and any(domain) and not has_domain_placeholder(self.template):
            raise InvalidInputError(f"`domain` has no effect: the template {self.template!r} has no {{domain}}.")

    def validate_aspects(self, aspects: Sequence[str | None]) -> None:
        if self.aspect_column is not None and not all(aspects):
            raise InvalidInputError(
                "This model was trained on aspects, so each text needs one, as in "
                '{"text": "...", "aspect": "service"}, or `aspect="service"` for all texts.'
            )

    def _encode_text(self, text: str) -> list[int]:
        return self.backend_tokenizer.encode(text, add_special_tokens=False).ids

    def _escape_special_tokens(self, ids: list[int]) -> list[int]:
        if self._escaped_special_token_ids.keys().isdisjoint(ids):
            return ids
        return [segment for token_id in ids for segment in self._escaped_special_token_ids.get(token_id, [token_id])]

    def encode_word(self, word: str) -> list[int]:
        """The ids of a word as it stands inside a sentence."""
        return self._escape_special_tokens(self._encode_text(f" {word.strip()}"))

    def _get_boundary_token_ids(self) -> Sequence[list[int]]:
        start_id = self.bos_token_id if self.cls_token is None else self.cls_token_id
        return self.boundary_token_ids or ([start_id], [] if self.sep_token is None else [self.sep_token_id])

    def __call__(self, *args: Any, **kwargs: Any) -> BatchEncoding:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("shap."):
            return super().__call__(*args, **kwargs)
        # SHAP's masker only segments the text, and assumes equally many special tokens on both sides of it. With the
        # instruction, it would never mask the first words.
        encoding = self.backend_tokenizer.encode(args[0], add_special_tokens=False)
        ids = [self.pad_token_id, *encoding.ids, self.pad_token_id]
        return BatchEncoding({"input_ids": ids, "offset_mapping": [(0, 0), *encoding.offsets, (0, 0)]})

    def _encode_template(self, domain: str | None, cues: str = "", aspect: str | None = None) -> TemplateTokens:
        if (template := self.aspect_template if aspect else self.template) is None:
            raise InvalidInputError(NO_ASPECT_TEMPLATE_MESSAGE)
        if ASPECT in template and not aspect:
            raise InvalidInputError(f"`template` is {template!r}. Give a template with {ASPECT} as `aspect_template`.")
        instruction = render(template, domain, cues, clean_text(aspect or ""))
        start_ids, end_ids = self._get_boundary_token_ids()
        prefix_ids = list(start_ids)
        suffix_ids: list[int] = []
        for ids, parts in ((prefix_ids, instruction.before), (suffix_ids, instruction.after)):
            for index, part in enumerate(parts):
                if index:
                    ids.append(self.slot_token_id)
                    if self.mask_token is None:
                        break  # a left-to-right model cannot see what follows the slot
                ids += self._escape_special_tokens(self._encode_text(part.rstrip()))
        suffix_ids += end_ids
        # Byte-level BPE keeps a space with the word after it.
        return TemplateTokens(prefix_ids, " " if instruction.before[-1].endswith(" ") else "", suffix_ids)

    def _encode_templates(
        self, texts: Sequence[str], domains: Sequence[str | None], aspects: Sequence[str | None], max_length: int
    ) -> list[TemplateTokens]:
        encode_template, cue_words = cache(self._encode_template), set(self.cue_words or ())
        all_template_tokens = []
        for text, domain, aspect in zip(texts, domains, aspects, strict=True):
            cues = select_cues(text, cue_words) if cue_words else ""
            row_template = encode_template(domain or self.domain, cues, aspect)
            if row_template.size >= max_length:  # the text has priority over the cues
                row_template = encode_template(domain or self.domain, "", aspect)
            if row_template.size >= max_length:
                raise InvalidInputError(
                    f"`max_length` is {max_length}, but the instruction alone takes {row_template.size} tokens."
                )
            all_template_tokens.append(row_template)
        return all_template_tokens

    def encode_rows(
        self,
        texts: Sequence[str],
        max_length: int | None = None,
        domain: str | Sequence[str | None] | None = None,
        add_template: bool = True,
        aspect: str | Sequence[str | None] | None = None,
    ) -> tuple[list[list[int]], list[bool]]:
        """Each text's ids, and whether it was truncated."""
        max_length = self.model_max_length if max_length is None else max_length
        domains, aspects = (
            [value] * len(texts) if value is None or isinstance(value, str) else value for value in (domain, aspect)
        )
        cleaned = [truncate_middle_characters(clean_text(text), max_length) for text in texts]
        texts = [text for text, _ in cleaned]
        all_template_tokens = (
            self._encode_templates(texts, domains, aspects, max_length)
            if add_template
            else [TemplateTokens([], "", [])] * len(texts)
        )
        bodies = [
            (template_tokens.separator + text).rstrip()
            for text, template_tokens in zip(texts, all_template_tokens, strict=True)
        ]
        encodings = self.backend_tokenizer.encode_batch_fast(bodies, add_special_tokens=False)

        rows, truncation_flags = [], []
        for encoding, template_tokens, (_, is_shortened) in zip(encodings, all_template_tokens, cleaned, strict=True):
            ids, token_budget = self._escape_special_tokens(encoding.ids), max_length - template_tokens.size
            truncation_flags.append(is_shortened or len(ids) > token_budget)
            rows.append(
                template_tokens.prefix_ids + _truncate_middle_tokens(ids, token_budget) + template_tokens.suffix_ids
            )
        return rows, truncation_flags

    def encode_words(
        self, text: str, domain: str | None = None, aspect: str | None = None
    ) -> tuple[list[str], list[int], list[int | None]]:
        """The cleaned text's words, its ids, and the index of the word that each id is from, if any."""
        (ids,), _ = self.encode_rows([text], domain=domain, aspect=aspect)
        text = truncate_middle_characters(clean_text(text), self.model_max_length)[0]
        (template_tokens,) = self._encode_templates([text], [domain], [aspect], self.model_max_length)
        words = text.split()
        word_indices: list[int | None] = []
        for index, word in enumerate(words):
            word_indices += [index] * len(
                self._escape_special_tokens(self._encode_text((" " if index else template_tokens.separator) + word))
            )
        word_indices = _truncate_middle_tokens(word_indices, len(ids) - template_tokens.size)
        return (
            words,
            ids,
            [None] * len(template_tokens.prefix_ids) + word_indices + [None] * len(template_tokens.suffix_ids),
        )

    def _encode_plus(  # type: ignore[override]
        self,
        text: Any,
        text_pair: object = None,
        add_special_tokens: bool = True,
        padding_strategy: PaddingStrategy = PaddingStrategy.DO_NOT_PAD,
        truncation_strategy: TruncationStrategy = TruncationStrategy.DO_NOT_TRUNCATE,
        max_length: int | None = None,
        domain: str | Sequence[str | None] | None = None,
        aspect: str | Sequence[str | None] | None = None,
        **options: Any,
    ) -> BatchEncoding:
        if text_pair is not None:
            raise InvalidInputError("InstructionTokenizer takes single texts, not pairs. Join the two into one text.")
        if hasattr(text, "columns"):  # iterating a DataFrame gives its column names
            raise InvalidInputError('InstructionTokenizer takes texts, not a table. Pass list(table["text"]).')
        self.validate_domain(domain)
        for option in UNSUPPORTED_OPTIONS:
            if options.get(option):
                raise InvalidInputError(f"InstructionTokenizer does not support `{option}`.")
        for option in PIPELINE_OPTIONS:
            if options.get(option):
                raise InvalidInputError(
                    f"`{option}` needs a cisea_mrfe or adaptive_scl checkpoint's own pipeline: "
                    'pipeline("text-classification", PATH, trust_remote_code=True).'
                )
        is_single = isinstance(text, str) or text is None
        # A model's input is always truncated, because the stock pipeline never asks for that.
        should_truncate = add_special_tokens or truncation_strategy != TruncationStrategy.DO_NOT_TRUNCATE
        rows, _ = self.encode_rows(
            [text] if is_single else list(text),
            max_length if should_truncate else 2**62,
            domain,
            add_template=add_special_tokens,
            aspect=aspect,
        )

        columns: dict[str, Any] = {"input_ids": rows}
        if options.get("return_token_type_ids"):
            columns["token_type_ids"] = [[0] * len(row) for row in rows]
        if options.get("return_special_tokens_mask"):
            special_ids = set(self.all_special_ids)
            columns["special_tokens_mask"] = [[int(token in special_ids) for token in row] for row in rows]
        if options.get("return_length"):
            columns["length"] = [len(row) for row in rows]
        batch = self.pad(
            columns,
            padding=padding_strategy,
            max_length=max_length if padding_strategy == PaddingStrategy.MAX_LENGTH else None,
            pad_to_multiple_of=options.get("pad_to_multiple_of"),
            padding_side=options.get("padding_side"),
            return_attention_mask=options.get("return_attention_mask") is not False,
            return_tensors=options.get("return_tensors"),
        )
        if is_single and options.get("return_tensors") is None:
            return BatchEncoding({name: values[0] for name, values in batch.items()})
        return BatchEncoding(dict(batch))

    def tokenize(self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: Any) -> Any:
        return self.convert_ids_to_tokens(self.encode(text, pair, add_special_tokens=add_special_tokens, **kwargs))

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return self._encode_template(self.domain).size

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        self._save_code(save_directory)
        return super().save_pretrained(save_directory, *args, **kwargs)
