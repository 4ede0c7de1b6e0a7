"""Reads the `nltk` format, as NLTK defines it and as people type it.

`lines` finds the rules and their left sides, `markings` normalizes the syntax of their weights, and
this module reads the right sides, which `items` splits.
"""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

from pcfgspn.errors import InputError
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.lint import EMPTY_NAMES, EMPTY_SIGNS, format_excerpt
from pcfgspn.grammar.formats.nltk_text import syntax
from pcfgspn.grammar.formats.nltk_text.items import Item, Splitter
from pcfgspn.grammar.formats.nltk_text.lines import RuleLine, RuleLines
from pcfgspn.grammar.formats.nltk_text.markings import bracket_weights

_INNER_ARROW = re.compile(rf"(?<!\\){syntax.ARROW}")
_QUOTE = re.compile(f"[{syntax.OPENING_QUOTES}]")
_SHORTHAND = re.compile(r"[({](\w+)[*+,]?[)}]?[*+]?|(\w+)[)}*+?]")  # (Det), {Det, Adj}, Adj*
_GROUP = re.compile(r"[({][^\W\d]\w*[)}]?[*+?]?|[)}][*+?]")  # (very), (very, )*
_LISTED_WORD = re.compile(r"[^\W\d]+[,;]")
_SLASHED_WORDS = re.compile(r"\s*\w\w+(?:\s+/\s+\w\w+)+\s*")
_PUNCTUATION_TAG = re.compile(r"\W+|-[A-Z]+-")
_PROBABILITY = re.compile(r"(?<![\w.])(?:0?\.\d+|0,\d+|1\.0+|\d+%)(?!\w)")
_ONE_LETTER = re.compile(r"[A-Z][\d']?")

_WEIGHT_REMEDY = "write it as [0.25], [2.5e-1] or [1/4], and put a bracket that is a word in quotes"


def read(builder: GrammarBuilder, lines: Sequence[str], other_parents: set[str] | None = None) -> None:
    """`other_parents` are the left sides in the grammar's other files."""
    rule_lines = RuleLines(builder, lines, other_parents or set())
    splitter = Splitter(builder, rule_lines.parents)
    _RightSideReader(builder, splitter, bracket_weights(builder, rule_lines, splitter)).read()


class _RightSideReader:
    def __init__(self, builder: GrammarBuilder, splitter: Splitter, rules: list[RuleLine]) -> None:
        self.builder = builder
        self.rules = rules
        self.splitter = splitter
        self.parents = splitter.parents
        self.ids: dict[str, int] = {}  # Of the labels and words that have been read before, by spelling
        self.warned_topics: set[str] = set()
        self.weight_error: InputError | None = None  # Raised if no rule has a weight.
        # These are raised if no word is quoted, for then the item would be read as one.
        self.shorthand_error: InputError | None = None
        self.spacing_error: InputError | None = None

    @cached_property
    def has_quotes(self) -> bool:
        """Whether some word is in quotes."""
        sides = (side for _, _, side in self.rules if _QUOTE.search(side))
        return any(kind == "word" and len(text) > 2 for side in sides for kind, text, _ in self.splitter.items(side))

    def read(self) -> None:
        builder = self.builder
        rules = self.rules
        builder.may_omit_quotes = True
        parent_ids = {
            parent: builder.symbols[syntax.read_label(parent)] for parent in dict.fromkeys(rule[1] for rule in rules)
        }
        # A punctuation tag may also be a word, so it never takes the fast path.
        self.ids = {parent: symbol for parent, symbol in parent_ids.items() if not _PUNCTUATION_TAG.fullmatch(parent)}
        get_id = self.ids.__getitem__
        for builder.line, parent, side in rules:
            # Most lines of a large file hold one rule, spaced out, of items that have been seen before.
            fields = side.split()
            weighted = side[-1:] == "]" and fields[-1][0] == "[" and fields[-1].count("]") == 1
            weight = fields.pop() if weighted else ""
            try:
                children = list(map(get_id, fields))
            except KeyError:
                self._read_alternatives(parent, parent_ids[parent], side)
            else:
                value = builder.weight(weight[1:-1], _WEIGHT_REMEDY) if weight else math.nan
                builder.add(parent_ids[parent], children, value)
        if self.weight_error and not builder.has_weights():
            raise self.weight_error
        if self.has_quotes:
            return
        if self.shorthand_error:
            raise self.shorthand_error
        if self.spacing_error and builder.get_max_rule_length() == 1:
            raise self.spacing_error
        builder.bare_words = bool(builder.words)  # They are those of punctuation tags, and so not marked.

    def _read_alternatives(self, parent: str, parent_id: int, side: str) -> None:
        if _SLASHED_WORDS.fullmatch(side) and self.parents.isdisjoint(side.split()):
            self._record_shorthand(side.strip())
        items: list[Item] = []
        weight = math.nan
        follows_weight = False
        self._check_groups(all_items := list(self.splitter.items(side)))
        for item in all_items:
            kind, text, gap = item
            if kind == "bar":
                self.builder.add(parent_id, self._read_children(parent, items), weight)
                items, weight, follows_weight = [], math.nan, False
            elif kind == "weight":
                if not math.isnan(weight):
                    raise self.builder.create_error(
                        f"{format_excerpt(text)} is a rule's second weight; put | between alternatives"
                    )
                weight = self.builder.weight(text[1:-1], _WEIGHT_REMEDY)
                follows_weight = bool(items)
            elif kind == "comment":
                if math.isnan(weight):
                    self._check_comment(text)
            elif follows_weight and text in (";", ","):  # These end the rule.
                continue
            else:
                follows_column = "\t" in gap and len(items) > 1 and "\t" not in items[-1][2]
                if (follows_weight or follows_column) and not self.has_quotes:
                    raise self.builder.create_extra_column_error(text)
                items.append(item)
        self.builder.add(parent_id, self._read_children(parent, items), weight)

    def _check_groups(self, items: list[Item]) -> None:
        """Rejects EBNF groups, whose brackets would be read as words. `P -> ( | )` lists two words, and is valid."""
        alternatives = [
            [
                text if kind == "label" and text not in self.parents else ""
                for kind, text, _ in group
                if kind != "weight"
            ]
            for is_bar, group in groupby(items, lambda item: item[0] == "bar")
            if not is_bar
        ]
        open_size = 0  # Of the last alternative with an unclosed bracket
        for labels in alternatives:
            depth = sum(label.startswith(("(", "{")) - label.rstrip("*+?").endswith((")", "}")) for label in labels)
            size = len(labels) + sum(len(label) > 1 for label in labels)
            if depth < 0 < open_size and max(size, open_size) > 1:
                raise self.builder.create_error(
                    "brackets enclose a |, but groups are not supported; "
                    "write out the alternatives, or put brackets that are words in quotes"
                )
            open_size = size if depth > 0 else open_size
            if len(labels) > 1 and (group := next(filter(_GROUP.fullmatch, labels), None)):
                self._record_shorthand(group)

    def _check_comment(self, comment: str) -> None:
        """Warns about a comment that may be part of its rule, which has no weight."""
        fields = comment[1:].split()
        if _PROBABILITY.search(comment):
            self._warn_once("weight", f"{format_excerpt(comment)} is taken for a comment; write a weight as [0.25]")
        elif fields and self.parents.issuperset(fields):
            self._warn_once(
                "pound", f"{format_excerpt(comment)} is taken for a comment; write \\# for a symbol called #"
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self.warned_topics:
            self.warned_topics.add(topic)
            self.builder.add_warning(message)

    def _read_children(self, parent: str, items: list[Item]) -> list[int]:
        if len(items) == 1:
            [(_, text, _)] = items
            # In a treebank's rules without quotes, `, -> ,` is no cycle.
            if text == parent and _PUNCTUATION_TAG.fullmatch(text) and not self.has_quotes:
                return [self.builder.words[syntax.read_label(text)]]
            if EMPTY_NAMES.fullmatch(text) and text not in self.parents:
                self._warn_once("empty", f"{text} is taken for the empty string; if it is a word, put it in quotes")
                return []
        children = []
        for kind, text, _ in items:
            if text in self.ids:
                children.append(self.ids[text])
            elif text in self.parents:
                children.append(self.builder.symbols[syntax.read_label(text)])
            elif kind == "word":
                if word := syntax.read_word(text):
                    children.append(self.ids.setdefault(text, self.builder.words[word]))
            elif text not in EMPTY_SIGNS:
                children.append(self._read_undefined_label(text))
        return children

    def _read_undefined_label(self, label: str) -> int:
        """The id of a label that is not a left side."""
        if _INNER_ARROW.search(label):
            raise self.builder.create_error("this rule has a second arrow; give each rule a line, or quote a word")
        if not self.weight_error and _PROBABILITY.search(label):
            self.weight_error = self.builder.create_error(
                f"{label} looks like a weight; put weights in square brackets, or a word in quotes"
            )
        marked = _SHORTHAND.fullmatch(label)
        if (marked and (marked[1] or marked[2]) in self.parents) or _LISTED_WORD.fullmatch(label):
            self._record_shorthand(label)
        if not self.spacing_error and self._contains_symbols(label):
            self.spacing_error = self.builder.create_error(
                f"{format_excerpt(label)} looks like several items run together; put spaces between them, "
                "or quotes around a word"
            )
        symbol = self.builder.symbols[syntax.read_label(label)]
        if label != "#" and not EMPTY_NAMES.fullmatch(label):  # What these mean depends on their position.
            self.ids[label] = symbol
        return symbol

    def _contains_symbols(self, label: str) -> bool:
        """As in a textbook's `S -> aSb | AB`, but not in `S -> Sam`."""
        is_name = label.istitle() and label.isalpha() and len(label) > 2
        return not is_name and not self.parents.isdisjoint(label) and all(map(_ONE_LETTER.fullmatch, self.parents))

    def _record_shorthand(self, text: str) -> None:
        self.shorthand_error = self.shorthand_error or self.builder.create_error(
            f"{format_excerpt(text)} looks like shorthand for an option, a repetition or a list; "
            "write out the alternatives with | between them, or put the words in quotes"
        )
