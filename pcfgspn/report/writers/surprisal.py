"""Writing the table of surprisal."""

from collections.abc import Iterable, Iterator
from typing import Any

from pcfgspn.experiments.rows import SentenceRows
from pcfgspn.experiments.sentence_measures import COLUMNS
from pcfgspn.report.failures import FailureReporter

_REASON = COLUMNS.index("reason")


def iterate_table_rows(
    blocks: Iterable[list[SentenceRows]], reporter: FailureReporter
) -> Iterator[list[tuple[Any, ...]]]:
    """Yields each block's rows, and records its failures and unknown words."""
    for block in blocks:
        rows: list[tuple[Any, ...]] = []
        for sentence in block:
            reporter.record_sentence(sentence.failure, sentence.unknown_tokens)
            rows += (_translate_reason(row, reporter) for row in sentence.rows) if sentence.failure else sentence.rows
        yield rows


def _translate_reason(row: tuple[Any, ...], reporter: FailureReporter) -> tuple[Any, ...]:
    return (*row[:_REASON], row[_REASON] and reporter.translate_message(row[_REASON]), *row[_REASON + 1 :])
