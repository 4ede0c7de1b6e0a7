"""A sentence's chart as a factor graph with exactly the grammar's distribution over trees.

Each span has a variable N, which is a label or nil. Each span of two or more words has a variable K, which is a split
or nil. States that no tree has are omitted, and so are factors that are 1 everywhere.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from pcfgspn.expression.loopy import Factor
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.expansion import split_cnf_rules
from pcfgspn.parsing.topology import get_chart_topology


class LazyFactor(NamedTuple):
    """A factor whose table is built only once it is known to fit in memory."""

    variables: tuple[int, ...]
    values: Callable[[], np.ndarray]


class FactorGraph(NamedTuple):
    """Variable v is the N of the chart's node v. Any K come after those."""

    sizes: list[int]
    factors: list[LazyFactor]

    @property
    def entries(self) -> int:
        return sum(prod(self.sizes[variable] for variable in factor.variables) for factor in self.factors)

    def build_tables(self) -> list[Factor]:
        return [Factor(variables, values()) for variables, values in self.factors]


class ChartFactors:
    """For a grammar in Chomsky normal form. `possible` (nodes, symbols) says which labels some tree has.

    An N's states are its possible labels in order, and then nil if some tree lacks the span.
    """

    def __init__(self, cnf: Grammar, words: Sequence[int], possible: np.ndarray) -> None:
        self.chart = chart = get_chart_topology(len(words))
        self.possible, self._words = possible, words
        self._binary, self._lexical = split_cnf_rules(cnf)
        self.labels = [np.flatnonzero(row) for row in possible]
        self.used = possible.sum(1) > 0
        spans = np.flatnonzero(self.used)
        starts, ends = chart.starts[spans, None], chart.ends[spans, None]
        self._crossing = spans[np.argwhere((starts < starts.T) & (ends > starts.T) & (ends < ends.T))]
        self.optional = ~self.used  # A binary tree lacks a span exactly if it has a crossing span.
        self.optional[self._crossing] = True
        self.sizes: list[int] = (possible.sum(1) + self.optional).tolist()
        self._splits = {
            node: [(left, right) for left, right in chart.wiring.list_pairs(node) if self.used[left] & self.used[right]]
            for node in spans[spans >= chart.length].tolist()
        }

    def build_with_splits(self) -> FactorGraph:
        """The graph with only local factors. Pruning has already fixed the root's label to the start symbol."""
        sizes, factors = list(self.sizes), self._list_word_factors()
        for node, all_pairs in self._splits.items():
            pairs = [pair for pair in all_pairs if len(self._find_rules(node, *pair))]
            split, states = len(sizes), len(pairs) + int(self.optional[node])
            sizes.append(states)
            if self.optional[node]:
                factors.append(LazyFactor((node, split), partial(_build_both_nil_table, sizes[node], states)))
            for k, pair in enumerate(pairs):
                factors.append(
                    LazyFactor((split, node, *pair), partial(self._build_split_table, states, k, node, *pair))
                )
        for a, b in self._crossing.tolist():
            factors.append(LazyFactor((a, b), partial(_build_either_nil_table, sizes[a], sizes[b])))
        return FactorGraph(sizes, factors)

    def build_without_splits(self) -> FactorGraph:
        """The graph for the CKYTree factor: a rule's factor is 1 unless all its three spans are non-nil."""
        rules = [
            LazyFactor((node, *pair), partial(self._build_rule_table, 1.0, node, *pair))
            for node, pairs in self._splits.items()
            for pair in pairs
        ]
        return FactorGraph(self.sizes, self._list_word_factors() + rules)

    def compute_posteriors(self, beliefs: np.ndarray) -> np.ndarray:
        """(nodes, symbols), from the concatenated beliefs of all variables."""
        is_label = np.ones(sum(self.sizes), bool)
        is_label[(np.cumsum(self.sizes) - 1)[self.optional]] = False
        posteriors = np.zeros(self.possible.shape)
        posteriors[self.possible] = beliefs[: len(is_label)][is_label]
        return posteriors

    def _list_word_factors(self) -> list[LazyFactor]:
        return [LazyFactor((node,), partial(self._build_word_table, node)) for node in range(self.chart.length)]

    def _build_word_table(self, node: int) -> np.ndarray:
        parents, words, weights = self._lexical
        is_word = words == self._words[node]
        return np.bincount(parents[is_word], weights[is_word], self.possible.shape[1])[self.labels[node]]

    def _find_rules(self, node: int, left: int, right: int) -> np.ndarray:
        binary, possible = self._binary, self.possible
        rules = np.flatnonzero(possible[node][binary.parents])
        return rules[possible[left][binary.lefts[rules]] & possible[right][binary.rights[rules]]]

    def _build_rule_table(self, with_nil: float, *spans: int) -> np.ndarray:
        """The weight of each rule over a span and its two children."""
        table, rules = np.full([self.sizes[span] for span in spans], with_nil), self._find_rules(*spans)
        table[tuple(slice(len(self.labels[span])) for span in spans)] = 0
        sides = zip(spans, self._binary[:3], strict=True)
        indices = tuple(np.searchsorted(self.labels[span], labels[rules]) for span, labels in sides)
        table[indices] = self._binary.weights[rules]
        return table

    def _build_split_table(self, states: int, k: int, *spans: int) -> np.ndarray:
        rules = self._build_rule_table(0.0, *spans)
        table = np.ones((states, *rules.shape))
        table[k] = rules
        return table


def _build_both_nil_table(rows: int, columns: int) -> np.ndarray:
    return np.equal.outer(np.arange(rows) == rows - 1, np.arange(columns) == columns - 1).astype(float)


def _build_either_nil_table(rows: int, columns: int) -> np.ndarray:
    return np.logical_or.outer(np.arange(rows) == rows - 1, np.arange(columns) == columns - 1).astype(float)
