"""Gives a grammar a span scorer, and chooses the scorer's weight on held-out trees."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from pcfgspn.corpus.scoring import evaluate
from pcfgspn.corpus.treebank import Treebank, read_raw_trees
from pcfgspn.errors import InputError, format_names, logger
from pcfgspn.execution import Executor
from pcfgspn.files import PathLike
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.learning.estimation.options import EstimationOptions
from pcfgspn.scorer.stored import StoredScorer, get_scorer_extras, report_damage
from pcfgspn.trees.tree import Tree
lazy from pcfgspn.parsing.core import CoreParser
lazy from pcfgspn.scorer.neural.training import ScorerSettings, train_scorer

HELD_OUT_FRACTION = 0.1
MAX_HELD_OUT_TREES = 500
MAX_HELD_OUT_LENGTH = 40  # Words
CANDIDATE_WEIGHTS = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True, kw_only=True)
class ScorerOptions:
    """The keywords of `estimate` that concern a scorer."""

    scorer: bool
    encoder: PathLike | None
    scorer_from: Grammar | PathLike | None
    grammar: Grammar | PathLike | None
    scorer_trees: Treebank
    scorer_weight: float | None
    layers: int | None
    fine_tune: bool
    epochs: int | None
    device: str
    checkpoint: PathLike | None

    def __post_init__(self) -> None:
        is_given = {name: value not in (None, ()) and value is not False for name, value in vars(self).items()}
        for names, prerequisites in [
            (("layers", "fine_tune"), ("encoder",)),
            (("epochs", "scorer_trees"), ("scorer", "encoder")),
            (("grammar", "scorer_weight"), ("scorer", "encoder", "scorer_from")),
        ]:
            for name in names:
                if is_given[name] and not any(map(is_given.get, prerequisites)):
                    raise InputError(f"`{name}` requires {' or '.join(f'`{other}`' for other in prerequisites)}")
        if len(sources := [name for name in ("scorer", "encoder", "scorer_from") if is_given[name]]) > 1:
            raise InputError(f"a grammar has one scorer, so `{sources[0]}` cannot be combined with `{sources[1]}`")
        if self.scorer_weight is not None and not 0 < self.scorer_weight < math.inf:
            raise InputError(f"`scorer_weight` must be positive and finite, got {self.scorer_weight}")

    @property
    def has_scorer(self) -> bool:
        return self.scorer or self.encoder is not None or self.scorer_from is not None


def estimate_with_scorer(
    treebank: Treebank, encoding: str, options: EstimationOptions, scorer_options: ScorerOptions
) -> Grammar:
    grammar = None if scorer_options.grammar is None else _load_grammar(scorer_options.grammar)
    raw_trees = list(read_raw_trees(treebank, encoding))
    if scorer_options.scorer_from is None:
        extra_trees = read_raw_trees(scorer_options.scorer_trees, encoding)
        stored = _train_and_tune(raw_trees, extra_trees, options, scorer_options)
    elif grammar is not None and raw_trees:
        raise InputError(f"`grammar` with `scorer_from` trains nothing, but got {len(raw_trees):,} trees")
    else:
        stored = _read_scorer(scorer_options.scorer_from)
    if grammar is None:
        grammar = options.estimate_grammar(raw_trees)
    if scorer_options.grammar is not None or scorer_options.scorer_from is not None:
        _check_labels(grammar, stored)
    return replace(stored, weight=scorer_options.scorer_weight or stored.weight).attach_to(grammar)


def _load_grammar(source: Grammar | PathLike) -> Grammar:
    return source if isinstance(source, Grammar) else Grammar.load(source)


def _read_scorer(source: Grammar | PathLike) -> StoredScorer:
    if not (extras := get_scorer_extras(_load_grammar(source))):
        raise InputError(f"`scorer_from` must be a grammar with a scorer, but {source} has none")
    with report_damage():
        return StoredScorer.from_extras(extras)


def _check_labels(grammar: Grammar, stored: StoredScorer) -> None:
    """The scorer would not penalize a label that it lacks, so trees would favour that label."""
    if unknown_labels := sorted(set(CoreParser(grammar).labels) - {*stored.phrases, *stored.tags}):
        logger.warning(
            f"The scorer was trained without the grammar's labels {format_names(unknown_labels)}, "
            "so it does not score them. Train it on the grammar's treebank."
        )


def _train_and_tune(
    raw_trees: list[Tree], extra_trees: Iterable[Tree], options: EstimationOptions, scorer_options: ScorerOptions
) -> StoredScorer:
    """A grammar is overconfident on its training trees, so the weight is chosen with one that excludes the held-out."""
    encoder = scorer_options.encoder
    if encoder is not None:
        encoder = os.fspath(Path(encoder).resolve() if Path(encoder).is_dir() else encoder)
    settings = ScorerSettings(
        encoder,
        scorer_options.layers,
        scorer_options.fine_tune,
        scorer_options.epochs,
        scorer_options.device,
        options.seed,
        scorer_options.checkpoint,
    )
    prepare_trees = replace(options, features=None).prepare_trees  # With the labels that a parser returns

    is_tuned = scorer_options.scorer_weight is None and scorer_options.grammar is None
    held_out_count = min(int(HELD_OUT_FRACTION * len(raw_trees)), MAX_HELD_OUT_TREES) if is_tuned else 0
    order = np.random.default_rng(options.seed).permutation(len(raw_trees))
    held_out, training = ([raw_trees[index] for index in np.sort(part)] for part in np.split(order, [held_out_count]))
    stored = train_scorer(prepare_trees(chain(training, extra_trees)), settings, Executor(options.threads).threads)

    gold = [tree for tree in prepare_trees(held_out) if len(tree.leaves()) <= MAX_HELD_OUT_LENGTH] if held_out else []
    if not gold:
        return stored
    logger.info(f"Choosing the scorer's weight on {len(gold):,} held-out trees, with a grammar of the others.")
    grammar = replace(options, product=1).estimate_grammar(training)
    return replace(stored, weight=_choose_weight(grammar, stored, gold, options.threads, settings.device))


def _choose_weight(
    grammar: Grammar, stored: StoredScorer, gold: Sequence[Tree], threads: int | None, device: str
) -> float:
    """The candidate with the highest F1. Ties go to the one nearest to 1."""

    def compute_f1(candidate: Grammar) -> float:
        analyses = CoreParser(candidate, threads, device=device).analyse(map(Tree.leaves, gold), log_prob=False)
        return evaluate(gold, [analysis.trees[0].tree if analysis.trees else None for analysis in analyses])["f1"]

    logger.info(f"The grammar alone: F1 {compute_f1(grammar):.1f}")
    f1_by_weight = {}
    for weight in CANDIDATE_WEIGHTS:
        f1_by_weight[weight] = compute_f1(replace(stored, weight=weight).attach_to(grammar))
        logger.info(f"With the scorer at weight {weight:g}: F1 {f1_by_weight[weight]:.1f}")
    return max(CANDIDATE_WEIGHTS, key=lambda weight: (f1_by_weight[weight], -abs(math.log(weight))))
