"""Post-training int8 quantization with NNCF, for OpenVINO and for ONNX Runtime."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._compat import import_without_telemetry
from ..inference.backends import GRAPH_INPUTS, GraphBackend, OnnxBackend, OpenVinoBackend

SMOOTH_QUANT_ALPHA = 0.7  # SmoothQuant's alpha: how much of the activations' range moves into the weights

_LAYER_NUMBER = re.compile(r"/(?:layers?|h)\.(\d+)/")


class Quantizer(ABC):
    """Reads, quantizes and saves a traced ONNX file as one runtime's graph object."""

    uses_7_bit_weights: bool  # without VNNI, sums of full-range products saturate 16 bits

    def __init__(self, onnx_file: Path) -> None:
        self.onnx_file = onnx_file

    @abstractmethod
    def read_graph(self) -> Any: ...

    @abstractmethod
    def save_graph(self, graph: Any, path: Path) -> None: ...

    @abstractmethod
    def build_backend(self, graph: Any, pad_token_id: int, max_length: int) -> GraphBackend: ...

    @abstractmethod
    def get_input_widths(self, graph: Any) -> dict[str, int | None]:
        """By node name: the width of its input if the node is a product with a weight, and otherwise None."""

    def quantize_graph(self, ignored_nodes: list[str], rows: list[list[int]]) -> Any:
        nncf = import_without_telemetry("nncf")
        nncf.disable_logging()
        return nncf.quantize(
            self.read_graph(),
            nncf.Dataset(
                [dict(zip(GRAPH_INPUTS, (np.array([row]), np.ones((1, len(row)), int)), strict=True)) for row in rows]
            ),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(rows),
            ignored_scope=nncf.Scope(names=ignored_nodes, validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=nncf.OverflowFix.ENABLE if self.uses_7_bit_weights else nncf.OverflowFix.DISABLE,
                disable_bias_correction=True,
                smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=SMOOTH_QUANT_ALPHA),
            ),
        )

    def generate_candidates(self, rows: list[list[int]]) -> Iterator[tuple[Any, str]]:
        """Graphs with ever fewer layers in int8, each with its description. `rows` set the activations' ranges."""
        widths = self.get_input_widths(self.read_graph())
        # Only the backbone's nodes have a layer number, so the heads stay in float32.
        layers = {
            name: (int(number[1]), width)
            for name, width in widths.items()
            if width and (number := _LAYER_NUMBER.search(name))
        }
        if not layers:
            return
        top, widest = max(number for number, _ in layers.values()), max(width for _, width in layers.values())
        # The feed-forward block's second product reads the widest input, which has the outliers.
        narrow = [name for name, (_, width) in layers.items() if width < widest]
        for chosen in (list(layers), narrow, [name for name in narrow if layers[name][0] > top // 2]):
            if chosen:
                graph = self.quantize_graph([name for name in widths if name not in chosen], rows)
                yield graph, f"int8 in {len(chosen)} of {len(layers)} linear layers"


class OpenVinoQuantizer(Quantizer):
    uses_7_bit_weights = False

    def read_graph(self) -> Any:
        return import_without_telemetry("openvino").Core().read_model(self.onnx_file)

    def save_graph(self, graph: Any, path: Path) -> None:
        import_without_telemetry("openvino").save_model(graph, path, compress_to_fp16=False)

    def build_backend(self, graph: Any, pad_token_id: int, max_length: int) -> GraphBackend:
        return OpenVinoBackend(graph, pad_token_id, max_length)

    def get_input_widths(self, graph: Any) -> dict[str, int | None]:
        return {
            node.get_friendly_name(): node.get_input_shape(1)[-1 if node.get_attributes()["transpose_b"] else -2]
            if node.get_type_name() == "MatMul" and node.get_input_partial_shape(1).is_static
            else None
            for node in graph.get_ordered_ops()
        }


class OnnxQuantizer(Quantizer):
    uses_7_bit_weights = True

    def read_graph(self) -> Any:
        import onnx  # an extra

        model = onnx.load(self.onnx_file)
        output_names = {output.name for output in model.graph.output}
        for node in model.graph.node:
            if node.op_type == "Cast" and node.output[0] in output_names:  # float32 to float32, on which NNCF fails
                node.op_type = "Identity"
                node.ClearField("attribute")
        return model

    def save_graph(self, graph: Any, path: Path) -> None:
        path.write_bytes(graph.SerializeToString())

    def build_backend(self, graph: Any, pad_token_id: int, max_length: int) -> GraphBackend:
        return OnnxBackend(graph.SerializeToString(), pad_token_id)

    def get_input_widths(self, graph: Any) -> dict[str, int | None]:
        widths = {weight.name: weight.dims[0] for weight in graph.graph.initializer if len(weight.dims) == 2}
        return {node.name: widths.get(node.input[1]) if node.op_type == "MatMul" else None for node in graph.graph.node}

    def quantize_graph(self, ignored_nodes: list[str], rows: list[list[int]]) -> Any:
        """With unsigned activations: ONNX Runtime runs products that share a signed one in float32."""
        from onnx import numpy_helper

        model = super().quantize_graph(ignored_nodes, rows)
        zero_points = {node.input[2] for node in model.graph.node if node.op_type == "QuantizeLinear"}
        for tensor in model.graph.initializer:
            if tensor.name in zero_points and (values := numpy_helper.to_array(tensor)).dtype == np.int8:
                tensor.CopyFrom(numpy_helper.from_array((values.astype(int) + 128).astype(np.uint8), tensor.name))
        return model


QUANTIZERS: dict[str, type[Quantizer]] = {"openvino": OpenVinoQuantizer, "onnx-int8": OnnxQuantizer}
