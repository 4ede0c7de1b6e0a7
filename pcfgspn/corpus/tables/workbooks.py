"""One sheet of an xlsx workbook."""

import datetime
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse

from openpyxl import load_workbook
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape

from pcfgspn.corpus.tables.table import (
    MAX_HEADER_ROW,
    Row,
    StimulusTable,
    TypedCell,
    build_table,
    create_missing_column_error,
    find_header,
    find_text_columns,
    pad_cells,
    report_title_rows,
)
from pcfgspn.errors import InputError, format_names, logger
from pcfgspn.files import PathLike

_BLANK = TypedCell("")
_MISSING_VALUE_MESSAGE = "has a formula with no stored value; open the workbook in a spreadsheet program and save it"


class _CellError(NamedTuple):
    """A cell with an error value or an unevaluated formula."""

    cell: str  # Such as B2
    cause: str
    is_text_only: bool  # The value is allowed in other columns


@dataclass
class _Sheet:
    is_visible: bool
    rows: list[Row]
    errors: list[_CellError] = field(default_factory=list)
    merged_cells: set[tuple[int, int]] = field(default_factory=set)  # Line and index of each continuation


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n").strip()
    if value is None:
        return _BLANK
    if isinstance(value, int | float):
        return TypedCell(str(value).upper() if isinstance(value, bool) else str(value), value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return str(value)


def _fill_merged_cells(sheet: _Sheet, cells: str) -> None:
    """A merged cell's text is stored only in its top row, but applies to all its rows."""
    rows = sheet.rows
    column, top, _, bottom = range_boundaries(cells)
    first, last = (bisect_right(rows, line, key=attrgetter("line")) for line in (top - 1, bottom))
    if first < last and rows[first].line == top and len(rows[first].cells) >= column:
        for row in rows[first + 1 : last]:
            row.cells[:] = pad_cells(row.cells, column, _BLANK)
            row.cells[column - 1] = rows[first].cells[column - 1]
            sheet.merged_cells.add((row.line, column - 1))


def _find_cell_error(cell: Any) -> _CellError | None:
    """`cell` is an XML element, with its formula in `f` and its stored value in `v`."""
    name = cell.get("r", "A1")
    if cell.get("t") == "e":
        return _CellError(name, f"contains the error {cell.findtext('{*}v')}; type its text again", is_text_only=True)
    if len(cell) and cell[0].tag.endswith("}f"):
        value = cell.findtext("{*}v")
        if value is None or (not value and cell.get("t") != "str"):
            return _CellError(name, _MISSING_VALUE_MESSAGE, is_text_only=False)
        if value == "0":  # Some libraries store 0 for a formula that they do not evaluate.
            return _CellError(name, _MISSING_VALUE_MESSAGE, is_text_only=True)
    return None


def _read_sheet(worksheet: Any) -> _Sheet:
    worksheet.reset_dimensions()  # Many programs record them wrongly.
    values = enumerate(worksheet.iter_rows(values_only=True), 1)
    rows = (Row(line, list(map(_format_cell, cells))) for line, cells in values)
    sheet = _Sheet(worksheet.sheet_state == "visible", [row for row in rows if any(row.cells)])
    with worksheet._get_source() as source:  # A streamed sheet exposes no merged cells or formulas.
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                _fill_merged_cells(sheet, element.attrib["ref"])
            elif element.tag.endswith("}row"):
                sheet.errors += filter(None, map(_find_cell_error, element))
                element.clear()
    return sheet


def _read_sheets(path: PathLike) -> dict[str, _Sheet]:
    with Path(path).open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            worksheets = load_workbook(stream, read_only=True, data_only=True).worksheets
            return {worksheet.title: _read_sheet(worksheet) for worksheet in worksheets}
        except MemoryError:
            raise
        except Exception as error:  # openpyxl propagates whatever its zip and XML readers raise.
            raise InputError(f"not a readable xlsx workbook ({error}); save it again", path) from None


def _select_sheet(sheets: dict[str, _Sheet], path: PathLike, names: Sequence[str]) -> tuple[_Sheet, Row]:
    """The first sheet that has the column, and its header. Hidden sheets are considered only if all are hidden."""
    sheets = {title: sheet for title, sheet in sheets.items() if sheet.is_visible} or sheets
    samples = {title: sheet.rows[:MAX_HEADER_ROW] for title, sheet in sheets.items()}
    headers = {title: row for title, rows in samples.items() if (row := find_header(rows, names))}
    if not headers:
        raise create_missing_column_error(names[0], samples.values(), path)

    def get_priority(title: str) -> tuple[bool, bool]:
        return not find_text_columns(headers[title].cells, names[:1]), headers[title].filled_count == 1

    title = min(headers, key=get_priority)
    if len(headers) > 1:
        logger.warning(f"Reading only the sheet {title!r}; choose among {format_names(list(headers))} with `sheet`.")
    report_title_rows(sheets[title].rows.index(headers[title]), headers[title], path)
    return sheets[title], headers[title]


def read_workbook(path: PathLike, names: Sequence[str], title: str | None) -> StimulusTable:
    """The table whose header has one of `names`, from the sheet with this `title` or else from any."""
    sheets = _read_sheets(path)
    if title is not None and title not in sheets:
        raise InputError(f"`sheet` is {title!r}, but the sheets are {format_names(list(sheets))}", path)
    sheet, (first, header) = _select_sheet(sheets if title is None else {title: sheets[title]}, path, names)
    text_columns = find_text_columns(header, names)
    for error in sheet.errors:
        line, column = coordinate_to_tuple(error.cell)
        if line >= first and (column - 1 in text_columns or not error.is_text_only):
            raise InputError(f"the cell {error.cell} {error.cause}", path, line)
    rows = [row for row in sheet.rows if row.line > first]
    # A header may span several rows.
    while rows and (rows[0].line, text_columns[0]) in sheet.merged_cells:
        header = [lower or upper for upper, lower in zip_longest(header, rows.pop(0).cells, fillvalue="")]
    return build_table(path, list(map(str, header)), rows, _BLANK)
