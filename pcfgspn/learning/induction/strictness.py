"""The strictness of a text: the fraction of word-class bigrams that it excludes.

In a small artificial language, most class bigrams are impossible. In natural text nearly all occur.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from pcfgspn.execution.blas import limit_blas_threads
from pcfgspn.learning.induction.sample import CorpusSample
from pcfgspn.learning.induction.word_classes import cluster_words

INITIAL_CLASS_COUNT = 60
MAX_CLASS_COUNT = 20
NATS_PER_PARAMETER = 3.0  # Two classes merge unless separating them adds this log likelihood.
FORBIDDEN_RATIO = 0.02  # A bigram is forbidden if its count is below this fraction of its expected count.
MIN_EXPECTED_COUNT = 8  # Bigrams with a lower expected count are ignored, so a small text is not strict.
LOOSE_THRESHOLD = 0.25
STRICT_THRESHOLD = 0.4


class Strictness(NamedTuple):
    """Each word's class, and the fraction of a shuffled text's bigrams that would be forbidden."""

    classes: np.ndarray
    forbidden_fraction: float

    @classmethod
    def from_sample(cls, sample: CorpusSample) -> Strictness:
        with limit_blas_threads():
            classes = cluster_words(sample.vectors, sample.frequencies, INITIAL_CLASS_COUNT, np.random.default_rng(0))
        classes = merge_classes(sample.stream, classes)
        return cls(classes, compute_forbidden_fraction(sample.stream, classes))

    @property
    def degree(self) -> float:
        """Linear from 0 at `LOOSE_THRESHOLD` to 1 at `STRICT_THRESHOLD`."""
        return float(np.interp(self.forbidden_fraction, [LOOSE_THRESHOLD, STRICT_THRESHOLD], [0, 1]))


def merge_classes(stream: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Repeatedly merges the two classes with the most similar contexts (after Brown and others 1992).

    `stream` is the text as word ids, with `len(classes)` between sentences.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    pairs = _count_class_bigrams(stream, classes)
    while (count := len(pairs) - 1) > 1:
        losses = _compute_merge_losses(pairs[:-1]) + _compute_merge_losses(pairs.T[:-1])
        losses[np.tril_indices(count)] = np.inf
        target, source = np.unravel_index(losses.argmin(), losses.shape)
        parameters = sum(np.count_nonzero(side[target] + side[source]) for side in (pairs, pairs.T))
        if count <= MAX_CLASS_COUNT and losses[target, source] > NATS_PER_PARAMETER * parameters:
            break
        pairs[target] += pairs[source]
        pairs[:, target] += pairs[:, source]
        pairs = np.delete(np.delete(pairs, source, 0), source, 1)
        classes = np.where(classes == source, target, classes - (classes > source))
    return classes


def compute_forbidden_fraction(stream: np.ndarray, classes: np.ndarray) -> float:
    pairs = _count_class_bigrams(stream, classes)
    expected = np.outer(pairs.sum(1), pairs.sum(0)) / pairs.sum()
    is_forbidden = (pairs < FORBIDDEN_RATIO * expected) & (expected >= MIN_EXPECTED_COUNT)
    return float(expected[is_forbidden].sum() / pairs.sum())


def _count_class_bigrams(stream: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """(K + 1, K + 1) bigram counts. The last class is the sentence boundary."""
    size = classes.max() + 2
    tags = np.append(classes, size - 1)[stream]
    return np.bincount(tags[:-1] * size + tags[1:], minlength=size * size).reshape(size, size)


def _compute_merge_losses(counts: np.ndarray) -> np.ndarray:
    """(K, K): the loss in log likelihood from tying the distributions of two of the K rows."""
    row_log_likelihoods = _compute_log_likelihoods(counts)
    return row_log_likelihoods[:, None] + row_log_likelihoods - _compute_log_likelihoods(counts[:, None] + counts)


def _compute_log_likelihoods(counts: np.ndarray) -> np.ndarray:
    totals = counts.sum(-1)
    return xlogy(counts, counts).sum(-1) - xlogy(totals, totals)
