"""The matrix-product kernels against the slow solver and against the sparse kernels."""

import math

import numpy as np
import oracle
import pytest

from pcfgspn import Grammar, Parser
from pcfgspn.grammar.grammar import Rule, Word
from pcfgspn.parsing import weights


def make_dense_grammar(seed, nonterminals, preterminals, spread=1.0, extra=()):
    rng, symbol_count = np.random.default_rng(seed), nonterminals + preterminals
    arrays = [
        np.exp(spread * rng.normal(size=shape))
        for shape in (nonterminals, (nonterminals, symbol_count, symbol_count), (preterminals, 4))
    ]
    root, rules, emissions = arrays
    grammar = Grammar.from_arrays(
        root / root.sum(), rules / rules.sum((1, 2), keepdims=True), emissions / emissions.sum(1, keepdims=True)
    )
    if not extra:
        return grammar
    names = grammar.symbols
    added = [
        Rule(names[parent], tuple(names[c] if isinstance(c, int) else Word(c) for c in children), 0.1)
        for parent, *children in extra
    ]
    return Grammar.from_rules([*grammar.rules(), *added], start="ROOT")


def make_sentences(lengths):
    return [np.random.default_rng(i).integers(4, size=length).astype(str).tolist() for i, length in enumerate(lengths)]


def test_against_the_slow_solver():
    grammar, [tokens] = make_dense_grammar(0, 3, 6), make_sentences([4])
    parser, rules = Parser(grammar), list(grammar.rules())
    assert parser.scheduler.weights.is_dense
    assert math.exp(parser.score([tokens])[0]) == pytest.approx(oracle.compute_total(rules, tokens), rel=1e-12)
    assert next(parser.parse(tokens)).prob() == pytest.approx(
        oracle.compute_total(rules, tokens, oracle.make_k_best_algebra(1))[0], rel=1e-12
    )


MIXED = [(0, 1), (1, 0), (2, 7), (1, "2"), (3,), (0, 1, 2, 3), (6, 0, 1)]  # Cycles, words, empty and long rules


@pytest.mark.parametrize(
    ("sizes", "spread", "extra", "dtype", "tolerance"),
    [
        ((5, 9), 1, (), "float64", 1e-11),
        ((17, 3), 1, (), "float32", 1e-4),
        ((19, 35), 1, (), "float64", 1e-11),  # Several vectors of labels, and several groups of nodes
        ((6, 6), 1, MIXED, "float64", 1e-11),
        ((5, 9), 90, (), "float64", 1e-9),  # Weights down to 1e-250
        ((5, 9), 25, (), "float32", 1e-4),  # and below the range of single precision
    ],
)
def test_dense_and_sparse_kernels_agree(monkeypatch, sizes, spread, extra, dtype, tolerance):
    grammar, text = make_dense_grammar(1, *sizes, spread, extra), make_sentences([0, 1, 2, 2, 3, 4, 7, 7, 7, 21])
    brackets = [[(1, 3)] if len(tokens) > 4 and i % 2 else [] for i, tokens in enumerate(text)]
    dense = Parser(grammar, dtype=dtype)
    assert dense.scheduler.weights.is_dense
    monkeypatch.setattr(weights, "is_dense", lambda rules: False)
    sparse = Parser(grammar)
    assert not sparse.scheduler.weights.is_dense
    if spread == 1 and not extra:
        actual, expected = (np.concatenate(p.surprisal(text)) for p in (dense, sparse))
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance)
    for viterbi in (False, True):
        actual, expected = (p.expected_counts(p.encode(text, range(1, 11), brackets), viterbi) for p in (dense, sparse))
        assert actual.log_probs == pytest.approx(expected.log_probs, rel=tolerance)
        assert actual.counts @ np.log(grammar.weights) == pytest.approx(
            expected.counts @ np.log(grammar.weights), rel=tolerance
        )
        assert viterbi or actual.counts == pytest.approx(expected.counts, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_counts_of_trees(dtype):
    lengths = [2, 3, 4, 9, 20]
    expected = [math.comb(2 * n - 2, n - 1) // n * 9 ** (n - 1) * 11**n for n in lengths]  # Shapes, phrases, tags
    parser = Parser(make_dense_grammar(3, 9, 11), dtype=dtype)
    assert parser.scheduler.weights.is_dense
    assert parser.count(make_sentences([1, *lengths])) == [0, *expected]


@pytest.mark.parametrize("extra", [[(0, 1), (1, 7)], [(0, 1), (1, 0)], [(3,)]])
def test_dense_and_sparse_kernels_count_alike(monkeypatch, extra):
    grammar, text = make_dense_grammar(1, 6, 6, extra=extra), make_sentences([1, 2, 8])
    dense = Parser(grammar)
    assert dense.scheduler.weights.is_dense
    monkeypatch.setattr(weights, "is_dense", lambda rules: False)
    assert dense.count(text) == Parser(grammar).count(text)


def test_an_induced_grammars_mbr_tree_is_the_best_binary_one():
    parser, [tokens] = Parser(make_dense_grammar(2, 4, 6, 2)), make_sentences([7])
    [result] = parser.analyse([tokens], decode="mbr", spans=0)
    span_posteriors = np.zeros((8, 8))
    for label, start, end, posterior in result.spans:
        span_posteriors[start, end] += posterior * (label != "ROOT")

    def compute_best_score(start, end):
        return span_posteriors[start, end] + max(
            (compute_best_score(start, k) + compute_best_score(k, end) for k in range(start + 1, end)), default=0
        )

    [below_root] = result.trees[0].tree.children
    assert all(len(node.children) == 2 or node.is_preterminal for node in below_root.subtrees())
    assert sum(span_posteriors[start, end] for _, start, end in below_root.constituents()) == pytest.approx(
        compute_best_score(0, 7)
    )
