"""A latent grammar's trees, from forests that are pruned coarse to fine."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from pcfgspn.grammar.evidence import NO_EVIDENCE
from pcfgspn.graph.native.arena import Arena
from pcfgspn.graph.ragged.derivations import EdgeLists
from pcfgspn.latent.coarse_projection import NO_LABEL
from pcfgspn.latent.forest import ForestSizeError, TaggedWords
from pcfgspn.latent.forest_builder import ChartNodes
from pcfgspn.latent.pruning import EXACT, PRUNED, PrunedForest, PruningGuide, Stage
from pcfgspn.latent.tree_probability import compute_tree_log_probs
from pcfgspn.latent.weighted_forest import WeightedForest, compute_edge_log_weights
from pcfgspn.parsing.distributions.base import GapWords
from pcfgspn.parsing.distributions.chart import ChartDistribution
from pcfgspn.parsing.distributions.forest_tables import ForestTables, has_user_span_evidence
from pcfgspn.parsing.input.evidence_builder import Batch
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.weights import ANY_WORD
from pcfgspn.trees.batch import LEXICAL, TreeBatch
from pcfgspn.trees.spans import SpanMarginals

EXPONENT = 0.37  # Of trees' weights, calibrated on MASC dev. A scorer sharpens posteriors, and so lowers it.
TREE_BLOCK_SIZE = 1000
RERANKED_TREE_COUNT = 256
PROPOSALS_PER_SAMPLE = 32
NODE_BYTES = 1000  # In an unpruned forest, with its vectors and a few of its edges
MEMORY_DIVISOR = 32  # Forests larger than `max_memory / MEMORY_DIVISOR` are built one at a time, and are not cached.
_large_forest_lock = threading.Lock()


class _Parse(NamedTuple):
    item: int
    leaves: TaggedWords
    forest: WeightedForest
    stage_index: int
    is_reranked: bool  # Whether its trees are ranked by their exact probability


class ForestDistribution:
    """A `TreeDistribution` over the forest of the first pruning stage that has a tree. It is approximate.

    A k-best list that exhausts that forest continues with pruned trees, whose posterior is 0. The partition function
    and the words of gaps are exact, from `chart`. Without it they are unavailable, and trees have no `log_probs`.

    A forest's weights treat anchored rules as independent, which would lose the agreement between two gaps. So with a
    gap, and without `options.rescore`, the forest only proposes trees, and their posteriors are the grammar's exact
    ones. That requires `chart`.
    """

    def __init__(
        self,
        tables: ForestTables,
        chart: ChartDistribution | None,
        options: DecodeOptions,
        max_memory: int,
        arena: Arena | None,
        batch: Batch,
    ) -> None:
        self.failures: dict[int, str | None] = {}
        self._tables = tables
        self._chart = chart
        self._max_memory = max_memory
        self._arena = arena
        self._batch = batch
        self._is_reranked = (batch.words == ANY_WORD).any(axis=1) | (not options.rescore)
        # A page compares these trees with those of prefixes, which the first stage might prune.
        self._stages = EXACT if options.exact else (PRUNED if options.rescore else PRUNED[1:]) + EXACT
        self._log_partition = np.full(len(batch.words), np.nan)
        self._cache: dict[int, _Parse | None] = {}
        self._free_cache_bytes = max_memory // MEMORY_DIVISOR

    def compute_log_partition(self) -> np.ndarray:
        if self._chart is not None:
            self._log_partition = self._chart.compute_log_partition()
        return self._log_partition

    def rank_gap_words(self, tokens: np.ndarray, max_word_count: int | None) -> list[GapWords]:
        assert self._chart is not None
        return self._chart.rank_gap_words(tokens, max_word_count)

    def compute_span_marginals(self, threshold: float = 0.0) -> SpanMarginals:
        return self._collect_marginals(lambda forest: forest.span_marginals, threshold)

    def compute_tag_marginals(self) -> SpanMarginals:
        return self._collect_marginals(lambda forest: forest.tag_marginals, 0.0)

    def _collect_marginals(self, read: Callable[[WeightedForest], SpanMarginals], threshold: float) -> SpanMarginals:
        parts = ((parse.item, read(parse.forest)) for parse in self._iterate_parses())
        spans = SpanMarginals.concatenate([part._replace(items=part.items + item) for item, part in parts])
        spans.labels[spans.labels == NO_LABEL] = self._tables.flat_weights.labels.hidden
        order = np.lexsort((spans.labels, spans.starts, spans.ends - spans.starts, spans.items))
        return spans.take(order[spans.posteriors[order] > threshold])

    def find_k_best(self, k: int) -> TreeBatch:
        parses = self._iterate_parses()
        trees = TreeBatch.concatenate([*self._iterate_best(parse, k, TREE_BLOCK_SIZE) for parse in parses])
        if k > 1 and self._is_reranked.any():
            return trees.take(np.lexsort((np.where(self._is_reranked[trees.items], -trees.log_probs, 0), trees.items)))
        return trees

    def iterate_trees(self, item: int) -> Iterator[TreeBatch]:
        parse = self._get_parse(item)
        return self._iterate_best(parse, sys.maxsize, 1) if parse else iter(())

    def sample_trees(self, seeds: np.ndarray) -> TreeBatch:
        parts = []
        for parse in self._iterate_parses():
            for first in range(0, seeds.shape[1], TREE_BLOCK_SIZE):
                block = seeds[parse.item, first : first + TREE_BLOCK_SIZE]
                if parse.is_reranked:
                    block = self._resample_seeds(parse, block)
                parts.append(self._to_trees(parse, parse.forest.hypergraph.sample(block)))
        return TreeBatch.concatenate(parts)

    def _resample_seeds(self, parse: _Parse, seeds: np.ndarray) -> np.ndarray:
        """Importance resampling: for each of `seeds`, the seed of one of its proposals, by their exact probability."""
        generators = list(map(np.random.default_rng, seeds))
        proposals = np.array([rng.integers(2**63, size=PROPOSALS_PER_SAMPLE) for rng in generators])
        noise = np.array([rng.gumbel(size=PROPOSALS_PER_SAMPLE) for rng in generators])
        derivations = parse.forest.hypergraph.sample(proposals.ravel())
        log_ratios = self._compute_log_probs(parse, derivations) - parse.forest.compute_log_posteriors(derivations)
        return proposals[np.arange(len(seeds)), (log_ratios.reshape(noise.shape) + noise).argmax(axis=1)]

    def _iterate_parses(self) -> Iterator[_Parse]:
        return filter(None, map(self._get_parse, range(len(self._batch.words))))

    def _get_parse(self, item: int) -> _Parse | None:
        if item in self._cache:
            return self._cache[item]
        parse = reason = None
        if self._batch.words.shape[1] and self._log_partition[item] != -np.inf:
            try:
                parse = self._parse(item, self._tables.build_leaves(self._batch.take([item])), 0)
            except ForestSizeError as error:
                reason = str(error)
        if parse is None:
            self.failures[item] = reason
        byte_count = 0 if parse is None else parse.forest.byte_count
        if byte_count <= self._free_cache_bytes:
            self._free_cache_bytes -= byte_count
            self._cache[item] = parse
        return parse

    def _parse(self, item: int, leaves: TaggedWords, first_stage: int) -> _Parse | None:
        """The first forest that has a tree, from `first_stage` on."""
        evidence = self._batch.evidence[item] if self._batch.evidence else NO_EVIDENCE
        for index, stage in enumerate(self._stages[first_stage:], first_stage):
            if (nodes := self._find_nodes(item, stage)) is None:
                if stage.guide is PruningGuide.BACKBONE:
                    return None  # The backbone derives every tree of the experts.
                continue
            prune = self._tables.pruner.build_forest
            try:
                pruned = prune(leaves, evidence, nodes, stage, self._max_memory // MEMORY_DIVISOR)
            except ForestSizeError:
                with _large_forest_lock:
                    pruned = prune(leaves, evidence, nodes, stage, self._max_memory)
            if pruned is not None:
                return _Parse(item, leaves, self._weight_forest(item, pruned), index, self._is_reranked[item])
        return None

    def _weight_forest(self, item: int, pruned: PrunedForest) -> WeightedForest:
        tables, (forest, states, posteriors) = self._tables, pruned
        if tables.is_adapted:
            posteriors = tables.compute_flat_posteriors(self._batch.take([item]), forest)[None]
        elif self._is_reranked[item]:
            posteriors = posteriors[:1]  # The first expert is the flat grammar before its rules were pruned.
        scorer_exponent = self._batch.evidence[item].scorer_exponent if self._batch.evidence else 0.0
        # Without a scorer, trees are more accurate if the posteriors of helper nodes do not count.
        is_helper = tables.projection.labels[forest.edges.kinds] == NO_LABEL
        is_normalized = (is_helper & (not scorer_exponent)) | self._is_reranked[item]
        exponent = 1.0 if self._is_reranked[item] else EXPONENT / (1 + 2 * scorer_exponent)
        log_weights = exponent * compute_edge_log_weights(forest.edges, posteriors, is_normalized)
        return WeightedForest(forest, states, log_weights, tables.projection.labels)

    def _find_nodes(self, item: int, stage: Stage) -> ChartNodes | None:
        """The chart nodes that `stage` starts from, or None if its chart has no tree."""
        if self._chart is not None:
            self._chart.release_arena()
        if stage.guide is PruningGuide.NONE:
            length, category_count = self._batch.words.shape[1], self._tables.coarse_weights.size
            if length * (length + 1) // 2 * category_count * NODE_BYTES > self._max_memory:
                raise ForestSizeError(length, self._max_memory)
            return ChartNodes.from_all_spans(length, category_count)
        if stage is PRUNED[0] and self._first_stage_nodes is not None:
            return self._first_stage_nodes[item]
        return self._tables.prune_charts(stage, self._batch.take([item]), self._arena)[0]

    @cached_property
    def _first_stage_nodes(self) -> list[ChartNodes | None] | None:
        """For all items in one pass, which is faster, unless the user gave evidence on spans."""
        if has_user_span_evidence(self._batch):
            return None
        return self._tables.prune_charts(PRUNED[0], self._batch, self._arena)

    def _iterate_best(self, parse: _Parse, count: int, block_size: int) -> Iterator[TreeBatch]:
        """Up to `count` distinct trees, lazily, in blocks."""
        if count == 1 and not parse.is_reranked:
            yield self._to_trees(parse, parse.forest.hypergraph.find_best())
            return
        blocks = []
        ranking = self._rank_derivations(parse)
        while count and (derivations := list(islice(ranking, min(count, block_size)))):
            blocks.append(EdgeLists.from_derivations(derivations))
            count -= len(derivations)
            yield self._to_trees(parse, blocks[-1])
        if not count:
            return

        seen = {key for block in blocks for key in parse.forest.compute_keys(block)}
        with suppress(ForestSizeError):
            while count and (wider := self._parse(parse.item, parse.leaves, parse.stage_index + 1)):
                parse = wider
                ranking = self._rank_derivations(parse)
                while count and (derivations := list(islice(ranking, min(count + len(seen), block_size)))):
                    keys = parse.forest.compute_keys(EdgeLists.from_derivations(derivations))
                    new = [edges for edges, key in zip(derivations, keys, strict=True) if key not in seen][:count]
                    seen.update(keys)
                    count -= len(new)
                    if new:
                        trees = self._to_trees(parse, EdgeLists.from_derivations(new))
                        yield trees if parse.is_reranked else trees._replace(log_posteriors=np.full(len(new), -np.inf))

    def _rank_derivations(self, parse: _Parse) -> Iterator[np.ndarray]:
        ranking = parse.forest.hypergraph.iterate_derivations()
        if not parse.is_reranked:
            yield from ranking
        while block := list(islice(ranking, RERANKED_TREE_COUNT)):
            log_probs = self._compute_log_probs(parse, EdgeLists.from_derivations(block))
            yield from map(block.__getitem__, np.argsort(-log_probs, kind="stable"))

    def _compute_log_probs(self, parse: _Parse, derivations: EdgeLists) -> np.ndarray:
        if self._chart is None:
            return np.full(len(derivations.ends), np.nan)
        forest, sentence = parse.forest.forest, self._batch.take([parse.item])
        edges = parse.forest.to_forest_edges(derivations)
        leaves = self._tables.build_flat_leaves(sentence, parse.leaves, forest.select_leaves(edges.edges))
        log_probs = compute_tree_log_probs(forest, edges, self._tables.flat_rules, leaves)
        return log_probs if sentence.log_spellings is None else log_probs + sentence.log_spellings.sum()

    def _to_trees(self, parse: _Parse, derivations: EdgeLists) -> TreeBatch:
        tables, forest = self._tables, parse.forest
        categories, arities, words = forest.list_vertices(derivations)
        log_probs = self._compute_log_probs(parse, derivations)
        if parse.is_reranked:
            log_posteriors = np.minimum(log_probs - self.compute_log_partition()[parse.item], 0)
        else:
            log_posteriors = forest.compute_log_posteriors(derivations)
        return TreeBatch(
            items=np.full(len(log_probs), parse.item),
            ends=derivations.ends,
            log_probs=log_probs,
            log_posteriors=log_posteriors,
            labels=tables.coarse_weights.groups[categories],
            arities=np.where(arities, arities, np.int8(LEXICAL)),
            words=words.astype(np.int32),
            log_weights=np.full(len(words), np.nan),
        )
