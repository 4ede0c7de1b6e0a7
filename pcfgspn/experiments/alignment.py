"""Sentence boundaries among the words or regions of a text."""

from collections.abc import Iterator, Sequence

from pcfgspn.grammar.lexicon.english_tokens import tokenize_english
from pcfgspn.grammar.lexicon.sentences import find_sentence_spans


def find_sentence_starts(regions: Sequence[str]) -> Iterator[int]:
    """The indices of the regions, other than the first, that start a sentence."""
    starts = {start for start, _ in find_sentence_spans(" ".join(regions), tokenize_english)[1:]}
    offset = 0
    for index, region in enumerate(regions):
        if region.strip() and offset + len(region) - len(region.lstrip()) in starts:
            yield index
        offset += len(region) + 1
