"""A small treebank with two features that its labels omit and a latent grammar can learn: case and number."""

import random
from functools import cache

import nltk
import numpy as np

from pcfgspn.learning.estimation import estimate


def make_toy_trees(count=150, seed=0):
    choose = random.Random(seed).choice

    def make_phrase(case, plural):
        if choose([True, False]):
            return f"(NP (PRP {[['he', 'they'], ['him', 'them']][case][plural]}))"
        return f"(NP (DT the) (NN {choose(['dog', 'cat', 'saw'])}{'s' * plural}))"

    def make_sentence():
        plural, direct_object = choose([0, 1]), make_phrase(1, choose([0, 1]))
        verb = f"(VB {choose(['like', 'saw', 'see'])}{'s' * (1 - plural)})"
        location = f"(PP-LOC (IN near) {make_phrase(1, choose([0, 1]))})"
        rest = choose(
            [
                direct_object,
                direct_object,
                f"{direct_object} {location}",
                f"(NP {direct_object} {location})",
                f"(NP {direct_object})",
            ]
        )
        return f"( (S {make_phrase(0, plural).replace('NP', 'NP-SBJ')} (VP {verb} {rest})))"

    return [nltk.Tree.fromstring(make_sentence()) for _ in range(count)]


@cache
def estimate_toy_grammar(product=1):
    return estimate(make_toy_trees(), split_merge=3, product=product, threads=1)


def compute_tree_probability(grammar, tree, right_branching=()):
    """The sum over every derivation of this tree, without the spelling of unseen words.

    Binarisation is left-branching, except under the labels in `right_branching`.
    """
    labels, size = np.array(grammar.labels), len(grammar.symbols)
    lengths, first_children = np.diff(grammar.offsets), grammar.children[grammar.offsets[:-1]]
    last_children = grammar.children[grammar.offsets[1:] - 1]

    def apply_rules(label, rules, child_values):
        return np.bincount(grammar.parents[rules], grammar.weights[rules] * child_values, size) * (labels == label)

    def compute_inside(label, children, in_right_branching=False):
        if isinstance(children[0], str):
            word = grammar.word_ids.get(children[0]) or grammar.read_token(children[0], 1)[0]
            return apply_rules(label, first_children == ~word, 1)
        if len(children) > 2 and (in_right_branching or label in right_branching):
            after = compute_inside("", children[1:], True)
            return apply_rules(
                label,
                lengths == 2,
                compute_inside(*children[0])[first_children[lengths == 2]] * after[last_children[lengths == 2]],
            )
        last = compute_inside(*children[-1])
        if len(children) == 1:
            unary = (lengths == 1) & (first_children >= 0)
            return apply_rules(label, unary, last[last_children[unary]])
        before = compute_inside("", children[:-1]) + (compute_inside(*children[0]) if len(children) == 2 else 0)
        return apply_rules(
            label, lengths == 2, before[first_children[lengths == 2]] * last[last_children[lengths == 2]]
        )

    return compute_inside(*tree)[grammar.start]


def generate_attachment_trees():
    """The preposition's object decides where it attaches, which a PCFG over these labels cannot model."""
    for subject in ("he", "they", "him", "them", "dogs"):
        for verb in ("saw", "like", "see"):
            for object_noun in ("dog", "cat", "cats"):
                prefix, phrase = f"(S (NP (N {subject})) (VP (V {verb})", f"(NP (D the) (N {object_noun}))"
                yield f"{prefix} {phrase} (PP (P near) (NP (D the) (N dog)))))"
                yield f"{prefix} (NP {phrase} (PP (P near) (NP (D the) (N cat))))))"
