"""Latent annotations by split, merge and smooth (Petrov, Barrett, Thibaux and Klein 2006).

The E step is the upward and the downward pass on a graph wired as the observed trees.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.graph.graph import Graph
from pcfgspn.graph.ragged.layers import UNIT, BlockMessages, Edges, IndexedBilinear, Lookup
from pcfgspn.latent.annotation import Annotation, Backbone, Layout
from pcfgspn.latent.observed import NONE, Hierarchy, ObservedTrees, compute_size_factor

SPLIT_ITERATIONS, MERGE_ITERATIONS = 18, 6
MERGE_FRACTION = 0.6  # The fraction of a cycle's splits that is undone.
NOISE = 0.4  # The maximum relative perturbation of the two halves of a split.
WORD_BACKOFF, CLASS_BACKOFF = 6.0, 100.0  # Pseudocounts from the parent row's distribution over subsymbols.
TAG_WEIGHT = 0.1  # The interpolation weight of the tag's distribution over subsymbols in a word's.
MIN_COUNT_GROWTH = 0.01  # The threshold for the counts of a result, for each unit of size factor above 1
STEP_SIZE = 0.7  # Of stepwise EM: the weight of a minibatch in the running counts
CHUNK_NODES = 40_000  # The messages of a chunk stay in the cache.


@dataclass(frozen=True)
class _Chunk:
    graph: Graph[BlockMessages]
    edges: Edges
    roots: np.ndarray


class SplitMerge:
    """The observed trees, wired once for any number of runs."""

    def __init__(self, backbone: Backbone, trees: ObservedTrees, node_rules: np.ndarray, rows: Hierarchy) -> None:
        """`node_rules` has each node's rule, or a tag's row."""
        # Training uses every word, in the vocabulary or not, with only its observed tags.
        observed_rows, frequencies = np.unique(node_rules[trees.heights == 0], return_counts=True)
        self.backbone = replace(
            backbone, entries=np.column_stack([observed_rows, observed_rows]), entry_frequencies=frequencies
        )
        self.rows = rows
        self.strengths = np.full(len(rows.parents), CLASS_BACKOFF, np.float32)
        self.strengths[rows.levels[-2] :] = WORD_BACKOFF
        self.size_factor = compute_size_factor(int(frequencies.sum()))
        chunk_ids = trees.roots // CHUNK_NODES
        groups = np.split(trees.roots, np.flatnonzero(np.diff(chunk_ids)) + 1)
        starts = [0, *(roots[-1] + 1 for roots in groups)]
        self.chunks = [self._build_chunk(trees, node_rules, *group) for group in zip(starts, groups, strict=False)]

    def _build_chunk(self, trees: ObservedTrees, node_rules: np.ndarray, start: int, roots: np.ndarray) -> _Chunk:
        # Nodes of one height do not depend on each other, so those with one block can follow one another.
        nodes = slice(start, roots[-1] + 1)
        order = np.lexsort((node_rules[nodes], trees.heights[nodes]))
        node_indices = np.empty(len(order), np.int32)
        node_indices[order] = np.arange(1, len(order) + 1)
        leaves, inner = np.split(start + order, [np.count_nonzero(trees.heights[nodes] == 0)])

        def get_node_indices(children: np.ndarray) -> np.ndarray:
            return np.where(children == NONE, UNIT, node_indices[np.maximum(children - start, 0)])

        edges = Edges(
            kinds=np.concatenate([[len(self.backbone.symbols)], trees.kinds[start + order]], dtype=np.int32),
            first=np.concatenate([np.zeros(len(leaves) + 1, np.int64), np.arange(len(inner) + 1)]),
            blocks=node_rules[inner],
            left=get_node_indices(trees.left[inner]),
            right=get_node_indices(trees.right[inner]),
        )
        layers = (Lookup(node_rules[leaves], np.ones(len(leaves), np.float32)), IndexedBilinear(edges, len(leaves) + 1))
        return _Chunk(Graph(len(order) + 1, layers), edges, get_node_indices(roots))

    def iterate_cycles(self, random: np.random.Generator) -> Iterator[tuple[Annotation, float]]:
        """The annotation after each cycle, with the log-likelihood of the trees before its last update."""
        annotation = Annotation.from_backbone(self.backbone)
        batch_count = min(round(self.size_factor), len(self.chunks))
        batches = cycle([self.chunks[index::batch_count] for index in range(batch_count)])
        while True:
            annotation = self._run_stepwise_em(self.split(annotation, random), islice(batches, SPLIT_ITERATIONS - 1))
            annotation, _ = self.run_em_step(annotation)
            annotation = self._run_stepwise_em(self.merge(annotation), islice(batches, MERGE_ITERATIONS - 2))
            for _ in range(2):
                annotation, log_likelihood = self.run_em_step(annotation)
            selected = annotation.counts >= MIN_COUNT_GROWTH * (self.size_factor - 1)
            pruned = replace(
                annotation, count_indices=annotation.count_indices[selected], counts=annotation.counts[selected]
            )
            yield pruned, log_likelihood

    def _run_passes(
        self, annotation: Annotation, chunks: Sequence[_Chunk], *gradients: np.ndarray
    ) -> Iterator[tuple[_Chunk, BlockMessages, float]]:
        for chunk in chunks:
            messages = BlockMessages(chunk.edges, annotation.weights, annotation.emissions, *gradients)
            chunk.graph.upward(messages)
            log_weight = messages.seed(chunk.roots)
            chunk.graph.downward(messages)
            yield chunk, messages, log_weight

    def _compute_counts(self, annotation: Annotation, chunks: Sequence[_Chunk]) -> tuple[np.ndarray, np.ndarray, float]:
        """The E step: the expected counts of the weights and of the lexicon's rows, and the log weight of `chunks`."""
        counts = annotation.layout.allocate_entries()
        row_counts = np.zeros_like(annotation.row_probs)
        log_weight = sum(log_weight for *_, log_weight in self._run_passes(annotation, chunks, counts, row_counts))
        counts *= annotation.weights.entries
        row_counts *= annotation.emissions
        return counts, row_counts, log_weight

    def _update_annotation(self, annotation: Annotation, counts: np.ndarray, row_counts: np.ndarray) -> Annotation:
        """The M step."""
        occupancy = annotation.occupancy
        tag_weight = TAG_WEIGHT / self.size_factor
        priors = (tag_weight * occupancy / occupancy.sum(1, keepdims=True)).astype(np.float32)
        row_probs = (1 - tag_weight) * self.rows.smooth(row_counts, self.strengths) + priors[self.backbone.row_tags]
        return Annotation.from_dense_counts(annotation.layout, counts, row_probs)

    def _run_stepwise_em(self, annotation: Annotation, batches: Iterator[Sequence[_Chunk]]) -> Annotation:
        """One update for each minibatch (Liang and Klein 2009). A batch of all chunks gives a step of plain EM."""
        counts = annotation.layout.allocate_entries()
        counts[annotation.count_indices] = annotation.counts
        frequencies = self.backbone.row_frequencies.astype(np.float32)[:, None]
        row_counts = annotation.row_probs * frequencies
        for chunks in batches:
            fraction = len(chunks) / len(self.chunks)
            step_size = max(STEP_SIZE, fraction)
            batch_counts, batch_row_counts, _ = self._compute_counts(annotation, chunks)
            counts = (1 - step_size) * counts + step_size / fraction * batch_counts
            # A rare word is in few batches, so each row keeps its total and changes only when it is observed.
            observed = batch_row_counts.sum(1, keepdims=True)
            row_steps = np.where(observed > 0, np.maximum(step_size, observed / np.maximum(frequencies, 1)), 0)
            row_counts += row_steps * (batch_row_counts * frequencies / np.maximum(observed, 1e-30) - row_counts)
            annotation = self._update_annotation(annotation, counts, row_counts)
        return annotation

    def run_em_step(self, annotation: Annotation) -> tuple[Annotation, float]:
        """One step of EM, and the log-likelihood of the trees before it."""
        counts, row_counts, log_weight = self._compute_counts(annotation, self.chunks)
        frequencies = self.backbone.entry_frequencies  # The leaves omit this constant factor.
        return self._update_annotation(annotation, counts, row_counts), log_weight + float(
            frequencies @ np.log(frequencies)
        )

    def split(self, annotation: Annotation, random: np.random.Generator) -> Annotation:
        """Each subsymbol as two that differ by noise."""
        old = annotation.layout
        copies = np.full(len(old.sizes), 2)
        copies[[self.backbone.start, -1]] = 1
        new = Layout(self.backbone, old.sizes * copies)
        sources = np.repeat(np.arange(old.sizes.sum()), np.repeat(copies, old.sizes))
        columns = _map_columns(old, new, sources)
        column_scales = np.repeat(old.block_widths / new.block_widths, new.block_widths).astype(np.float32)

        def draw_noise(shape: tuple[int, ...]) -> np.ndarray:
            return 1 + NOISE * (2 * random.random(shape, np.float32) - 1)

        counts = new.allocate_entries()
        for (symbol, before, source), (_, after, target) in zip(
            annotation.count_matrices(), new.iterate_matrices(counts), strict=True
        ):
            spread = source[:, columns[after] - before.start] * column_scales[after] / copies[symbol]
            target[:] = np.repeat(spread, copies[symbol], axis=0) * draw_noise(target.shape)
        row_probs = annotation.row_probs[:, np.arange(new.width) // 2]
        row_probs *= draw_noise(row_probs.shape)
        return Annotation.from_dense_counts(new, counts, row_probs / row_probs.sum(1, keepdims=True))

    def merge(self, annotation: Annotation) -> Annotation:
        """Undoes the splits that add least to the likelihood."""
        old = annotation.layout
        merge_losses = self._compute_merge_losses(annotation)
        pairs = np.argwhere(np.arange(merge_losses.shape[1]) < old.sizes[:, None] // 2)
        symbols, halves = pairs[np.argsort(merge_losses[*pairs.T], kind="stable")[: int(MERGE_FRACTION * len(pairs))]].T
        survives = old.exists.copy()
        survives[symbols, 2 * halves + 1] = False
        new = Layout(self.backbone, survives.sum(1))
        targets = np.maximum(np.cumsum(survives, axis=1) - 1, 0)
        columns = _map_columns(new, old, (targets + new.first_subsymbols[:, None])[old.exists])
        counts = new.allocate_entries()
        for (symbol, before, source), (_, after, target) in zip(
            annotation.count_matrices(), new.iterate_matrices(counts), strict=True
        ):
            for row, values in zip(targets[symbol], source, strict=False):
                target[row] += np.bincount(columns[before] - after.start, values, target.shape[1])
        tags = self.backbone.row_tags
        row_probs = np.zeros((len(tags), new.width), np.float32)
        np.add.at(row_probs, (np.arange(len(tags))[:, None], targets[tags]), annotation.row_probs)
        return Annotation.from_dense_counts(new, counts, row_probs)

    def _compute_merge_losses(self, annotation: Annotation) -> np.ndarray:
        """(S + 1, width / 2): the log-likelihood lost by merging a pair, summed over nodes (section 2.3)."""
        occupancy = annotation.occupancy
        first_probs = (occupancy[:, ::2] / (occupancy[:, ::2] + occupancy[:, 1::2] + 1e-30)).astype(np.float32)
        merge_losses = np.zeros(first_probs.shape)
        for chunk, messages, _ in self._run_passes(annotation, self.chunks):
            kinds = chunk.edges.kinds[1:]
            inside = messages.values[1:]
            outside = messages.derivatives[1:]
            first_prob = first_probs[kinds]
            change = (inside[:, 1::2] - inside[:, ::2]) * (
                (1 - first_prob) * outside[:, ::2] - first_prob * outside[:, 1::2]
            )
            losses = -np.log1p(np.maximum(change, -0.999999))
            for pair in range(merge_losses.shape[1]):
                merge_losses[:, pair] += np.bincount(kinds, losses[:, pair], len(merge_losses))
        return merge_losses


def _map_columns(coarse: Layout, fine: Layout, subsymbols: np.ndarray) -> np.ndarray:
    """The column of `coarse` for each of `fine`, given the subsymbol of `coarse` for each of `fine`."""
    rules, left, right = fine.list_columns()
    within = concatenate_ranges(np.zeros_like(coarse.sizes), coarse.sizes)[subsymbols]
    right_sizes = coarse.sizes[coarse.backbone.rules[:, 2]]
    return coarse.block_columns[rules] + within[left] * right_sizes[rules] + within[right]
