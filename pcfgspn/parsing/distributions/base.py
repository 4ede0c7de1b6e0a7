"""The interface from which all decoders read."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from pcfgspn.trees.batch import TreeBatch
from pcfgspn.trees.spans import SpanMarginals


class GapWords(NamedTuple):
    """The most probable words of one gap, by id or by index in its choice."""

    item: int
    position: int
    words: np.ndarray
    posteriors: np.ndarray


class TreeDistribution(Protocol):
    """The posterior over the trees of B sentences, the *items*, given their evidence. Passes run on first use.

    Labels index `Labels.names`. Results omit the items that have no tree. A tree's `log_prob` is its weight under
    the grammar and the evidence, and its posterior is its probability under this distribution.
    """

    @property
    def failures(self) -> Mapping[int, str | None]:
        """The items for which an approximate decoder has found no tree, with the reason if that was a memory limit."""

    def compute_log_partition(self) -> np.ndarray:
        """(B,): the log of the sum of the trees' `log_probs`. NaN if `DecodeOptions.log_prob` disabled its pass."""

    def compute_span_marginals(self, threshold: float = 0.0) -> SpanMarginals:
        """The labelled spans, tags and root included, whose posterior exceeds `threshold`."""

    def compute_tag_marginals(self) -> SpanMarginals:
        """The posteriors of the labels of the words' parents, which may be hidden."""

    def rank_gap_words(self, tokens: np.ndarray, max_word_count: int | None) -> list[GapWords]:
        """The most probable words at `tokens`, where token t is position `t % n` of item `t // n`."""

    def find_k_best(self, k: int) -> TreeBatch:
        """Up to `k` distinct trees of each item, best first. Posteriors may be NaN before `compute_log_partition`."""

    def iterate_trees(self, item: int) -> Iterator[TreeBatch]:
        """All trees of one item with their posteriors, lazily, in the order of `find_k_best`."""

    def sample_trees(self, seeds: np.ndarray) -> TreeBatch:
        """One sample for each of the (B, K) uint64 `seeds`."""
