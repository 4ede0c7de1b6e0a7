"""Distributional word classes, which initialise the preterminals."""

import warnings

import numpy as np
lazy from scipy.cluster.vq import kmeans2, vq

CONTEXT_WORDS = 200
DIMENSIONS = 50


def compute_context_vectors(stream: np.ndarray, size: int) -> np.ndarray:
    """(size, D) unit vectors: each word's left and right neighbours, reduced by SVD (Schütze 1995).

    `stream` is the text as word ids, the most frequent word first, with `size` between sentences.
    """
    columns = min(size, CONTEXT_WORDS) + 2
    column = np.minimum(np.arange(size + 1), columns - 2)  # Rarer context words have a single column.
    column[size] = columns - 1
    sides = [
        np.bincount(words * columns + column[neighbours], minlength=(size + 1) * columns).reshape(-1, columns)
        for words, neighbours in ((stream[1:], stream[:-1]), (stream[:-1], stream[1:]))
    ]
    profiles = _normalize_rows(np.sqrt(np.hstack(sides)[:size]))
    _, axes = np.linalg.eigh(profiles.T @ profiles)
    return _normalize_rows(profiles @ axes[:, -DIMENSIONS:])


def cluster_words(vectors: np.ndarray, frequencies: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Each word's class, by spherical k-means. Frequent words have more weight, and so get purer classes."""
    odds = np.sqrt(frequencies)
    sample = vectors[rng.choice(len(vectors), 5000, p=odds / odds.sum())]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # An empty class is valid.
        centres, _ = kmeans2(sample, vectors[: min(classes, len(vectors))], 20, minit="matrix")
    return vq(vectors, centres)[0]


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)
