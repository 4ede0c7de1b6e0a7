"""The input formats, and the one decision between them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pcfgspn.corpus.treebank import TREEBANK_SUFFIXES, Entry, MissingTree, parse_entries, read_entries
from pcfgspn.errors import InputError, format_names, logger, prefix_location
from pcfgspn.files import get_format_suffix
lazy from pcfgspn.corpus.conllu_files import read_conllu
lazy from pcfgspn.corpus.markup import MarkedLine, Markup
lazy from pcfgspn.corpus.sentences import Block, Source, split_into_blocks
lazy from pcfgspn.corpus.tables.delimited import find_identifier_field, is_delimited, read_delimited
lazy from pcfgspn.corpus.tables.json_lines import is_json, read_json
lazy from pcfgspn.corpus.tables.table import MAX_HEADER_ROW, TEXT_COLUMNS, StimulusTable
lazy from pcfgspn.corpus.tables.workbooks import read_workbook

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_MAX_SAMPLE_LENGTH = 10_000  # Characters

type Content = StimulusTable | Iterator[Block]
type Reader = Callable[[Source, Iterator[list[str]], Markup], Content]
type Signature = Callable[[Sequence[str], Markup], bool]


class InputFormat(NamedTuple):
    """`signature` tests the first lines for evidence that prose cannot give. A format with no `read` is rejected."""

    name: str
    suffixes: Sequence[str]
    signature: Signature
    read: Reader | None = None


def _create_signature(pattern: str) -> Signature:
    return lambda lines, _: bool(re.search(pattern, "\n".join(lines).lstrip()[:_MAX_SAMPLE_LENGTH], re.MULTILINE))


def _read_table(source: Source, blocks: Iterator[list[str]], markup: Markup) -> StimulusTable:
    if source.arguments:
        raise InputError("a table must come from `input` or standard input, not from arguments")
    suffix = get_format_suffix(source.name)
    names = tuple(source.layout.column) or TEXT_COLUMNS
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(source.name, names, source.layout.sheet)
    lines = list(chain.from_iterable(blocks))
    return (read_json if suffix in _JSON_SUFFIXES or is_json(lines) else read_delimited)(lines, source.name, names)


def _iterate_tree_chunks(blocks: Iterable[list[str]], name: str) -> Iterator[Iterator[Entry]]:
    """The trees so far, whenever the input pauses outside a tree, so that a caller on a pipe gets its response."""
    lines: list[str] = []
    first_line = 1
    depth = 0
    for block in blocks:
        lines += block
        depth += sum(line.count("(") - line.count(")") for line in block)
        if depth <= 0 and any("(" in line for line in block):
            yield parse_entries(lines, name, first_line=first_line)
            first_line += len(lines)
            lines, depth = [], 0
    yield parse_entries(lines, name, first_line=first_line)


def _read_trees(source: Source, blocks: Iterator[list[str]], markup: Markup) -> Iterator[list[MarkedLine]]:
    """A malformed tree gives an empty sentence, so that results stay aligned with the treebank."""
    chunks: Iterable[Iterator[Entry]]
    if source.file is None:
        chunks = _iterate_tree_chunks(blocks, str(source.name))
    elif Path(source.file).is_dir():
        chunks = [read_entries(source.file, source.encoding)]
    else:  # The file may be a named pipe, which cannot be opened again.
        chunks = [parse_entries(chain.from_iterable(blocks), source.file)]
    for entries in chunks:
        yield from split_into_blocks(markup.read_tree(*entry) for entry in entries if type(entry) is not MissingTree)


def _read_conllu(source: Source, blocks: Iterator[list[str]], markup: Markup) -> Iterator[list[MarkedLine]]:
    for sentences in read_conllu(blocks, source.name):
        yield [
            markup.read_tagged_words([(word["form"], word.get("xpos"), word.get("upos")) for word in words], path, line)
            for words, path, line in sentences
        ]


def _is_table(lines: Sequence[str], markup: Markup) -> bool:
    return is_json(lines) or is_delimited(lines)


_TEXT = InputFormat("text", (), lambda lines, markup: False, lambda source, blocks, markup: blocks)
_TREES = InputFormat("trees", TREEBANK_SUFFIXES, lambda lines, markup: markup.are_trees(lines), _read_trees)
_TABLE = InputFormat("table", (".csv", ".tsv", *_JSON_SUFFIXES, *_WORKBOOK_SUFFIXES), _is_table, _read_table)
_CONLLU_START = (
    r"\A# ?(sent_id ?=|global\.columns ?=|newdoc\b|newpar\b)|\A(#.*\n|\n)*1(-\d+)?(\t[^\t\n]+){5}\t(\d+|_)\t"
)
_SUBTITLE_CUE = r"^[\d:]+:\d\d[.,]\d+( *--> *|,)\d+:\d\d|\A(WEBVTT|\[Script Info\]|\{\d+\}\{\d+\}|\[\d+:\d\d\.\d+\])"
_UNSUPPORTED = [
    ("subtitles", ".srt .vtt .sbv .ass .ssa .sub .lrc", _SUBTITLE_CUE),
    ("XML or HTML", ".xml .html .htm .xhtml .sgml .tei .tmx .eaf", r"(?i)\A<(\?xml|!doctype|html|p>|\w+ [\w:]+=[\"'])"),
    ("LaTeX, RTF or PDF", ".tex", r"^\\documentclass\b|\A(\{\\rtf|%PDF-)"),
    ("a CHAT transcript or a TextGrid", ".cha .textgrid", r'\A(@UTF8$|@Begin$|File type = "oo)'),
    ("YAML or TOML", ".yaml .yml .toml", r"\A%YAML"),
    ("FASTA", ".fasta .fa .fna .faa .fastq", r"\A>\S.*\n[A-Za-z]{8,}$"),
    ("NEGRA's export format", ".export .negra", r"^#BOS \d"),
    ("IOB columns", ".iob .iob2 .bio", r"\A(-DOCSTART-|(\S+([ \t]\S+)*[ \t]O\n|\n)*.+[ \t][BI]-[A-Z]+$)"),
]
INPUT_FORMATS = (  # Signatures are tested in this order, from the most specific.
    InputFormat("conllu", (".conllu", ".conllup", ".conll", ".conllx"), _create_signature(_CONLLU_START), _read_conllu),
    *(InputFormat(name, suffixes.split(), _create_signature(pattern)) for name, suffixes, pattern in _UNSUPPORTED),
    _TREES,
    _TABLE,
    _TEXT,
)


def _get_requested_format(source: Source) -> InputFormat | None:
    """The format that `input_format` or a table option gives."""
    if source.input_format == "auto":
        return _TABLE if source.layout.implies_table else None
    formats = {candidate.name: candidate for candidate in INPUT_FORMATS if candidate.read}
    if source.input_format not in formats:
        choices = format_names(["auto", *formats])
        raise InputError(f"`input_format` must be one of {choices}, got {source.input_format!r}")
    if source.layout.implies_table and source.input_format != _TABLE.name:
        raise InputError(f"options such as `column` conflict with `input_format={source.input_format!r}`")
    return formats[source.input_format]


def _get_format_by_path(source: Source) -> InputFormat | None:
    if source.file and Path(source.file).is_dir():
        return _TREES
    suffix = get_format_suffix(source.name)
    return next((candidate for candidate in INPUT_FORMATS if suffix in candidate.suffixes), None)


def _select_by_content(
    source: Source, lines: Sequence[str], markup: Markup, by_path: InputFormat | None
) -> InputFormat:
    """The format of the first `lines`. With `paragraphs` it is text, or an error if `by_path` agrees with them."""
    candidates = [] if source.weighted else [_TREES] if source.arguments else INPUT_FORMATS
    detected = next((candidate for candidate in candidates if candidate.signature(lines, markup)), None)
    if detected and not detected.read:
        return detected
    if source.paragraphs:
        if by_path and detected:
            raise _create_paragraphs_error(source, detected)
        if other := detected or by_path:
            logger.warning(f"{source.name} resembles the format {other.name!r}, but `paragraphs` reads it as text.")
        return _TEXT
    if detected:
        logger.info(
            f"Reading {source.name} with `input_format={detected.name!r}`; `input_format='text'` overrides that."
        )
    elif candidates is INPUT_FORMATS and (field := find_identifier_field(lines)):
        cause = f"the {field} field of each line has a digit, as in a table, but is read as part of the sentence"
        remedy = "a table needs a header row and tabs or commas, and `input_format='text'` confirms text"
        logger.warning(prefix_location(f"{cause}; {remedy}", source.name))
    return detected or _TEXT


def _create_paragraphs_error(source: Source, actual: InputFormat) -> InputError:
    remedy = f"give `input_format={actual.name!r}` to read it as such, or `input_format='text'` to read it verbatim"
    return InputError(f"`paragraphs` reads text, but this input has the format {actual.name!r}; {remedy}", source.name)


def read_input(source: Source, markup: Markup) -> Content:
    """A table, or blocks of lines or of tokenised sentences, which are streamed.

    `input_format` decides, then a table option, then `paragraphs`, then the extension, then the first lines.
    """
    blocks = source.read_line_blocks()
    selected = _get_requested_format(source)
    by_path = _get_format_by_path(source)
    if selected is None and source.paragraphs and source.file and by_path:
        if get_format_suffix(source.file) in _WORKBOOK_SUFFIXES or Path(source.file).is_dir():
            raise _create_paragraphs_error(source, by_path)
    elif selected is None:
        selected = by_path
    if selected is None:
        first_blocks = list(islice(blocks, 1))
        blocks = chain(first_blocks, blocks)
        selected = _select_by_content(source, first_blocks[0][:MAX_HEADER_ROW] if first_blocks else [], markup, by_path)
    if selected.read is None:
        remedy = "save it as plain text, .csv or .xlsx, or give `input_format='text'` to read it verbatim"
        raise InputError(f"unsupported input format: {selected.name}; {remedy}", source.name)
    return selected.read(source, blocks, markup)
