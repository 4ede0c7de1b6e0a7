"""The posteriors of label groups at each node, computed from the upward and downward messages.

A label's value times its adjoint is its expected count at the node. The probability that the node's unary chain
contains a group is smaller if the closure has a cycle through the group.
"""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.closure import Closure, find_cycles
from pcfgspn.graph.native.bits import count_words, pack_bits, set_bit
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import find_lowest_bit, pointer
from pcfgspn.graph.native.jit import irregular_kernel, routine, step
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Semiring, is_scaled, times, to_real
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.node_evidence import get_requirement_bit
from pcfgspn.graph.vector.nodes import NodeClosure, Nodes
from pcfgspn.graph.vector.solver import count_edge, fill_diagonal, get_stage_rows, is_zero, restore_stage, solve

MARGINALS_PER_CALL = 1 << 16


@bundle
class Marginals(NamedTuple):
    """A sparse (B, N, groups) array, sorted by item, node and group."""

    items: np.ndarray  # int32
    nodes: np.ndarray  # int32
    groups: np.ndarray  # int32
    values: np.ndarray  # float64


@bundle
class _GroupTables(NamedTuple):
    groups: np.ndarray  # (L,) int32
    reported: np.ndarray  # The labels whose groups are reported, as a bit set
    on_cycle: np.ndarray  # (count,) bool: whether a chain may contain the group twice
    # At a node without evidence, label a adds the corrections adjoint[a] * factors[t] * value[lowers[t]] to its group,
    # for t from `starts[a]` to `starts[a + 1]`.
    starts: np.ndarray
    lowers: np.ndarray
    factors: np.ndarray


class Grouping:
    """Label a is in group `groups[a]`. Groups below `count` are reported. `closure` is in the real semiring."""

    def __init__(self, groups: np.ndarray, count: int, closure: Closure) -> None:
        self.groups = groups = np.ascontiguousarray(groups, np.int32)
        self.count = count
        on_cycle = np.zeros(count, bool)
        terms = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for cycle in find_cycles(int(groups.max(initial=0)) + 1, groups[closure.targets], groups[closure.sources]):
            reported = cycle[cycle < count]
            on_cycle[reported] = True
            if len(reported):
                members = np.flatnonzero(np.isin(groups, cycle))
                paths = _sum_paths(closure, members)
                terms += [_list_revisit_corrections(paths, members, groups[members] == group) for group in reported]
        uppers, lowers, factors = map(np.concatenate, zip(*terms, strict=True))
        order = np.argsort(uppers, kind="stable")
        starts = np.searchsorted(uppers[order], np.arange(len(groups) + 1))
        self.tables = _GroupTables(groups, pack_bits(groups < count), on_cycle, starts, lowers[order], factors[order])


def _sum_paths(closure: Closure, members: np.ndarray) -> np.ndarray:
    """(I - U)^-1, restricted to the labels `members`."""
    inside = np.isin(closure.targets, members) & np.isin(closure.sources, members)
    indices = (np.searchsorted(members, closure.targets[inside]), np.searchsorted(members, closure.sources[inside]))
    matrix = np.eye(len(members))
    np.subtract.at(matrix, indices, closure.weights[inside])
    return np.linalg.inv(matrix)


def _list_revisit_corrections(
    paths: np.ndarray, members: np.ndarray, in_group: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nonzero entries of C^-1 - I, where C is `paths` restricted to the labels `in_group`.

    The probability of visiting the group is adjoint' C^-1 value, which counts each chain only once.
    """
    correction = np.linalg.inv(paths[np.ix_(in_group, in_group)]) - np.eye(in_group.sum())
    uppers, lowers = np.nonzero(correction)
    return members[in_group][uppers], members[in_group][lowers], correction[uppers, lowers]


@bundle
class _Passes(NamedTuple):
    nodes: Nodes
    adjoints: np.ndarray
    closure: NodeClosure


@bundle
class _Scan(NamedTuple):
    """The options of a scan over nodes, and accumulators for the current node."""

    count_once: bool
    threshold: float
    first_node: int
    node_count: int
    units: np.ndarray  # (B,): the factor that turns value times adjoint into an expected count
    upper_bounds: np.ndarray  # (B,): the upper bound to which marginals are clipped
    sums: np.ndarray  # (count,)
    touched: np.ndarray  # The groups that have a sum, as a bit set


def compute_group_marginals(
    messages: Messages,
    closure_name: str,
    grouping: Grouping,
    *,
    threshold: float = 0.0,
    count_once: bool = True,
    nodes: range | None = None,
) -> Marginals:
    """The marginals above `threshold` in the range `nodes`, times their items' weights. Needs both passes.

    With `count_once`, a marginal is the probability that the node's chain contains the group. Otherwise it is the
    expected count, which is the derivative of log Z with respect to the group's log weight.
    """
    if len(messages.adjoints) != len(messages):
        raise ValueError(f"`messages` has adjoints for {len(messages.adjoints)} items; run the downward pass first")
    units = np.full(len(messages), messages.semiring.one)
    if messages.all_labels:
        units = np.where(messages.seeded_log_z > -np.inf, -messages.seeded_log_z, -np.inf)
    nodes = range(messages.nodes.values.shape[1]) if nodes is None else nodes
    scan = _Scan(
        count_once=bool(count_once),
        threshold=float(threshold),
        first_node=nodes.start,
        node_count=len(nodes),
        units=units,
        upper_bounds=np.abs(messages.item_weights) if count_once else np.full(len(messages), np.inf),
        sums=np.zeros(grouping.count),
        touched=np.zeros(count_words(grouping.count), np.int64),
    )
    capacity = MARGINALS_PER_CALL + grouping.count
    indices = messages.arena.empty("marginal indices", (3, capacity), np.int32)
    out = Marginals(indices[0], indices[1], indices[2], messages.arena.empty("marginals", (capacity,), np.float64))
    passes = _Passes(messages.nodes, messages.adjoints, messages.get_closure(closure_name))
    parts: list[list[np.ndarray]] = []
    position = 0
    while not parts or position < len(messages) * scan.node_count:
        position, count = _read_marginals(messages.semiring, passes, grouping.tables, scan, position, out)
        parts.append([column[:count].copy() for column in out])
    return Marginals(*(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))))


@step
def _to_count(semiring: Semiring, derivative: Any, value: Any, unit: float) -> float:
    return to_real(semiring, times(semiring, times(semiring, np.float64(derivative), value), unit))


@step
def _sum_plain(semiring: Semiring, passes: _Passes, item: int, node: int, tables: _GroupTables, scan: _Scan) -> None:
    nodes, adjoints, _ = passes
    values = pointer(nodes.values, item, node)
    nonzero = pointer(nodes.nonzero_labels, item, node)
    adjoint = pointer(adjoints, item, node)
    starts = pointer(tables.starts)
    unit = scan.units[item]
    for word in range(len(tables.reported)):
        bits = nonzero[word] & tables.reported[word]
        while bits:
            label = 64 * word + find_lowest_bit(bits)
            bits &= bits - 1
            if is_zero(semiring, adjoint[label]) or is_zero(semiring, values[label]):
                continue
            total = _to_count(semiring, adjoint[label], values[label], unit)
            if scan.count_once:
                for term in range(starts[label], starts[label + 1]):
                    lower = values[pointer(tables.lowers)[term]]
                    total += pointer(tables.factors)[term] * _to_count(semiring, adjoint[label], lower, unit)
            group = pointer(tables.groups)[label]
            pointer(scan.sums)[group] += total
            set_bit(pointer(scan.touched), group)


class _ConditionedNode(NamedTuple):
    row: int
    stages: np.ndarray
    stage_grads: np.ndarray
    unit: float


@step
def _count_repeats(semiring: Semiring, closure: NodeClosure, node: _ConditionedNode, groups: Any, group: int) -> float:
    """The expected count of the occurrences of `group` that have another occurrence below them in the chain.

    The chains below are those of a node that also requires `group`.
    """
    evidence, solver = closure.conditioning  # type: ignore[misc]
    edges, containing = closure.edges, solver.scratch
    repeats = 0.0
    for pending in range(len(node.stages)):
        fill_diagonal(semiring, evidence, node.row, pending, solver.diagonal)
        for label in range(len(solver.diagonal)):
            satisfied = get_requirement_bit(evidence, node.row, label) & pending
            containing[pending, label] = semiring.zero
            if groups[label] == group:
                containing[pending, label] = node.stages[pending, label]
                solver.diagonal[label] = semiring.zero
            elif satisfied:
                containing[pending, label] = containing[pending ^ satisfied, label]
        solve(semiring, solver, pointer(containing, pending))
        for edge in range(len(edges.targets)):
            target = edges.targets[edge]
            if groups[target] == group and not get_requirement_bit(evidence, node.row, target) & pending:
                weight = times(semiring, evidence.weights[node.row, evidence.groups[target]], node.unit)
                values, adjoints = pointer(containing, pending), pointer(node.stage_grads, pending)
                repeats += count_edge(semiring, edges, edge, weight, values, adjoints)
    return repeats


@routine
def _sum_conditioned(
    semiring: Semiring, passes: _Passes, item: int, node: int, tables: _GroupTables, scan: _Scan
) -> None:
    nodes, adjoints, closure = passes
    evidence, _ = closure.conditioning  # type: ignore[misc]
    row = evidence.rows[item, node]
    stages = evidence.values[get_stage_rows(evidence, item, node)]
    restore_stage(stages, pointer(nodes.values, item, node))
    stage_grads = evidence.adjoints[get_stage_rows(evidence, item, node)]
    unit = scan.units[item]
    for label in range(stages.shape[1]):
        if len(stages) == 1:  # The stored adjoint is that of the sum: this one times the evidence weight.
            weight = evidence.weights[row, evidence.groups[label]]
            inverse = 1 / weight if is_scaled(semiring) else -weight
            is_empty = is_zero(semiring, stages[0, label])
            stage_grads[0, label] = semiring.zero if is_empty else times(semiring, inverse, adjoints[item, node, label])
        group = tables.groups[label]
        if group >= len(scan.sums):
            continue
        for pending in range(len(stages)):
            unused = is_zero(semiring, stages[pending, label]) or is_zero(semiring, stage_grads[pending, label])
            if not (unused or get_requirement_bit(evidence, row, label) & pending):
                scan.sums[group] += _to_count(semiring, stage_grads[pending, label], stages[pending, label], unit)
                set_bit(scan.touched, group)
    if scan.count_once:
        conditioned = _ConditionedNode(row, stages, stage_grads, unit)
        for group in range(len(scan.sums)):
            if tables.on_cycle[group] and scan.sums[group] != 0:
                scan.sums[group] -= _count_repeats(semiring, closure, conditioned, tables.groups, group)


@step
def _sum_node(
    semiring: Semiring, passes: _Passes, conditioning: Any, item: int, node: int, tables: Any, scan: _Scan
) -> None:
    if conditioning is not None:
        evidence, _ = conditioning
        if evidence.rows[item, node] >= 0:
            _sum_conditioned(semiring, passes, item, node, tables, scan)
            return
    _sum_plain(semiring, passes, item, node, tables, scan)


@irregular_kernel
def _read_marginals(
    semiring: Semiring, passes: _Passes, tables: _GroupTables, scan: _Scan, position: int, out: Marginals
) -> tuple[int, int]:
    """Scans nodes from `position`, item by item, until `out` is full. Returns the next position and the count."""
    nodes, _, closure = passes
    count = 0
    while position < len(nodes.values) * scan.node_count and count + len(scan.sums) <= len(out.values):
        item = position // scan.node_count
        node = scan.first_node + position % scan.node_count
        position += 1
        if nodes.scales[item, node] == EMPTY_NODE_SCALE:
            continue
        _sum_node(semiring, passes, closure.conditioning, item, node, tables, scan)
        for word in range(len(scan.touched)):
            bits = scan.touched[word]
            scan.touched[word] = 0
            while bits:
                group = 64 * word + find_lowest_bit(bits)
                bits &= bits - 1
                value = min(scan.sums[group], scan.upper_bounds[item])
                scan.sums[group] = 0
                if value > scan.threshold:
                    out.items[count] = item
                    out.nodes[count] = node
                    out.groups[count] = group
                    out.values[count] = value
                    count += 1
    return position, count
