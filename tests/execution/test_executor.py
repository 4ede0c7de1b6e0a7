import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from loopback import start_cluster
from threadpoolctl import threadpool_info, threadpool_limits

from pcfgspn import InputError
from pcfgspn.execution import Executor
from pcfgspn.execution.executor import BACKLOG


@pytest.mark.parametrize("threads", [1, 3])
def test_results_are_in_order(threads):
    def add_with_delay(shared, chunk):
        time.sleep(0.02 * (chunk % 7 == 0))
        return shared + chunk

    assert list(Executor(threads).map(add_with_delay, 100, range(30))) == list(range(100, 130))


def test_chunks_run_at_the_same_time():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(Executor(3).map(lambda shared, _: shared.wait(), barrier, range(3))) == [0, 1, 2]


def test_one_thread_runs_inline():
    assert set(Executor(1).map(lambda *_: threading.get_ident(), None, range(5))) == {threading.get_ident()}


def test_read_ahead_is_bounded():
    source = itertools.count()
    assert list(itertools.islice(Executor(2).map(max, 0, source), 5)) == [0, 1, 2, 3, 4]
    assert next(source) <= 5 + 2 * BACKLOG


def test_an_error_is_raised_in_order():
    results = Executor(2).map(divmod, 6, [3, 2, 0, 1])
    assert [next(results), next(results)] == [(2, 0), (3, 0)]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_maps_can_nest():
    executor = Executor(2)
    sums = executor.map(lambda _, n: sum(executor.map(max, 0, range(n))), None, range(6))
    assert list(sums) == [0, 0, 1, 3, 6, 10]


@pytest.mark.parametrize("threads", [1, 2])
def test_the_blas_limit_is_set_and_restored(threads):
    def get_blas_thread_counts(*_):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        assert list(Executor(threads).map(get_blas_thread_counts, None, range(3))) == [{1}] * 3
        assert get_blas_thread_counts() == {2}


def test_ctrl_c_does_not_wait_for_running_chunks():
    script = (
        "import signal, time; from pcfgspn.execution import Executor\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "list(Executor(2).map(lambda *_: (print(flush=True), time.sleep(600)), None, range(9)))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_ctrl_c_is_noticed_when_a_worker_receives_it():
    script = (
        "import signal, threading, time; from pcfgspn.execution import Executor\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def work(*_): time.sleep(0.2); signal.pthread_kill(threading.get_ident(), signal.SIGINT); time.sleep(600)\n"
        "list(Executor(2).map(work, None, iter([0])))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == -signal.SIGINT


def test_a_cluster_sends_shared_data_once_and_survives_worker_failures(tmp_path, monkeypatch):
    def process_chunk(shared, chunk):
        time.sleep(0.02)
        shared["seen"].append(chunk)
        return int(shared["table"][chunk]), os.getpid(), len(shared["seen"])

    shared = {"table": np.arange(40) ** 2, "seen": []}
    with start_cluster(tmp_path, workers=2) as running:
        executor = Executor(scheduler=running.address)
        results = list(executor.map(process_chunk, shared, range(40)))
        assert {pid for _, pid, _ in results} == {worker.pid for worker in running.workers}
        # If the shared object had been sent again, its list would have been reset.
        assert len({(pid, seen) for _, pid, seen in results}) == 40

        with pytest.raises(ZeroDivisionError):
            list(executor.map(divmod, 1, [1, 0]))
        with pytest.raises(FileNotFoundError, match="missing"):
            list(executor.map(lambda directory, name: (directory / name).read_text(), tmp_path, ["missing"]))
        with monkeypatch.context() as patch:
            patch.setattr("pcfgspn.__version__", "0.0.1")
            with pytest.raises(InputError, match=r"the worker at .* has pcfgspn .*, and this is 0\.0\.1"):
                list(executor.map(max, 0, [1]))

        results = executor.map(process_chunk, shared, range(40))
        squares = [next(results)[0] for _ in range(5)]
        running.kill_worker()
        running.kill_worker()
        running.add_workers(1)
        assert squares + [square for square, *_ in results] == [n * n for n in range(40)]


def test_a_missing_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("pcfgspn.execution.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Dask scheduler answers at {address}"):
            Executor(scheduler=address).map(max, 0, [1])
