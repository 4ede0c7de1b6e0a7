"""Variable elimination: a product of many tables, as binary steps along an elimination order."""

from bisect import insort
from collections.abc import Callable, Collection, Sequence

from pcfgspn.expression.ordering import find_elimination_order
from pcfgspn.expression.program import ProgramBuilder

MAX_CANDIDATES = 12  # How many tables are tried as the partner of a bucket's smallest table


class Elimination:
    """Emits the steps that multiply `tables` and sum out every variable except `output_axes`.

    A variable is multiplied by `evidence(variable)` before it is summed out. Given `one`, the table of the constant 1,
    each step sums out a single variable, which backtracking requires.
    """

    def __init__(
        self,
        builder: ProgramBuilder,
        tables: Sequence[int],
        output_axes: Collection[int],
        evidence: Callable[[int], int],
        thorough: bool,
        one: int | None,
    ) -> None:
        self.builder, self.output_axes, self.one = builder, output_axes, one
        # Tables are indexed by slot, since one may occur twice, as in x * x.
        self.slots = dict(enumerate(tables))
        self.slots_by_variable: dict[int, set[int]] = {}
        for slot, table in enumerate(tables):
            for variable in builder.axes[table]:
                self.slots_by_variable.setdefault(variable, set()).add(slot)
        summed = [variable for variable in self.slots_by_variable if variable not in output_axes]
        self.order = find_elimination_order([builder.axes[table] for table in tables], builder.sizes, summed, thorough)
        # Ordering axes by elimination makes the operands of a step likely to share their inner loops.
        self.rank = {variable: rank for rank, variable in enumerate([*self.order, *output_axes])}
        hosts = [min(self.slots_by_variable[variable], key=self._get_size) for variable in summed]
        for slot, variable in enumerate(summed, len(tables)):
            self.slots[slot] = evidence(variable)
            self.slots_by_variable[variable].add(slot)
        for slot, host in enumerate(hosts, len(tables)):
            self._merge_slots(host, slot, None)

    def run(self) -> int:
        for variable in self.order:
            if self.slots_by_variable[variable]:
                slot = self._merge_all(self.slots_by_variable[variable], variable)
                if self.slots_by_variable[variable]:
                    assert self.one is not None
                    self.slots[-1] = self.one
                    self._merge_slots(slot, -1, variable)
        return self.slots[self._merge_all(self.slots, None)]

    def _get_size(self, slot: int) -> int:
        return self.builder.counts[self.slots[slot]]

    def _merge_all(self, bucket: Collection[int], eliminated: int | None) -> int:
        """Repeatedly merges the smallest table with the partner that gives the smallest product."""
        builder, slots = self.builder, self.slots
        pending = sorted(bucket, key=self._get_size, reverse=True)
        while len(pending) > 1:
            slot, best = pending.pop(), -1
            if len(pending) > 1 and (axes := set(builder.axes[slots[slot]])):
                min_size = 0
                for index in range(-1, -1 - min(MAX_CANDIDATES, len(pending)), -1):
                    other = slots[pending[index]]
                    if min_size and builder.counts[other] >= min_size:
                        break
                    count = builder.count_entries(axes.union(builder.axes[other]))
                    if not min_size or count < min_size:
                        best, min_size = index, count
            partner = pending.pop(best)
            self._merge_slots(partner, slot, eliminated)
            insort(pending, partner, key=lambda slot: -self._get_size(slot))
        return pending[0]

    def _merge_slots(self, slot: int, other: int, eliminated: int | None) -> None:
        """Stores the product of two slots in the first, and sums out the variables that no other slot has."""
        builder, slots_by_variable = self.builder, self.slots_by_variable
        x, y = self.slots[slot], self.slots.pop(other)
        for variable in builder.axes[y]:
            slots_by_variable[variable].remove(other)
            slots_by_variable[variable].add(slot)
        axes, terms = [], 1
        for variable in {*builder.axes[x], *builder.axes[y]}:
            if (
                len(slots_by_variable[variable]) > 1
                or variable in self.output_axes
                or not (self.one is None or variable == eliminated)
            ):
                axes.append(variable)
            else:
                slots_by_variable[variable].clear()
                terms *= builder.sizes[variable]
        axes.sort(key=self.rank.__getitem__)
        self.slots[slot] = builder.multiply(x, y, tuple(axes), terms)
