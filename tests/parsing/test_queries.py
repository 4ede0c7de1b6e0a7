import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest
from automaton_oracle import NotConvergedError, compute_mass, list_words
from hypothesis import given, reject
from oracle import compute_tree_weight, make_random_rules, make_random_sentence, seeds

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar, Rule, Word
from pcfgspn.parsing.core import CoreParser

CHAINS = """
S -> A [0.5] | B [0.3] | S S [0.1] | 'x' [0.1]
A -> B [0.4] | 'x' [0.3] | 'y' [0.3]
B -> A [0.2] | S [0.1] | 'x' [0.7]
"""


def build_parser(text, **options):
    return CoreParser(Grammar.fromstring(text, **options), threads=1)


def generate_query(seed):
    """Constraints are drawn mostly from what the sentence can have, and often share a span."""
    rng, rules = random.Random(seed), make_random_rules(seed)
    parser, tokens = CoreParser(Grammar.from_rules(rules), threads=1), make_random_sentence(rules, seed, 4)
    spans = [span[:3] for span in parser.chart(tokens).spans()]
    constraints = rng.sample(spans, min(len(spans), rng.randint(0, 3)))
    if constraints and rng.random() < 0.5:
        constraints[1:2] = [(rng.choice(rules).parent, *constraints[0][1:])]
    constraints, cut = list(dict.fromkeys(constraints)), rng.randint(0, 3)
    pattern = [
        rng.choice([token, token, "<?>", {word: rng.uniform(0.1, 2) for word in list_words(rules)}]) for token in tokens
    ]
    return rules, parser, tokens, pattern + ["<*>"] * (rng.random() < 0.4), constraints[:cut], constraints[cut:]


@given(seeds)
def test_probabilities_gaps_and_spans_match_the_oracle(seed):
    rules, parser, _, pattern, required, forbidden = generate_query(seed)
    [answer] = parser.query([pattern], given=required, without=forbidden, spans=0)
    try:
        total, whole = compute_mass(rules, pattern, required, forbidden), compute_mass(rules, pattern)
    except NotConvergedError:
        reject()
    assert math.exp(answer.log_prob) == pytest.approx(total, rel=1e-9, abs=1e-13 * whole)
    if answer.status != "ok":
        return
    tolerance = 1e-12 * whole / total
    assert [gap.position for gap in answer.gaps] == [i for i, t in enumerate(answer.tokens) if t == "<?>"]
    for position, words in answer.gaps:
        assert sum(words.values()) == pytest.approx(1, abs=1e-12)
        weight = 1 if pattern[position] == "<?>" else pattern[position][next(iter(words))]
        word = next(iter(words))
        filled = [*pattern[:position], {word: weight}, *pattern[position + 1 :]]
        assert words[word] == pytest.approx(compute_mass(rules, filled, required, forbidden) / total, abs=tolerance)
    actual = {span[:3]: span.posterior for span in answer.spans if span.end is not None}
    bounds = {span[1:] for span in [*required, *forbidden, *list(actual)[-1:]]}
    for span in ((label, *bound) for label in parser.scheduler.weights.grammar.symbols for bound in bounds):
        expected = 1 - compute_mass(rules, pattern, required, [*forbidden, span]) / total
        assert actual.get(span, 0) == pytest.approx(expected, abs=tolerance)


def list_constituents(tree):
    return {(node.label, start, end) for node, start, end in tree.constituents()}


@given(seeds)
def test_best_trees_are_the_best_of_those_that_meet_the_constraints(seed):
    rules, parser, tokens, _, required, forbidden = generate_query(seed)
    [answer] = parser.query([tokens], given=required, without=forbidden, kbest=4)
    assert len({str(tree) for tree, _ in answer.trees}) == len(answer.trees) >= (answer.status == "ok")
    for tree, log_prob in answer.trees:
        assert list_constituents(tree) >= set(required)
        assert not list_constituents(tree) & set(forbidden)
        assert math.exp(log_prob) == pytest.approx(compute_tree_weight(rules, tree))
    [free] = parser.analyse([tokens], kbest=100)
    expected = [
        log_prob
        for tree, log_prob in free.trees
        if list_constituents(tree) >= set(required) and not list_constituents(tree) & set(forbidden)
    ][:4]
    assert [log_prob for _, log_prob in answer.trees[: len(expected)]] == pytest.approx(expected)


@pytest.mark.parametrize("labels", ["A", "B", "AB", "SAB"])
@pytest.mark.parametrize("pattern", [["x"], ["<?>", "x"], ["x", "<*>"]])
def test_labels_in_the_middle_of_a_unary_cycle(labels, pattern):
    parser, required = build_parser(CHAINS), [(label, 0, 1) for label in labels]
    [answer] = parser.query([pattern], given=required)
    assert math.exp(answer.log_prob) == pytest.approx(
        compute_mass(list(parser.scheduler.weights.grammar.rules()), pattern, required)
    )


def test_a_label_that_several_symbols_share():
    grammar = Grammar.fromstring(CHAINS)
    parser, rules = CoreParser(replace(grammar, labels=("S", "X", "X")), threads=1), list(grammar.rules())
    neither = compute_mass(rules, "xx", without=[("A", 0, 1), ("B", 0, 1)])
    [without], [required] = (parser.query(["x x"], spans=0, **{key: ["X:0:1"]}) for key in ("without", "given"))
    assert math.exp(without.log_prob) == pytest.approx(neither)
    assert math.exp(required.log_prob) == pytest.approx(compute_mass(rules, "xx") - neither)
    assert {span[:3]: span.posterior for span in required.spans}["X", 0, 1] == pytest.approx(1)


def test_dense_grammars():
    rng = np.random.default_rng(0)
    root, binary, emissions = rng.random(3), rng.random((3, 9, 9)), rng.random((6, 2))
    arrays = (root / root.sum(), binary / binary.sum((1, 2), keepdims=True), emissions / emissions.sum(1)[:, None])
    parser = CoreParser(grammar := Grammar.from_arrays(*arrays), threads=1)
    rules = sorted(grammar.rules(), key=lambda rule: rule.parent != "ROOT")
    assert parser.scheduler.weights.is_dense
    for key in ("given", "without"):
        constraint = {key: [(grammar.symbols[1], 0, 2)]}
        [answer] = parser.query(["0 <?> 1 <*>"], **constraint)
        masses = [compute_mass(rules, ["0", word, "1", "<*>"], **constraint) for word in "01"]
        assert math.exp(answer.log_prob) == pytest.approx(sum(masses))
        assert answer.gaps[0].words["0"] == pytest.approx(masses[0] / sum(masses))


@pytest.mark.parametrize("ending", [[], ["<*>"]])
def test_values_beyond_the_range_of_floats(ending):
    rules = [
        Rule("S", ("A", Word("a")), 0.5),
        Rule("S", ("B", "E"), 0.5),
        *(Rule("A", side, 0.5) for side in ((Word("x"), "A"), (Word("x"),))),
        *(Rule("B", side, weight) for side, weight in (((Word("x"), "B"), 1e-100), ((Word("x"),), 1))),
        *(Rule("E", (Word(word), Word("end")), weight) for word, weight in (("b", 0.25), ("c", 0.75))),
    ]
    parser = CoreParser(Grammar.from_rules(rules), threads=1)
    [answer] = parser.query([["x"] * 9 + ["<?>", "end", *ending]], given=["B:1:9"])
    assert answer.log_prob == pytest.approx(math.log(0.5) + 8 * math.log(1e-100))
    assert answer.gaps[0].words == pytest.approx({"c": 0.75, "b": 0.25})


def test_a_weighted_choice_changes_the_best_words():
    parser = build_parser("S -> 'a' [0.7] | 'b' [0.2] | '<unk>' [0.1]")
    [answer] = parser.query([[{"a": 0.1, "b": 1, "new": 1, "newer": 0.2}]], kbest=9)
    assert [str(tree) for tree, _ in answer.trees] == ["(S b)", "(S new)", "(S a)", "(S newer)"]
    assert [math.exp(log_prob) for _, log_prob in answer.trees] == pytest.approx([0.2, 0.1, 0.07, 0.02])
    assert answer.gaps[0].words["new"] == pytest.approx(0.1 / 0.39)
    assert answer.unknown == ["new", "newer"]


def test_command(run, tmp_path):
    (grammar := tmp_path / "g.pcfg").write_text("S -> S S [0.6] | 'y' [0.3] | 'z' [0.1]")

    def run_query(*arguments):
        return list(map(json.loads, run("query", "-g", grammar, *arguments).stdout.splitlines()))

    gap, anything, unknown, blank, long = run_query("y <?>", "<*>", "w <*>", "", "y y y y", "--max-length", 3)
    assert gap["gaps"] == [{"position": 1, "words": pytest.approx({"y": 0.75, "z": 0.25})}]
    assert gap["trees"] == [
        {"tree": "(S (S y) (S y))", "log_prob": pytest.approx(math.log(0.054)), "posterior": pytest.approx(0.75)}
    ]
    assert anything["log_prob"] == pytest.approx(math.log(2 / 3))
    assert [one["status"] for one in (unknown, blank, long)] == ["unknown_word", "empty", "too_long"]
    lengths = run_query("--length", 1, "--length", 3)
    assert [math.exp(one["log_prob"]) for one in lengths] == pytest.approx([0.4, 2 * 0.6**2 * 0.4**3])
    crossed, short = run_query("y y y", "y y", "--given", "S:0:2", "--given", "S:1:3")
    assert (crossed["status"], crossed["log_prob"]) == ("no_parse", None)
    assert "S:1:3" in short["reason"]
    assert "0.7500  y" in run("query", "-g", grammar, "y <?>", "--format", "pretty").stdout


@pytest.mark.parametrize(
    ("pattern", "keywords", "message"),
    [
        ("x <*>", {"without": ["A:0:2"]}, "reaches into"),
        ("x", {"given": ["Q:0:1"]}, "no symbol 'Q'"),
        ("x", {"given": ["A:1:1"]}, "covers no word"),
        ("x", {"given": ["A:0"]}, "such as NP:0:2"),
        ([{"x": -1}], {}, "finite weights"),
        ([3], {}, "3 is not one"),
    ],
)
def test_invalid_queries_are_rejected(pattern, keywords, message):
    with pytest.raises(InputError, match=message):
        build_parser(CHAINS).query([pattern], **keywords)
