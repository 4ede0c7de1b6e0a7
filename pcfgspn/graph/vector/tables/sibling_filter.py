"""The products that a sparse layer may skip when only the root's derivations matter.

In some wirings a node has only one input as its right sibling, and one as its left. A label is then *useful* at the
node only if it pairs with a label of that input, or with one that inner nodes can have. A product is useful only if it
leads to such a label.
"""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.closure import LinearEdges
from pcfgspn.graph.native.bits import count_words, pack_bits
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import find_lowest_bit, pointer
from pcfgspn.graph.native.jit import step
from pcfgspn.graph.vector.nodes import Nodes
from pcfgspn.graph.vector.tables.label_pairs import LabelPairs
from pcfgspn.graph.vector.wiring import LEFT, RIGHT

# Beyond these limits, building the filter costs more than it saves.
MAX_BITS = 1 << 25
MAX_CHAIN_LENGTH = 32

NO_SIBLING = -1
ANY_SIBLING = -2


@bundle
class SiblingFilter(NamedTuple):
    """`bits[rows[x], s]` is what is useful at a node on side s whose sibling is an input with label x.

    It is a bit set of labels followed by one of label pairs. Row 0 is for all labels of inner nodes.
    """

    rows: np.ndarray  # (L,) int64
    bits: np.ndarray  # (X, 2, label words + pair words) int64


def _propagate_bits(bits: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> bool:
    """ORs rows along the edges to a fixed point. Returns False if that takes over MAX_CHAIN_LENGTH rounds."""
    for _ in range(MAX_CHAIN_LENGTH):
        before = bits[targets]
        np.bitwise_or.at(bits, targets, bits[sources])
        if (bits[targets] == before).all():
            return True
    return False


def _transpose_bits(bits: np.ndarray, columns: int) -> np.ndarray:
    flags = np.unpackbits(bits.view(np.uint8), axis=1, count=columns, bitorder="little")
    return pack_bits(np.ascontiguousarray(flags.T))


def find_inner_labels(size: int, parents: np.ndarray, edges: LinearEdges) -> np.ndarray | None:
    """(L,) bool: the labels that non-input nodes can have. None if a unary chain is too long."""
    is_inner = np.bincount(parents, minlength=size) > 0
    return is_inner if _propagate_bits(is_inner, edges.sources, edges.targets) else None


def build_sibling_filter(size: int, pairs: LabelPairs, edges: LinearEdges) -> SiblingFilter | None:
    pair_count = len(pairs.labels)
    is_inner = find_inner_labels(size, pairs.parents, edges)
    if not pair_count or is_inner is None:
        return None
    is_outer = (np.bincount(pairs.labels.ravel(), minlength=size) > 0) & ~is_inner
    rows = np.cumsum(is_outer) * is_outer
    row_count = int(is_outer.sum()) + 1
    if row_count * (size + len(pairs.parents)) > MAX_BITS:
        return None

    pair_of_rule = np.repeat(np.arange(pair_count), np.diff(pairs.starts))
    sides = []
    for side, other_side in (LEFT, RIGHT), (RIGHT, LEFT):
        # For each label, and then each pair, compute the set of sibling rows with which it is useful.
        sibling_rows = rows[pairs.labels[:, other_side]]
        label_bits = np.zeros((size, count_words(row_count)), np.int64)
        np.bitwise_or.at(label_bits, (pairs.labels[:, side], sibling_rows >> 6), 1 << (sibling_rows & 63))
        before_closure = label_bits.copy()
        if not _propagate_bits(before_closure, edges.targets, edges.sources):
            return None
        pair_bits = np.zeros((pair_count, count_words(row_count)), np.int64)
        np.bitwise_or.at(pair_bits, pair_of_rule, before_closure[pairs.parents])
        sides.append(np.hstack([_transpose_bits(label_bits, row_count), _transpose_bits(pair_bits, row_count)]))
    return SiblingFilter(rows, np.stack(sides, axis=1))


@step
def gather_useful_bits(nodes: Nodes, item: int, sibling_filter: SiblingFilter, useful: Any) -> None:
    """Fills `useful[i]` (2, words) with what is useful in siblings of input i, except the last two rows."""
    words = 2 * sibling_filter.bits.shape[2]
    for node in range(len(useful) - 2):
        out = pointer(useful, node)
        nonzero = pointer(nodes.nonzero_labels, item, node)
        for word in range(words):
            out[word] = pointer(sibling_filter.bits)[word]
        for label_word in range(nodes.nonzero_labels.shape[2]):
            labels = nonzero[label_word]
            while labels:
                label = 64 * label_word + find_lowest_bit(labels)
                labels &= labels - 1
                row = pointer(sibling_filter.bits, pointer(sibling_filter.rows)[label])
                for word in range(words):
                    out[word] |= row[word]
