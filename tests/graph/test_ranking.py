import heapq
from itertools import islice, pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcfgspn import Grammar, Parser
from pcfgspn.graph.ranking import NO_CHILD, build_sorted_edges, iterate_derivations


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), min_size=1, max_size=5))
def test_a_chain_of_vertices_gives_every_combination_in_order(lists):
    losses = np.concatenate([sorted(vertex_losses) for vertex_losses in lists]).astype(float)
    sizes = list(map(len, lists))
    ends = np.cumsum(sizes)
    edges = build_sorted_edges(losses, ends)
    edges["right"] = np.repeat([*ends[:-1], NO_CHILD], sizes)
    derivations = list(iterate_derivations(edges, 0))
    assert [losses[indices].sum() for indices in derivations] == sorted(map(sum, product(*lists)))
    assert len({tuple(indices) for indices in derivations}) == len(derivations)


def test_a_cycle_never_ends():
    edges = build_sorted_edges(np.array([0.0, 1.0]), np.array([2]))
    edges["left"][1] = 0
    assert [indices.tolist() for indices in islice(iterate_derivations(edges, 0), 300)] == [
        [1] * laps + [0] for laps in range(300)
    ]


@pytest.mark.parametrize("k", [2, 70, 3000])
def test_k_best_lists_grow_past_their_initial_capacity(k):
    parser = Parser(Grammar.fromstring("S -> S S [0.3] | S S S [0.1] | 'a' [0.25] | 'b' [0.35]"), threads=1)

    def compute_k_best_log_probs(words):
        """From a chart with the k best scores of each span."""
        chart = {(i, i + 1): [np.log({"a": 0.25, "b": 0.35}[word])] for i, word in enumerate(words)}
        for width in range(2, len(words) + 1):
            for i in range(len(words) - width + 1):
                j = i + width
                cuts = [(0.3, (i, m, j)) for m in range(i + 1, j)]
                cuts += [(0.1, (i, m, n, j)) for m in range(i + 1, j) for n in range(m + 1, j)]
                scores = (
                    np.log(weight) + sum(parts)
                    for weight, ends in cuts
                    for parts in product(*(chart[span] for span in pairwise(ends)))
                )
                chart[i, j] = heapq.nlargest(k, scores)
        return chart[0, len(words)]

    sentences = [list(words) for words in product("ab", repeat=7)][: 70 if k < 100 else 2] + [list("abbabaab")]
    results = parser.analyse(sentences, kbest=k)
    for index in 0, -2, -1:
        trees = results[index].trees
        np.testing.assert_allclose([tree.log_prob for tree in trees], compute_k_best_log_probs(sentences[index]))
        assert len({str(tree.tree) for tree in trees}) == len(trees)
