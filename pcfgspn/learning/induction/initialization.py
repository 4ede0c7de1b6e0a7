"""The initial grammar for induction: every binary rule, over the vocabulary of the corpus.

Training finds a local optimum, so the initialisation has two inductive biases. Preterminals start as distributional
word classes. And the first updates use span weights, the guide, from chained chunks and, for a strict text, from an
ensemble of small grammars. docs/induction.md measures their effect.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pcfgspn.corpus.examples import Examples
from pcfgspn.errors import InputError, logger
from pcfgspn.execution.blas import limit_blas_threads
from pcfgspn.execution.memory import format_bytes, get_machine_memory
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.profiles import BRANCHING
from pcfgspn.learning.induction.chains import ChainGuide
from pcfgspn.learning.induction.direction import compute_right_branching_margin, select_direction
from pcfgspn.learning.induction.ensemble import compute_ensemble_posteriors
from pcfgspn.learning.induction.random_rules import sample_binary_rules
from pcfgspn.learning.induction.sample import CorpusSample
from pcfgspn.learning.induction.strictness import Strictness
from pcfgspn.learning.induction.word_classes import cluster_words
from pcfgspn.learning.settings import TrainingSettings

BYTES_PER_RULE = 250  # The total for the grammar, the parser's tables, the counts and the update
OUT_OF_CLASS_WEIGHT = 0.1  # A word's total weight under the preterminals of other classes, relative to 1
ONE_WORD_SENTENCE_WEIGHT = 0.1  # Relative to 1 for longer sentences
MAX_GUIDED_SENTENCES = 7000  # Sentences
MAX_GUIDED_LENGTH = 40  # Tokens, unless most sentences have more
CHAIN_STRENGTH = 1.5  # The log weight of a span with chain probability 1
VOTE_STRENGTH = 4.5  # The log weight of a span with ensemble posterior 1, in a fully strict text


class GrammarInitializer:
    """`branching` is that of the settings, or is estimated from the text if that is `auto`."""

    def __init__(self, examples: Examples, settings: TrainingSettings) -> None:
        self._nonterminals = settings.nonterminals
        self._preterminals = settings.preterminals
        self._sample = CorpusSample(examples, settings.min_count, settings.vocabulary)
        self._check_memory()
        self.branching = self._choose_branching() if settings.branching == "auto" else settings.branching

    def _choose_branching(self) -> str:
        is_word = ~self._sample.punctuation_mask
        bits = compute_right_branching_margin([words[is_word[words]] for words in self._sample.sentences])
        direction = select_direction(bits)
        if direction == "none":
            reason = "sentences start and end alike"
        else:
            edge, other = ("first", "last") if direction == "right" else ("last", "first")
            reason = f"sentences' {edge} words stand out more than their {other}, by {abs(bits):.2f} bits"
        logger.info(f'Chose `branching="{direction}"`: {reason}.')
        return direction

    def sample_grammar(self, rng: np.random.Generator) -> Grammar:
        """With random rules, and a class of words for each preterminal."""
        n = self._nonterminals
        t = self._preterminals
        root = np.repeat([1 / n, ONE_WORD_SENTENCE_WEIGHT / t], [n, t])
        rules = sample_binary_rules(n, t, rng)
        emissions = self._sample_tag_probabilities(rng) * self._sample.frequencies
        grammar = Grammar.from_arrays(
            root / root.sum(), rules, emissions / emissions.sum(1, keepdims=True), self._sample.words
        )
        return replace(grammar, extras={BRANCHING: np.array(self.branching)})

    def compute_guide_weights(self, usable: np.ndarray, rng: np.random.Generator) -> dict[int, np.ndarray]:
        """The guide's span log weights for a sample of the `usable` sentences, by corpus index."""
        sample = self._sample
        lengths = np.array(list(map(len, sample.sentences)))
        indices = np.flatnonzero(usable[sample.sentence_indices] & (lengths > 2))  # Two words have only one bracketing.
        if self.branching == "none" or not len(indices):
            return {}
        indices = indices[lengths[indices] <= max(MAX_GUIDED_LENGTH, np.median(lengths[indices]))]
        chosen = rng.permutation(indices)[:MAX_GUIDED_SENTENCES].tolist()
        log_weights = [CHAIN_STRENGTH * self._chains.compute_span_probabilities(index) for index in chosen]
        if strength := VOTE_STRENGTH * self._strictness.degree:
            votes = compute_ensemble_posteriors(
                [self._strictness.classes[sample.sentences[index]] for index in chosen], rng
            )
            log_weights = [chained + strength * voted for chained, voted in zip(log_weights, votes, strict=True)]
        return dict(zip(sample.sentence_indices[chosen].tolist(), log_weights, strict=True))

    @cached_property
    def _chains(self) -> ChainGuide:
        return ChainGuide(self._sample, self.branching)

    @cached_property
    def _strictness(self) -> Strictness:
        strictness = Strictness.from_sample(self._sample)
        if strictness.degree:
            logger.info(
                f"Small grammars vote on the first trees, with {strictness.degree:.0%} of their full weight: "
                f"the text forbids {strictness.forbidden_fraction:.0%} of the neighbours that chance would give."
            )
        return strictness

    def _sample_tag_probabilities(self, rng: np.random.Generator) -> np.ndarray:
        """(T, V): p(preterminal | word)"""
        t = self._preterminals
        with limit_blas_threads():
            classes = cluster_words(self._sample.vectors, self._sample.frequencies, t, rng)
        tags = (np.arange(t)[:, None] == classes) + OUT_OF_CLASS_WEIGHT / t * rng.lognormal(size=(t, len(classes)))
        return tags / tags.sum(0)

    def _check_memory(self) -> None:
        n = self._nonterminals
        t = self._preterminals
        rules = n * (n + t) ** 2 + t * len(self._sample.words)
        memory_bytes = get_machine_memory()
        if rules * BYTES_PER_RULE > memory_bytes:
            raise InputError(
                f"a grammar of {rules:,} rules needs about {format_bytes(rules * BYTES_PER_RULE)} to train, "
                f"and the machine has {format_bytes(memory_bytes)}; "
                "lower `nonterminals`, `preterminals` or `vocabulary`"
            )
