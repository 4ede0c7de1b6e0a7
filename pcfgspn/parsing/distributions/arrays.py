"""The trees of a padded batch under `ArrayWeights`, and the derivatives of their sums by all log weights."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import REAL
from pcfgspn.graph.vector.marginals import Grouping, compute_group_marginals
from pcfgspn.graph.vector.messages import Outputs
from pcfgspn.parsing.array_weights import ArrayWeights, build_empty_closure, check_maxima, compute_shifts
from pcfgspn.parsing.distributions.chart import ChartDistribution
from pcfgspn.parsing.evidence import Evidence, map_symbols_to_columns
from pcfgspn.parsing.topology import RULES, UNARY, WORDS


@lru_cache(16)
def _get_grouping(size: int, nonterminal_count: int, column_count: int) -> Grouping:
    columns = map_symbols_to_columns(size, nonterminal_count, column_count)
    return Grouping(columns, column_count, build_empty_closure(REAL, size))


class ArrayDistribution(ChartDistribution):
    """`root` is (B, N), and `leaves` and `phrases` are as in `Evidence.from_arrays`. All are log weights.

    Entries past the end of a sentence have no effect, but must not be NaN.
    """

    def __init__(
        self,
        weights: ArrayWeights,
        lengths: np.ndarray,
        root: np.ndarray,
        leaves: np.ndarray,
        phrases: np.ndarray | None,
        arena: Arena,
    ) -> None:
        check_maxima(np.maximum(root.max(), 0 if phrases is None else phrases.max(initial=0)))
        is_word = np.arange(leaves.shape[1]) < lengths[:, None]
        shifts = compute_shifts(leaves.max(axis=2))
        log_factors = shifts.sum(axis=1, where=is_word, dtype=np.float64) + weights.compute_log_factors(lengths)
        leaves = leaves - np.where(is_word, shifts, np.inf)[..., None]
        evidence = Evidence.from_arrays(weights.size, leaves, 0, phrases, root.shape[1])
        root = np.where(lengths[:, None] >= weights.min_length, root.astype(np.float64), -np.inf)
        self._outputs = Outputs(evidence.graph.get_node(0, lengths[:, None]), np.arange(root.shape[1]), root)
        super().__init__(weights, evidence._replace(log_factors=log_factors, outputs=self._outputs), arena)
        self._array_weights = weights
        self._buffers = arena
        self._is_leaf = leaves > -np.inf

    def write_counts(self, item_weights: np.ndarray, out: Sequence[np.ndarray | None]) -> None:
        """Writes the derivatives of `item_weights @ compute_log_partition()` to the arrays in `out` that are not None.

        `out` has zeros shaped like `root`, `leaves` and `phrases`, and then either all arrays of the weights, or none.
        """
        inference, (root, leaves, phrases, *rules) = self.sums, out
        item_weights = np.where(inference.log_z > -np.inf, item_weights, 0)
        if root is not None:
            root[...] = item_weights[:, None] * inference.compute_output_posteriors()

        buffers = {}
        if leaves is not None:
            buffers[WORDS] = self._buffers.full("leaf counts", inference.leaves.labels.shape, np.float64, 0)
        if rules:  # For one pass, so the buffer needs no more precision than the table.
            size = self.weights.get_tables(inference.arithmetic)[RULES].tally_size
            buffers[RULES] = self._buffers.full("rule counts", (size,), inference.arithmetic.dtype, 0)
        messages = inference.run_downward(item_weights, buffers)

        if leaves is not None:
            leaves[self._is_leaf] = buffers[WORDS]
        if rules:
            self._array_weights.write_counts(inference.arithmetic, buffers[RULES], rules)  # type: ignore[arg-type]
        if phrases is not None:
            grouping = _get_grouping(self.weights.size, len(self._outputs.labels), phrases.shape[2])
            phrase_nodes = range(inference.graph.length, inference.graph.size)
            items, nodes, columns, counts = compute_group_marginals(
                messages, UNARY, grouping, threshold=-np.inf, count_once=False, nodes=phrase_nodes
            )
            phrases[items, nodes - phrase_nodes.start, columns] = counts
