"""A Dask cluster of real processes on the loopback interface."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

lazy from distributed import Client

lazy from pcfgspn.execution.cluster import _clients


class Cluster:
    def __init__(self, directory):
        self.directory, self.processes, self.workers = directory, [], []

    def start(self, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1", "--no-dashboard"]
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(self.directory)}
        process = subprocess.Popen(
            [*command, "--dashboard-address", "127.0.0.1:0"], env=environment, stderr=subprocess.DEVNULL
        )
        self.processes.append(process)
        return process

    def start_scheduler(self):
        file = self.directory / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", 0, "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def add_workers(self, count):
        self.workers += [self.start("worker", self.address, "--nthreads", 1, "--no-nanny") for _ in range(count)]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(sum(worker.poll() is None for worker in self.workers), timeout=120)

    def kill_worker(self):
        worker = self.workers.pop(0)
        worker.kill()
        worker.wait()


@contextmanager
def start_cluster(directory, workers):
    running = Cluster(directory)
    try:
        running.start_scheduler()
        running.add_workers(workers)
        yield running
    finally:
        while _clients:
            _clients.popitem()[1].close()
        for process in running.processes:
            process.kill()
            process.wait()
