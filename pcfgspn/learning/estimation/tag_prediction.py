"""The likely tags of words that a treebank lacks, from their endings and their relatives in a frequency list.

If "sock" is more frequent than "socks", and "socked" is far rarer, then "socks" is probably a plural noun. Nothing
here is particular to a language: the suffix alternations that relate words are estimated from the list.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

MAX_SUFFIX_LENGTH, MIN_STEM_LENGTH = 4, 3
ALTERNATION_COUNT, ALTERNATION_WORD_COUNT = (200, 20_000)  # The alternations, and the words searched.
MIN_FEATURE_COUNT = 4  # A feature of fewer treebank words is ignored.
MAX_COUNT = 200  # More frequent words are unlike those that a treebank lacks.
REGULARIZATION, ITERATIONS = 0.7, 60
MIN_SECOND_PROB, LIKELY_PROB = 0.08, 0.25  # A guess names a second tag, and calls it likely, from these probabilities.


def guess_tags(frequencies: Mapping[str, float], tag_counts: Mapping[str, Counter[str]]) -> list[str]:
    """For each word of the list, most frequent first: its best tag, the second best, and its probability level.

    `tag_counts` has the treebank's words in lower case. A word's tags are not among its features, so the guesses
    for the treebank's words are about as good as those for others.
    """
    words = list(frequencies)
    examples = [i for i, word in enumerate(words) if word in tag_counts and tag_counts[word].total() <= MAX_COUNT]
    if not examples:
        return [""] * len(words)
    tag_totals = Counter(tag for i in examples for tag in tag_counts[words[i]])
    tags = [tag for tag, count in tag_totals.most_common() if count >= len(examples) / 1000]
    targets = np.array([[tag_counts[words[i]][tag] for tag in tags] for i in examples], np.float32)
    targets /= np.maximum(targets.sum(1, keepdims=True), 1)

    features = _build_feature_matrix(
        frequencies, {word: counts.most_common(1)[0][0] for word, counts in tag_counts.items()}
    )
    features = features[:, np.flatnonzero(features[examples].sum(0) >= min(MIN_FEATURE_COUNT, len(examples)))]
    probabilities = softmax(features @ _fit_weights(features[examples], targets), axis=1)
    return [_format_guess(row, tags) for row in probabilities]


def _format_guess(probabilities: np.ndarray, tags: Sequence[str]) -> str:
    best, *others = np.argsort(-probabilities)[:2]
    second_prob = probabilities[others[0]] if others else 0
    if second_prob < MIN_SECOND_PROB:
        return f"{tags[best]} only"
    return f"{tags[best]} {tags[others[0]]} {'often' if second_prob >= LIKELY_PROB else 'seldom'}"


def _iterate_splits(word: str) -> Iterator[tuple[str, str]]:
    """Each split of the word into a stem and a suffix."""
    for end in range(max(MIN_STEM_LENGTH, len(word) - MAX_SUFFIX_LENGTH), len(word) + 1):
        yield word[:end], word[end:]


def _find_alternations(words: Sequence[str]) -> dict[str, list[str]]:
    """For each suffix, the suffixes that often alternate with it."""
    suffixes = defaultdict(list)
    for word in words[:ALTERNATION_WORD_COUNT]:
        for stem, suffix in _iterate_splits(word):
            suffixes[stem].append(suffix)
    pairs = Counter(
        pair for group in suffixes.values() for pair in permutations(group, 2) if pair[0][:1] != pair[1][:1]
    )
    alternations = defaultdict(list)
    for (old, new), _ in pairs.most_common(ALTERNATION_COUNT):
        alternations[old].append(new)
    return alternations


def _build_feature_matrix(frequencies: Mapping[str, float], usual_tags: Mapping[str, str]) -> csr_array:
    """(words, features): the indicator matrix."""

    alternations = _find_alternations(list(frequencies))

    def iterate_features(word: str) -> Iterator[tuple]:
        yield ("length", min(len(word), 10))
        yield ("start", word[:2])
        for length in range(MAX_SUFFIX_LENGTH + 1):
            yield ("ending", word[len(word) - length :])
        for stem, old in _iterate_splits(word):
            for new in alternations.get(old, ()):
                if (relative := stem + new) in frequencies:
                    ratio = math.log(frequencies[relative] / frequencies[word])
                    yield (old, new)
                    yield (old, new, max(-4, min(round(ratio / 1.2), 3)))
                    yield (old, new, usual_tags.get(relative))

    ids: dict[tuple, int] = {}
    columns: list[int] = []
    starts = [0]
    for word in frequencies:
        columns += (ids.setdefault(feature, len(ids)) for feature in iterate_features(word))
        starts.append(len(columns))
    return csr_array((np.ones(len(columns), np.float32), columns, starts))


def _fit_weights(features: csr_array, targets: np.ndarray) -> np.ndarray:
    """(features, tags): the weights of a multinomial logistic regression with a Gaussian prior."""

    shape = features.shape[1], targets.shape[1]
    # Diagonal preconditioning by the frequency of each feature.
    scales = 1 / np.sqrt(features.sum(0)[:, None] + 20)

    def compute_loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled.reshape(shape) * scales
        log_probs = log_softmax(features @ weights, axis=1)
        errors = np.exp(log_probs) * targets.sum(1, keepdims=True) - targets
        value = REGULARIZATION * np.sum(weights**2) - np.sum(targets * log_probs)
        return value, ((features.T @ errors + 2 * REGULARIZATION * weights) * scales).ravel()

    fitted = minimize(
        compute_loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS}
    )
    return fitted.x.reshape(shape) * scales
