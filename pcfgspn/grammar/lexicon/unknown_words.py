"""P(string | class): the distribution of a class over the strings that map to it.

One part goes to the words of a frequency list, in proportion to their frequencies. The rest is spelled out
by a character model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.grammar.lexicon.characters import CASE_FORM_COUNT, CharacterModel, list_case_forms
from pcfgspn.grammar.lexicon.derivations import Derivation

PREFIX = "members/"
CAPITALS_PROBABILITY = 0.002
"""The probability of a listed word in capitals, relative to that of the word in lower case."""


@dataclass(frozen=True, eq=False)
class WordList:
    """Words in lower case. One without a guess is a word of the treebank, here for its capitalised forms."""

    words: list[str]
    counts: np.ndarray  # (words,) in proportion to their frequencies
    guesses: np.ndarray  # (words,) text: the likely tags, with spaces between

    @cached_property
    def word_indices(self) -> dict[str, int]:
        return dict(zip(self.words, range(len(self.words)), strict=True))

    def get_guess(self, word: str) -> str | None:
        index = self.word_indices.get(word)
        return None if index is None else self.guesses.item(index)

    def get_count(self, word: str) -> float:
        """The same for each of a word's `list_case_forms`, and 0 for any other string."""
        lower = word.lower()
        index = self.word_indices.get(lower)
        return self.counts.item(index) if index is not None and word in list_case_forms(lower) else 0.0


@dataclass(frozen=True, eq=False)
class UnknownWordModel:
    """The classes are the first words of the grammar, and index `list_scales` and `spelling_weights`."""

    word_list: WordList
    characters: CharacterModel
    list_scales: np.ndarray  # (classes,) times a word's count, its probability in the class
    spelling_weights: np.ndarray  # (classes,)
    stem_probs: np.ndarray  # (words,): P(word | its stem group). Empty in files of version 0.2.0.
    prefix_probs: Mapping[str, float]  # Of the part before a hyphen. The key "" is for any other prefix.

    def compute_log_prob(self, word: str, word_class: int, suffix_length: int) -> float:
        """`suffix_length` is the number of last letters that the class fixes."""
        if word_class >= len(self.list_scales):  # Added to the grammar's file by hand.
            return self.characters.compute_log_prob(word, suffix_length)
        spelled = math.log(self.spelling_weights[word_class]) + self.characters.compute_log_prob(word, suffix_length)
        listed = self.list_scales[word_class] * self.word_list.get_count(word)
        return float(np.logaddexp(spelled, math.log(listed))) if listed else spelled

    def compute_derived_log_prob(self, derivation: Derivation, stem_id: int) -> float:
        """log P(string | class) for a derived word. `stem_id` is ignored for an acronym."""
        log_prob = math.log(derivation.acronym_prob or self.stem_probs[stem_id])
        if prefix := derivation.free_prefix:
            log_spelling = self.characters.compute_log_prob(prefix, 0) + math.log(
                self.prefix_probs[""] / CASE_FORM_COUNT
            )
            prob = self.prefix_probs.get(prefix)
            log_prob += np.logaddexp(log_spelling, math.log(prob)) if prob else log_spelling
        return log_prob

    def to_extras(self) -> dict[str, np.ndarray]:
        guesses, guess_ids = np.unique(self.word_list.guesses, return_inverse=True)
        arrays = {
            "words": _pack_lines(self.word_list.words),
            "amounts": self.word_list.counts.astype(np.float16),
            "guesses": guesses.astype(str),
            "guess_ids": guess_ids.astype(np.min_scalar_type(len(guesses))),
            "ngrams": _pack_lines(list(self.characters.counts)),
            "ngram_counts": np.array(list(self.characters.counts.values()), np.int32),
            "list_scales": self.list_scales,
            "spelled_shares": self.spelling_weights,
            "stem_probs": self.stem_probs,
            "prefixes": _pack_lines(list(self.prefix_probs)),
            "prefix_probs": np.array(list(self.prefix_probs.values())),
        }
        return {PREFIX + name: values for name, values in arrays.items()}

    @classmethod
    def from_extras(cls, extras: Mapping[str, np.ndarray]) -> UnknownWordModel | None:
        """None for a grammar that has no such model."""
        arrays = {name.removeprefix(PREFIX): values for name, values in extras.items() if name.startswith(PREFIX)}
        try:
            return cls._read(arrays) if arrays else None
        except (KeyError, ValueError, IndexError, TypeError) as error:
            raise InputError(f"the grammar's model of unseen words is damaged ({error}); estimate it again") from None

    @classmethod
    def _read(cls, arrays: Mapping[str, np.ndarray]) -> UnknownWordModel:
        def read_numbers(name: str, size: int, allow_zero: bool = False) -> np.ndarray:
            values = arrays[name].astype(float).reshape(size)
            if not (np.isfinite(values) & (values >= 0 if allow_zero else values > 0)).all():
                raise ValueError(f"{PREFIX}{name} has a negative, zero or non-finite value")
            return values

        words = _unpack_lines(arrays["words"])
        guesses = arrays["guesses"].astype(str).astype(object)[arrays["guess_ids"].reshape(len(words))]
        ngrams = _unpack_lines(arrays["ngrams"])
        counts = read_numbers("ngram_counts", len(ngrams)).tolist()
        prefixes = _unpack_lines(arrays["prefixes"]) if "prefixes" in arrays else []
        class_count = arrays["list_scales"].size
        return cls(
            WordList(words, read_numbers("amounts", len(words), allow_zero=True), guesses),
            CharacterModel(dict(zip(ngrams, counts, strict=True))),
            read_numbers("list_scales", class_count, allow_zero=True),
            read_numbers("spelled_shares", class_count),
            read_numbers("stem_probs", -1) if "stem_probs" in arrays else np.empty(0),
            dict(zip(prefixes, read_numbers("prefix_probs", len(prefixes)).tolist(), strict=True)) if prefixes else {},
        )


def _pack_lines(texts: list[str]) -> np.ndarray:
    """Lines of UTF-8, which are much smaller than an array of fixed-width strings."""
    return np.frombuffer("".join(f"{text}\n" for text in texts).encode(), np.uint8)


def _unpack_lines(packed: np.ndarray) -> list[str]:
    return packed.astype(np.uint8, casting="safe").tobytes().decode().split("\n")[:-1]
