"""Arrays of log weights as lists of rules. Backtracking follows single rules, so best trees and samples need these."""

from functools import cached_property
from typing import Any

import numpy as np

from pcfgspn.graph.arithmetic import Arithmetic
from pcfgspn.graph.closure import Closure
from pcfgspn.graph.semirings import MAX, Semiring
from pcfgspn.graph.vector.choices import Hyperedges
from pcfgspn.graph.vector.tables.choice import BilinearRules, bilinear_table
from pcfgspn.parsing.chart_weights import ChartWeights
from pcfgspn.parsing.topology import RULES, UNARY

HIDDEN = -1
"""The label of the start symbol and of helper symbols."""

UnaryBlock = tuple[int, int, np.ndarray]
"""The first parent and the first child of a matrix of unary rules, and their log weights by parent and child."""


class ListedWeights(ChartWeights):
    """Rules with log weights, sorted by parent. The first `label_count` symbols are labels, and the last is the start.

    The preterminals are the labels from `first_tag` on.
    """

    def __init__(self, binary: BilinearRules, unary: list[UnaryBlock], first_tag: int, label_count: int) -> None:
        super().__init__("float64")
        self.first_tag = first_tag
        self._label_count = label_count
        self._binary = binary
        blocks = []
        for first_parent, first_child, logs in unary:
            parents, children = np.nonzero(logs > -np.inf)
            blocks.append((first_parent + parents, first_child + children, logs[parents, children].astype(np.float64)))
        self._unary = tuple(map(np.concatenate, zip(*blocks, strict=True)))

    @classmethod
    def from_dense(cls, root: np.ndarray, rules: np.ndarray) -> ListedWeights:
        """For `root` (N,) and `rules` (N, N + T, N + T)."""
        nonterminal_count, start = rules.shape[:2]
        parents, lefts, rights = np.nonzero(rules > -np.inf)
        log_weights = rules[parents, lefts, rights].astype(np.float64)
        nonterminals, preterminals = np.split(np.arange(start), [nonterminal_count])
        binary = BilinearRules(start + 1, parents, lefts, rights, log_weights, inner=nonterminals, outer=preterminals)
        return cls(binary, [(start, 0, root[None])], nonterminal_count, start)

    @classmethod
    def from_factors(cls, root: np.ndarray, heads: np.ndarray, lefts: np.ndarray, rights: np.ndarray) -> ListedWeights:
        """Each rank r becomes three helper symbols: A -> r, r -> left_r right_r, left_r -> B, right_r -> C.

        A tree then has many derivations. Their samples are samples of trees, but the best need not be the best tree.
        """
        ranks = np.arange(heads.shape[1])
        pair, left, right, start = (len(lefts) + len(ranks) * np.arange(4)).tolist()
        binary = BilinearRules(start + 1, pair + ranks, left + ranks, right + ranks, np.zeros(len(ranks)))
        unary = [(0, pair, heads), (left, 0, lefts.T), (right, 0, rights.T), (start, 0, root[None])]
        return cls(binary, unary, len(heads), len(lefts))

    @classmethod
    def from_label_count(cls, label_count: int) -> ListedWeights:
        """Any label on any span or word, with the weight 1: label -> start start, and start -> label."""
        start = np.full(label_count, label_count)
        binary = BilinearRules(label_count + 1, np.arange(label_count), start, start, np.zeros(label_count))
        return cls(binary, [(label_count, 0, np.zeros((1, label_count)))], 0, label_count)

    @property
    def size(self) -> int:
        return self._binary.size

    @property
    def start(self) -> int:
        return self.size - 1

    @cached_property
    def groups(self) -> np.ndarray:
        symbols = np.arange(self.size, dtype=np.int32)
        return np.where(symbols < self._label_count, symbols, np.int32(HIDDEN))

    def build_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        semiring, (parents, children, log_weights) = arithmetic.semiring, self._unary
        binary = self._binary._replace(weights=semiring.from_logs(self._binary.weights))
        closure = Closure(semiring, self.size, parents, children, semiring.from_logs(log_weights))
        return {RULES: bilinear_table(semiring, binary), UNARY: closure.compile(arithmetic.dtype)}

    def get_hyperedges(self, semiring: Semiring) -> Hyperedges:
        return self._hyperedges

    @cached_property
    def _hyperedges(self) -> Hyperedges:
        (parents, children, log_weights), binary = self._unary, self._binary
        symbols = np.arange(self.size + 1)
        binary_starts = len(parents) + np.searchsorted(binary.parents, symbols)
        lefts, rights = np.append(children, binary.lefts), np.append(children, binary.rights)
        return Hyperedges.from_arrays(
            starts=np.array([np.zeros_like(symbols), np.searchsorted(parents, symbols), binary_starts]),
            children=np.column_stack([lefts, rights]).astype(np.int32),
            log_weights=np.append(log_weights, binary.weights),
            empty=self.compute_empty_values(MAX),
        )
