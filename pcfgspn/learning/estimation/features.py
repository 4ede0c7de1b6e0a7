"""Linguistic features on a treebank's nodes. They distinguish symbols, and never appear in output trees."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from pcfgspn.grammar.lexicon.spelling import normalize_spelling
from pcfgspn.trees.tree import Tree

CONTEXT_PREFIX = "@"
"""Starts a feature that describes a word's context. Tags that differ only in such features share a lexicon."""
_CONTEXT_FEATURE = re.compile(rf"\.{CONTEXT_PREFIX}\w+")
_LINK = "~"
_LABEL_PARTS = re.compile(r"(?<=\w)[-=]")


class MarkedLabel(NamedTuple):
    """A label with features. As text they precede it, so that normalising a tree preserves them."""

    label: str
    features: tuple[str, ...] = ()  # These are part of the node's symbol.
    links: tuple[str, ...] = ()  # What the node shares with its parent or siblings. Intermediate symbols inherit these.

    @staticmethod
    @lru_cache(8192)
    def from_text(text: str) -> MarkedLabel:
        *marks, label = text.split(" ")
        features = tuple(mark for mark in marks if not mark.startswith(_LINK))
        return MarkedLabel(label, features, tuple(mark[1:] for mark in marks if mark.startswith(_LINK)))

    def __str__(self) -> str:
        return " ".join((*self.features, *(_LINK + link for link in self.links), self.label))


@lru_cache(8192)
def _split_label(label: str) -> list[str]:
    return [label] if label.startswith("-") else _LABEL_PARTS.split(label)


def remove_context_features(symbol_name: str) -> str:
    return _CONTEXT_FEATURE.sub("", symbol_name)


def get_category(label: str) -> str:
    """`NP` for `NP-SBJ-1`."""
    return _split_label(label)[0]


@dataclass(eq=False, slots=True)
class FeatureNode:
    """A node of a tree as its treebank writes it, with function tags, indices and traces."""

    source: Tree
    parent: FeatureNode | None
    category: str
    functions: list[str]  # Function tags and indices.
    word: str  # In lower case, and empty for a phrase.
    children: list[FeatureNode] = field(default_factory=list)  # Without empty elements and markup.
    empty_children: list[FeatureNode] = field(default_factory=list)
    features: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)

    def mark(self, feature: str) -> None:
        """Links the node by a feature. Only a phrase's symbol includes it, so that a tag's lexicon is not split."""
        self.links.add(feature)
        if not self.word:
            self.features.add(feature)

    def iterate_ancestors(self) -> Iterator[FeatureNode]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def find_child(self, *categories: str) -> FeatureNode | None:
        """The first child of one of these categories."""
        return next((child for child in self.children if child.category in categories), None)


def build_feature_nodes(tree: Tree) -> list[FeatureNode]:
    """All nodes, parents first."""

    def create_node(source: Tree, parent: FeatureNode | None) -> FeatureNode:
        name, *functions = _split_label(source.label)
        word = normalize_spelling(str(source.children[0])).lower() if source.is_preterminal else ""
        return FeatureNode(source, parent, name, functions, word)

    nodes = [create_node(tree, None)]
    for node in nodes:
        node.children = [create_node(child, node) for child in node.source.children if not isinstance(child, str)]
        nodes += node.children
    for node in reversed(nodes):
        node.empty_children = [child for child in node.children if _is_empty(child)]
        if node.empty_children:
            node.children = [child for child in node.children if not _is_empty(child)]
    return nodes


def _is_empty(node: FeatureNode) -> bool:
    return node.category in ("-NONE-", "CODE") or not (node.word or node.children)


def build_marked_tree(nodes: list[FeatureNode]) -> Tree:
    """The tree of `build_feature_nodes`, with `MarkedLabel` labels on its non-empty nodes."""
    copies: dict[int, Tree] = {}
    for node in reversed(nodes):
        label = node.source.label
        if not _is_empty(node):
            label = str(MarkedLabel(label, tuple(sorted(node.features)), tuple(sorted(node.links))))
        children = [child if isinstance(child, str) else copies[id(child)] for child in node.source.children]
        copies[id(node.source)] = Tree(label, children)
    return copies[id(nodes[0].source)]
