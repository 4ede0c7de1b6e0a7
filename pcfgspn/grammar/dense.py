"""A grammar with every rule, to and from the three tables of grammar-induction code."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pcfgspn.errors import InputError
from pcfgspn.grammar.rules import RuleArrays, validate_weights

START = "ROOT"


class DenseWeights(NamedTuple):
    """The weights of a grammar with N nonterminals, T preterminals and V words."""

    root: np.ndarray  # (N,) ROOT -> A. It is (N+T,) if ROOT also rewrites as preterminals.
    rules: np.ndarray  # (N, N+T, N+T) A -> B C
    emissions: np.ndarray  # (T, V) preterminal -> word


def _validate_names(kind: str, given: Sequence[str], count: int) -> tuple[str, ...]:
    names = tuple(map(str, given))
    if len(names) != count:
        raise InputError(f"the arrays have {count:,} {kind}, but {len(names):,} are named in `{kind}`")
    if "" in names or len(set(names)) < count:
        raise InputError(f"`{kind}` must differ from each other, and none may be empty, got {names!r:.80}")
    return names


def from_arrays(
    root: ArrayLike, rules: ArrayLike, emissions: ArrayLike, words: Sequence[str] | None, symbols: Sequence[str] | None
) -> RuleArrays:
    root = validate_weights("root", root)
    rules = validate_weights("rules", rules)
    emissions = validate_weights("emissions", emissions)
    n = len(rules) if rules.ndim == 3 else 0
    t, v = emissions.shape if emissions.ndim == 2 else (0, 0)
    if 0 in (n, t, v) or root.shape not in ((n,), (n + t,)) or rules.shape != (n, n + t, n + t):
        raise InputError(
            "root, rules and emissions must have the shapes (N,), (N, N+T, N+T) and (T, V), "
            f"not {root.shape}, {rules.shape} and {emissions.shape}"
        )
    if symbols is None:
        symbols = [f"N{i}" for i in range(n)] + [f"T{i}" for i in range(t)]
    symbols = _validate_names("symbols", symbols, n + t)
    if START in symbols:
        raise InputError(f"the symbols must differ from {START}, the start symbol that is added")
    words = [unicodedata.normalize("NFC", str(word)) for word in (range(v) if words is None else words)]

    ids = np.arange(n + t, dtype=np.int32)
    pairs = np.stack(np.meshgrid(ids, ids, indexing="ij"), axis=-1)
    children = np.empty(root.size + 2 * rules.size + emissions.size, np.int32)
    of_root, of_rules, of_emissions = np.split(children, [root.size, root.size + 2 * rules.size])
    of_root[:] = ids[: root.size]
    of_rules.reshape(n, -1)[:] = pairs.ravel()
    of_emissions.reshape(t, v)[:] = ~np.arange(v)

    # Each rule has one child, and each binary rule one more.
    offsets = np.arange(root.size + rules.size + emissions.size + 1)
    offsets[root.size : root.size + rules.size] += np.arange(rules.size)
    offsets[root.size + rules.size :] += rules.size
    start = n + t
    rule_counts = [root.size] + [(n + t) ** 2] * n + [v] * t
    return RuleArrays(
        symbols=(*symbols, START),
        words=_validate_names("words", words, v),
        start=start,
        parents=np.repeat(np.insert(ids, 0, start), rule_counts),
        offsets=offsets,
        children=children,
        weights=np.concatenate([root, rules.ravel(), emissions.ravel()]),
        induced=True,
    )


def _create_shape_error(cause: str) -> InputError:
    return InputError(
        f"the grammar does not fit the arrays, since {cause}. The start symbol must rewrite as one symbol, "
        "and each other symbol either as two symbols or as one word"
    )


def _split_symbols(grammar: RuleArrays, binary: np.ndarray, lexical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the nonterminals and of the preterminals, given which rules are binary and which lexical."""
    size = len(grammar.symbols)
    branches = np.bincount(grammar.parents[binary], minlength=size) > 0
    emits = np.bincount(grammar.parents[lexical], minlength=size) > 0
    if (both := branches & emits).any():
        raise _create_shape_error(f"{grammar.symbols[both.argmax()]} has both kinds of rule")
    # A symbol that pruning has left without rules keeps the kind that its name or its index implies.
    named = [re.fullmatch(r"T\d+", name) is not None for name in grammar.symbols]
    is_preterminal = np.logical_or.accumulate(emits | named) & ~branches
    others = np.delete(np.arange(size), grammar.start)
    return others[~is_preterminal[others]], others[is_preterminal[others]]


def to_arrays(grammar: RuleArrays) -> DenseWeights:
    """Nonterminals, preterminals and words each keep the order that they have in the grammar."""
    parents = grammar.parents
    lengths = np.diff(grammar.offsets)
    if (empty := lengths == 0).any():
        raise _create_shape_error(f"{grammar.symbols[parents[empty.argmax()]]} has an empty rule")
    first_children = grammar.children[grammar.offsets[:-1]]
    last_children = grammar.children[grammar.offsets[1:] - 1]
    from_start = parents == grammar.start
    is_plain_symbol = [(side >= 0) & (side != grammar.start) for side in (first_children, last_children)]
    to_symbols = np.logical_and(*is_plain_symbol)
    unary = from_start & (lengths == 1) & to_symbols
    binary = ~from_start & (lengths == 2) & to_symbols
    lexical = ~from_start & (lengths == 1) & (first_children < 0)
    if (is_invalid := ~(unary | binary | lexical)).any():
        parent, children, _ = grammar.get_rule(int(is_invalid.argmax()))
        raise _create_shape_error(f"it has the rule {parent} -> {' '.join(children)}")

    nonterminals, preterminals = _split_symbols(grammar, binary, lexical)
    n = len(nonterminals)
    t = len(preterminals)
    indices = np.zeros(len(grammar.symbols), np.int32)
    indices[np.concatenate([nonterminals, preterminals])] = np.arange(n + t)
    root = np.zeros(n + t)
    root[indices[first_children[unary]]] = grammar.weights[unary]
    rules = np.zeros((n, n + t, n + t))
    rules[*(indices[side[binary]] for side in (parents, first_children, last_children))] = grammar.weights[binary]
    emissions = np.zeros((t, len(grammar.words)))
    emissions[indices[parents[lexical]] - n, ~first_children[lexical]] = grammar.weights[lexical]
    return DenseWeights(root if root[n:].any() else root[:n], rules, emissions)
