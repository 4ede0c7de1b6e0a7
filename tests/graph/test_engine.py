"""Semirings, table selection, and the linear and polynomial solvers."""

import numpy as np
import pytest
from hypothesis import given, strategies

from pcfgspn.graph.arithmetic import FLOAT32, FLOAT64, LOGS, MAXIMA
from pcfgspn.graph.closure import Closure, DivergenceError
from pcfgspn.graph.fixed_point import System
from pcfgspn.graph.semirings import LOG, MAX, REAL, Modular
from pcfgspn.graph.vector.layers import Input, Rows
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.tables.choice import BilinearRules, bilinear_table, is_dense
from pcfgspn.graph.vector.tables.dense import DenseTable
from pcfgspn.graph.vector.tables.lanes import LaneTable
from pcfgspn.graph.vector.tables.sparse import SparseTable
from pcfgspn.graph.vector.tables.strips import StripTable


def test_semirings_and_arithmetics_differ():
    assert len({REAL, LOG, MAX, Modular(5.0), Modular(7.0), Modular(7.0)}) == 5
    assert len({FLOAT32, FLOAT64, LOGS, MAXIMA}) == 4


def test_the_cheapest_supported_table_is_selected():
    labels = np.arange(8)
    full = BilinearRules(8, *np.argwhere(np.ones((8, 8, 8))).T, np.ones(512), labels, labels)
    few = BilinearRules(8, labels, labels, labels, np.ones(8), labels, labels, grouped=True)
    assert is_dense(full)
    assert not is_dense(few)
    for semiring, rules, table in [
        (REAL, full, DenseTable),
        (MAX, full._replace(grouped=True), DenseTable),
        (LOG, full, SparseTable),
        (REAL, full._replace(inner=None), SparseTable),
        (REAL, full._replace(inner=None, grouped=True), LaneTable),
        (REAL, full._replace(weights=np.ones(512, complex), grouped=True), LaneTable),
        (REAL, few, StripTable),
        (LOG, few, SparseTable),
    ]:
        assert type(bilinear_table(semiring, rules)) is table


@given(strategies.integers(0, 2**32), strategies.sampled_from([FLOAT64, LOGS]))
def test_a_closure_solves_its_linear_system(seed, arithmetic):
    rng = np.random.default_rng(seed)
    size = 7
    targets, sources = rng.integers(size, size=(2, rng.integers(20)))
    weights = rng.uniform(0, 0.5, len(targets))
    matrix = np.zeros((size, size))
    np.add.at(matrix, (targets, sources), weights)
    closure = Closure(arithmetic.semiring, size, targets, sources, arithmetic.semiring.lift(weights))
    if np.abs(np.linalg.eigvals(matrix)).max() > 1:
        with pytest.raises(DivergenceError):
            closure.compile(float)
        return
    x = rng.random(size)
    rows = Rows(np.array([0, size]), np.arange(size, dtype=np.uint32), arithmetic.semiring.lift(x))
    messages = Messages(arithmetic, (1, size), {"x": rows, "U": closure.compile(float)}, np.zeros((1, 1)))
    Input(0, 1, "x", "U").upward(messages)
    assert np.exp(messages.log_values(0, item=0)) == pytest.approx(np.linalg.solve(np.eye(size) - matrix, x))


def solve_quadratic(a, c):
    """The least solution of x = a x^2 + c."""
    return np.exp(System(1, np.zeros(2, int), *np.array([[0, -1]] * 2)).solve_log_sums(np.log([a, c]))[0])


@pytest.mark.parametrize(
    ("a", "c"), [(0.4, 0.6), (0.9, 0.1), (0.1, 2), (0.500001, 0.499999), (1e-200, 1e199), (1e200, 1e-201)]
)
def test_least_fixed_point(a, c):
    assert solve_quadratic(a, c) == pytest.approx(2 * c / (1 + np.sqrt(1 - 4 * (a * c))), rel=1e-9, abs=0)


def test_fixed_point_at_and_past_the_critical_point():
    assert solve_quadratic(0.5, 0.5) == 1
    assert solve_quadratic(0.25, 1) == pytest.approx(2, rel=1e-7)
    for a, c in (0.5, 0.500001), (1, 1), (3, 5):
        with pytest.raises(DivergenceError):
            solve_quadratic(a, c)
