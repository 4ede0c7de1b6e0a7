"""The evidence on a batch of sentences in the form that `infer` takes, for a grammar and for tensors alike."""

from typing import NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.graph.vector.messages import Outputs
from pcfgspn.graph.vector.node_evidence import PLAIN, NodeEvidence
from pcfgspn.parsing.topology import Topology, get_chart_topology

NO_RULE = -1


class Leaves(NamedTuple):
    """Rows of weighted symbols. Each word's node is initialised from one. A grammar's lexicon has a row for each word.

    Row r has the entries from `starts[r]` to `starts[r + 1]`.
    """

    starts: np.ndarray  # (rows + 1,) int64
    labels: np.ndarray  # (E,) uint32
    log_weights: np.ndarray  # (E,)
    rules: np.ndarray  # (E,): the entry's index among the lexical rules, or NO_RULE
    words: np.ndarray  # (E,): the entry's word: its id, or its index in a choice of words

    def find_entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries of these rows, and for each entry the index of its row in `rows`."""
        start_offsets = self.starts[rows]
        counts = np.maximum(self.starts[rows + 1] - start_offsets, 0)
        return concatenate_ranges(start_offsets, counts), np.repeat(np.arange(len(rows)), counts)


class Evidence(NamedTuple):
    """B sentences of n tokens. `build_evidence` makes it from `SentenceEvidence`, and `from_arrays` from tensors."""

    graph: Topology
    rows: np.ndarray  # (B, n) int32: each token's row of `leaves`
    leaves: Leaves | None = None  # None means the grammar's lexicon
    node_evidence: NodeEvidence | None = None  # Weights on labelled spans, required labels, and excluded spans
    log_factors: np.ndarray | float = 0.0  # (B,): a weight that all trees of a sentence share
    outputs: Outputs | None = None  # The root's nodes, symbols and weights. None means `weights.get_outputs`.

    @classmethod
    def from_arrays(
        cls, size: int, leaves: np.ndarray, first_tag: int, phrases: np.ndarray | None, nonterminal_count: int
    ) -> Evidence:
        """For weights over `size` symbols. `leaves` (B, n, T) has the log weights of the symbols from `first_tag` on.

        `phrases` (B, nodes - n, N) has those of the first `nonterminal_count` symbols over two or more words, by node.
        It may have one column for all of them.
        """
        item_count, length, tag_count = leaves.shape
        topology, is_entry = get_chart_topology(length), leaves > -np.inf
        tags = np.full(leaves.shape, np.arange(first_tag, first_tag + tag_count, dtype=np.uint32))[is_entry]
        starts = np.append(0, is_entry.sum(axis=2, dtype=np.uint32).cumsum(dtype=np.int64))
        no_rules = np.broadcast_to(NO_RULE, tags.shape)
        rows = np.arange(item_count * length, dtype=np.int32).reshape(item_count, length)
        evidence = cls(topology, rows, Leaves(starts, tags, leaves[is_entry], no_rules, no_rules))
        if phrases is None or not phrases.size:
            return evidence
        node_rows = np.full((item_count, topology.size), PLAIN, np.int32)
        node_rows[:, length:] = np.arange(item_count * phrases.shape[1]).reshape(item_count, -1)
        columns = map_symbols_to_columns(size, nonterminal_count, phrases.shape[2])
        log_weights = np.zeros((item_count * phrases.shape[1], columns.max() + 1))
        log_weights[:, : phrases.shape[2]] = phrases.reshape(len(log_weights), -1)
        none_required = np.empty((len(log_weights), 0), np.int32)
        return evidence._replace(node_evidence=NodeEvidence(node_rows, log_weights, none_required, columns))

    @property
    def inputs(self) -> np.ndarray:
        """The row of each input node. A prefix has one more input, its first prediction."""
        return np.pad(self.rows, [(0, 0), (0, 1)]) if self.graph.is_prefix else self.rows


def map_symbols_to_columns(size: int, nonterminal_count: int, column_count: int) -> np.ndarray:
    """(size,): each symbol's column of the `phrases` of `Evidence.from_arrays`, or `column_count` if it has none."""
    symbols = np.arange(size, dtype=np.int32)
    return np.where(symbols < nonterminal_count, symbols % column_count, column_count).astype(np.int32)
