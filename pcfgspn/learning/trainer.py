"""The training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.corpus.examples import Examples
from pcfgspn.errors import InputError, logger
from pcfgspn.grammar.formats.weights import normalize_weights
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.latent.storage import is_latent, mark_as_adapted
from pcfgspn.learning.checkpoint import Checkpoint, ResolvedSettings, TrainingProgress
from pcfgspn.learning.induction.initialization import GrammarInitializer
from pcfgspn.learning.methods import EMPTY_ARRAY, START_STRENGTH, BatchEM, IterationContext, TrainingState
from pcfgspn.learning.pruning import compute_keep_mask
from pcfgspn.learning.settings import TrainingSettings
from pcfgspn.learning.trace import RestartResult, TraceRow, get_stop_reason, select_best_row
from pcfgspn.learning.training_corpus import TrainingCorpus, TrainingFailure
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.input.reading import EvidenceArguments

RESTART_JITTER = 1.0
VERSION_1_MAX_LENGTH = 500  # The default `max_length` of 0.1.0, whose checkpoints have no resolved settings


@dataclass(frozen=True)
class Training:
    """`grammar` comes from the `best` of the `runs`, of which there is one per restart.

    `branching` is the direction of an induced grammar's initial trees: "right", "left" or "none".
    """

    grammar: Grammar
    best: RestartResult
    runs: list[RestartResult]
    trace: list[TraceRow]
    failures: list[TrainingFailure]
    objective_name: str
    branching: str | None = None


class TrainingStatus(NamedTuple):
    """The argument of `on_progress`: the trace so far, and the completed fraction of the iteration budget."""

    trace: Sequence[TraceRow]
    fraction: float


class TrainingData(NamedTuple):
    """The data of a job. `evidence` applies to `examples`."""

    examples: Examples
    held_out: Examples | None
    evidence: EvidenceArguments


class Trainer:
    """Runs one job's restarts and iterations, and checkpoints after each iteration."""

    def __init__(
        self,
        data: TrainingData,
        grammar: Grammar | None,
        settings: TrainingSettings,
        method_class: type[BatchEM],
        engine: dict[str, Any],
        on_progress: Callable[[TrainingStatus], None],
    ) -> None:
        self._data = data
        self._method_class = method_class
        self._engine = engine
        self.settings = settings
        self.on_progress = on_progress
        self.initializer = None
        if grammar is None:
            self.initializer = GrammarInitializer(data.examples, settings)
            self.settings = replace(settings, branching=self.initializer.branching)
            grammar = self.initializer.sample_grammar(self._create_rng(1))
        self.grammar = grammar
        # Without a prior, EM would zero every rule of a broad-coverage grammar that this text does not use.
        self._uses_initial_prior = grammar.lexicon.is_estimated and settings.prior is None
        self._build_method(engine, START_STRENGTH if self._uses_initial_prior else 0.0)

    def _build_method(self, engine: dict[str, Any], start_strength: float) -> None:
        parser = CoreParser(self.grammar, **engine)
        examples, held_out, evidence = self._data
        self.text = TrainingCorpus(examples, parser, "training", evidence)
        self.held_out = None if held_out is None else TrainingCorpus(held_out, parser, "held-out")
        self.method = self._method_class(self.grammar, parser, self.text, self.settings, start_strength)
        longest = max(text.longest for text in (self.text, self.held_out) if text)
        self.resolved = ResolvedSettings(longest, start_strength)

    def _restore_resolved_settings(self, resolved: ResolvedSettings) -> None:
        """Makes a resumed job use the same sentences as before, whatever its memory limit is now."""
        assert self.resolved.longest is not None
        engine = self._engine
        longest = resolved.longest
        if longest is None:
            longest = min(self.resolved.longest, engine.get("max_length", VERSION_1_MAX_LENGTH))
        if longest > self.resolved.longest:
            raise InputError(
                f"this job has used sentences of up to {longest} tokens, but there is now memory only for those of "
                f"{self.resolved.longest}; raise `max_memory`, or omit `resume`"
            )
        if longest < self.resolved.longest:
            logger.info(f"Sentences of over {longest} tokens are excluded, as they were when the job began.")
            engine = engine | {"max_length": longest}
        if self.resolved != (longest, resolved.start_strength):
            self._build_method(engine, resolved.start_strength)

    def _load_or_initialize(self, checkpoint: Checkpoint | None, resume: bool) -> TrainingProgress:
        if checkpoint is None:
            return TrainingProgress(self._initialize_restart(1))
        if resume and (progress := checkpoint.load(len(self.grammar), self.method.statistics_size)):
            self._restore_resolved_settings(checkpoint.resolved)
            restart = len(progress.runs) + 1
            iteration = sum(row.restart == restart for row in progress.trace)
            logger.info(f"Resuming restart {restart} at iteration {iteration}.")
            for run in progress.runs:
                logger.info(self._describe_restart(run))
        else:
            checkpoint.back_up_unfinished()
            progress = TrainingProgress(self._initialize_restart(1))
        checkpoint.resolved = self.resolved
        checkpoint.save(progress)  # Fails early if the file is not writable.
        return progress

    def train(self, checkpoint: Checkpoint | None, resume: bool) -> Training:
        save = checkpoint.save if checkpoint else lambda progress, finished=False: None
        progress = self._load_or_initialize(checkpoint, resume)
        while True:
            last_row, run, weights = self._run_restart(progress, save)
            logger.info(self._describe_restart(run))
            runs = [*progress.runs, run]
            trace = [*progress.trace, last_row]
            best = max(runs, key=lambda run: run.selected.selection_key)
            weights = weights if best is run else progress.best_weights
            if len(runs) == self.settings.restarts:
                break
            progress = TrainingProgress(self._initialize_restart(len(runs) + 1), trace, runs, best_weights=weights)
            save(progress)
        # Saved without the last row, so that a resumed job with more iterations recomputes it.
        save(progress, finished=True)
        if len(runs) > 1:
            logger.info(f"Selected restart {best.selected.restart}, the best of {len(runs)}.")
        grammar = self.grammar.with_weights(weights)
        if self.settings.prune is not None:
            grammar = self._prune_grammar(grammar, self.settings.prune)
        elif self._uses_initial_prior and is_latent(self.grammar):
            grammar = mark_as_adapted(grammar)
        failures = self.text.failures + (self.held_out.failures if self.held_out else [])
        branching = self.initializer.branching if self.initializer else None
        return Training(grammar, best, runs, trace, failures, self.method.objective_name, branching)

    def _create_rng(self, *stage: int) -> np.random.Generator:
        """Seeded by restart and iteration, so that a checkpoint needs no generator's state."""
        return np.random.default_rng(np.random.SeedSequence(self.settings.seed, spawn_key=stage))

    def _initialize_restart(self, restart: int) -> TrainingState:
        rng = self._create_rng(restart)
        jitter = self.settings.jitter
        if self.initializer:
            weights = self.initializer.sample_grammar(rng).weights
            guide = self.initializer.compute_guide_weights(self.text.within_limits, rng)
            state = self.method.initialize_state(weights, guide, rng)
        else:
            state = TrainingState(self.grammar.weights)
            jitter = RESTART_JITTER if restart > 1 and jitter is None else jitter
        if jitter:
            noise = rng.lognormal(0, jitter, len(self.grammar))
            return TrainingState(normalize_weights(self.grammar.parents, state.weights * noise))
        return state

    def _run_restart(
        self, progress: TrainingProgress, save: Callable[[TrainingProgress], None]
    ) -> tuple[TraceRow, RestartResult, np.ndarray]:
        """Runs a restart until it stops. Returns its last row, its result and its selected weights."""
        settings = self.settings
        method = self.method
        restart = len(progress.runs) + 1
        rows = [row for row in progress.trace if row.restart == restart]

        def report_progress(fraction: float) -> None:
            within = min(1, (rows[-1].iteration + fraction) / max(settings.iterations, 1))
            self.on_progress(TrainingStatus([*progress.trace, rows[-1]], (restart - 1 + within) / settings.restarts))

        while True:
            state = progress.state
            iteration = len(rows)
            e_step = method.run_e_step(state, is_last=iteration >= settings.iterations)
            rows.append(self._build_trace_row(restart, iteration, state.weights, e_step.log_probs, e_step.objective))
            report_progress(0)
            selected = select_best_row(rows)
            selected_weights = state.weights if selected is rows[-1] else progress.selected_weights
            if reason := get_stop_reason(rows, settings, method.objective_name):
                return rows[-1], RestartResult(selected, reason), selected_weights
            context = IterationContext(iteration, self._create_rng(restart, iteration), report_progress)
            progress.state = method.update(state, e_step, context)
            progress.trace.append(rows[-1])
            progress.selected_weights = selected_weights if self.held_out else EMPTY_ARRAY
            save(progress)

    def _build_trace_row(
        self, restart: int, iteration: int, weights: np.ndarray, log_probs: np.ndarray, objective: float
    ) -> TraceRow:
        parser = self.method.get_parser(weights)
        when = f" at iteration {iteration}" if iteration else ""
        log_likelihood, perplexity, failed = self.text.evaluate_scores(log_probs, parser, when)
        held_out = (
            self.held_out.evaluate_scores(parser.score(self.held_out.corpus), parser, when) if self.held_out else ()
        )
        return TraceRow(restart, iteration, log_likelihood, float(objective), perplexity, failed, *held_out)

    def _describe_restart(self, run: RestartResult) -> str:
        row = run.selected
        statistics_text = [f"log likelihood {row.log_likelihood:.4f}", f"perplexity {row.perplexity:.2f}"]
        if row.objective != row.log_likelihood:
            statistics_text.append(f"{self.method.objective_name} {row.objective:.4f}")
        if row.held_out_perplexity is not None:
            statistics_text.append(f"held-out perplexity {row.held_out_perplexity:.2f}")
        if failed := row.failed + (row.held_out_failed or 0):
            statistics_text.append(f"{failed:,} with no parse")
        name = f"Restart {row.restart} stopped" if self.settings.restarts > 1 else "Stopped"
        return f"{name} ({run.stop_reason}). Iteration {row.iteration}: {', '.join(statistics_text)}."

    def _prune_grammar(self, grammar: Grammar, min_count: float) -> Grammar:
        counts = self.text.compute_expected_counts(self.method.get_parser(grammar.weights)).counts
        keep_mask = compute_keep_mask(grammar, counts, min_count)
        grammar = grammar.with_weights(normalize_weights(grammar.parents, grammar.weights * keep_mask))
        parser = self.method.get_parser(grammar.weights)
        log_likelihood, *_ = self.text.evaluate_scores(parser.score(self.text.corpus), parser, " after pruning")
        logger.info(
            f"Pruning kept {keep_mask.sum():,} of {len(keep_mask):,} rules: log likelihood {log_likelihood:.4f}."
        )
        return grammar.select_rules(keep_mask)
