"""Binary rules as arrays of log weights, over N nonterminals and T preterminals. They give sums and counts.

In their tables, symbol a is nonterminal a at a phrase and preterminal a at a word. All trees of a sentence have
equally many rules, so the tables hold the weights divided by the largest, and `compute_log_factors` restores that.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from pcfgspn.graph.arithmetic import FLOAT32, FLOAT64, LOGS, Arithmetic
from pcfgspn.graph.closure import Closure, Linear
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.native.exponential import compute_exponentials
from pcfgspn.graph.semirings import REAL, Semiring
from pcfgspn.graph.vector.tables.choice import BilinearRules, bilinear_table
from pcfgspn.graph.vector.tables.dense import BlockLabels, BlockTable, WeightBlocks
from pcfgspn.graph.vector.tables.low_rank import Factors, LowRankTable
from pcfgspn.parsing.chart_weights import ChartWeights
from pcfgspn.parsing.topology import RULES, UNARY


def check_maxima(maxima: Any) -> None:
    if not (maxima < np.inf).all():
        raise FloatingPointError(f"log weights must be below infinity, but their maximum is {np.max(maxima)}")


def compute_shifts(maxima: Any) -> Any:
    """What to subtract from log weights with these `maxima`. Raises FloatingPointError for NaN and plus infinity."""
    check_maxima(maxima)
    return np.where(maxima > -np.inf, maxima, 0)


def build_empty_closure(semiring: Semiring, size: int) -> Closure:
    no_symbols = np.empty(0, np.int64)
    return Closure(semiring, size, no_symbols, no_symbols, np.empty(0))


@cache
def _compile_empty_closure(arithmetic: Arithmetic, size: int) -> Linear:
    return build_empty_closure(arithmetic.semiring, size).compile(arithmetic.dtype)


class ArrayWeights(ChartWeights, ABC):
    """Threads may share these weights. They are valid until `arena` is used again.

    Their tables hold reals only, so a sum outside the range of float64 raises FloatingPointError.
    """

    min_length = 2  # The root is a nonterminal, and no nonterminal covers one word.
    _size: int
    _log_unit = 0.0  # The log weight that is 1 in the tables

    def __init__(self, arrays: Sequence[np.ndarray], arena: Arena) -> None:
        super().__init__(arrays[0].dtype.name if arrays else "float64")
        self._arrays = arrays
        self._arena = arena
        self._exponentials: dict[Any, Any] = {}  # Of `arrays`, by dtype

    @property
    def size(self) -> int:
        return self._size

    def compute_log_factors(self, lengths: np.ndarray) -> np.ndarray:
        """The part of a tree's log weight that the tables omit, for each length."""
        return (lengths - 1) * self._log_unit

    def list_arithmetics(self, semiring: Semiring) -> tuple[Arithmetic, ...]:
        return (FLOAT32, FLOAT64) if self.dtype == "float32" else (FLOAT64,)

    def convert_leaf_weights(self, log_weights: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        """No entry of `log_weights` may be above 0."""
        if arithmetic.semiring.scaled and len(log_weights):
            return compute_exponentials(log_weights, 0, np.empty(len(log_weights), arithmetic.dtype))
        return super().convert_leaf_weights(log_weights, arithmetic)

    def build_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        arena = Arena() if self._tables else self._arena  # Another thread may still use the other dtype's table.
        return {RULES: self._build_rule_table(arithmetic, arena), UNARY: _compile_empty_closure(arithmetic, self.size)}

    @abstractmethod
    def _build_rule_table(self, arithmetic: Arithmetic, arena: Arena) -> Any: ...

    def write_counts(self, arithmetic: Arithmetic, buffer: np.ndarray, out: Sequence[np.ndarray]) -> None:
        """Writes the rules' expected counts, from the rule table's count `buffer`, to arrays shaped like `arrays`."""
        raise NotImplementedError


class BracketingWeights(ArrayWeights):
    """X -> X X with the weight 1, whose trees are all binary bracketings. It has no arrays, and falls back to logs."""

    min_length = 1
    _size = 1

    def list_arithmetics(self, semiring: Semiring) -> tuple[Arithmetic, ...]:
        return (FLOAT64, LOGS) if semiring.scaled else (Arithmetic(semiring),)

    @staticmethod
    @cache
    def _build_table(semiring: Semiring) -> Any:
        return bilinear_table(semiring, BilinearRules.of(semiring, np.ones((1, 1, 1))))

    def _build_rule_table(self, arithmetic: Arithmetic, arena: Arena) -> Any:
        return self._build_table(arithmetic.semiring)


class DenseArrayWeights(ArrayWeights):
    """The one array is (N, N + T, N + T)."""

    def __init__(self, arrays: Sequence[np.ndarray], arena: Arena) -> None:
        super().__init__(arrays, arena)
        (rules,) = arrays
        nonterminals, preterminals = np.arange(len(rules)), np.arange(rules.shape[1] - len(rules))
        self._size = max(len(nonterminals), len(preterminals))
        self._log_unit = float(compute_shifts(rules.max()))
        self._labels = BlockLabels(self.size, nonterminals, nonterminals, preterminals)

    @staticmethod
    def _split_blocks(rules: np.ndarray) -> WeightBlocks:
        phrase, word = slice(len(rules)), slice(len(rules), None)
        by_children = rules.transpose(1, 2, 0)
        return WeightBlocks(
            by_children[phrase, phrase], by_children[word, phrase], by_children[phrase, word], by_children[word, word]
        )

    def _build_rule_table(self, arithmetic: Arithmetic, arena: Arena) -> BlockTable:
        (logs,), dtype = self._arrays, arithmetic.dtype
        weights = self._exponentials[dtype] = compute_exponentials(
            logs, self._log_unit, arena.empty("rules", logs.shape, dtype)
        )
        error_amplification = float(weights.sum(axis=(1, 2)).max(initial=1.0))
        return BlockTable(REAL, self._split_blocks(weights), self._labels, error_amplification, arena)

    def write_counts(self, arithmetic: Arithmetic, buffer: np.ndarray, out: Sequence[np.ndarray]) -> None:
        weights = self._exponentials[arithmetic.dtype]
        # The derivative by a tiny weight is huge, so it must stay in the table's dtype.
        derivatives = out[0] if out[0].dtype == weights.dtype else np.empty_like(weights)
        blocks = self.get_tables(arithmetic)[RULES].get_derivatives(buffer)
        for destination, block in zip(self._split_blocks(derivatives), blocks, strict=True):
            destination[...] = block
        np.multiply(derivatives, weights, out=out[0])


class LowRankWeights(ArrayWeights):
    """The arrays are `heads` (N, R), and `lefts` and `rights` (N + T, R)."""

    def __init__(self, arrays: Sequence[np.ndarray], arena: Arena) -> None:
        super().__init__(arrays, arena)
        heads, lefts, _ = arrays
        self._shifts = [float(compute_shifts(logs.max())) for logs in arrays]
        self._log_unit = sum(self._shifts)
        self._size = max(len(heads), len(lefts) - len(heads))

    @staticmethod
    def _split_factors(heads: np.ndarray, lefts: np.ndarray, rights: np.ndarray) -> Factors:
        return Factors(lefts[: len(heads)], rights[: len(heads)], lefts[len(heads) :], rights[len(heads) :], heads)

    def _exponentiate(self, dtype: Any, arena: Arena) -> Factors:
        arrays = [
            compute_exponentials(logs, shift, arena.empty(name, logs.shape, dtype))
            for logs, shift, name in zip(self._arrays, self._shifts, ("heads", "lefts", "rights"), strict=True)
        ]
        self._exponentials[dtype] = self._split_factors(*arrays)
        return self._exponentials[dtype]

    def _build_rule_table(self, arithmetic: Arithmetic, arena: Arena) -> LowRankTable:
        return LowRankTable(self._exponentiate(arithmetic.dtype, arena), self.size, arena)

    def _compute_derivatives(self, arithmetic: Arithmetic, buffer: np.ndarray) -> Factors:
        return self.get_tables(arithmetic)[RULES].get_derivatives(buffer)

    def write_counts(self, arithmetic: Arithmetic, buffer: np.ndarray, out: Sequence[np.ndarray]) -> None:
        factors: Any = self._exponentials[arithmetic.dtype], self._compute_derivatives(arithmetic, buffer)
        for weights, derivatives, counts in zip(*factors, self._split_factors(*out), strict=True):
            np.multiply(weights, derivatives, out=counts)


class RankSpaceWeights(LowRankWeights):
    """The same with the nonterminals summed out, so that a phrase's symbol is its rank (Yang, Liu and Tu 2022)."""

    def __init__(self, arrays: Sequence[np.ndarray], arena: Arena) -> None:
        super().__init__(arrays, arena)
        heads, lefts, _ = arrays
        self._size = max(heads.shape[1], len(lefts) - len(heads))

    def compute_log_factors(self, lengths: np.ndarray) -> np.ndarray:
        return super().compute_log_factors(lengths) - self._shifts[0]  # The root's weights include the top head.

    def _build_rule_table(self, arithmetic: Arithmetic, arena: Arena) -> LowRankTable:
        lefts, rights, word_lefts, word_rights, heads = self._exponentiate(arithmetic.dtype, arena)
        assert heads is not None
        return LowRankTable(Factors(heads.T @ lefts, heads.T @ rights, word_lefts, word_rights), self.size, arena)

    def _compute_derivatives(self, arithmetic: Arithmetic, buffer: np.ndarray) -> Factors:
        lefts, rights, _, _, heads = self._exponentials[arithmetic.dtype]
        by_lefts, by_rights, by_word_lefts, by_word_rights, _ = super()._compute_derivatives(arithmetic, buffer)
        by_heads = lefts @ by_lefts.T + rights @ by_rights.T
        return Factors(heads @ by_lefts, heads @ by_rights, by_word_lefts, by_word_rights, by_heads)
