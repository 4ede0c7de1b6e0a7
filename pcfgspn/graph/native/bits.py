"""Bit sets, stored in 64-bit words."""

from typing import Any

import numpy as np

from pcfgspn.graph.native.jit import step


def count_words(size: int) -> int:
    """The number of words that hold `size` bits."""
    return -(-size // 64)


def pack_bits(flags: np.ndarray) -> np.ndarray:
    """The last axis of `flags` as int64 words."""
    padded = np.zeros((*flags.shape[:-1], 64 * count_words(flags.shape[-1])), bool)
    padded[..., : flags.shape[-1]] = flags
    return np.packbits(padded, axis=-1, bitorder="little").view(np.int64)


@step
def has_bit(bits: Any, index: int) -> bool:
    return bits[index >> 6] >> (index & 63) & 1 != 0


@step
def set_bit(bits: Any, index: int) -> None:
    bits[index >> 6] |= 1 << (index & 63)


@step
def clear_bits(bits: Any, words: int) -> None:
    """`words` is at least 1. The loop compiles to a memset call, which the single-word case avoids."""
    bits[0] = 0
    for word in range(1, words):
        bits[word] = 0
