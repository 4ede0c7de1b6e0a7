"""The classes of the words that are not in a treebank grammar's vocabulary.

Classes are terminals of the grammar. Their names form a hierarchy, from `<unk>` down to such as
`<unk/lower/g/VB/n/i>`: in lower case, ends in "ing", and starts with a known VB.
"""

import re
import unicodedata
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from pcfgspn.grammar.lexicon.derivations import Derivation, iterate_derivations
from pcfgspn.grammar.lexicon.spelling import normalize_spelling

UNKNOWN_WORD = "<unk>"
CAPITALS = "<unk/capitals>"
"""Reserves the probability of vocabulary words that are written in upper case. No token maps to it."""

MAX_SUFFIX_LENGTH = 4
MAX_SUFFIX_LENGTH_WITH_GUESS = 2
OPENING_MARKS = ('"', "'", "(")
_DIGIT = re.compile(r"\d")


class WordClass(NamedTuple):
    name: str
    suffix_length: int = 0  # The number of final characters that all its members share after `fold_word`
    derivation: Derivation | None = None  # Of the word that was classified


def is_class(word: str) -> bool:
    return word == UNKNOWN_WORD or word.startswith("<unk/")


def fold_word(word: str) -> str:
    """The word in lower case, with 0 for every digit."""
    return _DIGIT.sub("0", word.lower())


def is_sentence_start(tokens: Sequence[str], position: int) -> bool:
    """Whether a token is the first of a sentence or a quotation, ignoring opening marks."""
    if not position:
        return True
    previous = normalize_spelling(tokens[position - 1])
    if previous not in OPENING_MARKS:
        return False
    before = [normalize_spelling(token) for token in tokens[:position]]
    return all(token in OPENING_MARKS for token in before) or (previous == '"' and before.count('"') % 2 == 1)


def _format_class_name(path: Sequence[str]) -> str:
    return "/".join((UNKNOWN_WORD[:-1], *path)) + ">"


class Classifier(NamedTuple):
    """Finds a word's classes from its spelling and from the tags of related words."""

    usual_tags: Mapping[str, str]  # The most frequent tag of each vocabulary word
    get_guess: Callable[[str], str | None]  # The likely tags of a word of the frequency list, separated by spaces

    def iterate_derived_classes(self, word: str) -> Iterator[WordClass]:
        """Empty for a case variant of a known word, whose probability comes from that word's frequency."""
        lower = word.lower()
        if not (self._find_tag([lower], word) or self.get_guess(lower)):
            for derivation in iterate_derivations(word, self.usual_tags):
                yield WordClass(_format_class_name(derivation.path), 0, derivation)

    def build_chain(self, word: str, is_first: bool, derived_classes: Container[str]) -> list[WordClass]:
        """The nested classes of a word, from `<unk>` down. Only the last can be one of `derived_classes`."""
        for derived in self.iterate_derived_classes(word):
            if derived.derivation and derived.name in derived_classes:
                path = derived.derivation.path
                return [*(WordClass(_format_class_name(path[:depth])) for depth in range(len(path))), derived]
        lower = word.lower()
        letters = [(letter, 1) for letter in fold_word(word)[:0:-1][:MAX_SUFFIX_LENGTH]]
        shape = _get_shape(word, is_first)
        if tag := self._find_tag([lower, lower.rpartition("-")[2]], word):
            features = [(f"{shape}+known", 0), (tag, 0), *letters]
        elif guess := self.get_guess(lower):
            tags = [(tag, 0) for tag in guess.split(" ")]
            features = [(f"{shape}+common", 0), *tags, *letters[:MAX_SUFFIX_LENGTH_WITH_GUESS]]
        else:
            stems = [lower[:-cut] + end for cut in (1, 2, 3, 4) if len(lower) - cut > 2 for end in ("", "e")]
            features = [(shape, 0), *letters[:1], (self._find_tag(stems, word) or "new", 0), *letters[1:]]
        names, lengths = zip(*features, strict=True)
        suffix_lengths = enumerate(accumulate(lengths, initial=0))
        return [WordClass(_format_class_name(names[:depth]), length) for depth, length in suffix_lengths]

    def find_class(self, word: str, is_first: bool, classes: Container[str]) -> WordClass | None:
        """The most specific class of a word among `classes`."""
        chain = self.build_chain(word, is_first, classes)
        return next((word_class for word_class in reversed(chain) if word_class.name in classes), None)

    def _find_tag(self, relatives: Sequence[str], word: str) -> str | None:
        return next(filter(None, (self.usual_tags.get(other) for other in relatives if other != word)), None)


def _get_shape(word: str, is_first: bool) -> str:
    letters = [character for character in word if character.isalpha()]
    has_digit = any(map(str.isdigit, word))
    if not letters:
        return "number" if has_digit else "sign"
    if word.islower():
        case = "lower"
    elif word.isupper():
        case = "upper"
    elif any(map(str.isupper, letters)):
        case = "mixed" if letters[0].islower() else "first" if is_first else "capital"
    else:
        case = unicodedata.name(letters[-1], "other").split()[0].lower()  # The script.
    return case + "+digit" * has_digit + "+hyphen" * ("-" in word) + "+dot" * ("." in word or "@" in word)
