import csv
from itertools import combinations, product

import numpy as np
import oracle
import pytest
from hypothesis import assume, given, settings

from pcfgspn import Grammar
from pcfgspn.baseline.comparison import Comparison
from pcfgspn.baseline.factors import ChartFactors
from pcfgspn.baseline.tree_factor import TreeFactor
from pcfgspn.expression import ExpressionGraph, Product, Table, Variable

DENSE = (
    "S -> S S [0.2] | S A [0.1] | A S [0.15] | A A [0.05] | 'a' [0.3] | 'b' [0.2]\n"
    "A -> S S [0.1] | S A [0.3] | A S [0.05] | A A [0.15] | 'a' [0.1] | 'b' [0.3]"
)


def build_chart_factors(comparison, tokens):
    words = [comparison.cnf.word_ids[token] for token in tokens]
    return ChartFactors(comparison.cnf, words, comparison.compute_posteriors(words) > 0)


@settings(max_examples=30)
@given(oracle.problems)
def test_the_factor_graph_has_the_grammars_distribution(problem):
    rules, tokens = problem
    tokens = tokens[:4]
    assume(tokens and oracle.compute_total(rules, tokens))
    comparison = Comparison(Grammar.from_rules(rules), max_memory=50 << 20)
    cnf, factors = comparison.cnf, build_chart_factors(comparison, tokens)
    solution, graph = comparison.solve_exactly(factors), factors.build_with_splits()
    assume(solution.status == "ok")
    variables, cnf_rules = [Variable(f"v{i}", size) for i, size in enumerate(graph.sizes)], list(cnf.rules())

    def compute_total(change):
        tables = [Table([variables[i] for i in scope], change(values)) for scope, values in graph.build_tables()]
        return ExpressionGraph(Product(tables), variables).value()

    assert compute_total(lambda values: values) == pytest.approx(oracle.compute_total(rules, tokens), rel=1e-9)
    assert compute_total(lambda values: values > 0) == oracle.count_trees(cnf_rules, tokens)
    start, end = factors.chart.starts[-2:][0], factors.chart.ends[-2:][0]
    expected = [oracle.compute_posterior(cnf_rules, tokens, symbol, start, end) for symbol in cnf.symbols]
    np.testing.assert_allclose(solution.posteriors[-2:][0], expected, atol=1e-9)


@pytest.mark.parametrize("spread", [1, 60])
@pytest.mark.parametrize(("grammar", "sentence"), [(DENSE, "a b a b"), (None, "stars saw ears with stars with ears")])
def test_the_tree_factors_messages_equal_enumeration(grammar, sentence, spread):
    comparison = Comparison(Grammar.fromstring(grammar) if grammar else Grammar.load("astronomers"))
    factors = build_chart_factors(comparison, sentence.split())
    chart, tree = factors.chart, TreeFactor(factors)
    incoming = spread * np.random.default_rng(0).normal(size=sum(factors.sizes))
    expected = np.full(len(incoming), -np.inf)
    for spans in combinations(np.flatnonzero(factors.used), 2 * chart.length - 1):
        bounds = [(chart.starts[span], chart.ends[span]) for span in spans]
        if any(i < k < j < m for (i, j), (k, m) in product(bounds, bounds)):
            continue
        states = [
            first + (np.arange(len(factors.labels[span])) if span in spans else np.array([factors.sizes[span] - 1]))
            for span, first in enumerate(tree.starts)
        ]
        sums = [np.logaddexp.reduce(incoming[indices]) for indices in states]
        for indices, variable_sum in zip(states, sums, strict=True):
            expected[indices] = np.logaddexp(expected[indices], sum(sums) - variable_sum)

    def normalize(logs):
        return logs - np.logaddexp.reduceat(logs, tree.starts).repeat(factors.sizes)

    np.testing.assert_allclose(normalize(tree.compute_messages(incoming)), normalize(expected), atol=1e-8)


def test_the_tree_factor_with_the_rule_factors_has_the_grammars_distribution():
    comparison, tokens = Comparison(Grammar.fromstring(DENSE)), ["a", "b", "b"]
    factors = build_chart_factors(comparison, tokens)
    tables, left, right = (
        factors.build_without_splits().build_tables(),
        *factors.chart.get_node(np.array([0, 1]), np.array([2, 3])),
    )
    total = sum(
        np.prod([values[tuple(states[i] for i in scope)] for scope, values in tables])
        for states in product(*map(range, factors.sizes))
        if (states[left] == 2) != (states[right] == 2)  # State 2 is nil.
    )
    assert total == pytest.approx(oracle.compute_total(list(comparison.cnf.rules()), tokens))


def parse_rows(result):
    return {
        (int(row["length"]), row["method"]): row for row in csv.DictReader(result.stdout.splitlines(), delimiter="\t")
    }


def test_compare(run, tmp_path):
    (path := tmp_path / "dense.pcfg").write_text(DENSE)
    rows = parse_rows(run("compare", "-g", path, "--lengths", "1-4,9", "--plot", tmp_path / "plot.svg"))
    assert list(rows) == list(product([1, 2, 3, 4, 9], ["spn", "exact", "loopy", "ckytree"]))
    assert all(float(rows[length, "exact"]["max_error"]) < 1e-12 for length in range(1, 5))
    rejected = rows[9, "exact"]
    assert (rejected["status"], rejected["seconds"], rejected["max_error"]) == ("too_large", "", "")
    assert int(rejected["size"]) > 1e12
    assert 1e-3 < float(rows[9, "ckytree"]["max_error"]) < float(rows[9, "loopy"]["max_error"])
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_compare_reports_failure_statuses(run, tmp_path):
    rows = parse_rows(run("compare", "-g", "astronomers", "--lengths", "4-5", "--iterations", 2, "--method", "loopy"))
    assert [row["status"] for row in rows.values()] == ["no_parse", "not_converged"]
    assert "such as 3-15" in run("compare", "--lengths", "9-3", code=2).stderr
