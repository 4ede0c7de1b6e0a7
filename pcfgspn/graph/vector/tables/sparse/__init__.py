"""A bilinear table with few non-zero weights.

The distinct label pairs (b, c) of the rules are numbered. Each child node gets two bit sets over them: the pairs whose
b is nonzero in it, and those whose c is. An AND of two such sets lists exactly the nonzero products. They are summed
over a node's splits four at a time, and the weights are applied once per node.
"""

import numpy as np

from pcfgspn.graph.native.bits import count_words
from pcfgspn.graph.semirings import Semiring
from pcfgspn.graph.vector.child_pairs import allocate_pairs
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.tables.label_pairs import group_by_pair
from pcfgspn.graph.vector.tables.sibling_filter import ANY_SIBLING, SiblingFilter, build_sibling_filter
from pcfgspn.graph.vector.tables.sparse import kernels
from pcfgspn.graph.vector.tables.sparse.kernels import SparseWorkspace

PRODUCTS_PER_CALL = 1 << 27


class SparseTable:
    batch_bytes = 3 << 20

    @staticmethod
    def supports(semiring: Semiring, rules: BilinearRules) -> bool:
        return True

    @staticmethod
    def cost(rules: BilinearRules) -> float:
        return len(rules.weights)

    def __init__(self, semiring: Semiring, rules: BilinearRules) -> None:
        self.pairs, self._order = group_by_pair(rules)
        self.size = rules.size
        self.tally_size = len(rules.weights)
        self._pair_words = max(count_words(len(self.pairs.labels)), 1)
        self._filters: dict[object, SiblingFilter | None] = {}

    def counts(self, tally: np.ndarray) -> np.ndarray:
        counts = np.empty_like(tally)
        counts[self._order] = tally
        return counts

    def estimate_workspace_bytes(self, inputs: int, nodes: int) -> int:
        return nodes * 3 * 8 * self._pair_words

    def upward(self, layer: Bilinear, messages: Messages) -> None:
        workspace = messages.workspaces[layer.table] = self._allocate_workspace(layer, messages)
        layer_pass = layer.build_pass(messages)
        for rows in self._split_into_chunks(layer, messages):
            kernels.upward(messages.semiring, layer_pass, rows, self.pairs, workspace)

    def downward(self, layer: Bilinear, messages: Messages) -> None:
        workspace = messages.workspaces[layer.table]
        layer_pass = layer.build_pass(messages)
        for rows in reversed(self._split_into_chunks(layer, messages)):
            kernels.downward(messages.semiring, layer_pass, rows, self.pairs, workspace)

    def _split_into_chunks(self, layer: Bilinear, messages: Messages) -> list[np.ndarray]:
        products_per_split = len(messages) * (len(self.pairs.labels) + 1)
        return layer.wiring.split_into_chunks(PRODUCTS_PER_CALL // products_per_split + 1)

    def _get_filter(self, layer: Bilinear, messages: Messages) -> SiblingFilter | None:
        if not messages.root_only or layer.wiring.siblings is None:
            return None
        closure = messages.tables[layer.closure]
        if closure not in self._filters:
            self._filters[closure] = build_sibling_filter(self.size, self.pairs, closure.edges)
        return self._filters[closure]

    def _allocate_workspace(self, layer: Bilinear, messages: Messages) -> SparseWorkspace:
        batch, node_count, label_words = messages.nodes.nonzero_labels.shape
        sibling_filter = self._get_filter(layer, messages)
        siblings = layer.wiring.siblings
        input_count = layer.wiring.child_ranges.first if sibling_filter else 0
        useful = np.zeros((input_count + 2, 2, label_words + self._pair_words), np.int64)
        useful[ANY_SIBLING] = -1  # All bits
        if sibling_filter is None or siblings is None:
            sibling_filter = SiblingFilter(np.empty(0, np.int64), useful[:0])
            siblings = np.full((node_count, 2), ANY_SIBLING)

        arena = messages.arena
        pair_count = len(self.pairs.labels)
        return SparseWorkspace(
            pair_sets=arena.empty(f"{layer.table} pair sets", (batch, node_count, 3, self._pair_words), np.int64),
            has_pair_set=np.zeros((batch, node_count, 2), np.uint8),
            siblings=siblings,
            useful=useful,
            sibling_filter=sibling_filter,
            splits=allocate_pairs(layer.wiring),
            sums=arena.full(f"{layer.table} sums", (pair_count,), messages.dtype, messages.semiring.zero),
            derivatives=np.empty(pair_count, messages.dtype),
            required=np.empty(self._pair_words, np.int64),
            in_group=np.empty(self._pair_words, np.int64),
        )
