"""Steps that both passes apply to the V nodes in the SIMD lanes."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import advance, pointer
from pcfgspn.graph.native.jit import routine, step
from pcfgspn.graph.native.simd import (
    add_product,
    add_vectors,
    count_lanes,
    gather_column,
    get_row_pointers,
    load,
    multiply_vectors,
    splat,
    store,
)
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Real, zero
from pcfgspn.graph.vector.child_pairs import SCALE, list_pairs
from pcfgspn.graph.vector.nodes import LayerPass, Nodes, get_factor, is_blocked
from pcfgspn.graph.vector.tables.lanes.rules import FAN, FANS_PER_BLOCK, InnerRules, OuterRules
from pcfgspn.graph.vector.wiring import LEFT, RIGHT, ChildRanges

SPLITS_PER_SWEEP = 32
FIRST, STEP = range(2)


@bundle
class LaneWorkspace(NamedTuple):
    """Scratch space."""

    min_values: np.ndarray  # (B, N) float64: each node's smallest nonzero value
    # For each lane:
    items: np.ndarray  # (V,) int64
    nodes: np.ndarray  # (V,) int64
    scales: np.ndarray  # (V,) int64
    split_counts: np.ndarray  # (V,) int64
    splits: np.ndarray  # (V, T + 1, 3) int64: from `list_pairs`
    node_lanes: np.ndarray  # (V,) int64: the lane that holds the node whose splits it sums
    split_assignments: np.ndarray  # (V, 2) int64: the FIRST of that node's splits, and the STEP to the next
    parents: np.ndarray  # (L, V): the nodes' sums, or their adjoints
    nonzero_lanes: np.ndarray  # (L,) int64: a bit for each lane
    # For each lane's current split:
    offsets: np.ndarray  # (2, V) int64: where its children's values start
    factors: np.ndarray  # (2, V): the left child's factor converts to the node's scale
    # For the current sweep, which covers up to S splits of each lane:
    children: np.ndarray  # Capacity for (C, S, V)
    child_grads: np.ndarray  # Their adjoints
    sums: np.ndarray  # (FAN * FANS_A_BLOCK, V): each pair's products, summed over the splits
    sum_grads: np.ndarray


@step
def add_to(totals: Any, index: int, terms: Any) -> None:
    store(totals, index, add_vectors(load(totals, index), terms))


@step
def get_split_factor(semiring: Real, workspace: LaneWorkspace, lane: int, split: Any) -> Any:
    """The factor that converts the products of `split` to the scale of its node."""
    return get_factor(semiring, workspace.parents, split[SCALE] - pointer(workspace.scales)[lane])


@routine
def fill_lanes(
    nodes: Nodes, child_ranges: ChildRanges, stage: tuple[int, int], position: int, workspace: LaneWorkspace
) -> int:
    """Loads a stage's nodes from `position` on, item by item. Returns the largest split count of any lane.

    If few nodes remain, each node's splits are distributed round-robin over several lanes.
    """
    begin, end = stage
    width = len(workspace.items)
    node_count = min(width, len(nodes.values) * (end - begin) - position)
    max_splits = 0
    for lane in range(width):
        item = (position + lane) // (end - begin)
        row = begin + (position + lane) % (end - begin)
        split_count = 0
        scale = EMPTY_NODE_SCALE
        if lane < node_count and not is_blocked(nodes, item, child_ranges.first + row):
            split_count, scale = list_pairs(nodes, item, child_ranges, row, workspace.splits[lane], False)
        workspace.items[lane] = item
        workspace.nodes[lane] = child_ranges.first + row
        workspace.split_counts[lane] = split_count
        workspace.scales[lane] = scale
        max_splits = max(max_splits, split_count)

    lanes_per_node = width // node_count
    for lane in range(width):
        rank, node_lane = divmod(lane, node_count)
        workspace.node_lanes[lane] = node_lane
        workspace.split_assignments[lane, FIRST] = rank if rank < lanes_per_node else max_splits
        workspace.split_assignments[lane, STEP] = lanes_per_node
    return -(-max_splits // lanes_per_node)


@step
def get_assigned_split(workspace: LaneWorkspace, lane: int, t: int) -> tuple[bool, Any]:
    """Whether `lane` has a split number t, and that split."""
    node_lane = pointer(workspace.node_lanes)[lane]
    assignment = pointer(workspace.split_assignments, lane)
    number = assignment[FIRST] + t * assignment[STEP]
    has_split = number < pointer(workspace.split_counts)[node_lane]
    return has_split, pointer(workspace.splits, node_lane, number if has_split else 0)


@routine
def gather(semiring: Real, nodes: Nodes, sweep: tuple[int, int], table: InnerRules, workspace: LaneWorkspace) -> None:
    """Fills `workspace.children`. `sweep` is (first split, split count)."""
    first_split, count = sweep
    values = pointer(nodes.values)
    labels = pointer(table.children)
    width = count_lanes(values)
    for t in range(count):
        for lane in range(width):
            # A lane with no more splits reads the first input, times zero.
            has_split, split = get_assigned_split(workspace, lane, first_split + t)
            node_lane = workspace.node_lanes[lane]
            for side in range(2):
                node = workspace.items[node_lane] * nodes.values.shape[1] + split[side]
                pointer(workspace.offsets, side)[lane] = node * nodes.values.shape[2] if has_split else 0
            factor = get_split_factor(semiring, workspace, node_lane, split) if has_split else 0
            pointer(workspace.factors, LEFT)[lane] = factor
            pointer(workspace.factors, RIGHT)[lane] = has_split
        for side in range(2):
            rows = get_row_pointers(values, pointer(workspace.offsets, side))
            factors = load(pointer(workspace.factors, side), 0)
            for child in range(table.first_children[side], table.first_children[side + 1]):
                entries = multiply_vectors(factors, gather_column(rows, labels[child]))
                store(pointer(workspace.children), (child * count + t) * width, entries)


@step
def get_fans(table: InnerRules, block: int) -> tuple[Any, int]:
    """A pointer to a block's first fan, and the fan count."""
    return pointer(table.fans, block * FANS_PER_BLOCK), min(FANS_PER_BLOCK, len(table.fans) - block * FANS_PER_BLOCK)


@routine
def sum_pairs(semiring: Real, table: InnerRules, block: int, split_count: int, workspace: LaneWorkspace) -> None:
    """Fills `workspace.sums` for one block."""
    children = pointer(workspace.children)
    sums = pointer(workspace.sums)
    width = count_lanes(sums)
    stride = split_count * width
    fans, fan_count = get_fans(table, block)
    for number in range(fan_count):
        fan = advance(fans, number * (1 + FAN))
        sum1 = sum2 = sum3 = sum4 = splat(zero(semiring, sums))
        for t in range(split_count):
            split_children = advance(children, t * width)
            left = load(split_children, fan[0] * stride)
            sum1 = add_product(sum1, left, load(split_children, fan[1] * stride))
            sum2 = add_product(sum2, left, load(split_children, fan[2] * stride))
            sum3 = add_product(sum3, left, load(split_children, fan[3] * stride))
            sum4 = add_product(sum4, left, load(split_children, fan[4] * stride))
        store(sums, (number * FAN + 0) * width, sum1)
        store(sums, (number * FAN + 1) * width, sum2)
        store(sums, (number * FAN + 2) * width, sum3)
        store(sums, (number * FAN + 3) * width, sum4)


@step
def get_outer_labels(layer: LayerPass, table: OuterRules, item: int, node: int, word: int) -> int:
    """One word of the bit set of the node's nonzero outer labels."""
    return pointer(layer.nodes.nonzero_labels, item, node)[word] & pointer(table.labels)[word]


@step
def get_outer_rules(table: OuterRules, side: int, label: int, sibling_is_input: bool) -> Any:
    first_rules = pointer(table.first_rules, side, label)
    return range(first_rules[0], first_rules[1 + sibling_is_input])
