"""Tags, brackets, constraints and span weights, alone and together, against the oracle."""

import math
import random
from collections import Counter
from itertools import combinations
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from hypothesis import assume, given

from pcfgspn import Grammar, InputError, Parser
from pcfgspn.grammar.grammar import Rule, Word
from pcfgspn.graph.arithmetic import LOGS
from pcfgspn.parsing.weights import Weights


class EvidenceCase(NamedTuple):
    rules: list
    words: list
    tags: dict
    brackets: list
    given: list
    without: list
    span_weights: dict

    @property
    def parser(self):
        return Parser(Grammar.from_rules(self.rules), threads=1)

    @property
    def tokens(self):
        return [(word, self.tags[index]) if index in self.tags else word for index, word in enumerate(self.words)]

    @property
    def keywords(self):
        span_weights = {span: math.log(weight) for span, weight in self.span_weights.items()}
        return {
            "brackets": [self.brackets],
            "given": self.given,
            "without": self.without,
            "span_weights": [span_weights],
        }

    def is_allowed(self, label, start, end):
        crosses = any(start < i < end < j or i < start < j < end for i, j in self.brackets)
        return not crosses and (label, start, end) not in self.without

    def compute_total(self, algebra=oracle.SUMS, **options):
        """Required constituents count by inclusion and exclusion."""
        terms = []
        for size in range(len(self.given) + 1):
            for excluded in combinations(self.given, size):
                case = self._replace(without=[*self.without, *excluded])
                value = oracle.compute_total(
                    self.rules,
                    self.words,
                    algebra,
                    case.is_allowed,
                    span_weights=self.span_weights,
                    tags=self.tags,
                    **options,
                )
                terms.append(-value if size % 2 else value)
        if len(terms) == 1:
            return terms[0]
        return sum(terms) if abs(sum(terms)) > 1e-12 * abs(terms[0]) else 0

    def compute_derivative(self, perturbed):
        return complex(perturbed.compute_total()).imag / self.compute_total() * 1e20

    def compute_tree_weight(self, tree):
        nodes = list_nodes(tree)
        if not (all(self.is_allowed(*node) for node in nodes) and set(self.given) <= set(nodes)):
            return 0
        tags = [self.tags[index].get(tag, 0) for index, (_, tag) in enumerate(tree.tagged()) if index in self.tags]
        return (
            oracle.compute_tree_weight(self.rules, tree)
            * math.prod(tags)
            * math.prod(self.span_weights.get(n, 1) for n in nodes)
        )


def list_nodes(tree):
    """The labelled spans that cover a word, as often as the tree has each."""
    return [(node.label, start, end) for node, start, end in tree.constituents() if end > start]


def list_labelled_spans(rules, words):
    labels = dict.fromkeys(rule.parent for rule in rules)
    return [(label, *span) for label in labels for span in combinations(range(len(words) + 1), 2)]


def generate_case(seed, rules=None):
    """Most evidence comes from a tree of the sentence, so that some tree fits it all."""
    rng = random.Random(seed)
    rules = rules or oracle.make_random_rules(seed)
    words = oracle.make_random_sentence(rules, seed, longest=4)
    case = EvidenceCase(rules, words, {}, [], [], [], {})
    [sampled] = case.parser.analyse([words], samples=1, seed=seed)
    if not (words and sampled.trees):
        return case
    tree = sampled.trees[0].tree
    spans = list_labelled_spans(rules, words)
    in_tree = sorted(set(list_nodes(tree)))

    def sample_subset(options, max_count):
        return rng.sample(options, min(rng.randint(0, max_count), len(options)))

    labels = sorted({label for label, _, _ in spans})
    for index, (_, tag) in sample_subset(list(enumerate(tree.tagged())), 2):
        case.tags[index] = {label: rng.uniform(0.2, 3) for label in [tag, *sample_subset(labels, 1)]}
    case.brackets.extend(span[1:] for span in sample_subset(in_tree, 2))
    case.given.extend(sample_subset(in_tree if rng.random() < 0.9 else spans, 2))
    case.without.extend(sample_subset([span for span in spans if span not in in_tree], 2))
    case.span_weights.update(
        {span: rng.uniform(0.2, 1.2) for span in sample_subset(spans, 6) + sample_subset(in_tree, 2)}
    )
    return case


cases = oracle.seeds.map(generate_case)


@pytest.fixture(params=["scaled", "logs"])
def arithmetic(request, monkeypatch):
    if request.param == "logs":
        original = Weights.list_arithmetics
        monkeypatch.setattr(
            Weights, "list_arithmetics", lambda self, semiring: (LOGS,) if semiring.scaled else original(self, semiring)
        )


@pytest.mark.usefixtures("arithmetic")
@given(case=cases)
def test_likelihood_and_expected_counts(case):
    total = case.compute_total()
    assert math.exp(case.parser.score([case.tokens], **case.keywords)[0]) == pytest.approx(total, rel=1e-9, abs=0)
    assume(total)
    counts = []
    for index, rule in enumerate(case.rules):
        rules = list(case.rules)
        rules[index] = rule._replace(weight=rule.weight * (1 + 1e-20j))
        counts.append(case.compute_derivative(case._replace(rules=rules)))
    assert case.parser.expected_counts([case.tokens], **case.keywords).counts == pytest.approx(counts, abs=1e-9)


@pytest.mark.usefixtures("arithmetic")
@given(case=cases, seed=oracle.seeds)
def test_span_posteriors(case, seed):
    assume(total := case.compute_total())
    parser = case.parser
    [posteriors] = parser.span_posteriors([case.tokens], **case.keywords)
    for label, start, end in list_labelled_spans(case.rules, case.words)[seed % 4 :: 4]:
        excluded = case._replace(without=[*case.without, (label, start, end)]).compute_total()
        assert posteriors[start, end, parser.labels.index(label)] == pytest.approx(1 - excluded / total, abs=1e-9)


@given(cases, oracle.seeds)
def test_the_derivative_by_a_spans_weight_is_its_expected_count(case, seed):
    assume(case.span_weights and case.compute_total())
    span = sorted(case.span_weights)[seed % len(case.span_weights)]

    def scale_weight(factor):
        return case._replace(span_weights=case.span_weights | {span: case.span_weights[span] * factor})

    up, down = (case.parser.score([case.tokens], **scale_weight(math.exp(step)).keywords)[0] for step in (1e-6, -1e-6))
    assert (up - down) / 2e-6 == pytest.approx(case.compute_derivative(scale_weight(1 + 1e-20j)), abs=1e-7)


@given(cases)
def test_the_best_trees(case):
    [result] = case.parser.analyse([case.tokens], kbest=5, **case.keywords)
    weights = [math.exp(scored.log_prob) for scored in result.trees]
    assert weights == pytest.approx([case.compute_tree_weight(scored.tree) for scored in result.trees], rel=1e-9, abs=0)
    assert [scored.posterior * case.compute_total() for scored in result.trees] == pytest.approx(
        weights, rel=1e-9, abs=0
    )
    assert len({str(scored.tree) for scored in result.trees}) == len(weights)
    if not case.given:
        assert weights == pytest.approx(case.compute_total(oracle.make_k_best_algebra(5)), rel=1e-9, abs=0)
    elif len(weights) < 5:
        assert sum(weights) == pytest.approx(case.compute_total(), rel=1e-9, abs=0)
    [best] = case.parser.analyse([case.tokens], **case.keywords)
    assert [scored.log_prob for scored in best.trees] == pytest.approx([scored.log_prob for scored in result.trees[:1]])


@given(cases)
def test_samples(case):
    assume(total := case.compute_total())
    [result] = case.parser.analyse([case.tokens], samples=300, **case.keywords)
    drawn = Counter(str(tree) for tree, _ in result.trees)
    for text, tree in {str(tree): tree for tree, _ in result.trees}.items():
        expected = 300 * case.compute_tree_weight(tree) / total
        assert expected
        assert abs(drawn[text] - expected) < 5 * math.sqrt(expected) + 3


@given(cases)
def test_tree_counts(case):
    assume(oracle.count_trees(case.rules, case.words) < math.inf)
    assert case.parser.count([case.tokens], **case.keywords) == [case.compute_total(oracle.COUNTS)]


@given(oracle.seeds)
def test_evidence_in_a_batch_applies_only_to_its_sentence(seed):
    rules = oracle.make_random_rules(seed)
    batch = [generate_case(seed + number, rules) for number in range(6)]
    parser = batch[0].parser
    arrays = [np.zeros((len(case.words) + 1, len(case.words) + 1, len(parser.labels))) for case in batch]
    for case, array in zip(batch, arrays, strict=True):
        for (label, start, end), weight in case.span_weights.items():
            array[start, end, parser.labels.index(label)] = math.log(weight)
    log_probs = parser.score(
        [case.tokens for case in batch],
        brackets=[case.brackets for case in batch],
        given=[case.given for case in batch],
        without=[case.without for case in batch],
        span_weights=arrays,
    )
    assert np.exp(log_probs) == pytest.approx([case.compute_total() for case in batch], rel=1e-9, abs=0)


@pytest.mark.usefixtures("arithmetic")
@given(case=cases)
def test_masked_words(case):
    case = case._replace(tags={})
    vocabulary = Grammar.from_rules(case.rules).words
    [table] = case.parser.masked_word_probs([case.words], **case.keywords)
    assert table.shape == (len(case.words), len(vocabulary))
    for index, row in enumerate(table):
        totals = [
            case._replace(words=[*case.words[:index], word, *case.words[index + 1 :]]).compute_total()
            for word in vocabulary
        ]
        expected = np.divide(totals, sum(totals) or np.nan)
        assert row == pytest.approx(expected, abs=1e-9, nan_ok=True)


@given(oracle.problems)
def test_masked_words_of_plain_sentences_keep_exact_zeros(problem):
    rules, words = problem
    grammar = Grammar.from_rules(rules)
    [table] = Parser(grammar, threads=1).masked_word_probs([words])
    for index, row in enumerate(table):
        totals = [oracle.compute_total(rules, [*words[:index], word, *words[index + 1 :]]) for word in grammar.words]
        assert row == pytest.approx(np.divide(totals, sum(totals) or np.nan), rel=1e-9, abs=0, nan_ok=True)


def test_a_huge_span_weight_is_exact():
    parser = Parser(Grammar.load("astronomers"))
    sentence = "astronomers saw stars with ears"
    plain, boosted, damped = (
        parser.score([sentence], span_weights=[{("NP", 2, 5): log}])[0] for log in (0, 2000, -2000)
    )
    assert boosted == pytest.approx(plain + 2000 + math.log(4 / 7))
    assert damped == pytest.approx(plain + math.log(3 / 7))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"brackets": [[(0, 9)]]}, "sentence 1 has no span from 0 to 9"),
        ({"brackets": [(0, 2)]}, "needs a list of brackets"),
        ({"brackets": [[], []]}, "1 sentences, but 2 lists of brackets"),
        ({"given": ["XP:0:2"]}, "XP"),
        ({"span_weights": [np.zeros((3, 3, 6))]}, r"shape \(4, 4, 6\)"),
        ({"span_weights": [{("NP", 0, 1): math.nan}]}, "NaN"),
    ],
)
def test_invalid_evidence_is_rejected(keywords, message):
    with pytest.raises(InputError, match=message):
        Parser(Grammar.load("astronomers")).score(["astronomers saw stars"], **keywords)


def test_surprisal_rejects_tags():
    with pytest.raises(InputError, match="no tags"):
        Parser(Grammar.load("astronomers")).surprisal([["astronomers", ("saw", "V"), "stars"]])


@pytest.mark.parametrize(("weight", "log_weight"), [(1e50, -630), (1e300, -320), (1e300, -40)])
def test_a_sentence_with_no_tree_adds_nothing_to_the_counts_of_others(weight, log_weight):
    parser = Parser(Grammar.load("astronomers"), threads=1)
    sentences = ["stars saw ears", [("stars", {"NP": weight}), "ears"]]
    counts = parser.expected_counts(sentences, span_weights=[None, {("NP", 0, 1): log_weight}]).counts
    assert counts.sum() == pytest.approx(5)
    assert counts == pytest.approx(parser.expected_counts(sentences[:1]).counts)


def test_a_huge_weight_on_a_forbidden_tag_adds_nothing_to_the_counts():
    parser = Parser(Grammar.load("astronomers"), threads=1)
    tokens = ["stars", ("saw", {"NP": 1e300, "V": 1e-100}), "ears"]
    counts = parser.expected_counts([tokens], without=[("NP", 1, 2)]).counts
    assert counts == pytest.approx(parser.expected_counts(["stars saw ears"]).counts)


UNKNOWN_WORDS = "S -> 'a' S [0.4] | '<unk>' S [0.3] | 'a' [0.3]"


@pytest.mark.parametrize("word", [" ", "", "\n", "\N{NO-BREAK SPACE}", " a", "a\n"])
def test_whitespace_is_not_an_unknown_word(word):
    parser = Parser(Grammar.fromstring(UNKNOWN_WORDS), threads=1)
    for token in (word, (word, "S"), {word: 0.5, "a": 0.5}):
        with pytest.raises(InputError, match="sentence 2: token 3, .* whitespace"):
            parser.score([["a"], ["a", "new", token, "a"]])


def test_whitespace_that_the_grammar_lists_is_a_word():
    parser = Parser(Grammar.from_rules([Rule("S", (Word("a"), Word(" "), Word("a")), 1.0)]), threads=1)
    assert parser.score([list("a a"), list("a\ta")]).tolist() == [0, -math.inf]


def test_a_continuation_inside_a_pattern_is_not_an_unknown_word():
    [answer] = Parser(Grammar.fromstring(UNKNOWN_WORDS), threads=1).query(["a <*> a"])
    assert answer.status == "no_parse"
    assert "can only end a pattern" in answer.reason
