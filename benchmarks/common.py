"""Shared by the benchmarks: the data directory, time and memory measurement, and Markdown tables."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

PCFGSPN = (sys.executable, "-m", "pcfgspn")
# A child's peak memory starts at its parent's size, so commands are started and measured by this small process.
LAUNCHER = """
import json, resource, subprocess, sys, time
start_time = time.perf_counter()
if status := subprocess.call(sys.argv[1:]):
    sys.exit(f"exit status {status}")
wall = time.perf_counter() - start_time
print("", json.dumps([wall, resource.getrusage(resource.RUSAGE_CHILDREN)]), sep=chr(10), file=sys.stderr)
"""


class Usage(NamedTuple):
    cpu: float
    wall: float
    output: str
    megabytes: float  # Peak resident memory


def get_data_directory():
    if "PCFGSPN_DATA" not in os.environ:
        sys.exit("Set PCFGSPN_DATA to the directory that holds bench/ and data/.")
    return Path(os.environ["PCFGSPN_DATA"])


def time_call(job, *arguments, clock=time.process_time):
    start_time = clock()
    job(*arguments)
    return clock() - start_time


def get_peak_megabytes(usage=None):
    """The peak resident memory of a `resource.struct_rusage`, or by default of this process."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def run_command(*command, **environment):
    """Runs `command` as a process, and returns its `Usage`. Exits if the command fails."""
    process = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER, *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stderr[-2000:]}")
    wall, fields = json.loads(process.stderr.splitlines()[-1])
    usage = resource.struct_rusage(fields)
    return Usage(usage.ru_utime + usage.ru_stime, wall, process.stdout, get_peak_megabytes(usage))


def select_jobs(*functions):
    """The functions `measure_JOB` whose JOB is on the command line, or all of them."""
    jobs = {function.__name__.removeprefix("measure_"): function for function in functions}
    if unknown := set(sys.argv[1:]) - set(jobs):
        sys.exit(f"There is no job {min(unknown)}; choose from {', '.join(jobs)}.")
    return [jobs[name] for name in sys.argv[1:] or jobs]


def format_number(number):
    """Three significant digits, with no exponent."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def print_table(header, rows):
    """Each row is printed as soon as it is measured."""
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()
