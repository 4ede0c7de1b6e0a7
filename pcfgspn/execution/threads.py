"""Worker threads in this process.

They are daemons, unlike those of `ThreadPoolExecutor`, so Ctrl-C does not wait for a long chunk.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from pcfgspn.execution.blas import limit_blas_threads

Task = tuple[Future[Any], Callable[[], Any]]


class ThreadJob:
    def __init__(self, threads: int, function: Callable[[Any, Any], Any], shared: Any) -> None:
        self.threads = threads
        self._call = functools.partial(function, shared)
        self._tasks = _get_pool(threads, os.getpid())

    def submit(self, chunk: Any) -> Future[Any]:
        future: Future[Any] = Future()
        task = future, functools.partial(self._call, chunk)
        if isinstance(threading.current_thread(), _Worker):
            _run_task(*task)  # A worker that waited for its own pool could deadlock.
        else:
            self._tasks.put(task)
        return future

    def wait_for_result(self, future: Future[Any]) -> Any:
        while not wait([future], timeout=0.1).done:
            pass  # A wait with no timeout would miss a SIGINT just before it, or one delivered to a worker.
        return future.result()


class _Worker(threading.Thread):
    def __init__(self, tasks: SimpleQueue[Task]) -> None:
        super().__init__(name="pcfgspn", daemon=True)
        self._tasks = tasks

    def run(self) -> None:
        while True:
            _run_task(*self._tasks.get())


@functools.cache
def _get_pool(threads: int, process: int) -> SimpleQueue[Task]:
    """The queue of a persistent pool. It is keyed by process id, since threads do not survive a fork."""
    tasks: SimpleQueue[Task] = SimpleQueue()
    for _ in range(threads):
        _Worker(tasks).start()
    return tasks


def _run_task(future: Future[Any], call: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            with limit_blas_threads():  # Some builds of BLAS keep a limit for each calling thread.
                result = call()
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)
