"""Finds weights in any marking, such as `owls (0.9)`, `owls ; 90%` or `owls # 0.9`, and rewrites them as `owls [0.9]`.

A number can also be a word or part of a comment, so the whole file decides. The numbers at one end of the
rules are weights if some are unambiguously weights, or if every rule has one.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.nltk_text.items import Splitter
from pcfgspn.grammar.formats.nltk_text.lines import RuleLine, RuleLines, are_rule_numbers
from pcfgspn.grammar.formats.weights import WEIGHT, is_unambiguous_weight, parse_number, strip_weight_markup

_NUMERAL = re.compile(r"[0-9¼½¾⅐-⅞](?<![\w'\"].)")  # One that starts an item, or follows a mark
_MARK = r"(?://|--|\.\.+|[#;:,=@%~…]|(?<=\s)(?:[-–—/]|with)(?=\s))"
_AT_END = re.compile(rf"(?:(?P<mark>{_MARK})\s*|^|\s|(?<=['\"’”])|(?=[({{<⟨]))(?P<weight>{WEIGHT})\s?[;,]?$")
_AT_START = re.compile(rf"(?P<weight>{WEIGHT})(?:\s?(?P<mark>[:;,])\s|\s|(?<=[)}}>⟩]))")
_IN_COMMENT = re.compile(rf"#+\s*(?P<weight>{WEIGHT})(?P<prose>[\s,;].*)?")
_MAX_WEIGHT_LENGTH = 80  # Characters, with its marking


@dataclass
class _Alternative:
    """One right side between bars."""

    rule: int  # The index of its line among the rules
    text: str = ""
    comment: str = ""
    has_weight: bool = False  # In square brackets


class _WeightCandidate(NamedTuple):
    """A number that may be an alternative's weight."""

    weight: str
    is_unambiguous: bool  # It is unlikely to be a word or a comment.
    rest: str  # The alternative without the weight and the mark
    is_delimited: bool  # By more than a space
    rest_with_mark: str | None = None  # If the mark is punctuation, which may be a word: `S -> S , 0.1`


def _find_trailing_weight(alternative: _Alternative, parents: set[str]) -> _WeightCandidate | None:
    text = alternative.text
    match = _AT_END.search(text, max(0, len(text) - _MAX_WEIGHT_LENGTH))
    if match and text.split()[-1] not in parents:
        weight = match["weight"]
        rest = text[: match.start()].strip()
        is_unambiguous = is_unambiguous_weight(weight)
        bracketed = weight != strip_weight_markup(weight)
        # A number that is all of the right side is a word.
        if rest or (is_unambiguous and (bracketed or match["mark"])):
            if match["mark"]:
                return _WeightCandidate(weight, is_unambiguous, rest, True, text[: match.start("weight")])
            return _WeightCandidate(weight, is_unambiguous, rest, bracketed or "\t" in text[len(rest) :])
    if match := _IN_COMMENT.fullmatch(alternative.comment):
        is_unambiguous = is_unambiguous_weight(match["weight"]) and not match["prose"]
        return _WeightCandidate(match["weight"], is_unambiguous, text, True, text)
    return None


def _find_leading_weight(alternative: _Alternative, parents: set[str]) -> _WeightCandidate | None:
    text = alternative.text
    match = _AT_START.match(text)
    if not match or text.split()[0] in parents or match.end() == len(text):
        return None
    weight = match["weight"]
    is_delimited = bool(match["mark"]) or weight != strip_weight_markup(weight)
    rest_with_mark = text[len(weight) :] if match["mark"] else None
    return _WeightCandidate(weight, is_unambiguous_weight(weight), text[match.end() :], is_delimited, rest_with_mark)


def _split_alternatives(index: int, side: str, splitter: Splitter) -> list[_Alternative]:
    alternatives = [_Alternative(index)]
    for kind, text, gap in splitter.items(side):
        last = alternatives[-1]
        if kind == "bar":
            alternatives.append(_Alternative(index))
        elif kind == "comment":
            last.comment = text
        else:
            last.text += gap + text if last.text else text
            last.has_weight |= kind == "weight"
    return alternatives


def _are_counts(candidates: list[_WeightCandidate]) -> bool:
    """Whether numbers that could each be a word, one on every rule, are weights. Not so in `S -> 0 S 1 | 0 1`."""
    if are_rule_numbers([candidate.weight for candidate in candidates]):
        return False
    if all(candidate.is_delimited for candidate in candidates):
        return True
    has_numeral_words = any(item.isdecimal() for candidate in candidates for item in candidate.rest.split())
    return not has_numeral_words and all(parse_number(candidate.weight) != 0 for candidate in candidates)


def bracket_weights(builder: GrammarBuilder, lines: RuleLines, splitter: Splitter) -> list[RuleLine]:
    """The rules, with every weight in square brackets."""
    rules = lines.rules
    with_numerals = [
        index for index, (_, _, side) in enumerate(rules) if (side[-1:] != "]" or "#" in side) and _NUMERAL.search(side)
    ]
    alternatives = []
    for index in with_numerals:
        builder.line, _, side = rules[index]
        alternatives += _split_alternatives(index, side, splitter)

    def find_candidates(
        find: Callable[[_Alternative, set[str]], _WeightCandidate | None],
    ) -> dict[int, _WeightCandidate]:
        matches = (None if item.has_weight else find(item, lines.parents) for item in alternatives)
        return {position: candidate for position, candidate in enumerate(matches) if candidate}

    def count_support(matches: dict[int, _WeightCandidate]) -> tuple[int, int]:
        return sum(candidate.is_unambiguous for candidate in matches.values()), len(matches)

    candidates = max(find_candidates(_find_trailing_weight), find_candidates(_find_leading_weight), key=count_support)
    matches = list(candidates.values())
    if not matches:
        return rules
    if not any(candidate.is_unambiguous for candidate in matches):
        on_every_rule = len(with_numerals) == len(rules) and len(matches) == len(alternatives)
        if not on_every_rule or (lines.has_arrows and not _are_counts(matches)):
            return rules
        builder.line, _, _ = rules[0]
        builder.add_warning("every rule has a number, which is taken for its count; if it is a word, put it in quotes")
        if builder.weighting == "probabilities":
            builder.weighting = "counts"

    # Punctuation delimits weights only if every weight has it: in `S -> S , 0.1 | a 0.9` it is a word.
    marks_are_words = any(candidate.rest_with_mark is None for candidate in matches)
    for position, candidate in candidates.items():
        rest = (marks_are_words and candidate.rest_with_mark) or candidate.rest
        alternatives[position].text = f"{rest} [{strip_weight_markup(candidate.weight)}]"
    sides: dict[int, list[str]] = {}
    for alternative in alternatives:
        sides.setdefault(alternative.rule, []).append(alternative.text)
    return [
        (line, parent, " | ".join(sides[index]) if index in sides else side)
        for index, (line, parent, side) in enumerate(rules)
    ]
