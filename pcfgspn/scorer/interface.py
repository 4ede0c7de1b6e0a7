"""The interface between a scorer and the parser."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

type Words = Sequence[str | None]  # None is a gap.


class Scores(NamedTuple):
    spans: np.ndarray  # (n + 1, n + 1, phrases): the log odds of each labelled span; undefined unless start < end
    tags: np.ndarray  # (n, tags): the log probability of each tag, minus that of the most probable tag


class SpanScorer(Protocol):
    phrases: tuple[str, ...]
    tags: tuple[str, ...]
    weight: float  # The exponent of its odds in the product with the grammar

    def compute_scores(self, sentences: Sequence[Words]) -> list[Scores]:
        """For sentences of at least one word."""


class ScorerSource(Protocol):
    def get_scorer(self) -> SpanScorer: ...
