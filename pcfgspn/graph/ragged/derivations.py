"""A probability distribution over the derivations of a graph whose edges have scalar weights."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.interning import mix_hash
from pcfgspn.graph.native.jit import kernel, step
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ranking import NO_CHILD, build_sorted_edges, iterate_derivations


@bundle
class EdgeLists(NamedTuple):
    """Derivations, concatenated. Each is its edges in preorder, left child first."""

    edges: np.ndarray
    ends: np.ndarray  # (derivations,)

    @classmethod
    def from_derivations(cls, derivations: list[np.ndarray]) -> EdgeLists:
        return cls(np.concatenate(derivations), np.cumsum(list(map(len, derivations))))

    def sum_edge_values(self, edge_values: np.ndarray) -> np.ndarray:
        """The sum of `edge_values` over each derivation."""
        return np.add.reduceat(edge_values[self.edges], np.append(0, self.ends)[:-1])


class WeightedHypergraph:
    """The probability of a derivation of the last node is proportional to the product of its edges' weights.

    Every node except `UNIT` has an edge, and a leaf's edges have `UNIT` for both children. One upward pass converts the
    weights, whose logs are finite, to each edge's probability given its node.
    """

    def __init__(self, edges: Edges, log_weights: np.ndarray) -> None:
        self.edges = edges
        self.log_probs = log_weights.copy()  # (edges,)
        _normalize(edges, np.zeros(len(edges.kinds)), self.log_probs)

    @cached_property
    def node_posteriors(self) -> np.ndarray:
        """(nodes,): each node's expected count in a derivation."""
        posteriors = np.zeros(len(self.edges.kinds))
        _compute_node_posteriors(self.edges, self.log_probs, posteriors)
        return posteriors

    @cached_property
    def _losses(self) -> np.ndarray:
        losses = np.empty(len(self.log_probs))
        _compute_losses(self.edges, self.log_probs, np.zeros(len(self.edges.kinds)), losses)
        return losses

    def find_best(self) -> EdgeLists:
        """The best derivation, as a draw in which each node's first best edge has probability 1."""
        return self._draw_derivations(np.zeros(1, np.int64), (self._losses == 0).astype(float))

    def iterate_derivations(self) -> Iterator[np.ndarray]:
        """The derivations in order of decreasing probability, each as its edges."""
        edges = self.edges
        order = np.lexsort((self._losses, edges.compute_parents()))
        hypergraph = build_sorted_edges(self._losses[order], edges.first[UNIT + 2 :])
        best_edges = edges.first.copy()
        best_edges[UNIT] = NO_CHILD
        hypergraph["left"] = best_edges[edges.left[order]]
        hypergraph["right"] = best_edges[edges.right[order]]
        return (order[indices] for indices in iterate_derivations(hypergraph, best_edges[len(edges.kinds) - 1]))

    def sample(self, seeds: np.ndarray) -> EdgeLists:
        """A derivation for each of the uint64 `seeds`."""
        return self._draw_derivations(seeds.astype(np.int64), np.exp(self.log_probs))

    def _draw_derivations(self, seeds: np.ndarray, probs: np.ndarray) -> EdgeLists:
        stack = np.empty(len(self.edges.kinds) + 1, np.int64)
        ends = np.empty(len(seeds), np.int64)
        size = _draw_derivations(self.edges, probs, seeds, stack, EdgeLists(np.empty(0, np.int64), ends))
        derivations = EdgeLists(np.empty(size, np.int64), ends)
        _draw_derivations(self.edges, probs, seeds, stack, derivations)
        return derivations


@kernel
def _normalize(edges: Edges, inside: np.ndarray, log_weights: np.ndarray) -> None:
    """The inside pass in log space. It overwrites `log_weights` with each edge's log probability given its node."""
    for node in range(1, len(edges.kinds)):
        edge_range = range(edges.first[node], edges.first[node + 1])
        largest = -np.inf
        for edge in edge_range:
            log_weights[edge] += inside[edges.left[edge]] + inside[edges.right[edge]]
            largest = max(largest, log_weights[edge])
        total = 0.0
        for edge in edge_range:
            total += np.exp(log_weights[edge] - largest)
        inside[node] = largest + np.log(total)
        for edge in edge_range:
            log_weights[edge] -= inside[node]


@kernel
def _compute_node_posteriors(edges: Edges, log_probs: np.ndarray, posteriors: np.ndarray) -> None:
    """The outside pass: propagates each node's posterior to its edges' children."""
    posteriors[-1] = 1
    for node in range(len(edges.kinds) - 1, 0, -1):
        for edge in range(edges.first[node], edges.first[node + 1]):
            posterior = posteriors[node] * np.exp(log_probs[edge])
            posteriors[edges.left[edge]] += posterior
            posteriors[edges.right[edge]] += posterior
    posteriors[UNIT] = 0


@kernel
def _compute_losses(edges: Edges, log_probs: np.ndarray, best: np.ndarray, losses: np.ndarray) -> None:
    """The log probability of each node's best derivation, minus that of each of its edges' best derivation."""
    for node in range(1, len(edges.kinds)):
        edge_range = range(edges.first[node], edges.first[node + 1])
        best[node] = -np.inf
        for edge in edge_range:
            losses[edge] = log_probs[edge] + best[edges.left[edge]] + best[edges.right[edge]]
            best[node] = max(best[node], losses[edge])
        for edge in edge_range:
            losses[edge] = best[node] - losses[edge]


@step
def _draw_edge(edges: Edges, probs: np.ndarray, node: int, random_bits: int) -> int:
    remaining = (random_bits & (2**53 - 1)) * 2.0**-53
    edge = edges.first[node]
    while remaining >= probs[edge] and edge + 1 < edges.first[node + 1]:
        remaining -= probs[edge]
        edge += 1
    return edge


@kernel
def _draw_derivations(edges: Edges, probs: np.ndarray, seeds: np.ndarray, stack: np.ndarray, out: EdgeLists) -> int:
    """Draws a derivation for each seed. Writes edges up to the capacity of `out`, and returns their total count."""
    size = 0
    for index, seed in enumerate(seeds):
        first = size
        stack[0] = len(edges.kinds) - 1
        height = 1
        while height:
            height -= 1
            node = stack[height]
            edge = _draw_edge(edges, probs, node, mix_hash(seed, size - first))
            if size < len(out.edges):
                out.edges[size] = edge
            size += 1
            for child in (edges.right[edge], edges.left[edge]):
                if child != UNIT:
                    stack[height] = child
                    height += 1
        out.ends[index] = size
    return size
