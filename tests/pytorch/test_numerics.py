"""Large offsets and masks in float32, and the recurrence's synchronisations with the host."""

import math

import pytest
import torch
from tensor_oracle import generate_case
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pcfgspn.torch import PCFG, LowRankPCFG, TreeCRF
from pcfgspn.torch.distributions import recurrence

SHIFTED_TENSORS = [
    (TreeCRF, "spans"),
    *((PCFG, name) for name in ("root", "rules", "leaves", "spans")),
    *((LowRankPCFG, name) for name in ("root", "heads", "lefts", "rights", "leaves", "spans")),
]


def compute_invariants(case, tensors):
    """Every result that a common offset must not change, and then the log partition."""
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    distribution = case.build_distribution(*tensors)
    outputs = [distribution.log_partition.sum(), distribution.marginals.square().sum()]
    compute_results = [
        distribution.marginals,
        distribution.mbr(),
        distribution.sample(4, torch.Generator().manual_seed(0)),
    ]
    if case.kind is not LowRankPCFG:
        outputs.append(distribution.entropy.sum())
        compute_results += [distribution.entropy, distribution.argmax()]
    gradients = [torch.autograd.grad(output, tensors, retain_graph=True) for output in outputs]
    return [compute_results, gradients], distribution.log_partition


def test_entropy_of_equal_scores_is_the_log_of_the_tree_count(path):
    for score in (0, 1e4, -1e9, 1e30):
        entropy = TreeCRF(torch.full((1, 7, 7, 3), float(score))).entropy
        assert entropy.item() == pytest.approx(math.log(42 * 3**11))


@pytest.mark.parametrize(("kind", "name"), SHIFTED_TENSORS)
@pytest.mark.parametrize("offset", [1e4, -1e5])
def test_a_common_offset_changes_only_the_log_partition(kind, name, offset, path):
    # With these sizes, the low-rank grammar's log partition is computed in rank space.
    case = generate_case(kind, 1, [5, 3], sizes=(3, 2, 2), spans="plain", zeros=0.03)
    shifted = {key: (tensor + offset * (key == name)).float() for key, tensor in case.tensors.items()}
    unshifted = [tensor.double() - offset * (key == name) for key, tensor in shifted.items()]
    actual, actual_log_z = compute_invariants(case, shifted.values())
    expected, expected_log_z = compute_invariants(case, unshifted)
    assert expected_log_z.isfinite().all()
    assert_close(actual, expected, check_dtype=False, rtol=1e-4, atol=2e-5)

    lengths = torch.tensor(case.lengths)
    use_counts = 2 * lengths - 1 if kind is TreeCRF else {"root": 1, "leaves": lengths}.get(name, lengths - 1)
    assert_close(actual_log_z, expected_log_z + offset * use_counts, check_dtype=False, rtol=1e-6, atol=0)


@pytest.mark.parametrize("score", [1e7, -1e9])
def test_a_span_with_a_huge_score_does_not_round_the_others(score, path):
    case = generate_case(TreeCRF, lengths=[5, 4])
    spans = case.tensors["spans"].detach().float()
    spans[:, 1, 3, 0] = spans[:, 2, 3, 1] = score
    case.tensors["spans"] = spans
    for name in ("marginals", "entropy"):
        expected = torch.stack([getattr(case.list_trees(item), name) for item in range(2)])
        assert_close(getattr(case.build_distribution(), name), expected.float())


class SynchronizationCounter(TorchDispatchMode):
    """Counts the operations that make the host wait for a GPU's result."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("kind", [PCFG, LowRankPCFG, TreeCRF])
@pytest.mark.parametrize("zeros", [0.0, 0.3])
def test_synchronizations_do_not_grow_with_the_length(kind, zeros):
    counts = []
    for length in (4, 12):
        case = generate_case(kind, lengths=[length, 3], sizes=(3, 4, 5), spans="labelled", zeros=zeros)
        potentials = case.build_distribution()._build_potentials()
        with SynchronizationCounter() as counter:
            recurrence.compute_log_partition(potentials).sum().backward()
        counts.append(counter.count)
    assert 0 < counts[0] == counts[1] <= 3
