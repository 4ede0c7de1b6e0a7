"""Expression graphs, with SPNs and factor graphs as special cases, compiled to the engine's layers."""

from pcfgspn.expression.cost import TooLarge
from pcfgspn.expression.graph import ExpressionGraph
from pcfgspn.expression.nodes import Indicator, Product, Sum, Table, Variable

__all__ = ["ExpressionGraph", "Indicator", "Product", "Sum", "Table", "TooLarge", "Variable"]
