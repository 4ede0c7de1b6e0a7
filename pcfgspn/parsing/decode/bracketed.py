"""Trees as bracketed text, with no Python for each node."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import kernel, step
from pcfgspn.parsing.labels import Labels
from pcfgspn.trees.batch import LEXICAL, TreeBatch
from pcfgspn.trees.escapes import escape

BACKSLASH, SPACE, CLOSE, NEWLINE = b"\\ )\n"


@bundle
class _Texts(NamedTuple):
    """Text t is the UTF-8 from `starts[t]` to `starts[t + 1]`. Each starts with a space."""

    data: np.ndarray
    starts: np.ndarray


@lru_cache(4)
def _encode_openings(labels: Labels) -> _Texts:
    texts = [*(f" ({escape(name)}".encode() for name in labels.names), b""]
    return _Texts(np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)]))


def format_bracketed_trees(trees: TreeBatch, labels: Labels, sentences: Sequence[Sequence[str]]) -> list[str]:
    """What `Tree.bracketed` gives for each tree, over its entry of `sentences`. No token may contain a space."""
    text = escape(" " + " ".join(chain.from_iterable(sentences))).encode(errors="surrogateescape")
    data = np.frombuffer(text, np.uint8)
    tokens = _Texts(data, np.append(np.flatnonzero(data == SPACE), len(data)))
    openings = _encode_openings(labels)

    closing_bytes = 2 * len(trees.labels) + len(trees.ends)
    out = np.empty(len(data) + np.diff(openings.starts)[trees.labels].sum() + closing_bytes, np.uint8)
    stack = np.empty(trees.sizes.max(initial=0) + 1, np.int64)
    size = _write_lines(trees.labels, trees.arities, trees.ends.astype(np.int64), openings, tokens, stack, out)
    return str(out[:size].data, "utf-8", "surrogateescape").split("\n")[:-1]


@step
def _append_text(texts: _Texts, text: int, skipped: int, out: Any, size: int) -> int:
    data = pointer(texts.data)
    for i in range(texts.starts[text] + skipped, texts.starts[text + 1]):
        out[size] = data[i]
        size += 1
    return size


@step
def _append_closing(out: Any, size: int) -> int:
    if out[size - 1] == BACKSLASH:  # NLTK would read `\)` as part of a word.
        out[size] = SPACE
        size += 1
    out[size] = CLOSE
    return size + 1


@kernel
def _write_lines(
    labels: np.ndarray,
    arities: np.ndarray,
    ends: np.ndarray,
    openings: _Texts,
    tokens: _Texts,
    stack: np.ndarray,
    buffer: np.ndarray,
) -> int:
    """`stack` holds, for each vertex still to come, how many brackets close after its subtree."""
    out = pointer(buffer)
    size = token = begin = 0
    for end in ends:
        stack[0] = 0
        height = 1
        for vertex in range(begin, end):
            height -= 1
            size_before = size
            size = _append_text(openings, labels[vertex], vertex == begin, out, size)
            closing = stack[height] + (size > size_before)
            if arities[vertex] > 0:
                stack[height] = closing
                stack[height + 1] = 0
                height += arities[vertex]
                continue
            if arities[vertex] == LEXICAL:
                size = _append_text(tokens, token, 0, out, size)
                token += 1
            for _ in range(closing):
                size = _append_closing(out, size)
        out[size] = NEWLINE
        size += 1
        begin = end
    return size
