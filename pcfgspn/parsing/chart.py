"""One sentence's chart: its values by label and span, and its trees."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.parsing.chart_values import ChartValues
from pcfgspn.parsing.decode.analysis import ScoredTree, build_scored_trees
from pcfgspn.parsing.decode.failures import explain_no_parse
from pcfgspn.parsing.decode.likelihood import ExpectedCounts, compute_expected_counts
from pcfgspn.parsing.distributions.base import TreeDistribution
from pcfgspn.parsing.distributions.concatenated import ConcatenatedDistribution
from pcfgspn.parsing.input.encoding import Lines
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.trees.batch import TreeBatch
from pcfgspn.trees.spans import Span, SpanMarginals, to_exclusive_bound
from pcfgspn.trees.tree import Tree
lazy from pcfgspn.parsing.page.html import render_fragment


class Chart:
    """Spans are 0-based and half-open. Each pass runs when a value first needs it.

    Posteriors and trees are those of the grammar times its scorer, if it has one. Other values are the grammar's.
    Raw text of several sentences has one chart for each, and only the root spans more than one.
    """

    def __init__(self, scheduler: Scheduler, line: Lines, exact: bool = False) -> None:
        self.tokens = list(line.words[0])
        self._scheduler = scheduler
        self._line = line
        self._exact = exact
        self._model = scheduler.adapt_to_corpus(line.corpus).model
        self._labels = self._model.weights.labels

    @cached_property
    def _values(self) -> ChartValues:
        return ChartValues(self._model.weights, self._line.corpus)

    @cached_property
    def _distribution(self) -> TreeDistribution:
        model, corpus, options = self._model, self._line.corpus, DecodeOptions(exact=self._exact)
        parts = {}
        for sentences, indices in model.group_sentences(self._line, np.arange(len(corpus.sentences)), options):
            for index in indices.tolist():
                batch = sentences.build_batch(np.array([index]))
                parts[index] = model.build_distribution(batch, options, max_memory=self._scheduler.max_memory)
        return ConcatenatedDistribution([parts[index] for index in sorted(parts)], corpus, self._labels)

    def _raise_limit_failure(self) -> None:
        if reason := self._distribution.failures.get(0):
            raise InputError(reason)

    @cached_property
    def _marginals(self) -> SpanMarginals:
        marginals = self._distribution.compute_span_marginals()
        self._raise_limit_failure()
        return marginals

    @property
    def log_prob(self) -> float:
        """The natural log of the sentence's probability."""
        return self._values.log_prob

    @property
    def prob(self) -> float:
        return _exponentiate(self.log_prob)

    @property
    def status(self) -> str:
        if self.log_prob > -math.inf:
            return "ok"
        return explain_no_parse(self._model, self._line.corpus, 0, self.tokens).status

    def _encode_span(self, label: Any, start: int, end: int) -> tuple[int, int, int]:
        label_id = self._labels.get_id(label)
        if not 0 <= start < end <= len(self.tokens):
            raise InputError(f"a sentence of {len(self.tokens)} tokens has no span from {start} to {end}")
        return label_id, start, end

    def log_values(self, spans: Sequence[tuple[Any, int, int]], outside: bool = False) -> np.ndarray:
        """The log inside or outside value of each `(label, start, end)` in `spans`."""
        encoded = [self._encode_span(*span) for span in spans]
        return self._values.compute_log_values(encoded, outside)

    def log_inside(self, label: str, start: int, end: int) -> float:
        return float(self.log_values([(label, start, end)])[0])

    def log_outside(self, label: str, start: int, end: int) -> float:
        return float(self.log_values([(label, start, end)], outside=True)[0])

    def inside(self, label: str, start: int, end: int) -> float:
        """The probability that `label` derives exactly the tokens from `start` to `end`."""
        return _exponentiate(self.log_inside(label, start, end))

    def outside(self, label: str, start: int, end: int) -> float:
        """The probability of deriving the tokens before `start`, then `label`, then the tokens from `end`."""
        return _exponentiate(self.log_outside(label, start, end))

    def posterior(self, label: str, start: int, end: int) -> float:
        """The probability that the sentence's tree has this constituent."""
        span = self._encode_span(label, start, end)
        return self._marginals.get_posterior(*span)

    def spans(self, min_posterior: float = 0.0) -> list[Span]:
        """Every possible constituent whose posterior is at least `min_posterior`."""
        selected = self._marginals.take(self._marginals.posteriors > to_exclusive_bound(min_posterior))
        return selected.to_lists(self._line.corpus.lengths, self._labels.names)[0]

    def iterate_tree_batches(self) -> Iterator[TreeBatch]:
        """As `trees`, with each tree as a batch of one."""
        trees = self._distribution.iterate_trees(0)
        first = list(islice(trees, 1))
        self._raise_limit_failure()
        yield from first
        yield from trees

    def trees(self) -> Iterator[ScoredTree]:
        """All trees, best first, lazily. With a unary cycle there are infinitely many."""
        for batch in self.iterate_tree_batches():
            yield from build_scored_trees(batch, list(batch.build_trees(self._labels.names, [self.tokens], Tree)))

    def expected_counts(self) -> ExpectedCounts:
        return compute_expected_counts(self._scheduler, self._line.corpus)

    def _repr_html_(self) -> str:
        return render_fragment(self._scheduler, self._line, self._exact)

    def __repr__(self) -> str:
        return f"<Chart of {len(self.tokens)} tokens, log_prob {self.log_prob:.6g}>"


def _exponentiate(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(value))
