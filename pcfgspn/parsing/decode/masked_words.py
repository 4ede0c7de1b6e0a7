"""The distribution of each word, given all the others."""

from itertools import pairwise

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.errors import InputError
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import LOG
from pcfgspn.parsing.evidence import NO_RULE, Evidence, Leaves
from pcfgspn.parsing.inference import Inference, RequiredValues, infer
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.weights import Weights

LOG_PROBE = -140.0  # Far below rounding error, yet a few such factors stay within the range of a float.


def compute_masked_word_probs(scheduler: Scheduler, corpus: Encoded) -> list[np.ndarray]:
    """For each line, (n, V): each token given the others of its sentence. A row is NaN where no word gives a tree."""
    if any(evidence.tags or evidence.choices for evidence in corpus.evidence or ()):
        raise InputError("`masked_word_probs` takes `sentences` of plain tokens, with no tags or choices of words")
    sentences = corpus.sentences
    emissions = scheduler.model.emissions
    tags = np.full((sentences.offsets[-1], len(emissions.tags) + 1), np.nan)
    indices = np.flatnonzero((sentences.lengths > 0) & ~scheduler.exceeds_limits(sentences.lengths, downward=True))
    for batch_indices, batch_tags in scheduler.map_batches(_compute_masked_tags, sentences, indices, downward=True):
        tags[concatenate_ranges(sentences.offsets[batch_indices], sentences.lengths[batch_indices])] = batch_tags
    table = emissions.compute_word_probabilities(tags)[:, :-1]
    table[np.isnan(tags[:, 0])] = np.nan
    return [table[first:last] for first, last in pairwise(corpus.offsets.tolist())]


def _compute_masked_tags(model: Model, batch: Batch, arena: Arena) -> np.ndarray:
    """(B n, T + 1): the probabilities of the tags at each position, if its word were not known.

    A sentence's weight is linear in each leaf, so a tag's outside value is that weight with the tag's word
    omitted. One downward pass gives these for all positions.
    """
    weights, emissions = model.weights, model.emissions
    evidence = build_evidence(weights, batch)
    logs = _probe_tag_outsides(weights, evidence, emissions.tags, arena) if evidence.node_evidence is None else None
    if logs is None:
        logs = _compute_tag_outsides(
            infer(weights, evidence, LOG, reads=RequiredValues.EVERY_INSIDE, arena=arena), emissions.tags
        )
    logs = logs.reshape(batch.words.size, -1) + emissions.log_totals
    with np.errstate(invalid="ignore"):
        probabilities = np.exp(logs - logs.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return np.pad(probabilities, [(0, 0), (0, 1)])


def _compute_tag_outsides(inference: Inference, tags: np.ndarray) -> np.ndarray:
    """(B, n, T), in logs."""
    positions = np.arange(inference.graph.length)[:, None]
    return np.array([inference.compute_log_outside(positions, tags, item) for item in range(len(inference))])


def _probe_tag_outsides(weights: Weights, evidence: Evidence, tags: np.ndarray, arena: Arena) -> np.ndarray | None:
    """The scaled passes skip the tags that a word lacks, so each leaf gets all tags, with a negligible weight.

    None if that weight affects the result, as in a sentence that has no tree without it.
    """
    inference = infer(weights, _add_probe_tags(weights, evidence, tags), reads=RequiredValues.LEAF_OUTSIDE, arena=arena)
    if len(inference.parsed) < len(inference):
        return None
    logs = _compute_tag_outsides(inference, tags) - (inference.log_z - evidence.log_factors)[:, None, None]
    if logs.max() > -LOG_PROBE / 2:
        return None
    return np.where(logs > LOG_PROBE / 2, logs, -np.inf)  # Smaller values come from a second probe.


def _add_probe_tags(weights: Weights, evidence: Evidence, tags: np.ndarray) -> Evidence:
    rows = evidence.rows.ravel()
    entries, tokens = weights.lexicon.find_entries(rows)
    tokens = np.append(tokens, np.repeat(np.arange(len(rows)), len(tags)))
    labels = np.append(weights.lexicon.labels[entries], np.tile(tags, len(rows)))
    log_weights = np.pad(weights.lexicon.log_weights[entries], (0, len(rows) * len(tags)), constant_values=LOG_PROBE)
    order = np.argsort(tokens, kind="stable")
    starts = np.searchsorted(tokens[order], np.arange(len(rows) + 1))
    unused = np.full(len(tokens), NO_RULE)
    token_rows = np.arange(len(rows), dtype=np.int32).reshape(evidence.rows.shape)
    return evidence._replace(rows=token_rows, leaves=Leaves(starts, labels[order], log_weights[order], unused, unused))
