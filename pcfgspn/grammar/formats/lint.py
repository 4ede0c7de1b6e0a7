"""Warnings about valid grammars that probably contain a mistake."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import format_names
from pcfgspn.grammar.formats.weights import is_unambiguous_weight, is_weight
from pcfgspn.grammar.reachability import find_reachable_symbols
from pcfgspn.grammar.rules import RuleArrays

EMPTY_SIGNS = ("ε", "ϵ", "∅")
# Unlike the signs, these could be meant as words.
EMPTY_NAMES = re.compile(r"(?i:[\\<]?(?:(?:var)?epsilon|eps|lambda)>?|<empty>|%empty)|[λΛɛ𝜀𝜖Ɛ]")
_NOTATION = re.compile(r"\||#|//|/\*|(['\"])\w.*\1")
_MIN_TAG_WORD_RATIO = 4  # A symbol is a tag if it has more words than this for each other rule.
_SMALL_VOCABULARY = 1000  # A larger one comes from a corpus, where any string can be a word.
_MAX_COMPARISONS = 100  # Words, and ten times as many symbols: each pair is compared.


class GrammarWarning(NamedTuple):
    message: str
    rule: int  # The first rule that shows it.


def format_excerpt(text: str) -> str:
    """A user's text for a message: short, and with invisible characters shown."""
    return repr(text if len(text) <= 60 else text[:60] + "...")


def _format_excerpts(names: Sequence[str]) -> str:
    return format_names(list(map(format_excerpt, names)), 5)


def _find_first_rule(grammar: RuleArrays, child: int) -> int:
    return int(np.searchsorted(grammar.offsets, (grammar.children == child).argmax(), "right")) - 1


def find_useless_symbols(grammar: RuleArrays) -> Iterator[GrammarWarning]:
    """Symbols and words that no parse can use. The symbols with rules must come first."""
    defined = int(grammar.parents.max()) + 1
    if undefined := grammar.symbols[defined:]:
        yield GrammarWarning(
            f"no rules for {_format_excerpts(undefined)}, so rules that use them never apply; "
            "check the spelling, and that words are marked as words",
            _find_first_rule(grammar, defined),
        )
    if unreached := np.flatnonzero(~find_reachable_symbols(grammar)[:defined]).tolist():
        yield GrammarWarning(
            f"{_format_excerpts([grammar.symbols[i] for i in unreached])} cannot be reached "
            f"from the start symbol {grammar.symbols[grammar.start]}; `start` names another",
            int((grammar.parents == unreached[0]).argmax()),
        )
    if weightless := np.flatnonzero(np.bincount(grammar.parents, grammar.weights) == 0).tolist():
        yield GrammarWarning(
            f"every rule of {_format_excerpts([grammar.symbols[i] for i in weightless])} has weight 0",
            int((grammar.parents == weightless[0]).argmax()),
        )
    if spaced := [word for word in grammar.words if word.split() != [word]]:
        yield GrammarWarning(
            f"no token can match {_format_excerpts(spaced)}, as sentences are split on white space; "
            "write each word by itself",
            _find_first_rule(grammar, ~grammar.words.index(spaced[0])),
        )


def find_suspicious_words(grammar: RuleArrays) -> Iterator[GrammarWarning]:
    """In a file without quotes, whatever has no rules is a word. These are the ones that look like something else.

    A tag's words (`NNP -> IBM`, `CD -> 0.5`) may look like anything, so few of them are reported.
    """
    lengths = np.diff(grammar.offsets)
    parents = np.repeat(grammar.parents, lengths)
    in_long_rule = np.repeat(lengths > 1, lengths)
    is_word = grammar.children < 0
    size = len(grammar.symbols)
    lexical_counts = np.bincount(parents[is_word & ~in_long_rule], minlength=size)
    phrasal_counts = np.bincount(grammar.parents, minlength=size) - lexical_counts
    is_tag = lexical_counts > _MIN_TAG_WORD_RATIO * phrasal_counts
    is_tag[grammar.start] = False
    in_long_rules = set((~grammar.children[is_word & in_long_rule]).tolist())
    under_phrases = np.unique(~grammar.children[is_word & (in_long_rule | ~is_tag[parents])]).tolist()

    symbols = _SymbolNames(grammar.symbols)
    words = grammar.words
    suspects = {i for i in under_phrases[:_MAX_COMPARISONS] if symbols.has_similar_name(words[i])}
    suspects |= {i for i in under_phrases if symbols.is_probable_misspelling(words[i]) or _NOTATION.fullmatch(words[i])}
    suspects |= {i for i in in_long_rules if symbols.has_same_case(words[i]) or is_unambiguous_weight(words[i])}
    if len(words) <= _SMALL_VOCABULARY:
        suspects |= {i for i, word in enumerate(words) if _is_unlikely_word(word, symbols)}
    suspects |= _find_common_endings(grammar)
    suspicious = sorted(suspects)
    if suspicious:
        yield GrammarWarning(
            f"no rules for {_format_excerpts([grammar.words[i] for i in suspicious])}, so they are taken for words; "
            "if they are not words, check their spelling and the spaces around them",
            _find_first_rule(grammar, ~suspicious[0]),
        )


def _is_unlikely_word(word: str, symbols: _SymbolNames) -> bool:
    if word in EMPTY_SIGNS or EMPTY_NAMES.fullmatch(word) or (len(word) > 2 and _NOTATION.fullmatch(word)):
        return True
    return len(word) > 1 and not word.islower() and word.isalpha() and word.casefold() in symbols.folded


def _find_common_endings(grammar: RuleArrays) -> set[int]:
    """The last words of the rules, if all rules end in a number or all in one mark, like the delimiter of a weight."""
    if len(grammar) < 2 or np.diff(grammar.offsets).min() < 2:
        return set()
    lasts = np.unique(grammar.children[grammar.offsets[1:] - 1])
    if lasts.max() >= 0:
        return set()
    endings = [grammar.words[~last] for last in lasts]
    is_one_mark = len(endings) == 1 and not endings[0].isalnum()
    return set((~lasts).tolist()) if is_one_mark or all(map(is_weight, endings)) else set()


class _SymbolNames:
    """The ways in which a word can look like one of a grammar's symbols."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = set(symbols)
        self.folded = {name.casefold() for name in symbols}
        self.compared = symbols[: 10 * _MAX_COMPARISONS]
        self.are_capitalised = not any(name.islower() for name in symbols)

    def has_similar_name(self, word: str) -> bool:
        """`vpp` beside `vp`."""
        return len(word) > 1 and bool(get_close_matches(word, self.compared, 1, cutoff=0.8))

    def has_same_case(self, word: str) -> bool:
        """`Adj` or `<adj>`, where the symbols are written like that."""
        return (self.are_capitalised and word[0].isupper() and word != "I") or (word[0], word[-1]) == ("<", ">")

    def is_probable_misspelling(self, word: str) -> bool:
        """`Np` beside `NP`; `PRP` among other capitals; or symbols run together, as in `aSb` and `E+T`."""
        if len(word) == 1:
            return False
        if word.casefold() in self.folded or (self.are_capitalised and word.isupper() and word.isalpha()):
            return True
        if word.istitle() and word.isalpha() and len(word) > 2:  # A name, such as Sam beside S.
            return False
        return not self.symbols.isdisjoint(re.findall(r"<[^<>]+>|[A-Z]+", word))
