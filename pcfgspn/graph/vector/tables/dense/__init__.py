"""A bilinear table with most weights non-zero, for sums, maxima and residues in real floats.

A node's children are inputs or inner nodes of the same layer, and each kind has separate labels. Pairs of inner
children are summed as outer products, and one matrix product applies the weights to a group of nodes. An input is
contracted with the weights once, for all its parents.
"""

import threading
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.native.bits import pack_bits
from pcfgspn.graph.products import choose_stride, transpose
from pcfgspn.graph.semirings import Semiring
from pcfgspn.graph.tiles import pad_to_vectors
from pcfgspn.graph.vector.child_pairs import allocate_pairs
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.nodes import LayerPass
from pcfgspn.graph.vector.tables.dense import downward, upward
from pcfgspn.graph.vector.tables.dense.downward import DenseGrads
from pcfgspn.graph.vector.tables.dense.upward import DenseArrays, DenseWorkspace, Packed
from pcfgspn.graph.vector.wiring import Wiring

# Matrix products beat the sparse kernel once a tenth of all possible rules are there.
COST_PER_ENTRY = 0.1
FIXED_COST = 200
GROUP = 24  # Nodes per matrix product with the weights
INPUT_GROUP = 48  # Inputs per matrix product
PRODUCTS_PER_CALL = 1 << 31
BATCH_BYTES = 16 << 20


class WeightBlocks(NamedTuple):
    """The weights [b, c, a] for each kind of left and right child."""

    inner_inner: np.ndarray  # (I, I, A)
    outer_inner: np.ndarray  # (O, I, A)
    inner_outer: np.ndarray  # (I, O, A)
    outer_outer: np.ndarray  # (O, O, A)


class BlockLabels(NamedTuple):
    """The labels along the blocks' axes, out of `size`. Inner nodes can have `inner`, and inputs `outer`."""

    size: int
    parents: np.ndarray  # (A,)
    inner: np.ndarray  # (I,)
    outer: np.ndarray  # (O,)


def _get_capacity(rows: int, columns: int, dtype: Any) -> int:
    """The capacity of a matrix whose rows are unpadded, but are accessed in whole vectors."""
    return pad_to_vectors((rows - 1) * columns + pad_to_vectors(columns, dtype), dtype)


class BlockTable:
    """A dense table from its blocks. `amplification` is at least 1, and at least any parent's sum of weights.

    It is valid until `arena` is reused.
    """

    def __init__(
        self, semiring: Semiring, blocks: WeightBlocks, labels: BlockLabels, amplification: float, arena: Arena
    ) -> None:
        dtype = blocks.inner_inner.dtype
        inner_count = len(labels.inner)
        outer_count = len(labels.outer)
        parent_count = len(labels.parents)
        sibling_counts = np.array([inner_count, inner_count, outer_count])
        segments = np.cumsum([0, *(_get_capacity(count, parent_count, dtype) for count in sibling_counts)])
        inner_shape = (inner_count**2, pad_to_vectors(parent_count, dtype))
        self._arena = arena
        self._lock = threading.Lock()
        self._transposes: tuple[np.ndarray, np.ndarray] | None = None
        self._weights = DenseArrays(
            parents=labels.parents.astype(np.uint32),
            parent_bits=pack_bits(np.bincount(labels.parents, minlength=labels.size) > 0),
            inner=labels.inner.astype(np.uint32),
            outer=labels.outer.astype(np.uint32),
            sibling_counts=sibling_counts,
            segments=segments,
            for_inner=arena.full("for inner", inner_shape, dtype, semiring.zero),
            for_outer=arena.full("for outer", (outer_count, choose_stride(segments[-1], dtype)), dtype, semiring.zero),
            amplification=amplification,
        )
        for view, block in zip(self._get_views(self._weights.for_inner, self._weights.for_outer), blocks, strict=True):
            view[...] = block
        self._is_inner = np.bincount(labels.inner, minlength=labels.size) > 0
        self.tally_size = self._weights.for_inner.size + self._weights.for_outer.size
        self.batch_bytes = max(BATCH_BYTES, 2 * self._weights.for_outer.nbytes)

    def _get_views(self, for_inner: np.ndarray, for_outer: np.ndarray) -> WeightBlocks:
        """Views of two arrays with the layout of the kernels' weights."""
        weights = self._weights
        parent_count = len(weights.parents)
        by_input = for_outer.reshape(len(weights.outer), -1)
        left_of_inner, right_of_inner, left_of_input = (
            by_input[:, first : first + count * parent_count].reshape(-1, count, parent_count)
            for first, count in zip(weights.segments, weights.sibling_counts, strict=False)
        )
        inner_inner = for_inner.reshape(len(weights.inner), len(weights.inner), -1)[..., :parent_count]
        return WeightBlocks(inner_inner, left_of_inner, right_of_inner.swapaxes(0, 1), left_of_input)

    def get_derivatives(self, tally: np.ndarray) -> WeightBlocks:
        """The derivatives with respect to the weights, as views of `tally`."""
        return self._get_views(*np.split(tally, [self._weights.for_inner.size]))

    def _transpose(self, name: str, matrix: np.ndarray, width: int) -> np.ndarray:
        out = self._arena.full(name, (matrix.shape[1], width), matrix.dtype, 0)
        transpose(out, matrix, *matrix.shape)
        return out

    def _get_transposed_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Only downward passes need these."""
        weights = self._weights
        dtype = weights.for_inner.dtype
        with self._lock:
            if self._transposes is None:
                self._transposes = (
                    self._transpose("for inner T", weights.for_inner, self._product_capacity),
                    self._transpose("for outer T", weights.for_outer, pad_to_vectors(len(weights.outer), dtype)),
                )
            return self._transposes

    @property
    def _product_capacity(self) -> int:
        size = len(self._weights.inner)
        dtype = self._weights.for_inner.dtype
        return choose_stride(_get_capacity(size, size, dtype), dtype)

    def estimate_workspace_bytes(self, inputs: int, nodes: int) -> int:
        weights = self._weights
        return nodes * len(weights.inner) * weights.for_outer.itemsize + inputs * weights.for_outer[0].nbytes

    def _split_into_chunks(self, layer: Bilinear, messages: Messages) -> list[tuple[LayerPass, np.ndarray]]:
        """The stage boundaries, in chunks short enough that no kernel call delays Ctrl-C."""
        wiring = layer.wiring
        at_root = below_root = layer.build_pass(messages)
        closure = at_root.closure
        if messages.root_only and wiring.siblings is not None and not self._is_inner[closure.edges.targets].any():
            # No unary rule's parent, such as a start symbol, is a child label, so only the root needs the closure.
            no_program = closure.program._replace(sources=closure.program.sources[:0])
            below_root = at_root._replace(closure=closure._replace(program=no_program, tally=closure.tally[:0]))
        chunk_size = GROUP * (1 + PRODUCTS_PER_CALL // (GROUP * len(messages) * self._weights.for_inner.size))
        last = wiring.stages[-2]
        return [
            (layer_pass, wiring.slice_stages(first, min(first + chunk_size, end)))
            for layer_pass, begin, end in [(below_root, 0, last), (at_root, last, len(wiring))]
            for first in range(begin, end, chunk_size)
        ]

    def _allocate_packed(self, name: str, wiring: Wiring, messages: Messages) -> Packed:
        def allocate(kind: str, nodes: tuple[int, ...], labels: np.ndarray) -> np.ndarray:
            shape = (*nodes, pad_to_vectors(len(labels), messages.dtype))
            return messages.arena.full(f"{name} {kind}", shape, messages.dtype, 0)

        inputs = allocate("inputs", (len(messages), wiring.child_ranges.first), self._weights.outer)
        return Packed(inputs, allocate("inner", messages.nodes.scales.shape, self._weights.inner))

    def _allocate_workspace(self, wiring: Wiring, messages: Messages) -> DenseWorkspace:
        def allocate(name: str, *shape: int) -> np.ndarray:
            # `add_row_products` reads past the last row of a matrix.
            padding = pad_to_vectors(1, np.float32) * (1 + max(len(weights.parents), len(weights.inner)))
            return messages.arena.empty(name, (prod(shape) + padding,), messages.dtype)[:-padding].reshape(shape)

        weights = self._weights
        packed = self._allocate_packed("packed", wiring, messages)
        return DenseWorkspace(
            packed=packed,
            contracted=allocate("contracted", len(messages) * wiring.child_ranges.first * weights.for_outer.shape[1]),
            input_pairs=wiring.input_pairs,
            inputs=allocate("inputs", INPUT_GROUP, packed.inputs.shape[2]),
            max_scales=messages.arena.empty("max scales", messages.nodes.scales.shape, np.int64),
            pairs=allocate_pairs(wiring),
            lefts=allocate("lefts", wiring.max_pair_count, packed.inner.shape[2]),
            rights=allocate("rights", wiring.max_pair_count, packed.inner.shape[2]),
            vector=allocate("vector", max(packed.inner.shape[2], packed.inputs.shape[2], weights.for_inner.shape[1])),
            items=np.empty(GROUP, np.int64),
            members=np.empty(GROUP, np.int64),
            errors=np.empty(GROUP),
            products=allocate("products", GROUP, self._product_capacity),
            sums=allocate("sums", GROUP, weights.for_inner.shape[1]),
        )

    def upward(self, layer: Bilinear, messages: Messages) -> None:
        workspace = messages.workspaces[layer.table] = self._allocate_workspace(layer.wiring, messages)
        upward.contract_inputs(messages.semiring, messages.nodes, self._weights, workspace)
        for layer_pass, stages in self._split_into_chunks(layer, messages):
            upward.upward(messages.semiring, layer_pass, stages, self._weights, workspace)

    def _allocate_grads(self, wiring: Wiring, messages: Messages, tally: np.ndarray) -> DenseGrads:
        def allocate(name: str, *shape: int) -> np.ndarray:
            return messages.arena.empty(f"{name} gradient", shape, messages.dtype)

        weights = self._weights
        packed = self._allocate_packed("packed gradient", wiring, messages)
        inner_tally, outer_tally = np.split(tally, [weights.for_inner.size])
        by_parent, by_sibling = self._get_transposed_weights()
        width, max_segment = weights.for_inner.shape[1], np.diff(weights.segments).max()
        max_pair_count = int(np.diff(wiring.input_pairs.bounds).max(initial=0))
        return DenseGrads(
            packed=packed,
            sums=allocate("sums", *messages.nodes.scales.shape, width),
            for_inner=inner_tally.reshape(-1, width),
            for_outer=outer_tally.reshape(-1, weights.for_outer.shape[1]),
            contracted=allocate("contracted", INPUT_GROUP, choose_stride(max_segment, messages.dtype)),
            inputs=allocate("inputs", INPUT_GROUP, packed.inputs.shape[2]),
            rights=allocate("rights", wiring.max_pair_count, packed.inner.shape[2]),
            by_parent=by_parent,
            by_sibling=by_sibling,
            siblings=allocate("siblings", max_pair_count, max(packed.inner.shape[2], packed.inputs.shape[2])),
            parents=allocate("parents", max_pair_count, width),
        )

    def downward(self, layer: Bilinear, messages: Messages) -> None:
        workspace = messages.workspaces[layer.table]
        tally = local_tally = messages.get_tally(layer.table)
        if tally.dtype != messages.dtype:
            local_tally = messages.arena.full("local tally", tally.shape, messages.dtype, 0)
        grads = self._allocate_grads(layer.wiring, messages, local_tally)
        for layer_pass, stages in reversed(self._split_into_chunks(layer, messages)):
            downward.downward(messages.semiring, layer_pass, stages, self._weights, workspace, grads)
        downward.contract_inputs_adjoint(messages.semiring, layer.build_pass(messages), self._weights, workspace, grads)
        if local_tally is not tally:
            tally += local_tally


class DenseTable(BlockTable):
    """W[parents[r], lefts[r], rights[r]] = weights[r], over `size` labels."""

    @staticmethod
    def supports(semiring: Semiring, rules: BilinearRules) -> bool:
        known = rules.inner is not None and rules.outer is not None and len(rules.inner) and len(rules.outer)
        return bool(known) and (semiring.idempotent or not semiring.in_logs) and rules.weights.dtype.kind == "f"

    @staticmethod
    def cost(rules: BilinearRules) -> float:
        children = float((rules.mask_labels(rules.lefts) | rules.mask_labels(rules.rights)).sum())
        return max(FIXED_COST, COST_PER_ENTRY * float(rules.mask_labels(rules.parents).sum()) * children**2)

    def __init__(self, semiring: Semiring, rules: BilinearRules) -> None:
        is_parent = rules.mask_labels(rules.parents)
        labels = BlockLabels(rules.size, np.flatnonzero(is_parent), np.asarray(rules.inner), np.asarray(rules.outer))
        # The full tensor is [b, c, a], with one extra child index for labels that no node has.
        children = np.union1d(labels.inner, labels.outer)
        child = np.full(rules.size, len(children))
        child[children] = np.arange(len(children))
        parent = np.cumsum(is_parent) - 1
        self._shape = (len(children) + 1, len(children) + 1, len(labels.parents))
        coordinates = (child[rules.lefts], child[rules.rights], parent[rules.parents])
        self._indices = np.ravel_multi_index(coordinates, self._shape)
        self._rule_weights = rules.weights
        tensor = np.full(self._shape, semiring.zero, rules.weights.dtype)
        tensor.ravel()[self._indices] = rules.weights

        inner = child[labels.inner]
        outer = child[labels.outer]
        self._parts = (np.ix_(inner, inner), np.ix_(outer, inner), np.ix_(inner, outer), np.ix_(outer, outer))
        blocks = WeightBlocks(*(tensor[part] for part in self._parts))
        super().__init__(semiring, blocks, labels, rules.compute_amplification(), Arena())

    def counts(self, tally: np.ndarray) -> np.ndarray:
        tensor = np.zeros(self._shape)
        for part, derivatives in zip(self._parts, self.get_derivatives(tally), strict=True):
            tensor[part] += derivatives
        return self._rule_weights * tensor.take(self._indices)
