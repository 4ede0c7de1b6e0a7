"""Demski's Algorithm 1, corrected, as a plan: marks propagate down the graph, then steps are emitted bottom-up.

A message is a node summed over its unmarked variables. It is keyed on (node, marks), so a shared node does not merge
the marks of its parents. Wherever a variable is summed out, it is first multiplied by its evidence. Its marginal is
then that evidence times the root's derivative with respect to it, which is Algorithm 2.
"""

from collections import Counter
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.expression.elimination import Elimination
from pcfgspn.expression.nodes import Indicator, Node, Product, Sum, Table
from pcfgspn.expression.program import Program, ProgramBuilder
from pcfgspn.expression.structure import Structure, iterate_bits, to_mask

Key = tuple[Node, int]

# A shared or named product has a separate message, unless that would have over MAX_MESSAGE_SIZE entries. Then it is
# inlined into its parent, but only a few times, since repeated squaring would double the factors each time.
MAX_MESSAGE_SIZE, MAX_INLININGS = 64, 8
# A shared node can need exponentially many sets of marks, so the size of a plan is limited.
MAX_EXTRA_LINKS = 1_000_000


class Parameters:
    """All parameters of a graph in one vector: the evidence, a 1 padded with zeros, then tables and weights."""

    def __init__(self, structure: Structure) -> None:
        states, widest = structure.state_starts[-1], max(structure.sizes, default=1)
        self.one = states + widest  # Every indicator's table is a slice around this index.
        parts = [np.ones(states), np.zeros(widest), np.ones(1), np.zeros(widest)]
        self.starts: dict[Node, int] = {}
        end = self.one + 1 + widest
        for node in structure.nodes:
            if (numbers := get_weights(node)) is not None:
                self.starts[node] = end
                end += numbers.size
                parts.append(numbers)
        self.values = np.concatenate(parts, axis=None)


def get_weights(node: Node) -> np.ndarray | None:
    return node.values if isinstance(node, Table) else node.weights if isinstance(node, Sum) else None


class Query(NamedTuple):
    output_axes: tuple[int, ...] = ()  # The root's axes.
    observed: frozenset[int] = frozenset()  # Variables that hard evidence removes from every table
    purpose: Literal["sum", "sample", "maximize"] = "sum"


class Plan:
    """`tables` maps each message to its table in `builder`, and `root` is the table of the query's result."""

    def __init__(self, structure: Structure, parameters: Parameters, query: Query, thorough: bool) -> None:
        self.structure, self.parameters, self.query, self.thorough = structure, parameters, query, thorough
        self.builder = ProgramBuilder(structure.sizes)
        self.one = self.builder.add_input((), parameters.one)
        self.tables: dict[Key, int] = {}
        self.indicators: dict[int, tuple[int, int]] = {}
        self._evidence_tables: dict[int, int] = {}
        self._leaves: dict[Node, int] = {}
        self._multipliers: dict[tuple[int, bytes], int] = {}
        constant = [number for number, size in enumerate(structure.sizes) if size == 1]
        self._free = ~to_mask([*query.observed, *constant])
        # Maximising a sum by its largest term is valid only if the other terms are zero.
        self._tabulated = structure.overlapping_sums if query.purpose == "maximize" else set()

        root, output = structure.root, to_mask(query.output_axes) & self._free
        scope = structure.scopes[root] & self._free
        for key, operands in reversed(self._propagate_marks((root, output & scope))):
            self.tables[key] = self._emit_message(*key, operands)
        answer = self.tables[root, output & scope]
        self.builder.steps = self.builder.layers[1]
        unused = ((1 << len(structure.sizes)) - 1) & self._free & ~scope & ~output
        factors = [self.builder.add_input((), structure.state_starts[number]) for number in constant]
        factors += [self._get_evidence(number) for number in iterate_bits(output)]
        if unused:
            factors.append(self._get_multiplier(unused))
        axes = tuple([number for number in query.output_axes if output >> number & 1])
        self.root = self.builder.multiply(self._emit_product([answer, *factors], output), self.one, axes)
        self.cost = self.builder.estimate_cost(self.root)

    @cached_property
    def program(self) -> Program:
        return Program(self.builder, [self.root])

    def _propagate_marks(self, root: Key) -> list[tuple[Key, list[Key]]]:
        """Each required message, parents first, with its operands."""
        scopes, free = self.structure.scopes, self._free
        required: dict[Node, dict[int, None]] = {root[0]: {root[1]: None}}
        messages, budget = [], self.structure.links + MAX_EXTRA_LINKS
        for node in reversed(self.structure.nodes):
            all_marks = list(required.pop(node, ()))
            if all_marks and node in self._tabulated:
                full = scopes[node] & free
                messages += [((node, marks), [(node, full)]) for marks in all_marks if marks != full]
                all_marks = [full]
            for marks in all_marks:
                operands = self._list_factors(node, marks) if isinstance(node, Product) else None
                if operands is None:
                    operands = [(child, marks and marks & scopes[child]) for child in node.children]
                messages.append(((node, marks), operands))
                if (budget := budget - len(operands)) < 0:
                    cause = f"a message for each of {len(all_marks):,} sets of variables that the nodes above it share"
                    raise InputError(f"the plan is too long: {node.format_formula()} needs {cause}")
                for child, child_marks in operands:
                    if child_marks >= 0:
                        required.setdefault(child, {})[child_marks] = None
        return messages

    def _list_factors(self, product: Node, marks: int) -> list[Key]:
        """A product's factors, each marked with the variables it shares. A table is not summed, and has the mark -1."""
        structure, factors, inlinings = self.structure, list(product.children), Counter[Node]()
        while True:
            stack, factors = factors[::-1], []
            while stack:
                node = stack.pop()
                if isinstance(node, Product) and node.name is None and node not in structure.shared:
                    stack += node.children[::-1]
                else:
                    factors.append(node)
            if all(isinstance(node, Table) for node in factors):
                return [(node, -1) for node in factors]
            shared = (marks | structure.find_shared_variables(factors)) & self._free
            keys = [(node, -1 if isinstance(node, Table) else structure.scopes[node] & shared) for node in factors]
            if not shared:
                return keys
            inlined, factors = False, []
            for node, node_marks in keys:
                if isinstance(node, Product) and inlinings[node] < MAX_INLININGS and self._is_large(node_marks):
                    inlinings[node] += 1
                    inlined = True
                    factors += node.children
                else:
                    factors.append(node)
            if not inlined:
                return keys

    def _is_large(self, marks: int) -> bool:
        return (
            marks.bit_count() > MAX_MESSAGE_SIZE
            or self.builder.count_entries(list(iterate_bits(marks))) > MAX_MESSAGE_SIZE
        )

    def _emit_message(self, node: Node, marks: int, operands: list[Key]) -> int:
        builder, scopes = self.builder, self.structure.scopes
        if isinstance(node, Indicator):
            return self._emit_indicator(node, marks)
        if isinstance(node, Table):
            operands = [(node, -1)]
        tables = [self._get_leaf(key[0]) if key[1] < 0 else self.tables[key] for key in operands]
        summed = scopes[node] & self._free & ~marks
        builder.steps = builder.layers[bool(summed)]
        if not isinstance(node, Sum) or operands[0][0] is node:
            return self._emit_product(tables, marks)
        start, terms = self.parameters.starts.get(node), []
        for index, (child, table) in enumerate(zip(node.children, tables, strict=True)):
            weight = self.one if start is None else builder.add_input((), start + index)
            if missing := summed & ~scopes[child]:
                weight = builder.multiply(weight, self._get_multiplier(missing), ())
            terms.append((table, weight))
        return builder.add(terms, tuple(iterate_bits(marks)))

    def _emit_product(self, tables: list[int], marks: int) -> int:
        builder = self.builder
        if any(map(builder.axes.__getitem__, tables)):
            one = None if self.query.purpose == "sum" else self.one
            output = dict.fromkeys(iterate_bits(marks))
            return Elimination(builder, tables, output, self._get_evidence, self.thorough, one).run()
        # Even a product of one child gets a separate table, and so a separate derivative.
        result, *others = tables if len(tables) > 1 else [*tables, self.one]
        for table in others:
            result = builder.multiply(result, table, ())
        return result

    def _get_evidence(self, variable: int) -> int:
        if variable not in self._evidence_tables:
            self._evidence_tables[variable] = self.builder.add_input((variable,), self.structure.state_starts[variable])
        return self._evidence_tables[variable]

    def _get_multiplier(self, variables: int, first: int = 0) -> int:
        """Equation 1's pi: the total evidence of the variables that a child lacks. Bit 0 is variable `first`."""
        length = variables.bit_length()
        key = (first, variables.to_bytes(length // 8 + 1))  # Python's hashes of long runs of ones collide.
        if key not in self._multipliers:
            if variables == 1:
                table = self.builder.multiply(self._get_evidence(first), self.one, (), self.builder.sizes[first])
            else:  # Splitting at a power of two lets similar sets share their subproducts.
                cut = 1 << (length - 1).bit_length() - 1
                table = self._get_multiplier(variables >> cut, first + cut)
                if lower := variables & ((1 << cut) - 1):
                    table = self.builder.multiply(table, self._get_multiplier(lower, first), ())
            self._multipliers[key] = table
        return self._multipliers[key]

    def _emit_indicator(self, node: Indicator, marks: int) -> int:
        variable = self.structure.indices[node.variables[0].name]
        if marks:
            return self.builder.add_input((variable,), self.parameters.one - node.state)
        if self.builder.sizes[variable] == 1:
            return self.builder.add_input((), self.parameters.one)
        table = self.builder.add_input((), self.structure.state_starts[variable] + node.state)
        self.indicators[table] = (variable, node.state)
        return table

    def _get_leaf(self, node: Node) -> int:
        """A table's values, without the axes of observed variables and of those with one state."""
        if node not in self._leaves:
            builder, numbers = self.builder, self.structure.indices
            axes = tuple([numbers[variable.name] for variable in node.variables if len(variable.states) > 1])
            table = builder.add_input(axes, self.parameters.starts[node])
            builder.steps = builder.layers[0]
            for variable in axes:
                if variable in self.query.observed:
                    rest = tuple([other for other in builder.axes[table] if other != variable])
                    table = builder.multiply(table, self._get_evidence(variable), rest, builder.sizes[variable])
            self._leaves[node] = table
        return self._leaves[node]
