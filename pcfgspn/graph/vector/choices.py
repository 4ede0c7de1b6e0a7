"""The incoming hyperedges of a label at a node, and the total weight of the derivations through each.

These are the edges before closure, so a derivation can traverse a cycle. Closure also hides derivations in which one
child of a pair is empty; `EMPTY` is that child's node.
"""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import routine, step
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Real, Semiring, to_log
from pcfgspn.graph.vector.layers import Rows
from pcfgspn.graph.vector.node_evidence import PLAIN, PackedEvidence, get_evidence_row, get_requirement_bit
from pcfgspn.graph.vector.nodes import Nodes
from pcfgspn.graph.vector.wiring import COUNT, LEFT, RIGHT, ChildRanges

EMPTY = -1
NULLARY, UNARY, BINARY = range(3)
"""Edge arities."""
_MAX_FACTOR = 1e100  # A product that underflows is negligible even after scaling by this.

CHOICE = np.dtype(
    [("score", np.float64), ("edge", np.int32), ("arity", np.int32), ("left", np.int32), ("right", np.int32)]
)
"""An incoming edge, its children's nodes, and the log value of its derivations, without the evidence weight."""


@bundle
class Hyperedges(NamedTuple):
    """The edges of each label. Those of label a with k children are `starts[k, a]` to `starts[k, a + 1]`.

    Nullary edges apply only to the empty node.
    """

    starts: np.ndarray  # (3, L + 1) int64
    children: np.ndarray  # (E, 2) int32: labels
    log_weights: np.ndarray  # (E,)
    weights: np.ndarray  # (E,)
    run_ends: np.ndarray  # (E,) int32: the next edge with another label or left child
    empty: np.ndarray  # (L,): the log values of the empty node
    has_empty: bool
    max_edge_count: int  # Of any one label

    @classmethod
    def from_arrays(
        cls, starts: np.ndarray, children: np.ndarray, log_weights: np.ndarray, empty: np.ndarray
    ) -> Hyperedges:
        is_first = np.ones(len(children) + 1, bool)
        is_first[1:-1] = children[1:, LEFT] != children[:-1, LEFT]
        is_first[starts] = True
        run_ends = np.flatnonzero(is_first).astype(np.int32)[np.cumsum(is_first[:-1])]
        with np.errstate(over="ignore"):
            weights = np.exp(log_weights)
        max_edge_count = int(np.diff(starts).sum(axis=0).max(initial=0))
        has_empty = bool((empty > -np.inf).any())
        return cls(starts, children, log_weights, weights, run_ends, empty, has_empty, max_edge_count)


@bundle
class Hypergraph(NamedTuple):
    """All derivations of a batch: the upward messages, and the edges that produced them."""

    nodes: Nodes
    evidence: PackedEvidence
    child_ranges: ChildRanges
    edges: Hyperedges
    leaves: Rows  # With log weights. Entry e is the edge ~e.
    inputs: np.ndarray  # (B, I): each input node's row of `leaves`


class Vertex(NamedTuple):
    """A label at a node. The rest of its unary chain must contain the `pending` groups (`node_evidence.py`)."""

    node: Any
    label: Any
    pending: Any


VERTEX = np.dtype([(name, np.int64) for name in Vertex._fields])
"""The record dtype of a Vertex."""


@step
def read_vertex(record: Any) -> Vertex:
    return Vertex(record.node, record.label, record.pending)


@step
def write_vertex(record: Any, vertex: Vertex) -> None:
    record.node = vertex.node
    record.label = vertex.label
    record.pending = vertex.pending


@step
def enter_node(graph: Hypergraph, item: int, node: int, label: int) -> Vertex:
    """The vertex at the top of a node's unary chain."""
    row = PLAIN if node == EMPTY else get_evidence_row(graph.evidence.rows, item, node)
    return Vertex(np.int64(node), np.int64(label), graph.evidence.stage_counts[row] - 1 if row >= 0 else 0)


@step
def _get_pending_below(graph: Hypergraph, item: int, vertex: Vertex) -> int:
    if not vertex.pending:
        return 0
    return vertex.pending & ~get_requirement_bit(graph.evidence, graph.evidence.rows[item, vertex.node], vertex.label)


@step
def get_child(graph: Hypergraph, item: int, vertex: Vertex, choice: Any, side: int) -> Vertex:
    node = choice.right if side else choice.left
    label = graph.edges.children[choice.edge, side]
    if node == vertex.node:
        return Vertex(vertex.node, np.int64(label), _get_pending_below(graph, item, vertex))
    return enter_node(graph, item, node, label)


@step
def _get_evidence_log_weight(graph: Hypergraph, item: int, vertex: Vertex) -> float:
    row = PLAIN if vertex.node == EMPTY else get_evidence_row(graph.evidence.rows, item, vertex.node)
    return graph.evidence.log_weights[row, graph.evidence.groups[vertex.label]] if row >= 0 else 0.0


@step
def get_log_weight(graph: Hypergraph, item: int, vertex: Vertex, edge: int) -> float:
    """The log weight of an edge at a vertex, including the evidence weight."""
    weight = graph.leaves.weights[~edge] if edge < 0 else graph.edges.log_weights[edge]
    return weight + _get_evidence_log_weight(graph, item, vertex)


@step
def _to_log_entry(semiring: Semiring, entry: Any, scale: int) -> float:
    return -np.inf if entry == semiring.zero else to_log(semiring, entry, scale)


@step
def _get_chain_log_value(
    semiring: Semiring, graph: Hypergraph, item: int, node: int, label: int, pending: int
) -> float:
    if node == EMPTY:
        return graph.edges.empty[label]
    scale = graph.nodes.scales[item, node]
    first_stage = graph.evidence.first_stages[item, node] if graph.evidence.rows.size else 0
    if first_stage:
        return _to_log_entry(semiring, graph.evidence.values[first_stage + pending, label], scale)
    return _to_log_entry(semiring, graph.nodes.values[item, node, label], scale)


@step
def get_log_value(semiring: Semiring, graph: Hypergraph, item: int, vertex: Vertex) -> float:
    return _get_chain_log_value(semiring, graph, item, vertex.node, vertex.label, vertex.pending)


@step
def _add_choice(choices: np.ndarray, count: int, score: float, edge: int, arity: int, children: tuple[int, int]) -> int:
    if not score > -np.inf:
        return count
    choice = choices[count]
    choice.score = score
    choice.edge = edge
    choice.arity = arity
    choice.left, choice.right = children
    return count + 1


@step
def _list_leaves(graph: Hypergraph, item: int, vertex: Vertex, choices: np.ndarray) -> int:
    leaves = graph.leaves
    row = graph.inputs[item, vertex.node]
    count = 0
    for entry in range(leaves.starts[row], leaves.starts[row + 1]):
        if pointer(leaves.labels)[entry] == vertex.label:
            count = _add_choice(choices, count, leaves.weights[entry], ~entry, NULLARY, (EMPTY, EMPTY))
    return count


@step
def _count_splits(graph: Hypergraph, vertex: Vertex) -> int:
    """Zero if the label has no binary edges."""
    starts = pointer(graph.edges.starts, BINARY)
    has_edges = starts[vertex.label + 1] > starts[vertex.label]
    return pointer(graph.child_ranges.ranges, vertex.node - graph.child_ranges.first)[COUNT] if has_edges else 0


@step
def _get_split(graph: Hypergraph, item: int, node: int, t: int) -> tuple[int, int, int]:
    """A node's child pair number t, and the sum of their scales."""
    ranges = pointer(graph.child_ranges.ranges, node - graph.child_ranges.first)
    left = pointer(graph.child_ranges.children)[ranges[LEFT] + t]
    right = pointer(graph.child_ranges.children)[ranges[RIGHT] + t]
    scales = pointer(graph.nodes.scales, item)
    return left, right, scales[left] + scales[right]


@step
def _skip_zero_runs(semiring: Semiring, edges: Hyperedges, lefts: Any, edge: int, end: int) -> int:
    """The first edge from `edge` on whose left label is nonzero, or `end`."""
    while edge < end and lefts[pointer(edges.children, edge)[LEFT]] == semiring.zero:
        edge = pointer(edges.run_ends)[edge]
    return edge


@step
def _list_binary_choices(semiring: Semiring, graph: Hypergraph, item: int, vertex: Vertex, choices: np.ndarray) -> int:
    edges = graph.edges
    children = pointer(edges.children)
    begin, end = edges.starts[BINARY, vertex.label], edges.starts[BINARY, vertex.label + 1]
    count = 0
    for t in range(_count_splits(graph, vertex)):
        left, right, scale = _get_split(graph, item, vertex.node, t)
        lefts = pointer(graph.nodes.values, item, left)
        rights = pointer(graph.nodes.values, item, right)
        first = _skip_zero_runs(semiring, edges, lefts, begin, end) if scale > EMPTY_NODE_SCALE // 2 else end
        while first < end:
            left_value = to_log(semiring, lefts[children[2 * first + LEFT]], scale)
            run_end = pointer(edges.run_ends)[first]
            for edge in range(first, run_end):
                right_value = rights[children[2 * edge + RIGHT]]
                if right_value != semiring.zero:
                    score = pointer(edges.log_weights)[edge] + (left_value + to_log(semiring, right_value, 0))
                    count = _add_choice(choices, count, score, edge, BINARY, (left, right))
            first = _skip_zero_runs(semiring, edges, lefts, run_end, end)
    return count


@routine
def draw_pair(
    semiring: Real, graph: Hypergraph, item: int, vertex: Vertex, fraction: float, choices: np.ndarray
) -> bool:
    """Whether the choice at `fraction` of a vertex's value has two non-empty children. If so, it is `choices[0]`.

    Those come first in `list_choices`, so in scaled reals most draws need no list and no logs, and exit early.
    """
    if vertex.node < graph.child_ranges.first or _get_pending_below(graph, item, vertex):
        return False
    edges = graph.edges
    children = pointer(edges.children)
    weights = pointer(edges.weights)
    begin, end = edges.starts[BINARY, vertex.label], edges.starts[BINARY, vertex.label + 1]
    log_total = get_log_value(semiring, graph, item, vertex) - _get_evidence_log_weight(graph, item, vertex)
    for t in range(_count_splits(graph, vertex)):
        left, right, scale = _get_split(graph, item, vertex.node, t)
        lefts = pointer(graph.nodes.values, item, left)
        rights = pointer(graph.nodes.values, item, right)
        factor = np.exp(to_log(semiring, 1.0, scale) - log_total)
        if factor > _MAX_FACTOR:
            return False
        first = _skip_zero_runs(semiring, edges, lefts, begin, end) if factor else end
        while first < end:
            left_value = factor * lefts[children[2 * first + LEFT]]
            run_end = pointer(edges.run_ends)[first]
            run_total = 0.0
            for edge in range(first, run_end):
                run_total += weights[edge] * rights[children[2 * edge + RIGHT]]
            if left_value * run_total > fraction:
                for edge in range(first, run_end):
                    fraction -= left_value * weights[edge] * rights[children[2 * edge + RIGHT]]
                    if fraction < 0:
                        return _add_choice(choices, 0, 0.0, edge, BINARY, (left, right)) == 1
                return False  # Rounding error
            fraction -= left_value * run_total
            first = _skip_zero_runs(semiring, edges, lefts, run_end, end)
    return False


@routine
def list_choices(semiring: Semiring, graph: Hypergraph, item: int, vertex: Vertex, choices: np.ndarray) -> int:
    """Lists a vertex's incoming edges, and returns their count. Edges within the same node come last."""
    edges = graph.edges
    node, label, _ = vertex
    pending = _get_pending_below(graph, item, vertex)
    count = 0
    if node == EMPTY:
        for edge in range(edges.starts[NULLARY, label], edges.starts[NULLARY, label + 1]):
            count = _add_choice(choices, count, edges.log_weights[edge], edge, NULLARY, (EMPTY, EMPTY))
    elif not pending:  # The chain may end here only if all requirements are satisfied.
        if node < graph.child_ranges.first:
            count = _list_leaves(graph, item, vertex, choices)
        else:
            count = _list_binary_choices(semiring, graph, item, vertex, choices)

    # Binary edges with an empty child on this side
    for side in range(1 if node == EMPTY else 2 * edges.has_empty):
        left, right = (node, EMPTY) if side else (EMPTY, node)
        for edge in range(edges.starts[BINARY, label], edges.starts[BINARY, label + 1]):
            score = edges.empty[edges.children[edge, side]]
            if score > -np.inf:
                score += _get_chain_log_value(semiring, graph, item, node, edges.children[edge, 1 - side], pending)
                count = _add_choice(choices, count, edges.log_weights[edge] + score, edge, BINARY, (left, right))
    for edge in range(edges.starts[UNARY, label], edges.starts[UNARY, label + 1]):
        score = _get_chain_log_value(semiring, graph, item, node, edges.children[edge, LEFT], pending)
        count = _add_choice(choices, count, edges.log_weights[edge] + score, edge, UNARY, (node, EMPTY))
    return count
