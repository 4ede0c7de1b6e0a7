"""Tags and brackets, written inline as in `(The dog/NN) barks`, or taken from a treebank."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from pcfgspn.errors import InputError, format_token, logger
from pcfgspn.files import PathLike
from pcfgspn.trees.escapes import unescape
from pcfgspn.trees.tree import Tree

type Span = tuple[int, int]

_WORD = re.compile(r"[^\s()]+")
_BRACKET_OR_WORD = re.compile(r"[()]|[^\s()]+")
_FIRST_IN_BRACKET = re.compile(r"\(\s*([^\s()]+)")
_TAGGED_WORD = re.compile(r"\(\s*[^\s()]+\s+[^\s()]+\s*\)")
_NESTED_BRACKET = re.compile(r"\([^()]*\(")
# As in `((a b) c)`: a word in an unlabelled bracket, which no tree has.
_UNLABELLED_WORD = re.compile(r"\(\s*\([^()]*\)\s*[^\s()]")


class MarkedLine(NamedTuple):
    """`tags` and `brackets` index the `words`. A treebank's sentence `is_tokenized`, and has a location."""

    words: list[str]
    tags: dict[int, str]
    brackets: list[Span]
    is_tokenized: bool = False
    path: PathLike | None = None
    line: int = 0

    def __str__(self) -> str:
        return " ".join(self.words)

    def retokenize(self, tokens: Sequence[str]) -> MarkedLine:
        """Reindexes over the `tokens` that a tokeniser produced from the words. A tagged word remains one token."""
        bounds = [*find_first_tokens(self.words, tokens), len(tokens)]
        words: list[str] = []
        offsets = [0]
        for index, word in enumerate(self.words):
            words += [word] if index in self.tags else tokens[bounds[index] : bounds[index + 1]]
            offsets.append(len(words))
        tags = {offsets[index]: tag for index, tag in self.tags.items()}
        brackets = [(offsets[start], offsets[end]) for start, end in self.brackets]
        return self._replace(words=words, tags=tags, brackets=brackets)

    def split_sentences(self, lengths: Sequence[int]) -> list[MarkedLine]:
        """Splits into sentences of these `lengths`, except where a bracket spans the boundary."""
        ends = [end for end in accumulate(lengths) if not any(left < end < right for left, right in self.brackets)]
        return [self._slice_words(start, end) for start, end in pairwise([0, *ends])]

    def _slice_words(self, start: int, end: int) -> MarkedLine:
        tags = {index - start: tag for index, tag in self.tags.items() if start <= index < end}
        brackets = [(left - start, right - start) for left, right in self.brackets if start <= left and right <= end]
        return self._replace(words=self.words[start:end], tags=tags, brackets=brackets)


@dataclass(frozen=True)
class Markup:
    """Whether to read `brackets`, and tags if the input is `tagged`.

    `labels`, `tags` (the labels directly above a word) and `known_words` come from the grammar, if there is one.
    Among brackets `-LRB-` is read as `(`, unless it is a known word or there is no grammar.
    """

    brackets: bool = False
    tagged: bool = False
    labels: Container[str] = ()
    tags: Container[str] = ()
    known_words: Container[str] | None = None
    _reported_suffixes: set[str] = field(default_factory=set, compare=False, repr=False)

    def are_trees(self, lines: Sequence[str]) -> bool:
        """Whether most brackets open with a label: `(NP the dog)` is a tree, and `(The dog)` is a bracket."""
        lines = [line.strip() for line in lines if line.strip() and not line.startswith(("#", "*x*", "%"))]
        text = " ".join(lines)
        if 2 * sum(line[0] in "()" for line in lines) <= len(lines) or _UNLABELLED_WORD.search(text):
            return False
        heads = _FIRST_IN_BRACKET.findall(text)
        words = Counter(_WORD.findall(text)) - Counter(heads)
        has_tags = len(heads) > words.total() and len(_TAGGED_WORD.findall(text)) > 0.9 * words.total()
        if not (self.brackets or self.known_words is None or _NESTED_BRACKET.search(text)):
            return False  # Prose has parentheses such as `(NASA agreed.)`.
        heads = [head for head in heads if head[0].isalpha()]
        return 2 * sum(head not in words and self._is_label(head, has_tags) for head in heads) > len(heads)

    def _is_label(self, head: str, has_tags: bool) -> bool:
        """A sentence's first word is capitalised too, so `Np` is a label only if the trees have tags."""
        known_words = self.known_words or ()
        if head in known_words:
            return head in self.labels and head[0].isupper()
        is_plausible = head[0].isupper() or not (self.brackets or self.known_words is None)
        return head in self.labels or head.isupper() or (has_tags and is_plausible and head.lower() not in known_words)

    def read_line(self, text: str) -> MarkedLine:
        """Separates the parentheses and tags from the words, which are not yet tokenised."""
        words, spans = _split_brackets(text) if self.brackets else (text.split(), [])
        tags = {}
        for index, token in enumerate(words):
            words[index], tag = self.split_tag(token)
            if tag:
                tags[index] = tag
        return MarkedLine(self._unescape_words(words) if self.brackets else words, tags, spans)

    def split_tag(self, token: str) -> tuple[str, str | None]:
        """Splits `dog/NN`, but not `1/2`, `and/or`, `TCP/IP` or `w\\/in`.

        A suffix that is spelt like a tag is returned even if it is not among `tags`, so that a typo is reported.
        """
        known_words = self.known_words or ()
        word, _, tag = token.rpartition("/")
        if not (self.tagged and word):
            return token, None
        is_escaped = word.endswith("\\")
        is_typo = (tag.isupper() or tag.upper() in self.tags) and token not in known_words
        has_tag = not is_escaped and (tag in self.tags or (is_typo and not word.isupper()))
        if is_typo and not (has_tag or is_escaped or tag in self._reported_suffixes):
            self._reported_suffixes.add(tag)
            logger.warning(f"Reading {format_token(token)} as text, since the grammar has no tag {format_token(tag)}.")
        word = word if has_tag else token
        return word if word in known_words else word.replace("\\/", "/"), tag if has_tag else None

    def read_tree(self, tree: Tree | None, path: PathLike, line: int) -> MarkedLine:
        sentence = self.read_tagged_words(tree.tagged() if tree else [], path, line)
        return sentence._replace(brackets=list_spans(tree)) if tree and self.brackets else sentence

    def read_tagged_words(self, rows: Sequence[Sequence[str]], path: PathLike, line: int) -> MarkedLine:
        """Each row is a word and its alternative tags. The first of them that the grammar has is used."""
        tags = {}
        for index, (_, *alternatives) in enumerate(rows) if self.tagged else ():
            if alternatives := [tag for tag in alternatives if tag and tag != "_"]:
                tags[index] = max(alternatives, key=self.tags.__contains__)
        return MarkedLine(self._unescape_words([row[0] for row in rows]), tags, [], True, path, line)

    def _unescape_words(self, words: list[str]) -> list[str]:
        if self.known_words is None:
            return words
        return [word if word in self.known_words else unescape(word) for word in words]


def list_spans(tree: Tree) -> list[Span]:
    return [(start, end) for _, start, end in tree.constituents()]


def _split_brackets(text: str) -> tuple[list[str], list[Span]]:
    tokens: list[str] = []
    starts = []
    spans = []
    for token in _BRACKET_OR_WORD.findall(text):
        if token == "(":
            starts.append(len(tokens))
        elif token != ")":
            tokens.append(token)
        elif starts:
            spans.append((starts.pop(), len(tokens)))
        else:
            raise InputError("a `)` closes nothing; with `brackets`, write -RRB- for a literal parenthesis")
    if starts:
        raise InputError("a `(` is never closed; with `brackets`, write -LRB- for a literal parenthesis")
    return tokens, spans


def find_first_tokens(segments: Sequence[str], tokens: Sequence[str]) -> list[int]:
    """For each segment, the number of tokens that start before it.

    `tokens` are substrings of the segments joined by spaces, in order. They need not cover all of that text.
    """
    text = " ".join(segments)
    starts = []
    end = 0
    for token in tokens:
        starts.append(text.index(token, end))
        end = starts[-1] + len(token)
    bounds = accumulate((len(segment) + 1 for segment in segments), initial=0)
    return [bisect_left(starts, bound) for bound in bounds][:-1]
