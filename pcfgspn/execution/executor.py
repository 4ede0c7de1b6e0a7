"""An ordered map with a bounded queue, on any kind of worker."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice, repeat
from typing import Any, Protocol

from pcfgspn.errors import InputError
from pcfgspn.execution.blas import limit_blas_threads
from pcfgspn.execution.cgroups import read_cpu_limits
lazy from pcfgspn.execution.cluster import ClusterJob
lazy from pcfgspn.execution.threads import ThreadJob

# Chunks in flight for each worker thread: enough that one slow chunk does not leave the others idle.
BACKLOG = 4


class ChunkRunner(Protocol):
    """Workers that apply one function, with its shared argument, to submitted chunks."""

    @property
    def threads(self) -> int: ...

    def submit(self, chunk: Any) -> Any:
        """A future, with `done` and `cancel`."""

    def wait_for_result(self, future: Any) -> Any: ...


@cache
def get_default_thread_count() -> int:
    """The CPUs that the affinity mask, `PYTHON_CPU_COUNT` and cgroup quotas allow this process."""
    return min([os.process_cpu_count() or 1, *read_cpu_limits()])


class Executor:
    """Runs chunks on `threads` local threads (default: all usable CPUs), or on the cluster at `scheduler`.

    It holds no resources, so it can be copied and pickled, and need not be closed.
    """

    def __init__(self, threads: int | None = None, scheduler: str | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"`threads` must be at least 1, not {threads}")
        self.threads = threads or get_default_thread_count()
        self.scheduler = scheduler

    def map[Shared, Chunk, Result](
        self, function: Callable[[Shared, Chunk], Result], shared: Shared, chunks: Iterable[Chunk]
    ) -> Iterator[Result]:
        """Yields `function(shared, chunk)` for each chunk, lazily and in order.

        Threads share `shared`. On a cluster all three must pickle, and a chunk may run twice.
        """
        if self.scheduler is not None:
            return _map_in_order(ClusterJob(self.scheduler, function, shared), chunks)
        return self._map_locally(function, shared, iter(chunks))

    def _map_locally[Shared, Chunk, Result](
        self, function: Callable[[Shared, Chunk], Result], shared: Shared, chunks: Iterator[Chunk]
    ) -> Iterator[Result]:
        with limit_blas_threads():
            # A single chunk is often faster to run here than to dispatch to a thread.
            first_chunks = list(islice(chunks, 2 if self.threads > 1 else 0))
            chunks = chain(first_chunks, chunks)
            if len(first_chunks) < 2:
                yield from map(function, repeat(shared), chunks, strict=False)
            else:
                yield from _map_in_order(ThreadJob(self.threads, function, shared), chunks)


def _map_in_order(job: ChunkRunner, chunks: Iterable[Any]) -> Iterator[Any]:
    futures: deque[Any] = deque()
    try:
        for chunk in chunks:
            futures.append(job.submit(chunk))
            while futures and (len(futures) >= BACKLOG * job.threads or futures[0].done()):
                yield job.wait_for_result(futures.popleft())
        while futures:
            yield job.wait_for_result(futures.popleft())
    finally:
        for future in futures:
            future.cancel()
