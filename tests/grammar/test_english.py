"""The bundled grammar."""

import gc
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from treebanks import compute_tree_probability

from pcfgspn import Grammar, Parser
from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import read_treebank
from pcfgspn.files import list_bundled_files
from pcfgspn.grammar.lexicon.classes import is_class
from pcfgspn.grammar.lexicon.spelling import normalize_characters
from pcfgspn.latent.forest import Forest


@pytest.fixture(scope="module")
def parser():
    return Parser(Grammar.load("english"), threads=1)


def test_raw_text_gets_a_treebank_tree(run):
    result = json.loads(run("parse", "-g", "english", "--format", "jsonl", "The dog didn’t bark.").stdout)
    [best] = result["trees"]
    assert best["tree"] == "(ROOT (S (NP (DT The) (NN dog)) (VP (VBD did) (RB n’t) (VP (VB bark))) (. .)))"
    assert -np.inf < best["log_prob"] <= result["log_prob"]


def test_it_is_a_small_proper_distribution(parser):
    grammar = parser.scheduler.weights.grammar
    assert list_bundled_files("grammars")["english"].stat().st_size <= 20e6
    assert np.bincount(grammar.parents, grammar.weights) == pytest.approx(1, abs=1e-12)
    assert parser.scheduler.weights.normal_form.log_totals[grammar.start] == pytest.approx(0, abs=1e-9)


def test_a_trees_log_prob_is_exact(parser):
    [result] = parser.analyse(["we saw the zorkish man with a telescope ."], kbest=2)
    grammar = parser.scheduler.weights.grammar
    spelling = grammar.lexicon.read(["the", "zorkish"], 1).log_weight
    for tree, log_prob in result.trees:
        assert log_prob == pytest.approx(np.log(compute_tree_probability(grammar, tree, ["VP"])) + spelling, abs=1e-9)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("He is here.", "He are here."),
        ("The keys to the cabinet are lost.", "The keys to the cabinet is lost."),
        ("There are two dogs.", "There is two dogs."),
        ("She will go.", "She will going."),
        ("The boys hurt themselves.", "The boys hurt himself."),
        ("I know that she saw the dog.", "I know what she saw the dog."),
        ("He slept.", "He sleeped."),
        ("I saw the violin.", "I saw the blick."),
        ("I saw the socks.", "I saw the blick."),
        ("I saw the blick.", "I saw the xqzvkt."),
    ],
)
def test_minimal_pairs(parser, good, bad):
    better, worse = parser.score([good, bad])
    assert better > worse + 1


@pytest.mark.xfail(strict=True, reason="The grammar alone gives this tree 5% of the sentence's probability.")
def test_the_probabilities_agree_that_bark_is_a_verb(parser):
    [result] = parser.analyse(["The dog didn't bark."])
    assert np.exp(result.trees[0].log_prob - result.log_prob) > 0.5


def test_parentheses_are_tagged_and_grouped(parser):
    [tree] = parser.best(["The owl (a bird) hunts at night."])
    [aside] = tree.subtrees(lambda node: node.label() == "PRN")
    assert [child.label() for child in aside] == ["-LRB-", "NP", "-RRB-"]


def test_styles_of_quotes_and_brackets_are_alike(parser):
    lines = [
        "She said , \" It 's ( almost ) ' done ' \" .",
        "She said , “ It ’s ( almost ) ‘ done ’ ” .",
        "She said , `` It 's -LRB- almost -RRB- ` done ' '' .",
    ]
    for sentences in (lines, [line.split() for line in lines]):
        words = parser.encode(sentences).tokens.words.reshape(3, -1)
        assert (words == words[0]).all()
    assert not parser.encode(lines).tokens.unseen.any()


@settings(max_examples=25)
@given(st.text(min_size=1, max_size=30).filter(lambda text: normalize_characters(text).split()))
def test_any_text_gets_a_tree(parser, text):
    [tree] = parser.best([text])
    assert "".join(tree.leaves()) == "".join(text.split())


def test_the_word_list_has_no_contact_details(parser):
    words = [word for word in parser.scheduler.weights.grammar.words if not is_class(word)]
    assert not [word for word in words if re.search(r"\w@\w|http|www\.|\.(com|org|edu)|\d{3}.?\d{3}", word)]


def test_accuracy_on_unseen_trees(parser, shared):
    gold = [tree for tree in read_treebank(shared / "data/treebanks/masc/dev") if len(tree.leaves()) <= 40][::5]
    assert evaluate(gold, parser.best([tree.leaves() for tree in gold]))["f1"] > 86


def test_forests_are_freed_without_the_cycle_collector(parser):
    """The command line seldom runs it, and the forests of a gap are tens of megabytes."""
    gc.collect()
    gc.disable()
    try:
        parser.query(["The <?> barked."], words=1)
        assert not [one for one in gc.get_objects() if type(one) is Forest]
    finally:
        gc.enable()
