"""Training output: a progress bar on a terminal, the trace file and the failed sentences."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress, TimeElapsedColumn

from pcfgspn.files import PathLike
from pcfgspn.learning.trace import write_trace
from pcfgspn.learning.trainer import TrainingStatus
from pcfgspn.learning.training_corpus import TrainingFailure
from pcfgspn.report.output_formats import get_table_format, is_replaceable
from pcfgspn.report.tables import write_table

# Each write replaces the entire trace, so writes are throttled to this fraction of the run time.
MAX_TRACE_TIME_FRACTION = 0.02


@contextmanager
def watch_training(trace_path: PathLike | None) -> Iterator[Callable[[TrainingStatus], None]]:
    """Yields an `on_progress` callback for `train`. The trace is flushed on exit, even after an exception."""
    latest: TrainingStatus | None = None
    written_row_count = 0
    next_write_time = 0.0
    bar = None
    # Only a regular file can be replaced; a pipe gets the trace once, at the end.
    is_incremental = trace_path is not None and is_replaceable(trace_path)

    def flush_trace() -> None:
        nonlocal written_row_count, next_write_time
        if trace_path is not None and latest and len(latest.trace) > written_row_count:
            start_time = time.monotonic()
            write_trace(latest.trace, trace_path)
            written_row_count = len(latest.trace)
            next_write_time = start_time + (time.monotonic() - start_time) / MAX_TRACE_TIME_FRACTION

    def on_progress(status: TrainingStatus) -> None:
        nonlocal latest
        latest = status
        row = status.trace[-1]
        if bar:
            label = f"restart {row.restart}, iteration {row.iteration}, perplexity {row.perplexity:.2f}"
            bar.update(task, completed=status.fraction, description=label)
        if is_incremental and time.monotonic() >= next_write_time:
            flush_trace()

    with ExitStack() as stack:
        stack.callback(flush_trace)
        if sys.stderr.isatty():
            columns = (*Progress.get_default_columns(), TimeElapsedColumn())
            bar = stack.enter_context(
                Progress(
                    *columns,
                    console=Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                    speed_estimate_period=3600,
                )
            )
            task = bar.add_task("starting", total=1)
        yield on_progress


def write_failures(
    failures: Iterable[TrainingFailure], path: PathLike, translate_message: Callable[[str], str]
) -> None:
    rows = (
        (location, copies, translate_message(reason), " ".join(tokens)) for location, copies, reason, tokens in failures
    )
    write_table(path, get_table_format(path), ["place", "copies", "reason", "sentence"], [rows])
