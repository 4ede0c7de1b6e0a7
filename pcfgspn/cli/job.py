"""The objects that the shared options describe: a parser, and its input."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

from pcfgspn.cli.options import load_grammar
from pcfgspn.corpus.markup import Markup
from pcfgspn.corpus.sentences import Source, TableLayout
from pcfgspn.experiments.stimuli import Stimuli, create_markup, read_stimuli
lazy from pcfgspn.corpus.example_files import ExampleReader
lazy from pcfgspn.corpus.examples import Examples
lazy from pcfgspn.grammar.grammar import Grammar
lazy from pcfgspn.grammar.lexicon.sentences import split_sentences
lazy from pcfgspn.parsing.core import CoreParser
lazy from pcfgspn.parsing.input.encoding import Lines
lazy from pcfgspn.parsing.input.text import TextReader

type Options = dict[str, Any]


class Job(NamedTuple):
    parser: CoreParser
    source: Source
    stimuli: Stimuli
    markup: Markup = Markup()
    given: Sequence[str] = ()
    without: Sequence[str] = ()

    def encode_blocks(self, max_line_count: int | None = None, patterns: bool = False) -> Iterator[Lines]:
        """The input with its evidence, in blocks of at most `max_line_count` lines."""
        blocks = self.stimuli.blocks
        if max_line_count:
            blocks = (*batched(block, max_line_count, strict=False) for block in blocks)
        weights = self.parser.scheduler.weights
        return TextReader(weights, self.source, self.markup, self.given, self.without, patterns).encode_blocks(blocks)


def create_source(sentences: Options, layout: Options, encoding: str, weighted: bool = False) -> Source:
    return Source(**sentences, layout=TableLayout(**layout), encoding=encoding, weighted=weighted)


def start_job(
    grammar: Options, source: Source, engine: Options, evidence: Options | None = None, stimuli: Stimuli | None = None
) -> Job:
    """`stimuli` replaces the sentences of `source`."""
    loaded = load_grammar(grammar, source.encoding)
    constraints = dict(evidence or {})
    markup = create_markup(loaded, constraints.pop("brackets", False), constraints.pop("tagged", False))
    stimuli = stimuli or read_stimuli(source, markup)
    # `CoreParser` is used last, so that a bad file is reported before numba is imported.
    return Job(CoreParser(loaded, **engine), source, stimuli, markup, **constraints)


def read_examples(source: Source, grammar: Grammar | None, brackets: bool, tagged: bool) -> Examples:
    """Training text, tokenised by the initial `grammar` if there is one."""
    if grammar is None:
        reader = ExampleReader(source, Markup(brackets, tagged))
    else:
        split = split_sentences if grammar.lexicon.splits_sentences and source.is_raw else None
        reader = ExampleReader(source, create_markup(grammar, brackets, tagged), grammar.tokenize, split)
    return reader.read_examples(read_stimuli(source, reader.markup).enumerate_sentences())
