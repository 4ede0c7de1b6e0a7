"""Recursive linear layers: y = x + U y, solved in place in any semiring.

The solution is a straight-line program. A step multiplies one entry by a constant and then adds
multiples of it to other entries. Acyclic edges give one step for each source, in topological order.
Each strongly connected component is factorised by Gaussian elimination (Lehmann 1977) into a
forward and a backward sweep. Run backwards, the same program is the adjoint.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from pcfgspn.errors import InputError
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.semirings import TINY, Semiring

# A cycle whose weight is within rounding error of 1 counts as divergent.
CRITICAL_MARGIN = 1e-12
SMALL_EDGE_COUNT = 20_000  # For smaller acyclic graphs, importing scipy costs more than it saves.
MAX_CYCLE_SIZE = 4000  # Elimination takes cubic time in the labels of a component.


class DivergenceError(ArithmeticError):
    """The sum over paths through `labels` is infinite."""

    def __init__(self, labels: Iterable[int]) -> None:
        self.labels = list(labels)
        super().__init__(self.labels)


class ProgramStep(NamedTuple):
    """`y[source] *= factor`, then `y[targets] += weights * y[source]`."""

    source: int
    factor: Any
    targets: np.ndarray
    weights: np.ndarray


@bundle
class LinearProgram(NamedTuple):
    """S steps, packed for kernels. Step s has the targets and weights `starts[s]` to `starts[s + 1]`."""

    sources: np.ndarray  # (S,) uint32
    factors: np.ndarray  # (S,)
    starts: np.ndarray  # (S + 1,) uint32
    targets: np.ndarray  # (T,) uint32
    weights: np.ndarray  # (T,)
    amplification: float  # Upper bound on the factor by which the program amplifies an error


@bundle
class LinearEdges(NamedTuple):
    """The edges of U, whose expected counts the downward pass accumulates."""

    targets: np.ndarray  # (E,) uint32
    sources: np.ndarray  # (E,) uint32
    weights: np.ndarray  # (E,)


@bundle
class Components(NamedTuple):
    """U as C strongly connected components in topological order, for elimination at run time."""

    starts: np.ndarray  # (C + 1,) int64: component c has the members `starts[c]` to `starts[c + 1]`
    members: np.ndarray  # (M,) uint32: labels
    block_starts: np.ndarray  # (C + 1,) int64: an acyclic component has no block
    blocks: np.ndarray  # The square matrices of the edges within components, by source and target
    exit_starts: np.ndarray  # (M + 1,) int64: each member's edges to later components
    exit_targets: np.ndarray  # uint32
    exit_weights: np.ndarray
    critical: float  # A cycle whose weight exceeds this entry diverges.


class _Cycle(NamedTuple):
    """The edges within a component, indexed [target, source], with its labels in elimination order."""

    labels: np.ndarray
    matrix: np.ndarray
    linked: np.ndarray  # Separate from the weights, which may underflow to zero


def _sort_topologically(size: int, targets: np.ndarray, sources: np.ndarray) -> list[int]:
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for key in np.unique(targets.astype(np.int64) * size + sources).tolist():
        later, earlier = divmod(key, size)
        sorter.add(later, *{earlier} - {later})
    return list(sorter.static_order())


def find_components(size: int, targets: np.ndarray, sources: np.ndarray) -> list[np.ndarray]:
    """The strongly connected components of the labels that have edges, in topological order."""
    component = np.arange(size)
    order = None
    if len(targets) < SMALL_EDGE_COUNT:
        with suppress(CycleError):
            order = _sort_topologically(size, targets, sources)
    if order is None:
        edges = coo_array((np.ones(len(targets), bool), (targets, sources)), (size, size))
        _, component = connected_components(edges, connection="strong")
        order = _sort_topologically(size, component[targets], component[sources])
    members = np.argsort(component, kind="stable")
    starts = np.searchsorted(component[members], np.arange(size + 1)).tolist()
    return [members[starts[c] : starts[c + 1]] for c in order]


def find_cycles(size: int, targets: np.ndarray, sources: np.ndarray) -> list[np.ndarray]:
    """The cyclic components, in topological order."""
    loops = set(targets[targets == sources].tolist())
    return [members for members in find_components(size, targets, sources) if len(members) > 1 or members[0] in loops]


@dataclass(frozen=True)
class Closure:
    """The edges of U over `size` labels: `y[targets[e]] += weights[e] * y[sources[e]]`. Edges may repeat."""

    semiring: Semiring
    size: int
    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    # Counting permits infinite sums. Otherwise they raise DivergenceError.
    may_diverge: bool = False

    @classmethod
    def of(cls, semiring: Semiring, matrix: np.ndarray) -> Closure:
        """From real weights U (L, L), indexed [target, source]."""
        targets, sources = np.nonzero(matrix)
        return cls(semiring, len(matrix), targets, sources, semiring.lift(matrix[targets, sources].astype(float)))

    @property
    def _critical(self) -> float:
        return np.inf if self.may_diverge else float(self.semiring.lift(np.float64(1 - CRITICAL_MARGIN)))

    def _iterate_components(self) -> Iterator[tuple[_Cycle | None, list[ProgramStep]]]:
        """For each component in topological order: its internal edges, if any, and each member's outgoing step."""
        one, order = self.semiring.one, np.argsort(self.sources, kind="stable")
        targets = self.targets[order]
        weights = self.weights[order]
        starts = np.searchsorted(self.sources[order], np.arange(self.size + 1)).tolist()
        loops = set(self.sources[self.sources == self.targets].tolist())
        for members in find_components(self.size, self.targets, self.sources):
            cycle = self._build_cycle(members) if len(members) > 1 or members[0] in loops else None
            exits = []
            for label in (cycle.labels if cycle else members).tolist():
                outgoing = slice(starts[label], starts[label + 1])
                exiting = ~np.isin(targets[outgoing], members) if cycle else slice(None)
                exits.append(ProgramStep(label, one, targets[outgoing][exiting], weights[outgoing][exiting]))
            yield cycle, exits

    def _build_cycle(self, members: np.ndarray) -> _Cycle:
        count = len(members)
        if count > MAX_CYCLE_SIZE:
            raise InputError(
                f"{count:,} symbols form one cycle of unary or left-recursive rules; the limit is {MAX_CYCLE_SIZE:,}"
            )
        is_internal = np.isin(self.targets, members) & np.isin(self.sources, members)
        rows = np.searchsorted(members, self.targets[is_internal])
        columns = np.searchsorted(members, self.sources[is_internal])
        # Eliminating labels of low degree first minimises fill-in (Markowitz 1957).
        order = np.argsort(np.bincount(rows, minlength=count) * np.bincount(columns, minlength=count), kind="stable")
        rank = np.argsort(order)
        indices = rank[rows] * count + rank[columns]
        matrix = self.semiring.sum_into(count * count, indices, self.weights[is_internal]).reshape(count, count)
        linked = np.zeros((count, count), bool)
        linked.flat[indices] = True
        return _Cycle(members[order], matrix, linked)

    @cached_property
    def steps(self) -> list[ProgramStep]:
        """The program that maps x to y."""
        steps: list[ProgramStep] = []
        for cycle, exits in self._iterate_components():
            if cycle:
                steps.extend(self._eliminate(cycle))
            steps.extend(step for step in exits if len(step.targets))
        return steps

    def _eliminate(self, cycle: _Cycle) -> Iterator[ProgramStep]:
        semiring = self.semiring
        labels, matrix, linked = cycle
        count = len(labels)
        stars = []
        for k in range(count):
            if matrix[k, k].real > self._critical:
                raise DivergenceError(np.sort(labels))
            stars.append(semiring.star(matrix[k, k]))
            below = k + 1 + np.flatnonzero(linked[k + 1 :, k])
            right_of = k + 1 + np.flatnonzero(linked[k, k + 1 :])
            is_full = len(below) == len(right_of) == count - k - 1  # Slices are much faster than index arrays.
            rest: Any = (slice(k + 1, None),) * 2 if is_full else np.ix_(below, right_of)
            column = semiring.times(matrix[below, k], stars[k])
            matrix[rest] = semiring.plus(matrix[rest], semiring.times(column[:, None], matrix[k, right_of]))
            linked[rest] = True
            yield ProgramStep(labels[k], semiring.one, labels[below], column)
        for k in reversed(range(count)):
            above = np.flatnonzero(linked[:k, k])
            yield ProgramStep(labels[k], stars[k], labels[above], matrix[above, k])

    def compile(self, dtype: Any) -> Linear:
        """This closure as a weight table. Raises DivergenceError if a cycle's sum is infinite."""
        return Linear(self, dtype)

    def _pack_program(self, steps: list[ProgramStep], dtype: Any) -> LinearProgram:
        return LinearProgram(
            sources=np.array([step.source for step in steps], np.uint32),
            factors=np.array([step.factor for step in steps], dtype),
            starts=np.cumsum([0, *(len(step.targets) for step in steps)]).astype(np.uint32),
            targets=np.concatenate([self.targets[:0], *(step.targets for step in steps)]).astype(np.uint32),
            weights=np.concatenate([self.weights[:0], *(step.weights for step in steps)]).astype(dtype),
            amplification=1.0,
        )

    def _compute_amplification(self) -> float:
        y = np.ones(self.size)
        for source, factor, targets, weights in self.steps:
            y[source] *= factor.real
            np.add.at(y, targets, weights.real * y[source])
        return float(y.max(initial=1.0))

    def _pack_components(self, dtype: Any) -> Components:
        blocks = []
        sizes = []
        exits = []
        for cycle, steps in self._iterate_components():
            if cycle and self.semiring.scaled:  # The solver treats a zero weight as a missing edge.
                cycle.matrix[cycle.linked & (cycle.matrix == 0)] = TINY
            blocks.append(cycle.matrix.T.ravel() if cycle else self.weights[:0])
            sizes.append(len(steps))
            exits += steps
        program = self._pack_program(exits, dtype)
        return Components(
            starts=np.cumsum([0, *sizes]),
            members=program.sources,
            block_starts=np.cumsum([0, *map(len, blocks)]),
            blocks=np.concatenate([self.weights[:0], *blocks]).astype(dtype),
            exit_starts=program.starts.astype(np.int64),
            exit_targets=program.targets,
            exit_weights=program.weights,
            critical=self._critical,
        )


class Linear:
    """A closure as a layer's weight table."""

    def __init__(self, closure: Closure, dtype: Any) -> None:
        self._closure = closure
        with np.errstate(over="ignore"):
            amplification = closure._compute_amplification() if closure.semiring.scaled else 1.0
            self.program = closure._pack_program(closure.steps, dtype)._replace(amplification=amplification)
            weights = closure.weights.astype(dtype)
        self.edges = LinearEdges(closure.targets.astype(np.uint32), closure.sources.astype(np.uint32), weights)
        self.tally_size = len(weights)

    @cached_property
    def components(self) -> Components:
        """Used instead of `program` at nodes with evidence, in double precision."""
        return self._closure._pack_components(np.result_type(self.edges.weights, np.float64))

    def counts(self, tally: np.ndarray) -> np.ndarray:
        """The expected count of each edge."""
        return tally
