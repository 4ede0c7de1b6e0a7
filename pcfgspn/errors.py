"""The library's exceptions, its logger, and helpers that format their messages."""

import logging
from collections.abc import Sequence
from os import PathLike

logger = logging.getLogger("pcfgspn")
"""Warnings on this logger go to standard error unless the program configures logging."""


class InputError(ValueError):
    """Invalid input. The message gives the location, the cause and, if there is one, the remedy."""

    def __init__(self, cause: str, path: str | PathLike[str] | None = None, line: int | None = None) -> None:
        super().__init__(prefix_location(cause, path, line))


class MissingExtraError(InputError, ModuleNotFoundError):
    """A feature needs a package from an optional extra."""

    def __init__(self, package: str, extra: str) -> None:
        super().__init__(f'{package} is not installed; in a clone of pcfgspn, run: pip install ".[{extra}]"')


def prefix_location(message: str, path: str | PathLike[str] | None = None, line: int | None = None) -> str:
    """`message`, prefixed with its file and 1-based line, where they are known."""
    location = ", ".join(filter(None, [str(path or ""), f"line {line}" if line else ""]))
    return f"{location}: {message}" if location else message


def format_token(token: str) -> str:
    """`token` for a message: truncated, with unprintable characters escaped."""
    shown = token if len(token) <= 60 else token[:60] + "..."
    return shown if shown.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """The first `max_count` names, and the number of the rest."""
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")
