"""Values, derivatives and trees, against enumeration."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from tensor_oracle import generate_case
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pcfgspn.torch import PCFG, LowRankPCFG, TreeCRF

KINDS = [PCFG, LowRankPCFG, TreeCRF]
each_kind = pytest.mark.parametrize("kind", KINDS)


def generate_cases(kind, spreads=(1.0, 20.0, 400.0)):
    return st.builds(
        generate_case,
        st.just(kind),
        st.integers(0, 10**6),
        st.lists(st.integers(1, 4), min_size=1, max_size=3),
        sizes=st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 3)),
        batched=st.sets(st.sampled_from(["root", "rules", "heads", "lefts"])),
        spans=st.sampled_from([None, "plain", "labelled"]),
        spread=st.sampled_from(spreads),
        zeros=st.sampled_from([0.0, 0.15, 0.4]),
    )


def compute_gradients(values, case):
    """Of a sum with weights of both signs."""
    tensors = list(case.tensors.values())
    weights = torch.linspace(-2, 3, values.numel(), dtype=values.dtype).view_as(values)
    if not values.requires_grad:
        return [torch.zeros_like(tensor) for tensor in tensors]
    return list(torch.autograd.grad(values, tensors, weights, retain_graph=True, materialize_grads=True))


def list_properties(case):
    return ["log_partition", "marginals"] + ["entropy"] * (case.kind is not LowRankPCFG)


@each_kind
@settings(max_examples=25)
@given(data=st.data())
def test_values_and_their_gradients(kind, path, data):
    case = data.draw(generate_cases(kind))
    distribution = case.build_distribution()
    listed = [case.list_trees(item) for item in range(len(case.lengths))]
    for name in list_properties(case):
        actual = getattr(distribution, name)
        expected = torch.stack([getattr(sentence, name) for sentence in listed])
        assert_close(actual, expected, rtol=1e-9, atol=1e-9)
        assert_close(compute_gradients(actual, case), compute_gradients(expected, case), rtol=1e-7, atol=1e-7)


@each_kind
@settings(max_examples=15)
@given(data=st.data())
def test_single_precision_keeps_what_would_underflow(kind, path, data):
    case = data.draw(generate_cases(kind, spreads=(1.0, 10.0, 30.0)))
    case.tensors = {name: tensor.detach().float().requires_grad_() for name, tensor in case.tensors.items()}
    distribution = case.build_distribution()
    listed = [case.list_trees(item) for item in range(len(case.lengths))]
    for name in list_properties(case)[:2]:
        actual = getattr(distribution, name)
        expected = torch.stack([getattr(sentence, name) for sentence in listed]).float()
        assert_close(actual, expected, rtol=1e-5, atol=1e-4)
        assert_close(compute_gradients(actual, case), compute_gradients(expected, case), rtol=1e-3, atol=1e-3)


@each_kind
@pytest.mark.parametrize("options", [{"spans": "plain"}, {"batched": ["root", "rules", "heads"], "spans": "labelled"}])
def test_gradcheck_and_gradgradcheck(kind, path, options):
    case = generate_case(kind, lengths=[5, 3], sizes=(3, 2, 2), zeros=0.05, **options)
    assert case.build_distribution().log_partition.isfinite().all()
    for name in list_properties(case):

        def get_property(*tensors, name=name):
            return getattr(case.build_distribution(*tensors), name)

        assert gradcheck(get_property, tuple(case.tensors.values()), fast_mode=True)
        assert gradgradcheck(get_property, tuple(case.tensors.values()), fast_mode=True)


@pytest.mark.parametrize("kind", [PCFG, TreeCRF])
@settings(max_examples=15)
@given(data=st.data())
def test_best_trees(kind, data):
    case = data.draw(generate_cases(kind))
    distribution = case.build_distribution()
    ranked = distribution.topk(6)
    best = distribution.argmax()
    for item in range(len(case.lengths)):
        listed = case.list_trees(item)
        expected = listed.scores.sort(descending=True).values[:6]
        indices = [listed.find_index(tree) for tree in ranked[: len(expected), item]]
        assert len(set(indices)) == len(indices)
        assert_close(listed.scores[indices], expected)
        assert not ranked[len(expected) :, item].any()
        if len(expected):
            assert_close(listed.scores[listed.find_index(best[item])], expected[0])
        else:
            assert not best[item].any()


@each_kind
@settings(max_examples=15)
@given(data=st.data())
def test_mbr_has_the_most_correct_spans(kind, data):
    case = data.draw(generate_cases(kind, spreads=[1.0]))
    for item, tree in enumerate(case.build_distribution().mbr()):
        listed = case.list_trees(item)
        if not len(listed.scores):
            assert not tree.any()
            continue
        posteriors = listed.marginals.sum(2)
        bracketings = generate_case(TreeCRF, lengths=case.lengths, sizes=(1, 1, 1)).list_trees(item)
        scores = (bracketings.indicators[..., 0] * posteriors).sum((1, 2))
        assert_close(scores[bracketings.find_index(tree.sum(2, keepdim=True))], scores.max())
        assert_close((tree * listed.marginals).sum(2), tree.sum(2) * listed.marginals.amax(2))


@each_kind
@pytest.mark.parametrize("batched", [[], ["rules", "lefts"]])
def test_samples_follow_the_posterior(kind, batched):
    case = generate_case(kind, 3, [3, 2], batched=batched, spans="labelled", spread=0.4)
    samples = case.build_distribution().sample(6000, torch.Generator().manual_seed(0))
    for item in range(2):
        listed = case.list_trees(item)
        overlaps = samples[:, item].flatten(1) @ listed.indicators.flatten(1).T
        counts = (overlaps == 2 * case.lengths[item] - 1).sum(0)
        assert chisquare(counts, 6000 * listed.scores.detach().softmax(0)).pvalue > 1e-3


@each_kind
@settings(max_examples=15)
@given(data=st.data())
def test_samples_are_possible_trees(kind, data):
    case = data.draw(generate_cases(kind))
    samples = case.build_distribution().sample(2, torch.Generator().manual_seed(0))
    for item in range(len(case.lengths)):
        listed = case.list_trees(item)
        for tree in samples[:, item]:
            assert (
                listed.scores[listed.find_index(tree)] > listed.log_partition - 30
                if len(listed.scores)
                else not tree.any()
            )
