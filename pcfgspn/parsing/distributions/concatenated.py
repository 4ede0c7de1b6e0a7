"""A line of several sentences: their trees under one root, with the product of their probabilities."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from pcfgspn.graph.ranking import NO_CHILD, build_sorted_edges, iterate_derivations, iterate_k_best
from pcfgspn.parsing.distributions.base import GapWords, TreeDistribution
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.labels import Labels
from pcfgspn.trees.batch import NO_TREES, TreeBatch
from pcfgspn.trees.spans import SpanMarginals


class ConcatenatedDistribution:
    """A `TreeDistribution` with one item, the line of `corpus`. `parts` has a distribution for each sentence."""

    def __init__(self, parts: Sequence[TreeDistribution], corpus: Encoded, labels: Labels) -> None:
        self._parts = parts
        self._corpus = corpus
        self._labels = labels

    @property
    def failures(self) -> dict[int, str | None]:
        reasons = [*part.failures.values() for part in self._parts]
        return {0: next(filter(None, reasons), None)} if reasons else {}

    def compute_log_partition(self) -> np.ndarray:
        return np.sum([part.compute_log_partition() for part in self._parts], axis=0)

    def compute_span_marginals(self, threshold: float = 0.0) -> SpanMarginals:
        spans = self._join_marginals([part.compute_span_marginals() for part in self._parts])
        return spans.take(spans.posteriors > threshold)

    def compute_tag_marginals(self) -> SpanMarginals:
        parts = [part.compute_tag_marginals() for part in self._parts]
        for tags, length in zip(parts, self._corpus.sentences.lengths, strict=True):
            if length == 1 and len(parts) > 1:  # The word's parent may be the sentence's root, which is hidden.
                tags.labels[tags.labels == self._labels.root] = self._labels.hidden
        return self._join_marginals(parts)

    def _join_marginals(self, parts: Sequence[SpanMarginals]) -> SpanMarginals:
        spans = SpanMarginals.concatenate([part._replace(items=part.items + index) for index, part in enumerate(parts)])
        return join_marginals(spans, self._corpus, self._labels, np.array([all(len(part.items) for part in parts)]))

    def rank_gap_words(self, tokens: np.ndarray, max_word_count: int | None) -> list[GapWords]:
        if self.compute_log_partition()[0] == -np.inf:
            return []
        sentences = self._corpus.sentences
        return [
            gap._replace(position=token)
            for token, index in zip(tokens.tolist(), sentences.find_lines(tokens).tolist(), strict=True)
            for gap in self._parts[index].rank_gap_words(token - sentences.offsets[[index]], max_word_count)
        ]

    def find_k_best(self, k: int) -> TreeBatch:
        return join_k_best([part.find_k_best(k) for part in self._parts], k, self._labels)

    def iterate_trees(self, item: int) -> Iterator[TreeBatch]:
        iterators = [part.iterate_trees(0) for part in self._parts]
        return iterators[0] if len(iterators) == 1 else _iterate_products(iterators, self._labels)

    def sample_trees(self, seeds: np.ndarray) -> TreeBatch:
        part_seeds = np.random.SeedSequence(seeds[0].tolist()).generate_state(seeds.size * len(self._parts), np.uint64)
        rows = zip(self._parts, part_seeds.reshape(-1, *seeds.shape), strict=True)
        return join_samples([part.sample_trees(row) for part, row in rows], self._labels)


def join_samples(parts: Sequence[TreeBatch], labels: Labels) -> TreeBatch:
    """Tree i joins tree i of each sentence in `parts`. There is none if a sentence has no tree."""
    trees = TreeBatch.concatenate(parts)
    count = min(len(part.items) for part in parts)
    if not count:
        return NO_TREES
    rows = np.arange(len(trees.items)).reshape(-1, count).T
    return TreeBatch.concatenate([trees.take(row).join_under_root(labels.root, labels.hidden) for row in rows])


def join_k_best(parts: Sequence[TreeBatch], k: int, labels: Labels) -> TreeBatch:
    """The `k` best trees of a line, from the `k` best of each sentence in `parts`."""
    if k == 1:
        return join_samples(parts, labels)
    iterators = [map(part.take, np.arange(len(part.items))[:, None]) for part in parts]
    return TreeBatch.concatenate(list(islice(_iterate_products(iterators, labels), k)))


def _iterate_products(iterators: Sequence[Iterator[TreeBatch]], labels: Labels) -> Iterator[TreeBatch]:
    """Each combination of one tree from each of `iterators`, joined. All are lazy and yield their best tree first."""
    buffers: list[list[TreeBatch]] = [[] for _ in iterators]

    def list_k_best(k: int) -> list[TreeBatch]:
        """Each buffer is a vertex of a hypergraph. Its trees are its edges, whose only child is the next buffer."""
        for buffer, iterator in zip(buffers, iterators, strict=True):
            buffer += islice(iterator, k - len(buffer))
        if not all(buffers):
            return []
        trees = TreeBatch.concatenate(list(chain.from_iterable(buffers)))
        sizes = list(map(len, buffers))
        ends = np.cumsum(sizes)
        edges = build_sorted_edges(
            -np.where(np.isnan(trees.log_posteriors), trees.log_probs, trees.log_posteriors), ends
        )
        edges["left"] = np.repeat([*ends[:-1], NO_CHILD], sizes)
        return [trees.take(np.array(indices)) for indices in islice(iterate_derivations(edges, 0), k)]

    return (trees.join_under_root(labels.root, labels.hidden) for trees in iterate_k_best(list_k_best))


def join_marginals(spans: SpanMarginals, corpus: Encoded, labels: Labels, parsed: np.ndarray) -> SpanMarginals:
    """The spans of the `parsed` lines of `corpus`, with one root each, from the `spans` of its sentences."""
    sentences = corpus.sentences
    lines = np.repeat(np.arange(len(corpus)), np.diff(corpus.first_sentences))[spans.items]
    shifts = sentences.offsets[spans.items] - corpus.offsets[lines]
    is_root = (spans.labels == labels.root) & (spans.starts == 0) & (spans.ends >= sentences.lengths[spans.items])
    starts = np.where(is_root, 0, spans.starts + shifts)
    in_last_sentence = spans.items == corpus.first_sentences[lines + 1] - 1
    keep_mask = parsed[lines] & (in_last_sentence | ~is_root)
    return SpanMarginals(lines, starts, spans.ends + shifts, spans.labels, spans.posteriors).take(keep_mask)
