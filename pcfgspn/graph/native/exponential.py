"""A vectorised exp. In single precision, it is three times as fast as NumPy's without AVX-512."""

from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pcfgspn.graph.native.intrinsics import intrinsic, pointer
from pcfgspn.graph.native.jit import kernel, step

_LOG2_E = np.float32(1 / log(2))
_TAYLOR = tuple(np.float32(log(2) ** k / factorial(k)) for k in reversed(range(8)))  # Of 2 ** x, for |x| <= 1 / 2
_MIN_EXPONENT = np.float32(-127)


def compute_exponentials(logs: np.ndarray, shifts: Any, out: np.ndarray) -> np.ndarray:
    """Writes exp(logs - shifts), which must be at most 1, to the contiguous `out`, and returns `out`.

    `shifts` is a scalar, or has one entry for each row. Results below 2 ** -126 may be flushed to zero.
    """
    if out.dtype != np.float32:
        return np.exp(np.subtract(logs, shifts, out=out, dtype=out.dtype), out=out)
    shifts = np.array(shifts, np.float32).reshape(-1)
    rows = np.ascontiguousarray(logs, np.float32).reshape(len(shifts), -1)
    _exponentiate(rows, shifts, out.reshape(rows.shape))
    return out


@intrinsic
def _exp2(typing: Any, exponent: Any) -> Any:
    """2 ** exponent, for an integral float32 from -126 to 127; -127 gives zero."""
    int32 = ir.IntType(32)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], int32), int32(127))
        return builder.bitcast(builder.shl(biased, int32(23)), ir.FloatType())

    return types.float32(types.float32), build


@step
def _exp(x: Any) -> Any:
    """For x of at most 0. NaN stays NaN."""
    exponent = x * _LOG2_E
    exponent = _MIN_EXPONENT if exponent < _MIN_EXPONENT else exponent
    integer = np.floor(exponent + np.float32(0.5)) if exponent < 0 else np.float32(0)
    fraction = exponent - integer
    c7, c6, c5, c4, c3, c2, c1, c0 = _TAYLOR
    high = ((c7 * fraction + c6) * fraction + c5) * fraction + c4
    return ((((high * fraction + c3) * fraction + c2) * fraction + c1) * fraction + c0) * _exp2(integer)


@kernel
def _exponentiate(logs: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(logs)):
        source = pointer(logs, row)
        target = pointer(out, row)
        shift = shifts[row]
        for i in range(logs.shape[1]):
            target[i] = _exp(source[i] - shift)
