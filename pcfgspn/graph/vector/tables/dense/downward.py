"""The downward pass of a dense layer: the adjoint of each step in `upward.py`, in real numbers."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import irregular_kernel, step
from pcfgspn.graph.native.simd import count_lanes, load, splat, store
from pcfgspn.graph.products import add_row_products, multiply, multiply_in_blocks
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Semiring, plus, times, zero
from pcfgspn.graph.vector.child_pairs import SCALE, get_pair
from pcfgspn.graph.vector.nodes import LayerPass, Nodes, close_node_adjoint, get_factor
from pcfgspn.graph.vector.tables.dense import upward
from pcfgspn.graph.vector.tables.dense.upward import DenseArrays, DenseWorkspace, Packed, copy_scaled, to_matrix
from pcfgspn.graph.vector.wiring import LEFT, RIGHT


@bundle
class DenseGrads(NamedTuple):
    """Gradients of the arrays with the same names, then scratch space. U is the most pairs of an input in a role."""

    packed: Packed
    sums: np.ndarray  # (B, N, A'): of all inner nodes
    for_inner: np.ndarray  # Empty if counts were not requested
    for_outer: np.ndarray  # Likewise
    contracted: np.ndarray  # Of a group of inputs, in one role
    inputs: np.ndarray
    rights: np.ndarray  # Of the current node
    by_parent: np.ndarray  # (A', (I I)'): the weights `for_inner`, transposed
    by_sibling: np.ndarray  # (C, O'): the weights `for_outer`, transposed
    siblings: np.ndarray  # (U, max(I', O')): the siblings of the current input
    parents: np.ndarray  # (U, A'): the gradients of their parents' sums, times the pairs' scale factors


@step
def _scatter(adjoint: Any, packed_grad: Any, labels: np.ndarray) -> None:
    for i in range(len(labels)):
        adjoint[pointer(labels)[i]] += packed_grad[i]


@step
def _add_scaled(semiring: Semiring, out: Any, source: Any, count: int, exponent: int) -> None:
    """out += source * 2 ** exponent, in whole vectors."""
    factor = splat(get_factor(semiring, out, exponent))
    for i in range(0, count, count_lanes(out)):
        store(out, i, plus(semiring, load(out, i), times(semiring, factor, load(source, i))))


@step
def _finish_node_adjoint(
    semiring: Semiring, layer: LayerPass, weights: DenseArrays, workspace: DenseWorkspace, grads: DenseGrads, slot: int
) -> None:
    """The adjoint of `_finish_node`. Writes the gradient of the sums to `grads.sums` and `workspace.sums[slot]`."""
    item = workspace.items[slot]
    node = workspace.members[slot]
    adjoint = pointer(layer.adjoints, item, node)
    _scatter(adjoint, pointer(grads.packed.inner, item, node), weights.inner)
    close_node_adjoint(semiring, layer.nodes, item, node, layer.closure, adjoint)
    sum_grad = pointer(grads.sums, item, node)
    width = grads.sums.shape[2]
    factor = get_factor(semiring, sum_grad, workspace.max_scales[item, node] - layer.nodes.scales[item, node])
    store(sum_grad, width - count_lanes(sum_grad), splat(zero(semiring, sum_grad)))
    for a in range(len(weights.parents)):
        sum_grad[a] = factor * adjoint[pointer(weights.parents)[a]]
    copy_scaled(semiring, pointer(workspace.sums, slot), sum_grad, width, 0)


@step
def _sum_input_pairs_adjoint(
    semiring: Semiring, layer: LayerPass, weights: DenseArrays, workspace: DenseWorkspace, grads: DenseGrads, slot: int
) -> bool:
    """Propagates to inputs' siblings; `contract_inputs_adjoint` handles inputs. Returns whether inner pairs exist."""
    item = workspace.items[slot]
    count, scale = upward.list_slot_pairs(layer, workspace, slot)
    vector = pointer(workspace.vector)
    has_inner_pairs = False
    for t in range(count):
        pair = get_pair(workspace.pairs, t)
        if upward.has_input(layer, pair):
            sibling, size, matrix = upward.get_contracted(weights, workspace, item, pair)
            copy_scaled(semiring, vector, pointer(workspace.sums, slot), workspace.sums.shape[1], pair[SCALE] - scale)
            sibling_grad = upward.get_packed_node(grads.packed, item, sibling)
            add_row_products(sibling_grad, matrix, vector, size, len(weights.parents))
        else:
            has_inner_pairs = True
    return has_inner_pairs


@step
def _sum_outer_products_adjoint(
    semiring: Semiring, layer: LayerPass, size: int, workspace: DenseWorkspace, grads: DenseGrads, slot: int
) -> int:
    """The adjoint of `sum_outer_products`, given the gradient in `products[slot]`. Returns the pair count."""
    item = workspace.items[slot]
    count, scale = upward.list_slot_pairs(layer, workspace, slot)
    stacked = upward.stack_inner_pairs(semiring, layer, workspace, item, count, scale)
    product_grad = (pointer(workspace.products, slot), size)
    width = workspace.lefts.shape[1]
    lefts = (pointer(workspace.lefts), width, 1)
    multiply(semiring, to_matrix(grads.rights), lefts, product_grad, (stacked, size, size), True)
    row = 0
    for t in range(count):
        pair = get_pair(workspace.pairs, t)
        if not upward.has_input(layer, pair):
            left_grad = pointer(grads.packed.inner, item, pair[LEFT])
            add_row_products(left_grad, product_grad, pointer(workspace.rights, row), size, size)
            right_grad = pointer(grads.packed.inner, item, pair[RIGHT])
            _add_scaled(semiring, right_grad, pointer(grads.rights, row), width, pair[SCALE] - scale)
            row += 1
    return stacked


@step
def _apply_weights_adjoint(
    semiring: Semiring, layer: LayerPass, weights: DenseArrays, workspace: DenseWorkspace, grads: DenseGrads, group: int
) -> None:
    """Propagates to a group's inner pairs, and then to their weights, which needs the outer products again."""
    size = len(weights.inner)
    capacity = workspace.products.shape[1]
    width = workspace.sums.shape[1]
    sum_grads = (pointer(workspace.sums), width, 1)
    shape = (group, len(weights.parents), capacity)
    multiply_in_blocks(semiring, to_matrix(workspace.products), sum_grads, to_matrix(grads.by_parent), shape, True)
    for slot in range(group):
        stacked = _sum_outer_products_adjoint(semiring, layer, size, workspace, grads, slot)
        if len(grads.for_inner):
            upward.sum_outer_products(semiring, workspace, slot, size, stacked)
    if len(grads.for_inner):
        products = (pointer(workspace.products), 1, capacity)
        shape = (size * size, group, width)
        multiply_in_blocks(semiring, to_matrix(grads.for_inner), products, to_matrix(workspace.sums), shape, False)


@irregular_kernel
def downward(
    semiring: Semiring,
    layer: LayerPass,
    stages: np.ndarray,
    weights: DenseArrays,
    workspace: DenseWorkspace,
    grads: DenseGrads,
) -> None:
    """The adjoint of `upward`."""
    for stage in range(len(stages) - 1, 0, -1):
        rows = (stages[stage - 1], stages[stage])
        position = 0
        total = len(layer.nodes.values) * (rows[1] - rows[0])
        while position < total:
            group = 0
            while position < total and group < len(workspace.sums):
                item, node = upward.assign_slot(layer, rows, position, workspace, group)
                position += 1
                if layer.nodes.scales[item, node] != EMPTY_NODE_SCALE:
                    _finish_node_adjoint(semiring, layer, weights, workspace, grads, group)
                    group += _sum_input_pairs_adjoint(semiring, layer, weights, workspace, grads, group)
            if group:
                _apply_weights_adjoint(semiring, layer, weights, workspace, grads, group)


@step
def _compute_contracted_gradient(
    semiring: Semiring, nodes: Nodes, weights: DenseArrays, workspace: DenseWorkspace, grads: DenseGrads, index: Any
) -> None:
    """The gradient of one row of `contracted`. `index` is (role, row, slot in `grads.contracted`)."""
    role, row, slot = index
    item, source = upward.get_input(workspace, role, row)
    pairs = workspace.input_pairs
    scales = pointer(nodes.scales, item)
    size = weights.sibling_counts[role]
    stacked = 0
    for pair in range(pairs.bounds[role, source], pairs.bounds[role, source + 1]):
        parent = pointer(pairs.parents)[pair]
        sibling = pointer(pairs.siblings)[pair]
        scale = scales[source] + scales[sibling]
        if min(scale, scales[parent]) > EMPTY_NODE_SCALE // 2:
            exponent = scale - pointer(workspace.max_scales, item)[parent]
            values = upward.get_packed_node(workspace.packed, item, sibling)
            sum_grad = pointer(grads.sums, item, parent)
            copy_scaled(semiring, pointer(grads.siblings, stacked), values, size, 0)
            copy_scaled(semiring, pointer(grads.parents, stacked), sum_grad, grads.sums.shape[2], exponent)
            stacked += 1

    out = pointer(grads.contracted, slot)
    parent_count = len(weights.parents)
    if stacked:
        siblings = (pointer(grads.siblings), 1, grads.siblings.shape[1])
        multiply(semiring, (out, parent_count), siblings, to_matrix(grads.parents), (size, stacked, parent_count), True)
    for entry in range(size * parent_count if stacked else 0, weights.segments[role + 1] - weights.segments[role]):
        out[entry] = 0


@irregular_kernel
def contract_inputs_adjoint(
    semiring: Semiring, layer: LayerPass, weights: DenseArrays, workspace: DenseWorkspace, grads: DenseGrads
) -> None:
    """The adjoint of `contract_inputs`."""
    item_count, input_count, width = workspace.packed.inputs.shape
    for role, count in enumerate(workspace.input_pairs.counts):
        column = weights.segments[role]
        columns = weights.sibling_counts[role] * len(weights.parents)
        for row in range(0, item_count * count, len(workspace.inputs)):
            group = upward.stack_inputs(semiring, workspace, role, row)
            for slot in range(group):
                _compute_contracted_gradient(semiring, layer.nodes, weights, workspace, grads, (role, row + slot, slot))
            if len(grads.for_outer):
                weight_grads = (pointer(grads.for_outer, 0, column), grads.for_outer.shape[1])
                shape = (len(weights.outer), group, columns)
                inputs = (pointer(workspace.inputs), 1, width)
                multiply_in_blocks(semiring, weight_grads, inputs, to_matrix(grads.contracted), shape, False)
            row_grads = (pointer(grads.contracted), grads.contracted.shape[1], 1)
            matrix = (pointer(grads.by_sibling, column), width)
            multiply_in_blocks(semiring, to_matrix(grads.inputs), row_grads, matrix, (group, columns, width), True)
            for slot in range(group):
                item, node = upward.get_input(workspace, role, row + slot)
                _add_scaled(semiring, pointer(grads.packed.inputs, item, node), pointer(grads.inputs, slot), width, 0)

    for item in range(item_count):
        for node in range(input_count):
            _scatter(pointer(layer.adjoints, item, node), pointer(grads.packed.inputs, item, node), weights.outer)
