"""Exact probabilistic parsing, with PCFGs compiled to sum-product networks."""

# Lazy imports keep NumPy, numba and NLTK out of `pcfgspn --help`.
from pcfgspn.errors import InputError
lazy from pcfgspn.corpus.scoring import evaluate
lazy from pcfgspn.corpus.treebank import read_treebank
lazy from pcfgspn.experiments.surprisal import SurprisalTable, surprisal_table
lazy from pcfgspn.grammar.grammar import Grammar
lazy from pcfgspn.grammar.rules import Rule, Word
lazy from pcfgspn.learning.estimation import estimate
lazy from pcfgspn.parsing.chart import Chart
lazy from pcfgspn.parsing.decode.analysis import Analysis, Answer, Gap, ScoredTree
lazy from pcfgspn.parsing.decode.likelihood import ExpectedCounts
lazy from pcfgspn.parsing.decode.measures import Measures
lazy from pcfgspn.parsing.input.encoding import Encoded
lazy from pcfgspn.parsing.parser import Parser
lazy from pcfgspn.training import train
lazy from pcfgspn.trees.spans import Span
lazy from pcfgspn.trees.tree import Tree

__version__ = "0.2.0"
__all__ = [
    "Analysis",
    "Answer",
    "Chart",
    "Encoded",
    "ExpectedCounts",
    "Gap",
    "Grammar",
    "InputError",
    "Measures",
    "Parser",
    "Rule",
    "ScoredTree",
    "Span",
    "SurprisalTable",
    "Tree",
    "Word",
    "estimate",
    "evaluate",
    "read_treebank",
    "surprisal_table",
    "train",
]
