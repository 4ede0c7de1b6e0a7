import math
import random
from itertools import pairwise, product

import numpy as np
import oracle
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from treebanks import make_toy_trees

from pcfgspn import Grammar, InputError, Parser, estimate, train
from pcfgspn.grammar.grammar import Word
from pcfgspn.learning.methods import START_STRENGTH

# An empty rule, a word inside a rule and an ambiguous attachment.
MIXED = """
S -> NP 'v' NP [0.7] | S PP [0.3]
NP -> 'n' [0.5] | NP PP [0.2] | A 'm' [0.3]
A -> 'a' [0.6] | [0.4]
PP -> 'p' NP [1.0]
"""


def sample_sentences(grammar, size, seed=0):
    rng, rules, sentences = random.Random(seed), list(grammar.rules()), []
    for _ in range(size):
        tokens, pending = [], [rules[0].parent]
        while pending:
            if isinstance(symbol := pending.pop(), Word):
                tokens.append(str(symbol))
            else:
                choices = [rule for rule in rules if rule.parent == symbol]
                pending += rng.choices(choices, [rule.weight for rule in choices])[0].children[::-1]
        sentences.append(tokens)
    return sentences


def make_uniform(grammar):
    return grammar.with_weights(1 / np.bincount(grammar.parents)[grammar.parents])


def test_johnsons_trace(shared):
    directory = shared / "data/grammars/johnson"
    text = (directory / "testeng.yld").read_text().splitlines()
    trace = train(text, Grammar.load(directory / "testengger.lt"), iterations=4, tolerance=0).trace
    assert [f"{-row.log_likelihood:.6g}" for row in trace] == ["61.0128", "42.6594", "30.227", "27.8137", "27.8111"]


def test_earleyxs_trace(shared):
    directory = shared / "data/grammars/earleyx"
    text = (directory / "testeng.yld.a").read_text().splitlines()
    trace = train(text, Grammar.load(directory / "testengger.grammar"), iterations=3, tolerance=0).trace
    published = [58.51055584306548, 55.220924477124214, 53.7010153144059]
    assert [-row.log_likelihood for row in trace[1:]] == pytest.approx(published, rel=1e-15)


@settings(max_examples=25)
@given(oracle.seeds, st.sampled_from([0, 0.5]))
def test_one_update_with_weights_and_brackets_agrees_with_the_slow_solver(seed, prior):
    rules, rng = oracle.make_random_rules(seed), random.Random(seed)
    sentences = [oracle.make_random_sentence(rules, seed + i, longest=4) for i in range(2)]
    brackets = [[(i := rng.randrange(len(tokens) - 1), i + 2)] if len(tokens) > 2 else [] for tokens in sentences]
    counts, log_likelihood = np.full(len(rules), float(prior)), []
    for tokens, weight, known in zip(sentences, [1, 2.5], brackets, strict=True):

        def allowed(label, start, end, known=known):
            return not any(start < i < end < j or i < start < j < end for i, j in known)

        if probability := oracle.compute_total(rules, tokens, allowed=allowed):
            log_likelihood.append(weight * math.log(probability))
            counts += weight * np.array(oracle.compute_expected_counts(rules, tokens, allowed=allowed))
    assume(log_likelihood)
    grammar = Grammar.from_rules(rules)
    totals = np.bincount(grammar.parents, counts)[grammar.parents]
    training = train(sentences, grammar, weights=[1, 2.5], brackets=brackets, prior=prior, iterations=1)
    assert training.trace[0].log_likelihood == pytest.approx(sum(log_likelihood), rel=1e-9)
    expected = np.divide(counts, totals, out=grammar.weights.copy(), where=totals > 0)
    np.testing.assert_allclose(training.grammar.weights, expected, atol=1e-9)


@pytest.mark.parametrize(("method", "prior"), [("em", 0), ("em", 0.7), ("vb", 0.05), ("vb", 2), ("viterbi", 0)])
@settings(max_examples=12)
@given(oracle.seeds)
def test_the_objective_never_decreases(method, prior, seed):
    rules = oracle.make_random_rules(seed)
    sentences = [oracle.make_random_sentence(rules, seed + i, longest=7) for i in range(12)]
    assume(any(oracle.compute_total(rules, tokens, rounds=5) for tokens in sentences))
    trace = train(
        sentences, Grammar.from_rules(rules), method=method, prior=prior, iterations=12, tolerance=0, threads=1
    ).trace
    assert len(trace) == 13
    for before, after in pairwise(trace):
        assert after.objective >= before.objective - 1e-10 * (1 + abs(before.objective))
        assert after.failed == before.failed


def compute_log_evidence(counts, prior):
    """The Dirichlet-multinomial probability of one symbol's choices, in a fixed order."""
    each = sum(math.lgamma(a + n) - math.lgamma(a) for a, n in zip(prior, counts, strict=True))
    return each + math.lgamma(sum(prior)) - math.lgamma(sum(prior) + sum(counts))


def test_the_bound_is_the_evidence_when_no_sentence_is_ambiguous():
    grammar = Grammar.fromstring("1 2 S --> a S\n1 S --> b\n1 0.25 S --> c", format="johnson")
    training = train(["a a b", "b", "a c"], grammar, method="vb", prior=0.5)
    assert [row.objective for row in training.trace] == pytest.approx(
        [compute_log_evidence([3, 2, 1], [2, 0.5, 0.25])] * 2
    )
    means = np.array([5, 2.5, 1.25]) / 8.75
    np.testing.assert_allclose(training.grammar.weights, means)
    assert training.trace[-1].log_likelihood == pytest.approx(np.log(means) @ [3, 2, 1])


def test_the_bound_of_an_ambiguous_text():
    """Each sentence has two trees. At best, each takes the first with the same probability q."""
    grammar, prior = Grammar.fromstring("3 2 S --> A\n1 1 S --> a\nA --> a", format="johnson"), [2, 1]
    bound = train(["a"] * 3, grammar, method="vb", tolerance=1e-14).trace[-1].objective
    bounds = (
        compute_log_evidence([3 * q, 3 - 3 * q], prior) - 3 * (q * math.log(q) + (1 - q) * math.log(1 - q))
        for q in np.linspace(1e-4, 1 - 1e-4, 9999)
    )
    assert bound == pytest.approx(max(bounds), abs=1e-6)
    trees = product([0, 1], repeat=3)
    assert bound < math.log(sum(math.exp(compute_log_evidence([sum(z), 3 - sum(z)], prior)) for z in trees))


def test_pseudocounts_of_the_file_override_the_prior():
    grammar = Grammar.fromstring("1 2 S --> a\n1 S --> b\n1 -1.5 S --> c", format="johnson")
    training = train(["a", "b", "b", "c"], grammar, prior=1)
    assert training.grammar.weights.tolist() == [0.5, 0.5, 0]
    assert training.trace[-1].objective == pytest.approx(6 * math.log(0.5))
    assert [failure.location for failure in training.failures] == ["sentence 4"]
    with pytest.raises(InputError, match=r"S -> c has -1\.5"):
        train(["a"], grammar, method="vb")


def test_viterbi_counts_only_the_best_tree():
    grammar = Grammar.fromstring("S -> A [0.5] | 'a' [0.25] | 'b' [0.25]\nA -> 'a' [1]")
    training = train(["a", "a", "a", "b"], grammar, method="viterbi", iterations=1)
    assert training.grammar.weights.tolist() == [0.75, 0, 0.25, 1]
    assert training.trace[0].objective == pytest.approx(math.log(0.5**3 * 0.25))
    assert training.trace[0].log_likelihood == pytest.approx(math.log(0.75**3 * 0.25))


def test_stepwise_uses_the_documented_step_sizes():
    # The initial weights are scaled to the text's 4 tokens. The steps are 1/2 and then 1/3.
    grammar = Grammar.fromstring("S -> 'a' [0.25] | 'b' [0.75]")
    training = train(["a", "a", "a", "b"], grammar, method="stepwise", step_decay=1, iterations=2)
    running = np.array([1, 3]) / 3 + np.array([3, 1]) * 2 / 3
    np.testing.assert_allclose(training.grammar.weights, running / running.sum())


@pytest.mark.parametrize("options", [{}, {"method": "vb"}, {"method": "stepwise", "iterations": 15, "step_decay": 0.8}])
def test_weights_are_recovered_from_samples(options):
    true_grammar = Grammar.fromstring(MIXED)
    learned = train(sample_sentences(true_grammar, 3000), make_uniform(true_grammar), **options).grammar
    np.testing.assert_allclose(learned.weights, true_grammar.weights, atol=0.025)


def test_a_bracket_does_not_constrain_binarization_symbols():
    grammar = Grammar.fromstring("S -> 'a' 'b' 'c' 'd' [0.5] | 'a' X 'd' [0.5]\nX -> 'b' 'c' [1]")
    for known, weights in [((0, 2), [1, 0]), ((2, 4), [1, 0]), ((1, 3), [0.5, 0.5])]:
        assert train(["a b c d"], grammar, brackets=[[known]]).grammar.weights[:2].tolist() == weights


def test_weights_are_equivalent_to_copies():
    grammar = make_uniform(Grammar.fromstring(MIXED))
    copies = train(["n v n p m", "a m v n", "n v n p m"], grammar, iterations=3)
    assert copies.trace == train(["n v n p m", "a m v n"], grammar, weights=[2, 1], iterations=3).trace


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_unit_of_weights_does_not_matter_in_float32(unit):
    grammar = Grammar.fromstring("S -> 'a' | 'b'")
    training = train(["a", "b"], grammar, weights=[3 * unit, unit], dtype="float32")
    assert training.grammar.weights == pytest.approx([0.75, 0.25])


def test_an_estimated_grammar_is_the_default_prior():
    start = estimate(make_toy_trees())
    text = ["he likes them"] * 30
    counts = Parser(start).expected_counts(text).counts + START_STRENGTH * start.weights
    expected = counts / np.bincount(start.parents, counts)[start.parents]
    assert train(text, start, iterations=1).grammar.weights == pytest.approx(expected)

    other = ["the dogs see the cat near him"]
    adapted = train(text, start)
    assert np.diff([row.objective for row in adapted.trace]).min() > -1e-9
    assert Parser(adapted.grammar).score(other)[0] > Parser(start).score(other)[0] - 5
    assert Parser(train(text, start, prior=0).grammar).score(other)[0] == -np.inf
