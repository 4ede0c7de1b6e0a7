"""The distribution over a sentence's trees in the treebank's labels.

An inside-outside pass gives the posterior of every anchored rule, summed over subsymbols and features, and with the
evidence's and the scorer's weights. Several experts are combined by geometric means (Petrov 2010).

A tree's weight is the product of its rules' posteriors (the max-rule product of Petrov and Klein 2007). The rules of a
normalized node are divided by their sum. Normalizing all nodes preserves the spans' posteriors (Matsuzaki et al. 2005).
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from pcfgspn.graph.native.jit import irregular_kernel
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ragged.derivations import EdgeLists, WeightedHypergraph
from pcfgspn.latent.coarse_projection import NO_LABEL
from pcfgspn.latent.forest import Forest
from pcfgspn.trees.spans import SpanMarginals

EDGE_BYTES = 64
MIN_EDGE_POSTERIOR = 1e-300  # So that underflow in one expert excludes no tree


def compute_edge_log_weights(edges: Edges, edge_posteriors: np.ndarray, is_normalized: np.ndarray) -> np.ndarray:
    """(edges,), from the (experts, edges) posteriors and the (nodes,) mask `is_normalized`. Every node has an edge."""
    log_posteriors = np.log(edge_posteriors + MIN_EDGE_POSTERIOR).mean(axis=0)
    log_node_posteriors = np.logaddexp.reduceat(log_posteriors, edges.first[UNIT + 1 : -1])
    return log_posteriors - (log_node_posteriors * is_normalized[UNIT + 1 :])[edges.compute_parents() - 1]


class WeightedForest:
    """The trees of a `forest` that are derivations of its `states`, given the `log_weights` of the forest's edges."""

    def __init__(self, forest: Forest, states: Edges, log_weights: np.ndarray, labels: np.ndarray) -> None:
        self.forest = forest
        self.hypergraph = WeightedHypergraph(states, log_weights[states.blocks])
        self._edges = states
        self._parents = states.compute_parents()
        self._categories = forest.edges.kinds[states.kinds]
        self._labels = labels[self._categories]
        self._spans = forest.spans[states.kinds]

    @cached_property
    def span_marginals(self) -> SpanMarginals:
        """The posterior of each labelled span, counted once if a unary chain repeats the label."""
        order = np.lexsort(self._spans.T)  # Stable, so children stay before their parents.
        lowest = np.ones(len(order))
        _compute_lowest_probabilities(
            self.hypergraph.log_probs, self._edges, self._labels, self._spans, order, lowest, np.empty(len(order))
        )
        return self._sum_by_span(np.flatnonzero(self._labels != NO_LABEL), self.hypergraph.node_posteriors * lowest)

    @cached_property
    def tag_marginals(self) -> SpanMarginals:
        """The posterior of the label of each word's parent. It may be `NO_LABEL`."""
        return self._sum_by_span(np.unique(self._parents[self._edges.right == UNIT]), self.hypergraph.node_posteriors)

    def _sum_by_span(self, nodes: np.ndarray, values: np.ndarray) -> SpanMarginals:
        size = self._spans[-1, 1] + 1
        shape = (self._labels.max() + 2, size, size)
        keys = np.ravel_multi_index((self._labels[nodes] - NO_LABEL, *self._spans[nodes].T), shape)
        keys, key_indices = np.unique(keys, return_inverse=True)
        labels, starts, ends = np.unravel_index(keys, shape)
        return SpanMarginals(
            np.zeros_like(keys), starts, ends, labels + NO_LABEL, np.minimum(np.bincount(key_indices, values[nodes]), 1)
        )

    @property
    def byte_count(self) -> int:
        return EDGE_BYTES * (len(self._parents) + len(self.forest.leaves.sums.rows))

    def compute_keys(self, derivations: EdgeLists) -> list[bytes]:
        """Equal for equal trees, from any forest of the sentence."""
        rows = np.column_stack(self.list_vertices(derivations))
        return [rows[begin:end].tobytes() for begin, end in pairwise([0, *derivations.ends.tolist()])]

    def compute_log_posteriors(self, derivations: EdgeLists) -> np.ndarray:
        return np.minimum(derivations.sum_edge_values(self.hypergraph.log_probs), 0)

    def to_forest_edges(self, derivations: EdgeLists) -> EdgeLists:
        """The same trees, by the edges of the `forest`."""
        return EdgeLists(self._edges.blocks[derivations.edges], derivations.ends)

    def list_vertices(self, derivations: EdgeLists) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The category, the arity (0 over a word) and the gap's word of each vertex, in preorder."""
        edges = derivations.edges
        arities = np.add(self._edges.left[edges] != UNIT, self._edges.right[edges] != UNIT, dtype=np.int8)
        leaves = np.where(arities, 0, self.forest.edges.blocks[self._edges.blocks[edges]])
        words = np.where(arities, 0, self.forest.leaves.words[leaves])
        return self._categories[self._parents[edges]], arities, words


@irregular_kernel
def _compute_lowest_probabilities(
    log_probs: np.ndarray,
    edges: Edges,
    labels: np.ndarray,
    spans: np.ndarray,
    order: np.ndarray,
    probabilities: np.ndarray,
    reach: np.ndarray,
) -> None:
    """For each node, the probability that the unary chain below it does not repeat its label.

    `order` has the nodes span by span. `reach` is the probability that a chain from a node down has the label.
    """
    first = 0
    while first < len(order):
        stop = first + 1
        while stop < len(order) and spans[order[stop], 0] == spans[order[first], 0]:
            if spans[order[stop], 1] != spans[order[first], 1]:
                break
            stop += 1
        for index in range(first, stop):
            label = labels[order[index]]
            previous_count = 0
            for node in order[first:index]:
                previous_count += labels[node] == label
            if previous_count != 1:
                continue  # One pass serves all of a label's nodes, and a single node needs none.
            for node in order[first:stop]:
                below = 0.0
                for edge in range(edges.first[node], edges.first[node + 1]):
                    if edges.left[edge] == UNIT and edges.right[edge] != UNIT:
                        below += np.exp(log_probs[edge]) * reach[edges.right[edge]]
                reach[node] = 1.0 if labels[node] == label else below
                if labels[node] == label:
                    probabilities[node] = max(1 - below, 0.0)
        first = stop
