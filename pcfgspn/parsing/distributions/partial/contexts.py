"""The outside values and the evidence of each span of a prefix, for the beam search."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcfgspn.graph.semirings import log
from pcfgspn.graph.vector.node_evidence import BLOCKED, PLAIN
from pcfgspn.parsing.distributions.partial.rules import CLOSED, OPEN, SubtreeRules
from pcfgspn.parsing.inference import Inference, infer
from pcfgspn.parsing.weights import Weights

EVERY_SYMBOL = slice(None)


class Context(NamedTuple):
    """The outside context of a span, given the prefix."""

    outside: np.ndarray  # (parts, symbols)
    outside_if_satisfied: np.ndarray  # A bound on the same, for a subtree that already has a required label
    log_scale: float
    log_weights: np.ndarray  # (parts, labels + 1): the evidence's weight on each label, then on hidden symbols
    required: frozenset[int]  # The labels that the span's closed nodes must have

    def get_outside(self, missing_labels: frozenset[int]) -> np.ndarray:
        return self.outside if missing_labels == self.required else self.outside_if_satisfied

    def compute_log_posteriors(self, sums: np.ndarray, missing_labels: frozenset[int]) -> np.ndarray:
        """Of the subtrees whose top symbols have these (..., parts, symbols) sums."""
        return log(sums.reshape(*sums.shape[:-2], -1) @ self.get_outside(missing_labels).ravel()) + self.log_scale

    @property
    def possible_parts(self) -> list[int]:
        return [part for part, log_weight in enumerate(self.log_weights[:, -1].tolist()) if log_weight > -np.inf]


class Contexts:
    """For an `item` that is parsed, of an inference on the prefix graph. `is_gap` (n,) marks its choices of words."""

    def __init__(
        self, weights: Weights, rules: SubtreeRules, inference: Inference, item: int, is_gap: np.ndarray
    ) -> None:
        self.weights = weights
        self.rules = rules
        self.item = item
        self.length = inference.graph.length
        self.log_z = float(inference.log_z[item])
        self._inference = inference
        self._graph = graph = inference.graph
        self._is_gap = is_gap
        self._contexts: dict[tuple[int, int], Context] = {}
        self._log_trees = self.log_z - np.broadcast_to(inference.evidence.log_factors, len(inference))[item]
        self.log_root = self.rules.log_totals[weights.grammar.start] - self._log_trees
        """The log factor from the start symbol's entry in a complete tree's value to that tree's posterior."""

        by_width = np.split(np.arange(graph.span_count), np.flatnonzero(graph.starts == 0)[1:])
        self._expected_counts = np.concatenate(list(map(self._count_expected_symbols, by_width)))
        self._expected_counts[graph.get_node(np.arange(self.length), self.length)] += self._count_expected_symbols(
            graph.predictions[:-1]
        )

    def iterate_spans(self) -> Iterator[tuple[int, int, float]]:
        """The possible spans, narrow ones first, each with the log of a bound on its posterior."""
        nodes = np.flatnonzero(self._expected_counts)
        columns = (self._graph.starts[nodes], self._graph.ends[nodes], np.log(self._expected_counts[nodes]))
        return zip(*(column.tolist() for column in columns), strict=True)

    def _count_expected_symbols(self, nodes: np.ndarray) -> np.ndarray:
        inside = self._inference.get_log_inside(nodes, EVERY_SYMBOL, self.item)
        outside = np.where(
            inside > -np.inf, self._inference.compute_log_outside(nodes, EVERY_SYMBOL, self.item), -np.inf
        )
        is_certain = [bool(self._get_required_labels(node)) for node in nodes.tolist()]
        return np.where(is_certain, 1, np.exp(inside + outside - self._log_trees).sum(axis=1))

    def list_leaves(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The word, the symbol and the log value of each entry of a token. Words differ only in a gap."""
        leaves = self._inference.leaves
        entries, _ = leaves.find_entries(self._inference.evidence.rows[self.item, [position]])
        symbols = leaves.labels[entries].astype(np.int64)
        words = leaves.words[entries] * self._is_gap[position]
        return words, symbols, leaves.log_weights[entries] - self.rules.log_totals[symbols]

    def get_context(self, start: int, end: int) -> Context:
        if (start, end) not in self._contexts:
            self._contexts[start, end] = self._build_context(start, end)
        return self._contexts[start, end]

    def _build_context(self, start: int, end: int) -> Context:
        """The outside value of an open node is its prediction."""
        nodes = [self._graph.get_node(start, end)]
        required = self._get_required_labels(nodes[CLOSED])
        inferences = (self._inference, self._without_requirements if required else self._inference)
        is_nonzero = inferences[-1].get_log_inside(nodes[CLOSED], EVERY_SYMBOL, self.item) > -np.inf
        logs = [
            [np.where(is_nonzero, one.compute_log_outside(nodes[CLOSED], EVERY_SYMBOL, self.item), -np.inf)]
            for one in inferences
        ]
        if end == self.length:
            nodes.append(self._graph.predictions[start])
            for parts in logs:
                parts.append(self._inference.get_log_inside(nodes[OPEN], EVERY_SYMBOL, self.item))
        log_outsides = np.array(logs) + self.rules.log_totals - self._log_trees
        log_scale = float(log_outsides.max())
        outside, outside_if_satisfied = np.exp(log_outsides - log_scale)
        return Context(
            outside, outside_if_satisfied, log_scale, np.array(list(map(self._get_log_weights, nodes))), required
        )

    @cached_property
    def _without_requirements(self) -> Inference:
        evidence = self._inference.evidence
        assert evidence.node_evidence is not None
        node_evidence = evidence.node_evidence._replace(required=evidence.node_evidence.required[:, :0])
        return infer(self._inference.weights, evidence._replace(node_evidence=node_evidence))

    def build_empty_context(self) -> Context:
        """For empty subtrees. The posterior of one is at most its fraction of its symbol's empty weight."""
        probabilities = self.rules.empty_fractions
        outside = np.divide(1, probabilities, out=np.zeros_like(probabilities), where=probabilities > 0)
        return Context(outside[None], outside[None], 0.0, np.zeros((1, self.weights.labels.hidden + 1)), frozenset())

    def _get_evidence_row(self, node: int) -> int:
        node_evidence = self._inference.evidence.node_evidence
        return PLAIN if node_evidence is None else int(node_evidence.rows[self.item, node])

    def _get_log_weights(self, node: int) -> np.ndarray:
        node_evidence, row = self._inference.evidence.node_evidence, self._get_evidence_row(node)
        if node_evidence is None or row < 0:
            return np.full(self.weights.labels.hidden + 1, -np.inf if row == BLOCKED else 0.0)
        return node_evidence.log_weights[row]

    def _get_required_labels(self, node: int) -> frozenset[int]:
        node_evidence, row = self._inference.evidence.node_evidence, self._get_evidence_row(node)
        return (
            frozenset() if node_evidence is None or row < 0 else frozenset(node_evidence.required[row].tolist()) - {-1}
        )
