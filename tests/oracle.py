"""A slow reference solver that shares no code with the engine, and random grammars to compare them on.

It uses the original rules, with no normal form: each span's values are iterated to a fixed point. A grammar here is a
list of `Rule`s whose first parent is the start symbol.
"""

import heapq
import math
import operator
import random
from collections import defaultdict
from typing import Any, NamedTuple

from hypothesis import strategies

from pcfgspn.grammar.grammar import Grammar, Rule, Word


class Algebra(NamedTuple):
    zero: Any
    one: Any
    plus: Any
    times: Any
    lift: Any


SUMS = Algebra(0, 1, operator.add, operator.mul, lambda weight: weight)
HUGE = 10**30
COUNTS = Algebra(0, 1, lambda a, b: min(a + b, HUGE), lambda a, b: min(a * b, HUGE), lambda weight: 1)


def make_k_best_algebra(k):
    """Values are the k greatest weights of derivations."""
    return Algebra(
        [],
        [1.0],
        lambda a, b: heapq.nlargest(k, a + b),
        lambda a, b: heapq.nlargest(k, (x * y for x in a for y in b)),
        lambda weight: [weight],
    )


def compute_inside(
    rules, tokens, algebra=SUMS, allowed=lambda label, start, end: True, rounds=3000, span_weights=None, tags=None
):
    """{(label, start, end): value}, empty spans included. A token of None is any word.

    `span_weights` multiply each node with their label and span. `tags` are, by position, the weights of the labels
    that may be that word's parent.
    """
    chart = defaultdict(lambda: algebra.zero)
    span_weights = span_weights or {}
    tags = tags or {}

    def get_tag_weight(position, label):
        return tags[position].get(label, 0) if position in tags else 1

    def derive(rule, start, end):
        reached = {start: algebra.lift(rule.weight * span_weights.get((rule.parent, start, end), 1))}
        for child in rule.children:
            further = defaultdict(lambda: algebra.zero)
            for i, value in reached.items():
                if not isinstance(child, Word):
                    for j in range(i, end + 1):
                        if below := chart[child, i, j]:
                            further[j] = algebra.plus(further[j], algebra.times(value, below))
                elif i < end and tokens[i] in (child, None) and (weight := get_tag_weight(i, rule.parent)):
                    further[i + 1] = algebra.times(value, algebra.lift(weight))
            reached = further
        return reached.get(end, algebra.zero)

    for width in range(len(tokens) + 1):
        for start in range(len(tokens) - width + 1):
            changed = {}
            for _ in range(rounds):
                values = defaultdict(lambda: algebra.zero)
                for rule in rules:
                    if allowed(*(key := (rule.parent, start, start + width))):
                        values[key] = algebra.plus(values[key], derive(rule, start, start + width))
                changed = {key: value for key, value in values.items() if value != chart[key]}
                chart.update(changed)
                if not changed:
                    break
            if algebra is COUNTS:
                chart.update(dict.fromkeys(changed, HUGE))
    return chart


def compute_total(rules, tokens, *arguments, **options):
    return compute_inside(rules, tokens, *arguments, **options)[rules[0].parent, 0, len(tokens)]


def count_trees(rules, tokens):
    count = compute_total(rules, tokens, COUNTS, rounds=30)
    return math.inf if count >= HUGE else count


def compute_posterior(rules, tokens, *span):
    return 1 - compute_total(rules, tokens, allowed=lambda *other: other != span) / compute_total(rules, tokens)


def compute_expected_counts(rules, tokens, **options):
    """w d(log Z)/dw for each rule, by a step along the imaginary axis."""
    counts = []
    for r, rule in enumerate(rules):
        perturbed = [*rules[:r], rule._replace(weight=rule.weight * (1 + 1e-20j)), *rules[r + 1 :]]
        value = complex(compute_total(perturbed, tokens, **options))
        counts.append(value.imag / value.real * 1e20 if value else 0.0)
    return counts


def compute_tree_weight(rules, tree):
    """The product of the weights of a tree's rules."""
    weights = {(rule.parent, rule.children): rule.weight for rule in rules}
    return math.prod(
        weights[node.label, tuple(child if isinstance(child, str) else child.label for child in node.children)]
        for node in tree.subtrees()
    )


def make_random_rules(seed, symbols="SABC", words="xy"):
    """A PCFG with long, mixed, unary, cyclic and empty rules. Each symbol has a word, which keeps cycles short."""
    rng = random.Random(seed)
    symbols = symbols[: rng.randint(1, len(symbols))]
    lengths = rng.choice([(2, 2, 3), (1, 2, 2, 3, 4), (0, 1, 1, 2, 2, 3, 4)])
    rules = []
    for symbol in symbols:
        sides = {(Word(rng.choice(words)),): 1.5}
        for _ in range(rng.randint(1, 4)):
            side = (
                rng.choice(symbols) if rng.random() < 0.75 else Word(rng.choice(words))
                for _ in range(rng.choice(lengths))
            )
            sides.setdefault(tuple(side), rng.uniform(0.1, 1))
        rules += [Rule(symbol, side, weight / sum(sides.values())) for side, weight in sides.items()]
    return rules


def make_random_sentence(rules, seed, longest=5):
    """A sample of the grammar or, one time in five, any of its words. One in ten may have under two words."""
    rng = random.Random(seed)
    shortest = 0 if rng.random() < 0.1 else min(rng.choice([2, 3, 3, 4]), longest)
    for _ in range(100 if rng.random() < 0.8 else 0):
        tokens, pending, steps = [], [rules[0].parent], 0
        while pending and steps < 40:
            symbol, steps = pending.pop(), steps + 1
            if isinstance(symbol, Word):
                tokens.append(str(symbol))
            else:
                pending += rng.choice([rule for rule in rules if rule.parent == symbol]).children[::-1]
        if not pending and shortest <= len(tokens) <= longest:
            return tokens
    return rng.choices(Grammar.from_rules(rules).words, k=rng.randint(shortest, longest))


seeds = strategies.integers(0, 2**32)
problems = seeds.map(lambda seed: (rules := make_random_rules(seed), make_random_sentence(rules, seed)))
"""A strategy for a random grammar with a sentence."""
