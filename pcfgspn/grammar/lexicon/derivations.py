"""Unknown words that are a stem with one affix, or in lower case. The stem is a word of the vocabulary, or any acronym.

A derivation's class fixes the affix and the group of the stem, so P(string | class) is P(stem | group).
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MAX_PREFIX_LENGTH, MAX_SUFFIX_LENGTH = 5, 4
MIN_STEM_LENGTH = 3
ACRONYM_LENGTH_PROBS = {2: 0.15, 3: 0.5, 4: 0.25, 5: 0.1}
_ACRONYM = re.compile("[A-Z]{2,5}")


class Derivation(NamedTuple):
    path: tuple[str, str, str]  # The parts of the class name, from the most general
    stem: str
    free_prefix: str = ""  # The part before a hyphen, which the class does not fix

    @property
    def acronym_prob(self) -> float:
        """P(stem | class) under uniformly distributed letters, or 0 if the stem is not an acronym."""
        length = len(self.stem)
        return ACRONYM_LENGTH_PROBS[length] / 26**length if _ACRONYM.fullmatch(self.stem) else 0.0


def get_stem_group(stem: str, usual_tags: Mapping[str, str]) -> str | None:
    """None if the string cannot be a stem."""
    if _ACRONYM.fullmatch(stem):
        return "acronym"
    tag = usual_tags.get(stem) if len(stem) >= MIN_STEM_LENGTH else None
    return f"{'lower' if stem.islower() else 'capital'}:{tag}" if tag else None


def iterate_derivations(word: str, usual_tags: Mapping[str, str]) -> Iterator[Derivation]:
    """The possible analyses of `word`, in order of preference."""
    stem = word.capitalize()
    if stem != word == stem.lower() and (group := get_stem_group(stem, usual_tags)):
        yield Derivation(("lowercased", group, "whole"), stem)
    prefix, _, stem = word.rpartition("-")
    if prefix and (group := get_stem_group(stem, usual_tags)):
        yield Derivation(("prefixed", group, "hyphen"), stem, prefix)
    if not word.isalpha():
        return
    if _ACRONYM.fullmatch(word):
        yield Derivation(("suffixed", "acronym:", "acronym"), word)
    for length in range(1, min(MAX_SUFFIX_LENGTH, len(word) - 1) + 1):
        suffix = word[-length:]
        for elided in ("", "e") if suffix.islower() else ():
            stem = word[:-length] + elided
            if stem != word and (group := get_stem_group(stem, usual_tags)):
                yield Derivation(("suffixed", f"{group.partition(':')[0]}:{elided.upper()}{suffix}", group), stem)
    for length in range(2, min(MAX_PREFIX_LENGTH, len(word) - MIN_STEM_LENGTH - 1) + 1):
        if word.islower() and (group := get_stem_group(word[length:], usual_tags)):
            yield Derivation(("prefixed", group, word[:length]), word[length:])
