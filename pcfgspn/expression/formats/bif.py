"""Bayesian networks in the interchange format BIF, as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import re
from graphlib import CycleError, TopologicalSorter
from math import prod

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.expression.nodes import SUM_TOLERANCE, Node, Product, Table, Variable
from pcfgspn.files import PathLike

MAX_ENTRIES = 1 << 27

_QUOTED = r'"[^"\n]*"'
_IGNORED = re.compile(
    rf"({_QUOTED})|//[^\n]*|/\*.*?(?:\*/|\Z)|(?<![^\s{{;])property\s(?:{_QUOTED}|[^;{{}}\n])*+;", re.DOTALL
)
_BLOCK = re.compile(rf"(network|variable|probability)\b((?:{_QUOTED}|[^{{}};])*+)\{{", re.IGNORECASE)
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{([^{}]*)\}[\s;]*\}", re.IGNORECASE)
_BODY = re.compile(r"([^{}]*+)\}")
_SEPARATORS = re.compile(r"[\s;]*")
_ROW = re.compile(r"\s*(?:\((.*)\)|(table|default)\b)(.*)", re.DOTALL | re.IGNORECASE)
_WORDS = re.compile(rf"{_QUOTED}|[^\s,]+")


def read_bif(text: str, path: PathLike) -> tuple[Node, list[Variable]]:
    return _Reader(text, path).read()


def _split_names(text: str) -> list[str]:
    """Splits at commas, so that names may contain spaces, or else at whitespace."""
    if "," in text and '"' not in text:
        return [name for part in text.split(",") if (name := part.strip())]
    return [name.strip('"') for name in _WORDS.findall(text)]


class _Reader:
    def __init__(self, text: str, path: PathLike) -> None:
        # Newlines in comments and properties are preserved, so that error messages give the right line.
        self.text = _IGNORED.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
        self.path = path
        self.variables: dict[str, Variable] = {}
        self.offsets: dict[str, int] = {}
        self.tables: dict[str, Table] = {}

    def make_error(self, cause: str, offset: int) -> InputError:
        return InputError(cause, self.path, self.text.count("\n", 0, self._skip_separators(offset)) + 1)

    def _skip_separators(self, offset: int) -> int:
        match = _SEPARATORS.match(self.text, offset)
        return match.end() if match else offset

    def read(self) -> tuple[Node, list[Variable]]:
        offset, distributions = 0, []
        while (offset := self._skip_separators(offset)) < len(self.text):
            block = _BLOCK.match(self.text, offset)
            if not block:
                excerpt = self.text[offset : offset + 30].splitlines()[0]
                raise self.make_error(f"expected a network, variable or probability block, not {excerpt!r}", offset)
            kind = block[1].lower()
            body = (_TYPE if kind == "variable" else _BODY).match(self.text, block.end())
            if not body:
                syntax = "variable NAME { type discrete [ 2 ] { yes, no }; }"
                cause = f"a variable is written {syntax}" if kind == "variable" else "this block has no closing }"
                raise self.make_error(cause, offset)
            if kind == "variable":
                self._declare_variable(block[2].strip().strip('"'), int(body[1]), body[2], offset)
            elif kind == "probability":
                distributions.append((block[2], body[1], offset, body.start()))
            offset = body.end()
        for distribution in distributions:
            self._read_distribution(*distribution)
        self._check_network()
        return Product(self.tables.values()), list(self.variables.values())

    def _declare_variable(self, name: str, size: int, text: str, offset: int) -> None:
        states = [text.strip().strip('"')] if size == 1 and "," not in text else _split_names(text)
        if not name or name in self.variables:
            raise self.make_error(f"variable {name!r} is declared twice" if name else "a variable has no name", offset)
        if len(states) != size:
            raise self.make_error(f"variable {name!r} declares {size} states but lists {len(states)}", offset)
        try:
            self.variables[name], self.offsets[name] = Variable(name, states), offset
        except InputError as error:
            raise self.make_error(str(error), offset) from None

    def _read_family(self, heading: str, offset: int) -> list[Variable]:
        """The distribution's child variable, then its parents."""
        heading, names = heading.strip(), []
        if heading.startswith("(") and heading.endswith(")"):
            for side in heading[1:-1].split("|", 1):
                names += [side.strip()] if side.strip() in self.variables else _split_names(side)
        if not names:
            raise self.make_error("a distribution starts with probability ( CHILD | PARENT, PARENT )", offset)
        for name in names:
            if name not in self.variables:
                raise self.make_error(f"variable {name!r} is not declared", offset)
        if len(set(names)) < len(names):
            raise self.make_error(f"the distribution of {names[0]!r} names a variable twice", offset)
        if names[0] in self.tables:
            raise self.make_error(f"variable {names[0]!r} has a second distribution", offset)
        self.offsets[names[0]] = offset
        return [self.variables[name] for name in names]

    def _read_distribution(self, heading: str, body: str, start: int, offset: int) -> None:
        child, *parents = self._read_family(heading, start)
        shape, size = tuple(map(len, parents)), len(child)
        if prod(shape) * size > MAX_ENTRIES or len(shape) >= 64:
            raise self.make_error(f"the table of {child.name!r} has more than {MAX_ENTRIES:,} entries", start)
        values, offsets = np.empty((prod(shape), size)), np.full(prod(shape), -1)
        for statement in body.split(";"):
            row = _ROW.match(statement)
            if row and row[1] is not None:
                index = self._read_row_index(parents, row[1], offset)
                if offsets[index] >= 0 and self.text[self._skip_separators(offsets[index])] == "(":
                    raise self.make_error(f"{child.name!r} has a second row for ({row[1]})", offset)
                values[index], offsets[index] = self._read_numbers(row[3], size, offset), offset
            elif row and row[2].lower() == "table":  # In a `table`, the child's state varies slowest.
                values[:] = np.reshape(self._read_numbers(row[3], values.size, offset), (size, -1)).T
                offsets[:] = offset
            elif row:
                values[offsets < 0] = self._read_numbers(row[3], size, offset)
                offsets[offsets < 0] = offset
            elif statement.strip():
                raise self.make_error("expected a row such as (yes, no) 0.1, 0.9; or table 0.1, 0.9;", offset)
            offset += len(statement) + 1

        def describe_row(index: np.intp) -> str:
            states = zip(parents, np.unravel_index(index, shape), strict=True)
            condition = ", ".join(f"{parent.name}={parent.states[state]}" for parent, state in states)
            return f"{child.name!r} given {condition}" if parents else repr(child.name)

        if offsets.min() < 0:
            raise self.make_error(f"there are no probabilities for {describe_row(offsets.argmin())}", start)
        with np.errstate(all="ignore"):
            sums = values.sum(1)
        negative = values.min(1) < 0
        if (invalid := negative | ~(abs(sums - 1) <= SUM_TOLERANCE)).any():
            first = invalid.argmax()
            cause = "include a negative number" if negative[first] else f"sum to {sums[first]:g}, not 1"
            raise self.make_error(f"the probabilities of {describe_row(first)} {cause}", int(offsets[first]))
        values /= sums[:, None]
        self.tables[child.name] = Table([*parents, child], values.reshape(*shape, size), "P")

    def _read_row_index(self, parents: list[Variable], text: str, offset: int) -> int:
        states = [text.strip().strip('"')] if len(parents) == 1 and "," not in text else _split_names(text)
        if len(states) != len(parents):
            raise self.make_error(f"expected a state for each of {len(parents)} parents, not ({text[:60]})", offset)
        index = 0
        try:
            for parent, state in zip(parents, states, strict=True):
                index = index * len(parent.states) + parent.index(state)
        except InputError as error:
            raise self.make_error(str(error), offset) from None
        return index

    def _read_numbers(self, text: str, count: int, offset: int) -> list[float]:
        numbers = []
        for word in text.replace(",", " ").split():
            try:
                numbers.append(float(word))
            except ValueError:
                raise self.make_error(f"{word[:30]!r} is not a number; is a semicolon missing?", offset) from None
        if len(numbers) != count:
            raise self.make_error(f"expected {count} probabilities such as 0.25, but found {len(numbers)}", offset)
        return numbers

    def _check_network(self) -> None:
        if not self.variables:
            raise InputError("the file has no variables", self.path)
        for name in self.variables:
            if name not in self.tables:
                raise self.make_error(f"variable {name!r} has no probability block", self.offsets[name])
        parents = {name: [each.name for each in table.variables[:-1]] for name, table in self.tables.items()}
        try:
            TopologicalSorter(parents).prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise self.make_error(f"the network has a cycle: {' -> '.join(cycle)}", self.offsets[cycle[0]]) from None
