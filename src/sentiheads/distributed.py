"""Coordinates the processes of a launcher."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as distributed

Result = TypeVar("Result")

MAIN_PROCESS_TIMEOUT = timedelta(days=30)


@contextmanager
def join_process_group() -> Iterator[tuple[int, int]]:
    """This process's rank, and the number of processes. For work that exchanges no tensors, gloo suits any device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield 0, 1
        return
    if is_new := not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=MAIN_PROCESS_TIMEOUT)
    yield distributed.get_rank(), distributed.get_world_size()
    if is_new:
        distributed.destroy_process_group()


def run_on_main_process(work: Callable[[], Result]) -> Result:
    """
    Gives every process the result. They wait in a group of their own, to which `ddp_timeout` does not apply.

    If the main process dies, its connections close, and that ends the others.
    """
    if not distributed.is_initialized():
        return work()
    group = distributed.new_group(backend="gloo", timeout=MAIN_PROCESS_TIMEOUT)
    result: list[Any] = [work() if distributed.get_rank() == 0 else None]
    distributed.broadcast_object_list(result, src=0, group=group)
    distributed.destroy_process_group(group)
    return result[0]
