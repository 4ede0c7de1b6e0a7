"""Every answer against the slow solver, on grammars with every kind of rule."""

import math
from collections import Counter
from itertools import combinations, islice

import numpy as np
import oracle
import pytest
from hypothesis import assume, given

from pcfgspn import Grammar
from pcfgspn.grammar.cnf import to_cnf
from pcfgspn.grammar.grammar import Rule, Word
from pcfgspn.graph.arithmetic import LOGS
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.weights import Weights


def create_parser(rules, **options):
    return CoreParser(Grammar.from_rules(rules), threads=1, **options)


def list_labelled_spans(rules, tokens):
    labels = dict.fromkeys(rule.parent for rule in rules)
    return [(label, *span) for label in labels for span in combinations(range(len(tokens) + 1), 2)]


def test_the_random_problems_are_mostly_long_enough_and_parsed():
    problems = [
        (rules := oracle.make_random_rules(seed), oracle.make_random_sentence(rules, seed)) for seed in range(200)
    ]
    assert sum(len(tokens) < 2 for _, tokens in problems) < 20
    assert sum(oracle.compute_total(*problem, rounds=5) > 0 for problem in problems) > 120


@given(oracle.problems)
def test_likelihood_and_inside_values(problem):
    rules, tokens = problem
    parser, reference = create_parser(rules), oracle.compute_inside(rules, tokens)
    assert math.exp(parser.score([tokens])[0]) == pytest.approx(reference["S", 0, len(tokens)], rel=1e-9, abs=0)
    chart = parser.chart(tokens)
    for span in list_labelled_spans(rules, tokens):
        assert chart.inside(*span) == pytest.approx(reference[span], rel=1e-9, abs=0)


@given(oracle.problems)
def test_posteriors(problem):
    rules, tokens = problem
    assume(len(tokens) <= 4 and oracle.compute_total(rules, tokens))
    chart = create_parser(rules).chart(tokens)
    listed = {span[:3]: span.posterior for span in chart.spans()}
    for span in list_labelled_spans(rules, tokens):
        assert (
            chart.posterior(*span)
            == listed.get(span, 0)
            == pytest.approx(oracle.compute_posterior(rules, tokens, *span), abs=1e-9)
        )


@given(oracle.problems, oracle.seeds)
def test_outside_values_even_where_inside_is_zero(problem, seed):
    rules, tokens = problem
    assume(tokens)
    spans, chart = list_labelled_spans(rules, tokens), create_parser(rules).chart(tokens)
    for label, start, end in spans[seed % 7 :: 7]:
        hole = oracle.compute_total(
            [*rules, Rule(label, (Word("hole"),), 1.0)], [*tokens[:start], "hole", *tokens[end:]]
        )
        assert chart.outside(label, start, end) == pytest.approx(hole, rel=1e-9, abs=0)


@pytest.mark.parametrize("in_logs", [False, True])
@given(problem=oracle.problems)
def test_expected_counts_of_the_users_rules(problem, in_logs):
    rules, tokens = problem
    parser = create_parser(rules)
    with pytest.MonkeyPatch.context() as patch:
        if in_logs:
            patch.setattr(Weights, "list_arithmetics", lambda *_: (LOGS,))
        counts = parser.expected_counts(parser.encode([tokens, tokens], weights=[2, 0.5])).counts
    assert counts / 2.5 == pytest.approx(oracle.compute_expected_counts(rules, tokens), abs=1e-9)


@given(oracle.problems, oracle.seeds)
def test_brackets_rule_out_only_the_users_crossing_constituents(problem, seed):
    rules, tokens = problem
    assume(len(tokens) > 2)
    first = seed % (len(tokens) - 1)
    last = min(first + 2 + seed // 8 % 2, len(tokens))
    parser = create_parser(rules)
    actual = parser.expected_counts(parser.encode([tokens], brackets=[[(first, last)]]))

    def allowed(label, start, end):
        return not (start < first < end < last or first < start < last < end)

    assert math.exp(actual.log_probs[0]) == pytest.approx(
        oracle.compute_total(rules, tokens, allowed=allowed), rel=1e-9, abs=0
    )
    assert actual.counts == pytest.approx(oracle.compute_expected_counts(rules, tokens, allowed=allowed), abs=1e-9)


@given(oracle.problems)
def test_k_best(problem):
    rules, tokens = problem
    parser = create_parser(rules)
    trees = list(islice(parser.chart(tokens).trees(), 8))
    weights = [math.exp(log_prob) for _, log_prob in trees]
    assert weights == pytest.approx(oracle.compute_total(rules, tokens, oracle.make_k_best_algebra(8)), rel=1e-9, abs=0)
    assert weights == pytest.approx([oracle.compute_tree_weight(rules, tree) for tree, _ in trees], rel=1e-9, abs=0)
    assert len({str(tree) for tree, _ in trees}) == len(trees)
    assert all(tree.leaves() == tokens for tree, _ in trees)
    [result] = parser.analyse([tokens], kbest=8)
    assert [scored.log_prob for scored in result.trees] == pytest.approx([log_prob for _, log_prob in trees])
    assert [scored.posterior * math.exp(result.log_prob) for scored in result.trees] == pytest.approx(weights)
    assert [scored.tree for scored in parser.analyse([tokens])[0].trees] == [tree for tree, _ in result.trees[:1]]


@given(oracle.problems)
def test_viterbi_counts_are_those_of_the_best_tree(problem):
    rules, tokens = problem
    parser = create_parser(rules)
    nodes = [node for tree, _ in islice(parser.chart(tokens).trees(), 1) for node in tree.subtrees()]
    used = Counter((node.label, tuple(getattr(child, "label", child) for child in node.children)) for node in nodes)
    assert parser.expected_counts([tokens], viterbi=True).by_rule() == used


@given(oracle.problems)
def test_tree_counts(problem):
    rules, tokens = problem
    assert create_parser(rules).count([tokens]) == [oracle.count_trees(rules, tokens)]


@given(oracle.problems)
def test_samples_follow_the_posterior(problem):
    rules, tokens = problem
    assume(likelihood := oracle.compute_total(rules, tokens))
    [result] = create_parser(rules).analyse([tokens], samples=500)
    drawn = Counter(str(tree) for tree, _ in result.trees)
    for text, tree in {str(tree): tree for tree, _ in result.trees}.items():
        expected = 500 * oracle.compute_tree_weight(rules, tree) / likelihood
        assert abs(drawn[text] - expected) < 5 * math.sqrt(expected) + 3


@given(oracle.problems)
def test_strict_normal_form_keeps_probabilities_and_sums(problem):
    rules, tokens = problem
    normal = to_cnf(Grammar.from_rules(rules))
    for parent, children, _ in normal.rules():
        shape = tuple(isinstance(child, Word) for child in children)
        assert shape in [(True,), (False, False)] or (not shape and normal.start not in normal.children)
        assert shape or parent == normal.symbols[normal.start]
    assert np.bincount(normal.parents, normal.weights) == pytest.approx(1, abs=1e-9)
    assert oracle.compute_total(list(normal.rules()), tokens) == pytest.approx(
        oracle.compute_total(rules, tokens), rel=1e-9, abs=0
    )
