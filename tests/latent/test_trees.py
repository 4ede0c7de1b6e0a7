"""A latent grammar's trees through the parser's public methods."""

import pickle
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from treebanks import compute_tree_probability, estimate_toy_grammar, make_toy_trees

from pcfgspn import InputError, Parser
from pcfgspn.latent.pruning import PRUNED, PruningGuide, Stage
from pcfgspn.latent.storage import is_latent
from pcfgspn.parsing.distributions import forest

SENTENCE = ["he", "saws", "them", "near", "the", "dog"]
sentences = st.lists(st.sampled_from([*SENTENCE, "saw", "dogs", "unheard"]), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def parser():
    return Parser(estimate_toy_grammar(2), threads=1)


def parse_best(parser, sentences, **options):
    return [str(result.trees[0].tree) for result in parser.analyse(sentences, **options)]


def list_brackets(tree):
    return {(node.label, start, end) for node, start, end in tree.constituents()}


@given(sentences)
def test_every_method_gives_the_same_trees_and_posteriors(parser, words):
    [result] = parser.analyse([words], kbest=8, spans=0.01)
    texts = [str(scored.tree) for scored in result.trees]
    posteriors = [scored.posterior for scored in result.trees]
    assert len(set(texts)) == len(texts)
    assert (np.diff(posteriors) < 1e-12).all()
    assert 0 < sum(posteriors) < 1 + 1e-9
    assert parse_best(parser, [words]) == texts[:1] == [parser.best([words])[0].pformat(999)]

    [answer] = parser.query([words], kbest=8, spans=0.01)
    chart = parser.chart(words)
    for trees in (answer.trees, list(islice(chart.trees(), 8))):
        assert [str(scored.tree) for scored in trees] == texts
        assert [scored.posterior for scored in trees] == pytest.approx(posteriors)
    assert answer.spans == result.spans == chart.spans(0.01)
    [array] = parser.span_posteriors([words])
    for label, start, end, posterior in result.spans:
        assert array[start, end, parser.labels.index(label)] == pytest.approx(posterior)
    for bracket in list_brackets(result.trees[0].tree):
        assert chart.posterior(*bracket) >= posteriors[0] - 1e-9

    assert next(parser.parse(words)).prob() == pytest.approx(np.exp(result.trees[0].log_prob))
    if "unheard" not in words:
        exact = [np.log(compute_tree_probability(estimate_toy_grammar(2), scored.tree)) for scored in result.trees]
        assert [scored.log_prob for scored in result.trees] == pytest.approx(exact, abs=1e-9)


def test_all_trees_add_up_to_the_sentence_and_to_its_spans(parser):
    chart = parser.chart(["saws", "them"])
    trees = list(chart.trees())
    assert np.logaddexp.reduce([log_prob for _, log_prob in trees]) == pytest.approx(chart.log_prob, abs=1e-9)
    posteriors = Counter()
    for scored in trees:
        posteriors.update(dict.fromkeys(list_brackets(scored.tree), scored.posterior))
    assert {span[:3]: span.posterior for span in chart.spans()} == pytest.approx(+posteriors, abs=1e-9)


def test_minimum_risk_takes_the_brackets_whose_posterior_beats_the_penalty(parser):
    [result] = parser.analyse([SENTENCE], decode="mbr", penalty=0.5, spans=0.5)
    assert list_brackets(result.trees[0].tree) == {span[:3] for span in result.spans}


def test_pruning_keeps_the_exact_trees(parser):
    sentences = [tree.leaves() for tree in make_toy_trees(30, seed=2)]
    assert parse_best(parser, sentences) == parse_best(Parser(estimate_toy_grammar(2), exact=True), sentences)


@pytest.mark.parametrize("thresholds", [(2, 0, 0, 0), (1e-9, 0, 2, 0), (1e-9, 0, 0, 2)])
@pytest.mark.parametrize("later", [(), PRUNED[1:]])
def test_a_sentence_that_pruning_loses_is_redone(monkeypatch, parser, thresholds, later):
    expected = parse_best(parser, [SENTENCE])
    monkeypatch.setattr(forest, "PRUNED", (Stage(PruningGuide.PROJECTION, *thresholds), *later))
    monkeypatch.setattr("pcfgspn.latent.pruning.MIN_EDGES", 1)
    assert parse_best(parser, [SENTENCE]) == expected


def test_a_long_sentence_is_parsed_but_rejected_without_pruning():
    words = SENTENCE + ["near", "the", "cat"] * 30
    [tree] = Parser(estimate_toy_grammar(), 1, max_memory=80 << 20).best([words])
    assert (tree.leaves(), tree[0].label()) == (words, "S")
    [result] = Parser(estimate_toy_grammar(), 1, max_memory=20 << 20, exact=True).analyse([words])
    assert (result.status, result.trees) == ("too_long", [])
    assert "`max_memory`" in result.reason


def test_threads_and_copies_for_workers_give_the_same_results(monkeypatch, parser):
    monkeypatch.setattr("pcfgspn.parsing.scheduling.CHUNK_COST", 1)
    sentences = [tree.leaves() for tree in make_toy_trees(40, seed=3)]
    expected = repr(parser.analyse(sentences, samples=3, spans=0.1))
    assert repr(Parser(estimate_toy_grammar(2), threads=3).analyse(sentences, samples=3, spans=0.1)) == expected

    # A worker gets the grammar alone, and rebuilds the tables.
    tables = parser.scheduler.model
    assert len(pickle.dumps(tables)) < len(pickle.dumps(estimate_toy_grammar(2))) + 1000
    assert (
        pickle.loads(pickle.dumps(tables)).forest_tables.coarse_weights.size == tables.forest_tables.coarse_weights.size
    )


def test_trees_are_not_counted(parser):
    with pytest.raises(InputError, match="cannot be counted"):
        parser.count([SENTENCE])


def test_new_weights_retire_the_annotations():
    grammar = estimate_toy_grammar()
    assert is_latent(grammar)
    assert not is_latent(grammar.with_weights(grammar.weights**1.01))


@pytest.mark.parametrize("name", ["rules", "sizes", "entry_rows", "row_tags", "word_entries", "1/gaps", "start"])
@pytest.mark.parametrize("damage", [lambda a: a + 10**6, lambda a: a[:-1], lambda a: a.astype(str)])
def test_damaged_annotations_are_rejected(name, damage):
    extras = dict(estimate_toy_grammar().extras)
    extras[f"latent/{name}"] = damage(extras[f"latent/{name}"])
    with pytest.raises(InputError, match="damaged"):
        Parser(replace(estimate_toy_grammar(), extras=extras)).best([SENTENCE])


@pytest.mark.parametrize("options", [{"kbest": 3}, {"samples": 3}, {"decode": "mbr"}, {"kbest": 0, "spans": 0.1}])
def test_without_log_probs_all_else_is_the_same(parser, options):
    [full] = parser.analyse([SENTENCE], **options)
    [quick] = parser.analyse([SENTENCE], log_prob=False, **options)
    assert full.log_prob < 0
    assert quick == replace(full, log_prob=None, trees=[(scored.tree, None) for scored in full.trees])
    assert [scored.posterior for scored in quick.trees] == [scored.posterior for scored in full.trees]
