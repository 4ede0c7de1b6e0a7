"""Buffers that are reused across batches. Page faults on new memory would cost more than most passes."""

from math import prod
from typing import Any

import numpy as np

CACHE_LINE = 64


class Arena:
    """Named buffers that grow on demand and never shrink."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def empty(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """An uninitialised, cache-aligned array that reuses the buffer of this `name`."""
        size = prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            buffer = np.empty(size + CACHE_LINE, np.uint8)
            self._buffers[name] = buffer[-buffer.ctypes.data % CACHE_LINE :]
        return np.ndarray(shape, dtype, self._buffers[name].data)

    def full(self, name: str, shape: tuple[int, ...], dtype: Any, value: Any) -> np.ndarray:
        array = self.empty(name, shape, dtype)
        array[...] = value
        return array

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._buffers.values()))
