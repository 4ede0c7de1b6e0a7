"""What `infer` needs of weights, whether they come from a grammar or from arrays."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcfgspn.graph.arithmetic import FLOAT32, FLOAT64, LOGS, Arithmetic
from pcfgspn.graph.semirings import Semiring
from pcfgspn.graph.vector.choices import Hyperedges
from pcfgspn.graph.vector.marginals import Grouping
from pcfgspn.graph.vector.messages import Outputs
from pcfgspn.parsing.evidence import Leaves
from pcfgspn.parsing.topology import Topology


@dataclass
class CountAccumulator:
    """Expected counts, in the order in which the downward pass collects them."""

    lexical: np.ndarray  # For each entry of the lexicon
    tables: dict[Arithmetic, dict[str, np.ndarray]] = field(default_factory=dict)  # Of RULES and of UNARY
    empty_sentences: float = 0.0

    def add(self, other: CountAccumulator, factor: float = 1.0) -> None:
        self.lexical += factor * other.lexical
        self.empty_sentences += factor * other.empty_sentences
        for arithmetic, arrays in other.tables.items():
            totals = self.tables.setdefault(arithmetic, {})
            for name, array in arrays.items():
                totals[name] = totals.get(name, 0.0) + factor * array


class ChartWeights:
    """The tables of a chart's layers. They are built on first use, and cached.

    A subclass may omit what its callers never use: `grouping` is for marginals, and `get_hyperedges` for trees.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self._tables: dict[Arithmetic, Mapping[str, Any]] = {}
        self._lock = threading.RLock()

    @property
    def size(self) -> int:
        """The number of symbols, which is the length of a node's vector."""
        raise NotImplementedError

    @property
    def start(self) -> int:
        raise NotImplementedError

    @property
    def log_total(self) -> float:
        """The log weight of all sentences."""
        raise NotImplementedError

    @property
    def lexicon(self) -> Leaves:
        raise NotImplementedError

    @property
    def groups(self) -> np.ndarray:
        """(size,): the label that each symbol has in trees."""
        raise NotImplementedError

    @property
    def grouping(self) -> Grouping:
        raise NotImplementedError

    def get_hyperedges(self, semiring: Semiring) -> Hyperedges:
        raise NotImplementedError

    def build_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        raise NotImplementedError

    def get_tables(self, arithmetic: Arithmetic) -> Mapping[str, Any]:
        with self._lock:
            if arithmetic not in self._tables:
                self._tables[arithmetic] = self.build_tables(arithmetic)
            return self._tables[arithmetic]

    def convert_leaf_weights(self, log_weights: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        """The log weights of an `Evidence`'s leaves as entries of `arithmetic`."""
        return arithmetic.semiring.from_logs(log_weights).astype(arithmetic.dtype)

    def list_arithmetics(self, semiring: Semiring) -> tuple[Arithmetic, ...]:
        """The ways to compute in this semiring, from the fastest to one that is never out of range."""
        if not semiring.scaled:
            return (Arithmetic(semiring),)
        return (FLOAT32, FLOAT64, LOGS) if self.dtype == "float32" else (FLOAT64, LOGS)

    def get_outputs(self, graph: Topology) -> Outputs:
        """The entry that holds a sentence's weight: the start symbol over all its words."""
        return Outputs(np.array([graph.root]), np.array([self.start]), np.zeros(1))

    def compute_empty_values(self, semiring: Semiring) -> np.ndarray:
        """The weight with which each symbol derives the empty string."""
        return np.full(self.size, semiring.zero)

    def create_accumulator(self) -> CountAccumulator:
        return CountAccumulator(np.zeros(len(self.lexicon.rules)))

    def translate_divergence_error(self, subject: str) -> AbstractContextManager[None]:
        """Turns a divergent cycle, if these weights can have one, into an error that names its symbols."""
        return nullcontext()
