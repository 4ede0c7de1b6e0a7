"""The training trace, the stopping criteria and model selection."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pcfgspn.files import PathLike, open_output
from pcfgspn.learning.settings import MINI_BATCH_METHODS, TrainingSettings


class TraceRow(NamedTuple):
    """Metrics after `iteration` updates. The sums exclude the `failed` sentences."""

    restart: int
    iteration: int
    log_likelihood: float
    objective: float
    perplexity: float
    failed: int
    held_out_log_likelihood: float | None = None
    held_out_perplexity: float | None = None
    held_out_failed: int | None = None

    @property
    def selection_key(self) -> tuple[int, float]:
        """Larger is better. A failed sentence raises the sum of log probabilities, so failures are compared first."""
        if self.held_out_failed is None or self.held_out_log_likelihood is None:
            return -self.failed, self.objective
        return -self.held_out_failed, self.held_out_log_likelihood


class RestartResult(NamedTuple):
    """The trace row of the weights that a restart selected, and why it stopped."""

    selected: TraceRow
    stop_reason: str


def select_best_row(rows: Sequence[TraceRow]) -> TraceRow:
    """A restart's last row or, with held-out text, the row with the best held-out likelihood."""
    if rows[0].held_out_failed is None:
        return rows[-1]
    # Held-out sentences that need a rule with a training count of 0 fail after the first update.
    # Those failures must not select the untrained grammar.
    comparable = rows[1:] if len(rows) > 1 and rows[1].selection_key[0] < rows[0].selection_key[0] else rows
    return max(comparable, key=lambda row: row.selection_key)


def get_stop_reason(rows: Sequence[TraceRow], settings: TrainingSettings, objective_name: str) -> str | None:
    """The stopping criterion that `rows` meet, or None."""
    last_row = rows[-1]
    selected = select_best_row(rows)
    if last_row.iteration - selected.iteration >= settings.patience:
        return f"the held-out likelihood has not risen since iteration {selected.iteration}"
    # A mini-batch method's objective is noisy, so one small change may be a coincidence.
    change_count = 2 if settings.method in MINI_BATCH_METHODS else 1
    changes = [_compute_relative_change(*pair) for pair in pairwise(row.objective for row in rows[-change_count - 1 :])]
    if last_row.iteration >= settings.iterations:
        last_change = f"; the {objective_name} last changed by {changes[-1]:.2g} of itself" if changes else ""
        return f"reached the limit of {settings.iterations} iteration{'s' * (settings.iterations != 1)}{last_change}"
    if len(changes) == change_count and all(change < settings.tolerance for change in changes):
        return f"converged: the {objective_name} changed by under {settings.tolerance:g} of itself"
    return None


def _compute_relative_change(before: float, after: float) -> float:
    if before == after:
        return 0.0
    return abs(after - before) / max(abs(before), abs(after)) if math.isfinite(after - before) else math.inf


def write_trace(rows: Iterable[TraceRow], path: PathLike) -> None:
    with open_output(path) as stream:
        for row in (TraceRow._fields, *rows):
            stream.write("\t".join("" if cell is None else str(cell) for cell in row) + "\n")
