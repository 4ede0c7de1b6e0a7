"""Weighted rules in flat arrays: what a `Grammar` holds, and what the file formats read and write."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pcfgspn.errors import InputError

MAX_RULE_LENGTH = 1000


class Word(str):
    """A word on a rule's right side. A plain `str` there is a symbol."""

    __slots__ = ()


class Rule(NamedTuple):
    """`Rule("VP", (Word("saw"), "NP"), 0.7)` is `VP -> 'saw' NP [0.7]`."""

    parent: str
    children: tuple[str, ...]
    weight: float


def validate_weights(name: str, values: ArrayLike) -> np.ndarray:
    """The values as float64, all finite and none negative. The result may alias `values`."""
    try:
        weights = np.asarray(values).astype(np.float64, casting="same_kind", copy=False)
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of real numbers, got {values!r:.60}") from None
    if weights.size and not 0 <= weights.min() <= weights.max() < np.inf:
        cause = f"{name} must be finite and not negative, got values from {weights.min()} to {weights.max()}"
        raise InputError(f"{cause}; give probabilities or counts, not their logs")
    return weights


def _validate_indices(name: str, values: ArrayLike, dtype: type, allowed: range) -> np.ndarray:
    indices = np.asarray(values)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise InputError(f"{name} must be a vector of integers, got the shape {indices.shape} and type {indices.dtype}")
    if indices.size and not allowed.start <= indices.min() <= indices.max() < allowed.stop:
        raise InputError(f"{name} has a value out of range: expected {allowed}, got {indices.min()} to {indices.max()}")
    return np.ascontiguousarray(indices, dtype)


def _make_read_only(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False, repr=False)
class RuleArrays:
    """Rule r is `parents[r] -> children[offsets[r]:offsets[r + 1]]`, with weight `weights[r]`.

    A child that is 0 or more indexes `symbols`; a negative child c is the word `words[~c]`.
    Kernels do not check their indices, so every one is checked here, and the arrays are read-only.
    The caller must ensure that no rule occurs twice.
    """

    symbols: tuple[str, ...]
    words: tuple[str, ...]
    start: int
    parents: np.ndarray  # (R,) int32
    offsets: np.ndarray  # (R + 1,) int64
    children: np.ndarray  # (offsets[-1],) int32
    weights: np.ndarray  # (R,) float64
    pseudocounts: np.ndarray | None = None  # (R,) float64; NaN where the file gave none
    # Each symbol's label in trees and posteriors, if it differs from its name. "" hides the symbol.
    labels: tuple[str, ...] | None = None
    # The symbols mean nothing outside this grammar, so MBR decoding ignores them.
    induced: bool = False
    # Named arrays that are saved with the grammar in `.npz` files: word classes, latent structure.
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        symbol_ids = range(len(self.symbols))
        parents = _validate_indices("parents", self.parents, np.int32, symbol_ids)
        children = _validate_indices("children", self.children, np.int32, range(-len(self.words), len(self.symbols)))
        offsets = _validate_indices("offsets", self.offsets, np.int64, range(len(children) + 1))
        if len(offsets) != len(parents) + 1 or offsets[0] != 0 or offsets[-1] != len(children):
            raise InputError(f"offsets must be {len(parents) + 1} values from 0 to {len(children)}, got {offsets}")
        if (offsets[1:] < offsets[:-1]).any():
            raise InputError(f"offsets must not decrease, but do after index {np.diff(offsets).argmin()}")
        if self.start not in symbol_ids:
            raise InputError(f"start must be the index of a symbol, not {self.start!r}")
        if self.labels is not None and len(self.labels) != len(self.symbols):
            raise InputError(f"labels must have a label for each symbol ({len(self.symbols)}), got {len(self.labels)}")
        if self.pseudocounts is not None:
            self._validate_shape("pseudocounts", self.pseudocounts)
        weights = self._validate_shape("weights", validate_weights("weights", self.weights))
        self.__setstate__({"parents": parents, "offsets": offsets, "children": children, "weights": weights})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Sets validated fields and makes the arrays read-only, which unpickling does not."""
        fields = vars(self)
        fields.update(state)
        for name in ("parents", "offsets", "children", "weights", "pseudocounts"):
            if fields[name] is not None:
                fields[name] = _make_read_only(fields[name])
        fields["extras"] = {name: _make_read_only(values) for name, values in self.extras.items()}

    def _validate_shape(self, name: str, values: np.ndarray) -> np.ndarray:
        if np.shape(values) != (len(self),):
            raise InputError(f"{name} must have the shape ({len(self)},), one for each rule, not {np.shape(values)}")
        return values

    def __repr__(self) -> str:
        sizes = f"{len(self):,} rules, {len(self.symbols):,} symbols, {len(self.words):,} words"
        return f"<{type(self).__name__}: {sizes}, start {self.symbols[self.start]}>"

    def __len__(self) -> int:
        return len(self.parents)

    def get_rule(self, index: int) -> Rule:
        index = range(len(self))[index]
        children = self.children[self.offsets[index] : self.offsets[index + 1]].tolist()
        return Rule(
            self.symbols[self.parents[index]],
            tuple(self.symbols[child] if child >= 0 else Word(self.words[~child]) for child in children),
            float(self.weights[index]),
        )

    def rules(self) -> Iterator[Rule]:
        return map(self.get_rule, range(len(self)))

    def with_weights(self, weights: ArrayLike) -> Self:
        """The same rules with a copy of these weights, (R,), in the order of `rules()`."""
        validated = self._validate_shape("weights", validate_weights("weights", weights))
        other = copy(self)  # Training calls this at every step, so the rules are not validated again.
        vars(other)["weights"] = _make_read_only(validated.copy())
        return other

    def select_rules(self, keep_mask: np.ndarray) -> Self:
        """Only the rules where `keep_mask`, (R,) bool, is set, with the same symbols and words."""
        lengths = np.diff(self.offsets)
        return replace(
            self,
            parents=self.parents[keep_mask],
            offsets=np.append(0, np.cumsum(lengths[keep_mask])),
            children=self.children[np.repeat(keep_mask, lengths)],
            weights=self.weights[keep_mask],
            pseudocounts=None if self.pseudocounts is None else self.pseudocounts[keep_mask],
        )
