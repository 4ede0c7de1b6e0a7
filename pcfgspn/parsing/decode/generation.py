"""Sentences sampled from a grammar, of any length or of a given one."""

import math
from collections.abc import Iterator
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError, logger
from pcfgspn.graph.native.jit import kernel
from pcfgspn.parsing.decode.bracketed import format_bracketed_trees
from pcfgspn.parsing.distributions.chart import ChartDistribution
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.weights import ANY_WORD, Weights
from pcfgspn.trees.batch import LEXICAL, TreeBatch
from pcfgspn.trees.tree import Tree

MAX_NODES = 1_000_000  # Empty and unary rules can grow a tree without adding a word.
MAX_ATTEMPTS = 1000  # Consecutive rejections for one sample
_DRAW_BLOCK_SIZE = 1 << 17
_WORD_BLOCK_SIZE = 1 << 13


class Samples(NamedTuple):
    model: Model
    batch: TreeBatch

    def _spell_sentences(self, spellings: np.ndarray) -> list[list[str]]:
        lexical = np.flatnonzero(self.batch.arities == LEXICAL)
        tokens = spellings[self.batch.words[lexical]].tolist()
        ends = np.searchsorted(lexical, self.batch.ends).tolist()
        return [tokens[begin:end] for begin, end in pairwise([0, *ends])]

    def list_sentences(self) -> list[list[str]]:
        return self._spell_sentences(self.model.vocabulary.spaced_words)

    def build_trees(self) -> list[Tree]:
        return list(self.batch.build_trees(self.model.weights.labels.names, self.list_sentences(), Tree))

    def format_sentences(self) -> str:
        return "".join(" ".join(tokens) + "\n" for tokens in self.list_sentences())

    def format_trees(self) -> str:
        sentences = self._spell_sentences(self.model.vocabulary.underscored_words)
        return "".join(line + "\n" for line in format_bracketed_trees(self.batch, self.model.weights.labels, sentences))


def generate_samples(
    scheduler: Scheduler, count: int, length: int | None, seed: int | np.random.Generator
) -> Iterator[Samples]:
    """Trees sampled by weight from the finite ones, or from those of `length` words, in blocks.

    For one `seed`, a larger `count` starts with the same samples.
    """
    for name, value in (("count", count), ("length", length), ("seed", seed)):
        if isinstance(value, Integral) and int(value) < 0:
            raise InputError(f"`{name}` must be at least 0, got {value}")
    generator = np.random.default_rng(seed)
    model = scheduler.model.generation_model or scheduler.model
    if length is None:
        return _sample_any_length(model, count, scheduler.max_length, generator)
    return _sample_fixed_length(scheduler, model, count, length, generator)


def build_length_distribution(weights: Weights, length: int) -> ChartDistribution:
    """With a gap for each word, the chart sums all trees of this length."""
    return ChartDistribution(weights, build_evidence(weights, Batch.from_words(np.full((1, length), ANY_WORD))))


def _sample_fixed_length(
    scheduler: Scheduler, model: Model, count: int, length: int, generator: np.random.Generator
) -> Iterator[Samples]:
    weights = model.weights
    if length > scheduler.max_length:
        raise InputError(f"`length` is {length}, past the limit of {scheduler.max_length}; raise `max_length`")
    if scheduler.exceeds_limits(length):
        raise InputError(f"a chart of {length} words exceeds `max_memory` ({scheduler.max_memory:,} bytes)")
    distribution = build_length_distribution(weights, length)
    if not len(distribution.sums.parsed):
        raise InputError(f"{weights.grammar.symbols[weights.grammar.start]} has no sentence of length {length}")
    block_size = _WORD_BLOCK_SIZE // (length + 8) + 1
    for first in range(0, count, block_size):
        seeds = generator.bit_generator.random_raw(min(block_size, count - first))
        yield Samples(model, distribution.sample_trees(seeds[None]))


def _to_trees(weights: Weights, rules: np.ndarray, ends: np.ndarray) -> TreeBatch:
    """From the `rules` of derivations in the normal form."""
    table = weights.normal_form.rules
    kinds = np.searchsorted([table.unary.start, table.binary.start, table.lexical.start], rules, "right")
    arities = np.array([0, 1, 2, LEXICAL], np.int8)[kinds]
    trees = TreeBatch.from_vertices(np.zeros_like(ends), ends, weights.groups[table.parents[rules]], arities)
    return trees._replace(words=table.lefts[rules])


class _RuleChoices(NamedTuple):
    """Symbol a chooses among the entries `starts[a]` to `starts[a + 1]`."""

    starts: np.ndarray  # (L + 1,)
    thresholds: np.ndarray  # (E,): cumulative probabilities, restarting for each symbol
    rules: np.ndarray  # (E,)
    children: np.ndarray  # (E, 2): symbols, or -1
    first_lexical: int


def _build_rule_choices(weights: Weights) -> _RuleChoices:
    """Rule probabilities given that the tree is finite (Chi 1999), under which every derivation terminates."""
    normal_form, start = weights.normal_form, weights.grammar.start
    log_mass = normal_form.log_totals[start]
    if log_mass == -math.inf:
        raise InputError(f"{weights.grammar.symbols[start]} has no finite sentence; run pcfgspn check")
    if abs(log_mass) > 1e-6:
        mass = f"{math.exp(log_mass):.6g}" if abs(log_mass) < 700 else f"exp({log_mass:.6g})"
        logger.warning(f"Finite trees have a total weight of {mass}, not 1. Samples are drawn from those alone.")
    system = normal_form.derivations
    probabilities = system.compute_probabilities(normal_form.log_weights, normal_form.log_totals)
    rules = np.flatnonzero(probabilities)
    rules = rules[np.argsort(system.targets[rules], kind="stable")]
    starts = np.searchsorted(system.targets[rules], np.arange(normal_form.size + 1))
    thresholds = np.concatenate([np.cumsum(run) for run in np.split(probabilities[rules], starts[1:-1])])
    children = np.column_stack([system.lefts[rules], system.rights[rules]]).astype(np.int32)
    return _RuleChoices(starts, thresholds, rules, children, normal_form.rules.lexical.start)


@kernel
def _sample_derivations(
    choices: _RuleChoices,
    root: int,
    max_words: int,
    draws: np.ndarray,
    stack: np.ndarray,
    out: np.ndarray,
    ends: np.ndarray,
) -> tuple[int, int]:
    """Samples trees, with one of `draws` for each node, until `draws` or `ends` is exhausted.

    A rejected tree has no rules. Returns the number of completed attempts, and of the draws that they consumed.
    """
    used = written = 0
    for attempt in range(len(ends)):
        nodes = words = 0
        stack[0] = root
        height = 1
        while height and words <= max_words and nodes < MAX_NODES:
            if used + nodes == len(draws):
                return attempt, used
            height -= 1
            low, high = choices.starts[stack[height]], choices.starts[stack[height] + 1] - 1
            target = draws[used + nodes] * choices.thresholds[high]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if choices.thresholds[middle] <= target else (low, middle)
            out[written + nodes] = choices.rules[low]
            nodes += 1
            words += choices.rules[low] >= choices.first_lexical
            for side in (1, 0):
                stack[height] = choices.children[low, side]
                height += stack[height] >= 0
        used += nodes
        written += 0 if height or words > max_words else nodes
        ends[attempt] = written
    return len(ends), used


def _sample_any_length(model: Model, count: int, max_words: int, generator: np.random.Generator) -> Iterator[Samples]:
    """A critical grammar's mean length is infinite, so a sample past `max_words` is rejected."""
    weights = model.weights
    choices = _build_rule_choices(weights)
    draws = np.empty(0)
    remaining_count = count
    rejected_count = consecutive_rejections = 0
    while remaining_count:
        # An interrupted tree restarts with the same draws. New ones would favour small trees.
        draws = np.append(draws, generator.random(max(_DRAW_BLOCK_SIZE - len(draws), 0) or len(draws)))
        stack, out = np.empty(len(draws) + 2, np.int32), np.empty(len(draws), np.int32)
        ends = np.empty(min(remaining_count, len(draws)), np.int64)
        attempt_count, used = _sample_derivations(
            choices, weights.grammar.start, min(max_words, MAX_NODES), draws, stack, out, ends
        )
        draws = draws[used:]
        bounds = np.unique(np.append(0, ends[:attempt_count]))
        accepted_count = len(bounds) - 1
        remaining_count -= accepted_count
        rejected_count += attempt_count - accepted_count
        consecutive_rejections = 0 if accepted_count else consecutive_rejections + attempt_count
        if accepted_count:
            yield Samples(model, _to_trees(weights, out[: bounds[-1]], bounds[1:]))
        elif consecutive_rejections >= MAX_ATTEMPTS:
            raise InputError(
                f"{consecutive_rejections:,} consecutive samples exceeded {max_words:,} words or {MAX_NODES:,} nodes; "
                "raise `max_length`, or give `length`"
            )
    if rejected_count:
        logger.warning(f"Samples that grew past `max_length` ({max_words:,}) and were drawn again: {rejected_count:,}.")
