"""Training data: distinct sentences, each with a weight and any known tags and brackets."""

import hashlib
import json
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice, repeat
from typing import Any, NamedTuple, Self

from pcfgspn.corpus.markup import Span, list_spans
from pcfgspn.corpus.sentences import Tokenizer
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike
from pcfgspn.trees.tree import Tree

type Tags = str | Mapping[str, float]
type Token = str | tuple[str, Tags]


class Example(NamedTuple):
    words: Sequence[str]
    weight: float
    brackets: Iterable[Span]
    path: PathLike | None
    line: int  # Without a file, the sentence's 1-based index
    tags: Mapping[int, Tags] | None = None  # By position


# `str.split` treats these as whitespace, so no token of a text contains them.
_TOKEN_SEPARATOR = "\x1f"
_FIELD_SEPARATOR = "\x1e"  # A sentence's words, its brackets and its tags
_BLOCK_SIZE = 4096
MAX_WEIGHT = 1e100  # Sums of counts must stay finite.


class Examples:
    """Identical sentences are merged, with their weights summed, in the order of first occurrence.

    Without `merge`, every sentence keeps its index, so that other evidence can be aligned with it.
    Training uses word ids and rarely reads the text again, so the text is stored compressed.
    """

    def __init__(self, examples: Iterable[Example], merge: bool = True) -> None:
        self.weights = array("d")
        self.copies = array("q")
        self._lines = array("q")
        self._paths: list[PathLike | None] = []
        self.bracketed = False
        self.tagged = False
        texts: list[str] = []
        indices: dict[str, int] = {}
        for tokens, weight, brackets, path, line, tags in examples:
            if not 0 <= weight <= MAX_WEIGHT:
                raise InputError(f"a weight must be from 0 to {MAX_WEIGHT:g}, got {weight}", path, line)
            if merge and not weight:
                continue
            key = _TOKEN_SEPARATOR.join(tokens)
            # Nothing can cross a bracket around one word, or around them all.
            spans = {(i, j) for i, j in brackets if 1 < j - i < len(tokens)} if brackets else ()
            if spans or tags:
                key += _FIELD_SEPARATOR + " ".join(map(str, chain.from_iterable(sorted(spans))))
                self.bracketed |= bool(spans)
            if tags:
                key += _FIELD_SEPARATOR + json.dumps(tags, sort_keys=True)
                self.tagged = True
            index = indices.setdefault(key, len(texts)) if merge else len(texts)
            if index < len(self.weights):
                self.weights[index] += weight
                self.copies[index] += 1
            else:
                texts.append(key)
                self.weights.append(weight)
                self.copies.append(1)
                self._paths.append(path)
                self._lines.append(line)
        keys = iter(texts)
        digest = hashlib.sha256(self.weights)
        self._blocks = []
        while block := list(islice(keys, _BLOCK_SIZE)):
            digest.update(text := json.dumps(block).encode())
            self._blocks.append(zlib.compress(text, 1))
        self.digest = digest.hexdigest()

    @classmethod
    def from_sentences(
        cls,
        sentences: Iterable[Sequence[Token] | Tree],
        weights: Iterable[float] | None = None,
        brackets: Iterable[Iterable[Span]] | None = None,
        tokenize: Tokenizer | None = None,
        merge: bool = True,
    ) -> Self:
        """From lists of tokens, strings to tokenise, or trees, whose constituents become brackets."""
        if isinstance(sentences, str):
            raise InputError("`sentences` must be a list of sentences, not one string; put it in a list")
        split = (lambda text: tokenize([text])[0]) if tokenize else str.split
        return cls(_validate_sentences(sentences, weights, brackets, split), merge)

    def __len__(self) -> int:
        return len(self.weights)

    def _iterate_fields(self) -> Iterator[list[str]]:
        for block in self._blocks:
            yield from ([*key.split(_FIELD_SEPARATOR), "", ""][:3] for key in json.loads(zlib.decompress(block)))

    def iterate_sentences(self) -> Iterator[list[str]]:
        return (text.split(_TOKEN_SEPARATOR) if text else [] for text, _, _ in self._iterate_fields())

    def iterate_tagged_sentences(self) -> Iterator[list[Any]]:
        """In the parser's format: a tagged word is a (word, tag) pair."""
        for text, _, tags in self._iterate_fields():
            tokens: list[Any] = text.split(_TOKEN_SEPARATOR) if text else []
            for position, tag in json.loads(tags).items() if tags else ():
                tokens[int(position)] = (tokens[int(position)], tag)
            yield tokens

    def iterate_brackets(self) -> Iterator[list[Span]]:
        interned: dict[Span, Span] = {}  # A corpus has millions of brackets, but few distinct ones.
        for _, text, _ in self._iterate_fields():
            ends = map(int, text.split())
            yield [interned.setdefault(span, span) for span in zip(ends, ends, strict=True)]

    def get_location(self, index: int) -> str:
        """The location of the sentence's first occurrence."""
        path, line = self._paths[index], self._lines[index]
        return f"sentence {line}" if path is None else f"{path}, line {line}"


def _separate_tags(sentence: Iterable[Any], number: int) -> tuple[list[str], dict[int, Tags]]:
    words = list(sentence)
    tags: dict[int, Tags] = {}
    for position, token in enumerate(words):
        if isinstance(token, str) or not isinstance(token, tuple | list) or len(token) != 2:
            continue
        words[position], tag = token
        options = dict.fromkeys(tag, 1) if isinstance(tag, Set) else tag
        try:
            tags[position] = tag if isinstance(tag, str) else {str(name): float(x) for name, x in options.items()}
        except AttributeError, TypeError, ValueError:
            raise InputError(f"sentence {number}: expected a tag or a mapping of weighted tags, got {tag!r}") from None
    return words, tags


def _validate_sentences(
    sentences: Iterable[Sequence[Token] | Tree],
    weights: Iterable[float] | None,
    brackets: Iterable[Iterable[Span]] | None,
    split: Callable[[str], list[str]],
) -> Iterator[Example]:
    all_weights: Iterator[float] = repeat(1.0) if weights is None else iter(weights)
    all_spans: Iterator[Iterable[Span]] = repeat(()) if brackets is None else iter(brackets)
    for number, sentence in enumerate(sentences, 1):
        weight, spans = next(all_weights, None), next(all_spans, None)
        if weight is None or spans is None:
            raise InputError(f"sentence {number} has no entry in `weights` or `brackets`; give one for each")
        if isinstance(sentence, Tree):
            spans, sentence = list_spans(sentence), sentence.leaves()
        tokens, tags = (split(sentence), None) if isinstance(sentence, str) else _separate_tags(sentence, number)
        try:
            text = "".join(tokens)
        except TypeError:
            raise InputError(f"sentence {number} has a token that is not a string, or a word with its tag") from None
        if not all(tokens) or _TOKEN_SEPARATOR in text or _FIELD_SEPARATOR in text:
            raise InputError(f"sentence {number} has a token that is empty, or contains a separator character")
        spans = list(spans)
        if spans and not all(0 <= start <= end <= len(tokens) for start, end in spans):
            raise InputError(f"sentence {number} has a bracket outside its {len(tokens)} words")
        yield Example(tokens, weight, spans, None, number, tags)
    for argument, rest in ((weights, all_weights), (brackets, all_spans)):
        if argument is not None and next(rest, None) is not None:
            raise InputError("`weights` or `brackets` has more entries than there are sentences")
