import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from automaton_oracle import NotConvergedError, compute_mass, compute_mass_and_entropy, list_words
from hypothesis import given, reject, settings
from oracle import problems

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar, Rule, Word
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.prefix import predictions

INF, NAN = math.inf, math.nan

# The natural logs of the prefix weights that genlm-grammar 0.2.0 gives, by line of treebank.txt from 0.
# Its total weights come from its `naive_bottom_up`: on this grammar its `agenda` stops at 0.01, not 1.
GENLM_PREFIXES = {
    31: [
        -7.40776854193, -16.37722103121, -23.74485434879, -29.4371279713, -33.35184458284,
        -38.82774123072, -41.42183693911, -49.92724275885, -55.28598780428, -57.46876844565,
    ],
    48: [
        -3.08851580187, -10.76150046526, -16.15646193582, -19.38360960153, -21.38967070416,
        -27.92455420597, -30.45417126692, -32.33815410577, -34.31877989854,
    ],
    50: [
        -5.29614233235, -13.69821690193, -16.51146230258, -23.26361758904, -26.14630861519,
        -36.31635113746, -38.1104472428,
    ],
}  # fmt: skip


def build_parser(text, **options):
    return CoreParser(Grammar.fromstring(text, **options), threads=1)


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_published_cases():
    cases = json.loads((Path(__file__).parents[1] / "cases/cases.json").read_text())
    cases = [case for case in cases if "surprisal" in case["expect"]]
    assert len(cases) >= 6
    for case in cases:
        parser, expect = build_parser(case["grammar"]), case["expect"]
        assert_close(np.concatenate(parser.surprisal(case["sentences"])), np.concatenate(expect["surprisal"]))
        if "entropy" in expect:
            assert_close(parser.measures(case["sentences"], entropy=True).entropy, np.concatenate(expect["entropy"]))


def check_against_oracle(rules, tokens, measures):
    patterns = [[*tokens[:k], "<*>"] for k in range(len(tokens) + 1)] + [tokens]
    masses, entropies = np.array([compute_mass_and_entropy(rules, pattern) for pattern in patterns]).T
    with np.errstate(all="ignore"):
        assert_close(measures.surprisal, np.log2(masses[:-1] / masses[1:]))
    if measures.entropy is not None:
        assert_close(measures.entropy, entropies[1:], 1e-8)
        assert_close(measures.entropy_reduction, np.maximum(-np.diff(entropies), 0), 1e-7)
    if tokens and masses[-2]:
        expected = {word: compute_mass(rules, [*tokens, word, "<*>"]) / masses[-2] for word in list_words(rules)}
        expected = {word: p for word, p in (expected | {"</s>": masses[-1] / masses[-2]}).items() if p}
        actual = dict(zip(measures.next_words[-2][: len(expected)], measures.next_probabilities[-2], strict=False))
        assert actual == pytest.approx(expected)
        assert_close(measures.next_entropy[-2], -sum(p * math.log2(p) for p in expected.values()))


@pytest.mark.parametrize("logs", [False, True])
@settings(max_examples=20)
@given(problems)
def test_random_grammars_match_the_oracle(logs, problem):
    rules, tokens = problem
    if logs:  # Weights that are no probabilities
        rules = [rule._replace(weight=rule.weight * (0.5 if len(rule.children) > 1 else 0.9)) for rule in rules]
    parser = CoreParser(Grammar.from_rules(rules), threads=1)
    with pytest.MonkeyPatch.context() as patch:
        if logs:
            patch.setattr(predictions, "LOG_RANGE", 0)  # Nothing fits floats, so every pass is in logs.
        plain, full = (parser.measures([tokens], with_entropy, next_words=9) for with_entropy in (False, True))
    try:
        check_against_oracle(rules, tokens, full)
    except NotConvergedError:
        reject()
    assert_close(plain.surprisal, full.surprisal)
    assert_close(plain.next_entropy, full.next_entropy)
    possible = np.isfinite(plain.surprisal)
    assert_close((plain.syntactic_surprisal + plain.lexical_surprisal)[possible], plain.surprisal[possible])


def test_dense_grammar_in_both_precisions():
    rng = np.random.default_rng(0)
    root, binary, emissions = rng.random(3), rng.random((3, 9, 9)), rng.random((6, 2))
    grammar = Grammar.from_arrays(root, binary / binary.sum((1, 2), keepdims=True), emissions / 2)
    rules, tokens = sorted(grammar.rules(), key=lambda rule: rule.parent != "ROOT"), list("010")
    double, single = (CoreParser(grammar, 1, dtype) for dtype in ("float64", "float32"))
    assert double.scheduler.weights.is_dense
    check_against_oracle(rules, tokens, full := double.measures([tokens], True, 3))
    assert_close(double.surprisal([tokens])[0], full.surprisal)
    assert_close(single.surprisal([tokens])[0], full.surprisal, 1e-5)


def test_treebank_grammar(shared):
    parser = CoreParser(Grammar.load(shared / "bench/treebank.rules"), threads=1)
    lines = (shared / "bench/treebank.txt").read_text().splitlines()
    sentences = [lines[line] for line in GENLM_PREFIXES]
    for values, expected in zip(parser.surprisal(sentences), GENLM_PREFIXES.values(), strict=True):
        assert_close(-np.cumsum(values[:-1]) * math.log(2), expected, 1e-11)
    assert_close([-values.sum() * math.log(2) for values in parser.surprisal(lines[:9])], parser.score(lines[:9]))
    measures = parser.measures(sentences[:1], next_words=10**6)
    assert_close(np.nansum(measures.next_probabilities[:-1], axis=1), 1, 1e-12)
    for row, word in enumerate([*sentences[0].split()[1:], "</s>"]):
        [probability] = measures.next_probabilities[row, measures.next_words[row] == word]
        assert_close(-math.log2(probability), measures.surprisal[row + 1])


def test_syntactic_surprisal_is_that_of_the_tags_that_can_give_the_word():
    parser = build_parser(
        """
        S -> N [0.5] | V [0.25] | D 'of' [0.25]
        N -> 'fish' [0.25] | 'cat' [0.25] | D N [0.5]
        V -> 'fish' [0.25] | 'go' [0.75]
        D -> 'the' [1.0]
        """
    )
    measures = parser.measures(["fish", "the of"])
    assert_close(2**-measures.syntactic_surprisal, [0.5, 1, 0.5, 0.5, 1])
    assert_close(2**-measures.lexical_surprisal, [0.375, 1, 1, 1, 1])


def test_smoothing_does_not_reduce_syntactic_surprisal_to_zero():
    """If every tag could give every word, reaching such a tag would cost nothing."""
    parser = CoreParser(Grammar.load("english"), threads=1)
    measures = parser.measures(["The key is here .", "The key are here ."])
    expected, unexpected = measures.by_sentence(measures.syntactic_surprisal)
    assert unexpected[2] > expected[2] + 2


def test_a_latent_grammars_entropy_excludes_future_words_and_subsymbols(monkeypatch):
    grammar = Grammar.fromstring(
        """
        S -> A P0 [0.5] | A P1 [0.5]
        A -> 'a' [1]
        P0 -> N0 [0.25] | N1 [0.25] | N0 N1 [0.5]
        P1 -> N0 [0.5] | N1 N1 [0.5]
        N0 -> 'x' [0.5] | 'y' [0.5]
        N1 -> 'x' [0.5] | 'z' [0.5]
        """
    )
    grammar = replace(grammar, labels=tuple(symbol[0] for symbol in grammar.symbols))
    assert_close(CoreParser(grammar, 1).measures(["a y"], entropy=True).entropy_before[0], 1 + 1.25 + 1.5)
    monkeypatch.setattr("pcfgspn.parsing.model.has_subsymbols", lambda grammar: True)
    assert_close(
        CoreParser(grammar, 1).measures(["a y"], entropy=True).entropy_before[0], 1
    )  # P has one child, or two.


def test_entropy_is_infinite_only_while_a_critical_symbol_is_pending():
    parser = build_parser("S -> 'a' C | 'a' 'b' D\nC -> C C | 'b'\nD -> 'd' | 'e'")
    measures = parser.measures(["a b d"], entropy=True)
    assert_close(measures.entropy, [INF, INF, 0, 0])
    assert_close(measures.entropy_reduction, [NAN, NAN, NAN, 0])


def test_a_critical_symbol_that_derives_only_the_empty_string():
    measures = build_parser("S -> 'a' E 'b' | 'a' 'c'\nE -> E E | ''").measures(["a b", "a c"], entropy=True)
    assert_close(measures.surprisal, [0, 1, 0, 0, 1, 0])
    assert_close(measures.entropy, [INF, INF, INF, INF, 0, 0])


def test_the_only_surviving_parse_was_below_the_range_of_floats():
    rules = [
        Rule("S", ("A", Word("a")), 0.5),
        Rule("S", ("B", "E"), 0.5),
        *(Rule("A", side, 0.5) for side in ((Word("x"), "A"), (Word("x"),))),
        *(Rule("B", side, weight) for side, weight in (((Word("x"), "B"), 2.0**-400), ((Word("x"),), 1))),
        *(Rule("E", (Word("b"), Word(word)), 0.5) for word in "cd"),
    ]
    for dtype in ("float64", "float32"):
        for with_entropy in (False, True):
            measures = CoreParser(Grammar.from_rules(rules), 1, dtype).measures(
                ["x x x x b c", "x x x x a a"], with_entropy
            )
            assert_close(measures.surprisal, [0, 2, 1, 1, 1197, 1, 0, 0, 2, 1, 1, 1, INF, NAN], 1e-6)
    assert_close(measures.entropy[:7], [2.5, 2, 2, 2, 1, 0, 0])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_total_weights_beyond_the_range_of_floats(scale):
    grammar = Grammar.fromstring("S -> A A A\nA -> 'x' | 'y'")
    measures = CoreParser(replace(grammar, weights=grammar.weights * scale), 1).measures(["x y x"], True)
    assert_close(measures.surprisal, [1, 1, 1, 0])
    assert_close(measures.entropy, [2, 1, 0, 0])


def test_failures_keep_the_values_before_them():
    parser = CoreParser(Grammar.fromstring("S -> 'a' 'b' | 'b'"), threads=2, max_length=3)
    actual = parser.surprisal(["a a b", "a new b", "a", "", "a a a a", "a b"])
    assert_close(np.concatenate(actual), [*[1, INF, NAN, NAN] * 2, 1, INF, INF, *[NAN] * 5, 1, 0, 0])
    assert parser.surprisal([]) == []
    assert_close(build_parser("S -> S 'a'").measures(["a"], True, 1).surprisal, [INF, NAN])


def test_the_error_for_a_divergent_grammar_names_the_symbol():
    with pytest.raises(InputError, match="Big diverges"):
        build_parser("S -> Big [1]\nBig -> Big Big [1] | 'a' [1]", weights="raw").surprisal(["a"])
