"""Carries what the head of a fine-tuned `--backbone` knows into a new model's output layers."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, RidgeCV
from transformers import PreTrainedModel

from ..arguments import InferenceArguments
from ..configuration.configuration_base import SINGLE_LABEL
from ..data.readers import SAMPLE_FILE
from ..data.splits import Example, sample_stratified
from ..inference.backends import EMBEDDINGS, ModelBackend
from ..inference.checkpoints import ModelInfo
from ..inference.classifier import Classifier
from ..modeling.inference import Input, encode_inputs
from ..modeling.model_utils import get_output_layers, match_classes
from ..modeling.tasks import get_class_names
from ..tokenization.tokenization_instruction import InstructionTokenizer

MAX_TRANSFER_ROWS = 256
RIDGE_PENALTIES = np.logspace(-1, 4, 11)


def _convert_logits(logits: NDArray[np.float32], labels: list[int], class_count: int) -> NDArray[np.float32]:
    """The old head's logits as logits of the new classes. The first rows have `labels`, and fit the conversion."""
    regression = LogisticRegression(class_weight="balanced", max_iter=1000).fit(logits[: len(labels)], labels)
    log_probabilities = regression.predict_log_proba(logits)
    converted = np.full((len(logits), class_count), log_probabilities.min(), np.float32)  # a fold may lack a class
    converted[:, regression.classes_] = log_probabilities
    return converted


def transfer_head(
    model: PreTrainedModel, tokenizer: InstructionTokenizer, base: ModelInfo, rows: list[Example], seed: int
) -> None:
    """Fits the output layers to reproduce the old head, by ridge regression. That works for any head's architecture."""
    if base.config.problem_type not in (None, SINGLE_LABEL) or len(get_class_names(base.config)) < 2:
        return
    teacher = Classifier(base, InferenceArguments(device="cpu"))
    classes, sample = get_class_names(model.config), sample_stratified(rows, MAX_TRANSFER_ROWS, seed)
    labels = [row.label for row in sample]
    # The teacher labels the bundled texts too, so that a few rows are enough.
    extra_texts = [] if tokenizer.aspect_column else pd.read_csv(SAMPLE_FILE)["text"]
    inputs: list[Input] = [*(row.inputs for row in sample), *extra_texts]
    token_ids = encode_inputs(tokenizer, inputs)[0]
    logits = teacher.compute_outputs([*(row.text for row in sample), *extra_texts])["logits"].numpy()
    origins = match_classes(teacher.classes, classes)
    if None not in origins:
        targets = logits[:, np.array(origins)]
    elif len(set(labels)) > 1:
        targets = _convert_logits(logits, labels, len(classes))
    else:
        return
    backend = ModelBackend(model.eval(), tokenizer)
    backend.outputs_embeddings = True
    layers = get_output_layers(model)
    ridge = RidgeCV(RIDGE_PENALTIES, fit_intercept=layers[0].bias is not None)
    ridge.fit(backend.run(token_ids)[EMBEDDINGS].double().numpy(), targets - targets.mean(axis=1, keepdims=True))
    weights = torch.from_numpy(ridge.coef_).split([layer.in_features for layer in layers], dim=1)
    with torch.no_grad():
        for layer, weight in zip(layers, weights, strict=True):
            layer.weight.copy_(weight)
            if layer.bias is not None:
                layer.bias.copy_(torch.as_tensor(ridge.intercept_) / len(layers))
