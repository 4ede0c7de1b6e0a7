"""The Python API, numbers at the edge of a float's range, and limits."""

import math
import pickle
from dataclasses import replace

import nltk
import numpy as np
import pytest

from pcfgspn import Grammar, InputError, Parser

SENTENCE = ["astronomers", "saw", "stars", "with", "ears"]


def create_parser(text, weights="auto", **options):
    return Parser(Grammar.fromstring(text, weights=weights), **options)


@pytest.fixture
def astronomers():
    return Parser(Grammar.load("astronomers"))


def test_inside_and_outside_of_manning_and_schuetze(astronomers):
    chart = astronomers.chart(SENTENCE)
    assert chart.inside("VP", 1, 5) == pytest.approx(0.015876)
    assert chart.inside("NP", 1, 2) == pytest.approx(0.04)
    assert chart.outside("NP", 2, 5) == pytest.approx(0.07)
    assert chart.posterior("NP", 1, 2) == 0
    assert chart.expected_counts().by_rule()["VP", ("VP", "PP")] == pytest.approx(3 / 7)


@pytest.mark.parametrize(
    ("span", "message"), [(("XP", 0, 1), "no symbol 'XP'"), (("NP", 2, 6), "no span"), (("NP", 2, 2), "no span")]
)
def test_a_chart_rejects_what_it_does_not_have(astronomers, span, message):
    with pytest.raises(InputError, match=message):
        astronomers.chart(SENTENCE).posterior(*span)


def test_it_is_an_nltk_parser(astronomers):
    assert isinstance(astronomers, nltk.parse.api.ParserI)
    theirs = list(nltk.InsideChartParser(astronomers.grammar()).parse(SENTENCE))
    ours = astronomers.parse_all(SENTENCE)
    assert list(map(nltk.Tree.convert, ours)) == list(map(nltk.Tree.convert, theirs))
    assert [node.prob() for node in ours[1].subtrees()] == pytest.approx([node.prob() for node in theirs[1].subtrees()])
    assert astronomers.best([SENTENCE, ["saw"], "stars saw owls"]) == [nltk.Tree.convert(theirs[0]), None, None]
    assert [len(list(trees)) for trees in astronomers.parse_sents([SENTENCE, ["owls"]])] == [2, 0]


def test_no_sentences_and_a_bare_string(astronomers):
    assert len(astronomers.score([])) == len(astronomers.best([])) == astronomers.expected_counts([]).counts.sum() == 0
    with pytest.raises(InputError, match="list of sentences"):
        astronomers.score("stars saw ears")


def test_a_parser_and_its_results_pickle(astronomers):
    results = astronomers.analyse([SENTENCE], kbest=2)
    assert pickle.loads(pickle.dumps(results)) == results
    score = astronomers.score([SENTENCE])
    assert pickle.loads(pickle.dumps(astronomers)).score([SENTENCE]) == score


@pytest.mark.parametrize(("binary_rules", "limit"), [(64, 2000), (65, 500)])
def test_a_small_grammar_takes_longer_sentences(binary_rules, limit):
    parser = create_parser("S -> 'z' S [0.25] | 'z' [0.5] | " + "'y' " * binary_rules + "[0.25]")
    within, past = parser.score([["z"] * min(limit, 600), ["z"] * (limit + 1)])
    assert within == pytest.approx((min(limit, 600) - 1) * math.log(0.25) + math.log(0.5))
    assert np.isnan(past)


def test_the_trees_of_a_long_sentence_are_a_catalan_number():
    assert create_parser("S -> S S | 'z'").count([["z"] * 151]) == [math.comb(300, 150) // 151]


def test_trees_without_the_sentences_probability():
    parser = create_parser("S -> S S [0.4] | 'z' [0.6]")
    actual, failed = parser.analyse(["z z z", "y"], kbest=5, log_prob=False)
    assert (actual.status, actual.log_prob, failed.status) == ("ok", None, "unknown_word")
    assert [(tree.log_prob, tree.posterior) for tree in actual.trees] == [(pytest.approx(math.log(0.03456)), None)] * 2


def test_500_words_and_no_more_if_that_is_the_limit():
    parser = create_parser("S -> 'z' S [0.001] | 'z' [0.999]", max_length=500)
    first, second = parser.analyse([["z"] * 500, ["z"] * 501], spans=0.5, kbest=2)
    assert first.log_prob == pytest.approx(499 * math.log(0.001) + math.log(0.999), rel=1e-13)
    assert str(first.trees[0].tree) == "(S z " * 499 + "(S z" + ")" * 500
    assert len(first.spans) == 500
    assert repr(pickle.loads(pickle.dumps(first))) == repr(first)  # As it comes back from a cluster
    assert (second.status, second.log_prob) == ("too_long", None)
    assert np.isnan(parser.score([["z"] * 501])[0])


def test_counts_of_any_size():
    assert create_parser("S -> S S | 'a'").count([["a"] * 120]) == [math.comb(238, 119) // 120]


def test_a_sentence_that_cannot_fit_is_too_long():
    parser = create_parser("S -> S S | 'a'", max_memory=100_000)
    short, long = parser.analyse([["a"] * 10, ["a"] * 100])
    assert (short.status, long.status) == ("ok", "too_long")
    assert "KB" in long.reason


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("tiny", [1e-3, 1e-12, 1e-200, 5e-324])
def test_a_small_label_next_to_a_large_one(tiny, dtype):
    text = f"S -> 'x' A [0.5] | 'y' B [0.5]\nA -> 'z' A [{tiny}] | 'z' [{tiny}]\nB -> 'z' B [0.5] | 'z' [0.5]"
    actual = create_parser(text, "raw", dtype=dtype).expected_counts([["x"] + ["z"] * 40, ["y"] + ["z"] * 40])
    assert actual.log_probs == pytest.approx([math.log(0.5) + 40 * math.log(tiny), 41 * math.log(0.5)], rel=1e-6)
    assert actual.counts == pytest.approx([1, 1, 39, 1, 39, 1], rel=1e-5)


@pytest.mark.parametrize("weight", [1e-300, 1e-200, 1e200, 1e300])
def test_extreme_weights_in_unary_and_empty_rules(weight):
    text = "\n".join(
        f"{rule} [{weight}]" for rule in ["S -> A E", "S -> S S", "A -> B", "B -> 'b'", "E -> F F", "F ->"]
    )
    actual = create_parser(text, "raw").expected_counts([["b", "b"]])
    assert actual.log_probs[0] == pytest.approx(13 * math.log(weight))
    assert actual.counts == pytest.approx([2, 1, 2, 2, 2, 4])


@pytest.mark.parametrize(
    "text",
    [
        "S -> Loop [1]\nLoop -> Back [1] | 'a' [1]\nBack -> Loop [1]",
        "S -> Loop 'a' [1]\nLoop -> Loop Loop [1] | [1]",
        "S -> Loop [1]\nLoop -> Loop E [0.5] | 'a' [1]\nE -> [2]",
    ],
)
def test_a_divergent_cycle_is_rejected_by_name(text):
    with pytest.raises(InputError, match=r"Loop.*diverges"):
        create_parser(text, "raw").best([["a"]])


def test_a_rule_of_weight_zero_gives_no_tree():
    parser = create_parser("S -> 'a' [1] | 'b' [0] | S [0]")
    assert parser.count([["a"], ["b"]]) == [1, 0]
    assert parser.with_weights(np.array([0, 0.5, 0.5])).score([["a"], ["b"]]).tolist() == [-math.inf, 0]


def test_symbols_that_share_a_label_count_once():
    grammar = Grammar.fromstring(
        "S -> A [0.5] | B [0.3] | 'x' [0.2]\nA -> B [0.5] | 'x' [0.5]\nB -> A [0.1] | 'x' [0.9]"
    )
    chart = Parser(replace(grammar, labels=("S", "X", "X"))).chart(["x"])
    assert chart.posterior("X", 0, 1) == pytest.approx(0.8)


def test_the_mbr_tree_need_not_be_the_best_one():
    rules = "S -> 'a' R [0.4] | L 'c' [0.3] | L C [0.3]\nR -> 'b' 'c' [1]\nL -> 'a' 'b' [1]\nC -> 'c' [1]"
    parser = create_parser(rules)
    trees = [
        str(parser.analyse(["a b c"], **options)[0].trees[0].tree)
        for options in ({}, {"decode": "mbr"}, {"decode": "mbr", "penalty": 0.7})
    ]
    assert trees == ["(S a (R b c))", "(S (L a b) c)", "(S a b c)"]


def test_results_do_not_depend_on_threads(monkeypatch):
    monkeypatch.setattr("pcfgspn.parsing.scheduling.CHUNK_COST", 1)
    text = [["a"] * length for length in range(1, 30)]
    one, three = (create_parser("S -> S S [0.3] | S S S [0.1] | 'a' [0.6]", threads=threads) for threads in (1, 3))
    assert one.expected_counts(text).counts.tolist() == three.expected_counts(text).counts.tolist()
    assert one.analyse(text, samples=2, seed=5) == three.analyse(text, samples=2, seed=5)


METHODS = ["score", "best", "count", "surprisal", "measures", "expected_counts", "span_posteriors", "encode"]


@pytest.mark.parametrize("method", [*METHODS, "next_word_probs", "masked_word_probs"])
@pytest.mark.parametrize(("limit", "value"), [("max_length", 50), ("max_memory", 100_000)])
def test_a_skipped_sentence_is_reported_and_an_ungrammatical_one_is_not(caplog, method, limit, value):
    call = getattr(create_parser("S -> S S | 'a' 'a'", **{limit: value}), method)
    call([["a"] * 3, ["a"] * 2])
    assert not caplog.records
    call([["a"] * 3, ["a"] * 100, ["a"] * 2])
    [message] = caplog.messages
    assert "too_long: 2. " in message
    assert limit in message


def test_the_source_grammar_follows_new_weights(astronomers):
    grammar = astronomers.source_grammar
    assert isinstance(grammar, Grammar)
    assert astronomers.with_weights(grammar.weights / 2).source_grammar.weights == pytest.approx(grammar.weights / 2)
