"""The on-disk cache of compiled kernels, validated against a hash of their sources.

It replaces numba's index, which misses changes to a callee in another file, and which can point to the wrong code after
two processes compile concurrently.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np

from pcfgspn.files import replace_atomically

_HAS_COMPILED_CODE = re.compile(rb"^(?:from|import) (?:numba|pcfgspn\.graph\.native\.jit)\b", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _hash_source(path: str | Path) -> bytes:
    """Empty if the file holds no code that numba compiles."""
    source = Path(path).read_bytes()
    return hashlib.sha256(source).digest() if _HAS_COMPILED_CODE.search(source) else b""


# Sources are hashed at import time, since an upgrade may replace them before a kernel compiles. The engine's overloads
# and intrinsics bypass `record_source`, so its files are hashed here.
_digests = {str(path): _hash_source(path) for path in Path(__file__).parents[1].rglob("*.py")}
_recorded_imports: dict[str, object] = {}


def record_source(function: Callable[..., Any]) -> None:
    """Hashes the source of the module being imported, which defines the compiled `function`."""
    path = function.__code__.co_filename
    this_import = function.__globals__.get("__spec__") or function
    if _recorded_imports.get(path) is not this_import:
        _recorded_imports[path] = this_import
        _hash_dependencies.cache_clear()
        with suppress(OSError):  # No source file, as in a REPL. numba does not cache it either.
            _digests[path] = hashlib.sha256(Path(path).read_bytes()).digest()


def _hash_module(module: ModuleType) -> bytes:
    path = getattr(module, "__file__", None) or ""
    if path and path not in _digests and module.__name__.startswith("pcfgspn."):
        _digests[path] = _hash_source(path)
    return _digests.get(path, b"")


def _to_constant(value: Any) -> Any:
    """A value that numba treats as a compile-time constant, in a form with a stable `repr`; otherwise None."""
    if isinstance(value, tuple):
        return tuple(map(_to_constant, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, int | float | str | np.generic):
        return value
    return value._fields if isinstance(value, type) and hasattr(value, "_fields") else None


@cache
def _hash_dependencies(name: str) -> bytes:
    """Hashes a module's source and constants, and those of every module whose compiled code it can reach.

    Constants are hashed by value, so other edits to their file do not invalidate the cache.
    """
    digest = hashlib.sha256()
    modules = [sys.modules[name]]
    for module in modules:
        digest.update(_hash_module(module))
        for key, value in list(vars(module).items()):
            if key.startswith("__"):
                continue
            if (constant := _to_constant(value)) is not None:
                digest.update(repr((key, constant)).encode())
            dependency = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", ""))
            if dependency and dependency not in modules and _hash_module(dependency):
                modules.append(dependency)
    return digest.digest()


def _list_field_names(numba_type: Any) -> Any:
    """The field names of the named tuples in a signature, which its `repr` omits."""
    members = numba_type if isinstance(numba_type, tuple) else getattr(numba_type, "types", ())
    return list(getattr(numba_type, "fields", ())), [_list_field_names(member) for member in members]


class KernelFiles:
    """One kernel's specialisations, one to a file. A file starts with a checksum of the sources and the code."""

    def __init__(self, directory: str, function: Callable[..., Any], dumps: Callable[[Any], bytes]) -> None:
        self._stem = Path(directory, function.__name__)
        self._module = function.__module__
        self._dumps = dumps

    def _get_path(self, key: Any) -> Path:
        signature, processor, *_ = key
        identity = (self._module, signature, _list_field_names(signature), processor, sys.version, numba.__version__)
        return self._stem.with_suffix(f".{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}.nbc")

    def _compute_checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(_hash_dependencies(self._module) + code).digest()

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Any unreadable file is treated as a cache miss.
            content = self._get_path(key).read_bytes()
            code = content[_CHECKSUM_BYTES:]
            if content.startswith(self._compute_checksum(code)):
                return pickle.loads(code)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        # A full disk or an incompatible numba only causes recompilation.
        with suppress(Exception), replace_atomically(self._get_path(key), binary=True) as stream:
            code = self._dumps(compiled)
            stream.write(self._compute_checksum(code) + code)
