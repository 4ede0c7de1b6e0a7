"""The rules, in the orders in which the kernels read them."""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.bits import pack_bits
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.vector.layers import BilinearRules
from pcfgspn.graph.vector.wiring import LEFT, RIGHT

FAN = 4  # Pairs with one left label that are summed together
FANS_PER_BLOCK = 32  # Fans whose sums fit in the L1 cache while their rules are applied


@bundle
class RuleList(NamedTuple):
    """Rules that each add `weight * factors[operand]` to a parent, for some array of factors."""

    parents: np.ndarray  # (R,) uint32
    operands: np.ndarray  # (R,) uint32
    weights: np.ndarray  # (R,)
    indices: np.ndarray  # (R,): into the original rules


@bundle
class InnerRules(NamedTuple):
    """The rules whose two children are inner labels. An operand is a pair of children, counted within its block."""

    children: np.ndarray  # (C,) uint32: the labels that are left children, and then those that are right ones
    first_children: np.ndarray  # (3,): by side
    fans: np.ndarray  # (F, 1 + FAN) uint32: a left child and its right siblings, as indices into `children`
    first_rules: np.ndarray  # (blocks + 1,)
    rules: RuleList


@bundle
class OuterRules(NamedTuple):
    """The other rules, keyed by their input-only child (the left, if both are). The operand is its sibling.

    Label x on side s has the rules from `first_rules[s, x, 0]`: those with an inner sibling up to
    `first_rules[s, x, 1]`, and then the others up to `first_rules[s, x, 2]`.
    """

    labels: np.ndarray  # (ceil(L / 64),): a bit for each label that only inputs can have
    first_rules: np.ndarray  # (2, L, 3)
    rules: RuleList


@bundle
class LaneRules(NamedTuple):
    """*Inner* labels are those that non-input nodes can have."""

    inner: InnerRules
    outer: OuterRules
    first_by_parent: np.ndarray  # (L + 1,)
    children_by_parent: np.ndarray  # (R, 2) uint32
    min_weight: float  # At most 1
    amplification: float  # The largest sum of one parent's weights


def build_lane_rules(rules: BilinearRules, is_inner: np.ndarray) -> LaneRules:
    has_inner_children = is_inner[rules.lefts] & is_inner[rules.rights]
    order = np.argsort(rules.parents, kind="stable")
    return LaneRules(
        inner=_build_inner_rules(rules, np.flatnonzero(has_inner_children)),
        outer=_build_outer_rules(rules, np.flatnonzero(~has_inner_children), is_inner),
        first_by_parent=np.searchsorted(rules.parents[order], np.arange(rules.size + 1)),
        children_by_parent=np.column_stack([rules.lefts, rules.rights])[order].astype(np.uint32),
        min_weight=float(rules.weights.real.min(initial=1)),
        amplification=rules.compute_amplification(),
    )


def _select_rules(rules: BilinearRules, indices: np.ndarray, operands: np.ndarray) -> RuleList:
    return RuleList(
        rules.parents[indices].astype(np.uint32), operands.astype(np.uint32), rules.weights[indices], indices
    )


def _build_inner_rules(rules: BilinearRules, indices: np.ndarray) -> InnerRules:
    left_labels, lefts = np.unique(rules.lefts[indices], return_inverse=True)
    right_labels, rights = np.unique(rules.rights[indices], return_inverse=True)
    pair_keys, pair_of_rule = np.unique(lefts * rules.size + rights, return_inverse=True)
    pair_lefts, pair_rights = np.divmod(pair_keys, rules.size)

    # A left label's pairs are padded to whole fans. Padding slots have an arbitrary right child and no rules.
    fan_counts = -(-np.bincount(pair_lefts) // FAN)
    first_fans = np.cumsum(fan_counts) - fan_counts
    ranks = np.arange(len(pair_keys)) - np.searchsorted(pair_lefts, pair_lefts)
    slot_of_pair = FAN * first_fans[pair_lefts] + ranks
    fan_rights = np.zeros((fan_counts.sum(), FAN), np.int64)
    fan_rights.flat[slot_of_pair] = pair_rights
    fans = np.column_stack([np.arange(len(left_labels)).repeat(fan_counts), len(left_labels) + fan_rights])

    order = np.argsort(pair_of_rule, kind="stable")
    blocks, operands = np.divmod(slot_of_pair[pair_of_rule[order]], FAN * FANS_PER_BLOCK)
    return InnerRules(
        children=np.append(left_labels, right_labels).astype(np.uint32),
        first_children=np.cumsum([0, len(left_labels), len(right_labels)]),
        fans=fans.astype(np.uint32),
        first_rules=np.searchsorted(blocks, np.arange(-(-len(fans) // FANS_PER_BLOCK) + 1)),
        rules=_select_rules(rules, indices[order], operands),
    )


def _build_outer_rules(rules: BilinearRules, indices: np.ndarray, is_inner: np.ndarray) -> OuterRules:
    lefts = rules.lefts[indices]
    rights = rules.rights[indices]
    sides = np.where(is_inner[lefts], RIGHT, LEFT)
    labels = np.where(sides == LEFT, lefts, rights)
    siblings = np.where(sides == LEFT, rights, lefts)
    keys = (sides * rules.size + labels) * 3 + ~is_inner[siblings]
    order = np.argsort(keys * rules.size + siblings, kind="stable")
    return OuterRules(
        labels=pack_bits(~is_inner),
        first_rules=np.searchsorted(keys[order], np.arange(2 * rules.size * 3)).reshape(2, rules.size, 3),
        rules=_select_rules(rules, indices[order], siblings[order]),
    )
