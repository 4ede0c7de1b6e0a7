"""The sentences of an input in any format, each with the other columns of its table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain, groupby, pairwise

import numpy as np

from pcfgspn.corpus.formats import read_input
from pcfgspn.corpus.markup import MarkedLine, Markup
from pcfgspn.corpus.sentences import Block, Source, split_into_blocks
from pcfgspn.corpus.tables.joining import Cells, Stimulus, join_rows
from pcfgspn.corpus.tables.table import MAX_HEADER_ROW, StimulusTable
from pcfgspn.corpus.treebank import parse_entries
from pcfgspn.errors import InputError
from pcfgspn.experiments.alignment import find_sentence_starts
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.lexicon.english_tokens import tokenize_english
from pcfgspn.grammar.lexicon.sentences import split_running_text

_WORD_WITH_BRACKETS = re.compile(r"[()\s]*([^\s()]*)[\s)]*")
_WORD = re.compile(r"\s*(\S+)")


@dataclass(frozen=True)
class Stimuli:
    """`blocks` has the sentences, and can be iterated once. For a table, `sentences` also has their cells."""

    blocks: Iterator[Block]
    columns: Sequence[str] = ()
    sentences: Sequence[Stimulus] = ()

    def build_header(self, result_columns: Sequence[str]) -> list[str]:
        """`result_columns` and then the table's. A duplicate name gets the prefix `input_`."""
        names = dict.fromkeys(result_columns)
        for name in self.columns:
            while name in names:
                name = f"input_{name}"
            names[name] = None
        return list(names)

    def get_cells(self, sentence_id: int) -> Cells:
        """The table's other columns for a whole sentence."""
        if not self.columns:
            return ()
        sentence = self.sentences[sentence_id - 1]
        return (sentence.cells[0] if len(sentence.cells) == 1 else None) or sentence.shared

    def enumerate_sentences(self) -> Iterator[tuple[int, str | MarkedLine]]:
        """Each sentence with its line number in the table, or else with its 1-based index."""
        texts = chain.from_iterable(self.blocks)
        if not self.sentences:
            return enumerate(texts, 1)
        return zip((sentence.line for sentence in self.sentences), texts, strict=True)


def create_markup(grammar: Grammar, brackets: bool = False, tagged: bool = False) -> Markup:
    labels = grammar.labels or grammar.symbols
    tags = set()
    if tagged:
        word_parents = np.repeat(grammar.parents, np.diff(grammar.offsets))[grammar.children < 0]
        tags = {labels[symbol] for symbol in np.unique(word_parents).tolist()}
    # Above an unlabelled helper symbol, any label may be a word's tag.
    return Markup(brackets, tagged, set(labels), set(labels) - {""} if "" in tags else tags, grammar.word_ids)


def read_stimuli(source: Source, markup: Markup) -> Stimuli:
    """A table is loaded whole, and any other format is streamed."""
    content = read_input(source, markup)
    if not isinstance(content, StimulusTable):
        return Stimuli(_split_paragraph_blocks(content, source, markup) if source.paragraphs else content)
    columns, stimuli = join_rows(content, source)
    if not source.layout.whole_items:
        stimuli = list(_split_between_regions(stimuli))
    if markup.are_trees([" ".join(stimulus.regions) for stimulus in stimuli[:MAX_HEADER_ROW]]):
        trees = [_read_tree_cell(stimulus, source, markup) for stimulus in stimuli]
        stimuli = [stimulus._replace(regions=[str(tree)]) for stimulus, tree in zip(stimuli, trees, strict=True)]
        return Stimuli(split_into_blocks(trees), columns, stimuli)
    if source.paragraphs:
        stimuli = [*_split_cell(stimulus, markup) for stimulus in stimuli]
    return Stimuli(split_into_blocks(" ".join(stimulus.regions) for stimulus in stimuli), columns, stimuli)


def _read_tree_cell(stimulus: Stimulus, source: Source, markup: Markup) -> MarkedLine:
    entries = parse_entries([" ".join(stimulus.regions)], source.name, first_line=stimulus.line)
    trees = [entry.tree for entry in entries] or [None]
    if len(trees) > 1 or len(stimulus.regions) > 1:
        raise InputError("expected one tree in each row, got several", source.name, stimulus.line)
    return markup.read_tree(trees[0], source.name, stimulus.line)


def _split_paragraph_blocks(blocks: Iterator[Block], source: Source, markup: Markup) -> Iterator[Block]:
    """Each argument is a paragraph. A treebank is already split into sentences."""
    for is_text, group in groupby(chain.from_iterable(blocks), lambda line: isinstance(line, str)):
        if is_text and source.arguments:
            group = chain.from_iterable([*str(argument).splitlines(), ""] for argument in group)
        yield from split_into_blocks(_split_running_text(map(str, group), markup) if is_text else group)


def _split_running_text(lines: Iterable[str], markup: Markup) -> Iterator[str]:
    if not (markup.brackets or markup.tagged):
        return split_running_text(lines, tokenize_english)
    paragraphs = (" ".join(group) for has_text, group in groupby(map(str.strip, lines), bool) if has_text)
    return (*_split_marked_paragraph(paragraph, markup) for paragraph in paragraphs)


def _split_marked_paragraph(text: str, markup: Markup) -> list[str]:
    """Finds sentence boundaries in the words alone, and ignores those that are inside a bracket."""
    matches = list((_WORD_WITH_BRACKETS if markup.brackets else _WORD).finditer(text))
    depths = list(accumulate((match[0].count("(") - match[0].count(")") for match in matches), initial=0))
    indices = find_sentence_starts([markup.split_tag(match[1])[0] for match in matches])
    offsets = [matches[index].start() for index in indices if not (markup.brackets and depths[index])]
    return [text[start:end].strip() for start, end in pairwise([0, *offsets, len(text)])]


def _split_between_regions(stimuli: Iterable[Stimulus]) -> Iterator[Stimulus]:
    """Splits each stimulus into sentences, and omits a sentence for which its participant has no row."""
    find_starts = cache(lambda regions: list(find_sentence_starts(regions)))  # Participants share their texts.
    for stimulus in stimuli:
        if len(stimulus.regions) == 1:
            yield stimulus
            continue
        for start, end in pairwise([0, *find_starts(tuple(stimulus.regions)), len(stimulus.regions)]):
            cells = stimulus.cells[start:end]
            if any(row is not None for row in cells):
                yield stimulus._replace(regions=stimulus.regions[start:end], cells=cells)


def _split_cell(stimulus: Stimulus, markup: Markup) -> list[Stimulus]:
    """The sentences in a cell of running text, each with the cells of that row."""
    texts = _split_running_text(stimulus.regions[0].splitlines(), markup) if len(stimulus.regions) == 1 else ()
    return [stimulus._replace(regions=[text]) for text in texts] or [stimulus]
