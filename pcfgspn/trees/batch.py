"""Many trees as flat arrays. Every decoder returns its trees in this form."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges

LEXICAL = -1
"""The arity of a vertex whose child is a word."""

type TreeFactory = Callable[[str, list[Any]], Any]
"""Builds a node from its label and children."""


class TreeBatch(NamedTuple):
    """T binarised trees with V vertices in all, each tree in preorder. A vertex has up to two children, or a word.

    Labels index a list of names. The index past the last name is *hidden*: its children replace such a vertex.
    """

    items: np.ndarray  # (T,): the sentence of each tree, in ascending order
    ends: np.ndarray  # (T,): the end offset of its vertices
    log_probs: np.ndarray  # (T,): NaN if not computed
    log_posteriors: np.ndarray  # (T,): NaN if not computed
    labels: np.ndarray  # (V,) int32
    arities: np.ndarray  # (V,) int8
    words: np.ndarray  # (V,) int32: over a gap, the word's id or its index in the choice
    log_weights: np.ndarray  # (V,): of the vertex's rule, or NaN

    @classmethod
    def from_vertices(cls, items: np.ndarray, ends: np.ndarray, labels: np.ndarray, arities: np.ndarray) -> TreeBatch:
        """Trees with no probabilities and no gaps."""
        unknown = np.full(len(items), np.nan)
        words = np.zeros(len(labels), np.int32)
        log_weights = np.full(len(labels), np.nan)
        return cls(items, ends, unknown, unknown, labels.astype(np.int32), arities.astype(np.int8), words, log_weights)

    @classmethod
    def concatenate(cls, parts: Sequence[TreeBatch]) -> TreeBatch:
        """Call `sort_by_item` on the result if the items of `parts` are not in ascending order."""
        if len(parts) < 2:
            return parts[0] if parts else NO_TREES
        joined = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return joined._replace(ends=np.cumsum(np.concatenate([part.sizes for part in parts])))

    @property
    def sizes(self) -> np.ndarray:
        """(T,): the number of vertices of each tree."""
        sizes = self.ends.copy()
        sizes[1:] -= self.ends[:-1]
        return sizes

    def take(self, indices: np.ndarray) -> TreeBatch:
        sizes = self.ends[indices] - np.where(indices > 0, self.ends[indices - 1], 0)
        vertices = concatenate_ranges(self.ends[indices] - sizes, sizes)
        return TreeBatch(
            self.items[indices],
            np.cumsum(sizes),
            self.log_probs[indices],
            self.log_posteriors[indices],
            *(column[vertices] for column in (self.labels, self.arities, self.words, self.log_weights)),
        )

    def sort_by_item(self) -> TreeBatch:
        return self if len(self.items) < 2 else self.take(np.argsort(self.items, kind="stable"))

    def compute_item_offsets(self, item_count: int) -> np.ndarray:
        """(item_count + 1,): item i has the trees from `offsets[i]` to `offsets[i + 1]`."""
        return np.searchsorted(self.items, np.arange(item_count + 1))

    def compute_spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The (V,) starts and ends of the vertices, in words from the start of each tree."""
        count = len(self.arities)
        # A subtree ends at the first offset where the number of pending children falls below that at its root.
        pending = np.append(0, np.cumsum(np.maximum(self.arities, 0) - 1))
        keys = pending * (count + 1) + np.arange(count + 1)
        order = np.argsort(keys)
        subtree_ends = order[np.searchsorted(keys[order], keys[:-1] - (count + 1))]
        positions = np.append(0, np.cumsum(self.arities == LEXICAL))
        tree_starts = positions[self.ends - self.sizes].repeat(self.sizes)
        return positions[:-1] - tree_starts, positions[subtree_ends] - tree_starts

    def join_under_root(self, root: int, hidden: int) -> TreeBatch:
        """One tree whose `root` has the children of all these trees' roots. Its probability is their product."""
        starts = self.ends - self.sizes
        labels = self.labels.copy()
        labels[starts] = hidden
        # A new root, and then a hidden vertex that pairs each tree with all that follow it.
        insertions = np.append(0, starts[:-1])
        pair_count = len(starts) - 1
        return TreeBatch(
            items=self.items[:1],
            ends=self.ends[-1:] + len(insertions),
            log_probs=self.log_probs.sum(keepdims=True),
            log_posteriors=self.log_posteriors.sum(keepdims=True),
            labels=np.insert(labels, insertions, [root] + [hidden] * pair_count),
            arities=np.insert(self.arities, insertions, [1] + [2] * pair_count),
            words=np.insert(self.words, insertions, 0),
            log_weights=np.insert(self.log_weights, insertions, 0.0),
        )

    def build_trees(
        self, names: Sequence[str], sentences: Sequence[Sequence[str]], factory: TreeFactory
    ) -> Iterator[Any]:
        """Tree i as objects from `factory`, with the tokens of `sentences[i]`. `names` are the labels' names."""
        hidden = len(names)
        labels = self.labels.tolist()
        arities = self.arities.tolist()
        for (begin, end), tokens in zip(pairwise([0, *self.ends.tolist()]), sentences, strict=True):
            position = len(tokens)
            stack: list[list[Any]] = []  # For each finished vertex, the nodes that it adds to its parent's children
            for vertex in range(end - 1, begin - 1, -1):
                arity = arities[vertex]
                if arity == LEXICAL:
                    position -= 1
                    children = [tokens[position]]
                elif arity == 2:
                    children = stack.pop()
                    children += stack.pop()
                else:
                    children = stack.pop() if arity else []
                label = labels[vertex]
                stack.append(children if label == hidden else [factory(names[label], children)])
            yield stack[0][0]

    def compute_subtree_log_probs(self, hidden: int) -> list[float]:
        """For a batch of one tree: the log weight of each node, in the order in which `build_trees` builds them."""
        stack: list[float] = []
        log_probs = []
        vertices = zip(self.labels.tolist(), self.arities.tolist(), self.log_weights.tolist(), strict=True)
        for label, arity, log_weight in reversed(list(vertices)):
            stack.append(math.fsum([log_weight, *(stack.pop() for _ in range(arity))]))
            if label != hidden:
                log_probs.append(stack[-1])
        log_probs[-1] = float(self.log_probs[0])
        return log_probs


NO_TREES = TreeBatch.from_vertices(*np.empty((4, 0), np.int64))
