"""The format of EarleyX: `[prior] VP->[V _ran] : 0.3`, in which `_` marks a word."""

import re
from collections.abc import Sequence

from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.lint import format_excerpt

_RULE = re.compile(r"\s*+(?:(\S++)\s++)??(?>(\S+?)\s*+->\s*+\[)(.*)\]\s*+:\s*+(\S++)\s*+")
_RULE_EXAMPLE = "a rule in the earleyx format is like 'VP->[V _ran] : 0.3'"


def read(builder: GrammarBuilder, lines: Sequence[str]) -> None:
    builder.default_starts = ("ROOT",)
    symbols = builder.symbols
    words = builder.words
    for builder.line, line in enumerate(lines, 1):
        match = _RULE.fullmatch(line)
        if not match or (match[1] or "").startswith("#"):  # `#->[_#] : 1.0` is a rule of the treebank tag.
            if line.lstrip()[:1] in ("", "#"):
                continue
            raise builder.create_error(f"cannot read {format_excerpt(line)}; {_RULE_EXAMPLE}")
        prior, parent, side, weight = match.groups()
        if prior:
            builder.set_pseudocount(prior)
        children = [words[item[1:]] if item[0] == "_" and item != "_" else symbols[item] for item in side.split()]
        builder.add(symbols[parent], children, builder.weight(weight))
