"""The binary format: a zip file of NumPy arrays, with no pickle."""

import gzip
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, list_bundled_files, replace_atomically
from pcfgspn.grammar.duplicates import find_duplicate_rules
from pcfgspn.grammar.formats.annotations import STORABLE_KINDS, StoredAnnotations, validate_extras
from pcfgspn.grammar.formats.builder import find_start
from pcfgspn.grammar.formats.weights import normalize_weights
from pcfgspn.grammar.rules import MAX_RULE_LENGTH, RuleArrays

_EXTRA = "extras/"
_BASE = "base"  # A file with this array has only extras, which it adds to the bundled grammar of that name.
# What the zip and array readers raise for a file that is truncated or corrupt.
_CORRUPTION_ERRORS = (
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
    OSError,
)


def write(grammar: RuleArrays, path: PathLike) -> None:
    arrays: dict[str, np.ndarray] = {
        "header": np.frombuffer(StoredAnnotations.from_grammar(grammar, {}).to_json().encode(), np.uint8),
        "start": np.array([grammar.start], np.int32),
        "parents": np.asarray(grammar.parents, np.int32),
        "lengths": np.diff(grammar.offsets).astype(np.int32),
        "children": np.asarray(grammar.children, np.int32),
        "weights": np.asarray(grammar.weights, np.float64),
        **{_EXTRA + name: values for name, values in validate_extras(grammar).items()},
    }
    if grammar.pseudocounts is not None:
        arrays["pseudocounts"] = np.asarray(grammar.pseudocounts, np.float64)
    _write_arrays(arrays, path)


def _write_arrays(arrays: Mapping[str, np.ndarray], path: PathLike) -> None:
    # np.savez_compressed has no choice of level, and its default is several times slower on ids.
    with (
        replace_atomically(path, binary=True) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


def is_archive(path: PathLike) -> bool:
    """Whether a file starts as `write` starts one, whatever its name. A pipe is not read."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as stream:
        head = stream.read(64)
    return head.startswith(b"PK") and b"header.npy" in head


def read(path: PathLike, start: str | None, policy: str) -> RuleArrays:
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    with opener(path, "rb") as stream:
        try:
            arrays = _read_arrays(stream)
            if base := list_bundled_files("grammars").get(str(arrays.get(_BASE))):
                groups = {_get_group(name) for name in arrays}
                arrays |= {name: array for name, array in _read_arrays(base).items() if _get_group(name) not in groups}
            grammar = _build_grammar(arrays)
        except _CORRUPTION_ERRORS as error:
            cause = f"not a valid grammar in pcfgspn's npz format ({error}); if it is text, call it .pcfg"
            raise InputError(cause, path) from None
    if start is not None:
        grammar = replace(grammar, start=find_start(grammar, start, path))
    return (
        grammar.with_weights(normalize_weights(grammar.parents, grammar.weights)) if policy == "normalize" else grammar
    )


def _read_arrays(file: Any) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
        }


def write_addition(base: str, extras: Mapping[str, np.ndarray], path: PathLike) -> None:
    """A file that reads as the bundled grammar `base` with these extras too."""
    _write_arrays({_BASE: np.array(base), **{_EXTRA + name: values for name, values in extras.items()}}, path)


def _get_group(name: str) -> tuple[str, ...]:
    """An addition replaces a whole group of the base's arrays, such as `extras/scorer/`, so two scorers never mix."""
    return tuple(name.split("/")[:2])


def _build_grammar(arrays: dict[str, np.ndarray]) -> RuleArrays:
    """Raises `ValueError` for what `write` cannot have written. `RuleArrays` checks the indices and the weights."""

    def get_vector(name: str, dtype: type) -> np.ndarray:
        if name not in arrays:
            raise ValueError(f"it has no array {name!r}")
        values = arrays[name]
        if values.ndim != 1 or values.dtype.newbyteorder("=") != dtype:
            raise ValueError(f"the array {name!r} has the wrong shape or type")
        return values.astype(dtype, copy=False)

    header = StoredAnnotations.from_json(get_vector("header", np.uint8).tobytes())
    lengths = get_vector("lengths", np.int32)
    if not len(lengths):
        raise ValueError("it has no rules")
    if lengths.max() > MAX_RULE_LENGTH:
        raise ValueError(f"a rule has {lengths.max():,} children, and the limit is {MAX_RULE_LENGTH:,}")
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    extras = {name.removeprefix(_EXTRA): values for name, values in arrays.items() if name.startswith(_EXTRA)}
    if any(values.dtype.kind not in STORABLE_KINDS for values in extras.values()):
        raise ValueError("its extras are not numbers or text")
    grammar = RuleArrays(
        symbols=header.symbols,
        words=header.words,
        start=get_vector("start", np.int32).item(),
        parents=get_vector("parents", np.int32),
        offsets=offsets,
        children=get_vector("children", np.int32),
        weights=get_vector("weights", np.float64),
        pseudocounts=get_vector("pseudocounts", np.float64) if "pseudocounts" in arrays else None,
        labels=header.labels,
        induced=header.induced,
        extras=extras,
    )
    if find_duplicate_rules(grammar.parents, grammar.offsets, grammar.children):
        raise ValueError("it holds a rule twice")
    return grammar
