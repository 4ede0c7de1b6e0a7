"""An order on labels that stops unary chains from repeating one.

A scorer predicts whether a span has a label, but a span weight applies once for each node. A high weight on NP would
reward NP over NP, without bound if the grammar has that cycle. So with a scorer, unary rules follow one order.
"""

import numpy as np

from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.labels import Labels
from pcfgspn.parsing.weights import Weights
from pcfgspn.trees.batch import TreeBatch

PENALTY = 100.0  # In logs, on a back edge. A tree has one only if the sentence has no other tree.


def find_back_edges(parents: np.ndarray, children: np.ndarray, weights: np.ndarray, hidden: int) -> np.ndarray:
    """(labels + 1, labels + 1) bool, from the labels of unary rules: the pairs that close a cycle of heavier ones."""
    totals = np.zeros((hidden + 1, hidden + 1))
    np.add.at(totals, (parents, children), weights)
    totals[hidden] = totals[:, hidden] = 0
    reaches = np.eye(hidden + 1, dtype=bool)
    is_back_edge = np.zeros_like(reaches)
    for parent, child in sorted(np.argwhere(totals).tolist(), key=lambda pair: -totals[*pair]):
        if reaches[child, parent]:
            is_back_edge[parent, child] = True
        else:
            reaches[reaches[:, parent]] |= reaches[child]
    return is_back_edge


def _list_unary_rules(grammar: Grammar) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their indices, and the labels of their parents and of their children."""
    rules = np.flatnonzero(np.diff(grammar.offsets) == 1)
    rules = rules[grammar.children[grammar.offsets[rules]] >= 0]
    labels = Labels(grammar).get_symbol_labels(len(grammar.symbols))
    return rules, labels[grammar.parents[rules]], labels[grammar.children[grammar.offsets[rules]]]


def penalize_back_edges(grammar: Grammar, is_back_edge: np.ndarray) -> np.ndarray:
    """The weights of `grammar`, with `PENALTY` on each unary rule whose labels are a back edge."""
    rules, parents, children = _list_unary_rules(grammar)
    weights = grammar.weights.copy()
    weights[rules[is_back_edge[parents, children]]] *= np.exp(-PENALTY)
    return weights


class OrderedChains:
    """`weights` are those of `base`, with `PENALTY` on the back edges."""

    def __init__(self, base: Weights) -> None:
        rules, parents, children = _list_unary_rules(base.grammar)
        self._is_back_edge = find_back_edges(parents, children, base.grammar.weights[rules], base.labels.hidden)
        self.weights = base
        if self._is_back_edge.any():
            self.weights = base.replace_weights(penalize_back_edges(base.grammar, self._is_back_edge))
            self.weights.tags = base.tags

    def remove_penalty(self, trees: TreeBatch) -> TreeBatch:
        penalties = PENALTY * ((trees.arities == 1) & self._is_back_edge[trees.labels, np.roll(trees.labels, -1)])
        totals = np.add.reduceat(penalties, trees.ends - trees.sizes)
        return trees._replace(log_probs=trees.log_probs + totals, log_weights=trees.log_weights + penalties)
