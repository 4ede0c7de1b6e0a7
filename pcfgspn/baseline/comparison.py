"""The SPN against three ways to solve the factor graph, on one sentence of each length."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pcfgspn.baseline.factors import ChartFactors, FactorGraph
from pcfgspn.baseline.tree_factor import TreeFactor
from pcfgspn.expression import ExpressionGraph, Product, Table, TooLarge, Variable
from pcfgspn.expression.loopy import ITERATIONS, GlobalFactor, Propagation
from pcfgspn.expression.program import COPIED_ENTRY_BYTES, ENTRY_BYTES
from pcfgspn.grammar.cnf import to_cnf
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode.generation import build_length_distribution
from pcfgspn.parsing.decode.mbr import get_bracketing_weights
from pcfgspn.parsing.expansion import Expansion
from pcfgspn.parsing.inference import infer
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.trees.batch import LEXICAL

METHODS = ("spn", "exact", "loopy", "ckytree")
# With less damping the CKYTree factor oscillates. A tighter tolerance would only increase the times.
DAMPING, TOLERANCE = 0.8, 1e-4


class ComparisonRow(NamedTuple):
    """`size` is the SPN's links, exact elimination's products, or the entries of the factors' tables.

    `max_error` is the largest absolute error in a labelled span's posterior. `seconds` is CPU time.
    """

    length: int
    method: str
    status: str  # ok, not_converged, too_large or no_parse
    size: int | None = None
    seconds: float | None = None
    max_error: float | None = None
    iterations: int | None = None


class Solution(NamedTuple):
    status: str
    size: int
    posteriors: np.ndarray | None = None  # (nodes, symbols)
    iterations: int | None = None


class Comparison:
    """All four methods work on `cnf`, the grammar in Chomsky normal form."""

    def __init__(
        self,
        grammar: Grammar,
        max_memory: int | None = None,
        damping: float = DAMPING,
        iterations: int = ITERATIONS,
        tolerance: float = TOLERANCE,
    ) -> None:
        self.cnf = to_cnf(grammar)
        self.scheduler = CoreParser(self.cnf, threads=1, max_memory=max_memory).scheduler
        self._settings = (damping, iterations, tolerance)

    def iterate_rows(
        self, lengths: Sequence[int], seed: int = 0, methods: Sequence[str] = METHODS
    ) -> Iterator[ComparisonRow]:
        self._load_kernels()
        for length in lengths:
            if self.scheduler.exceeds_limits(length, downward=True):
                yield from (ComparisonRow(length, method, "too_large") for method in methods)
            elif (words := self.sample_words(length, seed)) is None:
                yield from (ComparisonRow(length, method, "no_parse") for method in methods)
            else:
                yield from self._run_methods(words, methods)

    def _load_kernels(self) -> None:
        """Keeps kernel loading out of the timings. The smallest float forces the fallback to log space."""
        ExpressionGraph(Table(Variable("x"), [np.nextafter(0, 1), 1])).value()
        tiny = ChartFactors(get_bracketing_weights().grammar, [0, 0, 0], np.ones((6, 1), bool))
        self.propagate_beliefs(tiny, tiny.build_without_splits(), TreeFactor(tiny).factor)

    def sample_words(self, length: int, seed: int) -> list[int] | None:
        """The word ids of a sentence drawn from those of this length, if there are any."""
        distribution = build_length_distribution(self.scheduler.weights, length)
        if not len(distribution.sums.parsed):
            return None
        tree = distribution.sample_trees(np.random.SeedSequence([seed, length]).generate_state(1, np.uint64)[None])
        return tree.words[tree.arities == LEXICAL].tolist()

    def _run_methods(self, words: list[int], methods: Sequence[str]) -> Iterator[ComparisonRow]:
        expected = self.compute_posteriors(words)
        # The factor-graph methods get the possible labels at no cost. No pruning could remove more.
        factors, links = ChartFactors(self.cnf, words, expected > 0), Expansion(self.cnf, len(words)).size.links
        solvers: dict[str, Callable[[], Solution]] = {
            "spn": lambda: Solution("ok", links, self.compute_posteriors(words)),
            "exact": lambda: self.solve_exactly(factors),
            "loopy": lambda: self.propagate_beliefs(factors, factors.build_with_splits()),
            "ckytree": lambda: self.propagate_beliefs(
                factors, factors.build_without_splits(), TreeFactor(factors).factor
            ),
        }
        for method in methods:
            start_time = time.process_time()
            status, size, posteriors, iterations = solvers[method]()
            seconds = time.process_time() - start_time
            if posteriors is None:
                yield ComparisonRow(len(words), method, status, size)
            else:
                error = float(abs(posteriors - expected).max())
                yield ComparisonRow(len(words), method, status, size, seconds, error, iterations)

    def compute_posteriors(self, words: Sequence[int]) -> np.ndarray:
        """(nodes, symbols), by the parse graph's two passes."""
        weights = self.scheduler.weights
        inference = infer(weights, build_evidence(weights, Batch.from_words(np.array([words]))))
        nodes = np.arange(inference.graph.size)[:, None]
        symbols = np.arange(len(self.cnf.symbols))
        log_joint = inference.get_log_inside(nodes, symbols, 0) + inference.compute_log_outside(nodes, symbols, 0)
        return np.exp(log_joint - inference.log_z[0])

    def _fits_in_memory(self, graph: FactorGraph) -> bool:
        return graph.entries * (2 * ENTRY_BYTES + COPIED_ENTRY_BYTES) <= self.scheduler.max_memory

    def solve_exactly(self, factors: ChartFactors) -> Solution:
        graph = factors.build_with_splits()
        if not self._fits_in_memory(graph):
            return Solution("too_large", graph.entries)
        variables = [Variable(str(number), size) for number, size in enumerate(graph.sizes)]
        tables = [Table([variables[each] for each in scope], values) for scope, values in graph.build_tables()]
        network = ExpressionGraph(Product(tables), variables, self.scheduler.max_memory)
        try:
            marginals = network.marginals().marginals
        except TooLarge as error:
            return Solution("too_large", error.cost.products)
        beliefs = np.array([p for marginal in marginals.values() for p in marginal.values()])
        return Solution("ok", network.cost().products, factors.compute_posteriors(beliefs))

    def propagate_beliefs(
        self, factors: ChartFactors, graph: FactorGraph, tree: GlobalFactor | None = None
    ) -> Solution:
        if not self._fits_in_memory(graph):
            return Solution("too_large", graph.entries)
        network = Propagation(graph.sizes, graph.build_tables(), np.ones(sum(graph.sizes)), tree)
        status = "ok" if network.run(*self._settings) else "not_converged"
        return Solution(status, graph.entries, factors.compute_posteriors(network.beliefs), network.iterations)
