"""The format of Mark Johnson's inside-outside program `io`: `[weight [pseudocount]] VP --> V NP`."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from pcfgspn.grammar.formats import writing
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.lint import format_excerpt
from pcfgspn.grammar.formats.weights import is_unambiguous_weight
from pcfgspn.grammar.rules import RuleArrays

_ARROW = "-->"
_RULE_EXAMPLE = "a rule in the johnson format is like '0.7 VP --> V NP', with any weight first"

# `io` takes a word only as a rule's one child. In a longer rule, the word x is written as the symbol
# WORD=x, whose only rule is `WORD=x --> x`. The reader restores the word.
_PRETERMINAL_PREFIX = "WORD="
_PRETERMINAL_RULE = re.compile(rf"(?:\S+\s+){{0,2}}{_PRETERMINAL_PREFIX}(\S+)\s+{_ARROW}\s+\1\s*")

# `io` reads a parent that starts like a number as the pseudocount, unless one comes before it.
# This is its default, in a spelling that the reader interprets as no pseudocount.
_NO_PSEUDOCOUNT = "+0"
_NUMBER_STARTS = "+-0123456789"


def read(builder: GrammarBuilder, lines: Sequence[str]) -> None:
    builder.weighting = "counts"
    builder.bare_words = True
    preterminal_rules = (_PRETERMINAL_RULE.fullmatch(line) for line in lines if _PRETERMINAL_PREFIX in line)
    preterminals = {_PRETERMINAL_PREFIX + match[1]: match[1] for match in preterminal_rules if match}

    @cache
    def get_names() -> set[str]:
        """Every symbol and word that is certainly not in a comment."""
        matches = {"#"}
        for fields in map(str.split, lines):
            if _ARROW in fields[1:4]:
                matches.update(fields[: _find_comment_start(fields, fields.index(_ARROW, 1))])
        return matches

    symbol = builder.symbols.__getitem__
    for builder.line, line in enumerate(lines, 1):
        fields = line.split()
        if _ARROW not in fields[1:4]:
            if not fields or fields[0].startswith("#"):
                continue
            raise builder.create_error(f"cannot read {format_excerpt(line)}; {_RULE_EXAMPLE}")
        arrow = fields.index(_ARROW, 1)
        if arrow > 1 and fields[0].startswith("#"):  # `# --> pound` is a rule of the treebank tag.
            continue
        if arrow == 1 and len(fields) > 3 and is_unambiguous_weight(fields[-1]):
            raise builder.create_error(f"{fields[-1]} looks like a weight; {_RULE_EXAMPLE}")
        if "#" in line and not get_names().issuperset(fields[(comment := _find_comment_start(fields, arrow)) :]):
            builder.add_warning(f"{format_excerpt(' '.join(fields[comment:]))} is taken for a comment")
            del fields[comment:]
        if "\t" in (side := line.partition(_ARROW)[2].strip()):
            child_count = len(side.partition("\t")[0].split())
            if child_count > 1 and (extra_fields := fields[arrow + 1 + child_count :]):
                raise builder.create_extra_column_error(" ".join(extra_fields))
        if preterminals:
            if fields[arrow - 1] in preterminals:
                continue
            fields = [preterminals.get(field, field) for field in fields]
        weight = builder.weight(fields[0], _RULE_EXAMPLE) if arrow > 1 else 1.0
        if arrow == 3 and fields[1] != _NO_PSEUDOCOUNT:
            builder.set_pseudocount(fields[1])
        builder.add(symbol(fields[arrow - 1]), list(map(symbol, fields[arrow + 1 :])), weight)


def _find_comment_start(fields: list[str], arrow: int) -> int:
    """The index of the first field after the first child that starts with #, or the number of fields."""
    return next((index for index in range(arrow + 2, len(fields)) if fields[index][0] == "#"), len(fields))


def _validate_grammar(grammar: RuleArrays) -> None:
    writing.validate_unquoted_fields(grammar, "johnson")
    if undefined := writing.find_undefined_symbols(grammar):
        raise writing.create_format_error(
            "johnson", f"{undefined[0]}, a symbol without rules, which it takes for a word"
        )
    if both := sorted(set(grammar.symbols).intersection(grammar.words)):
        raise writing.create_format_error("johnson", f"{both[0]!r}, which is both a symbol and a word")
    for name in (*grammar.symbols, *grammar.words):
        if name.startswith(_PRETERMINAL_PREFIX) or (name == _ARROW and name in grammar.symbols):
            raise writing.create_format_error("johnson", f"the name {name}")


def format_lines(grammar: RuleArrays) -> Iterator[str]:
    _validate_grammar(grammar)
    writing.warn_about_losses(grammar, "johnson")
    return _format_rule_lines(grammar)


def _format_rule_lines(grammar: RuleArrays) -> Iterator[str]:
    order = writing.order_start_first(grammar)
    pseudocounts = np.full(len(order), np.nan) if grammar.pseudocounts is None else grammar.pseudocounts[order]
    rules = writing.format_rules(grammar, order, grammar.symbols, grammar.words)
    words = set(grammar.words)
    inner_words: dict[str, None] = {}
    for (parent, side, weight), pseudocount in zip(rules, pseudocounts.tolist(), strict=True):
        children = side.split()
        if len(children) > 1 and not words.isdisjoint(children):
            inner_words |= dict.fromkeys(child for child in children if child in words)
            side = " ".join(_PRETERMINAL_PREFIX + child if child in words else child for child in children)
        if not math.isnan(pseudocount):
            yield f"{weight}\t{pseudocount}\t{parent} {_ARROW} {side}\n"
        elif parent[0] in _NUMBER_STARTS:
            yield f"{weight}\t{_NO_PSEUDOCOUNT}\t{parent} {_ARROW} {side}\n"
        else:
            yield f"{weight}\t{parent} {_ARROW} {side}\n"
    for word in inner_words:
        yield f"1.0\t{_PRETERMINAL_PREFIX}{word} {_ARROW} {word}\n"
