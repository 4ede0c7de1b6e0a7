"""The grammar's rules, as they apply to one subtree at a time.

The *value* of a subtree is a vector: for each symbol, the weight of deriving it. Each symbol's entry is divided by
the symbol's total weight, which turns the rules into probabilities, whatever the size of their weights.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.closure import Closure
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import find_lowest_bit, pointer
from pcfgspn.graph.native.jit import irregular_kernel, routine
from pcfgspn.graph.semirings import REAL
from pcfgspn.parsing.weights import Weights

CLOSED, OPEN = 0, 1
"""The *parts* of a value. Only the spans that end with the prefix have the second."""


@bundle
class _ByChildren(NamedTuple):
    """Binary rules, sorted by their children. A run of rules shares both."""

    first_runs: np.ndarray  # (symbols + 1,): by left child
    first_rules: np.ndarray  # (runs + 1,)
    rights: np.ndarray  # (runs,)
    parents: np.ndarray
    probabilities: np.ndarray


@bundle
class _Matrix(NamedTuple):
    """Sparse and square. Column c has the entries from `starts[c]` to the next."""

    starts: np.ndarray
    rows: np.ndarray  # uint32
    weights: np.ndarray

    @classmethod
    def get_context(cls, size: int, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> _Matrix:
        """Sums duplicate entries."""
        keys, key_indices = np.unique(columns.astype(np.int64) * size + rows, return_inverse=True)
        sums = np.bincount(key_indices, weights, len(keys)).astype(float)
        return cls(np.searchsorted(keys, np.arange(size + 1) * size), (keys % size).astype(np.uint32), sums)


@bundle
class SilentRules(NamedTuple):
    """Rules that put a symbol over one child, and add no node to the tree."""

    direct: _Matrix  # By parent and child
    chains: _Matrix  # The sums over all chains of edges between hidden symbols, the empty chain included


def _close_chains(is_hidden: np.ndarray, direct: _Matrix) -> _Matrix:
    """The transitive closure of `direct` among hidden symbols."""
    parents = direct.rows
    children = np.arange(len(is_hidden)).repeat(np.diff(direct.starts))
    is_link = is_hidden[parents] & is_hidden[children]
    chained = np.union1d(parents[is_link], children[is_link])
    targets, sources = (chained.searchsorted(symbols[is_link]) for symbols in (parents, children))
    sums = np.eye(len(chained))
    for one in Closure(REAL, len(sums), targets, sources, direct.weights[is_link]).steps:
        sums[one.source] *= one.factor
        sums[one.targets] += np.outer(one.weights, sums[one.source])
    tops, bottoms = np.nonzero(sums)
    isolated = np.setdiff1d(np.flatnonzero(is_hidden), chained)
    weights = np.append(sums[tops, bottoms], np.ones(len(isolated)))
    return _Matrix.get_context(
        len(is_hidden), np.append(chained[tops], isolated), np.append(chained[bottoms], isolated), weights
    )


class SubtreeRules:
    def __init__(self, weights: Weights) -> None:
        normal_form, rules = weights.normal_form, weights.normal_form.rules
        self.size = normal_form.size
        self.log_totals = np.where(normal_form.log_totals > -np.inf, normal_form.log_totals, 0)
        probabilities = normal_form.derivations.compute_probabilities(normal_form.log_weights, normal_form.log_totals)
        self.empty_sums = np.bincount(rules.parents[rules.empty], probabilities[rules.empty], normal_form.size)
        self.empty_fractions = np.exp(normal_form.log_empty - self.log_totals)
        """The fraction of each symbol's total weight that is in its empty trees."""

        parents, lefts, rights = (column[rules.binary] for column in (rules.parents, rules.lefts, rules.rights))
        self._binary = _sort_by_children(normal_form.size, parents, lefts, rights, probabilities[rules.binary])
        is_hidden = weights.groups == weights.labels.hidden

        def build_matrix(unary: float, by_right_child: np.ndarray) -> _Matrix:
            """Unary rules, and binary ones whose right child is omitted, with these factors."""
            binary = probabilities[rules.binary] * by_right_child[rights] * normal_form.nonempty[lefts]
            both = slice(rules.unary.start, rules.binary.stop)
            factors = np.append(unary * probabilities[rules.unary], binary)
            used = factors > 0
            return _Matrix.get_context(
                normal_form.size, rules.parents[both][used], rules.lefts[both][used], factors[used]
            )

        def build_silent_rules(by_right_child: np.ndarray) -> SilentRules:
            direct = build_matrix(1, by_right_child)
            return SilentRules(direct, _close_chains(is_hidden, direct))

        self._groups = weights.groups
        self._label_count = weights.labels.hidden + 1
        self._inner = build_silent_rules(np.zeros(normal_form.size))
        self._closed = build_silent_rules(
            self.empty_fractions
        )  # On the spine, where empty nodes to the right are omitted
        self._open = build_silent_rules(np.ones(normal_form.size))
        self._opening = build_matrix(
            0, np.maximum(1 - self.empty_fractions, 0) * normal_form.nonempty
        )  # From a closed child

    def sum_pairs(self, lefts: np.ndarray, rights: np.ndarray) -> np.ndarray:
        """(L, R, parts, symbols): the binary rules' sums over (L, 1, symbols) and (R, parts, symbols) values."""
        vectors = rights.reshape(-1, self.size)
        sums = np.zeros((len(lefts), len(vectors), self.size))
        _add_pairs(self._binary, lefts.reshape(-1, self.size), vectors, np.empty(self.size, np.int64), sums)
        return sums.reshape(len(lefts), *rights.shape)

    def close_unary(self, sums: np.ndarray, labelled: np.ndarray, parts: Sequence[int], may_open: bool) -> np.ndarray:
        """(2, parts, symbols): an item's value, and the sums of the symbols whose children are exactly this item.

        `sums` come from the other rules, and `labelled` is the value of the labelled symbols if the item is a tree.
        All but these `parts` stay zero.
        """
        both = np.zeros((2, *sums.shape))
        for part in parts:
            edges = self._open if part == OPEN else self._closed if len(sums) > OPEN else self._inner
            _compute_closure(edges, self._opening, sums, labelled, (part, part == OPEN and may_open), both)
        return both

    def sum_by_label(self, sums: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """(labels + 1,): the products of two (parts, symbols) arrays, summed by label."""
        totals = np.zeros(self._label_count)
        _add_by_label(self._groups, sums, outside, totals)
        return totals


def _sort_by_children(
    size: int, parents: np.ndarray, lefts: np.ndarray, rights: np.ndarray, probabilities: np.ndarray
) -> _ByChildren:
    keys = lefts.astype(np.int64) * size + rights
    order = np.argsort(keys, kind="stable")
    runs, first_rules = np.unique(keys[order], return_index=True)
    return _ByChildren(
        first_runs=np.searchsorted(runs // size, np.arange(size + 1)),
        first_rules=np.append(first_rules, len(keys)),
        rights=runs % size,
        parents=parents[order],
        probabilities=probabilities[order],
    )


@irregular_kernel
def _add_pairs(rules: _ByChildren, lefts: np.ndarray, rights: np.ndarray, masks: np.ndarray, out: np.ndarray) -> None:
    """`masks` (symbols,) is scratch space, for a bit set of the `rights` that have each symbol."""
    for first in range(0, len(rights), 63):
        for right in range(len(masks)):
            masks[right] = 0
        for j in range(min(63, len(rights) - first)):
            for right in range(len(masks)):
                pointer(masks)[right] |= (pointer(rights, first + j)[right] != 0) << j
        for i in range(len(lefts)):
            for left in range(lefts.shape[1]):
                value = pointer(lefts, i)[left]
                for run in range(rules.first_runs[left], rules.first_runs[left + 1]) if value else range(0):
                    right = pointer(rules.rights)[run]
                    bits = pointer(masks)[right]
                    while bits:
                        j = first + find_lowest_bit(bits)
                        bits &= bits - 1
                        product = value * pointer(rights, j)[right]
                        sums = pointer(out, i, j)
                        for rule in range(rules.first_rules[run], rules.first_rules[run + 1]):
                            sums[pointer(rules.parents)[rule]] += product * pointer(rules.probabilities)[rule]


@routine
def _add_product(matrix: _Matrix, vector: Any, out: Any) -> None:
    for column in range(len(matrix.starts) - 1):
        value = vector[column]
        if value:
            for entry in range(matrix.starts[column], matrix.starts[column + 1]):
                out[pointer(matrix.rows)[entry]] += value * pointer(matrix.weights)[entry]


@irregular_kernel
def _compute_closure(
    edges: SilentRules,
    opening: _Matrix,
    sums: np.ndarray,
    labelled: np.ndarray,
    task: tuple[int, bool],
    both: np.ndarray,
) -> None:
    """Fills one part of `both`, which is zero so far. The `task` is that part, and whether the closed one opens."""
    part, opens = task
    value = pointer(both, 0, part)
    above = pointer(both, 1, part)
    for symbol in range(sums.shape[1]):
        above[symbol] = pointer(sums, part)[symbol]
    if opens:
        _add_product(opening, pointer(both, 0, CLOSED), above)
    _add_product(edges.direct, pointer(labelled, part), above)
    _add_product(edges.chains, above, value)
    _add_product(edges.direct, value, above)
    for symbol in range(sums.shape[1]):
        value[symbol] += pointer(labelled, part)[symbol]


@irregular_kernel
def _add_by_label(groups: np.ndarray, sums: np.ndarray, outside: np.ndarray, totals: np.ndarray) -> None:
    for part in range(len(sums)):
        for symbol in range(len(groups)):
            if pointer(sums, part)[symbol]:
                totals[groups[symbol]] += pointer(sums, part)[symbol] * pointer(outside, part)[symbol]
