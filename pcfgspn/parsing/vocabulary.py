"""Other spellings of a grammar's words."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self._words = words

    @cached_property
    def spaced_words(self) -> np.ndarray:
        """With one space for each run of white space inside a word."""
        return np.array([" ".join(word.split()) for word in self._words], object)

    @cached_property
    def underscored_words(self) -> np.ndarray:
        return np.array([word.replace(" ", "_") for word in self.spaced_words], object)

    @cached_property
    def _by_normalized_form(self) -> dict[str, str]:
        return {key: word for word in self._words if (key := _normalize_word(word))}

    def find_similar_word(self, token: str) -> str | None:
        """A word that differs from `token` only in case, punctuation and invisible characters."""
        return self._by_normalized_form.get(_normalize_word(token))


def _normalize_word(word: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", word).casefold()))
