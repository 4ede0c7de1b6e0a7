"""Machine operations that numba lacks: bit scans, powers of two and raw pointers.

The first parameter of each intrinsic is numba's typing context, which callers omit.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # numba's annotations do not drop the typing context.

_I64 = ir.IntType(64)


@intrinsic
def find_lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a non-zero int64."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def exp2(typing: Any, exponent: Any) -> Any:
    """2.0 ** exponent, for an exponent from -1022 to 1023; -1023 gives zero."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.add(args[0], _I64(1023)), _I64(52)), ir.DoubleType())

    return types.float64(types.int64), build


@intrinsic
def get_exponent(typing: Any, value: Any) -> Any:
    """floor(log2(value)) for a positive float; -1023 for zero and subnormals."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.sub(builder.lshr(builder.bitcast(args[0], _I64), _I64(52)), _I64(1023))

    return types.int64(types.float64), build


@intrinsic
def to_entry(typing: Any, array: Any, value: Any) -> Any:
    """`value` cast to the array's dtype, so that float32 arithmetic stays in float32."""
    dtype = array.dtype
    return dtype(array, value), lambda context, builder, _, args: context.cast(builder, args[1], value, dtype)


@intrinsic
def pointer(typing: Any, array: Any, *index: Any) -> Any:
    """A C pointer to the first entry of `array[index]`. Negative indices do not wrap, here or on a pointer."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        parts = context.make_array(array)(context, builder, args[0])
        indices = cgutils.unpack_tuple(builder, args[1], len(index))
        address = builder.bitcast(parts.data, cgutils.voidptr_t)
        for axis, (position, dtype) in enumerate(zip(indices, index, strict=True)):
            stride = builder.extract_value(parts.strides, axis)
            address = builder.gep(address, [builder.mul(context.cast(builder, position, dtype, types.int64), stride)])
        return builder.bitcast(address, parts.data.type)

    index = tuple(map(types.unliteral, index))
    return types.CPointer(array.dtype)(array, types.StarArgTuple.from_types(index)), build


@intrinsic
def advance(typing: Any, start: Any, entries: Any) -> Any:
    """The pointer `start + entries`."""
    return start(start, types.int64), lambda context, builder, _, args: builder.gep(args[0], [args[1]])
