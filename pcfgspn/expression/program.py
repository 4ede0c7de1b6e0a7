"""A program of tables and steps: its builder, and its compiled form for the engine."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from math import prod

import numpy as np

from pcfgspn.expression.cost import Cost, TooLarge
from pcfgspn.graph.arithmetic import FLOAT64, LOGS, MAXIMA
from pcfgspn.graph.contraction.kernels import MAX_AXES
from pcfgspn.graph.contraction.layers import Contraction, OutOfRangeError, TableMessages, TableOffsets
from pcfgspn.graph.graph import Graph

Axes = tuple[int, ...]

# An entry has a value and a derivative. The rest is overhead, and copies of the inputs and the root.
ENTRY_BYTES = 16
COPIED_ENTRY_BYTES = 80
TABLE_BYTES = 200
STEP_BYTES = 150


class ProgramBuilder:
    """Tables are numbered in order of creation. Their entries are not allocated, so they may have any size."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.axes: list[Axes] = []
        self.counts: list[int] = []
        self.inputs: list[int] = []
        self.sources: list[int] = []
        # The first layer has the tables in which no unobserved variable is summed out.
        self.layers: tuple[list[int], list[int]] = ([], [])
        self.steps = self.layers[1]  # The current layer: three table indices per step
        self.products = 0

    def count_entries(self, axes: Sequence[int] | set[int]) -> int:
        sizes = self.sizes
        return prod([sizes[axis] for axis in axes])

    def add_table(self, axes: Axes) -> int:
        count = self.count_entries(axes) if axes else 1
        if len(axes) > MAX_AXES:
            raise TooLarge.from_table_size(count)
        self.axes.append(axes)
        self.counts.append(count)
        return len(self.axes) - 1

    def add_input(self, axes: Axes, source: int) -> int:
        """A table that each run copies from its vector of parameters, starting at `source`."""
        table = self.add_table(axes)
        self.inputs.append(table)
        self.sources.append(source)
        return table

    def multiply(self, x: int, y: int, axes: Axes, summed: int = 1) -> int:
        """A new table: x times y, with `summed` terms in each entry."""
        z = self.add_table(axes)
        self.steps += (z, x, y)
        self.products += self.counts[z] * summed
        return z

    def add(self, terms: Sequence[tuple[int, int]], axes: Axes) -> int:
        """A new table: the sum of these products, in which no variable is summed out."""
        z = self.add_table(axes)
        for x, y in terms:
            self.steps += (z, x, y)
        self.products += self.counts[z] * len(terms)
        return z

    def estimate_cost(self, root: int) -> Cost:
        memory = (
            ENTRY_BYTES * sum(self.counts)
            + COPIED_ENTRY_BYTES * sum([self.counts[table] for table in (*self.inputs, root)])
            + TABLE_BYTES * len(self.counts)
            + STEP_BYTES * sum(map(len, self.layers)) // 3
        )
        inputs = set(self.inputs)
        messages = [count for table, count in enumerate(self.counts) if table not in inputs]
        return Cost(self.products, max(messages, default=1), memory)


class Program:
    """A builder's steps as layers of the engine. It holds no values, so threads can share it."""

    def __init__(self, builder: ProgramBuilder, roots: Sequence[int]) -> None:
        tables = len(builder.axes)
        self.layout = TableOffsets.from_shapes(
            counts=np.array(builder.counts, np.int64),
            ranks=np.array(list(map(len, builder.axes)), np.int64),
            axes=np.array(list(chain.from_iterable(builder.axes)), np.int64),
            sizes=np.array(builder.sizes, np.int64),
        )
        unsummed, summing = (np.array(steps, np.int64).reshape(-1, 3) for steps in builder.layers)
        self.summing_layer = Contraction(summing, tables)
        layers = (Contraction(unsummed, tables, always_adds=True), self.summing_layer)
        self.graph = Graph(tables, tuple(layer for layer in layers if len(layer.steps)))
        self.roots = self.layout.select(np.array(roots, np.int64))
        self.inputs = self.layout.select(np.array(builder.inputs, np.int64))
        shifts = np.zeros(tables, np.int64)
        shifts[builder.inputs] = builder.sources
        shifts -= self.layout.starts[:tables]
        self.sources = self.inputs.entry_indices + shifts[self.inputs.table_indices]

    def run(
        self, parameters: np.ndarray, observed: Mapping[int, int], downward: bool, maximize: bool = False
    ) -> TableMessages:
        """Runs one or both passes in scaled reals, and again in log space if they might have underflowed."""
        for arithmetic in (MAXIMA,) if maximize else (FLOAT64, LOGS):
            messages = TableMessages(self.layout, arithmetic.semiring, observed)
            messages.set_inputs(self.inputs, parameters[self.sources])
            with suppress(OutOfRangeError):  # The last arithmetic is in log space, and never raises it.
                self.graph.upward(messages)
                if downward:
                    messages.seed(self.roots)
                    self.graph.downward(messages)
                break
        return messages
