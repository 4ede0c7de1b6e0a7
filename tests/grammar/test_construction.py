import pickle
from dataclasses import replace

import numpy as np
import pytest

from pcfgspn import Grammar, InputError, train
from pcfgspn.grammar.grammar import Rule, Word


def test_with_weights_checks_and_copies():
    grammar = Grammar.load("astronomers")
    good = grammar.weights.copy()
    for bad in (good[:-1], good[:, None], np.log(good), good * np.nan, good + np.inf, good * 1j, None, ["x"] * 12):
        with pytest.raises(InputError, match="weights must"):
            grammar.with_weights(bad)
    other = grammar.with_weights(good)
    good[:] = 0
    assert other.weights.tolist() == grammar.weights.tolist()


def test_arrays_are_read_only():
    grammar = Grammar.load("astronomers")
    for each in (grammar, grammar.with_weights([1] * 12), pickle.loads(pickle.dumps(grammar, 4))):
        for array in (each.parents, each.offsets, each.children, each.weights):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 1


@pytest.mark.parametrize(
    "change",
    [
        {"start": 2},
        {"parents": [0, 2]},
        {"children": [1, 1, -2]},
        {"children": [1.0, 1.0, -1.0]},
        {"offsets": [0, 2, 4]},
        {"offsets": [0, 3]},
        {"weights": [1]},
        {"pseudocounts": [1]},
        {"labels": ("S",)},
    ],
)
def test_no_grammar_has_an_index_out_of_range(change):
    with pytest.raises(InputError):
        replace(Grammar.fromstring("S -> A A\nA -> 'x'"), **change)


def test_from_rules_merges_duplicates(tmp_path):
    rules = [Rule("S", (Word("cafe\u0301"),), 0.5), Rule("S", (), 3), Rule("S", (Word("café"),), 0.25)]
    Grammar.from_rules(rules).save(tmp_path / "g.npz")
    assert list(Grammar.load(tmp_path / "g.npz").rules()) == [("S", ("café",), 0.75), ("S", (), 3)]


@pytest.mark.parametrize(
    ("rules", "start", "message"),
    [
        ([], None, "no rules"),
        ([Rule("S", ("A",), 1)], "A", "'A' has no rules"),
        ([Rule("S", "NP", 1)], None, "must be a tuple"),
        ([Rule("S", (3,), 1)], None, "strings"),
        ([Rule("S", (Word(""),), 1)], None, "not empty"),
        ([Rule(Word("s"), (), 1)], None, "cannot be a parent"),
        ([Rule("S", (), -1)], None, "not negative"),
        ([Rule("S", (), np.nan)], None, "finite"),
        ([("S", ())], None, "a rule is"),
    ],
)
def test_from_rules_rejects_invalid_rules(rules, start, message):
    with pytest.raises(InputError, match=message):
        Grammar.from_rules(rules, start)


def make_arrays(n=2, t=3, v=4):
    random = np.random.default_rng(0)
    return random.random(n), random.random((n, n + t, n + t)), random.random((t, v))


def test_from_arrays():
    root, rules, emissions = make_arrays()
    grammar = Grammar.from_arrays(root, rules, emissions, words="wxyz", symbols="ABCDE")
    expected = [("ROOT", ("ABCDE"[a],), weight) for (a,), weight in np.ndenumerate(root)]
    expected += [("AB"[a], ("ABCDE"[b], "ABCDE"[c]), weight) for (a, b, c), weight in np.ndenumerate(rules)]
    expected += [("CDE"[t], ("wxyz"[v],), weight) for (t, v), weight in np.ndenumerate(emissions)]
    assert list(grammar.rules()) == expected
    assert (grammar.symbols[grammar.start], grammar.induced) == ("ROOT", True)
    for bad in (np.log(root), root[:1], root * np.nan):
        with pytest.raises(InputError):
            Grammar.from_arrays(bad, rules, emissions)


@pytest.mark.parametrize("name", ["o.npz", "o.pcfg"])
@pytest.mark.parametrize("root_size", [2, 5])
def test_to_arrays_undoes_from_arrays(tmp_path, name, root_size):
    _, rules, emissions = make_arrays()
    root = np.arange(1.0, root_size + 1)
    np.testing.assert_equal(tuple(Grammar.from_arrays(root, rules, emissions).to_arrays()), (root, rules, emissions))
    rules[1] = emissions[0] = emissions[:, 3] = 0  # Pruning leaves N1, T0 and a word without rules.
    grammar = Grammar.from_arrays(root, rules, emissions)
    grammar.select_rules(grammar.weights > 0).save(tmp_path / name)
    np.testing.assert_equal(tuple(Grammar.load(tmp_path / name).to_arrays()), (root, rules, emissions))


def test_to_arrays_after_induction():
    sentences = ["a b", "a", "b a b"]
    grammar = train(sentences, nonterminals=2, preterminals=2, iterations=2, threads=1).grammar
    reloaded = Grammar.from_arrays(*grammar.to_arrays(), words=grammar.words)
    assert set(reloaded.rules()) == set(grammar.rules())


@pytest.mark.parametrize("text", ["S -> A A\nA -> 'x'", "S -> A\nA -> A A | 'x'", "S -> A\nA -> 'x' |"])
def test_to_arrays_rejects_other_shapes(text):
    with pytest.raises(InputError, match="does not fit"):
        Grammar.fromstring(text).to_arrays()
