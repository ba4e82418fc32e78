"""A T5 or FLAN-T5, run in batches of similar length."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM

from ..configuration.errors import InvalidInputError
from ..inference.checkpoints import read_config
from ..modeling.inference import batch_by_length, compute_padded_widths, get_batch_token_budget, pad_rows
from ..modeling.layers import masked_mean
from ..modeling.model_utils import load_weights, validate_no_missing_weights
from ..tokenization.tokenization_instruction import load_stock_tokenizer

SENTINEL = "<extra_id_0>"
T5_MAX_LENGTH = 256  # far more than a segment has, unless it is one very long word


def validate_is_t5(name: str) -> None:
    if (model_type := read_config(name).model_type) != "t5":
        raise InvalidInputError(f"Augmentation needs a T5 or FLAN-T5 model, and {name} is of type {model_type!r}.")


class T5:
    def __init__(self, name: str) -> None:
        self.device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self.tokenizer: Any = load_stock_tokenizer(name)
        self.model, missing_keys = load_weights(AutoModelForSeq2SeqLM, name)
        validate_no_missing_weights(name, missing_keys)
        self.model.to(self.device)

    @torch.no_grad()
    def _run_batches(self, texts: Sequence[str], compute: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
        """One tensor for each text. Unlike a classifier's outputs, generated rows differ in length by batch."""
        rows = self.tokenizer(list(texts), truncation=True, max_length=T5_MAX_LENGTH).input_ids if texts else []
        widths, results = compute_padded_widths([len(row) for row in rows]), dict[int, Tensor]()
        for batch in batch_by_length(widths, get_batch_token_budget(self.device)):
            ids, mask = pad_rows([rows[index] for index in batch], self.tokenizer.pad_token_id, widths[batch[0]])
            results |= zip(batch, compute(ids.to(self.device), mask.to(self.device)).cpu(), strict=True)
        return [results[index] for index in range(len(rows))]

    def _build_decoder_input(self, ids: list[int], num_rows: int) -> Tensor:
        return torch.tensor([[self.model.config.decoder_start_token_id, *ids]] * num_rows, device=self.device)

    def compute_mean_states(self, texts: Sequence[str]) -> list[Tensor]:
        return self._run_batches(texts, lambda ids, mask: masked_mean(self.model.encoder(ids, mask)[0], mask.bool()))

    def compute_infill_log_probabilities(self, texts: Sequence[str]) -> list[Tensor]:
        """For each text, every token's log-probability of standing where its sentinel is."""
        sentinel = self.tokenizer.convert_tokens_to_ids(SENTINEL)

        def compute(ids: Tensor, mask: Tensor) -> Tensor:
            start = self._build_decoder_input([sentinel], len(ids))
            return self.model(ids, mask, decoder_input_ids=start, use_cache=False).logits[:, -1].log_softmax(dim=1)

        return self._run_batches(texts, compute)

    def generate_text(self, prompts: Sequence[str], opening: str = "") -> list[str]:
        """A sampled completion for each prompt. Sentinels and unknown tokens stay in it, for the checks to find."""
        opening_ids = self.tokenizer.encode(opening, add_special_tokens=False)

        def compute(ids: Tensor, mask: Tensor) -> Tensor:
            start = self._build_decoder_input(opening_ids, len(ids))
            sampling = {"do_sample": True, "top_p": 0.9, "temperature": 0.8, "max_new_tokens": ids.shape[1] + 8}
            return self.model.generate(ids, attention_mask=mask, decoder_input_ids=start, **sampling)

        completions = (self.tokenizer.decode(row[1:]) for row in self._run_batches(prompts, compute))
        # A completion with no end token was truncated. The unknown token makes the checks reject it.
        return [
            (completion + self.tokenizer.unk_token).split(self.tokenizer.eos_token)[0].strip()
            for completion in completions
        ]
