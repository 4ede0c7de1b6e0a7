"""Index-wired block layers against einsum over every derivation."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfgspn.graph.graph import Graph
from pcfgspn.graph.ragged.derivations import EdgeLists, WeightedHypergraph
from pcfgspn.graph.ragged.layers import LANES, UNIT, BlockMessages, Blocks, Edges, IndexedBilinear, Lookup

INPUTS, WIDTH = 3, 32


def make_random_graph(random):
    """Every node has a distinct kind. The unit and the root are scalars, and two edges may share a block."""
    sizes = np.array([1, *random.choice([1, 3, 6, 16, 21], INPUTS + 3), 1])
    sizes[2] = sizes[1]
    edges, tensors, first = [], [], [0] * (INPUTS + 2)
    strides, starts, matrices = np.zeros_like(sizes), [], []
    for node in range(INPUTS + 1, len(sizes)):
        node_tensors = []
        for _ in range(random.integers(1, 3)):
            left, right = random.integers(0, node), random.integers(1, node)
            node_tensors.append(
                random.random((sizes[node], sizes[left], sizes[right])) * 10.0 ** random.integers(-3, 1)
            )
            edges.append((len(tensors) + len(node_tensors) - 1, left, right))
            if right == 1:
                edges.append((edges[-1][0], left, 2))
            starts.append(sum(matrix.size for matrix in matrices) + strides[node])
            strides[node] += node_tensors[-1][0].size
        tensors += node_tensors
        matrices.append(np.hstack([tensor.reshape(sizes[node], -1) for tensor in node_tensors]))
        first.append(len(edges))
    entries = np.concatenate([*map(np.ravel, matrices), np.zeros(LANES)], dtype=np.float32)
    table = random.random((INPUTS, WIDTH), np.float32) * (np.arange(WIDTH) < sizes[1 : INPUTS + 1, None])
    wiring = Edges(np.arange(len(sizes), dtype=np.int32), np.array(first), *np.array(edges, np.int32).T.copy())
    return wiring, Blocks(sizes, strides, np.array(starts), entries), tensors, table


def list_derivations(edges, node):
    """Each derivation of a node, as nested (edge, left, right) with nodes at the leaves."""
    if node <= INPUTS:
        return [node]
    return [
        (edge, *children)
        for edge in range(edges.first[node], edges.first[node + 1])
        for children in product(list_derivations(edges, edges.left[edge]), list_derivations(edges, edges.right[edge]))
    ]


def run_passes(edges, weights, table, leaf_weights, *gradients):
    graph = Graph(
        len(edges.kinds),
        (
            Lookup(np.arange(len(leaf_weights), dtype=np.int32), leaf_weights),
            IndexedBilinear(edges, len(leaf_weights) + 1),
        ),
    )
    messages = BlockMessages(edges, weights, table, *gradients)
    graph.upward(messages)
    log_value = messages.seed(graph.size - 1)
    graph.downward(messages)
    return log_value, messages


@given(st.integers(0, 10**6))
def test_values_and_gradients_match_enumeration(seed):
    random = np.random.default_rng(seed)
    edges, weights, tensors, table = make_random_graph(random)
    leaf_weights, trees = random.random(INPUTS, np.float32) + 0.1, list_derivations(edges, len(edges.kinds) - 1)[:2000]
    if len(trees) > 200:
        return

    def evaluate(derivation, tensors, table):
        if not isinstance(derivation, tuple):
            row = derivation - 1
            return np.ones(1) if derivation == UNIT else leaf_weights[row] * table[row, : weights.sizes[derivation]]
        return (
            tensors[edges.blocks[derivation[0]]]
            @ evaluate(derivation[2], tensors, table)
            @ evaluate(derivation[1], tensors, table)
        )

    values = np.array([evaluate(tree, tensors, table)[0] for tree in trees])
    gradient, table_gradient = np.zeros_like(weights.entries), np.zeros_like(table)
    log_value, _ = run_passes(edges, weights, table, leaf_weights, gradient, table_gradient)
    assert log_value == pytest.approx(np.log(values.sum()), abs=1e-4)

    # The derivative along a random direction, by the complex step.
    along, across = random.random(len(weights.entries)), random.random(table.shape)
    perturbed = []
    for block, tensor in enumerate(tensors):
        node = np.searchsorted(edges.first, np.argmax(edges.blocks == block), "right") - 1
        indices = (
            weights.starts[block] + np.arange(len(tensor))[:, None] * weights.strides[node] + np.arange(tensor[0].size)
        )
        perturbed.append(tensor * (1 + 1e-20j * along[indices].reshape(tensor.shape)))
    slope = (
        sum(evaluate(tree, perturbed, table * (1 + 1e-20j * across))[0] for tree in trees).imag * 1e20 / values.sum()
    )
    actual = (gradient * weights.entries) @ along + (table_gradient * table * across).sum()
    assert actual == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_ranking_sampling_and_posteriors_match_enumeration(seed):
    random = np.random.default_rng(seed)
    inner, *_ = make_random_graph(random)
    # Each input gets one edge, and a missing child is always the left one.
    units = np.zeros(INPUTS, np.int32)
    parents = np.append(np.arange(1, INPUTS + 1), inner.compute_parents())
    edges = Edges.from_parents(inner.kinds, parents, *(np.append(units, column) for column in inner[2:]))
    log_weights = -3 * random.random(len(parents))

    def list_trees(node):
        edge_range = range(edges.first[node], edges.first[node + 1])
        results = [
            (edge, *a, *b)
            for edge in edge_range
            for a, b in product(list_trees(edges.left[edge]), list_trees(edges.right[edge]))
        ]
        return [()] if node == UNIT else results

    def to_tuples(edge_lists):
        return [tuple(part.tolist()) for part in np.split(edge_lists.edges, edge_lists.ends[:-1])]

    trees = list_trees(len(edges.kinds) - 1)
    weights = np.exp([log_weights[list(tree)].sum() for tree in trees])
    probs = dict(zip(trees, weights / weights.sum(), strict=True))

    hypergraph = WeightedHypergraph(edges, log_weights)
    ranked = EdgeLists.from_derivations(list(hypergraph.iterate_derivations()))
    assert sorted(to_tuples(ranked)) == sorted(trees)
    assert to_tuples(hypergraph.find_best()) == to_tuples(ranked)[:1]
    assert np.exp(ranked.sum_edge_values(hypergraph.log_probs)) == pytest.approx(sorted(probs.values(), reverse=True))
    counts = sum(prob * np.bincount(parents[list(tree)], minlength=len(edges.kinds)) for tree, prob in probs.items())
    assert hypergraph.node_posteriors == pytest.approx(counts)
    drawn = Counter(to_tuples(hypergraph.sample(np.arange(10_000, dtype=np.uint64))))
    assert [drawn[tree] / 10_000 for tree in trees] == pytest.approx(list(probs.values()), abs=0.02)


def test_a_long_chain_does_not_underflow():
    nodes, ones = 5002, np.ones(1, np.int64)
    zeros, below = np.zeros(nodes, np.int32), np.arange(1, nodes - 1, dtype=np.int32)
    edges = Edges(zeros, np.append([0, 0], np.arange(nodes - 1)), zeros[2:], zeros[2:], below)
    weights = Blocks(ones, ones, ones - 1, np.eye(1, LANES + 1, dtype=np.float32)[0] / 1024)
    log_value, messages = run_passes(edges, weights, np.eye(1, LANES, dtype=np.float32), np.ones(1, np.float32))
    assert log_value == pytest.approx(-5000 * np.log(1024))
    assert (messages.values * messages.derivatives)[1:, 0] == pytest.approx(1)
