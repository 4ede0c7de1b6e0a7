"""What a grammar holds beside its rules, as JSON. Both `npz` and `nltk` files carry it."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.grammar.rules import RuleArrays

VERSION = 1
STORABLE_KINDS = "biufU"  # Of the arrays in `extras`: booleans, numbers and text.


def has_annotations(grammar: RuleArrays) -> bool:
    return grammar.labels is not None or grammar.induced or bool(grammar.extras)


def validate_extras(grammar: RuleArrays) -> dict[str, np.ndarray]:
    extras = {name: np.asarray(values) for name, values in grammar.extras.items()}
    for name, values in extras.items():
        if values.dtype.kind not in STORABLE_KINDS:
            raise InputError(f"extras[{name!r}] holds {values.dtype}; only numbers and text can be saved")
    return extras


def _get_strings(fields: dict[str, Any], key: str) -> tuple[str, ...]:
    if not isinstance(fields[key], list):
        raise ValueError(f"its {key} are not a list")
    "".join(fields[key]).encode()  # Raises unless all are text that can be written out again.
    return tuple(fields[key])


@dataclass(frozen=True)
class StoredAnnotations:
    """`labels` and `extras` are indexed by id, so the order of the symbols and of the words belongs here too."""

    symbols: tuple[str, ...]
    words: tuple[str, ...]
    labels: tuple[str, ...] | None
    induced: bool
    extras: dict[str, np.ndarray]

    @classmethod
    def from_grammar(cls, grammar: RuleArrays, extras: dict[str, np.ndarray]) -> StoredAnnotations:
        return cls(grammar.symbols, grammar.words, grammar.labels, bool(grammar.induced), extras)

    def to_json(self) -> str:
        extras = {
            name: {"dtype": values.dtype.str, "shape": values.shape, "values": values.ravel().tolist()}
            for name, values in self.extras.items()
        }
        return json.dumps({"version": VERSION, **vars(self), "extras": extras})

    @classmethod
    def from_json(cls, text: str | bytes) -> StoredAnnotations:
        """Raises `ValueError`, with the cause, for anything that `to_json` cannot have written."""
        try:
            fields = json.loads(text)
            if fields["version"] != VERSION:
                raise ValueError(f"it has format version {fields['version']}, and this pcfgspn reads {VERSION}")
            symbols = _get_strings(fields, "symbols")
            words = _get_strings(fields, "words")
            labels = None if fields["labels"] is None else _get_strings(fields, "labels")
            extras = {
                name: np.array(entry["values"], entry["dtype"]).reshape(entry["shape"])
                for name, entry in fields["extras"].items()
            }
            induced = bool(fields["induced"])
        except (TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError(f"a field is missing or of the wrong type: {error}") from None
        if len(set(symbols)) < len(symbols) or len(set(words)) < len(words):
            raise ValueError("it lists a symbol or a word twice")
        if labels is not None and len(labels) != len(symbols):
            raise ValueError("its labels do not match its symbols")
        if any(values.dtype.kind not in STORABLE_KINDS for values in extras.values()):
            raise ValueError("its extras are not numbers or text")
        return cls(symbols, words, labels, induced, extras)

    def apply_to(self, grammar: RuleArrays) -> RuleArrays:
        """The grammar with its stored ids. Symbols and words that an editor has added come last."""
        symbols = {name: i for i, name in enumerate(dict.fromkeys(self.symbols + grammar.symbols))}
        words = {word: ~i for i, word in enumerate(dict.fromkeys(self.words + grammar.words))}
        ids = np.array([*map(symbols.get, grammar.symbols), *map(words.get, reversed(grammar.words))], np.int32)
        return replace(
            grammar,
            symbols=tuple(symbols),
            words=tuple(words),
            start=int(ids[grammar.start]),
            parents=ids[grammar.parents],
            children=ids[grammar.children],
            labels=None if self.labels is None else self.labels + tuple(symbols)[len(self.symbols) :],
            induced=self.induced,
            extras=self.extras,
        )
