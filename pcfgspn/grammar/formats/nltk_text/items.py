"""Splits a right side into its items."""

import re
from collections.abc import Iterator

from pcfgspn.errors import InputError
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.lint import format_excerpt
from pcfgspn.grammar.formats.nltk_text.syntax import LABEL, OPENING_QUOTES, QUOTED
from pcfgspn.grammar.formats.weights import WEIGHT, is_weight

_ITEM = re.compile(
    rf"(?P<comment>#.*)|(?P<bar>\|)|(?P<weight>\[[^\]]*\])|(?P<word>{QUOTED})"
    rf"|(?P<label>(?![{OPENING_QUOTES}]){LABEL})|(?P<stray>\S)"
)
_FIELD = re.compile(r"[^\s\[]{1,300}")
_QUOTE = re.compile(rf"(?<!\\)[{OPENING_QUOTES}]")
_WORD = re.compile(QUOTED)
_WEIGHTS_AFTER_POUNDS = re.compile(rf"#\s*{WEIGHT}\s*\|.*#\s*{WEIGHT}")  # `a # 0.9 | b # 0.1` has no comment.
_CONTRACTION = re.compile(r"'[^\s'|]*'(\w+)'(?![^\s|\[])")

# An item's kind ("label", "word", "weight", "bar" or "comment"), its text, and the white space before it.
Item = tuple[str, str, str]


class Splitter:
    """The left sides resolve ambiguous items: `N'`, `''`, `#` and `NP|<JJ>` are labels if they have rules."""

    def __init__(self, builder: GrammarBuilder, parents: set[str]) -> None:
        self.builder = builder
        self.parents = parents
        self.has_special_parents = any("|" in name or name == "''" for name in parents)

    def items(self, side: str) -> Iterator[Item]:
        previous = "bar"
        for line in side.split("\n"):
            end = 0
            while match := _ITEM.search(line, end):
                start = match.start()
                gap = line[end:start] if end else " "
                kind, end = self._classify_item(match, previous)
                yield kind, line[start:end], gap
                if kind != "comment" and not (kind == "weight" and previous == "bar"):
                    previous = kind

    def _classify_item(self, match: re.Match[str], previous: str) -> tuple[str, int]:
        line = match.string
        kind = str(match.lastgroup)
        start, end = match.span()
        if self.has_special_parents and kind != "comment":
            field = _FIELD.match(line, start)
            if field and field[0] in self.parents:
                return "label", field.end()
        if kind == "label" and match[0] not in self.parents:
            quote = _QUOTE.search(line, start, end)  # A'x' is two items, and don't is one.
            if quote and line[start : quote.start()] in self.parents and _WORD.match(line, quote.start()):
                return kind, quote.start()
        elif kind == "word":
            whole = _CONTRACTION.match(line, start)  # 'don't' is one item, and 'a'B'c' is three.
            if whole and whole[1] not in self.parents:
                return kind, whole.end()
        elif kind == "comment" and self._is_pound_tag(match[0], previous):
            return "label", start + 1
        elif kind == "stray":
            raise self._create_unmatched_error(line[start:])
        return kind, end

    def _is_pound_tag(self, rest: str, previous: str) -> bool:
        """A lone # is a label if it has rules or the rule would otherwise be empty, unless prose follows it."""
        if previous != "weight" and _WEIGHTS_AFTER_POUNDS.fullmatch(rest):
            return True
        pound, *fields = rest.split()
        if pound != "#" or previous == "weight" or not ("#" in self.parents or previous == "bar"):
            return False
        return all(
            field in self.parents or field in "#|;,:" or is_weight(field) or _WORD.fullmatch(field) for field in fields
        )

    def _create_unmatched_error(self, text: str) -> InputError:
        if text[0] in OPENING_QUOTES:
            return self.builder.create_error(
                f'the quote at {format_excerpt(text)} is not closed; write a word with an apostrophe as "it\'s"'
            )
        return self.builder.create_error(
            f"the {text[0]} at {format_excerpt(text)} is unmatched; if it is a word, put it in quotes"
        )
