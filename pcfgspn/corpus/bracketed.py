"""The syntax of a file of bracketed trees."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from pcfgspn.corpus.leaf_notations import detect_leaf_notation
from pcfgspn.errors import InputError, logger, prefix_location
from pcfgspn.files import PathLike
from pcfgspn.trees.tree import NO_PARSE, Tree

ROOT_LABELS = ("", "ROOT", "Root", "root", "TOP", "Top", "top", "VROOT", "S1")
"""The labels that treebanks and parsers give the node above a sentence."""

_ROOT_OPENING = re.compile(rf"\(\s*(\(|$|({'|'.join([*ROOT_LABELS[1:], NO_PARSE])})(?![^\s()]))")
_COMMENT_PREFIXES = ("#", ";", "%", "*x*", "/*", "*/", "//")
_IDENTIFIER = re.compile(r"^(?=[^\s()]*\d)[^\s()]+\s+(?=\([^\s()]*\s*\()")  # The 15a in `15a (S (NP ...`
_WORD = r"[^\s()]++(?:[\u00a0\u2007\u202f][^\s()]++)*+"  # No-break spaces may join its parts.
# A tag with its word, an opening bracket with its label, or else a word or a closing bracket.
_TOKEN = re.compile(rf"\(\s*+([^\s()]*+)(?:\s++({_WORD})\s*+\))?|({_WORD}|\))")
_PUNCTUATION = re.compile(r"\W+|-[LR][RSC]B-")

# Patterns for the first lines of a file. Some of these notations would parse as trees with wrong words.
_UNSUPPORTED_NOTATIONS = {
    "discontinuous trees with numbered words (discbracket)": (
        r"\A(?s:(?=.*\s0=[^\s()]+\))(?=.*\s1=[^\s()]+\)))|^\((?=.*\s0\)).*\)\t[^\s(]"
    ),
    "discontinuous trees in NEGRA's export format": r"^#(?:BOS|FORMAT|BOT) ",
    "XML, such as TIGER's or Alpino's": r"^[ \t]*<(?:corpus|alpino_ds|terminals|node|treebank)\b",
    "the Sinica Treebank's notation": r"^(?:#\S+ )?\w+\(\w+:\w+[:(]",
    "CCGbank's derivations": r"^\(<[TL] ",
    "graphs in PENMAN notation, such as AMR": r"^\([a-z]\w* / [^\s()]+\s+:\w",
    "CoNLL's columns": r"^1\t(?:[^\t\n(]+\t){5}|^[^\s(]+[ \t].*[ \t]\((?:TOP|ROOT)\(\S*\*",
    "NLTK's `repr` of trees": r"\A\s*\[?\w*Tree\(['\"]",
    "JSON": r'\A\s*(?:[\[{]\s*)+"',
    "trees in square brackets": r"\A\s*(?:\\Tree|\\begin\{forest\}|\[[^\s\[\]]*\s*\[)",
}
_SAMPLE_LINES = 50
_SAMPLE_CHARACTERS = 20_000
_EXPECTED_NOTATION = "write them in round brackets, such as (S (NP she) (VP sleeps))"
_create_tree = partial(tuple.__new__, Tree)  # Twice as fast as the constructor of a NamedTuple
_STRAY_TEXT = "skipped text outside any tree"


class Entry(NamedTuple):
    """A tree of a file, with the line where it starts. `tree` is None if it is malformed."""

    tree: Tree | None
    path: PathLike
    line: int


class MissingTree(Entry):
    """A position between trees where a parser may have failed: a blank line, other text, or a tree with no words."""

    __slots__ = ()


class _Omissions:
    """Counts the input that reaches no tree, so that each cause is reported once for a file."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first_occurrences: dict[str, tuple[str, int]] = {}

    def add(self, cause: str, text: str, line: int) -> None:
        self.counts[cause] += 1
        self.first_occurrences.setdefault(cause, (text[:40], line))

    def log_warnings(self, path: PathLike) -> None:
        for cause, (text, line) in self.first_occurrences.items():
            others = f", and {self.counts[cause] - 1:,} more" if self.counts[cause] > 1 else ""
            logger.warning(prefix_location(f"{cause}: {text!r}{others}", path, line))


def parse_raw_entries(lines: Iterable[str], path: PathLike, first_line: int = 1) -> Iterator[Entry]:
    """The trees in `lines`, not normalized, and the gaps between them. `path` names the text in messages."""
    lines = iter(lines)
    head = list(islice(lines, _SAMPLE_LINES))
    sample = "\n".join(head)[:_SAMPLE_CHARACTERS]
    for name, pattern in _UNSUPPORTED_NOTATIONS.items():
        if re.search(pattern, sample, re.MULTILINE):
            raise InputError(f"cannot read {name}; to use its trees, {_EXPECTED_NOTATION}", path)
    notation = detect_leaf_notation(" ".join(line for line in head if not line.startswith(_COMMENT_PREFIXES)))
    if notation.warning:
        logger.warning(prefix_location(notation.warning, path))
    omissions = _Omissions()
    for line, text in _split_blocks(enumerate(chain(head, lines), first_line), path, omissions):
        if not text:
            yield MissingTree(None, path, line)
            continue
        for tree in _parse_block(notation.rewrite(unicodedata.normalize("NFC", text)), line, omissions):
            if isinstance(tree, str):
                logger.warning(prefix_location(tree, path, line))
            yield Entry(None if isinstance(tree, str) else tree, path, line)
    omissions.log_warnings(path)


def _split_blocks(lines: Iterable[tuple[int, str]], path: PathLike, omissions: _Omissions) -> Iterator[tuple[int, str]]:
    """The first line number and the text of each tree. A line between trees, unless a comment, gives empty text.

    Indentation determines where a tree starts, so that a missing bracket does not invalidate the following trees.
    """
    block: list[str] = []
    gaps: list[tuple[int, str]] = []
    commented_tree = None
    first_line = margin = depth = 0
    for line_number, line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if depth > 0 and (indent > margin or not text):  # Most lines are inside a tree.
            block.append(text)
            depth += text.count("(") - text.count(")")
            continue
        if depth <= 0 and text.startswith(_COMMENT_PREFIXES):
            commented_tree = commented_tree or ((text[:40], line_number) if text.count("(") > 1 else None)
            continue
        if text[:1] != "(":
            text = _IDENTIFIER.sub("", text)
        # After an extra `)`, the indented lines still belong to the same tree.
        continues_tree = block and indent > margin and ("(" in text or ")" in text)
        if depth <= 0 and not text.startswith(("(", ")")) and not continues_tree:
            gaps.append((line_number, ""))
            if text:
                omissions.add(_STRAY_TEXT, text, line_number)
            continue
        if not block or _is_tree_start(text, indent <= margin, block[0] if depth > 0 else None):
            if block:
                yield first_line, " ".join(block)
            yield from gaps
            block, first_line, margin, depth = [], line_number, indent, 0
        gaps.clear()
        block.append(text)
        depth += text.count("(") - text.count(")")
    if block:
        yield first_line, " ".join(block)
    elif example := omissions.first_occurrences.get(_STRAY_TEXT, commented_tree):
        raise InputError(f"found no trees, but text such as {example[0]!r}; {_EXPECTED_NOTATION}", path, example[1])
    yield from gaps


def _is_tree_start(text: str, at_margin: bool, open_tree: str | None) -> bool:
    """Whether a line starts a tree. `open_tree` is the first line of the previous tree, if that is not closed.

    It does if it is indented no more than the previous tree. While a tree with a root such as `( (` is open,
    only another such root starts a new one.
    """
    if not text.startswith("("):
        return False
    if open_tree is None:
        return at_margin or bool(_ROOT_OPENING.match(text))
    return at_margin and bool(_ROOT_OPENING.match(text) or not _ROOT_OPENING.match(open_tree))


def _resolve_childless_node(node: Tree, line: int, omissions: _Omissions) -> None:
    if _PUNCTUATION.fullmatch(node.label):
        node.children.append(node.label)  # `(.)` is `(. .)`, as in NLTK's corpus reader.
    elif node.label not in (*ROOT_LABELS, NO_PARSE, "-NONE-"):
        omissions.add("read a bracket with no children as an empty phrase, not as a word", str(node), line)


def _parse_block(text: str, line: int, omissions: _Omissions) -> list[Tree | str]:
    """The trees in a block of text, with a warning instead of each malformed one."""

    def format_warning(cause: str, skipped: Iterable[tuple[str, str, str]]) -> str:
        word_count = sum(bool(word or other.strip(")")) for _, word, other in skipped)
        return f"skipped a malformed tree (word count {word_count:,}): {cause}"

    tokens = _TOKEN.findall(text)
    trees: list[Tree | str] = []
    stack: list[Tree] = []
    has_unlabeled_node = False
    tree_start = 0
    for index, (label, word, other) in enumerate(tokens):
        if word:
            (stack[-1].children if stack else trees).append(_create_tree((label, [word])))
        elif not other:
            if not stack:
                tree_start, has_unlabeled_node = index, False
            elif not label:
                has_unlabeled_node = True
            stack.append(_create_tree((label, [])))
        elif not stack:
            cause = "it has a `)` too many" if other == ")" else f"{other[:40]!r} is outside its brackets"
            return [format_warning(cause, tokens)]
        elif other != ")":
            stack[-1].children.append(other)
        else:
            node = stack.pop()
            if not node.children:
                _resolve_childless_node(node, line, omissions)
            if stack:
                stack[-1].children.append(node)
            elif has_unlabeled_node:
                trees.append(format_warning("a bracket inside it has no label", tokens[tree_start:index]))
            else:
                trees.append(node)
    return [*trees, format_warning(f"{len(stack)} `(` never closed", tokens[tree_start:])] if stack else trees
