"""An order of a large grammar's symbols in which parsing touches less memory."""

from dataclasses import replace

import numpy as np

from pcfgspn.grammar.rules import RuleArrays

# Up to this many, a span's values fill so few cache lines that their order does not matter.
MAX_UNORDERED_SYMBOLS = 512


def group_symbols_by_corner(grammar: RuleArrays) -> RuleArrays:
    """The same rules, with symbols that tend to cover the same spans next to each other.

    A binarised grammar has few symbols on one side of its rules. Those come first, and the others follow
    by the one that they have on that side. The grammar must have no `labels` or `extras`, which are indexed by id.
    Training checkpoints are tied to these ids, so a new order would need a migration.
    """
    size = len(grammar.symbols)
    if size <= MAX_UNORDERED_SYMBOLS:
        return grammar
    branching = np.flatnonzero(np.diff(grammar.offsets) > 1)
    first_children = grammar.children[grammar.offsets[branching]]
    last_children = grammar.children[grammar.offsets[branching + 1] - 1]
    corners = min(first_children, last_children, key=lambda side: len(np.unique(side)))
    keys = np.full(size, size)
    np.minimum.at(keys, grammar.parents[branching], corners)
    keys[corners[corners >= 0]] = -len(grammar.words) - 1  # Below every word, so that the corners come first.
    order = np.argsort(keys, kind="stable")
    ids = np.argsort(order).astype(np.int32)
    return replace(
        grammar,
        symbols=tuple(grammar.symbols[symbol] for symbol in order.tolist()),
        start=int(ids[grammar.start]),
        parents=ids[grammar.parents],
        children=np.where(grammar.children < 0, grammar.children, ids[np.maximum(grammar.children, 0)]),
    )
