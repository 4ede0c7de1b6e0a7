"""The training data of split-merge: the derivations of a treebank, and the hierarchy that smooths its lexicon."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

NONE = -1
REFERENCE_TOKEN_COUNT = 600_000  # The size of treebank for which the thresholds of estimation are stated
MAX_PRUNING_FACTOR = 3.5


def compute_size_factor(token_count: float) -> float:
    """The multiplier of count thresholds that keeps the grammar of a larger treebank about as small."""
    return max(1.0, token_count / REFERENCE_TOKEN_COUNT)


def compute_pruning_factor(token_count: float) -> float:
    """A further multiplier for the lexicon's pruning thresholds, since a larger treebank has more words."""
    return min(compute_size_factor(token_count), MAX_PRUNING_FACTOR)


class ObservedTrees(NamedTuple):
    """The nodes of all trees, children first. A unary node has only a right child, and a tag has none."""

    kinds: np.ndarray  # (nodes,) each node's symbol
    left: np.ndarray  # (nodes,) a node, or NONE
    right: np.ndarray  # (nodes,)
    heights: np.ndarray  # (nodes,) 0 for tags
    roots: np.ndarray  # (trees,)


class Hierarchy(NamedTuple):
    """Rows that each have a parent, except at the top. Parents come first, and `levels` bounds each depth."""

    parents: np.ndarray
    parent_weights: np.ndarray  # The fraction of a row's counts that is added to its parent's.
    levels: list[int]

    @property
    def lower_levels(self) -> list[slice]:
        """The rows of each depth but the top."""
        return [slice(*bounds) for bounds in pairwise(self.levels[1:])]

    def smooth(self, counts: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """Each row's distribution: its counts, and `strengths` pseudocounts from its parent's."""
        counts = counts.copy()
        width = counts.shape[1]
        for rows in reversed(self.lower_levels):
            indices = (self.parents[rows, None] * width + np.arange(width)).ravel()
            np.add.at(counts.reshape(-1), indices, (counts[rows] * self.parent_weights[rows, None]).ravel())
        totals = counts.sum(1, keepdims=True)
        smoothed = counts / np.maximum(totals, 1e-30)
        for rows in self.lower_levels:
            strength = strengths[rows, None]
            smoothed[rows] = (counts[rows] + strength * smoothed[self.parents[rows]]) / (totals[rows] + strength)
        return smoothed
