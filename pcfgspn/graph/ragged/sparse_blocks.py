"""Weight blocks that are a sparse tensor plus a smooth background, as smoothed counts are.

A node's vector is partitioned into *parts*, and a block into *tiles*, one for each triple of parts that it joins. With
x = left[b] and y = right[c], a tile from the parts B and C to A adds to each entry a of A

    direct_factors[a] * (the sum of weight * x * y over its cells (a, b, c))
    + pooled_factors[a] * (pooled * (the same sum over all its cells) + background * mean(B) * mean(C)),

where a part's mean weights its entries by their `priors`. A tile's cost is thus linear in its cells, and zero if one of
its parts is zero.
"""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle

PARENT, LEFT, RIGHT = range(3)


@bundle
class Parts(NamedTuple):
    """Kind k has the parts from `first[k]` to `first[k + 1]`, and part p the entries from `first_entries[p]`.

    A node's vector has a mean for each of its parts, and then their entries.
    """

    first: np.ndarray  # (kinds + 1,)
    first_entries: np.ndarray  # (parts + 1,)
    widths: np.ndarray  # (kinds,): of a node's vector
    direct_factors: np.ndarray  # (entries,)
    pooled_factors: np.ndarray
    priors: np.ndarray  # Positive


@bundle
class Tiles(NamedTuple):
    """Block k has the tiles from `first[k]` to `first[k + 1]`, and tile t the cells from `first_cells[t]`."""

    first: np.ndarray  # (blocks + 1,)
    parts: np.ndarray  # (tiles, 3) unsigned: the indices of the PARENT, LEFT and RIGHT part within their kinds
    pooled: np.ndarray  # (tiles,)
    background: np.ndarray  # (tiles,)
    first_cells: np.ndarray  # (tiles + 1,)
    cells: np.ndarray  # (cells, 3) unsigned: indices into the three nodes' vectors
    weights: np.ndarray  # (cells,)


@bundle
class PartRows(NamedTuple):
    """The vectors of leaves. Row r fills one part with the `values` from `first[r]` to `first[r + 1]`."""

    first: np.ndarray  # (rows + 1,)
    offsets: np.ndarray  # (rows,): where the part's entries start in a node's vector
    values: np.ndarray


@bundle
class SparseBlocks(NamedTuple):
    parts: Parts
    tiles: Tiles
    rows: PartRows


@bundle
class LeafSums(NamedTuple):
    """Leaf i is the weighted sum of the rows `rows[first[i]:first[i + 1]]`."""

    first: np.ndarray  # (leaves + 1,)
    rows: np.ndarray  # (terms,)
    log_weights: np.ndarray  # (terms,), finite
