"""Backtracking through a Contraction layer, for the best assignment or a sample."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.contraction.kernels import ZERO, Store, X, Y, Z
from pcfgspn.graph.contraction.layers import Contraction, TableMessages, TableOffsets
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.jit import kernel, step
from pcfgspn.graph.semirings import LN2, is_scaled

VISITS_PER_CALL = 1 << 22
NO_VARIABLE = -1
NO_SEED = -1


@bundle
class _ContractionState(NamedTuple):
    """The tables after the upward pass, and the steps that computed them."""

    layout: TableOffsets
    store: Store
    steps: np.ndarray
    first_steps: np.ndarray  # (T,): the first of a table's steps, or the number of steps if it has none
    indicators: np.ndarray  # (T, 2): see `backtrack`
    root: int


def backtrack(
    layer: Contraction, messages: TableMessages, root: int, indicators: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """(count, variables) states: the best in the max semiring, otherwise samples. Unvisited variables are 0.

    Each step of the layer sums out at most one variable. Visiting table t assigns the state `indicators[t, 1]` to the
    variable `indicators[t, 0]`, unless that is -1.
    """
    first_steps = np.full(layer.tables, len(layer.steps))
    np.minimum.at(first_steps, layer.steps[:, Z], np.arange(len(layer.steps)))
    tables = _ContractionState(messages.layout, messages.store, layer.steps, first_steps, indicators, root)
    states = np.zeros((count, len(messages.layout.sizes)), np.int64)
    chunk = max(1, VISITS_PER_CALL // layer.tables)
    starts = range(0, count, chunk)
    for start, chunk_seed in zip(starts, np.random.SeedSequence(seed).generate_state(len(starts)), strict=True):
        kernel_seed = NO_SEED if messages.semiring.idempotent else int(chunk_seed)
        stack = np.empty(layer.tables, np.int64)
        last_visits = np.full(layer.tables, -1)
        _backtrack(messages.semiring, tables, kernel_seed, states[start : start + chunk], stack, last_visits)
    return states


@step
def _get_log_entry(semiring: Any, layout: TableOffsets, store: Store, table: int, states: Any) -> float:
    if store.states[table] == ZERO:
        return -np.inf
    index = 0
    for axis in range(layout.axis_starts[table], layout.axis_starts[table + 1]):
        index = index * layout.sizes[layout.axes[axis]] + states[layout.axes[axis]]
    entry = store.entries[layout.starts[table] + index]
    return np.log(entry) + store.scales[table] * LN2 if is_scaled(semiring) else entry


@step
def _find_summed_variable(layout: TableOffsets, step_tables: Any) -> int:
    """The variable that a step's operands have and its result lacks, or NO_VARIABLE."""
    for role in range(X, Y + 1):
        for axis in range(layout.axis_starts[step_tables[role]], layout.axis_starts[step_tables[role] + 1]):
            in_result = False
            for other in range(layout.axis_starts[step_tables[Z]], layout.axis_starts[step_tables[Z] + 1]):
                in_result |= layout.axes[other] == layout.axes[axis]
            if not in_result:
                return layout.axes[axis]
    return NO_VARIABLE


@step
def _select_step(semiring: Any, tables: _ContractionState, table: int, noisy: bool, states: Any) -> int:
    """Selects a step of `table`, and a state of its summed variable: the argmax or, with Gumbel noise, a sample."""
    steps = tables.steps
    best_score = -np.inf
    best_step = tables.first_steps[table]
    best_variable = NO_VARIABLE
    best_state = 0
    for index in range(tables.first_steps[table], len(steps)):
        if steps[index, Z] != table:
            break
        variable = _find_summed_variable(tables.layout, steps[index])
        for state in range(1 if variable == NO_VARIABLE else tables.layout.sizes[variable]):
            if variable != NO_VARIABLE:
                states[variable] = state
            score = 0.0
            for role in range(X, Y + 1):
                score += _get_log_entry(semiring, tables.layout, tables.store, steps[index, role], states)
            if noisy and score > -np.inf:
                score += np.random.gumbel(0.0, 1.0)  # noqa: NPY002
            if score > best_score:
                best_score = score
                best_step = index
                best_variable = variable
                best_state = state
    if best_variable != NO_VARIABLE:
        states[best_variable] = best_state
    return best_step


@kernel
def _backtrack(
    semiring: Any, tables: _ContractionState, seed: int, assignments: Any, stack: Any, last_visits: Any
) -> None:
    if seed != NO_SEED:
        np.random.seed(seed)  # noqa: NPY002 (numba's thread-local generator)
    for sample in range(len(assignments)):
        states = assignments[sample]
        stack[0] = tables.root
        height = 1
        while height:
            height -= 1
            table = stack[height]
            variable, state = tables.indicators[table, 0], tables.indicators[table, 1]
            if variable != NO_VARIABLE:
                states[variable] = state
            if tables.first_steps[table] == len(tables.steps):
                continue
            chosen = _select_step(semiring, tables, table, seed != NO_SEED, states)
            for role in range(X, Y + 1):
                child = tables.steps[chosen, role]
                if last_visits[child] != sample:  # A table that is visited twice has no unassigned variable.
                    last_visits[child] = sample
                    stack[height] = child
                    height += 1
