"""The distributions at the sizes, and in the settings, in which networks use them."""

import re
import subprocess
import sys

import pytest
import torch
from tensor_oracle import generate_case
from torch.testing import assert_close

from pcfgspn import Grammar, InputError, Parser
from pcfgspn.torch import PCFG, LowRankPCFG, TreeCRF
from pcfgspn.torch.distributions import recurrence

each_kind = pytest.mark.parametrize("kind", [PCFG, LowRankPCFG, TreeCRF])
LENGTHS = [9, 3, 12, 2, 7, 12, 5, 8, 10]


def generate_large_case(kind, **options):
    return generate_case(kind, lengths=LENGTHS, **{"sizes": (9, 70, 11), "spans": "labelled", **options})


def compute_results(case, tensors=None):
    """`log_partition`, `marginals`, and the gradients of a sum with weights of both signs."""
    tensors = [tensor.detach().requires_grad_() for tensor in tensors or case.tensors.values()]
    distribution = case.build_distribution(*tensors)
    values = distribution.log_partition
    weights = torch.linspace(-1, 2, len(values)).to(values)
    return [values, distribution.marginals, *torch.autograd.grad(values, tensors, weights)]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_pcfg_agrees_with_torch_struct(path):
    peer = pytest.importorskip("torch_struct")
    case = generate_large_case(PCFG, sizes=(5, 7, 1), batched=["root", "rules"], spans=None)
    root, rules, leaves = tensors = [tensor.detach().float().requires_grad_() for tensor in case.tensors.values()]
    theirs = peer.SentCFG((leaves, rules, root), torch.tensor(LENGTHS))
    ours = case.build_distribution(*tensors)
    assert_close(ours.log_partition, theirs.partition)
    gradients = [torch.autograd.grad(values.sum(), tensors) for values in (ours.log_partition, theirs.partition)]
    assert_close(*gradients, rtol=1e-4, atol=1e-5)
    for actual, (tags, _, _, phrases) in (ours.marginals, theirs.marginals), (ours.argmax(), theirs.argmax):
        assert_close(actual.diagonal(1, 1, 2).mT[..., 5:], tags, rtol=1e-4, atol=1e-5)
        for width in range(2, 13):
            assert_close(
                actual.diagonal(width, 1, 2).mT[..., :5], phrases[:, width - 2, : 13 - width], rtol=1e-4, atol=1e-5
            )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_crf_agrees_with_torch_struct(path):
    peer = pytest.importorskip("torch_struct")
    spans = generate_large_case(TreeCRF).tensors["spans"].detach().float()
    ours = TreeCRF(spans, LENGTHS)
    theirs = peer.TreeCRF(spans[:, :-1, 1:].contiguous(), torch.tensor(LENGTHS))
    assert_close(ours.log_partition, theirs.partition)
    assert_close(ours.entropy, theirs.entropy, rtol=1e-4, atol=1e-4)
    assert_close(ours.marginals[:, :-1, 1:], theirs.marginals, rtol=1e-4, atol=1e-5)
    assert_close(ours.argmax()[:, :-1, 1:], theirs.argmax)
    assert_close(ours.topk(4)[:, :, :-1, 1:], theirs.topk(4))


@pytest.mark.parametrize("spans", [None, "plain", "labelled"])
@pytest.mark.parametrize("rank", [11, 37])
def test_low_rank_agrees_with_its_rules_multiplied_out(spans, rank):
    case = generate_large_case(LowRankPCFG, sizes=(19, 70, rank), spans=spans)
    actual = compute_results(case)

    def build_dense_pcfg(root, heads, lefts, rights, leaves, spans=None):
        rules = torch.einsum("ar,br,cr->abc", heads.exp(), lefts.exp(), rights.exp()).log()
        return PCFG(root, rules, leaves, LENGTHS, spans)

    case.build_distribution = build_dense_pcfg
    assert_close(actual, compute_results(case))


@each_kind
@pytest.mark.parametrize("batched", [[], ["rules", "rights"]])
def test_threads_and_the_recurrence_give_the_same(kind, batched, monkeypatch):
    case = generate_large_case(kind, batched=batched, zeros=0.02)
    with monkeypatch.context() as engine_only:
        engine_only.delattr(recurrence, "compute_log_partition")
        engine_only.setattr(torch, "get_num_threads", lambda: 1)
        actual = compute_results(case)
        engine_only.setattr(torch, "get_num_threads", lambda: 3)
        assert_close(compute_results(case), actual)
    monkeypatch.setattr("pcfgspn.torch.distributions.autograd._try_engine", lambda *_: None)
    assert_close(compute_results(case), actual)


@each_kind
@pytest.mark.parametrize("options", [{"lengths": [70], "spread": 3.0}, {"sizes": (12, 9, 5), "spread": 40.0}])
def test_single_precision_on_long_sentences_and_wide_ranges(kind, path, options):
    case = generate_case(kind, **options)
    single = compute_results(case, [tensor.float() for tensor in case.tensors.values()])
    assert single[0].dtype == torch.float32
    assert_close(single, compute_results(case), check_dtype=False, rtol=2e-3, atol=1e-3)


@each_kind
def test_what_is_in_no_span_of_a_sentence_has_no_effect(kind, path):
    case = generate_case(kind, lengths=[5, 2, 3], spans="labelled")
    case.lengths = [4, 2, 3]
    expected = compute_results(case)
    with torch.no_grad():
        case.tensors["spans"][:, *torch.tril_indices(6, 6)] = torch.nan
        for item, length in enumerate(case.lengths):
            case.tensors["spans"][item, :, length + 1 :] = torch.nan
            if kind is not TreeCRF:
                case.tensors["leaves"][item, length:] = torch.nan
    assert_close(compute_results(case), expected)
    assert case.build_distribution().sample(2).sum((2, 3, 4)).tolist() == [[7, 3, 5]] * 2


@each_kind
@pytest.mark.parametrize("factor", [1e-30, -1e30, 0.0])
def test_incoming_gradients_of_any_size(kind, factor):
    case = generate_case(kind, spread=10.0)
    tensors = [tensor.detach().float().requires_grad_() for tensor in case.tensors.values()]
    total = case.build_distribution(*tensors).log_partition.sum()
    plain = torch.autograd.grad(total, tensors, retain_graph=True)
    scaled = torch.autograd.grad(factor * total, tensors)
    assert_close(scaled, [factor * gradient for gradient in plain], rtol=1e-4, atol=abs(factor) * 1e-6)


@each_kind
def test_a_sentence_with_no_tree_has_zero_gradients(kind, path):
    case = generate_case(kind, spans="plain")
    with torch.no_grad():
        case.tensors["spans"][1, 0, 2] = -torch.inf
    case.build_distribution().log_partition.square().sum().backward()  # The gradient that comes in is infinite.
    assert all(tensor.grad.isfinite().all() for tensor in case.tensors.values())
    assert not case.tensors["spans"].grad[1].any()


@each_kind
def test_nan_propagates(kind):
    case = generate_case(kind)
    for tensor in case.tensors.values():
        corrupted = [other * torch.nan if other is tensor else other for other in case.tensors.values()]
        assert case.build_distribution(*corrupted).log_partition.isnan().all()
        with pytest.raises(InputError, match="NaN"):
            case.build_distribution(*corrupted).sample()


@each_kind
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_modes_change_no_value(kind, mode, path):
    case = generate_case(kind, spans="plain")
    tensors = [tensor.float() for tensor in case.tensors.values()]
    expected = case.build_distribution(*tensors)
    with mode():
        actual = case.build_distribution(*(tensor.clone() for tensor in tensors))
        values = [actual.log_partition, actual.marginals, actual.mbr()]
    assert_close(values, [expected.log_partition, expected.marginals, expected.mbr()])


@each_kind
def test_a_value_cached_under_no_grad_is_recomputed_with_gradients(kind):
    case = generate_case(kind, spans="plain")
    distribution = case.build_distribution()
    with torch.no_grad():
        assert not distribution.log_partition.requires_grad
    distribution.log_partition.sum().backward()
    assert all(tensor.grad.any() for tensor in case.tensors.values())


@each_kind
def test_half_precision_is_widened_and_strides_do_not_matter(kind):
    case = generate_case(kind)
    halves = [tensor.bfloat16().transpose(0, -1).contiguous().transpose(0, -1) for tensor in case.tensors.values()]
    actual = compute_results(case, halves)
    assert_close(actual[:2], compute_results(case, [half.float().contiguous() for half in halves])[:2])
    assert actual[2].dtype == torch.bfloat16


def test_seeds_fix_samples():
    distribution = generate_large_case(TreeCRF).build_distribution()
    torch.manual_seed(1)
    first = distribution.sample(3)
    assert not torch.equal(first, distribution.sample(3))
    torch.manual_seed(1)
    assert torch.equal(first, distribution.sample(3))


def test_a_parser_with_the_same_weights_gives_the_same_probability():
    generator = torch.Generator().manual_seed(0)
    root, rules, emissions = (torch.rand(shape, generator=generator).double() for shape in [(3,), (3, 7, 7), (4, 2)])
    grammar = Grammar.from_arrays(root.numpy(), rules.numpy(), emissions.numpy(), words=["a", "b"])
    leaves = emissions.log().T[torch.tensor([[0, 1, 1, 0, 1]])]
    assert PCFG(root.log(), rules.log(), leaves).log_partition.item() == pytest.approx(
        Parser(grammar).score(["a b b a b"])[0]
    )


def test_low_rank_rejects_what_needs_every_rule():
    distribution = generate_case(LowRankPCFG).build_distribution()
    for ask in (lambda: distribution.entropy, distribution.argmax, lambda: distribution.topk(2)):
        with pytest.raises(InputError, match="low-rank grammar cannot give its exact"):
            ask()


@pytest.mark.parametrize(
    ("kind", "name", "invalid", "message"),
    [
        (
            PCFG,
            "rules",
            torch.zeros(2, 4, 3),
            "(N, N+T, N+T) = (2, 4, 4) or (B, N, N+T, N+T) = (3, 2, 4, 4), not (2, 4, 3)",
        ),
        (PCFG, "root", torch.zeros(2, 2), "(N,) = (2,) or (B, N) = (3, 2), not (2, 2)"),
        (PCFG, "leaves", torch.zeros(4, 2), "(B, n, T), not (4, 2)"),
        (PCFG, "leaves", torch.zeros(0, 4, 2), "no empty axis"),
        (
            PCFG,
            "leaves",
            torch.zeros(3, 4, 2, dtype=torch.long),
            "floating-point tensor of log weights, not torch.int64",
        ),
        (PCFG, "root", [0.0, 0.0], "floating-point tensor of log weights, not list"),
        (PCFG, "root", torch.zeros(2, device="meta"), "on meta"),
        (PCFG, "spans", torch.zeros(3, 4, 4), "(B, n+1, n+1) = (3, 5, 5) or (B, n+1, n+1, N) = (3, 5, 5, 2)"),
        (LowRankPCFG, "lefts", torch.zeros(2, 4), "(N+T, R) = (4, 2)"),
        (TreeCRF, "spans", torch.zeros(3, 4, 5, 2), "(B, n+1, n+1, L) = (3, 5, 5, 2)"),
        (TreeCRF, "lengths", [4, 4], "(B,) = (3,), not (2,)"),
        (TreeCRF, "lengths", torch.tensor([4, 5, 1]), "from 1 to n = 4, not 5"),
        (PCFG, "lengths", [4, 0, 1], "from 1 to n = 4, not 0"),
        (PCFG, "lengths", torch.ones(3), "integers"),
    ],
)
def test_an_invalid_argument_is_named_with_the_expected_value(kind, name, invalid, message):
    with pytest.raises(InputError, match=f"`{name}`") as caught:
        kind(**{**generate_case(kind).tensors, name: invalid})
    assert message in str(caught.value)


@pytest.mark.parametrize("count", [0, 1.5])
def test_a_wrong_number_of_trees(count):
    with pytest.raises(InputError, match="`k`"):
        generate_case(TreeCRF).build_distribution().topk(count)


def test_without_pytorch_there_is_one_message():
    program = "import sys; sys.modules['torch'] = None; import pcfgspn.torch"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert re.search(r'PyTorch is not installed.*pip install "\.\[neural\]"\n$', errors)
    assert errors.count("Traceback") == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@each_kind
@pytest.mark.parametrize(
    "options", [{}, {"batched": ["root", "rules", "heads"], "zeros": 0.1}, {"spread": 30.0, "spans": None}]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 2e-3)])
def test_a_gpu_gives_what_the_cpu_does(kind, options, dtype, tolerance):
    case = generate_large_case(kind, **options)

    def compute_all(device):
        tensors = [tensor.detach().to(device, dtype).requires_grad_() for tensor in case.tensors.values()]
        distribution = case.build_distribution(*tensors)
        actual = compute_results(case, tensors)
        actual += torch.autograd.grad(distribution.marginals.square().sum(), tensors, retain_graph=True)
        actual += [(distribution.mbr() * distribution.marginals).sum((1, 2, 3))]
        actual += [distribution.sample(2, torch.Generator(device)).sum((2, 3, 4)), distribution.sample().sum((2, 3, 4))]
        return actual if kind is LowRankPCFG else [*actual, distribution.entropy, distribution.topk(3)]

    on_gpu = compute_all("cuda")
    assert all(tensor.is_cuda for tensor in on_gpu)
    assert_close(on_gpu, compute_all("cpu"), check_device=False, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("spans", [None, "labelled"])
def test_factors_larger_than_the_blocks_of_a_matrix_product(spans, monkeypatch):
    case = generate_case(LowRankPCFG, lengths=[6] * 70, sizes=(310, 270, 261), spans=spans)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    actual = compute_results(case)
    monkeypatch.setattr("pcfgspn.torch.distributions.autograd._try_engine", lambda *_: None)
    assert_close(actual, compute_results(case))


@each_kind
@pytest.mark.parametrize("batched", [[], ["rules", "heads"]])
def test_each_gradient_alone(kind, batched):
    case = generate_case(kind, batched=batched, spans="plain")
    expected = compute_results(case)[2:]
    weights = torch.linspace(-1, 2, 3).double()
    total = case.build_distribution().log_partition @ weights
    for tensor, gradient in zip(case.tensors.values(), expected, strict=True):
        others_fixed = [other if other is tensor else other.detach() for other in case.tensors.values()]
        assert_close(
            torch.autograd.grad(case.build_distribution(*others_fixed).log_partition, tensor, weights)[0], gradient
        )
        assert_close(torch.autograd.grad(total, tensor, retain_graph=True)[0], gradient)


@each_kind
def test_torch_compile_runs_the_distributions_eagerly_between_its_graphs(kind):
    case = generate_case(kind, spans="plain")
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    def compute_loss(log_z, marginals):
        return log_z.sin().sum() + marginals.square().sum()

    def run_step(*tensors):
        distribution = case.build_distribution(*tensors)
        loss = compute_loss(distribution.log_partition, distribution.marginals)
        trees = [distribution.mbr(), distribution.sample(2).sum((2, 3, 4))]
        if kind is not LowRankPCFG:
            loss, trees = loss + distribution.entropy.sum(), [*trees, distribution.argmax()]
        return loss, trees, torch.autograd.grad(loss, tensors)

    torch.compiler.reset()
    assert_close(
        torch.compile(run_step, backend=record_graph)(*case.tensors.values()), run_step(*case.tensors.values())
    )
    operations = {str(node.target) for graph in graphs for node in graph.graph.nodes if node.op.startswith("call")}
    assert "sin" in operations
    assert not any(name in operation for operation in operations for name in ("exp", "log", "numpy"))
