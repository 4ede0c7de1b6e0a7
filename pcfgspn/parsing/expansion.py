"""A parse graph expanded to the form in the papers: a scalar SPN over one variable for each word.

Each label that some tree can have on a span is a sum node, and each pair of them that a rule joins is
a product node. The parser never uses this form, which has a Python object for each number.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.execution.memory import format_bytes, get_default_memory
from pcfgspn.expression import ExpressionGraph, Indicator, Product, Sum, Variable
from pcfgspn.expression.nodes import Node
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.topology import get_chart_topology

# The memory of a node and of a link, including the execution plan or the Sigma conditionals
NODE_BYTES, LINK_BYTES = 1500, 900


class ExpandedRules(NamedTuple):
    parents: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray
    weights: np.ndarray


class LexicalRules(NamedTuple):
    parents: np.ndarray
    words: np.ndarray
    weights: np.ndarray


def split_cnf_rules(cnf: Grammar) -> tuple[ExpandedRules, LexicalRules]:
    """The rules of a grammar in Chomsky normal form whose weight is not zero, except an empty rule."""
    lengths = np.where(cnf.weights > 0, np.diff(cnf.offsets), 0)
    binary, lexical = np.flatnonzero(lengths == 2), np.flatnonzero(lengths == 1)
    children = (cnf.children[cnf.offsets[binary] + side] for side in (0, 1))
    return (
        ExpandedRules(cnf.parents[binary], next(children), next(children), cnf.weights[binary]),
        LexicalRules(cnf.parents[lexical], ~cnf.children[cnf.offsets[lexical]], cnf.weights[lexical]),
    )


class ExpansionSize(NamedTuple):
    sums: int
    products: int
    indicators: int
    weighted_links: int  # Those under sums. Each product has two more.

    @property
    def nodes(self) -> int:
        return self.sums + self.products + self.indicators

    @property
    def links(self) -> int:
        return self.weighted_links + 2 * self.products


class _ChildSupport(NamedTuple):
    """The children's labels and the link counts, which are equal for all spans with one width and set of labels."""

    lefts: np.ndarray  # (splits, labels) bool
    rights: np.ndarray
    products: int
    links: int


class Expansion:
    """The SPN of a grammar in Chomsky normal form, for sentences of one length.

    `size` is computed by the constructor. The nodes are built when `spn` or `sums` is first read.
    """

    def __init__(self, cnf: Grammar, length: int, max_memory: int | None = None) -> None:
        if length < 1:
            raise InputError(f"an SPN needs a `length` of at least 1, got {length}")
        self.cnf, self.chart = cnf, get_chart_topology(length)
        self.max_memory = get_default_memory() if max_memory is None else max_memory
        self._binary, self._lexical = binary, lexical = split_cnf_rules(cnf)
        label_count = len(cnf.symbols)
        pairs, self._rule_pairs = np.unique(
            binary.lefts.astype(np.int64) * label_count + binary.rights, return_inverse=True
        )
        self._pair_lefts, self._pair_rights = np.divmod(pairs, label_count)

        # The labels that derive some string of each width, and then those that a whole tree can use.
        self._is_derivable = np.zeros((length + 1, label_count), bool)
        self._is_derivable[1, lexical.parents] = True
        for width in range(2, length + 1):
            is_derivable = self._find_derivable_pairs(width).sum(0) > 0
            self._is_derivable[width, binary.parents[is_derivable[self._rule_pairs]]] = True
        self._is_used = np.zeros((self.chart.size, label_count), bool)
        self._is_used[-1, cnf.start] = self._is_derivable[length, cnf.start]
        products = links = 0
        for width in range(length, 1, -1):
            supports: dict[bytes, _ChildSupport] = {}
            for node in range(self.chart.get_node(0, width), self.chart.get_node(0, width) + length - width + 1):
                key = self._is_used[node].tobytes()
                support = supports[key] = supports.get(key) or self._compute_support(node, width)
                lefts, rights = self._get_children(node)
                self._is_used[lefts] |= support.lefts
                self._is_used[rights] |= support.rights
                products, links = products + support.products, links + support.links
        words = [lexical.words[is_used[lexical.parents]] for is_used in self._is_used[:length]]
        indicators = sum(len(np.unique(position_words)) for position_words in words)
        self.size = ExpansionSize(int(self._is_used.sum()), products, indicators, links + sum(map(len, words)))
        self.memory = NODE_BYTES * self.size.nodes + LINK_BYTES * self.size.links

    def check_wiring(self) -> tuple[bool, bool]:
        """Completeness and decomposability, checked on the spans, since a node's scope is its span's words."""
        starts, ends, complete, decomposable = self.chart.starts, self.chart.ends, True, True
        for node in range(self.chart.length, self.chart.size):
            lefts, rights = self._get_children(node)
            gaps = starts[rights] - ends[lefts]
            covered = (starts[lefts] == starts[node]) & (gaps <= 0) & (ends[rights] == ends[node])
            complete, decomposable = complete and bool(covered.all()), decomposable and bool(gaps.min() >= 0)
        return complete, decomposable

    def _get_children(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        first, ranges, children = self.chart.wiring.child_ranges
        left, right, count = ranges[node - first].tolist()
        return children[left : left + count], children[right : right + count]

    def _find_derivable_pairs(self, width: int) -> np.ndarray:
        """(splits, pairs of labels): whether both derive a string of their width."""
        narrower = self._is_derivable[1:width]
        return narrower[:, self._pair_lefts] & narrower[::-1, self._pair_rights]

    def _compute_support(self, node: int, width: int) -> _ChildSupport:
        used = self._rule_pairs[self._is_used[node][self._binary.parents]]
        rules = np.bincount(used, minlength=len(self._pair_lefts))
        splits, pairs = np.nonzero(self._find_derivable_pairs(width) & (rules > 0))
        lefts, rights = np.zeros((2, width - 1, len(self.cnf.symbols)), bool)
        lefts[splits, self._pair_lefts[pairs]] = rights[splits, self._pair_rights[pairs]] = True
        return _ChildSupport(lefts, rights, len(pairs), int(rules[pairs].sum()))

    @cached_property
    def words(self) -> list[Variable]:
        """The variables `w0`, `w1`, ..., whose states are the grammar's words."""
        return [Variable(f"w{position}", self.cnf.words) for position in range(self.chart.length)]

    @cached_property
    def spn(self) -> ExpressionGraph:
        if not self.size.nodes:
            raise InputError(f"the grammar has no sentence of length {self.chart.length}")
        return ExpressionGraph(self._sums[-1][self.cnf.start], self.words, self.max_memory)

    @property
    def sums(self) -> dict[tuple[str, int, int], Sum]:
        """The node of each (symbol, start, end)."""
        spans = zip(self._sums, self.chart.starts.tolist(), self.chart.ends.tolist(), strict=True)
        symbols = self.cnf.symbols
        return {(symbols[label], i, j): node for nodes, i, j in spans for label, node in nodes.items()}

    @cached_property
    def _sums(self) -> list[dict[int, Sum]]:
        if self.memory > self.max_memory:
            raise InputError(
                f"the SPN has {self.size.links:,} links and needs about {format_bytes(self.memory)} of memory,"
                f" but `max_memory` is {format_bytes(self.max_memory)}"
            )
        sums: list[dict[int, Sum]] = []
        for node, (start, end) in enumerate(zip(self.chart.starts, self.chart.ends, strict=True)):
            parents, children, weights = (
                self._build_product_links(node, sums) if end - start > 1 else self._build_word_links(node)
            )
            order = np.argsort(parents, kind="stable")
            labels, first_indices = np.unique(parents[order], return_index=True)
            sums.append(
                {
                    label: Sum(children[indices], weights[indices], f"{self.cnf.symbols[label]}[{start},{end}]")
                    for label, indices in zip(labels.tolist(), np.split(order, first_indices)[1:], strict=True)
                }
            )
        return sums

    def _build_word_links(self, node: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The links under a word's sums: each one's label, child and weight."""
        parents, words, weights = (column[self._is_used[node][self._lexical.parents]] for column in self._lexical)
        distinct, inverse = np.unique(words, return_inverse=True)
        indicators = [Indicator(self.words[node], self.cnf.words[word]) for word in distinct.tolist()]
        return parents, np.array(indicators, object)[inverse], weights

    def _build_product_links(self, node: int, sums: list[dict[int, Sum]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The links under a wider span's sums. Rules with the same two children share a product."""
        pairs = self.chart.wiring.list_pairs(node)
        parent_rules = np.flatnonzero(self._is_used[node][self._binary.parents])
        splits, rules = np.nonzero(self._find_derivable_pairs(len(pairs) + 1)[:, self._rule_pairs[parent_rules]])
        rules, count = parent_rules[rules], len(self._pair_lefts)
        _, first_indices, inverse = np.unique(splits * count + self._rule_pairs[rules], True, True)
        columns = (
            splits[first_indices],
            self._binary.lefts[rules[first_indices]],
            self._binary.rights[rules[first_indices]],
        )
        products: list[Node] = [
            Product((sums[pairs[split][0]][left], sums[pairs[split][1]][right]))
            for split, left, right in zip(*(column.tolist() for column in columns), strict=True)
        ]
        return self._binary.parents[rules], np.array(products, object)[inverse], self._binary.weights[rules]
