"""Minimum Bayes risk: the tree with the most expected correct brackets (Goodman 1996), less a penalty for each."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.grammar.grammar import Grammar, Rule, Word
from pcfgspn.graph.semirings import MAX, Semiring
from pcfgspn.graph.vector.node_evidence import NodeEvidence
from pcfgspn.parsing.evidence import Evidence
from pcfgspn.parsing.inference import Inference, infer
from pcfgspn.parsing.topology import Topology
from pcfgspn.parsing.weights import Weights
from pcfgspn.trees.batch import LEXICAL, NO_TREES, TreeBatch
from pcfgspn.trees.spans import SpanMarginals


@cache
def get_bracketing_weights() -> Weights:
    """X -> X X | word, with weights of 1. Its trees are all the binary bracketings."""
    return Weights(Grammar.from_rules([Rule("X", ("X", "X"), 1.0), Rule("X", (Word("word"),), 1.0)]))


def infer_bracketings(topology: Topology, log_weights: np.ndarray, semiring: Semiring) -> Inference:
    """The upward pass over the binary bracketings of B sentences, with (B, spans) `log_weights`."""
    rows = np.arange(log_weights.size, dtype=np.int32).reshape(log_weights.shape)
    nothing_required = np.empty((log_weights.size, 0), np.int32)
    node_evidence = NodeEvidence(rows, log_weights.reshape(-1, 1), nothing_required, np.zeros(1, np.int32))
    words = np.zeros((len(log_weights), topology.length), np.int32)
    return infer(get_bracketing_weights(), Evidence(topology, words, node_evidence=node_evidence), semiring)


def find_best_bracketings(topology: Topology, scores: np.ndarray) -> np.ndarray:
    """(B, 2n - 1): the preorder nodes of the binary trees with the highest sum of the finite (B, spans) `scores`."""
    return infer_bracketings(topology, scores, MAX).find_best().nodes.reshape(len(scores), -1)


class _Brackets(NamedTuple):
    """The brackets that a tree gets if it has their span, top first. A cell is `item * spans + node`."""

    cells: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


def decode_mbr(
    spans: SpanMarginals, tags: SpanMarginals, topology: Topology, weights: Weights, penalty: float
) -> TreeBatch:
    """A tree for each item of `tags`. Each word gets its most probable tag, and the start symbol is the root.

    `weights` supply the labels, and the unary chains that they can form. An induced grammar's labels are arbitrary,
    so its tree is the binary one with the best unlabelled spans.
    """
    items = np.unique(tags.items)
    if not len(items):
        return NO_TREES
    root, hidden = weights.labels.root, weights.labels.hidden
    span_cells, tag_cells = (
        table.items.astype(np.int64) * topology.size + topology.get_node(table.starts, table.ends)
        for table in (spans, tags)
    )
    span_keys, tag_keys = span_cells * (hidden + 1) + spans.labels, tag_cells * (hidden + 1) + tags.labels
    _, span_indices, tag_indices = np.intersect1d(span_keys, tag_keys, assume_unique=True, return_indices=True)
    scores = spans.posteriors - penalty
    scores[span_indices] -= tags.posteriors[tag_indices] + 1e-12
    is_phrase = (scores > 0) & ~((span_cells % topology.size == topology.root) & (spans.labels == root))
    phrases = _Brackets(span_cells[is_phrase], spans.labels[is_phrase], scores[is_phrase])
    brackets = _merge_labels(phrases, topology) if weights.grammar.induced else _select_chains(phrases, weights)

    cell_count = (items[-1] + 1) * topology.size
    cell_scores = np.bincount(brackets.cells, brackets.scores, cell_count).reshape(-1, topology.size)
    nodes = find_best_bracketings(topology, cell_scores[items])

    best_tags = _argmax_by_cell(tag_cells, tags.posteriors)
    bottom_labels = np.full(cell_count, hidden)
    bottom_labels[tag_cells[best_tags]] = tags.labels[best_tags]
    if topology.length == 1:
        bottom_labels[bottom_labels == root] = hidden

    # Each span of the binary tree becomes its chain of brackets, and then a tag or a hidden binary vertex.
    cells = (items[:, None].astype(np.int64) * topology.size + nodes).ravel()
    offsets = np.searchsorted(brackets.cells, cells)
    heights = np.searchsorted(brackets.cells, cells, "right") - offsets
    bottoms = np.cumsum(heights + 1) - 1
    labels = np.empty(bottoms[-1] + 1, np.int32)
    labels[concatenate_ranges(bottoms - heights, heights)] = brackets.labels[concatenate_ranges(offsets, heights)]
    labels[bottoms] = bottom_labels[cells]
    arities = np.ones(len(labels), np.int8)
    arities[bottoms] = np.where(nodes.ravel() < topology.length, LEXICAL, 2)

    ends = bottoms.reshape(nodes.shape)[:, -1] + 1
    starts = np.append(0, ends[:-1])
    labels, arities = np.insert(labels, starts, root), np.insert(arities, starts, 1)
    return TreeBatch.from_vertices(items, ends + np.arange(1, len(ends) + 1), labels, arities)


def _argmax_by_cell(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each distinct cell, the index of its first entry with the highest value."""
    maxima = np.full(cells.max(initial=-1) + 1, -np.inf)
    np.maximum.at(maxima, cells, values)
    indices = np.flatnonzero(values == maxima[cells])
    return indices[np.unique(cells[indices], return_index=True)[1]]


def _merge_labels(phrases: _Brackets, topology: Topology) -> _Brackets:
    """The most probable label of each span of several words, with the total score of all its labels."""
    best = _argmax_by_cell(phrases.cells, phrases.scores)
    best = best[phrases.cells[best] % topology.size >= topology.length]
    totals = np.bincount(phrases.cells, phrases.scores)
    return _Brackets(phrases.cells[best], phrases.labels[best], totals[phrases.cells[best]])


def _select_chains(phrases: _Brackets, weights: Weights) -> _Brackets:
    """The best unary chain of each span. The `phrases` of one span are contiguous."""
    _, offsets, counts = np.unique(phrases.cells, return_index=True, return_counts=True)
    heights = np.zeros(len(phrases.cells), int)  # From 1 at the bottom of a chain; 0 if not selected
    heights[offsets[counts == 1]] = 1
    for offset, count in zip(offsets[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True):
        labels = phrases.labels[offset : offset + count].tolist()
        chain = _find_best_chain(zip(labels, phrases.scores[offset : offset + count], strict=True), weights)
        for height, label in enumerate(chain, 1):
            heights[offset + labels.index(label)] = height
    order = np.lexsort((-heights, phrases.cells))
    return _Brackets(*(column[order[heights[order] > 0]] for column in phrases))


def _find_best_chain(candidates: Iterable[tuple[int, float]], weights: Weights) -> list[int]:
    """The labels, lowest first, of the unary chain with the highest total among the (label, score) `candidates`."""
    ancestors = weights.find_unary_ancestors
    chains: list[tuple[float, list[int]]] = [(0.0, [])]
    for label, score in sorted(candidates, key=lambda candidate: -len(ancestors(candidate[0]))):
        total, chain = max(entry for entry in chains if not entry[1] or label in ancestors(entry[1][-1]))
        chains.append((total + score, [*chain, label]))
    return max(chains)[1]
