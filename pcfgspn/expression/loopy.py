"""Loopy belief propagation (Kschischang, Frey and Loeliger 2001), with damping.

A factor's outgoing messages are the derivatives of its sum with respect to the incoming messages. So one upward and one
downward pass of the engine, over all factors, is one round of messages.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.expression.evidence import Evidence, build_zero_evidence_error, encode_evidence, to_named_marginals
from pcfgspn.expression.graph import ExpressionGraph
from pcfgspn.expression.nodes import Product, Table
from pcfgspn.expression.program import Program, ProgramBuilder
from pcfgspn.graph.semirings import log

DAMPING, ITERATIONS, TOLERANCE = 0.5, 1000, 1e-9
MIN_LOG_MESSAGE = -700.0  # Oscillating messages must not underflow to zero, which would be a contradiction.


class Factor(NamedTuple):
    variables: tuple[int, ...]
    values: np.ndarray


class GlobalFactor(NamedTuple):
    """A factor too large to tabulate. `send` maps its concatenated incoming log messages to the outgoing ones."""

    variables: tuple[int, ...]
    send: Callable[[np.ndarray], np.ndarray]


class Beliefs(NamedTuple):
    """`log_evidence` is the Bethe estimate. `residual` is the largest change in the last round."""

    log_evidence: float
    marginals: dict[str, dict[str, float]]
    converged: bool
    iterations: int
    residual: float


def belief_propagation(
    graph: ExpressionGraph,
    evidence: Evidence | None = None,
    damping: float = DAMPING,
    iterations: int = ITERATIONS,
    tolerance: float = TOLERANCE,
) -> Beliefs:
    """Approximate marginals of a product. A factor that is not a table is tabulated first."""
    structure, factors, stack = graph.structure, [], [graph.root]
    log_scale = 0.0
    while stack:
        node = stack.pop()
        if isinstance(node, Product) and node not in structure.shared:
            stack += node.children
            continue
        if isinstance(node, Table):
            variables, values = node.variables, node.values
        else:
            part = ExpressionGraph(node, max_memory=graph.max_memory)
            variables, values = part.variables, part.joint(part.variables)
            log_scale += part.log_value()
        factors.append(Factor(tuple(map(structure.get_index, variables)), values))
    network = Propagation(structure.sizes, factors, encode_evidence(structure, evidence).weights)
    converged = network.run(damping, iterations, tolerance)
    marginals = to_named_marginals(structure, network.beliefs)
    return Beliefs(
        log_scale + network.compute_log_evidence(), marginals, converged, network.iterations, network.residual
    )


class _Segments:
    """Concatenated vectors in log space."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes, self.starts = sizes, sizes.cumsum() - sizes

    def compute_log_sums(self, logs: np.ndarray) -> np.ndarray:
        highest = np.maximum.reduceat(logs, self.starts)
        if np.isneginf(highest).any():  # Messages are zero only for impossible states.
            raise build_zero_evidence_error()
        return highest + np.log(np.add.reduceat(np.exp(logs - highest.repeat(self.sizes)), self.starts))

    def normalize(self, logs: np.ndarray) -> np.ndarray:
        logs = logs - self.compute_log_sums(logs).repeat(self.sizes)
        return np.maximum(logs, MIN_LOG_MESSAGE, out=logs, where=logs > -np.inf)


class Propagation:
    """Synchronous belief propagation. `weights` and `beliefs` list every variable's states."""

    def __init__(
        self,
        sizes: Sequence[int],
        factors: Sequence[Factor],
        weights: np.ndarray,
        global_factor: GlobalFactor | None = None,
    ) -> None:
        self.global_factor, self.log_weights = global_factor, log(weights)
        ends = [variable for factor in factors for variable in factor.variables]
        linked = np.array(ends + list(global_factor.variables if global_factor else ()), np.int64)
        self.variables = _Segments(np.array(sizes, np.int64))
        self.links = _Segments(self.variables.sizes[linked])
        shifts = (self.variables.starts[linked] - self.links.starts).repeat(self.links.sizes)
        self.states = np.arange(len(shifts)) + shifts  # Each message entry's index in `beliefs`

        self.table_message_size = sum([sizes[variable] for variable in ends])
        builder, roots, inputs = ProgramBuilder(sizes), [], []
        message_start, table_start = 0, self.table_message_size
        for variables, values in factors:
            table = builder.add_input(variables, table_start)
            table_start += values.size
            for index, variable in enumerate(variables):
                inputs.append(builder.add_input((variable,), message_start))
                message_start += sizes[variable]
                table = builder.multiply(table, inputs[-1], variables[index + 1 :], sizes[variable])
            roots.append(table)
        self.program = Program(builder, roots)
        self.inputs = self.program.layout.select(np.array(inputs, np.int64))
        self.parameters = np.concatenate(
            [np.ones(self.table_message_size), *(values for _, values in factors)], axis=None
        )

        self.to_variables = self.links.normalize(np.zeros(len(self.states)))
        self.beliefs = np.exp(self.variables.normalize(self.log_weights))
        self.iterations, self.residual = 0, np.inf

    def run(self, damping: float, iterations: int, tolerance: float) -> bool:
        """Returns whether the messages converged. `damping` is the weight of the previous log message."""
        if not (0 <= damping < 1 and iterations > 0):
            raise InputError(f"`damping` must be in [0, 1) and `iterations` at least 1, got {damping} and {iterations}")
        for _ in range(iterations):
            self.iterations += 1
            old, new = self.to_variables, self.links.normalize(self._send_from_factors())
            self.to_variables = self.links.normalize(damping * old + (1 - damping) * new) if damping else new
            beliefs = np.exp(self.variables.normalize(self._send_from_variables()[0]))
            changes = np.concatenate((np.exp(new) - np.exp(old), beliefs - self.beliefs))
            self.beliefs, self.residual = beliefs, float(abs(changes).max(initial=0))
            if self.residual <= tolerance:
                return True
        return False

    def compute_log_evidence(self) -> float:
        """The Bethe estimate for the tabulated factors: their normalisers and the variables', divided by the links'."""
        totals, to_factors = self._send_from_variables()
        self.parameters[: self.table_message_size] = np.exp(to_factors[: self.table_message_size])
        messages = self.program.run(self.parameters, {}, downward=False)
        factors = messages.get_values(self.program.roots).to_logs().sum()
        if factors == -np.inf:
            raise build_zero_evidence_error()
        links = self.links.compute_log_sums(to_factors + self.to_variables).sum()
        return float(factors + self.variables.compute_log_sums(totals).sum() - links)

    def _send_from_variables(self) -> tuple[np.ndarray, np.ndarray]:
        """The product of all messages into each variable, and of all but one. Zeros are counted separately."""
        zero, count = np.isneginf(self.to_variables), len(self.log_weights)
        finite = np.where(zero, 0, self.to_variables)
        totals = self.log_weights + np.bincount(self.states, finite, count)
        zeros = np.bincount(self.states[zero], minlength=count)
        to_factors = np.where(zeros[self.states] > zero, -np.inf, totals[self.states] - finite)
        return np.where(zeros, -np.inf, totals), self.links.normalize(to_factors)

    def _send_from_factors(self) -> np.ndarray:
        _, to_factors = self._send_from_variables()
        self.parameters[: self.table_message_size] = np.exp(to_factors[: self.table_message_size])
        sent = self.program.run(self.parameters, {}, downward=True).get_derivatives(self.inputs).to_logs()
        if not self.global_factor:
            return sent
        return np.concatenate((sent, self.global_factor.send(to_factors[self.table_message_size :])))
