"""The only entry point to the engine. `infer` runs the upward pass, and an `Inference` reads every answer from it.

The upward pass is the inside algorithm. The downward pass is its derivative, which is the outside
algorithm (Eisner 2016): read at the nodes it gives posteriors, and read at the weights, expected counts.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.arithmetic import Arithmetic
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import LOG, REAL, Semiring, log
from pcfgspn.graph.vector.backtracking import Backtracker
from pcfgspn.graph.vector.derivations import Derivations
from pcfgspn.graph.vector.layers import Rows
from pcfgspn.graph.vector.marginals import Grouping, Marginals, compute_group_marginals
from pcfgspn.graph.vector.messages import Messages, Outputs
from pcfgspn.parsing.chart_weights import ChartWeights, CountAccumulator
from pcfgspn.parsing.evidence import NO_RULE, Evidence, Leaves
from pcfgspn.parsing.topology import CORNERS, RULES, UNARY, WORDS


class RequiredValues(Enum):
    """The values that the caller will read, which must be computed and within a float's range."""

    TREES = auto()  # Only what whole trees use
    OBSERVED_WORDS = auto()  # On a prefix: only what its observed words' probabilities use
    EVERY_INSIDE = auto()  # Also the inside values of what is in no tree
    LEAF_OUTSIDE = auto()  # Also the outside values of leaves that have negligible weight


class LeafMarginals(NamedTuple):
    """The probability that a tree has entry `entries[i]` of the leaves at token `tokens[i]`, counted over the batch."""

    tokens: np.ndarray
    entries: np.ndarray
    values: np.ndarray


def infer(
    weights: ChartWeights,
    evidence: Evidence,
    semiring: Semiring = REAL,
    *,
    reads: RequiredValues = RequiredValues.TREES,
    arena: Arena | None = None,
) -> Inference:
    """Sums over each sentence's trees, or maximises under MAX.

    If any value that is read leaves the range of the fastest arithmetic, the batch is redone in a wider one.
    An inference is valid only until its `arena` is used again.
    """
    graph, leaves = evidence.graph, evidence.leaves
    shape = (graph.size, weights.size)
    root_only = reads is RequiredValues.OBSERVED_WORDS if graph.is_prefix else reads is not RequiredValues.EVERY_INSIDE
    cycle = "with these span weights, the cycle of unary rules through"
    with np.errstate(all="ignore"), weights.translate_divergence_error(cycle):
        for arithmetic in weights.list_arithmetics(semiring):
            tables = weights.get_tables(arithmetic)
            if leaves is not None:
                values = weights.convert_leaf_weights(leaves.log_weights, arithmetic)
                tables = {**tables, WORDS: Rows(leaves.starts, leaves.labels, values)}
            messages = Messages(
                arithmetic,
                shape,
                tables,
                evidence.inputs,
                evidence=evidence.node_evidence,
                arena=arena,
                root_only=root_only,
            )
            graph.upward(messages)
            inference = Inference(weights, evidence, arithmetic, messages)
            if not arithmetic.semiring.scaled or inference.is_in_range(reads):
                return inference
            del messages, inference  # Frees the chart before the next one is allocated.
    raise FloatingPointError(f"the pass underflowed or overflowed in all of {weights.list_arithmetics(semiring)}")


class Inference:
    """The values of a batch of B sentences. All that it returns are logs or probabilities, in double precision."""

    def __init__(self, weights: ChartWeights, evidence: Evidence, arithmetic: Arithmetic, messages: Messages) -> None:
        self.weights = weights
        self.evidence = evidence
        self.graph = evidence.graph
        self.semiring = arithmetic.semiring
        self.arithmetic = arithmetic
        self._messages = messages
        self._has_posteriors = False
        self._has_all_outsides = False

    def __len__(self) -> int:
        return len(self.evidence.rows)

    @property
    def leaves(self) -> Leaves:
        return self.weights.lexicon if self.evidence.leaves is None else self.evidence.leaves

    @cached_property
    def _outputs(self) -> Outputs:
        return self.evidence.outputs or self.weights.get_outputs(self.graph)

    def is_in_range(self, reads: RequiredValues) -> bool:
        messages, graph = self._messages, self.graph
        if reads is RequiredValues.EVERY_INSIDE:
            return messages.are_all_in_range()
        if graph.is_prefix:
            beginnings = graph.get_node(0, np.arange(1, graph.length + 1))
            return messages.are_all_in_range(np.append(beginnings, np.arange(graph.span_count, graph.size)))
        if reads is RequiredValues.LEAF_OUTSIDE and not (
            messages.has_accurate_scales() and len(self.parsed) == len(self)
        ):
            return False
        return not graph.length or messages.in_range(self._outputs)

    # The upward pass

    @cached_property
    def _log_output_sums(self) -> np.ndarray:
        return self._messages.log_z(self._outputs)

    @cached_property
    def log_z(self) -> np.ndarray:
        """(B,): the log weight of all trees of each sentence, or under MAX of its best one."""
        if self.graph.length:
            return self._log_output_sums + self.evidence.log_factors
        if self.graph.is_prefix:
            return np.full(len(self), self.weights.log_total)
        return np.full(len(self), self.weights.compute_empty_values(self._log_semiring)[self.weights.start])

    @property
    def _log_semiring(self) -> Semiring:
        return LOG if self.semiring.scaled else self.semiring

    @property
    def parsed(self) -> np.ndarray:
        """The items that have a tree."""
        return np.flatnonzero(self.log_z > -np.inf)

    def get_residues(self) -> np.ndarray:
        """(B,): each sentence's sum, in a modular semiring."""
        start = self.weights.start
        if not self.graph.length:
            return np.full(len(self), self.weights.compute_empty_values(self.semiring)[start])
        return self._messages.get_residues(self.graph.root, start)

    def get_log_inside(self, node: Any, symbol: Any, item: Any = slice(None)) -> np.ndarray:
        """The inside values at `[item, node, symbol]`."""
        return self._messages.log_values(node, symbol, item)

    def compute_output_posteriors(self) -> np.ndarray:
        """(B, K): the fraction of each sentence's weight at each of the outputs. Zeros if it has no tree."""
        nodes, symbols, log_weights = self._outputs
        log_terms = self.get_log_inside(nodes, symbols, np.arange(len(self))[:, None]) + log_weights
        return np.exp(log_terms - np.where(self.log_z > -np.inf, self._log_output_sums, 0)[:, None])

    # The downward pass

    def run_downward(self, item_weights: np.ndarray, count_buffers: Any = None, all_labels: bool = False) -> Messages:
        """Differentiates `item_weights @ log_z`, and adds each table's expected counts to `count_buffers`."""
        self._has_posteriors = self._has_all_outsides = False
        with np.errstate(all="ignore"):
            self._messages.seed(self._outputs, item_weights, count_buffers, all_labels)
            self.graph.downward(self._messages)
        return self._messages

    def _compute_posteriors(self) -> Messages:
        """The messages, with the derivatives of each sentence's `log_z`."""
        if not self._has_posteriors:
            self.run_downward(np.ones(len(self)))
            self._has_posteriors = True
        return self._messages

    def compute_log_outside(self, node: Any, symbol: Any, item: int) -> np.ndarray:
        """The outside values at `[item, node, symbol]`. Those of symbols with an inside value are correct.

        So are all others, after a pass in logs that read every inside value.
        """
        if self._messages.root_only or not self.semiring.in_logs:
            log_factor = np.broadcast_to(self.evidence.log_factors, len(self))[item]
            return self._compute_posteriors().log_adjoints(node, symbol, item) + self.log_z[item] - log_factor
        if not self._has_all_outsides:
            self.run_downward(np.ones(len(self)), all_labels=True)
            self._has_all_outsides = True
        return self._messages.log_adjoints(node, symbol, item)

    def find_likely_symbols(self, item: int, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and symbols at which inside times outside is at least `threshold` of the sentence's weight."""
        messages = self._compute_posteriors()
        if self.semiring.in_logs:
            is_likely = messages.log_values(item=item) + messages.log_adjoints(item=item) >= log(threshold)
        else:
            is_likely = messages.nodes.values[item] * messages.adjoints[item] >= threshold  # The two scales cancel.
        return np.divmod(np.flatnonzero(is_likely), is_likely.shape[1])

    def compute_marginals(self, threshold: float = 0.0, count_once: bool = True) -> Marginals:
        """The labelled spans whose posterior is above `threshold`.

        A unary chain can hold a label twice. Without `count_once`, the values are expected counts instead,
        which are the derivatives of `log_z` by the spans' log weights.
        """
        if not self.graph.length:
            nothing = np.empty(0, np.int32)
            return Marginals(nothing, nothing, nothing, np.empty(0))
        messages, grouping, spans = self._compute_posteriors(), self.weights.grouping, range(self.graph.span_count)
        return compute_group_marginals(
            messages, UNARY, grouping, threshold=threshold, count_once=count_once, nodes=spans
        )

    def compute_open_marginals(self, grouping: Grouping, threshold: float = 0.0) -> Marginals:
        """On a prefix: the labels that start at one of its words and run past its end, by their predictions' nodes."""
        predictions = range(self.graph.span_count, self.graph.span_count + self.graph.length)
        return compute_group_marginals(
            self._compute_posteriors(), CORNERS, grouping, threshold=threshold, nodes=predictions
        )

    def compute_leaf_marginals(self, tokens: np.ndarray) -> LeafMarginals:
        """For the entries of these tokens, where token t is position `t % n` of item `t // n`."""
        entries, row_indices = self.leaves.find_entries(self.evidence.rows.ravel()[tokens])
        items, positions = np.divmod(tokens[row_indices], self.graph.length)
        log_adjoints = self._compute_posteriors().log_adjoints(positions, self.leaves.labels[entries], items)
        return LeafMarginals(tokens[row_indices], entries, np.exp(log_adjoints + self.leaves.log_weights[entries]))

    def accumulate_counts(self, item_weights: np.ndarray, accumulator: CountAccumulator) -> None:
        """Adds the expected counts of the rules, which are the gradient of `item_weights @ log_z`, to `accumulator`."""
        if not self.graph.length:
            accumulator.empty_sentences += item_weights[self.parsed].sum()
        elif self.semiring.in_logs and (item_weights < 0).any():
            negative = self.weights.create_accumulator()  # Logs have no sign.
            self.accumulate_counts(np.maximum(item_weights, 0), accumulator)
            self.accumulate_counts(np.maximum(-item_weights, 0), negative)
            accumulator.add(negative, -1.0)
        else:
            self._add_counts(item_weights, accumulator)

    def _add_counts(self, item_weights: np.ndarray, accumulator: CountAccumulator) -> None:
        if self.arithmetic not in accumulator.tables:
            accumulator.tables[self.arithmetic] = self._messages.new_tallies([RULES, UNARY])
        leaves = self.evidence.leaves
        leaf_counts = accumulator.lexical if leaves is None else np.zeros(len(leaves.rules))
        self.run_downward(item_weights, {**accumulator.tables[self.arithmetic], WORDS: leaf_counts})
        if leaves is not None:
            has_rule = leaves.rules != NO_RULE
            np.add.at(accumulator.lexical, leaves.rules[has_rule], leaf_counts[has_rule])

    # Backtracking from the root. The derivations' `log_values` omit the evidence's `log_factors`.

    @cached_property
    def _backtracker(self) -> Backtracker:
        leaves = Rows(self.leaves.starts, self.leaves.labels, self.leaves.log_weights)
        edges = self.weights.get_hyperedges(self._log_semiring)
        return Backtracker(self._messages, self.graph.wiring, edges, leaves, self.graph.root, self.weights.start)

    def find_best(self) -> Derivations:
        """Under MAX: the best derivation of each item that is `parsed`."""
        return self._backtracker.backtrack(self.parsed)

    def find_k_best(self, count: int) -> tuple[Derivations, np.ndarray]:
        """Under MAX: up to `count` best derivations of each item that is `parsed`, and how many each has."""
        return self._backtracker.find_k_best(self.parsed, count)

    def iterate_derivations(self, item: int) -> Iterator[Derivations]:
        """Under MAX: all derivations of one item, best first, lazily."""
        return self._backtracker.iterate_derivations(item) if self.log_z[item] > -np.inf else iter(())

    def sample_derivations(self, items: np.ndarray, seeds: np.ndarray) -> Derivations:
        """Under sums: for each of `items`, which are `parsed` and may repeat, an exact draw from its posterior."""
        return self._backtracker.backtrack(items, seeds)
