"""The likelihood of each sentence, and its gradient: the expected counts of the rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcfgspn.grammar.grammar import Grammar
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.semirings import MAX
from pcfgspn.parsing.chart_weights import CountAccumulator
from pcfgspn.parsing.evidence import NO_RULE
from pcfgspn.parsing.inference import infer
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.scheduling import Scheduler

BatchLogProbs = list[tuple[np.ndarray, np.ndarray]]
"""The indices of each batch, with its log probabilities."""


@dataclass(frozen=True)
class ExpectedCounts:
    """How often each rule is used, summed over the sentences."""

    grammar: Grammar
    counts: np.ndarray  # Aligned with `grammar.weights`
    log_probs: np.ndarray  # Of each sentence, without its weight

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.counts, dtype, copy=copy)

    def by_rule(self) -> dict[tuple[str, tuple[str, ...]], float]:
        """The counts that are not zero, keyed by each rule's left and right side."""
        return {
            self.grammar.get_rule(rule)[:2]: float(self.counts[rule]) for rule in np.flatnonzero(self.counts).tolist()
        }


def compute_log_probs(scheduler: Scheduler, corpus: Encoded) -> np.ndarray:
    """Each line's log probability: minus infinity if it has no tree, and NaN if it is too long."""
    scheduler = scheduler.adapt_to_corpus(corpus)
    sentences = corpus.sentences
    scores = list(scheduler.map_batches(_score_batch, sentences, scheduler.find_runnable(sentences)))
    return corpus.sum_by_line(_collect_log_probs(scheduler, sentences, scores, downward=False))


def _score_batch(model: Model, batch: Batch, arena: Arena) -> np.ndarray:
    return infer(model.weights, build_evidence(model.weights, batch), arena=arena).log_z


def _collect_log_probs(scheduler: Scheduler, sentences: Encoded, scores: BatchLogProbs, downward: bool) -> np.ndarray:
    log_probs = np.full(len(sentences), -np.inf)
    if sum(len(indices) for indices, _ in scores) < len(sentences):
        log_probs[scheduler.exceeds_limits(sentences.lengths, downward)] = np.nan
    for indices, values in scores:
        log_probs[indices] = values
    return log_probs


def compute_expected_counts(scheduler: Scheduler, corpus: Encoded, viterbi: bool = False) -> ExpectedCounts:
    """The E step of inside-outside (Baker 1979). With `viterbi`, only each sentence's best tree counts."""
    grammar = scheduler.weights.grammar
    count: Callable[[Scheduler, Encoded], Any] = _count_best_trees if viterbi else _count_all_trees
    counts, sentence_log_probs = count(scheduler.adapt_to_corpus(corpus), corpus.sentences)
    log_probs = corpus.sum_by_line(sentence_log_probs)

    parsed_parts = corpus.sum_by_line(np.isfinite(sentence_log_probs).astype(int))
    if (parsed_parts[~np.isfinite(log_probs)] > 0).any():
        # A line that has no tree counts for nothing, even if some of its sentences have one.
        counts = compute_expected_counts(scheduler, corpus.take(np.flatnonzero(np.isfinite(log_probs))), viterbi).counts
    return ExpectedCounts(grammar, counts[: len(grammar)], log_probs)


def _count_all_trees(scheduler: Scheduler, sentences: Encoded) -> tuple[np.ndarray, np.ndarray]:
    total = scheduler.weights.create_accumulator()
    scores: BatchLogProbs = []
    indices = scheduler.find_runnable(sentences, downward=True)
    for chunk_scores, accumulator in scheduler.map_chunks(_count_chunk, sentences, indices, downward=True):
        scores += chunk_scores
        total.add(accumulator)
    return scheduler.weights.compute_rule_counts(total), _collect_log_probs(scheduler, sentences, scores, downward=True)


def _count_chunk(model: Model, chunk: Sequence[Batch], arena: Arena) -> tuple[BatchLogProbs, CountAccumulator]:
    weights = model.weights
    accumulator = weights.create_accumulator()
    scores = []
    for batch in chunk:
        inference = infer(weights, build_evidence(weights, batch), arena=arena)
        inference.accumulate_counts(batch.weights, accumulator)
        scores.append((batch.sentence_indices, inference.log_z))
    return scores, accumulator


def _count_best_trees(scheduler: Scheduler, sentences: Encoded) -> tuple[np.ndarray, np.ndarray]:
    normal_form = scheduler.weights.normal_form
    rule_counts = np.zeros(len(normal_form.rules))
    scores = []
    runnable = scheduler.find_runnable(sentences)
    for indices, (log_probs, rules, rule_weights) in scheduler.map_batches(_find_best_rules, sentences, runnable):
        scores.append((indices, log_probs))
        np.add.at(rule_counts, rules, rule_weights)
    log_probs = _collect_log_probs(scheduler, sentences, scores, downward=False)
    return normal_form.compute_user_counts(rule_counts), log_probs


def _find_best_rules(model: Model, batch: Batch, arena: Arena) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best trees' log probabilities, their rules in the normal form, and the weight of each rule's sentence."""
    weights = model.weights
    inference = infer(weights, build_evidence(weights, batch), MAX, arena=arena)
    derivations = inference.find_best()
    rule_weights = np.repeat(batch.weights[inference.parsed], np.diff(derivations.ends, prepend=0))
    is_leaf = derivations.edges < 0
    lexical = inference.leaves.rules[~derivations.edges[is_leaf]]
    has_rule = lexical != NO_RULE
    rules = np.append(derivations.edges[~is_leaf], weights.normal_form.rules.lexical.start + lexical[has_rule])
    return inference.log_z, rules, np.append(rule_weights[~is_leaf], rule_weights[is_leaf][has_rule])
