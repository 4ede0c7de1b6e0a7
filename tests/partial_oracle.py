"""Reference partial trees: by enumerating all trees of a finite grammar, or by scoring a given one."""

import math
import random
from collections import Counter
from functools import cache
from itertools import product

from automaton_oracle import compute_mass

from pcfgspn.grammar.grammar import Rule, Word
from pcfgspn.trees.tree import Tree


def make_finite_rules(seed, symbols="SABCD", words="xy"):
    """An unnormalised, non-recursive grammar with long, mixed, unary and empty rules."""
    rng = random.Random(seed)
    lengths = rng.choice([(1, 2, 2), (1, 2, 2, 3), (0, 1, 2, 2, 3)])
    rules = []
    for index, symbol in enumerate(symbols):
        below = symbols[index + 1 :]
        sides = {(Word(rng.choice(words)),)}
        for _ in range(2 + (index == 0)):
            length = rng.choice(lengths)
            sides.add(
                tuple(
                    rng.choice(below) if below and rng.random() < 0.6 else Word(rng.choice(words))
                    for _ in range(length)
                )
            )
        rules += [Rule(symbol, side, rng.uniform(0.1, 1)) for side in sorted(sides)]
    return rules


def make_latent_rules(seed):
    """Two subsymbols for each label, and helpers that branch to the left, as in a grammar from a treebank."""
    rng = random.Random(seed)
    backbone = [
        *(("S", "@S", "V"), ("S", "P", "V"), ("S", "V"), ("@S", "@@S", "N"), ("@S", "P", "V"), ("@@S", "N", "P")),
        *(("P", "N"), ("P", "N", "N"), ("V", "N"), ("V", "N", "P")),
    ]

    def list_subsymbols(symbol):
        return ["S"] if symbol == "S" else [f"{symbol}0", f"{symbol}1"]

    rules = []
    for parent, *children in backbone:
        for subsymbol in list_subsymbols(parent):
            sides = {
                tuple(rng.choice(list_subsymbols(child)) for child in children) for _ in range(1 + (subsymbol == "S"))
            }
            rules += [Rule(subsymbol, side, rng.uniform(0.1, 1)) for side in sorted(sides)]
    rules += [Rule(tag, (Word(word),), rng.uniform(0.1, 1)) for tag, word in [("N0", "x"), ("N1", "x"), ("V0", "y")]]
    return rules, {rule.parent: "" if "@" in rule.parent else rule.parent[0] for rule in rules}


def count_trees(rules, symbol):
    return sum(
        math.prod(1 if isinstance(child, Word) else count_trees(rules, child) for child in rule.children)
        for rule in rules
        if rule.parent == symbol
    )


def list_trees(rules, labels=None):
    """Each derivation's printed tree and weight. `labels` renames symbols; an empty name splices the node out."""

    @cache
    def list_printed(symbol):
        results = []
        label = (labels or {}).get(symbol, symbol)
        for _, children, weight in (rule for rule in rules if rule.parent == symbol):
            options = [[([str(child)], 1)] if isinstance(child, Word) else list_printed(child) for child in children]
            for combination in product(*options):
                nodes = [node for some, _ in combination for node in some]
                results.append(
                    ([Tree(label, nodes)] if label else nodes, weight * math.prod(w for _, w in combination))
                )
        return results

    return [(tree, weight) for [tree], weight in list_printed(rules[0].parent)]


def truncate_tree(tree, length):
    """The tree up to its word number `length`."""
    words = 0

    def copy_prefix(node):
        nonlocal words
        if isinstance(node, str):
            words += 1
            return node
        return Tree(node.label, [copy_prefix(child) for child in node.children if words < length])

    return copy_prefix(tree)


def count_open_nodes(tree, length):
    return sum(start < length < end for node, start, end in tree.constituents() if node.label != "ROOT")


def list_prefix_spans(tree, length):
    """The labelled spans that hold a word of the prefix."""
    return {
        (node.label, start, end if end <= length else None)
        for node, start, end in tree.constituents()
        if start < min(end, length)
    }


def sum_partial_trees(trees, length):
    """The total weight of these trees, and that of each of their partial trees and spans."""
    partial, spans = Counter(), Counter()
    for tree, weight in trees:
        partial[str(truncate_tree(tree, length))] += weight
        spans.update(dict.fromkeys(list_prefix_spans(tree, length), weight))
    return sum(weight for _, weight in trees), partial, spans


def compute_partial_weights(rules, trees):
    """The total weight of the completions of each partial tree, in any grammar whose symbols are its labels."""
    totals = {
        symbol: compute_mass(sorted(rules, key=lambda rule: rule.parent != symbol), ["<*>"])
        for symbol in {rule.parent for rule in rules}
    }

    def compute_weight(node, on_spine):
        if isinstance(node, str):
            return 1
        children = tuple(child if isinstance(child, str) else child.label for child in node.children)
        rule_weight = sum(
            rule.weight
            * math.prod(1 if isinstance(rest, Word) else totals[rest] for rest in rule.children[len(children) :])
            for rule in rules
            if rule.parent == node.label and rule.children[: len(children) if on_spine else None] == children
        )
        last = len(children) - 1
        return rule_weight * math.prod(
            compute_weight(child, on_spine and index == last) for index, child in enumerate(node.children)
        )

    return [compute_weight(tree, True) for tree in trees]
