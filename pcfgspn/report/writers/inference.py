"""The answers of `pcfgspn infer`, each as a table and as a JSON object."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

from pcfgspn.errors import logger
from pcfgspn.expression import ExpressionGraph, TooLarge
from pcfgspn.expression.evidence import Evidence
from pcfgspn.expression.loopy import belief_propagation
from pcfgspn.files import PathLike
from pcfgspn.report.tables import write_object, write_table


class NetworkAnswer(NamedTuple):
    fields: dict[str, Any]
    columns: Sequence[str]
    rows: Iterable[Iterable[Any]]
    summary: str = ""  # The fields that are not in the table

    def write(self, path: PathLike | None, output_format: str) -> None:
        """`output_format` is a table's format, but JSON is one object."""
        if output_format in ("json", "jsonl"):
            write_object(path, self.fields)
            return
        write_table(path, output_format, self.columns, [map(tuple, self.rows)])
        if self.summary:
            logger.info(self.summary)


class NetworkInference:
    """Answers about `variables`, or about all of them if none is named."""

    def __init__(self, graph: ExpressionGraph, evidence: Evidence, variables: Sequence[str]) -> None:
        self.graph, self.evidence = graph, evidence
        self.selected_variables = [
            graph.variables[graph.structure.get_index(name)] for name in dict.fromkeys(variables)
        ]
        self.names = [variable.name for variable in self.selected_variables or graph.variables]

    def compute_marginals(self) -> NetworkAnswer:
        try:
            return self._build_marginals_answer(self.graph.marginals(self.evidence)._asdict())
        except TooLarge as error:
            raise TooLarge(error.cost, error.limit, '`method="loopy"` gives approximate marginals') from None

    def compute_beliefs(self, damping: float, iterations: int, tolerance: float) -> NetworkAnswer:
        beliefs = belief_propagation(self.graph, self.evidence, damping, iterations, tolerance)
        rounds = f"{beliefs.iterations} iteration{'s' * (beliefs.iterations > 1)}"
        if beliefs.converged:
            logger.info(f"Belief propagation converged in {rounds}. It is exact only on trees.")
        else:
            detail = f"(last change {beliefs.residual:.2g}); try more `iterations` or more `damping`"
            logger.warning(f"Belief propagation did not converge in {rounds} {detail}.")
        return self._build_marginals_answer(beliefs._asdict())

    def _build_marginals_answer(self, fields: dict[str, Any]) -> NetworkAnswer:
        marginals = fields["marginals"] = self._select_variables(fields["marginals"])
        rows = ((name, *entry) for name, marginal in marginals.items() for entry in marginal.items())
        return NetworkAnswer(
            fields, ("variable", "state", "probability"), rows, f"log_evidence: {fields['log_evidence']}"
        )

    def find_most_probable(self) -> NetworkAnswer:
        log_prob, assignment = self.graph.most_probable(self.evidence)
        assignment = self._select_variables(assignment)
        fields = {"log_evidence": self.graph.log_value(self.evidence), "log_prob": log_prob}
        summary = "\n".join(f"{name}: {value}" for name, value in fields.items())
        return NetworkAnswer({**fields, "assignment": assignment}, ("variable", "state"), assignment.items(), summary)

    def compute_joint(self) -> NetworkAnswer:
        table = self.graph.joint(self.selected_variables, self.evidence)
        states = {variable.name: variable.states for variable in self.selected_variables}
        entries = zip(product(*states.values()), table.ravel().tolist(), strict=True)
        rows = ((*assignment, probability) for assignment, probability in entries)
        return NetworkAnswer({"variables": states, "joint": table.tolist()}, (*self.names, "probability"), rows)

    def draw_samples(self, count: int, seed: int) -> NetworkAnswer:
        samples = self.graph.sample(count, self.evidence, seed)
        samples = list(map(self._select_variables, samples)) if self.selected_variables else samples
        return NetworkAnswer({"samples": samples}, self.names, (sample.values() for sample in samples))

    def estimate_cost(self) -> NetworkAnswer:
        cost = self.graph.cost(self.evidence, self.selected_variables)
        return NetworkAnswer(cost._asdict(), cost._fields, [cost])

    def _select_variables(self, by_name: dict[str, Any]) -> dict[str, Any]:
        return {name: by_name[name] for name in self.names}
