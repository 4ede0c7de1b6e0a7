"""The source of the sentences, with the options for reading and tokenising it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched

from pcfgspn.corpus.markup import MarkedLine
from pcfgspn.errors import InputError, logger
from pcfgspn.files import PathLike, list_bundled_files, read_blocks

MAX_SENTENCE_CHARACTERS = 5_000_000  # The output lists all tokens even of a sentence that exceeds `max_length`.
SENTENCES_PER_BLOCK = 2048

type Tokenizer = Callable[[Sequence[str]], list[list[str]]]
type Block = Sequence[str | MarkedLine]
"""Lines of text, or else sentences that their file has already tokenised."""


def split_into_blocks[T](items: Iterable[T]) -> Iterator[list[T]]:
    return map(list, batched(items, SENTENCES_PER_BLOCK, strict=False))


@dataclass(frozen=True)
class TableLayout:
    """The options that describe a table. Those that are omitted are inferred from it."""

    column: Sequence[str] = ()  # The text, or its regions from left to right
    item: Sequence[str] = ()  # Rows that differ in one of these columns are never joined
    order: str | None = None  # The column that numbers an item's rows
    sheet: str | None = None
    whole_items: bool = False  # An item is one sentence, regardless of its punctuation

    @property
    def implies_table(self) -> bool:
        return bool(self.column or self.item or self.order or self.sheet)


@dataclass(frozen=True)
class Source:
    """Sentences from `arguments`, `path`, a bundled `corpus` or, by default, standard input."""

    arguments: Sequence[str] = ()
    path: PathLike | None = None
    corpus: str | None = None
    input_format: str = "auto"
    layout: TableLayout = field(default_factory=TableLayout)
    encoding: str = "utf-8"
    pretokenized: bool = False
    lowercase: bool = False
    paragraphs: bool = False  # Running text, in which a line break does not end a sentence
    characters: bool = False  # Each non-whitespace character is a token
    weighted: bool = False  # Each line starts with its weight

    def __post_init__(self) -> None:
        if sum(map(bool, (self.arguments, self.path, self.corpus))) > 1:
            raise InputError("give sentences in one way only: as arguments, with `input` or with `corpus`")

    @property
    def is_raw(self) -> bool:
        """Whether the grammar's tokeniser and sentence splitter apply."""
        return not (self.pretokenized or self.characters)

    @property
    def file(self) -> PathLike | None:
        if self.corpus is None:
            return None if self.path == "-" else self.path
        corpora = list_bundled_files("corpora")
        if self.corpus not in corpora:
            raise InputError(f"`corpus` must be one of {', '.join(corpora)}, got {self.corpus!r}")
        return corpora[self.corpus]

    @property
    def name(self) -> PathLike:
        """The location for messages."""
        return self.file or ("the arguments" if self.arguments else "standard input")

    def read_line_blocks(self) -> Iterator[list[str]]:
        """The lines, in blocks as they arrive. Nothing is opened before the first block is requested."""
        if self.arguments:
            return iter([list(self.arguments)])
        if self.file is None and sys.stdin.isatty():
            logger.warning("Type one sentence per line, and Ctrl-D to end.")
        return read_blocks(self.file, "utf-8" if self.corpus else self.encoding, MAX_SENTENCE_CHARACTERS)

    def tokenize_lines(self, lines: Sequence[str], tokenize: Tokenizer | None = None) -> list[list[str]]:
        """Each line's tokens. `tokenize` applies only to raw text."""
        if self.lowercase:
            lines = [line.lower() for line in lines]
        if self.characters:
            return [list("".join(line.split())) for line in lines]
        return tokenize(lines) if tokenize and self.is_raw else [line.split() for line in lines]

    def tokenize_marked(self, line: MarkedLine, tokenize_lines: Tokenizer) -> MarkedLine:
        """Keeps tags and brackets on their words. A treebank's tokens are split only under `characters`."""
        if self.lowercase:
            line = line._replace(words=[word.lower() for word in line.words])
        if line.is_tokenized and not self.characters:
            return line
        return line.retokenize(tokenize_lines([str(line)])[0])
