"""Training methods that compute new weights from expected counts: EM and its variants."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.special import digamma, gammaln, xlogy

from pcfgspn.errors import InputError
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.learning.settings import TrainingSettings
from pcfgspn.learning.training_corpus import TrainingCorpus
from pcfgspn.parsing.core import CoreParser

EMPTY_ARRAY = np.empty(0)
START_STRENGTH = 100.0
"""The default prior of an estimated grammar: the total pseudocount of each symbol's rules."""
GUIDED_UPDATE_COUNT = 56


class TrainingState(NamedTuple):
    """The complete input of the next iteration."""

    weights: np.ndarray  # The rule weights that would be saved
    statistics: np.ndarray = EMPTY_ARRAY  # Sufficient statistics or optimiser state; empty before the first update


class EStepResult(NamedTuple):
    log_probs: np.ndarray  # Per sentence, under the state's weights
    objective: float
    counts: np.ndarray


class IterationContext(NamedTuple):
    """The inputs of a mini-batch update."""

    iteration: int
    rng: np.random.Generator
    report_progress: Callable[[float], None]  # Receives the completed fraction of the update.


@dataclass(eq=False, repr=False)
class BatchEM:
    """Inside-outside (Baker 1979). With pseudocounts a, it maximises log p(text) + sum of a log(weight).

    Each symbol's rules also divide `start_strength` pseudocounts in proportion to their initial weights, which is a
    Dirichlet prior whose mode is the initial grammar.
    """

    grammar: Grammar
    _parser: CoreParser  # Has the weights of the latest call to `get_parser`
    text: TrainingCorpus
    settings: TrainingSettings
    start_strength: float = 0.0
    default_prior = 0.0

    def __post_init__(self) -> None:
        grammar, settings = self.grammar, self.settings
        self.parents = grammar.parents.astype(np.intp)
        self._parser_weights = grammar.weights
        self.prior = np.full(len(grammar), self.default_prior if settings.prior is None else settings.prior)
        self.prior += self.start_strength * grammar.weights
        if grammar.pseudocounts is not None:
            self.prior = np.where(np.isnan(grammar.pseudocounts), self.prior, grammar.pseudocounts)
        self._has_prior = bool(self.prior.any())
        # That prior's constant term would dominate the objective, and hence the convergence test.
        self._log_prior_at_start = self._compute_log_prior(grammar.weights) if self.start_strength else 0.0

    @property
    def objective_name(self) -> str:
        return "log posterior" if self._has_prior else "log likelihood"

    def get_parser(self, weights: np.ndarray) -> CoreParser:
        if weights is not self._parser_weights:
            self._parser = self._parser.with_weights(weights)
            self._parser_weights = weights
        return self._parser

    @property
    def statistics_size(self) -> int:
        return len(self.parents)

    def initialize_state(
        self, weights: np.ndarray, guide: Mapping[int, np.ndarray], rng: np.random.Generator
    ) -> TrainingState:
        """The initial state of an induced grammar: `weights`, updated under the span log weights of `guide`."""
        if not guide:
            return TrainingState(weights)
        parser = self.get_parser(weights)
        settings = TrainingSettings.create_for_guided_updates(len(guide))
        learner = StepwiseEM(parser.scheduler.weights.grammar, parser, self.text.add_guide(guide), settings)
        return TrainingState(run_guided_passes(learner, TrainingState(weights), rng).weights)

    def run_e_step(self, state: TrainingState, is_last: bool) -> EStepResult:
        """With `is_last`, no update follows, so the expected counts are skipped."""
        parser = self.get_parser(state.weights)
        if is_last:
            log_probs = parser.score(self.text.corpus)
            counts = EMPTY_ARRAY
        else:
            expected = self.text.compute_expected_counts(parser)
            log_probs = expected.log_probs
            counts = expected.counts
        return EStepResult(log_probs, self._compute_objective(log_probs, state.weights), counts)

    def update(self, state: TrainingState, e_step: EStepResult, context: IterationContext) -> TrainingState:
        """The M-step."""
        return TrainingState(self._compute_map_weights(e_step.counts, state.weights))

    def _compute_objective(self, log_probs: np.ndarray, weights: np.ndarray) -> float:
        log_prior = self._compute_log_prior(weights) - self._log_prior_at_start
        return self.text.compute_log_likelihood(log_probs) + log_prior

    def _sum_by_parent(self, values: np.ndarray) -> np.ndarray:
        """For each rule, the sum over the rules of its parent."""
        return np.bincount(self.parents, values).take(self.parents)

    def _compute_map_weights(self, counts: np.ndarray, old: np.ndarray) -> np.ndarray:
        """Normalised counts plus pseudocounts. A symbol with a total of 0 retains its `old` proportions."""
        counts = np.maximum(counts + self.prior, 0) if self._has_prior else counts
        totals = self._sum_by_parent(counts)
        if not totals.all():
            counts = np.where(totals > 0, counts, old)
            totals = self._sum_by_parent(counts)
            totals[totals == 0] = 1
        return np.divide(counts, totals, out=totals)

    def _compute_log_prior(self, weights: np.ndarray) -> float:
        """Up to a constant. A rule that a negative pseudocount has removed is skipped."""
        if not self._has_prior:
            return 0.0
        with np.errstate(divide="ignore"):
            logs = np.log(weights, out=np.zeros(len(weights)), where=(weights > 0) | (self.prior > 0))
        return float((self.prior * logs).sum())


class ViterbiEM(BatchEM):
    """Counts only the rules of each sentence's best tree, which maximises the probability of the best trees."""

    @property
    def objective_name(self) -> str:
        return f"best trees' {super().objective_name}"

    def run_e_step(self, state: TrainingState, is_last: bool) -> EStepResult:
        parser = self.get_parser(state.weights)
        best = self.text.compute_expected_counts(parser, viterbi=True)
        objective = self._compute_objective(best.log_probs, state.weights)
        return EStepResult(parser.score(self.text.corpus), objective, best.counts)


class StepwiseEM(BatchEM):
    """Updates after each mini-batch, from a running mean of counts (Liang and Klein 2009)."""

    def run_e_step(self, state: TrainingState, is_last: bool) -> EStepResult:
        return super().run_e_step(state, is_last=True)

    def update(self, state: TrainingState, e_step: EStepResult, context: IterationContext) -> TrainingState:
        weights, running = state
        if not len(running):
            # The initial weights are scaled to counts in which all symbols are equally frequent.
            running = weights * (self.text.count_tokens(e_step.log_probs) / (self.parents.max() + 1))
        order = context.rng.permutation(np.flatnonzero(self.text.compute_parsed_mask(e_step.log_probs)))
        batches = np.array_split(order, -(-len(order) // self.settings.batch_size))
        for number, batch in enumerate(batches):
            rate = (context.iteration * len(batches) + number + 2) ** -self.settings.step_decay
            counts = self.text.compute_expected_counts(self.get_parser(weights), batch).counts
            running = (1 - rate) * running + (rate * len(order) / len(batch)) * counts
            weights = self._compute_map_weights(running, weights)
            context.report_progress((number + 1) / len(batches))
        return TrainingState(weights, running)


class VariationalBayes(BatchEM):
    """Mean-field inference under Dirichlet(a) priors (Kurihara and Sato 2006).

    The statistics are the parameters of the Dirichlet posteriors, and the weights are their means.
    """

    default_prior = 1.0
    objective_name = "variational bound"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior.min() <= 0:
            parent, children, _ = self.grammar.get_rule(int(self.prior.argmin()))
            raise InputError(
                f"variational Bayes needs pseudocounts above 0, but {' '.join([parent, '->', *children])} "
                f"has {self.prior.min():g}; change `prior` or the grammar file"
            )

    def run_e_step(self, state: TrainingState, is_last: bool) -> EStepResult:
        """The bound is E log p(text, trees | weights) + H(trees) - KL(posterior || prior)."""
        if len(posterior := state.statistics):
            log_probs = self.get_parser(state.weights).score(self.text.corpus)
            mean_logs = digamma(posterior) - digamma(self._sum_by_parent(posterior))
            expected = self.text.compute_expected_counts(self.get_parser(np.exp(mean_logs)))
            correction = ((posterior - self.prior) * mean_logs).sum()
        else:
            # No posterior yet: use the tree distribution of the initial weights, and its optimal posterior.
            expected = self.text.compute_expected_counts(self.get_parser(state.weights))
            log_probs = expected.log_probs
            posterior = self.prior + expected.counts
            correction = xlogy(expected.counts, state.weights).sum()
        evidence = self._compute_log_beta(posterior) - self._compute_log_beta(self.prior)
        bound = self.text.compute_log_likelihood(expected.log_probs) - correction + evidence
        return EStepResult(log_probs, bound, expected.counts)

    def update(self, state: TrainingState, e_step: EStepResult, context: IterationContext) -> TrainingState:
        posterior = self.prior + e_step.counts
        return TrainingState(posterior / self._sum_by_parent(posterior), posterior)

    def _compute_log_beta(self, parameters: np.ndarray) -> float:
        """The log of the normalising constants of all the symbols' Dirichlet distributions."""
        totals = np.bincount(self.parents, parameters)
        return float(gammaln(parameters).sum() - gammaln(totals[totals > 0]).sum())


def run_guided_passes(learner: BatchEM, state: TrainingState, rng: np.random.Generator) -> TrainingState:
    """Runs a mini-batch method over its guided corpus, for as many passes as stepwise EM needs."""
    sentence_count = len(learner.text.corpus)
    batch_count = math.ceil(sentence_count / TrainingSettings.create_for_guided_updates(sentence_count).batch_size)
    return run_passes(learner, state, math.ceil(GUIDED_UPDATE_COUNT / batch_count), rng)


def run_passes(learner: BatchEM, state: TrainingState, passes: int, rng: np.random.Generator) -> TrainingState:
    """Updates in mini-batches, with no scoring of the whole text between the passes."""
    all_parsed = EStepResult(np.zeros(len(learner.text.corpus)), 0.0, EMPTY_ARRAY)
    for iteration in range(passes):
        state = learner.update(state, all_parsed, IterationContext(iteration, rng, lambda fraction: None))
    return state


METHODS = frozendict(em=BatchEM, vb=VariationalBayes, stepwise=StepwiseEM, viterbi=ViterbiEM)
