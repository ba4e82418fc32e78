"""The backends beyond the checkpoint's own: other publishers' PyTorch models, ONNX Runtime and OpenVINO."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .._compat import import_without_telemetry
from ..modeling.inference import Backend, Outputs, ProgressCallback, TorchBackend
from ..modeling.layers import gather_hidden_states
from ..modeling.model_utils import get_output_layers
from ..modeling.modeling_base import SentiheadsClassifier

if TYPE_CHECKING:
    import openvino

GRAPH_INPUTS = ["input_ids", "attention_mask"]
EMBEDDINGS = "embeddings"  # the name of that output

MAX_STREAMS = 4  # each has working memory of its own
# Streams need a second packed copy of the weights. At base size, only those in int8 then stay under 2 GB.
MAX_BYTES_FOR_STREAMS = 280 * 10**6
MIN_BATCHES_FOR_STREAMS = 4
# OpenVINO caches about 14 kernels for each input shape, which take 7 MB at base size. Its default is 5,000.
KERNEL_CACHE_CAPACITY = 300
OPENVINO_PAD_TO_MULTIPLE_OF = 4  # so that the kernels for every short text fit the cache


def run_with_embeddings(model: PreTrainedModel, mask: Tensor, run_model: Callable[[], Outputs]) -> Outputs:
    """Adds the features that the model's output layers read."""
    layers = get_output_layers(model)
    features: dict[int, list[Tensor]] = defaultdict(list)  # by thread, since other threads may share the model
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                layer.register_forward_pre_hook(lambda _, inputs: features[threading.get_ident()].append(inputs[0]))
            )
        outputs = run_model()
    embeddings = torch.cat(features[threading.get_ident()], dim=-1).float().cpu()
    if embeddings.ndim == 3:  # a causal classifier scores every token, and keeps the last
        embeddings = gather_hidden_states(embeddings, mask.sum(dim=1) - 1)
    return outputs | {EMBEDDINGS: embeddings}


class ModelBackend(TorchBackend):
    """Any PyTorch classifier, with the padding side and token types that its tokenizer gives."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, allow_bf16: bool = True) -> None:
        # A causal classifier finds the last token by the config's padding id.
        model_pad_token_id = getattr(model.config, "pad_token_id", None)
        pad_token_id = tokenizer.pad_token_id if model_pad_token_id is None else model_pad_token_id
        super().__init__(model, pad_token_id or 0, allow_bf16)
        self.supports_padding = model_pad_token_id is not None or isinstance(model, SentiheadsClassifier)
        self.pads_left = model.config.model_type == "xlnet"  # its head reads the last position
        probe = tokenizer("a")
        self.token_types = {
            token: kind
            for token, kind in zip(probe["input_ids"], probe.get("token_type_ids", ()), strict=False)
            if kind
        }
        self.outputs_embeddings = False

    def build_model_inputs(self, input_ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        if self.pads_left:
            order = mask.argsort(dim=1, stable=True)
            input_ids, mask = input_ids.gather(1, order), mask.gather(1, order)
        inputs = super().build_model_inputs(input_ids, mask)
        if self.token_types:
            inputs["token_type_ids"] = torch.stack(
                [kind * (input_ids == token) for token, kind in self.token_types.items()]
            ).sum(dim=0)
        return inputs

    def compute(self, input_ids: Tensor, mask: Tensor) -> Outputs:
        run_model = partial(super().compute, input_ids, mask)
        return run_with_embeddings(self.model, mask, run_model) if self.outputs_embeddings else run_model()

    def run(
        self, rows: list[list[int]], batch_size: int | None = None, on_progress: ProgressCallback | None = None
    ) -> Outputs:
        if self.supports_padding:
            return super().run(rows, batch_size, on_progress)
        return concatenate_outputs(TorchBackend.run(self, [row], 1, on_progress) for row in rows)


def concatenate_outputs(parts: Iterable[Outputs]) -> Outputs:
    outputs = list(parts)
    return {name: torch.cat([part[name] for part in outputs]) for name in outputs[0]}


class GraphBackend(Backend):
    """An exported graph."""

    output_names: list[str]
    outputs_embeddings = False

    def _select_outputs(self, arrays: Iterable[NDArray[np.float32]]) -> Outputs:
        outputs = zip(self.output_names, arrays, strict=True)
        return {
            name: torch.from_numpy(array) for name, array in outputs if name != EMBEDDINGS or self.outputs_embeddings
        }


class OnnxBackend(GraphBackend):
    def __init__(self, graph: Path | bytes, pad_token_id: int) -> None:
        super().__init__(pad_token_id)
        onnxruntime = import_without_telemetry("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Between calls, spinning threads would take the cores from a cascade's other stages.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.output_names = [output.name for output in self._session.get_outputs()]

    def compute(self, input_ids: Tensor, mask: Tensor) -> Outputs:
        return self._select_outputs(
            self._session.run(None, {"input_ids": input_ids.numpy(), "attention_mask": mask.numpy()})
        )


class OpenVinoBackend(GraphBackend):
    """
    Args:
        graph: An `openvino.Model`.
        max_length: The longest row that the graph takes.
        weight_bytes: The size of its weights. Under `MAX_BYTES_FOR_STREAMS`, each group of cores runs its own batch,
            which is a tenth faster.
    """

    def __init__(
        self,
        graph: "openvino.Model",
        pad_token_id: int,
        max_length: int,
        weight_bytes: float = math.inf,
        **properties: object,
    ) -> None:
        super().__init__(pad_token_id)
        self._graph, self._max_length, self._properties = graph, max_length, properties
        known_names = {"logits", "emotion_logits", EMBEDDINGS}
        self.output_names = [min(output.get_names() & known_names) for output in graph.outputs]
        self.stream_count = min(torch.get_num_threads(), MAX_STREAMS) if weight_bytes <= MAX_BYTES_FOR_STREAMS else 1
        self._idle_requests = {1: self._compile(1)}  # by stream count

    def _compile(self, stream_count: int) -> "SimpleQueue[openvino.InferRequest]":
        properties = {
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "CPU_RUNTIME_CACHE_CAPACITY": KERNEL_CACHE_CAPACITY // stream_count,
            **({"NUM_STREAMS": stream_count} if stream_count > 1 else {}),
        }
        compiled = (
            import_without_telemetry("openvino").Core().compile_model(self._graph, "CPU", properties | self._properties)
        )
        requests: SimpleQueue[openvino.InferRequest] = SimpleQueue()
        for _ in range(stream_count):
            requests.put(compiled.create_infer_request())
        return requests

    def compute(self, input_ids: Tensor, mask: Tensor, stream_count: int = 1) -> Outputs:
        input_ids, mask = pad_to_multiple(input_ids, mask, self.pad_token_id, self._max_length)
        request = self._idle_requests[stream_count].get()
        try:
            outputs = request.infer({"input_ids": input_ids.numpy(), "attention_mask": mask.numpy()})
        finally:
            self._idle_requests[stream_count].put(request)
        return self._select_outputs(outputs.to_tuple())

    def compute_batches(self, batches: Iterable[tuple[Tensor, Tensor]], batch_count: int) -> Iterator[Outputs]:
        if self.stream_count == 1 or batch_count < MIN_BATCHES_FOR_STREAMS:
            yield from super().compute_batches(batches, batch_count)
            return
        if self.stream_count not in self._idle_requests:
            self._idle_requests.setdefault(self.stream_count, self._compile(self.stream_count))
        with ThreadPoolExecutor(self.stream_count) as threads:
            yield from threads.map(lambda batch: self.compute(batch[0], batch[1], self.stream_count), batches)


def pad_to_multiple(input_ids: Tensor, mask: Tensor, pad_token_id: int, max_length: int) -> tuple[Tensor, Tensor]:
    width = input_ids.shape[1]
    padding = (0, max(0, min(-width % OPENVINO_PAD_TO_MULTIPLE_OF, max_length - width)))
    return pad(input_ids, padding, value=pad_token_id), pad(mask, padding)
