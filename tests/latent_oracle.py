"""Small latent grammars, and the enumeration of their backbones' derivations."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import nltk
import numpy as np

from pcfgspn.latent.storage import Annotations
from pcfgspn.learning.estimation import estimate
from pcfgspn.parsing.model import Model
from pcfgspn.trees.tree import Tree

WORDS = ["fish", "fish", "swim"]
PLAIN = [
    "(S (NP (N fish)) (VP (V swim)))",
    "(S (NP (N fish) (N tanks)) (VP (V swim)))",
    "(S (NP (N cats)) (VP (V fish) (NP (N fish))))",
    "(S (NP (N cats)) (VP (V fish) (NP (N swim))))",
    "(S (VP (V fish) (NP (N cats)) (NP (N tanks))))",
]
# A digit is a feature, which trees do not show.
FEATURED = [
    *PLAIN,
    "(S (NP1 (N1 fish)) (VP1 (V swim)))",
    "(S (NP1 (N fish) (N1 fish)) (VP1 (V swim)))",
    "(S (NP (NP (N fish))) (VP (V fish) (NP1 (N1 cats))))",
    # The skeleton has S -> VP NP and VP -> V, but no tree of the backbone has the two together.
    "(S (VP2 (V fish) (V swim)) (NP (N fish)))",
]


@cache
def estimate_small_model(featured, experts):
    trees = [nltk.Tree.fromstring(text) for text in (FEATURED if featured else PLAIN)] * 20
    grammar = estimate(trees, split_merge=1, product=experts, threads=1)
    extras = {**grammar.extras, "latent/labels": np.char.rstrip(grammar.extras["latent/labels"], "12")}
    labels = tuple(label.rstrip("12") for label in grammar.labels)
    with patch("pcfgspn.latent.pruning.EXPERT_MIN_COUNT", 0):  # So that experts are as `Annotation.weights` has them
        model = Model.from_grammar(replace(grammar, labels=labels, extras=extras))
        assert model.forest_tables
    return model


class OracleDerivation(NamedTuple):
    printed: list
    rules: tuple  # Each is a node, and then its children or its word. A node is a symbol, a start and an end.
    vectors: list  # The inside values of each expert


def enumerate_derivations(grammar, words):
    """Each printed tree's derivations under the backbone."""
    annotations = Annotations.from_grammar(grammar)
    backbone, experts = annotations.backbone, annotations.experts

    def get_block(expert, rule):
        sizes, strides, starts, entries = expert.weights
        a, b, c = backbone.rules[rule]
        indices = starts[rule] + np.arange(sizes[a])[:, None] * strides[a] + np.arange(sizes[b] * sizes[c])
        return entries[indices].reshape(sizes[a], sizes[b], sizes[c]).astype(float)

    @cache
    def derive(symbol, i, j):
        if symbol == len(backbone.symbols):
            return [OracleDerivation([], (), [np.ones(1)] * len(experts))]
        actual = []
        for (word, row), frequency in zip(backbone.entries, backbone.entry_frequencies, strict=True):
            if j == i + 1 and backbone.words[word] == words[i] and backbone.row_tags[row] == symbol:
                vectors = [frequency * one.emissions[row, : one.layout.sizes[symbol]].astype(float) for one in experts]
                actual.append(OracleDerivation([words[i]], (((symbol, i, j),),), vectors))
        for rule in np.flatnonzero(backbone.rules[:, 0] == symbol):
            _, b, c = backbone.rules[rule].tolist()
            for k in [i] if b == len(backbone.symbols) else range(i + 1, j):
                for left, right in product(derive(b, i, k), derive(c, k, j)):
                    rules = (((symbol, i, j), (b, i, k), (c, k, j)), *left.rules, *right.rules)
                    vectors = [get_block(e, rule) @ y @ x for e, x, y in zip(experts, left[2], right[2], strict=True)]
                    actual.append(OracleDerivation(left.printed + right.printed, rules, vectors))
        label = backbone.labels[symbol]
        return [one._replace(printed=[Tree(label, one.printed)]) if label else one for one in actual]

    by_tree = defaultdict(list)
    for one in derive(backbone.start, 0, len(words)):
        by_tree[str(one.printed[0])].append(one)
    return by_tree


def list_brackets(tree):
    return [(node.label, start, end) for node, start, end in tree.constituents()]


EVIDENCE = {
    "none": {},
    "tags": {"tags": {0: {"N": -1.0, "V": 2.0}, 1: {"V": 0.0}}},
    "brackets": {"brackets": [(1, 3)]},
    "weights": {"weights": {("NP", 0, 1): 1.5, ("VP", 1, 3): -2.0, ("N", 1, 2): 0.7, ("NP", 0, 2): -math.inf}},
    "required": {"required": [("NP", 0, 2)]},
    "a required chain": {"required": [("NP", 2, 3), ("N", 2, 3), ("VP", 0, 3)], "weights": {("NP", 2, 3): 1.0}},
}


def compute_log_factor(tree, tags=None, brackets=(), weights=None, required=()):
    selected = list_brackets(tree)
    crosses = any(i < a < j < b or a < i < b < j for _, i, j in selected for a, b in brackets)
    if crosses or not set(required) <= set(selected):
        return -math.inf
    tag_log_weight = sum(given.get(tree.tagged()[position][1], -math.inf) for position, given in (tags or {}).items())
    return tag_log_weight + sum((weights or {}).get(bracket, 0) for bracket in selected)
