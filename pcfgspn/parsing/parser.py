"""The parser, with NLTK's `ParserI` interface."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import nltk
from nltk.parse.api import ParserI

from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode.analysis import Decoded
from pcfgspn.parsing.decode.failures import warn_of_limit_failures
from pcfgspn.parsing.input.reading import Brackets, Constituents, EvidenceArguments, Sentence, SpanWeights
from pcfgspn.parsing.labels import Labels
from pcfgspn.parsing.options import DEFAULT_PENALTY, DecodeOptions
from pcfgspn.trees.batch import TreeBatch
from pcfgspn.trees.nltk_trees import NltkProbabilisticTree, NltkTree


def _build_probabilistic_tree(batch: TreeBatch, labels: Labels, tokens: list[str]) -> nltk.ProbabilisticTree:
    log_probs = iter(batch.compute_subtree_log_probs(labels.hidden))

    def build_node(label: str, children: list[Any]) -> nltk.ProbabilisticTree:
        return NltkProbabilisticTree(label, children, logprob=next(log_probs) / math.log(2))  # NLTK's are in bits.

    return next(batch.build_trees(labels.names, [tokens], build_node))


class Parser(CoreParser, ParserI):
    __doc__ = CoreParser.__doc__

    def grammar(self) -> nltk.PCFG:
        """The grammar in NLTK's form, as `ParserI` requires. `source_grammar` is the `Grammar` itself."""
        return self.scheduler.model.nltk_grammar

    def parse(
        self,
        tokens: Sentence,
        *,
        brackets: Brackets | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: SpanWeights | None = None,
    ) -> Iterator[nltk.ProbabilisticTree]:
        """All trees of one sentence, best first, lazily."""
        chart = self.chart(tokens, brackets=brackets, given=given, without=without, span_weights=span_weights)
        return (
            _build_probabilistic_tree(batch, self.scheduler.weights.labels, chart.tokens)
            for batch in chart.iterate_tree_batches()
        )

    def best(
        self,
        sentences: Iterable[Sentence],
        *,
        decode: str = "best",
        penalty: float = DEFAULT_PENALTY,
        brackets: Iterable[Brackets] | None = None,
        given: Constituents = (),
        without: Constituents = (),
        span_weights: Iterable[SpanWeights | None] | None = None,
    ) -> list[nltk.Tree | None]:
        """Each sentence's most probable tree, or None. `decode` and `penalty` are as in `analyse`."""
        options = DecodeOptions(decode=decode, penalty=penalty, log_prob=False, exact=self.exact)
        lines = self._encode_lines(sentences, EvidenceArguments(brackets, given, without, span_weights))
        decoded = Decoded(self.scheduler, lines, options)
        warn_of_limit_failures(decoded.limit_failures)
        return decoded.build_best_trees(NltkTree)
