"""Surprisal (Hale 2001), entropy and the next word, for each token of each sentence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import COMPLEX_STEP
from pcfgspn.parsing.decode.failures import explain_failure
from pcfgspn.parsing.inference import RequiredValues
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.input.evidence_builder import Batch
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.prefix.prefixes import Prefixes, shift_right
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.weights import NO_WORD

LN2 = np.log(2)
SURPRISALS = ("surprisal", "syntactic_surprisal", "lexical_surprisal")

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Measures:
    """Columns with a row for each token, and one for each sentence's end. Sentence s starts at `offsets[s]`.

    Surprisals and entropies are in bits. An impossible token's surprisal is infinite, and whatever is not computed
    is NaN. Entropies, next words and open nodes are those after the row's token.
    """

    offsets: np.ndarray
    surprisal: np.ndarray
    syntactic_surprisal: np.ndarray
    lexical_surprisal: np.ndarray
    entropy: np.ndarray | None = None
    entropy_before: np.ndarray | None = None
    next_entropy: np.ndarray | None = None
    next_words: np.ndarray | None = None  # (rows, K) strings; None where fewer words are possible
    next_probabilities: np.ndarray | None = None  # (rows, K)
    open_nodes: np.ndarray | None = None

    @property
    def entropy_reduction(self) -> np.ndarray | None:
        if self.entropy is None or self.entropy_before is None:
            return None
        finite = np.isfinite(self.entropy_before) & np.isfinite(self.entropy)
        return np.where(finite, _compute_decrease(self.entropy_before, self.entropy), np.nan)

    def by_sentence(self, column: np.ndarray) -> list[np.ndarray]:
        return [column[begin:end] for begin, end in pairwise(self.offsets.tolist())]

    def merge_rows(self, start_offsets: np.ndarray) -> Measures:
        """A row for each run of rows. Runs start at `start_offsets`, which include each sentence's first row."""
        last_rows = np.append(start_offsets, len(self.surprisal))[1:] - 1
        columns = {
            name: column[last_rows] for name, column in vars(self).items() if name != "offsets" and column is not None
        }
        for name in SURPRISALS:
            column = getattr(self, name)
            impossible = np.logical_or.reduceat(np.isinf(column), start_offsets)
            columns[name] = np.where(impossible, np.inf, np.add.reduceat(column, start_offsets))
        if self.entropy_before is not None:
            columns["entropy_before"] = self.entropy_before[start_offsets]
        return Measures(np.searchsorted(start_offsets, self.offsets), **columns)


def _compute_decrease(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """before - after, for logs that cannot rise. A difference within their rounding error is 0."""
    with np.errstate(invalid="ignore"):
        decrease = before - after
    return np.where(decrease <= 2.0**-49 * (1 + np.abs(before)), 0.0, decrease)


class MeasureOptions(NamedTuple):
    """The measures to compute in addition to surprisal."""

    entropy: bool = False
    next_words: int = 0
    open_nodes: bool = False

    def allocate_columns(self, shape: tuple[int, ...]) -> Columns:
        names = [*SURPRISALS]
        if self.entropy:
            names += ["entropy", "entropy_before"]
        if self.entropy or self.next_words:
            names.append("next_entropy")
        if self.open_nodes:
            names.append("open_nodes")
        columns = {name: np.full(shape, np.nan) for name in names}
        if self.next_words:
            columns["next_words"] = np.full((*shape, self.next_words), None)
            columns["next_probabilities"] = np.full((*shape, self.next_words), np.nan)
        return columns


def _compute_surprisals(prefixes: Prefixes, log_spellings: np.ndarray | None) -> Columns:
    before, tagged, after = prefixes.log_before, prefixes.compute_log_tagged(), prefixes.log_prefixes.real
    spelling = 0 if log_spellings is None else -np.pad(log_spellings, [(0, 0), (0, 1)])
    possible = after > -np.inf
    otherwise = np.where(shift_right(0, after) > -np.inf, np.inf, np.nan)
    return {
        "surprisal": np.where(possible, (_compute_decrease(before, after) + spelling) / LN2, otherwise),
        "syntactic_surprisal": np.where(possible, _compute_decrease(before, tagged) / LN2, otherwise),
        "lexical_surprisal": np.where(possible, (_compute_decrease(tagged, after) + spelling) / LN2, np.nan),
    }


def _measure_batch(options: MeasureOptions, model: Model, batch: Batch, arena: Arena) -> Columns:
    """(B, n + 1) columns. Each pass overwrites the arena, so the one before it is read first."""
    size, length = batch.words.shape
    columns = options.allocate_columns((size, length + 1))
    if options.open_nodes:
        prefixes = Prefixes(model.open_node_weights, batch.words, arena)
        columns["open_nodes"] = prefixes.compute_open_nodes()
    if options.entropy:
        entropies = model.entropies
        is_infinite = (
            entropies.infinite_mass is not None
            and Prefixes(entropies.infinite_mass, batch.words, arena).log_prefixes.imag > 0
        )
        prefixes = Prefixes(entropies.means, batch.words, arena)
        logs = prefixes.log_prefixes
        bits = np.where(is_infinite, np.inf, _compute_decrease(logs.real, logs.imag / COMPLEX_STEP) / LN2)
        columns["entropy"] = np.where(logs.real > -np.inf, bits, np.nan)
        columns["entropy_before"] = shift_right(entropies.start_entropy / LN2, columns["entropy"])
    elif not options.open_nodes:
        reads = RequiredValues.TREES if options.next_words else RequiredValues.OBSERVED_WORDS
        prefixes = Prefixes(model.prefix_weights, batch.words, arena, reads)

    if options.entropy or options.next_words:
        # No word follows the end, or an impossible token.
        emissions = model.emissions
        rows = np.nonzero(prefixes.log_prefixes.real[:, :-1] > -np.inf)
        predictions = emissions.predict_words(prefixes.compute_next_tags()[:, 1:][rows], options.next_words)
        columns["next_entropy"][rows] = predictions.entropy
        if options.next_words:
            columns["next_words"][rows] = emissions.names[predictions.words]
            columns["next_probabilities"][rows] = predictions.probabilities
    return columns | _compute_surprisals(prefixes, batch.log_spellings)


def _select_sentences(scheduler: Scheduler, corpus: Encoded, downward: bool) -> np.ndarray:
    """The indices of the sentences to run. The tokens before one that cannot be read still have values."""
    if corpus.evidence is not None:
        raise InputError("word-by-word probabilities take plain `sentences`, with no tags, brackets or constraints")
    _ = scheduler.model.prefix_weights  # Rejects a divergent grammar, even with no sentence.
    return np.flatnonzero(~scheduler.exceeds_limits(corpus.sentences.lengths, downward))


def compute_measures(scheduler: Scheduler, corpus: Encoded, options: MeasureOptions) -> Measures:
    """Surprisal, given that the sentence is finite, and the measures in `options`."""
    if options.next_words < 0:
        raise InputError(f"`next_words` must be at least 0, got {options.next_words}")
    options = options._replace(next_words=min(options.next_words, len(scheduler.weights.grammar.words) + 1))
    sentences = corpus.sentences
    offsets = sentences.offsets + np.arange(len(sentences) + 1)
    columns = options.allocate_columns((offsets[-1],))
    downward = options.entropy  # Complex entries take the memory of a downward pass.
    runnable = _select_sentences(scheduler, corpus, downward)
    for indices, batch_result in scheduler.map_batches(partial(_measure_batch, options), sentences, runnable, downward):
        rows = offsets[indices, None] + np.arange(batch_result["surprisal"].shape[1])
        for name, column in batch_result.items():
            columns[name][rows] = column

    if corpus.has_multi_sentence_lines:
        # A line has one row for its end, which takes the surprisal of all its sentences' ends.
        ends = offsets[1:] - 1
        last_ends = ends[corpus.first_sentences[1:] - 1]
        for name in SURPRISALS:
            columns[name][last_ends] = corpus.sum_by_line(columns[name][ends])
        columns = {name: np.delete(column, np.setdiff1d(ends, last_ends), axis=0) for name, column in columns.items()}
    return Measures(corpus.offsets + np.arange(len(corpus) + 1), **columns)


def _compute_next_tags(model: Model, batch: Batch, arena: Arena) -> np.ndarray:
    return Prefixes(model.prefix_weights, batch.words, arena).compute_next_tags()


def compute_next_word_probs(scheduler: Scheduler, corpus: Encoded) -> list[np.ndarray]:
    """For each line, (n + 1, V + 1). A row is NaN after an impossible token, or in a sentence that is too long."""
    indices = _select_sentences(scheduler, corpus, downward=False)
    emissions = scheduler.model.emissions
    sentences = corpus.sentences
    tags = [np.full((length + 1, len(emissions.tags) + 1), np.nan) for length in sentences.lengths.tolist()]
    for batch_indices, batch_result in scheduler.map_batches(_compute_next_tags, sentences, indices):
        for index, sentence_tags in zip(batch_indices.tolist(), batch_result, strict=True):
            tags[index] = sentence_tags

    tables = []
    for first, last in pairwise(corpus.first_sentences.tolist()):
        rows = np.concatenate([*(sentence_tags[:-1] for sentence_tags in tags[first:last]), tags[last - 1][-1:]])
        tables.append(emissions.compute_word_probabilities(rows))
        tables[-1][np.isnan(rows[:, 0])] = np.nan
    return tables


def iterate_failures(
    scheduler: Scheduler, corpus: Encoded, sentences: Sequence[Sequence[str]], measures: Measures
) -> Iterator[tuple[int, int, str, str]]:
    """Each failed sentence's index, its first row with no finite surprisal, the status and the reason."""
    for index in np.flatnonzero(~np.isfinite(measures.surprisal[measures.offsets[1:] - 1])).tolist():
        tokens = sentences[index]
        values = measures.surprisal[measures.offsets[index] : measures.offsets[index + 1]]
        position = int(np.argmin(np.isfinite(values)))
        status, reason = explain_failure(scheduler, corpus, index, tokens, measures.entropy is not None)
        if status == "no_parse" and position == len(tokens):
            reason = f"no sentence ends after '{tokens[-1]}' (token {position})"
        elif status in ("no_parse", "unknown_word") and corpus.get_words(index)[position] != NO_WORD:
            status, reason = "no_parse", f"no sentence has '{tokens[position]}' here (token {position + 1})"
        yield index, position, status, reason
