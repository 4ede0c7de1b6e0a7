"""Splits a corpus into chunks of batches, and runs them within the limits on length and memory.

The split depends only on the grammar and the sentences, so results do not depend on the number of workers.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.execution import Executor
from pcfgspn.execution.memory import reserve_memory
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import REAL
from pcfgspn.graph.vector.layers import BilinearTable
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.input.evidence_builder import Batch
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.topology import RULES
from pcfgspn.parsing.weights import Weights

CHUNK_COST = 1_000_000  # About ten milliseconds
MAX_CACHED_ARENA_BYTES = 128 << 20  # A thread frees a larger arena after each chunk.

MAX_LENGTH = 500
SMALL_GRAMMAR_RULES, SMALL_GRAMMAR_MAX_LENGTH = 64, 2000


def get_default_max_length(grammar: Grammar) -> int:
    """Time grows with the number of binary rules. A rule with k children makes k - 1 of them."""
    binary_rule_count = np.maximum(np.diff(grammar.offsets) - 1, 0).sum()
    return SMALL_GRAMMAR_MAX_LENGTH if binary_rule_count <= SMALL_GRAMMAR_RULES else MAX_LENGTH


@dataclass(frozen=True)
class Scheduler:
    """Runs tasks on batches of sentences with one `model`."""

    model: Model
    executor: Executor
    max_length: int
    max_memory: int
    sizing_weights: Weights | None = None  # Those of the tasks' largest chart, if they are not the model's

    @property
    def weights(self) -> Weights:
        return self.model.weights

    def adapt_to_corpus(self, corpus: Encoded) -> Scheduler:
        """With a model that accepts the evidence of `corpus`."""
        return replace(self, model=self.model.tagging_model or self.model) if corpus.has_tags else self

    def estimate_bytes(self, lengths: Any, downward: bool) -> Any:
        return _estimate_bytes(self.sizing_weights or self.weights, np.minimum(lengths, self.max_length), downward)

    def exceeds_limits(self, lengths: Any, downward: bool = False) -> Any:
        """For each of `lengths`, whether it exceeds `max_length` or `max_memory`."""
        return (lengths > self.max_length) | (self.estimate_bytes(lengths, downward) > self.max_memory)

    def find_runnable(self, sentences: Encoded, downward: bool = False) -> np.ndarray:
        """The indices of the `sentences` that are within the limits and have only tokens that the grammar accepts."""
        return np.flatnonzero(~(sentences.unreadable | self.exceeds_limits(sentences.lengths, downward)))

    def map_chunks[Result](
        self,
        task: Callable[[Model, Sequence[Batch], Arena], Result],
        sentences: Encoded,
        indices: np.ndarray,
        downward: bool = False,
    ) -> Iterator[Result]:
        """The result of `task` for each chunk of the `sentences` at `indices`."""
        chunks = _split_into_chunks(self.sizing_weights or self.weights, sentences, indices, downward)
        return self.executor.map(_run_chunk, _Job(self.model, task, self.max_memory, per_batch=False), chunks)

    def map_batches[Result](
        self,
        task: Callable[[Model, Batch, Arena], Result],
        sentences: Encoded,
        indices: np.ndarray,
        downward: bool = False,
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """The indices of each batch, and the result of `task` for it."""
        chunks = _split_into_chunks(self.sizing_weights or self.weights, sentences, indices, downward)
        job = _Job(self.model, task, self.max_memory, per_batch=True)
        return chain.from_iterable(self.executor.map(_run_chunk, job, chunks))


def _get_rule_table(weights: Weights) -> BilinearTable:
    return weights.get_tables(weights.list_arithmetics(REAL)[0])[RULES]


def _estimate_bytes(weights: Weights, length: Any, downward: bool) -> Any:
    """The memory for the messages of one sentence."""
    node_count = length * (length + 1) // 2
    node_bytes = 8 * weights.size + weights.size // 8 + 64
    upward = node_count * node_bytes + _get_rule_table(weights).estimate_workspace_bytes(length, node_count)
    return 2 * upward if downward else upward


def _estimate_cost(weights: Weights, length: int) -> float:
    """The time for one sentence, in units of about ten nanoseconds."""
    rule_count = len(weights.binary_rules.parents) / (40 if weights.is_dense else 1)
    return (length**3 / 6 + 5 * length**2 + 50) * (1 + rule_count / 300)


class _BatchChunk(NamedTuple):
    batches: list[Batch]
    byte_count: int  # Of its largest batch


def _split_into_chunks(
    weights: Weights, sentences: Encoded, indices: np.ndarray, downward: bool
) -> Iterator[_BatchChunk]:
    """The longest sentences come first, so that no worker runs a long one alone at the end."""
    shapes = 2 * sentences.lengths + sentences.open_ended
    indices = indices[np.argsort(-shapes[indices], kind="stable")]
    _, counts = np.unique(-shapes[indices], return_counts=True)
    max_cost = max(CHUNK_COST, 5 * len(weights.normal_form.rules))  # A chunk allocates a count for each rule.
    batches: list[Batch] = []
    cost, byte_count = 0.0, 0
    for begin, end in pairwise([0, *accumulate(counts.tolist())]):
        length = int(sentences.lengths[indices[begin]])
        upward_bytes = _estimate_bytes(weights, length, False)
        batch_size = _get_rule_table(weights).batch_bytes // (upward_bytes + 64) + 1
        batch_count = -((begin - end) // batch_size)
        for part in np.array_split(indices[begin:end], batch_count) if batch_count > 1 else [indices[begin:end]]:
            batches.append(sentences.build_batch(part))
            cost += len(part) * _estimate_cost(weights, length)
            byte_count = max(byte_count, len(part) * upward_bytes * (2 if downward else 1))
            if cost >= max_cost:
                yield _BatchChunk(batches, byte_count)
                batches, cost, byte_count = [], 0.0, 0
    if batches:
        yield _BatchChunk(batches, byte_count)


class _Job(NamedTuple):
    """The arguments that all chunks of one map share."""

    model: Model
    task: Callable[[Model, Any, Arena], Any]
    max_memory: int
    per_batch: bool  # Whether `task` takes one batch, or all those of a chunk


_thread_state = threading.local()


def _run_chunk(job: _Job, chunk: _BatchChunk) -> Any:
    with reserve_memory(chunk.byte_count, job.max_memory):
        arena = vars(_thread_state).pop("arena", None) or Arena()
        if job.per_batch:
            result = [(batch.sentence_indices, job.task(job.model, batch, arena)) for batch in chunk.batches]
        else:
            result = job.task(job.model, chunk.batches, arena)
        if arena.nbytes <= MAX_CACHED_ARENA_BYTES:
            _thread_state.arena = arena
        del arena  # Frees its memory before the reservation ends.
    return result
