"""The adjoint of `upward.py`."""

import numpy as np

from pcfgspn.graph.native.bits import has_bit
from pcfgspn.graph.native.intrinsics import advance, find_lowest_bit, pointer
from pcfgspn.graph.native.jit import irregular_kernel, routine, step
from pcfgspn.graph.native.simd import add_product, count_lanes, load, multiply_vectors, splat, store, sum_lanes
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Real, zero
from pcfgspn.graph.vector.nodes import LayerPass, close_node_adjoint, get_factor
from pcfgspn.graph.vector.tables.lanes import sweep
from pcfgspn.graph.vector.tables.lanes.rules import FAN, InnerRules, LaneRules, OuterRules
from pcfgspn.graph.vector.tables.lanes.sweep import SPLITS_PER_SWEEP, LaneWorkspace, add_to, get_split_factor
from pcfgspn.graph.vector.wiring import LEFT


@routine
def _load_derivatives(semiring: Real, layer: LayerPass, workspace: LaneWorkspace) -> None:
    """Fills `workspace.parents` with the adjoints of the nodes' sums, and loads the nodes' scales."""
    nodes = layer.nodes
    parent_grads = pointer(workspace.parents)
    width = count_lanes(parent_grads)
    for a in range(len(workspace.parents)):
        store(parent_grads, a * width, splat(zero(semiring, parent_grads)))
    for lane in range(width):
        item = workspace.items[lane]
        node = workspace.nodes[lane]
        if not workspace.split_counts[lane] or nodes.scales[item, node] == EMPTY_NODE_SCALE:
            workspace.split_counts[lane] = 0
            continue
        workspace.scales[lane] = nodes.scales[item, node]
        adjoint = pointer(layer.adjoints, item, node)
        close_node_adjoint(semiring, nodes, item, node, layer.closure, adjoint)
        for a in range(len(workspace.parents)):
            parent_grads[a * width + lane] = adjoint[a]
    for lane in range(width):
        node_lane = workspace.node_lanes[lane]
        for a in range(len(workspace.parents) if node_lane != lane else 0):
            parent_grads[a * width + lane] = parent_grads[a * width + node_lane]


@routine
def _apply_inner_rules_adjoint(
    semiring: Real, table: InnerRules, block: int, workspace: LaneWorkspace, tally: np.ndarray
) -> None:
    """Fills `workspace.sum_grads`. Adds the rules' expected counts to `tally`, unless it is empty."""
    sum_grads = pointer(workspace.sum_grads)
    parent_grads = pointer(workspace.parents)
    parents = pointer(table.rules.parents)
    pairs = pointer(table.rules.operands)
    weights = pointer(table.rules.weights)
    width = count_lanes(sum_grads)
    for pair in range(len(workspace.sum_grads)):
        store(sum_grads, pair * width, splat(zero(semiring, sum_grads)))
    for rule in range(table.first_rules[block], table.first_rules[block + 1]):
        terms = multiply_vectors(splat(weights[rule]), load(parent_grads, parents[rule] * width))
        add_to(sum_grads, pairs[rule] * width, terms)
        if len(tally):
            counts = multiply_vectors(terms, load(pointer(workspace.sums), pairs[rule] * width))
            pointer(tally)[pointer(table.rules.indices)[rule]] += sum_lanes(counts).real


@routine
def _sum_pairs_adjoint(table: InnerRules, block: int, split_count: int, workspace: LaneWorkspace) -> None:
    sum_grads = pointer(workspace.sum_grads)
    width = count_lanes(sum_grads)
    stride = split_count * width
    fans, fan_count = sweep.get_fans(table, block)
    for number in range(fan_count):
        fan = advance(fans, number * (1 + FAN))
        left_offset = fan[0] * stride
        right_offsets = (fan[1] * stride, fan[2] * stride, fan[3] * stride, fan[4] * stride)
        for t in range(split_count):
            children = advance(pointer(workspace.children), t * width)
            child_grads = advance(pointer(workspace.child_grads), t * width)
            left = load(children, left_offset)
            left_grad = load(child_grads, left_offset)
            for pair, right_offset in enumerate(right_offsets):
                sum_grad = load(sum_grads, (number * FAN + pair) * width)
                left_grad = add_product(left_grad, sum_grad, load(children, right_offset))
                add_to(child_grads, right_offset, multiply_vectors(sum_grad, left))
            store(child_grads, left_offset, left_grad)


@routine
def _scatter(
    semiring: Real, layer: LayerPass, split_range: tuple[int, int], table: InnerRules, workspace: LaneWorkspace
) -> None:
    """The adjoint of `gather`. Labels whose value is zero are skipped, since their adjoints could overflow."""
    first_split, count = split_range
    labels = pointer(table.children)
    width = count_lanes(pointer(workspace.child_grads))
    for t in range(count):
        for side in range(2):
            for lane in range(width):
                has_split, split = sweep.get_assigned_split(workspace, lane, first_split + t)
                if not has_split:
                    continue
                node_lane = workspace.node_lanes[lane]
                adjoint = pointer(layer.adjoints, workspace.items[node_lane], split[side])
                nonzero = pointer(layer.nodes.nonzero_labels, workspace.items[node_lane], split[side])
                one = get_factor(semiring, adjoint, 0)
                factor = get_split_factor(semiring, workspace, node_lane, split) if side == LEFT else one
                child_grads = advance(pointer(workspace.child_grads), t * width + lane)
                for child in range(table.first_children[side], table.first_children[side + 1]):
                    if has_bit(nonzero, labels[child]):
                        adjoint[labels[child]] += factor * child_grads[child * count * width]


@step
def _apply_outer_label_adjoint(
    semiring: Real, layer: LayerPass, table: OuterRules, index: tuple[int, int, int, int], workspace: LaneWorkspace
) -> None:
    """Propagates adjoints through the rules of one outer label. `index` is (lane, split number, side, label)."""
    lane, t, side, label = index
    item = workspace.items[lane]
    split = pointer(workspace.splits, lane, t)
    sibling = split[1 - side]
    siblings = pointer(layer.nodes.values, item, sibling)
    sibling_grads = pointer(layer.adjoints, item, sibling)
    nonzero = pointer(layer.nodes.nonzero_labels, item, sibling)
    parent_grads = advance(pointer(workspace.parents), lane)
    factor = get_split_factor(semiring, workspace, lane, split)
    value = factor * pointer(layer.nodes.values, item, split[side])[label]
    zero_value = total = zero(semiring, parent_grads)
    for rule in sweep.get_outer_rules(table, side, label, sibling < layer.child_ranges.first):
        other = pointer(table.rules.operands)[rule]
        parent_grad = parent_grads[pointer(table.rules.parents)[rule] * count_lanes(parent_grads)]
        product_grad = pointer(table.rules.weights)[rule] * parent_grad if has_bit(nonzero, other) else zero_value
        total += product_grad * siblings[other]
        sibling_grads[other] += product_grad * value
        if len(layer.tally):
            pointer(layer.tally)[pointer(table.rules.indices)[rule]] += (product_grad * value * siblings[other]).real
    pointer(layer.adjoints, item, split[side])[label] += factor * total


@routine
def _apply_outer_rules_adjoint(
    semiring: Real, layer: LayerPass, table: OuterRules, lane: int, workspace: LaneWorkspace
) -> None:
    for t in range(workspace.split_counts[lane]):
        split = pointer(workspace.splits, lane, t)
        for side in range(2):
            for word in range(len(table.labels) if split[side] < layer.child_ranges.first else 0):
                labels = sweep.get_outer_labels(layer, table, workspace.items[lane], split[side], word)
                while labels:
                    label = 64 * word + find_lowest_bit(labels)
                    _apply_outer_label_adjoint(semiring, layer, table, (lane, t, side, label), workspace)
                    labels &= labels - 1


@routine
def _run_stage(
    semiring: Real, layer: LayerPass, stage: tuple[int, int], table: LaneRules, workspace: LaneWorkspace
) -> None:
    nodes = layer.nodes
    child_grads = pointer(workspace.child_grads)
    width = count_lanes(child_grads)
    for position in range(0, len(nodes.values) * (stage[1] - stage[0]), width):
        max_splits = sweep.fill_lanes(nodes, layer.child_ranges, stage, position, workspace)
        _load_derivatives(semiring, layer, workspace)
        for first_split in range(0, max_splits, SPLITS_PER_SWEEP):
            split_count = min(SPLITS_PER_SWEEP, max_splits - first_split)
            sweep.gather(semiring, nodes, (first_split, split_count), table.inner, workspace)
            for entry in range(len(table.inner.children) * split_count * width):
                child_grads[entry] = 0
            for block in range(len(table.inner.first_rules) - 1):
                if len(layer.tally):
                    sweep.sum_pairs(semiring, table.inner, block, split_count, workspace)
                _apply_inner_rules_adjoint(semiring, table.inner, block, workspace, layer.tally)
                _sum_pairs_adjoint(table.inner, block, split_count, workspace)
            _scatter(semiring, layer, (first_split, split_count), table.inner, workspace)
        for lane in range(width):
            _apply_outer_rules_adjoint(semiring, layer, table.outer, lane, workspace)


@irregular_kernel
def downward(semiring: Real, layer: LayerPass, stages: np.ndarray, table: LaneRules, workspace: LaneWorkspace) -> None:
    """Propagates the adjoints of the nodes in `stages` to their children, for all items."""
    for stage in range(len(stages) - 2, -1, -1):
        _run_stage(semiring, layer, (stages[stage], stages[stage + 1]), table, workspace)
