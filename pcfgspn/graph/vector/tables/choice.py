"""Selects the table for a set of rules."""

from pcfgspn.graph.semirings import Semiring
from pcfgspn.graph.vector.layers import BilinearRules, BilinearTable
from pcfgspn.graph.vector.tables.dense import DenseTable
from pcfgspn.graph.vector.tables.lanes import LaneTable
from pcfgspn.graph.vector.tables.reference import ReferenceTable
from pcfgspn.graph.vector.tables.sparse import SparseTable
from pcfgspn.graph.vector.tables.strips import StripTable

__all__ = ["TABLES", "BilinearRules", "BilinearTable", "bilinear_table", "is_dense"]

TABLES: tuple[type[BilinearTable], ...] = (DenseTable, LaneTable, StripTable, SparseTable, ReferenceTable)
"""A tie in cost goes to the earlier table."""


def bilinear_table(semiring: Semiring, rules: BilinearRules) -> BilinearTable:
    """Builds the cheapest table that supports `semiring` and `rules`."""
    supported = [table for table in TABLES if table.supports(semiring, rules)]
    return min(supported, key=lambda table: table.cost(rules))(semiring, rules)


def is_dense(rules: BilinearRules) -> bool:
    """Whether the dense table is cheaper than the sparse one, so that `inner` and `outer` are worth computing."""
    return DenseTable.cost(rules) <= SparseTable.cost(rules)
