"""Initializes the label words (the verbalizer) and priors from the training rows. It changes no input."""

import random
from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import SENTIMENT_SCALES, infer_label_words
from ..data.splits import Example, build_targets, shuffle_by_class
from ..modeling.inference import TorchBackend, encode_inputs
from ..modeling.model_utils import get_output_layers
from ..modeling.modeling_cisea_mrfe import CiseaMrfeForSequenceClassification
from ..tokenization.tokenization_instruction import InstructionTokenizer

PROBE_ROWS_PER_CLASS = 32


def choose_label_words(
    classes: list[str], requested: list[str] | None, may_be_scale: bool
) -> tuple[list[str] | None, bool]:
    """A word for each class, and whether they are a sentiment scale whose order is still to be inferred."""
    if requested is not None and len(requested) != len(classes):
        raise InvalidInputError(f"--label_words needs one word for each of the classes {classes}, and got {requested}.")
    words = requested or infer_label_words(classes)
    if words is None and may_be_scale and len(classes) in SENTIMENT_SCALES:
        return list(SENTIMENT_SCALES[len(classes)]), True
    return words, False


def _rank_classes(polarity: torch.Tensor) -> torch.Tensor:
    """Each class's rank on the scale, worst first."""
    ranks = polarity.argsort().argsort()
    in_order = torch.arange(len(ranks))
    # Neighbours such as four and five stars are hard to tell apart, so a nearly ordered scale counts as ordered.
    for order in (in_order, in_order.flip(0)):
        if len(ranks) > 3 and (ranks - order).abs().max() <= 1:
            return order
    return ranks


@torch.no_grad()
def initialize_verbalizer(
    model: CiseaMrfeForSequenceClassification,
    tokenizer: InstructionTokenizer,
    rows: Sequence[Example],
    new_classes: list[int],
    infer_label_order: bool,
    seed: int,
) -> None:
    """Assigns a scale's words to the classes by the slot's logits, and centers the new classes' logits."""
    assert model.slot is not None and model.config.label_words is not None
    backend = TorchBackend(model.eval(), tokenizer.pad_token_id)
    mean_logits = torch.zeros(model.config.num_classes, model.config.num_classes)  # [true class, label word]
    for label, members in shuffle_by_class(rows, seed).items():
        token_ids, _ = encode_inputs(tokenizer, [row.inputs for row in members[:PROBE_ROWS_PER_CLASS]])
        mean_logits[label] = backend.run(token_ids)["logits"].mean(dim=0)

    if infer_label_order:
        ranks = _rank_classes(mean_logits[:, -1] - mean_logits[:, 0])
        for layer in model.get_output_layers():
            layer.weight.copy_(layer.weight[ranks])
            layer.bias.copy_(layer.bias[ranks])
        model.config.label_words = [model.config.label_words[rank] for rank in ranks]
        mean_logits = mean_logits[:, ranks]

    # A common word would otherwise start far ahead of a rare one, whatever the text.
    level = mean_logits[sorted({row.label for row in rows})].mean(dim=0)
    kept = [index for index in range(len(level)) if index not in new_classes]
    model.slot.read_out.bias[new_classes] += (level[kept].mean() if kept else 0) - level[new_classes]


@torch.no_grad()
def initialize_label_priors(
    model: PreTrainedModel, tokenizer: InstructionTokenizer, rows: Sequence[Example], new_classes: list[int], seed: int
) -> None:
    """Starts each new label of a multi-label model at its frequency. Otherwise the first updates learn only that."""
    layers = get_output_layers(model)
    if not new_classes or layers[0].bias is None:
        return
    for layer in layers[1:]:  # all of the slot's logits move together, which a softmax cancels but a sigmoid does not
        layer.weight[new_classes] -= layer.weight.mean(dim=0)
    sample = random.Random(seed).sample(rows, min(len(rows), 2 * PROBE_ROWS_PER_CLASS))
    token_ids, _ = encode_inputs(tokenizer, [row.inputs for row in sample])
    mean_logits = TorchBackend(model.eval(), tokenizer.pad_token_id).run(token_ids)["logits"].mean(dim=0)
    frequencies = (build_targets(rows, len(mean_logits)).sum(dim=0) + 0.5) / (len(rows) + 1)
    layers[0].bias[new_classes] += (frequencies.logit() - mean_logits)[new_classes]
