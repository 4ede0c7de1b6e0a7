"""The two passes over ragged nodes with dense blocks.

Loops access whole SIMD vectors, and may overrun into the padding after a row.
"""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.intrinsics import advance, exp2, get_exponent, pointer, to_entry
from pcfgspn.graph.native.jit import kernel, step
from pcfgspn.graph.native.simd import add_product, count_lanes, load, multiply_vectors, splat, store, sum_lanes
from pcfgspn.graph.ragged.arrays import Blocks, Edges, RaggedNodes
from pcfgspn.graph.semirings import EMPTY_NODE_SCALE


class _Children(NamedTuple):
    """An edge's two nodes."""

    left: int
    right: int
    left_size: int
    right_size: int
    factor: Any  # Converts their product to the parent's scale


class _BlockView(NamedTuple):
    """A block, with a row for each entry of the parent and a column for each pair of the children's."""

    entries: Any  # A pointer
    rows: int
    columns: int
    stride: int


@step
def _get_children(edges: Edges, edge: int, weights: Blocks, nodes: RaggedNodes, scale: int) -> _Children:
    left, right = edges.left[edge], edges.right[edge]
    exponent = nodes.scales[left] + nodes.scales[right] - scale
    factor = to_entry(nodes.values, exp2(max(exponent, -1023)))
    return _Children(left, right, weights.sizes[edges.kinds[left]], weights.sizes[edges.kinds[right]], factor)


@step
def _get_matrix(entries: np.ndarray, weights: Blocks, kind: int, block: int, children: _Children) -> _BlockView:
    start = advance(pointer(entries), weights.starts[block])
    return _BlockView(start, weights.sizes[kind], children.left_size * children.right_size, weights.strides[kind])


@step
def _multiply_children(children: _Children, nodes: RaggedNodes, pairs: Any) -> None:
    """pairs[b, c] = left[b] right[c], and then a vector of zeros."""
    left = pointer(nodes.values[children.left])
    right = pointer(nodes.values[children.right])
    # Each row overruns with zeros into the next, which is written afterwards.
    for b in range(children.left_size):
        scaled = splat(left[b] * children.factor)
        for c in range(0, children.right_size, count_lanes(pairs)):
            store(pairs, b * children.right_size + c, multiply_vectors(scaled, load(right, c)))
    store(pairs, children.left_size * children.right_size, splat(to_entry(nodes.values, 0)))


@step
def _apply_block(block: _BlockView, pairs: Any, out: Any) -> None:
    """out += block @ pairs, four rows at a time."""
    entries, rows, columns, stride = block
    zeros = splat(to_entry(out, 0))
    for a in range(0, rows - 3, 4):
        sum0 = sum1 = sum2 = sum3 = zeros
        for j in range(0, columns, count_lanes(pairs)):
            pair = load(pairs, j)
            offset = a * stride + j
            sum0 = add_product(sum0, pair, load(entries, offset))
            sum1 = add_product(sum1, pair, load(entries, offset + stride))
            sum2 = add_product(sum2, pair, load(entries, offset + 2 * stride))
            sum3 = add_product(sum3, pair, load(entries, offset + 3 * stride))
        for i, total in enumerate((sum0, sum1, sum2, sum3)):
            out[a + i] += sum_lanes(total)
    for a in range(rows - rows % 4, rows):
        total = zeros
        for j in range(0, columns, count_lanes(pairs)):
            total = add_product(total, load(pairs, j), load(entries, a * stride + j))
        out[a] += sum_lanes(total)


@step
def _apply_transposed(block: _BlockView, outside: Any, out: Any) -> None:
    """out = outside @ block, three rows at a time."""
    entries, rows, columns, stride = block
    last = rows - 1
    for j in range(0, columns, count_lanes(out)):
        store(out, j, multiply_vectors(splat(outside[last]), load(entries, last * stride + j)))
    for a in range(0, last - 2, 3):
        first, second, third = splat(outside[a]), splat(outside[a + 1]), splat(outside[a + 2])
        for j in range(0, columns, count_lanes(out)):
            total = add_product(load(out, j), first, load(entries, a * stride + j))
            total = add_product(total, second, load(entries, (a + 1) * stride + j))
            store(out, j, add_product(total, third, load(entries, (a + 2) * stride + j)))
    for a in range(last - last % 3, last):
        for j in range(0, columns, count_lanes(out)):
            store(out, j, add_product(load(out, j), splat(outside[a]), load(entries, a * stride + j)))


@step
def _add_outer_product(block: _BlockView, outside: Any, pairs: Any) -> None:
    for a in range(block.rows):
        row = advance(block.entries, a * block.stride)
        for j in range(0, block.columns, count_lanes(row)):
            store(row, j, add_product(load(row, j), splat(outside[a]), load(pairs, j)))


@step
def _rescale(nodes: RaggedNodes, node: int, size: int, scale: int) -> None:
    """Rescales a vector so that its largest entry is between 1 and 2."""
    values = pointer(nodes.values[node])
    largest = 0.0
    for a in range(size):
        largest = max(largest, values[a])
    exponent = get_exponent(largest)
    is_nonzero = exponent > np.finfo(nodes.values.dtype).minexp
    nodes.scales[node] = scale + exponent if is_nonzero else EMPTY_NODE_SCALE
    factor = to_entry(nodes.values, exp2(-exponent) if is_nonzero else 0.0)
    for a in range(size):
        values[a] *= factor


@kernel
def look_up(rows: np.ndarray, weights: np.ndarray, table: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(rows)):
        for a in range(table.shape[1]):
            values[i + 1, a] = weights[i] * table[rows[i], a]


@kernel
def add_rows(rows: np.ndarray, weights: np.ndarray, derivatives: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(rows)):
        for a in range(table.shape[1]):
            table[rows[i], a] += weights[i] * derivatives[i + 1, a]


@kernel
def upward(edges: Edges, start: int, weights: Blocks, nodes: RaggedNodes) -> None:
    pairs = pointer(nodes.scratch[0])
    for node in range(start, len(edges.kinds)):
        kind = edges.kinds[node]
        edge_range = range(edges.first[node], edges.first[node + 1])
        scale = EMPTY_NODE_SCALE
        for edge in edge_range:
            scale = max(scale, nodes.scales[edges.left[edge]] + nodes.scales[edges.right[edge]])
        if scale < EMPTY_NODE_SCALE // 2:
            nodes.scales[node] = EMPTY_NODE_SCALE
            continue
        for edge in edge_range:
            children = _get_children(edges, edge, weights, nodes, scale)
            _multiply_children(children, nodes, pairs)
            block = _get_matrix(weights.entries, weights, kind, edges.blocks[edge], children)
            _apply_block(block, pairs, pointer(nodes.values[node]))
        _rescale(nodes, node, weights.sizes[kind], scale)


@step
def _propagate_to_children(children: _Children, nodes: RaggedNodes, pair_derivatives: Any) -> None:
    left = pointer(nodes.values[children.left])
    right = pointer(nodes.values[children.right])
    left_grad = pointer(nodes.derivatives[children.left])
    right_grad = pointer(nodes.derivatives[children.right])
    factor = splat(children.factor)
    # Lanes past a row's end belong to the next row. They are multiplied by zeros in `right`, and are stored in the
    # padding of `right_grad`, which is only ever multiplied by zeros.
    for c in range(0, children.right_size, count_lanes(right)):
        scaled = multiply_vectors(factor, load(right, c))
        total = splat(to_entry(nodes.values, 0))
        for b in range(children.left_size):
            row = load(pair_derivatives, b * children.right_size + c)
            left_grad[b] += sum_lanes(multiply_vectors(row, scaled))
            total = add_product(total, splat(left[b]), row)
        store(right_grad, c, add_product(load(right_grad, c), factor, total))


@kernel
def downward(edges: Edges, start: int, weights: Blocks, nodes: RaggedNodes, gradient: np.ndarray) -> None:
    """`gradient` has the layout of the weights, or is empty."""
    pairs = pointer(nodes.scratch[0])
    pair_derivatives = pointer(nodes.scratch[1])
    for node in range(len(edges.kinds) - 1, start - 1, -1):
        if nodes.scales[node] == EMPTY_NODE_SCALE:
            continue
        kind = edges.kinds[node]
        outside = pointer(nodes.derivatives[node])
        for edge in range(edges.first[node], edges.first[node + 1]):
            block = edges.blocks[edge]
            children = _get_children(edges, edge, weights, nodes, nodes.scales[node])
            if len(gradient):
                _multiply_children(children, nodes, pairs)
                _add_outer_product(_get_matrix(gradient, weights, kind, block, children), outside, pairs)
            _apply_transposed(_get_matrix(weights.entries, weights, kind, block, children), outside, pair_derivatives)
            _propagate_to_children(children, nodes, pair_derivatives)
