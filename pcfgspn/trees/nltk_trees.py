"""NLTK's trees, as the parser returns them. NLTK can read their printed form, and notebooks render them."""

from collections.abc import Iterable
from typing import Any

import nltk
from nltk.tree.prettyprinter import TreePrettyPrinter

from pcfgspn.trees.escapes import escape


def _escape_word(word: Any) -> Any:
    if not isinstance(word, str):
        return word
    return escape(word) + " " * word.endswith("\\")  # NLTK would read `\)` as part of a word.


def _escape_tree(tree: nltk.Tree) -> nltk.Tree:
    children = [_escape_tree(child) if isinstance(child, nltk.Tree) else _escape_word(child) for child in tree]
    return nltk.Tree(_escape_word(tree.label()), children)


class NltkTree(nltk.Tree):
    """Equal to an `nltk.Tree` with the same content. In print, a word's round brackets are `-LRB-` and `-RRB-`."""

    def __init__(self, node: Any, children: Iterable[Any]) -> None:
        self._label = node
        self.extend(children)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, nltk.Tree)
            and type(other) in (NltkTree, nltk.Tree)
            and self.label() == other.label()
            and list.__eq__(self, other)
        )

    def __repr__(self) -> str:
        return repr(nltk.Tree.convert(self))

    def pformat(
        self, margin: int = 70, indent: int = 0, nodesep: str = "", parens: Any = "()", quotes: Any = False
    ) -> str:
        tree = _escape_tree(self) if parens == "()" and not quotes else self
        return nltk.Tree.pformat(tree, margin, indent, nodesep, parens, quotes)

    def _repr_svg_(self) -> str:
        return TreePrettyPrinter(nltk.Tree.convert(self)).svg()


class NltkProbabilisticTree(nltk.ProbabilisticTree):
    """As `NltkTree`, for `nltk.ProbabilisticTree`. Its `logprob` is in bits, and only its `repr` shows it."""

    pformat = NltkTree.pformat
    _repr_svg_ = NltkTree._repr_svg_

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, nltk.ProbabilisticTree)
            and self.label() == other.label()
            and self.prob() == other.prob()
            and list.__eq__(self, other)
        )

    def __repr__(self) -> str:
        return repr(nltk.ProbabilisticTree.convert(self))

    def __str__(self) -> str:
        return self.pformat()
