"""The kernels of a low-rank layer. A prime marks a size that is zero-padded to `choose_stride`."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import kernel, step
from pcfgspn.graph.native.simd import count_lanes, load, splat, store
from pcfgspn.graph.products import multiply_in_blocks
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Semiring, plus, times
from pcfgspn.graph.vector.child_pairs import bound_sum_error, list_pairs
from pcfgspn.graph.vector.nodes import LayerPass, clear_node, close_node, close_node_adjoint, get_factor, is_blocked
from pcfgspn.graph.vector.wiring import COUNT, LEFT, RIGHT

NO_SLOT = -1


@bundle
class Matrices(NamedTuple):
    """M factors over the same K labels: the left and the right factor, or the heads, if any."""

    by_label: np.ndarray  # (M, K, R')
    by_rank: np.ndarray  # (M, R, K'): the same, transposed
    derivatives: np.ndarray  # Like `by_label`, or empty if they were not requested


@bundle
class Stages(NamedTuple):
    """Stage 0 is the inputs. Each later stage has mutually independent inner nodes."""

    edges: np.ndarray  # (S + 1,): stage s has the nodes from `edges[s]` to `edges[s + 1]`
    children: np.ndarray  # (S, 2, 2): the range of its nodes that are left children, and that are right children


@bundle
class Slots(NamedTuple):
    """Each non-empty node has a slot: its row in the matrices. A node's slots for all items are adjacent."""

    stages: Stages
    slots: np.ndarray  # (B, N): a slot, or NO_SLOT
    first_slots: np.ndarray  # (N + 1,)
    max_scales: np.ndarray  # (slots,): the scale of an inner node's sums
    errors: np.ndarray  # (slots,): their error bound
    inputs: np.ndarray  # (input slots, O')
    values: np.ndarray  # (slots, A'): of inner nodes
    sums: np.ndarray  # (slots, R'): of inner nodes, before the heads. Without heads, these are `values`.
    projections: np.ndarray  # (2, slots, R'): of each node as a left child, and as a right one
    pairs: np.ndarray  # Scratch space for `list_pairs`
    parent_bits: np.ndarray
    amplification: float


@bundle
class SlotGrads(NamedTuple):
    """Gradients of the arrays of `Slots`. All except `projections` have the rows of only one stage."""

    projections: np.ndarray
    inputs: np.ndarray
    values: np.ndarray
    sums: np.ndarray


@step
def _get_rows(matrix: np.ndarray, first: int) -> Any:
    """The rows from `first` on, as the result of a product or as its right factor."""
    return pointer(matrix, first), matrix.shape[1]


@step
def _multiply(
    semiring: Semiring, out: Any, rows: Any, matrix: np.ndarray, count: int, columns: int, overwrite: bool
) -> None:
    shape = (count, len(matrix), columns)
    multiply_in_blocks(semiring, out, (rows[0], rows[1], 1), _get_rows(matrix, 0), shape, overwrite)


@step
def _add_gradient(semiring: Semiring, matrices: Matrices, index: int, by_label: Any, by_rank: Any, count: int) -> None:
    """Adds the outer products of `count` pairs of rows to the gradient of one factor."""
    if len(matrices.derivatives):
        shape = (matrices.by_label.shape[1], count, matrices.by_rank.shape[1])
        out = _get_rows(matrices.derivatives[index], 0)
        multiply_in_blocks(semiring, out, (by_label[0], 1, by_label[1]), by_rank, shape, False)


@step
def _get_nodes(chart: Slots, stage: int) -> range:
    return range(chart.stages.edges[stage], chart.stages.edges[stage + 1])


@step
def _get_slots(chart: Slots, stage: int) -> tuple[int, int]:
    """A stage's first slot, and its slot count."""
    first = chart.first_slots[chart.stages.edges[stage]]
    return first, chart.first_slots[chart.stages.edges[stage + 1]] - first


@step
def _project(semiring: Semiring, stage: int, chart: Slots, values: np.ndarray, sides: Matrices) -> None:
    rank = sides.by_rank.shape[1]
    for side in range(2):
        first = chart.first_slots[chart.stages.children[stage, side, 0]]
        count = chart.first_slots[chart.stages.children[stage, side, 1]] - first
        out = _get_rows(chart.projections[side], first)
        _multiply(semiring, out, _get_rows(values, first), sides.by_label[side], count, rank, True)


@step
def _project_adjoint(
    semiring: Semiring, stage: int, chart: Slots, values: np.ndarray, sides: Matrices, grads: SlotGrads, out: Any
) -> None:
    """The adjoint of `_project`. Writes the gradient of the stage's values to `out`."""
    offset, count = _get_slots(chart, stage)
    for entry in range(count * out.shape[1]):
        pointer(out)[entry] = 0
    for side in range(2):
        first = chart.first_slots[chart.stages.children[stage, side, 0]]
        count = chart.first_slots[chart.stages.children[stage, side, 1]] - first
        side_grads = _get_rows(grads.projections[side], first)
        label_count = sides.by_label.shape[1]
        _multiply(semiring, _get_rows(out, first - offset), side_grads, sides.by_rank[side], count, label_count, False)
        _add_gradient(semiring, sides, side, _get_rows(values, first), side_grads, count)


@step
def _copy(out: Any, source: Any, count: int) -> None:
    for i in range(count):
        out[i] = source[i]


@step
def _add(out: Any, source: Any, count: int) -> None:
    for i in range(count):
        out[i] += source[i]


@kernel
def project_inputs(semiring: Semiring, layer: LayerPass, chart: Slots, sides: Matrices) -> None:
    nodes = layer.nodes
    slot = 0
    for node in range(layer.child_ranges.first):
        for item in range(len(nodes.values)):
            chart.slots[item, node] = NO_SLOT
            if nodes.scales[item, node] != EMPTY_NODE_SCALE:
                chart.slots[item, node] = slot
                _copy(pointer(chart.inputs, slot), pointer(nodes.values, item, node), sides.by_label.shape[1])
                slot += 1
        chart.first_slots[node + 1] = slot
    _project(semiring, 0, chart, chart.inputs, sides)


@kernel
def project_inputs_adjoint(
    semiring: Semiring, layer: LayerPass, chart: Slots, sides: Matrices, grads: SlotGrads
) -> None:
    _project_adjoint(semiring, 0, chart, chart.inputs, sides, grads, grads.inputs)
    for node in range(layer.child_ranges.first):
        for item in range(len(layer.adjoints)):
            slot = chart.slots[item, node]
            if slot != NO_SLOT:
                _add(pointer(layer.adjoints, item, node), pointer(grads.inputs, slot), sides.by_label.shape[1])


@step
def _assign_slots(semiring: Semiring, layer: LayerPass, chart: Slots, node: int) -> None:
    """Assigns `node` a slot, with zeroed sums, in each item where it has a pair of non-empty children."""
    nodes = layer.nodes
    slot = chart.first_slots[node]
    for item in range(len(nodes.values)):
        chart.slots[item, node] = NO_SLOT
        count, scale = list_pairs(nodes, item, layer.child_ranges, node - layer.child_ranges.first, chart.pairs, False)
        if count and not is_blocked(nodes, item, node):
            chart.slots[item, node] = slot
            chart.max_scales[slot] = scale
            chart.errors[slot] = chart.amplification * bound_sum_error(semiring, nodes, item, chart.pairs, count, scale)
            for r in range(chart.sums.shape[1]):
                pointer(chart.sums, slot)[r] = 0
            slot += 1
    chart.first_slots[node + 1] = slot


@step
def _add_products(semiring: Semiring, out: Any, factor: Any, a: Any, b: Any, rank: int) -> None:
    for r in range(0, rank, count_lanes(out)):
        products = times(semiring, load(a, r), load(b, r))
        store(out, r, plus(semiring, load(out, r), times(semiring, splat(factor), products)))


@step
def _sum_pairs(
    semiring: Semiring, layer: LayerPass, chart: Slots, node: int, rank: int, grads: Any, first_slot: int
) -> None:
    """Sums the products of the projections of a node's pairs. Given `grads`, computes the adjoint instead.

    The items are the inner loop, since their rows are adjacent in memory.
    """
    child_ranges = layer.child_ranges
    scales = layer.nodes.scales
    ranges = pointer(child_ranges.ranges, node - child_ranges.first)
    for t in range(ranges[COUNT]):
        left = child_ranges.children[ranges[LEFT] + t]
        right = child_ranges.children[ranges[RIGHT] + t]
        for item in range(len(scales)):
            slot = chart.slots[item, node]
            scale = scales[item, left] + scales[item, right]
            if slot == NO_SLOT or scale <= EMPTY_NODE_SCALE // 2:
                continue
            factor = get_factor(semiring, chart.sums, scale - chart.max_scales[slot])
            as_left = pointer(chart.projections, LEFT, chart.slots[item, left])
            as_right = pointer(chart.projections, RIGHT, chart.slots[item, right])
            if grads is None:
                _add_products(semiring, pointer(chart.sums, slot), factor, as_left, as_right, rank)
            else:
                sum_grad = pointer(grads.sums, slot - first_slot)
                left_grad = pointer(grads.projections, LEFT, chart.slots[item, left])
                right_grad = pointer(grads.projections, RIGHT, chart.slots[item, right])
                _add_products(semiring, left_grad, factor, sum_grad, as_right, rank)
                _add_products(semiring, right_grad, factor, sum_grad, as_left, rank)


@step
def _close_slot(semiring: Semiring, layer: LayerPass, chart: Slots, item: int, node: int, label_count: int) -> None:
    """Stores a row of `values` in its node, applies the closure, and copies the result back to the row."""
    values, nonzero = clear_node(semiring, layer.nodes, item, node)
    slot = chart.slots[item, node]
    if slot != NO_SLOT:
        _copy(values, pointer(chart.values, slot), label_count)
        _copy(nonzero, pointer(chart.parent_bits), len(chart.parent_bits))
        close_node(semiring, layer.nodes, item, node, layer.closure, chart.max_scales[slot], chart.errors[slot])
        _copy(pointer(chart.values, slot), values, label_count)


@kernel
def upward(
    semiring: Semiring, layer: LayerPass, stages: np.ndarray, chart: Slots, sides: Matrices, heads: Matrices
) -> None:
    for stage in stages:
        label_count = sides.by_label.shape[1]
        for node in _get_nodes(chart, stage):
            _assign_slots(semiring, layer, chart, node)
            _sum_pairs(semiring, layer, chart, node, sides.by_rank.shape[1], None, 0)
        if len(heads.by_rank):
            first, count = _get_slots(chart, stage)
            out = _get_rows(chart.values, first)
            _multiply(semiring, out, _get_rows(chart.sums, first), heads.by_rank[0], count, label_count, True)
        for item in range(len(chart.slots)):
            for node in _get_nodes(chart, stage):
                _close_slot(semiring, layer, chart, item, node, label_count)
        _project(semiring, stage, chart, chart.values, sides)


@step
def _close_adjoint(
    semiring: Semiring, layer: LayerPass, chart: Slots, item: int, node: int, row: Any, label_count: int
) -> None:
    """The adjoint of `_close_slot`, in place on the gradient `row`."""
    adjoint = pointer(layer.adjoints, item, node)
    _add(adjoint, row, label_count)
    has_adjoints = close_node_adjoint(semiring, layer.nodes, item, node, layer.closure, adjoint)
    factor = get_factor(semiring, row, chart.max_scales[chart.slots[item, node]] - layer.nodes.scales[item, node])
    for label in range(label_count):
        row[label] = 0
        if has_adjoints:
            row[label] = factor * adjoint[label]


@kernel
def downward(
    semiring: Semiring,
    layer: LayerPass,
    stages: np.ndarray,
    chart: Slots,
    sides: Matrices,
    heads: Matrices,
    grads: SlotGrads,
) -> None:
    """The adjoint of `upward`."""
    for stage in stages[::-1]:
        label_count = sides.by_label.shape[1]
        rank = sides.by_rank.shape[1]
        first, count = _get_slots(chart, stage)
        _project_adjoint(semiring, stage, chart, chart.values, sides, grads, grads.values)
        for item in range(len(chart.slots)):
            for node in _get_nodes(chart, stage):
                slot = chart.slots[item, node]
                if slot != NO_SLOT:
                    _close_adjoint(semiring, layer, chart, item, node, pointer(grads.values, slot - first), label_count)
        if len(heads.by_label):
            _multiply(
                semiring, _get_rows(grads.sums, 0), _get_rows(grads.values, 0), heads.by_label[0], count, rank, True
            )
            _add_gradient(semiring, heads, 0, _get_rows(grads.values, 0), _get_rows(chart.sums, first), count)
        for node in _get_nodes(chart, stage):
            _sum_pairs(semiring, layer, chart, node, rank, grads, first)
