"""Coarse-to-fine pruning (Petrov and Klein 2007): from a sentence's evidence to a small forest of its trees.

The projection's chart masks most anchored rules. The backbone with its features, a small annotation and the first
expert then each prune the remainder. Every pass includes the evidence, so the spans that it favours survive.
"""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from pcfgspn.grammar.evidence import SentenceEvidence
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ragged.sparse_blocks import SparseBlocks
from pcfgspn.latent.annotation import Backbone
from pcfgspn.latent.coarse_projection import CoarseProjection
from pcfgspn.latent.determinization import Symbols, determinize_forest
from pcfgspn.latent.forest import Forest, TaggedWords
from pcfgspn.latent.forest_builder import ChartNodes, ForestBuilder
from pcfgspn.latent.storage import Annotations
from pcfgspn.latent.tables import build_annotation_blocks, build_backbone_blocks


class PruningGuide(Enum):
    """The grammar whose chart a forest is built from."""

    PROJECTION = auto()  # With only its common rules, unless there is evidence on spans
    BACKBONE = auto()  # Slow, but it has exactly the trees that the experts have
    NONE = auto()


class Stage(NamedTuple):
    """The minimum posterior of an anchored rule that survives each pass. With 0, all do."""

    guide: PruningGuide
    chart: float
    backbone: float
    pruner: float
    expert: float


# A sentence that loses all its trees proceeds to the next stage.
PRUNED = (Stage(PruningGuide.PROJECTION, 2e-5, 2e-4, 2e-3, 3e-3), Stage(PruningGuide.BACKBONE, 1e-7, 1e-8, 1e-8, 1e-8))
EXACT = (Stage(PruningGuide.NONE, 0, 0, 0, 1e-10), Stage(PruningGuide.NONE, 0, 0, 0, 0))

# Most of an annotation's counts are smaller than these, and cost more time than they are worth.
PRUNER_MIN_COUNT = 1.0
EXPERT_MIN_COUNT = 0.4
MIN_EDGES = 60  # The later passes keep this many, so that a short sentence keeps its unlikely trees.
# The first chart has the binary rules with this fraction of all counts, or of the count of one of their symbols.
COMMON_FRACTION = 1.3e-5
TYPICAL_FRACTION = 0.003


def select_coarse_rules(grammar: Backbone) -> np.ndarray:
    """The rules that pruning needs. Half are too rare to matter there, but forests still include them."""
    counts = grammar.frequencies
    nothing = len(grammar.symbols)
    symbol_counts = np.bincount(grammar.rules[:, 0], counts, nothing + 1)
    symbol_counts += np.bincount(grammar.row_tags, grammar.row_frequencies, nothing + 1)
    is_seen_unary = (grammar.rules[:, 1] == nothing) & (counts >= 1)
    is_typical = (counts >= 2) & (counts > TYPICAL_FRACTION * symbol_counts[grammar.rules].min(1))
    is_common = counts >= COMMON_FRACTION * counts.sum()
    return is_seen_unary | is_typical | is_common


class PrunedForest(NamedTuple):
    forest: Forest
    states: Edges  # See `determinize_forest`.
    edge_posteriors: np.ndarray  # (experts, edges)


class Pruner:
    def __init__(
        self, annotations: Annotations, projection: CoarseProjection, excluded_rules: np.ndarray | None
    ) -> None:
        backbone = annotations.backbone
        self._projection = projection
        self._builder = ForestBuilder(projection)
        self._backbone = build_backbone_blocks(backbone, projection)
        self._symbols = Symbols(self._backbone.tiles, projection.symbol_indices[backbone.row_tags])
        # Rules are excluded only under a scorer, whose forests are too small to repay the small annotation's pass.
        is_scored = excluded_rules is not None
        self._pruner = None if is_scored else build_annotation_blocks(annotations.pruner, projection, PRUNER_MIN_COUNT)
        self._experts = [
            build_annotation_blocks(expert, projection, EXPERT_MIN_COUNT) for expert in annotations.experts
        ]
        self._excluded_rules = excluded_rules  # A mask over the projection's rules

    def build_forest(
        self, leaves: TaggedWords, evidence: SentenceEvidence, chart: ChartNodes, stage: Stage, max_bytes: int
    ) -> PrunedForest | None:
        """None if no tree survives. Raises `ForestSizeError` past `max_bytes`."""
        forest = self._builder.build(leaves, evidence, chart, stage.chart, max_bytes)
        if forest is not None and self._excluded_rules is not None:
            is_barred = self._excluded_rules.take(forest.edges.blocks, mode="clip") & (forest.edges.right != UNIT)
            forest = forest.select_edges(~is_barred)
        passes = [(self._backbone, stage.backbone * self._projection.has_features)]
        if self._pruner is not None:
            passes.append((self._pruner, stage.pruner))
        first_expert, *other_experts = self._experts
        for weights, threshold in [*(one for one in passes if one[1]), (first_expert, stage.expert)]:
            if forest is None:
                return None
            forest, first_posteriors = _prune_forest(forest, weights, threshold)
        if forest is None or (states := determinize_forest(forest, self._symbols, max_bytes)) is None:
            return None
        edge_posteriors = np.array(
            [first_posteriors, *(forest.compute_posteriors(expert).edge_posteriors for expert in other_experts)]
        )
        return PrunedForest(forest, states, edge_posteriors)


def _prune_forest(forest: Forest, weights: SparseBlocks, threshold: float) -> tuple[Forest | None, np.ndarray]:
    """`forest` without the edges and symbols below `threshold`, and the posteriors of the remaining edges."""
    messages = forest.compute_posteriors(weights)
    edge_posteriors = messages.edge_posteriors
    is_leaf = forest.edges.right == UNIT  # A tag keeps all the words of a gap.
    of_rules = edge_posteriors[~is_leaf]
    threshold = min(threshold, np.partition(of_rules, -MIN_EDGES)[-MIN_EDGES] if len(of_rules) > MIN_EDGES else 0.0)
    is_allowed = forest.is_allowed & (messages.part_posteriors >= threshold)
    keep_mask = (edge_posteriors >= threshold) | is_leaf
    return replace(forest, is_allowed=is_allowed).select_edges(keep_mask), edge_posteriors[keep_mask]
