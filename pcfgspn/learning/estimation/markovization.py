"""Treebank trees as derivations of a binary grammar, with a configurable amount of context.

Horizontal and vertical markovisation are as in Klein and Manning (2003).
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pcfgspn.grammar.lexicon.spelling import normalize_spelling
from pcfgspn.latent.observed import NONE, ObservedTrees, compute_size_factor
from pcfgspn.learning.estimation.features import MarkedLabel, get_category
from pcfgspn.trees.tree import Tree

MIN_FEATURE_COUNT = 10  # A rarer symbol has too few rules for a reliable estimate, so its features are removed.
MAX_TERMINAL_TAGS = 256  # Untagged words with a preterminal each. The lexicon is a dense (words, tags) matrix.


class Symbol(NamedTuple):
    """The fields that identify a symbol of the binary grammar."""

    label: str  # Empty for the hidden preterminal of an untagged word.
    is_tag: bool = False
    features: tuple[str, ...] = ()
    ancestors: tuple[str, ...] = ()
    siblings: tuple[str, ...] | None = None  # The horizontal context of an intermediate symbol; else None.
    layer: int = 0  # The number of unary rules above it, over the same span, that violate the order of labels.
    terminal: int = 0  # The frequency rank of an untagged word, from 1. Rare words share the preterminal 0.

    @property
    def output_label(self) -> str:
        return self.label if self.siblings is None else ""

    @property
    def name(self) -> str:
        label = self.label or f"@word{self.terminal or ''}"  # Not the word itself, which may be private.
        name = "^".join((".".join((label, *self.features)), *self.ancestors)) + "'" * self.layer
        return name if self.siblings is None else "_".join((f"@{name}", *self.siblings))


GLUE = Symbol("glue", siblings=())
"""The intermediate symbol under a root that has several children."""


class Markovization(NamedTuple):
    """With `unambiguous`, no chain of unary rules can return to a symbol, and a root's children are joined
    by `GLUE`, whose rules can then be added to without giving any tree a second derivation.
    """

    horizontal: int  # The number of siblings in the context of an intermediate symbol.
    vertical: int  # One more than the number of ancestors in the context of a phrase.
    unambiguous: bool
    right_branching: Collection[str] = ()  # The categories that are binarized from right to left.


class BinaryTreebank(NamedTuple):
    symbols: list[Symbol]  # The first is `GLUE`.
    derivations: ObservedTrees
    sentences: list[list[str]]  # A word for each tag, in order.


def markovize(trees: Sequence[Tree], settings: Markovization) -> BinaryTreebank:
    """Binarises trees, whose labels may be `MarkedLabel`."""
    ranks = _rank_unary_labels(trees) if settings.unambiguous else None
    binarizer = _Binarizer(settings, ranks, _rank_terminals(trees))
    roots = [binarizer.add_tree(tree) for tree in trees]
    kinds, left, right, heights = np.array(binarizer.nodes, np.int32).T
    symbols, kinds = _remove_rare_features(list(binarizer.ids), kinds)
    return BinaryTreebank(symbols, ObservedTrees(kinds, left, right, heights, np.array(roots)), binarizer.sentences)


def _remove_rare_features(symbols: list[Symbol], kinds: np.ndarray) -> tuple[list[Symbol], np.ndarray]:
    """Replaces each rare symbol by the most frequent symbol with a largest subset of its features."""
    counts = Counter(dict(zip(symbols, np.bincount(kinds, minlength=len(symbols)).tolist(), strict=True)))
    min_count = MIN_FEATURE_COUNT * compute_size_factor(sum(count for key, count in counts.items() if key.is_tag))

    def find_replacement(symbol: Symbol) -> Symbol:
        for size in range(len(symbol.features), 0, -1):
            subsets = (symbol._replace(features=features) for features in combinations(symbol.features, size))
            most_frequent = max(subsets, key=counts.__getitem__)
            if counts[most_frequent] >= min_count:
                return most_frequent
        return symbol._replace(features=())

    ids: dict[Symbol, int] = {}
    new_ids = np.array([ids.setdefault(find_replacement(symbol), len(ids)) for symbol in symbols], np.int32)
    return list(ids), new_ids[kinds]


class _Child(NamedTuple):
    node: int
    marked: MarkedLabel
    is_terminal: bool = False


class _OpenPhrase(NamedTuple):
    symbol: Symbol
    marked: MarkedLabel
    is_unary: bool
    pending: Iterator[Tree | str]
    children: list[_Child]


class _Binarizer:
    def __init__(self, settings: Markovization, ranks: dict[str, int] | None, terminals: dict[str, int]) -> None:
        self.settings = settings
        self.ranks = ranks
        self.terminals = terminals
        self.ids = {GLUE: 0}
        self.nodes: list[tuple[int, int, int, int]] = []  # Kind, left, right and height.
        self.heights: list[int] = []
        self.sentences: list[list[str]] = []

    def add_tree(self, tree: Tree) -> int:
        """Adds the tree's nodes and its sentence, and returns its root."""
        words: list[str] = []
        self.sentences.append(words)
        path = [
            _OpenPhrase(Symbol(tree.label), MarkedLabel(tree.label), len(tree.children) == 1, iter(tree.children), [])
        ]
        while True:
            phrase = path[-1]
            child = next(phrase.pending, None)
            if child is None:
                path.pop()
                node = self._close_phrase(phrase, is_root=not path)
                if not path:
                    return node
                path[-1].children.append(_Child(node, phrase.marked))
            elif isinstance(child, str):
                words.append(normalize_spelling(child))
                symbol = Symbol("", True, terminal=self.terminals.get(words[-1], 0))
                phrase.children.append(_Child(self._add_node(symbol), MarkedLabel(symbol.name), is_terminal=True))
            elif child.is_preterminal:
                tag = MarkedLabel.from_text(child.label)
                words.append(normalize_spelling(str(child.children[0])))
                phrase.children.append(_Child(self._add_node(Symbol(tag.label, True, tag.features)), tag))
            else:
                path.append(self._open_phrase(child, phrase))

    def _open_phrase(self, tree: Tree, parent: _OpenPhrase) -> _OpenPhrase:
        marked = MarkedLabel.from_text(tree.label)
        parent_symbol = parent.symbol
        layer = 0
        if self.ranks is not None and parent.is_unary:
            layer = parent_symbol.layer + (self.ranks[marked.label] <= self.ranks[parent_symbol.label])
        ancestors = (parent_symbol.label, *parent_symbol.ancestors)[: self.settings.vertical - 1]
        symbol = Symbol(marked.label, False, marked.features, ancestors, None, layer)
        return _OpenPhrase(symbol, marked, len(tree.children) == 1, iter(tree.children), [])

    def _add_node(self, symbol: Symbol, left: int = NONE, right: int = NONE) -> int:
        height = 0 if right == NONE else 1 + max(self.heights[right], 0 if left == NONE else self.heights[left])
        self.heights.append(height)
        self.nodes.append((self.ids.setdefault(symbol, len(self.ids)), left, right, height))
        return len(self.nodes) - 1

    def _close_phrase(self, phrase: _OpenPhrase, is_root: bool) -> int:
        children = phrase.children
        if phrase.is_unary:
            return self._add_node(phrase.symbol, NONE, children[0].node)
        if is_root and self.settings.unambiguous:
            joined = NONE
            for child in children[:-1]:
                joined = self._add_node(GLUE, joined, child.node)
            return self._add_node(phrase.symbol, joined, children[-1].node)

        direction = -1 if get_category(phrase.symbol.label) in self.settings.right_branching else 1
        children = children[::direction]
        symbols = [*self._build_intermediate_symbols(phrase, children), phrase.symbol]
        joined = children[0].node
        for symbol, child in zip(symbols, children[1:], strict=True):
            joined = self._add_node(symbol, *(joined, child.node)[::direction])
        return joined

    def _build_intermediate_symbols(self, phrase: _OpenPhrase, children: list[_Child]) -> Iterator[Symbol]:
        """The symbols over the first two children, the first three, and so on.

        Each has the features that link a child inside it with the phrase or with a child outside it. In a rule such
        as `S -> a X Y u`, where two words enclose a phrase, the last word is always in the context, so pairs persist.
        """
        last_indices = {link: index for index, child in enumerate(children) for link in child.marked.links}
        last_indices |= dict.fromkeys(phrase.marked.features, len(children))
        inside = set(children[0].marked.links)
        is_pair = children[0].is_terminal and children[-1].is_terminal and not all(c.is_terminal for c in children)
        for end in range(2, len(children)):
            inside.update(children[end - 1].marked.links)
            features = tuple(sorted(link for link in inside if last_indices[link] >= end))
            context_end = end + self.settings.horizontal
            context = children[end:context_end] + children[-1:] * (is_pair and context_end < len(children))
            following = tuple(child.marked.label for child in context)
            yield Symbol(phrase.symbol.label, False, features, phrase.symbol.ancestors, following)


def _rank_terminals(trees: Iterable[Tree]) -> dict[str, int]:
    """The frequency ranks, from 1, of the most frequent words that have no tag."""
    words: list[str] = []
    for tree in trees:
        for node in tree.subtrees():
            if node is tree or len(node.children) > 1:
                words += [normalize_spelling(child) for child in node.children if isinstance(child, str)]
    return {word: rank for rank, (word, _) in enumerate(Counter(words).most_common(MAX_TERMINAL_TAGS), 1)}


def _rank_unary_labels(trees: Iterable[Tree]) -> dict[str, int]:
    """An order of labels in which most unary rules lead to a later one (greedy, after Eades et al. 1993)."""
    pair_counts: Counter[tuple[str, ...]] = Counter()
    for tree in trees:
        phrases = [tree]
        for phrase in phrases:
            subphrases = [child for child in phrase.children if not (isinstance(child, str) or child.is_preterminal)]
            phrases += subphrases
            if subphrases and len(phrase.children) == 1:
                pair_counts[*(MarkedLabel.from_text(node.label).label for node in (phrase, subphrases[0]))] += 1
    labels = sorted({label for pair in pair_counts for label in pair})
    counts = np.array([[pair_counts[parent, child] * (parent != child) for child in labels] for parent in labels])
    ranks: dict[str, int] = {}
    unranked = list(range(len(labels)))
    while unranked:
        submatrix = counts[np.ix_(unranked, unranked)]
        out_in_ratios = (submatrix.sum(1) + 1e-3) / (submatrix.sum(0) + 1e-6)
        ranks[labels[unranked.pop(int(np.argmax(out_in_ratios)))]] = len(ranks)
    return ranks
