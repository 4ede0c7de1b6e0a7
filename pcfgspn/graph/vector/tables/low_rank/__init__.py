"""A bilinear table of low rank, for sums of real floats: W[a, b, c] = the sum over r of H[a, r] L[b, r] R[c, r].

W is never materialised (Cohen, Satta and Collins 2013; Yang, Zhao and Tu 2021). Each node is projected once by L and
once by R, and then a pair of children costs one product for each r. The projections of a stage, over all items, are one
matrix product, so non-empty nodes are packed into the rows of a matrix, by stage and by node.
"""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.native.bits import pack_bits
from pcfgspn.graph.products import choose_stride, transpose
from pcfgspn.graph.vector.child_pairs import allocate_pairs
from pcfgspn.graph.vector.layers import Bilinear
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.tables.low_rank import kernels
from pcfgspn.graph.vector.tables.low_rank.kernels import Matrices, SlotGrads, Slots, Stages
from pcfgspn.graph.vector.wiring import NO_INDEX, Wiring

PRODUCTS_PER_CALL = 1 << 32


class Factors(NamedTuple):
    """Inner nodes have the first A labels, and inputs the first O."""

    inner_lefts: np.ndarray  # (A, R)
    inner_rights: np.ndarray  # (A, R)
    outer_lefts: np.ndarray  # (O, R)
    outer_rights: np.ndarray  # (O, R)
    heads: np.ndarray | None = None  # (A, R), or None for the identity

    def compute_amplification(self) -> float:
        """A bound on any parent's sum of weights, and on the projections' amplification of underflow error."""

        def find_max_column_sum(factor: np.ndarray) -> float:
            return float((np.ones(len(factor), factor.dtype) @ factor).max(initial=1.0))

        left = max(find_max_column_sum(self.inner_lefts), find_max_column_sum(self.outer_lefts))
        right = max(find_max_column_sum(self.inner_rights), find_max_column_sum(self.outer_rights))
        return left * right * (1.0 if self.heads is None else find_max_column_sum(self.heads.T))


def _pack_matrices(factors: list[np.ndarray], like: np.ndarray, arena: Arena, name: str) -> Matrices:
    label_count, rank = like.shape
    by_label = arena.empty(f"{name} by label", (len(factors), label_count, choose_stride(rank, like.dtype)), like.dtype)
    by_rank = arena.empty(f"{name} by rank", (len(factors), rank, choose_stride(label_count, like.dtype)), like.dtype)
    by_label[..., rank:] = 0
    by_rank[..., label_count:] = 0
    for index, factor in enumerate(factors):
        by_label[index, :, :rank] = factor
        transpose(by_rank[index], by_label[index], label_count, rank)
    return Matrices(by_label, by_rank, by_label[:0])


def _build_stages(wiring: Wiring) -> Stages:
    """Finds each stage's left and right children. In a chart, no suffix is a left child and no prefix a right one."""
    edges = np.append(0, wiring.child_ranges.first + np.array(wiring.stages))
    is_child = np.ones((edges[-1], 2), bool) if wiring.child_indices is None else wiring.child_indices != NO_INDEX
    nodes = np.arange(edges[-1])[:, None]
    ends = np.maximum.reduceat(np.where(is_child, nodes + 1, 0), edges[:-1])
    begins = np.minimum.reduceat(np.where(is_child, nodes, edges[-1]), edges[:-1])
    children = np.stack([np.minimum(begins, ends), ends], axis=2)
    return Stages(edges, children)


class LowRankTable:
    """A table over `size` labels, valid until `arena` is reused. Its tallies must have the factors' dtype."""

    def __init__(self, factors: Factors, size: int, arena: Arena) -> None:
        self.factors = factors
        heads = [] if factors.heads is None else [factors.heads]
        self._matrices = (
            _pack_matrices([factors.inner_lefts, factors.inner_rights], factors.inner_lefts, arena, "inner"),
            _pack_matrices([factors.outer_lefts, factors.outer_rights], factors.outer_lefts, arena, "outer"),
            _pack_matrices(heads, factors.inner_lefts, arena, "heads"),
        )
        self.tally_size = sum(matrices.by_label.size for matrices in self._matrices)
        self._parent_bits = pack_bits(np.arange(size) < len(factors.inner_lefts))
        self._growth = factors.compute_amplification()

    def _attach_tally(self, tally: np.ndarray) -> list[Matrices]:
        parts = np.split(tally, np.cumsum([matrices.by_label.size for matrices in self._matrices[:-1]]))
        return [
            matrices._replace(derivatives=part.reshape(-1, *matrices.by_label.shape[1:]))
            for matrices, part in zip(self._matrices, parts, strict=True)
        ]

    def get_derivatives(self, tally: np.ndarray) -> Factors:
        """The derivatives with respect to the factors, as views of `tally`."""
        rank = self.factors.inner_lefts.shape[1]
        return Factors(*(factor[:, :rank] for matrices in self._attach_tally(tally) for factor in matrices.derivatives))

    def _allocate_rows(self, messages: Messages, name: str, input_count: int, count: int) -> list[np.ndarray]:
        """Matrices with a row for each item and node, over input labels, inner labels and ranks."""
        inner, outer, _ = self._matrices

        def allocate(kind: str, nodes: int, like: np.ndarray) -> np.ndarray:
            return messages.arena.empty(f"{name} {kind}", (len(messages) * nodes, like.shape[2]), messages.dtype)

        values = allocate("values", count, inner.by_rank)
        sums = values if self.factors.heads is None else allocate("sums", count, inner.by_label)
        return [allocate("inputs", input_count, outer.by_rank), values, sums]

    def _allocate_slots(self, wiring: Wiring, messages: Messages) -> Slots:
        arena = messages.arena
        item_count, node_count = messages.nodes.scales.shape
        inputs, values, sums = self._allocate_rows(messages, "packed", wiring.child_ranges.first, node_count)
        return Slots(
            stages=_build_stages(wiring),
            slots=np.empty((item_count, node_count), np.int64),
            first_slots=np.zeros(node_count + 1, np.int64),
            max_scales=np.empty(len(sums), np.int64),
            errors=np.empty(len(sums)),
            inputs=inputs,
            values=values,
            sums=sums,
            projections=arena.empty("projections", (2, *sums.shape), messages.dtype),
            pairs=allocate_pairs(wiring),
            parent_bits=self._parent_bits,
            amplification=self._growth,
        )

    def _split_into_chunks(self, chart: Slots) -> list[np.ndarray]:
        """The inner stages, in chunks short enough that no kernel call delays Ctrl-C."""
        cumulative = chart.stages.edges[2:] * len(chart.slots) * self._matrices[0].by_label.size
        return np.split(1 + np.arange(len(cumulative)), np.flatnonzero(np.diff(cumulative // PRODUCTS_PER_CALL)) + 1)

    def upward(self, layer: Bilinear, messages: Messages) -> None:
        chart = messages.workspaces[layer.table] = self._allocate_slots(layer.wiring, messages)
        inner, outer, heads = self._matrices
        layer_pass = layer.build_pass(messages)
        kernels.project_inputs(messages.semiring, layer_pass, chart, outer)
        for stages in self._split_into_chunks(chart):
            kernels.upward(messages.semiring, layer_pass, stages, chart, inner, heads)

    def downward(self, layer: Bilinear, messages: Messages) -> None:
        chart = messages.workspaces[layer.table]
        tally = messages.get_tally(layer.table)
        inner, outer, heads = self._attach_tally(tally) if len(tally) else self._matrices
        widest = int(np.diff(layer.wiring.stages).max(initial=0))
        projection_grads = messages.arena.full("projection gradients", chart.projections.shape, messages.dtype, 0)
        grads = SlotGrads(
            projection_grads, *self._allocate_rows(messages, "gradient", layer.wiring.child_ranges.first, widest)
        )
        layer_pass = layer.build_pass(messages)
        for stages in reversed(self._split_into_chunks(chart)):
            kernels.downward(messages.semiring, layer_pass, stages, chart, inner, heads, grads)
        kernels.project_inputs_adjoint(messages.semiring, layer_pass, chart, outer, grads)
