"""The cost of a query, and the error for one that exceeds the memory limit."""

from decimal import Decimal
from typing import NamedTuple

from pcfgspn.errors import InputError
from pcfgspn.execution.memory import format_bytes


class Cost(NamedTuple):
    products: int  # Multiplications in the upward pass. The downward pass takes twice as many.
    largest: int  # Entries of the largest message.
    memory: int  # Bytes for both passes.


class TooLarge(InputError):
    """A query that was rejected before running. With no `limit`, planning was aborted and `cost` is a lower bound."""

    def __init__(self, cost: Cost, limit: int | None, remedy: str = "") -> None:
        self.cost, self.limit = cost, limit
        need = f"{format_bytes(cost.memory)} of memory (its largest table has {Decimal(cost.largest):.3g} entries)"
        cause = f"at least {need}" if limit is None else f"{need}, but --max-memory is {format_bytes(limit)}"
        super().__init__(f"exact inference needs {cause}{remedy and '; '}{remedy}")

    @classmethod
    def from_table_size(cls, entries: int) -> TooLarge:
        """For a table that exceeds any machine's memory."""
        return cls(Cost(entries, entries, 16 * entries), None)
