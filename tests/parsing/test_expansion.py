"""The scalar SPN of a parse graph, and `pcfgspn graph`."""

import json

import numpy as np
import oracle
import pytest
from hypothesis import assume, given, settings

from pcfgspn import Grammar
from pcfgspn.expression import Indicator, Product, Sum
from pcfgspn.expression.sigma import SigmaModel
from pcfgspn.grammar.cnf import to_cnf
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.expansion import Expansion
from pcfgspn.report.writers import networks

AMBIGUOUS = "S -> S S [0.3] | S A [0.2] | 'a' [0.5]\nA -> S S [0.4] | 'a' [0.1] | 'b' [0.5]"


@given(oracle.problems)
def test_both_forms_give_the_same_messages(problem):
    rules, tokens = problem
    assume(tokens and oracle.compute_total(rules, tokens))
    cnf = to_cnf(Grammar.from_rules(rules))
    expansion, chart = Expansion(cnf, len(tokens)), CoreParser(cnf, threads=1).chart(tokens)
    spn, evidence = expansion.spn, dict(zip(expansion.words, tokens, strict=True))
    assert spn.value(evidence) == pytest.approx(oracle.compute_total(rules, tokens), rel=1e-9)
    assert spn.value() == pytest.approx(oracle.compute_total(rules, [None] * len(tokens)), rel=1e-9)
    messages, sigma = spn.messages(evidence), SigmaModel(spn).run(evidence)
    for span, node in expansion.sums.items():
        expected = chart.inside(*span), chart.outside(*span), chart.posterior(*span)
        assert messages[node] == pytest.approx(expected, rel=1e-9, abs=0)
        assert sigma.posteriors[node] == pytest.approx(expected[2], rel=1e-9, abs=0)
    assert {span[:3] for span in chart.spans()} <= set(expansion.sums)


@settings(max_examples=25)
@given(oracle.seeds)
def test_sizes_from_the_wiring_equal_those_of_the_built_spn(seed):
    expansion = Expansion(to_cnf(Grammar.from_rules(oracle.make_random_rules(seed))), 1 + seed % 5)
    assume(expansion.size.nodes)
    counted, spn = networks.build_summary(expansion), expansion.spn
    kinds = [sum(isinstance(node, kind) for node in spn.nodes) for kind in (Sum, Product, Indicator)]
    assert [counted[key] for key in ("sums", "products", "indicators", "links")] == [*kinds, spn.links]
    assert (counted["complete"], counted["decomposable"], counted["built"]) == (True, True, True)
    expansion.max_memory = 1
    assert networks.build_summary(expansion) == {**counted, "built": False}


def test_figure_6_messages_are_linear_in_links_which_are_cubic_in_the_length():
    spns = [Expansion(to_cnf(Grammar.fromstring(AMBIGUOUS)), length).spn for length in range(3, 16)]
    links, messages = [spn.links for spn in spns], [SigmaModel(spn).run().messages for spn in spns]
    assert np.corrcoef(links, messages)[0, 1] ** 2 >= 0.99
    assert len(set(np.diff(links, 3))) == 1
    assert np.diff(links, 3)[0] > 0


def test_the_command(run, tmp_path):
    """NP[0,1] and NP[2,3] have five words each and V[1,2] has one; two rules join them."""
    counts = json.loads(run("graph", "-g", "astronomers", "--length", 3, "--format", "json").stdout)
    assert (counts["nodes"], counts["links"]) == (5 + 2 + 11, 11 + 2 * 3)
    assert "links        17\n" in run("graph", "-g", "astronomers", "--length", 3).stdout
    assert run("graph", "-g", "astronomers", "--length", 3, "--format", "dot").stdout.count(" -> ") == 17
    assert (
        "sum_alpha (node:VP[1,3])\n  Function: 0.7"
        in run("graph", "-g", "astronomers", "--length", 3, "--format", "sigma").stdout
    )

    run("graph", "-g", "astronomers", "--length", 3, "--format", "expression", "-o", tmp_path / "spn.json")
    answer = json.loads(run("infer", tmp_path / "spn.json", "-e", "w0=ears", "--json").stdout)
    assert answer["log_evidence"] == pytest.approx(np.log(0.18 * 0.7 * 0.6))
    assert answer["marginals"]["w2"]["stars"] == pytest.approx(0.3)


def test_an_empty_or_oversized_spn_is_reported(run):
    result = run("graph", "-g", "astronomers", "--length", 4, "--format", "json")
    assert json.loads(result.stdout)["nodes"] == 0
    assert "no sentence of length 4" in result.stderr
    assert (
        "no sentence of length 4" in run("graph", "-g", "astronomers", "--length", 4, "--format", "dot", code=1).stderr
    )
    assert (
        "needs about"
        in run("graph", "-g", "astronomers", "--length", 99, "--format", "dot", "--max-memory", "9M", code=1).stderr
    )
