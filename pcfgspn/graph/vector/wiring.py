"""The child pairs that each node of a bilinear layer sums over."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.graph.native.bundles import bundle

LEFT, RIGHT, COUNT = range(3)
"""The columns of `ChildRanges.ranges`. The first two also identify a child's side."""
NO_INDEX = -1
LEFT_OF_INNER, RIGHT_OF_INNER, LEFT_OF_INPUT = ROLES = range(3)
"""The roles of an input in a pair. A pair of two inputs is assigned to the left one."""


@bundle
class ChildRanges(NamedTuple):
    """Node `first + m` has the pairs `(children[left + t], children[right + t])` for t below `count`,
    where `left, right, count = ranges[m]`. In a chart, a pair is a split. The nodes before `first` are inputs.

    Nodes share ranges of `children`, so a chart's cubic number of pairs takes quadratic memory.
    """

    first: int
    ranges: np.ndarray  # (M, 3) int64
    children: np.ndarray  # (K,) uint32


@bundle
class InputPairs(NamedTuple):
    """The pairs that contain one of the F inputs, sorted by role and then by input."""

    bounds: np.ndarray  # (roles, F + 1): input i has the pairs from `bounds[role, i]` to `bounds[role, i + 1]`
    parents: np.ndarray  # (P,)
    siblings: np.ndarray  # (P,)
    first_inputs: np.ndarray  # (roles,): the first input with each role
    counts: np.ndarray  # (roles,): the length of the range from that input to the last with the role


@dataclass(frozen=True)
class Wiring:
    """Child ranges in stages: rows `stages[s]` to `stages[s + 1]` depend only on earlier stages."""

    child_ranges: ChildRanges
    stages: tuple[int, ...]
    # For kernels that process one node at a time: a row order that visits children while they are in cache.
    traversal_order: np.ndarray | None = None
    # (N, 2): each node's only input sibling as a left child, and as a right child. See `tables/sibling_filter.py`.
    siblings: np.ndarray | None = None
    # A blocked row order, for nodes so small that the children of many fit in cache together.
    blocked_traversal_order: np.ndarray | None = None

    @classmethod
    def from_pairs(cls, first: int, pairs: Sequence[Sequence[tuple[int, int]]]) -> Wiring:
        """Node `first + m` sums over `pairs[m]`. Each node is a separate stage."""
        counts = np.array([len(row) for row in pairs], np.int64)
        starts = np.cumsum(counts) - counts
        children = np.array([pair for row in pairs for pair in row], np.uint32).reshape(-1, 2).T.ravel()
        ranges = np.column_stack([starts, starts + counts.sum(), counts])
        return cls(ChildRanges(first, ranges, children), tuple(range(len(pairs) + 1)))

    def __len__(self) -> int:
        return len(self.child_ranges.ranges)

    @property
    def nodes(self) -> range:
        """The non-input nodes, children before parents."""
        return range(self.child_ranges.first, self.child_ranges.first + len(self))

    def list_pairs(self, node: int) -> list[tuple[int, int]]:
        first, ranges, children = self.child_ranges
        left, right, count = ranges[node - first]
        return list(zip(children[left : left + count].tolist(), children[right : right + count].tolist(), strict=True))

    @cached_property
    def pair_count(self) -> int:
        return int(self.child_ranges.ranges[:, COUNT].sum())

    @cached_property
    def max_pair_count(self) -> int:
        return int(self.child_ranges.ranges[:, COUNT].max(initial=0))

    @cached_property
    def child_indices(self) -> np.ndarray | None:
        """(N, 2) int32: each node's index in `children` as a left child and as a right child, or NO_INDEX.

        None unless, as in a chart or a chain, a node has one index on each side, an index has one side, and an input is
        the left child only of first pairs and the right child only of last pairs.
        """
        first, ranges, children = self.child_ranges
        counts = ranges[:, COUNT]
        if not counts.all() or children.max(initial=0) >= self.nodes.stop:
            return None
        indices = np.full((self.nodes.stop, 2), NO_INDEX, np.int32)
        side_counts = np.zeros(len(children), np.int8)
        inputs_before = np.append(0, np.cumsum(children < first))
        for side in LEFT, RIGHT:
            starts = ranges[:, side]
            ends = starts + counts
            changes = np.bincount(starts, minlength=len(children) + 1) - np.bincount(ends, minlength=len(children) + 1)
            used = np.flatnonzero(np.cumsum(changes))
            indices[children[used], side] = used
            side_counts[used] += 1
            inputs_within = inputs_before[ends - (side == RIGHT)] - inputs_before[starts + (side == LEFT)]
            if inputs_within.any() or np.count_nonzero(indices[:, side] != NO_INDEX) < len(used):
                return None
        return indices if side_counts.max(initial=0) <= 1 else None

    @cached_property
    def input_pairs(self) -> InputPairs:
        first, ranges, children = self.child_ranges
        input_indices = np.flatnonzero(children < first)
        parts = []
        for side, other_side in (LEFT, RIGHT), (RIGHT, LEFT):
            begins, ends = np.searchsorted(input_indices, [ranges[:, side], ranges[:, side] + ranges[:, COUNT]])
            rows = np.arange(len(self)).repeat(ends - begins)
            indices = input_indices[concatenate_ranges(begins, ends - begins)]
            siblings = children[indices - ranges[rows, side] + ranges[rows, other_side]]
            roles = np.where(siblings < first, LEFT_OF_INPUT, LEFT_OF_INNER if side == LEFT else RIGHT_OF_INNER)
            columns = np.array([roles * (first + 1) + children[indices], first + rows, siblings])
            parts.append(columns[:, (siblings >= first) | (side == LEFT)])
        pairs = np.hstack(parts)
        keys, parents, siblings = np.ascontiguousarray(pairs[:, np.argsort(pairs[0], kind="stable")])
        bounds = np.searchsorted(keys, np.arange(len(ROLES) * (first + 1))).reshape(len(ROLES), -1)
        with_role = [np.flatnonzero(counts) for counts in np.diff(bounds)]
        first_inputs = np.array([inputs[0] if len(inputs) else 0 for inputs in with_role])
        counts = np.array([np.ptp(inputs) + 1 if len(inputs) else 0 for inputs in with_role])
        return InputPairs(bounds, parents, siblings, first_inputs, counts)

    def slice_stages(self, begin: int, end: int) -> np.ndarray:
        """Like `stages`, for the rows `begin` to `end`."""
        return np.array([begin, *(row for row in self.stages if begin < row < end), end])

    def split_into_chunks(self, pair_count: int, blocked: bool = False) -> list[np.ndarray]:
        """The traversal order in chunks of about `pair_count` pairs, so that no kernel call delays Ctrl-C."""
        orders = (self.blocked_traversal_order if blocked else None, self.traversal_order, np.arange(len(self)))
        rows = next(order for order in orders if order is not None)
        if self.pair_count <= pair_count:
            return [rows]
        cumulative = np.cumsum(self.child_ranges.ranges[rows, COUNT])
        return np.split(rows, np.flatnonzero(np.diff(cumulative // pair_count)) + 1)
