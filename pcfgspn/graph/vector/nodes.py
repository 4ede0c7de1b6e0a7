"""Kernel steps on a single node, shared by all layers.

In scaled reals a node's true value is `values * 2 ** scale`, and its entries sum to between 1 and 2. Small entries can
underflow, so each node has an *error bound* for its entries, at the node's scale. The bound is zero while the error is
below rounding error for every nonzero label. A result whose bound is not negligible must be recomputed in log space.
"""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.closure import LinearEdges, LinearProgram
from pcfgspn.graph.native.bits import clear_bits, has_bit, set_bit
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import exp2, find_lowest_bit, get_exponent, pointer, to_entry
from pcfgspn.graph.native.jit import step
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Semiring, is_scaled, plus, times, to_real, zero
from pcfgspn.graph.vector.node_evidence import BLOCKED, PackedEvidence, get_evidence_row
from pcfgspn.graph.vector.solver import Solver, close_conditioned, close_conditioned_adjoint, get_stage_rows
from pcfgspn.graph.vector.wiring import ChildRanges


@bundle
class Nodes(NamedTuple):
    """The upward messages of a batch of B items on N nodes with L labels."""

    values: np.ndarray  # (B, N, L)
    nonzero_labels: np.ndarray  # (B, N, ceil(L / 64)) int64: a bit for each label that has a derivation
    scales: np.ndarray  # (B, N) int64
    error_bounds: np.ndarray  # (B, N) float64
    evidence_rows: np.ndarray  # (B, N) int32, or empty: `NodeEvidence.rows`
    underflow: float  # The largest absolute error of one product
    precision: float  # The tolerated relative error


@bundle
class NodeClosure(NamedTuple):
    """The data that maps a node's sums to its values, and its adjoints back, in one pass of one layer."""

    program: LinearProgram  # For plain nodes
    # For conditioned nodes. If it is None, kernels are compiled without their code.
    conditioning: tuple[PackedEvidence, Solver] | None
    edges: LinearEdges
    tally: np.ndarray  # Accumulates the edges' expected counts; empty if they were not requested
    all_labels: bool  # Whether the downward pass also computes adjoints of labels whose value is zero


@bundle
class LayerPass(NamedTuple):
    """Everything that a bilinear layer's kernels read and write in one pass, except their table."""

    nodes: Nodes
    child_ranges: ChildRanges
    closure: NodeClosure
    adjoints: np.ndarray  # (B, N, L): empty before the first downward pass
    tally: np.ndarray  # Accumulates the rules' expected counts; empty if they were not requested


@step
def is_blocked(nodes: Nodes, item: int, node: int) -> bool:
    return get_evidence_row(nodes.evidence_rows, item, node) == BLOCKED


@step
def clear_node(semiring: Semiring, nodes: Nodes, item: int, node: int) -> tuple[Any, Any]:
    """Zeroes a node, and returns pointers to its values and its bit set of nonzero labels."""
    values = pointer(nodes.values, item, node)
    nonzero = pointer(nodes.nonzero_labels, item, node)
    for label in range(nodes.values.shape[2]):
        values[label] = zero(semiring, values)
    clear_bits(nonzero, nodes.nonzero_labels.shape[2])
    pointer(nodes.scales, item)[node] = EMPTY_NODE_SCALE
    pointer(nodes.error_bounds, item)[node] = 0.0
    return values, nonzero


@step
def get_factor(semiring: Semiring, like: Any, exponent: int) -> Any:
    """The factor 2 ** exponent in scaled reals, and otherwise the semiring's one."""
    return to_entry(like, exp2(min(max(exponent, -1023), 1023)) if is_scaled(semiring) else semiring.one)


@step
def _run_program(semiring: Semiring, program: LinearProgram, values: Any, nonzero: Any) -> None:
    sources = pointer(program.sources)
    starts = pointer(program.starts)
    targets = pointer(program.targets)
    weights = pointer(program.weights)
    for index in range(len(program.sources)):
        source = sources[index]
        if has_bit(nonzero, source):
            value = values[source] = times(semiring, pointer(program.factors)[index], values[source])
            for edge in range(starts[index], starts[index + 1]):
                target = targets[edge]
                values[target] = plus(semiring, values[target], times(semiring, weights[edge], value))
                set_bit(nonzero, target)


@step
def _run_program_adjoint(
    semiring: Semiring, program: LinearProgram, adjoint: Any, nonzero: Any, all_labels: bool
) -> None:
    sources = pointer(program.sources)
    starts = pointer(program.starts)
    targets = pointer(program.targets)
    weights = pointer(program.weights)
    for index in range(len(program.sources) - 1, -1, -1):
        source = sources[index]
        if all_labels or has_bit(nonzero, source):
            total = adjoint[source]
            for edge in range(starts[index], starts[index + 1]):
                total = plus(semiring, total, times(semiring, weights[edge], adjoint[targets[edge]]))
            adjoint[source] = times(semiring, pointer(program.factors)[index], total)


@step
def _flag_overflow(nodes: Nodes, item: int, node: int, entries: Any, count: int) -> None:
    """Flags a node as overflowed. Its entries are zeroed, since infinity times a zero weight would give NaN."""
    pointer(nodes.error_bounds, item)[node] = np.inf
    for i in range(count):
        entries[i] = 0


@step
def _split_leading_run(bits: int) -> tuple[int, int]:
    """The length of a long run of low set bits, which is processed with SIMD, and the remaining bits."""
    if bits & 0xFFFF != 0xFFFF:
        return 0, bits
    return (64 if bits == -1 else find_lowest_bit(~bits)), bits & (bits + 1)


@step
def rescale(semiring: Semiring, nodes: Nodes, item: int, node: int, scale: int, error: float) -> Any:
    """Normalises a node whose values are at `scale`, each within `error`. Returns the factor applied."""
    values = pointer(nodes.values, item, node)
    nonzero = pointer(nodes.nonzero_labels, item, node)
    any_nonzero = 0
    is_exact = True
    total = 0.0
    for word in range(nodes.nonzero_labels.shape[2]):
        any_nonzero |= nonzero[word]
        run, bits = _split_leading_run(nonzero[word] if is_scaled(semiring) else 0)
        for label in range(64 * word, 64 * word + run):
            is_exact &= error <= values[label].real * nodes.precision
            total += values[label].real
        while bits:
            value = values[64 * word + find_lowest_bit(bits)].real
            bits &= bits - 1
            is_exact &= error <= value * nodes.precision
            total += value
    if not any_nonzero:
        return get_factor(semiring, values, 0)
    shift = max(get_exponent(total), get_exponent(nodes.underflow)) if is_scaled(semiring) else 0
    factor = get_factor(semiring, values, -shift)
    if is_scaled(semiring):
        for word in range(nodes.nonzero_labels.shape[2]):
            run, bits = _split_leading_run(nonzero[word])
            for label in range(64 * word, 64 * word + run):
                values[label] *= factor
            while bits:
                values[64 * word + find_lowest_bit(bits)] *= factor
                bits &= bits - 1
        if not total * nodes.underflow < 1:  # At or near overflow
            _flag_overflow(nodes, item, node, values, nodes.values.shape[2])
        elif not is_exact:
            pointer(nodes.error_bounds, item)[node] = error * factor.real
    pointer(nodes.scales, item)[node] = scale + shift
    return factor


@step
def _try_conditioned(
    semiring: Semiring, nodes: Nodes, item: int, node: int, conditioning: Any, scale: int, error: float
) -> bool:
    if conditioning is None:
        return False
    evidence, solver = conditioning
    if evidence.rows[item, node] < 0:
        return False
    values = pointer(nodes.values, item, node)
    nonzero = pointer(nodes.nonzero_labels, item, node)
    amplification = close_conditioned(semiring, evidence, solver, item, node, values, nonzero)
    factor = rescale(semiring, nodes, item, node, scale, error * amplification)
    stages = evidence.values[get_stage_rows(evidence, item, node)]
    if is_scaled(semiring) and len(stages) > 1:
        total = 0.0
        for i in range(stages.size):
            pointer(stages)[i] *= factor
            total += pointer(stages)[i].real
        if pointer(nodes.error_bounds, item)[node] == np.inf or not total * nodes.underflow < 1:
            _flag_overflow(nodes, item, node, pointer(stages), stages.size)
    return True


@step
def close_node(
    semiring: Semiring, nodes: Nodes, item: int, node: int, closure: NodeClosure, scale: int, error: float
) -> None:
    """Applies the closure to a node's sums, which are at `scale` and within `error`, and then rescales it."""
    error *= closure.program.amplification
    if not _try_conditioned(semiring, nodes, item, node, closure.conditioning, scale, error):
        values = pointer(nodes.values, item, node)
        _run_program(semiring, closure.program, values, pointer(nodes.nonzero_labels, item, node))
        rescale(semiring, nodes, item, node, scale, error)


@step
def _try_conditioned_adjoint(
    semiring: Semiring, item: int, node: int, conditioning: Any, entries: Any, closure: NodeClosure
) -> bool:
    if conditioning is None:
        return False
    evidence, solver = conditioning
    if evidence.rows[item, node] < 0:
        return False
    close_conditioned_adjoint(semiring, evidence, solver, item, node, entries, closure)
    return True


@step
def close_node_adjoint(
    semiring: Semiring, nodes: Nodes, item: int, node: int, closure: NodeClosure, adjoint: Any
) -> bool:
    """The adjoint of `close_node`, in place at the pointer `adjoint`.

    Returns whether the node has adjoints to propagate.
    """
    values = pointer(nodes.values, item, node)
    nonzero = pointer(nodes.nonzero_labels, item, node)
    if pointer(nodes.scales, item)[node] == EMPTY_NODE_SCALE:
        if not closure.all_labels:
            return False
        if is_blocked(nodes, item, node):
            for label in range(nodes.values.shape[2]):
                adjoint[label] = zero(semiring, adjoint)
            return False
    if _try_conditioned_adjoint(semiring, item, node, closure.conditioning, (values, adjoint), closure):
        return True
    _run_program_adjoint(semiring, closure.program, adjoint, nonzero, closure.all_labels)
    edges = closure.edges
    for edge in range(len(closure.tally)):
        source = edges.sources[edge]
        if has_bit(nonzero, source):
            produced = times(semiring, edges.weights[edge], values[source])
            closure.tally[edge] += to_real(semiring, times(semiring, produced, adjoint[edges.targets[edge]])).real
    return True
