"""Operations on a square tile of SIMD registers: as many registers as each has lanes."""

from typing import Any

from llvmlite import binding, ir
from numba import config, types

from pcfgspn.graph.native import emit
from pcfgspn.graph.native.intrinsics import intrinsic


def _detect_register_bytes() -> int:
    """The SIMD register width of numba's target CPU."""
    features = vars(config).get("CPU_FEATURES")  # Set by NUMBA_CPU_FEATURES
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot detect them on some systems.
            features = ""
    names = features.split(",")
    return 64 if "+avx512f" in names else 32 if "+avx" in names else 16


REGISTER_BYTES = _detect_register_bytes()


def _count_lanes(start: Any) -> int:
    return REGISTER_BYTES * 8 // start.dtype.bitwidth


def _get_register_type(context: Any, start: Any) -> Any:
    return ir.VectorType(context.get_value_type(start.dtype), _count_lanes(start))


def _emit_row_offsets(builder: Any, stride: Any, count: int) -> list[Any]:
    return [builder.mul(stride, stride.type(row)) for row in range(count)]


def _exchange_blocks(builder: Any, upper: Any, lower: Any, distance: int) -> tuple[Any, Any]:
    """Transposes each 2 x 2 matrix of blocks of `distance` lanes."""
    count = upper.type.count
    low_mask = [lane + count - distance if lane & distance else lane for lane in range(count)]
    high_mask = [lane + distance for lane in low_mask]
    mask = ir.VectorType(ir.IntType(32), count)
    return builder.shuffle_vector(upper, lower, mask(low_mask)), builder.shuffle_vector(upper, lower, mask(high_mask))


@intrinsic
def count_register_lanes(typing: Any, start: Any) -> Any:
    """The number of lanes in a register of the pointer's dtype."""
    return types.int64(start), lambda *_: ir.IntType(64)(_count_lanes(start))


@intrinsic
def transpose_square(typing: Any, out: Any, out_row: Any, source: Any, source_row: Any) -> Any:
    """out[j, i] = source[i, j], for i and j below the register's lane count. A matrix is (pointer, row stride)."""
    count = _count_lanes(out)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        register = _get_register_type(context, out)
        rows = [emit.load(builder, register, args[2], row) for row in _emit_row_offsets(builder, args[3], count)]
        distance = count // 2
        while distance:
            for i in range(count):
                if not i & distance:
                    rows[i], rows[i + distance] = _exchange_blocks(builder, rows[i], rows[i + distance], distance)
            distance //= 2
        for vector, row in zip(rows, _emit_row_offsets(builder, args[1], count), strict=True):
            emit.store(builder, vector, args[0], row)

    return types.void(out, types.int64, out, types.int64), build


@intrinsic
def add_dots(typing: Any, out: Any, matrix: Any, stride: Any, vector: Any, count: Any) -> Any:
    """out[i] += the sum over t of matrix[i stride + t] vector[t], for i below the register's lane count.

    t runs up to `count`, rounded up to a whole register.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result, entries, stride, factors, count = args
        register = _get_register_type(context, out)
        zero = count.type(0)
        rows = [builder.gep(entries, [row]) for row in _emit_row_offsets(builder, stride, register.count)]

        def add_terms(t: Any, sums: list[Any]) -> list[Any]:
            factor = emit.load(builder, register, factors, t)
            vectors = (emit.load(builder, register, row, t) for row in rows)
            return [emit.multiply_add(builder, total, factor, v) for total, v in zip(sums, vectors, strict=True)]

        sums = emit.loop(builder, count, register.count, [register(None)] * register.count, add_terms)
        distance = 1
        while len(sums) > 1:  # Each round halves the registers, and the lanes per partial sum.
            halves = zip(sums[::2], sums[1::2], strict=True)
            sums = [builder.fadd(*_exchange_blocks(builder, upper, lower, distance)) for upper, lower in halves]
            distance *= 2
        emit.store(builder, builder.fadd(sums[0], emit.load(builder, register, result, zero)), result, zero)

    return types.void(out, out, types.int64, out, types.int64), build
