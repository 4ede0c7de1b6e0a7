"""Kernel steps that list a node's pairs of children, and bound the error of the sum over them."""

from typing import Any

import numpy as np

from pcfgspn.graph.native.intrinsics import advance, exp2, pointer
from pcfgspn.graph.native.jit import step
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Semiring, is_scaled
from pcfgspn.graph.vector.nodes import Nodes
from pcfgspn.graph.vector.wiring import COUNT, LEFT, RIGHT, ChildRanges, Wiring

SCALE = 2
"""`list_pairs` writes child pairs in three columns: LEFT, RIGHT, and the sum of their scales."""


def allocate_pairs(wiring: Wiring, *copies: int) -> np.ndarray:
    """A buffer that `list_pairs` can fill for any node."""
    return np.empty((*copies, wiring.max_pair_count + 1, 3), np.int64)


@step
def get_pair(pairs: np.ndarray, t: int) -> Any:
    """Row t of a buffer that `list_pairs` has filled."""
    return advance(pointer(pairs), 3 * t)


@step
def list_pairs(
    nodes: Nodes, item: int, child_ranges: ChildRanges, row: int, pairs: np.ndarray, include_empty: bool
) -> tuple[int, int]:
    """Writes a node's pairs of non-empty children to `pairs`. Returns their count and their largest scale."""
    scales = pointer(nodes.scales, item)
    ranges = pointer(child_ranges.ranges, row)
    lefts = advance(pointer(child_ranges.children), ranges[LEFT])
    rights = advance(pointer(child_ranges.children), ranges[RIGHT])
    count = 0
    max_scale = EMPTY_NODE_SCALE
    for t in range(ranges[COUNT]):
        left = lefts[t]
        right = rights[t]
        scale = scales[left] + scales[right]
        if include_empty or scale > EMPTY_NODE_SCALE // 2:
            pair = get_pair(pairs, count)
            pair[LEFT] = left
            pair[RIGHT] = right
            pair[SCALE] = scale
            count += 1
            max_scale = max(max_scale, scale)
    return count, max_scale


@step
def bound_underflow(semiring: Semiring, nodes: Nodes, count: int) -> float:
    """A bound on the underflow error of a sum of products over `count` pairs of exact children."""
    return 4 * count * nodes.underflow if is_scaled(semiring) else 0.0


@step
def bound_sum_error(
    semiring: Semiring, nodes: Nodes, item: int, pairs: np.ndarray, count: int, max_scale: int
) -> float:
    """A bound on the error of a sum of products of the entries of `pairs`, at `max_scale`."""
    error = bound_underflow(semiring, nodes, count)
    error_bounds = pointer(nodes.error_bounds, item)
    for t in range(count if is_scaled(semiring) else 0):
        pair = get_pair(pairs, t)
        left = error_bounds[pair[LEFT]]
        right = error_bounds[pair[RIGHT]]
        if left + right != 0:  # No entry is above 2.
            error += (left * (2 + right) + 2 * right) * exp2(max(pair[SCALE] - max_scale, -1022))
    return error
