"""The evidence on one sentence besides its words, in a grammar's ids. Charts and latent forests both read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class LabelAtSpan(NamedTuple):
    """Checkpoints store a digest of this class's `repr`, so its name and fields are part of their format."""

    label: int  # An index into `Labels.names`
    start: int
    end: int

    def shift_by(self, offset: int) -> LabelAtSpan:
        return LabelAtSpan(self.label, self.start + offset, self.end + offset)


class Choice(NamedTuple):
    """The alternative words at one position, without those that the lexicon cannot encode."""

    names: Sequence[str]
    words: Sequence[int]
    log_weights: Sequence[float]
    unseen: Sequence[str] = ()  # The names that are out of vocabulary


@dataclass(frozen=True)
class SentenceEvidence:
    """Positions count from 0, and labels are indices into `Labels.names`."""

    choices: Mapping[int, Choice] = field(default_factory=dict)  # By position: they replace its word
    tags: Mapping[int, Mapping[int, float]] = field(default_factory=dict)  # By position: the tags' log weights
    brackets: Sequence[tuple[int, int]] = ()  # No constituent crosses these
    required: Sequence[LabelAtSpan] = ()
    span_weights: Mapping[LabelAtSpan, float] = field(default_factory=dict)  # Logs; minus infinity forbids
    span_array: np.ndarray | None = None  # (n + 1, n + 1, labels): added to `span_weights`
    open_ended: bool = False  # Any words may follow
    scorer_log_weights: np.ndarray | None = field(default=None, repr=False)  # Only `RescoredDistribution` reads them.
    scorer_exponent: float = field(default=0.0, repr=False)  # They are this multiple of the scorer's log odds.

    @property
    def on_spans(self) -> bool:
        return bool(self.brackets or self.required or self.span_weights) or self.span_array is not None

    def __bool__(self) -> bool:
        return any(isinstance(value, np.ndarray) or value for value in vars(self).values())

    def get_log_weights(self, labels: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The log weight of each of these labelled spans."""
        log_weights = np.zeros(len(labels))
        if self.span_array is not None:
            log_weights += self.span_array[starts, ends, labels]
        if self.span_weights:
            indices = np.flatnonzero(np.isin(labels, [span.label for span in self.span_weights]))
            spans = map(LabelAtSpan._make, np.column_stack([labels, starts, ends])[indices].tolist())
            log_weights[indices] += [self.span_weights.get(span, 0.0) for span in spans]
        return log_weights

    def slice_sentence(self, start: int, end: int, is_last: bool) -> SentenceEvidence:
        """The evidence on one sentence of a line. The last sentence gets the spans required past the line's end."""
        positions = slice(start, end + 1)
        return SentenceEvidence(
            choices={index - start: choice for index, choice in self.choices.items() if start <= index < end},
            tags={index - start: tags for index, tags in self.tags.items() if start <= index < end},
            brackets=[(i - start, j - start) for i, j in self.brackets if start <= i and j <= end],
            required=[
                span.shift_by(-start) for span in self.required if start <= span.start and (span.end <= end or is_last)
            ],
            span_weights={
                span.shift_by(-start): weight
                for span, weight in self.span_weights.items()
                if start <= span.start and span.end <= end
            },
            span_array=None if self.span_array is None else self.span_array[positions, positions],
            open_ended=self.open_ended and is_last,
        )


NO_EVIDENCE = SentenceEvidence()


def find_crossing_spans(starts: np.ndarray, ends: np.ndarray, brackets: Sequence[tuple[int, int]]) -> np.ndarray:
    """For each span, whether it overlaps one of `brackets` while neither contains the other."""
    size = int(max(ends.max(initial=0), max(end for _, end in brackets))) + 1
    bracket_starts, bracket_ends = np.array(brackets, int).T
    max_ends = np.zeros(size, int)  # Of the brackets that start at each position
    min_starts = np.full(size, size)  # Of those that end there
    np.maximum.at(max_ends, bracket_starts, bracket_ends)
    np.minimum.at(min_starts, bracket_ends, bracket_starts)

    # [i, k] covers the positions from i + 1 to k, so [start, end - 1] covers those inside a span.
    is_after = np.arange(size) > np.arange(size)[:, None]
    ends_after = np.maximum.accumulate(np.where(is_after, max_ends, 0), axis=1)[starts, ends - 1] > ends
    starts_before = np.minimum.accumulate(np.where(is_after, min_starts, size), axis=1)[starts, ends - 1] < starts
    return ends_after | starts_before
