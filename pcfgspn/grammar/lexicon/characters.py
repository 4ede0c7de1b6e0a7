"""A distribution over all strings, letter by letter.

Words are spelled backwards, because a word's class often fixes its ending, which then has probability 1.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from pcfgspn.grammar.lexicon.classes import fold_word

ORDER = 4
MIN_TYPE_COUNT = 3  # A rarer sequence of letters is dropped, so the model cannot reproduce a rare name.
BOUNDARY = " "  # Precedes and follows a word.
# The probabilities of the usual capitalisation for a word's shape, and of all other patterns. The remainder covers
# the Unicode digits and capitals that `fold_word` does not preserve, each of which has the last probability.
USUAL_CASE, OTHER_CASE, IRREGULAR_CHARACTER = 0.9, 0.05, 1e-6
CASE_FORM_COUNT = 3  # The maximum length of `list_case_forms`


def list_case_forms(word: str) -> tuple[str, ...]:
    """The usual ways to write a word that is in lower case: so, with a first capital, and in capitals."""
    return tuple(dict.fromkeys((word, word[:1].upper() + word[1:], word.upper())))


class CharacterModel:
    """An n-gram model of folded words, with Witten-Bell interpolation down to the uniform distribution."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        """A key of `counts` is a letter, behind up to `ORDER - 1` of those that are spelled before it."""
        self.counts = counts
        self.totals: Counter[str] = Counter()
        self.continuations: Counter[str] = Counter()
        for ngram, count in counts.items():
            self.totals[ngram[:-1]] += count
            self.continuations[ngram[:-1]] += 1

    @classmethod
    def from_words(cls, words: Iterable[str]) -> CharacterModel:
        longest = Counter(ngram for word in dict.fromkeys(map(fold_word, words)) for ngram in _iterate_ngrams(word))
        counts: Counter[str] = Counter()
        for ngram, count in longest.items():
            for start in range(len(ngram)):
                counts[ngram[start:]] += count
        return cls({ngram: count for ngram, count in sorted(counts.items()) if count >= MIN_TYPE_COUNT})

    def compute_log_prob(self, word: str, suffix_length: int) -> float:
        """log P(word | its last `suffix_length` letters, and whether its shape is lower, capital or upper)."""
        ngrams = list(_iterate_ngrams(fold_word(word)))[suffix_length:]
        return sum(math.log(self._compute_prob(ngram)) for ngram in ngrams) + _compute_unfolding_log_prob(word)

    def _compute_prob(self, ngram: str) -> float:
        prob = 1 / (sys.maxunicode + 1)
        for start in reversed(range(len(ngram))):
            context = ngram[start:-1]
            if continuation_count := self.continuations.get(context):
                prob = (self.counts.get(ngram[start:], 0) + continuation_count * prob) / (
                    self.totals[context] + continuation_count
                )
        return prob


def _iterate_ngrams(word: str) -> Iterator[str]:
    """One for each letter from the last to the first, and one for the word's start."""
    padded = BOUNDARY + word[::-1] + BOUNDARY
    return (padded[max(end - ORDER, 0) : end] for end in range(2, len(padded) + 1))


def _compute_unfolding_log_prob(word: str) -> float:
    """log P(the digits and capitals of `word` | `fold_word(word)`)."""
    digit_count = sum(character in "0123456789" for character in word)
    irregular_count = sum(map(_is_irregular, word))
    if word in list_case_forms(word.lower()):
        case = math.log(USUAL_CASE)
    else:
        case = math.log(OTHER_CASE) - math.log(2) * sum(letter.lower() != letter.upper() for letter in word)
    return case - digit_count * math.log(10) + irregular_count * math.log(IRREGULAR_CHARACTER)


def _is_irregular(character: str) -> bool:
    if character.isascii():
        return False
    return character.isdecimal() or character not in (character.lower(), character.lower().upper())
