"""
From raw texts to labels: our pipeline and exports beside a plain head on the same backbone, in turn, in one run.

    python benchmarks/serving_speed.py MODEL PLAIN TRAIN.parquet TEST.parquet [--exports DIR ...] [--student DIR]

PLAIN was trained like MODEL, with `--method plain`. The peers run it with the backbone's own tokenizer.

Each contender has its own process. It warms up, and a peer is tuned, on texts of TRAIN. Then it is timed and scored on
texts of TEST that it has not seen, all in one call, and timed on short ones, one a call.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from operator import eq
from pathlib import Path
from statistics import mean, median
from typing import Any

import pyarrow.parquet as pq
from measuring import get_peak_megabytes, run_in_new_process

SINGLE_CALLS = 60

Classify = Callable[[list[str]], list[int]]


def time_call(classify: Classify, texts: list[str]) -> tuple[float, list[int]]:
    start = time.perf_counter()
    classes = classify(texts)
    return time.perf_counter() - start, classes


def build_class_predictor(pipe: Any, **options: Any) -> Classify:
    numbers = pipe.model.config.label2id
    return lambda texts: [numbers[record_labels["label"]] for record_labels in pipe(texts, **options)]


def open_plain(plain: str, backbone: str, **options: Any) -> Any:
    from transformers import pipeline

    # With Hub kernels, a GPU needs the network.
    return pipeline("text-classification", plain, tokenizer=backbone, model_kwargs={"use_kernels": False}, **options)


def build_stock_pipeline(plain: str, backbone: str) -> list[Classify]:
    return [build_class_predictor(open_plain(plain, backbone), truncation=True)]


def build_tuned_pipeline(plain: str, backbone: str) -> list[Classify]:
    """In bfloat16 where that is native, on texts that are sorted by length, at three batch sizes."""
    import torch

    from sentiheads.modeling.inference import has_native_bf16

    torch.backends.cuda.enable_cudnn_sdp(False)  # as ours does
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    pipe = open_plain(plain, backbone, dtype="bfloat16" if has_native_bf16(device) else "float32")

    def classify(batch_size: int, texts: list[str]) -> list[int]:
        ordered = sorted(texts, key=len)
        classes = dict(
            zip(ordered, build_class_predictor(pipe, truncation=True, batch_size=batch_size)(ordered), strict=True)
        )
        return [classes[text] for text in texts]

    return [partial(classify, size) for size in ((1, 4, 32) if pipe.device.type == "cpu" else (32, 128, 512))]


def quantize_plain_head(plain: str, backbone: str, texts: list[str], directory: str) -> None:
    """NNCF's recipe for transformers, on every layer."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from sentiheads._compat import import_without_telemetry
    from sentiheads.exporting.graph import write_onnx

    openvino, nncf = map(import_without_telemetry, ("openvino", "nncf"))
    tokenizer: Any = AutoTokenizer.from_pretrained(backbone)
    write_onnx(AutoModelForSequenceClassification.from_pretrained(plain), tokenizer, Path(directory, "plain.onnx"))
    rows = nncf.Dataset([dict(tokenizer(text, truncation=True, return_tensors="np")) for text in texts[:32]])
    graph = openvino.Core().read_model(Path(directory, "plain.onnx"))
    graph = nncf.quantize(graph, rows, model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(graph, Path(directory, "plain.xml"), compress_to_fp16=False)


def build_openvino_peer(backbone: str, directory: str) -> list[Classify]:
    """With batches sorted by length and rounded to few shapes, at two sizes, and for latency or for throughput."""
    from transformers import AutoTokenizer

    from sentiheads._compat import import_without_telemetry
    from sentiheads.modeling.inference import batch_by_length, compute_padded_widths, pad_rows

    openvino = import_without_telemetry("openvino")
    tokenizer: Any = AutoTokenizer.from_pretrained(backbone)

    def classify(queue: Any, batch_tokens: int, texts: list[str]) -> list[int]:
        rows, labels = tokenizer(texts, truncation=True)["input_ids"], dict[int, int]()

        def record_labels(request: Any, batch: list[int]) -> None:
            labels.update(zip(batch, request.get_output_tensor(0).data.argmax(axis=1).tolist(), strict=True))

        queue.set_callback(record_labels)
        for batch in batch_by_length(widths := compute_padded_widths([*map(len, rows)]), batch_tokens):
            inputs = pad_rows([rows[row] for row in batch], tokenizer.pad_token_id, widths[batch[0]])
            queue.start_async([values.numpy() for values in inputs], batch)
        queue.wait_all()
        return [labels[row] for row in range(len(rows))]

    queues = [
        openvino.AsyncInferQueue(
            openvino.Core().compile_model(Path(directory, "plain.xml"), "CPU", {"PERFORMANCE_HINT": hint})
        )
        for hint in ("LATENCY", "THROUGHPUT")
    ]
    return [partial(classify, queue, batch_tokens) for queue, batch_tokens in product(queues, (1024, 2048))]


def build_custom_pipeline(model: str) -> list[Classify]:
    from transformers import pipeline

    return [build_class_predictor(pipeline("text-classification", model, trust_remote_code=True))]


def build_exported_pipeline(directory: str) -> list[Classify]:
    from sentiheads import ExportedPipeline

    return [build_class_predictor(ExportedPipeline(directory))]


def time_contender(
    build: Any, known: list[str], texts: list[str], labels: list[int], singles: list[str]
) -> dict[str, float]:
    """`build` gives one or more ways to classify, of which the fastest on the known texts is timed."""
    start = time.perf_counter()
    import transformers

    transformers.logging.set_verbosity_error()
    ways = build()
    ways[0](known[:1])
    start_up = time.perf_counter() - start
    for classify in ways:
        classify(known)
    classify = ways[0] if len(ways) == 1 else min(ways, key=lambda way: time_call(way, known)[0])
    seconds, classes = time_call(classify, texts)
    calls = [time_call(ways[0], [text])[0] for text in singles][len(singles) // 2 :]  # the first half warms up
    return {
        "texts/s": len(texts) / seconds,
        "% right": 100 * mean(map(eq, classes, labels)),
        "ms for one": 1000 * median(calls or [0]),
        "s to the first answer": start_up,
        "peak MB": get_peak_megabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "plain", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--exports", nargs="*", default=[])
    parser.add_argument("--student", help="One that `sentiheads distill` trained from MODEL.")
    parser.add_argument("--backbone", default="distilbert/distilroberta-base", help="The models' own.")
    args = parser.parse_args()
    known = pq.read_table(args.train)["text"][: args.rows // 5].to_pylist()
    unseen = pq.read_table(args.test)[-args.rows - 2 * SINGLE_CALLS :]
    texts, labels = (unseen[column][: args.rows].to_pylist() for column in ("text", "label"))
    singles = [text for text in unseen["text"][args.rows :].to_pylist() if len(text) <= 280]
    with tempfile.TemporaryDirectory() as temporary_directory:
        contenders = {
            "stock pipeline": partial(build_stock_pipeline, args.plain, args.backbone),
            "tuned pipeline": partial(build_tuned_pipeline, args.plain, args.backbone),
            "our pipeline": partial(build_custom_pipeline, args.model),
        }
        if args.student:
            contenders["student"] = partial(build_custom_pipeline, args.student)
        if args.exports:
            run_in_new_process(quantize_plain_head, args.plain, args.backbone, known, temporary_directory)
            contenders["plain int8"] = partial(build_openvino_peer, args.backbone, temporary_directory)
            contenders |= {
                Path(directory).name: partial(build_exported_pipeline, directory) for directory in args.exports
            }
        results = {}
        for name, build in contenders.items():
            results[name] = result = run_in_new_process(time_contender, build, known, texts, labels, singles)
            figures = [f"{value:,.1f} {unit}" for unit, value in result.items()]
            for peer in sorted(
                results.keys() & {"stock pipeline", "tuned pipeline", "our pipeline", "plain int8"} - {name}
            ):
                figures.append(f"{result['texts/s'] / results[peer]['texts/s']:.2f}x {peer}")
            print(f"RESULT {name}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
