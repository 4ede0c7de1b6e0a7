"""CSV and TSV. The delimiter is the one under which a header has the text column."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pcfgspn.corpus.tables.table import (
    MAX_HEADER_ROW,
    TEXT_COLUMNS,
    Row,
    StimulusTable,
    build_table,
    create_missing_column_error,
    find_header,
    find_text_columns,
    has_final_punctuation,
    report_title_rows,
)
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike

MAX_CELL_LENGTH = 1 << 30  # A cell may contain a whole story.

# Each delimiter, in the contexts that prose lacks: before a word with no space, after a period, or next to a number
# that starts or ends the line. A comma between digits is part of a number.
_SEPARATORS = {
    "\t": r"\S *\t\s*\S",
    ",": r'(?<!\d),\w|,("\w|[^\W\d])|[.?!], ?[\w-]+(,|$)|^\d+ ?,(?!\d)|, \d+$',
    ";": r';"?\w|[.?!]; ?[\w-]+(;|$)|^\d+ ?;|; \d+(;|$)',
    "|": r"\|",
}
_CODE = re.compile(r"[!-`{-~]*")  # ASCII without spaces or lowercase letters, such as a number or a tag
# A number as the first, second or last cell, beside a cell of several words
_SINGLE_ROW = re.compile(r"^(?=.*\w \w)(([\w-]+[\t;|])?\d+[\t;|]\S|(\w+,)?\d+,[^\W\d]|.*[.?!][\t;|,]\d+$)")
_MARKDOWN_RULE = re.compile(r"[|:\s-]*---[|:\s-]*")


def is_delimited(lines: Sequence[str]) -> bool:
    """Whether most rows have a separator that prose lacks, and there is a header or a column of identifiers."""
    lines = [line.strip(" ") for line in lines if line.strip()]
    if _has_spaced_header(lines, TEXT_COLUMNS) or (len(lines) == 1 and _SINGLE_ROW.search(lines[0])):
        return True
    for delimiter, separator in _SEPARATORS.items():
        is_row = [bool(re.search(separator, line)) for line in lines]
        if not any(is_row):
            continue
        rows = [[cell.strip(' "') for cell in line.split(delimiter)] for line in lines]
        start = is_row.index(True)
        for index in (0, start):
            if len(rows[index]) > 1 and find_text_columns(rows[index], TEXT_COLUMNS):
                has_separator = is_row[index + 1 :] or [index == 0]  # On a pipe, the header may arrive alone.
                if 3 * sum(has_separator) > 2 * len(has_separator) >= index / 2:
                    return True
        if 3 * sum(is_row) > 2 * len(rows) > 2:
            body = [row for row, is_data in zip(rows[1:], is_row[1:], strict=True) if is_data]
            columns = ["".join(column) for column in zip(*body, strict=False) if any(column)]
            has_spaces = {" " in column for column in columns}
            has_codes = {bool(_CODE.fullmatch(column)) for column in columns}
            if len(has_spaces) == 2 or len(has_codes) == 2 or (delimiter == "\t" and True in has_spaces):
                return True
    return False


def _has_spaced_header(lines: Sequence[str], names: Sequence[str]) -> bool:
    """Whether spaces separate a header's cells: R has quoted them, or the rows are as wide and a column is numeric."""
    header, *rows = [line.split() for line in lines if line.strip()] or [[]]
    if not (rows and find_text_columns([name.strip('"') for name in header], names)) or re.search("[\t,;|]", lines[0]):
        return False
    if all(re.fullmatch(r'"[^"]*"', name) for name in header):
        return len(header) > 1 or rows[0][0] == '"1"'
    is_rectangular = len(rows) > 1 and {len(row) for row in rows} == {len(header)}
    columns = zip(header, *rows, strict=False)
    return is_rectangular and any(not name.isdigit() and "".join(cells).isdigit() for name, *cells in columns)


def find_identifier_field(lines: Sequence[str]) -> str | None:
    """The field that has a digit in every line of words, as in a table with spaces for delimiters. Prose may too."""
    rows = [line.split() for line in lines if line.strip()]
    if len(rows) < 2 or not all(len(row) > 1 and any(len(cell) > 1 and cell.isalpha() for cell in row) for row in rows):
        return None
    fields = {"first": 0, "second": 1, "last": -1}
    return next((name for name, index in fields.items() if all(re.search(r"\d", row[index]) for row in rows)), None)


def _split_rows(lines: Sequence[str], first_line: int, **dialect: Any) -> Iterator[Row]:
    """The non-blank rows from `first_line` on. A csv.Error gets the line number as its last argument."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    reader = csv.reader((f"{text}\n" for text in lines[first_line - 1 :]), skipinitialspace=True, **dialect)
    line = first_line
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(str(error), line) from None


def _split_quoted_rows(lines: Sequence[str], first_line: int, delimiter: str) -> list[Row]:
    """A quote inside a quoted cell is doubled or, by R's write.table, escaped with a backslash."""
    try:
        return list(_split_rows(lines, first_line, delimiter=delimiter, strict=True))
    except csv.Error:
        lines = [line.replace('\\"', '""') for line in lines]
        return list(_split_rows(lines, first_line, delimiter=delimiter, strict=True))


def _split_tab_rows(lines: Sequence[str], first_line: int) -> list[Row]:
    """Some programs quote TSV cells. Others write literal quotes, which would appear to enclose several rows."""
    with suppress(csv.Error):
        rows = _split_quoted_rows(lines, first_line, "\t")
        is_single_column = len(rows[0].cells) == 1
        if not any("\n" in cell and (is_single_column or "\t" in cell) for row in rows for cell in row.cells):
            return rows
    return list(_split_rows(lines, first_line, delimiter="\t", quoting=csv.QUOTE_NONE))


def _validate_widths(lines: Sequence[str], table: Sequence[Row], column: int, delimiter: str, path: PathLike) -> None:
    """Rejects a row in which an unquoted delimiter in the text `column` has shifted the later cells."""
    header, *rows = table
    width = len(header.cells)
    are_all_wider = all(len(row.cells) > width for row in rows)
    is_spaced = f"{delimiter} " in lines[header.line - 1]
    for line, cells in rows:
        is_wider = len(cells) > width
        is_shifted = any(cells[width:])
        if delimiter != "\t" and len(cells) > column + 1 and not has_final_punctuation(cells[column]):
            # If the last cells are blank, a shifted row still fits the header.
            start, rest = cells[column : column + 2]
            continues = not is_spaced and f"{start}{delimiter} {rest}" in lines[line - 1]
            is_shifted |= is_wider and not are_all_wider
            is_shifted |= continues and (is_wider or " " in rest or has_final_punctuation(rest))
        if is_shifted:
            cause = f"the row has {len(cells)} cells and the header has {width}"
            cause = cause if is_wider else f"the {header.cells[column]} seems to continue in the next cell"
            raise InputError(f"{cause}; put a cell that contains {delimiter!r} in double quotes", path, line)


def _read_table(lines: Sequence[str], path: PathLike, names: Sequence[str]) -> StimulusTable:
    head = lines[:MAX_HEADER_ROW]
    delimiters = [" "] if _has_spaced_header(head, names) else list(_SEPARATORS)
    samples = {delimiter: list(_split_rows(head, 1, delimiter=delimiter)) for delimiter in delimiters}
    headers = {delimiter: row for delimiter, rows in samples.items() if (row := find_header(rows, names))}
    if not headers:
        # A single column whose first cell has several words is a list of sentences.
        is_single_column = all(len(row.cells) == 1 for rows in samples.values() for row in rows)
        if (
            names == TEXT_COLUMNS
            and is_single_column
            and any(" " in row.cells[0] for row in samples[delimiters[0]][:1])
        ):
            return build_table(path, [TEXT_COLUMNS[0]], _split_tab_rows(lines, 1))
        raise create_missing_column_error(names[0], samples.values(), path)
    delimiter = max(headers, key=lambda delimiter: (headers[delimiter].filled_count > 1, -headers[delimiter].line))
    report_title_rows(samples[delimiter].index(headers[delimiter]), headers[delimiter], path)
    if delimiter == "|":
        lines = ["" if _MARKDOWN_RULE.fullmatch(line) else line for line in lines]
    start = headers[delimiter].line
    table = _split_tab_rows(lines, start) if delimiter == "\t" else _split_quoted_rows(lines, start, delimiter)
    header, *rows = table
    if rows and all(
        _has_row_name(row, header) and (delimiter == "\t" or lines[row.line - 1][0] == '"') for row in rows
    ):
        header.cells.insert(0, "")
    _validate_widths(lines, table, next(iter(find_text_columns(header.cells, names)), 0), delimiter, path)
    return build_table(path, header.cells, rows)


def _has_row_name(row: Row, header: Row) -> bool:
    """R's write.table numbers the rows in a first column that the header omits."""
    return len(row.cells) == len(header.cells) + 1 and row.cells[0].isdigit() and bool(row.cells[-1])


def read_delimited(lines: Sequence[str], path: PathLike, names: Sequence[str]) -> StimulusTable:
    """The table whose header has one of `names`. Rows above the header are skipped and counted."""
    try:
        return _read_table(lines or [""], path, names)
    except csv.Error as error:
        cause, line = error.args
        remedy = 'put a cell that contains quotes in "...", and double the quotes inside it'
        raise InputError(f"the row cannot be split into cells ({cause}); {remedy}", path, line) from None
