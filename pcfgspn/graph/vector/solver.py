"""The closure of a conditioned node (see `node_evidence.py`), and its adjoint.

Each stage solves y = c + D U y, where the diagonal D holds the evidence weights. At a label that satisfies one of the
stage's requirements, D is zero and c is the label's value in the stage without that requirement.

D differs between nodes, so no program can be precompiled. The solver visits U's strongly connected components in
topological order, and factorises the cyclic ones on demand (Lehmann 1977), in double precision. A product of nonzero
entries is never rounded to zero, so a label has a derivation exactly if its entry is nonzero.
"""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.closure import Components, LinearEdges
from pcfgspn.graph.native.bits import has_bit, set_bit
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import advance, pointer, to_entry
from pcfgspn.graph.native.jit import routine, step
from pcfgspn.graph.semirings import TINY, Semiring, is_scaled, plus, star, times, to_real
from pcfgspn.graph.vector.node_evidence import PackedEvidence, get_requirement_bit

NO_COMPONENT = -1
NEGLIGIBLE = 2.0**22 * TINY
"""An entry below this is treated as an underflow."""


@bundle
class Solver(NamedTuple):
    """One closure's components, and scratch space for solving them."""

    components: Components
    diagonal: np.ndarray  # (L,): D, for the current stage
    factors: np.ndarray  # Like `components.blocks`: the last factorisation of each cyclic component
    factored_diagonal: np.ndarray  # (M,): the members' entries of D in that factorisation
    scratch: np.ndarray  # (largest stage count, L)
    diverged: np.ndarray  # (1,) int64: a component whose sum is infinite, or NO_COMPONENT


def allocate_solver(components: Components, evidence: PackedEvidence) -> Solver:
    size = len(evidence.groups)
    return Solver(
        components,
        diagonal=np.empty(size),
        factors=np.empty_like(components.blocks),
        factored_diagonal=np.full(len(components.members), np.nan),
        scratch=np.empty((evidence.stage_counts.max(), size), evidence.values.dtype),
        diverged=np.full(1, NO_COMPONENT),
    )


@step
def is_zero(semiring: Semiring, entry: Any) -> bool:
    return entry.real == semiring.zero


@step
def _multiply(semiring: Semiring, a: Any, b: Any) -> Any:
    """a times b, for nonzero entries."""
    product = times(semiring, a, b)
    return TINY if is_scaled(semiring) and product.real == 0 else product


@routine
def fill_diagonal(semiring: Semiring, evidence: PackedEvidence, row: int, pending: int, diagonal: np.ndarray) -> None:
    """Writes D for one stage."""
    group_weights = pointer(evidence.weights, row)
    for label in range(len(diagonal)):
        diagonal[label] = (
            semiring.zero
            if pending and get_requirement_bit(evidence, row, label) & pending
            else group_weights[evidence.groups[label]]
        )


@routine
def _factorise(semiring: Semiring, solver: Solver, component: int) -> Any:
    """The LU factors of a cyclic component of D U, by source and target, with the pivots' stars on the diagonal."""
    components = solver.components
    first = components.starts[component]
    size = components.starts[component + 1] - first
    members = advance(pointer(components.members), first)
    factors = advance(pointer(solver.factors), components.block_starts[component])
    diagonal = advance(pointer(solver.factored_diagonal), first)

    unchanged = True
    for i in range(size):
        unchanged &= diagonal[i] == solver.diagonal[members[i]]
        diagonal[i] = solver.diagonal[members[i]]
    if unchanged:
        return factors

    block = advance(pointer(components.blocks), components.block_starts[component])
    for source in range(size):
        for target in range(size):
            index = source * size + target
            linked = not (is_zero(semiring, block[index]) or is_zero(semiring, diagonal[target]))
            factors[index] = _multiply(semiring, diagonal[target], block[index]) if linked else semiring.zero
    for k in range(size):
        column = advance(factors, k * size)
        overflowed = is_scaled(semiring) and not column[k].real < np.inf
        if column[k].real > components.critical and not overflowed:
            solver.diverged[0] = component
            column[k] = semiring.zero
        column[k] = to_entry(column, np.nan) if overflowed else star(semiring, column[k])
        for target in range(k + 1, size):
            if not is_zero(semiring, column[target]):
                column[target] = _multiply(semiring, column[target], column[k])
        for source in range(k + 1, size):
            later = advance(factors, source * size)
            if not is_zero(semiring, later[k]):
                for target in range(k + 1, size):
                    if not is_zero(semiring, column[target]):
                        later[target] = plus(semiring, later[target], _multiply(semiring, column[target], later[k]))
    return factors


@step
def _has_nonzero(semiring: Semiring, y: Any, members: Any, size: int) -> bool:
    has_nonzero = False
    for i in range(size):
        has_nonzero |= not is_zero(semiring, y[members[i]])
    return has_nonzero


@step
def _scatter_column(semiring: Semiring, y: Any, members: Any, column: Any, begin: int, end: int, value: Any) -> None:
    """Adds `value` times a part of a column of factors to y."""
    for i in range(begin, end):
        if not is_zero(semiring, column[i]):
            y[members[i]] = plus(semiring, y[members[i]], _multiply(semiring, column[i], value))


@step
def _dot_column(semiring: Semiring, z: Any, members: Any, column: Any, begin: int, end: int, total: Any) -> Any:
    """The adjoint of `_scatter_column`: `total` plus a part of a column of factors times z."""
    for i in range(begin, end):
        if not is_zero(semiring, column[i]):
            total = plus(semiring, total, times(semiring, column[i], z[members[i]]))
    return total


@routine
def solve(semiring: Semiring, solver: Solver, y: Any) -> None:
    """Overwrites c with the solution of y = c + D U y."""
    components = solver.components
    diagonal = pointer(solver.diagonal)
    for component in range(len(components.starts) - 1):
        first = components.starts[component]
        size = components.starts[component + 1] - first
        members = advance(pointer(components.members), first)
        if not _has_nonzero(semiring, y, members, size):
            continue
        if components.block_starts[component + 1] > components.block_starts[component]:
            factors = _factorise(semiring, solver, component)
            for k in range(size):
                if not is_zero(semiring, y[members[k]]):
                    _scatter_column(semiring, y, members, advance(factors, k * size), k + 1, size, y[members[k]])
            for k in range(size - 1, -1, -1):
                if not is_zero(semiring, y[members[k]]):
                    y[members[k]] = times(semiring, factors[k * size + k], y[members[k]])
                    _scatter_column(semiring, y, members, advance(factors, k * size), 0, k, y[members[k]])
        for k in range(size):
            value = y[members[k]]
            if is_zero(semiring, value):
                continue
            for edge in range(components.exit_starts[first + k], components.exit_starts[first + k + 1]):
                target = components.exit_targets[edge]
                if not is_zero(semiring, diagonal[target]):
                    weight = times(semiring, diagonal[target], components.exit_weights[edge])
                    y[target] = plus(semiring, y[target], _multiply(semiring, weight, value))


@routine
def _solve_transposed(semiring: Semiring, solver: Solver, y: Any, z: Any, all_labels: bool) -> None:
    """Overwrites c with the solution of z = c + (D U)' z, where y is nonzero or, with `all_labels`, everywhere."""
    components = solver.components
    diagonal = pointer(solver.diagonal)
    for component in range(len(components.starts) - 2, -1, -1):
        first = components.starts[component]
        size = components.starts[component + 1] - first
        members = advance(pointer(components.members), first)
        if not (all_labels or _has_nonzero(semiring, y, members, size)):
            continue
        for k in range(size):
            for edge in range(components.exit_starts[first + k], components.exit_starts[first + k + 1]):
                target = components.exit_targets[edge]
                if not is_zero(semiring, diagonal[target]):
                    weight = times(semiring, diagonal[target], components.exit_weights[edge])
                    z[members[k]] = plus(semiring, z[members[k]], times(semiring, weight, z[target]))
        if components.block_starts[component + 1] > components.block_starts[component]:
            factors = _factorise(semiring, solver, component)
            for k in range(size):
                total = _dot_column(semiring, z, members, advance(factors, k * size), 0, k, z[members[k]])
                z[members[k]] = times(semiring, factors[k * size + k], total)
            for k in range(size - 1, -1, -1):
                z[members[k]] = _dot_column(
                    semiring, z, members, advance(factors, k * size), k + 1, size, z[members[k]]
                )


@step
def get_stage_rows(evidence: PackedEvidence, item: int, node: int) -> slice:
    """A conditioned node's rows of `evidence.values` and `evidence.adjoints`."""
    first = evidence.first_stages[item, node]
    return slice(first, first + evidence.stage_counts[evidence.rows[item, node]])


@step
def restore_stage(stages: np.ndarray, values: Any) -> None:
    """A closed node with one stage stores it only in `values`. Copies it back to `stages`."""
    if len(stages) == 1:
        for label in range(stages.shape[1]):
            stages[0, label] = values[label]


@step
def _compute_amplification(semiring: Semiring, solver: Solver, y: Any) -> float:
    """The largest error in the first stage y that an error of 1 at each nonzero label can cause."""
    errors = pointer(solver.scratch)
    for label in range(len(solver.diagonal)):
        errors[label] = 0.0 if is_zero(semiring, y[label]) else max(solver.diagonal[label], 1.0)
    solve(semiring, solver, errors)
    amplification = 1.0
    for label in range(len(solver.diagonal)):
        amplification = max(amplification, errors[label].real)
    return amplification


@routine
def close_conditioned(
    semiring: Semiring, evidence: PackedEvidence, solver: Solver, item: int, node: int, x: Any, nonzero: Any
) -> float:
    """Maps a conditioned node's sums x, and their `nonzero` bits, to its values, in place.

    Returns the factor by which weights above 1 amplify the node's error bound.
    """
    row = evidence.rows[item, node]
    stages = evidence.values[get_stage_rows(evidence, item, node)]
    size = stages.shape[1]
    amplification = 1.0
    for pending in range(len(stages)):
        fill_diagonal(semiring, evidence, row, pending, solver.diagonal)
        y = pointer(stages, pending)
        for label in range(size):
            y[label] = semiring.zero
            if pending:
                satisfied = get_requirement_bit(evidence, row, label) & pending
                if satisfied:
                    y[label] = stages[pending ^ satisfied, label]
            elif has_bit(nonzero, label) and not is_zero(semiring, solver.diagonal[label]):
                y[label] = _multiply(semiring, solver.diagonal[label], x[label])
        solve(semiring, solver, y)
        if is_scaled(semiring) and pending == 0 and evidence.max_weights[row] > 1:
            amplification = max(evidence.max_weights[row], _compute_amplification(semiring, solver, y))

    for word in range((size + 63) // 64):
        nonzero[word] = 0
    for label in range(size):
        if not is_zero(semiring, stages[-1, label]):
            set_bit(nonzero, label)
    if is_scaled(semiring):
        entries = pointer(stages)
        for i in range(stages.size):
            if entries[i].real < NEGLIGIBLE * amplification:
                entries[i] = 0.0
    for label in range(size):
        x[label] = stages[-1, label]
    # Squared, since the downward pass needs the sums to be in range at the node's new scale too.
    return amplification * amplification


@step
def count_edge(semiring: Semiring, edges: LinearEdges, edge: int, weight: float, y: Any, z: Any) -> float:
    """The expected count of an edge whose target has the evidence `weight`, for values y and adjoints z."""
    below = y[edges.sources[edge]]
    if is_zero(semiring, below) or is_zero(semiring, weight):
        return 0.0
    produced = times(semiring, weight, times(semiring, edges.weights[edge], below))
    return to_real(semiring, times(semiring, produced, z[edges.targets[edge]])).real


@routine
def close_conditioned_adjoint(
    semiring: Semiring, evidence: PackedEvidence, solver: Solver, item: int, node: int, entries: Any, closure: Any
) -> None:
    """The adjoint of `close_conditioned`, in place.

    `entries` are pointers to the values and the adjoints. `closure` is a `nodes.NodeClosure`.
    """
    values, adjoint = entries
    row = evidence.rows[item, node]
    stages = evidence.values[get_stage_rows(evidence, item, node)]
    restore_stage(stages, values)
    stage_grads = evidence.adjoints[get_stage_rows(evidence, item, node)]
    size = stages.shape[1]
    for pending in range(len(stages)):
        for label in range(size):
            stage_grads[pending, label] = semiring.zero
    for label in range(size):
        stage_grads[-1, label] = adjoint[label]

    for pending in range(len(stages) - 1, -1, -1):
        fill_diagonal(semiring, evidence, row, pending, solver.diagonal)
        y = pointer(stages, pending)
        z = pointer(stage_grads, pending)
        _solve_transposed(semiring, solver, y, z, closure.all_labels)
        for edge in range(len(closure.tally)):
            weight = solver.diagonal[closure.edges.targets[edge]]
            closure.tally[edge] += count_edge(semiring, closure.edges, edge, weight, y, z)
        for label in range(size if pending else 0):
            satisfied = get_requirement_bit(evidence, row, label) & pending
            if satisfied:
                stage_grads[pending ^ satisfied, label] = plus(
                    semiring, stage_grads[pending ^ satisfied, label], z[label]
                )

    for label in range(size):
        adjoint[label] = semiring.zero
        if not is_zero(semiring, solver.diagonal[label]) and (
            closure.all_labels or not is_zero(semiring, stages[0, label])
        ):
            adjoint[label] = times(semiring, solver.diagonal[label], stage_grads[0, label])
