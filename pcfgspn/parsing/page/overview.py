"""The data of one sentence on a page: its result, its chart's likely labels, its surprisal and its steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from operator import attrgetter
from typing import NamedTuple

from pcfgspn.errors import InputError, logger
from pcfgspn.parsing.chart_values import ChartValues
from pcfgspn.parsing.decode.analysis import Analysis
from pcfgspn.parsing.decode.measures import MeasureOptions, compute_measures
from pcfgspn.parsing.input.encoding import Encoded, Lines
from pcfgspn.parsing.page.partial_tree_tracking import Step, compute_steps
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.weights import Weights
from pcfgspn.trees.spans import Span

LABELS_PER_CELL = 6
# Each step is a separate parse, so their number is limited for each sentence and for each page.
STEPS_PER_SENTENCE = 50
STEPS_PER_PAGE = 1500
STEPS_PER_PAGE_IF_LARGE = 100
LARGE_GRAMMAR = 1000  # Binary rules


class CellLabel(NamedTuple):
    label: str
    posterior: float
    log_inside: float
    log_outside: float


class Cell(NamedTuple):
    start: int
    end: int
    entries: list[CellLabel]  # By descending posterior
    omitted_count: int  # The number of labels past `entries`


class Overview(NamedTuple):
    result: Analysis
    surprisal: Sequence[float]  # A value a token, and one for the end; or none
    cells: list[Cell]
    steps: list[Step]  # Aligned with the first values of `surprisal`


class Overviews:
    def __init__(self, scheduler: Scheduler, exact: bool) -> None:
        self._scheduler = scheduler
        self._exact = exact
        is_large = len(scheduler.weights.binary_rules.parents) > LARGE_GRAMMAR
        self._steps_left = STEPS_PER_PAGE_IF_LARGE if is_large else STEPS_PER_PAGE
        self._has_surprisal = True

    def iterate_overviews(self, lines: Lines, results: Sequence[Analysis]) -> Iterator[Overview]:
        """For these lines and their results, which have spans."""
        surprisals = self._compute_surprisals(lines.corpus)
        steps = compute_steps(self._scheduler, lines, list(map(self._allocate_steps, surprisals)), self._exact)
        for index, result in enumerate(results):
            cells = []
            if result.spans:
                line = lines.corpus.take([index])
                cells = list(_iterate_cells(self._scheduler.adapt_to_corpus(line).weights, line, result.spans))
            yield Overview(result, surprisals[index], cells, next(steps))

    def _allocate_steps(self, surprisal: Sequence[float]) -> int:
        """Steps stop at the first impossible token."""
        count = len(list(takewhile(math.isfinite, surprisal[:STEPS_PER_SENTENCE]))) if self._steps_left > 0 else 0
        self._steps_left -= count
        return count

    def _compute_surprisals(self, corpus: Encoded) -> Sequence[Sequence[float]]:
        """The surprisals of the words, ignoring all evidence."""
        if self._has_surprisal:
            try:
                measures = compute_measures(self._scheduler, replace(corpus, evidence=None), MeasureOptions())
                return [values.tolist() for values in measures.by_sentence(measures.surprisal)]
            except InputError as error:  # Such a grammar still has trees and posteriors.
                self._has_surprisal = False
                logger.warning(f"The page has no surprisal, because {error}.")
        return [()] * len(corpus)


def _iterate_cells(weights: Weights, line: Encoded, all_spans: Sequence[Span]) -> Iterator[Cell]:
    # Rounding keeps certain labels in the grammar's order, which is mostly from the top down.
    by_cell: dict[tuple[int, int], list[Span]] = {
        (start, end): sorted(spans, key=lambda span: -round(span.posterior, 9))
        for (start, end), spans in groupby(all_spans, attrgetter("start", "end"))
    }
    values = ChartValues(weights, line)
    shown = [
        (weights.labels.ids[span.label], *bounds)
        for bounds, spans in by_cell.items()
        for span in spans[:LABELS_PER_CELL]
    ]
    insides = iter(values.compute_log_values(shown, outside=False).tolist())
    outsides = iter(values.compute_log_values(shown, outside=True).tolist())
    for (start, end), spans in by_cell.items():
        entries = [
            CellLabel(span.label, span.posterior, next(insides), next(outsides)) for span in spans[:LABELS_PER_CELL]
        ]
        yield Cell(start, end, entries, len(spans) - len(entries))
