"""The contract of `TreeDistribution`: every implementation against an enumeration of trees."""

import math
import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import latent_oracle
import numpy as np
import pytest
from partial_oracle import (
    count_trees,
    list_prefix_spans,
    list_trees,
    make_finite_rules,
    make_latent_rules,
    truncate_tree,
)
from treebanks import compute_tree_probability

from pcfgspn import Grammar, Tree
from pcfgspn.graph.native.arena import Arena
from pcfgspn.parsing.distributions.concatenated import ConcatenatedDistribution
from pcfgspn.parsing.input.encoding import encode
from pcfgspn.parsing.input.reading import EvidenceArguments, SeveralSentences
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.scorer.interface import Scores

SAMPLE_COUNT = 3000
ALL = 1000


class WeightedTree(NamedTuple):
    tree: Tree  # Complete, even if the item is a prefix
    weight: float  # Under the grammar and the evidence
    factor: float = 1.0  # The posterior is proportional to `weight * factor`.


class DistributionCase(NamedTuple):
    build: Callable  # From item indices to their distribution
    names: tuple
    sentences: list
    trees: list  # For each sentence, its `WeightedTree`s
    is_prefix: bool = False


class RandomScorer:
    phrases, tags, weight = ("A", "B", "C", "D"), (), 0.7

    def get_scorer(self):
        return self

    def compute_scores(self, sentences):
        generators = [np.random.default_rng(zlib.crc32(" ".join(words).encode())) for words in sentences]
        size = len(sentences[0]) + 1
        return [
            Scores(spans=generator.uniform(-3, 3, (size, size, 4)), tags=np.zeros((size - 1, 0)))
            for generator in generators
        ]

    def compute_factor(self, tree):
        scores = self.compute_scores([tree.leaves()])[0].spans
        spans = [(i, j, node.label) for node, i, j in tree.constituents() if i < j and node.label != "S"]
        return math.exp(
            sum(np.float32(self.weight * scores[i, j, "ABCD".index(label)]).item() for i, j, label in spans)
        )


def create_builder(model, sentences, evidence=None, exact=False):
    options = DecodeOptions(exact=exact)
    lines = encode(model.weights, sentences, evidence, patterns=True)
    [(corpus, _)] = model.group_sentences(lines, np.arange(len(sentences)), options)
    return lambda items: model.build_distribution(corpus.build_batch(np.array(items)), options, Arena())


def find_ambiguous_rules(seed):
    """A finite grammar in which some sentence of three words has several trees."""
    generator = random.Random(seed)
    while True:
        rules = make_finite_rules(generator.random())
        if count_trees(rules, "S") < ALL:
            counts = Counter(tuple(tree.leaves()) for tree, _ in list_trees(rules) if len(tree.leaves()) == 3)
            if max(counts.values(), default=0) > 3 and {"x", "y"} == set(Grammar.from_rules(rules).words):
                return rules


def create_chart_case(seed, scorer=None):
    rules = find_ambiguous_rules(seed)
    model = Model.from_grammar(Grammar.from_rules(rules), scorer=scorer)
    sentences = list(map(list, product("xy", repeat=3)))
    trees = [
        [
            WeightedTree(tree, weight, scorer.compute_factor(tree) if scorer else 1.0)
            for tree, weight in list_trees(rules)
            if tree.leaves() == words
        ]
        for words in sentences
    ]
    return DistributionCase(create_builder(model, sentences), model.weights.labels.names, sentences, trees)


def create_prefix_case(seed, has_subsymbols):
    rules, labels = make_latent_rules(seed) if has_subsymbols else (find_ambiguous_rules(seed), None)
    grammar = Grammar.from_rules(rules)
    model = Model.from_grammar(replace(grammar, labels=labels and tuple(map(labels.get, grammar.symbols))))
    prefixes = list(map(list, product("xy", repeat=2)))
    trees = [
        [WeightedTree(tree, weight) for tree, weight in list_trees(rules, labels) if tree.leaves()[:2] == words]
        for words in prefixes
    ]
    build = create_builder(model, [[*words, "<*>"] for words in prefixes])
    return DistributionCase(build, model.weights.labels.names, prefixes, trees, is_prefix=True)


def create_concatenated_case(seed):
    case = create_chart_case(seed, RandomScorer())
    first, second = sorted(range(len(case.trees)), key=lambda item: -len(case.trees[item]))[:2]
    second = second if case.trees[second] else first
    line = SeveralSentences(case.sentences[first] + case.sentences[second])
    line.breaks = [3]
    weights = Model.from_grammar(Grammar.from_rules(find_ambiguous_rules(seed))).weights
    corpus = encode(weights, [line]).corpus
    trees = [
        WeightedTree(Tree("S", a.tree.children + b.tree.children), a.weight * b.weight, a.factor * b.factor)
        for a, b in product(case.trees[first], case.trees[second])
    ]

    def build(_):
        return ConcatenatedDistribution([case.build([first]), case.build([second])], corpus, weights.labels)

    return DistributionCase(build, case.names, [line], [trees])


def create_forest_case(evidence_name, exact):
    """The trees and weights are enumerated. Posteriors are the listed ones, whose formula tests/latent checks."""
    model = latent_oracle.estimate_small_model(featured=True, experts=2)
    grammar, names = model.weights.grammar, model.weights.labels.names
    given = latent_oracle.EVIDENCE[evidence_name]
    sentences = [latent_oracle.WORDS, ["cats", "fish", "fish"]]
    tags = {index: {tag: math.exp(log) for tag, log in logs.items()} for index, logs in given.get("tags", {}).items()}
    tokens = [[(word, tags[i]) if i in tags else word for i, word in enumerate(words)] for words in sentences]
    evidence = EvidenceArguments([given.get("brackets")] * 2, given.get("required", ()), (), [given.get("weights")] * 2)
    build = create_builder(model, tokens, evidence, exact)
    trees = []
    for item, words in enumerate(sentences):
        listed = build([item]).find_k_best(10**6)
        texts = map(str, listed.build_trees(names, [words] * len(listed.items), Tree))
        posteriors = dict(zip(texts, np.exp(listed.log_posteriors), strict=True))
        trees.append([])
        for text, [(printed, *_), *_] in latent_oracle.enumerate_derivations(grammar, words).items():
            if factor := math.exp(latent_oracle.compute_log_factor(printed[0], **given)):
                weight = factor * compute_tree_probability(grammar, printed[0])
                trees[-1].append(WeightedTree(printed[0], weight, posteriors[text] / weight))
    return DistributionCase(build, names, sentences, trees)


CASES = {
    **{f"chart {seed}": partial(create_chart_case, seed) for seed in range(4)},
    **{f"rescored {seed}": partial(create_chart_case, seed, RandomScorer()) for seed in range(3)},
    **{f"prefix by chart {seed}": partial(create_prefix_case, seed, False) for seed in range(3)},
    **{f"prefix by search {seed}": partial(create_prefix_case, seed, True) for seed in range(2)},
    **{f"concatenated {seed}": partial(create_concatenated_case, seed) for seed in range(3)},
    **{
        f"{'exact' if exact else 'pruned'} forest, {name}": partial(create_forest_case, name, exact)
        for name, exact in product(latent_oracle.EVIDENCE, [True, False])
    },
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    case = CASES[request.param]()
    assert max(map(len, case.trees)) > 1
    return case


@pytest.fixture
def distribution(case):
    return case.build(range(len(case.sentences)))


def sum_posteriors(case, item, list_keys):
    """The posterior of each key that `list_keys` gives for a tree."""
    total = sum(weight * factor for _, weight, factor in case.trees[item])
    sums = Counter()
    for tree, weight, factor in case.trees[item]:
        sums.update(dict.fromkeys(list_keys(tree), weight * factor / total))
    return sums


def format_tree(case, tree):
    return str(truncate_tree(tree, len(case.sentences[0])) if case.is_prefix else tree)


def read_trees(case, batch, item=None):
    """(text, log_prob, posterior) of each tree of `batch`, or of those of one `item`."""
    batch = batch if item is None else batch.take(np.flatnonzero(batch.items == item))
    trees = batch.build_trees(case.names, [case.sentences[item or 0]] * len(batch.items), Tree)
    return list(zip(map(str, trees), batch.log_probs.tolist(), np.exp(batch.log_posteriors).tolist(), strict=True))


def read_spans(case, marginals, item):
    lengths = np.array(list(map(len, case.sentences)))
    spans = marginals.to_lists(lengths, [*case.names, None])[item]
    assert len({span[:3] for span in spans}) == len(spans)
    return {span[:3]: span.posterior for span in spans}


def assert_close(actual, expected, tolerance=1e-9):
    for key in {*actual, *expected}:
        assert actual.get(key, 0) == pytest.approx(expected.get(key, 0), abs=tolerance), key


def test_the_partition_function_is_the_sum_over_trees(case, distribution):
    expected = [sum(tree.weight for tree in trees) for trees in case.trees]
    assert np.exp(distribution.compute_log_partition()) == pytest.approx(expected, rel=1e-8, abs=0)


def test_every_tree_is_listed_once_in_order_and_posteriors_sum_to_one(case, distribution):
    distribution.compute_log_partition()
    batch = distribution.find_k_best(ALL if case.is_prefix else 10**5)
    for item, trees in enumerate(case.trees):
        weights = defaultdict(float)
        for tree, weight, _ in trees:
            weights[format_tree(case, tree)] += weight
        rows = read_trees(case, batch, item)
        assert len(rows) == len(weights)
        assert {text: math.exp(log_prob) for text, log_prob, _ in rows} == pytest.approx(weights, rel=1e-8, abs=0)
        expected = sum_posteriors(case, item, lambda tree: [format_tree(case, tree)])
        assert_close({text: posterior for text, _, posterior in rows}, expected)
        posteriors = [posterior for _, _, posterior in rows]
        assert (np.diff(posteriors) < 1e-12).all()
        assert sum(posteriors) == pytest.approx(min(len(trees), 1), abs=1e-9)


def test_shorter_lists_and_the_iterator_start_with_the_same_trees(case, distribution):
    distribution.compute_log_partition()
    lists = {k: distribution.find_k_best(k) for k in (1, 3, 12)}
    for item in range(len(case.trees)):
        expected = [posterior for _, _, posterior in read_trees(case, lists[12], item)]
        for k in (1, 3):
            assert [posterior for _, _, posterior in read_trees(case, lists[k], item)] == pytest.approx(expected[:k])
        rows = [row for one in islice(distribution.iterate_trees(item), 12) for row in read_trees(case, one, item)]
        assert [posterior for _, _, posterior in rows] == pytest.approx(expected)
        posteriors = sum_posteriors(case, item, lambda tree: [format_tree(case, tree)])
        assert {text: posteriors[text] for text, _, _ in rows} == pytest.approx({row[0]: row[2] for row in rows})
        assert len({row[0] for row in rows}) == len(rows)


def test_span_marginals_are_sums_over_trees(case, distribution):
    marginals, likely = distribution.compute_span_marginals(), distribution.compute_span_marginals(0.3)
    for item, words in enumerate(case.sentences):
        expected = sum_posteriors(case, item, partial(list_prefix_spans, length=len(words)))
        assert_close(read_spans(case, marginals, item), expected)
        assert_close(read_spans(case, likely, item), {span: value for span, value in expected.items() if value > 0.3})


def test_tag_marginals_are_sums_over_trees(case, distribution):
    def list_tags(tree):
        """A word with a sibling has a hidden parent."""
        tags = {i: node.label for node, i, _ in tree.constituents() if list(map(type, node.children)) == [str]}
        return [(tags.get(i), i, i + 1) for i in range(len(case.sentences[0]))]

    marginals = distribution.compute_tag_marginals()
    for item in range(len(case.trees)):
        assert_close(read_spans(case, marginals, item), sum_posteriors(case, item, list_tags))


def test_samples_fit_the_posterior(case, distribution):
    seeds = np.random.default_rng(0).integers(2**63, size=(len(case.trees), SAMPLE_COUNT), dtype=np.uint64)
    batch = distribution.sample_trees(seeds)
    for item, trees in enumerate(case.trees):
        counts = Counter(text for text, _, _ in read_trees(case, batch, item))
        assert counts.total() == SAMPLE_COUNT * bool(trees)
        expected = sum_posteriors(case, item, lambda tree: [format_tree(case, tree)])
        assert set(counts) <= set(expected)
        for text, posterior in expected.items():
            assert abs(counts[text] - SAMPLE_COUNT * posterior) < 5 * math.sqrt(SAMPLE_COUNT * posterior) + 3


def test_results_depend_neither_on_the_batch_nor_on_the_order_of_calls(case, distribution):
    seeds = np.arange(5 * len(case.trees), dtype=np.uint64).reshape(-1, 5)
    log_partition, marginals = distribution.compute_log_partition(), distribution.compute_span_marginals()
    best, samples = distribution.find_k_best(3), distribution.sample_trees(seeds)
    for item in range(len(case.trees)):
        alone = case.build([item])
        single_samples, single_best = alone.sample_trees(seeds[[item]]), alone.find_k_best(3)
        for actual, expected in ((single_samples, samples), (single_best, best)):
            actual = actual._replace(items=actual.items + item)
            assert [row[0] for row in read_trees(case, actual, item)] == [
                row[0] for row in read_trees(case, expected, item)
            ]
        assert alone.compute_log_partition() == pytest.approx(log_partition[[item]])
        assert_close(read_spans(case, alone.compute_span_marginals(), 0), read_spans(case, marginals, item), 1e-12)


def test_vertex_spans_are_those_of_the_trees(case, distribution):
    batch = distribution.find_k_best(5)
    starts, ends = batch.compute_spans()
    trees = batch.build_trees(case.names, [case.sentences[item] for item in batch.items], Tree)
    for tree, stop, size in zip(trees, batch.ends, batch.sizes, strict=True):
        vertices = [vertex for vertex in range(stop - size, stop) if batch.labels[vertex] < len(case.names)]
        actual = [(case.names[batch.labels[vertex]], starts[vertex], ends[vertex]) for vertex in vertices]
        assert sorted(actual) == sorted((node.label, start, end) for node, start, end in tree.constituents())
