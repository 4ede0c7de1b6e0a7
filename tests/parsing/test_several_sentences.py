"""Evidence on the spans of a line that holds several sentences."""

import math

import numpy as np
import pytest

from pcfgspn import Grammar, Parser
from pcfgspn.parsing.input.reading import SeveralSentences

LINE = SeveralSentences(["stars", "saw", "ears", "astronomers", "saw", "stars", "with", "ears"])
LINE.breaks = [3]
SPANS = [("S", 0, 8), ("S", 0, 3), ("S", 3, 8), ("NP", 5, 8), ("VP", 1, 3), ("NP", 2, 4), ("VP", 0, 8)]


@pytest.fixture(scope="module")
def parser():
    return Parser(Grammar.load("astronomers"), threads=1)


def assert_reweighted(parser, span, present_factor, absent_factor, **evidence):
    """The reference is the line's trees without evidence, each times the factor for having or lacking `span`."""
    expected = {}
    for tree, log_prob in parser.analyse([LINE], kbest=10)[0].trees:
        is_present = span in [(node.label, start, end) for node, start, end in tree.constituents()]
        if factor := present_factor if is_present else absent_factor:
            expected[str(tree)] = factor * math.exp(log_prob)
    [result] = parser.analyse([LINE], kbest=10, **evidence)
    assert result.status == ("ok" if expected else "no_parse")
    assert {str(tree): math.exp(log_prob) for tree, log_prob in result.trees} == pytest.approx(
        expected, rel=1e-9, abs=0
    )
    assert np.exp(parser.score([LINE], **evidence)) == pytest.approx([sum(expected.values())], rel=1e-9, abs=0)
    assert parser.count([LINE], **evidence) == [len(expected)]


@pytest.mark.parametrize("span", SPANS)
def test_constraints_select_among_the_trees_of_the_line(parser, span):
    assert_reweighted(parser, span, 0, 1, without=[span])
    assert_reweighted(parser, span, 1, 0, given=[span])


@pytest.mark.parametrize("span", SPANS)
def test_span_weights_multiply_the_trees_of_the_line(parser, span):
    array = np.zeros((9, 9, len(parser.labels)))
    array[*span[1:], parser.labels.index(span[0])] = math.log(3)
    for span_weights in ({span: math.log(3)}, array):
        assert_reweighted(parser, span, 3, 1, span_weights=[span_weights])
