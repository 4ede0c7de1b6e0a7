"""The output format that a file's extension implies."""

from collections.abc import Collection
from pathlib import Path

from pcfgspn.errors import InputError
from pcfgspn.files import DOCUMENTS, PathLike, get_format_suffix

TABLE_FORMATS = ("tsv", "csv", "jsonl", "json", "xlsx")
FORMAT_OF_EXTENSION = {
    **{extension: extension[1:] for extension in (*DOCUMENTS, ".png", ".svg", ".html", ".dot")},
    **{f".{output_format}": output_format for output_format in TABLE_FORMATS},
    ".htm": "html",
    ".tex": "latex",
    ".gv": "dot",
    ".ndjson": "jsonl",
}


def is_replaceable(path: PathLike) -> bool:
    """Whether this is a regular file or a new one, and not a device, a pipe or standard output."""
    return str(path) != "-" and (Path(path).is_file() or not Path(path).exists())


def get_extension_format(path: PathLike | None, formats: Collection[str]) -> str | None:
    """The one of `formats` that the extension names. None if it names no format, as `.txt` does not."""
    extension = get_format_suffix(path or "")
    output_format = FORMAT_OF_EXTENSION.get(extension)
    if output_format is not None and output_format not in formats:
        choices = [name for name, other in FORMAT_OF_EXTENSION.items() if other in formats]
        remedy = f"use {', '.join(choices)} or .txt" if choices else "use another extension"
        raise InputError(f"these results cannot be written as {extension}; {remedy}", path)
    return output_format


def get_table_format(path: PathLike | None) -> str:
    return get_extension_format(path, TABLE_FORMATS) or "tsv"
