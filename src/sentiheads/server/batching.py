"""A bounded queue in front of the model. Whatever arrives during one computation forms the next batch."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from .scoring import Job, Records

MAX_BATCH_SIZE = 128  # a larger one gains little, and delays its earliest request


class QueueFullError(Exception):
    pass


class Batcher:
    """Use it from one event loop. `compute` runs in one other thread, so the loop can reject requests meanwhile."""

    def __init__(self, compute: Callable[[Sequence[Job]], list[Records | Exception]], max_queue_size: int) -> None:
        self.queue_size = 0  # of the jobs that are waiting or running
        self._compute, self._max_queue_size = compute, max_queue_size
        self._waiting: deque[tuple[Job, asyncio.Future[Records]]] = deque()
        self._thread = ThreadPoolExecutor(1, "model")
        self._task: asyncio.Task[None] | None = None

    async def submit(self, job: Job) -> Records:
        if self.queue_size + job.size > self._max_queue_size:
            raise QueueFullError(f"The queue is at its limit of {self._max_queue_size} texts. Try again later.")
        self.queue_size += job.size
        self._waiting.append((job, future := asyncio.get_running_loop().create_future()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_queue())
        return await future

    async def _drain_queue(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            size = batch[0][0].size
            while self._waiting and size + self._waiting[0][0].size <= MAX_BATCH_SIZE:
                batch.append(self._waiting.popleft())
                size += batch[-1][0].size
            jobs, futures = zip(*batch, strict=True)
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._compute, jobs)
            self.queue_size -= size
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    future.set_exception(result) if isinstance(result, Exception) else future.set_result(result)
