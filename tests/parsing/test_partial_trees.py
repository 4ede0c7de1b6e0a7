"""The spans and partial trees of a prefix."""

import json
import math
import random
from dataclasses import replace
from unittest.mock import patch

import pytest
from automaton_oracle import NotConvergedError, compute_mass
from hypothesis import assume, given, reject, settings
from oracle import problems, seeds
from partial_oracle import (
    compute_partial_weights,
    count_trees,
    list_prefix_spans,
    list_trees,
    make_finite_rules,
    make_latent_rules,
    sum_partial_trees,
)

from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.distributions.partial import search

HORSE = "the horse raced past the barn"


def create_parser(rules, labels=None):
    grammar = Grammar.from_rules(rules)
    if labels:
        grammar = replace(grammar, labels=tuple(labels.get(symbol, symbol) for symbol in grammar.symbols))
    return CoreParser(grammar, threads=1)


def create_finite_case(seed, rules, labels=None):
    """The grammar's trees, and a prefix of one of them."""
    assume(count_trees(rules, "S") < 5000)
    rng = random.Random(seed)
    trees = list_trees(rules, labels)
    example = rng.choice(trees)[0]
    assume(words := example.leaves())
    return rng, trees, example, words[: rng.randint(1, len(words))]


def filter_by_prefix(trees, prefix):
    return [(tree, weight) for tree, weight in trees if tree.leaves()[: len(prefix)] == prefix]


def assert_matches_enumeration(answer, trees, length, count):
    total, partial, spans = sum_partial_trees([(tree, weight) for tree, weight in trees if weight], length)
    assert math.exp(answer.log_prob) == pytest.approx(total)
    assert {span[:3]: span.posterior * total for span in answer.spans or () if span.posterior > 1e-12} == pytest.approx(
        spans
    )
    actual = {str(scored.tree): math.exp(scored.log_prob) for scored in answer.trees}
    assert list(actual.values()) == pytest.approx(sorted(partial.values(), reverse=True)[:count])
    assert actual == pytest.approx({tree: partial[tree] for tree in actual})
    assert [scored.posterior * total for scored in answer.trees] == pytest.approx(list(actual.values()))


@given(seeds)
def test_finite_grammars_match_enumeration(seed):
    rules = make_finite_rules(seed)
    rng, trees, _, prefix = create_finite_case(seed, rules)
    count = rng.choice([1, 3, 1000])
    [answer] = create_parser(rules).query([[*prefix, "<*>"]], kbest=count, spans=0)
    assert_matches_enumeration(answer, filter_by_prefix(trees, prefix), len(prefix), count)


@settings(max_examples=80)
@given(seeds)
def test_evidence_on_a_prefix_matches_enumeration(seed):
    rules = make_finite_rules(seed)
    rng, trees, example, prefix = create_finite_case(seed, rules)
    length = len(prefix)

    def sample_subset(options, max_count):
        return rng.sample(sorted(options), min(rng.randint(0, max_count), len(options)))

    selected = {span for span in list_prefix_spans(example, length) if span[2]}
    others = {
        span for tree, _ in filter_by_prefix(trees, prefix)[:50] for span in list_prefix_spans(tree, length) if span[2]
    }
    required, forbidden, brackets = (
        sample_subset(selected, 2),
        sample_subset(others - selected, 2),
        [span[1:] for span in sample_subset(selected, 1)],
    )
    factors = {span: rng.uniform(0.2, 5) for span in sample_subset(others, 2)}
    choices = {position: {"x": rng.uniform(0.2, 2), "y": 1} for position in sample_subset(range(length), 1)}
    tags = {position: example.tagged()[position][1] for position in sample_subset({*range(length)} - {*choices}, 1)}

    def compute_factor(tree):
        spans = [(node.label, start, end) for node, start, end in tree.constituents()]
        tagged = tree.tagged()
        fits = len(tagged) >= length and all(
            (word == tagged[position][0] or position in choices)
            and tags.get(position, tagged[position][1]) == tagged[position][1]
            for position, word in enumerate(prefix)
        )
        crosses = any(start < i < end < j or i < start < j < end for _, start, end in spans for i, j in brackets)
        if not fits or crosses or not {*required} <= {*spans} or {*forbidden} & {*spans}:
            return 0
        chosen = [words[tagged[position][0]] for position, words in choices.items()]
        return math.prod([*chosen, *(factors.get(span, 1) for span in spans)])

    tokens = [
        choices.get(position) or ((word, tags[position]) if position in tags else word)
        for position, word in enumerate(prefix)
    ]
    count = rng.choice([1, 3, 1000])
    [answer] = create_parser(rules).query(
        [[*tokens, "<*>"]],
        kbest=count,
        spans=0,
        given=required,
        without=forbidden,
        brackets=[brackets],
        span_weights=[{span: math.log(multiplier) for span, multiplier in factors.items()}],
    )
    assert_matches_enumeration(answer, [(tree, weight * compute_factor(tree)) for tree, weight in trees], length, count)


@pytest.mark.parametrize("wide_beam_operations", [search.WIDE_BEAM_OPERATIONS, 0])
@given(seeds)
def test_latent_grammars_match_enumeration(wide_beam_operations, seed):
    rules, labels = make_latent_rules(seed)
    rng, trees, _, prefix = create_finite_case(seed, rules, labels)
    count = rng.choice([1, 3, 1000])
    with patch.object(search, "WIDE_BEAM_OPERATIONS", wide_beam_operations):
        [answer] = create_parser(rules, labels).query([[*prefix, "<*>"]], kbest=count, spans=0)
    assert_matches_enumeration(answer, filter_by_prefix(trees, prefix), len(prefix), count)


@settings(max_examples=25)
@given(problems)
def test_recursive_grammars_match_the_slow_solver(problem):
    rules, tokens = problem
    assume(tokens)
    pattern = [*tokens[:3], "<*>"]
    length = len(pattern) - 1
    parser = create_parser(rules)
    [answer] = parser.query([pattern], kbest=6, spans=0)
    assume(answer.status == "ok")
    try:
        total = compute_mass(rules, pattern)
        actual = {span[:3]: span.posterior for span in answer.spans}
        for label in parser.labels:
            # In the solver's automaton, all words beyond the prefix lead to one last state.
            expected = 1 - compute_mass(rules, pattern, without=[(label, length - 1, length + 1)]) / total
            assert actual.get((label, length - 1, None), 0) == pytest.approx(expected, abs=1e-9)
        weights = [math.exp(scored.log_prob) for scored in answer.trees]
        assert weights == pytest.approx(compute_partial_weights(rules, [scored.tree for scored in answer.trees]))
    except NotConvergedError:
        reject()
    assert len({str(scored.tree) for scored in answer.trees}) == len(weights)

    # A neutral weight on the last word sends the same question to the search, which shares nothing with the chart's.
    [searched] = parser.query([pattern], kbest=6, span_weights=[{("S", length - 1, length): 0.0}])
    assert [math.exp(scored.log_prob) for scored in searched.trees] == pytest.approx(weights)


def test_left_recursion_has_endless_partial_trees():
    parser = CoreParser(Grammar.fromstring("S -> S 'b' [0.25] | 'a' [0.75]"), threads=1)
    [answer] = parser.query(["a <*>"], kbest=3, spans=0)
    assert [(str(scored.tree), scored.posterior) for scored in answer.trees] == [
        ("(S a)", pytest.approx(3 / 4)),
        ("(S (S a))", pytest.approx(3 / 16)),
        ("(S (S (S a)))", pytest.approx(3 / 64)),
    ]
    assert answer.spans == [("S", 0, None, pytest.approx(1 / 4)), ("S", 0, 1, pytest.approx(1))]


def test_a_recursive_helper_is_summed_out():
    rules = Grammar.fromstring("S -> H 'c' [0.6] | 'a' B [0.4]\nH -> H 'b' [0.5] | 'a' 'b' [0.5]\nB -> 'b' [1]").rules()
    [answer] = create_parser(list(rules), {"H": ""}).query(["a b <*>"], kbest=5)
    assert {str(scored.tree): scored.posterior for scored in answer.trees} == pytest.approx(
        {"(S a b)": 0.6, "(S a (B b))": 0.4}
    )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_total_weights_beyond_the_range_of_floats(scale):
    grammar = Grammar.fromstring("S -> A A A [1]\nA -> 'x' [0.75] | B [0.25]\nB -> 'x' [1]")
    weights = [
        weight * (1 if rule.parent == "B" else scale)
        for rule, weight in zip(grammar.rules(), grammar.weights, strict=True)
    ]
    [answer] = CoreParser(grammar.with_weights(weights), threads=1).query(["x <*>"], kbest=3, spans=0.5)
    assert {str(scored.tree): scored.posterior for scored in answer.trees} == pytest.approx(
        {"(S (A x))": 0.75, "(S (A (B x)))": 0.25}
    )
    assert [span[:3] for span in answer.spans] == [("S", 0, None), ("A", 0, 1)]


def test_the_command(run):
    lines = run("query", "-g", "garden-path", "--kbest", 9, "--spans", 0.01, f"{HORSE} <*>", "<*>").stdout.splitlines()
    answer, nothing = map(json.loads, lines)
    assert "(VP (Intransitive raced)" in answer["trees"][0]["tree"]
    assert {"label": "Relative", "start": 2, "end": 6, "posterior": pytest.approx(0.029, abs=1e-3)} in answer["spans"]
    assert answer["spans"][0]["end"] is None
    assert (nothing["status"], nothing["trees"], nothing["spans"]) == ("ok", [], [])
    assert "of the prefix's" in run("query", "-g", "garden-path", "--format", "pretty", f"{HORSE} <*>").stdout


def test_english():
    parser = CoreParser(Grammar.load("english"), threads=1)
    one, two = parser.query(["The old horse <*>", "Dogs bark. The old horse <*>"], kbest=200, spans=0.01)
    posteriors = [scored.posterior for scored in one.trees]
    assert posteriors == sorted(posteriors, reverse=True)
    assert 0.97 < sum(posteriors) <= 1
    assert len({str(scored.tree) for scored in one.trees}) == 200
    assert "(NP (DT The) (JJ old) (NN horse))" in str(one.trees[0].tree)
    # The chart's posterior of a tag is the sum over the trees that have it, up to those that are not listed.
    listed = sum(scored.posterior for scored in one.trees if scored.tree.tagged()[2] == ("horse", "NN"))
    [tag] = [span for span in one.spans if span[:3] == ("NN", 2, 3)]
    assert listed <= tag.posterior <= listed + 1 - sum(posteriors) + 1e-9

    assert two.trees[0].tree.leaves() == ["Dogs", "bark", ".", "The", "old", "horse"]
    assert two.trees[0].tree.children[1:] == one.trees[0].tree.children
    assert [span[:3] for span in two.spans if span.label == "ROOT" and span.posterior > 0.5] == [("ROOT", 0, None)]
