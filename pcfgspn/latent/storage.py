"""The `extras` from which a latent grammar's trees are decoded: its backbone and several annotations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.latent.annotation import Annotation, Backbone, Layout, from_codes, to_codes

MAX_CYCLES = 7
MIN_COUNT = 0.005  # Smaller expected counts are not stored.
_FINGERPRINT = "latent/fingerprint"
_ADAPTED = "latent/adapted"


def _compute_fingerprint(grammar: Grammar) -> np.ndarray:
    """The grammar's sizes, and two sums over its weights, which ignore the order of its rules.

    In the second sum each weight has a pseudo-random factor of its rule, so it changes if weights are permuted.
    Sums, unlike a hash of the bytes, survive the rounding of a text file.
    """
    sizes = [grammar.start, len(grammar), len(grammar.symbols), len(grammar.words)]
    terms = np.sqrt(grammar.weights)
    plain_sum = terms.sum()
    # A word's id is negative, and so counts from the end.
    factors = _hash_indices(3 * (len(grammar.symbols) + len(grammar.words))).reshape(3, -1)
    terms *= factors[0, grammar.parents]
    if len(grammar.children):
        terms *= factors[1, grammar.children.take(grammar.offsets[:-1], mode="clip")]
        terms *= factors[2, grammar.children[grammar.offsets[1:] - 1]]
    return np.array([*sizes, plain_sum, terms.sum()])


def _hash_indices(count: int) -> np.ndarray:
    """Pseudo-random numbers from 0.5 to 1.5, which are the same in every version of NumPy."""
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return 0.5 + bits / 2.0**64


def has_subsymbols(grammar: Grammar) -> bool:
    """Whether the grammar came from split-merge, whatever its weights are now."""
    return _FINGERPRINT in grammar.extras


def is_latent(grammar: Grammar) -> bool:
    """Whether the grammar has annotations, and is still the one that they were stored with."""
    stored = grammar.extras.get(_FINGERPRINT)
    # Files of version 0.1.0 lack the last sum.
    if stored is None or stored.shape not in ((5,), (6,)) or stored.dtype.kind != "f":
        return False
    return np.allclose(stored, _compute_fingerprint(grammar)[: len(stored)], rtol=1e-10)


def mark_as_adapted(grammar: Grammar) -> Grammar:
    """For a latent grammar whose weights have moved a little. Its annotations still prune, but weight no trees."""
    return replace(
        grammar, extras={**grammar.extras, _FINGERPRINT: _compute_fingerprint(grammar), _ADAPTED: np.array(True)}
    )


def is_adapted(grammar: Grammar) -> bool:
    return _ADAPTED in grammar.extras


@dataclass(frozen=True)
class Annotations:
    """The `pruner` is small. The `experts` choose trees together; the first is the flat grammar."""

    backbone: Backbone
    pruner: Annotation
    experts: tuple[Annotation, ...]

    def to_extras(self, grammar: Grammar) -> dict[str, np.ndarray]:
        backbone = self.backbone
        # Rows that only served training are omitted.
        rows, row_of = np.unique(backbone.entries[:, 1], return_inverse=True)
        arrays = {
            "symbols": np.array(backbone.symbols),
            "labels": np.array(backbone.labels),
            "start": np.array([backbone.start]),
            "rules": backbone.rules.astype(np.int32),
            "frequencies": backbone.frequencies,
            "word_entries": np.bincount(backbone.entries[:, 0], minlength=len(grammar.words)).astype(np.int32),
            "entry_rows": row_of.astype(np.int32),
            "entry_frequencies": to_codes(backbone.entry_frequencies, np.int16),
            "row_tags": backbone.row_tags[rows].astype(np.int32),
            "sizes": np.array([annotation.layout.sizes for annotation in (self.pruner, *self.experts)]),
        }
        for i, annotation in enumerate((self.pruner, *self.experts)):
            selected = annotation.counts >= MIN_COUNT
            fractions = annotation.row_probs[rows][annotation.layout.exists[arrays["row_tags"]]]
            arrays[f"{i}/gaps"] = np.diff(annotation.count_indices[selected], prepend=0).astype(np.int32)
            arrays[f"{i}/counts"] = to_codes(annotation.counts[selected], np.int16)
            arrays[f"{i}/shares"] = to_codes(fractions, np.int8)
        return {_FINGERPRINT: _compute_fingerprint(grammar), **{f"latent/{key}": a for key, a in arrays.items()}}

    @classmethod
    def from_grammar(cls, grammar: Grammar) -> Annotations:
        """For a grammar that `is_latent`."""
        try:
            return cls._read(grammar, grammar.extras)
        except (KeyError, ValueError, IndexError, TypeError) as error:
            raise InputError(f"the grammar's latent annotations are damaged ({error}); estimate it again") from None

    @classmethod
    def _read(cls, grammar: Grammar, extras: Mapping[str, np.ndarray]) -> Annotations:
        def read_integers(key: str, minimum: int, maximum: float) -> Any:
            """Kernels do not check their indices, so they are checked here."""
            values = extras[f"latent/{key}"].astype(np.int64, casting="safe")
            if not minimum <= values.min() <= values.max() <= maximum:
                raise ValueError(f"{key} is outside the range from {minimum} to {maximum}")
            return values

        symbols = tuple(extras["latent/symbols"].tolist())
        last = len(symbols) - 1
        row_tags = read_integers("row_tags", 0, len(symbols) - 1).ravel()
        words = np.repeat(np.arange(len(grammar.words)), read_integers("word_entries", 0, len(symbols)))
        rules = read_integers("rules", 0, last + 1).reshape(-1, 3)
        sizes = read_integers("sizes", 1, 2**MAX_CYCLES)
        backbone = Backbone(
            symbols=symbols,
            labels=tuple(extras["latent/labels"].reshape(len(symbols)).tolist()),
            words=grammar.words,
            start=read_integers("start", 0, last).item(),
            rules=rules,
            frequencies=extras["latent/frequencies"].astype(float).reshape(len(rules)),
            entries=np.column_stack([words, read_integers("entry_rows", 0, len(row_tags) - 1)]),
            entry_frequencies=from_codes(extras["latent/entry_frequencies"].reshape(len(words))).astype(float),
            row_tags=row_tags,
        )
        keys = np.ravel_multi_index(tuple(rules.T), (last + 1, last + 2, last + 1))
        phrases = backbone.phrase_order
        if (np.diff(keys) <= 0).any() or np.isin(phrases, row_tags).any() or backbone.start not in phrases:
            raise ValueError("its rules are not in order")
        if len(sizes) < 2 or sizes.shape[1:] != (last + 2,) or sizes[1, :-1].sum() != len(grammar.symbols):
            raise ValueError("its subsymbols are not the grammar's")
        annotations = []
        for i in range(len(sizes)):
            layout = Layout(backbone, sizes[i])
            indices = np.cumsum(read_integers(f"{i}/gaps", 0, layout.offsets[-1]))
            if indices[-1] >= layout.offsets[-1]:
                raise ValueError(f"annotation {i} has counts past its last rule")
            counts = from_codes(extras[f"latent/{i}/counts"].reshape(len(indices)))
            fractions = np.zeros((len(row_tags), layout.width), np.float32)
            fractions[layout.exists[row_tags]] = from_codes(extras[f"latent/{i}/shares"])
            annotations.append(Annotation(layout, indices, counts, fractions))
        return cls(backbone, annotations[0], tuple(annotations[1:]))
