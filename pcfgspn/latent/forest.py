"""The part of a sentence's chart that survives pruning, as a graph over the categories of a `CoarseProjection`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.graph.graph import Graph
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import irregular_kernel
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ragged.sparse import SparseBilinear, SparseMessages
from pcfgspn.graph.ragged.sparse_blocks import LeafSums, SparseBlocks


class ForestSizeError(InputError):
    """A forest would exceed `max_memory`."""

    def __init__(self, length: int, max_bytes: int) -> None:
        super().__init__(f"the trees of {length} tokens need more than the {max_bytes / 2**20:,.0f} MB of `max_memory`")


class TaggedWords(NamedTuple):
    """The leaves of a sentence's forests: words under tags, sorted by position, then tag, then word."""

    length: int  # Of the sentence
    positions: np.ndarray
    tags: np.ndarray  # Categories
    words: np.ndarray  # Distinguishes the words of a gap. Elsewhere it is 0.
    sums: LeafSums  # Each leaf's weighted rows of a lexicon


@dataclass(frozen=True)
class Forest:
    """A node is a category over a span, and an edge an anchored rule of the projection or one of the `leaves`.

    After `UNIT`, nodes come span by span, children before parents. The root is last.
    """

    edges: Edges
    leaves: TaggedWords
    spans: np.ndarray  # (nodes, 2): start, end
    log_weights: np.ndarray  # (nodes,): the evidence's weights
    is_allowed: np.ndarray  # (nodes, most symbols) bool: the symbols of its category that a node may have
    start_index: int  # The index of the start symbol in the root's category

    def compute_posteriors(self, weights: SparseBlocks) -> SparseMessages:
        """Both passes, which give the posteriors of the edges and of the nodes' symbols. All 0 if there is no tree."""
        layer = SparseBilinear(self.edges, self.leaves.sums, self.log_weights, self.is_allowed)
        graph = Graph(len(self.spans), (layer,))
        messages = SparseMessages.allocate(layer, weights)
        graph.upward(messages)
        messages.seed(self.start_index)
        graph.downward(messages)
        return messages

    def select_leaves(self, edges: np.ndarray) -> np.ndarray:
        """The indices in `leaves` of the `edges` that are leaves."""
        return self.edges.blocks[edges[self.edges.right[edges] == UNIT]]

    def select_edges(self, keep_mask: np.ndarray) -> Forest | None:
        """The trees that use only edges in `keep_mask`. Removes unused nodes and edges, and updates `keep_mask`."""
        numbers = np.zeros(len(self.spans), np.int32)
        edges = Edges(*map(np.empty_like, self.edges))
        node_count = _trim_edges(self.edges, keep_mask, numbers, edges)
        if not node_count:
            return None
        kinds, first, *columns = edges
        edges = Edges(kinds[:node_count], first[: node_count + 1], *(one[: first[node_count]] for one in columns))
        return self._replace_nodes(np.flatnonzero(numbers >= 0), edges)

    def _replace_nodes(self, nodes: np.ndarray, edges: Edges) -> Forest:
        return replace(
            self,
            edges=edges,
            spans=self.spans[nodes],
            log_weights=self.log_weights[nodes],
            is_allowed=self.is_allowed[nodes],
        )

    def require_categories(self, start: int, end: int, is_required: np.ndarray) -> Forest | None:
        """The trees that have, over this span, one of the categories in `is_required`. No node may cross the span.

        Every tree then has one chain of unary rules over the span. Each node there that is not required gets a
        copy whose chain descends to one that is, and wider spans use only the copies.
        """
        edges = self.edges
        size = len(edges.kinds)
        on_span = np.flatnonzero((self.spans == (start, end)).all(1))
        replacements = np.arange(size)  # -1 for none. Copies are numbered from `size` for now.
        replacements[on_span[~is_required[edges.kinds[on_span]]]] = -1
        originals: list[int] = []
        copied_edges: list[int] = []
        copy_parents: list[int] = []
        for node in on_span[replacements[on_span] < 0].tolist():
            edge_range = np.arange(edges.first[node], edges.first[node + 1])
            unary = edge_range[(edges.left[edge_range] == UNIT) & (edges.right[edge_range] != UNIT)]
            leading = unary[replacements[edges.right[unary]] >= 0].tolist()
            if leading:
                replacements[node] = size + len(originals)
                originals.append(node)
                copied_edges += leading
                copy_parents += [replacements[node]] * len(leading)
        if replacements[-1] < 0:
            return None

        sources = np.array([*range(len(edges.blocks)), *copied_edges], np.int64)
        parents = np.append(edges.compute_parents(), np.array(copy_parents, np.int64))
        keeps_children = np.isin(parents, on_span)
        left, right = (
            np.where(keeps_children, children[sources], replacements[children[sources]])
            for children in (edges.left, edges.right)
        )

        # A copy goes right after its original, so the root's copy is last.
        nodes = np.append(np.arange(size), np.array(originals, np.int64))
        order = np.argsort(nodes, kind="stable")
        new_indices = np.argsort(order).astype(np.int32)
        selected = np.flatnonzero((left >= 0) & (right >= 0))
        selected = selected[np.argsort(new_indices[parents[selected]], kind="stable")]
        nodes = nodes[order]
        wiring = Edges.from_parents(
            edges.kinds[nodes],
            new_indices[parents[selected]],
            edges.blocks[sources[selected]],
            new_indices[left[selected]],
            new_indices[right[selected]],
        )
        return self._replace_nodes(nodes, wiring)


@irregular_kernel
def _trim_edges(edges: Edges, keep_mask: np.ndarray, numbers: np.ndarray, out: Edges) -> int:
    """Writes the nodes and edges that the root reaches, and returns the node count. Others get -1 in `numbers`."""
    unused, derivable, used = -1, 0, 1
    root = len(numbers) - 1
    first, lefts, rights = pointer(edges.first), pointer(edges.left), pointer(edges.right)
    marks = pointer(numbers)
    marks[UNIT] = used
    for node in range(UNIT + 1, root + 1):
        marks[node] = unused
        for edge in range(first[node], first[node + 1]):
            keep_mask[edge] &= (marks[lefts[edge]] != unused) & (marks[rights[edge]] != unused)
            if keep_mask[edge]:
                marks[node] = derivable
    if marks[root] == unused:
        return 0

    marks[root] = used
    for node in range(root, UNIT, -1):
        if marks[node] != used:
            marks[node] = unused
        for edge in range(first[node], first[node + 1]):
            keep_mask[edge] &= marks[node] == used
            if keep_mask[edge]:
                marks[lefts[edge]] = marks[rights[edge]] = used

    node_count = edge_count = pointer(out.first)[0] = 0
    for node in range(root + 1):
        if marks[node] == unused:
            continue
        marks[node] = node_count
        pointer(out.kinds)[node_count] = pointer(edges.kinds)[node]
        for edge in range(first[node], first[node + 1]):
            if keep_mask[edge]:
                pointer(out.blocks)[edge_count] = pointer(edges.blocks)[edge]
                pointer(out.left)[edge_count] = marks[lefts[edge]]
                pointer(out.right)[edge_count] = marks[rights[edge]]
                edge_count += 1
        node_count += 1
        pointer(out.first)[node_count] = edge_count
    return node_count
