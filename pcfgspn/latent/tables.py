"""Grammars as weights for forests. A category is a kind of node, a backbone's symbol a part, and its rule a tile."""

from typing import NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.graph.ragged.sparse_blocks import PartRows, Parts, SparseBlocks, Tiles
from pcfgspn.latent.annotation import Annotation, Backbone
from pcfgspn.latent.coarse_projection import CoarseProjection


class _Cells(NamedTuple):
    rules: np.ndarray  # (cells,): of the backbone
    subsymbols: np.ndarray  # (cells, 3): parent, left and right
    weights: np.ndarray


class _SubsymbolIndex:
    """The offset of each subsymbol in the vector of its category. Subsymbols are numbered symbol by symbol."""

    def __init__(self, backbone: Backbone, projection: CoarseProjection, sizes: np.ndarray) -> None:
        self._backbone = backbone
        self._projection = projection
        self._first_parts = np.append(0, projection.symbol_counts.cumsum())
        self._first_entries = np.append(0, sizes[projection.members].cumsum())
        entry_counts = np.diff(self._first_entries[self._first_parts])
        self._widths = projection.symbol_counts + entry_counts
        self._dtype = np.uint16 if self._widths.max() < 2**16 else np.uint32

        self.first_subsymbols = sizes.cumsum() - sizes
        self._order = concatenate_ranges(self.first_subsymbols[projection.members], sizes[projection.members])
        self.offsets = np.empty(len(self._order), self._dtype)
        self.offsets[self._order] = concatenate_ranges(projection.symbol_counts, entry_counts)

    def build_parts(self, direct_factors: np.ndarray, pooled_factors: np.ndarray, priors: np.ndarray) -> Parts:
        """From arrays by subsymbol."""
        by_entry = (values[self._order].astype(float) for values in (direct_factors, pooled_factors, priors))
        return Parts(self._first_parts, self._first_entries, self._widths, *by_entry)

    def build_tiles(self, cells: _Cells, pooled: np.ndarray, independent: np.ndarray) -> Tiles:
        """`pooled` and `independent` are by the backbone's rules."""
        rule_of = self._projection.rule_of
        rules = _order_scattered(rule_of, self._projection.symbol_indices[self._backbone.rules])
        order = _order_scattered(rules.argsort()[cells.rules], cells.subsymbols)
        return Tiles(
            first=np.append(0, np.bincount(rule_of).cumsum()),
            parts=self._projection.symbol_indices[self._backbone.rules[rules]].astype(self._dtype, order="C"),
            pooled=pooled[rules],
            background=independent[rules],
            first_cells=np.append(0, np.bincount(cells.rules, minlength=len(rules))[rules].cumsum()),
            cells=np.ascontiguousarray(self.offsets[cells.subsymbols][order]),
            weights=cells.weights[order],
        )


def _order_scattered(groups: np.ndarray, triples: np.ndarray) -> np.ndarray:
    """An order by group in which neighbours seldom share an index, which would serialize their additions."""
    diagonals = (triples[:, 0] + 7 * triples[:, 1] + 3 * triples[:, 2]) % 32
    return (groups * 32 + diagonals).argsort(kind="stable")


def build_annotation_blocks(annotation: Annotation, projection: CoarseProjection, min_count: float) -> SparseBlocks:
    """The numbers of `annotation.weights`, and a row for each of the lexicon's.

    A count under `min_count` gets no cell, and is added to its rule's background weight.
    """
    layout = annotation.layout
    backbone = layout.backbone
    index = _SubsymbolIndex(backbone, projection, layout.sizes)
    keep_mask = annotation.counts >= min_count
    counts = annotation.counts[keep_mask]
    all_rules = layout.block_columns.searchsorted(annotation.cells[1], "right") - 1
    parents, columns, rules = (values[keep_mask] for values in (*annotation.cells, all_rules))
    _, left_symbols, right_symbols = backbone.rules[rules].T
    lefts, rights = np.divmod(columns - layout.block_columns[rules], layout.sizes[right_symbols])
    lefts += layout.first_subsymbols[left_symbols]
    rights += layout.first_subsymbols[right_symbols]

    rule_counts = backbone.frequencies
    backoff, independent = backbone.smoothing
    symbols = np.arange(len(layout.sizes)).repeat(layout.sizes)
    occupancy = annotation.occupancy[layout.exists]
    symbol_occupancy = annotation.occupancy.sum(1)
    specific = counts * (1 - backoff)[rules]
    background = independent * rule_counts + (1 - independent) * np.bincount(
        all_rules, annotation.counts * ~keep_mask, len(rule_counts)
    )
    shared = (backoff - independent) * np.bincount(rules, counts, len(rule_counts)) + background
    shared_sums = np.bincount(backbone.rules[:, 0], shared, len(layout.sizes)) / symbol_occupancy
    sums = np.bincount(parents, specific, len(symbols)) / occupancy + shared_sums[symbols]
    is_phrase = sums > 0
    sums[~is_phrase] = 1

    cells = _Cells(rules, np.column_stack([parents, lefts, rights]), specific.astype(np.float32))
    row_sizes = layout.sizes[backbone.row_tags]
    return SparseBlocks(
        index.build_parts(
            direct_factors=np.where(is_phrase, 1 / (occupancy * sums), 1),
            pooled_factors=1 / (symbol_occupancy[symbols] * sums),
            priors=occupancy / symbol_occupancy[symbols],
        ),
        index.build_tiles(cells, pooled=(backoff - independent) / (1 - backoff), independent=background),
        PartRows(
            first=np.append(0, row_sizes.cumsum()),
            offsets=index.offsets[index.first_subsymbols[backbone.row_tags]],
            values=annotation.emissions[layout.exists[backbone.row_tags]],
        ),
    )


def build_backbone_blocks(backbone: Backbone, projection: CoarseProjection) -> SparseBlocks:
    """The backbone's relative frequencies. Its symbols have no subsymbols, so it needs no cells."""
    ones = np.ones(len(projection.categories))
    index = _SubsymbolIndex(backbone, projection, ones.astype(np.int64))
    parents = backbone.rules[:, 0]
    probs = backbone.frequencies / np.bincount(parents, backbone.frequencies)[parents]
    cells = _Cells(np.empty(0, np.int64), np.empty((0, 3), np.int64), np.empty(0, np.float32))
    tag_counts = np.bincount(backbone.row_tags, backbone.row_frequencies)[backbone.row_tags]
    rows = PartRows(
        first=np.arange(len(tag_counts) + 1),
        offsets=index.offsets[backbone.row_tags],
        values=(1 / tag_counts).astype(np.float32),
    )
    return SparseBlocks(
        index.build_parts(ones, ones, ones), index.build_tiles(cells, np.zeros(len(probs)), probs), rows
    )


def build_flat_blocks(
    grammar: Grammar, backbone: Backbone, projection: CoarseProjection, sizes: np.ndarray
) -> SparseBlocks:
    """The rules of a flat grammar whose symbols are subsymbols, `sizes` for each. It has a row for each of those."""
    index = _SubsymbolIndex(backbone, projection, sizes)
    rules = np.flatnonzero(grammar.children[grammar.offsets[:-1]] >= 0)
    start_offsets = grammar.offsets[rules]
    lasts = grammar.offsets[rules + 1] - 1
    lefts = np.where(start_offsets < lasts, grammar.children[start_offsets], len(grammar.symbols))
    subsymbols = np.column_stack([grammar.parents[rules], lefts, grammar.children[lasts]])

    shape = (len(sizes),) * 3
    symbols = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
    keys = np.ravel_multi_index(tuple(symbols[subsymbols].T), shape)
    backbone_rules = np.ravel_multi_index(tuple(backbone.rules.T), shape).searchsorted(keys)
    cells = _Cells(np.minimum(backbone_rules, len(backbone.rules) - 1), subsymbols, grammar.weights[rules])

    ones = np.ones(len(symbols))
    zeros = np.zeros(len(backbone.rules))
    rows = PartRows(np.arange(len(symbols) + 1), index.offsets, ones.astype(np.float32))
    return SparseBlocks(index.build_parts(ones, 0 * ones, ones), index.build_tiles(cells, zeros, zeros), rows)
