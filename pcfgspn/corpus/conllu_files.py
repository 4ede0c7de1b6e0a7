"""The CoNLL-U reader. It also reads CoNLL-X and CoNLL-U Plus."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from conllu import Token
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELD_PARSERS, DEFAULT_FIELDS, parse_comment_line, parse_line

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike

_FIELD_PARSERS: dict[str, Any] = {field: DEFAULT_FIELD_PARSERS[field] for field in ("id", "head")}
_REMEDY = "a CoNLL-U row has the tab-separated columns ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC"


class ConlluSentence(NamedTuple):
    """`words` are the syntactic words, without multiword tokens or empty nodes. Only `id` and `head` are parsed."""

    words: list[Token]
    path: PathLike
    line: int  # Of the first word


def read_conllu(blocks: Iterable[list[str]], path: PathLike) -> Iterator[list[ConlluSentence]]:
    """The sentences that each block of lines completes. The library's own reader gives no line numbers."""
    fields = list(DEFAULT_FIELDS)
    words: list[Token] = []
    line_number = first_line = 0
    for block in blocks:
        sentences = []
        for line in map(str.strip, block):
            line_number += 1
            word = None
            if line.startswith("#"):
                fields = (dict(parse_comment_line(line)).get("global.columns") or "").lower().split() or fields
            elif line:
                word = _parse_word(line, fields, path, line_number)
            if words and (not line or (word and word["id"] == 1)):
                sentences.append(ConlluSentence(words, path, first_line))
                words = []
            if word:
                if word["id"] != len(words) + 1:
                    raise InputError(f"expected the CoNLL-U ID {len(words) + 1}, got {word['id']}", path, line_number)
                first_line = first_line if words else line_number
                words.append(word)
        if sentences:
            yield sentences
    if words:
        yield [ConlluSentence(words, path, first_line)]


def _parse_word(line: str, fields: list[str], path: PathLike, line_number: int) -> Token | None:
    """None for a multiword token or an empty node."""
    try:
        word = parse_line(line, fields, _FIELD_PARSERS)
    except ParseException as error:
        raise InputError(
            f"cannot parse {line[:40]!r} ({str(error).rstrip('.')}); {_REMEDY}", path, line_number
        ) from None
    if word.get("id") is None or not word.get("form"):
        raise InputError(f"{line[:40]!r} has no ID or no FORM; {_REMEDY}", path, line_number)
    return word if isinstance(word["id"], int) else None
