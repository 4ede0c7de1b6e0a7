"""Tags for words that occur inside longer rules.

In `VP -> 'dig' NP`, the label right above *dig* is VP. The normal form gives *dig* one helper for all
rules, which cannot distinguish their parents. So tagged sentences get a helper for each word and parent.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.weights import Weights


def get_tagging_weights(weights: Weights) -> Weights:
    """Weights whose `tags` are correct for every word. Their grammar's first rules are those of `weights`."""
    return _TaggingWeights(weights) if _find_inner_words(weights.grammar).any() else weights


def _find_inner_words(grammar: Grammar) -> np.ndarray:
    """For each of `grammar.children`, whether it is a word with a sibling."""
    lengths = np.diff(grammar.offsets)
    return (grammar.children < 0) & np.repeat(lengths > 1, lengths)


class _TaggingWeights(Weights):
    def __init__(self, base: Weights) -> None:
        grammar = base.grammar
        is_inner = _find_inner_words(grammar)
        parents = np.repeat(grammar.parents, np.diff(grammar.offsets))
        pairs = np.column_stack([parents, grammar.children])[is_inner]
        pairs, helper_indices = np.unique(pairs, axis=0, return_inverse=True)
        helpers = len(grammar.symbols) + np.arange(len(pairs), dtype=np.int32)

        children = grammar.children.copy()
        children[is_inner] = helpers[helper_indices]
        extended = replace(
            grammar,
            symbols=(*grammar.symbols, *(f"tag helper {number}" for number in range(len(pairs)))),
            labels=(*(grammar.labels or grammar.symbols), *[""] * len(pairs)),
            parents=np.append(grammar.parents, helpers),
            offsets=np.append(grammar.offsets, grammar.offsets[-1] + np.arange(1, len(pairs) + 1)),
            children=np.append(children, pairs[:, 1]),
            weights=np.append(grammar.weights, np.ones(len(pairs))),
            pseudocounts=None,
        )
        super().__init__(extended, base.dtype)
        self._base = base
        self.tags = self.groups.copy()
        self.tags[helpers] = self.groups[pairs[:, 0]]

    def __reduce__(self) -> tuple[Any, ...]:
        return get_tagging_weights, (self._base,)
