"""Numeric range, size limits and invalid arguments."""

import math
import re

import numpy as np
import pytest
from hypothesis import given
from joint_table import build_joint_table, problems

from pcfgspn import InputError
from pcfgspn.expression import ExpressionGraph, Indicator, Product, Sum, Table, TooLarge, Variable

x, y = Variable("x"), Variable("y", ["no", "yes"])


def build_grid(side):
    cells = {(i, j): Variable(f"{i},{j}") for i in range(side) for j in range(side)}
    pairs = [(cells[i, j], cells[near]) for i, j in cells for near in ((i + 1, j), (i, j + 1)) if near in cells]
    return Product([Table(pair, [[2, 1], [1, 2]]) for pair in pairs])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_long_deep_product_stays_in_range(scale):
    chain = [Variable(f"x{i}") for i in range(3000)]
    step = scale * np.array([[0.9, 0.1], [0.2, 0.8]])
    graph = ExpressionGraph(math.prod(Table(chain[i : i + 2], step) for i in range(2999)))
    result = graph.marginals({"x0": 0})
    assert result.log_evidence == pytest.approx(2999 * math.log(scale), rel=1e-12)
    assert result.marginals["x2999"]["0"] == pytest.approx(2 / 3)
    assert set(graph.most_probable({"x0": 0}).assignment.values()) == {"0"}


def test_entries_of_a_table_may_differ_by_more_than_the_float_range():
    small = Product([Table(x, [1, 1e-200]) for _ in range(9)], "small")
    graph = ExpressionGraph(small * Table([x, y], [[0, 0], [1, 3]]))
    log_evidence, marginals = graph.marginals()
    assert log_evidence == pytest.approx(math.log(4) - 1800 * math.log(10))
    assert marginals["y"] == pytest.approx({"no": 0.25, "yes": 0.75})
    assert graph.joint(y) == pytest.approx([0.25, 0.75])
    assert {sample["x"] for sample in graph.sample(20)} == {"1"}


@pytest.mark.parametrize("entries", [[5e-324, 1.0], [5e-324, 1e308], [1e-310, 1e-310], [1e308, 1e308]])
def test_the_ends_of_the_range(entries):
    table = Table(x, entries)
    graph = ExpressionGraph(table * table + Table(x, [0, 1]))
    assert graph.log_value({"x": 0}) == pytest.approx(2 * math.log(entries[0]))


def test_repeated_squaring_is_linear_in_the_nodes():
    node = Table(x, [1, 0.5]) * Table([x, y], [[1, 1], [1, 1]])
    for _ in range(40):
        node = node * node
    graph = ExpressionGraph(node)
    assert graph.log_value({"x": 1}) == pytest.approx((1 - 2**40) * math.log(2), rel=1e-12)
    assert graph.most_probable().assignment["x"] == "0"


def test_a_shared_product_is_inlined_if_its_message_would_be_large():
    shared = build_grid(6)
    graph = ExpressionGraph(shared * build_grid(6) + shared * shared)
    assert graph.cost().largest < 2**11
    assert graph.value() == pytest.approx(2 * ExpressionGraph(build_grid(6) * build_grid(6)).value())


def test_an_spn_costs_one_product_a_link_however_many_states_it_has():
    words = [Variable(f"w{i}", 2000) for i in range(2)]
    leaves = [Sum([Indicator(word, i) for i in range(2000)], np.arange(2000)) for word in words]
    graph = ExpressionGraph(Product(leaves))
    assert graph.cost().products <= graph.links + 1
    assert graph.cost().memory < 1000 * graph.links
    assert graph.most_probable({"w0": 7}).assignment == {"w0": "7", "w1": "1999"}


def test_a_graph_past_the_memory_limit_raises_with_its_estimate():
    graph = ExpressionGraph(build_grid(14), max_memory=1 << 20)
    assert graph.cost().largest >= 2**14
    with pytest.raises(TooLarge, match=r"needs [\d.]+ MB of memory.*--max-memory is 1.0 MB") as caught:
        graph.marginals()
    assert caught.value.cost == graph.cost()
    cuts = {f"{i},{j}": 0 for i in range(14) for j in (4, 9)}
    assert graph.marginals(cuts).marginals["0,0"]["0"] > 0.5  # Evidence that splits the grid makes it fit.


def test_planning_aborts_on_an_intractable_graph():
    with pytest.raises(TooLarge, match="at least"):
        ExpressionGraph(build_grid(60)).marginals()


def test_planning_aborts_on_exponentially_many_messages(monkeypatch):
    monkeypatch.setattr("pcfgspn.expression.planner.MAX_EXTRA_LINKS", 1000)
    variables = [Variable(f"x{i}") for i in range(40)]
    node = Product([Table(variable, [1, 2]) for variable in variables])
    for variable in variables:
        node = node + node * Table(variable, [3, 4])
    with pytest.raises(InputError, match="the plan is too long"):
        ExpressionGraph(node).value()


def test_a_wide_mixture_has_no_exact_best_assignment():
    variables = [Variable(f"x{i}") for i in range(50)]
    parts = [Product([Table(variable, [p, 1 - p]) for variable in variables]) for p in (0.3, 0.6)]
    with pytest.raises(TooLarge, match="the sum mixture is not deterministic"):
        ExpressionGraph(Sum(parts, name="mixture")).most_probable()
    switched = Sum([Indicator(y, i) * part for i, part in enumerate(parts)])
    assert ExpressionGraph(switched).most_probable().log_prob == pytest.approx(50 * math.log(0.7))


def test_scopes_and_forms_of_evidence():
    table = Table([x, y], [[1, 2], [3, 4]])
    graph = ExpressionGraph(table * Indicator(y, "yes") + table)
    assert [graph.scope(node) for node in graph.root.children[0].children] == [(x, y), (y,)]
    for observation in ("yes", 1, np.int64(1), [0, 1], {"yes": 1}):
        assert graph.value({y: observation}) == 12
    assert graph.sample(5, seed=1) == graph.sample(5, seed=1) != graph.sample(5, seed=2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Table(x, [1, 2, 3]), r"shape \(2,\), not \(3,\)"),
        (lambda: Table(x, [1, -2]), "negative"),
        (lambda: Table(x, [1, np.nan]), "not finite"),
        (lambda: Table([x, x], np.eye(2)), "twice"),
        (lambda: Table(["x"], [1, 2]), "Variable"),
        (lambda: Variable("z", ["a", "a"]), "twice"),
        (lambda: Sum([]), "at least one"),
        (lambda: Table(x, [1, 2]) * y, "only nodes and numbers"),
        (lambda: ExpressionGraph(Indicator(x, 0) * Indicator(Variable("x", 3), 0)), "states differ"),
        (lambda: ExpressionGraph(Indicator(y, 0)).value({"Y": "no"}), "did you mean 'y'"),
        (lambda: ExpressionGraph(Indicator(y, 0)).value({"y": "maybe"}), "its states are no, yes"),
        (lambda: ExpressionGraph(Indicator(y, 0)).value({"y": True}), "no state True"),
        (lambda: ExpressionGraph(Indicator(y, 0)).joint([y, y]), "twice"),
    ],
)
def test_invalid_arguments_are_reported(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@given(problem=problems)
def test_json_round_trip_preserves_values_and_shared_nodes(problem, tmp_path_factory):
    root, variables, _ = problem
    graph, path = ExpressionGraph(root, variables), tmp_path_factory.getbasetemp() / "graph.json.gz"
    graph.save(path)
    loaded = ExpressionGraph.load(path)
    assert loaded.to_dot() == graph.to_dot()
    np.testing.assert_array_equal(build_joint_table(loaded.root, loaded.variables), build_joint_table(root, variables))


def test_names_stay_text_in_dot():
    shared = Table(Variable('a"]; x -> y [\\'), [1, 2])
    drawing = ExpressionGraph(Sum([shared, shared], [1, 2], "<b>&lt;")).to_dot()
    assert re.findall(r"\w+ -> \w+", re.sub(r'"(?:\\.|[^"\\])*"', "", drawing)) == ["n1 -> n0"] * 2
    assert '"+ <b>&amp;lt;"' in drawing
