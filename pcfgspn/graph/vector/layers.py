"""The layers of graphs whose nodes hold a vector of labels. Each ends with a linear closure."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pcfgspn.graph.native.bits import set_bit
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import irregular_kernel
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE, Semiring, plus, times, to_real, zero
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.nodes import (
    LayerPass,
    NodeClosure,
    Nodes,
    clear_node,
    close_node,
    close_node_adjoint,
    get_factor,
    is_blocked,
)
from pcfgspn.graph.vector.wiring import Wiring


@bundle
class Rows(NamedTuple):
    """Sparse vectors for input nodes. Row r has the entries `starts[r]` to `starts[r + 1]`. Labels may repeat."""

    starts: np.ndarray  # (R + 1,) int64
    labels: np.ndarray  # (E,) uint32
    weights: np.ndarray  # (E,)

    @classmethod
    def of(cls, semiring: Semiring, matrix: np.ndarray) -> Rows:
        """From real weights (R, L)."""
        rows, labels = np.nonzero(matrix)
        starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
        return cls(starts, labels.astype(np.uint32), semiring.lift(matrix[rows, labels].astype(float)))

    @property
    def tally_size(self) -> int:
        return len(self.weights)

    def counts(self, tally: np.ndarray) -> np.ndarray:
        """The expected count of each entry."""
        return tally


@bundle
class _InputRows(NamedTuple):
    """Node `first + i` of an item is row `inputs[item, i]` of `rows`."""

    first: int
    inputs: np.ndarray
    rows: Rows


@dataclass(frozen=True)
class Input:
    """Node `first + i` is row `inputs[:, column + i]` of `table`."""

    first: int
    count: int
    table: str
    closure: str
    column: int = 0

    def upward(self, messages: Messages) -> None:
        _read_rows(messages.semiring, messages.nodes, self._select_rows(messages), messages.get_closure(self.closure))
        messages.check_divergence()

    def downward(self, messages: Messages) -> None:
        closure = messages.get_closure(self.closure)
        tally = messages.get_tally(self.table)
        _count_rows(messages.semiring, messages.nodes, self._select_rows(messages), closure, messages.adjoints, tally)
        messages.check_divergence()

    def _select_rows(self, messages: Messages) -> _InputRows:
        inputs = np.ascontiguousarray(messages.inputs[:, self.column : self.column + self.count])
        return _InputRows(self.first, inputs, messages.tables[self.table])


class BilinearRules(NamedTuple):
    """W[parents[r], lefts[r], rights[r]] = weights[r], over `size` labels. The weights are entries of a semiring."""

    size: int
    parents: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray
    weights: np.ndarray
    inner: np.ndarray | None = None  # The child labels that non-input nodes can have, if known
    outer: np.ndarray | None = None  # The child labels that input nodes can have, if known
    grouped: bool = False  # Whether most labels are nonzero together, as in a latent grammar

    @classmethod
    def of(cls, semiring: Semiring, array: np.ndarray) -> BilinearRules:
        """From real weights W (L, L, L). The rules are its nonzero entries, in C order."""
        parents, lefts, rights = np.nonzero(array)
        return cls(len(array), parents, lefts, rights, semiring.lift(array[parents, lefts, rights].astype(float)))

    def mask_labels(self, labels: np.ndarray) -> np.ndarray:
        """(size,) bool: true at `labels`."""
        return np.bincount(labels, minlength=self.size) > 0

    def compute_amplification(self) -> float:
        """The largest sum of one parent's weights, and at least 1. It bounds error growth in scaled reals."""
        return float(np.bincount(self.parents, self.weights.real).max(initial=1.0))


class BilinearTable(Protocol):
    """The weights W[a, b, c], in a layout that suits their sparsity, with the kernels for that layout."""

    batch_bytes: int
    """The batch size in bytes at which the kernels run fastest."""
    tally_size: int
    """The length of the array in which the downward pass accumulates counts, in the table's internal order."""

    def __init__(self, semiring: Semiring, rules: BilinearRules) -> None: ...

    @staticmethod
    def supports(semiring: Semiring, rules: BilinearRules) -> bool: ...

    @staticmethod
    def cost(rules: BilinearRules) -> float:
        """The relative time of a pass. One rule of the sparse table costs 1."""

    def counts(self, tally: np.ndarray) -> np.ndarray:
        """The expected counts of the rules, in their original order."""

    def upward(self, layer: Bilinear, messages: Messages) -> None: ...

    def downward(self, layer: Bilinear, messages: Messages) -> None: ...

    def estimate_workspace_bytes(self, inputs: int, nodes: int) -> int:
        """The memory that one item's upward pass needs in addition to its messages."""


@dataclass(frozen=True)
class Bilinear:
    """out[a] = the sum, over a node's pairs of children (l, r) and over b and c, of W[a, b, c] l[b] r[c]."""

    wiring: Wiring
    table: str
    closure: str

    def upward(self, messages: Messages) -> None:
        messages.tables[self.table].upward(self, messages)
        messages.check_divergence()

    def downward(self, messages: Messages) -> None:
        messages.tables[self.table].downward(self, messages)
        messages.check_divergence()

    def build_pass(self, messages: Messages) -> LayerPass:
        """The arguments that a table's kernels need from this layer and `messages`."""
        closure, tally = messages.get_closure(self.closure), messages.get_tally(self.table)
        return LayerPass(messages.nodes, self.wiring.child_ranges, closure, messages.adjoints, tally)

    # For tables without kernels, in unscaled semirings

    def close(self, messages: Messages, node: int, sums: np.ndarray) -> None:
        """Computes a node's values from its `sums` (B, L), by applying its evidence and the closure."""
        source = _to_input_rows(messages, node, sums)
        _read_rows(messages.semiring, messages.nodes, source, messages.get_closure(self.closure))

    def close_adjoint(self, messages: Messages, node: int) -> np.ndarray:
        """The adjoint of `close`. Returns the adjoints of the node's sums. (B, L)"""
        source = _to_input_rows(messages, node, messages.nodes.values[:, node])
        closure = messages.get_closure(self.closure)
        _count_rows(messages.semiring, messages.nodes, source, closure, messages.adjoints, np.empty(0))
        has_adjoints = messages.all_labels | (messages.nodes.scales[:, node] != EMPTY_NODE_SCALE)
        return np.where(has_adjoints[:, None], messages.adjoints[:, node], messages.semiring.zero)


def _to_input_rows(messages: Messages, node: int, vectors: np.ndarray) -> _InputRows:
    """Wraps `vectors` (B, L) as the rows of one input node."""
    items, labels = np.nonzero(vectors != messages.semiring.zero)
    rows = Rows(np.searchsorted(items, np.arange(len(vectors) + 1)), labels.astype(np.uint32), vectors[items, labels])
    return _InputRows(node, np.arange(len(vectors), dtype=np.int32).reshape(-1, 1), rows)


@irregular_kernel
def _read_rows(semiring: Semiring, nodes: Nodes, source: _InputRows, closure: NodeClosure) -> None:
    first, inputs, rows = source
    for item in range(inputs.shape[0]):
        for i in range(inputs.shape[1]):
            values, nonzero = clear_node(semiring, nodes, item, first + i)
            if is_blocked(nodes, item, first + i):
                continue
            begin = rows.starts[inputs[item, i]]
            end = rows.starts[inputs[item, i] + 1]
            for entry in range(begin, end):
                label = rows.labels[entry]
                values[label] = plus(semiring, values[label], rows.weights[entry])
                set_bit(nonzero, label)
            close_node(semiring, nodes, item, first + i, closure, 0, max(end - begin, 1) * nodes.underflow)


@irregular_kernel
def _count_rows(
    semiring: Semiring, nodes: Nodes, source: _InputRows, closure: NodeClosure, adjoints: np.ndarray, tally: np.ndarray
) -> None:
    first, inputs, rows = source
    for item in range(inputs.shape[0]):
        for i in range(inputs.shape[1]):
            node = first + i
            adjoint = pointer(adjoints, item, node)
            close_node_adjoint(semiring, nodes, item, node, closure, adjoint)
            if not len(tally) or nodes.scales[item, node] == EMPTY_NODE_SCALE:
                continue
            factor = get_factor(semiring, adjoint, -nodes.scales[item, node])
            for entry in range(rows.starts[inputs[item, i]], rows.starts[inputs[item, i] + 1]):
                if adjoint[rows.labels[entry]] == zero(semiring, adjoint):
                    continue  # An unused entry's rescaled weight may overflow, and inf * 0 is NaN.
                weight = times(semiring, rows.weights[entry], factor)
                tally[entry] += to_real(semiring, times(semiring, weight, adjoint[rows.labels[entry]]))
