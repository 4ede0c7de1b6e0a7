"""A plot of means by position, with standard errors, and an example sentence for each line."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure, SubFigure
lazy from matplotlib.font_manager import FontProperties
lazy from matplotlib.lines import Line2D
lazy from matplotlib.textpath import text_to_path
lazy from matplotlib.ticker import MaxNLocator

from pcfgspn.errors import InputError, logger

MAX_EXAMPLE_LINES, MAX_EXAMPLE_POSITIONS = 8, 30  # A panel with more has no examples.
MAX_WORD_LENGTH, MAX_NAME_LENGTH = 16, 40
FONT_SIZE, MIN_FONT_SIZE, WORD_GAP = 9, 6, 3  # In points, like the next line
MARGINS, AXES_HEIGHT, MIN_AXES_HEIGHT, LABELS_HEIGHT = 70, 160, 45, 50
LINE_HEIGHT = 1.25  # In font sizes
POINTS_PER_INCH = 72  # Typographic points

# Okabe and Ito's colour-blind-safe palette. The markers distinguish the lines in greyscale.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9")
MARKERS = "os^Dv"
# Dollar signs are literal. Journals require embedded TrueType fonts.
STYLE: Any = {"text.parse_math": False, "font.size": FONT_SIZE, "pdf.fonttype": 42}


class PlotLine(NamedTuple):
    values: list[dict[int, list[float]]]  # For each measure, by position
    example: dict[int, str]  # The words of one sentence, by position


Panels = dict[str, dict[str, PlotLine]]
"""By title, and then by the line's name."""


class _ExampleFont(NamedTuple):
    """The font size and orientation of the example sentences."""

    size: float
    is_rotated: bool = False


class PositionPlot:
    """Each panel has a row for each of `y_labels`. Without a `size`, in inches, the figure grows to fit its words."""

    def __init__(self, panels: Panels, x_label: str, y_labels: Sequence[str], size: tuple[float, float] | None) -> None:
        self._panels = panels
        self._x_label = x_label
        self._y_labels = y_labels
        self._size = size
        lines = [line for lines in panels.values() for line in lines.values()]
        names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
        self._styles = {name: _get_line_style(rank) for rank, name in enumerate(names)}
        positions = {position for line in lines for position in chain(line.example, *line.values)} or {1}
        self._limits = (min(positions) - 0.5, max(positions) + 0.5)
        self._position_count = max(positions) - min(positions) + 1
        self._max_line_count = max(map(len, panels.values()))
        is_small = self._max_line_count <= MAX_EXAMPLE_LINES and self._position_count <= MAX_EXAMPLE_POSITIONS
        self._examples = [line.example for line in lines if line.example and is_small]

    @contextmanager
    def open_figure(self) -> Iterator[Figure]:
        """Save the figure inside the block, which suppresses the warnings about missing glyphs."""
        with rc_context(STYLE), warnings.catch_warnings(action="ignore"):
            yield self._build_figure()

    def _build_figure(self) -> Figure:
        panel_count, measure_count = len(self._panels), len(self._y_labels)
        slot = self._compute_slot_width()
        if self._size:
            width, height = (POINTS_PER_INCH * inches for inches in self._size)
            # The number of columns that gives each panel an aspect ratio of about 2
            column_count = min(max(round(math.sqrt(panel_count * measure_count * width / height / 2)), 1), panel_count)
        else:
            column_count = 1 if self._examples else min(panel_count, 3)
            width = max(6.5 * POINTS_PER_INCH, column_count * (MARGINS + max(slot * self._position_count, 180)))
        row_count = math.ceil(panel_count / column_count)
        figure = Figure(figsize=(width / POINTS_PER_INCH, 1), layout="constrained")
        legend_height = self._add_legend(figure)

        example_font = self._choose_example_font((width / column_count - MARGINS) / self._position_count, slot)
        strip = self._compute_strip_height(example_font)
        labels = LABELS_HEIGHT + 2 * FONT_SIZE * (panel_count > 1)
        if not self._size:
            height = legend_height + row_count * (measure_count * AXES_HEIGHT + strip + labels)
        available_height = (height - legend_height) / row_count - labels
        if available_height - strip < measure_count * MIN_AXES_HEIGHT:
            example_font, strip = None, 0
        if available_height < measure_count * MIN_AXES_HEIGHT or width / column_count < 2 * MARGINS:
            raise InputError(
                f"`plot_size` {self._size} is too small for {panel_count} panels of {measure_count} columns"
            )
        if self._examples and not example_font:
            logger.warning("The plot omits its example sentences, which do not fit its size.")
        figure.set_figheight(height / POINTS_PER_INCH)

        parts = figure.subfigures(row_count, column_count, squeeze=False).ravel()
        heights = [(available_height - strip) / measure_count] * measure_count + [strip] * bool(example_font)
        columns = [
            self._draw_panel(part, title, heights, example_font)
            for part, title in zip(parts, self._panels, strict=False)
        ]
        for measure in range(measure_count):
            lows, highs = zip(*(axes[measure].get_ylim() for axes in columns), strict=True)
            for axes in columns:
                axes[measure].set_ylim(min(lows), max(highs))
        return figure

    def _add_legend(self, figure: Figure) -> float:
        """In as few rows as the width allows. Returns its height."""
        handles = [Line2D([], [], **style) for style in self._styles.values()]
        names = [_truncate_text(name, MAX_NAME_LENGTH) or "(blank)" for name in self._styles]
        entry_width = max(map(_measure_text_width, names), default=0) + 5 * FONT_SIZE
        column_count = max(int(figure.get_figwidth() * POINTS_PER_INCH / entry_width), 1)
        row_count = math.ceil(len(names) / column_count)
        if names:
            figure.legend(
                handles, names, loc="outside upper center", frameon=False, ncols=math.ceil(len(names) / row_count)
            )
        return (1.6 * row_count + 1) * FONT_SIZE

    def _compute_slot_width(self) -> float:
        """The minimum width of a position at which an example's words neither overlap nor overflow."""
        slot = 0.0
        for example in self._examples:
            widths = [_measure_text_width(_truncate_text(text, MAX_WORD_LENGTH)) for _, text in sorted(example.items())]
            slot = max(slot, *((a + b) / 2 + WORD_GAP for a, b in pairwise([widths[0], *widths, widths[-1]])))
        return slot

    def _choose_example_font(self, slot: float, required_slot: float) -> _ExampleFont | None:
        if not self._examples:
            return None
        size = min(FONT_SIZE, FONT_SIZE * slot / required_slot)
        if size >= MIN_FONT_SIZE:
            return _ExampleFont(size)
        size = min(FONT_SIZE - 1, slot / LINE_HEIGHT)
        return _ExampleFont(size, is_rotated=True) if size >= MIN_FONT_SIZE else None

    def _compute_strip_height(self, example_font: _ExampleFont | None) -> float:
        if not example_font:
            return 0
        longest = max(
            _measure_text_width(_truncate_text(text, MAX_WORD_LENGTH))
            for example in self._examples
            for text in example.values()
        )
        if example_font.is_rotated:
            return (longest * example_font.size / FONT_SIZE + 2 * WORD_GAP) * self._max_line_count
        return 1.6 * example_font.size * self._max_line_count

    def _draw_panel(
        self, part: SubFigure, title: str, heights: list[float], example_font: _ExampleFont | None
    ) -> list[Axes]:
        lines = self._panels[title]
        all_axes = list(part.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights).ravel())
        for measure, (axes, label) in enumerate(zip(all_axes, self._y_labels, strict=False)):
            for rank, (name, line) in enumerate(lines.items()):
                _draw_line(axes, line.values[measure], self._styles[name], rank)
            wrap_width = max(int(heights[measure] / (0.6 * FONT_SIZE)), 8)
            axes.set_ylabel(textwrap.fill(label, wrap_width, max_lines=2, placeholder="…"))
            axes.set_ylim(bottom=min(0, axes.dataLim.ymin * 1.1))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.2)
            axes.locator_params("y", nbins=min(int(heights[measure] / 20), 5))
        part.align_ylabels(all_axes)
        width = part.bbox.width / part.dpi * POINTS_PER_INCH - MARGINS
        if len(self._panels) > 1:
            all_axes[0].set_title(
                _truncate_text(title, int(width / FONT_SIZE)) or "(blank)", size=FONT_SIZE + 1, loc="left"
            )
        lowest = all_axes[len(self._y_labels) - 1]
        lowest.set_xlim(self._limits)
        lowest.tick_params(labelbottom=True)
        lowest.xaxis.set_major_locator(MaxNLocator(max(int(width / 24), 2), integer=True, min_n_ticks=1))
        lowest.set_xlabel(textwrap.fill(self._x_label, int(width / (0.55 * FONT_SIZE)), max_lines=2, placeholder="…"))
        if example_font:
            self._draw_examples(all_axes[-1], lines, example_font)
        return all_axes

    def _draw_examples(self, axes: Axes, lines: dict[str, PlotLine], example_font: _ExampleFont) -> None:
        axes.set_axis_off()
        axes.set_ylim(self._max_line_count - 0.5, -0.5)
        font: Any = {"size": example_font.size, "ha": "center", "in_layout": False}
        font |= {"rotation": 90, "va": "center"} if example_font.is_rotated else {"va": "center_baseline"}
        for rank, (name, line) in enumerate(lines.items()):
            style = self._styles[name]
            axes.plot(-0.02, rank, transform=axes.get_yaxis_transform(), clip_on=False, **style)
            for position, text in line.example.items():
                axes.text(position, rank, _truncate_text(text, MAX_WORD_LENGTH), color=style["color"], **font)


def _get_line_style(rank: int) -> dict[str, Any]:
    colour, marker = COLOURS[rank % len(COLOURS)], MARKERS[rank % len(MARKERS)]
    return {"color": colour, "marker": marker, "ms": 4, "ls": "-" if rank < len(COLOURS) else "--", "lw": 1.2}


def _truncate_text(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 1] + "…"


def _measure_text_width(text: str) -> float:
    """In points, at `FONT_SIZE`."""
    return 1.04 * text_to_path.get_text_width_height_descent(text, FontProperties(size=FONT_SIZE), ismath=False)[0]


def _draw_line(axes: Axes, values: dict[int, list[float]], style: dict[str, Any], rank: int) -> None:
    """Infinite values are excluded from the means, and marked at the top."""
    positions = sorted(values)
    means = []
    errors = []
    for position in positions:
        finite = [value for value in values[position] if math.isfinite(value)]
        means.append(sum(finite) / len(finite) if finite else math.nan)
        errors.append(np.std(finite, ddof=1) / math.sqrt(len(finite)) if len(finite) > 1 else math.nan)
        if math.inf in values[position]:
            offset = (0, -(rank + 1) * 1.3 * FONT_SIZE)
            coordinate_systems = (("data", "axes fraction"), "offset points")
            axes.annotate("∞", (position, 1), offset, *coordinate_systems, ha="center", color=style["color"])
    axes.errorbar(positions, means, errors, fmt="none", ecolor=style["color"], elinewidth=0.8)
    axes.plot(positions, means, clip_on=False, **style)
