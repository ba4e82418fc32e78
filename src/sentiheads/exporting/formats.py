"""Writes the graph in a format, in a precision that keeps the model's predictions."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..configuration.errors import InvalidInputError
from ..data.unlabeled import Inputs
from ..inference.agreement import BenchmarkResult, run_benchmark
from ..inference.backends import OnnxBackend
from ..inference.classifier import Classifier
from ..inference.exports import GRAPH_FILES
from ..modeling.inference import Backend, Encode, Input
from .graph import write_onnx
from .quantization import QUANTIZERS, OpenVinoQuantizer, Quantizer

QUANTIZATION_SAMPLE_COUNT = 64  # set the ranges of int8's activations
MIN_LONG_QUANTIZATION_ROWS = 16
TIMING_ROWS = 64
MAX_ONNX_INT8_PARAMETERS = 500 * 10**6  # the float32 graph must fit one protobuf message, of 2 GiB
MIN_SPEEDUP = 1.1  # less is noise, and not worth the predictions that int8 changes

logger = logging.getLogger(__name__)


class ExportTexts(NamedTuple):
    fitting: Inputs
    checking: Inputs


class ExportedGraph(NamedTuple):
    backend: Backend
    benchmark: BenchmarkResult
    reference: BenchmarkResult  # the source's
    precision: str


def sample_quantization_rows(source: Classifier, inputs: list[dict[str, str]]) -> list[list[int]]:
    """Some are long, by joining texts if needed: ranges from tweets alone change 7% of the predictions on reviews."""
    rows, max_length = source.encode_inputs(inputs[:QUANTIZATION_SAMPLE_COUNT])[0], source.tokenizer.model_max_length
    missing_count = max(0, MIN_LONG_QUANTIZATION_ROWS - sum(len(row) >= max_length / 2 for row in rows))
    texts, characters = (row["text"] for row in cycle(inputs)), 10 * max_length
    joined = [
        " ".join(text[:characters] for text in islice(texts, max_length))[:characters] for _ in range(missing_count)
    ]
    return rows[missing_count:] + source.encode_inputs(joined)[0]


def _is_faster(encode: Encode, backend: Backend, baseline: Backend, inputs: Sequence[Input]) -> bool:
    throughputs = [run_benchmark(encode, candidate, inputs).texts_per_second for candidate in (backend, baseline) * 2]
    return max(throughputs[::2]) > MIN_SPEEDUP * max(throughputs[1::2])


def _select_graph(
    quantizer: Quantizer, source: Classifier, texts: ExportTexts, reference: BenchmarkResult
) -> tuple[Any, ExportedGraph]:
    """The graph with the most int8 layers that keeps the predictions, unless this CPU is as fast with none."""
    build_backend = partial(
        quantizer.build_backend, pad_token_id=source.backend.pad_token_id, max_length=source.tokenizer.model_max_length
    )
    float_graph, encode = quantizer.read_graph(), source.encode_inputs
    float_backend = build_backend(float_graph)
    for graph, precision in quantizer.generate_candidates(sample_quantization_rows(source, texts.fitting)):
        backend = build_backend(graph)
        if not _is_faster(encode, backend, float_backend, texts.checking[:TIMING_ROWS]):
            advice = " --format onnx-int8 may be faster." if isinstance(quantizer, OpenVinoQuantizer) else ""
            logger.info(f"Not {precision}: this CPU is about as fast without.{advice}")
            break  # fewer layers would gain still less
        if (benchmark := run_benchmark(encode, backend, texts.checking, precision)).meets_min_agreement(reference):
            return graph, ExportedGraph(backend, benchmark, reference, precision)
        logger.info(f"Not {precision}: {benchmark.compute_agreement(reference):.1%} of the predictions agree.")
    return float_graph, ExportedGraph(
        float_backend, run_benchmark(encode, float_backend, texts.checking, "no int8"), reference, "no int8"
    )


def write_graph(
    graph_format: str, source: Classifier, texts: ExportTexts, directory: Path, file_prefix: str = ""
) -> ExportedGraph:
    assert source.model is not None
    if graph_format == "onnx-int8" and (count := source.model.num_parameters()) > MAX_ONNX_INT8_PARAMETERS:
        raise InvalidInputError(
            f"--format onnx-int8 takes up to {MAX_ONNX_INT8_PARAMETERS:,} parameters, and the model has {count:,}. "
            "Use onnx or openvino."
        )
    reference = run_benchmark(source.encode_inputs, source.backend, texts.checking, "source", source.task)
    path = directory / (file_prefix + GRAPH_FILES[graph_format])
    if graph_format == "onnx":
        write_onnx(source.model, source.tokenizer, path)
        backend = OnnxBackend(path, source.backend.pad_token_id)
        exported = ExportedGraph(
            backend, run_benchmark(source.encode_inputs, backend, texts.checking, "float32"), reference, "float32"
        )
    else:
        with TemporaryDirectory(dir=directory) as temporary_directory:
            write_onnx(source.model, source.tokenizer, onnx_path := Path(temporary_directory, GRAPH_FILES["onnx"]))
            quantizer = QUANTIZERS[graph_format](onnx_path)
            graph, exported = _select_graph(quantizer, source, texts, reference)
            quantizer.save_graph(graph, path)
    # Not by agreement: among few texts, one near-tie would reject an exact graph.
    if not exported.benchmark.is_within_tolerance(reference):
        agreement, shift = (
            exported.benchmark.compute_agreement(reference),
            exported.benchmark.compute_score_shift(reference),
        )
        raise InvalidInputError(
            f"The graph does not give the model's predictions, so nothing was written: {agreement:.1%} of them agree, "
            f"and the probabilities move by {shift:.3f}."
        )
    return exported
