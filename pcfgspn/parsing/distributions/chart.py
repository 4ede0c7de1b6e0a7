"""The exact posterior over the derivations of a chart."""

from collections.abc import Iterator, Mapping

import numpy as np

from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import LOG, MAX, REAL, Semiring
from pcfgspn.graph.vector.derivations import Derivations
from pcfgspn.graph.vector.marginals import Marginals
from pcfgspn.parsing.chart_weights import ChartWeights
from pcfgspn.parsing.distributions.base import GapWords
from pcfgspn.parsing.evidence import Evidence
from pcfgspn.parsing.inference import Inference, infer
from pcfgspn.trees.batch import LEXICAL, TreeBatch
from pcfgspn.trees.spans import SpanMarginals


class ChartDistribution:
    """A `TreeDistribution`. Its passes share `arena`, so each one invalidates the iterators of the previous one."""

    failures: Mapping[int, str | None] = frozendict()

    def __init__(self, weights: ChartWeights, evidence: Evidence, arena: Arena | None = None) -> None:
        self.weights = weights
        self.evidence = evidence
        self._arena = arena
        self._inferences: dict[Semiring, Inference] = {}  # Only the latest is valid.
        self._log_partition: np.ndarray | None = None

    def _infer(self, semiring: Semiring) -> Inference:
        if semiring not in self._inferences:
            self._inferences = {semiring: infer(self.weights, self.evidence, semiring, arena=self._arena)}
            if semiring is REAL:
                self._log_partition = self._inferences[REAL].log_z
        return self._inferences[semiring]

    def release_arena(self) -> None:
        """Drops the latest pass, so that other code can overwrite the arena."""
        self._inferences = {}

    @property
    def sums(self) -> Inference:
        """The upward pass in the real semiring."""
        return self._infer(REAL)

    def compute_log_partition(self) -> np.ndarray:
        return self._infer(REAL).log_z if self._log_partition is None else self._log_partition

    def compute_span_marginals(self, threshold: float = 0.0) -> SpanMarginals:
        spans = self._to_spans(self.sums.compute_marginals(threshold))
        return spans._replace(posteriors=np.minimum(spans.posteriors, 1))

    def _to_spans(self, marginals: Marginals) -> SpanMarginals:
        items, nodes, labels, posteriors = marginals
        return SpanMarginals(items, *self.evidence.graph.get_spans(nodes), labels, posteriors)

    def compute_tag_marginals(self) -> SpanMarginals:
        inference = self.sums
        length = inference.graph.length
        leaves = inference.compute_leaf_marginals((inference.parsed[:, None] * length + np.arange(length)).ravel())
        tags = self.weights.groups[inference.leaves.labels[leaves.entries]]
        tag_count = tags.max(initial=0) + 1
        keys, key_indices = np.unique(leaves.tokens * tag_count + tags, return_inverse=True)
        tokens, tags = np.divmod(keys, tag_count)
        posteriors = np.minimum(np.bincount(key_indices, leaves.values, len(keys)), 1)
        return self._to_spans(Marginals(*np.divmod(tokens, length), tags, posteriors))

    def rank_gap_words(self, tokens: np.ndarray, max_word_count: int | None) -> list[GapWords]:
        gaps = []
        for token in tokens.tolist():
            item, position = divmod(token, self.evidence.graph.length)
            if self.compute_log_partition()[item] > -np.inf:
                leaves = self.sums.compute_leaf_marginals(np.array([token]))
                posteriors = np.minimum(np.bincount(self.sums.leaves.words[leaves.entries], leaves.values), 1)
                words = np.argsort(-posteriors, kind="stable")[: np.count_nonzero(posteriors)][:max_word_count]
                gaps.append(GapWords(item, position, words, posteriors[words]))
        return gaps

    def find_k_best(self, k: int) -> TreeBatch:
        inference = self._infer(MAX)
        if k == 1:
            return self._to_trees(inference, inference.find_best(), inference.parsed)
        derivations, counts = inference.find_k_best(k)
        return self._to_trees(inference, derivations, np.repeat(inference.parsed, counts))

    def iterate_trees(self, item: int) -> Iterator[TreeBatch]:
        self.compute_log_partition()
        inference = self._infer(MAX)
        items = np.array([item])
        return (self._to_trees(inference, derivation, items) for derivation in inference.iterate_derivations(item))

    def sample_trees(self, seeds: np.ndarray) -> TreeBatch:
        inference = self.sums
        items = np.repeat(inference.parsed, seeds.shape[1])
        return self._to_trees(inference, inference.sample_derivations(items, seeds[inference.parsed].ravel()), items)

    def _to_trees(self, inference: Inference, derivations: Derivations, items: np.ndarray) -> TreeBatch:
        rules = self.weights.get_hyperedges(MAX if inference.semiring is MAX else LOG)
        edges = derivations.edges
        is_leaf = edges < 0
        entries = ~edges[is_leaf]
        words = np.zeros(len(edges), np.int32)
        words[is_leaf] = inference.leaves.words[entries]
        log_weights = np.empty(len(edges))
        log_weights[is_leaf] = inference.leaves.log_weights[entries]
        log_weights[~is_leaf] = rules.log_weights[edges[~is_leaf]]
        arities = np.where(is_leaf, LEXICAL, rules.starts[1:, 0].searchsorted(edges, "right")).astype(np.int8)
        log_probs = derivations.log_values + (np.zeros(len(inference)) + self.evidence.log_factors)[items]
        log_posteriors = log_probs - (np.nan if self._log_partition is None else self._log_partition[items])
        labels = self.weights.groups[derivations.labels]
        return TreeBatch(items, derivations.ends, log_probs, log_posteriors, labels, arities, words, log_weights)
