"""Pruning of rules with a low expected count."""

import numpy as np

from pcfgspn.grammar.grammar import Grammar


def compute_keep_mask(grammar: Grammar, counts: np.ndarray, min_count: float) -> np.ndarray:
    """(R,) whether each rule's expected count is above `min_count`, and its children have such rules too."""
    keep_mask = counts > min_count
    is_symbol = grammar.children >= 0
    rule_indices = np.repeat(np.arange(len(grammar)), np.diff(grammar.offsets))[is_symbol]
    while True:
        defined = np.bincount(grammar.parents[keep_mask], minlength=len(grammar.symbols)) > 0
        unproductive_rules = rule_indices[~defined[grammar.children[is_symbol]]]
        if not keep_mask[unproductive_rules].any():
            return keep_mask
        keep_mask[unproductive_rules] = False
