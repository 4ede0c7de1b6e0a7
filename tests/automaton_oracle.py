"""A slow reference solver for patterns and prefixes, which shares no code with the engine.

It intersects the original rules with a finite automaton (Bar-Hillel, Perles and Shamir 1961): each symbol is a matrix
over states, iterated to a fixed point. It uses no normal form, left corner or closure.
"""

import math
from itertools import combinations

import numpy as np

from pcfgspn.grammar.grammar import Word


class NotConvergedError(Exception):
    """The grammar is so near the critical point that fixed-point iteration does not converge."""


def list_words(rules):
    return sorted({str(child) for rule in rules for child in rule.children if isinstance(child, Word)})


def _solve(rules, pattern, without=(), span_weights=None):
    """The sums p of w, and r of w log w, over the derivations that match. Matrices are [[p, r], [0, p]]."""
    is_open = pattern[-1:] == ["<*>"]
    length = len(pattern) - is_open
    states = length + 2  # The last state accepts any words after the pattern.
    arcs = {}
    for word in list_words(rules):
        arc = np.zeros((states, states))
        for i, position in enumerate(pattern[:length]):
            arc[i, i + 1] = position.get(word, 0) if isinstance(position, dict) else position in (word, "<?>")
        arc[length:, -1] = is_open
        arcs[word] = np.kron(np.eye(2), arc)
    weights = [np.kron([[w, w * math.log(w)], [0, w]], np.eye(states)) for *_, w in rules]
    values = {rule.parent: np.zeros((2 * states, 2 * states)) for rule in rules}
    for _ in range(1500):
        before, values = values, dict.fromkeys(values, 0j if span_weights else 0)
        for rule, product in zip(rules, weights, strict=True):
            for child in rule.children:
                product = product @ (arcs[child] if isinstance(child, Word) else before[child])
            values[rule.parent] = values[rule.parent] + product
        for label, start, end in without:
            values[label][start::states, end::states] = 0
        for (label, start, end), weight in (span_weights or {}).items():
            values[label][start::states, end::states] *= weight
        if all((abs(values[key] - before[key]) <= 1e-15 * abs(values[key])).all() for key in values):
            row = values[rules[0].parent][0].reshape(2, states)
            return row[:, length:].sum(axis=1)
    raise NotConvergedError


def compute_mass(rules, pattern, given=(), without=()):
    """Required constituents come from forbidden ones, by inclusion and exclusion."""
    subsets = (subset for size in range(len(given) + 1) for subset in combinations(given, size))
    return sum((-1) ** len(subset) * _solve(rules, list(pattern), [*without, *subset])[0] for subset in subsets)


def compute_expected_open_nodes(rules, tokens):
    """The derivative of the prefix's log weight with respect to a weight on all open phrases, by a complex step."""
    spans = [
        (rule.parent, start, len(tokens) + 1) for rule in rules for start in range(len(tokens)) if rule.parent != "ROOT"
    ]
    total = _solve(rules, [*tokens, "<*>"], span_weights=dict.fromkeys(spans, 1 + 1e-20j))[0]
    return 1e20 * total.imag / total.real


def compute_mass_and_entropy(rules, pattern):
    total, log_total = _solve(rules, list(pattern))
    return total, (math.log(total) - log_total / total) / math.log(2) if total else math.nan
