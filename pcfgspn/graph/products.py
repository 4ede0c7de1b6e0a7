"""Matrix products for kernels, in any semiring with SIMD operations.

BLAS would spend a fifth of its time repacking the same weights. Nothing is repacked here, so long rows should have a
stride from `choose_stride`, which spreads a column over all cache sets.

A matrix is (pointer, row stride). A left factor is (pointer, row stride, column stride), so it may be transposed.
"""

from typing import Any

import numpy as np

from pcfgspn.graph.native.intrinsics import advance, pointer
from pcfgspn.graph.native.jit import kernel, routine, step
from pcfgspn.graph.native.registers import add_dots, count_register_lanes, transpose_square
from pcfgspn.graph.native.simd import VECTOR_BYTES, count_lanes
from pcfgspn.graph.semirings import Semiring
from pcfgspn.graph.tiles import ROWS, VECTORS, VECTORS_OF_ONE_ROW, multiply_tiles

type Shape = tuple[int, int, int]
BLOCK_ROWS = 144  # Rows of the left factor that fit in the L2 cache
DEPTH = 128  # Vectors of the right factor that fit in the L1 cache


def choose_stride(size: int, dtype: Any) -> int:
    """`size`, rounded up to an odd number of SIMD vectors."""
    per_vector = VECTOR_BYTES // np.dtype(dtype).itemsize
    return (-(-size // per_vector) | 1) * per_vector


@routine
def multiply(semiring: Semiring, c: Any, a: Any, b: Any, shape: Shape, overwrite: bool) -> None:
    """c += a b, or c = a b if `overwrite`. `shape` is (m, k, n), for a (m, k) and b (k, n), with k >= 1.

    The rows of b and c are accessed in whole vectors. With `overwrite`, the rows of c need no padding: a store past the
    end of one row is overwritten by the next row.
    """
    c_start, c_row = c
    a_start, a_row, a_step = a
    b_start, b_row = b
    m, k, n = shape
    width = count_lanes(c_start)
    extra_rows = m % ROWS
    full_rows = m - extra_rows
    remaining = vector_count = (n + width - 1) // width
    while remaining:
        vectors = min(remaining, VECTORS_OF_ONE_ROW if m == 1 else VECTORS)
        remaining -= vectors
        out = advance(c_start, remaining * width)
        # Columns run from right to left. After the last, prefetch the rows below b, which the caller likely reads next.
        ahead = -vectors * width if remaining else k * b_row + (vector_count - vectors) * width
        right = (advance(b_start, remaining * width), b_row, ahead)
        if full_rows:
            multiply_tiles(semiring, (out, c_row), a, right, (ROWS, vectors), (full_rows, k), overwrite)
        if extra_rows:
            left = (advance(a_start, full_rows * a_row), a_row, a_step)
            out = advance(out, full_rows * c_row)
            multiply_tiles(semiring, (out, c_row), left, right, (extra_rows, vectors), (extra_rows, k), overwrite)


@step
def _choose_block_size(total: int, max_size: int) -> int:
    """The size of the fewest equal blocks, of at most `max_size`, that cover `total`."""
    parts = total // max_size + 1
    return total // parts + 1


@routine
def multiply_in_blocks(semiring: Semiring, c: Any, a: Any, b: Any, shape: Shape, overwrite: bool) -> None:
    """`multiply` for factors that do not fit in cache. The rows of c must be padded to whole vectors."""
    c_start, c_row = c
    a_start, a_row, a_step = a
    b_start, b_row = b
    m, k, n = shape
    depth = _choose_block_size(k, DEPTH)
    for t in range(0, k, depth):
        for i in range(0, m, BLOCK_ROWS):
            out = (advance(c_start, i * c_row), c_row)
            left = (advance(a_start, i * a_row + t * a_step), a_row, a_step)
            right = (advance(b_start, t * b_row), b_row)
            multiply(semiring, out, left, right, (min(BLOCK_ROWS, m - i), min(depth, k - t), n), overwrite and t == 0)


@step
def add_row_products(out: Any, matrix: Any, vector: Any, rows: int, columns: int) -> None:
    """out += matrix vector, in real numbers. Both sizes are rounded up to whole registers."""
    start, stride = matrix
    for i in range(0, rows, count_register_lanes(out)):
        add_dots(advance(out, i), advance(start, i * stride), stride, vector, columns)


@kernel
def transpose(out: np.ndarray, source: np.ndarray, rows: int, columns: int) -> None:
    """out[j, i] = source[i, j], for i below `rows` and j below `columns`. Both arrays are contiguous."""
    size = count_register_lanes(pointer(out))
    if min(rows, columns) < size:
        for i in range(rows):
            for j in range(columns):
                pointer(out, j)[i] = pointer(source, i)[j]
        return
    band = count_lanes(pointer(out))  # The number of rows that fill a cache line of `out`
    for first in range(0, rows, band):
        for column in range(0, columns, size):
            for row in range(first, min(first + band, rows), size):
                i = min(row, rows - size)  # The last tiles overlap the previous ones.
                j = min(column, columns - size)
                transpose_square(pointer(out, j, i), out.shape[1], pointer(source, i, j), source.shape[1])
