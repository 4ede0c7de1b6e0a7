"""Soft brackets for any text: chunks and punctuation-delimited segments, chained in one direction."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pcfgspn.learning.induction.chunker import compute_join_probabilities
from pcfgspn.learning.induction.sample import CorpusSample

Segment = tuple[int, int]


class ChainGuide:
    """A left-branching text is reversed, so the rest of this module assumes right branching."""

    def __init__(self, sample: CorpusSample, direction: str) -> None:
        self._is_mirrored = direction == "left"
        sentences = [words[::-1] if self._is_mirrored else words for words in sample.sentences]
        self._segments = [_split_at_punctuation(sample.punctuation_mask[words]) for words in sentences]
        texts = [
            words[start:end]
            for words, sentence_segments in zip(sentences, self._segments, strict=True)
            for start, end in sentence_segments
        ]
        probabilities = iter(compute_join_probabilities(texts, len(sample.words)) if texts else ())

        self._joined = [np.zeros(len(words) + 1) for words in sentences]
        for joined, sentence_segments in zip(self._joined, self._segments, strict=True):
            for start, end in sentence_segments:
                joined[start + 1 : end + 1] = next(probabilities)

    def compute_span_probabilities(self, index: int) -> np.ndarray:
        """(n + 1, n + 1), by start and end, for the sample's sentence `index`."""
        probabilities = compute_phrase_probabilities(self._joined[index], self._segments[index])
        return probabilities[::-1, ::-1].T if self._is_mirrored else probabilities


def compute_phrase_probabilities(joined: np.ndarray, segments: Sequence[Segment]) -> np.ndarray:
    """(n + 1, n + 1): the probability that each multi-word span is a phrase, under right branching.

    `joined` (n + 1,) is the probability that each position is inside a chunk. `segments` contain no punctuation.
    """
    size = len(joined)
    is_after = np.arange(size) > np.arange(size)[:, None]
    probabilities = np.zeros((size, size))
    # From any word of a chunk to the chunk's end
    unbroken = np.cumprod(np.where(is_after, joined, 1), axis=1)
    probabilities[:, 1:] = unbroken[:, :-1] * (1 - joined[1:])
    for start, end in segments:
        # From each chunk or single word to the segment's end, and from the segment's start to the last word
        probabilities[start:end, end] = np.maximum(probabilities[start:end, end], 1 - joined[start:end])
        probabilities[start, segments[-1][1]] = 1
    for (start, end), (next_start, _) in pairwise(segments):
        probabilities[start, end : next_start + 1] = 1  # Punctuation attaches to the preceding segment.
    return np.triu(probabilities, 2)


def _split_at_punctuation(punctuation_mask: np.ndarray) -> list[Segment]:
    edges = np.flatnonzero(np.diff(punctuation_mask, prepend=True, append=True)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
