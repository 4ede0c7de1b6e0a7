"""Variables, and the nodes that expressions are made of (Demski 2015, section 4)."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from pcfgspn.errors import InputError

State = str | int
MAX_STATES = 4_000_000
SUM_TOLERANCE = 0.0101  # How far from 1 a distribution in a file may sum. Three times 0.33 passes.


class Variable:
    """A discrete variable. `states` are their names, or their number for the names "0", "1", ..."""

    __slots__ = ("_indices", "name", "states")

    def __init__(self, name: str, states: int | Iterable[object] = 2) -> None:
        self.name = str(name)
        if isinstance(states, Integral) and int(states) > MAX_STATES:
            raise InputError(f"variable {self.name!r} has more than {MAX_STATES:,} states, got {states:,}")
        if isinstance(states, str) or not isinstance(states, Integral | Iterable):
            raise InputError(f"variable {self.name!r} needs a list of states or their number, not {states!r}")
        names: Any = range(states) if isinstance(states, Integral) else states
        self.states = tuple(map(str, names))
        self._indices = {state: index for index, state in enumerate(self.states)}
        if not self.states:
            raise InputError(f"variable {self.name!r} has no states")
        if len(self._indices) < len(self.states):
            duplicate = next(state for i, state in enumerate(self.states) if self._indices[state] != i)
            raise InputError(f"variable {self.name!r} has the state {duplicate!r} twice")

    def index(self, state: State) -> int:
        """The index of `state`, which is a name or an index."""
        if str(state) in self._indices:
            return self._indices[str(state)]
        if isinstance(state, bool):  # As an index, True would select the "no" of ("yes", "no").
            for name in (str(state).lower(), str(state).upper(), str(int(state))):
                if name in self._indices:
                    return self._indices[name]
        elif isinstance(state, Integral) and 0 <= int(state) < len(self.states):
            return int(state)
        known = ", ".join(self.states[:20]) + (", ..." if len(self.states) > 20 else "")
        raise InputError(f"variable {self.name!r} has no state {state!r}; its states are {known}")

    def __len__(self) -> int:
        return len(self.states)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and (self.name, self.states) == (other.name, other.states)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, {list(self.states)})"


class Node:
    """A function of some variables. A node that is used twice is shared, not copied."""

    __slots__ = ("name",)
    __array_ufunc__ = None  # Makes a NumPy scalar times a node dispatch to `__rmul__`

    name: str | None
    children: tuple[Node, ...] = ()
    variables: tuple[Variable, ...] = ()  # A leaf's arguments

    def __add__(self, other: Node | float) -> Node:
        return Sum([self, other])

    def __radd__(self, other: float) -> Node:
        return self if isinstance(other, Real) and other == 0 else Sum([other, self])  # `sum` starts at 0.

    def __mul__(self, other: Node | float) -> Node:
        return Product([self, other])

    def __rmul__(self, other: float) -> Node:
        return Product([other, self])

    def format_formula(self, depth: int = 2) -> str:
        """The node's name, or else its expression down to `depth`."""
        if self.name is not None:
            return self.name
        if not depth:
            return "..."
        terms = [child.format_formula(depth - 1) for child in self.children[:4]] + ["..."] * (len(self.children) > 4)
        return f"({(' + ' if isinstance(self, Sum) else ' * ').join(terms)})"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.format_formula()}>"


class Table(Node):
    """A function given by its `values`, with one axis for each variable. With none, it is a constant."""

    __slots__ = ("values", "variables")

    def __init__(self, variables: Variable | Iterable[Variable], values: Any, name: str | None = None) -> None:
        self.variables = (variables,) if isinstance(variables, Variable) else tuple(variables)
        self.name = name
        if not all(isinstance(variable, Variable) for variable in self.variables):
            raise InputError(f"a table's first argument is its Variable objects, not {variables!r}")
        if len({variable.name for variable in self.variables}) < len(self.variables):
            raise InputError(f"table {self._format_call()} has a variable twice")
        shape = tuple([len(variable.states) for variable in self.variables])
        self.values = validate_weights(values, shape, f"table {self._format_call()}")

    def _format_call(self) -> str:
        return f"{self.name or 'f'}({', '.join([variable.name for variable in self.variables])})"

    def format_formula(self, depth: int = 2) -> str:
        return self._format_call() if self.variables else self.name or f"{self.values:g}"


class Indicator(Node):
    """1 where the variable has this state, and 0 elsewhere."""

    __slots__ = ("state", "variables")

    def __init__(self, variable: Variable, state: State, name: str | None = None) -> None:
        self.variables, self.state, self.name = (variable,), variable.index(state), name

    def format_formula(self, depth: int = 2) -> str:
        return self.name or f"[{self.variables[0].name}={self.variables[0].states[self.state]}]"


class Sum(Node):
    """The sum of its children, each times its weight if there are `weights`."""

    __slots__ = ("children", "weights")

    def __init__(
        self,
        children: Iterable[Node | float],
        weights: Sequence[float] | np.ndarray | None = None,
        name: str | None = None,
    ) -> None:
        self.children, self.name = _to_nodes(children), name
        shape = (len(self.children),)
        self.weights = None if weights is None else validate_weights(weights, shape, f"sum {self.format_formula(1)}")


class Product(Node):
    __slots__ = ("children",)

    def __init__(self, children: Iterable[Node | float], name: str | None = None) -> None:
        self.children, self.name = _to_nodes(children), name


def _to_nodes(terms: Iterable[Node | float]) -> tuple[Node, ...]:
    nodes = tuple([term if isinstance(term, Node) else _to_constant(term) for term in terms])
    if not nodes:
        raise InputError("a sum or product needs at least one child, but `children` is empty")
    return nodes


def _to_constant(number: object) -> Table:
    if not isinstance(number, Real):
        raise InputError(f"only nodes and numbers can be added or multiplied, not {number!r}")
    return Table((), number)


def validate_weights(values: Any, shape: tuple[int, ...], description: str) -> np.ndarray:
    """A read-only float copy of `values`, which must have `shape` and be finite and non-negative."""
    try:
        weights = np.array(values, np.float64, order="C")
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{description} needs an array of numbers with the shape {shape}") from None
    if weights.shape != shape:
        raise InputError(f"{description} needs numbers in the shape {shape}, not {weights.shape}")
    if not (weights.min() >= 0 and weights.max() < np.inf):
        invalid = weights.min() if weights.min() < 0 else weights.max()
        raise InputError(f"{description} has a number that is negative or not finite: {invalid}")
    weights.flags.writeable = False
    return weights
