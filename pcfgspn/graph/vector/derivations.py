"""A batch of derivations, as flat arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle


@bundle
class Derivations(NamedTuple):
    """D derivations, concatenated, each as its edges in preorder. Entry e of the leaves is the edge ~e."""

    edges: np.ndarray  # (E,) int32
    labels: np.ndarray  # (E,) int32: each edge's head label
    nodes: np.ndarray  # (E,) int32: each edge's head node; EMPTY in empty subtrees
    ends: np.ndarray  # (D,) int64
    log_values: np.ndarray  # (D,): the log weights, including evidence

    @classmethod
    def allocate(cls, count: int, edge_count: int) -> Derivations:
        edges, labels, nodes = np.empty((3, edge_count), np.int32)
        return cls(edges, labels, nodes, np.empty(count, np.int64), np.empty(count))

    @classmethod
    def concatenate(cls, parts: Sequence[Derivations]) -> Derivations:
        joined = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return joined._replace(ends=np.concatenate([np.diff(part.ends, prepend=0) for part in parts]).cumsum())

    def take_first(self, count: int) -> Derivations:
        return self._slice(slice(0, count), 0, self.ends[count - 1] if count else 0)

    def split(self) -> list[Derivations]:
        bounds = pairwise([0, *self.ends.tolist()])
        return [self._slice(slice(index, index + 1), begin, end) for index, (begin, end) in enumerate(bounds)]

    def _slice(self, indices: slice, begin: int, end: int) -> Derivations:
        part = slice(begin, end)
        ends = self.ends[indices] - begin
        return Derivations(self.edges[part], self.labels[part], self.nodes[part], ends, self.log_values[indices])
