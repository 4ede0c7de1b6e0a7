"""Translates the Python parameter names in the library's messages to command-line flags."""

import re
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

import click

# Each is the function `command` in the module of that name in `commands/`. Those modules import the library
# lazily, which keeps `--help` fast.
COMMANDS = (
    *("parse", "score", "surprisal", "query", "generate"),
    *("train", "estimate", "eval"),
    *("check", "convert"),
    *("graph", "infer", "compare"),
)

# `max_length` or `weights="normalize"`. Directly after a quote, it is user input.
_OPTION = re.compile(r"""(?<!['"])`([a-z][a-z_]*)(?:=([^`]+))?`""")


def load_command(name: str) -> click.Command:
    return import_module(f"pcfgspn.cli.commands.{name}").command


@cache
def _get_flags(command: str) -> dict[str, str]:
    """Each option's flag, under its parameter's name and under the flag's spelling with underscores."""
    options = [parameter for parameter in load_command(command).params if isinstance(parameter, click.Option)]
    flags = {option.name or "": max(option.opts, key=len) for option in options}
    return {flag.lstrip("-").replace("-", "_"): flag for flag in flags.values()} | flags


def _replace_with_flag(current_command: str, match: re.Match[str]) -> str:
    name, value = match.groups()
    commands = (current_command, *COMMANDS)  # A message of `eval` may refer to an option of `parse`.
    flag = next((_get_flags(command)[name] for command in commands if name in _get_flags(command)), None)
    if flag is None:
        return match[0]
    return flag if value in (None, "True") else flag + " " + value.strip("\"'")


def translate_to_flags(command: str, message: str) -> str:
    """Rewrites `message` for a user of `command`: `max_length` becomes --max-length."""
    return _OPTION.sub(partial(_replace_with_flag, command), message)


def create_flag_translator() -> Callable[[str], str]:
    """`translate_to_flags` for the running command."""
    return partial(translate_to_flags, click.get_current_context().info_name or "")
