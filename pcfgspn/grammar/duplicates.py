"""Finds repeated rules in flat arrays (see `RuleArrays`), at millions of rules."""

import numpy as np

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHUNK_SIZE = 1 << 16


def _hash_rules(parents: np.ndarray, offsets: np.ndarray, children: np.ndarray) -> np.ndarray:
    """(R,) a hash of each rule. Each iteration mixes in one more child of every rule that has one."""
    hashes = parents.astype(np.uint64) * _HASH_MULTIPLIER
    for first in range(0, len(parents), _CHUNK_SIZE):
        rules = np.arange(first, min(first + _CHUNK_SIZE, len(parents)))
        child_indices = offsets[rules]
        ends = offsets[rules + 1]
        while (unfinished := child_indices < ends).any():
            if not unfinished.all():
                rules, child_indices, ends = rules[unfinished], child_indices[unfinished], ends[unfinished]
            mixed = (hashes[rules] + children[child_indices].astype(np.uint64) + _HASH_MULTIPLIER) * _HASH_MULTIPLIER
            hashes[rules] = mixed ^ (mixed >> np.uint64(29))
            child_indices += 1
    return hashes


def find_duplicate_rules(parents: np.ndarray, offsets: np.ndarray, children: np.ndarray) -> dict[int, int]:
    """Maps each rule that repeats an earlier one to the first occurrence."""
    hashes = _hash_rules(parents, offsets, children)
    ordered = np.sort(hashes)
    collisions = ordered[1:][ordered[1:] == ordered[:-1]]
    first_indices: dict[tuple[int, bytes], int] = {}
    duplicates = {}
    for rule in np.flatnonzero(np.isin(hashes, collisions)).tolist():
        first = first_indices.setdefault((parents[rule], children[offsets[rule] : offsets[rule + 1]].tobytes()), rule)
        if first != rule:
            duplicates[rule] = first
    return duplicates
