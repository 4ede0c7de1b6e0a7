"""Loads the scorer in a grammar's extras when a tree first needs it."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.scorer.interface import ScorerSource, SpanScorer
from pcfgspn.scorer.stored import StoredScorer, get_scorer_extras, has_encoder, report_damage
lazy from pcfgspn.scorer.builtin import BuiltinScorer
lazy from pcfgspn.scorer.neural.encoder.span_scorer import EncoderScorer


def load_scorer(extras: Mapping[str, np.ndarray], encoder: PathLike | None, device: str, threads: int) -> SpanScorer:
    """`encoder` overrides the stored name of the encoder. A built-in scorer runs on the CPU, whatever `device` is."""
    with report_damage():
        stored = StoredScorer.from_extras(extras)
        if stored.encoder is None:
            return BuiltinScorer(stored, threads)
    return EncoderScorer(stored, os.fspath(encoder or stored.encoder.name), device, threads)


class _LazyScorer:
    """A `ScorerSource` that loads its scorer once. A pickled copy loads it again."""

    _lock = threading.Lock()

    def __init__(self, extras: Mapping[str, np.ndarray], encoder: PathLike | None, device: str, threads: int) -> None:
        self._arguments = (extras, encoder, device, threads)
        self._scorer: SpanScorer | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scorer": None}

    def get_scorer(self) -> SpanScorer:
        with self._lock:
            if self._scorer is None:
                self._scorer = load_scorer(*self._arguments)
            return self._scorer


def create_scorer_source(grammar: Grammar, encoder: PathLike | None, device: str, threads: int) -> ScorerSource | None:
    extras = get_scorer_extras(grammar)
    if encoder is not None and not has_encoder(extras):
        raise InputError(f"this grammar has no scorer with an encoder, so it takes no `encoder`, got {encoder}")
    return _LazyScorer(extras, encoder, device, threads) if extras else None
