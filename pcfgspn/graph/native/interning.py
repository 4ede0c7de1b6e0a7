"""A preallocated open-addressing hash table for kernels. Keys are 64-bit hashes, assumed not to collide."""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.jit import step

_EMPTY = -1


class InternTable(NamedTuple):
    keys: np.ndarray  # (slots,) int64; the slot count is a power of two
    ids: np.ndarray  # (slots,) int32

    @classmethod
    def allocate(cls, count: int) -> InternTable:
        """For up to `count` keys."""
        slots = 1 << (count + count // 2).bit_length()
        return cls(np.empty(slots, np.int64), np.full(slots, _EMPTY, np.int32))


@step
def mix_hash(key: int, part: int) -> int:
    """Extends the hash `key` by `part`, with the output function of SplitMix64 (Steele et al. 2014)."""
    bits = np.uint64(key) + np.uint64(part + 1) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))):
        bits = (bits ^ bits >> np.uint64(shift)) * factor
    return np.int64(bits ^ bits >> np.uint64(31))  # type: ignore[return-value]


@step
def intern(table: InternTable, key: int, next_id: int) -> int:
    """The id of `key`. A new key is assigned `next_id`."""
    mask = len(table.keys) - 1
    slot = key & mask
    while table.ids[slot] != _EMPTY:
        if table.keys[slot] == key:
            return table.ids[slot]
        slot = (slot + 1) & mask
    table.keys[slot] = key
    table.ids[slot] = next_id
    return next_id


@step
def clear_table(table: InternTable) -> None:
    for slot in range(len(table.ids)):
        table.ids[slot] = _EMPTY
