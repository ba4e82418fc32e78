"""A small English sentence encoder, for work that compares what texts are about."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import AutoModel

from .._compat import suppress_loading_reports
from ..modeling.inference import batch_by_length, get_batch_token_budget, pad_rows
from ..modeling.model_utils import load_weights
from ..tokenization.tokenization_instruction import load_stock_tokenizer

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 128


class SentenceEncoder:
    def __init__(self, device: str | torch.device = "cpu") -> None:
        self.tokenizer = load_stock_tokenizer(SENTENCE_ENCODER)
        with suppress_loading_reports():
            self.model = load_weights(AutoModel, SENTENCE_ENCODER)[0].to(device).requires_grad_(False)

    def iter_token_states(self, texts: Sequence[str]) -> Iterator[tuple[list[int], list[Tensor]]]:
        """Batches of indices into `texts`, with each text's [tokens, features], special tokens excluded."""
        rows = self.tokenizer(list(texts), truncation=True, max_length=MAX_TOKENS, split_special_tokens=True).input_ids
        for indices in batch_by_length(list(map(len, rows)), get_batch_token_budget(self.model.device)):
            input_ids, mask = pad_rows([rows[index] for index in indices], self.tokenizer.pad_token_id)
            states = self.model(input_ids.to(self.model.device), mask.to(self.model.device)).last_hidden_state.cpu()
            # A text of characters that the tokenizer removes keeps its closing token.
            yield indices, [row[1 : max(2, len(rows[index]) - 1)] for index, row in zip(indices, states, strict=True)]

    def compute_token_states(self, texts: Sequence[str]) -> list[Tensor]:
        states = {index: row for batch in self.iter_token_states(texts) for index, row in zip(*batch, strict=True)}
        return [states[index] for index in range(len(texts))]

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Each text's mean token state."""
        embeddings = torch.empty(len(texts), self.model.config.hidden_size)
        for indices, states in self.iter_token_states(texts):
            embeddings[indices] = torch.stack([row.mean(dim=0) for row in states])
        return embeddings
