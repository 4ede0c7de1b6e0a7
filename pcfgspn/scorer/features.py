"""The features of a word, whose embeddings the built-in scorer sums. A scorer stores only their hashes.

Stored scorers depend on every detail of `hash_features`, so a change to it needs a new stored form.
"""

import re
import zlib
from collections.abc import Iterable

import numpy as np

from pcfgspn.trees.escapes import unescape

MAX_CHARACTERS = 200
MAX_LEXEME_LENGTH = 24
PREFIX_LENGTHS = (1, 2, 4)
SUFFIX_LENGTHS = (1, 2, 3, 4)
SLOT_COUNT = 2 + len(PREFIX_LENGTHS) + len(SUFFIX_LENGTHS)  # The whole word is first, and its shape second.
NO_FEATURE = 0  # The hash of an empty slot
ZERO_ROW, GAP_ROW, FIRST_FEATURE_ROW = range(3)  # Rows of the embedding table. Features follow in order of hash.

# Treebanks and raw text spell these in several ways.
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d`", "''\"\"'")
_SPELLINGS = {"''": '"', "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "\\/": "/", "\\*": "*"}
_DIGIT = re.compile(r"\d")
_LONG_RUN = re.compile(r"(.)\1\1+")


def normalize_word(word: str) -> str:
    """The spelling of `word` in plain text, as valid Unicode."""
    text = unescape(word[:MAX_CHARACTERS]).translate(_QUOTES)
    for treebank_spelling, spelling in _SPELLINGS.items():
        text = text.replace(treebank_spelling, spelling)
    return text.encode(errors="replace").decode()


def _compute_shape(text: str) -> str:
    """`Xxx-00` for `Covid-19`. Letters without case are `w`."""
    classes = ("X" if c.isupper() else "x" if c.islower() else "w" if c.isalpha() else c for c in text)
    return _LONG_RUN.sub(r"\1\1", "".join(classes))[:8]


def _extract_features(word: str) -> list[str]:
    """An empty string is an empty slot. Digits become 0, and an address has no whole-word feature, for privacy."""
    text = _DIGIT.sub("0", normalize_word(word))
    lowercase = text.lower()
    length = len(lowercase)
    return [
        "" if length > MAX_LEXEME_LENGTH or "@" in lowercase else lowercase,
        _compute_shape(text),
        *[lowercase[:size] if size <= length else "" for size in PREFIX_LENGTHS],
        *[lowercase[-size:] if size < length else "" for size in SUFFIX_LENGTHS],
    ]


def hash_features(words: Iterable[str]) -> np.ndarray:
    """(words, SLOT_COUNT) uint32."""
    hashes = [
        zlib.crc32(f"{slot}{feature}".encode()) if feature else NO_FEATURE
        for word in words
        for slot, feature in enumerate(_extract_features(word))
    ]
    return np.array(hashes, np.uint32).reshape(-1, SLOT_COUNT)


def find_rows(known_hashes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The embedding row of each of `hashes`: `ZERO_ROW` unless it is in the ascending `known_hashes`."""
    indices = np.searchsorted(known_hashes, hashes)
    return np.where(known_hashes.take(indices, mode="clip") == hashes, indices + FIRST_FEATURE_ROW, ZERO_ROW)
