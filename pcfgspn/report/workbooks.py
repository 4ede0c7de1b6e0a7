"""Tables as xlsx workbooks, in which strings are never evaluated."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

lazy from openpyxl import Workbook
lazy from openpyxl.cell import WriteOnlyCell

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, replace_atomically

MAX_ROW_COUNT, MAX_COLUMN_COUNT = 1 << 20, 1 << 14
MAX_CELL_LENGTH = 32_767  # UTF-16 code units

# Characters that XML forbids are escaped as _xHHHH_, and so is the underscore of a literal _xHHHH_.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(\.[0-9]*[1-9]|\.0)?")


def parse_number(text: str) -> str | int | float | None:
    """The number in `text`, if the conversion is lossless: `12` and `0.5`, but not `007` or `1.10`."""
    match = _NUMBER.fullmatch(text)
    if not match:
        return text or None
    number = float(text) if match[1] else int(text)
    return number if str(number) == text else text


def _create_cell(sheet: Any, value: Any, path: PathLike, row_number: int) -> Any:
    """A workbook has no infinity, and rounds a number to 15 digits, so such values are stored as text."""
    if not (isinstance(value, str) or value in (math.inf, -math.inf) or (type(value) is int and abs(value) >= 10**15)):
        return value
    text = _UNSAFE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    if (length := len(text.encode("utf-16-le")) // 2) > MAX_CELL_LENGTH:
        cause = f"row {row_number} has a cell of {length:,} characters, and a workbook allows {MAX_CELL_LENGTH:,}"
        raise InputError(f"{cause}; write a .tsv or .jsonl file", path)
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # Otherwise =x would be a formula, and #N/A an error.
    return cell


def write_workbook(path: PathLike, title: str, rows: Iterable[Sequence[Any]]) -> None:
    """One sheet, whose first row is the header."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "A2"
    with replace_atomically(path, binary=True) as stream:
        try:
            for row_number, row in enumerate(rows, 1):
                if row_number > MAX_ROW_COUNT or len(row) > MAX_COLUMN_COUNT:
                    limits = f"{MAX_ROW_COUNT:,} rows and {MAX_COLUMN_COUNT:,} columns"
                    raise InputError(f"a workbook allows at most {limits}; write a .tsv file", path)
                sheet.append([_create_cell(sheet, value, path, row_number) for value in row])
        finally:
            sheet.close()
        workbook.save(stream)
