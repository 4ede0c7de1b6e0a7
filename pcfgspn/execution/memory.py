"""The memory limit, which all threads of a process share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache

lazy import psutil

from pcfgspn.execution.cgroups import read_memory_limits

# Address space that is mapped only later: compiled kernels, BLAS, threads and a large grammar's tables.
LATE_ADDRESS_SPACE = 512 << 20

_changed = threading.Condition()
_reserved = 0


def get_machine_memory() -> int:
    """The bytes available to this process: physical memory, or a lower cgroup limit."""
    return min([psutil.virtual_memory().total, *read_memory_limits()])


@cache
def get_default_memory() -> int:
    """Half of `get_machine_memory`, or half of the address space remaining under `ulimit -v`, if that is less."""
    limit = get_machine_memory()
    if psutil.LINUX and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        unused = cap - psutil.Process().memory_info().vms
        limit = min(limit, max(unused - LATE_ADDRESS_SPACE, unused // 8))
    return limit // 2


def format_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    amount = Decimal(size) / 1024**power  # A float could overflow.
    return f"{amount:{'.1f' if amount < 1024 else '.2g'}} {('bytes', 'KB', 'MB', 'GB', 'TB')[power]}"


@contextmanager
def reserve_memory(size: int, limit: int) -> Iterator[None]:
    """Waits until `size` bytes are free under `limit`, or until no other thread has a reservation."""
    global _reserved
    with _changed:
        _changed.wait_for(lambda: not _reserved or _reserved + size <= limit)
        _reserved += size
    try:
        yield
    finally:
        with _changed:
            _reserved -= size
            _changed.notify_all()
