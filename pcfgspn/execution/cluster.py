"""Runs chunks on the workers of a Dask cluster."""

import pickle
import secrets
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from pcfgspn.errors import InputError, MissingExtraError, logger
from pcfgspn.execution.blas import limit_blas_threads

try:
    import cloudpickle
    import distributed
except ImportError:
    raise MissingExtraError("Dask", "cluster") from None

CONNECT_SECONDS = 10
WORKER_POLL_SECONDS = 1.0  # The delay before a new worker receives chunks
JOB_CACHE_SIZE = 2  # Unpickled jobs that a worker caches

_clients: dict[str, distributed.Client] = {}
_jobs: dict[bytes, Any] = {}
_jobs_lock = threading.Lock()


class ClusterJob:
    def __init__(self, address: str, function: Callable[[Any, Any], Any], shared: Any) -> None:
        self._address = address
        self._client = _connect(address)
        self._key = f"pcfgspn-{secrets.token_hex(16)}"
        self._run = _make_version_checked_task()
        self._assignments: list[tuple[Any, str]] = []
        with self._translate_errors(), warnings.catch_warnings():
            self._poll_workers()
            # Unlike scattered data, a task survives the loss of a worker: the scheduler can rerun it.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._payload = self._client.submit(bytes, cloudpickle.dumps((function, shared)), key=self._key)

    @property
    def threads(self) -> int:
        return sum(self._workers.values())

    def submit(self, chunk: Any) -> Any:
        with self._translate_errors():
            if time.monotonic() > self._poll_time + WORKER_POLL_SECONDS:
                self._poll_workers()
            # By default Dask would send all chunks to the one worker that has the payload.
            self._assignments = [(future, worker) for future, worker in self._assignments if not future.done()]
            load = Counter(worker for _, worker in self._assignments)
            target = min(self._workers, key=lambda worker: load[worker] / self._workers[worker])
            # Pickled, since Dask would search a list or a tuple for tasks, item by item.
            arguments = (self._key.encode(), self._payload, cloudpickle.dumps(chunk))
            future = self._client.submit(self._run, *arguments, workers=[target], allow_other_workers=True, pure=False)
        self._assignments.append((future, target))
        return future

    def wait_for_result(self, future: Any) -> Any:
        with self._translate_errors(future):
            return future.result()

    def _poll_workers(self) -> None:
        self._workers: dict[str, int] = self._client.nthreads()
        if not self._workers:
            logger.warning(f"Waiting for a worker; start one with: dask worker {self._address}")
        while not self._workers:
            self._client.wait_for_workers(1)
            self._workers = self._client.nthreads()
        self._poll_time = time.monotonic()

    @contextmanager
    def _translate_errors(self, future: Any = None) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker:
            raise InputError(
                f"several workers of {self._address} died on the same sentences; add memory, or lower `max_memory`"
            ) from None
        except ModuleNotFoundError as error:
            raise InputError(f"a worker cannot import {error.name}; install it on every machine") from None
        except Exception as error:
            from_task = future is not None and future.status == "error"
            disconnected = self._client.status != "running" or isinstance(error, CancelledError | OSError)
            if from_task or not disconnected:
                raise
            raise InputError(f"lost the Dask scheduler at {self._address}") from None


def _connect(address: str) -> distributed.Client:
    if address not in _clients or _clients[address].status != "running":
        try:
            _clients[address] = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({error}); give the address that `dask scheduler` prints"
            ) from None
    return _clients[address]


def _make_version_checked_task() -> Callable[..., Any]:
    """Wraps `_run` in a version check. A nested function is pickled by value, so the client's check runs."""
    version = import_module("pcfgspn").__version__

    def run(*arguments: bytes) -> Any:
        if (installed := import_module("pcfgspn").__version__) != version:
            raise InputError(
                f"the worker at {distributed.get_worker().address} has pcfgspn {installed}, "
                f"and this is {version}; install the same version on every machine, and restart the workers"
            )
        from pcfgspn.execution.cluster import _run

        return _run(*arguments)

    return run


def _run(key: bytes, payload: bytes, chunk: bytes) -> Any:
    """Runs on a worker, whose threads share one unpickled copy of the job."""
    with _jobs_lock:
        if key not in _jobs:
            _jobs[key] = pickle.loads(payload)
            if len(_jobs) > JOB_CACHE_SIZE:
                del _jobs[next(iter(_jobs))]
        function, shared = _jobs[key]
    limit_blas_threads()
    return function(shared, pickle.loads(chunk))
