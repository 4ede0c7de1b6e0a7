"""The two passes over ragged nodes with `SparseBlocks`, in float64 with a scale for each node."""

import math
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import advance, pointer
from pcfgspn.graph.native.jit import irregular_kernel, step
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ragged.sparse_blocks import LEFT, PARENT, RIGHT, LeafSums, PartRows, Parts, SparseBlocks


@bundle
class SparseMessages(NamedTuple):
    """Node p's vector starts at `values[starts[p]]`, and is scaled by `exp(log_scales[p])`."""

    weights: SparseBlocks
    starts: np.ndarray  # (nodes + 1,)
    values: np.ndarray
    derivatives: np.ndarray  # The adjoints of `values`
    log_scales: np.ndarray  # (nodes,): minus infinity if the vector is zero
    edge_posteriors: np.ndarray  # (edges,)
    part_posteriors: np.ndarray  # (nodes, max parts)
    nonzero_tiles: np.ndarray  # Scratch

    @classmethod
    def allocate(cls, layer: SparseBilinear, weights: SparseBlocks) -> SparseMessages:
        starts = np.zeros(len(layer.edges.kinds) + 1, np.int64)
        np.cumsum(weights.parts.widths[layer.edges.kinds], out=starts[1:])
        values = np.zeros(starts[-1])
        values[: starts[UNIT + 1]] = 1
        return cls(
            weights=weights,
            starts=starts,
            values=values,
            derivatives=np.zeros(len(values)),
            log_scales=np.zeros(len(layer.edges.kinds)),
            edge_posteriors=np.zeros(len(layer.edges.blocks)),
            part_posteriors=np.zeros(layer.is_allowed.shape, np.float32),
            nonzero_tiles=np.empty(len(weights.tiles.background) + 1, np.int32),
        )

    def get_log_means(self, nodes: Any, part: int) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.values[self.starts[nodes] + part]) + self.log_scales[nodes]

    def seed(self, part: int) -> None:
        """Starts the downward pass from the log of the mean of this part of the last node, unless it is zero."""
        index = self.starts[-2] + part
        if self.values[index]:
            self.derivatives[index] = 1 / self.values[index]


@bundle
class SparseBilinear(NamedTuple):
    """All nodes after `UNIT`, children first. An edge with `UNIT` for both children has a leaf for its block."""

    edges: Edges
    leaves: LeafSums
    node_log_weights: np.ndarray  # (nodes,): finite
    is_allowed: np.ndarray  # (nodes, max parts) bool: other parts are constrained to zero

    def upward(self, messages: SparseMessages) -> None:
        _upward(self, messages)

    def downward(self, messages: SparseMessages) -> None:
        _downward(self, messages)


@step
def _get_vector(array: np.ndarray, messages: SparseMessages, node: int) -> Any:
    return advance(pointer(array), messages.starts[node])


@step
def _get_log_scale(layer: SparseBilinear, messages: SparseMessages, edge: int) -> float:
    """The log scale of the product of an edge's children, or of the largest term of its leaf."""
    edges = layer.edges
    if edges.right[edge] != UNIT:
        return messages.log_scales[edges.left[edge]] + messages.log_scales[edges.right[edge]]
    largest = -np.inf
    for term in range(layer.leaves.first[edges.blocks[edge]], layer.leaves.first[edges.blocks[edge] + 1]):
        largest = max(largest, layer.leaves.log_weights[term])
    return largest


@step
def _add_leaf(leaves: LeafSums, leaf: int, rows: PartRows, log_scale: float, out: Any) -> None:
    for term in range(leaves.first[leaf], leaves.first[leaf + 1]):
        row = leaves.rows[term]
        weight = math.exp(leaves.log_weights[term] - log_scale)
        values = advance(pointer(rows.values), rows.first[row])
        for a in range(rows.first[row + 1] - rows.first[row]):
            out[rows.offsets[row] + a] += weight * values[a]


@step
def _list_nonzero_tiles(layer: SparseBilinear, messages: SparseMessages, node: int, edge: int) -> int:
    """Lists the tiles whose three parts can be nonzero, without branching. Returns their count."""
    tiles = messages.weights.tiles
    parts, nonzero_tiles = pointer(tiles.parts), pointer(messages.nonzero_tiles)
    is_allowed = pointer(layer.is_allowed, node)
    left = _get_vector(messages.values, messages, layer.edges.left[edge])
    right = _get_vector(messages.values, messages, layer.edges.right[edge])
    block = layer.edges.blocks[edge]
    count: Any = 0
    for tile in range(tiles.first[block], tiles.first[block + 1]):
        nonzero_tiles[count] = tile
        means = left[parts[3 * tile + LEFT]] * right[parts[3 * tile + RIGHT]]
        count += np.int64(means > 0) & np.int64(is_allowed[parts[3 * tile + PARENT]])
    return count


@step
def _add_block(layer: SparseBilinear, messages: SparseMessages, node: int, edge: int, factor: float) -> None:
    """Adds the cells' sums to the node's entries, and the pooled sums to the slots of its means."""
    tiles = messages.weights.tiles
    parts, cells, weights = pointer(tiles.parts), pointer(tiles.cells), pointer(tiles.weights)
    first_cells, pooled, background = pointer(tiles.first_cells), pointer(tiles.pooled), pointer(tiles.background)
    out = _get_vector(messages.values, messages, node)
    left = _get_vector(messages.values, messages, layer.edges.left[edge])
    right = _get_vector(messages.values, messages, layer.edges.right[edge])
    if not len(tiles.weights):
        block = layer.edges.blocks[edge]
        for tile in range(tiles.first[block], tiles.first[block + 1]):
            weight = factor * background[tile]
            out[parts[3 * tile + PARENT]] += weight * left[parts[3 * tile + LEFT]] * right[parts[3 * tile + RIGHT]]
        return
    for index in range(_list_nonzero_tiles(layer, messages, node, edge)):
        tile = pointer(messages.nonzero_tiles)[index]
        total = 0.0
        for cell in range(first_cells[tile], first_cells[tile + 1]):
            term = factor * weights[cell] * left[cells[3 * cell + LEFT]] * right[cells[3 * cell + RIGHT]]
            out[cells[3 * cell + PARENT]] += term
            total += term
        means = left[parts[3 * tile + LEFT]] * right[parts[3 * tile + RIGHT]]
        out[parts[3 * tile + PARENT]] += pooled[tile] * total + factor * background[tile] * means


@step
def _finish_node(layer: SparseBilinear, parts: Parts, node: int, out: Any) -> float:
    """Converts a node's sums to its entries and their means. Returns the largest mean."""
    kind = layer.edges.kinds[node]
    first = parts.first[kind]
    count = parts.first[kind + 1] - first
    entries = advance(out, count - parts.first_entries[first])
    direct_factors, pooled_factors = pointer(parts.direct_factors), pointer(parts.pooled_factors)
    largest = 0.0
    for part in range(count):
        mean = 0.0
        if layer.is_allowed[node, part]:
            for a in range(parts.first_entries[first + part], parts.first_entries[first + part + 1]):
                entries[a] = direct_factors[a] * entries[a] + pooled_factors[a] * out[part]
                mean += pointer(parts.priors)[a] * entries[a]
        out[part] = mean
        largest = max(largest, mean)
    return largest


@irregular_kernel
def _upward(layer: SparseBilinear, messages: SparseMessages) -> None:
    edges = layer.edges
    for node in range(UNIT + 1, len(edges.kinds)):
        edge_range = range(edges.first[node], edges.first[node + 1])
        log_scale = -np.inf
        for edge in edge_range:
            log_scale = max(log_scale, _get_log_scale(layer, messages, edge))
        messages.log_scales[node] = -np.inf
        if log_scale == -np.inf:
            continue
        out = _get_vector(messages.values, messages, node)
        for edge in edge_range:
            if edges.right[edge] == UNIT:
                _add_leaf(layer.leaves, edges.blocks[edge], messages.weights.rows, log_scale, out)
            else:
                _add_block(layer, messages, node, edge, math.exp(_get_log_scale(layer, messages, edge) - log_scale))
        largest = _finish_node(layer, messages.weights.parts, node, out)
        factor = 0.0
        if largest > 1e-300:
            factor = 1 / largest
            messages.log_scales[node] = log_scale + math.log(largest) + layer.node_log_weights[node]
        for index in range(messages.starts[node + 1] - messages.starts[node]):
            out[index] *= factor


@step
def _finish_node_adjoint(layer: SparseBilinear, messages: SparseMessages, node: int) -> float:
    """The adjoint of `_finish_node`. Returns the node's posterior."""
    parts = messages.weights.parts
    kind = layer.edges.kinds[node]
    first = parts.first[kind]
    count = parts.first[kind + 1] - first
    outside = _get_vector(messages.derivatives, messages, node)
    inside = _get_vector(messages.values, messages, node)
    shift = count - parts.first_entries[first]
    node_posterior = 0.0
    for part in range(count):
        pooled = 0.0
        posterior = 0.0
        if inside[part]:
            for a in range(parts.first_entries[first + part], parts.first_entries[first + part + 1]):
                derivative = outside[shift + a] + pointer(parts.priors)[a] * outside[part]
                outside[shift + a] = pointer(parts.direct_factors)[a] * derivative
                pooled += pointer(parts.pooled_factors)[a] * derivative
                posterior += inside[shift + a] * derivative
        outside[part] = pooled
        messages.part_posteriors[node, part] = posterior
        node_posterior += posterior
    return node_posterior


@step
def _propagate_leaf(leaves: LeafSums, leaf: int, rows: PartRows, log_scale: float, outside: Any) -> float:
    posterior = 0.0
    for term in range(leaves.first[leaf], leaves.first[leaf + 1]):
        row = leaves.rows[term]
        values = advance(pointer(rows.values), rows.first[row])
        total = 0.0
        for a in range(rows.first[row + 1] - rows.first[row]):
            total += outside[rows.offsets[row] + a] * values[a]
        posterior += total * math.exp(leaves.log_weights[term] - log_scale)
    return posterior


@step
def _propagate_product(children: tuple[Any, Any, Any, Any], indices: Any, derivative: float) -> float:
    """Propagates the adjoint of a product to its two factors, and returns the product's posterior."""
    left, right, left_grad, right_grad = children
    b, c = indices[LEFT], indices[RIGHT]
    left_term = derivative * right[c]
    right_term = derivative * left[b]
    posterior = left_term * left[b]
    left_grad[b] += left_term
    right_grad[c] += right_term
    return posterior


@step
def _propagate_edge(layer: SparseBilinear, messages: SparseMessages, node: int, edge: int, factor: float) -> float:
    """Adds to the adjoints of an edge's children, and returns the edge's posterior."""
    tiles = messages.weights.tiles
    parts, cells, weights = pointer(tiles.parts), pointer(tiles.cells), pointer(tiles.weights)
    first_cells, pooled, background = pointer(tiles.first_cells), pointer(tiles.pooled), pointer(tiles.background)
    outside = _get_vector(messages.derivatives, messages, node)
    children = (
        _get_vector(messages.values, messages, layer.edges.left[edge]),
        _get_vector(messages.values, messages, layer.edges.right[edge]),
        _get_vector(messages.derivatives, messages, layer.edges.left[edge]),
        _get_vector(messages.derivatives, messages, layer.edges.right[edge]),
    )
    posterior = 0.0
    if not len(tiles.weights):
        block = layer.edges.blocks[edge]
        for tile in range(tiles.first[block], tiles.first[block + 1]):
            derivative = factor * background[tile] * outside[parts[3 * tile + PARENT]]
            posterior += _propagate_product(children, advance(parts, 3 * tile), derivative)
        return posterior
    for index in range(_list_nonzero_tiles(layer, messages, node, edge)):
        tile = pointer(messages.nonzero_tiles)[index]
        part_grad = outside[parts[3 * tile + PARENT]]
        posterior += _propagate_product(children, advance(parts, 3 * tile), factor * background[tile] * part_grad)
        pooled_grad = pooled[tile] * part_grad
        for cell in range(first_cells[tile], first_cells[tile + 1]):
            derivative = factor * weights[cell] * (outside[cells[3 * cell + PARENT]] + pooled_grad)
            posterior += _propagate_product(children, advance(cells, 3 * cell), derivative)
    return posterior


@irregular_kernel
def _downward(layer: SparseBilinear, messages: SparseMessages) -> None:
    edges = layer.edges
    for node in range(len(edges.kinds) - 1, UNIT, -1):
        if messages.log_scales[node] == -np.inf or not _finish_node_adjoint(layer, messages, node):
            continue
        log_scale = messages.log_scales[node] - layer.node_log_weights[node]
        for edge in range(edges.first[node], edges.first[node + 1]):
            if edges.right[edge] == UNIT:
                outside = _get_vector(messages.derivatives, messages, node)
                posterior = _propagate_leaf(layer.leaves, edges.blocks[edge], messages.weights.rows, log_scale, outside)
            else:
                factor = math.exp(_get_log_scale(layer, messages, edge) - log_scale)
                posterior = _propagate_edge(layer, messages, node, edge, factor)
            messages.edge_posteriors[edge] = posterior
