"""A bottom-up beam search over the spans of a prefix, which keeps the most probable subtrees of each."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush, nlargest
from itertools import count
from typing import NamedTuple

import numpy as np

from pcfgspn.graph.semirings import log
from pcfgspn.parsing.distributions.partial.contexts import Context, Contexts
from pcfgspn.parsing.distributions.partial.rules import CLOSED, OPEN
from pcfgspn.trees.batch import LEXICAL

ITEM_COST = 10  # The cost of building a single item, in vectorised joins
LEFT_BLOCK_SIZE = 8
_HAS_EMPTY_CHILD = -1  # Replaces the top label of items with an empty child, which have a separate beam


class BeamItem(NamedTuple):
    """One subtree over a span, or the sequence of subtrees that a hidden symbol derives."""

    vertices: tuple[tuple[int, int, int], ...]  # The label, arity and word of each, as in `TreeBatch`
    value: np.ndarray  # (parts, symbols)
    log_scale: float
    log_posterior: float  # That the tree has this item. Above a required label, it is an upper bound.
    missing_labels: frozenset[int]  # The span's required labels that the closed part does not have yet

    @property
    def finished(self) -> np.ndarray:
        """Its value as the child of a wider span, or as the whole tree."""
        return self.value * (np.arange(len(self.value)) == OPEN)[:, None] if self.missing_labels else self.value


class _Candidate(NamedTuple):
    """An item before the unary closure. Its `value` is that of the labelled symbols alone."""

    item: BeamItem
    sums: np.ndarray  # (parts, symbols): of the lexical, empty and binary rules whose children it is
    kind: int  # Its top label


class SearchBudgetExceededError(Exception):
    """A search has exceeded its beam's `max_operation_count`."""


@dataclass
class Beam:
    log_fraction: float  # An item is pruned below this fraction of its span's best one,
    width: int  # or behind `width` items of its kind,
    log_floor: float = -math.inf  # or below this posterior, which k known trees reach.
    log_max_pruned: float = -math.inf  # The highest posterior that was pruned
    operation_count: int = 0  # In joins of two items
    max_operation_count: float = math.inf

    def count_operations(self, operation_count: int) -> None:
        self.operation_count += operation_count
        if self.operation_count > self.max_operation_count:
            raise SearchBudgetExceededError

    def record_pruned(self, log_posterior: float) -> None:
        self.log_max_pruned = max(self.log_max_pruned, log_posterior)

    def select_indices(self, log_posteriors: np.ndarray) -> list[int]:
        """The indices of the `log_posteriors` that fit in the beam, best first."""
        order = np.argsort(-log_posteriors, kind="stable")
        selected_count = min(self.width, np.count_nonzero(log_posteriors > self.log_floor))
        self.record_pruned(log_posteriors[order[selected_count:]].max(initial=-math.inf))
        return order[:selected_count].tolist()


class BeamSearch:
    def __init__(self, contexts: Contexts, beam: Beam) -> None:
        self._contexts = contexts
        self._rules = contexts.rules
        self._hidden = contexts.weights.labels.hidden
        self._beam = beam
        self._items: dict[tuple[int, int], list[BeamItem]] = {}
        self._empties: list[BeamItem] = []

    def find_trees(self) -> list[BeamItem]:
        """The partial trees that survive, best first."""
        contexts, beam = self._contexts, self._beam
        if self._rules.empty_sums.any():
            context = contexts.build_empty_context()
            nothing = self._build_candidate(context, ((self._hidden, 0, 0),), self._rules.empty_sums[None], 0.0)
            for item in self._iterate_items(context, [nothing], 0.0):
                self._empties.append(item)  # One by one, since the next are built on it.

        for start, end, log_posterior in contexts.iterate_spans():
            if log_posterior < max(beam.log_fraction, beam.log_floor):
                beam.record_pruned(log_posterior)
                continue
            context = contexts.get_context(start, end)
            candidates = (
                self._iterate_words(context, start) if end - start == 1 else self._iterate_splits(context, start, end)
            )
            best = nlargest(beam.width + 1, candidates, key=lambda candidate: candidate.item.log_posterior)
            if items := list(self._iterate_items(context, best, log_posterior)):
                self._items[start, end] = items

        trees = []
        for item in self._items.get((0, contexts.length), []):
            if weight := item.finished[:, contexts.weights.grammar.start].sum():
                trees.append(item._replace(log_posterior=math.log(weight) + item.log_scale + contexts.log_root))
        return sorted(trees, key=lambda tree: -tree.log_posterior)

    def _build_candidate(
        self, context: Context, vertices: tuple, sums: np.ndarray, log_scale: float, log_posterior: float | None = None
    ) -> _Candidate:
        if log_posterior is None:
            log_posterior = float(context.compute_log_posteriors(sums, context.required)) + log_scale
        item = BeamItem(vertices, np.zeros(sums.shape), log_scale, log_posterior, context.required)
        return _Candidate(item, sums, self._hidden)

    def _iterate_words(self, context: Context, position: int) -> Iterator[_Candidate]:
        """The token, or the most probable words of a gap."""
        words, symbols, log_values = self._contexts.list_leaves(position)
        log_scale = log_values.max()
        values = np.exp(log_values - log_scale)
        posteriors = np.bincount(words, values * context.outside[CLOSED, symbols])
        for word in self._beam.select_indices(log(posteriors) + context.log_scale + log_scale):
            sums = np.zeros_like(context.outside)
            sums[CLOSED] = np.bincount(symbols, values * (words == word), self._rules.size)
            yield self._build_candidate(context, ((self._hidden, LEXICAL, word),), sums, log_scale)

    def _iterate_splits(self, context: Context, start: int, end: int) -> Iterator[_Candidate]:
        """Joins long lists in blocks. A block of lower-ranked left items is joined with fewer right items."""
        for split in range(start + 1, end):
            if (lefts := self._items.get((start, split))) and (rights := self._items.get((split, end))):
                for first in range(0, len(lefts), LEFT_BLOCK_SIZE):
                    right_count = LEFT_BLOCK_SIZE * self._beam.width // (first + 1) + 1
                    if right_count < len(rights):
                        best_omitted = max(item.log_posterior for item in rights[right_count:])
                        self._beam.record_pruned(min(best_omitted, max(item.log_posterior for item in lefts[first:])))
                    yield from self._iterate_pairs(
                        context, lefts[first : first + LEFT_BLOCK_SIZE], rights[:right_count]
                    )

    def _iterate_pairs(self, context: Context, lefts: list[BeamItem], rights: list[BeamItem]) -> Iterator[_Candidate]:
        self._beam.count_operations(len(lefts) * len(rights))
        sums = self._rules.sum_pairs(*(np.array([item.finished for item in items]) for items in (lefts, rights)))
        log_scales = np.add.outer([item.log_scale for item in lefts], [item.log_scale for item in rights])
        log_posteriors = context.compute_log_posteriors(sums, context.required) + log_scales
        for pair in self._beam.select_indices(log_posteriors.ravel()):
            i, j = divmod(pair, len(rights))
            vertices = self._join_vertices(lefts[i], rights[j])
            yield self._build_candidate(context, vertices, sums[i, j].copy(), log_scales[i, j], log_posteriors[i, j])

    def _join_vertices(self, left: BeamItem, right: BeamItem) -> tuple:
        return ((self._hidden, 2, 0), *left.vertices, *right.vertices)

    def _iterate_items(
        self, context: Context, candidates: list[_Candidate], log_span_posterior: float
    ) -> Iterator[BeamItem]:
        """The span's items, best first: the `candidates`, and their extensions by unary rules and empty siblings."""
        beam = self._beam
        tie_breakers = count()
        queue = [(-candidate.item.log_posterior, next(tie_breakers), candidate) for candidate in candidates]
        log_best = candidates[0].item.log_posterior if candidates else -math.inf
        log_threshold = max(beam.log_floor, beam.log_fraction + log_best - min(log_span_posterior, 0))
        taken: Counter[int] = Counter()
        while queue:
            candidate = heappop(queue)[-1]
            if candidate.item.log_posterior < log_threshold:
                beam.record_pruned(candidate.item.log_posterior)
                return
            if taken[candidate.kind] == beam.width:
                beam.record_pruned(candidate.item.log_posterior)
                continue
            taken[candidate.kind] += 1
            beam.count_operations(ITEM_COST)
            item, sums_above = self._close_item(context, candidate)
            larger = list(self._add_labels(context, item, sums_above, log_threshold))
            if item.value.any():
                yield item
                larger += self._add_empty_siblings(context, item)
            for candidate in larger:
                if candidate.item.log_posterior > -math.inf:
                    heappush(queue, (-candidate.item.log_posterior, next(tie_breakers), candidate))

    def _close_item(self, context: Context, candidate: _Candidate) -> tuple[BeamItem, np.ndarray]:
        """The item with its hidden symbols, and the sums of all symbols whose children are exactly this item."""
        item, sums, _ = candidate
        both = self._rules.close_unary(sums, item.value, context.possible_parts, may_open=not item.missing_labels)
        scale = both.max() or 1.0
        closed = BeamItem(
            item.vertices, both[0] / scale, item.log_scale + math.log(scale), item.log_posterior, item.missing_labels
        )
        return closed, both[1] / scale

    def _add_labels(
        self, context: Context, item: BeamItem, sums: np.ndarray, log_threshold: float
    ) -> Iterator[_Candidate]:
        """`item` under one more node, for each label whose log posterior reaches `log_threshold`."""
        groups = self._contexts.weights.groups
        posteriors = self._rules.sum_by_label(sums, context.get_outside(item.missing_labels))[: self._hidden]
        while posteriors.any():
            label = int(posteriors.argmax())
            log_posterior = min(math.log(posteriors[label]) + context.log_scale + item.log_scale, item.log_posterior)
            if log_posterior < log_threshold:
                self._beam.record_pruned(log_posterior)
                return
            posteriors[label] = 0
            log_weights = context.log_weights[:, label]
            if (log_weight := log_weights.max()) > -math.inf:
                value = sums * (groups == label) * np.exp(log_weights - log_weight)[:, None]
                vertices = ((label, 1, 0), *item.vertices)
                above = BeamItem(
                    vertices, value, item.log_scale + log_weight, log_posterior, item.missing_labels - {label}
                )
                yield _Candidate(above, np.zeros(sums.shape), label)

    def _add_empty_siblings(self, context: Context, item: BeamItem) -> Iterator[_Candidate]:
        """An empty node after the prefix's last word is no part of a partial tree."""
        pairs = [(empty, item) for empty in self._empties]
        if len(item.value) == 1:
            pairs += [(item, empty) for empty in self._empties if empty is not item]
        self._beam.count_operations(ITEM_COST * len(pairs))
        for left, right in pairs:
            sums = self._rules.sum_pairs(left.value[None], right.value[None])[0, 0]
            log_scale = left.log_scale + right.log_scale
            log_posterior = min(
                float(context.compute_log_posteriors(sums, item.missing_labels)) + log_scale, item.log_posterior
            )
            joined = BeamItem(
                self._join_vertices(left, right), np.zeros_like(sums), log_scale, log_posterior, item.missing_labels
            )
            yield _Candidate(joined, sums, _HAS_EMPTY_CHILD)
