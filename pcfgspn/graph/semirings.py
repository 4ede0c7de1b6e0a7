"""The semirings. Each is a distinct type, so numba specialises one kernel source for each.

Python code calls a semiring's methods on arrays. Kernels call the module's functions, such as `plus(semiring, a, b)`,
on single entries. Each semiring declares whether its entries are `scaled` by a power of two for each node, whether they
are `in_logs`, and whether its sum is `idempotent`.

Real and Log also take complex entries. Weights w ** (1 + ih) with a tiny h then carry the
derivative along the exponent in their imaginary parts (the complex step of Squire and Trapp
1998). That is the expectation semiring of log w, which gives entropies.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from pcfgspn.graph.native import simd
from pcfgspn.graph.native.intrinsics import to_entry
from pcfgspn.graph.native.jit import STEP_OPTIONS

COMPLEX_STEP = 2.0**-60
TINY = 2.0**-1022
"""The smallest normal float64."""
LN2 = float(np.log(2))
EMPTY_NODE_SCALE = -(1 << 40)
"""The scale of a node whose vector is zero. A sum of two scales that includes it is still below half of it."""


def log(values: Any) -> Any:
    """The natural log, with no warning for log(0)."""
    with np.errstate(divide="ignore"):
        return np.log(values)


class Real(NamedTuple):
    """Sums and products of floats. Layers keep them in range with a power of two for each node."""

    zero: float = 0.0
    one: float = 1.0
    scaled: bool = True
    in_logs: bool = False
    idempotent: bool = False

    def lift(self, weights: Any) -> Any:
        """Real weights as entries of this semiring."""
        return weights

    def from_logs(self, logs: Any) -> Any:
        """Log weights as entries of this semiring."""
        with np.errstate(over="ignore"):
            return np.exp(logs)

    def plus(self, a: Any, b: Any) -> Any:
        return a + b

    def times(self, a: Any, b: Any) -> Any:
        return a * b

    def star(self, a: Any) -> Any:
        """1 + a + a a + ..."""
        return 1 / (1 - a) if a.real < 1 else np.inf

    def sum_into(self, size: int, indices: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Segment sum: out[i] is the sum of the `terms` whose entry of `indices` is i. (size,)"""
        sums = np.zeros(size, terms.dtype)
        np.add.at(sums, indices, terms)
        return sums


class Log(NamedTuple):
    """Sums and products in log space: slow, but with unlimited range."""

    zero: float = -np.inf
    one: float = 0.0
    scaled: bool = False
    in_logs: bool = True
    idempotent: bool = False

    def lift(self, weights: Any) -> Any:
        return log(weights)

    def from_logs(self, logs: Any) -> Any:
        return logs

    def plus(self, a: Any, b: Any) -> Any:
        first = np.real(a) > np.real(b)
        high = np.where(first, a, b)
        low = np.where(first, b, a)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(high) & np.isfinite(low), high + np.log1p(np.exp(low - high)), high)

    def times(self, a: Any, b: Any) -> Any:
        with np.errstate(invalid="ignore"):  # Zero times infinity is zero.
            return np.where((np.real(a) == -np.inf) | (np.real(b) == -np.inf), -np.inf, a + b)

    def star(self, a: Any) -> Any:
        return -np.log(1 - np.exp(a)) if a.real < 0 else np.inf

    def sum_into(self, size: int, indices: np.ndarray, terms: np.ndarray) -> np.ndarray:
        highest = MAX.sum_into(size, indices, terms.real)
        shift = np.where(np.isfinite(highest), highest, 0)
        with np.errstate(over="ignore"):
            return shift + log(REAL.sum_into(size, indices, np.exp(terms - shift[indices])))


class Max(NamedTuple):
    """The max-product (Viterbi) semiring, in log space."""

    zero: float = -np.inf
    one: float = 0.0
    scaled: bool = False
    in_logs: bool = True
    idempotent: bool = True

    def lift(self, weights: Any) -> Any:
        return log(weights)

    def from_logs(self, logs: Any) -> Any:
        return logs

    def plus(self, a: Any, b: Any) -> Any:
        return np.maximum(a, b)

    def times(self, a: Any, b: Any) -> Any:
        return LOG.times(a, b)

    def star(self, a: Any) -> Any:
        return 0.0 if a <= 0 else np.inf

    def sum_into(self, size: int, indices: np.ndarray, terms: np.ndarray) -> np.ndarray:
        sums = np.full(size, -np.inf, terms.dtype)
        np.maximum.at(sums, indices, terms)
        return sums


class Modular(NamedTuple):
    """Integers modulo a prime below 2 ** 26, stored as floats, so that products are exact."""

    prime: float
    zero: float = 0.0
    one: float = 1.0
    scaled: bool = False
    in_logs: bool = False
    idempotent: bool = False

    def lift(self, weights: Any) -> Any:
        return weights % self.prime

    def from_logs(self, logs: Any) -> Any:
        """For counting, every nonzero weight is 1."""
        return np.where(np.asarray(logs) > -np.inf, self.one, self.zero)

    def plus(self, a: Any, b: Any) -> Any:
        return (a + b) % self.prime

    def times(self, a: Any, b: Any) -> Any:
        return a * b % self.prime

    def star(self, a: Any) -> Any:
        """A count that includes a cycle is infinite and has no residue, so the value is arbitrary."""
        return 1.0

    def sum_into(self, size: int, indices: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return REAL.sum_into(size, indices, terms) % self.prime


Semiring = Real | Log | Max | Modular
REAL = Real()
LOG = Log()
MAX = Max()


def _overload_for_kernels(select: Any) -> Any:
    """A numba overload. `select` receives the argument types and returns the implementation."""

    def function(*arguments: Any) -> Any:
        raise TypeError(f"{select.__name__} runs only inside kernels")

    overload(function, jit_options=STEP_OPTIONS, strict=False)(select)
    return function


def _add_logs(semiring: Any, a: Any, b: Any) -> Any:
    # Zero times infinity arrives as NaN, and must act as zero.
    high, low = (b, a) if b.real > a.real or a != a else (a, b)
    if not low.real - high.real > -40:  # Below rounding error, or both are infinite
        return high
    return high + np.log(1 + np.exp(low - high))


def _add_modular(semiring: Any, a: Any, b: Any) -> Any:
    return a + b - semiring.prime if a + b >= semiring.prime else a + b


def _multiply_modular(semiring: Any, a: Any, b: Any) -> Any:
    return a * b - np.floor(a * b / semiring.prime) * semiring.prime


@_overload_for_kernels
def plus(semiring: Any, a: Any, b: Any) -> Any:
    if isinstance(a, simd.Vector) and semiring.instance_class is Modular:
        return lambda semiring, a, b: simd.mod_vectors(simd.add_vectors(a, b), simd.splat(semiring.prime))
    if isinstance(a, simd.Vector):
        vector_plus = {Real: simd.add_vectors, Max: simd.max_vectors}[semiring.instance_class]
        return lambda semiring, a, b: vector_plus(a, b)
    return {
        Real: lambda semiring, a, b: a + b,
        Log: _add_logs,
        Max: lambda semiring, a, b: a if a > b else b,
        Modular: _add_modular,
    }[semiring.instance_class]


@_overload_for_kernels
def reduce_lanes(semiring: Any, vector: Any) -> Any:
    """The semiring's sum of a vector's lanes."""
    if semiring.instance_class is Modular:
        return lambda semiring, vector: simd.sum_lanes(vector) % semiring.prime
    reduce = {Real: simd.sum_lanes, Max: simd.max_lanes}[semiring.instance_class]
    return lambda semiring, vector: reduce(vector)


@_overload_for_kernels
def times(semiring: Any, a: Any, b: Any) -> Any:
    if isinstance(a, simd.Vector) and semiring.instance_class is Modular:
        return lambda semiring, a, b: simd.mod_vectors(simd.multiply_vectors(a, b), simd.splat(semiring.prime))
    if isinstance(a, simd.Vector):
        vector_times = {Real: simd.multiply_vectors, Max: simd.add_vectors}[semiring.instance_class]
        return lambda semiring, a, b: vector_times(a, b)
    if semiring.instance_class is Modular:
        return _multiply_modular
    return (lambda semiring, a, b: a * b) if semiring.instance_class is Real else (lambda semiring, a, b: a + b)


@_overload_for_kernels
def star(semiring: Any, a: Any) -> Any:
    """The Kleene star, like the semirings' method."""
    return {
        Real: lambda semiring, a: 1 / (1 - a) if a.real < 1 else np.inf,
        Log: lambda semiring, a: -np.log(1 - np.exp(a)) if a.real < 0 else np.inf,
        Max: lambda semiring, a: 0.0 if a <= 0 else np.inf,
        Modular: lambda semiring, a: 1.0,
    }[semiring.instance_class]


@_overload_for_kernels
def zero(semiring: Any, like: Any) -> Any:
    """The semiring's zero, in the dtype of the array or pointer `like`."""
    value = -np.inf if semiring.instance_class in (Log, Max) else 0.0
    return lambda semiring, like: to_entry(like, value)


@_overload_for_kernels
def is_scaled(semiring: Any) -> Any:
    """Whether entries can underflow or overflow. It is a compile-time constant, so the other branch is removed."""
    scaled = semiring.instance_class is Real
    return lambda semiring: scaled


@_overload_for_kernels
def to_real(semiring: Any, a: Any) -> Any:
    """An entry as a real number."""
    return (lambda semiring, a: np.exp(a)) if semiring.instance_class in (Log, Max) else (lambda semiring, a: a)


@_overload_for_kernels
def to_log(semiring: Any, a: Any, scale: Any) -> Any:
    """The natural log of an entry of a node with this scale."""
    if semiring.instance_class is Real:
        return lambda semiring, a, scale: np.log(np.float64(a)) + scale * np.log(2.0)
    return lambda semiring, a, scale: a
