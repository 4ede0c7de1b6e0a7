"""A sparse table for long inputs and few labels, which sums over splits in vector lanes.

A node's left children are a range of `ChildRanges.children`, and so are its right children. A strip holds one label's
values in the order of that array, so the sum over splits is a dot product of two contiguous slices.

Only *inner* pairs need that: those whose two labels can both cover more than one input. A label that only inputs have,
such as the preterminal for a word within a rule, occurs only in a node's first or last split.
"""

import numpy as np

from pcfgspn.graph.closure import Linear
from pcfgspn.graph.native.bits import pack_bits
from pcfgspn.graph.native.simd import VECTOR_BYTES
from pcfgspn.graph.semirings import LOG, Semiring
from pcfgspn.graph.vector.child_pairs import allocate_pairs
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.tables.label_pairs import LabelPairs
from pcfgspn.graph.vector.tables.sibling_filter import find_inner_labels
from pcfgspn.graph.vector.tables.sparse import SparseTable
from pcfgspn.graph.vector.tables.strips import kernels
from pcfgspn.graph.vector.tables.strips.kernels import StripRules, Strips
from pcfgspn.graph.vector.wiring import LEFT, RIGHT

MAX_INNER_PAIRS = 63  # Their bit set is one word.
PRODUCTS_PER_CALL = 1 << 28


class StripTable(SparseTable):
    """Falls back to the sparse table if the input is short, or the wiring does not support strips."""

    min_split_count = 32
    """Strips are faster if some node has this many splits."""

    @staticmethod
    def supports(semiring: Semiring, rules: BilinearRules) -> bool:
        has_vectors = semiring != LOG and rules.weights.dtype.kind == "f"
        return has_vectors and _may_have_few_inner_pairs(rules)

    def __init__(self, semiring: Semiring, rules: BilinearRules) -> None:
        super().__init__(semiring, rules)
        self._arrays: dict[Linear, StripRules | None] = {}

    def estimate_workspace_bytes(self, inputs: int, nodes: int) -> int:
        strips = min(self.size, len(self.pairs.labels), MAX_INNER_PAIRS)
        child_bytes = strips * self.pairs.weights.itemsize + 12  # With a scale and a set of pairs
        strip_bytes = (inputs > self.min_split_count) * 2 * nodes * child_bytes
        return super().estimate_workspace_bytes(inputs, nodes) + strip_bytes

    def _get_arrays(self, layer: Bilinear, messages: Messages) -> StripRules | None:
        if layer.wiring.max_pair_count < self.min_split_count:
            return None
        closure = messages.tables[layer.closure]
        if closure not in self._arrays:
            is_inner = find_inner_labels(self.size, self.pairs.parents, closure.edges)
            self._arrays[closure] = _sort_pairs(self.pairs, is_inner)
        if self._arrays[closure] is None or layer.wiring.child_indices is None:
            return None
        return self._arrays[closure]

    def upward(self, layer: Bilinear, messages: Messages) -> None:
        table = self._get_arrays(layer, messages)
        if table is None:
            super().upward(layer, messages)
            return
        strips = messages.workspaces[layer.table] = _allocate_strips(layer, messages, table)
        layer_pass = layer.build_pass(messages)
        for number, rows in enumerate(_split_into_chunks(layer, messages, table)):
            kernels.upward(messages.semiring, layer_pass, rows, table, strips, number == 0)

    def downward(self, layer: Bilinear, messages: Messages) -> None:
        table = self._get_arrays(layer, messages)
        if table is None:
            super().downward(layer, messages)
            return
        strips = messages.workspaces[layer.table]
        name = f"{layer.table} strip adjoints"
        adjoints = messages.arena.full(name, strips.values.shape, messages.dtype, messages.semiring.zero)
        strips = strips._replace(adjoints=adjoints)
        layer_pass = layer.build_pass(messages)
        for number, rows in reversed(list(enumerate(_split_into_chunks(layer, messages, table)))):
            kernels.downward(messages.semiring, layer_pass, rows, table, strips, number == 0)


def _may_have_few_inner_pairs(rules: BilinearRules) -> bool:
    """Pairs of parent labels are inner pairs. The closure, which is not known yet, may add more."""
    is_parent = rules.mask_labels(rules.parents)
    inner = is_parent[rules.lefts] & is_parent[rules.rights]
    lefts = rules.lefts[inner].astype(np.int64)
    if rules.mask_labels(lefts).sum() > MAX_INNER_PAIRS:  # Avoids the sort for large grammars
        return False
    return len(np.unique(lefts * rules.size + rules.rights[inner])) <= MAX_INNER_PAIRS


def _sort_pairs(pairs: LabelPairs, is_inner: np.ndarray | None) -> StripRules | None:
    """None if there are too many inner pairs."""
    if is_inner is None:
        return None
    inner_left, inner_right = is_inner[pairs.labels].T
    inner_pairs = np.flatnonzero(inner_left & inner_right)
    if len(inner_pairs) > MAX_INNER_PAIRS:
        return None

    # A strip holds one left label at the indices of left children, and one right label at the others.
    size = len(is_inner)
    strip_labels = np.zeros((2, len(inner_pairs)), np.int64)
    pair_strips = np.zeros((len(inner_pairs), 2), np.int64)
    strip_pairs = np.zeros((2, len(inner_pairs)), np.int64)
    for side in LEFT, RIGHT:
        labels, pair_strips[:, side] = np.unique(pairs.labels[inner_pairs, side], return_inverse=True)
        strip_labels[side, : len(labels)] = labels
        np.bitwise_or.at(strip_pairs[side], pair_strips[:, side], 1 << np.arange(len(inner_pairs)))
    strip_count = pair_strips.max(initial=-1) + 1

    outer_pairs = np.flatnonzero(~(inner_left & inner_right))
    input_sides = np.where(inner_left[outer_pairs], RIGHT, LEFT)
    keys = input_sides * (size + 1) + pairs.labels[outer_pairs, input_sides]
    order = np.argsort(keys, kind="stable")
    outer_starts = np.searchsorted(keys[order], np.arange(2 * (size + 1))).reshape(2, size + 1)
    return StripRules(
        pairs=pairs,
        inner_pairs=inner_pairs,
        pair_strips=pair_strips,
        strip_labels=strip_labels[:, :strip_count].copy(),
        strip_pairs=strip_pairs[:, :strip_count].copy(),
        outer_labels=pack_bits(np.diff(outer_starts) > 0),
        outer_starts=outer_starts,
        outer_pairs=outer_pairs[order],
    )


def _allocate_strips(layer: Bilinear, messages: Messages, table: StripRules) -> Strips:
    arena = messages.arena
    name = f"{layer.table} strip"
    padding = VECTOR_BYTES // messages.dtype.itemsize  # The last vector of a range extends past its end.
    child_shape = (len(messages), len(layer.wiring.child_ranges.children) + padding)
    shape = (len(messages), table.strip_labels.shape[1], child_shape[1])
    values = arena.full(f"{name} values", shape, messages.dtype, messages.semiring.zero)
    assert layer.wiring.child_indices is not None
    return Strips(
        child_indices=layer.wiring.child_indices,
        values=values,
        adjoints=values[:0],
        scales=arena.empty(f"{name} scales", child_shape, np.int32),
        pair_sets=arena.empty(f"{name} pair sets", child_shape, np.int64),
        has_error=np.zeros(len(messages), np.bool_),
        factors=arena.empty(f"{name} factors", (layer.wiring.max_pair_count + padding,), messages.dtype),
        outer_buffer=np.empty(len(table.outer_pairs) + 1, np.int64),
        splits=allocate_pairs(layer.wiring),
    )


def _split_into_chunks(layer: Bilinear, messages: Messages, table: StripRules) -> list[np.ndarray]:
    products_per_split = len(messages) * (len(table.inner_pairs) + 1)
    return layer.wiring.split_into_chunks(PRODUCTS_PER_CALL // products_per_split + 1, blocked=True)
