"""Traces a model into an ONNX graph with a dynamic batch size and sequence length."""

import copy
import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.pytorch_utils import Conv1D

from ..configuration.configuration_cisea_mrfe import CiseaMrfeConfig
from ..configuration.lexicon import CONTRAST_WORDS
from ..inference.backends import EMBEDDINGS, GRAPH_INPUTS, run_with_embeddings
from ..inference.exports import ONNX_WEIGHTS_FILE
from ..modeling.inference import Outputs
from ..modeling.modeling_base import SentiheadsClassifier
from ..modeling.mrfe import HASH_MODULUS, MAX_TOKENS_IN_A_WORD, ModifierScope, compute_rolling_hash, normalize_word
from ..modeling.tasks import get_emotion_task

OPSET = 20


class WordAutomaton(ModifierScope):
    """
    Finds negators and attenuators without 64-bit arithmetic, which OpenVINO lacks.

    It precomputes the rolling hash for the prefixes of the words that are sought. A word's code is its index among
    them. The empty word is the first, and the code after the last stands for any other word.
    """

    def __init__(self, config: CiseaMrfeConfig, source: ModifierScope) -> None:
        super().__init__(config)
        self.load_state_dict(source.state_dict())
        words = [normalize_word(word) for word in (*config.negators, *config.attenuators, *CONTRAST_WORDS)]
        hashes = torch.tensor(
            sorted({compute_rolling_hash(word[:end]) for word in words for end in range(len(word) + 1)})
        )

        def get_code(values: Tensor) -> Tensor:
            indices = torch.searchsorted(hashes, values).clamp(max=len(hashes) - 1)
            return torch.where(hashes[indices] == values, indices, len(hashes))

        own_hash, shift = self.token_hash.long(), self.token_shift.long()
        steps = get_code((hashes * shift[:, None] + own_hash[:, None]) % HASH_MODULUS)  # [token, code before it]
        after_another_word = torch.where(shift == 0, steps[:, 0], len(hashes))
        steps, kinds = torch.cat([steps, after_another_word[:, None]], dim=1).short().unique(dim=0, return_inverse=True)
        self.steps = nn.Buffer(steps.flatten().long())
        self.first_step = nn.Buffer(kinds * steps.shape[1])  # most tokens share a row of steps
        self.token_shift.clamp_(max=1)
        self.negators, self.attenuators, self.contrast_words = (
            get_code(torch.tensor(sought, dtype=torch.long)).tolist()
            for sought in (self.negators, self.attenuators, self.contrast_words)
        )

    def compute_word_codes(self, ids: Tensor) -> Tensor:
        first_step = self.first_step[ids]
        codes = self.steps[first_step]
        for _ in range(MAX_TOKENS_IN_A_WORD - 1):
            codes = self.steps[first_step + pad(codes[:, :-1], (1, 0))]
        return codes


class _TracedModel(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).float().cpu().eval().requires_grad_(False)
        self.model.base_model.config._attn_implementation = "eager"  # NNCF cannot quantise the fused kernel's graph
        for path, module in list(self.model.named_modules()):
            if isinstance(module, ModifierScope):
                self.model.set_submodule(path, WordAutomaton(model.config, module))
            elif isinstance(module, Conv1D):  # GPT-2's, which traces to a node that ONNX Runtime keeps in float32
                linear = nn.Linear(module.nx, module.nf, device="meta")
                linear.load_state_dict({"weight": module.weight.T, "bias": module.bias}, assign=True)
                self.model.set_submodule(path, linear)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        def run_model() -> Outputs:
            if not isinstance(self.model, SentiheadsClassifier):
                return {"logits": self.model(input_ids=input_ids, attention_mask=attention_mask).logits}
            mask = attention_mask != 0
            output = self.model.classify(
                cast(Tensor, self.model.encode(input_ids, mask).last_hidden_state), input_ids, mask
            )
            return {name: output[name] for name in ("logits", "emotion_logits") if name in output}

        return tuple(run_with_embeddings(self.model, attention_mask, run_model).values())


def write_onnx(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, path: Path) -> None:
    batch = tokenizer(["A text to trace the model with.", "Short."], padding=True, return_tensors="pt")
    outputs = ["logits", *(["emotion_logits"] if get_emotion_task(model.config) else []), EMBEDDINGS]
    torch.onnx.register_custom_op_symbolic("aten::asinh", lambda graph, values: graph.op("Asinh", values), OPSET)
    with warnings.catch_warnings(), TemporaryDirectory(dir=path.parent) as directory:
        traced_path = Path(directory, path.name)
        warnings.simplefilter("ignore")  # of checks that the trace drops. The export's own check covers the result
        torch.onnx.export(
            _TracedModel(model).eval(),
            tuple(batch[name] for name in GRAPH_INPUTS),
            str(traced_path),  # only with a string does it write the weights of a graph over 2 GiB to files
            input_names=GRAPH_INPUTS,
            output_names=outputs,
            dynamic_axes={name: {0: "rows", 1: "tokens"} for name in GRAPH_INPUTS}
            | {name: {0: "rows"} for name in outputs},
            opset_version=OPSET,
            dynamo=False,  # `torch.export` would fix the LSTM's length
        )

        if len(list(Path(directory).iterdir())) == 1:
            traced_path.replace(path)
        else:
            import onnx  # an extra

            onnx.save(onnx.load(traced_path), path, save_as_external_data=True, location=ONNX_WEIGHTS_FILE)
            shutil.copymode(path, path.with_name(ONNX_WEIGHTS_FILE))
