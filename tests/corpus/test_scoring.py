import json

import nltk
import pytest

from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import read_treebank

GOLD = "( (S (NP-SBJ (D the) (N dog)) (VP (V gave) (PRT (R up)) (NP (NP (N hope)))) (. .)))\n"
GUESS = "(TOP (S (NP (D the)) (VP (V dog) (V gave) (ADVP (R up)) (NP (N hope) (N .)))))\n"


@pytest.fixture
def run_eval(run, tmp_path):
    def run_eval(gold, guess, *options, code=0):
        (tmp_path / "gold").write_text(gold)
        result = run("eval", tmp_path / "gold", "-", "--json", *options, stdin=guess, code=code)
        return result.stderr if code else json.loads(result.stdout)

    return run_eval


def test_evalb(run_eval):
    # S, PRT = ADVP and one of the two NPs over "hope" match; the full stop moves no boundary.
    scores = run_eval(GOLD, GUESS)
    assert [scores[name] for name in ("precision", "recall", "f1", "tag_accuracy")] == pytest.approx(
        [60, 50, 600 / 11, 80]
    )


@pytest.mark.parametrize("failure", ["(NOPARSE the dog gave up hope .)\n", "(())\n"])
def test_a_failed_parse_counts_against_recall(run_eval, failure):
    scores = run_eval(GOLD * 2, failure + GOLD)
    assert [scores[name] for name in ("precision", "recall", "sentence_f1", "failed")] == [100, 50, 50, 1]


@pytest.mark.parametrize("stop", ["", " ."])
def test_unlabeled_with_and_without_punctuation(run_eval, stop):
    # The one-word sentence is excluded. The two-word one has no bracket to get wrong.
    gold = GOLD + "(S (V go) (. !))\n(S (N we) (V won))"
    guess = f"(X (X The dog) (X (X gave up) hope){stop})\n(X go{stop and ' !'})\n(X we won)"
    scores = run_eval(gold, guess, "--convention", "unlabeled")
    assert [scores[name] for name in ("sentences", "recall", "f1", "sentence_f1")] == [2, 100, 80, 90]
    assert scores["left_branching"]["f1"] == scores["right_branching"]["f1"] == 40


def test_the_baselines_are_near_those_of_the_full_treebank(shared):
    """Kim, Dyer and Rush (2019) give 8.7 and 39.5 for section 23, which is other text."""
    treebank = list(read_treebank(shared / "data/treebanks/ptb-sample"))
    scores = evaluate(treebank, treebank, "unlabeled")
    assert scores["sentence_f1"] == 100
    assert scores["left_branching"]["sentence_f1"] == pytest.approx(8.7, abs=0.5)
    assert scores["right_branching"]["sentence_f1"] == pytest.approx(39.5, abs=0.5)


def test_mismatched_words_are_rejected(run_eval):
    message = run_eval(GOLD * 2, GUESS + GUESS.replace("dog", "cat"), code=1)
    assert "line 2: sentence 2 does not line up: word 2 is 'cat', but the gold tree has 'dog'" in message
    assert "sentence 2 has no partner" in run_eval(GOLD * 2, GUESS, code=1)


@pytest.mark.parametrize("guess", [GOLD * 2, GOLD + "(X lost)\n" + GOLD])
def test_a_malformed_gold_tree_is_skipped(run_eval, guess):
    scores = run_eval(GOLD + "( (X lost)\n" + GOLD, guess)
    assert (scores["sentences"], scores["f1"]) == (2, 100)


def test_the_length_limit(run_eval):
    assert run_eval(GOLD + "(S (X a) (X b))", GUESS + "(S (X a) (X b))", "--max-length", 5)["f1"] == 100


def test_printing_the_sentences(run):
    assert run("eval", "-", "--sentences", stdin=GOLD).stdout == "the dog gave up hope .\n"
    bare = run("eval", "-", "--sentences", "--convention", "unlabeled", stdin=GOLD + "(X (. !))")
    assert bare.stdout == "the dog gave up hope\n"


def test_the_output_does_not_overwrite_the_input(run, tmp_path):
    (gold := tmp_path / "gold").write_text(GOLD)
    assert "would be lost" in run("eval", gold, "--sentences", "-o", gold, code=2).stderr
    assert gold.read_text() == GOLD


@pytest.mark.parametrize("root", ["(S1 {})", "(root {})", "( (ROOT {}))", "(VROOT {})", "{}", "{} (p=0.01)"])
def test_other_parsers_roots(run_eval, root):
    assert run_eval(GOLD, root.format(GOLD[2:-2]))["f1"] == 100


@pytest.mark.parametrize("between", ["\n", "\n\n"])
@pytest.mark.parametrize("failure", ["", "SENTENCE_SKIPPED_OR_UNPARSABLE", 'No parse for: "a (b)"', "(ROOT)"])
@pytest.mark.parametrize("failed_index", range(3))
def test_a_gap_is_a_failed_parse(run_eval, between, failure, failed_index):
    trees = [f"(S (X a{size})" + " (NP (X b))" * size + ")" for size in range(3)]
    guesses = [failure if number == failed_index else tree for number, tree in enumerate(trees)]
    scores = run_eval(between.join(trees), between.join(guesses) + "\n")
    assert (scores["failed"], scores["precision"]) == (1, 100)
    assert scores["recall"] == pytest.approx(100 * (5 - failed_index) / 6)


def test_rewritten_words_and_features_on_tags(run_eval):
    gold = "(S (`` ``) (NP-SUJ (D##lem=le|g=m## 1\\/2) (-LRB-##x=y## -LCB-)) (V[n=sg] n't) (CD 3\u00a01/2))"
    scores = run_eval(gold, '(S (`` ") (NP (D 1/2) (-LRB- {)) (V n’t) (CD 3\u00a01/2))')
    assert (scores["f1"], scores["tag_accuracy"]) == (100, 100)


def test_paths_trees_and_strings_score_alike(tmp_path):
    (tmp_path / "gold").write_text(GOLD * 2)
    [tree] = read_treebank(GUESS, normalize=False)
    for guess in (GUESS, tree, nltk.Tree.fromstring(GUESS)):
        assert evaluate(GOLD, guess)["recall"] == 50
        assert evaluate(tmp_path / "gold", [None, guess])["recall"] == 25
