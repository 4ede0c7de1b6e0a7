"""Chomsky normal form, in any semiring: binary and lexical rules, a closure, and the empty string.

Only binary and lexical rules remain. Unary rules, and binary ones with a child that
derives nothing, become the edges of a linear closure.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from pcfgspn.errors import InputError, format_names
from pcfgspn.grammar.binarize import NONE, BinaryRules, binarize
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.reachability import find_reachable
from pcfgspn.graph.closure import Closure, DivergenceError
from pcfgspn.graph.fixed_point import System
from pcfgspn.graph.semirings import REAL, Semiring, log


class NormalForm:
    """The rules of `grammar` that some tree can use. `binarized` may come from a grammar with the same rules."""

    def __init__(self, grammar: Grammar, binarized: BinaryRules | None = None) -> None:
        self.grammar = grammar
        self.binarized = rules = binarize(grammar) if binarized is None else binarized
        rules = rules.select_rules(rules.map_weights(grammar.weights) > 0)
        system = _build_derivation_system(rules)
        productive = np.append(system.support, True)
        self.rules = rules = rules.select_rules(productive[system.lefts] & productive[system.rights])
        self.weights = rules.map_weights(grammar.weights)
        self.size = rules.size

        # Derivations of the empty string use no lexical rule, which are last, so terms are numbered as rules.
        self._empty_rules = empty = slice(rules.lexical.start if rules.empty.stop else 0)
        self._empty_system = System(rules.size, rules.parents[empty], rules.lefts[empty], rules.rights[empty])
        self.nullable = self._empty_system.support

        unary, binary = (np.arange(group.start, group.stop) for group in (rules.unary, rules.binary))
        no_right, no_left = (binary[self.nullable[side[binary]]] for side in (rules.rights, rules.lefts))
        # Closure edge e is rule `edge_rules[e]` from `edge_sources[e]`, with `edge_siblings[e]` empty.
        self.edge_rules = np.concatenate([unary, no_right, no_left])
        self.edge_sources = np.concatenate([rules.lefts[unary], rules.lefts[no_right], rules.rights[no_left]])
        self.edge_siblings = np.concatenate([rules.rights[unary], rules.rights[no_right], rules.lefts[no_left]])
        if len(self.edge_rules) > len(unary):
            # A symbol that only ever derives nothing is the source of no edge.
            keep_mask = self.nonempty[self.edge_sources]
            self.edge_rules, self.edge_sources = self.edge_rules[keep_mask], self.edge_sources[keep_mask]
            self.edge_siblings = self.edge_siblings[keep_mask]

    @cached_property
    def nonempty(self) -> np.ndarray:
        """Which labels can derive a word."""
        rules, phrasal = self.rules, slice(self.rules.unary.start, self.rules.binary.stop)
        children = np.append(rules.lefts[phrasal], rules.rights[rules.binary])
        parents = np.append(rules.parents[phrasal], rules.parents[rules.binary])
        return find_reachable(self.size, rules.parents[rules.lexical], children, parents)

    def find_closure_ancestors(self, labels: np.ndarray) -> np.ndarray:
        """Which labels the closure derives from `labels`."""
        return find_reachable(self.size, labels, self.edge_sources, self.rules.parents[self.edge_rules])

    @contextmanager
    def translate_divergence_error(self, description: str) -> Iterator[None]:
        """Turns a divergent sum into an error that names the user's symbols."""
        try:
            yield
        except DivergenceError as error:
            names = [self.grammar.symbols[label] for label in error.labels if label < len(self.grammar.symbols)]
            raise InputError(
                f"{description} {format_names(names)} diverges: its weights sum to infinity. "
                "Lower them, or use --weights normalize"
            ) from None

    @cached_property
    def log_weights(self) -> np.ndarray:
        return log(self.weights)

    @cached_property
    def derivations(self) -> System:
        """The equations for each label's total weight. Terms are numbered as rules.

        A label that the start symbol cannot reach is made to depend on itself, so its weight is 0 and cannot diverge.
        """
        system = _build_derivation_system(self.rules)
        useful = find_reachable(self.size, self.grammar.start, *system.list_dependencies())[system.targets]
        return replace(system, lefts=np.where(useful, system.lefts, system.targets))

    @cached_property
    def log_totals(self) -> np.ndarray:
        """The log of the weight of all finite trees of each label."""
        with self.translate_divergence_error("the total weight of"):
            return self.derivations.solve_log_sums(self.log_weights)

    @cached_property
    def log_empty(self) -> np.ndarray:
        """The log of the weight with which each label derives the empty string."""
        with self.translate_divergence_error("the cycle of empty rules through"):
            return self._empty_system.solve_log_sums(log(self.weights[self._empty_rules]))

    @cached_property
    def _empty_probabilities(self) -> np.ndarray:
        return self._empty_system.compute_probabilities(log(self.weights[self._empty_rules]), self.log_empty)

    def compute_empty_expectations(self, values: np.ndarray) -> np.ndarray:
        """For each label, the mean sum of the rules' `values` in its derivations of the empty string."""
        return self._empty_system.compute_expected_totals(self._empty_probabilities, values[self._empty_rules])

    def compute_empty_values(self, semiring: Semiring, counting: bool = False) -> np.ndarray:
        """Each label's value for the empty string. When `counting`, all rules weigh 1."""
        if counting:
            return self._empty_system.count_derivations(semiring)
        if semiring.idempotent:
            return self._empty_system.solve_max(log(self.weights[self._empty_rules]))
        return semiring.from_logs(self.log_empty)

    def build_closure(
        self, semiring: Semiring, weights: np.ndarray, empty: np.ndarray, may_diverge: bool = False
    ) -> Closure:
        """The closure, given the rules' weights and the labels' empty values as entries of `semiring`."""
        edge_weights = semiring.times(weights[self.edge_rules], np.append(empty, semiring.one)[self.edge_siblings])
        parents = self.rules.parents[self.edge_rules]
        return Closure(semiring, self.size, parents, self.edge_sources, edge_weights, may_diverge)

    @cached_property
    def real_closure(self) -> Closure:
        """The closure in the real semiring. Raises InputError for a divergent cycle."""
        closure = self.build_closure(REAL, self.weights, self.compute_empty_values(REAL))
        with self.translate_divergence_error("the cycle of unary rules through"):
            _ = closure.steps
        return closure

    def compute_user_counts(
        self, counts: np.ndarray, edge_counts: np.ndarray | None = None, empty_starts: float = 0
    ) -> np.ndarray:
        """Counts of the user's rules, from those of these rules, of the closure's edges, and of empty sentences."""
        if edge_counts is not None:
            counts = counts + np.bincount(self.edge_rules, edge_counts, len(counts))
            starts = np.bincount(self.edge_siblings + 1, edge_counts, self.size + 1)[1:].astype(float)
            starts[self.grammar.start] += empty_starts
            if starts.any():
                counts[self._empty_rules] += self._empty_system.compute_expected_counts(
                    self._empty_probabilities, starts
                )
        totals = np.zeros(len(self.grammar) + 1)
        totals[self.rules.origins] = counts
        return totals[:NONE]


def _build_derivation_system(rules: BinaryRules) -> System:
    lefts = rules.lefts.copy()
    lefts[rules.lexical] = NONE
    return System(rules.size, rules.parents, lefts, rules.rights)
