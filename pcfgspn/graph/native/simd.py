"""SIMD vectors for kernels. As in `intrinsics.py`, callers omit each intrinsic's first parameter."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from pcfgspn.graph.native import emit
from pcfgspn.graph.native.intrinsics import intrinsic

VECTOR_BYTES = 64


class Vector(types.Type):
    """A SIMD vector of `VECTOR_BYTES`. A complex entry is two adjacent floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        self.floats_per_entry = 2 if isinstance(dtype, types.Complex) else 1
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        float_type = manager.lookup(getattr(vector.dtype, "underlying_float", vector.dtype)).get_value_type()
        super().__init__(manager, vector, ir.VectorType(float_type, vector.lanes * vector.floats_per_entry))


def _insert_entry(builder: Any, vector: Vector, floats: Any, lane: int, entry: Any) -> Any:
    parts = [entry] if vector.floats_per_entry == 1 else cgutils.unpack_tuple(builder, entry, 2)
    for index, part in enumerate(parts, lane * vector.floats_per_entry):
        floats = builder.insert_element(floats, part, cgutils.int32_t(index))
    return floats


@intrinsic
def load(typing: Any, start: Any, index: Any) -> Any:
    """The vector at `start[index:]`, for a pointer `start`."""
    vector = Vector(start.dtype)
    signature = vector(start, types.int64)
    return signature, lambda context, builder, _, args: emit.load(builder, context.get_value_type(vector), *args)


@intrinsic
def store(typing: Any, start: Any, index: Any, vector: Any) -> Any:
    return types.void(start, types.int64, vector), lambda _, builder, __, args: emit.store(builder, args[2], *args[:2])


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    vector = Vector(value)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first_lane = _insert_entry(builder, vector, context.get_value_type(vector)(None), 0, args[0])
        return emit.shuffle(builder, first_lane, [*range(vector.floats_per_entry)] * vector.lanes)

    return vector(value), build


@intrinsic
def count_lanes(typing: Any, start: Any) -> Any:
    """The number of lanes in a vector of the pointer's dtype."""
    return types.int64(start), lambda *_: ir.IntType(64)(Vector(start.dtype).lanes)


def _make_elementwise(operate: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typing: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, _, args: operate(builder, *args)

    return operation


def _make_reduction(operate: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduction(typing: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            total = args[0]
            while (half := total.type.count // 2) >= vector.floats_per_entry:
                low, high = (emit.shuffle(builder, total, range(first, first + half)) for first in (0, half))
                total = operate(builder, low, high)
            parts = [builder.extract_element(total, cgutils.int32_t(index)) for index in range(vector.floats_per_entry)]
            return parts[0] if len(parts) == 1 else cgutils.make_anonymous_struct(builder, parts)

        return vector.dtype(vector), build

    return reduction


@intrinsic
def multiply_vectors(typing: Any, a: Any, b: Any) -> Any:
    operate = emit.multiply if a.floats_per_entry == 1 else emit.multiply_complex
    return a(a, a), lambda context, builder, _, args: operate(builder, *args)


@intrinsic
def add_product(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a b, for vectors."""
    multiply = emit.multiply if a.floats_per_entry == 1 else emit.multiply_complex
    return a(a, a, a), lambda _, builder, __, args: emit.add(builder, args[0], multiply(builder, *args[1:]))


add_vectors = _make_elementwise(emit.add)
max_vectors = _make_elementwise(emit.maximum)
sum_lanes = _make_reduction(emit.add)
max_lanes = _make_reduction(emit.maximum)
mod_vectors = _make_elementwise(emit.reduce_modulo)


@intrinsic
def get_row_pointers(typing: Any, start: Any, offsets: Any) -> Any:
    """For each lane v, a pointer to `start[offsets[v]]`. Unlike an array, the tuple stays in registers."""
    rows = types.UniTuple(start, Vector(start.dtype).lanes)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        offset_values = [builder.load(builder.gep(args[1], [cgutils.intp_t(lane)])) for lane in range(rows.count)]
        return context.make_tuple(builder, rows, [builder.gep(args[0], [offset]) for offset in offset_values])

    return rows(start, offsets), build


@intrinsic
def gather_column(typing: Any, rows: Any, index: Any) -> Any:
    """The vector that has `rows[v][index]` in lane v."""
    vector = Vector(rows.dtype.dtype)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        entries = context.get_value_type(vector)(None)
        for lane, row in enumerate(cgutils.unpack_tuple(builder, args[0])):
            entries = _insert_entry(builder, vector, entries, lane, builder.load(builder.gep(row, [args[1]])))
        return entries

    return vector(rows, types.int64), build


@intrinsic
def mask_nonzero_lanes(typing: Any, vector: Any) -> Any:
    """An int64 with a bit for each lane that is not zero."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        real_parts = emit.shuffle(builder, args[0], range(0, args[0].type.count, vector.floats_per_entry))
        flags = builder.fcmp_unordered("!=", real_parts, real_parts.type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector), build
