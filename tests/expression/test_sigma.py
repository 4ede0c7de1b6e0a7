import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joint_table import apply_evidence, build_joint_table, marginalize

from pcfgspn import InputError
from pcfgspn.expression import ExpressionGraph, Indicator, Product, Sum, Table, Variable
from pcfgspn.expression.sigma import SigmaModel


def make_random_spn(random, variables):
    """Valid, with shared nodes, sums under sums, constants and tables."""
    cache = {}

    def make_node(scope, depth):
        if scope in cache and random.random() < 0.4:
            return cache[scope]
        if len(scope) <= 2 and random.random() < 0.2:
            cache[scope] = Table(scope, random.random(list(map(len, scope))))
        elif depth < 4 and random.random() < 0.6:
            cache[scope] = Sum([make_node(scope, depth + 1) for _ in range(2)], random.random(2))
        elif len(scope) == 1:
            cache[scope] = Sum([Indicator(scope[0], state) for state in scope[0].states], random.random(len(scope[0])))
        else:
            cut = random.integers(1, len(scope))
            cache[scope] = Product([make_node(scope[:cut], depth + 1), 0.5, make_node(scope[cut:], depth + 1)], "p")
        return cache[scope]

    return make_node(tuple(variables), 0)


@given(st.integers(0, 2**32))
def test_the_runner_gets_the_posteriors_of_the_spn(seed):
    random = np.random.default_rng(seed)
    variables = [Variable(f"x{i}", 2 + i % 2) for i in range(4)]
    graph, evidence = (
        ExpressionGraph(make_random_spn(random, variables[: 3 + seed % 2]), variables),
        {"x0": "1", "x1": random.random(3)},
    )
    outcome = SigmaModel(graph).run(evidence)
    table = apply_evidence(build_joint_table(graph.root, variables), variables, evidence)
    assert outcome.log_evidence == pytest.approx(np.log(table.sum()))
    messages = graph.messages(evidence)
    for node, posterior in outcome.posteriors.items():
        if isinstance(node, Indicator):
            expected = marginalize(table, [variables.index(node.variables[0])])[node.state] / table.sum()
            assert posterior == pytest.approx(expected)
        elif node.children:
            assert posterior == pytest.approx(messages[node].posterior)


def test_conditionals_are_printed_as_in_table_2_and_their_messages_counted():
    a, b = Indicator(Variable("left", ["a"]), "a", "A"), Indicator(Variable("right", ["b"]), "b", "B")
    model = SigmaModel(ExpressionGraph(Sum([Product([a, b], "AB")], [0.6], "S")))
    text = "".join(model.format_lines())
    assert text.count("PREDICATE") == 3 * 4
    for block in (
        "Bottom-Up-S_1\n  Conditions: prod_alpha (node:AB)\n  Actions: sum_alpha (node:S)\n  Function: 0.6\n",
        "Bottom-Up-AB_1\n  Conditions: perceive (node:A)\n              perceive (node:B)\n"
        "  Actions: prod_alpha (node:AB)\n",
        "Top-Down-B_1\n  Conditions: prod_beta (node:AB)\n              perceive (node:A)\n"
        "  Actions: indicator_beta (node:B)\n",
    ):
        assert f"CONDITIONAL {block}" in text
    assert model.run().messages == (2 + 3) + (2 + 2 * 3) + 4 * 4 == text.count("(node:") - 3 * 4 - 1


def test_only_valid_spns_are_translated():
    x = Indicator(Variable("x"), 0)
    with pytest.raises(InputError, match="not decomposable"):
        SigmaModel(ExpressionGraph(Product([x, x])))
