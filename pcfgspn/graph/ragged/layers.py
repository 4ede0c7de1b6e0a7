"""Layers for irregular graphs with dense blocks of weights, wired by index arrays.

Each node has a kind, and a vector only as long as its kind needs. An edge joins a node to a pair of
children through one dense block of the weights: out[a] = sum over edges, b, c of W[a,b,c] left[b] right[c].
A treebank's trees are such a graph, with one edge a node. `sparse.py` has the layer for pruned charts.
"""

from dataclasses import dataclass

import numpy as np

from pcfgspn.graph.ragged import kernels
from pcfgspn.graph.ragged.arrays import LANES, UNIT, Blocks, Edges, RaggedNodes

__all__ = ["LANES", "UNIT", "BlockMessages", "Blocks", "Edges", "IndexedBilinear", "Lookup"]


class BlockMessages:
    """The vectors of one pass, in the precision of the `weights`.

    `table` holds the vectors of input nodes. Gradients are accumulated only if their arrays are given.
    """

    def __init__(
        self,
        edges: Edges,
        weights: Blocks,
        table: np.ndarray,
        gradient: np.ndarray | None = None,
        table_gradient: np.ndarray | None = None,
    ) -> None:
        self.weights = weights
        self.table = table
        self.gradient = gradient
        self.table_gradient = table_gradient
        dtype = weights.entries.dtype
        width = table.shape[1]
        self.values, self.derivatives = np.zeros((2, len(edges.kinds), width), dtype)
        self.values[UNIT, 0] = 1
        self.scales = np.zeros(len(edges.kinds), np.int64)
        scratch = np.zeros((2, width * width + 4 * LANES), dtype)
        self.nodes = RaggedNodes(self.values, self.derivatives, self.scales, scratch)

    def seed(self, roots: np.ndarray | int) -> float:
        """Start the downward pass from the sum of the logs of these scalar nodes, and return that sum."""
        values = self.values[roots, 0].astype(np.float64)
        with np.errstate(divide="ignore"):
            self.derivatives[roots, 0] = np.where(values > 0, 1 / values, 0)
            return float((np.log(values) + self.scales[roots] * np.log(2)).sum())


@dataclass(frozen=True)
class Lookup:
    """Input nodes 1, 2, ...: each is a row of the messages' table, times a weight."""

    rows: np.ndarray  # int32
    weights: np.ndarray  # float32

    def upward(self, messages: BlockMessages) -> None:
        kernels.look_up(self.rows, self.weights, messages.table, messages.values)

    def downward(self, messages: BlockMessages) -> None:
        if messages.table_gradient is not None:
            kernels.add_rows(self.rows, self.weights, messages.derivatives, messages.table_gradient)


@dataclass(frozen=True)
class IndexedBilinear:
    """The nodes from `start` on. Children come before their parents."""

    edges: Edges
    start: int

    def upward(self, messages: BlockMessages) -> None:
        kernels.upward(self.edges, self.start, messages.weights, messages.nodes)

    def downward(self, messages: BlockMessages) -> None:
        gradient = messages.weights.entries[:0] if messages.gradient is None else messages.gradient
        kernels.downward(self.edges, self.start, messages.weights, messages.nodes, gradient)
