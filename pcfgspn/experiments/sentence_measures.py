"""Per-token measures of sentences, and their aggregation over words or regions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.experiments.structure import DEPTHS, NODE_COUNTS, compute_structure_columns
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode.measures import MeasureOptions, compute_measures, iterate_failures
from pcfgspn.parsing.input.encoding import Lines, encode

COLUMNS = (
    *("sentence_id", "token_id", "token", "surprisal", "status", "unknown", "entropy", "entropy_reduction"),
    *("syntactic_surprisal", "lexical_surprisal", "next_entropy", "reason"),
)
STRUCTURE_COLUMNS = ("tag", *NODE_COUNTS, *DEPTHS, "open_nodes")

Columns = dict[str, list[Any]]


class Predictors(NamedTuple):
    """The optional predictors of a surprisal table."""

    entropy: bool = False
    next_words: int = 0
    structure: bool = False

    @property
    def first_columns(self) -> list[str]:
        ranks = range(1, self.next_words + 1)
        return [*COLUMNS, *(f"next_{part}_{rank}" for rank in ranks for part in ("word", "prob"))]

    @property
    def last_columns(self) -> list[str]:
        """These follow the stimulus columns, whose indices therefore do not depend on them."""
        return [*STRUCTURE_COLUMNS] * self.structure + ["sentence_final"] * (self.structure or self.entropy)


class SentenceMeasures:
    """Arrays have a row for each token and for each sentence's end."""

    def __init__(self, parser: CoreParser, sentences: Sequence[list[str]], predictors: Predictors) -> None:
        self._corpus = corpus = encode(parser.scheduler.weights, sentences, keep_words=False).corpus
        self._predictors = predictors
        options = MeasureOptions(predictors.entropy, predictors.next_words, open_nodes=predictors.structure)
        self._measures = compute_measures(parser.scheduler, corpus, options)
        self._structure = compute_structure_columns(parser, Lines(sentences, corpus)) if predictors.structure else {}
        self.offsets = self._measures.offsets
        self.failures = list(iterate_failures(parser.scheduler, corpus, sentences, self._measures))
        """The sentence index, the first token with no finite value, the status and the reason."""
        self.unknown_tokens = [
            (index, token) for index, token in corpus.iterate_unseen_tokens(sentences) if not corpus.unreadable[index]
        ]
        """The sentence index and the token, for tokens that were read as an unknown word or a word class."""

    def build_columns(self, start_indices: np.ndarray, as_text: bool) -> Columns:
        """One row for each group of rows that begins at one of `start_indices`. `as_text` is for TSV and CSV."""
        groups = _RowGroups(start_indices, self.offsets[-1], as_text)
        booleans = ("FALSE", "TRUE") if as_text else (False, True)  # R parses only this spelling as logical.
        merged = (
            self._measures.merge_rows(start_indices)
            if len(start_indices) < self.offsets[-1] or groups.blank.any()
            else self._measures
        )

        def reduce_any(flags: np.ndarray) -> list[Any]:
            by_row = np.insert(flags, self._corpus.offsets[1:], False)
            return np.array(booleans, object)[
                (np.logical_or.reduceat(by_row, start_indices) & ~groups.blank).astype(int)
            ].tolist()

        columns = {name: groups.format_cells(getattr(merged, name)) for name in _MEASURES}
        columns |= self._build_status_columns(groups) | {"unknown": reduce_any(self._corpus.tokens.unseen)}
        if merged.next_words is not None and merged.next_probabilities is not None:
            for rank in range(merged.next_words.shape[1]):
                columns[f"next_word_{rank + 1}"] = groups.format_cells(merged.next_words[:, rank])
                columns[f"next_prob_{rank + 1}"] = groups.format_cells(merged.next_probabilities[:, rank])
        if self._predictors.last_columns:
            sentence_ends = self._corpus.sentences.offsets[1:]
            columns["sentence_final"] = reduce_any(np.isin(np.arange(self._corpus.offsets[-1]), sentence_ends - 1))
        if self._structure:
            columns |= self._build_structure_columns(groups) | {"open_nodes": groups.format_cells(merged.open_nodes)}
        return columns

    def _build_status_columns(self, groups: _RowGroups) -> Columns:
        if not self.failures and not groups.blank.any():
            return {"status": ["ok"] * len(groups.start_indices), "reason": [None] * len(groups.start_indices)}
        statuses = np.full(self.offsets[-1], "ok", object)
        reasons = np.full(self.offsets[-1], None)
        for index, position, status, reason in self.failures:
            failed = slice(self.offsets[index] + position, self.offsets[index + 1])
            statuses[failed] = status
            reasons[failed] = reason
        return {
            "status": np.where(groups.blank, "empty", statuses[groups.last_indices]).tolist(),
            "reason": np.where(groups.blank, "the region is blank", reasons[groups.last_indices]).tolist(),
        }

    def _build_structure_columns(self, groups: _RowGroups) -> Columns:
        counts = {name: np.add.reduceat(self._structure[name], groups.start_indices) for name in NODE_COUNTS}
        counts |= {name: self._structure[name][groups.last_indices] for name in DEPTHS}
        columns = {name: groups.format_cells(column, as_integers=True) for name, column in counts.items()}
        tags = self._structure["tag"].tolist()
        bounds = pairwise([*groups.start_indices.tolist(), len(tags)])
        return columns | {"tag": [" ".join(filter(None, tags[first:end])) or None for first, end in bounds]}


_MEASURES = ("surprisal", "entropy", "entropy_reduction", "syntactic_surprisal", "lexical_surprisal", "next_entropy")


class _RowGroups:
    """Consecutive groups of `count` rows in total. A blank region is an empty group."""

    def __init__(self, start_indices: np.ndarray, count: int, as_text: bool) -> None:
        self.start_indices = start_indices
        self._as_text = as_text
        self.last_indices = np.append(start_indices[1:], count) - 1
        self.blank = self.last_indices < start_indices

    def format_cells(self, column: np.ndarray | None, as_integers: bool = False) -> list[Any]:
        """Values that were not computed become None."""
        if column is None:
            return [None] * len(self.blank)
        is_missing = self.blank | (column != column)
        if as_integers:
            column = np.where(is_missing, 0, column).astype(int)
        elif self._as_text and column.dtype == float:
            # Formatting floats is slower than parsing with a small grammar, so each is formatted once.
            distinct, value_indices = np.unique(column, return_inverse=True)
            column = np.array(list(map(repr, distinct.tolist())), object)[value_indices]
        cells = column.tolist()
        for index in np.flatnonzero(is_missing).tolist():
            cells[index] = None
        return cells
