"""Each tree of these sentences is counted by hand."""

import math

import numpy as np
import pytest

from pcfgspn import Grammar, InputError, Parser, train

# "a a a" has four trees: two shapes, with X or Y over the first word.
RULES = """
S -> F R [0.5] | L Z [0.5]
L -> F Z [1]
R -> Z Z [1]
F -> X [0.75] | Y [0.25]
X -> 'a' [1]
Y -> 'a' [1]
Z -> 'a' [1]
"""
GRAMMAR = Grammar.fromstring(RULES)


def get_branch_weights(grammar):
    """Of the right-branching shape, and of X."""
    weights = {rule[:2]: rule.weight for rule in grammar.rules()}
    return [weights.get(rule, 0) for rule in [("S", ("F", "R")), ("F", ("X",))]]


@pytest.mark.parametrize(
    ("first", "evidence", "expected"),
    [
        (("a", "Y"), {}, [1 / 2, 3 / 8]),
        (("a", {"X": 1, "Y": 3}), {}, [1 / 2, 5 / 8]),
        (("a", {"X", "Y"}), {}, [1 / 2, 3 / 4]),
        ("a", {"given": ["R:1:3"]}, [1, 3 / 4]),
        ("a", {"given": [["R:1:3"], []]}, [3 / 4, 3 / 4]),
        ("a", {"without": [[], [("X", 0, 1)]]}, [1 / 2, 3 / 8]),
        ("a", {"span_weights": [{("R", 1, 3): math.log(3)}, None]}, [5 / 8, 3 / 4]),
        ("a", {"without": [["R:1:3"], ["X:0:1"]], "weights": [0, 1]}, [1 / 2, 0]),
        (("a", "Y"), {"brackets": [[(0, 2)], []], "span_weights": [None, {("L", 0, 2): -math.inf}]}, [1 / 2, 3 / 8]),
    ],
)
def test_one_update(first, evidence, expected):
    training = train([[first, "a", "a"], ["a", "a", "a"]], GRAMMAR, iterations=1, **evidence)
    assert get_branch_weights(training.grammar) == pytest.approx(expected)


def test_evidence_may_come_from_an_iterator():
    weights = ({("R", 1, 3): math.log(3)} for _ in range(2))
    assert get_branch_weights(train(["a a a"] * 2, GRAMMAR, iterations=1, span_weights=weights).grammar)[
        0
    ] == pytest.approx(3 / 4)


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        (["--tagged"], "a/Y a a\na a a", [1 / 2, 3 / 8]),
        (["--tagged", "--brackets", "--weighted"], "3 (a/Y a) a\n1 a/X (a a)", [1 / 4, 1 / 4]),
        (["--tagged", "--input-format", "trees"], "(S (L (F (Y a)) (Z a)) (Z a))", [1 / 2, 0]),
        (["--given", "R:1:3", "--without", "X:0:1"], "a a a", [1, 0]),
        (["--characters"], "aa a", [1 / 2, 3 / 4]),
        (["--characters", "--brackets"], "(aa)a", [0, 3 / 4]),
    ],
)
def test_the_command(run, tmp_path, options, text, expected):
    (tmp_path / "g.pcfg").write_text(RULES)
    learned = run("train", "-g", tmp_path / "g.pcfg", "--iterations", 1, *options, stdin=text).stdout
    assert get_branch_weights(Grammar.fromstring(learned)) == pytest.approx(expected)


def test_span_weights_outweigh_the_guide_in_induction():
    text = ["a b c", "b b c", "a a c"]
    weights = np.zeros((4, 4, 6))
    weights[0, 2] = 9
    options = {"nonterminals": 3, "preterminals": 2, "branching": "right", "iterations": 2}
    for span_weights, span in [(None, (1, 3)), ([weights] * 3, (0, 2))]:
        grammar = train(text, span_weights=span_weights, **options).grammar
        assert Parser(grammar).span_posteriors(text)[0][span].sum() > 0.9


def test_invalid_evidence_is_rejected(run):
    with pytest.raises(InputError, match="tags name the symbols of a grammar"):
        train([[("a", "X"), "b"]])
    assert "name it with -g" in run("train", "--tagged", "a/X b", code=2).stderr
    with pytest.raises(InputError, match="sentence 2: expected a tag or a mapping of weighted tags, got 3"):
        train([["a"], [("a", 3)]], GRAMMAR)
    with pytest.raises(InputError, match="2 sentences, but 1 sets of span weights"):
        train(["a a a"] * 2, GRAMMAR, span_weights=[None])
    with pytest.raises(InputError, match="has no sentences"):
        train(["a a a"], GRAMMAR, weights=[0], given=["R:1:3"])


@pytest.fixture
def log_likelihood(run, tmp_path):
    """Of a text, as `train` reads it for a grammar that finds English sentences."""
    trees = "(S (NP (D The) (N dog)) (V barked) (. .))\n(S (NP (D The) (N cat)) (V slept) (. .))\n" * 3
    (tmp_path / "trees.mrg").write_text(trees)
    run("estimate", tmp_path / "trees.mrg", "-o", tmp_path / "g.npz", "--tokenizer", "english")

    def compute_log_likelihood(*arguments):
        files = ["-g", tmp_path / "g.npz", "-o", tmp_path / "out.npz", "--trace", tmp_path / "trace.tsv"]
        run("train", *files, "--iterations", 0, "--strict", *arguments)
        return float((tmp_path / "trace.tsv").read_text().splitlines()[1].split("\t")[2])

    return compute_log_likelihood


@pytest.mark.parametrize(
    ("option", "first", "second"),
    [("--brackets", "(The dog) barked.", "(The cat) slept."), ("--tagged", "The dog/N barked.", "The cat/N slept.")],
)
def test_a_marked_line_is_split_into_sentences(log_likelihood, option, first, second):
    expected = log_likelihood("The dog barked.", "The cat slept.")
    assert log_likelihood(option, f"{first} {second}") == pytest.approx(expected)
    assert log_likelihood("--brackets", "The dog (barked. The) cat slept.") < expected - 1
