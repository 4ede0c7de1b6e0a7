"""The distribution over the partial trees of all sentences that start with a prefix."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from pcfgspn.grammar.evidence import SentenceEvidence
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.ranking import iterate_k_best
from pcfgspn.parsing.distributions.chart import ChartDistribution
from pcfgspn.parsing.distributions.partial.contexts import Contexts
from pcfgspn.parsing.distributions.partial.rules import SubtreeRules
from pcfgspn.parsing.distributions.partial.search import search_partial_trees
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.prefix.predictions import PrefixWeights
from pcfgspn.parsing.weights import ANY_WORD, Weights
from pcfgspn.trees.batch import TreeBatch
from pcfgspn.trees.spans import NO_SPANS, SpanMarginals


class PrefixTables(Protocol):
    """The properties of a `Model` that prefixes read, each built on first use."""

    @property
    def prefix_weights(self) -> PrefixWeights: ...

    @property
    def spine_weights(self) -> Weights: ...

    @property
    def subtree_rules(self) -> SubtreeRules: ...


class PrefixDistribution(ChartDistribution):
    """A `TreeDistribution` for an open-ended `batch`. An empty prefix has no spans and no trees.

    Trees come from the spine grammar's chart where each has one derivation there, and otherwise from a beam search.
    """

    def __init__(self, tables: PrefixTables, batch: Batch, arena: Arena | None = None) -> None:
        super().__init__(tables.prefix_weights, build_evidence(tables.prefix_weights, batch), arena)
        self._tables = tables
        self._batch = batch

    def compute_span_marginals(self, threshold: float = 0.0) -> SpanMarginals:
        if not self.evidence.graph.length:
            return NO_SPANS
        open_spans = self.sums.compute_open_marginals(self._tables.prefix_weights.corner_grouping, threshold)
        return SpanMarginals.concatenate([super().compute_span_marginals(threshold), self._to_spans(open_spans)])

    def find_k_best(self, k: int) -> TreeBatch:
        return self._find_k_best(self.sums.parsed, k)

    def _find_k_best(self, items: np.ndarray, k: int) -> TreeBatch:
        return self._decode_items(
            items, lambda chart, _: chart.find_k_best(k), lambda item: self._search_trees(item, k)
        )

    def iterate_trees(self, item: int) -> Iterator[TreeBatch]:
        def list_k_best(k: int) -> list[TreeBatch]:
            trees = self._find_k_best(np.intersect1d(self.sums.parsed, [item]), k)
            return list(map(trees.take, np.arange(len(trees.items))[:, None]))

        return iterate_k_best(list_k_best)

    def sample_trees(self, seeds: np.ndarray) -> TreeBatch:
        def sample_by_rank(item: int) -> TreeBatch:
            """Inverts the cumulative distribution of the k best trees, doubling k until it covers all draws."""
            draws = np.array([np.random.default_rng(seed).random() for seed in seeds[item].tolist()])
            k = 1
            while True:
                trees = self._search_trees(item, k)
                ranks = np.exp(trees.log_posteriors).cumsum().searchsorted(draws)
                if ranks.max() < k or len(trees.items) < k:
                    return trees.take(np.minimum(ranks, len(trees.items) - 1))
                k *= 2

        return self._decode_items(
            self.sums.parsed, lambda chart, items: chart.sample_trees(seeds[items]), sample_by_rank
        )

    def _search_trees(self, item: int, k: int) -> TreeBatch:
        is_gap = self._batch.words[item] == ANY_WORD
        base = self._tables.prefix_weights.base
        return search_partial_trees(Contexts(base, self._tables.subtree_rules, self.sums, item, is_gap), k)

    def _decode_items(
        self,
        items: np.ndarray,
        read_chart: Callable[[ChartDistribution, np.ndarray], TreeBatch],
        search: Callable[[int], TreeBatch],
    ) -> TreeBatch:
        """The trees of `items`: from `read_chart` for all that the spine grammar represents, else from `search`."""
        weights, length = self._tables.prefix_weights, self.evidence.graph.length
        evidence = self._batch.evidence or ()
        items = items if length else items[:0]
        has_spine_grammar = weights.grammar.labels in (None, weights.grammar.symbols) and weights.fits_floats
        uses_chart = np.array([has_spine_grammar and not _reaches_end(evidence[item], length) for item in items], bool)
        parts = list(map(search, items[~uses_chart].tolist()))
        if len(items := items[uses_chart]):
            closed = [replace(evidence[item], open_ended=False) for item in items]
            batch, spine_weights = self._batch.take(items)._replace(evidence=closed), self._tables.spine_weights
            trees = read_chart(ChartDistribution(spine_weights, build_evidence(spine_weights, batch)), items)
            log_posteriors = trees.log_probs - self.compute_log_partition()[items[trees.items]]
            parts.append(trees._replace(items=items[trees.items], log_posteriors=log_posteriors))
        return TreeBatch.concatenate(parts).sort_by_item()


def _reaches_end(evidence: SentenceEvidence, length: int) -> bool:
    """Whether `evidence` has a span that ends at `length`. The spine grammar cannot distinguish it from an open one."""
    ends = (span[-1] for span in (*evidence.brackets, *evidence.required, *evidence.span_weights))
    return evidence.span_array is not None or length in ends
