"""Trees over words. Only the methods that call NLTK recurse, since a tree can be thousands of nodes deep."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

lazy import nltk

from pcfgspn.errors import InputError
from pcfgspn.trees.escapes import escape
lazy from pcfgspn.trees.nltk_trees import NltkTree

NO_PARSE = "NOPARSE"
"""The label over the tokens of a sentence that has no tree."""


class Constituent(NamedTuple):
    node: Tree
    start: int
    end: int


class Tree(NamedTuple):
    """The pair `(label, children)`, whereas an `nltk.Tree` is a list of its children.

    Write `tree.label`, `tree.children[0]` and `len(tree.children)` for NLTK's `tree.label()`, `tree[0]` and
    `len(tree)`, or convert with `to_nltk`.
    """

    label: str
    children: list[Tree | str]

    @classmethod
    def fromstring(cls, text: str) -> Tree:
        """The one bracketed tree in `text`, exactly as written. `read_treebank` also normalizes it."""
        try:
            return cls.from_nltk(nltk.Tree.fromstring(text))
        except (ValueError, TypeError) as error:
            raise InputError(f"`text` must be one bracketed tree, got {text!r:.60}: {error}") from None

    @classmethod
    def from_nltk(cls, tree: nltk.Tree) -> Tree:
        root = cls(str(tree.label()), [])
        pending = [(tree, root)]
        while pending:
            original, copy = pending.pop()
            for child in original:
                if isinstance(child, list):
                    node = cls(str(child.label()), [])  # type: ignore[attr-defined]
                    pending.append((child, node))
                    copy.children.append(node)
                else:
                    copy.children.append(str(child))
        return root

    def to_nltk(self) -> nltk.Tree:
        copies: dict[int, nltk.Tree] = {}
        for node, _, _ in self.constituents():
            copies[id(node)] = NltkTree(node.label, [copies.get(id(child), child) for child in node.children])
        return copies[id(self)]

    @property
    def is_preterminal(self) -> bool:
        """Whether the node is a tag over a single word."""
        return len(self.children) == 1 and isinstance(self.children[0], str)

    def subtrees(self, filter: Callable[[Tree], object] | None = None) -> Iterator[Tree]:
        """Every node, or those for which `filter` is true, in preorder."""
        pending: list[Tree | str] = [self]
        while pending:
            node = pending.pop()
            if not isinstance(node, str):
                if filter is None or filter(node):
                    yield node
                pending += node.children[::-1]

    def tagged(self) -> list[tuple[str, str]]:
        """Each word with the label above it."""
        pairs = []
        stack = [(self.label, iter(self.children))]
        while stack:
            label, children = stack[-1]
            for child in children:
                if not isinstance(child, str):
                    stack.append((child.label, iter(child.children)))
                    break
                pairs.append((child, label))
            else:
                stack.pop()
        return pairs

    def pos(self) -> list[tuple[str, str]]:
        """NLTK's name for `tagged`."""
        return self.tagged()

    def height(self) -> int:
        """The number of nodes on the longest path, counting the word, as in NLTK."""
        height = 0
        level: list[Tree | str] = [self]
        while level:
            height += 1
            level = [*node.children for node in level if not isinstance(node, str)]
        return height

    def productions(self) -> list[nltk.Production]:
        return self.to_nltk().productions()

    def pformat(self, **options: Any) -> str:
        """The tree in indented brackets. Takes NLTK's options, such as `margin`."""
        return self.to_nltk().pformat(**options)

    def pprint(self, **options: Any) -> None:
        self.to_nltk().pprint(**options)

    def pretty_print(self, **options: Any) -> None:
        """Prints the tree as a diagram. Takes NLTK's options, such as `unicodelines`."""
        nltk.Tree.convert(self.to_nltk()).pretty_print(**options)

    def leaves(self) -> list[str]:
        return [word for word, _ in self.tagged()]

    def constituents(self) -> Iterator[Constituent]:
        """Every node with its half-open range of words, children first. Tags are included."""
        position = 0
        stack = [(self, iter(self.children), 0)]
        while stack:
            node, children, start = stack[-1]
            for child in children:
                if not isinstance(child, str):
                    stack.append((child, iter(child.children), position))
                    break
                position += 1
            else:
                stack.pop()
                yield Constituent(node, start, position)

    def bracketed(self) -> str:
        """The tree on one line, such as `(S (NP she) (VP sleeps))`."""
        parts: list[str] = []
        pending: list[Tree | str | None] = [self]
        while pending:
            item = pending.pop()
            if item is None:
                # NLTK would read `\)` as part of a word.
                parts.append(" )" if parts[-1].endswith("\\") else ")")
            elif isinstance(item, str):
                parts.append(" " + escape(item))
            else:
                parts.append(" (" + escape(item.label))
                pending.append(None)
                pending += item.children[::-1]
        return "".join(parts)[1:]

    def __str__(self) -> str:
        return self.bracketed()

    def __repr__(self) -> str:
        return f"<Tree {self}>"

    def _repr_svg_(self) -> str:
        """The picture that a notebook shows."""
        return self.to_nltk()._repr_svg_()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as a flat list, since pickle itself recurses."""
        nodes = list(self.subtrees())
        rows = [(node.label, [child if isinstance(child, str) else None for child in node.children]) for node in nodes]
        return _build_from_preorder, (rows,)


def _build_from_preorder(rows: list[tuple[str, list[str | None]]]) -> Tree:
    """Each row is a node's label and its children, with None for those that are trees."""
    stack: list[Tree] = []
    for label, children in reversed(rows):
        stack.append(Tree(label, [stack.pop() if child is None else child for child in children]))
    return stack[0]
