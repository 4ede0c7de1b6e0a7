"""Lists of words with their frequencies in far more text than a treebank has."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, read_lines
from pcfgspn.grammar.lexicon.spelling import normalize_spelling

MAX_WORDS = 100_000  # Beyond this rank, lists hold mostly names and misspellings.
_SEPARATORS = "\t;, "
_EXTRA_CELLS = re.compile(r'[^"].*\t.*')  # A separator inside a word that is not in quotes.


def read_relative_frequencies(source: PathLike | Mapping[str, float], encoding: str = "utf-8") -> dict[str, float]:
    """The relative frequencies of the most frequent words, in lower case and in descending order.

    Only alphabetic words are included, since a list's other tokens seldom match a treebank's.
    """
    counts: Counter[str] = Counter()
    for word, count in source.items() if isinstance(source, Mapping) else _read_entries(source, encoding):
        if not (isinstance(word, str) and _is_count(count)):
            raise InputError(f"`word_frequencies` must map words to numbers of 0 or more, not {word!r} to {count!r}")
        counts[normalize_spelling(word).lower()] += float(count)  # type: ignore[assignment]
    total = counts.total()
    words = [word for word, count in counts.most_common() if word.isalpha() and count][:MAX_WORDS]
    if not words:
        raise InputError(
            "`word_frequencies` has no words with a positive count", None if isinstance(source, Mapping) else source
        )
    return {word: counts[word] / total for word in words}


def _is_count(value: object) -> bool:
    try:
        return 0 <= float(value) < math.inf  # type: ignore[arg-type]
    except TypeError, ValueError:
        return False


def _read_entries(path: PathLike, encoding: str) -> Iterator[tuple[str, float]]:
    """The first line with a word and its count shows the separator. Any above it are a title or a header."""
    separator = None
    for number, line in enumerate(read_lines(path, encoding), 1):
        separator = separator or next((mark for mark in _SEPARATORS if _parse_entry(line, mark)), None)
        if separator is None or not line.replace(separator, "").strip():
            continue
        entry = _parse_entry(line, separator)
        if entry is None:
            raise InputError(f"expected a word and its count, but found {line.strip()[:40]!r}", path, number)
        yield entry
    if separator is None:
        raise InputError("no line has just a word and then its count, such as: violin 1204", path)


def _parse_entry(line: str, separator: str) -> tuple[str, float] | None:
    word, _, count = line.strip().rstrip(separator).rpartition(separator)
    word = word.strip()
    count = count.strip().strip('"')
    if not word or not _is_count(count) or _EXTRA_CELLS.fullmatch(word.replace(separator, "\t")):
        return None
    return word.strip('"') or word, float(count)
