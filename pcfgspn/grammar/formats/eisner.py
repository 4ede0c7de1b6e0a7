"""The format of Jason Eisner's course grammars: `weight VP V NP`, with `#` comments."""

import re
from collections.abc import Sequence
from functools import cache

from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.lint import format_excerpt
from pcfgspn.grammar.formats.nltk_text.syntax import ARROW, RARE_ARROW

_ARROW = re.compile(f"{ARROW}|{RARE_ARROW}(?<!:=)")
_ATTACHED_ARROW = re.compile(rf"\w+{ARROW}")
_SPACED_SIDE = re.compile(r"\S+\t+\S+\t+[^\s#]+ +[^\s#]")  # `1<TAB>VP<TAB>V NP`
_COMMENT = re.compile(r"(?<!\S)#.*")
_RULE_EXAMPLE = "a rule in the eisner format is like '0.7 VP V NP'"


def read(builder: GrammarBuilder, lines: Sequence[str]) -> None:
    builder.weighting = "counts"
    builder.bare_words = True
    builder.default_starts = ("ROOT",)
    builder.expects_default_start = True

    @cache
    def get_parents() -> set[str]:
        rules = (line.split(None, 2) for line in lines)
        return {fields[1] for fields in rules if len(fields) == 3 and not fields[0].startswith("#")}

    has_columns = any(map(_SPACED_SIDE.match, lines))
    symbol = builder.symbols.__getitem__
    for builder.line, line in enumerate(lines, 1):
        fields = _strip_comment(line, get_parents()) if "#" in line else line.split()
        if not fields:
            continue
        weight = builder.weight(fields[0], _RULE_EXAMPLE)
        if len(fields) == 1 or has_arrow(builder, fields):
            raise builder.create_error(f"cannot read {format_excerpt(line)}; {_RULE_EXAMPLE}")
        if has_columns and len(fields) > 3:
            # Spaces separate this file's children, so a tab starts another column, unless a lone symbol follows.
            child_count = len(line.split(None, 2)[2].partition("\t")[0].split())
            if (extra_fields := fields[2 + child_count :]) and (child_count > 1 or set(extra_fields) - get_parents()):
                raise builder.create_extra_column_error(" ".join(extra_fields))
        builder.add(symbol(fields[1]), list(map(symbol, fields[2:])), weight)


def has_arrow(builder: GrammarBuilder, fields: list[str]) -> bool:
    """Whether `weight VP V NP` is really `weight VP -> V NP`. An unspaced arrow counts only in the first rule."""
    if len(fields) > 3 and _ARROW.fullmatch(fields[2]):
        return True
    return not len(builder) and _ATTACHED_ARROW.match(fields[1]) is not None


def _strip_comment(line: str, parents: set[str]) -> list[str]:
    """A line's fields. # is a symbol if it has rules or the rule would otherwise be empty, unless prose follows."""
    fields = line.split()
    before = _COMMENT.sub("", line).split()
    rest = fields[len(before) :]
    if not before or rest[:1] != ["#"]:
        return before
    is_parent = len(before) == 1
    is_child = (len(before) == 2 or "#" in parents) and parents.issuperset(set(rest) - {"#"})
    return fields if is_parent or is_child else before
