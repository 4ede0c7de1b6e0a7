"""A tokenizer for any language, whose rules are estimated from the tokens of a treebank.

Every rule answers one question: does the treebank write this punctuation as part of a word, or as a separate token?
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
lazy import regex

from pcfgspn.grammar.lexicon.spelling import normalize_characters, normalize_spelling
from pcfgspn.grammar.lexicon.tokens import find_tokens
from pcfgspn.trees.escapes import unescape

EXTRAS_PREFIX = "tokenizer/"
# Without evidence from the treebank, these stay inside a word, and these inside a number.
DEFAULT_WORD_INFIXES = "-'./&·‧׳״"
DEFAULT_NUMBER_INFIXES = "-'./,:٫٬"
# Weights of attached punctuation against separate punctuation. Between two words, most marks except hyphens and
# slashes had a space beside them in the raw text, so their separate occurrences are weak evidence.
INFIX_WEIGHT, AFFIX_WEIGHT = 10, 0.5
MAX_SEGMENT_LENGTH = 16  # Characters of a word in a script without spaces
UNKNOWN_CHARACTER_COST = 1.5  # A known word costs 1.

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}ー]"
_UNKNOWN_SEGMENT = r"(?:\p{Han}+|\p{Hiragana}+|[\p{Katakana}ー]+|\p{Line_Break=Complex_Context}+)\p{M}*"
_LEADING_CLITIC = r"\p{L}{1,6}'"  # l', dell'
_TRAILING_CLITIC = r"\p{L}?'\p{L}{1,3}|-\p{L}[\p{L}-]{0,6}"  # n't, 's, -il


class TokenizerRules(NamedTuple):
    """The field names are keys in grammar files."""

    word_infixes: Sequence[str] = ()  # Characters that stay between letters, as in `well-fed`
    number_infixes: Sequence[str] = ()  # Characters that stay between digits, as in `3,000`
    prefixes: Sequence[str] = ()  # Characters that stay at the start of a word, as in `#tag`
    suffixes: Sequence[str] = ()  # Characters that stay at the end of a word, as in `5%`
    leading_clitics: Sequence[str] = ()
    trailing_clitics: Sequence[str] = ()
    exceptions: Sequence[str] = ()  # Tokens that the other rules would split, such as `Mr.`

    @classmethod
    def from_extras(cls, extras: Mapping[str, np.ndarray]) -> TokenizerRules:
        arrays = (np.ravel(extras.get(EXTRAS_PREFIX + name, ())).astype(str) for name in cls._fields)
        return cls(*(list(filter(None, values.tolist())) for values in arrays))

    def to_extras(self) -> dict[str, np.ndarray]:
        return {EXTRAS_PREFIX + name: np.array(sorted(values), str) for name, values in self._asdict().items()}

    def compile_pattern(self) -> regex.Pattern[str]:
        def match_any(strings: Iterable[str]) -> str:
            alternatives = "|".join(map(regex.escape, sorted(strings, key=len, reverse=True)))
            return f"(?:{alternatives or '(?!)'})".replace(r"\-", "[-‐‑]").replace("/", r"(?:\\?/)")

        infix = rf"(?!--|\.\.){match_any(self.word_infixes)}+(?=\w)"
        clitic = rf"(?i:{match_any(self.trailing_clitics)})(?!\w)"
        words = set(filter(regex.compile(r"\w").search, self.exceptions))
        return regex.compile(
            rf"""
              -[LR][RSC]B-
            | (?i:https?://|www\.) [^\s<>"“”]* [\w/]
            | \w[\w.+-]{{0,63}} @ [\w-]+ (?:\.[\w-]+)+
            | (?:\p{{L}}\.){{2,}} (?!\w|{infix})
            | (?=\w*+[^\w\s]) {match_any(words)} (?!\w|{infix})
            | {match_any(set(self.exceptions) - words)}
            | {clitic}
            | (?i:{match_any(self.leading_clitics)})
            | {match_any(self.prefixes)}{{0,3}} \w
              (?: (?!{clitic})
                  (?: \w | (?<=\d) {match_any(self.number_infixes)} (?=\d) | (?!(?<=\d).\d) {infix} )
              )*+
              (?: (?!{clitic}) {match_any(self.suffixes)} )*
            | '' | \.\.+ | --+
            | [^\s\x1c-\x1f] (?: [\p{{M}}\p{{Emoji_Modifier}}] | \u200d\S )*
            """,
            regex.VERBOSE,
        )


def estimate_tokenizer_rules(sentences: Iterable[Sequence[str]], vocabulary: Collection[str]) -> TokenizerRules:
    """The rules that reproduce the tokens of `sentences`. They store only words of `vocabulary`, for privacy."""
    sentences = list(sentences)
    spellings = {word: normalize_characters(unescape(word)).replace("\\/", "/") for word in set(chain(*sentences))}
    tokens = [spellings.get(word, word) for sentence in sentences for word in (*sentence, "")]
    token_counts = Counter(tokens)
    punctuated = {token: count for token, count in token_counts.items() if regex.search(r"\W", token)}
    storable = {
        spelling
        for word, spelling in spellings.items()
        if spelling in punctuated and (word in vocabulary or normalize_spelling(word) in vocabulary)
    }

    def select_clitics(pattern: str, is_attached: Callable[[str, str], bool]) -> list[str]:
        return [
            clitic
            for clitic in filter(regex.compile(pattern).fullmatch, storable)
            if 2 * token_counts[clitic] > sum(count for word, count in punctuated.items() if is_attached(word, clitic))
        ]

    leading_clitics = select_clitics(_LEADING_CLITIC, str.startswith)
    trailing_clitics = select_clitics(_TRAILING_CLITIC, str.endswith)
    clitics = {*leading_clitics, *trailing_clitics}

    def select_characters(pattern: str, separate_counts: Counter[str], weight: float, defaults: str = "") -> list[str]:
        """The characters that `pattern` finds in tokens, if that count times `weight` exceeds `separate_counts`."""
        attached_counts: Counter[str] = Counter()
        for token in punctuated.keys() - clitics:
            attached_counts.update(dict.fromkeys("".join(regex.findall(pattern, token)), punctuated[token]))
        return [
            character
            for character in {*attached_counts, *defaults}
            if (min(weight, 1) if character in "-/" else weight) * attached_counts[character] + (character in defaults)
            > separate_counts[character]
        ]

    between_words: Counter[str] = Counter()
    between_digits: Counter[str] = Counter()
    for left, token, right in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token in punctuated and (context := left[-1:] + right[:1]).isalnum() and len(context) == 2:
            (between_digits if context.isdigit() else between_words)[token] += 1
    rules = TokenizerRules(
        select_characters(r"\w\K(?!(?<=\d).\d)[^\w\s]+(?=\w)", between_words, INFIX_WEIGHT, DEFAULT_WORD_INFIXES),
        select_characters(r"\d\K[^\w\s](?=\d)", between_digits, INFIX_WEIGHT, DEFAULT_NUMBER_INFIXES),
        select_characters(r"^[^\w\s]+(?=\w)", token_counts, AFFIX_WEIGHT),
        select_characters(r"\w\K[^\w\s]+$", token_counts, AFFIX_WEIGHT),
        leading_clitics,
        trailing_clitics,
    )

    pattern = rules.compile_pattern()
    bigram_counts = Counter(pair for pair in pairwise(tokens) if pair[0] in punctuated or pair[1] in punctuated)
    exceptions = [
        token
        for token in storable
        if len(parts := pattern.findall(token)) > 1
        and token.split() == [token]
        and token_counts[token] > min(map(bigram_counts.__getitem__, pairwise(parts)))
    ]
    return rules._replace(exceptions=exceptions)


class TreebankTokenizer:
    """Maps a line to its tokens, which keep their spelling."""

    def __init__(self, rules: TokenizerRules, vocabulary: Collection[str]) -> None:
        self._pattern = rules.compile_pattern()
        self._vocabulary = vocabulary

    def __call__(self, line: str) -> list[str]:
        tokens = find_tokens(self._pattern, line)
        if line.isascii() or not regex.search(_UNSPACED, line) or regex.search(f"{_UNSPACED} {_UNSPACED}", line):
            return tokens  # Spaces separate the words of this line.
        return [*_segment_words(token, self._vocabulary) for token in tokens]


def _segment_words(text: str, vocabulary: Collection[str]) -> Iterator[str]:
    """The segmentation with the lowest cost, for scripts without spaces. Unknown words end where the script changes."""
    units = regex.findall(rf"(?={_UNSPACED})\X|(?:(?!{_UNSPACED}).)+", text)
    # For each suffix of `units`: its lowest cost, and the end of its first word
    best = [(0.0, 0)] * (len(units) + 1)
    for start in reversed(range(len(units))):
        candidates = [(UNKNOWN_CHARACTER_COST + best[start + 1][0], start + 1)]
        for end in range(start + 1, min(start + MAX_SEGMENT_LENGTH, len(units)) + 1):
            word = "".join(units[start:end])
            if word in vocabulary:
                candidates.append((1 + best[end][0], end))
            elif regex.fullmatch(_UNKNOWN_SEGMENT, word):
                candidates.append((1 + UNKNOWN_CHARACTER_COST * (end - start - 0.5) / 2 + best[end][0], end))
        best[start] = min(candidates)
    start = 0
    while start < len(units):
        yield "".join(units[start : (start := best[start][1])])
