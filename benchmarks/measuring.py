"""What the benchmarks share. Peak memory needs Linux or macOS."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_RSS_UNITS_IN_A_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


def measure_command(command: Sequence[Any]) -> tuple[float, float]:
    """The command's seconds and its peak resident megabytes, which start from this process's size."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss / _RSS_UNITS_IN_A_MEGABYTE


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_IN_A_MEGABYTE


def run_in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """So that no contender inherits another's memory, caches or allocator settings."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def truncate_texts(texts: Sequence[str], tokenizer: Any, max_length: int) -> list[str]:
    """Cleaned and truncated by our `tokenizer`, so that a peer too reads the start and the end."""
    from sentiheads.tokenization.preprocessing import clean_text  # a measured process starts from this one's size

    return [
        tokenizer.decode(ids, skip_special_tokens=True) if is_truncated else clean_text(text)
        for text, ids, is_truncated in zip(texts, *tokenizer.encode_rows(texts, max_length), strict=True)
    ]
