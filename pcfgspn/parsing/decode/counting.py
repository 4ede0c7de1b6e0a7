"""The exact number of trees of a sentence.

A first pass bounds the number, or finds that it is infinite. Passes modulo enough
primes then give all the digits, by the Chinese remainder theorem.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import Modular
from pcfgspn.parsing.evidence import Evidence
from pcfgspn.parsing.inference import infer
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.weights import CountingWeights, Weights

MAX_EXACT_LOG_COUNT = math.log(1e9)
CACHED_PRIME_COUNT = 4  # The tables of later primes are rarely needed again.

Count = int | float


def _build_unweighted_evidence(weights: Weights, batch: Batch) -> Evidence:
    """Whatever is possible weighs 1."""
    graph, rows, leaves, node_evidence, *_ = build_evidence(weights, batch)
    if leaves is not None:
        leaves = leaves._replace(log_weights=np.zeros_like(leaves.log_weights))
    if node_evidence is not None:
        node_evidence = node_evidence._replace(log_weights=np.where(node_evidence.log_weights > -np.inf, 0.0, -np.inf))
    return Evidence(graph, rows, leaves, node_evidence)


def compute_log_counts(model: Model, batch: Batch, arena: Arena) -> np.ndarray:
    """(B,): the log of each sentence's number of trees."""
    weights = model.weights.counting_weights
    evidence = _build_unweighted_evidence(model.weights, batch)
    return infer(weights, evidence, weights.magnitude_semiring, arena=arena).log_z


def _iterate_primes() -> Iterator[int]:
    divisors = np.arange(3, 1 << 13, 2)
    return (number for number in range((1 << 26) - 1, 1 << 25, -2) if (number % divisors).all())


def _compute_exact_counts(weights: Weights, batch: Batch, arena: Arena, log_bound: float) -> list[int]:
    evidence = _build_unweighted_evidence(weights, batch)
    counts = [0] * len(batch.words)
    modulus = 1
    for used, prime in enumerate(_iterate_primes()):
        if math.log(modulus) > log_bound:
            break
        unweighted = weights.counting_weights if used < CACHED_PRIME_COUNT else CountingWeights(weights)
        residues = infer(unweighted, evidence, Modular(float(prime)), arena=arena).get_residues()
        inverse = pow(modulus, -1, prime)
        counts = [
            count + (int(residue) - count) * inverse % prime * modulus
            for count, residue in zip(counts, residues.tolist(), strict=True)
        ]
        modulus *= prime
    return counts


def _count_batch(model: Model, batch: Batch, arena: Arena) -> list[Count]:
    logs = compute_log_counts(model, batch, arena)
    counts: list[Count] = [round(math.exp(log)) if log <= MAX_EXACT_LOG_COUNT else math.inf for log in logs.tolist()]
    large = np.flatnonzero((logs > MAX_EXACT_LOG_COUNT) & (logs < np.inf))
    if len(large):
        exact = _compute_exact_counts(model.weights, batch.take(large), arena, logs[large].max() + 1)
        for item, count in zip(large.tolist(), exact, strict=True):
            counts[item] = count
    return counts


def count_trees(scheduler: Scheduler, corpus: Encoded) -> list[Count | None]:
    """For each line a whole number or infinity, or None if it is too long."""
    scheduler.model.validate_countable()
    scheduler = scheduler.adapt_to_corpus(corpus)
    sentences = corpus.sentences
    counts: list[Count | None] = [None if long else 0 for long in scheduler.exceeds_limits(sentences.lengths).tolist()]
    for indices, batch_counts in scheduler.map_batches(_count_batch, sentences, scheduler.find_runnable(sentences)):
        for index, count in zip(indices.tolist(), batch_counts, strict=True):
            counts[index] = count
    if not corpus.has_multi_sentence_lines:
        return counts
    return [_multiply_counts(counts[first:last]) for first, last in pairwise(corpus.first_sentences.tolist())]


def _multiply_counts(counts: list[Count | None]) -> Count | None:
    known = [count for count in counts if count is not None]
    if len(known) < len(counts):
        return None
    if 0 in known:
        return 0
    return math.inf if math.inf in known else math.prod(known)
