"""Where a latent grammar's posteriors are exact, and how they are captioned where they are not."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from latent_oracle import estimate_small_model
from treebanks import estimate_toy_grammar, make_toy_trees

from pcfgspn import Grammar, Parser, train
from pcfgspn.parsing.input.encoding import encode
from pcfgspn.parsing.page.captions import caption_trees
from pcfgspn.parsing.page.partial_tree_tracking import compute_steps

SENTENCE = ["he", "saws", "them", "near", "the", "dog"]


@pytest.mark.parametrize("featured", [False, True])
def test_two_choices_of_words_follow_their_joint_probability(featured):
    parser = Parser(estimate_small_model(featured, experts=2).weights.grammar, threads=1)
    pattern = [{"cats": 0.3, "fish": 0.7}, "fish", {"swim": 0.5, "cats": 0.2, "fish": 0.3}]
    weights = {
        (first, last): pattern[0][first] * pattern[2][last] * math.exp(parser.score([[first, "fish", last]])[0])
        for first, last in product(pattern[0], pattern[2])
    }
    expected = {words: weight / sum(weights.values()) for words, weight in weights.items()}

    trees = parser.query([pattern], kbest=1000)[0].trees
    posteriors = Counter()
    for scored in trees:
        posteriors[tuple(scored.tree.leaves()[::2])] += scored.posterior
    assert posteriors == pytest.approx(expected, abs=1e-6)
    assert (np.diff([scored.log_prob for scored in trees]) <= 0).all()
    assert parser.analyse([pattern], log_prob=False)[0].trees[0].tree == trees[0].tree

    samples = Counter(tuple(tree.leaves()[::2]) for tree, _ in parser.analyse([pattern], samples=2000)[0].trees)
    assert {words: samples[words] / 2000 for words in expected} == pytest.approx(expected, abs=0.04)


def test_the_last_step_of_a_page_has_the_grammars_posteriors():
    parser = Parser(estimate_toy_grammar(2), threads=1)
    [result] = parser.analyse([SENTENCE], kbest=100)
    expected = sorted((math.exp(log_prob - result.log_prob) for _, log_prob in result.trees), reverse=True)[:3]
    [steps] = compute_steps(parser.scheduler, encode(parser.scheduler.weights, [SENTENCE]), [len(SENTENCE) + 1], False)
    assert [hypothesis.posterior for hypothesis in steps[-1].hypotheses] == pytest.approx(expected)
    assert "the last step may prefer another tree" in parser.chart(SENTENCE)._repr_html_()


def test_a_caption_claims_a_ratio_only_if_it_holds():
    _, caption = caption_trees(Parser(estimate_toy_grammar(2)).analyse([SENTENCE], kbest=2)[0])[1]
    assert "(grammar), posterior" in caption
    assert "sentence's" not in caption
    [(_, caption)] = caption_trees(Parser(Grammar.fromstring("S -> 'a' [0.5] | 'b' [0.5]")).analyse(["a"])[0])
    assert caption == "p = 0.5, 100% of the sentence's"


def test_an_adapted_grammar_lists_distinct_trees_by_its_new_weights():
    original = estimate_toy_grammar()
    adapted = train([SENTENCE] * 5000 + [tree.leaves() for tree in make_toy_trees(5)], original, iterations=3).grammar
    before, after = (Parser(grammar).analyse([SENTENCE], kbest=5)[0] for grammar in (original, adapted))
    assert len({str(tree) for tree, _ in after.trees}) == 5
    assert after.trees[0].log_prob == max(log_prob for _, log_prob in after.trees) > before.trees[0].log_prob
    assert after.trees[0].posterior != pytest.approx(before.trees[0].posterior, abs=1e-3)
