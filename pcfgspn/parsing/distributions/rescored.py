"""The grammar times a scorer, whose log odds become weights on labelled spans, like a user's `span_weights`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from pcfgspn.grammar.evidence import NO_EVIDENCE, SentenceEvidence
from pcfgspn.parsing.distributions.base import GapWords, TreeDistribution
from pcfgspn.parsing.distributions.unary_order import OrderedChains
from pcfgspn.parsing.input.encoding import Encoded, Lines
from pcfgspn.parsing.input.evidence_builder import Batch
from pcfgspn.parsing.labels import Labels
from pcfgspn.parsing.weights import ANY_WORD
from pcfgspn.scorer.interface import ScorerSource, Scores, SpanScorer
from pcfgspn.trees.batch import TreeBatch
from pcfgspn.trees.spans import SpanMarginals

# Finite bounds, so that any evidence that the grammar can satisfy still has a tree.
MIN_LOG_WEIGHT = -20.0
MAX_LOG_WEIGHT = 10.0
GROUP_CELL_COUNT = 200_000


class RescoredDistribution:
    """A `TreeDistribution`: `build` applied to `batch` with the scorer's weights, which `log_probs` then exclude.

    The partition function is that of `base`, the grammar's chart. `chains` is given if `build` uses its weights.
    """

    def __init__(
        self,
        batch: Batch,
        build: Callable[[Batch], TreeDistribution],
        base: TreeDistribution | None,
        chains: OrderedChains | None,
    ) -> None:
        self._batch = batch
        self._inner = build(batch._replace(evidence=batch.evidence and list(map(_apply_scores, batch.evidence))))
        self._base = base
        self._chains = chains

    @property
    def failures(self) -> Mapping[int, str | None]:
        return self._inner.failures

    def compute_log_partition(self) -> np.ndarray:
        rescored = self._inner.compute_log_partition()  # It normalises the trees' posteriors.
        return np.full_like(rescored, np.nan) if self._base is None else self._base.compute_log_partition()

    def compute_span_marginals(self, threshold: float = 0.0) -> SpanMarginals:
        return self._inner.compute_span_marginals(threshold)

    def compute_tag_marginals(self) -> SpanMarginals:
        return self._inner.compute_tag_marginals()

    def rank_gap_words(self, tokens: np.ndarray, max_word_count: int | None) -> list[GapWords]:
        return self._inner.rank_gap_words(tokens, max_word_count)

    def find_k_best(self, k: int) -> TreeBatch:
        return self._remove_scores(self._inner.find_k_best(k))

    def iterate_trees(self, item: int) -> Iterator[TreeBatch]:
        return map(self._remove_scores, self._inner.iterate_trees(item))

    def sample_trees(self, seeds: np.ndarray) -> TreeBatch:
        return self._remove_scores(self._inner.sample_trees(seeds))

    def _remove_scores(self, trees: TreeBatch) -> TreeBatch:
        if np.isnan(trees.log_probs).all():
            return trees
        starts, ends = trees.compute_spans()
        items = trees.items.repeat(trees.sizes)
        log_weights = np.zeros(len(items))
        for item, evidence in enumerate(self._batch.evidence or ()):
            if (scores := evidence.scorer_log_weights) is not None:
                vertices = np.arange(*items.searchsorted([item, item + 1]))
                vertices = vertices[(trees.labels[vertices] < scores.shape[2]) & (starts[vertices] < ends[vertices])]
                log_weights[vertices] = scores[starts[vertices], ends[vertices], trees.labels[vertices]]
        trees = trees._replace(log_probs=trees.log_probs - np.add.reduceat(log_weights, trees.ends - trees.sizes))
        return self._chains.remove_penalty(trees) if self._chains else trees


def _apply_scores(evidence: SentenceEvidence) -> SentenceEvidence:
    scores, array = evidence.scorer_log_weights, evidence.span_array
    if scores is None:
        return evidence
    return replace(evidence, span_array=scores if array is None else scores + array.astype(float))


def score_in_groups(
    source: ScorerSource, labels: Labels, lines: Lines, indices: np.ndarray, scores_gaps: bool
) -> Iterator[tuple[Encoded, np.ndarray]]:
    """Groups of `indices`, each with the sentences of `lines`, of which that group has `scorer_log_weights`.

    The weights are large, so a group has a few hundred sentences of similar length. Prefixes get no weights, since
    the scorer is trained on complete sentences. Sentences with a gap get them only with `scores_gaps`.
    """
    sentences = lines.corpus.sentences
    tokens: list[str | None] = [*line for line in lines.words]
    gaps = np.flatnonzero(sentences.tokens.words == ANY_WORD)
    for gap in gaps.tolist():
        tokens[gap] = None
    is_scored = (sentences.lengths > 0) & ~sentences.open_ended
    is_scored[sentences.find_lines(gaps)] &= scores_gaps
    indices = indices[np.argsort(sentences.lengths[indices], kind="stable")]
    cell_counts = np.cumsum((sentences.lengths[indices] + 1) ** 2)
    for group in np.split(indices, np.flatnonzero(np.diff(cell_counts // GROUP_CELL_COUNT)) + 1):
        evidence = list(sentences.evidence or [NO_EVIDENCE] * len(sentences))
        if complete := group[is_scored[group]].tolist():
            scorer = source.get_scorer()
            words = [tokens[sentences.offsets[index] : sentences.offsets[index + 1]] for index in complete]
            for index, scores in zip(complete, scorer.compute_scores(words), strict=True):
                log_weights = _to_log_weights(labels, scorer, scores)
                evidence[index] = replace(
                    evidence[index], scorer_log_weights=log_weights, scorer_exponent=scorer.weight
                )
        yield replace(sentences, evidence=evidence), group


def _to_log_weights(labels: Labels, scorer: SpanScorer, scores: Scores) -> np.ndarray:
    """(n + 1, n + 1, labels): the log weights of one sentence's labelled spans. Labels are matched by name."""
    length = len(scores.tags)
    # The extra column receives the root, which every tree has, and the labels that the grammar lacks.
    log_weights = np.zeros((length + 1, length + 1, labels.hidden + 1), np.float32)
    phrases = np.array([labels.ids.get(name, labels.hidden) for name in scorer.phrases], int)
    tags = np.array([labels.ids.get(name, labels.hidden) for name in scorer.tags], int)
    phrases[phrases == labels.root] = labels.hidden
    log_weights[:, :, phrases] = np.clip(scorer.weight * scores.spans, MIN_LOG_WEIGHT, MAX_LOG_WEIGHT)
    positions = np.arange(length)[:, None]
    as_tags = np.maximum(scorer.weight * scores.tags, MIN_LOG_WEIGHT)
    # One annotation error makes NP a tag too. A label of both kinds gets the higher of its two weights.
    as_phrases = np.where(np.isin(tags, phrases), log_weights[positions, positions + 1, tags], MIN_LOG_WEIGHT)
    log_weights[positions, positions + 1, tags] = np.maximum(as_tags, as_phrases)
    return log_weights[:, :, :-1]
