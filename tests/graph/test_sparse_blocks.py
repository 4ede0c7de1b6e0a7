"""The ragged layer with sparse, smoothed blocks, against dense tensors and an enumeration of derivations."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ragged.sparse import SparseBilinear, SparseMessages
from pcfgspn.graph.ragged.sparse_blocks import LeafSums, PartRows, Parts, SparseBlocks, Tiles

LEAVES, NODES, MAX_PARTS = 2, 6, 3


class BlockProblem:
    """Each node has a distinct kind, and each edge a distinct block or leaf. `tensors` are the dense blocks."""

    def __init__(self, random):
        self.random = random
        self.sizes = [np.ones(1, int), *(random.integers(1, 4, random.integers(1, 4)) for _ in range(NODES - 1))]
        counts = np.array([len(sizes) for sizes in self.sizes])
        entry_counts = np.array([sizes.sum() for sizes in self.sizes])
        direct, pooled, priors = random.random((3, entry_counts.sum())) + 0.1
        priors[UNIT] = 1
        first_entries = np.cumsum([0, *np.concatenate(self.sizes)])
        parts = Parts(np.cumsum([0, *counts]), first_entries, counts + entry_counts, direct, pooled, priors)
        self.direct, self.pooled, self.priors = (
            np.split(one, entry_counts.cumsum()) for one in (direct, pooled, priors)
        )

        self.rows, self.tiles, self.cells, self.tensors, self.first_tiles, self.vectors = [], [], [], [], [0], []
        edges = [(node, self.add_leaf(node), UNIT, UNIT) for node in range(1, LEAVES + 1) for _ in range(2)]
        for node in range(LEAVES + 1, NODES):
            for _ in range(random.integers(1, 3)):
                children = random.integers(0, node), random.integers(1, node)
                edges.append((node, self.add_block(node, *children), *children))
        leaves = LeafSums(np.arange(len(self.rows) + 1), np.arange(len(self.rows)), random.normal(size=len(self.rows)))
        wiring = Edges.from_parents(np.arange(NODES, dtype=np.int32), *np.array(edges, np.int32).T.copy())
        self.layer = SparseBilinear(wiring, leaves, random.normal(size=NODES), random.random((NODES, MAX_PARTS)) < 0.9)
        self.weights = SparseBlocks(parts, self.build_tiles(), self.build_rows())

    def get_entries(self, node, part):
        return self.sizes[node][:part].sum() + np.arange(self.sizes[node][part])

    def add_leaf(self, node):
        entries = self.get_entries(node, self.random.integers(len(self.sizes[node])))
        values = self.random.random(len(entries), np.float32)
        self.rows.append((len(self.sizes[node]) + entries[0], values))
        self.vectors.append(np.bincount(entries, values, self.sizes[node].sum()) * self.direct[node])
        return len(self.rows) - 1

    def add_block(self, *nodes):
        random = self.random
        tensor = np.zeros([self.sizes[node].sum() for node in nodes])
        for parts in product(*(range(len(self.sizes[node])) for node in nodes)):
            if random.random() < 0.3:
                continue
            a, b, c = map(self.get_entries, nodes, parts, strict=True)
            shape = (len(a), len(b), len(c))
            counts = random.random(shape, np.float32) * (random.random(shape) < 0.4)
            pooled, background = random.random(2)
            shared = pooled * counts.sum(0, float) + background * np.outer(
                self.priors[nodes[1]][b], self.priors[nodes[2]][c]
            )
            direct = self.direct[nodes[0]][a, None, None] * counts
            tensor[np.ix_(a, b, c)] = direct + self.pooled[nodes[0]][a, None, None] * shared
            indices = np.argwhere(counts) + [a[0], b[0], c[0]] + [len(self.sizes[node]) for node in nodes]
            self.tiles.append((parts, pooled, background, indices, counts[counts > 0]))
        self.first_tiles.append(len(self.tiles))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def build_tiles(self):
        assume(self.tiles)
        parts, pooled, background, cells, weights = zip(*self.tiles, strict=True)
        return Tiles(
            first=np.array(self.first_tiles),
            parts=np.array(parts, np.uint16),
            pooled=np.array(pooled),
            background=np.array(background),
            first_cells=np.cumsum([0, *map(len, cells)]),
            cells=np.ascontiguousarray(np.concatenate(cells), np.uint16),
            weights=np.concatenate(weights),
        )

    def build_rows(self):
        indices, values = zip(*self.rows, strict=True)
        return PartRows(np.cumsum([0, *map(len, values)]), np.array(indices, np.uint16), np.concatenate(values))

    def list_derivations(self, node):
        """Each as its edges, and its vector."""
        if node == UNIT:
            return [([], np.ones(1))]
        edges, leaves, log_weights, is_allowed = self.layer
        factors = np.exp(log_weights[node]) * is_allowed[node, : len(self.sizes[node])].repeat(self.sizes[node])
        derivations = []
        for edge in range(edges.first[node], edges.first[node + 1]):
            block = edges.blocks[edge]
            if edges.right[edge] == UNIT:
                derivations.append(([edge], factors * self.vectors[block] * np.exp(leaves.log_weights[block])))
                continue
            for (first, x), (second, y) in product(*map(self.list_derivations, (edges.left[edge], edges.right[edge]))):
                derivations.append(([edge, *first, *second], factors * (self.tensors[block] @ y @ x)))
        assume(len(derivations) < 300)
        return derivations


def run_passes(layer, weights):
    messages = SparseMessages.allocate(layer, weights)
    layer.upward(messages)
    messages.seed(0)
    layer.downward(messages)
    return messages


@given(st.integers(0, 10**6))
def test_values_and_posteriors_match_enumeration(seed):
    problem = BlockProblem(np.random.default_rng(seed))
    edges = problem.layer.edges
    used, vectors = zip(*problem.list_derivations(NODES - 1), strict=True)
    entries = problem.get_entries(NODES - 1, 0)
    values = np.array(vectors)[:, entries] @ problem.priors[NODES - 1][entries]
    messages = run_passes(problem.layer, problem.weights)
    assert np.exp(messages.get_log_means(NODES - 1, 0)) == pytest.approx(values.sum(), rel=1e-9, abs=0)

    counts = np.array([np.bincount(edge_list, minlength=len(edges.blocks)) for edge_list in used])
    posteriors = values @ counts / (values.sum() or 1)
    assert messages.edge_posteriors == pytest.approx(posteriors, rel=1e-9)
    assert messages.part_posteriors.sum(1) == pytest.approx(np.bincount(edges.compute_parents(), posteriors), rel=1e-5)


@given(st.integers(0, 10**6))
def test_weights_below_the_float_range_change_no_posterior(seed):
    problem = BlockProblem(np.random.default_rng(seed))
    edges, leaves, log_weights, is_allowed = problem.layer
    plain = run_passes(problem.layer, problem.weights)
    shifted = log_weights - 5000 * (np.arange(NODES) == NODES - 1)
    scaled = run_passes(SparseBilinear(edges, leaves, shifted, is_allowed), problem.weights)
    assume(plain.edge_posteriors.any())
    assert scaled.edge_posteriors == pytest.approx(plain.edge_posteriors)
    assert scaled.get_log_means(NODES - 1, 0) == pytest.approx(plain.get_log_means(NODES - 1, 0) - 5000)
