"""Grammar files: which format a file has, and which module reads or writes it."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pcfgspn.errors import InputError, logger
from pcfgspn.files import PathLike, get_format_suffix, list_bundled_files, open_output, read_lines
from pcfgspn.grammar.formats import bitpar, earleyx, eisner, johnson, npz
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.nltk_text import reader, writer
from pcfgspn.grammar.formats.nltk_text.lines import find_parents
from pcfgspn.grammar.formats.weights import validate_policy
from pcfgspn.grammar.rules import RuleArrays

EXTENSIONS = {".lt": "johnson", ".gr": "eisner", ".rules": "bitpar", ".grammar": "earleyx", ".npz": "npz"}
FORMATS = ("nltk", *EXTENSIONS.values())
WRITTEN_FORMATS = ("nltk", "npz", "johnson", "bitpar")
MAX_TEXT_BYTES = 1 << 30  # Bytes. Reading takes several times that in memory.

# The formats that hold a grammar in one text file, in the order in which a message suggests them.
_READERS: dict[str, Callable[[GrammarBuilder, Sequence[str]], None]] = {
    "earleyx": earleyx.read,
    "nltk": reader.read,
    "johnson": johnson.read,
    "eisner": eisner.read,
}


class _GrammarFile(NamedTuple):
    path: PathLike
    encoding: str

    def read_lines(self) -> list[str]:
        if Path(self.path).stat().st_size > MAX_TEXT_BYTES:
            cause = f"a grammar in text can have at most {MAX_TEXT_BYTES >> 30} GB; use the npz format"
            raise InputError(cause, self.path)
        return list(read_lines(self.path, self.encoding))


def _validate_choice(value: str, choices: Iterable[str], what: str) -> None:
    if value not in choices:
        raise InputError(f"{value!r} is not {what}; choose from {', '.join(choices)}")


def _get_format(path: PathLike | None, format: str | None) -> str:
    return format or EXTENSIONS.get(get_format_suffix(path or ""), "nltk")


def _locate_file(source: PathLike, encoding: str) -> _GrammarFile:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"`name_or_path` must be the name of a grammar or of its file, not a {type(source).__name__}")
    names = list_bundled_files("grammars")
    if isinstance(source, str) and source in names:
        if Path(source).is_file():
            logger.warning(f"Using the bundled grammar {source}. For the file of that name, give ./{source}.")
        return _GrammarFile(names[source], "utf-8")
    if not os.fspath(source) or not Path(source).exists():
        raise InputError(f"no such file, and no such bundled grammar (there are {', '.join(names)})", source)
    if Path(source).is_dir():
        raise InputError("this is a directory; name the grammar file in it", source)
    return _GrammarFile(source, encoding)


def load(
    source: PathLike | Sequence[PathLike], format: str | None, start: str | None, weights: str, encoding: str
) -> RuleArrays:
    _validate_choice(format or "nltk", FORMATS, "a grammar format")
    validate_policy(weights)
    sources = source if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    located = [_locate_file(item, encoding) for item in sources]
    files = list({os.path.realpath(file.path): file for file in located}.values())
    if not files:
        raise InputError("`name_or_path` is an empty list of grammar files")
    for file in files:
        if _get_format(file.path, format) == "npz" or (not format and npz.is_archive(file.path)):
            if len(files) > 1:
                raise InputError("an npz file is a whole grammar; convert it to .pcfg to add rules", file.path)
            return npz.read(file.path, start, weights)

    # A lexicon that is named beside BitPar's rules is read with them.
    bitpar_files = [file for file in files if _get_format(file.path, format) == "bitpar"]
    lexicons = [file for file in files if get_format_suffix(file.path) == ".lex"]
    if len(lexicons) == len(files) or not bitpar_files:
        lexicons = []
    texts = {file: file.read_lines() for file in files if file not in lexicons}
    parents = set().union(*map(find_parents, texts.values())) if len(texts) > 1 else set()
    builder, *others = (_read_file(file, texts.pop(file), format, parents, lexicons) for file in list(texts))
    for other in others:
        builder.extend(other)
    return builder.finish(start, weights)


def _read_file(
    file: _GrammarFile, lines: list[str], given: str | None, parents: set[str], lexicons: list[_GrammarFile]
) -> GrammarBuilder:
    """One file's rules. If not even the first is in its extension's format, it is read in the nltk format.

    `parents` are the left sides in all the grammar's files. `lexicons` are consumed by the first BitPar file.
    """
    format = _get_format(file.path, given)
    builder = GrammarBuilder(file.path)
    try:
        if format == "nltk":
            reader.read(builder, lines, parents)
        elif format == "bitpar":
            bitpar.read_rules(builder, lines)
        else:
            _READERS[format](builder, lines)
    except InputError as error:
        if given or format == "nltk" or len(builder):
            raise _suggest_format(error, lines, format) from None
        nltk_builder = GrammarBuilder(file.path)
        nltk_builder.add_warning(f"this is not the {format} format that its extension names, so it is read as nltk")
        try:
            reader.read(nltk_builder, lines, parents)
        except InputError as nltk_error:
            later_error = nltk_error if nltk_builder.line > builder.line else error
            raise _suggest_format(later_error, lines, format) from None
        return nltk_builder
    if format == "bitpar":
        for lexicon in lexicons or [_GrammarFile(bitpar.find_lexicon(file.path), file.encoding)]:
            builder.switch_file(lexicon.path)
            bitpar.read_lexicon(builder, lexicon.read_lines())
        lexicons.clear()
    return builder


def _suggest_format(error: InputError, lines: Sequence[str], failed_format: str) -> InputError:
    for format, read in _READERS.items():
        if format != failed_format:
            try:
                read(GrammarBuilder(), lines)
            except InputError:
                continue
            return InputError(f'{error}. It can be read in the {format} format, with `format="{format}"`')
    return error


def parse(text: str, format: str, start: str | None, weights: str) -> RuleArrays:
    _validate_choice(format, _READERS, "a format that one string can hold")
    if not isinstance(text, str):
        raise InputError(f"expected the text of a grammar, not a {type(text).__name__}")
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    builder = GrammarBuilder()
    try:
        _READERS[format](builder, lines)
    except InputError as error:
        raise _suggest_format(error, lines, format) from None
    return builder.finish(start, weights)


def validate_output_format(path: PathLike | None, format: str | None = None) -> str:
    """The format that `save` will write. Call it before long work, to reject an invalid name early."""
    format = _get_format(path, format)
    _validate_choice(format, WRITTEN_FORMATS, "a format that can be written")
    if format in ("npz", "bitpar") and (path is None or str(path) == "-"):
        raise InputError(f"the {format} format cannot go to standard output; name a file as the `output`")
    if format == "npz" and str(path).lower().endswith(".gz"):
        raise InputError("the npz format is compressed already; omit .gz", path)
    return format


def save(grammar: RuleArrays, path: PathLike | None, format: str | None) -> None:
    format = validate_output_format(path, format)
    if format in ("nltk", "johnson"):
        lines = writer.format_lines(grammar) if format == "nltk" else johnson.format_lines(grammar)
        with open_output(path) as stream:
            stream.writelines(lines)
    else:
        assert path is not None
        write = npz.write if format == "npz" else bitpar.write
        write(grammar, path)
