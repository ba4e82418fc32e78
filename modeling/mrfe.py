"""Multi-refined feature extraction: SADE (Eq. 9), EECE (Eq. 10-15) and their fusion (CISEA-MRFE, Fig. 3)."""

import re
from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, normalize, pad
from transformers import initialization

from ..configuration.configuration_cisea_mrfe import CiseaMrfeConfig
from ..configuration.lexicon import CONTRAST_WORDS
from ..tokenization.tokenization_instruction import InstructionTokenizer
from .layers import AttentionPool, CustomInitMixin, NearIdentityConv, masked_max, reorder_tokens

HASH_BASE = 65_599
HASH_MODULUS = 2**31 - 1
MAX_TOKENS_IN_A_WORD = 8

_WORD_PART = re.compile(r"([^\W_]|['’`´\ufffd])+")  # U+FFFD: some bytes of a typographic apostrophe
_CLAUSE_END = re.compile(r"[.,;:!?…]")
_CONTRACTION_PARTS = ("'", "’", "t")  # WordPiece writes these as words of their own


class Sade(nn.Module):
    def __init__(self, config: CiseaMrfeConfig) -> None:
        super().__init__()
        width, sizes = config.hidden_size, config.kernel_sizes
        self.kernel_sizes = sizes
        self.convolutions: Any
        if config.depthwise:
            self.convolutions = nn.ModuleList(NearIdentityConv(width, size) for size in sizes)
        else:
            self.convolutions = nn.ModuleList(
                nn.Conv1d(width, config.sade_size, size, padding="same") for size in sizes
            )
        self.pointwise = nn.Linear(width, config.sade_size) if config.depthwise else nn.Identity()
        self.norm = nn.LayerNorm(config.sade_size)

    def forward(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        # Zeroed padding looks to a kernel like the end of the sequence.
        tokens = embeddings.masked_fill(~mask[..., None], 0)
        # As an image one pixel wide, the tokens keep their layout, for which a CPU has the faster kernels.
        image = tokens.transpose(1, 2)[..., None]  # [batch, width, tokens, 1]
        scales = [
            conv2d(image, layer.weight[..., None], layer.bias, padding=(size // 2, 0), groups=layer.groups).relu()
            for layer, size in zip(self.convolutions, self.kernel_sizes, strict=True)
        ]
        mean = reduce(torch.add, scales)[..., 0].transpose(1, 2) / len(scales)
        return self.norm(self.pointwise(mean))  # [batch, tokens, sade_size]


class BiLstm(nn.Module):
    """Eq. 10, over right-padded rows. Two one-way LSTMs need no packed sequences, which are slow on a CPU."""

    def __init__(self, width: int, lstm_size: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(width, lstm_size, batch_first=True)
        self.leftward = nn.LSTM(width, lstm_size, batch_first=True)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        positions = torch.arange(mask.shape[1], device=mask.device)
        mirrored = torch.where(mask, mask.sum(dim=1, keepdim=True) - 1 - positions, positions)  # padding stays last
        leftward = reorder_tokens(self.leftward(reorder_tokens(features, mirrored))[0], mirrored)
        return torch.cat([self.rightward(features)[0], leftward], dim=-1)


def normalize_word(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def compute_rolling_hash(letters: str) -> int:
    code = 0
    for letter in letters:
        code = (code * HASH_BASE + ord(letter)) % HASH_MODULUS
    return code


class ModifierScope(nn.Module, CustomInitMixin):
    """
    Eq. 14: negators, attenuators and their scope, found from token ids alone.

    A vocabulary may split "don't" into one to four tokens, depending on case and on the kind of apostrophe. So
    words are matched by a rolling hash of their lower-case letters, which is the same for every split.
    """

    token_hash: Tensor
    token_shift: Tensor  # multiplies the hash of the word so far; 0 for a token that starts a word
    token_ends_clause: Tensor

    def __init__(self, config: CiseaMrfeConfig) -> None:
        super().__init__()
        self.attenuation = config.attenuation
        self.scope = config.modifier_scope
        self.negators, self.attenuators, self.contrast_words = (
            [compute_rolling_hash(normalize_word(word)) for word in words]
            for words in (config.negators, config.attenuators, CONTRAST_WORDS)
        )
        # The extra row stands for padding.
        self.register_buffer("token_hash", torch.zeros(config.backbone_config.vocab_size + 1, dtype=torch.int32))
        self.register_buffer("token_shift", torch.zeros_like(self.token_hash))
        self.register_buffer("token_ends_clause", torch.zeros_like(self.token_hash, dtype=torch.bool))

    def initialize_weights(self) -> None:
        for table in self.buffers():
            initialization.zeros_(table)

    def resize(self, vocab_size: int) -> None:
        for name, table in list(self.named_buffers()):
            known = table[:-1][:vocab_size]
            setattr(self, name, pad(known, (0, vocab_size + 1 - len(known))))

    def read_vocabulary(self, tokenizer: InstructionTokenizer) -> None:
        backend = tokenizer.backend_tokenizer
        token_ids = range(min(len(tokenizer), len(self.token_hash) - 1))
        # Decoding a token behind a word shows whether it continues that word, in every kind of vocabulary.
        anchor = tokenizer.encode_word("a")
        start = len(backend.decode(anchor))
        texts = [text[start:] for text in backend.decode_batch([[*anchor, token_id] for token_id in token_ids])]
        hashes, shifts, clause_ends = [], [], []
        for token_id, text in zip(token_ids, texts, strict=True):
            letters = normalize_word(text)
            continues_word = _WORD_PART.fullmatch(text) or backend.id_to_token(token_id) in _CONTRACTION_PARTS
            hashes.append(compute_rolling_hash(letters))
            shifts.append(pow(HASH_BASE, len(letters), HASH_MODULUS) if continues_word else 0)
            clause_ends.append(bool(_CLAUSE_END.search(text)))
        self.token_hash[: len(token_ids)] = torch.tensor(hashes)
        self.token_shift[: len(token_ids)] = torch.tensor(shifts)
        self.token_ends_clause[: len(token_ids)] = torch.tensor(clause_ends)

    def compute_word_codes(self, ids: Tensor) -> Tensor:
        """For each token, the hash of its word up to there."""
        own_hash, shift = self.token_hash[ids].long(), self.token_shift[ids].long()
        word_hash = own_hash
        for _ in range(MAX_TOKENS_IN_A_WORD - 1):
            word_hash = (pad(word_hash[:, :-1], (1, 0)) * shift + own_hash) % HASH_MODULUS
        return word_hash

    def forward(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        """The factor for each token's emotion evidence: -1 if negated, times `attenuation` if attenuated."""
        ids = input_ids.masked_fill(~mask, self.token_hash.shape[0] - 1)
        word_hash, starts_word = self.compute_word_codes(ids), self.token_shift[ids] == 0
        ends_word = pad(starts_word[:, 1:], (0, 1), value=True)

        def match_word_ends(word_hashes: Iterable[int]) -> Tensor:
            return ends_word & (word_hash[..., None] == word_hash.new_tensor(word_hashes)).any(dim=-1)

        word = starts_word.cumsum(dim=1, dtype=torch.int32)
        clause = (self.token_ends_clause[ids] | match_word_ends(self.contrast_words)).cumsum(dim=1, dtype=torch.int32)
        # Tables with a column for each word, after `scope` empty ones, keep the cost linear in the length.
        columns = word.long() + self.scope
        earlier_columns = (columns[..., None] - torch.arange(1, self.scope + 1, device=ids.device)).flatten(1)

        def find_modified_tokens(word_hashes: Iterable[int]) -> Tensor:
            marks = match_word_ends(word_hashes) * (clause + 1)
            modifier_clauses = pad(torch.zeros_like(marks), (0, self.scope + 1)).scatter_add(1, columns, marks)
            earlier = modifier_clauses.gather(1, earlier_columns).view(ids.shape[0], -1, self.scope)
            return (earlier == clause[..., None] + 1).any(dim=-1)

        negated, attenuated = find_modified_tokens(self.negators), find_modified_tokens(self.attenuators)
        return torch.where(negated, -1.0, 1.0) * torch.where(attenuated, float(self.attenuation), 1.0)


class EmotionEvidence(nn.Module, CustomInitMixin):
    """Eq. 12-14, and the sum over emotions in Eq. 15: one number for each token, and Eq. 12's logits."""

    def __init__(self, config: CiseaMrfeConfig) -> None:
        super().__init__()
        self.distribution = nn.Linear(2 * config.lstm_size, config.num_emotions)
        self.prototypes = nn.Parameter(torch.empty(config.num_emotions, config.hidden_size))
        self.modifiers = ModifierScope(config) if config.use_modifiers else None

    def initialize_weights(self) -> None:
        initialization.normal_(self.prototypes)

    def forward(self, states: Tensor, embeddings: Tensor, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.distribution(states)  # Eq. 12: [batch, tokens, emotions]
        relevance = normalize(embeddings, dim=-1) @ normalize(self.prototypes, dim=-1).T  # Eq. 13
        if self.modifiers is not None:
            relevance = relevance * self.modifiers(input_ids, mask)[..., None].to(relevance.dtype)  # Eq. 14
        return (logits.softmax(dim=-1) * relevance).sum(dim=-1, keepdim=True), logits


class Eece(nn.Module):
    def __init__(self, config: CiseaMrfeConfig, width: int) -> None:
        super().__init__()
        self.bilstm = BiLstm(width, config.lstm_size)
        self.emotions = EmotionEvidence(config) if config.use_emotions else None
        # Only fusion reads the attention's summary.
        self.attention = None if config.fusion == "none" else AttentionPool(2 * config.lstm_size, config.attention_size)

    def forward(
        self, features: Tensor, embeddings: Tensor, input_ids: Tensor, mask: Tensor
    ) -> tuple[list[Tensor], Tensor | None]:
        """The enriched states' max-pool (Eq. 16) and weighted mean (Eq. 15), and each token's emotion logits."""
        enriched = states = self.bilstm(features, mask)
        emotion_logits = None
        if self.emotions is not None:
            evidence, emotion_logits = self.emotions(states, embeddings, input_ids, mask)
            # The same number goes to every channel, so a normalisation after this would erase it.
            enriched = states + evidence
        summaries = [masked_max(enriched, mask)]
        if self.attention is not None:
            summaries.append(self.attention(states, enriched, mask))
        return summaries, emotion_logits


class Mrfe(nn.Module):
    def __init__(self, config: CiseaMrfeConfig) -> None:
        super().__init__()
        token_width = config.sade_size if config.use_sade else config.hidden_size
        self.width = 2 * config.lstm_size if config.use_eece else token_width
        self.sade = Sade(config) if config.use_sade else None
        self.eece = Eece(config, token_width) if config.use_eece else None

        self.sade_to_fusion: nn.Module | None = None
        if config.use_sade and config.use_eece and config.fusion != "none":
            self.sade_to_fusion = nn.Identity() if token_width == self.width else nn.Linear(token_width, self.width)
        has_fusion_weights = config.use_eece and config.fusion == "attention"
        self.fusion = AttentionPool(self.width, config.attention_size) if has_fusion_weights else None

    def forward(self, embeddings: Tensor, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each text's features, and each token's emotion logits if EECE has them."""
        features = embeddings if self.sade is None else self.sade(embeddings, mask)
        if self.eece is None:
            return masked_max(features, mask), None
        summaries, emotion_logits = self.eece(features, embeddings, input_ids, mask)
        if self.sade_to_fusion is not None:
            summaries.append(self.sade_to_fusion(masked_max(features, mask)))
        stacked = torch.stack(summaries, dim=1)  # [batch, summaries, width]
        return stacked.sum(dim=1) if self.fusion is None else self.fusion(stacked, stacked), emotion_logits
