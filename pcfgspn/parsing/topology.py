"""The topology of a sentence length: a node for each span, and a pair of children for each split.

A topology has no weights, so one serves every grammar and every sentence of its length.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from pcfgspn.graph.graph import Graph
from pcfgspn.graph.vector.layers import Bilinear, Input
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.tables.sibling_filter import ANY_SIBLING, NO_SIBLING
from pcfgspn.graph.vector.wiring import ChildRanges, Wiring

# The names by which layers find their weight tables: those of spans, and those of predictions.
WORDS, RULES, UNARY = "words", "rules", "unary"
START, SIBLINGS, CORNERS = "start", "siblings", "corners"

# All graphs up to this length are cached. Of the longer ones, only the most recent are.
MAX_CACHED_LENGTH = 100

BLOCK_END_COUNT = 32  # The blocked traversal order groups the spans of this many ends.


@dataclass(frozen=True)
class Topology(Graph[Messages]):
    """Node v is the span from `starts[v]` to `ends[v]`. Decoders call `get_spans`. Narrow spans come first.

    The graph of a prefix has one more node for each position, after the spans: its prediction.
    """

    length: int
    wiring: Wiring
    starts: np.ndarray
    ends: np.ndarray

    @property
    def span_count(self) -> int:
        return len(self.starts)

    @property
    def root(self) -> int:
        """The span of all the words."""
        return self.span_count - 1

    @property
    def predictions(self) -> np.ndarray:
        return np.arange(self.span_count, min(self.span_count + self.length + 1, self.size))

    @property
    def is_prefix(self) -> bool:
        return self.size > self.span_count

    def get_node(self, start: Any, end: Any) -> Any:
        return _compute_nodes(self.length, start, end)

    def get_spans(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The starts and ends of `nodes`. A prediction starts at its position, and ends at n + 1."""
        if not self.is_prefix:
            return self.starts[nodes], self.ends[nodes]
        positions = np.arange(self.length + 1)
        ends = np.append(self.ends, np.full_like(positions, self.length + 1))
        return np.append(self.starts, positions)[nodes], ends[nodes]


def _compute_nodes(length: int, start: Any, end: Any) -> Any:
    """The node of a span, or the nodes of arrays of spans."""
    narrower_widths = end - start - 1
    narrower_spans = narrower_widths * length - narrower_widths * (narrower_widths - 1) // 2
    return narrower_spans + start


def get_chart_topology(length: int) -> Topology:
    """The graph for this many words, with (n^3 - n) / 6 pairs of children."""
    return _get_short_chart(length) if length <= MAX_CACHED_LENGTH else _get_long_chart(length)


def get_prefix_topology(length: int) -> Topology:
    """The chart, and a prediction at each position from 0 to n. Its inputs are the n words, and then a 0."""
    return _get_short_prefix(length) if length <= MAX_CACHED_LENGTH else _build_prefix(length)


def _build_chart(length: int) -> Topology:
    widths = np.repeat(np.arange(1, length + 1), np.arange(length, 0, -1))
    starts = np.arange(len(widths)) - _compute_nodes(length, 0, widths)
    ends = starts + widths
    wiring = _wire_splits(length, starts, ends)
    layers = (Input(0, length, WORDS, UNARY), Bilinear(wiring, RULES, UNARY))
    return Topology(len(starts), layers[:length], length, wiring, starts, ends)


def _wire_splits(length: int, starts: np.ndarray, ends: np.ndarray) -> Wiring:
    """Span (i, j) sums over the pairs (i, k), (k, j), for i < k < j.

    Its left children are a run among the spans sorted by start, and its right children a run among those
    sorted by end. So three numbers wire a span, and the cubic number of pairs takes quadratic memory.
    """
    by_start = _compute_nodes(length, *np.triu_indices(length + 1, 1))
    by_end = _compute_nodes(length, *reversed(np.tril_indices(length + 1, -1)))
    i, j = starts[length:], ends[length:]
    first_left = i * length - i * (i - 1) // 2  # The index of (i, i + 1), after the spans that start earlier
    first_right = len(by_start) + j * (j - 1) // 2 + i + 1  # The index of (i + 1, j)
    split_count = j - i - 1
    children = np.concatenate([by_start, by_end]).astype(np.uint32)
    child_ranges = ChildRanges(length, np.column_stack([first_left, first_right, split_count]), children)

    spans_by_width = range(length - 1, 0, -1)
    stages = tuple(np.cumsum([0, *spans_by_width]).tolist())
    # Spans with one end share their right children, and those with one start their left ones, which stay in cache.
    traversal_order = np.argsort(j * length - i, kind="stable")
    blocked_traversal_order = np.argsort(j // BLOCK_END_COUNT * length - i, kind="stable")

    word_after = np.where(ends < length, ends, NO_SIBLING)
    word_before = np.where(starts > 0, starts - 1, NO_SIBLING)
    siblings = np.column_stack([word_after, word_before])
    siblings[-1:] = ANY_SIBLING
    return Wiring(child_ranges, stages, traversal_order, siblings, blocked_traversal_order)


def _build_prefix(length: int) -> Topology:
    """The prediction at k sums over the pairs of the prediction at i and the span (i, k), for i < k."""
    chart = get_chart_topology(length)
    first_prediction = chart.size
    spans_by_end = np.lexsort((chart.starts, chart.ends))
    children = np.concatenate([first_prediction + np.arange(length), spans_by_end]).astype(np.uint32)

    k = np.arange(1, length + 1)
    first_left = np.zeros_like(k)
    first_right = length + k * (k - 1) // 2
    child_ranges = ChildRanges(first_prediction + 1, np.column_stack([first_left, first_right, k]), children)
    wiring = Wiring(child_ranges, tuple(range(length + 1)))

    layers = (Input(first_prediction, 1, START, CORNERS, column=length), Bilinear(wiring, SIBLINGS, CORNERS))
    return replace(chart, size=chart.size + length + 1, layers=chart.layers + layers[: length + 1])


_get_short_chart = lru_cache(MAX_CACHED_LENGTH + 1)(_build_chart)
_get_long_chart = lru_cache(4)(_build_chart)
_get_short_prefix = lru_cache(MAX_CACHED_LENGTH + 1)(_build_prefix)
