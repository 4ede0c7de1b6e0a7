"""A grammar with all that is derived from it, and the only choice among tree distributions."""

import sys
import threading
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.lexicon.classes import is_class
from pcfgspn.graph.native.arena import Arena
from pcfgspn.latent.storage import has_subsymbols, is_latent
from pcfgspn.parsing.distributions.base import TreeDistribution
from pcfgspn.parsing.distributions.chart import ChartDistribution
from pcfgspn.parsing.input.encoding import Encoded, Lines
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.input.tagging import get_tagging_weights
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.prefix.entropy import Entropies
from pcfgspn.parsing.prefix.open_nodes import OpenNodeWeights
from pcfgspn.parsing.prefix.predictions import PrefixWeights
from pcfgspn.parsing.prefix.words import Emissions
from pcfgspn.parsing.vocabulary import Vocabulary
from pcfgspn.parsing.weights import ANY_WORD, Weights
from pcfgspn.scorer.interface import ScorerSource
lazy from pcfgspn.parsing.distributions.forest import ForestDistribution
lazy from pcfgspn.parsing.distributions.forest_tables import ForestTables
lazy from pcfgspn.parsing.distributions.partial.rules import SubtreeRules
lazy from pcfgspn.parsing.distributions.partial.spine import build_spine_weights
lazy from pcfgspn.parsing.distributions.prefix import PrefixDistribution
lazy from pcfgspn.parsing.distributions.rescored import RescoredDistribution, score_in_groups
lazy from pcfgspn.parsing.distributions.unary_order import OrderedChains


class _LockedProperty[Value](cached_property[Value]):
    """A cached property of a `Model` that only one thread computes."""

    def __get__(self, model: Any, owner: Any = None) -> Any:
        if model is None:
            return self
        with model._lock:
            return super().__get__(model, owner)


class Model:
    """A grammar's `weights` and its `scorer`. Derived tables are built on first use, and are not pickled."""

    def __init__(self, weights: Weights, scorer: ScorerSource | None = None) -> None:
        self.weights = weights
        self.scorer = scorer
        self._lock = threading.RLock()

    @classmethod
    def from_grammar(cls, grammar: Grammar, dtype: str = "float64", scorer: ScorerSource | None = None) -> Model:
        return cls(Weights(grammar, dtype, grouped=has_subsymbols(grammar)), scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.weights, self.scorer)

    def build_distribution(
        self, batch: Batch, options: DecodeOptions, arena: Arena | None = None, max_memory: int = sys.maxsize
    ) -> TreeDistribution:
        """The distribution over the trees of `batch`, which comes from a group of `group_sentences`."""
        if batch.open_ended:
            return PrefixDistribution(self, batch, arena)
        uses_forests, uses_scorer = self._uses_forests(options), self._uses_scorer(options)
        if not uses_forests and not uses_scorer:
            return _build_chart(self.weights, arena, batch)

        # Probabilities of sentences always come from the grammar's unmodified chart.
        if not uses_forests:
            needs_base = options.needs_likelihood or not batch.words.size  # An empty sentence has no other result.
            base = _build_chart(self.weights, None, batch) if needs_base else None
            chains = self.ordered_chains
            return RescoredDistribution(batch, partial(_build_chart, chains.weights, arena), base, chains)
        base = _build_chart(self.weights, arena, batch) if options.needs_likelihood or ANY_WORD in batch.words else None
        build = partial(ForestDistribution, self._get_forest_tables(options), base, options, max_memory, arena)
        return RescoredDistribution(batch, build, base, None) if uses_scorer else build(batch)

    def group_sentences(
        self, lines: Lines, indices: np.ndarray, options: DecodeOptions
    ) -> Iterable[tuple[Encoded, np.ndarray]]:
        """Groups of `indices`, each with the sentences of `lines`. The scorer runs here, on a group at a time."""
        sentences = lines.corpus.sentences
        if self.scorer is None or not options.rescore:
            return [(sentences, indices)]
        scores_gaps = options.gap_words != 0 and not self._uses_forests(options) and ANY_WORD in sentences.tokens.words
        if not (options.tree_count or options.spans is not None or scores_gaps):
            return [(sentences, indices)]
        if len(lines.words) < len(lines.corpus):
            raise InputError("the grammar's scorer reads tokens, so `sentences` must be encoded by this parser")
        return score_in_groups(self.scorer, self.weights.labels, lines, indices, not self._uses_forests(options))

    def select_largest_chart(self, sentences: Encoded, options: DecodeOptions) -> tuple[Weights, bool]:
        """The weights of the largest chart that decoding `sentences` fills, and whether it needs a downward pass."""
        if not self._uses_forests(options):
            return self.weights, options.downward
        if options.needs_likelihood or ANY_WORD in sentences.tokens.words:
            return self.weights, options.gap_words != 0 or bool(sentences.open_ended.any())
        return self.get_tree_weights(options), True

    def get_tree_weights(self, options: DecodeOptions) -> Weights:
        """Weights with one derivation for each tree that can be decoded."""
        return self._get_forest_tables(options).coarse_weights if self._uses_forests(options) else self.weights

    @property
    def has_grammar_posteriors(self) -> bool:
        """Whether a tree's posterior is always its probability divided by the sentence's."""
        return self.scorer is None and not self.is_latent

    @property
    def reads_tokens(self) -> bool:
        """Whether decoding needs the tokens' text as well as their ids."""
        return self.scorer is not None

    def validate_countable(self) -> None:
        if self.is_latent:
            raise InputError("a latent grammar derives each tree in many ways, so its trees cannot be counted")

    def _uses_forests(self, options: DecodeOptions) -> bool:
        return options.decode != "viterbi" and self.is_latent

    def _uses_scorer(self, options: DecodeOptions) -> bool:
        return options.rescore and self.scorer is not None

    def _get_forest_tables(self, options: DecodeOptions) -> ForestTables:
        return self.scored_forest_tables if self._uses_scorer(options) else self.forest_tables

    @_LockedProperty
    def is_latent(self) -> bool:
        return is_latent(self.weights.grammar)

    @_LockedProperty
    def tagging_model(self) -> Model | None:
        """The model for tagged sentences, if they need other weights."""
        weights = get_tagging_weights(self.weights)
        return None if weights is self.weights else Model(weights, self.scorer)

    @_LockedProperty
    def generation_model(self) -> Model | None:
        """For an estimated grammar, the model in which each tag's words take the probability of its word classes."""
        grammar = self.weights.grammar
        if not grammar.lexicon.is_estimated:
            return None
        word_ids = ~grammar.children.take(grammar.offsets[:-1], mode="clip")
        is_lexical = (word_ids >= 0) & (np.diff(grammar.offsets) == 1)
        is_word = is_lexical & ~np.array(list(map(is_class, grammar.words)))[np.maximum(word_ids, 0)]
        totals, word_totals = (np.bincount(grammar.parents, grammar.weights * mask) for mask in (is_lexical, is_word))
        scales = np.divide(totals, word_totals, out=np.ones_like(totals), where=word_totals > 0)[grammar.parents]
        rescaled = grammar.with_weights(grammar.weights * np.where(is_word, scales, 1))
        # A tag with no word in the vocabulary keeps its classes.
        return Model.from_grammar(rescaled.select_rules(is_word | ~is_lexical | (word_totals[grammar.parents] == 0)))

    @_LockedProperty
    def forest_tables(self) -> ForestTables:
        return ForestTables(self.weights)

    @_LockedProperty
    def scored_forest_tables(self) -> ForestTables:
        return ForestTables(self.weights, scored=True)

    @_LockedProperty
    def ordered_chains(self) -> OrderedChains:
        return OrderedChains(self.weights)

    @_LockedProperty
    def prefix_weights(self) -> PrefixWeights:
        return PrefixWeights(self.weights)

    @_LockedProperty
    def open_node_weights(self) -> OpenNodeWeights:
        return OpenNodeWeights(self.prefix_weights)

    @_LockedProperty
    def spine_weights(self) -> Weights:
        return build_spine_weights(self.weights)

    @_LockedProperty
    def subtree_rules(self) -> SubtreeRules:
        return SubtreeRules(self.weights)

    @_LockedProperty
    def entropies(self) -> Entropies:
        return Entropies(self.weights, shapes_only=has_subsymbols(self.weights.grammar))

    @_LockedProperty
    def emissions(self) -> Emissions:
        return Emissions(self.weights)

    @_LockedProperty
    def nltk_grammar(self) -> Any:
        return self.weights.grammar.to_nltk()

    @_LockedProperty
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.weights.grammar.words)


def _build_chart(weights: Weights, arena: Arena | None, batch: Batch) -> ChartDistribution:
    return ChartDistribution(weights, build_evidence(weights, batch), arena)
