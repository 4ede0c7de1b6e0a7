"""Estimates a text's branching direction from the first and last words of its sentences.

In a right-branching language, many phrases close at the sentence end, so last words follow the unigram distribution,
while first words come from a small set, such as "the" and "but". In Japanese it is the reverse.
"""

from collections.abc import Sequence

import numpy as np

SMOOTHING = 0.2  # The unigram distribution's pseudocount, as a fraction of the sentence count
ENTROPY_WEIGHT = 0.25
TIE_TOLERANCE = 1e-9


def compute_right_branching_margin(sentences: Sequence[np.ndarray]) -> float:
    """The salience of first words minus that of last words, in bits. Reversing the text negates it."""
    sentences = [words for words in sentences if len(words) > 1]
    if not sentences:
        return 0.0
    counts = np.bincount(np.concatenate(sentences))
    frequencies = counts / counts.sum()
    first_words = np.array([words[0] for words in sentences])
    last_words = np.array([words[-1] for words in sentences])
    return _compute_edge_salience(first_words, frequencies) - _compute_edge_salience(last_words, frequencies)


def select_direction(bits: float) -> str:
    if abs(bits) < TIE_TOLERANCE:
        return "none"
    return "right" if bits > 0 else "left"


def _compute_edge_salience(edge_words: np.ndarray, frequencies: np.ndarray) -> float:
    """The divergence of `edge_words` from the unigram `frequencies`, minus a fraction of their entropy."""
    count = len(edge_words)
    counts = np.bincount(edge_words)[edge_words]
    entropy = -np.log2(counts / count).mean()
    # Leave-one-out estimates; otherwise every rare word would appear specific to the edge.
    expected = frequencies[edge_words]
    predicted = (counts - 1 + SMOOTHING * count * expected) / (count - 1 + SMOOTHING * count)
    divergence = np.log2(predicted / expected).mean()
    return float(divergence - ENTROPY_WEIGHT * entropy)
