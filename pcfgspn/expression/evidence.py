"""Evidence on the variables, as a weight for each of their states."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.expression.nodes import State, validate_weights
from pcfgspn.expression.structure import Structure

Evidence = Mapping[Any, State | Sequence[float] | np.ndarray | Mapping[Any, float]]
"""Maps a variable or its name to a state (hard evidence), or to a likelihood for each state (soft).

Likelihoods are a list, or a dictionary in which omitted states are 0.
"""


class Observations(NamedTuple):
    weights: np.ndarray  # For each state of each variable.
    observed: dict[int, int]  # The hard evidence: variable index to state index


class VariableMarginals(NamedTuple):
    """`log_evidence` is the log of the graph's sum over all assignments, each weighted by the evidence."""

    log_evidence: float
    marginals: dict[str, dict[str, float]]


def build_zero_evidence_error() -> InputError:
    return InputError("the evidence has probability zero, so nothing can be conditioned on it")


def encode_evidence(structure: Structure, evidence: Evidence | None) -> Observations:
    starts = structure.state_starts
    weights, observed, seen = np.ones(starts[-1]), {}, set()
    for key, observation in (evidence or {}).items():
        index = structure.get_index(key)
        variable = structure.variables[index]
        if index in seen:
            raise InputError(f"the evidence has variable {variable.name!r} twice")
        seen.add(index)
        if isinstance(observation, (str, Integral)):
            observed[index] = state = variable.index(observation)
            weights[starts[index] : starts[index + 1]] = 0.0
            weights[starts[index] + state] = 1.0
            continue
        if isinstance(observation, Mapping):
            given = {variable.index(state): weight for state, weight in observation.items()}
            observation = [given.get(state, 0) for state in range(len(variable))]
        description = f"the soft evidence on {variable.name!r}"
        weights[starts[index] : starts[index + 1]] = validate_weights(observation, (len(variable),), description)
    return Observations(weights, observed)


def to_named_marginals(structure: Structure, probabilities: np.ndarray) -> dict[str, dict[str, float]]:
    """Converts a vector over all variables' states to {variable: {state: probability}}."""
    numbers = iter(probabilities.tolist())
    # `zip` stops after a variable's last state, so the iterator continues with the next variable.
    return {variable.name: dict(zip(variable.states, numbers, strict=False)) for variable in structure.variables}
