"""The decorators that compile kernels."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.core.registry import CPUDispatcher

from pcfgspn.errors import logger
from pcfgspn.graph.native import compiler
from pcfgspn.graph.native.cache import KernelFiles, record_source

# Kernels do not allocate, so they need no reference counts, which cost an atomic operation for every array view. These
# fast-math flags preserve infinities.
OPTIONS: Any = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
ROUTINE_OPTIONS: Any = {**OPTIONS, "no_cpython_wrapper": True}
IRREGULAR_OPTIONS: Any = {**OPTIONS}
if compiler.IS_AVAILABLE:
    IRREGULAR_OPTIONS["pipeline_class"] = compiler.IrregularCompiler
    OPTIONS["pipeline_class"] = compiler.KernelCompiler
    ROUTINE_OPTIONS["pipeline_class"] = compiler.CalleeCompiler
STEP_OPTIONS: Any = {**ROUTINE_OPTIONS, "forceinline": True}


def _compile(function: Callable[..., Any], options: Any) -> Any:
    record_source(function)
    return numba.njit(**options)(function)


def _compile_callee(function: Callable[..., Any], options: Any) -> Any:
    compiled = _compile(function, options)
    if type(compiled) is CPUDispatcher:
        compiled.__class__ = compiler.Callee
    return compiled


def _compile_cached(function: Callable[..., Any], options: Any) -> Any:
    compiled = _compile(function, options)
    try:
        from numba.core.serialize import dumps

        compiled.enable_caching()
        if hasattr(compiled._cache, "_cache_file"):
            compiled._cache._cache_file = KernelFiles(compiled._cache.cache_path, function, dumps)
            # Before a load, numba imports all that it needs to compile: a quarter of a second, and 45 MB.
            compiled._cache.load_overload = compiled._cache._load_overload
            return compiled
    except RuntimeError, AttributeError, ImportError, TypeError:
        pass
    # No cache directory is writable, or numba's private hooks have changed. Compile in every process.
    return _compile(function, options)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls: compiled on first use, cached on disk, and run without the GIL."""
    return _compile_cached(function, OPTIONS)


def irregular_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose loops are short and vary in length. Unrolling would make it slower to run and to compile."""
    return _compile_cached(function, IRREGULAR_OPTIONS)


def step(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It is inlined into them."""
    return _compile_callee(function, STEP_OPTIONS)


def routine(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It is too long to inline."""
    return _compile_callee(function, ROUTINE_OPTIONS)


class _CompilationLogger(event.Listener):
    """Logs once why the first run is slow."""

    has_logged = False

    def on_start(self, started: event.Event) -> None:
        if not self.has_logged and started.data["dispatcher"].py_func.__module__.startswith("pcfgspn."):
            self.has_logged = True
            logger.warning("Compiling kernels for this machine. This takes a few seconds, once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
