"""Evidence at single nodes, which weights, forbids or requires groups of labels.

A plain node maps its sums x to y = x + U y, where U is the closure. A *conditioned* node, one with evidence, has y = G
(x + U y), so a label's weight applies each time that a chain of U's edges produces it.

A node with k required groups has 2 ** k stages. A stage is a bit mask of the requirements that are still `pending`
on the way down the chain, and sums the chains that satisfy them all. The last stage is the node's value.
"""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.jit import step
from pcfgspn.graph.semirings import Semiring

PLAIN = -1
BLOCKED = -2
"""A blocked node's vector is zero."""
MAX_REQUIRED_GROUPS = 6


class NodeEvidence(NamedTuple):
    """The evidence of B items on N nodes. The L labels are partitioned into G groups, and nodes share R rows."""

    rows: np.ndarray  # (B, N) int32: PLAIN, BLOCKED, or a row of the next two arrays
    log_weights: np.ndarray  # (R, G) float64: minus infinity forbids a group
    required: np.ndarray  # (R, K) int32: the groups that the node's chain must contain, padded with -1
    groups: np.ndarray  # (L,) int32: each label's group


@bundle
class PackedEvidence(NamedTuple):
    """Evidence packed for kernels, with storage for S stages."""

    rows: np.ndarray  # (B, N) int32, or empty if there is no evidence
    groups: np.ndarray  # (L,) int32
    log_weights: np.ndarray  # (R, G)
    weights: np.ndarray  # (R, G): the same as entries of the semiring
    max_weights: np.ndarray  # (R,): in scaled reals, a row's largest weight; infinite if any is out of range
    required: np.ndarray  # (R, K) int32: distinct groups, then -1
    stage_counts: np.ndarray  # (R,) int64
    # Each node's first stage. Nodes with one stage store it in their messages, and share row 0 as scratch space.
    first_stages: np.ndarray  # (B, N) int64
    values: np.ndarray  # (S, L) in double precision, at their node's scale
    adjoints: np.ndarray  # (S, L): the adjoints of `values`


NO_EVIDENCE = PackedEvidence(
    rows=np.empty((0, 0), np.int32),
    groups=np.empty(0, np.int32),
    log_weights=np.empty((0, 0)),
    weights=np.empty((0, 0)),
    max_weights=np.empty(0),
    required=np.empty((0, 0), np.int32),
    stage_counts=np.empty(0, np.int64),
    first_stages=np.empty((0, 0), np.int64),
    values=np.empty((0, 0)),
    adjoints=np.empty((0, 0)),
)


def pack_evidence(
    evidence: NodeEvidence, shape: tuple[int, int, int], semiring: Semiring, dtype: np.dtype, log_range: float
) -> PackedEvidence:
    """For values of `shape` (B, N, L) and `dtype`. Scaled reals support log weights up to +-`log_range`."""
    _validate_evidence(evidence, shape)
    rows = np.ascontiguousarray(evidence.rows, np.int32)
    log_weights = np.ascontiguousarray(evidence.log_weights, np.float64)
    weights, max_weights = _convert_weights(semiring, log_weights, log_range)
    required = _deduplicate_rows(np.asarray(evidence.required, np.int32))
    stage_counts = 1 << (required >= 0).sum(axis=1, dtype=np.int64)

    first_stages = np.zeros(rows.shape, np.int64)
    stage_count = 1
    if required.size:
        has_evidence = rows >= 0
        stored_counts = np.where(stage_counts > 1, stage_counts, 0)[rows[has_evidence]]
        first_stages[has_evidence] = np.where(stored_counts, 1 + stored_counts.cumsum() - stored_counts, 0)
        stage_count += stored_counts.sum()
    values = np.full((stage_count, shape[2]), semiring.zero, np.result_type(dtype, np.float64))
    groups = np.ascontiguousarray(evidence.groups, np.int32)
    return PackedEvidence(
        rows, groups, log_weights, weights, max_weights, required, stage_counts, first_stages, values, values.copy()
    )


def _validate_evidence(evidence: NodeEvidence, shape: tuple[int, int, int]) -> None:
    """Kernels do not check their indices."""
    rows, log_weights, required, groups = evidence
    row_count, group_count = log_weights.shape
    if rows.shape != shape[:2] or groups.shape != shape[2:] or len(required) != row_count:
        raise ValueError(f"`evidence` with rows {rows.shape} and groups {groups.shape} does not fit {shape}")
    if rows.max(initial=PLAIN) >= row_count or rows.min(initial=PLAIN) < BLOCKED:
        raise ValueError(f"`rows` must be in [{BLOCKED}, {row_count}), got {rows.min()}..{rows.max()}")
    if row_count and (groups.min(initial=0) < 0 or groups.max(initial=-1) >= group_count):
        raise ValueError(f"`groups` must be in [0, {group_count}), got {groups.min()}..{groups.max()}")
    if required.shape[1] > MAX_REQUIRED_GROUPS:
        raise ValueError(f"`required` can have at most {MAX_REQUIRED_GROUPS} columns, got {required.shape[1]}")


def _convert_weights(semiring: Semiring, log_weights: np.ndarray, log_range: float) -> tuple[np.ndarray, np.ndarray]:
    """The weights as semiring entries, and each row's largest weight."""
    weights = semiring.from_logs(log_weights)
    if not semiring.scaled:
        return weights, np.ones(len(weights))
    max_weights = weights.max(axis=1, initial=0)
    allowed = log_weights > -np.inf
    out_of_range = (allowed & (np.abs(log_weights) > log_range)).any(axis=1)
    # Such a row must still determine the nonzero labels, and must not cause a spurious divergence.
    weights[out_of_range] = allowed[out_of_range]
    max_weights[out_of_range] = np.inf
    return weights, max_weights


def _deduplicate_rows(required: np.ndarray) -> np.ndarray:
    """Each row's groups once, with the padding last."""
    if required.shape[1] < 2:
        return np.ascontiguousarray(required)
    descending = -np.sort(-required, axis=1)
    descending[:, 1:][descending[:, 1:] == descending[:, :-1]] = -1
    return np.ascontiguousarray(-np.sort(-descending, axis=1))


@step
def get_evidence_row(rows: np.ndarray, item: int, node: int) -> int:
    """A node's row of evidence, or PLAIN or BLOCKED."""
    return rows[item, node] if rows.size else PLAIN


@step
def get_requirement_bit(evidence: PackedEvidence, row: int, label: int) -> int:
    """The bit of the requirement in `row` that `label` satisfies, or 0."""
    satisfied = 0
    for bit in range(evidence.required.shape[1]):
        if evidence.required[row, bit] == evidence.groups[label]:
            satisfied = 1 << bit
    return satisfied
