"""A grammar as the weight tables of a chart, and the map from the tables' derivatives to its rule counts."""

from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np

from pcfgspn.grammar.binarize import BinaryRules
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.normal_form import NormalForm
from pcfgspn.graph.arithmetic import FLOAT32, Arithmetic
from pcfgspn.graph.closure import Closure
from pcfgspn.graph.semirings import LOG, REAL, Semiring
from pcfgspn.graph.vector.choices import Hyperedges
from pcfgspn.graph.vector.layers import Rows
from pcfgspn.graph.vector.marginals import Grouping
from pcfgspn.graph.vector.tables.choice import BilinearRules, bilinear_table, is_dense
from pcfgspn.parsing.chart_weights import ChartWeights, CountAccumulator
from pcfgspn.parsing.evidence import Leaves
from pcfgspn.parsing.labels import Labels
from pcfgspn.parsing.topology import RULES, UNARY, WORDS

NO_WORD, ANY_WORD = -1, -2
"""Special word ids: a token that the grammar cannot read, and a gap."""


class Weights(ChartWeights):
    """Pickled as the grammar, without the tables."""

    counting = False  # Whether every rule weighs 1

    def __init__(
        self, grammar: Grammar, dtype: str = "float64", binarized: BinaryRules | None = None, grouped: bool = False
    ) -> None:
        super().__init__(dtype)
        self.grammar = grammar
        self.grouped = grouped  # As in `BilinearRules`
        self._binarized = binarized
        self._hyperedges: dict[Semiring, Hyperedges] = {}
        self._unary_ancestors: dict[int, set[int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.grammar, self.dtype, None, self.grouped)

    def replace_weights(self, rule_weights: np.ndarray) -> Weights:
        """The same rules with other weights."""
        return Weights(self.grammar.with_weights(rule_weights), self.dtype, self.normal_form.binarized, self.grouped)

    @cached_property
    def normal_form(self) -> NormalForm:
        normal_form = NormalForm(self.grammar, self._binarized)
        _ = normal_form.real_closure  # Raises on a divergent cycle, for every query.
        return normal_form

    @property
    def size(self) -> int:
        return self.normal_form.size

    @property
    def start(self) -> int:
        return self.grammar.start

    @property
    def log_total(self) -> float:
        return self.normal_form.log_totals[self.start]

    def translate_divergence_error(self, subject: str) -> AbstractContextManager[None]:
        return self.normal_form.translate_divergence_error(subject)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.grammar)

    @cached_property
    def groups(self) -> np.ndarray:
        """(symbols,): the label that each symbol of the normal form has in trees, or `labels.hidden`."""
        return self.labels.get_symbol_labels(self.normal_form.size)

    @cached_property
    def tags(self) -> np.ndarray:
        """(symbols,): the label right above a word that this symbol gives."""
        return self.groups

    @cached_property
    def grouping(self) -> Grouping:
        # Each hidden symbol is a separate group, so that helpers close no cycles between labels.
        hidden = self.labels.hidden
        groups = np.where(self.groups == hidden, hidden + np.arange(self.normal_form.size), self.groups)
        return Grouping(groups.astype(np.int32), hidden, self.normal_form.real_closure)

    @cached_property
    def lexicon(self) -> Leaves:
        """A row for each word, then an empty one for NO_WORD, then one with all entries for ANY_WORD."""
        rules = self.normal_form.rules
        words = rules.lefts[rules.lexical]
        word_starts = np.searchsorted(words, np.arange(len(self.grammar.words) + 1))
        return Leaves(
            starts=np.append(word_starts, [0, len(words)]),
            labels=rules.parents[rules.lexical].astype(np.uint32),
            log_weights=self.normal_form.log_weights[rules.lexical],
            rules=np.arange(len(words), dtype=np.int32),
            words=words,
        )

    @cached_property
    def min_word_log_weights(self) -> np.ndarray:
        """(symbols,): the log weight of each symbol's least probable word, or infinity if it has none."""
        log_weights = np.full(self.size, np.inf)
        np.minimum.at(log_weights, self.lexicon.labels, self.lexicon.log_weights)
        return log_weights

    @cached_property
    def counting_weights(self) -> CountingWeights:
        return CountingWeights(self)

    def find_unary_ancestors(self, label: int) -> set[int]:
        """The labels that a unary chain can have above `label`, and `label` itself."""
        if label not in self._unary_ancestors:
            self._unary_ancestors[label] = set(
                self.groups[self.normal_form.find_closure_ancestors(self.groups == label)].tolist()
            )
        return self._unary_ancestors[label]

    def get_lexicon_rows(self, words: np.ndarray) -> np.ndarray:
        return np.where(words < 0, len(self.grammar.words) + ~words, words)

    def compute_rule_values(self, semiring: Semiring) -> np.ndarray:
        """The weights of the normal form's rules, as entries of the semiring."""
        return semiring.lift(self.normal_form.weights)

    def compute_empty_values(self, semiring: Semiring) -> np.ndarray:
        return self.normal_form.compute_empty_values(semiring, self.counting)

    def build_closure(self, semiring: Semiring) -> Closure:
        """The unary rules, and the binary ones with an empty child."""
        return self.normal_form.build_closure(
            semiring, self.compute_rule_values(semiring), self.compute_empty_values(semiring), self.counting
        )

    @cached_property
    def binary_rules(self) -> BilinearRules:
        normal_form, rules = self.normal_form, self.normal_form.rules
        parents, lefts, rights = rules.parents[rules.binary], rules.lefts[rules.binary], rules.rights[rules.binary]
        listed = BilinearRules(
            normal_form.size, parents, lefts, rights, normal_form.weights[rules.binary], grouped=self.grouped
        )
        if not is_dense(listed):
            return listed
        is_child = np.bincount(np.append(lefts, rights), minlength=normal_form.size) > 0
        is_parent = np.bincount(parents, minlength=normal_form.size) > 0
        over_phrases = np.flatnonzero(normal_form.find_closure_ancestors(is_parent) & is_child)
        over_words = np.flatnonzero(normal_form.find_closure_ancestors(rules.parents[rules.lexical]) & is_child)
        if not len(over_phrases) or not len(over_words):
            return listed
        return listed._replace(inner=over_phrases, outer=over_words)

    @property
    def is_dense(self) -> bool:
        return self.binary_rules.inner is not None

    def list_arithmetics(self, semiring: Semiring) -> tuple[Arithmetic, ...]:
        arithmetics = super().list_arithmetics(semiring)
        # A symbol's subsymbols differ by more than float32 can hold, so most passes in it would be redone.
        return arithmetics[1:] if arithmetics[0] == FLOAT32 and self.binary_rules.grouped else arithmetics

    def build_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        semiring, rules = arithmetic.semiring, self.normal_form.rules
        is_plain = semiring == REAL and type(self) is Weights
        closure = self.normal_form.real_closure if is_plain else self.build_closure(semiring)
        with (
            self.normal_form.translate_divergence_error("the cycle of unary rules through"),
            np.errstate(over="ignore"),
        ):
            values = self.compute_rule_values(semiring).astype(arithmetic.dtype, copy=False)
            return {
                WORDS: Rows(self.lexicon.starts, self.lexicon.labels, values[rules.lexical]),
                RULES: bilinear_table(semiring, self.binary_rules._replace(weights=values[rules.binary])),
                UNARY: closure.compile(arithmetic.dtype),
            }

    def get_hyperedges(self, semiring: Semiring) -> Hyperedges:
        """The rules as backtracking follows them: before closure, and with weights in logs."""
        if semiring not in self._hyperedges:
            normal_form, rules = self.normal_form, self.normal_form.rules
            symbols = np.arange(normal_form.size + 1)
            runs = (rules.empty, rules.unary, rules.binary)
            starts = np.array([run.start + np.searchsorted(rules.parents[run], symbols) for run in runs])
            children = np.column_stack([rules.lefts, rules.rights])
            self._hyperedges[semiring] = Hyperedges.from_arrays(
                starts, children, normal_form.log_weights, self.compute_empty_values(semiring)
            )
        return self._hyperedges[semiring]

    def compute_rule_counts(self, accumulator: CountAccumulator) -> np.ndarray:
        """The expected counts of the user's rules, aligned with `grammar.weights`."""
        normal_form = self.normal_form
        counts = np.zeros(len(normal_form.rules))
        closure_counts = np.zeros(len(normal_form.edge_rules))
        counts[normal_form.rules.lexical] = accumulator.lexical
        for arithmetic, arrays in accumulator.tables.items():
            counts[normal_form.rules.binary] += self.get_tables(arithmetic)[RULES].counts(arrays[RULES])
            closure_counts += arrays[UNARY]
        return normal_form.compute_user_counts(counts, closure_counts, accumulator.empty_sentences)


class DerivedWeights(Weights):
    """Other weights or more tables for the rules of `base`, whose normal form it shares."""

    def __init__(self, base: Weights) -> None:
        super().__init__(base.grammar, base.dtype)
        self.base = base
        self.normal_form = base.normal_form
        self.lexicon = base.lexicon
        self.binary_rules = base.binary_rules
        self.tags = base.tags


class CountingWeights(DerivedWeights):
    """Every rule weighs 1, so a sum over trees counts them."""

    counting = True

    def compute_rule_values(self, semiring: Semiring) -> np.ndarray:
        return np.full(len(self.normal_form.weights), semiring.one)

    def list_arithmetics(self, semiring: Semiring) -> tuple[Arithmetic, ...]:
        return tuple(arithmetic for arithmetic in super().list_arithmetics(semiring) if arithmetic != FLOAT32)

    @cached_property
    def magnitude_semiring(self) -> Semiring:
        """Only logs can hold an infinite count, but only reals have dense kernels."""
        if not self.is_dense or self.normal_form.nullable.any():
            return LOG
        return REAL if all(step.factor < np.inf for step in self.build_closure(LOG).steps) else LOG
