"""Labelled spans and their posteriors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Span(NamedTuple):
    """A constituent, and the probability that the sentence's tree has it."""

    label: str
    start: int
    end: int | None  # None if it extends past the end of a prefix
    posterior: float


class SpanMarginals(NamedTuple):
    """The labelled spans of many sentences, as columns. One that extends past a prefix of n tokens ends at n + 1."""

    items: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray
    posteriors: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[SpanMarginals]) -> SpanMarginals:
        return cls(*map(np.concatenate, zip(NO_SPANS, *parts, strict=True))) if parts else NO_SPANS

    def take(self, indices: np.ndarray | slice) -> SpanMarginals:
        return SpanMarginals(*(column[indices] for column in self))

    def get_posterior(self, label: int, start: int, end: int) -> float:
        """The posterior of one labelled span, summed over the items."""
        return float(self.posteriors[(self.labels == label) & (self.starts == start) & (self.ends == end)].sum())

    def to_lists(self, lengths: np.ndarray, names: Sequence[str]) -> list[list[Span]]:
        """Each item's spans, by start and then widest first. `lengths` count its tokens; `names` are the labels'."""
        ordered = self.take(np.lexsort((self.labels, -self.ends, self.starts, self.items)))
        labels = np.array(names, object)[ordered.labels].tolist()
        ends = ordered.ends.tolist()
        for index in np.flatnonzero(ordered.ends > lengths[ordered.items]).tolist():
            ends[index] = None
        rows = zip(labels, ordered.starts.tolist(), ends, ordered.posteriors.tolist(), strict=True)
        spans = list(map(Span._make, rows))
        offsets = np.searchsorted(ordered.items, np.arange(len(lengths) + 1))
        return [spans[begin:end] for begin, end in pairwise(offsets.tolist())]


NO_SPANS = SpanMarginals(*[np.empty(0, np.int64)] * 4, np.empty(0))  # type: ignore[call-arg]


def to_exclusive_bound(min_posterior: float) -> float:
    """A threshold that `min_posterior` itself exceeds, so that rounding does not drop a span with posterior 1."""
    return min_posterior * (1 - 1e-12)
