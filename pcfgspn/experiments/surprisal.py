"""Surprisal as a tidy table, with a row for each token, word or region."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pcfgspn.corpus.sentences import Source, TableLayout
from pcfgspn.errors import InputError
from pcfgspn.experiments.rows import SurprisalRows
from pcfgspn.experiments.sentence_measures import Predictors
from pcfgspn.experiments.stimuli import Stimuli, create_markup, read_stimuli
from pcfgspn.files import PathLike
from pcfgspn.parsing.core import CoreParser


@dataclass(frozen=True)
class SurprisalTable:
    """`pandas.DataFrame(table.rows, columns=table.columns)` loads it. A value that was not computed is None."""

    columns: list[str]
    rows: list[tuple[Any, ...]] = field(repr=False)

    def __getitem__(self, column: str) -> list[Any]:
        if column not in self.columns:
            raise KeyError(column)
        index = self.columns.index(column)
        return [row[index] for row in self.rows]


def _to_name_tuple(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def surprisal_table(
    parser: CoreParser,
    source: PathLike | Iterable[str],
    *,
    unit: str = "token",
    input_format: str = "auto",
    column: str | Iterable[str] | None = None,
    item: str | Iterable[str] | None = None,
    order: str | None = None,
    sheet: str | None = None,
    whole_items: bool = False,
    paragraphs: bool = False,
    pretokenized: bool = False,
    lowercase: bool = False,
    characters: bool = False,
    encoding: str = "utf-8",
    entropy: bool = False,
    next_words: int = 0,
    structure: bool = False,
) -> SurprisalTable:
    """The table of `pcfgspn surprisal`, for a list of sentences or for the path of a text or a stimulus table.

    There is a row for each `unit` (token, word or region) and for each sentence's end. `column` names a
    table's text, or its regions from left to right, and its other columns are copied, as text. `item` and `order`
    say how rows of words or regions are joined, where that cannot be seen from the table.
    """
    reading: dict[str, Any] = {
        "input_format": input_format,
        "layout": TableLayout(_to_name_tuple(column), _to_name_tuple(item), order, sheet, whole_items),
        "pretokenized": pretokenized,
        "lowercase": lowercase,
        "paragraphs": paragraphs,
        "characters": characters,
    }
    if isinstance(source, str | os.PathLike):
        if not os.path.exists(source):  # noqa: PTH110  (Path.exists raises on a sentence too long to be a name.)
            raise InputError("no such file; to measure a sentence, put it in a list", source)
        text = Source(path=source, encoding=encoding, **reading)
    else:
        text = Source(list(source), **reading)
        for sentence in text.arguments:
            if not isinstance(sentence, str):
                remedy = "join tokens with spaces, and give `pretokenized=True`"
                raise InputError(f"each sentence must be a string, but `source` has {sentence!r:.60}; {remedy}")
    markup = create_markup(parser.scheduler.weights.grammar)
    stimuli = read_stimuli(text, markup) if text.arguments or text.path else Stimuli(iter([]))
    table = SurprisalRows(parser, text, stimuli, unit, Predictors(entropy, next_words, structure))
    return SurprisalTable(
        table.header, [row for block in table.iterate_blocks() for sentence in block for row in sentence.rows]
    )
