"""JSON Lines with an object for each row, or one JSON array of such objects."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pcfgspn.corpus.tables.table import (
    Row,
    StimulusTable,
    TypedCell,
    build_table,
    create_missing_column_error,
    find_text_columns,
)
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike

_OPENING = re.compile(r'\s*((\[\s*)?\{\s*"[^"]*"\s*:|\[\s*"[^"]*"\s*[,\]])')
_OBJECT_SEPARATOR = re.compile(r"[\s,\[\]]*")


def is_json(lines: Sequence[str]) -> bool:
    return bool(_OPENING.match("".join(lines[:20])))


def _parse_float(text: str) -> float | str | None:
    """Python writes NaN and Infinity, which standard JSON output cannot contain."""
    number = float(text)
    return number if math.isfinite(number) else None if math.isnan(number) else str(number)


def _iterate_objects(text: str, path: PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with the line on which it starts."""
    decoder = json.JSONDecoder(strict=False, parse_float=_parse_float, parse_constant=_parse_float)
    line = 1
    start = end = 0
    while (separator := _OBJECT_SEPARATOR.match(text, end)) and separator.end() < len(text):
        line += text.count("\n", start, separator.end())
        start = separator.end()
        try:
            record, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the row is not JSON ({getattr(error, 'msg', 'it is too large')})", path, line) from None
        if not isinstance(record, dict):
            cause = f'expected an object such as {{"sentence": "Owls hunt."}}, got {str(record)[:40]!r}'
            raise InputError(f"{cause}; `input_format='text'` reads each line as a sentence", path, line)
        yield line, record


def _create_cell(value: Any, is_text: bool) -> str:
    if isinstance(value, str) and value and value == value.strip():
        return value
    if is_text and isinstance(value, list) and all(isinstance(token, str) for token in value):
        return TypedCell(" ".join(value).strip(), value)
    if isinstance(value, str | None):
        return TypedCell((value or "").strip(), value)
    return TypedCell(json.dumps(value, ensure_ascii=False), value)


def read_json(lines: Sequence[str], path: PathLike, names: Sequence[str]) -> StimulusTable:
    """The keys are the columns, and one must be in `names`. Its values may be strings or lists of tokens."""
    records = list(_iterate_objects("\n".join(lines), path))
    header = list(dict.fromkeys(key for _, record in records for key in record))
    text_keys = [header[index] for index in find_text_columns(header, names)]
    if not text_keys:
        raise create_missing_column_error(names[0], [[Row(1, header)]], path)
    rows = []
    for line, record in records:
        if record.keys().isdisjoint(text_keys):
            raise InputError(f"the row has no {text_keys[0]!r}", path, line)
        rows.append(Row(line, [_create_cell(record.get(key), key in text_keys) for key in header]))
    return build_table(path, header, rows)
