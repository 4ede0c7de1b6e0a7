"""Decodes a corpus into flat arrays: probabilities, trees, span marginals and the words of gaps."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pcfgspn.graph.native.arena import Arena
from pcfgspn.parsing.decode.counting import compute_log_counts
from pcfgspn.parsing.decode.failures import Failure, check_limits, describe_memory_failure
from pcfgspn.parsing.decode.mbr import decode_mbr
from pcfgspn.parsing.distributions.base import GapWords
from pcfgspn.parsing.distributions.concatenated import join_k_best, join_marginals, join_samples
from pcfgspn.parsing.input.encoding import Encoded, Lines
from pcfgspn.parsing.input.evidence_builder import Batch
from pcfgspn.parsing.labels import Labels
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.topology import get_chart_topology
from pcfgspn.parsing.weights import ANY_WORD
from pcfgspn.trees.batch import NO_TREES, TreeBatch
from pcfgspn.trees.spans import NO_SPANS, SpanMarginals, to_exclusive_bound

TREE_BYTES = 1000  # For each word of a listed tree, including the search that finds it


class BatchResult(NamedTuple):
    """For a batch or a corpus. The fields that `DecodeOptions` did not request are empty."""

    log_probs: np.ndarray  # NaN where not computed
    parsed: np.ndarray  # bool
    trees: TreeBatch
    spans: SpanMarginals
    gaps: list[GapWords]
    limit_failures: dict[int, Failure]


def decode_corpus(scheduler: Scheduler, lines: Lines, options: DecodeOptions) -> BatchResult:
    """The result for each sentence of `lines`. `join_sentences` converts it to one for each line."""
    sentences = lines.corpus.sentences
    scheduler = scheduler.adapt_to_corpus(lines.corpus)
    weights, downward = scheduler.model.select_largest_chart(sentences, options)
    scheduler = replace(scheduler, sizing_weights=weights)
    is_too_long = scheduler.exceeds_limits(sentences.lengths, downward)
    is_runnable = ~(is_too_long | sentences.unreadable)
    failures = _check_tree_memory(scheduler, sentences, is_runnable, options)
    is_runnable[list(failures)] = False
    for index in np.flatnonzero(is_too_long).tolist():
        if failure := check_limits(scheduler, int(sentences.lengths[index]), downward):
            failures[index] = failure

    log_probs, parsed = np.full(len(sentences), np.nan), np.zeros(len(sentences), bool)
    trees, spans, gaps = [], [], []
    task = partial(_decode_batch, options, _list_sample_keys(lines.corpus, options), scheduler.max_memory)
    for group in scheduler.model.group_sentences(lines, np.flatnonzero(is_runnable), options):
        for indices, part in scheduler.map_batches(task, *group, downward):
            log_probs[indices] = part.log_probs
            parsed[indices] = part.parsed
            trees.append(part.trees._replace(items=indices[part.trees.items]))
            if len(part.spans.items):
                spans.append(part.spans._replace(items=indices[part.spans.items]))
            gaps += [gap._replace(item=int(indices[gap.item])) for gap in part.gaps]
            failures |= {int(indices[item]): failure for item, failure in part.limit_failures.items()}
    all_trees = TreeBatch.concatenate(trees).sort_by_item()
    return BatchResult(log_probs, parsed, all_trees, SpanMarginals.concatenate(spans), gaps, failures)


def _decode_batch(
    options: DecodeOptions, sample_keys: np.ndarray | None, max_memory: int, model: Model, batch: Batch, arena: Arena
) -> BatchResult:
    distribution = model.build_distribution(batch, options, arena, max_memory)
    size, length = batch.words.shape
    log_probs, trees, spans, gaps = np.full(size, np.nan), NO_TREES, NO_SPANS, []
    if options.log_prob or options.downward or not options.tree_count:
        log_probs = distribution.compute_log_partition()
    if options.gap_words != 0:
        gaps = distribution.rank_gap_words(np.flatnonzero(batch.words == ANY_WORD), options.gap_words)
    if options.spans is not None:
        spans = distribution.compute_span_marginals(to_exclusive_bound(options.spans))
    if sample_keys is not None:
        sequences = (np.random.SeedSequence(key) for key in sample_keys[batch.sentence_indices].tolist())
        seeds = [sequence.generate_state(options.samples, np.uint64) for sequence in sequences]
        trees = distribution.sample_trees(np.array(seeds))
    elif options.decode == "mbr" and length:
        weights = model.get_tree_weights(options)
        penalty = 0.0 if weights.grammar.induced else options.penalty
        marginals = distribution.compute_span_marginals(penalty), distribution.compute_tag_marginals()
        trees = decode_mbr(*marginals, get_chart_topology(length), weights, penalty)
    elif options.tree_count:
        trees = distribution.find_k_best(options.tree_count)

    parsed = log_probs > -np.inf
    parsed[trees.items] = parsed[spans.items] = True
    failures = {}
    for item, reason in distribution.failures.items():
        parsed[item] = False
        if reason:
            failures[item] = Failure("too_long", reason)
    return BatchResult(log_probs, parsed, trees, spans, gaps, failures)


def _list_sample_keys(corpus: Encoded, options: DecodeOptions) -> np.ndarray | None:
    """(sentences, 3): the seed, the id of each sentence's line, and its index in that line."""
    if not options.samples:
        return None
    lines = np.repeat(np.arange(len(corpus)), np.diff(corpus.first_sentences))
    seeds = np.full(len(lines), options.seed, object)  # A seed may exceed 64 bits.
    return np.column_stack([seeds, options.first_id + lines, np.arange(len(lines)) - corpus.first_sentences[lines]])


def _check_tree_memory(
    scheduler: Scheduler, sentences: Encoded, is_runnable: np.ndarray, options: DecodeOptions
) -> dict[int, Failure]:
    """The sentences whose list of trees would exceed `max_memory`."""
    requested_count = options.tree_count
    if requested_count < 2:
        return {}
    tree_bytes = sentences.lengths * TREE_BYTES
    may_exceed = is_runnable & (requested_count * tree_bytes > scheduler.max_memory) & ~sentences.open_ended
    if not may_exceed.any():
        return {}
    failures = {}
    counter = replace(scheduler, model=Model(scheduler.model.get_tree_weights(options)))
    for indices, log_counts in counter.map_batches(compute_log_counts, sentences, np.flatnonzero(may_exceed)):
        for index, log_count in zip(indices.tolist(), log_counts.tolist(), strict=True):
            has_enough = log_count > (-math.inf if options.samples else math.log(requested_count))
            count = requested_count if has_enough else round(math.exp(log_count))
            if (byte_count := count * tree_bytes[index]) > scheduler.max_memory:
                failures[index] = describe_memory_failure(f"{count:,} trees", byte_count, scheduler.max_memory)
    return failures


def join_sentences(result: BatchResult, corpus: Encoded, options: DecodeOptions, labels: Labels) -> BatchResult:
    """The result for each line of `corpus`, from the `result` for each of its sentences."""
    if not corpus.has_multi_sentence_lines:
        return result
    sentence_counts = np.diff(corpus.first_sentences)
    lines = np.repeat(np.arange(len(corpus)), sentence_counts)
    shifts = corpus.sentences.offsets[:-1] - corpus.offsets[lines]
    parsed = corpus.sum_by_line((~result.parsed).astype(int)) == 0

    tree_offsets = result.trees.compute_item_offsets(len(lines)).tolist()
    joined = [result.trees.take(np.flatnonzero(sentence_counts[lines[result.trees.items]] == 1))]
    for line in np.flatnonzero(sentence_counts > 1).tolist():
        offsets = tree_offsets[corpus.first_sentences[line] : corpus.first_sentences[line + 1] + 1]
        parts = [result.trees.take(np.arange(begin, end)) for begin, end in pairwise(offsets)]
        joined.append(
            join_samples(parts, labels) if options.samples else join_k_best(parts, options.tree_count, labels)
        )
    trees = TreeBatch.concatenate(joined)
    gaps = [
        gap._replace(item=int(lines[gap.item]), position=gap.position + int(shifts[gap.item]))
        for gap in result.gaps
        if parsed[lines[gap.item]]
    ]
    return BatchResult(
        log_probs=corpus.sum_by_line(result.log_probs),
        parsed=parsed,
        trees=trees._replace(items=lines[trees.items]).sort_by_item(),
        spans=join_marginals(result.spans, corpus, labels, parsed),
        gaps=gaps,
        limit_failures={int(lines[index]): value for index, value in sorted(result.limit_failures.items())[::-1]},
    )
