"""Rows as TSV, CSV, JSON or a workbook. Floats are printed in full, and a value that was not computed is None."""

import csv
import json
import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import IO, Any

from pcfgspn.corpus.tables.table import TypedCell
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, open_output
from pcfgspn.report.workbooks import parse_number, write_workbook

type Rows = Iterable[Sequence[Any]]

DELIMITERS = {"tsv": "\t", "csv": ","}
NO_COLUMNS = slice(0)

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
# A spreadsheet evaluates a cell that starts with one of =+-@, unless it is a number or a mere punctuation mark.
_FORMULA = re.compile(r"(?s)=.|(?![+-]([\d.,]+([eE][+-]?\d+)?%?|inf)\Z)[+@-].*\w")
# Many readers split lines at these characters, although JSON does not.
_LINE_BREAKS = {ord(character): f"\\u{ord(character):04x}" for character in "\x85\u2028\u2029"}


def write_tsv(stream: IO[str], rows: Rows, delimiter: str = "\t") -> None:
    """Cells are verbatim, with CSV quoting, so that any token reads back exactly."""
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(rows)


def _write_csv(stream: IO[str], rows: Rows) -> None:
    """Prefixes each formula with an apostrophe."""
    write_tsv(stream, ([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows), ",")


def _is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and cell[:1] in "=+-@" and bool(_FORMULA.match(cell))


def to_json_number(value: float | None) -> float | str | None:
    """JSON has no infinities: the log of zero is null, and plus infinity is "inf"."""
    if value is None or math.isnan(value) or value == -math.inf:
        return None
    return "inf" if value == math.inf else value


def _encode_json(record: Any) -> str:
    line = _ENCODER.encode(record)
    return line if line.isascii() else line.translate(_LINE_BREAKS)


def write_jsonl(stream: IO[str], records: Iterable[Any]) -> None:
    stream.writelines(_encode_json(record) + "\n" for record in records)


def write_object(path: PathLike | None, record: Any) -> None:
    with open_output(path) as stream:
        write_jsonl(stream, [record])


def write_records(stream: IO[str], output_format: str, blocks: Iterable[Iterable[Any]]) -> None:
    """As `jsonl`, flushed after each block, or as `json`: one array."""
    if output_format == "jsonl":
        for records in blocks:
            write_jsonl(stream, records)
            stream.flush()
        return
    stream.write("[")
    for number, record in enumerate(chain.from_iterable(blocks)):
        stream.write((",\n" if number else "\n") + _encode_json(record))
    stream.write("\n]\n")


def build_record(header: Sequence[str], row: Iterable[Any]) -> dict[str, Any]:
    """A row as a JSON object. Cells that were read from JSON or a workbook have their original types."""
    return {
        name: to_json_number(cell) if isinstance(cell, float) else cell.value if type(cell) is TypedCell else cell
        for name, cell in zip(header, row, strict=True)
    }


def write_table(
    path: PathLike | None,
    output_format: str,
    header: Sequence[str],
    blocks: Iterable[Rows],
    copied: slice = NO_COLUMNS,
    title: str = "results",
) -> None:
    """`output_format` is tsv, csv, jsonl, json or xlsx, and `title` names a workbook's sheet.

    The `copied` columns come from the input table, and a workbook stores their numerals as numbers.
    """
    if output_format == "xlsx":
        if path is None or path == "-":
            raise InputError("the format xlsx cannot be written to standard output; give `output` a file name")
        first, end, _ = copied.indices(len(header))
        typed = ([*row[:first], *map(parse_number, row[copied]), *row[end:]] for row in chain.from_iterable(blocks))
        write_workbook(path, title, chain([header], typed))
        return
    with open_output(path) as stream:
        if output_format not in DELIMITERS:
            write_records(stream, output_format, ((build_record(header, row) for row in rows) for rows in blocks))
            return
        write_rows = _write_csv if output_format == "csv" else write_tsv
        pending_rows = [header]  # Nothing is written if the first block raises an error.
        for rows in blocks:
            write_rows(stream, chain(pending_rows, rows))
            pending_rows = []
            stream.flush()
        write_rows(stream, pending_rows)
