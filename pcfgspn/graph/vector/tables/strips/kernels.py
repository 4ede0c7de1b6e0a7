"""The kernels of the strip table. The package docstring describes the method."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bits import has_bit
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import advance, find_lowest_bit, pointer
from pcfgspn.graph.native.jit import kernel, step
from pcfgspn.graph.native.simd import count_lanes, load, splat, store
from pcfgspn.graph.semirings import Semiring, is_scaled, plus, reduce_lanes, times, zero
from pcfgspn.graph.vector.child_pairs import bound_sum_error, bound_underflow, list_pairs
from pcfgspn.graph.vector.nodes import (
    LayerPass,
    Nodes,
    clear_node,
    close_node,
    close_node_adjoint,
    get_factor,
    is_blocked,
)
from pcfgspn.graph.vector.tables import label_pairs
from pcfgspn.graph.vector.tables.label_pairs import LabelPairs, apply_rules, count_rules, multiply_pair
from pcfgspn.graph.vector.wiring import COUNT, LEFT, NO_INDEX, RIGHT, ChildRanges

EMPTY_STRIP_SCALE = -(1 << 29)
"""EMPTY_NODE_SCALE in 32 bits, so that twice as many scales fit in a vector."""


@bundle
class StripRules(NamedTuple):
    """The label pairs, partitioned into I inner pairs, which read S strips, and pairs with an input-only label."""

    pairs: LabelPairs
    inner_pairs: np.ndarray  # (I,)
    pair_strips: np.ndarray  # (I, 2): the strips of each one's two labels
    strip_labels: np.ndarray  # (2, S): the label that a strip holds for the children on each side
    strip_pairs: np.ndarray  # (2, S): the set of the inner pairs with that label on that side
    outer_labels: np.ndarray  # (2, ceil(L / 64)): by side, the set of the labels that have `outer_pairs`
    outer_starts: np.ndarray  # (2, L + 1): each label's offset in `outer_pairs`
    outer_pairs: np.ndarray


@bundle
class Strips(NamedTuple):
    """Copies of the nodes in the order of `ChildRanges.children` (K,), and scratch space."""

    child_indices: np.ndarray  # `Wiring.child_indices`
    values: np.ndarray  # (B, S, K)
    adjoints: np.ndarray  # (B, S, K): the adjoints of `values`
    scales: np.ndarray  # (B, K) int32
    pair_sets: np.ndarray  # (B, K) int64: the inner pairs whose label on this child's side is nonzero in it
    has_error: np.ndarray  # (B,): whether any node so far has a nonzero error bound
    factors: np.ndarray  # (T,): the scale factor of each split of the current node, then a vector of zeros
    outer_buffer: np.ndarray  # (P + 1,): for `_find_outer_pairs`
    splits: np.ndarray  # (T, 3): for `list_pairs`


@step
def _copy_to_strips(nodes: Nodes, item: int, node: int, table: StripRules, strips: Strips) -> None:
    values = pointer(nodes.values, item, node)
    nonzero = pointer(nodes.nonzero_labels, item, node)
    if pointer(nodes.error_bounds, item)[node] != 0:
        strips.has_error[item] = True
    for side in range(2):
        index = pointer(strips.child_indices, node)[side]
        if index == NO_INDEX:
            continue
        pair_set = 0
        for strip in range(table.strip_labels.shape[1]):
            label = pointer(table.strip_labels, side)[strip]
            pointer(strips.values, item, strip)[index] = values[label]
            pair_set |= pointer(table.strip_pairs, side)[strip] if has_bit(nonzero, label) else 0
        pointer(strips.pair_sets, item)[index] = pair_set
        pointer(strips.scales, item)[index] = max(pointer(nodes.scales, item)[node], EMPTY_STRIP_SCALE)


@step
def _add_from_strips(semiring: Semiring, adjoint: Any, item: int, node: int, table: StripRules, strips: Any) -> None:
    """The adjoint of `_copy_to_strips`."""
    for side in range(2):
        index = pointer(strips.child_indices, node)[side]
        if index == NO_INDEX:
            continue
        for strip in range(table.strip_labels.shape[1]):
            label = pointer(table.strip_labels, side)[strip]
            adjoint[label] = plus(semiring, adjoint[label], pointer(strips.adjoints, item, strip)[index])


@step
def _find_inner_pairs(table: StripRules, strips: Strips, item: int, ranges: Any) -> int:
    """The set of inner pairs that are nonzero in any split. `ranges` is the node's row of `ChildRanges.ranges`."""
    as_left = advance(pointer(strips.pair_sets, item), ranges[LEFT])
    as_right = advance(pointer(strips.pair_sets, item), ranges[RIGHT])
    every_pair = (1 << len(table.inner_pairs)) - 1
    pairs = 0
    for t in range(ranges[COUNT]):
        pairs |= as_left[t] & as_right[t]
        if pairs == every_pair:
            break
    return pairs


@step
def _find_max_scale(semiring: Semiring, strips: Strips, item: int, ranges: Any) -> int:
    if not is_scaled(semiring):
        return 0
    left_scales = advance(pointer(strips.scales, item), ranges[LEFT])
    right_scales = advance(pointer(strips.scales, item), ranges[RIGHT])
    max_scale = np.int32(2 * EMPTY_STRIP_SCALE)
    for t in range(ranges[COUNT]):
        max_scale = max(max_scale, np.int32(left_scales[t] + right_scales[t]))
    return int(max_scale)


@step
def _make_factors(semiring: Semiring, strips: Strips, item: int, ranges: Any, scale: int) -> None:
    left_scales = advance(pointer(strips.scales, item), ranges[LEFT])
    right_scales = advance(pointer(strips.scales, item), ranges[RIGHT])
    factors = pointer(strips.factors)
    count = ranges[COUNT]
    for t in range(count):
        factors[t] = get_factor(semiring, factors, np.int32(left_scales[t] + right_scales[t] - scale))
    store(factors, count, splat(zero(semiring, factors)))


@step
def _get_strip_slices(strips: np.ndarray, item: int, ranges: Any, table: StripRules, inner: int) -> tuple[Any, Any]:
    """Pointers into `strips` for an inner pair's two labels, at one node's children."""
    pair_strips = pointer(table.pair_strips, inner)
    lefts = advance(pointer(strips, item, pair_strips[LEFT]), ranges[LEFT])
    rights = advance(pointer(strips, item, pair_strips[RIGHT]), ranges[RIGHT])
    return lefts, rights


@step
def _get_end_split(child_ranges: ChildRanges, ranges: Any, side: int) -> tuple[int, int]:
    """The children of the only split that can have an input on this side."""
    t = 0 if side == LEFT else ranges[COUNT] - 1
    children = pointer(child_ranges.children)
    return children[ranges[LEFT] + t], children[ranges[RIGHT] + t]


@step
def _to_split(semiring: Semiring, nodes: Nodes, item: int, children: tuple[int, int], scale: int) -> Any:
    """In the form that `multiply_pair` takes."""
    left, right = children
    scales = pointer(nodes.scales, item)
    size = nodes.values.shape[2]
    return left * size, right * size, get_factor(semiring, nodes.values, scales[left] + scales[right] - scale)


@step
def _find_outer_pairs(nodes: Nodes, item: int, children: Any, side: int, table: Any, outer_buffer: Any) -> int:
    """Lists the outer pairs that are nonzero in the split from `_get_end_split`, and returns their count."""
    child = children[side]
    sibling = children[1 - side]
    starts = pointer(table.outer_starts, side)
    count = 0
    for word in range(nodes.nonzero_labels.shape[2]):
        labels = pointer(nodes.nonzero_labels, item, child)[word] & pointer(table.outer_labels, side)[word]
        while labels:
            label = 64 * word + find_lowest_bit(labels)
            labels &= labels - 1
            for index in range(starts[label], starts[label + 1]):
                pair = pointer(table.outer_pairs)[index]
                outer_buffer[count] = pair
                other = pointer(table.pairs.labels, pair)[1 - side]
                count += has_bit(pointer(nodes.nonzero_labels, item, sibling), other)
    return count


@kernel
def upward(
    semiring: Semiring, layer: LayerPass, rows: np.ndarray, table: StripRules, strips: Strips, is_first: bool
) -> None:
    """Computes the nodes of these rows of the wiring, in this order. The first call starts with the inputs."""
    nodes = layer.nodes
    child_ranges = layer.child_ranges
    factors = pointer(strips.factors)
    outer_buffer = pointer(strips.outer_buffer)
    for item in range(len(nodes.values)):
        for node in range(child_ranges.first if is_first else 0):
            _copy_to_strips(nodes, item, node, table, strips)
        for row in rows:
            node = child_ranges.first + row
            ranges = pointer(child_ranges.ranges, row)
            out, nonzero = clear_node(semiring, nodes, item, node)
            scale = _find_max_scale(semiring, strips, item, ranges)
            if scale > EMPTY_STRIP_SCALE // 2 and not is_blocked(nodes, item, node):
                inner_pairs = _find_inner_pairs(table, strips, item, ranges)
                if inner_pairs:
                    _make_factors(semiring, strips, item, ranges, scale)
                while inner_pairs:
                    inner = find_lowest_bit(inner_pairs)
                    inner_pairs &= inner_pairs - 1
                    lefts, rights = _get_strip_slices(strips.values, item, ranges, table, inner)
                    totals = splat(zero(semiring, out))
                    for t in range(0, ranges[COUNT], count_lanes(out)):
                        left_value = times(semiring, load(factors, t), load(lefts, t))
                        totals = plus(semiring, totals, times(semiring, left_value, load(rights, t)))
                    total = reduce_lanes(semiring, totals)
                    apply_rules(semiring, table.pairs, table.inner_pairs[inner], total, out, nonzero)

                for side in range(2):
                    children = _get_end_split(child_ranges, ranges, side)
                    split = _to_split(semiring, nodes, item, children, scale)
                    for outer in range(_find_outer_pairs(nodes, item, children, side, table, outer_buffer)):
                        labels = pointer(table.pairs.labels, outer_buffer[outer])
                        total = multiply_pair(semiring, pointer(nodes.values, item), split, labels[LEFT], labels[RIGHT])
                        apply_rules(semiring, table.pairs, outer_buffer[outer], total, out, nonzero)

                error = bound_underflow(semiring, nodes, ranges[COUNT])
                if is_scaled(semiring) and strips.has_error[item]:
                    split_count, _ = list_pairs(nodes, item, child_ranges, row, strips.splits, False)
                    error = bound_sum_error(semiring, nodes, item, strips.splits, split_count, scale)
                close_node(semiring, nodes, item, node, layer.closure, scale, table.pairs.amplification * error)
            _copy_to_strips(nodes, item, node, table, strips)


@step
def _add_to(semiring: Semiring, adjoints: Any, t: int, terms: Any) -> None:
    store(adjoints, t, plus(semiring, load(adjoints, t), terms))


@kernel
def downward(
    semiring: Semiring, layer: LayerPass, rows: np.ndarray, table: StripRules, strips: Strips, is_last: bool
) -> None:
    """The adjoint of `upward`. The last call ends with the inputs."""
    nodes = layer.nodes
    child_ranges = layer.child_ranges
    factors = pointer(strips.factors)
    outer_buffer = pointer(strips.outer_buffer)
    for item in range(len(nodes.values)):
        for index in range(len(rows) - 1, -1, -1):
            node = child_ranges.first + rows[index]
            ranges = pointer(child_ranges.ranges, rows[index])
            adjoint = pointer(layer.adjoints, item, node)
            _add_from_strips(semiring, adjoint, item, node, table, strips)
            if not close_node_adjoint(semiring, nodes, item, node, layer.closure, adjoint):
                continue

            scale = pointer(nodes.scales, item)[node]
            has_factors = False
            inner_pairs = _find_inner_pairs(table, strips, item, ranges)
            while inner_pairs:
                inner = find_lowest_bit(inner_pairs)
                inner_pairs &= inner_pairs - 1
                derivative = label_pairs.apply_rules_adjoint(semiring, table.pairs, table.inner_pairs[inner], adjoint)
                if derivative == zero(semiring, adjoint):
                    continue
                if not has_factors:
                    _make_factors(semiring, strips, item, ranges, scale)
                    has_factors = True
                lefts, rights = _get_strip_slices(strips.values, item, ranges, table, inner)
                left_grads, right_grads = _get_strip_slices(strips.adjoints, item, ranges, table, inner)
                totals = splat(zero(semiring, adjoint))
                for t in range(0, ranges[COUNT], count_lanes(adjoint)):
                    left_value = times(semiring, load(factors, t), load(lefts, t))
                    right_value = times(semiring, load(factors, t), load(rights, t))
                    totals = plus(semiring, totals, times(semiring, left_value, load(rights, t)))
                    _add_to(semiring, left_grads, t, times(semiring, splat(derivative), right_value))
                    _add_to(semiring, right_grads, t, times(semiring, splat(derivative), left_value))
                total = reduce_lanes(semiring, totals)
                count_rules(semiring, table.pairs, table.inner_pairs[inner], total, adjoint, layer.tally)

            for side in range(2):
                children = _get_end_split(child_ranges, ranges, side)
                split = _to_split(semiring, nodes, item, children, scale)
                for outer in range(_find_outer_pairs(nodes, item, children, side, table, outer_buffer)):
                    pair = outer_buffer[outer]
                    labels = pointer(table.pairs.labels, pair)
                    derivative = label_pairs.apply_rules_adjoint(semiring, table.pairs, pair, adjoint)
                    pair_grad = (labels[LEFT], labels[RIGHT], derivative)
                    total = label_pairs.backprop_pair(
                        semiring, pointer(nodes.values, item), pointer(layer.adjoints, item), split, pair_grad
                    )
                    count_rules(semiring, table.pairs, pair, total, adjoint, layer.tally)

        for node in range(child_ranges.first if is_last else 0):
            _add_from_strips(semiring, pointer(layer.adjoints, item, node), item, node, table, strips)
