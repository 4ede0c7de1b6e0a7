import json
import math
import random
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfgspn import Grammar, InputError, Parser, train
from pcfgspn.corpus.examples import Examples
from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import read_treebank, remove_punctuation
from pcfgspn.learning.induction import chunker, ensemble
from pcfgspn.learning.induction.chains import compute_phrase_probabilities
from pcfgspn.learning.induction.direction import compute_right_branching_margin
from pcfgspn.learning.induction.sample import CorpusSample
from pcfgspn.learning.induction.strictness import Strictness, compute_forbidden_fraction, merge_classes
from pcfgspn.learning.induction.word_classes import cluster_words, compute_context_vectors
from pcfgspn.trees.tree import Tree

SMALL = {"nonterminals": 6, "preterminals": 8, "threads": 1}
# Verbs and postpositions come last, but articles first. So fewer words start its sentences than end them.
HEAD_FINAL = """
S -> NP VP
VP -> NP V [0.6] | PP VP [0.2] | CP V [0.2]
CP -> S 'that'
PP -> NP P
NP -> D N [0.7] | PP NP [0.3]
D -> 'the' | 'a'
N -> 'dog' | 'cat' | 'owl' | 'fox' | 'hen' | 'ant'
V -> 'sees' | 'hears' | 'knows' | 'likes' | 'fears'
P -> 'near' | 'with'
"""
# Its heads come last too, but its phrases chain to the right.
RIGHT_CHAINS = """
S -> NP VP [0.6] | VP [0.25] | Adv S [0.15]
VP -> NP V [0.5] | Vi [0.2] | Adv VP [0.2] | PP VP [0.1]
PP -> NP P
NP -> N [0.6] | D N [0.4]
D -> 'the' | 'a'
N -> 'dog' | 'cat' | 'owl' | 'fox' | 'hen' | 'ant'
V -> 'sees' | 'hears' | 'knows' | 'likes' | 'fears'
Vi -> 'sleeps' | 'runs' | 'sings'
Adv -> 'often' | 'now' | 'here'
P -> 'near' | 'with'
"""


def generate_distinct_trees(rules):
    trees = Parser(Grammar.fromstring(rules, weights="normalize")).generate(3000, seed=0)
    return list({tuple(tree.leaves()): tree for tree in trees if len(tree.leaves()) <= 17}.values())


@pytest.fixture(scope="module")
def head_final():
    return generate_distinct_trees(HEAD_FINAL)


@pytest.fixture
def small_ensemble(monkeypatch):
    monkeypatch.setattr(ensemble, "CANDIDATE_COUNT", 2)
    monkeypatch.setattr(ensemble, "MEMBER_COUNT", 1)


def score_brackets(grammar, trees, text):
    results = Parser(grammar, threads=1).analyse(text, decode="mbr")
    return evaluate(trees, [result.trees[0].tree for result in results], "unlabeled")


def sample_palindrome(rng):
    """A tree of the grammar in Pereira and Schabes (1992): S -> A C | B D | A A | B B, C -> S A, D -> S B."""
    letter = rng.choice("ab")
    tag = Tree("T", [letter])
    return Tree("S", [tag, Tree("C", [sample_palindrome(rng), tag]) if rng.random() < 0.8 else tag])


def test_palindromes_are_learned_from_brackets(run, tmp_path):
    rng = random.Random(0)
    for name, size in (("train", 60), ("gold", 100)):
        (tmp_path / name).write_text("".join(f"{sample_palindrome(rng)}\n" for _ in range(size)))
    text = run("eval", tmp_path / "gold", "--sentences").stdout

    def compute_f1(*options):
        grammar = tmp_path / "learned.pcfg"
        run(
            "train",
            "-i",
            tmp_path / "train",
            "-o",
            grammar,
            "--nonterminals",
            6,
            "--preterminals",
            2,
            "--threads",
            1,
            *options,
        )
        predictions = run("parse", "-g", grammar, stdin=text).stdout
        return json.loads(
            run("eval", tmp_path / "gold", "-", "--convention", "unlabeled", "--json", stdin=predictions).stdout
        )["f1"]

    assert compute_f1("--brackets", "--restarts", 3, "--iterations", 60) >= 95


def test_default_stopping_reaches_the_true_perplexity_of_dyck_2():
    rules = "S -> S S [0.2] | '(' S ')' [0.15] | '[' S ']' [0.15] | '(' ')' [0.25] | '[' ']' [0.25]"
    parser = Parser(Grammar.fromstring(rules), threads=1)
    text = [words for words in map(Tree.leaves, parser.generate(800, seed=0)) if len(words) <= 16]
    expected = math.exp(-parser.score(text).sum() / sum(map(len, text)))
    training = train(text, nonterminals=12, preterminals=8, threads=1)
    assert training.best.stop_reason.startswith("converged")
    assert training.trace[-1].perplexity < 1.03 * expected


def test_default_induction_beats_right_branching(shared):
    """A small version of the experiment in the docs."""
    trees = [remove_punctuation(tree) for tree in read_treebank(shared / "data/treebanks/ptb-sample")]
    text = [[word.lower() for word in tree.leaves()] for tree in trees]
    options = {"nonterminals": 10, "preterminals": 20, "iterations": 0, "max_length": 20, "dtype": "float32"}
    training = train(text[:3400], threads=1, **options)
    scores = score_brackets(training.grammar, trees[3400:3600], text[3400:3600])
    assert scores["sentence_f1"] > scores["right_branching"]["sentence_f1"] + 8


@pytest.mark.parametrize(
    ("files", "sign"), [("ptb-sample/wsj_00[0-4]*", 1), ("icepahc/1902*", 1), ("keyaki/*Datemasamune*", -1)]
)
def test_the_direction_of_real_languages(shared, files, sign):
    trees = read_treebank(sorted((shared / "data/treebanks").glob(files)))
    text = [[word.lower() for word in tree.leaves()] for tree in trees]
    options = {"nonterminals": 1, "preterminals": 1, "iterations": 0, "max_length": 6, "threads": 1}
    assert train(text, **options).branching == ("right" if sign > 0 else "left")


@pytest.mark.parametrize("rules", [HEAD_FINAL, RIGHT_CHAINS], ids=["head-final", "right chains"])
def test_a_head_final_language_beats_both_baselines(rules):
    trees = [tree for tree in generate_distinct_trees(rules) if len(tree.leaves()) <= 9]
    text = [tree.leaves() for tree in trees]
    training = train(text[:300], iterations=1, **SMALL)
    assert training.branching == "left"
    scores = score_brackets(training.grammar, trees[300:400], text[300:400])
    assert scores["sentence_f1"] > 10 + max(scores[f"{side}_branching"]["sentence_f1"] for side in ("left", "right"))


def compute_strictness(text):
    return Strictness.from_sample(CorpusSample(Examples.from_sentences(text), min_count=2, vocabulary=1000))


def test_a_toy_language_is_strict_until_its_words_are_shuffled(head_final):
    text = [tree.leaves() for tree in head_final[:500]]
    rng = random.Random(0)
    assert compute_strictness(text).degree == 1
    assert compute_strictness([rng.sample(words, len(words)) for words in text]).degree == 0
    assert compute_strictness(text[:1]).degree == 0


@pytest.mark.parametrize("files", ["ptb-sample/wsj_00[0-1]*", "keyaki/*Datemasamune*"])
def test_natural_text_is_not_strict(shared, files):
    trees = read_treebank(sorted((shared / "data/treebanks").glob(files)))
    assert compute_strictness([tree.leaves() for tree in trees]).degree == 0


def test_classes_with_similar_contexts_merge():
    # Word w has class w % 3, and a sentence has one word of each class, in order.
    words = 3 * np.random.default_rng(0).integers(4, size=(200, 3)) + [0, 1, 2]
    stream = np.append(12, np.column_stack([words, np.full(200, 12)]))
    classes = merge_classes(stream, np.arange(12))
    assert classes.tolist() == [0, 1, 2] * 4
    # With the sentence boundary there are four classes, equally frequent, and each has one successor.
    assert compute_forbidden_fraction(stream, classes) == pytest.approx(3 / 4)


def test_ensemble_posteriors_are_a_mean_of_binary_trees(small_ensemble):
    rng = np.random.default_rng(0)
    sentences = [rng.integers(3, size=length) for length in [3, 4, 5] * 50 + [20]]
    for words, probabilities in zip(sentences, ensemble.compute_ensemble_posteriors(sentences, rng), strict=True):
        assert probabilities[0, -1] == pytest.approx(1)
        assert probabilities.sum() == pytest.approx(len(words) - 1)


def test_the_log_and_the_grammar_report_the_branching_direction(run, tmp_path, head_final, small_ensemble):
    # The full stop, which ends every sentence, is no evidence of the direction.
    text = "".join(" ".join([*tree.leaves()[::-1], ".\n"]) for tree in head_final[:100])
    command = ["train", "--nonterminals", 2, "--preterminals", 2, "--iterations", 1, "-o", tmp_path / "out.pcfg"]
    log = run(*command, stdin=text).stderr
    assert "Chose --branching right: sentences' first words" in log
    assert "Small grammars vote on the first trees" in log
    assert "branching        right" in run("check", "-g", tmp_path / "out.pcfg").stdout
    assert "Chose" not in run(*command, "--branching", "left", stdin=text).stderr
    assert json.loads(run("check", "-g", tmp_path / "out.pcfg", "--json").stdout)["branching"] == "left"


@given(st.lists(st.lists(st.integers(0, 4), max_size=5).map(lambda words: np.array(words, int)), max_size=8))
def test_reversing_the_text_negates_the_margin(sentences):
    assert compute_right_branching_margin([words[::-1] for words in sentences]) == pytest.approx(
        -compute_right_branching_margin(sentences), abs=1e-12
    )


@pytest.mark.parametrize("text", [["a"], ["a b a", "b b"], [", . ,", "!"], ["", "a ? a"], ["a " * 41]])
@pytest.mark.parametrize("branching", ["auto", "left"])
def test_degenerate_texts(text, branching):
    training = train(text, nonterminals=1, preterminals=1, min_count=1, iterations=1, branching=branching, threads=1)
    assert training.branching == ("none" if branching == "auto" else branching)
    assert math.isfinite(training.trace[-1].log_likelihood)


def test_the_chunker_agrees_with_enumeration(monkeypatch):
    monkeypatch.setattr(chunker, "ITERATIONS", 0)
    texts = [np.array(words) for words in ([0, 1, 2, 1], [2], [1, 1, 0, 2], [0, 2])]
    weights = {rule[:2]: rule.weight for rule in chunker._build_initial_grammar(texts, 3).rules()}
    states = {
        "first": ["Chunk"],
        "middle": ["Rest"],
        "last": ["Rest", "Single"],
        "lone": ["Single"],
        "opener": ["Single"],
    }
    steps = [(state, tag) for tag, tag_states in states.items() for state in tag_states]
    for text, actual in zip(texts, chunker.compute_join_probabilities(texts, 3), strict=True):
        joins, total = np.zeros(len(text)), 0.0
        for path in product(steps, repeat=len(text)):
            probability = weights.get(("ROOT", (path[0][0],)), 0)
            for index, (state, tag) in enumerate(path):
                following = [next_state for next_state, _ in path[index + 1 : index + 2]]
                probability *= weights.get((state, (tag, *following)), 0) * weights[tag, (str(text[index]),)]
            joins += [probability * (tag in ("first", "middle")) for _, tag in path]
            total += probability
        np.testing.assert_allclose(actual, joins / total, atol=1e-12)


def test_the_guide_chains_chunks_between_punctuation():
    # 0 in 1 the 2 old 3 days 4 , 5 the 6 dog 7 slept 8 . 9
    joined = np.zeros(10)
    joined[[2, 3, 6]] = 1
    phrases = {tuple(span) for span in np.argwhere(compute_phrase_probabilities(joined, [(0, 4), (5, 8)])).tolist()}
    assert phrases == {(2, 4), (1, 4), (0, 4), (0, 5), (5, 7), (5, 8), (0, 8)}


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, ["b", "é"]), ({"min_count": 1}, ["b", "é", "c"]), ({"vocabulary": 1}, ["b"]), ({"min_count": 9}, [])],
)
def test_the_vocabulary(options, words):
    training = train(["b é b", "b", "e\u0301 c <unk> <unk>"], nonterminals=2, preterminals=3, iterations=3, **options)
    assert training.grammar.words == (*words, "<unk>")
    assert not training.failures
    np.testing.assert_allclose(np.bincount(training.grammar.parents, training.grammar.weights), 1)


@pytest.mark.parametrize(("branching", "sign"), [("right", 1), ("left", -1)])
@pytest.mark.parametrize("method", ["em", "stepwise"])
def test_initial_trees_follow_the_branching_direction(head_final, method, branching, sign):
    rng = random.Random(0)
    text = [rng.sample(words, len(words)) for words in map(Tree.leaves, head_final[:60])]  # Disables the ensemble
    grammar = train(text, method=method, branching=branching, iterations=0, **SMALL).grammar
    trees = [result.trees[0].tree for result in Parser(grammar).analyse(text, decode="mbr")]
    pairs = [node.children for tree in trees for node in tree.subtrees() if len(node.children) == 2]
    assert sign * np.mean([len(right.leaves()) - len(left.leaves()) for left, right in pairs]) > 1.5


def test_words_with_similar_contexts_get_one_class():
    rng = np.random.default_rng(0)
    # Word w has class w % 3, and a sentence has one word of each class, in order.
    stream = np.column_stack([3 * rng.integers(4, size=(200, 3)) + [0, 1, 2], np.full(200, 12)]).ravel()
    classes = cluster_words(compute_context_vectors(stream, 12), np.ones(12), 3, rng)
    assert classes.tolist() == [0, 1, 2] * 4


def test_a_grammar_too_large_for_memory_is_rejected():
    with pytest.raises(InputError, match="lower `nonterminals`"):
        train(["a b"], nonterminals=100_000)
