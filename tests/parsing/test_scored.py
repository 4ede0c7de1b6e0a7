"""The grammar times a scorer, with made-up scores in place of a network."""

import math
import pickle
import zlib
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from treebanks import compute_tree_probability, estimate_toy_grammar, make_toy_trees

from pcfgspn import Grammar, InputError, Parser, read_treebank
from pcfgspn.grammar.formats import npz
from pcfgspn.parsing.distributions import rescored
from pcfgspn.parsing.model import Model
from pcfgspn.scorer.interface import Scores

GRAMMAR = """
ROOT -> S [1.0]
S -> NP VP [0.8] | VP [0.2]
VP -> V NP [0.5] | VP PP [0.2] | V [0.3]
NP -> N [0.6] | NP PP [0.2] | N N [0.2]
PP -> P NP [1.0]
N -> 'fish' [0.5] | 'people' [0.4] | 'with' [0.1]
V -> 'fish' [0.7] | 'people' [0.3]
P -> 'with' [1.0]
"""


class SeededScorer:
    """Scores that depend on the words alone. It lists a label that the grammar lacks, and lacks one too."""

    phrases = ("XP", "VP", "ROOT", "NP", "S")
    tags = ("V", "N", "P")
    weight = 0.7

    def __init__(self):
        self.seen = []

    def get_scorer(self):
        return self

    def compute_word_scores(self, words):
        random = np.random.default_rng(zlib.crc32(repr(list(words)).encode()))
        size = len(words) + 1
        return Scores(random.uniform(-4, 4, (size, size, len(self.phrases))), -random.random((size - 1, 3)) * 3)

    def compute_scores(self, sentences):
        self.seen += map(list, sentences)
        return list(map(self.compute_word_scores, sentences))

    def compute_log_odds(self, tree, words):
        spans, tags = self.compute_word_scores(words)
        total = 0.0
        for node, start, end in tree.constituents():
            if node.label in self.tags:
                total += tags[start, self.tags.index(node.label)]
            elif node.label in self.phrases and node.label != "ROOT":
                total += spans[start, end, self.phrases.index(node.label)]
        return self.weight * total


class CertainScorer(SeededScorer):
    """Is certain of one tree."""

    weight = 1.0

    def __init__(self, tree):
        super().__init__()
        self.tree = tree
        self.phrases = ("S", "NP", "VP", "PP")
        self.tags = ()

    def compute_word_scores(self, words):
        spans = np.full((len(words) + 1, len(words) + 1, len(self.phrases)), -1e4)
        for node, start, end in self.tree.constituents():
            if node.label in self.phrases:
                spans[start, end, self.phrases.index(node.label)] = 1e4
        return Scores(spans, np.zeros((len(words), 0)))


def create_scored_parser(grammar, scorer):
    parser = Parser(grammar, threads=1)
    parser.scheduler = replace(parser.scheduler, model=Model(parser.scheduler.weights, scorer))
    return parser


@pytest.fixture(scope="module")
def plain():
    return Parser(Grammar.fromstring(GRAMMAR), threads=1)


@pytest.fixture(scope="module")
def parser(plain):
    return create_scored_parser(plain.scheduler.weights.grammar, SeededScorer())


def compute_product_posteriors(trees, words, more=lambda tree: 0.0):
    """Each tree's text, with its posterior under the product."""
    weights = {
        str(tree): math.exp(log_prob + SeededScorer().compute_log_odds(tree, words) + more(tree))
        for tree, log_prob in trees
    }
    return {text: weight / sum(weights.values()) for text, weight in weights.items()}


@given(st.lists(st.sampled_from(["fish", "people", "with"]), max_size=6))
def test_every_answer_comes_from_the_product(plain, parser, words):
    reference = plain.analyse([words], kbest=1000)[0]
    posteriors = compute_product_posteriors(reference.trees, words)
    result = parser.analyse([["fish"], words, ["zebra"]], kbest=1000, spans=0.0)[1]

    assert result.log_prob == pytest.approx(reference.log_prob) == parser.score([words])[0]
    for trees in (result.trees, list(parser.chart(words).trees())):
        assert {str(one.tree): one.posterior for one in trees} == pytest.approx(posteriors, rel=1e-4)
        assert [one.posterior for one in trees] == pytest.approx(sorted(posteriors.values(), reverse=True), rel=1e-4)
        assert {str(tree): p for tree, p in trees} == pytest.approx({str(tree): p for tree, p in reference.trees})

    spans = Counter()
    for tree, _ in reference.trees:
        spans.update({(node.label, start, end): posteriors[str(tree)] for node, start, end in tree.constituents()})
    assert {span[:3]: span.posterior for span in result.spans or ()} == pytest.approx(spans, rel=1e-4)
    array = parser.span_posteriors([words])[0]
    for (label, start, end), posterior in spans.items():
        assert array[start, end, parser.labels.index(label)] == pytest.approx(posterior, rel=1e-4)


WORDS = ["people", "fish", "fish", "with", "people"]


def test_a_users_evidence_joins_in(plain, parser):
    tokens = [("people", "N"), *WORDS[1:]]
    weights = np.zeros((6, 6, len(parser.labels)))
    weights[2, 5, parser.labels.index("NP")] = 1.5
    evidence = {"without": [("NP", 0, 2)], "span_weights": [weights]}
    reference = plain.analyse([tokens], kbest=1000, **evidence)[0]
    result = parser.analyse([tokens], kbest=1000, **evidence)[0]
    assert len(reference.trees) > 1
    assert {str(one.tree): one.posterior for one in result.trees} == pytest.approx(
        compute_product_posteriors(reference.trees, WORDS), 1e-4
    )
    assert sorted(p for _, p in result.trees) == pytest.approx(sorted(p for _, p in reference.trees))


def test_a_gap_is_masked_and_its_words_follow_the_product(plain, parser):
    pattern = "people <?> fish"
    reference = plain.query([pattern], kbest=1000)[0]
    posteriors = compute_product_posteriors(reference.trees, ["people", None, "fish"])
    words = Counter()
    for tree, _ in reference.trees:
        words[tree.leaves()[1]] += posteriors[str(tree)]
    answer = parser.query([pattern])[0]
    assert answer.gaps[0].words == pytest.approx(words, rel=1e-4)
    assert answer.log_prob == pytest.approx(reference.log_prob)


def test_encoded_sentences_are_scored_too(plain, parser):
    assert parser.span_posteriors(parser.encode([WORDS]))[0] == pytest.approx(parser.span_posteriors([WORDS])[0])
    with pytest.raises(InputError, match="encoded by this parser"):
        parser.span_posteriors(plain.encode([WORDS]))


def test_probabilities_and_prefixes_need_no_scorer(plain):
    scorer = SeededScorer()
    parser = create_scored_parser(plain.scheduler.weights.grammar, scorer)
    parser.score([WORDS])
    parser.surprisal([WORDS])
    assert parser.chart(WORDS).inside("NP", 0, 2) == plain.chart(WORDS).inside("NP", 0, 2)
    assert parser.query(["people fish <*>"]) == plain.query(["people fish <*>"])
    assert parser.analyse([["fish"] * 2001])[0].status == "too_long"
    assert not scorer.seen


def test_sentences_are_scored_in_groups(parser, monkeypatch):
    sentences = [WORDS[:length] for length in (5, 2, 3, 5, 1, 3)]
    together = parser.analyse(sentences, kbest=2)
    monkeypatch.setattr(rescored, "GROUP_CELL_COUNT", 20)
    assert parser.analyse(sentences, kbest=2) == together


def test_a_sure_label_is_not_repeated_and_trees_that_repeat_it_come_last():
    rules = "ROOT -> S [1.0]\nS -> VP [1.0]\nVP -> S [0.1] | V NP [0.9]\nNP -> NP [0.5] | 'it' [0.5]\nV -> 'do' [1.0]"
    grammar = Grammar.fromstring(rules)
    reference = {str(tree): log_prob for tree, log_prob in Parser(grammar).analyse(["do it"], kbest=50)[0].trees}
    tree = next(read_treebank("(S (VP (V do) (NP it)))"))
    parser = create_scored_parser(grammar, CertainScorer(tree))
    for trees in (parser.analyse(["do it"], kbest=3)[0].trees, list(islice(parser.chart("do it").trees(), 3))):
        assert (trees[0].tree, trees[0].posterior) == (tree, pytest.approx(1))
        assert [log_prob for _, log_prob in trees] == pytest.approx([reference[str(one)] for one, _ in trees])


def test_a_phrase_does_not_pay_for_being_an_unlikely_tag(plain):
    class AlsoTag(SeededScorer):
        tags = ("V", "N", "P", "NP")

        def compute_word_scores(self, words):
            spans, tags = SeededScorer().compute_word_scores(words)
            return Scores(spans, np.pad(tags, [(0, 0), (0, 1)], constant_values=-25))

    grammar = plain.scheduler.weights.grammar
    expected = create_scored_parser(grammar, SeededScorer()).span_posteriors([WORDS])[0]
    assert create_scored_parser(grammar, AlsoTag()).span_posteriors([WORDS])[0] == pytest.approx(expected)


def has_repeated_label(tree):
    return max(Counter((node.label, start, end) for node, start, end in tree.constituents()).values()) > 1


def test_a_latent_grammar_follows_a_sure_scorer_and_keeps_its_probabilities():
    grammar = estimate_toy_grammar()
    words = max((tree.leaves() for tree in make_toy_trees() if len(tree.leaves()) < 12), key=len)
    reference = Parser(grammar).analyse([words], kbest=20)[0]
    # A scorer says whether a labelled span is there, and not how often.
    unlikely = [one for one in reference.trees if not has_repeated_label(one.tree)][1]
    parser = create_scored_parser(grammar, CertainScorer(unlikely.tree))
    result = parser.analyse([words])[0]
    assert result.log_prob == pytest.approx(reference.log_prob)
    assert result.trees[0].tree == unlikely.tree == parser.analyse([words], decode="mbr")[0].trees[0].tree
    assert result.trees[0].log_prob == pytest.approx(
        math.log(compute_tree_probability(grammar, unlikely.tree)), abs=1e-3
    )


def test_an_addition_reads_as_its_base_with_more_extras(tmp_path, monkeypatch):
    Grammar.fromstring(GRAMMAR).save(tmp_path / "base.npz")
    monkeypatch.setattr(npz, "list_bundled_files", lambda _: {"base": tmp_path / "base.npz"})
    npz.write_addition("base", {"scorer/weight": np.array(2.0)}, tmp_path / "more.npz")
    grammar = Grammar.load(tmp_path / "more.npz")
    assert np.array_equal(grammar.weights, Grammar.fromstring(GRAMMAR).weights)
    assert grammar.extras["scorer/weight"] == 2
    assert pickle.loads(pickle.dumps(Parser(grammar))).scheduler.model.scorer


def test_a_grammar_without_a_scorer_rejects_an_encoder():
    with pytest.raises(InputError, match="has no scorer"):
        Parser(Grammar.fromstring(GRAMMAR), encoder="folder")
