"""Cases of the lane table that the contract's small problems miss: many blocks, many sweeps and underflow."""

import numpy as np
import pytest

from pcfgspn.graph.arithmetic import FLOAT64, LOGS
from pcfgspn.graph.closure import Closure
from pcfgspn.graph.graph import Graph
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules, Input, Rows
from pcfgspn.graph.vector.messages import Messages, Outputs
from pcfgspn.graph.vector.tables import lanes
from pcfgspn.graph.vector.tables.lanes import LaneTable
from pcfgspn.graph.vector.tables.lanes.sweep import SPLITS_PER_SWEEP
from pcfgspn.graph.vector.tables.sparse import SparseTable
from pcfgspn.parsing.topology import get_chart_topology


def run_passes(table, arithmetic, leaves, rules, edges, inputs):
    """The messages after both passes over a chart, the outputs, and the rules' expected counts."""
    semiring = arithmetic.semiring
    length = inputs.shape[1]
    wiring = get_chart_topology(length).wiring
    graph = Graph(wiring.nodes.stop, (Input(0, length, "leaves", "edges"), Bilinear(wiring, "rules", "edges")))
    tables = {
        "leaves": Rows.of(semiring, leaves),
        "rules": table(semiring, BilinearRules.of(semiring, rules)),
        "edges": Closure.of(semiring, edges).compile(float),
    }
    messages = Messages(arithmetic, (graph.size, len(rules)), tables, inputs)
    graph.upward(messages)
    outputs = Outputs(np.array([graph.size - 1]), np.array([0]), np.zeros(1))
    tallies = messages.new_tallies(["rules"])
    messages.seed(outputs, 1.0, tallies)
    graph.downward(messages)
    return messages, outputs, tables["rules"].counts(tallies["rules"])


@pytest.mark.parametrize(("items", "length"), [(1, 2), (1, 12), (3, 9), (11, 5), (3, SPLITS_PER_SWEEP + 5)])
def test_many_labels_agree_with_the_sparse_table(monkeypatch, items, length):
    monkeypatch.setattr(lanes, "PRODUCTS_PER_CALL", 200_000)
    rng = np.random.default_rng(length)
    size, inner = 70, 40

    def make_sparse(shape, density):
        return rng.random(shape) * (rng.random(shape) < density)

    rules = make_sparse((size, size, size), 0.01)
    edges = make_sparse((size, size), 0.02) / 4
    rules[inner:] = edges[inner:] = 0
    problem = make_sparse((6, size), 0.3), rules, edges, rng.integers(6, size=(items, length))
    actual, outputs, counts = run_passes(LaneTable, FLOAT64, *problem)
    expected, _, expected_counts = run_passes(SparseTable, FLOAT64, *problem)
    assert np.isfinite(expected.log_z(outputs)).all()
    assert (actual.nodes.nonzero_labels == expected.nodes.nonzero_labels).all()
    np.testing.assert_allclose(actual.log_values(), expected.log_values(), rtol=0, atol=1e-11)
    np.testing.assert_allclose(counts, expected_counts, rtol=1e-10)


@pytest.mark.parametrize("child", [1, 3], ids=["inner", "outer"])
@pytest.mark.parametrize("has_derivation", [True, False])
def test_underflow_is_distinguished_from_an_empty_sum(child, has_derivation):
    # Label 2 sets the scale, and the root's only rule has two children that are far below it.
    leaves = np.zeros((2, 4))
    leaves[:, 2] = 1
    leaves[:, child] = 1e-200, 1e-200 * has_derivation
    rules = np.zeros((4, 4, 4))
    rules[0, child, child] = rules[1, 2, 2] = rules[2, 2, 2] = 1
    problem = leaves, rules, np.zeros((4, 4)), np.array([[0, 1]])
    actual, outputs, _ = run_passes(LaneTable, FLOAT64, *problem)
    expected, _, _ = run_passes(SparseTable, LOGS, *problem)
    assert np.isfinite(expected.log_z(outputs)[0]) == has_derivation
    assert actual.log_z(outputs)[0] == -np.inf
    assert actual.in_range(outputs) == (not has_derivation)
