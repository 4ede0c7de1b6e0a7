"""The Contraction layer: sums and products of tables over numbered variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.graph.contraction import kernels
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.semirings import LN2, LOG, Semiring


@bundle
class TableOffsets(NamedTuple):
    """The offsets of 2T tables, in C order. Table T + t holds the adjoints of table t."""

    starts: np.ndarray  # (2T + 1,) each table's first entry
    axis_starts: np.ndarray  # (2T + 1,) each table's first index in `axes`
    axes: np.ndarray  # the variable of each axis
    sizes: np.ndarray  # each variable's number of states

    @classmethod
    def from_shapes(cls, counts: np.ndarray, ranks: np.ndarray, axes: np.ndarray, sizes: np.ndarray) -> TableOffsets:
        """For T tables with `counts` entries and `ranks` axes each."""
        starts = np.concatenate(([0], counts, counts)).cumsum()
        axis_starts = np.concatenate(([0], ranks, ranks)).cumsum()
        return cls(starts, axis_starts, np.concatenate((axes, axes)), sizes)

    @property
    def tables(self) -> int:
        return len(self.starts) // 2

    def select(self, tables: np.ndarray) -> Selection:
        counts = self.starts[tables + 1] - self.starts[tables]
        return Selection(tables.repeat(counts), concatenate_ranges(self.starts[tables], counts))


class Selection(NamedTuple):
    """All entries of some tables, concatenated."""

    table_indices: np.ndarray
    entry_indices: np.ndarray


class Scaled(NamedTuple):
    """The numbers `mantissas * 2 ** exponents`, which may lie far outside a float's range."""

    mantissas: np.ndarray
    exponents: np.ndarray

    def times(self, other: Scaled) -> Scaled:
        return Scaled(self.mantissas * other.mantissas, self.exponents + other.exponents)

    def divide(self, other: Scaled) -> Scaled:
        return Scaled(self.mantissas / other.mantissas, self.exponents - other.exponents)

    def to_floats(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.ldexp(self.mantissas, self.exponents)

    def to_logs(self) -> np.ndarray:
        # With mantissas in [1, 2), the log of a number near 1 suffers no cancellation.
        return LOG.lift(2 * self.mantissas) + (self.exponents - 1) * LN2


class OutOfRangeError(ArithmeticError):
    """A table's entries may exceed the range of floats. The passes must be repeated in log space."""


class TableMessages:
    """The values and adjoints of one run. An unwritten table is zero.

    `fixed` maps observed variables to their states. Steps write zeros at their other states.
    """

    def __init__(self, layout: TableOffsets, semiring: Semiring, fixed: Mapping[int, int]) -> None:
        self.layout = layout
        self.semiring = semiring
        tables = 2 * layout.tables
        self.store = kernels.Store(
            fixed=np.full(len(layout.sizes), -1),
            entries=np.empty(layout.starts[-1]),
            states=np.zeros(tables, np.int8),
            scales=np.zeros(tables, np.int64),
            lower_bounds=np.zeros(tables),
            upper_bounds=np.zeros(tables),
        )
        self.store.fixed[list(fixed)] = list(fixed.values())

    def set_inputs(self, selection: Selection, weights: np.ndarray) -> None:
        """Sets input tables."""
        self.store.entries[selection.entry_indices] = self.semiring.lift(weights)
        self.store.states[selection.table_indices] = kernels.WRITTEN

    def seed(self, roots: Selection) -> None:
        """Starts the downward pass, with a derivative of 1 at each root."""
        self.set_inputs(self._select_adjoints(roots), np.ones(len(roots.entry_indices)))

    def get_values(self, selection: Selection) -> Scaled:
        written = self.store.states[selection.table_indices] != kernels.ZERO
        entries = np.where(written, self.store.entries[selection.entry_indices], self.semiring.zero)
        if self.semiring.scaled:
            exponents = self.store.scales[selection.table_indices]
        else:
            exponents = (np.where(entries > -np.inf, entries, 0) / LN2).astype(np.int64)
            entries = np.exp(entries - exponents * LN2)
        mantissas, shifts = np.frexp(entries)
        return Scaled(mantissas, exponents + shifts)

    def get_derivatives(self, selection: Selection) -> Scaled:
        return self.get_values(self._select_adjoints(selection))

    def _select_adjoints(self, selection: Selection) -> Selection:
        tables = self.layout.tables
        return Selection(selection.table_indices + tables, selection.entry_indices + self.layout.starts[tables])


@dataclass(frozen=True, eq=False)
class Contraction:
    """Step (z, x, y) adds table x times table y to table z, summed over the variables that z lacks.

    Consecutive steps with the same z form a sum. All steps run in one kernel.
    """

    steps: np.ndarray  # (S, 3) int64
    tables: int
    # These tables define functions, so their sums remain sums when later layers maximise.
    always_adds: bool = False

    def upward(self, messages: TableMessages) -> None:
        self._run(self.steps, messages)

    def downward(self, messages: TableMessages) -> None:
        self._run(self._adjoint_steps, messages)

    @cached_property
    def _adjoint_steps(self) -> np.ndarray:
        """The derivative of a step is two more steps: dx += dz y and dy += dz x."""
        z, x, y = self.steps[::-1].T
        dz, dx, dy = self.steps[::-1].T + self.tables
        return np.ascontiguousarray(np.column_stack([dx, dz, y, dy, dz, x])).reshape(-1, 3)

    def _run(self, steps: np.ndarray, messages: TableMessages) -> None:
        semiring = LOG if self.always_adds and messages.semiring.idempotent else messages.semiring
        nest = kernels.allocate_nest()
        next_step = 0
        while next_step < len(steps):  # The kernel returns periodically, so that Ctrl-C is handled.
            next_step = kernels.run_steps(semiring, messages.layout, messages.store, steps, next_step, nest)
            if next_step == kernels.OUT_OF_RANGE:
                raise OutOfRangeError
