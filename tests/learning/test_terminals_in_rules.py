"""Treebanks whose rules mix words and phrases, compared with plain counting by NLTK."""

import random

import nltk
import numpy as np
import pytest
from treebanks import make_toy_trees

from pcfgspn import Grammar, Parser, estimate
from pcfgspn.corpus.treebank import read_treebank
from pcfgspn.learning.estimation import markovization


def sample_rna_trees(count, seed):
    """Stems of complementary bases (`P`) that end in a loop (`L`) or branch into two stems."""
    generator = random.Random(seed)

    def sample_loop(length):
        return f"(L {generator.choice('aaacgu')} {sample_loop(length - 1) if length > 1 else ''})"

    def sample_stem(length, may_branch):
        left, right = generator.choice(["au", "ua", "gc", "cg", "gc", "cg"])
        if length:
            inside = sample_stem(length - 1, may_branch)
        elif may_branch and generator.random() < 0.3:
            inside = f"{sample_stem(2, False)} {sample_stem(2, False)}"
        else:
            inside = sample_loop(generator.randint(3, 5))
        return f"(P {left} {inside} {right})"

    return [f"(S {sample_loop(2)} {sample_stem(generator.randint(2, 5), True)})" for _ in range(count)]


def compute_base_pair_f1(grammar, gold_trees):
    gold_trees = list(read_treebank(gold_trees))
    predictions = read_treebank(Parser(grammar, threads=1).best([tree.leaves() for tree in gold_trees]))
    gold, predicted = (
        {
            (i, start, end)
            for i, tree in enumerate(trees)
            for node, start, end in tree.constituents()
            if node.label == "P"
        }
        for trees in (gold_trees, predictions)
    )
    return 200 * len(gold & predicted) / (len(gold) + len(predicted))


def induce_with_nltk(trees):
    productions = [rule for tree in read_treebank(trees) for rule in tree.to_nltk().productions()]
    return nltk.induce_pcfg(nltk.Nonterminal("ROOT"), productions)


@pytest.mark.parametrize("options", [{}, {"vertical": 1, "horizontal": 0}, {"split_merge": 1}])
def test_base_pairs_are_as_accurate_as_with_plain_counting(options):
    training, held_out = sample_rna_trees(200, seed=0), sample_rna_trees(40, seed=1)
    expected = compute_base_pair_f1(Grammar.from_nltk(induce_with_nltk(training)), held_out)
    assert compute_base_pair_f1(estimate(training, **options), held_out) > expected - 3 > 50


@pytest.mark.parametrize("words", ["abc", "ACU", "123", ["if", "then", "x"]])
def test_the_words_of_a_rule_are_not_interchangeable(words):
    first, last, middle = words
    grammar = estimate([f"(S {first} (S {middle}) {last})", f"(S {middle})"])
    observed, swapped = Parser(grammar).score([[first, middle, last], [last, middle, first]])
    assert observed > swapped + 5


def test_words_past_the_limit_share_a_preterminal(monkeypatch):
    monkeypatch.setattr(markovization, "MAX_TERMINAL_TAGS", 1)
    grammar = estimate([f"(NP the {noun})" for noun in ("owl", "cat", "dog")])
    assert sum(symbol.startswith("@word") for symbol in grammar.symbols) == 2
    assert str(Parser(grammar).best(["the wug"])[0]) == "(ROOT (NP the wug))"


@pytest.mark.parametrize("trees", [make_toy_trees(), sample_rna_trees(30, 0), ["(S S (S S))", "(S (S a) (S S))"]])
def test_relative_frequencies_are_those_of_nltk(trees):
    actual, expected = (
        {(rule.lhs(), rule.rhs()): rule.prob() for rule in grammar.productions()}
        for grammar in (estimate(trees, relative_frequency=True).to_nltk(), induce_with_nltk(trees))
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("suffix", [".npz", ".pcfg"])
def test_a_relative_frequency_grammar_reads_raw_text(run, tmp_path, suffix):
    (tmp_path / "t.mrg").write_text("(S -LRB- (S c) -RRB-)\n(S c)\n")
    run("estimate", tmp_path / "t.mrg", "--relative-frequency", "-o", tmp_path / f"g{suffix}")
    assert np.exp(Parser(Grammar.load(tmp_path / f"g{suffix}")).score(["(c)", ")c("])) == pytest.approx([2 / 9, 0])
