"""Treebank grammars whose symbols are split into latent subsymbols (Matsuzaki et al. 2005).

A `Backbone` has the observed rules. Each `Annotation` of it turns every rule into a block of
weights over subsymbols.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.graph.ragged.layers import LANES, Blocks
from pcfgspn.graph.tiles import pad_to_vectors

# A subsymbol's rule probabilities back off to those of its symbol, by a fixed weight and by a pseudocount.
# The choice of the children's subsymbols backs off to their marginal frequencies.
SYMBOL_WEIGHT = 0.01
SYMBOL_PSEUDOCOUNT = 1.0
CHILD_PSEUDOCOUNT = 100.0


@dataclass(frozen=True, eq=False)
class Backbone:
    """Unary and binary rules over S symbols, sorted by parent, and a lexicon, sorted by word.

    A unary rule's left child is S, which denotes no child. Lexical entries with the same distribution over
    their tag's subsymbols share a row.
    """

    symbols: tuple[str, ...]
    labels: tuple[str, ...]
    words: tuple[str, ...]
    start: int
    rules: np.ndarray  # (R, 3): parent, left, right
    frequencies: np.ndarray  # (R,)
    entries: np.ndarray  # (E, 2): word, row
    entry_frequencies: np.ndarray  # (E,)
    row_tags: np.ndarray  # (rows,)
    symbol_pseudocount: float = SYMBOL_PSEUDOCOUNT

    @cached_property
    def first_rules(self) -> np.ndarray:
        """(S + 2,): the start offset of each symbol's rules."""
        return np.searchsorted(self.rules[:, 0], np.arange(len(self.symbols) + 2))

    @cached_property
    def row_frequencies(self) -> np.ndarray:
        return np.bincount(self.entries[:, 1], self.entry_frequencies, len(self.row_tags))

    @cached_property
    def rows_by_tag(self) -> dict[int, np.ndarray]:
        return {tag: np.flatnonzero(self.row_tags == tag) for tag in set(self.row_tags.tolist())}

    @cached_property
    def smoothing(self) -> tuple[np.ndarray, np.ndarray]:
        """For each rule, the fraction of its count that ignores the parent's subsymbol; and that ignores all three."""
        rule_counts = self.frequencies
        backoff = SYMBOL_WEIGHT + (1 - SYMBOL_WEIGHT) * self.symbol_pseudocount / (
            rule_counts + self.symbol_pseudocount
        )
        return backoff, backoff * CHILD_PSEUDOCOUNT / (rule_counts + CHILD_PSEUDOCOUNT)

    @cached_property
    def phrase_order(self) -> np.ndarray:
        """The symbols that have rules, each after those that its unary rules lead to. A cycle raises."""
        unary_children: dict[int, list[int]] = {symbol: [] for symbol in self.rules[:, 0].tolist()}
        for parent, _, child in self.rules[self.rules[:, 1] == len(self.symbols)].tolist():
            unary_children[parent].append(child)
        return np.array(
            [symbol for symbol in TopologicalSorter(unary_children).static_order() if symbol in unary_children]
        )

    def to_grammar(self, keep_mask: np.ndarray | slice = slice(None)) -> Grammar:
        """The relative frequencies of the lexicon, and of the rules that are `keep_mask`."""
        entries = np.column_stack([self.row_tags[self.entries[:, 1]], self.entries[:, 0]])
        weights = np.concatenate([self.frequencies[keep_mask], self.entry_frequencies])
        return self.assemble_grammar(self.symbols, self.labels, self.start, self.rules[keep_mask], entries, weights)

    def assemble_grammar(
        self,
        symbols: tuple[str, ...],
        labels: tuple[str, ...],
        start: int,
        rules: np.ndarray,
        entries: np.ndarray,
        weights: np.ndarray,
    ) -> Grammar:
        """A grammar of rules like `self.rules` and entries (tag, word), in proportion to `weights`."""
        parents = np.concatenate([rules[:, 0], entries[:, 0]], dtype=np.int32)
        present = rules[:, 1:] < len(symbols)
        return Grammar(
            symbols=symbols,
            words=self.words,
            start=start,
            parents=parents,
            offsets=np.cumsum(np.concatenate([[0], present.sum(1), np.ones(len(entries), int)])),
            children=np.concatenate([rules[:, 1:][present], ~entries[:, 1]], dtype=np.int32),
            weights=weights / np.bincount(parents, weights)[parents],
            labels=labels,
        )


class Layout:
    """The offsets of the blocks, for given numbers of subsymbols.

    Each symbol has one matrix: a row for each subsymbol, a column for each rule and pair of children.
    """

    def __init__(self, backbone: Backbone, sizes: np.ndarray) -> None:
        self.backbone = backbone
        self.sizes = sizes
        parents, left, right = backbone.rules.T
        self.first_subsymbols = np.cumsum(sizes) - sizes
        self.block_widths = sizes[left] * sizes[right]
        self.block_columns = np.concatenate([[0], np.cumsum(self.block_widths)])
        self.first_columns = self.block_columns[backbone.first_rules]
        self.strides = np.diff(self.first_columns)
        self.offsets = np.concatenate([[0], np.cumsum(sizes * self.strides)])
        self.starts = self.offsets[parents] + self.block_columns[:-1] - self.first_columns[parents]
        self.width = pad_to_vectors(int(sizes.max()), np.float32)
        self.exists = np.arange(self.width) < sizes[:, None]

    def allocate_entries(self) -> np.ndarray:
        return np.zeros(self.offsets[-1] + LANES, np.float32)

    def iterate_matrices(self, entries: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
        """Each symbol that has rules, with its columns among all columns and its view of `entries`."""
        for symbol in np.flatnonzero(self.strides).tolist():
            matrix = entries[self.offsets[symbol] : self.offsets[symbol + 1]].reshape(self.sizes[symbol], -1)
            yield symbol, slice(*self.first_columns[symbol : symbol + 2]), matrix

    def list_columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's rule, and its left and right subsymbols, numbered among all subsymbols."""
        _, left, right = self.backbone.rules.T
        heights = self.sizes[left]
        line_rules = np.repeat(np.arange(len(left)), heights)  # A line has one left subsymbol.
        lengths = self.sizes[right][line_rules]
        return (
            np.repeat(line_rules, lengths),
            np.repeat(concatenate_ranges(self.first_subsymbols[left], heights), lengths),
            concatenate_ranges(self.first_subsymbols[right][line_rules], lengths),
        )


@dataclass(frozen=True, eq=False)
class Annotation:
    """Subsymbols of a backbone, defined by their expected counts in the treebank."""

    layout: Layout
    count_indices: np.ndarray  # The sorted indices of the weights with a nonzero count
    counts: np.ndarray
    row_probs: np.ndarray  # (rows, width): each row's distribution over its tag's subsymbols

    @classmethod
    def from_dense_counts(cls, layout: Layout, counts: np.ndarray, row_probs: np.ndarray) -> Annotation:
        """From counts that are laid out as the weights are."""
        indices = np.flatnonzero(counts > 1e-6)
        return cls(layout, indices, counts[indices], row_probs)

    @classmethod
    def from_backbone(cls, backbone: Backbone) -> Annotation:
        layout = Layout(backbone, np.ones(len(backbone.symbols) + 1, np.int64))
        row_probs = np.zeros((len(backbone.row_tags), layout.width), np.float32)
        row_probs[:, 0] = 1
        return cls(layout, layout.starts, backbone.frequencies, row_probs)

    def count_matrices(self) -> Iterator[tuple[int, slice, np.ndarray]]:
        counts = self.layout.allocate_entries()
        counts[self.count_indices] = self.counts
        return self.layout.iterate_matrices(counts)

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Each count's parent among all subsymbols, and its column among all columns."""
        layout = self.layout
        symbols, within = np.nonzero(layout.exists)
        starts = layout.offsets[symbols] + within * layout.strides[symbols]
        parents = np.searchsorted(starts, self.count_indices, "right") - 1
        return parents, self.count_indices - starts[parents] + layout.first_columns[symbols[parents]]

    @cached_property
    def occupancy(self) -> np.ndarray:
        """(S + 1, width): each subsymbol's expected count."""
        layout = self.layout
        backbone = self.layout.backbone
        totals = np.zeros(layout.exists.shape)
        totals[layout.exists] = np.bincount(self.cells[0], self.counts, layout.sizes.sum()) + 1e-9
        for tag, rows in backbone.rows_by_tag.items():
            totals[tag] += backbone.row_frequencies[rows] @ self.row_probs[rows]
        return totals

    @cached_property
    def emissions(self) -> np.ndarray:
        """(rows, width): times an entry's frequency, the probability of its word under each subsymbol."""
        totals = np.maximum(self.occupancy, 1e-9).astype(np.float32)
        return self.row_probs / totals[self.layout.backbone.row_tags]

    @cached_property
    def weights(self) -> Blocks:
        """The rules' probabilities: smoothed relative frequencies. `tables.py` has them in sparse form."""
        layout = self.layout
        rule_counts = self.layout.backbone.frequencies
        occupancy = self.occupancy
        priors = (occupancy / occupancy.sum(1, keepdims=True))[layout.exists].astype(np.float32)
        parents, columns = self.cells
        rules, left, right = layout.list_columns()
        backoff, independent = layout.backbone.smoothing

        specific = self.counts * (1 - backoff)[rules[columns]] / occupancy[layout.exists][parents]
        shared = (
            np.repeat((independent * rule_counts).astype(np.float32), layout.block_widths)
            * priors[left]
            * priors[right]
        )
        np.add.at(shared, columns, (self.counts * (backoff - independent)[rules[columns]]).astype(np.float32))
        sums = np.bincount(parents, specific, len(priors)).astype(float)
        entries = layout.allocate_entries()
        for symbol, column_slice, matrix in layout.iterate_matrices(entries):
            row = shared[column_slice] * np.float32(1 / occupancy[symbol].sum())
            row_sums = sums[layout.first_subsymbols[symbol] :][: len(matrix)]
            row_sums += row.sum()
            np.divide(row, row_sums[:, None].astype(np.float32), out=matrix)
        entries[self.count_indices] += specific / sums[parents]
        return Blocks(layout.sizes, layout.strides, layout.starts, entries)


def to_codes(values: np.ndarray, dtype: type) -> np.ndarray:
    """Positive numbers as small integers, to within 4.5%."""
    limits = np.iinfo(dtype)
    return np.clip(np.rint(8 * np.log2(np.maximum(values, 1e-36))), limits.min, limits.max).astype(dtype)


def from_codes(codes: np.ndarray) -> np.ndarray:
    return np.exp2(codes * np.float32(1 / 8))


def make_distinct(names: Iterable[str]) -> tuple[str, ...]:
    """The names, with a suffix on each duplicate, as when one label is both a tag and a phrase."""
    used_names: dict[str, None] = {}
    for name in names:
        while name in used_names:
            name += "+"
        used_names[name] = None
    return tuple(used_names)
