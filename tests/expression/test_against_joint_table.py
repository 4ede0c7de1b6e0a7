"""Every query on random graphs with shared nodes, against the table of all assignments."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from joint_table import apply_evidence, build_joint_table, make_random_problem, marginalize, problems
from scipy.stats import chi2

from pcfgspn import InputError
from pcfgspn.expression import ExpressionGraph, Table
from pcfgspn.expression import graph as graph_module
from pcfgspn.expression import program as program_module
from pcfgspn.graph.arithmetic import LOGS


@pytest.fixture(autouse=True, params=["one plan", "a plan for the evidence", "logs"])
def code_path(request, monkeypatch):
    """Forces the two code paths that small graphs would not take."""
    if request.param == "a plan for the evidence":
        monkeypatch.setattr(graph_module, "PRODUCTS_PER_TABLE", 0)
    if request.param == "logs":
        monkeypatch.setattr(program_module, "FLOAT64", LOGS)


def build_graph_and_table(problem):
    root, variables, evidence = problem
    return ExpressionGraph(root, variables), apply_evidence(build_joint_table(root, variables), variables, evidence)


@settings(max_examples=150)
@given(problems)
def test_value_and_marginals(problem):
    (graph, table), evidence = build_graph_and_table(problem), problem[2]
    assert graph.value(evidence) == pytest.approx(table.sum(), rel=1e-11, abs=0)
    if not table.any():
        assert graph.log_value(evidence) == -np.inf
        with pytest.raises(InputError, match="probability zero"):
            graph.marginals(evidence)
        return
    result = graph.marginals(evidence)
    assert result.log_evidence == pytest.approx(np.log(table.sum()), abs=1e-11)
    for axis, variable in enumerate(graph.variables):
        actual = list(result.marginals[variable.name].values())
        np.testing.assert_allclose(actual, marginalize(table, [axis]) / table.sum(), rtol=1e-10)


@settings(max_examples=100)
@given(problems)
def test_joint_of_any_variables_in_any_order(problem):
    graph, table = build_graph_and_table(problem)
    random = np.random.default_rng(len(graph.nodes))
    axes = random.permutation(table.ndim)[: random.integers(table.ndim + 1)].tolist()
    actual = graph.joint([graph.variables[axis] for axis in axes], problem[2], normalize=False)
    np.testing.assert_allclose(actual, marginalize(table, axes), rtol=1e-10)


@given(problems)
def test_gradients_equal_complex_step_derivatives(problem):
    (graph, table), (root, variables, evidence) = build_graph_and_table(problem), problem
    assume(table.any())
    gradients = graph.gradients(evidence)
    assert {node for node in graph.nodes if isinstance(node, Table)} <= set(gradients)
    for node, gradient in gradients.items():
        direction = np.random.default_rng(0).random(gradient.shape)
        perturbed = (node.values if isinstance(node, Table) else node.weights) + 1e-30j * direction
        total = apply_evidence(
            build_joint_table(root, variables, {node: np.asarray(perturbed)}), variables, evidence
        ).sum()
        assert (gradient * direction).sum() == pytest.approx(total.imag * 1e30 / total.real, rel=1e-9)


@settings(max_examples=100)
@given(problems)
def test_most_probable_assignment(problem):
    graph, table = build_graph_and_table(problem)
    assume(table.any())
    best = graph.most_probable(problem[2])
    assert best.log_prob == pytest.approx(np.log(table.max()), abs=1e-10)
    assert table[tuple(map(int, best.assignment.values()))] == pytest.approx(table.max(), rel=1e-10)


def test_samples_follow_the_conditional_distribution():
    statistic = freedom = 0
    for seed in range(40):
        problem = make_random_problem(seed)
        graph, table = build_graph_and_table(problem)
        if table.any():
            counts = np.zeros(table.shape)
            for states, count in Counter(tuple(row.values()) for row in graph.sample(1500, problem[2], seed)).items():
                counts[tuple(map(int, states))] = count
            assert not counts[table == 0].any()
            expected = 1500 * table / table.sum()
            common = expected > 5
            statistic += ((counts - expected)[common] ** 2 / expected[common]).sum()
            freedom += common.sum()
    assert freedom > 300
    assert chi2.sf(statistic, freedom) > 1e-3
