"""A grammar whose trees are the partial trees of another, so that an ordinary chart can rank them.

Each symbol A gets a copy A' for the spine. The rule A -> B C D gives A' -> B', A' -> B C' and A' -> B C D', each
times the total weight of the children that it omits. Rules that are then identical are summed, so a partial
tree has one derivation, which weighs as much as all its completions.
"""

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.weights import Weights


def build_spine_weights(base: Weights) -> Weights:
    """For a grammar whose symbols are its labels, and whose total weights fit in floats."""
    return Weights(_build_spine_grammar(base.grammar, base.normal_form.log_totals))


def _build_spine_grammar(grammar: Grammar, log_totals: np.ndarray) -> Grammar:
    size = len(grammar.symbols)
    lengths = np.diff(grammar.offsets)
    rules = np.repeat(np.arange(len(grammar)), lengths)  # For each child, which may be its rule's last on the spine
    _, examples, prefix_ids = np.unique(_number_rule_prefixes(grammar), return_index=True, return_inverse=True)
    weights = np.bincount(
        prefix_ids, grammar.weights[rules] * np.exp(_compute_log_suffix_weights(grammar, log_totals)), len(examples)
    )

    start_offsets = grammar.offsets[rules[examples]]
    new_lengths = examples - start_offsets + 1
    children = grammar.children[concatenate_ranges(start_offsets, new_lengths)]
    ends = np.cumsum(new_lengths)
    children[ends - 1] += size * (children[ends - 1] >= 0)
    return Grammar(
        symbols=(*grammar.symbols, *(f"{symbol} on the spine" for symbol in grammar.symbols)),
        words=grammar.words,
        start=grammar.start + size,
        parents=np.append(grammar.parents, grammar.parents[rules[examples]] + size),
        offsets=np.append(grammar.offsets, grammar.offsets[-1] + ends),
        children=np.append(grammar.children, children),
        weights=np.append(grammar.weights, weights),
        labels=grammar.symbols * 2,
    )


def _number_rule_prefixes(grammar: Grammar) -> np.ndarray:
    """For each of `grammar.children`: an id of its rule's parent and children up to and including it."""
    lengths = np.diff(grammar.offsets)
    numbers = np.empty(len(grammar.children), np.int64)
    prefix_keys = grammar.parents.astype(np.int64)
    taken = 0
    for position in range(lengths.max(initial=0)):
        rules = np.flatnonzero(lengths > position)
        entries = grammar.offsets[rules] + position
        distinct, prefix_keys[rules] = np.unique(
            (prefix_keys[rules] << 32) + grammar.children[entries], return_inverse=True
        )
        numbers[entries] = taken + prefix_keys[rules]
        taken += len(distinct)
    return numbers


def _compute_log_suffix_weights(grammar: Grammar, log_totals: np.ndarray) -> np.ndarray:
    """For each of `grammar.children`: the log total weight of the children after it in its rule."""
    lengths = np.diff(grammar.offsets)
    child_log_totals = np.where(grammar.children < 0, 0.0, log_totals[np.maximum(grammar.children, 0)])
    log_suffixes = np.zeros(len(child_log_totals))
    for followers in range(1, lengths.max(initial=0)):
        entries = grammar.offsets[1:][lengths > followers] - followers - 1
        log_suffixes[entries] = log_suffixes[entries + 1] + child_log_totals[entries + 1]
    return log_suffixes
