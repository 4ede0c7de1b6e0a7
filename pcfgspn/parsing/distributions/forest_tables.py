"""A latent grammar's tables for decoding, and a sentence's words in their symbols."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.grammar.evidence import NO_EVIDENCE, SentenceEvidence, find_crossing_spans
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.ragged.sparse_blocks import LeafSums, SparseBlocks
from pcfgspn.graph.semirings import LOG
from pcfgspn.graph.vector.node_evidence import BLOCKED, NodeEvidence
from pcfgspn.latent.coarse_projection import CoarseProjection
from pcfgspn.latent.forest import Forest, TaggedWords
from pcfgspn.latent.forest_builder import NODE_MARGIN, ChartNodes
from pcfgspn.latent.pruning import Pruner, PruningGuide, Stage, select_coarse_rules
from pcfgspn.latent.storage import Annotations, is_adapted
from pcfgspn.latent.tables import build_flat_blocks
from pcfgspn.parsing.distributions.unary_order import find_back_edges, penalize_back_edges
from pcfgspn.parsing.evidence import NO_RULE
from pcfgspn.parsing.inference import RequiredValues, infer
from pcfgspn.parsing.input.evidence_builder import Batch, build_evidence
from pcfgspn.parsing.topology import Topology
from pcfgspn.parsing.weights import ANY_WORD, Weights

MIN_SCORER_LOG_ODDS = -7.0  # The first stage prunes the labelled spans below this,
CERTAIN_SCORER_LOG_ODDS = 3.5  # and all spans that cross one above this.


class _LexicalEntries(NamedTuple):
    """The entries of a lexicon at each position of one sentence."""

    positions: np.ndarray
    symbols: np.ndarray
    words: np.ndarray  # Distinguishes the words of a gap. Elsewhere it is 0.
    log_weights: np.ndarray
    rules: np.ndarray

    @classmethod
    def from_sentence(cls, weights: Weights, sentence: Batch) -> _LexicalEntries:
        given = sentence.evidence[0] if sentence.evidence else NO_EVIDENCE
        on_words = sentence.evidence and [SentenceEvidence(choices=given.choices, tags=given.tags)]
        evidence = build_evidence(weights, sentence._replace(evidence=on_words))
        leaves = weights.lexicon if evidence.leaves is None else evidence.leaves
        entries, positions = leaves.find_entries(evidence.rows[0])
        is_gap = sentence.words[0] == ANY_WORD
        if given.choices:
            is_gap[list(given.choices)] = True
        words = np.where(is_gap[positions], leaves.words[entries], 0)
        symbols = leaves.labels[entries].astype(np.int64)
        return cls(positions, symbols, words, leaves.log_weights[entries], leaves.rules[entries])


class ForestTables:
    """The tables of `ForestDistribution`. Only a tree's `log_prob` needs the rules of `flat_weights`.

    `coarse_weights` are the projection's common rules as an ordinary grammar, whose chart starts the pruning.
    If `scored`, forests exclude the back edges of `unary_order`, and the scorer prunes before the grammar does.
    """

    def __init__(self, flat_weights: Weights, scored: bool = False) -> None:
        self.flat_weights = flat_weights
        annotations = Annotations.from_grammar(flat_weights.grammar)
        self._backbone = backbone = annotations.backbone
        self._sizes = annotations.experts[0].layout.sizes
        self.projection = projection = CoarseProjection(backbone)
        self.is_adapted = is_adapted(flat_weights.grammar)
        self._is_back_edge = excluded_rules = None
        if scored:
            parents, _, children = projection.labels[projection.grammar.rules].T
            is_unary = projection.grammar.rules[:, 1] == len(projection.grammar.symbols)
            unary_rules = parents[is_unary], children[is_unary], projection.grammar.frequencies[is_unary]
            self._is_back_edge = find_back_edges(*unary_rules, flat_weights.labels.hidden)
            excluded_rules = is_unary & self._is_back_edge[parents, children]
        self.pruner = Pruner(annotations, projection, excluded_rules)
        self.coarse_weights = coarse = self._to_weights(
            projection.grammar.to_grammar(select_coarse_rules(projection.grammar))
        )
        coarse.binary_rules = coarse.binary_rules._replace(grouped=not scored)  # Unpruned, most phrases fit any span.

        # A coarse lexical rule merges the backbone's entries for one word under the tags of one category.
        words, rows = backbone.entries.T
        keys = words * len(projection.labels) + projection.categories[backbone.row_tags[rows]]
        order = keys.argsort(kind="stable")
        rule_keys = coarse.lexicon.words.astype(np.int64) * len(projection.labels) + coarse.lexicon.labels
        self._entry_offsets = keys[order].searchsorted(rule_keys)
        self._entry_counts = keys[order].searchsorted(rule_keys, "right") - self._entry_offsets
        self._entry_rows = rows[order]
        self._log_frequencies = np.log(backbone.entry_frequencies[order])
        # Under a new tag, a word has the subsymbol distribution of the tag's widest class, or else of its first word.
        self._fallback_rules = np.zeros(len(projection.labels), np.int64)
        tags, first_rules = np.unique(coarse.lexicon.labels, return_index=True)
        self._fallback_rules[tags] = first_rules

    def _to_weights(self, grammar: Grammar) -> Weights:
        if self._is_back_edge is not None:
            grammar = grammar.with_weights(penalize_back_edges(grammar, self._is_back_edge))
        # The lexicon's extras let a word take a new tag, as it does under the flat grammar.
        extras = self.flat_weights.grammar.extras
        return Weights(replace(grammar, extras={key: extras[key] for key in extras if not key.startswith("latent/")}))

    @cached_property
    def _projection_weights(self) -> Weights:
        return self._to_weights(self.projection.grammar.to_grammar())

    @cached_property
    def _backbone_weights(self) -> Weights:
        return self._to_weights(self._backbone.to_grammar())

    @cached_property
    def flat_rules(self) -> SparseBlocks:
        return build_flat_blocks(self.flat_weights.grammar, self._backbone, self.projection, self._sizes)

    def prune_charts(self, stage: Stage, batch: Batch, arena: Arena | None) -> list[ChartNodes | None]:
        """Each item's likely nodes under the guide of `stage`, or None."""
        if stage.guide is PruningGuide.BACKBONE:
            categories = self.projection.categories
            charts = _find_likely_nodes(self._backbone_weights, batch, stage.chart, arena)
            return [
                chart and chart._replace(categories=categories[chart.categories], is_projected=False)
                for chart in charts
            ]
        if has_user_span_evidence(batch):
            return _find_likely_nodes(self._projection_weights, batch, stage.chart, arena)
        return _find_likely_nodes(self.coarse_weights, batch, stage.chart, arena, scorer_prunes=True)

    def build_leaves(self, sentence: Batch) -> TaggedWords:
        """For a batch of one `sentence`: a leaf for each coarse lexical entry, weighted by the evidence."""
        entries = _LexicalEntries.from_sentence(self.coarse_weights, sentence)
        order = np.lexsort((entries.words, entries.symbols, entries.positions))
        positions, tags, words, log_weights, rules = (column[order] for column in entries)
        rules = np.where(rules == NO_RULE, self._fallback_rules[tags], rules)
        log_factors = log_weights - self.coarse_weights.lexicon.log_weights[rules]
        counts = self._entry_counts[rules]
        terms = concatenate_ranges(self._entry_offsets[rules], counts)
        offsets = np.append(0, counts.cumsum())
        sums = LeafSums(offsets, self._entry_rows[terms], self._log_frequencies[terms] + log_factors.repeat(counts))
        return TaggedWords(sentence.words.size, positions, tags, words, sums)

    def compute_flat_posteriors(self, sentence: Batch, forest: Forest) -> np.ndarray:
        """(edges,): under the flat grammar, for the `forest` of a batch of one `sentence`."""
        used = forest.select_leaves(np.arange(len(forest.edges.blocks)))
        leaves = forest.leaves._replace(sums=self.build_flat_leaves(sentence, forest.leaves, used))
        return replace(forest, leaves=leaves).compute_posteriors(self.flat_rules).edge_posteriors

    def build_flat_leaves(self, sentence: Batch, leaves: TaggedWords, used: np.ndarray) -> LeafSums:
        """`leaves` as sums over the flat grammar's symbols. Only those at the indices `used` are valid."""
        entries = _LexicalEntries.from_sentence(self.flat_weights, sentence)
        if leaves.words.any():  # A gap has every word, of which trees use few.
            is_used = np.isin(entries.words, leaves.words[used], kind="table")
            entries = _LexicalEntries(*(column[is_used] for column in entries))
        tags = self.projection.categories.repeat(self._sizes)[entries.symbols]
        word_count = max(entries.words.max(initial=0), leaves.words.max()) + 1
        shape = (sentence.words.size, len(self.projection.labels), word_count)
        keys = np.ravel_multi_index((entries.positions, tags, entries.words), shape)
        leaf_keys = np.ravel_multi_index((leaves.positions, leaves.tags, leaves.words), shape)
        order = keys.argsort(kind="stable")
        offsets = keys[order].searchsorted(leaf_keys)
        counts = keys[order].searchsorted(leaf_keys, "right") - offsets
        terms = order[concatenate_ranges(offsets, counts)]
        return LeafSums(np.append(0, counts.cumsum()), entries.symbols[terms], entries.log_weights[terms])


def has_user_span_evidence(batch: Batch) -> bool:
    """Whether any item has evidence on spans besides the scorer's weights."""
    return any(
        one.brackets or one.required or one.span_weights or one.span_array is not one.scorer_log_weights
        for one in batch.evidence or ()
    )


def _prune_by_scorer(graph: Topology, marks: NodeEvidence, exponent: float) -> None:
    """Modifies `marks`, whose weights are all the scorer's."""
    marks.log_weights[marks.log_weights < exponent * MIN_SCORER_LOG_ODDS] = -np.inf
    is_certain = marks.log_weights.max(axis=1) > exponent * CERTAIN_SCORER_LOG_ODDS
    for rows in marks.rows:
        if len(nodes := np.flatnonzero(is_certain[rows.clip(0)] & (rows >= 0))):
            certain_spans = np.column_stack(graph.get_spans(nodes)).tolist()
            rows[find_crossing_spans(graph.starts, graph.ends, certain_spans)] = BLOCKED


def _compute_threshold_factors(marks: NodeEvidence, item: int) -> np.ndarray:
    """(nodes, symbols). Inside times outside counts a node's weight twice, so its threshold has that weight too."""
    rows = marks.rows[item]
    log_weights = marks.log_weights[rows.clip(0)]
    factors = np.exp(np.minimum(log_weights, 0), out=np.ones_like(log_weights), where=log_weights > -np.inf)
    factors[(marks.required[rows.clip(0)] >= 0).any(axis=1)] = 0  # There `ForestBuilder` prunes instead.
    factors[rows < 0] = 1
    return factors[:, marks.groups]


def _find_likely_nodes(
    weights: Weights, batch: Batch, min_posterior: float, arena: Arena | None, scorer_prunes: bool = False
) -> list[ChartNodes | None]:
    """The nodes of each item's chart that may have an edge with `min_posterior`. None if the item has no tree."""
    evidence = build_evidence(weights, batch._replace(log_spellings=None))  # They weigh the same in every tree.
    if scorer_prunes and evidence.node_evidence is not None:
        _prune_by_scorer(
            evidence.graph, evidence.node_evidence, max(one.scorer_exponent for one in batch.evidence or ())
        )
    inference = infer(weights, evidence, arena=arena)
    charts: list[ChartNodes | None] = [None] * len(inference)
    if not len(inference.parsed):
        return charts
    if inference.semiring.in_logs:  # Outside values in logs need every inside value.
        inference = infer(weights, evidence, LOG, reads=RequiredValues.EVERY_INSIDE, arena=arena)
    for item in inference.parsed.tolist():
        factors = (
            np.ones(1) if evidence.node_evidence is None else _compute_threshold_factors(evidence.node_evidence, item)
        )
        nodes, categories = inference.find_likely_symbols(item, NODE_MARGIN * min_posterior * factors)
        log_inside = inference.get_log_inside(nodes, categories, item)
        log_outside = inference.compute_log_outside(nodes, categories, item) - inference.log_z[item]
        charts[item] = ChartNodes(*evidence.graph.get_spans(nodes), categories, log_inside, log_outside)
    return charts
