"""The columns of `surprisal --structure`."""

import csv
import io
import random

import numpy as np
import pytest
from automaton_oracle import NotConvergedError, compute_expected_open_nodes
from hypothesis import assume, given, reject, settings
from oracle import problems, seeds
from partial_oracle import count_open_nodes, count_trees, list_trees, make_finite_rules

from pcfgspn import Grammar, surprisal_table
from pcfgspn.experiments.structure import NODE_COUNTS, compute_token_structures
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.prefix import predictions
from pcfgspn.trees.tree import Tree


def build_table(rules, tokens, **options):
    return surprisal_table(
        CoreParser(Grammar.from_rules(rules), threads=1), [" ".join(tokens)], structure=True, **options
    )


@pytest.mark.parametrize("logs", [False, True])
@settings(max_examples=20)
@given(seeds)
def test_finite_grammars_match_enumeration(logs, seed):
    rules = make_finite_rules(seed)
    assume(count_trees(rules, "S") < 5000)
    trees = list_trees(rules)
    assume(tokens := random.Random(seed).choice(trees)[0].leaves())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predictions, "LOG_RANGE", 0 if logs else predictions.LOG_RANGE)
        table = build_table(rules, tokens, entropy=seed % 2 == 1)
    for length, actual in enumerate(table["open_nodes"][:-1], 1):
        matching = [(tree, weight) for tree, weight in trees if tree.leaves()[:length] == tokens[:length]]
        total = sum(weight for _, weight in matching)
        assert actual == pytest.approx(
            sum(weight * count_open_nodes(tree, length) for tree, weight in matching) / total
        )

    [result] = CoreParser(Grammar.from_rules(rules), threads=1).analyse([tokens])
    best = result.trees[0].tree
    phrases = sum(not node.is_preterminal for node in best.subtrees())
    assert [sum(table[name]) for name in NODE_COUNTS] == [phrases] * 3
    assert table["tag"] == [*(tag for _, tag in best.tagged()), None]


@settings(max_examples=15)
@given(problems)
def test_open_nodes_of_recursive_grammars_match_the_slow_solver(problem):
    rules, tokens = problem
    for length, actual in enumerate(build_table(rules, tokens[:3])["open_nodes"][:-1], 1):
        try:
            assert actual is None or actual == pytest.approx(
                compute_expected_open_nodes(rules, tokens[:length]), abs=1e-9
            )
        except NotConvergedError:
            reject()


def test_open_nodes_of_a_dense_grammar_in_both_precisions():
    rng = np.random.default_rng(0)
    root, binary, emissions = rng.random(3), rng.random((3, 9, 9)), rng.random((6, 2))
    grammar = Grammar.from_arrays(root, binary / binary.sum((1, 2), keepdims=True), emissions / 2)
    rules = sorted(grammar.rules(), key=lambda rule: rule.parent != "ROOT")
    expected = compute_expected_open_nodes(rules, ["0", "1"])
    for dtype in ("float64", "float32"):
        table = surprisal_table(CoreParser(grammar, 1, dtype), ["0 1 0"], structure=True)
        assert table["open_nodes"][1] == pytest.approx(expected, rel=1e-5)


def simulate_left_corner_stores(tree):
    """The store size of a simulated arc-eager left-corner recogniser after each word."""
    parents = {id(child): node for node in tree.subtrees() for child in node.children}
    store = []  # For each fragment, its top node, and the node and the child that it awaits
    sizes = []
    for finished in (node for node in tree.subtrees() if node.is_preterminal):
        while parent := parents.get(id(finished)):
            rank = [id(child) for child in parent.children].index(id(finished))
            if rank == len(parent.children) - 1:
                finished = store.pop()[0] if rank else parent
                continue
            top = store.pop()[0] if rank else parent
            while not rank and len(parents.get(id(top), tree).children) == 1 and id(top) in parents:
                top = parents[id(top)]
            if not rank and store and store[-1][1].children[-1] is top and store[-1][2] is top:
                top = store.pop()[0]  # It completes the fragment below, so the two are composed.
            store.append((top, parent, parent.children[rank + 1]))
            break
        sizes.append(len(store))
    return sizes


@given(seeds)
def test_embedding_depth_is_the_store_of_a_left_corner_recogniser(seed):
    rng = random.Random(seed)

    def sample_tree(levels):
        if not levels or rng.random() < 0.2:
            return Tree("T", ["w"])
        return Tree("X", [sample_tree(levels - 1) for _ in range(rng.choice([1, 2, 2, 3]))])

    tree = sample_tree(5)
    assert [token.embedding_depth for token in compute_token_structures(tree)] == simulate_left_corner_stores(tree)

    def add_punctuation(node):
        if node.is_preterminal:
            return node
        children = list(map(add_punctuation, node.children))
        for mark in rng.sample([",", Tree("$.", ["。"]), Tree("PRN", [Tree(":", ["--"]), "-LRB-"])], rng.randrange(3)):
            children.insert(rng.randint(0, len(children)), mark)
        return Tree(node.label, children)

    punctuated = add_punctuation(tree)
    word_depths, expected = iter(simulate_left_corner_stores(tree)), [0]
    for token in punctuated.leaves():
        expected.append(next(word_depths) if token == "w" else expected[-1])
    assert [token.embedding_depth for token in compute_token_structures(punctuated)] == expected[1:]


def test_embedding_depth_ignores_punctuation_but_not_possessives():
    parser = CoreParser(Grammar.load("english"), threads=1)
    table = surprisal_table(parser, ["She thinks that he left. I saw the dogs' owner."], structure=True)
    assert table["embedding_depth"] == [1, 1, 1, 1, 0, 0, 1, 1, 2, 2, 1, 0, 0, 0]


def test_only_centre_embedding_deepens_the_store():
    def compute_depths(text, grammar):
        return surprisal_table(CoreParser(Grammar.fromstring(grammar), 1), [text], structure=True)["embedding_depth"]

    assert (
        compute_depths("a a a b", "S -> 'a' S | 'b'")
        == compute_depths("b a a a", "S -> S 'a' | 'b'")
        == [1, 1, 1, 0, 0]
    )
    assert compute_depths("a a a b c c c", "S -> 'a' S 'c' | 'b'") == [1, 2, 3, 3, 2, 1, 0, 0]
    assert compute_depths("[ [ ] ]", "S -> '[' S ']' | '[' ']'") == [1, 2, 1, 0, 0]


def test_word_rows_aggregate_their_tokens():
    parser = CoreParser(Grammar.load("english"), threads=1)
    text = "The dog didn't bark. It slept."
    tokens, words = (surprisal_table(parser, [text], unit=unit, structure=True) for unit in ("token", "word"))
    assert words["tag"] == ["DT", "NN", "VBD RB", "VB .", "PRP", "VBD .", None]
    assert words["sentence_final"] == [False, False, False, True, False, True, False]
    assert words["nodes_bottom_up"] == [0, 1, 0, 3, 1, 2, 0]
    assert [sum(words[name]) for name in NODE_COUNTS] == [7] * 3
    for name in ("depth", "embedding_depth", "open_nodes"):
        assert words[name] == [tokens[name][last] for last in (0, 1, 3, 5, 6, 8, 9)]


def test_structure_columns_go_last_and_a_failure_retains_prefix_measures(run):
    table = "tag,sentence\nx,stars saw\ny,stars saw ears\n"
    output = run("surprisal", "-g", "astronomers", "--structure", "--column", "sentence", stdin=table).stdout
    rows = list(csv.DictReader(io.StringIO(output), delimiter="\t"))
    assert list(rows[0])[11:14] == ["reason", "input_tag", "tag"]
    assert [row["tag"] for row in rows] == ["", "", "", "NP", "V", "NP", ""]
    assert [row["depth"] for row in rows] == ["", "", "", "1", "2", "2", "0"]
    assert [row["sentence_final"] for row in rows[:3]] == ["FALSE", "TRUE", "FALSE"]
    assert rows[1]["open_nodes"] == rows[4]["open_nodes"] != ""
    assert run("surprisal", "-g", "astronomers", "--entropy", "stars").stdout.split("\n")[0].endswith("sentence_final")
