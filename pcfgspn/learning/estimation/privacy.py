"""Which of a treebank's words a grammar may store without disclosing private data."""

import re
from collections.abc import Sequence

import numpy as np

from pcfgspn.grammar.lexicon.classes import is_class

# A name is stored only if it is frequent and occurs in several segments of the treebank, and so in several texts.
MIN_NAME_COUNT, MIN_NAME_SEGMENTS = 10, 5
MAX_SEGMENTS, MIN_SEGMENT_SENTENCES = 30, 300

_CONTACT_DETAILS = re.compile(r".@|@.|://|^(https?|www)\b|\w\.[a-z]{2}|\w/.*/|\d{5}|\d{3}\D{1,2}\d{3}", re.I)


def compute_vocabulary_mask(
    types: list[str], counts: np.ndarray, token_types: np.ndarray, sentences: Sequence[Sequence[str]]
) -> np.ndarray:
    """For each word: all but contact details, and rare names and numbers. `counts` is (words, tags)."""
    length = max(MIN_SEGMENT_SENTENCES, len(sentences) // MAX_SEGMENTS + 1)
    segment_ids = np.repeat(np.arange(len(sentences)) // length, list(map(len, sentences)))
    segment_counts = np.bincount(np.unique(segment_ids * len(types) + token_types) % len(types))
    is_frequent = (counts.sum(1) >= MIN_NAME_COUNT) & (segment_counts >= min(MIN_NAME_SEGMENTS, segment_ids[-1] + 1))
    capitalized = np.array([word != word.lower() for word in types])
    name_tags = np.count_nonzero(counts[capitalized], axis=0) > 0.7 * np.count_nonzero(counts, axis=0)
    ordinary = ~name_tags[counts.argmax(1)]
    plain = np.array([not re.search(r"[\d_#]", word) or len(word) == 1 for word in types])
    dictionary = {word for word, is_selected in zip(types, ordinary & plain & ~capitalized, strict=True) if is_selected}
    safe = np.array([not (_CONTACT_DETAILS.search(word) or is_class(word)) for word in types])
    is_frequent |= np.array([len(word) == 1 for word in types])  # A single character identifies nobody.
    return safe & (is_frequent | (ordinary & np.array([word.lower() in dictionary for word in types])))
