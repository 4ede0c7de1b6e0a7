"""Builds a sentence's forest from its evidence, and from a coarse grammar's chart to prune with."""

import math
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.grammar.evidence import SentenceEvidence, find_crossing_spans
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import irregular_kernel, step
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.latent.coarse_projection import NO_LABEL, CoarseProjection
from pcfgspn.latent.forest import Forest, ForestSizeError, TaggedWords

EDGE_BYTES = 80  # With its scores, and its copies while it is sorted or pruned.
NODE_MARGIN = 5  # A node has many edges, so its posterior must be this multiple of their threshold.
INITIAL_CAPACITY = 1 << 16  # Edges. A forest with more is built again.


class ChartNodes(NamedTuple):
    """Categories over spans, with their values in a chart.

    An outside value includes the evidence's weight on its node, as the inside value does, and is divided by the
    sentence's weight. In the backbone's chart a category has values for each of its symbols.
    """

    starts: np.ndarray
    ends: np.ndarray
    categories: np.ndarray
    log_inside: np.ndarray
    log_outside: np.ndarray
    is_projected: bool = True  # Whether the chart is the projection's, and so also gives the posteriors of edges

    @classmethod
    def from_all_spans(cls, length: int, category_count: int) -> ChartNodes:
        starts, ends = (bounds.repeat(category_count) for bounds in np.triu_indices(length + 1, 1))
        zeros = np.zeros(len(starts))
        return cls(starts, ends, np.arange(len(starts)) % category_count, zeros, zeros)


@bundle
class _Rules(NamedTuple):
    """The children b and c have the rules from `first[b * (categories + 1) + c]` to the next, most probable first."""

    first: np.ndarray
    ids: np.ndarray  # Among the projection's rules
    parents: np.ndarray
    log_weights: np.ndarray


@bundle
class _Nodes(NamedTuple):
    """`UNIT`, and then the nodes that may have edges: span by span, children first."""

    spans: np.ndarray  # (nodes, 2)
    categories: np.ndarray
    log_inside: np.ndarray
    log_thresholds: np.ndarray  # Of the inside value that one of its edges needs
    log_weights: np.ndarray


@bundle
class _EdgeList(NamedTuple):
    """In any order."""

    parents: np.ndarray
    blocks: np.ndarray
    left: np.ndarray
    right: np.ndarray


@bundle
class _Workspace(NamedTuple):
    span_nodes: np.ndarray  # (n, n + 1, 2): the range of each span's nodes
    parents: np.ndarray  # (categories,): the nodes of the current span, or `UNIT`
    edges: _EdgeList


class ForestBuilder:
    def __init__(self, projection: CoarseProjection) -> None:
        self._projection = projection
        grammar = projection.grammar
        self._size = len(grammar.symbols)
        parents, lefts, rights = grammar.rules.T
        log_weights = np.log(grammar.frequencies / np.bincount(parents, grammar.frequencies)[parents])
        pairs = lefts * (self._size + 1) + rights
        order = np.lexsort((-log_weights, pairs))
        first = pairs[order].searchsorted(np.arange((self._size + 1) ** 2 + 1)).astype(np.int32)
        self._rules = _Rules(first, order, parents[order], log_weights[order])

    def build(
        self, leaves: TaggedWords, evidence: SentenceEvidence, chart: ChartNodes, threshold: float, max_bytes: int
    ) -> Forest | None:
        """Of the anchored rules whose posterior in the `chart` is at least `threshold`. None if the root is pruned.

        Some of its nodes may have no derivation.
        """
        projection = self._projection
        nodes = self._select_nodes(leaves, evidence, chart, math.log(threshold) if threshold else -math.inf)
        if nodes is None:
            return None
        parts = (self._list_leaf_edges(leaves, nodes), self._list_rule_edges(leaves.length, nodes, max_bytes))
        edge_list = _EdgeList(*map(np.concatenate, zip(*parts, strict=True)))
        order = edge_list.parents.argsort(kind="stable")
        edges = Edges.from_parents(nodes.categories, *(column[order] for column in edge_list))
        is_allowed = np.ones((len(nodes.spans), projection.symbol_counts.max()), bool)
        is_allowed[-1] = np.arange(is_allowed.shape[1]) == projection.start_index
        forest: Forest | None
        forest = Forest(edges, leaves, nodes.spans, nodes.log_weights, is_allowed, projection.start_index)
        for label, start, end in evidence.required:
            forest = forest and forest.require_categories(start, end, projection.labels == label)
        return forest

    def _select_nodes(
        self, leaves: TaggedWords, evidence: SentenceEvidence, chart: ChartNodes, log_threshold: float
    ) -> _Nodes | None:
        """None if the root is not among them."""
        starts, ends, categories, log_inside, log_outside, is_projected = chart
        labels = self._projection.labels[categories]
        log_weights = np.where(labels == NO_LABEL, 0.0, evidence.get_log_weights(labels, starts, ends))
        is_possible = (log_weights > -np.inf) & ((ends - starts == 1) | self._projection.is_phrase[categories])
        if evidence.brackets:
            is_possible &= (labels == NO_LABEL) | ~find_crossing_spans(starts, ends, evidence.brackets)
        is_spared = np.full(len(labels), log_threshold == -math.inf)
        for _, start, end in evidence.required:
            # The chart has only the top of this span's unary chain, so nothing is pruned on it.
            is_spared |= (starts == start) & (ends == end)
            crosses_start = (starts < start) & (start < ends) & (ends < end)
            crosses_end = (start < starts) & (starts < end) & (end < ends)
            is_possible &= ~(crosses_start | crosses_end)
        with np.errstate(invalid="ignore"):
            is_likely = log_inside + log_outside - log_weights >= log_threshold + math.log(NODE_MARGIN)
            edge_thresholds = np.where(is_spared | (not is_projected), -np.inf, log_threshold - log_outside)

        keys = self._compute_keys(leaves.length, starts, ends, categories)
        root_key = self._compute_keys(leaves.length, 0, leaves.length, self._projection.grammar.start)
        selected = np.flatnonzero(is_possible & (is_likely | is_spared) & (keys <= root_key))
        selected = selected[np.unique(keys[selected], return_index=True)[1]]
        if not len(selected) or keys[selected[-1]] != root_key:
            return None
        selected = np.append(0, selected)
        spans = np.column_stack([starts[selected], ends[selected]])
        nodes = _Nodes(
            spans,
            categories[selected].astype(np.int32),
            log_inside[selected],
            edge_thresholds[selected],
            log_weights[selected],
        )
        nodes.spans[UNIT] = nodes.log_inside[UNIT] = nodes.log_weights[UNIT] = 0
        nodes.categories[UNIT] = self._size
        return nodes

    def _compute_keys(self, length: int, starts: Any, ends: Any, categories: Any) -> Any:
        """Sort keys that give a forest's order of nodes."""
        return ((ends - starts) * length + starts) * self._size + self._projection.ranks[categories]

    def _list_leaf_edges(self, leaves: TaggedWords, nodes: _Nodes) -> _EdgeList:
        over_words = np.flatnonzero(nodes.spans[:, 1] - nodes.spans[:, 0] == 1)
        ids = np.full((leaves.length, self._size), UNIT, np.int32)
        ids[nodes.spans[over_words, 0], nodes.categories[over_words]] = over_words
        tags = ids[leaves.positions, leaves.tags]
        used = np.flatnonzero(tags != UNIT)
        units = np.full(len(used), UNIT, np.int32)
        return _EdgeList(tags[used], used.astype(np.int32), units, units)

    def _list_rule_edges(self, length: int, nodes: _Nodes, max_bytes: int) -> _EdgeList:
        max_edge_count = max_bytes // EDGE_BYTES
        capacity = INITIAL_CAPACITY
        while True:
            span_nodes = np.zeros((length, length + 1, 2), np.int64)
            workspace = _Workspace(
                span_nodes, np.full(self._size, UNIT, np.int32), _EdgeList(*np.empty((4, capacity), np.int32))
            )
            needed = _find_edges(nodes, self._rules, workspace, max_edge_count)
            if needed > max_edge_count:
                raise ForestSizeError(length, max_bytes)
            if needed <= capacity:
                return _EdgeList(*(column[:needed] for column in workspace.edges))
            capacity = needed


@step
def _add_edges(
    nodes: _Nodes, rules: _Rules, workspace: _Workspace, left: int, right: int, threshold: float, edge: int
) -> int:
    """Adds the likely edges over two children, up to the capacity. No parent accepts a value below `threshold`."""
    categories, log_inside = pointer(nodes.categories), pointer(nodes.log_inside)
    pair = categories[left] * (len(workspace.parents) + 1) + categories[right]
    for rule in range(pointer(rules.first)[pair], pointer(rules.first)[pair + 1]):
        log_value = pointer(rules.log_weights)[rule] + log_inside[left] + log_inside[right]
        if log_value < threshold:
            break
        parent = pointer(workspace.parents)[pointer(rules.parents)[rule]]
        if parent != UNIT and log_value >= pointer(nodes.log_thresholds)[parent]:
            if edge < len(workspace.edges.parents):
                workspace.edges.parents[edge] = parent
                workspace.edges.blocks[edge] = rules.ids[rule]
                workspace.edges.left[edge] = left
                workspace.edges.right[edge] = right
            edge += 1
    return edge


@irregular_kernel
def _find_edges(nodes: _Nodes, rules: _Rules, workspace: _Workspace, max_edge_count: int) -> int:
    """Finds the edges of rules, span by span, and returns their number. Stops past `max_edge_count`."""
    span_nodes = workspace.span_nodes
    edge = 0
    first = stop = UNIT + 1
    while first < len(nodes.spans) and edge <= max_edge_count:
        i, j = nodes.spans[first, 0], nodes.spans[first, 1]
        threshold = np.inf
        while stop < len(nodes.spans) and nodes.spans[stop, 0] == i and nodes.spans[stop, 1] == j:
            workspace.parents[nodes.categories[stop]] = stop
            threshold = min(threshold, nodes.log_thresholds[stop])
            stop += 1
        span_nodes[i, j, 0] = first
        span_nodes[i, j, 1] = stop
        for k in range(i + 1, j):
            lefts = pointer(span_nodes, i, k)
            rights = pointer(span_nodes, k, j)
            for left in range(lefts[0], lefts[1]):
                for right in range(rights[0], rights[1]):
                    edge = _add_edges(nodes, rules, workspace, left, right, threshold, edge)
        for child in range(first, stop):
            edge = _add_edges(nodes, rules, workspace, UNIT, child, threshold, edge)
        for node in range(first, stop):
            workspace.parents[nodes.categories[node]] = UNIT
        first = stop
    return edge
