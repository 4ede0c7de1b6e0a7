"""Markov and Bayesian networks in the format of the UAI competitions."""

import re
from bisect import bisect_right
from itertools import accumulate
from math import prod

import numpy as np

from pcfgspn.errors import InputError, logger, prefix_location
from pcfgspn.expression.nodes import MAX_STATES, SUM_TOLERANCE, Node, Product, Table, Variable
from pcfgspn.files import PathLike


class UaiFields:
    """The whitespace-separated fields of a file, without `#` comments."""

    def __init__(self, text: str, path: PathLike) -> None:
        self.text = re.sub("#.*", "", text)
        self.path = path
        self.fields = self.text.split()
        self.position = 0

    def get_line(self, back: int) -> int | None:
        """The line number of the field that is `back` before the next unread one."""
        ends = list(accumulate(len(line.split()) for line in self.text.split("\n")))
        return bisect_right(ends, max(self.position - back, 0)) + 1 if self.fields else None

    def make_error(self, cause: str, back: int = 1) -> InputError:
        return InputError(cause, self.path, self.get_line(back))

    def read_fields(self, count: int, description: str) -> list[str]:
        if self.position + count > len(self.fields):
            raise self.make_error(f"the file ends before {description}")
        self.position += count
        return self.fields[self.position - count : self.position]

    def read_integer(self, description: str, minimum: int = 0, maximum: int | None = None) -> int:
        (word,) = self.read_fields(1, description)
        if not (word.isdecimal() and len(word) < 19):
            raise self.make_error(f"expected {description}, not {word[:30]!r}")
        if int(word) < minimum or (maximum is not None and int(word) > maximum):
            bounds = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
            raise self.make_error(f"{description} is {word}, but must be {minimum if minimum == maximum else bounds}")
        return int(word)

    def read_weights(self, count: int, description: str) -> list[float]:
        weights: list[float] = []
        for word in self.read_fields(count, f"the last entry of {description}"):
            try:
                weight = float(word)
            except ValueError:
                weight = -1
            if not 0 <= weight < float("inf"):
                cause = f"{description} has {word[:30]!r} where a weight such as 0.25 should be (0 or more)"
                raise self.make_error(cause, count - len(weights))
            weights.append(weight)
        return weights

    def check_end(self, description: str) -> None:
        if self.position < len(self.fields):
            raise self.make_error(f"{self.fields[self.position][:30]!r} comes after {description}; check the counts", 0)


def _is_normalized(weights: np.ndarray, axis: int) -> bool:
    return bool(np.all(np.abs(weights.sum(axis) - 1) <= SUM_TOLERANCE))


def _check_order(tokens: UaiFields, weights: np.ndarray, number: int, scope: list[Variable]) -> None:
    """Rejects a table whose rows would sum to 1 if another variable varied fastest."""
    child_first = weights.reshape(len(scope[-1]), -1)
    if _is_normalized(child_first, 0) or any(_is_normalized(weights, axis) for axis in range(weights.ndim)):
        raise tokens.make_error(
            f"the rows of table {number} do not sum to 1, but would in another order of variables. In a BAYES "
            "table the child is listed last and changes fastest; to use the table as written, call the file MARKOV",
            weights.size,
        )


def read_uai(text: str, path: PathLike) -> tuple[Node, list[Variable]]:
    """Variables and states are called "0", "1", ... In a table the last variable changes fastest."""
    tokens = UaiFields(text, path)
    (kind,) = tokens.read_fields(1, "the word MARKOV or BAYES")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise tokens.make_error(f"a UAI file starts with MARKOV or BAYES, not {kind[:30]!r}")
    variables = []
    states = 0
    for number in range(tokens.read_integer("the number of variables", 1)):
        size = tokens.read_integer(f"the number of states of variable {number}", 1)
        if (states := states + size) > MAX_STATES:
            raise tokens.make_error(f"the variables have more than {MAX_STATES:,} states in all")
        variables.append(Variable(str(number), size))
    scopes = []
    for number in range(tokens.read_integer("the number of tables")):
        rank = tokens.read_integer(f"the number of variables of table {number}", 0, 64)
        scope = [tokens.read_integer(f"a variable of table {number}", 0, len(variables) - 1) for _ in range(rank)]
        if len(set(scope)) < rank:
            raise tokens.make_error(f"table {number} has a variable twice")
        scopes.append([variables[each] for each in scope])
    tables = []
    has_warned = False
    for number, table_scope in enumerate(scopes):
        shape = [len(variable) for variable in table_scope]
        count = tokens.read_integer(f"the number of entries of table {number}", prod(shape), prod(shape))
        weights = np.reshape(tokens.read_weights(count, f"table {number}"), shape)
        if kind.upper() == "BAYES" and table_scope and not _is_normalized(weights, -1):
            _check_order(tokens, weights, number, table_scope)
            if not has_warned:
                # Such tables are common in networks with evidence already applied.
                message = f"the rows of table {number} do not sum to 1; the tables are used as written"
                logger.warning(prefix_location(message, path, tokens.get_line(count)))
            has_warned = True
        tables.append(Table(table_scope, weights, f"f{number}"))
    tokens.check_end("the last table")
    return Product(tables or [1]), variables
