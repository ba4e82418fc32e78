"""Starts a run from the sentiment adapter, if its labels are a sentiment scale."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from scipy.stats import mannwhitneyu
from torch import Tensor

from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import SENTIMENT_SCALES, get_sentiment_ranks, infer_class_values, is_label_code
from ..data.labels import assign_class_values
from ..data.splits import Example, oversample_minority_classes, sample_stratified
from ..inference.calibration_fitting import fit_parameters
from ..inference.checkpoints import ModelInfo
from ..modeling.inference import TorchBackend, encode_inputs
from ..modeling.tasks import get_class_names
from ..pretrained.adapters import SCALE_OUTPUTS, SentimentAdapter
from ..tokenization.tokenization_instruction import InstructionTokenizer
from .config import TrainingConfig

MAX_PROBE_ROWS = 256
# How well the adapter's polarity must separate the classes, as the area under the ROC curve.
MIN_AUC_BETWEEN_HALVES, MIN_AUC_BETWEEN_NEIGHBORS = 0.7, 0.6
SIGNIFICANCE_LEVEL = 0.05


def find_applicable_adapter(
    config: TrainingConfig, base: ModelInfo, class_count: int, is_multi_label: bool
) -> SentimentAdapter | None:
    """The adapter that the settings allow. The labels may still turn out to be no sentiments."""
    if config.model.use_sentiment_adapter is False:
        return None
    if config.model.method == "plain":
        reason = "--method plain never uses it"
    elif is_multi_label:
        reason = "it gives a text one class, and the data is multi-label"
    elif "label_words" in config.model_config:
        reason = "its output layer would replace --label_words"
    elif class_count not in SCALE_OUTPUTS:
        reason = f"it has scales of 2 to 5 classes, and the data has {class_count}"
    elif base.sentiment_adapter is None:
        reason = f"none was trained on the weights of {config.model.backbone}"
    else:
        return base.sentiment_adapter
    if config.model.use_sentiment_adapter:
        raise InvalidInputError(f"The sentiment adapter was requested, but {reason}.")
    return None


def _select_outputs_by_name(classes: list[str]) -> list[int] | None:
    if (ranks := get_sentiment_ranks(classes)) is None:
        return None
    if max(map(abs, ranks)) == 2:
        return [SCALE_OUTPUTS[5][rank + 2] for rank in ranks]
    return [SCALE_OUTPUTS[3][rank + 1] if 0 in ranks else SCALE_OUTPUTS[2][rank > 0] for rank in ranks]


def _compare_groups(lower: Sequence[Tensor], higher: Sequence[Tensor]) -> tuple[float, float]:
    """The AUC with which `higher` exceeds `lower`, and its two-sided p-value."""
    low, high = torch.cat(list(lower)), torch.cat(list(higher))
    if not len(low) or not len(high):  # a fold may lack a rare class
        return 0.5, 1.0
    result = mannwhitneyu(high, low)
    return result.statistic / len(low) / len(high), result.pvalue


def infer_class_order(polarities: Tensor, labels: Tensor, classes: list[str]) -> tuple[list[int], bool]:
    """The class indices from the most negative to the most positive, and whether the rows support that order."""
    groups, half = [polarities[labels == index] for index in range(len(classes))], len(classes) // 2
    # Neighbors on a long scale, such as four and five stars, are hard to order, so codes keep their own order.
    keeps_order = len(classes) > 3 and all(map(is_label_code, classes))
    if keeps_order:
        order = list(range(len(classes)))[:: 1 if _compare_groups(groups[:half], groups[-half:])[0] >= 0.5 else -1]
    else:
        order = sorted(range(len(classes)), key=lambda index: float(groups[index].mean().nan_to_num()))
    groups = [groups[index] for index in order]
    auc, p_value = _compare_groups(groups[:half], groups[-half:])
    are_neighbors_ordered = keeps_order or all(
        _compare_groups([lower], [higher])[0] >= MIN_AUC_BETWEEN_NEIGHBORS for lower, higher in pairwise(groups)
    )
    return order, auc >= MIN_AUC_BETWEEN_HALVES and p_value < SIGNIFICANCE_LEVEL and are_neighbors_ordered


def initialize_from_adapter(
    model: Any, tokenizer: InstructionTokenizer, adapter: SentimentAdapter, rows: list[Example], config: TrainingConfig
) -> bool:
    """Returns false if the labels are no sentiment scale. The model has then been changed, and must be discarded."""
    classes = get_class_names(model.config)
    named_outputs = _select_outputs_by_name(classes)
    adapter.apply_to(model, named_outputs or SCALE_OUTPUTS[len(classes)])
    sample = sample_stratified(rows, MAX_PROBE_ROWS, config.seed)
    token_ids, _ = encode_inputs(tokenizer, [row.inputs for row in sample])
    logits = TorchBackend(model.eval(), tokenizer.pad_token_id).run(token_ids)["logits"].clone()
    labels, ranks = torch.tensor([row.label for row in sample]), torch.arange(len(classes))
    if named_outputs is None:
        order, is_supported = infer_class_order(logits[:, -1] - logits[:, 0], labels, classes)
        if not (is_supported or config.model.use_sentiment_adapter):
            return False
        ranks = torch.tensor(order).argsort()

    # The user's classes may be more or less frequent than the adapter's, or begin elsewhere on the scale.
    sample = [Example("", row.label, row_index=index) for index, row in enumerate(sample)]
    indices = [
        row.row_index for row in (oversample_minority_classes(sample) if config.data.repeat_rare_classes else sample)
    ]
    calibration = fit_parameters(logits[indices][:, ranks].double(), labels[indices], with_bias=True)[1]
    with torch.no_grad():
        for layer in model.get_output_layers():
            layer.weight.copy_(layer.weight[ranks] / calibration.temperature)
            layer.bias.copy_(layer.bias[ranks] / calibration.temperature)
        model.classifier.bias += torch.tensor(calibration.bias)
    scale_ranks = ranks if named_outputs is None else torch.tensor(named_outputs).argsort().argsort()
    if infer_class_values(classes) is None:
        model.config.class_values = assign_class_values(classes, scale_ranks.tolist())
    if getattr(model, "slot", None) is not None:
        model.config.label_words = [SENTIMENT_SCALES[len(classes)][rank] for rank in scale_ranks]
    return True
