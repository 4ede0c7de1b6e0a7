"""The inside and outside values of one line, by label and span."""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.graph.semirings import LOG
from pcfgspn.parsing.inference import Inference, RequiredValues, infer
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.weights import Weights


class ChartValues:
    """For a `corpus` of one line. If it has several sentences, only the root spans more than one."""

    def __init__(self, weights: Weights, corpus: Encoded) -> None:
        sentences = corpus.sentences
        self._root = weights.labels.root
        self._offsets = sentences.offsets.tolist()
        indices = np.arange(len(sentences))[:, None]
        self._sentences = [_SentenceValues(weights, sentences.build_batch(index)) for index in indices]
        self.log_prob = sum(sentence.log_prob for sentence in self._sentences)

    def compute_log_values(self, spans: list[tuple[int, int, int]], outside: bool) -> np.ndarray:
        """The log inside or outside value of each (label, start, end) in `spans`."""
        labels, starts, ends = np.array(spans, np.int64).reshape(-1, 3).T
        values = np.full(len(spans), -math.inf)
        if len(self._sentences) > 1:
            values[(labels == self._root) & (ends - starts == self._offsets[-1])] = 0.0 if outside else self.log_prob
        for sentence, (first, last) in zip(self._sentences, pairwise(self._offsets), strict=True):
            if not (mask := (first <= starts) & (ends <= last)).any():
                continue
            local_spans = labels[mask], starts[mask] - first, ends[mask] - first
            if outside:
                log_context = sum(other.log_prob for other in self._sentences if other is not sentence)
                values[mask] = sentence.compute_log_outside(*local_spans) + log_context
            else:
                values[mask] = sentence.compute_log_inside(*local_spans)
        return values


class _SentenceValues:
    def __init__(self, weights: Weights, batch: Batch) -> None:
        self._weights = weights
        self._evidence = build_evidence(weights, batch)
        log_spellings = np.zeros(batch.words.size) if batch.log_spellings is None else batch.log_spellings[0]
        self._log_spellings = np.append(0, log_spellings.cumsum())  # Of the first 0 to n tokens
        self._symbols_by_label = weights.groups.argsort(kind="stable")
        self._label_offsets = weights.groups[self._symbols_by_label].searchsorted(np.arange(weights.labels.hidden + 1))
        self._sums = infer(weights, self._evidence, reads=RequiredValues.EVERY_INSIDE)
        self.log_prob = float(self._sums.log_z[0])

    @cached_property
    def _log_sums(self) -> Inference:
        """Has the outside values that `_sums` lacks: of symbols with no inside value, and of sentences with no tree."""
        return infer(self._weights, self._evidence, LOG, reads=RequiredValues.EVERY_INSIDE)

    def _list_symbols(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The symbols of all `labels`, concatenated, and each symbol's index in `labels`."""
        offsets = self._label_offsets[labels]
        counts = self._label_offsets[labels + 1] - offsets
        return self._symbols_by_label[concatenate_ranges(offsets, counts)], np.arange(len(labels)).repeat(counts)

    def compute_log_inside(self, labels: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        symbols, rows = self._list_symbols(labels)
        inside = self._sums.get_log_inside(self._evidence.graph.get_node(starts, ends)[rows], symbols, item=0)
        return _sum_logs_by_row(len(labels), rows, inside) + self._log_spellings[ends] - self._log_spellings[starts]

    def compute_log_outside(self, labels: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        symbols, rows = self._list_symbols(labels)
        nodes = self._evidence.graph.get_node(starts, ends)[rows]
        inside = self._sums.get_log_inside(nodes, symbols, item=0)
        totals = _sum_logs_by_row(len(labels), rows, inside)
        needs_logs = (totals[rows] == -math.inf) | (self.log_prob == -math.inf)
        terms = np.full(len(symbols), -math.inf)
        if (mask := ~needs_logs & (inside > -math.inf)).any():
            # A label's symbols are weighted by their inside values, so that inside times outside is its total weight.
            log_fractions = inside[mask] - totals[rows[mask]]
            terms[mask] = log_fractions + self._sums.compute_log_outside(nodes[mask], symbols[mask], item=0)
        if needs_logs.any():
            terms[needs_logs] = self._log_sums.compute_log_outside(nodes[needs_logs], symbols[needs_logs], item=0)
        log_spellings = self._log_spellings[starts] + self._log_spellings[-1] - self._log_spellings[ends]
        return _sum_logs_by_row(len(labels), rows, terms) + log_spellings


def _sum_logs_by_row(row_count: int, rows: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """As `LOG.sum_into`, which is slower on the few terms of one label."""
    sums = np.full(row_count, -math.inf)
    np.logaddexp.at(sums, rows, logs)
    return sums
