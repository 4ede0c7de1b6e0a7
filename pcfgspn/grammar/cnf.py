"""A grammar in strict Chomsky normal form, for programs that require it."""

from collections import defaultdict
from itertools import count

import numpy as np
from scipy.sparse import coo_array, csr_array

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.normal_form import NormalForm
from pcfgspn.grammar.reachability import find_reachable


def _compute_closure_matrix(normal_form: NormalForm) -> csr_array:
    """[a, b]: the weight of all chains of unary steps from a down to b."""
    rows: list[dict[int, float]] = [defaultdict(float, {label: 1.0}) for label in range(normal_form.size)]
    for source, factor, targets, weights in normal_form.real_closure.steps:
        row = rows[source]
        for below in row:
            row[below] *= factor
        for target, weight in zip(targets.tolist(), weights.tolist(), strict=True):
            for below, value in row.items():
                rows[target][below] += weight * value
    entries = [value for row in rows for value in row.values()], [below for row in rows for below in row]
    return csr_array((*entries, np.cumsum([0, *map(len, rows)])), (normal_form.size, normal_form.size))


def to_cnf(grammar: Grammar) -> Grammar:
    """Rules are `A -> B C` or `A -> word`, and every sentence keeps its probability.

    If the empty sentence has one, a new start symbol, which no rule uses, gets an empty rule.
    """
    normal_form = NormalForm(grammar)
    rules, size, start = normal_form.rules, normal_form.size, grammar.start
    # A right side is one number: a pair of labels, or a word as a negative number.
    non_unary = slice(rules.binary.start, None)
    sides = np.append(
        rules.lefts[rules.binary].astype(np.int64) * size + rules.rights[rules.binary], ~rules.lefts[rules.lexical]
    )
    sides, columns = np.unique(sides, return_inverse=True)
    direct = coo_array((normal_form.weights[non_unary], (rules.parents[non_unary], columns)), (size, len(sides)))
    table = (_compute_closure_matrix(normal_form) @ direct).tocoo()
    parents, sides, weights = table.row, sides[table.col], table.data
    lefts, rights = np.where(sides < 0, sides, sides // size), np.where(sides < 0, -1, sides % size)

    # Conditioning each label on not being empty keeps a PCFG's sums at 1, and changes no product.
    empty = np.exp(normal_form.log_empty)
    nonempty_probs = np.append(np.where(empty < 1, 1 - empty, 1), 1)
    weights = weights * nonempty_probs[np.maximum(lefts, -1)] * nonempty_probs[rights]
    useful = np.append(normal_form.nonempty, True)
    useful = useful[np.maximum(lefts, -1)] & useful[rights]
    parents, lefts, rights, weights = (column[useful] for column in (parents, lefts, rights, weights))
    top, lengths = parents == start, 1 + (rights >= 0)
    if empty[start] > 0:
        start = size
        parents = np.concatenate([np.full(top.sum() + 1, start), parents])
        lefts, rights, lengths = (np.concatenate([[0], column[top], column]) for column in (lefts, rights, lengths))
        weights = np.concatenate([[empty[grammar.start]], weights[top], weights])
    weights /= nonempty_probs[parents]

    children = np.column_stack([lefts, rights])
    used = np.arange(2) < lengths[:, None]
    is_label = used & (children >= 0)
    reached = find_reachable(size + 1, start, parents[np.nonzero(is_label)[0]], children[is_label])
    if not reached[parents].any():
        raise InputError(f"{grammar.symbols[grammar.start]} derives no sentence, so the normal form has no rules")
    new_ids = np.cumsum(reached) - 1
    children[is_label] = new_ids[children[is_label]]
    order = np.flatnonzero(reached[parents])
    order = order[np.argsort(parents[order] != start, kind="stable")]
    user_symbols = set(grammar.symbols)
    new_names = (name for number in count(1) if (name := f"X{number}") not in user_symbols)
    return Grammar(
        symbols=tuple(
            grammar.symbols[label] if label < len(user_symbols) else next(new_names)
            for label in np.flatnonzero(reached)
        ),
        words=grammar.words,
        start=int(new_ids[start]),
        parents=new_ids[parents[order]].astype(np.int32),
        offsets=np.append(0, np.cumsum(lengths[order])),
        children=children[order][used[order]].astype(np.int32),
        weights=weights[order],
    )
