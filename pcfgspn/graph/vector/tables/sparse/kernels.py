"""The kernels of the sparse table. The package docstring describes the method."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bits import clear_bits
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import advance, find_lowest_bit, pointer
from pcfgspn.graph.native.jit import irregular_kernel, step
from pcfgspn.graph.semirings import Semiring, plus, zero
from pcfgspn.graph.vector.child_pairs import SCALE, bound_sum_error, get_pair, list_pairs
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
from pcfgspn.graph.vector.tables.label_pairs import LabelPairs, backprop_pair, multiply_pair
from pcfgspn.graph.vector.tables.sibling_filter import SiblingFilter, gather_useful_bits
from pcfgspn.graph.vector.wiring import LEFT, RIGHT

# A node has three sets of label pairs: those that it can be the LEFT or the RIGHT child of, and those SUMMED at it.
SUMMED = 2
GROUP = 4  # Splits that are summed together


@bundle
class SparseWorkspace(NamedTuple):
    """Scratch space of one layer. A set of label pairs takes W words."""

    pair_sets: np.ndarray  # (B, N, 3, W) int64
    has_pair_set: np.ndarray  # (B, N, 2) uint8: whether a side's set has been computed
    siblings: np.ndarray  # (N, 2): each node's rows of `useful`
    useful: np.ndarray  # (inputs + 2, 2, label words + W) int64: the useful labels and pairs, by sibling
    sibling_filter: SiblingFilter
    # For the current node:
    splits: np.ndarray  # (T, 3) int64: from `list_pairs`
    sums: np.ndarray  # (P,): for each label pair, the sum of its products over the splits
    derivatives: np.ndarray  # (P,): the adjoint of that sum
    required: np.ndarray  # (W,) int64: the pairs that can contribute to the root
    in_group: np.ndarray  # (W,) int64: the pairs that are nonzero in a group of splits


@step
def _get_useful_bits(workspace: SparseWorkspace, node: int, side: int) -> Any:
    """The labels, and then the label pairs, that can lead to the root if this node is a child on this side."""
    return pointer(workspace.useful[pointer(workspace.siblings, node)[side], side])


@step
def _make_pair_set(
    nodes: Nodes, item: int, child: int, side: int, table: LabelPairs, workspace: SparseWorkspace
) -> None:
    """Computes the set of pairs whose label on `side` is nonzero in `child`."""
    pair_set = pointer(workspace.pair_sets, item, child, side)
    nonzero = pointer(nodes.nonzero_labels, item, child)
    paired = pointer(table.paired, side)
    useful = _get_useful_bits(workspace, child, side)
    starts = pointer(table.index_starts, side)
    index_words = pointer(table.index_words)
    index_bits = pointer(table.index_bits)
    clear_bits(pair_set, len(workspace.required))
    for word in range(nodes.nonzero_labels.shape[2]):
        labels = nonzero[word] & paired[word] & useful[word]
        while labels:
            label = 64 * word + find_lowest_bit(labels)
            labels &= labels - 1
            for entry in range(starts[label], starts[label + 1]):
                pair_set[index_words[entry]] |= index_bits[entry]


@step
def _make_pair_sets(nodes: Nodes, item: int, split_count: int, table: LabelPairs, workspace: SparseWorkspace) -> None:
    """For the children in `workspace.splits` whose sets are not yet computed."""
    has_pair_set = pointer(workspace.has_pair_set, item)
    for t in range(split_count):
        split = get_pair(workspace.splits, t)
        for side in range(2):
            if not has_pair_set[2 * split[side] + side]:
                has_pair_set[2 * split[side] + side] = 1
                _make_pair_set(nodes, item, split[side], side, table, workspace)


@step
def _find_group_end(workspace: SparseWorkspace, begin: int, split_count: int, input_count: int) -> int:
    """A split with an input is a separate group, since it shares few label pairs with the others."""
    end = begin
    while end < split_count and end < begin + GROUP:
        split = get_pair(workspace.splits, end)
        if split[LEFT] < input_count or split[RIGHT] < input_count:
            break
        end += 1
    return max(end, begin + 1)


@step
def _find_group_pairs(workspace: SparseWorkspace, item: int, begin: int, end: int) -> bool:
    """Fills `workspace.in_group`, and returns whether it is non-empty."""
    in_group = pointer(workspace.in_group)
    any_pairs = 0
    for t in range(begin, end):
        split = get_pair(workspace.splits, t)
        as_left = pointer(workspace.pair_sets, item, split[LEFT], LEFT)
        as_right = pointer(workspace.pair_sets, item, split[RIGHT], RIGHT)
        for word in range(len(workspace.in_group)):
            in_group[word] = (as_left[word] & as_right[word]) | (in_group[word] if t > begin else 0)
            any_pairs |= in_group[word]
    return any_pairs != 0


@step
def _load_group(semiring: Semiring, nodes: Nodes, workspace: SparseWorkspace, begin: int, end: int, scale: int) -> Any:
    """Each split as its children's offsets in the values, and the factor that converts it to `scale`."""
    return (
        _load_split(semiring, nodes, workspace, begin, end, scale),
        _load_split(semiring, nodes, workspace, begin + 1, end, scale),
        _load_split(semiring, nodes, workspace, begin + 2, end, scale),
        _load_split(semiring, nodes, workspace, begin + 3, end, scale),
    )


@step
def _load_split(semiring: Semiring, nodes: Nodes, workspace: SparseWorkspace, t: int, end: int, scale: int) -> Any:
    """A short group is padded with its last split, times zero."""
    values = nodes.values
    split = get_pair(workspace.splits, min(t, end - 1))
    factor = get_factor(semiring, values, split[SCALE] - scale) if t < end else zero(semiring, values)
    return split[LEFT] * values.shape[2], split[RIGHT] * values.shape[2], factor


@irregular_kernel
def upward(
    semiring: Semiring, layer: LayerPass, rows: np.ndarray, table: LabelPairs, workspace: SparseWorkspace
) -> None:
    """Computes the nodes of these rows of the wiring, in this order."""
    nodes = layer.nodes
    child_ranges = layer.child_ranges
    labels = pointer(table.labels)
    sums = pointer(workspace.sums)
    required = pointer(workspace.required)
    in_group = pointer(workspace.in_group)
    words = len(workspace.required)
    for item in range(len(nodes.values)):
        gather_useful_bits(nodes, item, workspace.sibling_filter, workspace.useful)
        inside = pointer(nodes.values, item)
        for row in rows:
            node = child_ranges.first + row
            out, nonzero = clear_node(semiring, nodes, item, node)
            split_count, scale = list_pairs(nodes, item, child_ranges, row, workspace.splits, False)
            if split_count == 0 or is_blocked(nodes, item, node):
                continue
            _make_pair_sets(nodes, item, split_count, table, workspace)

            summed = pointer(workspace.pair_sets, item, node, SUMMED)
            useful_as_left = advance(_get_useful_bits(workspace, node, LEFT), nodes.nonzero_labels.shape[2])
            useful_as_right = advance(_get_useful_bits(workspace, node, RIGHT), nodes.nonzero_labels.shape[2])
            clear_bits(summed, words)
            for word in range(words):
                required[word] = useful_as_left[word] | useful_as_right[word]

            # sums[b, c] = the sum over splits of inside[left, b] * inside[right, c]
            any_summed = False
            end = 0
            while end < split_count:
                begin = end
                end = _find_group_end(workspace, begin, split_count, child_ranges.first)
                if not _find_group_pairs(workspace, item, begin, end):
                    continue
                any_summed = True
                first, second, third, fourth = _load_group(semiring, nodes, workspace, begin, end, scale)
                for word in range(words):
                    pairs = in_group[word] & required[word]
                    summed[word] |= pairs
                    while pairs:
                        pair = 64 * word + find_lowest_bit(pairs)
                        pairs &= pairs - 1
                        b = labels[2 * pair + LEFT]
                        c = labels[2 * pair + RIGHT]
                        total = plus(semiring, sums[pair], multiply_pair(semiring, inside, first, b, c))
                        if end > begin + 1:
                            term2 = multiply_pair(semiring, inside, second, b, c)
                            term3 = multiply_pair(semiring, inside, third, b, c)
                            term4 = multiply_pair(semiring, inside, fourth, b, c)
                            total = plus(semiring, plus(semiring, total, term2), plus(semiring, term3, term4))
                        sums[pair] = total
            if not any_summed:
                continue

            # inside[node, a] = the sum over b and c of W[a, b, c] * sums[b, c]
            for word in range(words):
                pairs = summed[word]
                while pairs:
                    pair = 64 * word + find_lowest_bit(pairs)
                    pairs &= pairs - 1
                    label_pairs.apply_rules(semiring, table, pair, sums[pair], out, nonzero)
                    sums[pair] = zero(semiring, sums)
            error = table.amplification * bound_sum_error(semiring, nodes, item, workspace.splits, split_count, scale)
            close_node(semiring, nodes, item, node, layer.closure, scale, error)


@step
def _find_pair_grads(
    semiring: Semiring, layer: LayerPass, item: int, node: int, table: Any, workspace: SparseWorkspace
) -> bool:
    """Fills `workspace.derivatives`, and `.required` with the pairs whose adjoint is nonzero. Returns if any is."""
    adjoint = pointer(layer.adjoints, item, node)
    summed = pointer(workspace.pair_sets, item, node, SUMMED)
    any_required = 0
    for word in range(len(workspace.required)):
        pairs = -1 if layer.closure.all_labels else summed[word]
        required = 0
        while pairs and 64 * word + find_lowest_bit(pairs) < len(table.labels):
            pair = 64 * word + find_lowest_bit(pairs)
            derivative = label_pairs.apply_rules_adjoint(semiring, table, pair, adjoint)
            pointer(workspace.derivatives)[pair] = derivative
            required |= pairs & -pairs if derivative != zero(semiring, adjoint) else 0
            pairs &= pairs - 1
        pointer(workspace.required)[word] = required
        any_required |= required
    return any_required != 0


@irregular_kernel
def downward(
    semiring: Semiring, layer: LayerPass, rows: np.ndarray, table: LabelPairs, workspace: SparseWorkspace
) -> None:
    """The adjoint of `upward`. The counts need each pair's sum, which is recomputed at no extra cost."""
    nodes = layer.nodes
    child_ranges = layer.child_ranges
    all_labels = layer.closure.all_labels
    labels = pointer(table.labels)
    sums = pointer(workspace.sums)
    derivatives = pointer(workspace.derivatives)
    required = pointer(workspace.required)
    in_group = required if all_labels else pointer(workspace.in_group)
    words = len(workspace.required)
    for item in range(len(nodes.values)):
        inside = pointer(nodes.values, item)
        outside = pointer(layer.adjoints, item)
        for index in range(len(rows) - 1, -1, -1):
            row = rows[index]
            node = child_ranges.first + row
            adjoint = pointer(layer.adjoints, item, node)
            if not close_node_adjoint(semiring, nodes, item, node, layer.closure, adjoint):
                continue
            if not _find_pair_grads(semiring, layer, item, node, table, workspace):
                continue

            split_count, _ = list_pairs(nodes, item, child_ranges, row, workspace.splits, all_labels)
            scale = nodes.scales[item, node]
            end = 0
            while end < split_count:
                begin = end
                end = _find_group_end(workspace, begin, split_count, child_ranges.first)
                if not (all_labels or _find_group_pairs(workspace, item, begin, end)):
                    continue
                first, second, third, fourth = _load_group(semiring, nodes, workspace, begin, end, scale)
                for word in range(words):
                    pairs = in_group[word] & required[word]
                    while pairs:
                        pair = 64 * word + find_lowest_bit(pairs)
                        pairs &= pairs - 1
                        pair_grad = (labels[2 * pair + LEFT], labels[2 * pair + RIGHT], derivatives[pair])
                        total = plus(semiring, sums[pair], backprop_pair(semiring, inside, outside, first, pair_grad))
                        if end > begin + 1:
                            total = plus(semiring, total, backprop_pair(semiring, inside, outside, second, pair_grad))
                            total = plus(semiring, total, backprop_pair(semiring, inside, outside, third, pair_grad))
                            total = plus(semiring, total, backprop_pair(semiring, inside, outside, fourth, pair_grad))
                        sums[pair] = total

            for word in range(words):
                pairs = required[word]
                while pairs:
                    pair = 64 * word + find_lowest_bit(pairs)
                    pairs &= pairs - 1
                    label_pairs.count_rules(semiring, table, pair, sums[pair], adjoint, layer.tally)
                    sums[pair] = zero(semiring, sums)
