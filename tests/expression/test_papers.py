"""The figures of Demski's paper, and the cases on which its algorithms fail as printed (docs/expression-graphs.md)."""

import math

import numpy as np
import pytest

from pcfgspn import InputError
from pcfgspn.expression import ExpressionGraph, Indicator, Product, Sum, Table, Variable

x, y = Variable("x"), Variable("y")
F, G = Table(x, [1, 2], "F"), Table(x, [3, 4], "G")


def compute_belief(root, variable=x):
    """The unnormalised marginal by Algorithm 2, once Algorithm 1 has given the same."""
    graph = ExpressionGraph(root)
    log_evidence, marginals = graph.marginals()
    actual = [p * math.exp(log_evidence) for p in marginals[variable.name].values()]
    assert graph.joint([variable], normalize=False) == pytest.approx(actual)
    return pytest.approx(actual)


def test_figure_1_is_a_product_that_no_spn_allows():
    root = F * Table([x, y], [[1, 2], [3, 4]], "G")
    assert compute_belief(root) == [3, 14]
    assert compute_belief(root, y) == [7, 10]
    graph = ExpressionGraph(root)
    assert (graph.complete, graph.decomposable) == (True, False)
    with pytest.raises(InputError, match=r"product \(F\(x\) \* G\(x, y\)\) is not decomposable.*share x"):
        graph.check_valid()


def test_figure_2_is_a_mixture_with_its_weights_as_leaves():
    root = 0.4 * F + 0.6 * G
    assert compute_belief(root) == [2.2, 3.2]
    graph = ExpressionGraph(root)
    graph.check_valid()
    assert (len(graph.nodes), graph.links) == (7, 6)


def test_footnote_3_counts_a_shared_variable_once():
    true, false = Indicator(x, 1), Indicator(x, 0)
    assert compute_belief(0.5 * true * true + 0.5 * false) == [0.5, 0.5]


def test_a_product_sums_out_its_shared_variables():
    assert ExpressionGraph(F * G).value() == 11


def test_a_downward_message_has_no_axis_of_a_sibling():
    H = Table(y, [5, 6])
    graph = ExpressionGraph(F * G + F * H)
    assert graph.value() == 2 * 11 + 3 * 11
    assert graph.gradients()[H] * graph.value() == pytest.approx([3, 3])


def test_a_child_without_the_variable_adds_its_value_to_each_state():
    assert compute_belief(F + 5) == [6, 7]
    with pytest.raises(InputError, match=r"sum \(F\(x\) \+ 5\) is not complete: its child 5 lacks x"):
        ExpressionGraph(F + 5).check_valid()


def test_another_parent_that_marks_the_variable_loses_no_branch():
    Q = F + 5
    assert compute_belief(Q + Q * Table(x, [0, 0])) == [6, 7]


def test_evidence_shrinks_the_multiplier():
    assert ExpressionGraph(F + 5).value({"x": 0}) == 6


def test_other_children_are_other_positions():
    graph = ExpressionGraph(F * F)
    assert compute_belief(F * F) == [1, 4]
    assert graph.gradients()[F] * graph.value() == pytest.approx([2, 4])


@pytest.mark.parametrize("nest", [Product, math.prod])
def test_a_wide_product_is_nested_along_an_elimination_order(nest):
    chain, step = [Variable(f"x{i}") for i in range(24)], np.array([[1.0, 2.0], [3.0, 1.0]])
    factors = [Table(chain[i : i + 2], step) for i in np.random.default_rng(0).permutation(23)]
    graph = ExpressionGraph(nest(factors))
    assert graph.cost().largest <= 4
    assert graph.value() == pytest.approx(np.linalg.matrix_power(step, 23).sum())


def test_a_shared_node_does_not_pool_the_marks_of_its_parents():
    variables = [Variable(f"x{i}") for i in range(20)]
    C = Product([Table(variable, [1, 2]) for variable in variables])
    graph = ExpressionGraph(Sum([C * Table(variable, [3, 4]) for variable in variables]))
    assert graph.cost().largest == 2
    assert graph.value() == 20 * 11 * 3**19
    assert graph.marginals().marginals["x7"]["0"] == pytest.approx((3 / 11 + 19 / 3) / 20)


def test_the_best_derivation_is_not_the_most_probable_assignment():
    """The largest term is 5, at x = 0, but the sum is largest at x = 1."""
    best = ExpressionGraph(Table(x, [5, 4]) + Table(x, [0, 4])).most_probable()
    assert best == (pytest.approx(math.log(8)), {"x": "1"})
