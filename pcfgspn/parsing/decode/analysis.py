"""Each line's result as objects: its status, its probability, its trees and its spans."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.parsing.decode.bracketed import format_bracketed_trees
from pcfgspn.parsing.decode.decoder import decode_corpus, join_sentences
from pcfgspn.parsing.decode.failures import Failure, explain_no_parse
from pcfgspn.parsing.input.encoding import Lines
from pcfgspn.parsing.input.reading import CONTINUATION
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.weights import ANY_WORD
from pcfgspn.trees.batch import LEXICAL, TreeBatch
from pcfgspn.trees.spans import Span
from pcfgspn.trees.tree import Tree


class _TreeAndLogProb(NamedTuple):
    tree: Any
    log_prob: float | None


class ScoredTree(_TreeAndLogProb):
    """A `tree` and its `log_prob`, which unpack as a pair, and its `posterior`: its probability given the sentence.

    `log_prob` is the grammar's, and `posterior` the parser's, which may have a scorer or latent annotations too.
    Both numbers are None for a tree of `decode="mbr"`, which need not be one of the grammar's.
    """

    posterior: float | None

    def __new__(cls, tree: Any, log_prob: float | None, posterior: float | None = None) -> ScoredTree:
        scored = tuple.__new__(cls, (tree, log_prob))
        scored.posterior = posterior
        return scored

    def __repr__(self) -> str:
        return f"ScoredTree(tree={self.tree!r}, log_prob={self.log_prob!r}, posterior={self.posterior!r})"


class Gap(NamedTuple):
    position: int  # From 0, as in spans
    words: dict[str, float]  # Posteriors, in descending order


@dataclass
class Analysis:
    """One sentence's result, with the fields of `parse --format jsonl`."""

    id: int
    tokens: Sequence[str]
    status: str = "ok"
    reason: str | None = None
    unknown: list[str] = field(default_factory=list)
    log_prob: float | None = None
    trees: list[ScoredTree] = field(default_factory=list)
    spans: list[Span] | None = None


@dataclass
class Answer(Analysis):
    """A query's result. `log_prob` is that of the pattern and the evidence together. All else is given both."""

    gaps: list[Gap] = field(default_factory=list)


def build_scored_trees(trees: TreeBatch, objects: Sequence[Any]) -> list[ScoredTree]:
    posteriors = np.exp(np.minimum(trees.log_posteriors, 0))
    return list(map(ScoredTree, objects, _replace_nan(trees.log_probs), _replace_nan(posteriors), strict=True))


def _replace_nan(values: np.ndarray) -> list[Any]:
    return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Trees have no cycles, yet allocating many triggers full collections that cost as much as building them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Decoded:
    """Decodes `lines`, and converts the result to the form that the caller needs."""

    def __init__(self, scheduler: Scheduler, lines: Lines, options: DecodeOptions) -> None:
        self.lines = lines
        self._scheduler = scheduler
        self._options = options
        self._labels = scheduler.weights.labels
        self._result = join_sentences(decode_corpus(scheduler, lines, options), lines.corpus, options, self._labels)
        self.limit_failures = self._result.limit_failures

    def explain_failures(self) -> dict[int, Failure]:
        """By index, for the lines that have no tree."""
        (words, corpus), model = self.lines, self._scheduler.model
        return {
            index: self.limit_failures.get(index) or explain_no_parse(model, corpus, index, words[index])
            for index in np.flatnonzero(~self._result.parsed).tolist()
        }

    def build_best_trees(self, factory: Callable[[str, list[Any]], Any] | None) -> list[Any]:
        """Each line's one tree, or None. It is built by `factory` or, given None, is its bracketed text."""
        trees: list[Any] = [None] * len(self.lines.words)
        for index, tree in zip(self._result.trees.items.tolist(), self._build_trees(factory), strict=True):
            trees[index] = tree
        return trees

    def build_span_arrays(self) -> list[np.ndarray]:
        """For each line, the (n + 1, n + 1, labels) posteriors."""
        spans, lengths = self._result.spans, self.lines.corpus.lengths.tolist()
        spans = spans.take(np.argsort(spans.items, kind="stable"))
        bounds = np.searchsorted(spans.items, np.arange(len(lengths) + 1)).tolist()
        arrays = []
        for index, (length, (first, last)) in enumerate(zip(lengths, pairwise(bounds), strict=True)):
            shape = (length + 1, length + 1, len(self._labels.names))
            if index in self.limit_failures:
                arrays.append(np.broadcast_to(np.nan, shape))  # It takes no memory, however long the line is.
                continue
            arrays.append(np.zeros(shape))
            _, starts, ends, labels, posteriors = spans.take(slice(first, last))
            arrays[-1][starts, ends, labels] = posteriors
        return arrays

    def _get_word_names(self, index: int, position: int) -> Sequence[str]:
        choice = self.lines.corpus.get_evidence(index).choices.get(position)
        return self._scheduler.weights.grammar.words if choice is None else choice.names

    def _build_trees(self, factory: Callable[[str, list[Any]], Any] | None) -> list[Any]:
        trees, (words, corpus) = self._result.trees, self.lines
        indices = trees.items.tolist()
        sentences = [words[index] for index in indices]
        if (corpus.tokens.words == ANY_WORD).any():
            # The words in the gaps differ from tree to tree.
            chosen = np.split(trees.words[trees.arities == LEXICAL], np.cumsum(corpus.lengths[indices]))
            sentences = list(map(self._fill_gaps, indices, chosen[:-1], strict=True))
        if factory is None:
            return format_bracketed_trees(trees, self._labels, sentences)
        with _disable_gc():
            return list(trees.build_trees(self._labels.names, sentences, factory))

    def _fill_gaps(self, index: int, chosen: np.ndarray) -> list[str]:
        tokens = list(self.lines.words[index])
        for position in np.flatnonzero(self.lines.corpus.get_words(index) == ANY_WORD).tolist():
            tokens[position] = self._get_word_names(index, position)[chosen[position]]
        return tokens

    def build_analyses(self, as_text: bool = False) -> list[Analysis]:
        """With `as_text`, trees are bracketed text, which is faster. Tokens must then hold no white space."""
        return self._build_results(Analysis, as_text)

    def build_answers(self) -> list[Answer]:
        answers = self._build_results(Answer, as_text=False)
        for index, position, words, posteriors in sorted(self._result.gaps, key=lambda gap: gap[:2]):
            names = map(self._get_word_names(index, position).__getitem__, words.tolist())
            answers[index].gaps.append(Gap(position, dict(zip(names, posteriors.tolist(), strict=True))))
        for index in np.flatnonzero(self.lines.corpus.open_ended).tolist():
            answers[index].tokens = [*answers[index].tokens, CONTINUATION]
        return answers

    def _build_results[Result: Analysis](self, kind: type[Result], as_text: bool) -> list[Result]:
        batch_result, (words, corpus) = self._result, self.lines
        with _disable_gc():
            trees = build_scored_trees(batch_result.trees, self._build_trees(None if as_text else Tree))
            bounds = pairwise(batch_result.trees.compute_item_offsets(len(words)).tolist())
            rows = zip(words, _replace_nan(batch_result.log_probs), bounds, strict=True)
            results = [
                kind(line_id, tokens, log_prob=log_prob, trees=trees[first:last])
                for line_id, (tokens, log_prob, (first, last)) in enumerate(rows, self._options.first_id)
            ]
            if self._options.spans is not None:
                span_lists = batch_result.spans.to_lists(corpus.lengths, self._labels.names)
                for result, spans in zip(results, span_lists, strict=True):
                    result.spans = spans
        for index, token in corpus.iterate_unseen_tokens(words):
            results[index].unknown.append(token)
        for index, (status, reason) in self.explain_failures().items():
            log_prob = None if status == "too_long" else -np.inf
            results[index] = kind(results[index].id, words[index], status, reason, results[index].unknown, log_prob)
        return results
