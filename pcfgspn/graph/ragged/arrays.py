"""The arrays of a ragged graph: its weights, its wiring and its nodes' vectors."""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.simd import VECTOR_BYTES

LANES = VECTOR_BYTES // 4
UNIT = 0
"""The node whose value is 1. It is the left child of an edge that has only one."""


@bundle
class Blocks(NamedTuple):
    """The blocks of one parent kind are stacked horizontally in a matrix, with a row for each parent entry.

    Block k, from kinds B and C to A, has W[a,b,c] at `starts[k] + a * strides[A] + b * sizes[C] + c`. Kernels read
    whole vectors, so `entries` is padded with `LANES` zeros.
    """

    sizes: np.ndarray  # (kinds,) int64
    strides: np.ndarray  # (kinds,) int64
    starts: np.ndarray  # (blocks,) int64
    entries: np.ndarray


@bundle
class Edges(NamedTuple):
    """Node p has the edges `first[p]` up to `first[p + 1]`."""

    kinds: np.ndarray  # (nodes,) int32
    first: np.ndarray  # (nodes + 1,) int64
    blocks: np.ndarray  # (edges,) int32
    left: np.ndarray  # (edges,) int32
    right: np.ndarray  # (edges,) int32

    @classmethod
    def from_parents(
        cls, kinds: np.ndarray, parents: np.ndarray, blocks: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> Edges:
        """From edges that are sorted by their `parents`."""
        return cls(kinds, parents.searchsorted(np.arange(len(kinds) + 1)), blocks, left, right)

    def compute_parents(self) -> np.ndarray:
        """(edges,): each edge's parent node."""
        return np.arange(len(self.kinds)).repeat(self.first[1:] - self.first[:-1])


@bundle
class RaggedNodes(NamedTuple):
    """Node p's vector is `values[p] * 2 ** scales[p]`, and its derivative `derivatives[p] / 2 ** scales[p]`."""

    values: np.ndarray  # (nodes, width), zero past a node's size
    derivatives: np.ndarray  # (nodes, width)
    scales: np.ndarray  # (nodes,) int64
    scratch: np.ndarray  # (2, width * width + padding)
