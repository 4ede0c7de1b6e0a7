"""The matrix products of the dense and low-rank tables, at sizes that end inside a tile, a vector or a block."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import kernel
from pcfgspn.graph.products import add_row_products, multiply, multiply_in_blocks, transpose
from pcfgspn.graph.semirings import MAX, REAL, Modular
from pcfgspn.graph.tiles import pad_to_vectors

PRIME = (1 << 26) - 5
SIZES = st.integers(1, 70)
few_examples = settings(max_examples=40, deadline=None, derandomize=True)
for_each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@kernel
def run_product(semiring, c, a, b, strides, shape, overwrite, in_blocks):
    c_row, a_row, a_step = strides
    out = (pointer(c), c_row)
    left = (pointer(a), a_row, a_step)
    right = (pointer(b), b.shape[1])
    if in_blocks:
        multiply_in_blocks(semiring, out, left, right, shape, overwrite)
    else:
        multiply(semiring, out, left, right, shape, overwrite)


@kernel
def run_row_products(out, matrix, vector, rows, columns):
    add_row_products(pointer(out), (pointer(matrix), columns), pointer(vector), rows, columns)


def compute_expected_product(semiring, c, a, b):
    """The entries are integers, so the result is exact in any order."""
    if semiring == MAX:
        return np.maximum(c, (a[:, :, None] + b).max(axis=1))
    if semiring == REAL:
        return c + a @ b
    return (c.astype(int) + (a.astype(int)[:, :, None] * b.astype(int) % PRIME).sum(axis=1)) % PRIME


@pytest.mark.parametrize(
    ("semiring", "dtype"), [(REAL, np.float32), (REAL, float), (MAX, float), (Modular(float(PRIME)), float)]
)
@few_examples
@given(shape=st.tuples(SIZES, SIZES, SIZES), overwrite=st.booleans(), is_transposed=st.booleans())
@example(shape=(1, 30, 70), overwrite=False, is_transposed=False)
@example(shape=(151, 300, 20), overwrite=True, is_transposed=True)
def test_products(semiring, dtype, shape, overwrite, is_transposed):
    m, k, n = shape
    rng = np.random.default_rng(shape)
    width = pad_to_vectors(n, dtype)
    entries = (
        [0, 1, PRIME - 1, *rng.integers(PRIME, size=9)] if isinstance(semiring, Modular) else [semiring.zero, *range(9)]
    )
    c, a, b = (rng.choice(entries, size).astype(dtype) for size in [(m + 1, width), (m, k), (k, width)])
    expected = c.copy()
    expected[:m] = compute_expected_product(semiring, np.full((m, 1), semiring.zero) if overwrite else c[:m], a, b)
    stored, strides = (a.T.copy(), (1, m)) if is_transposed else (a, (k, 1))
    run_product(semiring, c, stored, b, (width, *strides), shape, overwrite, True)
    np.testing.assert_array_equal(c, expected)

    if overwrite:  # Unpadded rows
        run_product(semiring, c, stored, b, (n, *strides), shape, True, False)
        np.testing.assert_array_equal(c.ravel()[: m * n].reshape(m, n), expected[:m, :n])


@for_each_dtype
@few_examples
@given(rows=SIZES, columns=SIZES)
def test_a_matrix_times_a_vector(dtype, rows, columns):
    rng = np.random.default_rng([rows, columns])
    out = rng.integers(9, size=pad_to_vectors(rows, dtype)).astype(dtype)
    matrix = rng.integers(9, size=(len(out) + 16, columns)).astype(dtype)
    vector = np.zeros(pad_to_vectors(columns, dtype), dtype)
    vector[:columns] = rng.integers(9, size=columns)
    expected = out[:rows] + matrix[:rows] @ vector[:columns]
    run_row_products(out, matrix, vector, rows, columns)
    np.testing.assert_array_equal(out[:rows], expected)


@for_each_dtype
@few_examples
@given(rows=SIZES, columns=SIZES)
def test_a_transposition_writes_nothing_else(dtype, rows, columns):
    source = np.arange(73 * 71, dtype=dtype).reshape(73, 71)
    out = np.full((72, 75), -1, dtype)
    expected = out.copy()
    expected[:columns, :rows] = source[:rows, :columns].T
    transpose(out, source, rows, columns)
    np.testing.assert_array_equal(out, expected)
