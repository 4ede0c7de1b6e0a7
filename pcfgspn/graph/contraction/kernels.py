"""The kernel of the Contraction layer: z += x y over a loop nest, for tables of any shape."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.intrinsics import advance, exp2, get_exponent, pointer
from pcfgspn.graph.native.jit import kernel, step
from pcfgspn.graph.semirings import TINY, is_scaled, plus, times

MAX_AXES = 64
ZERO, WRITTEN, READY = range(3)  # A table's states
Z, X, Y = range(3)  # The columns of a step: the roles of its tables

# A row of `loops` has the strides of Z, X and Y, and then these columns.
LENGTH, VARIABLE, COUNTER = range(3, 6)
ORIGINS = 3 * MAX_AXES  # The last row holds each table's start offset.
BLOCK = 256  # Short inner loops are unrolled into at most this many offsets.
LONG_RUN = 8
PRODUCTS_PER_CALL = 1 << 26
OUT_OF_RANGE = -1

MAX_SAFE_VALUE = 1e290  # Entries between this and its inverse are safe from overflow and underflow.
MAX_BOUND = 1e60  # A table whose bounds exceed this is scanned and rescaled.


@bundle
class LoopNest(NamedTuple):
    """Scratch space for the current step."""

    loops: np.ndarray  # Innermost first
    offsets: np.ndarray  # (BLOCK, 3): by role


def allocate_nest() -> LoopNest:
    return LoopNest(np.empty((ORIGINS + 1, COUNTER + 1), np.int64), np.empty((BLOCK, 3), np.int64))


@bundle
class Store(NamedTuple):
    """The last three fields are for scaled reals, where a table's value is `entries * 2 ** scale`."""

    fixed: np.ndarray  # For each variable, its observed state, or -1
    entries: np.ndarray
    states: np.ndarray
    scales: np.ndarray
    lower_bounds: np.ndarray  # A lower bound on each table's nonzero entries; 0 if unknown
    upper_bounds: np.ndarray


@step
def _shift_scale(layout: Any, store: Any, table: int, exponent: int) -> None:
    """Moves a power of two from a table's scale into its entries."""
    factor = exp2(max(exponent, -1023))
    entries = advance(pointer(store.entries), layout.starts[table])
    for i in range(_count_entries(layout, table)):
        entries[i] *= factor
    store.scales[table] -= exponent
    store.lower_bounds[table] = min(store.lower_bounds[table] * factor, 1.0)
    store.upper_bounds[table] *= factor


@step
def _prepare_table(semiring: Any, layout: Any, store: Any, table: int) -> None:
    """Rescales a table before its first read, if needed. Bounds propagate through steps, so few are scanned."""
    if store.states[table] != WRITTEN:
        return
    store.states[table] = READY
    start = layout.starts[table]
    stop = layout.starts[table + 1]
    if stop - start == 1 and store.entries[start] == semiring.zero:
        store.states[table] = ZERO
    elif is_scaled(semiring) and (store.lower_bounds[table] < 1 / MAX_BOUND or store.upper_bounds[table] > MAX_BOUND):
        low = np.inf
        high = 0.0
        for i in range(start, stop):
            entry = store.entries[i]
            high = max(high, entry)
            low = min(low, entry if entry > 0 else np.inf)
        if high == 0:
            store.states[table] = ZERO
            return
        store.lower_bounds[table] = low if low >= TINY else 0.0
        store.upper_bounds[table] = high
        _shift_scale(layout, store, table, -((get_exponent(low) + get_exponent(high)) // 2))


@step
def _align_scales(layout: Any, store: Any, z: int, x: int, y: int, terms: int) -> float:
    """Converts z and x y to one scale. Returns the factor for x y, or 0 if an entry might underflow or overflow."""
    scale = store.scales[x] + store.scales[y]
    if store.states[z] == ZERO:
        store.scales[z] = scale
        store.lower_bounds[z] = 1.0
        store.upper_bounds[z] = 0.0
    elif scale > store.scales[z]:
        _shift_scale(layout, store, z, store.scales[z] - scale)
    factor = exp2(max(scale - store.scales[z], -1023))
    store.lower_bounds[z] = min(store.lower_bounds[z], store.lower_bounds[x] * store.lower_bounds[y] * factor)
    store.upper_bounds[z] += store.upper_bounds[x] * store.upper_bounds[y] * factor * terms
    safe = store.lower_bounds[z] > 1 / MAX_SAFE_VALUE and store.upper_bounds[z] < MAX_SAFE_VALUE
    return factor if safe and store.upper_bounds[x] * store.upper_bounds[y] < MAX_SAFE_VALUE else 0.0


@step
def _count_entries(layout: Any, table: int) -> int:
    return layout.starts[table + 1] - layout.starts[table]


@step
def _build_nest(layout: Any, fixed: Any, tables: Any, loops: Any) -> int:
    """Fills `loops` with a loop for each free variable, in the largest table's axis order. Returns the depth."""
    largest = Z
    for role in range(3):
        if _count_entries(layout, tables[role]) > _count_entries(layout, tables[largest]):
            largest = role
    depth = 0
    for rotation in range(3):
        role = (largest + rotation) % 3
        stride = 1
        loops[ORIGINS, role] = 0
        for axis in range(layout.axis_starts[tables[role] + 1] - 1, layout.axis_starts[tables[role]] - 1, -1):
            variable = layout.axes[axis]
            if fixed[variable] >= 0:
                loops[ORIGINS, role] += fixed[variable] * stride
            else:
                loop = 0
                while loop < depth and loops[loop, VARIABLE] != variable:
                    loop += 1
                if loop == depth:
                    loops[loop, Z] = loops[loop, X] = loops[loop, Y] = loops[loop, COUNTER] = 0
                    loops[loop, LENGTH] = layout.sizes[variable]
                    loops[loop, VARIABLE] = variable
                    depth += 1
                loops[loop, role] = stride
            stride *= layout.sizes[variable]
    return depth


@step
def _fuse_loops(loops: Any, depth: int) -> int:
    """Fuses adjacent loops that are contiguous in all three tables. Returns the new depth."""
    last = 0
    for loop in range(1, depth):
        fuses = True
        for role in range(3):
            fuses &= loops[loop, role] == loops[last, role] * loops[last, LENGTH]
        if fuses:
            loops[last, LENGTH] *= loops[loop, LENGTH]
        else:
            last += 1
            for column in range(LENGTH + 1):
                loops[last, column] = loops[loop, column]
    return min(last + 1, depth)


@step
def _run_innermost_loop(semiring: Any, z: Any, x: Any, y: Any, loops: Any, factor: float) -> None:
    """Common strides are special-cased, so that they compile to SIMD code."""
    length = loops[0, LENGTH]
    dz, dx, dy = loops[0, Z], loops[0, X], loops[0, Y]
    if dx < dy:
        x, y = y, x
        dx, dy = dy, dx
    if is_scaled(semiring) and dz == 0 and dx == 1 and dy == 1:
        total = semiring.zero
        for i in range(length):
            total = plus(semiring, total, times(semiring, x[i], y[i]))
        z[0] = plus(semiring, z[0], times(semiring, total, factor))
    elif is_scaled(semiring) and dz == 1 and dx == 1 and dy == 1:
        for i in range(length):
            z[i] = plus(semiring, z[i], times(semiring, times(semiring, x[i], y[i]), factor))
    elif dz == 1 and dx == 1 and dy == 0:
        scalar = times(semiring, y[0], factor)
        if scalar != semiring.zero:
            for i in range(length):
                z[i] = plus(semiring, z[i], times(semiring, x[i], scalar))
    else:
        for i in range(length):
            z[i * dz] = plus(semiring, z[i * dz], times(semiring, times(semiring, x[i * dx], y[i * dy]), factor))


@step
def _multiply(semiring: Any, z: Any, x: Any, y: Any, nest: LoopNest, depth: int, factor: float) -> None:
    """Short inner loops are unrolled into a block of offsets; outer loops advance as a mixed-radix counter."""
    loops, offsets = nest
    has_run = depth > 0 and loops[0, LENGTH] >= LONG_RUN
    outer = int(has_run)
    block = 1
    offsets[0, Z] = offsets[0, X] = offsets[0, Y] = 0
    while outer < depth and block * loops[outer, LENGTH] <= BLOCK:
        for i in range(block, block * loops[outer, LENGTH]):
            for role in range(3):
                offsets[i, role] = offsets[i - block, role] + loops[outer, role]
        block *= loops[outer, LENGTH]
        outer += 1
    while True:
        if has_run:
            for i in range(block):
                row = advance(pointer(offsets), 3 * i)
                _run_innermost_loop(semiring, advance(z, row[Z]), advance(x, row[X]), advance(y, row[Y]), loops, factor)
        else:
            for i in range(block):
                row = advance(pointer(offsets), 3 * i)
                z[row[Z]] = plus(semiring, z[row[Z]], times(semiring, times(semiring, x[row[X]], y[row[Y]]), factor))
        for loop in range(outer, depth):
            move = 1 if loops[loop, COUNTER] + 1 < loops[loop, LENGTH] else -loops[loop, COUNTER]
            loops[loop, COUNTER] += move
            z = advance(z, move * loops[loop, Z])
            x = advance(x, move * loops[loop, X])
            y = advance(y, move * loops[loop, Y])
            if move == 1:
                break
        else:
            return


@kernel
def run_steps(semiring: Any, layout: Any, store: Store, steps: np.ndarray, first: int, nest: LoopNest) -> int:
    """Runs a bounded number of steps from `first`. Returns the next index, or OUT_OF_RANGE on over- or underflow."""
    entries = pointer(store.entries)
    loops = nest.loops
    products = 0
    for index in range(first, len(steps)):
        if products > PRODUCTS_PER_CALL:
            return index
        z, x, y = steps[index, Z], steps[index, X], steps[index, Y]
        for role in range(X, Y + 1):
            _prepare_table(semiring, layout, store, steps[index, role])
        if store.states[x] == ZERO or store.states[y] == ZERO:
            continue
        depth = _fuse_loops(loops, _build_nest(layout, store.fixed, (z, x, y), loops))
        terms = 1  # Of each entry of z
        for loop in range(depth):
            terms *= loops[loop, LENGTH] if loops[loop, Z] == 0 else 1
        products += _count_entries(layout, z) * terms
        factor = semiring.one
        if is_scaled(semiring):
            factor = _align_scales(layout, store, z, x, y, terms)
            if factor == 0:
                return OUT_OF_RANGE
        out = advance(entries, layout.starts[z])
        if store.states[z] == ZERO:
            store.states[z] = WRITTEN
            for i in range(_count_entries(layout, z)):
                out[i] = semiring.zero
        left = advance(entries, layout.starts[x] + loops[ORIGINS, X])
        right = advance(entries, layout.starts[y] + loops[ORIGINS, Y])
        _multiply(semiring, advance(out, loops[ORIGINS, Z]), left, right, nest, depth, factor)
    return len(steps)
