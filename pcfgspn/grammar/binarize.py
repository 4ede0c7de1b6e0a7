"""A grammar's rules with at most two children each, and their mapping to the user's rules."""

from dataclasses import dataclass

import numpy as np

from pcfgspn.grammar.rules import RuleArrays

NONE = -1


@dataclass(frozen=True)
class BinaryRules:
    """Rule r is `parents[r] -> lefts[r] rights[r]` over `size` labels: the user's symbols, then intermediate ones.

    The rules are in four groups, each sorted by parent: `empty`, `unary` and `binary` ones, then
    `lexical` ones, which are sorted by word first and whose `lefts` are word ids. `origins[r]` is the
    user's rule whose weight it carries, or NONE for an intermediate symbol's rule, of weight 1.
    """

    size: int
    parents: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray
    origins: np.ndarray
    empty: slice
    unary: slice
    binary: slice
    lexical: slice

    def __len__(self) -> int:
        return len(self.parents)

    def map_weights(self, user_weights: np.ndarray) -> np.ndarray:
        return np.append(user_weights, 1.0)[self.origins]

    def select_rules(self, keep_mask: np.ndarray) -> BinaryRules:
        """Only the rules where `keep_mask` is set."""
        if keep_mask.all():
            return self
        before = np.append(0, np.cumsum(keep_mask)).item
        columns = (column[keep_mask] for column in (self.parents, self.lefts, self.rights, self.origins))
        groups = (self.empty, self.unary, self.binary, self.lexical)
        return BinaryRules(self.size, *columns, *(slice(before(group.start), before(group.stop)) for group in groups))


def binarize(grammar: RuleArrays) -> BinaryRules:
    """Gives each word inside a longer rule a preterminal, and binarizes long rules to the right.

    Rules with a common suffix share its symbols. Each derivation maps to exactly one derivation.
    """
    lengths, start_offsets, children = np.diff(grammar.offsets), grammar.offsets[:-1], grammar.children
    size = len(grammar.symbols)
    intermediate_rules: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    inner_words = np.flatnonzero((children < 0) & np.repeat(lengths > 1, lengths))
    words, intermediate_ids = np.unique(children[inner_words], return_inverse=True)
    children = np.append(children, np.int32(NONE))
    children[inner_words] = size + intermediate_ids
    intermediate_rules.append((size + np.arange(len(words)), words, np.full(len(words), NONE)))
    size += len(words)

    # `tails` starts as each rule's last child, and covers one more child in each iteration, up to the second.
    tails = np.where(lengths > 1, children[start_offsets + lengths - 1], NONE)
    long_rules, suffix_length = np.flatnonzero(lengths > 2), 1
    while len(long_rules):
        suffix_length += 1
        suffix_heads = children[start_offsets[long_rules] + lengths[long_rules] - suffix_length].astype(np.int64)
        pairs, intermediate_ids = np.unique(suffix_heads << 32 | tails[long_rules], return_inverse=True)
        tails[long_rules] = size + intermediate_ids
        intermediate_rules.append((size + np.arange(len(pairs)), pairs >> 32, pairs & 0xFFFFFFFF))
        size += len(pairs)
        long_rules = long_rules[lengths[long_rules] > suffix_length + 1]

    heads = (grammar.parents, np.where(lengths > 0, children[start_offsets], NONE), tails)
    parents, lefts, rights = (
        np.concatenate(column, dtype=np.int32) for column in zip(heads, *intermediate_rules, strict=True)
    )
    is_empty = np.append(lengths == 0, np.zeros(len(parents) - len(grammar), bool))
    is_lexical = (lefts < 0) & ~is_empty
    rule_groups = np.select([is_empty, is_lexical, rights == NONE], [0, 3, 1], 2)
    lefts = np.where(is_lexical, ~lefts, lefts)
    order = np.argsort((rule_groups + np.where(is_lexical, lefts, 0)) * size + parents, kind="stable")
    bounds = np.cumsum([0, *np.bincount(rule_groups, minlength=4)]).tolist()
    origins = np.where(order < len(grammar), order, NONE).astype(np.int32)
    return BinaryRules(
        size, parents[order], lefts[order], rights[order], origins, *map(slice, bounds, bounds[1:], strict=False)
    )
