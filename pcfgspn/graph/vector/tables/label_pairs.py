"""Rules grouped by their two child labels, so that the sum over splits is taken once for all rules of a pair."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bits import count_words, pack_bits, set_bit
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import step
from pcfgspn.graph.semirings import Semiring, plus, times, to_real, zero
from pcfgspn.graph.vector.layers import BilinearRules


@bundle
class LabelPairs(NamedTuple):
    """R rules a -> b c by their P distinct pairs (b, c). Pair p has the rules `starts[p]` to `starts[p + 1]`."""

    labels: np.ndarray  # (P, 2) uint32: b and c
    starts: np.ndarray  # (P + 1,) uint32
    parents: np.ndarray  # (R,) uint32: a
    weights: np.ndarray  # (R,)
    amplification: float  # The largest sum of one parent's weights
    # The pairs with label x on side s, as a sparse bit set: for h from `index_starts[s, x]` to `index_starts[s, x +
    # 1]`, word number `index_words[h]` is `index_bits[h]`.
    index_starts: np.ndarray  # (2, L + 1) int64
    index_words: np.ndarray  # int64
    index_bits: np.ndarray  # int64
    paired: np.ndarray  # (2, ceil(L / 64)) int64: the labels that occur in any pair, on each side


def group_by_pair(rules: BilinearRules) -> tuple[LabelPairs, np.ndarray]:
    """The pairs, and the index in `rules` of each of their rules."""
    keys = _compute_sort_keys(rules)
    order = np.argsort(keys, kind="stable")
    first_rules = np.flatnonzero(np.diff(keys[order], prepend=-1))
    labels = np.column_stack([rules.lefts, rules.rights])[order[first_rules]]
    index_starts, index_words, index_bits = _index_by_label(labels, rules.size)
    pairs = LabelPairs(
        labels=labels.astype(np.uint32),
        starts=np.append(first_rules, len(order)).astype(np.uint32),
        parents=rules.parents[order].astype(np.uint32),
        weights=rules.weights[order],
        amplification=rules.compute_amplification(),
        index_starts=index_starts,
        index_words=index_words,
        index_bits=index_bits,
        paired=pack_bits(np.diff(index_starts) > 0),
    )
    return pairs, order


def _compute_sort_keys(rules: BilinearRules) -> np.ndarray:
    """Makes pairs adjacent if they are nonzero together and have equal rule counts, for predictable branches."""
    pair_keys = rules.rights.astype(np.int64) * rules.size + rules.lefts
    _, pair_of_rule, rule_counts = np.unique(pair_keys, return_inverse=True, return_counts=True)
    is_parent = rules.mask_labels(rules.parents)
    kind = 8 * is_parent[rules.lefts] + 4 * is_parent[rules.rights] + np.minimum(rule_counts, 3)[pair_of_rule]
    return kind * rules.size**2 + pair_keys


def _index_by_label(labels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    words = max(count_words(len(labels)), 1)
    word, bit = np.divmod(np.arange(len(labels)), 64)
    side_and_label = labels.T + np.array([[0], [size + 1]])
    keys, entry_indices = np.unique((side_and_label * words + word).ravel(), return_inverse=True)
    bits = np.zeros(len(keys), np.int64)
    np.bitwise_or.at(bits, entry_indices, np.tile(np.int64(1) << bit, 2))
    starts = np.searchsorted(keys // words, np.arange(2 * (size + 1))).reshape(2, size + 1)
    return starts, keys % words, bits


@step
def multiply_pair(semiring: Semiring, inside: Any, split: Any, b: int, c: int) -> Any:
    """One split's term for the pair (b, c). `split` is its children's offsets in `inside`, and a scale factor."""
    left, right, factor = split
    return times(semiring, times(semiring, factor, inside[left + b]), inside[right + c])


@step
def backprop_pair(semiring: Semiring, inside: Any, outside: Any, split: Any, pair: tuple[int, int, Any]) -> Any:
    """The adjoint of `multiply_pair`. `pair` is (b, c, the adjoint of their sum). Returns the product."""
    left, right, factor = split
    b, c, derivative = pair
    left_value = times(semiring, factor, inside[left + b])
    right_value = inside[right + c]
    outside[left + b] = plus(
        semiring, outside[left + b], times(semiring, derivative, times(semiring, factor, right_value))
    )
    outside[right + c] = plus(semiring, outside[right + c], times(semiring, derivative, left_value))
    return times(semiring, left_value, right_value)


@step
def apply_rules(semiring: Semiring, table: LabelPairs, pair: int, total: Any, sums: Any, nonzero: Any) -> None:
    """sums[a] += W[a, b, c] * total, for the rules of this pair (b, c)."""
    starts = pointer(table.starts)
    parents = pointer(table.parents)
    weights = pointer(table.weights)
    for rule in range(starts[pair], starts[pair + 1]):
        a = parents[rule]
        sums[a] = plus(semiring, sums[a], times(semiring, weights[rule], total))
        set_bit(nonzero, a)


@step
def apply_rules_adjoint(semiring: Semiring, table: LabelPairs, pair: int, adjoint: Any) -> Any:
    """The adjoint of `apply_rules` with respect to `total`."""
    starts = pointer(table.starts)
    parents = pointer(table.parents)
    weights = pointer(table.weights)
    derivative = zero(semiring, adjoint)
    for rule in range(starts[pair], starts[pair + 1]):
        derivative = plus(semiring, derivative, times(semiring, weights[rule], adjoint[parents[rule]]))
    return derivative


@step
def count_rules(semiring: Semiring, table: LabelPairs, pair: int, total: Any, adjoint: Any, tally: np.ndarray) -> None:
    """Adds the expected counts of this pair's rules to `tally`, unless it is empty."""
    if not len(tally):
        return
    starts = pointer(table.starts)
    parents = pointer(table.parents)
    weights = pointer(table.weights)
    for rule in range(starts[pair], starts[pair + 1]):
        count = times(semiring, times(semiring, weights[rule], total), adjoint[parents[rule]])
        pointer(tally)[rule] += to_real(semiring, count)
