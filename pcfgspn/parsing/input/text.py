"""Lines of text as the command line takes them: raw, tokenised, or with tags and brackets written in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from pcfgspn.corpus.markup import MarkedLine, Markup
from pcfgspn.corpus.sentences import Block, Source
from pcfgspn.errors import InputError
from pcfgspn.parsing.input.encoding import Lines, encode
from pcfgspn.parsing.input.reading import EvidenceArguments, mark_sentence_breaks, split_pattern
from pcfgspn.parsing.weights import Weights


@dataclass
class TextReader:
    """Tokenises and encodes the blocks of a `source`. `given` and `without` apply to every sentence."""

    weights: Weights
    source: Source
    markup: Markup = field(default_factory=Markup)
    given: Sequence[str] = ()
    without: Sequence[str] = ()
    patterns: bool = False

    def __post_init__(self) -> None:
        self._grammar = self.weights.grammar
        self._splits_sentences = self.source.is_raw and self._grammar.lexicon.splits_sentences

    def tokenize_block(self, block: Block) -> list[list[str]]:
        """Each line's tokens, with its sentence boundaries. Inline tags and brackets are not interpreted."""
        if block and isinstance(block[0], MarkedLine):
            return [line.words for line in self._read_marked_lines(block, 1)]
        tokens = self._tokenize_lines(cast(Sequence[str], block))
        return list(map(mark_sentence_breaks, tokens)) if self._splits_sentences else tokens

    def encode_blocks(self, blocks: Iterable[Block]) -> Iterator[Lines]:
        first_id = 1
        for block in blocks:
            sentences: list[Any]
            brackets = None
            if self.markup.tagged or self.markup.brackets:
                marked = list(self._read_marked_lines(block, first_id))
                sentences = list(map(self._attach_tags, marked))
                brackets = [line.brackets for line in marked] if self.markup.brackets else None
            else:
                sentences = self.tokenize_block(block)
            evidence = EvidenceArguments(brackets, self.given, self.without, first_id=first_id)
            yield encode(self.weights, sentences, evidence, patterns=self.patterns)
            first_id += len(block)

    def _tokenize_lines(self, lines: Sequence[str]) -> list[list[str]]:
        def tokenize(texts: Sequence[str]) -> list[list[str]]:
            return self.source.tokenize_lines(texts, self._grammar.tokenize)

        return [split_pattern(line, tokenize) for line in lines] if self.patterns else tokenize(lines)

    def _read_marked_lines(self, block: Block, first_id: int) -> Iterator[MarkedLine]:
        for sentence_id, line in enumerate(block, first_id):
            try:
                marked = self.markup.read_line(line) if isinstance(line, str) else line
            except InputError as error:
                raise InputError(f"sentence {sentence_id}: {error}", self.source.file) from None
            yield self.source.tokenize_marked(marked, self._tokenize_lines)

    def _attach_tags(self, line: MarkedLine) -> list[Any]:
        tokens = [(word, line.tags[index]) if index in line.tags else word for index, word in enumerate(line.words)]
        return mark_sentence_breaks(tokens, line.words) if self._splits_sentences and not line.is_tokenized else tokens
