"""The inner loop of a matrix product, where a tile of the result stays in registers (Goto and van de Geijn 2008).

Each tile shape is a separate function, emitted as LLVM IR, since numba cannot keep a list in registers.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from pcfgspn.graph.native import emit
from pcfgspn.graph.native.intrinsics import intrinsic
from pcfgspn.graph.native.registers import REGISTER_BYTES
from pcfgspn.graph.native.simd import VECTOR_BYTES, Vector
from pcfgspn.graph.semirings import Max, Modular

ROWS = 6
VECTORS = max(1, 2 * REGISTER_BYTES // VECTOR_BYTES)
"""A full tile is two registers wide, and at least one vector. Its twelve accumulators saturate two FMA units."""
VECTORS_OF_ONE_ROW = 4

_I64 = ir.IntType(64)
_SHAPES = [*product([1], range(1, VECTORS_OF_ONE_ROW + 1)), *product(range(2, ROWS + 1), range(1, VECTORS + 1))]


def pad_to_vectors(size: int, dtype: Any) -> int:
    """`size`, rounded up to a whole number of SIMD vectors."""
    return size + -size % (VECTOR_BYTES // np.dtype(dtype).itemsize)


class _Operands(NamedTuple):
    """The arguments of `products.multiply`, and the prime of a modular semiring."""

    c: Any
    c_row: Any
    a: Any
    a_row: Any
    a_step: Any
    b: Any
    b_row: Any
    b_ahead: Any  # The offset of the part of b that the next call will read
    rows: Any
    depth: Any
    overwrite: Any
    prime: Any


class _TileEmitter:
    """Emits the IR for one semiring and one vector type."""

    def __init__(self, function: Any, semiring: type, vector: Any) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.operands = _Operands(*function.args)
        self.semiring = semiring
        self.vector = vector
        self.zero = vector([-np.inf if semiring is Max else 0.0] * vector.count)

    def splat(self, entry: Any) -> Any:
        first = self.builder.insert_element(self.zero, entry, cgutils.int32_t(0))
        return emit.shuffle(self.builder, first, [0] * self.vector.count)

    def prefetch(self, start: Any, index: Any) -> None:
        """Prefetches `start[index]`, which may be out of bounds."""
        builder = self.builder
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        to_read, locality, is_data = map(cgutils.int32_t, (0, 2, 1))
        address = builder.bitcast(builder.gep(start, [index]), cgutils.voidptr_t)
        builder.call(function, [address, to_read, locality, is_data])

    def plus(self, a: Any, b: Any) -> Any:
        return emit.maximum(self.builder, a, b) if self.semiring is Max else self.builder.fadd(a, b)

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        builder = self.builder
        if self.semiring is Max:
            return self.plus(total, builder.fadd(a, b))
        if self.semiring is Modular:  # A term may be negative; `store` reduces the sum.
            return self.plus(total, emit.reduce_signed(builder, builder.fmul(a, b), self.splat(self.operands.prime)))
        return emit.multiply_add(builder, total, a, b)

    def store(self, total: Any, c: Any, index: Any) -> None:
        if self.semiring is Modular:
            total = emit.reduce_modulo(self.builder, total, self.splat(self.operands.prime))
        emit.store(self.builder, total, c, index)

    def emit_sums(self, first_row: Any, rows: int, columns: range) -> list[Any]:
        """The accumulators of one tile, by vector and then by row."""
        builder, operands = self.builder, self.operands
        a = builder.gep(operands.a, [builder.mul(first_row, operands.a_row)])
        # The clamp never applies. Without it, LLVM derives each row's address from the previous one, which is slower.
        last = builder.sub(operands.rows, _I64(1))
        numbers = [builder.select(builder.icmp_signed("<", _I64(i), last), _I64(i), last) for i in range(rows)]
        offsets = [builder.mul(number, operands.a_row) for number in numbers]
        # The last tile prefetches for the next call.
        is_last = builder.icmp_signed(">", builder.add(first_row, _I64(rows)), last)
        next_b = builder.gep(operands.b, [builder.select(is_last, operands.b_ahead, _I64(0))])

        def add_terms(t: Any, sums: list[Any]) -> list[Any]:
            indices = [builder.add(builder.mul(t, operands.b_row), _I64(j)) for j in columns]
            b_vectors = [emit.load(builder, self.vector, operands.b, index) for index in indices]
            for index in indices:
                self.prefetch(next_b, index)
            a_column = builder.gep(a, [builder.mul(t, operands.a_step)])
            for i, offset in enumerate(offsets):
                factor = self.splat(builder.load(builder.gep(a_column, [offset])))
                for j, vector in enumerate(b_vectors):
                    sums[j * rows + i] = self.add_product(sums[j * rows + i], factor, vector)
            return sums

        return emit.loop(builder, operands.depth, 1, [self.zero] * (rows * len(columns)), add_terms)

    def emit_tile(self, first_row: Any, rows: int, columns: range) -> list[Any]:
        builder, operands = self.builder, self.operands
        c = builder.gep(operands.c, [builder.mul(first_row, operands.c_row)])
        indices = [builder.add(builder.mul(_I64(i), operands.c_row), _I64(j)) for j in columns for i in range(rows)]
        for index in indices:
            self.prefetch(c, index)
        results = list(zip(self.emit_sums(first_row, rows, columns), indices, strict=True))
        results = results[-rows:] + results[:-rows]  # Store the last vectors first: they overrun into the next rows.
        with builder.if_else(operands.overwrite) as (if_fresh, otherwise):
            with if_fresh:
                for total, index in results:
                    self.store(total, c, index)
            with otherwise:
                for total, index in results:
                    self.store(self.plus(total, emit.load(builder, self.vector, c, index)), c, index)
        return []

    def emit_column(self, rows: int, vectors: int) -> None:
        columns = range(0, vectors * self.vector.count, self.vector.count)
        emit.loop(self.builder, self.operands.rows, rows, [], lambda row, _: self.emit_tile(row, rows, columns))
        self.builder.ret_void()


def _get_function(module: Any, operands: list[Any], semiring: type, vector: Any, shape: tuple[int, int]) -> Any:
    name = f"tiles.{semiring.__name__}.{vector.element}.{shape[0]}.{shape[1]}"
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [value.type for value in operands]), name)
        function.linkage = "internal"
        function.attributes.add("noinline")  # A separate function has all the registers.
        _TileEmitter(function, semiring, vector).emit_column(*shape)
    return module.globals[name]


@intrinsic
def multiply_tiles(typing: Any, semiring: Any, c: Any, a: Any, b: Any, tile: Any, size: Any, overwrite: Any) -> Any:
    """`products.multiply` for one column of tiles of shape `emit_tile` (rows, vectors). `size` is (m, k).

    `b` has a third member, `b_ahead`. The tile's row count must divide m, and m and k must be positive.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        constants, *matrices, (rows, vectors), sizes = (cgutils.unpack_tuple(builder, arg) for arg in args[:-1])
        operands = [*(*matrix for matrix in matrices), *sizes, args[-1], constants[0]]
        vector = context.get_value_type(Vector(c[0].dtype))
        done = builder.append_basic_block()
        choice = builder.switch(builder.add(builder.mul(vectors, _I64(ROWS)), rows), done)
        for shape in _SHAPES:
            case = builder.append_basic_block()
            choice.add_case(_I64(shape[1] * ROWS + shape[0]), case)
            builder.position_at_end(case)
            builder.call(_get_function(builder.module, operands, semiring.instance_class, vector, shape), operands)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(semiring, c, a, b, tile, size, types.boolean), build
