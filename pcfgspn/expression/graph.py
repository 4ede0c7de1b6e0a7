"""The expression graph and its exact queries."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.execution.memory import get_default_memory
from pcfgspn.expression.cost import Cost, TooLarge
from pcfgspn.expression.evidence import (
    Evidence,
    Observations,
    VariableMarginals,
    build_zero_evidence_error,
    encode_evidence,
    to_named_marginals,
)
from pcfgspn.expression.nodes import Node, Variable
from pcfgspn.expression.planner import Parameters, Plan, Query, get_weights
from pcfgspn.expression.structure import Structure, iterate_bits
from pcfgspn.files import PathLike
from pcfgspn.graph.contraction.backtracking import backtrack
from pcfgspn.graph.contraction.layers import Scaled, Selection, TableMessages
lazy from pcfgspn.expression.formats import format_dot, read_model, write_model

PLAN_CACHE_SIZE = 16
# Planning one table takes about as long as this many products. Cheaper plans are reused for all evidence.
PRODUCTS_PER_TABLE = 10_000


class Explanation(NamedTuple):
    """An assignment of all the variables, and the log of the graph's value there times the evidence."""

    log_prob: float
    assignment: dict[str, str]


class Message(NamedTuple):
    """A node's value, the root's derivative with respect to it, and their product divided by the root's value."""

    upward: float
    downward: float
    posterior: float


class ExpressionGraph:
    """The function defined by `root`, with exact queries. Each kind of query is planned once.

    `variables` fixes their order, and may add some that the function does not depend on.
    A query that needs more than `max_memory` bytes (default: half the machine's) raises `TooLarge`.
    """

    def __init__(self, root: Node, variables: Iterable[Variable] = (), max_memory: int | None = None) -> None:
        self.structure = Structure(root, variables)
        self.root, self.nodes, self.variables = root, self.structure.nodes, self.structure.variables
        self.max_memory = get_default_memory() if max_memory is None else max_memory
        self._parameters = Parameters(self.structure)
        self._cached_plan = lru_cache(PLAN_CACHE_SIZE)(partial(Plan, self.structure, self._parameters))

    @classmethod
    def load(cls, path: PathLike, encoding: str = "utf-8", max_memory: int | None = None) -> ExpressionGraph:
        """Reads a `.bif`, `.uai` or `.json` file."""
        return cls(*read_model(path, encoding), max_memory)

    def save(self, path: PathLike) -> None:
        """Writes JSON that `load` reads back, or a drawing if the extension is `.dot`."""
        write_model(self.structure, path)

    def to_dot(self) -> str:
        return "".join(format_dot(self.structure))

    def __repr__(self) -> str:
        return f"<ExpressionGraph: {len(self.variables)} variables, {len(self.nodes)} nodes, {self.links} links>"

    @property
    def links(self) -> int:
        return self.structure.links

    def scope(self, node: Node) -> tuple[Variable, ...]:
        """The variables under one of the graph's nodes."""
        if node.children and node not in self.structure.scopes:
            raise InputError(f"{node.format_formula()} is not in this graph")
        return tuple(self.variables[number] for number in iterate_bits(self.structure.scopes[node]))

    @property
    def complete(self) -> bool:
        """Whether the children of each sum have one scope."""
        return self.structure.describe_incomplete_sum() is None

    @property
    def decomposable(self) -> bool:
        """Whether the children of each product have no variable in common."""
        return self.structure.describe_indecomposable_product() is None

    def check_valid(self) -> None:
        """Raises an `InputError` that names the offending nodes, unless this is a valid SPN."""
        violations = self.structure.describe_incomplete_sum(), self.structure.describe_indecomposable_product()
        if any(violations):
            raise InputError("; ".join(filter(None, violations)))

    def cost(self, evidence: Evidence | None = None, joint: Iterable[Variable | str] = ()) -> Cost:
        """The cost of `marginals`, or of `joint` for those variables, without running it."""
        return self._get_plan(Query(self._get_indices(joint)), encode_evidence(self.structure, evidence)).cost

    def value(self, evidence: Evidence | None = None) -> float:
        """The sum over all assignments, each weighted by the evidence."""
        return float(self._run_query(Query(), evidence).root.to_floats()[0])

    def log_value(self, evidence: Evidence | None = None) -> float:
        return float(self._run_query(Query(), evidence).root.to_logs()[0])

    def joint(
        self, variables: Iterable[Variable | str], evidence: Evidence | None = None, normalize: bool = True
    ) -> np.ndarray:
        """Algorithm 1: the marginal of these variables together, with an axis for each."""
        output_axes = self._get_indices(variables)
        table = self._run_query(Query(output_axes), evidence).root
        shape = [self.structure.sizes[number] for number in output_axes]
        if not normalize:
            return table.to_floats().reshape(shape)
        if not table.mantissas.any():
            raise build_zero_evidence_error()
        weights = Scaled(table.mantissas, table.exponents - table.exponents[table.mantissas > 0].max()).to_floats()
        return (weights / weights.sum()).reshape(shape)

    def marginals(self, evidence: Evidence | None = None) -> VariableMarginals:
        """Algorithm 2: every variable's distribution given the evidence, from two passes."""
        run, structure = self._run_query(Query(), evidence, downward=True), self.structure
        program, states = run.plan.program, structure.state_starts[-1]
        selected = np.flatnonzero(program.sources < states)
        entries = Selection(program.inputs.table_indices[selected], program.inputs.entry_indices[selected])
        beliefs = run.messages.get_values(entries).times(run.messages.get_derivatives(entries)).divide(run.root)
        totals = np.bincount(program.sources[selected], beliefs.to_floats(), states).astype(np.float64)
        for number, state in run.observations.observed.items():
            totals[structure.state_starts[number] + state] = 1
        totals /= np.add.reduceat(totals, structure.state_starts[:-1]).repeat(structure.sizes) if states else 1
        return VariableMarginals(float(run.root.to_logs()[0]), to_named_marginals(structure, totals))

    def gradients(self, evidence: Evidence | None = None) -> dict[Node, np.ndarray]:
        """The derivatives of `log_value` with respect to each table's values and each sum's weights."""
        run, parameters = self._run_query(Query(), evidence, downward=True), self._parameters
        program = run.plan.program
        gradient = run.messages.get_derivatives(program.inputs).divide(run.root).to_floats()
        totals = np.bincount(program.sources, gradient, len(parameters.values))
        return {
            node: totals[start : start + numbers.size].reshape(numbers.shape)
            for node, start in parameters.starts.items()
            if (numbers := get_weights(node)) is not None
        }

    def messages(self, evidence: Evidence | None = None) -> dict[Node, Message]:
        """The messages of a valid SPN, at its sums, its indicators and its named or shared products."""
        self.check_valid()
        run = self._run_query(Query(), evidence, downward=True)
        tables = {node: table for (node, _), table in run.plan.tables.items()}
        entries = run.plan.program.layout.select(np.array(list(tables.values())))
        upward, downward = run.messages.get_values(entries), run.messages.get_derivatives(entries)
        columns = (upward, downward, upward.times(downward).divide(run.root))
        rows = zip(tables, *(column.to_floats().tolist() for column in columns), strict=True)
        return {node: Message(*values) for node, *values in rows}

    def sample(self, count: int, evidence: Evidence | None = None, seed: int = 0) -> list[dict[str, str]]:
        """Independent assignments of all the variables, drawn exactly given the evidence."""
        if count < 0 or seed < 0:
            raise InputError(f"`count` and `seed` cannot be negative, got count={count}, seed={seed}")
        return self._backtrack(self._run_query(Query(purpose="sample"), evidence), count, seed)

    def most_probable(self, evidence: Evidence | None = None) -> Explanation:
        """The best assignment, exactly. A sum that is not deterministic is tabulated over its whole scope."""
        try:
            run = self._run_query(Query(purpose="maximize"), evidence)
        except TooLarge as error:
            sums = self.structure.overlapping_sums
            if not sums:
                raise
            widest = max((node for node in self.nodes if node in sums), key=lambda node: len(self.scope(node)))
            cause = f"the sum {widest.format_formula()} is not deterministic, so it has to be tabulated"
            raise TooLarge(error.cost, error.limit, cause) from None
        return Explanation(float(run.root.to_logs()[0]), self._backtrack(run, 1, 0)[0])

    def _get_indices(self, variables: Iterable[Variable | str]) -> tuple[int, ...]:
        listed = [variables] if isinstance(variables, Variable | str) else variables
        numbers = tuple(map(self.structure.get_index, listed))
        if len(set(numbers)) < len(numbers):
            raise InputError(f"a joint marginal cannot have a variable twice, got {listed}")
        return numbers

    def _get_plan(self, query: Query, observations: Observations) -> Plan:
        """The evidence-independent plan if it is cheap, else an optimised one without the observed variables."""
        with suppress(InputError):
            plan = self._cached_plan(query, False)
            cheap = plan.cost.products <= PRODUCTS_PER_TABLE * len(plan.builder.axes)
            if cheap and plan.cost.memory <= self.max_memory:
                return plan
        return self._cached_plan(
            query._replace(observed=frozenset(observations.observed) - set(query.output_axes)), True
        )

    def _run_query(self, query: Query, evidence: Evidence | None, downward: bool = False) -> _Run:
        observations = encode_evidence(self.structure, evidence)
        plan = self._get_plan(query, observations)
        if plan.cost.memory > self.max_memory:
            raise TooLarge(plan.cost, self.max_memory)
        parameters = self._parameters.values.copy()
        parameters[: len(observations.weights)] = observations.weights
        messages = plan.program.run(parameters, observations.observed, downward, query.purpose == "maximize")
        root = messages.get_values(plan.program.roots)
        if (downward or query.purpose != "sum") and not root.mantissas.any():
            raise build_zero_evidence_error()
        return _Run(plan, observations, messages, root)

    def _backtrack(self, run: _Run, count: int, seed: int) -> list[dict[str, str]]:
        layer = run.plan.program.summing_layer
        indicators = np.full((layer.tables, 2), -1)
        indicators[list(run.plan.indicators)] = np.reshape(list(run.plan.indicators.values()), (-1, 2))
        states = backtrack(layer, run.messages, run.plan.root, indicators, count, seed)
        states[:, list(run.observations.observed)] = list(run.observations.observed.values())
        labels = np.array([state for variable in self.variables for state in variable.states], object)
        rows = labels[states + np.array(self.structure.state_starts[:-1], np.int64)].tolist()
        return [dict(zip(self.structure.indices, row, strict=True)) for row in rows]


class _Run(NamedTuple):
    plan: Plan
    observations: Observations
    messages: TableMessages
    root: Scaled
