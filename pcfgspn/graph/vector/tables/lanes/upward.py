"""The upward pass, with one node in each vector lane."""

from typing import Any

import numpy as np

from pcfgspn.graph.closure import LinearProgram
from pcfgspn.graph.native.bits import has_bit
from pcfgspn.graph.native.intrinsics import advance, find_lowest_bit, pointer
from pcfgspn.graph.native.jit import irregular_kernel, routine, step
from pcfgspn.graph.native.simd import count_lanes, load, mask_nonzero_lanes, multiply_vectors, splat, store
from pcfgspn.graph.semirings import Real, zero
from pcfgspn.graph.vector.child_pairs import bound_sum_error
from pcfgspn.graph.vector.nodes import LayerPass, Nodes, clear_node, close_node, rescale
from pcfgspn.graph.vector.tables.lanes import sweep
from pcfgspn.graph.vector.tables.lanes.rules import InnerRules, LaneRules, OuterRules
from pcfgspn.graph.vector.tables.lanes.sweep import SPLITS_PER_SWEEP, LaneWorkspace, add_to, get_split_factor
from pcfgspn.graph.vector.wiring import LEFT, RIGHT


@routine
def _apply_inner_rules(table: InnerRules, block: int, workspace: LaneWorkspace) -> None:
    sums = pointer(workspace.sums)
    totals = pointer(workspace.parents)
    parents = pointer(table.rules.parents)
    pairs = pointer(table.rules.operands)
    weights = pointer(table.rules.weights)
    width = count_lanes(sums)
    for rule in range(table.first_rules[block], table.first_rules[block + 1]):
        add_to(totals, parents[rule] * width, multiply_vectors(splat(weights[rule]), load(sums, pairs[rule] * width)))


@routine
def _reduce_to_node_lanes(workspace: LaneWorkspace) -> None:
    parents = pointer(workspace.parents)
    width = count_lanes(parents)
    for lane in range(width):
        node_lane = workspace.node_lanes[lane]
        for a in range(len(workspace.parents) if node_lane != lane else 0):
            parents[a * width + node_lane] += parents[a * width + lane]
            parents[a * width + lane] = 0


@routine
def _apply_outer_rules(
    semiring: Real, layer: LayerPass, table: OuterRules, lane: int, workspace: LaneWorkspace
) -> None:
    """For one lane. An input has few of the outer labels, so most of these rules are never read."""
    nodes = layer.nodes
    item = workspace.items[lane]
    totals = advance(pointer(workspace.parents), lane)
    parents = pointer(table.rules.parents)
    siblings = pointer(table.rules.operands)
    weights = pointer(table.rules.weights)
    for t in range(workspace.split_counts[lane]):
        split = pointer(workspace.splits, lane, t)
        for side in range(2):
            values = pointer(nodes.values, item, split[side])
            others = pointer(nodes.values, item, split[1 - side])
            for word in range(len(table.labels) if split[side] < layer.child_ranges.first else 0):
                labels = sweep.get_outer_labels(layer, table, item, split[side], word)
                while labels:
                    label = 64 * word + find_lowest_bit(labels)
                    labels &= labels - 1
                    value = get_split_factor(semiring, workspace, lane, split) * values[label]
                    for rule in sweep.get_outer_rules(table, side, label, split[1 - side] < layer.child_ranges.first):
                        totals[parents[rule] * count_lanes(totals)] += weights[rule] * value * others[siblings[rule]]


@routine
def _record_min_value(nodes: Nodes, item: int, node: int, workspace: LaneWorkspace) -> None:
    values = pointer(nodes.values, item, node)
    min_value = 1.0
    for word in range(nodes.nonzero_labels.shape[2]):
        labels = pointer(nodes.nonzero_labels, item, node)[word]
        while labels:
            min_value = min(min_value, values[64 * word + find_lowest_bit(labels)].real)
            labels &= labels - 1
    workspace.min_values[item, node] = min_value


@step
def _may_underflow(semiring: Real, nodes: Nodes, table: LaneRules, lane: int, workspace: LaneWorkspace) -> bool:
    min_values = pointer(workspace.min_values, workspace.items[lane])
    min_product = 1.0
    for t in range(workspace.split_counts[lane]):
        split = pointer(workspace.splits, lane, t)
        factor = get_split_factor(semiring, workspace, lane, split).real
        min_product = min(min_product, min_values[split[LEFT]] * min_values[split[RIGHT]] * factor)
    return not min_product * table.min_weight > nodes.underflow


@routine
def _has_derivation(nodes: Nodes, table: LaneRules, parent: int, lane: int, workspace: LaneWorkspace) -> bool:
    nonzero = pointer(nodes.nonzero_labels, workspace.items[lane])
    words = nodes.nonzero_labels.shape[2]
    for t in range(workspace.split_counts[lane]):
        split = pointer(workspace.splits, lane, t)
        left_bits = advance(nonzero, split[LEFT] * words)
        right_bits = advance(nonzero, split[RIGHT] * words)
        for rule in range(table.first_by_parent[parent], table.first_by_parent[parent + 1]):
            children = pointer(table.children_by_parent, rule)
            if has_bit(left_bits, children[LEFT]) & has_bit(right_bits, children[RIGHT]):
                return True
    return False


@routine
def _find_nonzero_parents(semiring: Real, nodes: Nodes, table: LaneRules, workspace: LaneWorkspace) -> None:
    """A zero sum has no derivation, unless a product underflowed. The rules are searched only if one may have."""
    parents = pointer(workspace.parents)
    nonzero_lanes = pointer(workspace.nonzero_lanes)
    for a in range(len(workspace.nonzero_lanes)):
        nonzero_lanes[a] = mask_nonzero_lanes(load(parents, a * count_lanes(parents)))
    for lane in range(count_lanes(parents)):
        if workspace.split_counts[lane] and _may_underflow(semiring, nodes, table, lane, workspace):
            for a in range(len(workspace.nonzero_lanes)):
                if not nonzero_lanes[a] >> lane & 1:
                    nonzero_lanes[a] |= _has_derivation(nodes, table, a, lane, workspace) << lane


@routine
def _run_program(program: LinearProgram, workspace: LaneWorkspace) -> None:
    """The closure, in all lanes at once."""
    parents = pointer(workspace.parents)
    nonzero_lanes = pointer(workspace.nonzero_lanes)
    starts = pointer(program.starts)
    targets = pointer(program.targets)
    weights = pointer(program.weights)
    width = count_lanes(parents)
    for index in range(len(program.sources)):
        source = pointer(program.sources)[index]
        lane_bits = nonzero_lanes[source]
        if lane_bits:
            values = multiply_vectors(splat(pointer(program.factors)[index]), load(parents, source * width))
            store(parents, source * width, values)
            for edge in range(starts[index], starts[index + 1]):
                target = targets[edge]
                add_to(parents, target * width, multiply_vectors(splat(weights[edge]), values))
                nonzero_lanes[target] |= lane_bits


@step
def _close_lanes(conditioning: Any, program: LinearProgram, workspace: LaneWorkspace) -> None:
    if conditioning is None:
        _run_program(program, workspace)


@step
def _close_node(
    semiring: Real, layer: LayerPass, conditioning: Any, lane: int, error: float, workspace: LaneWorkspace
) -> None:
    """With evidence, `_close_lanes` does nothing, and each node is closed separately here."""
    item = workspace.items[lane]
    node = workspace.nodes[lane]
    if conditioning is None:
        rescale(semiring, layer.nodes, item, node, workspace.scales[lane], error * layer.closure.program.amplification)
    else:
        close_node(semiring, layer.nodes, item, node, layer.closure, workspace.scales[lane], error)


@routine
def _store_lane(semiring: Real, layer: LayerPass, table: LaneRules, lane: int, workspace: LaneWorkspace) -> None:
    """Copies a lane to its node."""
    nodes = layer.nodes
    item = workspace.items[lane]
    node = workspace.nodes[lane]
    out, nonzero = clear_node(semiring, nodes, item, node)
    if not workspace.split_counts[lane]:
        return
    parents = advance(pointer(workspace.parents), lane)
    nonzero_lanes = pointer(workspace.nonzero_lanes)
    size = nodes.values.shape[2]
    for word in range(nodes.nonzero_labels.shape[2]):
        bits = 0
        for a in range(64 * word, min(64 * word + 64, size)):
            bits |= (nonzero_lanes[a] >> lane & 1) << (a & 63)
        nonzero[word] = bits
        while bits:
            a = 64 * word + find_lowest_bit(bits)
            bits &= bits - 1
            out[a] = parents[a * count_lanes(parents)]
    scale = workspace.scales[lane]
    error = bound_sum_error(semiring, nodes, item, workspace.splits[lane], workspace.split_counts[lane], scale)
    _close_node(semiring, layer, layer.closure.conditioning, lane, table.amplification * error, workspace)
    _record_min_value(nodes, item, node, workspace)


@routine
def _run_stage(
    semiring: Real, layer: LayerPass, stage: tuple[int, int], table: LaneRules, workspace: LaneWorkspace
) -> None:
    nodes = layer.nodes
    parents = pointer(workspace.parents)
    width = count_lanes(parents)
    node_count = len(nodes.values) * (stage[1] - stage[0])
    for position in range(0, node_count, width):
        for a in range(len(workspace.parents)):
            store(parents, a * width, splat(zero(semiring, parents)))
        max_splits = sweep.fill_lanes(nodes, layer.child_ranges, stage, position, workspace)
        for first_split in range(0, max_splits, SPLITS_PER_SWEEP):
            split_count = min(SPLITS_PER_SWEEP, max_splits - first_split)
            sweep.gather(semiring, nodes, (first_split, split_count), table.inner, workspace)
            for block in range(len(table.inner.first_rules) - 1):
                sweep.sum_pairs(semiring, table.inner, block, split_count, workspace)
                _apply_inner_rules(table.inner, block, workspace)
        _reduce_to_node_lanes(workspace)
        for lane in range(width):
            _apply_outer_rules(semiring, layer, table.outer, lane, workspace)
        _find_nonzero_parents(semiring, nodes, table, workspace)
        _close_lanes(layer.closure.conditioning, layer.closure.program, workspace)
        for lane in range(min(width, node_count - position)):
            _store_lane(semiring, layer, table, lane, workspace)


@irregular_kernel
def upward(semiring: Real, layer: LayerPass, stages: np.ndarray, table: LaneRules, workspace: LaneWorkspace) -> None:
    """Computes the nodes in `stages`, for all items."""
    for item in range(len(layer.nodes.values)):
        for node in range(layer.child_ranges.first if stages[0] == 0 else 0):
            _record_min_value(layer.nodes, item, node, workspace)
    for stage in range(len(stages) - 1):
        _run_stage(semiring, layer, (stages[stage], stages[stage + 1]), table, workspace)
