"""A bilinear table for sums in scaled reals, where most labels are nonzero at most nodes, as in a latent grammar.

The weights are too sparse for matrix products, and too few products are zero to be worth skipping. So SIMD runs across
nodes: each lane holds one node of a stage, and one sweep over the rules computes them all. For each pair of child
labels, the sweep sums the products of all splits, and then applies the pair's rules once.

Labels that only inputs can have, such as tags, are excluded from the sweep. An input has few of them, and only their
rules are applied, node by node.
"""

from typing import Any

import numpy as np

from pcfgspn.graph.closure import Linear
from pcfgspn.graph.native.simd import VECTOR_BYTES
from pcfgspn.graph.semirings import Semiring
from pcfgspn.graph.vector.child_pairs import allocate_pairs
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.tables.lanes import downward, upward
from pcfgspn.graph.vector.tables.lanes.rules import FAN, FANS_PER_BLOCK, LaneRules, build_lane_rules
from pcfgspn.graph.vector.tables.lanes.sweep import SPLITS_PER_SWEEP, LaneWorkspace
from pcfgspn.graph.vector.tables.sibling_filter import find_inner_labels

# The costs of a rule and of a label, relative to a rule of the sparse table
RULE_COST, LABEL_COST = 0.25, 5
PRODUCTS_PER_CALL = 1 << 30


class LaneTable:
    batch_bytes = 8 << 20

    @staticmethod
    def supports(semiring: Semiring, rules: BilinearRules) -> bool:
        return rules.grouped and semiring.scaled

    @staticmethod
    def cost(rules: BilinearRules) -> float:
        return RULE_COST * len(rules.weights) + LABEL_COST * rules.size

    def __init__(self, semiring: Semiring, rules: BilinearRules) -> None:
        self._rules = rules
        self._by_closure: dict[Linear, LaneRules] = {}
        self.tally_size = len(rules.weights)

    def counts(self, tally: np.ndarray) -> np.ndarray:
        return tally

    def estimate_workspace_bytes(self, inputs: int, nodes: int) -> int:
        return 0

    def upward(self, layer: Bilinear, messages: Messages) -> None:
        self._run_kernel(upward.upward, layer, messages, self._split_into_chunks(layer, messages))

    def downward(self, layer: Bilinear, messages: Messages) -> None:
        self._run_kernel(downward.downward, layer, messages, self._split_into_chunks(layer, messages)[::-1])

    def _run_kernel(self, kernel: Any, layer: Bilinear, messages: Messages, chunks: list[np.ndarray]) -> None:
        rules = self._get_rules(messages.tables[layer.closure])
        workspace = _allocate_workspace(layer, messages, rules)
        layer_pass = layer.build_pass(messages)
        for stages in chunks:
            kernel(messages.semiring, layer_pass, stages, rules, workspace)

    def _split_into_chunks(self, layer: Bilinear, messages: Messages) -> list[np.ndarray]:
        """The stage boundaries, in chunks short enough that no kernel call delays Ctrl-C."""
        bounds = np.array(layer.wiring.stages)
        products = len(messages) * layer.wiring.pair_count * self.tally_size
        step = len(bounds) * PRODUCTS_PER_CALL // (products + 1) + 1
        return [bounds[first : first + step + 1] for first in range(0, len(bounds) - 1, step)]

    def _get_rules(self, closure: Linear) -> LaneRules:
        if closure not in self._by_closure:
            is_inner = find_inner_labels(self._rules.size, self._rules.parents, closure.edges)
            if is_inner is None:
                is_inner = np.ones(self._rules.size, bool)
            self._by_closure[closure] = build_lane_rules(self._rules, is_inner)
        return self._by_closure[closure]


def _allocate_workspace(layer: Bilinear, messages: Messages, rules: LaneRules) -> LaneWorkspace:
    arena = messages.arena
    dtype = messages.dtype
    size = messages.nodes.values.shape[2]
    width = VECTOR_BYTES // dtype.itemsize
    children = (len(rules.inner.children), min(layer.wiring.max_pair_count, SPLITS_PER_SWEEP), width)
    return LaneWorkspace(
        min_values=np.ones(messages.nodes.scales.shape),
        items=np.empty(width, np.int64),
        nodes=np.empty(width, np.int64),
        scales=np.empty(width, np.int64),
        split_counts=np.empty(width, np.int64),
        splits=allocate_pairs(layer.wiring, width),
        node_lanes=np.empty(width, np.int64),
        split_assignments=np.empty((width, 2), np.int64),
        parents=arena.empty("parents", (size, width), dtype),
        nonzero_lanes=np.empty(size, np.int64),
        offsets=np.empty((2, width), np.int64),
        factors=np.empty((2, width), dtype),
        children=arena.empty("children", children, dtype),
        child_grads=arena.empty("child gradients", children, dtype),
        sums=arena.empty("pair sums", (FAN * FANS_PER_BLOCK, width), dtype),
        sum_grads=arena.empty("pair sum gradients", (FAN * FANS_PER_BLOCK, width), dtype),
    )
