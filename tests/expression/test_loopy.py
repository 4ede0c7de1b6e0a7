from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from joint_table import apply_evidence, build_joint_table, marginalize

from pcfgspn import InputError
from pcfgspn.expression import ExpressionGraph, Indicator, Product, Table, Variable
from pcfgspn.expression.loopy import belief_propagation


@given(st.integers(0, 2**32), st.sampled_from([0, 0.5]))
def test_it_is_exact_on_trees(seed, damping):
    random = np.random.default_rng(seed)
    variables, factors = [Variable("root", 3)], [2.0]
    for _ in range(3):
        new = [Variable(f"x{len(variables) + i}", random.integers(1, 4)) for i in range(random.integers(3))]
        scope = [variables[random.integers(len(variables))], *new]
        shape = list(map(len, scope))
        table = Table(scope, random.random(shape) * (random.random(shape) > 0.2))
        factors.append(table + 0.1 if random.random() < 0.3 else table)
        variables += new
    root, evidence = Product(factors), {"root": random.random(3), variables[-1].name: "0"}
    table = apply_evidence(build_joint_table(root, variables), variables, evidence)
    assume(table.any())
    beliefs = belief_propagation(ExpressionGraph(root, variables), evidence, damping)
    assert beliefs.converged
    assert beliefs.log_evidence == pytest.approx(np.log(table.sum()), abs=1e-7)
    for axis, actual in enumerate(beliefs.marginals.values()):
        np.testing.assert_allclose(list(actual.values()), marginalize(table, [axis]) / table.sum(), atol=1e-7)


def test_on_one_loop_it_finds_the_leading_eigenvectors():
    """Weiss (2000): the belief is their product, and the Bethe estimate is the leading eigenvalue."""
    steps, cycle = np.random.default_rng(0).random((4, 3, 3)) ** 4, [Variable(f"x{i}", 3) for i in range(4)]
    graph = ExpressionGraph(Product([Table([cycle[i], cycle[(i + 1) % 4]], steps[i]) for i in range(4)]))
    values, vectors = np.linalg.eig(np.linalg.multi_dot(steps))
    leading = abs(values).argmax()
    beliefs = belief_propagation(graph)
    expected = (vectors[:, leading] * np.linalg.inv(vectors)[leading]).real
    np.testing.assert_allclose(list(beliefs.marginals["x0"].values()), expected, atol=1e-7)
    assert beliefs.log_evidence == pytest.approx(np.log(values[leading].real), abs=1e-7)
    assert abs(beliefs.log_evidence - graph.log_value()) > 1e-4


def test_damping_stops_an_oscillation_that_is_otherwise_reported():
    spins = [Variable(f"x{i}") for i in range(4)]
    repulsion = [Table(pair, [[1, 10], [10, 1]]) for pair in combinations(spins, 2)]
    graph = ExpressionGraph(Product([*repulsion, *(Table(spin, [1, 1.1]) for spin in spins)]))
    oscillating = belief_propagation(graph, damping=0, iterations=200)
    assert (oscillating.converged, oscillating.iterations) == (False, 200)
    assert oscillating.residual > 0.5
    assert belief_propagation(graph, damping=0.5).converged


def test_a_contradiction_is_reported():
    x, y = Variable("x"), Variable("y")
    with pytest.raises(InputError, match="probability zero"):
        belief_propagation(ExpressionGraph(Table([x, y], np.eye(2)) * Indicator(x, 0)), {"y": 1})
