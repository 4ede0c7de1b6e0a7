"""A preallocated binary min-heap for kernels, ordered by (key, payload)."""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.jit import routine, step


@bundle
class Heap(NamedTuple):
    """Entry 0 is the minimum."""

    keys: np.ndarray  # (capacity,) float64
    payloads: np.ndarray  # (capacity,) int64
    size: np.ndarray  # (1,) int64

    @classmethod
    def allocate(cls, capacity: int) -> Heap:
        return cls(np.empty(capacity), np.empty(capacity, np.int64), np.zeros(1, np.int64))


@step
def _get_entry(heap: Heap, index: int) -> tuple[float, int]:
    return heap.keys[index], heap.payloads[index]


@step
def _set_entry(heap: Heap, index: int, entry: tuple[float, int]) -> None:
    heap.keys[index], heap.payloads[index] = entry


@step
def _is_before(one: tuple[float, int], other: tuple[float, int]) -> bool:
    return one[0] < other[0] or (one[0] == other[0] and one[1] < other[1])


@routine
def push(heap: Heap, key: float, payload: int) -> None:
    index = heap.size[0]
    heap.size[0] += 1
    while index and _is_before((key, payload), _get_entry(heap, (index - 1) // 2)):
        _set_entry(heap, index, _get_entry(heap, (index - 1) // 2))
        index = (index - 1) // 2
    _set_entry(heap, index, (key, payload))


@routine
def pop(heap: Heap) -> tuple[float, int]:
    top = _get_entry(heap, 0)
    heap.size[0] -= 1
    size = heap.size[0]
    last = _get_entry(heap, size)
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += child + 1 < size and _is_before(_get_entry(heap, child + 1), _get_entry(heap, child))
        if not _is_before(_get_entry(heap, child), last):
            break
        _set_entry(heap, index, _get_entry(heap, child))
        index = child
    _set_entry(heap, index, last)
    return top
