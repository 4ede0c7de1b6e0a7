"""Parameter types for files, and the check that no output overwrites an input or another output."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import click

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, get_format_suffix, list_bundled_files
from pcfgspn.report.output_formats import is_replaceable
lazy from pcfgspn.corpus.treebank import list_treebank_files
lazy from pcfgspn.grammar.formats.bitpar import list_lexicon_paths

type Parameters = Mapping[str, Any]
"""All of a command's options, by name."""


class InputPath(click.Path):
    """A file that the command reads. `validate_output_paths` checks only parameters of this type."""

    def iterate_files(self, value: Any, parameters: Parameters) -> Iterator[PathLike]:
        """The files that `value` refers to."""
        if value is None or value == "-":
            return
        if Path(value).is_dir():
            yield from list_treebank_files(value)
        else:
            yield value


class CorpusName(InputPath):
    def iterate_files(self, value: Any, parameters: Parameters) -> Iterator[PathLike]:
        if value in (corpora := list_bundled_files("corpora")):
            yield corpora[value]


class GrammarInputPath(InputPath):
    def iterate_files(self, value: Any, parameters: Parameters) -> Iterator[PathLike]:
        if value:
            yield list_bundled_files("grammars").get(value, value)
            # A file with any extension may be in the bitpar format.
            yield from filter(Path.exists, _list_lexicon_paths(value))


class OutputPath(click.Path):
    """A file that the command writes."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False)

    def iterate_files(self, value: Any, parameters: Parameters) -> Iterator[PathLike]:
        if value and is_replaceable(value):
            yield value


class GrammarOutputPath(OutputPath):
    def iterate_files(self, value: Any, parameters: Parameters) -> Iterator[PathLike]:
        for path in super().iterate_files(value, parameters):
            yield path
            output_format = parameters.get("output_format")
            if output_format == "bitpar" or (not output_format and get_format_suffix(path) == ".rules"):
                yield from _list_lexicon_paths(path)[:1]


class CheckpointPath(OutputPath):
    def iterate_files(self, value: Any, parameters: Parameters) -> Iterator[PathLike]:
        for path in super().iterate_files(get_checkpoint_path(value, parameters["output"]), parameters):
            yield path
            if not parameters["resume"]:
                yield f"{path}.previous"  # The backup of an unfinished job's checkpoint


def get_checkpoint_path(checkpoint: str | None, output: str | None) -> str | None:
    if checkpoint is None and output and is_replaceable(output):
        return f"{output}.checkpoint"
    return checkpoint


def _list_lexicon_paths(rules: PathLike) -> list[Path]:
    with suppress(ValueError):  # The grammar's reader or writer reports an invalid name.
        return list_lexicon_paths(rules)
    return []


class _FileReference(NamedTuple):
    option: str
    path: PathLike
    identity: object  # The same for all names of one file


def _get_file_identity(path: PathLike) -> object:
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _find_redirected_file(stream: IO[Any] | None, name: str) -> Iterator[_FileReference]:
    """The regular file to which a standard stream is redirected, if any."""
    with suppress(OSError, ValueError):
        if stream and stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            yield _FileReference(name, name, (status.st_dev, status.st_ino))


def _iterate_references(context: click.Context, path_type: type[InputPath | OutputPath]) -> Iterator[_FileReference]:
    for parameter in context.command.params:
        if isinstance(parameter.type, path_type):
            value = context.params[parameter.name or ""]
            option = parameter.opts[0] if isinstance(parameter, click.Option) else "an argument"
            for element in value if isinstance(value, tuple) else [value]:
                for path in parameter.type.iterate_files(element, context.params):
                    yield _FileReference(option, path, _get_file_identity(path))


def validate_output_paths(context: click.Context) -> None:
    """Rejects, before any work, an output that would overwrite another file or that has no writable directory."""
    outputs = list(_iterate_references(context, OutputPath))
    for output in outputs:
        directory = Path(os.path.realpath(output.path)).parent
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise InputError(f"the directory of {output.option} does not exist, or cannot be written to", output.path)
    if context.params.get("output") in (None, "-"):
        outputs += _find_redirected_file(sys.stdout, "standard output")
    if not outputs:
        return
    inputs = [*_iterate_references(context, InputPath), *_find_redirected_file(sys.stdin, "standard input")]
    descriptions = {reference.identity: f"the input {reference.path}" for reference in inputs}
    for output in outputs:
        if output.identity in descriptions:
            cause = f"{output.option} names {descriptions[output.identity]}, which would be lost"
            raise click.UsageError(f"{cause}; choose another file")
        descriptions[output.identity] = f"{output.path}, the file of {output.option}"
