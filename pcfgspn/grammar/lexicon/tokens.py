"""Applies a tokenizer's pattern to normalized text, and returns the tokens in their original spelling."""

import re

from pcfgspn.grammar.lexicon.spelling import NONSTANDARD_CHARACTER, normalize_characters


def find_tokens(pattern: re.Pattern[str], line: str) -> list[str]:
    """The tokens concatenate to `line` without its white space and its isolated invisible characters."""
    if not NONSTANDARD_CHARACTER.search(line):
        return pattern.findall(line)
    offsets = _compute_source_offsets(line)
    tokens = []
    end = 0
    for match in pattern.finditer(normalize_characters(line)):
        # A token includes the adjacent invisible characters, unless the previous token includes them.
        start = max(end, offsets[match.start() - 1] + 1) if match.start() else 0
        end = max(offsets[match.end()], offsets[match.end() - 1] + 1)
        if start < end:
            tokens.append(line[start:end])
    return tokens


def _compute_source_offsets(line: str) -> list[int]:
    """The offset in `line` of each character of the normalized line, followed by the length of `line`."""
    offsets: list[int] = []
    end = 0
    for match in NONSTANDARD_CHARACTER.finditer(line):
        offsets += range(end, match.start())
        offsets += [match.start()] * len(normalize_characters(match[0].strip("_")))
        end = match.end()
    return [*offsets, *range(end, len(line) + 1)]
