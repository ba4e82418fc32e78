"""Each word's attribution for a prediction, by integrated gradients (Sundararajan et al. 2017)."""

import os
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ..arguments import InferenceArguments
from ..configuration.backbones import BACKBONES
from ..modeling.inference import get_batch_token_budget, validate_finite_outputs
from ..modeling.model_utils import get_encoder
from ..modeling.tasks import MultiLabelTask
from ..tokenization.tokenization_instruction import InstructionTokenizer
from ..utils import require_extra
from .checkpoints import ModelInfo
from .classifier import Classifier
from .explanation import Explanation, Word

STEPS = 16


class Explainer:
    """
    Explains the predictions of a checkpoint: `Explainer("my-model")("Not bad at all.")`. Use one for each thread.

    Args:
        model: The checkpoint's directory or Hub id.
        device: By default the GPU, if there is one.
        steps: The points at which the gradient is taken. More are slower and more exact.
    """

    def __init__(self, model: str | os.PathLike[str], device: str | None = None, steps: int = STEPS) -> None:
        require_extra("explain")
        info = ModelInfo.load(model)
        info.validate_sentiheads_checkpoint("explained")
        self._classifier = Classifier(info, InferenceArguments(device=device, dtype="float32"))
        assert self._classifier.model is not None and isinstance(self._classifier.tokenizer, InstructionTokenizer)
        self._model: Any = self._classifier.model.requires_grad_(False)
        self._tokenizer = self._classifier.tokenizer
        self._steps = steps

    def __call__(self, text: str, domain: str | None = None, aspect: str | None = None) -> Explanation:
        self._tokenizer.validate_domain(domain)
        self._tokenizer.validate_aspects([aspect])
        words, ids, word_indices = self._tokenizer.encode_words(text, domain, aspect)
        input_ids = torch.tensor([ids], device=self._model.device)
        output, head_weights = self._predict(input_ids)
        validate_finite_outputs(output)
        score, target = self._classifier.task.compute_probabilities(output.logits[0]).max(dim=0)

        text_positions = [position for position, word_index in enumerate(word_indices) if word_index is not None]
        word_of_token = torch.tensor([word_indices[position] for position in text_positions], dtype=torch.long)

        def sum_by_word(values: Tensor) -> Tensor:
            return torch.zeros(len(words), *values.shape[1:]).index_add(0, word_of_token, values[text_positions].cpu())

        attributions = sum_by_word(self._compute_attributions(input_ids, text_positions, int(target)))
        shares = (attributions / attributions.abs().sum().clamp(min=1e-12)).tolist()
        emotions: dict[str, float] = {}
        word_emotions: list[str | None] = [None] * len(words)
        if (task := self._classifier.emotion_task) is not None:
            names, scores = task.classes, task.compute_probabilities(output.emotion_logits[0]).tolist()
            emotions = dict(sorted(zip(names, scores, strict=True), key=lambda pair: -pair[1]))
            word_emotions = [names[index] for index in sum_by_word(output.token_emotion_logits[0]).argmax(dim=1)]
        included_indices = set(word_indices)
        explained = [
            Word(
                word,
                shares[index],
                index in included_indices,
                word_emotions[index] if index in included_indices else None,
            )
            for index, word in enumerate(words)
        ]
        return Explanation(self._classifier.classes[target], float(score), explained, emotions, head_weights)

    def _predict(self, input_ids: Tensor) -> tuple[Any, dict[int, list[float]]]:
        weights: list[list[float]] = []
        with ExitStack() as hooks:
            for gate in getattr(self._model, "head_gates", None) or ():
                hooks.enter_context(gate.register_forward_hook(lambda *call: weights.append(call[-1][0].tolist())))
            output = self._model(input_ids=input_ids, attention_mask=torch.ones_like(input_ids))
        depth = self._model.base_model.config.num_hidden_layers
        return output, dict(enumerate(weights, start=depth - len(weights) + 1))

    def _compute_attributions(self, input_ids: Tensor, text_positions: list[int], target: int) -> Tensor:
        """Each token's attribution for the target's log-odds, from a baseline of zero embeddings."""
        from captum.attr import IntegratedGradients  # an extra

        encoder = get_encoder(self._model)
        # A norm directly on the embeddings undoes the interpolation, so it is applied after that norm.
        interpolates_after_norm = getattr(
            BACKBONES.get(encoder.config.model_type), "normalizes_token_embeddings", False
        )
        table: Any = encoder.embeddings if interpolates_after_norm else encoder.get_input_embeddings()
        embedded = table(input_ids)
        baseline = embedded.clone()
        baseline[0, text_positions] = 0  # the instruction stays as it is

        def compute_log_odds(embeddings: Tensor) -> Tensor:
            ids = input_ids.expand(len(embeddings), -1)
            with table.register_forward_hook(lambda *_: embeddings):
                logits = self._model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
            if isinstance(self._classifier.task, MultiLabelTask):
                return logits[:, target]
            others = torch.cat([logits[:, :target], logits[:, target + 1 :]], dim=1)
            return logits[:, target] - others.logsumexp(dim=1)

        rows = max(1, get_batch_token_budget(input_ids.device) // input_ids.shape[1])
        with torch.backends.cudnn.flags(enabled=False):  # its LSTM has no gradient in eval mode
            attributions = IntegratedGradients(compute_log_odds).attribute(
                embedded, baseline, n_steps=self._steps, internal_batch_size=rows
            )
        return attributions[0].sum(dim=1).float()
