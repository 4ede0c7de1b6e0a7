"""The data of a surprisal plot: each column's values by panel, line and position."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pcfgspn.corpus.tables.table import find_columns
from pcfgspn.errors import InputError, format_names, logger
from pcfgspn.files import PathLike
from pcfgspn.report.plots.figures import get_figure_format, save_figure
from pcfgspn.report.plots.positions import Panels, PlotLine, PositionPlot
lazy from pcfgspn.experiments.rows import SentenceRows, SurprisalRows

MAX_LINE_COUNT, MAX_PANEL_COUNT = 20, 12
MAX_UNPOOLED_SENTENCES = 8  # Without conditions, up to this many sentences have separate lines.
POOLED = "all sentences"

_IN_BITS = ("surprisal", "syntactic_surprisal", "lexical_surprisal", "entropy", "entropy_reduction", "next_entropy")
_BOOLEAN_VALUES = {"TRUE": 1.0, "FALSE": 0.0}


class PlotOptions(NamedTuple):
    """All but `size`, which is in inches, name columns."""

    columns: Sequence[str] = ()
    condition: str | None = None
    panel: str | None = None
    align: str | None = None
    size: tuple[float, float] | None = None


class SurprisalPlot:
    """It has a point for each word if the table is `also_by_word`, and else for each of the table's rows."""

    def __init__(self, path: PathLike, table: SurprisalRows, options: PlotOptions) -> None:
        get_figure_format(path)
        self._path = path
        self._table = table
        self._size = options.size
        implied = "condition" if find_columns(table.stimuli.columns, "condition") else None
        self._condition = self._find_stimulus_column(options.condition or implied)
        self._panel = self._find_stimulus_column(options.panel)
        self._align = self._find_stimulus_column(options.align)
        self._columns = [self._find_table_column(name) for name in options.columns or ["surprisal"]]
        self._panels: Panels = defaultdict(dict)
        self._first_sentences: dict[tuple[str, str], int] = {}

    def _find_stimulus_column(self, name: str | None) -> int | None:
        if name is None:
            return None
        columns = self._table.stimuli.columns
        if not (indices := find_columns(columns, name)):
            raise InputError(
                f"the stimuli have no column {name!r}" + f"; they have {format_names(columns)}" * bool(columns)
            )
        return self._table.copied.start + indices[0]

    def _find_table_column(self, name: str) -> int:
        header, predictors = self._table.header, self._table.predictors
        if not (indices := find_columns(header, name)):
            is_optional = name in predictors._replace(structure=True).last_columns
            raise InputError(
                f"the column {name} needs `structure`" if is_optional else f"the table has no column {name!r} to plot"
            )
        name = header[indices[0]]
        if "entropy" in name and name in _IN_BITS and not predictors.entropy:
            raise InputError(f"the column {name} needs `entropy`")
        return indices[0]

    def collect_values(self, blocks: Iterable[list[SentenceRows]]) -> Iterator[list[SentenceRows]]:
        """Yields `blocks` unchanged, and collects the values to plot, excluding sentence ends."""
        for block in blocks:
            for sentence in block:
                for row in (sentence.word_rows or sentence.rows)[:-1]:
                    self._add_row(row)
            yield block

    def _add_row(self, row: tuple[Any, ...]) -> None:
        sentence, position, text = row[:3]
        if self._align is not None:
            origin = self._parse_number(row, self._align)
            if origin is None or not origin.is_integer():
                name = self._table.header[self._align]
                raise InputError(f"`align` needs integers; sentence {sentence} has {name} {row[self._align]!r}")
            position -= int(origin)
        panel = "" if self._panel is None else row[self._panel]
        name = (
            f"sentence {min(sentence, MAX_UNPOOLED_SENTENCES + 1)}" if self._condition is None else row[self._condition]
        )
        if name not in self._panels[panel]:
            self._panels[panel][name] = PlotLine([defaultdict(list) for _ in self._columns], {})
            self._first_sentences[panel, name] = sentence
            if len(self._panels) > MAX_PANEL_COUNT:
                raise InputError(
                    f"a plot has at most {MAX_PANEL_COUNT} panels, and the column of `panel` has more values"
                )

        line = self._panels[panel][name]
        for column, values in zip(self._columns, line.values, strict=True):
            if (value := self._parse_number(row, column)) is not None:
                values[position].append(value)
        if sentence == self._first_sentences[panel, name]:
            line.example[position] = text

    def _parse_number(self, row: tuple[Any, ...], column: int) -> float | None:
        cell = row[column]
        if cell is None or cell in ("", "NA"):
            return None
        try:
            return float(_BOOLEAN_VALUES.get(cell, cell))
        except ValueError:
            name = self._table.header[column]
            raise InputError(f"the plot needs numbers in the column {name}; sentence {row[0]} has {cell!r}") from None

    def _pool_lines(self, lines: Iterable[PlotLine]) -> PlotLine:
        pooled = PlotLine([defaultdict(list) for _ in self._columns], {})
        for line in lines:
            for all_values, values in zip(pooled.values, line.values, strict=True):
                for position, position_values in values.items():
                    all_values[position] += position_values
        return pooled

    def save(self) -> None:
        panels = self._panels or {"": {}}
        line_count = len({name for lines in panels.values() for name in lines})
        if line_count > (MAX_UNPOOLED_SENTENCES if self._condition is None else MAX_LINE_COUNT):
            if self._condition is not None:
                logger.warning(f"The plot pools the conditions, since there are more than {MAX_LINE_COUNT}.")
            panels = {title: {POOLED: self._pool_lines(lines.values())} for title, lines in panels.items()}

        header = self._table.header
        unit = "word" if self._table.also_by_word else self._table.unit
        x_label = f"{unit.capitalize()} position" + ("" if self._align is None else f", from {header[self._align]}")
        y_labels = [_format_axis_label(header[column]) for column in self._columns]
        with PositionPlot(panels, x_label, y_labels, self._size).open_figure() as figure:
            save_figure(figure, self._path)


def _format_axis_label(column: str) -> str:
    return column.replace("_", " ").capitalize() + " (bits)" if column in _IN_BITS else column
