"""The options of `estimate`, and the pipeline from raw trees to a grammar."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from pcfgspn.corpus.treebank import normalized
from pcfgspn.errors import InputError, logger
from pcfgspn.execution import Executor
from pcfgspn.grammar.grammar import Grammar, Rule, Word
from pcfgspn.grammar.lexicon.lexicon import TOKENIZER, TOKENIZERS, USUAL_TAGS
from pcfgspn.grammar.lexicon.treebank_tokens import TokenizerRules, estimate_tokenizer_rules
from pcfgspn.latent.annotation import Annotation, Backbone, Layout
from pcfgspn.latent.split_merge import SplitMerge
from pcfgspn.latent.storage import MAX_CYCLES, Annotations
from pcfgspn.learning.estimation import english
from pcfgspn.learning.estimation.backbone import build_backbone
from pcfgspn.learning.estimation.flattening import flatten
from pcfgspn.learning.estimation.markovization import Markovization, markovize
from pcfgspn.learning.estimation.parentheses import restore_parentheses
from pcfgspn.learning.estimation.unseen_words import add_capitals_class
from pcfgspn.learning.estimation.word_statistics import compute_word_statistics
from pcfgspn.trees.tree import Tree

PRUNER_CYCLE = 2


@dataclass(frozen=True, kw_only=True)
class EstimationOptions:
    """See `estimate`."""

    horizontal: int
    vertical: int
    split_merge: int
    product: int
    flat_cycles: int | None
    tokenizer: str
    features: str | None
    function_tags: bool
    frequencies: Mapping[str, float]
    seed: int
    threads: int | None

    def __post_init__(self) -> None:
        for name, minimum in {"horizontal": 0, "vertical": 1, "product": 1}.items():
            if getattr(self, name) < minimum:
                raise InputError(f"`{name}` must be at least {minimum}, got {getattr(self, name)}")
        if not 0 <= self.split_merge <= MAX_CYCLES:
            raise InputError(f"`split_merge` must be from 0 to {MAX_CYCLES}, got {self.split_merge}")
        if self.product > 1 and not self.split_merge:
            raise InputError(f"a `product` of {self.product} grammars requires `split_merge`")
        if self.flat_cycles is not None and not 1 <= self.flat_cycles <= self.split_merge:
            raise InputError(
                f"`flat_cycles` must be from 1 to `split_merge` ({self.split_merge}), got {self.flat_cycles}"
            )
        if self.features not in (None, "english"):
            raise InputError(f"`features` must be english, got {self.features!r}")
        if self.tokenizer not in TOKENIZERS:
            raise InputError(f"`tokenizer` must be one of {', '.join(TOKENIZERS)}, got {self.tokenizer!r}")

    def prepare_trees(self, raw_trees: Iterable[Tree]) -> list[Tree]:
        """The trees that the rules are counted on."""
        trees: Iterable[Tree] = chain.from_iterable(map(restore_parentheses, raw_trees))
        if self.features:
            trees = map(english.add_features, trees)
        return self._normalize_trees(trees)

    def _normalize_trees(self, raw_trees: Iterable[Tree]) -> list[Tree]:
        trees = list(filter(None, (normalized(tree, self.function_tags) for tree in raw_trees)))
        if not trees:
            raise InputError("found no trees in `treebank`; expected bracketed trees, such as (S (NP she) (VP sleeps))")
        return trees

    def _estimate_tokenizer(self, trees: Sequence[Tree], vocabulary: Collection[str]) -> dict[str, np.ndarray]:
        """The tokenizer's name and rules, as extras of the grammar."""
        if self.tokenizer == "whitespace":
            return {}
        rules = estimate_tokenizer_rules(map(Tree.leaves, trees), vocabulary)
        if self.tokenizer == "english":
            rules = TokenizerRules(rules.word_infixes)
        return {TOKENIZER: np.array(self.tokenizer), **rules.to_extras()}

    def estimate_relative_frequencies(self, raw_trees: Iterable[Tree]) -> Grammar:
        """The maximum-likelihood grammar of the normalized trees."""
        trees = self._normalize_trees(raw_trees)
        nodes = [*tree.subtrees() for tree in trees]
        # A `Word` equals the symbol of the same name, so the key includes the type of each child.
        rule_counts = Counter(
            (node.label, tuple((Word, c) if isinstance(c, str) else (str, c.label) for c in node.children))
            for node in nodes
        )
        parent_counts = Counter(node.label for node in nodes)
        grammar = Grammar.from_rules(
            Rule(parent, tuple(kind(name) for kind, name in children), count / parent_counts[parent])
            for (parent, children), count in rule_counts.items()
        )
        logger.info(f"Read {len(trees):,} trees with {len(grammar):,} distinct rules.")
        return replace(grammar, extras=self._estimate_tokenizer(trees, grammar.word_ids))

    def estimate_grammar(self, raw_trees: Iterable[Tree]) -> Grammar:
        trees = self.prepare_trees(raw_trees)
        right_branching = english.RIGHT_BRANCHING if self.features else ()
        binary = markovize(trees, Markovization(self.horizontal, self.vertical, self.split_merge > 0, right_branching))
        derivations = binary.derivations
        tags = derivations.kinds[derivations.heights == 0]
        lexicon = compute_word_statistics(
            binary.sentences, tags, [symbol.name for symbol in binary.symbols], self.frequencies
        )
        backbone, node_rules = build_backbone(binary, lexicon)
        logger.info(f"Read {len(trees):,} trees with {len(lexicon.token_rows):,} words.")
        extras = {USUAL_TAGS: np.array(lexicon.usual_tags), **lexicon.unknown_word_model.to_extras()}
        extras |= self._estimate_tokenizer(trees, set(lexicon.words))
        if not self.split_merge:
            return replace(add_capitals_class(backbone.to_grammar()), extras=extras)

        trainer = SplitMerge(backbone, derivations, node_rules, lexicon.rows)
        job = _TrainingJob(trainer, backbone, self.split_merge, self.flat_cycles or self.split_merge, self.seed)
        runs = list(Executor(self.threads).map(_train_annotation, job, range(self.product)))
        runs.sort(key=lambda run: -run.log_likelihood)
        experts = tuple(run.expert for run in runs)
        if job.flat_cycles < job.cycles:
            experts = (runs[0].flat, *experts)
        grammar = add_capitals_class(flatten(experts[0]))
        annotations = Annotations(backbone, runs[0].pruner, experts)
        return replace(grammar, extras=extras | annotations.to_extras(grammar))


class _TrainingJob(NamedTuple):
    trainer: SplitMerge
    backbone: Backbone
    cycles: int
    flat_cycles: int
    seed: int


class _TrainingRun(NamedTuple):
    log_likelihood: float
    pruner: Annotation  # After `PRUNER_CYCLE` cycles
    flat: Annotation
    expert: Annotation  # After the last cycle


def _train_annotation(job: _TrainingJob, run_index: int) -> _TrainingRun:
    stages = []
    random = np.random.default_rng([job.seed, run_index])
    for annotation, log_likelihood in islice(job.trainer.iterate_cycles(random), job.cycles):
        sizes = annotation.layout.sizes
        # The trainer's backbone has the unsmoothed lexicon.
        stages.append(replace(annotation, layout=Layout(job.backbone, sizes)))
        logger.info(
            f"Grammar {run_index + 1}, cycle {len(stages)}: "
            f"{sizes[:-1].sum():,} symbols, log-likelihood {log_likelihood:,.0f}"
        )
    return _TrainingRun(log_likelihood, stages[:PRUNER_CYCLE][-1], stages[job.flat_cycles - 1], stages[-1])
