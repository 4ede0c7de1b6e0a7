"""Training examples from plain, weighted, tagged or bracketed lines, or from a treebank's sentences."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pcfgspn.corpus.examples import Example, Examples
from pcfgspn.corpus.markup import MarkedLine, Markup
from pcfgspn.corpus.sentences import Source, Tokenizer, split_into_blocks
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike


@dataclass(frozen=True)
class ExampleReader:
    """`tokenize` and `split` are the grammar's tokeniser and sentence splitter, if it has them."""

    source: Source
    markup: Markup = field(default_factory=Markup)
    tokenize: Tokenizer | None = None
    split: Callable[[list[str]], list[list[str]]] | None = None

    def read_examples(self, lines: Iterable[tuple[int, str | MarkedLine]]) -> Examples:
        """`lines` are the source's sentences with their line numbers."""
        return Examples(self._iterate_examples(lines))

    def _iterate_examples(self, lines: Iterable[tuple[int, str | MarkedLine]]) -> Iterator[Example]:
        source = self.source
        path = None if source.arguments else source.name
        for block in split_into_blocks(lines):
            rows = []
            for line, text in block:
                if isinstance(text, MarkedLine):
                    yield from self._convert_tokenized(text)
                elif not source.weighted:
                    rows.append((line, 1.0, text))
                elif text.strip():
                    rows.append((line, *_split_weight(text, path, line)))
            if self.markup.brackets or self.markup.tagged:
                for line, weight, text in rows:
                    for marked in self._read_marked(text, path, line):
                        yield Example(marked.words, weight, marked.brackets, path, line, marked.tags)
                continue
            sentences = self._tokenize_lines([text for _, _, text in rows])
            for (line, weight, _), tokens in zip(rows, sentences, strict=True):
                for sentence in self.split(tokens) if self.split else [tokens]:
                    yield Example(sentence, weight, (), path, line)

    def _tokenize_lines(self, lines: Sequence[str]) -> list[list[str]]:
        return self.source.tokenize_lines(lines, self.tokenize)

    def _convert_tokenized(self, sentence: MarkedLine) -> Iterator[Example]:
        if self.source.weighted:
            raise InputError("a treebank has no weights; omit `weighted`", sentence.path)
        if sentence.words:  # The reader has already reported a malformed tree.
            words, tags, brackets, _, path, line = self.source.tokenize_marked(sentence, self._tokenize_lines)
            yield Example(words, 1.0, brackets, path, line, tags)

    def _read_marked(self, text: str, path: PathLike | None, line: int) -> list[MarkedLine]:
        """The sentences of a line that has tags or brackets."""
        try:
            marked = self.source.tokenize_marked(self.markup.read_line(text), self._tokenize_lines)
        except InputError as error:
            raise InputError(str(error), path, line) from None
        return marked.split_sentences(list(map(len, self.split(marked.words)))) if self.split else [marked]


def _split_weight(text: str, path: PathLike | None, line: int) -> tuple[float, str]:
    number, *sentence = text.split(maxsplit=1)
    try:
        return float(number), "".join(sentence)
    except ValueError:
        cause = f"with `weighted` a line starts with a number such as 2 or 0.5, got {number[:40]!r}"
        raise InputError(cause, path, line) from None
