"""The upward pass of a dense layer. It processes a stage's nodes in groups whose outer products fit in cache."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import irregular_kernel, step
from pcfgspn.graph.native.simd import count_lanes, load, multiply_vectors, splat, store
from pcfgspn.graph.products import multiply, multiply_in_blocks
from pcfgspn.graph.semirings import Semiring, is_scaled, zero
from pcfgspn.graph.vector.child_pairs import SCALE, bound_sum_error, get_pair, list_pairs
from pcfgspn.graph.vector.nodes import LayerPass, Nodes, clear_node, close_node, get_factor, is_blocked
from pcfgspn.graph.vector.wiring import LEFT, LEFT_OF_INNER, LEFT_OF_INPUT, RIGHT, RIGHT_OF_INNER, InputPairs


@bundle
class DenseArrays(NamedTuple):
    """A prime marks a size that is padded to whole vectors."""

    parents: np.ndarray  # (A,) uint32
    parent_bits: np.ndarray  # The same labels as a bit set
    inner: np.ndarray  # (I,) uint32: the child labels of inner nodes
    outer: np.ndarray  # (O,) uint32: the child labels of inputs
    sibling_counts: np.ndarray  # (roles,): the label count of an input's sibling, I or O
    segments: np.ndarray  # (roles + 1,): where each role's columns of `for_outer` begin
    for_inner: np.ndarray  # (I I, A'): the weights for two inner children
    for_outer: np.ndarray  # (O, C): for each input label and role, a (sibling labels, parent labels) matrix
    amplification: float  # The largest sum of one parent's weights


@bundle
class Packed(NamedTuple):
    """Each node's entries for the child labels of its kind, padded with zeros. There are F inputs."""

    inputs: np.ndarray  # (B, F, O')
    inner: np.ndarray  # (B, N, I')


@bundle
class DenseWorkspace(NamedTuple):
    """Results of the upward pass, then scratch space. T is the most pairs of a node, G the group size."""

    packed: Packed
    contracted: np.ndarray  # (B F C,): inputs times `for_outer`, by role and then in the order of `get_input`
    input_pairs: InputPairs
    max_scales: np.ndarray  # (B, N): the scale of each inner node's sums
    inputs: np.ndarray  # (rows, O'): a group of inputs
    pairs: np.ndarray  # For `list_pairs`
    lefts: np.ndarray  # (T, I'): the left children of the current node's inner pairs
    rights: np.ndarray  # (T, I'): the right children, times the pairs' scale factors
    vector: np.ndarray  # (max(I', O', A'),)
    items: np.ndarray  # (G,): each group member's item
    members: np.ndarray  # (G,): its node
    errors: np.ndarray  # (G,): the error bound of its sums
    products: np.ndarray  # (G, (I I)')
    sums: np.ndarray  # (G, A')


@step
def to_matrix(matrix: np.ndarray) -> tuple[Any, int]:
    return pointer(matrix), matrix.shape[1]


@step
def get_packed_node(packed: Packed, item: int, node: int) -> Any:
    return pointer(packed.inputs, item, node) if node < packed.inputs.shape[1] else pointer(packed.inner, item, node)


@step
def copy_scaled(semiring: Semiring, out: Any, source: Any, count: int, exponent: int) -> None:
    """out = source * 2 ** exponent, in whole vectors."""
    factor = splat(get_factor(semiring, out, exponent))
    for i in range(0, count, count_lanes(out)):
        vector = load(source, i)
        store(out, i, multiply_vectors(factor, vector) if is_scaled(semiring) else vector)


@step
def _gather(out: Any, values: Any, labels: np.ndarray) -> None:
    for i in range(len(labels)):
        out[i] = values[pointer(labels)[i]]


@step
def get_input(workspace: DenseWorkspace, role: int, row: int) -> tuple[int, int]:
    """The (item, input) of `row`. Rows run over the items, and within each over the inputs that can have `role`."""
    item, offset = divmod(row, workspace.input_pairs.counts[role])
    return item, workspace.input_pairs.first_inputs[role] + offset


@step
def stack_inputs(semiring: Semiring, workspace: DenseWorkspace, role: int, first_row: int) -> int:
    """Fills `workspace.inputs` from `first_row` on, and returns the row count."""
    count = min(len(workspace.inputs), len(workspace.max_scales) * workspace.input_pairs.counts[role] - first_row)
    for slot in range(count):
        item, node = get_input(workspace, role, first_row + slot)
        source = pointer(workspace.packed.inputs, item, node)
        copy_scaled(semiring, pointer(workspace.inputs, slot), source, workspace.inputs.shape[1], 0)
    return count


@step
def _get_contracted_rows(weights: DenseArrays, workspace: DenseWorkspace, role: int, row: int) -> tuple[Any, int]:
    """The rows of `role` from `row` on. They are contiguous, so a stage reads them sequentially."""
    segment = pointer(weights.segments, role)
    item_count, input_count, _ = workspace.packed.inputs.shape
    columns = segment[1] - segment[0]
    return pointer(workspace.contracted, item_count * input_count * segment[0] + row * columns), columns


@irregular_kernel
def contract_inputs(semiring: Semiring, nodes: Nodes, weights: DenseArrays, workspace: DenseWorkspace) -> None:
    item_count, input_count, width = workspace.packed.inputs.shape
    for item in range(item_count):
        for node in range(input_count):
            _gather(pointer(workspace.packed.inputs, item, node), pointer(nodes.values, item, node), weights.outer)
    for role, count in enumerate(workspace.input_pairs.counts):
        matrix = (pointer(weights.for_outer, 0, weights.segments[role]), weights.for_outer.shape[1])
        for row in range(0, item_count * count, len(workspace.inputs)):
            out = _get_contracted_rows(weights, workspace, role, row)
            shape = (stack_inputs(semiring, workspace, role, row), len(weights.outer), out[1])
            multiply_in_blocks(semiring, out, (pointer(workspace.inputs), width, 1), matrix, shape, True)


@step
def list_slot_pairs(layer: LayerPass, workspace: DenseWorkspace, slot: int) -> tuple[int, int]:
    row = workspace.members[slot] - layer.child_ranges.first
    return list_pairs(layer.nodes, workspace.items[slot], layer.child_ranges, row, workspace.pairs, False)


@step
def has_input(layer: LayerPass, pair: Any) -> bool:
    return min(pair[LEFT], pair[RIGHT]) < layer.child_ranges.first


@step
def get_contracted(weights: DenseArrays, workspace: DenseWorkspace, item: int, pair: Any) -> tuple[int, int, Any]:
    """For a pair with an input: the sibling, its label count, and the contracted (sibling, parent) matrix."""
    input_count = workspace.packed.inputs.shape[1]
    if pair[LEFT] >= input_count:
        source, sibling, role = pair[RIGHT], pair[LEFT], RIGHT_OF_INNER
    else:
        source, sibling, role = pair[LEFT], pair[RIGHT], LEFT_OF_INPUT
        if sibling >= input_count:
            role = LEFT_OF_INNER
    pairs = workspace.input_pairs
    row = item * pointer(pairs.counts)[role] + source - pointer(pairs.first_inputs)[role]
    start, _ = _get_contracted_rows(weights, workspace, role, row)
    return sibling, pointer(weights.sibling_counts)[role], (start, len(weights.parents))


@step
def stack_inner_pairs(
    semiring: Semiring, layer: LayerPass, workspace: DenseWorkspace, item: int, count: int, scale: int
) -> int:
    """Copies the pairs without an input to `lefts` and `rights`, and returns their count."""
    width = workspace.lefts.shape[1]
    stacked = 0
    for t in range(count):
        pair = get_pair(workspace.pairs, t)
        if not has_input(layer, pair):
            left = pointer(workspace.packed.inner, item, pair[LEFT])
            right = pointer(workspace.packed.inner, item, pair[RIGHT])
            copy_scaled(semiring, pointer(workspace.lefts, stacked), left, width, 0)
            copy_scaled(semiring, pointer(workspace.rights, stacked), right, width, pair[SCALE] - scale)
            stacked += 1
    return stacked


@step
def sum_outer_products(semiring: Semiring, workspace: DenseWorkspace, slot: int, size: int, stacked: int) -> None:
    lefts = (pointer(workspace.lefts), 1, workspace.lefts.shape[1])
    out = (pointer(workspace.products, slot), size)
    multiply(semiring, out, lefts, to_matrix(workspace.rights), (size, stacked, size), True)


@step
def _sum_input_pairs(
    semiring: Semiring, layer: LayerPass, weights: DenseArrays, workspace: DenseWorkspace, slot: int, pairs: Any
) -> None:
    """Writes the sum over the pairs with an input to `sums[slot]`. `pairs` is the result of `list_slot_pairs`."""
    item, (count, scale) = workspace.items[slot], pairs
    total = pointer(workspace.sums, slot)
    width = workspace.sums.shape[1]
    for a in range(0, width, count_lanes(total)):
        store(total, a, splat(zero(semiring, total)))
    vector = pointer(workspace.vector)
    for t in range(count):
        pair = get_pair(workspace.pairs, t)
        if has_input(layer, pair):
            sibling, size, matrix = get_contracted(weights, workspace, item, pair)
            copy_scaled(semiring, vector, get_packed_node(workspace.packed, item, sibling), size, pair[SCALE] - scale)
            multiply(semiring, (total, width), (vector, 0, 1), matrix, (1, size, width), False)


@step
def _finish_node(
    semiring: Semiring, layer: LayerPass, weights: DenseArrays, workspace: DenseWorkspace, slot: int
) -> None:
    """Stores `sums[slot]` in its node, and applies the closure."""
    item = workspace.items[slot]
    node = workspace.members[slot]
    values = pointer(layer.nodes.values, item, node)
    nonzero = pointer(layer.nodes.nonzero_labels, item, node)
    for a in range(len(weights.parents)):
        values[pointer(weights.parents)[a]] = pointer(workspace.sums, slot)[a]
    for word in range(len(weights.parent_bits)):
        nonzero[word] = pointer(weights.parent_bits)[word]
    scale = pointer(workspace.max_scales, item)[node]
    close_node(semiring, layer.nodes, item, node, layer.closure, scale, workspace.errors[slot])
    _gather(pointer(workspace.packed.inner, item, node), values, weights.inner)


@step
def assign_slot(
    layer: LayerPass, rows: tuple[int, int], position: int, workspace: DenseWorkspace, slot: int
) -> tuple[int, int]:
    """Assigns the (item, node) at `position` to `slot`, and returns it. Positions run over `rows`, item by item."""
    begin, end = rows
    item = position // (end - begin)
    node = layer.child_ranges.first + begin + position - item * (end - begin)
    workspace.items[slot] = item
    workspace.members[slot] = node
    return item, node


@irregular_kernel
def upward(
    semiring: Semiring, layer: LayerPass, stages: np.ndarray, weights: DenseArrays, workspace: DenseWorkspace
) -> None:
    """Computes the rows between each two consecutive `stages`, for all items."""
    for stage in range(len(stages) - 1):
        rows = (stages[stage], stages[stage + 1])
        nodes = layer.nodes
        size = len(weights.inner)
        position = 0
        total = len(nodes.values) * (rows[1] - rows[0])
        while position < total:
            group = 0
            stacked = 1
            # A node with no inner pair needs no matrix product. It ends the group, in the slot after the last.
            while position < total and group < len(workspace.sums) and stacked:
                item, node = assign_slot(layer, rows, position, workspace, group)
                position += 1
                count, scale = list_slot_pairs(layer, workspace, group)
                clear_node(semiring, nodes, item, node)
                if not count or is_blocked(nodes, item, node):
                    continue
                pointer(workspace.max_scales, item)[node] = scale
                error = bound_sum_error(semiring, nodes, item, workspace.pairs, count, scale)
                workspace.errors[group] = weights.amplification * error
                stacked = stack_inner_pairs(semiring, layer, workspace, item, count, scale)
                _sum_input_pairs(semiring, layer, weights, workspace, group, (count, scale))
                if stacked:
                    sum_outer_products(semiring, workspace, group, size, stacked)
                    group += 1
            products = (pointer(workspace.products), workspace.products.shape[1], 1)
            shape = (group, size * size, workspace.sums.shape[1])
            if group:
                multiply_in_blocks(
                    semiring, to_matrix(workspace.sums), products, to_matrix(weights.for_inner), shape, False
                )
            for slot in range(group + (not stacked)):
                _finish_node(semiring, layer, weights, workspace, slot)
