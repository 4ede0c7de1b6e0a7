"""The values and adjoints of a graph of vector nodes, for one batch."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.arithmetic import Arithmetic
from pcfgspn.graph.closure import DivergenceError
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.native.bits import count_words
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, LN2, LOG, log
from pcfgspn.graph.vector.node_evidence import NO_EVIDENCE, NodeEvidence, pack_evidence
from pcfgspn.graph.vector.nodes import NodeClosure, Nodes
from pcfgspn.graph.vector.solver import NO_COMPONENT, Solver, allocate_solver

ALL = slice(None)
_NO_TALLY = np.empty(0)


class Outputs(NamedTuple):
    """The output of a graph: Z is the sum, over k, of `exp(log_weights[k]) * value[nodes[k], labels[k]]`.

    Any of the three arrays may be (B, K) instead, with a row for each item.
    """

    nodes: np.ndarray  # (K,)
    labels: np.ndarray  # (K,)
    log_weights: np.ndarray  # (K,)


class Messages:
    """Upward values and downward derivatives for B items on a graph of `shape` N nodes by L labels.

    Layers look up their weights in `tables` by name. `inputs` (B, I) holds the table row of each input node. With
    `root_only`, the upward pass may skip entries that no derivation of the root uses.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        shape: tuple[int, int],
        tables: Mapping[str, Any],
        inputs: np.ndarray,
        *,
        evidence: NodeEvidence | None = None,
        arena: Arena | None = None,
        root_only: bool = False,
    ) -> None:
        self.arithmetic = arithmetic
        self.semiring = arithmetic.semiring
        self.dtype = np.dtype(arithmetic.dtype)
        self.tables = tables
        self.inputs = np.ascontiguousarray(inputs, np.int32)
        self.arena = arena or Arena()
        self.root_only = root_only
        self._items = np.arange(len(inputs))[:, None]

        single = self.dtype == np.float32
        # The margin of 2 ** 70 in double precision keeps a complex step's imaginary part in range too.
        underflow = 2.0**-120 if single else 2.0**-950
        self.precision = 2.0**-22 if single else 2.0**-50
        """The relative error that is tolerated as rounding."""
        node_shape = (len(inputs), shape[0])
        self.evidence = NO_EVIDENCE
        if evidence is not None:
            log_range = -np.log(underflow) / 2
            self.evidence = pack_evidence(evidence, (*node_shape, shape[1]), self.semiring, self.dtype, log_range)
        self.nodes = Nodes(
            values=self.arena.empty("values", (*node_shape, shape[1]), self.dtype),
            nonzero_labels=self.arena.empty("nonzero labels", (*node_shape, count_words(shape[1])), np.int64),
            scales=self.arena.empty("scales", node_shape, np.int64),
            error_bounds=self.arena.empty("error bounds", node_shape, np.float64),
            evidence_rows=self.evidence.rows,
            underflow=underflow,
            precision=self.precision,
        )
        self.workspaces: dict[str, Any] = {}
        """Each table's state from its upward pass, for its downward pass."""
        self._solvers: dict[str, Solver] = {}

        # `seed` sets these.
        self.adjoints = self.nodes.values[:0]
        self.all_labels = False
        self.item_weights = np.empty(0)
        self.seeded_log_z = np.empty(0)
        self._tallies: Mapping[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.inputs)

    # After the upward pass

    def log_values(self, node: Any = ALL, label: Any = ALL, item: Any = ALL) -> np.ndarray:
        """The natural logs of `values[item, node, label]`, in double precision."""
        return self._to_logs(self.nodes.values, (item, node, label), LN2)

    def get_residues(self, node: Any, label: Any) -> np.ndarray:
        """`values[:, node, label]` of a pass modulo a prime, as integers."""
        return self.nodes.values[:, node, label].astype(np.int64)

    def log_z(self, outputs: Outputs) -> np.ndarray:
        """The log of each item's Z, or of its largest term in the max semiring. (B,)"""
        return self._sum_log_terms(self._compute_log_terms(outputs))

    def in_range(self, outputs: Outputs) -> bool:
        """Whether every item's Z is accurate to rounding error, despite underflow and overflow."""
        if not (self.semiring.scaled and self.nodes.error_bounds[self._items, outputs.nodes].any()):
            return True
        words, bits = np.divmod(np.asarray(outputs.labels, np.int64), 64)
        nonzero = self.nodes.nonzero_labels[self._items, outputs.nodes, words] >> bits & 1
        errors = LOG.times(self.compute_log_error_bound(outputs.nodes), np.real(outputs.log_weights))
        with np.errstate(invalid="ignore"):
            error = np.logaddexp.reduce(np.where(nonzero, errors, -np.inf), axis=1)
        return bool(((error < np.inf) & (error <= self.log_z(outputs).real + np.log(self.precision))).all())

    def are_all_in_range(self, nodes: Any = ALL) -> bool:
        """Whether every entry of `nodes` is accurate to rounding error."""
        return not (self.semiring.scaled and self.nodes.error_bounds[:, nodes].any())

    def has_accurate_scales(self) -> bool:
        """Whether every node's error is within rounding error, relative to its largest entry."""
        return bool((self.nodes.error_bounds <= self.precision).all())

    def compute_log_error_bound(self, nodes: Any) -> np.ndarray:
        """The log of a bound on the underflow error of any entry of `nodes`. (B, n)"""
        error_bounds = self.nodes.error_bounds[self._items, nodes]
        return log(np.where(np.isnan(error_bounds), np.inf, error_bounds)) + LN2 * self.nodes.scales[self._items, nodes]

    # The downward pass

    def new_tallies(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Zeroed accumulators for the expected counts of the tables `names`. `table.counts` reads one."""
        return {name: np.zeros(self.tables[name].tally_size) for name in names}

    def seed(
        self,
        outputs: Outputs,
        item_weights: Any,
        tallies: Mapping[str, np.ndarray] | None = None,
        all_labels: bool = False,
    ) -> None:
        """Initialises the downward pass to differentiate the sum over items of `item_weights * log Z`.

        Items whose Z is zero contribute nothing, and adjoints are valid only for nonzero labels. `all_labels`, which
        needs log space, differentiates `item_weights * Z` instead, and makes them valid for all labels.
        """
        semiring = self.semiring
        item_weights = np.full(len(self), item_weights, np.float64)
        if not (semiring.scaled or semiring.in_logs):
            raise ValueError(f"cannot differentiate in the semiring {semiring}")
        if all_labels and (self.root_only or not semiring.in_logs):
            raise ValueError(f"`all_labels` needs log space and root_only=False, got {semiring}, {self.root_only}")
        if semiring.in_logs and (item_weights < 0).any():
            raise ValueError(f"`item_weights` cannot be negative in log space, got {item_weights.min()}")
        self.all_labels = all_labels
        self.item_weights = item_weights
        self._tallies = tallies or {}
        self.adjoints = self.arena.full("adjoints", self.nodes.values.shape, self.dtype, semiring.zero)

        terms = self._compute_log_terms(outputs)
        self.seeded_log_z = log_z = self._sum_log_terms(terms)
        # An infinite divisor zeroes the item's adjoints.
        log_divisors = 0.0 if all_labels else np.where(log_z > -np.inf, log_z, np.inf)[:, None]
        indices = (self._items, outputs.nodes, outputs.labels)
        if semiring.scaled:
            values = self.nodes.values[indices]
            posteriors = item_weights[:, None] * np.exp(terms - log_divisors)
            np.add.at(self.adjoints, indices, posteriors / np.where(values == 0, 1, values))
        else:
            seeds = log(item_weights)[:, None] + outputs.log_weights - log_divisors
            (np.maximum if semiring.idempotent else np.logaddexp).at(self.adjoints, indices, seeds)

    def log_adjoints(self, node: Any = ALL, label: Any = ALL, item: Any = ALL) -> np.ndarray:
        """The natural logs of the adjoints of the sums at `[item, node, label]`, before evidence and closure."""
        return self._to_logs(self.adjoints, (item, node, label), -LN2)

    # For layers

    def get_tally(self, table: str) -> np.ndarray:
        """The accumulator for a table's expected counts; empty if they were not requested."""
        return self._tallies.get(table, _NO_TALLY)

    def get_closure(self, name: str) -> NodeClosure:
        """The closure `name`, with this batch's evidence and tally."""
        table = self.tables[name]
        conditioning = None
        if len(self.evidence.weights):
            if name not in self._solvers:
                self._solvers[name] = allocate_solver(table.components, self.evidence)
            conditioning = (self.evidence, self._solvers[name])
        return NodeClosure(table.program, conditioning, table.edges, self.get_tally(name), self.all_labels)

    def check_divergence(self) -> None:
        """Raises DivergenceError if a node's evidence weights made the sum over a cycle infinite."""
        for solver in self._solvers.values():
            if (component := solver.diverged[0]) != NO_COMPONENT:
                begin, end = solver.components.starts[component : component + 2]
                raise DivergenceError(sorted(solver.components.members[begin:end].tolist()))

    def _to_logs(self, entries: np.ndarray, index: tuple[Any, Any, Any], log_base: float) -> np.ndarray:
        """The logs of `entries[index]`, plus `log_base` times each node's scale."""
        selected = np.array(entries[index], np.result_type(self.dtype, np.float64))
        if not self.semiring.scaled:
            return selected
        scales = self.nodes.scales
        entry_scales = np.ndarray(entries.shape, scales.dtype, scales.data, strides=(*scales.strides, 0))[index]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(selected) + np.where(entry_scales == EMPTY_NODE_SCALE, 0, entry_scales) * log_base

    def _compute_log_terms(self, outputs: Outputs) -> np.ndarray:
        """The terms of Z. (B, K)"""
        logs = self.log_values(outputs.nodes, outputs.labels, self._items)
        return LOG.times(logs, outputs.log_weights) if np.count_nonzero(outputs.log_weights) else logs

    def _sum_log_terms(self, terms: np.ndarray) -> np.ndarray:
        if terms.shape[1] == 1:
            return terms[:, 0]
        highest = terms.real.max(axis=1, initial=-np.inf)
        if self.semiring.idempotent:
            return highest
        shift = np.where(np.isfinite(highest), highest, 0)
        with np.errstate(invalid="ignore", over="ignore"):  # Values are arbitrary after overflow.
            return shift + log(np.exp(terms - shift[:, None]).sum(axis=1))
