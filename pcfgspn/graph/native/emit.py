"""Emits LLVM IR for operations on SIMD vectors. Each function takes an IR builder first."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils


def shuffle(builder: Any, floats: Any, indices: Iterable[int]) -> Any:
    """The floats at `indices`. An index past the end selects zero."""
    mask = list(indices)
    return builder.shuffle_vector(floats, floats.type(None), ir.VectorType(ir.IntType(32), len(mask))(mask))


def load(builder: Any, vector_type: Any, start: Any, index: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(start, [index]), vector_type.as_pointer()), align=1)


def store(builder: Any, vector: Any, start: Any, index: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(start, [index]), vector.type.as_pointer()), align=1)


def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=("contract",))


def multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return add(builder, total, multiply(builder, a, b))


def multiply_complex(builder: Any, a: Any, b: Any) -> Any:
    """For the complex step, in which the product of two imaginary parts is far below rounding error."""
    count = a.type.count
    real_twice = [index - index % 2 for index in range(count)]
    imaginary_only = [index if index % 2 else count for index in range(count)]
    real_times_b = multiply(builder, shuffle(builder, a, real_twice), b)
    return multiply_add(builder, real_times_b, shuffle(builder, a, imaginary_only), shuffle(builder, b, real_twice))


def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def reduce_signed(builder: Any, integers: Any, moduli: Any) -> Any:
    """`integers` minus the nearest multiples of `moduli`: exact for float64 below 2 ** 52 and large moduli."""
    vector = integers.type
    name = f"llvm.rint.v{vector.count}f64"
    rint = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), name)
    quotients = builder.call(rint, [builder.fmul(integers, builder.fdiv(vector(1.0), moduli))])
    return builder.fsub(integers, multiply(builder, quotients, moduli), flags=("contract",))


def reduce_modulo(builder: Any, integers: Any, moduli: Any) -> Any:
    """The non-negative residues of `integers`."""
    signed = reduce_signed(builder, integers, moduli)
    return builder.select(builder.fcmp_ordered("<", signed, signed.type(0.0)), builder.fadd(signed, moduli), signed)


def loop(builder: Any, stop: Any, step: int, values: list[Any], body: Callable[[Any, list[Any]], list[Any]]) -> Any:
    """Emits `for t in range(0, max(stop, 1), step): values = body(t, values)`, which is never unrolled."""
    before = builder.block
    header = builder.append_basic_block()
    builder.branch(header)
    builder.position_at_end(header)
    initial_values = [stop.type(0), *values]
    t, *carried = phis = [builder.phi(value.type) for value in initial_values]
    values = body(t, carried)
    next_t = builder.add(t, t.type(step))
    for phi, first, later in zip(phis, initial_values, [next_t, *values], strict=True):
        phi.add_incoming(first, before)
        phi.add_incoming(later, builder.block)
    after = builder.append_basic_block()
    back_edge = builder.cbranch(builder.icmp_signed("<", next_t, stop), header, after)
    module = builder.module
    hints = module.add_metadata([f"loop {len(module.metadata)}", module.add_metadata(["llvm.loop.unroll.disable"])])
    hints.operands = (hints, *hints.operands[1:])  # LLVM requires loop metadata to be self-referential.
    back_edge.set_metadata("llvm.loop", hints)
    builder.position_at_end(after)
    return values
