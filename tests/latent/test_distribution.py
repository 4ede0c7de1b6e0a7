"""A latent grammar's distribution over printed trees, against an enumeration of its backbone's derivations."""

import math
from collections import defaultdict

import numpy as np
import pytest
from latent_oracle import (
    EVIDENCE,
    WORDS,
    compute_log_factor,
    enumerate_derivations,
    estimate_small_model,
    list_brackets,
)
from treebanks import compute_tree_probability, make_toy_trees

from pcfgspn.grammar.evidence import Choice, LabelAtSpan, SentenceEvidence
from pcfgspn.latent.pruning import PRUNED
from pcfgspn.latent.storage import Annotations
from pcfgspn.latent.tables import build_annotation_blocks
from pcfgspn.learning.estimation import estimate
from pcfgspn.parsing.distributions.chart import ChartDistribution
from pcfgspn.parsing.distributions.forest import EXPONENT, ForestDistribution
from pcfgspn.parsing.distributions.forest_tables import ForestTables
from pcfgspn.parsing.inference import infer
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.weights import ANY_WORD, Weights
from pcfgspn.trees.tree import Tree

ALL = 10**6


def create_batch(latent_weights, words, tags=None, brackets=(), weights=None, required=(), choices=None):
    ids = latent_weights.flat_weights.labels.ids
    sentence_evidence = SentenceEvidence(
        choices=choices or {},
        tags={position: {ids[tag]: w for tag, w in given.items()} for position, given in (tags or {}).items()},
        brackets=brackets,
        required=[LabelAtSpan(ids[label], i, j) for label, i, j in required],
        span_weights={LabelAtSpan(ids[label], i, j): w for (label, i, j), w in (weights or {}).items()},
    )
    word_ids = np.array([[latent_weights.flat_weights.grammar.words.index(word) for word in words]])
    word_ids[0, list(choices or ())] = ANY_WORD
    return Batch.from_words(word_ids, [sentence_evidence])


def create_distribution(weights, batch, exact=True):
    chart = ChartDistribution(weights.flat_weights, build_evidence(weights.flat_weights, batch))
    return ForestDistribution(weights, chart, DecodeOptions(exact=exact), 1 << 30, None, batch)


def build_trees(weights, flat_trees, words=WORDS):
    return list(flat_trees.build_trees(weights.flat_weights.labels.names, [words] * len(flat_trees.ends), Tree))


@pytest.fixture
def unpruned(monkeypatch):
    """Even `exact` leaves the least likely trees to a second forest."""
    monkeypatch.setattr("pcfgspn.latent.pruning.MIN_EDGES", ALL)


@pytest.mark.parametrize("featured", [False, True])
@pytest.mark.parametrize("evidence", EVIDENCE.values(), ids=EVIDENCE)
def test_a_trees_weight_comes_from_all_experts_summed_over_features(unpruned, evidence, featured):
    weights = estimate_small_model(featured, experts=3).forest_tables
    categories = weights.projection.categories
    trees = {}
    posteriors = defaultdict(float)  # Of anchored rules and of nodes, under each expert, times the sentence's weight
    for text, derivations in enumerate_derivations(weights.flat_weights.grammar, WORDS).items():
        mass = sum(np.ravel(one.vectors) for one in derivations) * np.exp(
            compute_log_factor(derivations[0].printed[0], **evidence)
        )
        [rules] = {tuple(tuple((categories[a], i, j) for a, i, j in rule) for rule in one.rules) for one in derivations}
        for key in (*rules, *(rule[0] for rule in rules)):
            posteriors[key] = posteriors[key] + mass
        if mass.any():
            trees[text] = rules
    total = posteriors[next(iter(trees.values()))[0][0]]

    def expected(experts):
        def compute_log_weight(rule):
            log_weight = np.log(posteriors[rule] / total)[experts].mean()
            if weights.projection.labels[rule[0][0]] >= 0:
                return log_weight
            siblings = {other for rules in trees.values() for other in rules if other[0] == rule[0]}
            return log_weight - np.logaddexp.reduce(
                [np.log(posteriors[one] / total)[experts].mean() for one in siblings]
            )

        scores = EXPONENT * np.array([sum(map(compute_log_weight, rules)) for rules in trees.values()])
        return dict(zip(trees, scores - np.logaddexp.reduce(scores), strict=True))

    listed = create_distribution(weights, create_batch(weights, WORDS, **evidence)).find_k_best(ALL)
    actual = dict(zip(map(str, build_trees(weights, listed)), listed.log_posteriors, strict=True))
    assert actual == pytest.approx(expected(slice(None)), abs=1e-4)
    assert evidence or actual != pytest.approx(expected(slice(1)), abs=1e-3)


def test_a_gap_lists_each_tree_with_each_of_its_words():
    weights = estimate_small_model(featured=True, experts=2).forest_tables
    names, log_weights = ["cats", "swim"], [0.0, -1.0]
    choice = Choice(names, [weights.flat_weights.grammar.words.index(name) for name in names], log_weights)
    listed = create_distribution(weights, create_batch(weights, ["fish", "fish"], choices={1: choice})).find_k_best(ALL)
    chosen = listed.words[listed.ends - 1].tolist()
    trees = listed.build_trees(weights.flat_weights.labels.names, [["fish", names[word]] for word in chosen], Tree)
    expected = {
        text: math.log(compute_tree_probability(weights.flat_weights.grammar, selected[0].printed[0])) + log_weight
        for name, log_weight in zip(names, log_weights, strict=True)
        for text, selected in enumerate_derivations(weights.flat_weights.grammar, ["fish", name]).items()
    }
    assert len(chosen) == len(expected)
    assert dict(zip(map(str, trees), listed.log_probs, strict=True)) == pytest.approx(expected, abs=1e-9)


def test_a_word_takes_a_tag_that_it_never_had():
    weights = ForestTables(Weights(estimate(make_toy_trees(), split_merge=1, threads=1)))
    words = ["he", "the", "them"]
    batch = create_batch(weights, words, tags={1: {"VB": 0.0}})
    best = create_distribution(weights, batch, exact=False).find_k_best(1)
    assert str(build_trees(weights, best, words)[0]) == "(ROOT (S (NP (PRP he)) (VP (VB the) (NP (PRP them)))))"
    assert (
        -math.inf
        < best.log_probs[0]
        <= infer(weights.flat_weights, build_evidence(weights.flat_weights, batch)).log_z[0]
    )


@pytest.mark.parametrize("log_weight", [40.0, 900.0])
def test_pruning_comes_after_the_evidence(log_weight):
    weights = estimate_small_model(featured=False, experts=3).forest_tables
    batch = create_batch(weights, WORDS, weights={("S", 1, 2): log_weight})
    [tree] = build_trees(weights, create_distribution(weights, batch, exact=False).find_k_best(1))
    assert ("S", 1, 2) in list_brackets(tree)


def test_evidence_that_only_the_skeleton_could_meet_needs_no_unpruned_forest(monkeypatch):
    """Features forbid the favoured tree, which leaves nothing else in the skeleton's chart."""
    weights = estimate_small_model(featured=True, experts=2).forest_tables
    favoured = {("S", 0, 2): 200.0, ("VP", 0, 1): 200.0, ("NP", 1, 2): 200.0}
    batch = create_batch(weights, WORDS[:2], weights=favoured)
    expected = build_trees(weights, create_distribution(weights, batch).find_k_best(1), WORDS[:2])
    monkeypatch.setattr("pcfgspn.parsing.distributions.forest.EXACT", ())
    assert build_trees(weights, create_distribution(weights, batch, exact=False).find_k_best(1), WORDS[:2]) == expected
    monkeypatch.setattr("pcfgspn.parsing.distributions.forest.PRUNED", PRUNED[:1])
    assert not build_trees(weights, create_distribution(weights, batch, exact=False).find_k_best(1), WORDS[:2])


@pytest.mark.parametrize("min_count", [0, 5])
def test_each_subsymbols_rules_sum_to_one_without_its_small_counts(min_count):
    weights = estimate_small_model(featured=True, experts=2).forest_tables
    expert = Annotations.from_grammar(weights.flat_weights.grammar).experts[0]
    parts, tiles, _ = build_annotation_blocks(expert, weights.projection, min_count)
    assert (len(tiles.weights) < len(expert.counts)) == (min_count > 0)
    blocks = np.arange(len(tiles.first) - 1).repeat(np.diff(tiles.first))
    totals = np.zeros(len(parts.priors))
    for tile, kind in enumerate(weights.projection.grammar.rules[blocks, 0]):
        cells = slice(*tiles.first_cells[tile : tile + 2])
        first_part, stop_part = parts.first[kind : kind + 2]
        parents = tiles.cells[cells, 0] + parts.first_entries[first_part] - (stop_part - first_part)
        np.add.at(totals, parents, tiles.weights[cells] * parts.direct_factors[parents])
        entries = slice(*parts.first_entries[first_part + tiles.parts[tile, 0] :][:2])
        shared = tiles.pooled[tile] * tiles.weights[cells].sum() + tiles.background[tile]
        totals[entries] += parts.pooled_factors[entries] * shared
    assert totals[totals > 0] == pytest.approx(1, abs=1e-6)
