"""What one upward pass says about every prefix of a batch of sentences."""

import numpy as np

from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import LOG
from pcfgspn.parsing.evidence import Evidence
from pcfgspn.parsing.inference import RequiredValues, infer
from pcfgspn.parsing.prefix.open_nodes import OpenNodeWeights, get_open_nodes_topology
from pcfgspn.parsing.prefix.predictions import PrefixWeights
from pcfgspn.parsing.topology import get_prefix_topology


def shift_right(first: float, columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.full(len(columns), first), columns[:, :-1]])


class Prefixes:
    """For B sentences of n words. `log_prefixes` (B, n + 1) has each prefix's log weight, and last the sentence's.

    With `OBSERVED_WORDS` the pass is faster, but `compute_next_tags` and `compute_open_nodes` are invalid.
    """

    def __init__(
        self, weights: PrefixWeights, words: np.ndarray, arena: Arena, reads: RequiredValues = RequiredValues.TREES
    ) -> None:
        self._shape = _, length = words.shape
        graph = (
            get_open_nodes_topology(length)
            if length and isinstance(weights, OpenNodeWeights)
            else get_prefix_topology(length)
        )
        rows = weights.get_lexicon_rows(words)
        self._weights = weights
        self._inference = infer(weights, Evidence(graph, rows), reads=reads, arena=arena)

        # The lexicon's entries for all tokens, and the predictions of their symbols
        entries, self._tokens = weights.lexicon.find_entries(rows.ravel())
        items, positions = np.divmod(self._tokens, max(length, 1))
        self._symbols = weights.lexicon.labels[entries]
        self._log_predicted = self._inference.get_log_inside(graph.predictions[positions], self._symbols, items)

        # (B, n + 1): the first 0 to n words as a whole sentence
        beginnings = self._inference.get_log_inside(graph.get_node(0, np.arange(1, length + 1)), weights.start)
        self._log_sentences = np.column_stack([np.full(len(words), weights.logs.empty[weights.start]), beginnings])
        self._log_joint = self._log_predicted + weights.logs.rules[weights.normal_form.rules.lexical][entries]
        self.log_prefixes = self._sum_by_token(self._log_joint)

    def _sum_by_token(self, log_terms: np.ndarray) -> np.ndarray:
        sums = LOG.sum_into(self._shape[0] * self._shape[1], self._tokens, log_terms)
        return np.column_stack([sums.reshape(self._shape), self._log_sentences[:, -1]])

    @property
    def log_before(self) -> np.ndarray:
        """(B, n + 1): the log weight of the first 0 to n words as a prefix."""
        return shift_right(self._weights.log_total, self.log_prefixes.real)

    def _normalize_by_prefix(self, logs: np.ndarray) -> np.ndarray:
        """(B, n + 1, K) log weights after 0 to n words, as probabilities given those; NaN if they are impossible."""
        before = np.where(self.log_before > -np.inf, self.log_before, np.nan)
        return np.exp(logs.real - before[:, :, None])

    def _compute_log_continuations(self, nodes: np.ndarray) -> np.ndarray:
        """(B, nodes, T): the weight with which each of the `word_symbols` gives the next word."""
        symbols = self._weights.word_symbols
        return self._inference.get_log_inside(nodes[:, None], symbols) + self._weights.log_word_totals[symbols]

    def compute_next_tags(self) -> np.ndarray:
        """(B, n + 1, T + 1): the probabilities of the `word_symbols` and of the end, after 0 to n words."""
        continuations = self._compute_log_continuations(self._inference.graph.predictions)
        return self._normalize_by_prefix(np.dstack([continuations, self._log_sentences]))

    def compute_open_nodes(self) -> np.ndarray:
        """(B, n + 1), under `OpenNodeWeights`: after each word, and then after the end."""
        size = self._inference.graph.size
        logs = self._compute_log_continuations(np.arange(size - self._shape[1], size))
        counts = self._normalize_by_prefix(np.pad(logs, [(0, 0), (1, 0), (0, 0)], constant_values=-np.inf)).sum(axis=2)
        return np.column_stack([counts[:, 1:], np.where(self.log_prefixes[:, -1] > -np.inf, 0, np.nan)])

    def compute_log_tagged(self) -> np.ndarray:
        """As `log_prefixes`, with each word replaced by any preterminal that can emit it (Roark et al. 2009).

        A smoothed lexicon allows a word many unlikely preterminals, so there each is weighted by its posterior
        given the word (Arehalli, Dillon and Linzen 2022).
        """
        log_terms = (self._log_predicted + self._weights.log_word_totals[self._symbols]).real
        if not self._weights.grammar.lexicon.is_estimated:
            return self._sum_by_token(log_terms).real
        log_prefixes = self.log_prefixes.real
        log_normalizers = np.nan_to_num(log_prefixes[:, :-1].ravel(), neginf=0)[self._tokens]
        return np.maximum(self._sum_by_token(log_terms + self._log_joint.real - log_normalizers).real, log_prefixes)
