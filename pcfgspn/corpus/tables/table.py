"""A table as rows of text under a header, independent of its file format."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from pcfgspn.errors import InputError, format_names, logger, prefix_location
from pcfgspn.files import PathLike

TEXT_COLUMNS = ("sentence", "sentences", "text", "word")  # The defaults of `column`, by priority
MAX_HEADER_ROW = 50

_FINAL_PUNCTUATION = re.compile(r"""[.?!…。？！]\s?['"’”»)\]」]*$""")
_DATA_CELL = re.compile(r"^\d+$|\w \w{4,}\.( |$)")


class TypedCell(str):
    """The text of a value from JSON or a workbook. JSON output writes the original `value`."""

    __slots__ = ("value",)
    value: Any

    def __new__(cls, text: str, value: Any = None) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


class Row(NamedTuple):
    line: int  # Where the row starts in its file
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))


class StimulusTable(NamedTuple):
    """Every row is as wide as the header and not blank. Cells have no surrounding whitespace."""

    path: PathLike
    header: list[str]
    rows: list[Row]

    def get_column_index(self, name: str) -> int:
        indices = find_columns(self.header, name)
        if len(indices) != 1:
            cause = f"{len(indices)} columns are" if indices else "no column is"
            raise InputError(f"{cause} called {name!r}; the columns are {format_names(self.header, 30)}", self.path)
        return indices[0]

    def get_values(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]


def has_final_punctuation(text: str) -> bool:
    return bool(_FINAL_PUNCTUATION.search(text[-8:]))


def _normalize_name(name: str) -> str:
    letters = (c for c in unicodedata.normalize("NFC", name[:200]) if unicodedata.category(c) != "Cf")
    return " ".join("".join(letters).casefold().split())


def find_columns(header: Sequence[str], name: str) -> list[int]:
    """The indices of exact matches of `name` or, if there are none, of case-insensitive matches."""
    exact = [index for index, cell in enumerate(header) if cell == name]
    normalized = _normalize_name(name)
    return exact or [index for index, cell in enumerate(header) if _normalize_name(cell) == normalized]


def find_text_columns(header: Sequence[str], names: Sequence[str]) -> list[int]:
    return [*find_columns(header, name) for name in names]


def pad_cells(cells: list[str], width: int, blank: str = "") -> list[str]:
    return cells + [blank] * (width - len(cells))


def find_header(rows: Sequence[Row], names: Sequence[str]) -> Row | None:
    """The first row that has one of `names`. A row of one cell may be a title, so it has the lowest priority.

    A later row with a number or a sentence is data that contains a default name, such as the word "text".
    """
    headers = [row for row in rows if find_text_columns(row.cells, names)]
    if names == TEXT_COLUMNS:
        headers = [row for row in headers if row is rows[0] or not any(map(_DATA_CELL.search, row.cells))]
    return min(headers, key=lambda row: row.filled_count == 1, default=None)


def report_title_rows(row_count: int, header: Row, path: PathLike) -> None:
    if row_count:
        logger.warning(prefix_location(f"rows skipped above this header: {row_count}", path, header.line))


def create_missing_column_error(name: str, samples: Iterable[Sequence[Row]], path: PathLike) -> InputError:
    """`samples` has the first rows under each delimiter, or of each sheet."""
    rows = [*sample[:5] for sample in samples]
    max_width = max((row.filled_count for row in rows), default=0)
    if not max_width:
        return InputError("the table is empty", path)
    # A header can have fewer names than its rows have cells, but a title has fewer still.
    header = next(row for row in rows if 2 * row.filled_count > max_width)
    names = format_names([cell[:40] for cell in header.cells if cell], 30)
    remedy = f"give `column` one of {names}, or add a header row; `input_format='text'` reads each line as a sentence"
    return InputError(f"the table has no header with the column {name!r}; {remedy}", path)


def build_table(path: PathLike, header: list[str], rows: Sequence[Row], blank: str = "") -> StimulusTable:
    """Removes blank rows and columns, and repetitions of the header. An unnamed column becomes `column_N`."""
    rows = [row for row in rows if any(row.cells) and (row.cells != header or len(header) == 1)]
    width = max(len(header), max((len(row.cells) for row in rows), default=0))
    header = pad_cells(header, width)
    for row in rows:
        row.cells.extend([blank] * (width - len(row.cells)))
    used = [index for index in range(width) if header[index] or any(row.cells[index] for row in rows)]
    if len(used) < width:
        rows = [Row(row.line, [row.cells[index] for index in used]) for row in rows]
    return StimulusTable(path, [header[index] or f"column_{number}" for number, index in enumerate(used, 1)], rows)
