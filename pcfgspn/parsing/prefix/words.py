"""Distributions over the grammar's words, from distributions over their tags."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from pcfgspn.graph.semirings import LOG
from pcfgspn.parsing.weights import Weights

END = "</s>"
BLOCK_ENTRIES = 1 << 17  # Distributions are computed in blocks that fit the CPU cache.


class WordPredictions(NamedTuple):
    """For P distributions: their entropies in bits, and their K most probable words, as indices of `names`."""

    entropy: np.ndarray  # (P,)
    words: np.ndarray  # (P, K): -1 where fewer words are possible
    probabilities: np.ndarray  # (P, K)


class Emissions:
    """Each word's probability under each of the T symbols that have words.

    The end of the sentence counts as one more word, with a separate tag.
    """

    def __init__(self, weights: Weights) -> None:
        lexicon, words = weights.lexicon, weights.grammar.words
        self.tags, columns = np.unique(lexicon.labels, return_inverse=True)
        self.log_totals = LOG.sum_into(len(self.tags), columns, lexicon.log_weights)
        self.names = np.array([*words, END, None], object)
        probabilities = np.exp(lexicon.log_weights - self.log_totals[columns])
        starts = np.append(lexicon.starts[: len(words) + 1], len(probabilities) + 1)
        self._matrix = csr_array((np.append(probabilities, 1), np.append(columns, len(self.tags)), starts))
        self._block_size = max(BLOCK_ENTRIES // len(self.names), 8)

    def compute_word_probabilities(self, tag_probabilities: np.ndarray) -> np.ndarray:
        """(P, V + 1), from the (P, T + 1) probabilities of `tags` and of the end."""
        table = np.empty((len(tag_probabilities), self._matrix.shape[0]))
        for first in range(0, len(table), self._block_size):
            rows = slice(first, first + self._block_size)
            table[rows] = (self._matrix @ tag_probabilities[rows].T).T
        return table

    def predict_words(self, tag_probabilities: np.ndarray, count: int) -> WordPredictions:
        """From the (P, T + 1) probabilities of `tags` and of the end. Ties go to the earlier word."""
        size = len(tag_probabilities)
        predictions = WordPredictions(np.empty(size), np.full((size, count), -1), np.full((size, count), np.nan))
        for first in range(0, size, self._block_size):
            table = self.compute_word_probabilities(tag_probabilities[first : first + self._block_size])
            logs = np.log2(np.maximum(table, np.finfo(float).tiny))  # Zero times any finite log is zero.
            predictions.entropy[first : first + self._block_size] = np.abs(np.vecdot(table, logs))
            if count:
                rows, ranks, words = _find_top_words(table, count)
                predictions.words[first + rows, ranks] = words
                predictions.probabilities[first + rows, ranks] = np.minimum(table[rows, words], 1)
        return predictions


def _find_top_words(table: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the rank and the column of each row's `count` greatest entries, as far as they are not zero."""
    threshold = np.partition(table, -count, axis=1)[:, -count, None]
    rows, words = np.nonzero(table >= np.maximum(threshold, np.finfo(float).smallest_subnormal))
    words = words[np.lexsort((-table[rows, words], rows))]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    is_top = ranks < count
    return rows[is_top], ranks[is_top], words[is_top]
