"""Static analysis of an expression: its nodes, variables, scopes and validity."""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from itertools import accumulate
from operator import and_, or_
lazy from difflib import get_close_matches

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.expression.nodes import Indicator, Node, Product, Sum, Table, Variable


def iterate_bits(mask: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def to_mask(positions: Iterable[int]) -> int:
    return reduce(or_, (1 << position for position in positions), 0)


class _Scopes(dict[Node, int]):
    """Each node's variables as a bit mask. Leaves' masks are not cached, since that would take quadratic memory."""

    def __init__(self, numbers: dict[str, int]) -> None:
        self.indices = numbers

    def __missing__(self, leaf: Node) -> int:
        mask = 0
        for variable in leaf.variables:
            mask |= 1 << self.indices[variable.name]
        return mask


class Structure:
    """`nodes` has children before parents. `variables` begins with those that were `declared`."""

    def __init__(self, root: Node, declared: Iterable[Variable] = ()) -> None:
        if not isinstance(root, Node):
            raise InputError(f"an expression is made of Table, Indicator, Sum and Product nodes, not {root!r}")
        self.root = root
        self.nodes: list[Node] = []
        self.shared: set[Node] = set()
        seen, stack = {root}, [(root, iter(root.children))]
        while stack:
            for child in stack[-1][1]:
                if child in seen:
                    self.shared.add(child)
                    continue
                seen.add(child)
                if child.children:
                    stack.append((child, iter(child.children)))
                    break
                self.nodes.append(child)
            else:
                self.nodes.append(stack.pop()[0])

        self.links = sum([len(node.children) for node in self.nodes])
        used = [variable for node in self.nodes for variable in node.variables]
        by_name: dict[str, Variable] = {}
        for variable in (*declared, *used):
            known = by_name.setdefault(variable.name, variable)
            if known is not variable and known != variable:
                raise InputError(f"two variables are called {variable.name!r}, but their states differ")
        self.variables = tuple(by_name.values())
        self.indices = {name: number for number, name in enumerate(by_name)}
        self.sizes = [len(variable.states) for variable in self.variables]
        # Per-state values of all variables are one vector, split at these offsets.
        self.state_starts = [0, *accumulate(self.sizes)]

    @cached_property
    def scopes(self) -> dict[Node, int]:
        scopes = _Scopes(self.indices)
        for node in self.nodes:
            if node.children:
                mask = 0
                for child in node.children:
                    mask |= scopes[child]
                scopes[node] = mask
        return scopes

    def get_index(self, variable: Variable | str) -> int:
        name = variable.name if isinstance(variable, Variable) else str(variable)
        if name not in self.indices:
            spellings = {known.lower(): known for known in self.indices}
            close = get_close_matches(name.lower(), spellings, 1)
            hint = f"; did you mean {spellings[close[0]]!r}?" if close else ""
            raise InputError(f"there is no variable {name!r}{hint}")
        return self.indices[name]

    def find_shared_variables(self, nodes: Iterable[Node]) -> int:
        """The variables that are in the scope of two or more of `nodes`."""
        scopes, once, twice = self.scopes, 0, 0
        for node in nodes:
            scope = scopes[node]
            twice |= once & scope
            once |= scope
        return twice

    def describe_incomplete_sum(self) -> str | None:
        """Names the first sum whose children differ in scope, if there is one."""
        scopes = self.scopes
        for node in self.nodes:
            if isinstance(node, Sum):
                for child in node.children:
                    if missing := scopes[node] ^ scopes[child]:
                        cause = f"its child {child.format_formula(1)} lacks {self._format_names(missing)}"
                        return f"the sum {node.format_formula()} is not complete: {cause}"
        return None

    def describe_indecomposable_product(self) -> str | None:
        """Names the first product whose children share a variable, if there is one."""
        for node in self.nodes:
            if isinstance(node, Product) and (twice := self.find_shared_variables(node.children)):
                cause = f"its children share {self._format_names(twice)}"
                return f"the product {node.format_formula()} is not decomposable: {cause}"
        return None

    def _format_names(self, mask: int) -> str:
        names = [self.variables[number].name for _, number in zip(range(6), iterate_bits(mask), strict=False)]
        return ", ".join(names[:5] + ["..."] * (len(names) > 5))

    @cached_property
    def overlapping_sums(self) -> set[Node]:
        """The non-deterministic sums: those with two children that no single variable makes mutually exclusive."""
        if not any(isinstance(node, Sum) for node in self.nodes):
            return set()
        # A bit for each state is set if the node is zero there. Each variable's bits are followed by a carry bit, which
        # adding 1 to the first of them sets only if they are all set.
        offsets = [start + number for number, start in enumerate(self.state_starts)]
        ones, carries = to_mask(offsets[:-1]), to_mask(first - 1 for first in offsets[1:])
        zeros: dict[Node, int] = {}
        overlapping: set[Node] = set()
        for node in self.nodes:
            masks = [zeros[child] for child in node.children]
            for axis, variable in enumerate(node.variables):
                masks.append(_find_zero_states(node, axis) << offsets[self.indices[variable.name]])
            zeros[node] = reduce(and_, masks) if isinstance(node, Sum) else reduce(or_, masks, 0)
            if isinstance(node, Sum):
                for index, earlier in enumerate(accumulate(masks[:-1], and_), 1):
                    mask = masks[index]
                    exclusive = ((mask | earlier) + ones) & carries
                    if not (exclusive or all(((mask | other) + ones) & carries for other in masks[:index])):
                        overlapping.add(node)
                        break
        return overlapping


def _find_zero_states(leaf: Node, axis: int) -> int:
    """The states of one of a leaf's variables at which it is zero throughout, as a bit mask."""
    size = len(leaf.variables[axis])
    if isinstance(leaf, Indicator):
        return ((1 << size) - 1) ^ (1 << leaf.state)
    assert isinstance(leaf, Table)
    return to_mask(np.flatnonzero(~np.moveaxis(leaf.values, axis, 0).reshape(size, -1).any(1)).tolist())
