"""The contract of a bilinear table, on a chart and on an HMM's chain, with and without node evidence.

The reference table is checked against linear algebra and enumeration. Every other table is checked against the
reference, in every arithmetic that it supports.
"""

from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import islice, pairwise

import numpy as np
import pytest
from graph.problems import (
    GROUPS,
    ITEMS,
    LABELS,
    STEP,
    FactoredRulesTable,
    build_chain,
    build_chart,
    make_random_problem,
)

from pcfgspn.graph.arithmetic import FLOAT32, FLOAT64, LOGS, MAXIMA, Arithmetic
from pcfgspn.graph.closure import DivergenceError
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import COMPLEX_STEP, LOG, REAL, Modular
from pcfgspn.graph.vector.marginals import Grouping, compute_group_marginals
from pcfgspn.graph.vector.messages import Outputs
from pcfgspn.graph.vector.node_evidence import PLAIN, NodeEvidence
from pcfgspn.graph.vector.tables import low_rank, sparse, strips
from pcfgspn.graph.vector.tables.choice import TABLES
from pcfgspn.graph.vector.tables.reference import ReferenceTable

SEEDS = range(4)
ITEM_WEIGHTS = (1.0, 0.5, 2.0)

RESIDUES = Arithmetic(Modular(7.0), counting=True)
LOG_COUNTS = Arithmetic(LOG, counting=True)
SUMS = {"float32": FLOAT32, "float64": FLOAT64, "logs": LOGS}
ARITHMETICS = {
    **SUMS,
    "maxima": MAXIMA,
    "residues": RESIDUES,
    "complex": Arithmetic(REAL, complex),
    "complex logs": Arithmetic(LOG, complex),
}


def parametrize_tables(*names):
    """Each fast table, with each of these arithmetics that it supports."""
    problem = make_random_problem(0, build_chart(2), "none")
    cases = [
        pytest.param(table, ARITHMETICS[name], id=f"{table.__name__}-{name}")
        for table in (*TABLES, FactoredRulesTable)
        for name in names
        if table is not ReferenceTable
        and table.supports(ARITHMETICS[name].semiring, problem.build_rules(ARITHMETICS[name]))
    ]
    return pytest.mark.parametrize(("table", "arithmetic"), cases)


for_each_wiring = pytest.mark.parametrize("wiring", [build_chart, build_chain])
for_each_evidence = pytest.mark.parametrize("evidence_kind", ["none", "weights", "required"])


@pytest.fixture(autouse=True)
def force_large_problem_paths(monkeypatch):
    monkeypatch.setattr(strips.StripTable, "min_split_count", 0)
    for module in low_rank, sparse, strips:
        monkeypatch.setattr(module, "PRODUCTS_PER_CALL", 5000)


def assert_close(actual, expected, arithmetic):
    tolerance = 1e-4 if arithmetic == FLOAT32 else 1e-9
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 100, equal_nan=False)


@cache
def get_problem(seed, wiring, evidence_kind, length=4):
    """Odd seeds have several outputs. From seed 2 on, two labels are at inputs only."""
    problem = make_random_problem(seed, wiring(length), evidence_kind, inner_count=LABELS if seed < 2 else 3)
    outputs = Outputs(np.array([-1, -1, -2, -1]) + problem.size, np.array([0, 3, 1, 0]), np.log([1, 2, 0.1, 0.5]))
    return replace(problem, outputs=outputs) if seed % 2 else problem


def compute_marginals(problem, messages, count_once):
    """The posterior or the expected count of the first three groups at each node. (items, nodes, 3)"""
    grouping = Grouping(GROUPS, 3, problem.build_closure(REAL, problem.edge_weights))
    actual = compute_group_marginals(messages, "edges", grouping, count_once=count_once)
    subset = compute_group_marginals(messages, "edges", grouping, count_once=count_once, threshold=0.1, nodes=range(5))
    assert subset.values.tolist() == actual.values[(actual.values > 0.1) & (actual.nodes < 5)].tolist()
    array = np.zeros((ITEMS, problem.size, 3))
    array[actual.items, actual.nodes, actual.groups] = actual.values
    assert actual.values.tolist() == array[array != 0].tolist()  # They are sorted, and none is zero.
    return array


# The reference table against independent references


def compute_expected_marginals(seed, wiring, evidence_kind):
    """The posteriors and the expected counts of the first three groups at each node."""
    problem = get_problem(seed, wiring, evidence_kind)
    totals = problem.compute_totals()
    count_once, counts = np.zeros((2, ITEMS, problem.size, 3))
    for item, node, group in np.ndindex(count_once.shape):
        if totals[item]:
            counts[item, node, group] = problem.compute_total(item, node, 1 + 1j * STEP * (group == GROUPS)).imag / STEP
            count_once[item, node, group] = totals[item] - problem.compute_total(item, node, group != GROUPS).real
    divisors = np.where(totals, totals, 1)[:, None, None]
    return {True: count_once / divisors, False: counts / divisors}


@for_each_wiring
@for_each_evidence
def test_most_problems_have_derivations(wiring, evidence_kind):
    assert np.mean([get_problem(seed, wiring, evidence_kind).compute_totals() > 0 for seed in SEEDS]) > 0.4


@for_each_wiring
@for_each_evidence
def test_reference_sums_counts_and_marginals(wiring, evidence_kind):
    for seed in SEEDS:
        problem = get_problem(seed, wiring, evidence_kind)
        messages = problem.upward(LOGS, ReferenceTable)
        assert_close(np.exp(messages.log_z(problem.outputs)), problem.compute_totals(), LOGS)
        for name, counts in problem.downward(messages, ITEM_WEIGHTS).items():
            assert_close(counts, problem.compute_counts(name, ITEM_WEIGHTS), LOGS)
        problem.downward(messages, all_labels=seed > 1)
        for count_once, expected in compute_expected_marginals(seed, wiring, evidence_kind).items():
            actual = compute_marginals(problem, messages, count_once)
            assert_close(actual, expected, LOGS)
            assert ((actual > 0) == (expected > 1e-13)).all()


@for_each_wiring
@for_each_evidence
def test_reference_outside_values_of_all_labels(wiring, evidence_kind):
    for seed in SEEDS[1:3]:
        problem = get_problem(seed, wiring, evidence_kind)
        messages = problem.upward(LOGS, ReferenceTable)
        problem.downward(messages, all_labels=True)
        expected = np.zeros((ITEMS, problem.size, LABELS))
        for item, node, label in np.ndindex(expected.shape):
            expected[item, node, label] = (
                problem.compute_total(item, node, perturbation=1j * STEP * np.eye(LABELS)[label]).imag / STEP
            )
        assert_close(np.exp(messages.log_adjoints()), expected, LOGS)


def to_tuples(derivations):
    steps = list(zip(*(column.tolist() for column in derivations[:3]), strict=True))
    return [tuple(steps[begin:end]) for begin, end in pairwise([0, *derivations.ends])]


@for_each_wiring
@for_each_evidence
def test_reference_k_best_derivations(wiring, evidence_kind):
    checked = 0
    for seed in SEEDS:
        problem = make_random_problem(seed, wiring(3), evidence_kind, max_weight=1.0)
        messages = problem.upward(MAXIMA, ReferenceTable)
        backtracker = problem.build_backtracker(messages)
        best = messages.log_z(problem.outputs)
        assert ((best > -np.inf) == (problem.compute_totals() > 0)).all()
        top, counts = backtracker.find_k_best(np.arange(ITEMS), 20)
        assert ((counts > 0) == (best > -np.inf)).all()
        for item in np.flatnonzero(counts):
            item_slice = slice(counts[:item].sum(), counts[: item + 1].sum())
            weights = np.exp(top.log_values[item_slice])
            expected = {s: w for w, s in problem.list_derivations(item, problem.size - 1, 0, weights[-1] * 0.999)}
            assert_close(weights, sorted(expected.values(), reverse=True)[:20], MAXIMA)
            assert_close([expected[steps] for steps in to_tuples(top)[item_slice]], weights, MAXIMA)
            assert len(set(to_tuples(top)[item_slice])) == counts[item]
            assert [to_tuples(one)[0] for one in islice(backtracker.iterate_derivations(item), 20)] == to_tuples(top)[
                item_slice
            ]
            first = backtracker.backtrack(np.array([item]))
            assert to_tuples(first) == to_tuples(top)[item_slice][:1]
            assert first.log_values[0] == pytest.approx(best[item])
            checked += 1
    assert checked > 3


@for_each_wiring
@for_each_evidence
def test_reference_derivation_counts(wiring, evidence_kind):
    for seed in SEEDS:
        problem = make_random_problem(seed, wiring(3), evidence_kind, cyclic=False, rule_count=20)
        if problem.evidence:
            problem.evidence.log_weights[problem.evidence.log_weights > -np.inf] = 0
        expected = [len(problem.list_derivations(item, problem.size - 1, 0, 0)) for item in range(ITEMS)]
        residues = problem.upward(RESIDUES, ReferenceTable).get_residues(-1, 0)
        assert residues.tolist() == [count % 7 for count in expected]
        logs = problem.upward(LOG_COUNTS, ReferenceTable).log_z(problem.outputs)
        assert np.exp(logs) == pytest.approx(expected)


# Every other table against the reference

LENGTHS = (4, 10, 5, 19)  # For each seed. The last has more splits than a vector has lanes.


def list_cases(wiring, evidence_kind):
    return [(seed, wiring, evidence_kind, length) for seed, length in enumerate(LENGTHS)]


@cache
def run_reference(case, arithmetic):
    """The reference table's messages after an upward pass. Real sums run in log space."""
    if arithmetic.semiring.scaled:
        arithmetic = Arithmetic(LOG, complex if arithmetic.dtype is complex else np.float64)
        return run_reference(case, arithmetic)
    return get_problem(*case).upward(arithmetic, ReferenceTable)


def compute_derivatives(problem, messages):
    counts = problem.downward(messages, ITEM_WEIGHTS)
    return {
        **counts,
        "posteriors": compute_marginals(problem, messages, True),
        "counts": compute_marginals(problem, messages, False),
    }


@cache
def compute_reference_derivatives(case):
    return compute_derivatives(get_problem(*case), run_reference(case, LOGS))


@for_each_wiring
@for_each_evidence
def test_most_long_problems_have_derivations(wiring, evidence_kind):
    parsed = [
        run_reference(case, LOGS).log_z(get_problem(*case).outputs) > -np.inf
        for case in list_cases(wiring, evidence_kind)
    ]
    assert np.mean(parsed[1::2]) >= 1 / 3
    assert wiring(LENGTHS[-1]).child_indices is not None  # Otherwise the strip table falls back to the sparse one.


@parametrize_tables(*ARITHMETICS)
@for_each_wiring
@for_each_evidence
def test_inside_values(table, arithmetic, wiring, evidence_kind):
    for case in list_cases(wiring, evidence_kind):
        problem = get_problem(*case)
        actual = problem.upward(arithmetic, table)
        expected = run_reference(case, arithmetic)
        if arithmetic == RESIDUES:
            assert (actual.nodes.values == expected.nodes.values).all()
            continue
        logs, expected_logs = actual.log_values(), expected.log_values()
        is_nonzero = expected_logs.real > -np.inf
        assert ((logs.real > -np.inf) == is_nonzero).all()
        assert_close(np.exp((logs[is_nonzero] - expected_logs[is_nonzero]).real), 1, arithmetic)
        assert_close(logs[is_nonzero].imag / COMPLEX_STEP, expected_logs[is_nonzero].imag / COMPLEX_STEP, arithmetic)

        pruned = problem.upward(arithmetic, table, root_only=True)
        expected_log_z = expected.log_z(problem.outputs).real
        assert_close(pruned.log_z(problem.outputs).real, expected_log_z, arithmetic)
        assert pruned.in_range(problem.outputs) or expected_log_z.min() == -np.inf


@parametrize_tables(*SUMS)
@for_each_wiring
@for_each_evidence
def test_counts_and_marginals(table, arithmetic, wiring, evidence_kind):
    for case in list_cases(wiring, evidence_kind):
        problem = get_problem(*case)
        for root_only in False, True:
            actual = compute_derivatives(problem, problem.upward(arithmetic, table, root_only))
            for name, expected in compute_reference_derivatives(case).items():
                assert_close(actual[name], expected, arithmetic)


@parametrize_tables("logs")
@for_each_wiring
@for_each_evidence
def test_outside_values_of_every_label(table, arithmetic, wiring, evidence_kind):
    for case in list_cases(wiring, evidence_kind)[:3]:
        problem = get_problem(*case)
        actual, expected = problem.upward(arithmetic, table), run_reference(case, arithmetic)
        problem.downward(actual, all_labels=True)
        problem.downward(expected, all_labels=True)
        assert_close(actual.log_adjoints(), expected.log_adjoints(), arithmetic)


@pytest.mark.parametrize("arithmetic", [FLOAT32, FLOAT64], ids=["float32", "float64"])
@for_each_wiring
@for_each_evidence
def test_low_rank_table_without_heads(arithmetic, wiring, evidence_kind):
    """W[a, b, c] = L[b, a] R[c, a]. The count of a factor's entry is the sum of its rules' counts."""
    lefts, rights = np.random.default_rng(0).uniform(0.1, 1, (2, LABELS, LABELS)).astype(arithmetic.dtype)
    weights = np.einsum("ba,ca->abc", lefts, rights, dtype=float)
    problem = replace(get_problem(1, wiring, evidence_kind), rules=np.argwhere(weights), rule_weights=weights.ravel())
    table = low_rank.LowRankTable(low_rank.Factors(lefts, rights, lefts, rights), LABELS, Arena())
    table.counts = table.get_derivatives
    actual, expected = problem.upward(arithmetic, lambda *_: table), problem.upward(LOGS, ReferenceTable)
    assert np.isfinite(expected.log_z(problem.outputs)).any()
    assert_close(actual.log_values(), expected.log_values(), arithmetic)
    grads = problem.downward(actual, ITEM_WEIGHTS)["rules"]
    counts = problem.downward(expected, ITEM_WEIGHTS)["rules"].reshape(weights.shape)
    assert_close(lefts * (grads.inner_lefts + grads.outer_lefts), counts.sum(axis=2).T, arithmetic)
    assert_close(rights * (grads.inner_rights + grads.outer_rights), counts.sum(axis=1).T, arithmetic)


def add_uniform_evidence(problem, log_weights, node=slice(None)):
    rows = np.full((ITEMS, problem.size), PLAIN, np.int32)
    rows[:, node] = 0
    return replace(
        problem, evidence=NodeEvidence(rows, np.array([log_weights], float), np.empty((1, 0), np.int32), GROUPS)
    )


@parametrize_tables(*SUMS, "maxima")
def test_evidence_that_makes_a_cycle_diverge_raises(table, arithmetic):
    problem = replace(
        get_problem(0, build_chart, "none"), edges=np.array([[0, 1], [1, 0]]), edge_weights=np.full(2, 0.5)
    )
    add_uniform_evidence(problem, np.log([1.9, 2, 9, 9]), -1).upward(arithmetic, table)
    with pytest.raises(DivergenceError) as caught:
        add_uniform_evidence(problem, np.log([2, 2.1, 1, 1]), -1).upward(arithmetic, table)
    assert caught.value.labels == [0, 1]


@parametrize_tables("float32", "float64")
def test_extreme_evidence_is_accurate_or_reported_out_of_range(table, arithmetic):
    rng = np.random.default_rng(0)
    is_in_range = []
    for trial in range(150):
        problem = make_random_problem(trial, build_chart(4), "required", cyclic=False, inner_count=LABELS - trial % 3)
        spread = rng.choice([3, 15, 40, 200, 330, 2000])
        problem.evidence.log_weights[...] += rng.uniform(-spread, spread, problem.evidence.log_weights.shape)
        results = []
        for messages in problem.upward(arithmetic, table), problem.upward(LOGS, sparse.SparseTable):
            if messages.in_range(problem.outputs):
                results.append(np.concatenate([messages.log_z(problem.outputs), *problem.downward(messages).values()]))
        is_in_range.append(len(results) == 2)
        assert_close(results[0], results[-1], arithmetic)
    assert 5 < sum(is_in_range) < 140


def test_negative_item_weights_need_the_real_semiring():
    problem = get_problem(0, build_chart, "weights")
    item_weights = (-1.0, 0.0, 2.0)
    counts = problem.downward(problem.upward(FLOAT64, sparse.SparseTable), item_weights)
    assert_close(counts["leaves"], problem.compute_counts("leaves", item_weights), FLOAT64)
    with pytest.raises(ValueError, match="negative"):
        problem.upward(LOGS, ReferenceTable).seed(problem.outputs, np.array(item_weights))


@pytest.mark.parametrize(
    ("table", "arithmetic"), [(ReferenceTable, LOGS), (sparse.SparseTable, FLOAT64), (strips.StripTable, FLOAT32)]
)
@for_each_evidence
def test_samples(table, arithmetic, evidence_kind):
    draws = 20_000
    for seed in SEEDS:
        problem = make_random_problem(seed, build_chart(3), evidence_kind, rule_count=20, max_weight=1.0)
        totals = problem.compute_totals()
        items = np.flatnonzero(totals).repeat(draws)
        seeds = np.random.SeedSequence(seed).generate_state(len(items), np.uint64)
        samples = problem.build_backtracker(problem.upward(arithmetic, table)).backtrack(items, seeds)
        seen = Counter(zip(items.tolist(), to_tuples(samples), strict=True))
        for item in np.flatnonzero(totals):
            for weight, steps in problem.list_derivations(item, problem.size - 1, 0, totals[item] / 300):
                expected = draws * weight / totals[item]
                assert abs(seen[item, steps] - expected) < 5 * np.sqrt(expected)
