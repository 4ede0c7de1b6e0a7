"""The rows of the surprisal table, a block of sentences at a time: one for each token, word or region."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.corpus.markup import find_first_tokens
from pcfgspn.corpus.sentences import Source
from pcfgspn.errors import InputError
from pcfgspn.experiments.sentence_measures import Predictors, SentenceMeasures
from pcfgspn.experiments.stimuli import Stimuli
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.input.text import TextReader

END = "</s>"
UNITS = ("token", "word", "region")
BLOCK_CELL_COUNT = 1 << 20
TYPICAL_ROW_COUNT = 20  # Rows of a sentence, for sizing blocks

Regions = tuple[str, ...]
Rows = list[tuple[Any, ...]]


class SentenceRows(NamedTuple):
    """One sentence's rows, with its failure and its unknown words."""

    rows: Rows
    failure: tuple[str, str] | None  # Status and reason
    unknown_tokens: Sequence[str]  # The tokens that were read as an unknown word or a word class
    word_rows: Rows | None = None  # The rows by word, if `also_by_word` is set


class _Units(NamedTuple):
    """A sentence's tokens, words or regions, excluding its end."""

    texts: Sequence[str]
    start_indices: Sequence[int]  # The index of each unit's first token


@dataclass
class SurprisalRows:
    parser: CoreParser
    source: Source
    stimuli: Stimuli
    unit: str
    predictors: Predictors
    as_text: bool = False  # Floats and booleans are formatted as strings, for TSV and CSV.
    also_by_word: bool = False

    def __post_init__(self) -> None:
        if self.unit not in UNITS:
            raise InputError(f"`unit` must be token, word or region, not {self.unit!r}")
        weights = self.parser.scheduler.weights
        self._reader = TextReader(weights, self.source)
        next_words = min(self.predictors.next_words, len(weights.grammar.words) + 1)
        self.predictors = self.predictors._replace(next_words=next_words)
        first, last = self.predictors.first_columns, self.predictors.last_columns
        self._measure_columns = first + last
        copied = self.stimuli.build_header(self._measure_columns)[len(self._measure_columns) :]
        self.header = first + copied + last
        self.copied = slice(len(first), len(first) + len(copied))
        """The indices of the columns that are copied from the stimuli."""

    def iterate_blocks(self) -> Iterator[list[SentenceRows]]:
        size = max(BLOCK_CELL_COUNT // (TYPICAL_ROW_COUNT * len(self.header)), 8)
        return self._iterate_table_blocks(size) if self.stimuli.sentences else self._iterate_line_blocks(size)

    def _iterate_line_blocks(self, size: int) -> Iterator[list[SentenceRows]]:
        first_id = 1
        for lines in self.stimuli.blocks:
            for start in range(0, len(lines), size):
                texts = lines[start : start + size]
                yield self._measure_sentences(
                    [(str(line),) for line in texts], self._reader.tokenize_block(texts), first_id
                )
                first_id += len(texts)

    def _iterate_table_blocks(self, size: int) -> Iterator[list[SentenceRows]]:
        """A repeated sentence is measured once, and cached until its last occurrence."""
        sentences = self.stimuli.sentences
        remaining_counts = Counter(tuple(sentence.regions) for sentence in sentences)
        measured: dict[Regions, tuple[SentenceRows, list[int], list[int]]] = {}
        for start in range(0, len(sentences), size):
            texts = [tuple(sentence.regions) for sentence in sentences[start : start + size]]
            if new := [text for text in dict.fromkeys(texts) if text not in measured]:
                tokens = self._reader.tokenize_block([" ".join(regions) for regions in new])
                for text, sentence_tokens, result in zip(
                    new, tokens, self._measure_sentences(new, tokens), strict=True
                ):
                    measured[text] = (
                        result,
                        self._assign_regions(self.unit, text, sentence_tokens),
                        self._assign_regions("word", text, sentence_tokens),
                    )
            block = []
            for index, text in enumerate(texts, start):
                remaining_counts[text] -= 1
                result, regions, word_regions = measured[text] if remaining_counts[text] else measured.pop(text)
                word_rows = result.word_rows and self._add_stimulus_cells(index, result.word_rows, word_regions)
                block.append(
                    result._replace(rows=self._add_stimulus_cells(index, result.rows, regions), word_rows=word_rows)
                )
            yield block

    def _add_stimulus_cells(self, index: int, rows: Rows, regions: list[int]) -> Rows:
        """Inserts the stimulus cells, and omits the rows of regions that this occurrence lacks."""
        sentence = self.stimuli.sentences[index]
        cells = [*sentence.cells, sentence.shared]
        split_index = self.copied.start
        return [
            (index + 1, *row[1:split_index], *copied, *row[split_index:])
            for row, region in zip(rows, regions, strict=True)
            if (copied := cells[region]) is not None
        ]

    def _find_token_starts(self, pieces: Sequence[str], tokens: list[str]) -> Sequence[int]:
        if pieces == tokens:
            return range(len(tokens))
        return find_first_tokens([piece.lower() for piece in pieces] if self.source.lowercase else pieces, tokens)

    def _split_into_units(self, unit: str, regions: Regions, tokens: list[str]) -> _Units:
        texts = tokens if unit == "token" else regions if unit == "region" else " ".join(regions).split()
        return _Units(texts, self._find_token_starts(texts, tokens))

    def _assign_regions(self, unit: str, regions: Regions, tokens: list[str]) -> list[int]:
        """The region index of each row. The sentence's end has an additional region."""
        if unit == "token":
            counts = np.diff([*self._find_token_starts(regions, tokens), len(tokens)]).tolist()
        else:
            counts = [len(region.split()) if unit == "word" else 1 for region in regions]
        return [index for index, count in enumerate([*counts, 1]) for _ in range(count)]

    def _measure_sentences(
        self, texts: Sequence[Regions], sentences: list[list[str]], first_id: int = 1
    ) -> list[SentenceRows]:
        """Each sentence's rows without the stimuli's columns."""
        measured = SentenceMeasures(self.parser, sentences, self.predictors)

        def build_unit_rows(unit: str) -> list[Rows]:
            units = [
                self._split_into_units(unit, regions, tokens) for regions, tokens in zip(texts, sentences, strict=True)
            ]
            return self._build_rows(measured, units, first_id)

        results = [SentenceRows(rows, None, ()) for rows in build_unit_rows(self.unit)]
        if self.also_by_word:
            results = [
                result._replace(word_rows=rows) for result, rows in zip(results, build_unit_rows("word"), strict=True)
            ]
        for index, _, status, reason in measured.failures:
            results[index] = results[index]._replace(failure=(status, reason))
        for index, token in measured.unknown_tokens:
            results[index] = results[index]._replace(unknown_tokens=(*results[index].unknown_tokens, token))
        return results

    def _build_rows(self, measured: SentenceMeasures, units: Sequence[_Units], first_id: int) -> list[Rows]:
        counts = np.array([len(sentence_units.texts) + 1 for sentence_units in units])
        sentence_indices = np.repeat(np.arange(len(units)), counts)
        bounds = np.append(0, np.cumsum(counts))
        start_indices = (
            np.fromiter(chain.from_iterable((*sentence_units.start_indices, 0) for sentence_units in units), np.int64)
            + measured.offsets[sentence_indices]
        )
        start_indices[bounds[1:] - 1] = measured.offsets[1:] - 1

        columns = measured.build_columns(start_indices, self.as_text)
        columns["sentence_id"] = (first_id + sentence_indices).tolist()
        columns["token_id"] = (np.arange(len(start_indices)) - bounds[sentence_indices] + 1).tolist()
        columns["token"] = list(chain.from_iterable((*sentence_units.texts, END) for sentence_units in units))
        rows = list(zip(*(columns[name] for name in self._measure_columns), strict=True))
        return [rows[first:end] for first, end in pairwise(bounds.tolist())]
