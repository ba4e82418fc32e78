"""Predicts a file in shards, which a launcher's processes share and an interrupted run keeps."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from ..arguments import InferenceArguments
from ..configuration.errors import InvalidInputError
from ..data.table import Row
from ..data.training_record import fingerprint_weights
from ..distributed import join_process_group, run_on_main_process
from ..modeling.inference import SORT_BUFFER_SIZE
from ..utils import create_progress_bar, write_json
from .checkpoints import validate_files
from .classifier import Classifier
from .exports import list_graph_files
from .file_prediction import PredictionInput, PredictionSummary, write_predictions
from .prediction_columns import PredictionColumns

SHARD_ROWS = SORT_BUFFER_SIZE  # so that the batches, and with them the rounding, are those of one process

Shard = list[tuple[Row, dict[str, str] | None]]


def select_local_device(arguments: InferenceArguments) -> InferenceArguments:
    """Each of a machine's processes takes its own GPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or arguments.device not in (None, accelerator.type) or "LOCAL_RANK" not in os.environ:
        return arguments
    index = int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
    return replace(arguments, device=f"{accelerator.type}:{index}")


def _compute_job_fingerprint(classifier: Classifier, columns: PredictionColumns) -> bytes:
    """All but the texts that a prediction depends on."""
    if classifier.model is None:
        digest, directory = hashlib.sha256(), Path(classifier.info.name)
        for name in list_graph_files(directory):
            with (directory / name).open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        weights = digest.hexdigest()
    else:
        weights = fingerprint_weights(classifier.model.parameters())
    settings = [classifier.config.to_diff_dict(), classifier.info.tokenizer_config, classifier.arguments.dtype]
    return json.dumps([weights, settings, asdict(columns)], sort_keys=True, default=str).encode()


def _iter_shards(data: PredictionInput, directory: Path, fingerprint: bytes) -> Iterator[tuple[Path, Shard]]:
    """A shard's name is a hash of the job and its inputs, so that no other run's result is taken for it."""
    rows = data.iter_inputs()
    while shard := list(islice(rows, SHARD_ROWS)):
        digest = hashlib.sha256(fingerprint + json.dumps([inputs for _, inputs in shard]).encode())
        yield directory / f"{digest.hexdigest()[:32]}.json", shard


def _iter_saved_predictions(shards: Iterator[tuple[Path, Shard]]) -> Iterator[tuple[Row, Row]]:
    for path, shard in shards:
        if not path.exists():
            raise InvalidInputError(
                f"A shard is missing from {path.parent}. All machines need that directory on a shared file system, "
                "and the same model, input and flags."
            )
        validate_files([path], "Delete it and repeat the command.")
        yield from zip((row for row, _ in shard), json.loads(path.read_bytes())["predictions"], strict=True)


def _lock_directory(directory: Path, lock: FileLock) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another run is writing to {directory}. Choose another --output.") from None


def predict_shards(
    output: Path, data: PredictionInput, classifier: Classifier, columns: PredictionColumns
) -> PredictionSummary:
    """Every process returns once the main one has written `output`."""
    directory, fingerprint = output.with_name(f"{output.name}.shards"), _compute_job_fingerprint(classifier, columns)
    lock = FileLock(directory / "lock")

    def merge_shards() -> PredictionSummary:
        summary = write_predictions(
            output, data, columns, _iter_saved_predictions(_iter_shards(data, directory, fingerprint))
        )
        lock.release()
        shutil.rmtree(directory)
        return summary

    with join_process_group() as (rank, process_count):
        try:
            run_on_main_process(lambda: _lock_directory(directory, lock))
            if not directory.is_dir():
                raise InvalidInputError(f"Process {rank} cannot see {directory}. Put --output on a shared file system.")
            with create_progress_bar(None if rank else "predict", data.row_count) as bar:
                for index, (path, shard) in enumerate(_iter_shards(data, directory, fingerprint)):
                    if index % process_count == rank and not path.exists():
                        predictions = [cells for _, cells in classifier.iter_predictions(shard, columns)]
                        write_json(path, {"predictions": predictions})
                    bar.update(len(shard))
            if process_count > 1:
                torch.distributed.barrier()
            return run_on_main_process(merge_shards)
        finally:
            lock.release()
