"""A summary of each symbol of a grammar: its most probable rules and words, and an example of its phrases."""

from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar, Rule
from pcfgspn.grammar.lexicon.classes import is_class

BRANCHING = "branching"
"""The name in an induced grammar's `extras` of the branching direction of its initial trees."""
MAX_EXAMPLE_LENGTH = 20
UNKNOWN_COST = 100.0  # In nats. A class of unknown words is an example only if there is no known word.

Phrase = tuple[str, ...]


class Profile(NamedTuple):
    """Rules and words are in descending weight. An example that is truncated ends in "..."."""

    symbol: str
    rules: list[Rule]  # All but those of a single word
    rule_examples: list[Phrase | None]  # A phrase of each. None if it derives nothing
    words: list[tuple[str, float]]
    example: Phrase | None  # That of the most probable rule or word that has one


def profiles(grammar: Grammar, top: int) -> list[Profile]:
    """For each symbol that has rules, the start symbol first, with up to `top` rules and `top` words."""
    if top < 1:
        raise InputError(f"`top` must be at least 1, got {top}")
    examples = _Examples(grammar)
    is_lexical = np.diff(grammar.offsets) == 1
    is_lexical[is_lexical] = grammar.children[grammar.offsets[:-1][is_lexical]] < 0
    ranked = np.lexsort((-grammar.weights, grammar.parents))
    ranked = ranked[grammar.weights[ranked] > 0]
    bounds = np.searchsorted(grammar.parents[ranked], np.arange(len(grammar.symbols) + 1))

    results = []
    for symbol in sorted(np.flatnonzero(np.diff(bounds)).tolist(), key=lambda symbol: symbol != grammar.start):
        symbol_rules = ranked[bounds[symbol] : bounds[symbol + 1]]
        phrasal = symbol_rules[~is_lexical[symbol_rules]][:top].tolist()
        lexical = map(grammar.get_rule, symbol_rules[is_lexical[symbol_rules]][:top].tolist())
        results.append(
            Profile(
                symbol=grammar.symbols[symbol],
                rules=list(map(grammar.get_rule, phrasal)),
                rule_examples=list(map(examples.get_rule_example, phrasal)),
                words=[(str(rule.children[0]), rule.weight) for rule in lexical],
                example=examples.find_first_example(symbol_rules),
            )
        )
    return results


class _Examples:
    """For each symbol, the phrase that deviates least from the most probable rule at every step (Bellman-Ford).

    The most probable derivation is a poor example: it is the shortest, however rare its rules are.
    """

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._phrases: dict[int, Phrase] = {}
        rule_indices = np.repeat(np.arange(len(grammar)), np.diff(grammar.offsets))
        word_costs = UNKNOWN_COST * np.array(list(map(is_class, grammar.words)), bool)
        largest = np.full(len(grammar.symbols), np.finfo(float).tiny)
        np.maximum.at(largest, grammar.parents, grammar.weights)
        with np.errstate(divide="ignore"):
            local_costs = np.log(largest)[grammar.parents] - np.log(grammar.weights)

        # The words' costs are appended in reverse, so that a child's negative id indexes them.
        symbol_count = len(grammar.symbols)
        costs = np.append(np.full(symbol_count, np.inf), word_costs[::-1])
        while True:
            self._rule_costs = local_costs + np.bincount(rule_indices, costs[grammar.children], len(grammar))
            better = np.flatnonzero(self._rule_costs < costs[grammar.parents] - 1e-9)
            if not len(better):
                break
            better = better[np.argsort(self._rule_costs[better], kind="stable")]
            symbols, first_indices = np.unique(grammar.parents[better], return_index=True)
            costs[symbols] = self._rule_costs[better[first_indices]]
            self._phrases |= dict(
                zip(symbols.tolist(), map(self._compute_yield, better[first_indices].tolist()), strict=True)
            )

    def _compute_yield(self, rule: int) -> Phrase:
        grammar = self._grammar
        words: list[str] = []
        for child in grammar.children[grammar.offsets[rule] : grammar.offsets[rule + 1]].tolist():
            words += self._phrases[child] if child >= 0 else [grammar.words[~child]]
        return (*words[:MAX_EXAMPLE_LENGTH], "...") if len(words) > MAX_EXAMPLE_LENGTH else tuple(words)

    def get_rule_example(self, rule: int) -> Phrase | None:
        return self._compute_yield(rule) if self._rule_costs[rule] < np.inf else None

    def find_first_example(self, rules: np.ndarray) -> Phrase | None:
        """The yield of the first rule that derives a phrase of known words, or else any phrase."""
        usable = rules[self._rule_costs[rules] < np.inf].tolist()
        known = (phrase for phrase in map(self._compute_yield, usable) if not any(map(is_class, phrase)))
        return next(known, self._compute_yield(usable[0]) if usable else None)
