"""The expected number of phrases that hold both a word and a later one, given the words so far.

Those are the phrases on the path to the next word that started before it. A prediction F sums over such paths,
and two more nodes at each position k sum over them times their number of phrases:

    new_k[c] = F_k[c], if c is a phrase
    earlier_k[c] = the sum, over i < k and rules a -> b c, of weight * (new_i[a] + earlier_i[a]) * inside(i, k)[b]

Each ends with the left-corner closure, as a prediction does. `earlier_k` is what is read.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from pcfgspn.corpus.treebank import ROOT
from pcfgspn.graph.arithmetic import Arithmetic
from pcfgspn.graph.closure import Closure
from pcfgspn.graph.vector.layers import Bilinear, BilinearRules, Input
from pcfgspn.graph.vector.tables.sparse import SparseTable
from pcfgspn.graph.vector.wiring import Wiring
from pcfgspn.parsing.prefix.predictions import PrefixWeights
from pcfgspn.parsing.topology import CORNERS, MAX_CACHED_LENGTH, SIBLINGS, START, Topology, get_prefix_topology

PHRASES, NO_EDGES = "phrases", "no edges"


def get_open_nodes_topology(length: int) -> Topology:
    """The prefix graph of one word or more. Its last n nodes are `earlier_1` to `earlier_n`."""
    return _get_short_topology(length) if length <= MAX_CACHED_LENGTH else _build_topology(length)


def _build_topology(length: int) -> Topology:
    graph = get_prefix_topology(length)
    constant = graph.size  # Holds a 1 at the start symbol, so that a bilinear layer can copy a node.
    new = range(constant + 1, constant + 1 + length)
    earlier = range(new.stop - 1, new.stop + length)  # There is no `earlier_0`.
    copies = [[(prediction, constant)] for prediction in graph.predictions[:-1].tolist()]
    sums = [
        [(new[i], graph.get_node(i, k)) for i in range(k)] + [(earlier[i], graph.get_node(i, k)) for i in range(1, k)]
        for k in range(1, length + 1)
    ]
    layers = (
        Input(constant, 1, START, NO_EDGES, column=length),
        Bilinear(Wiring.from_pairs(new[0], copies), PHRASES, CORNERS),
        Bilinear(Wiring.from_pairs(earlier[1], sums), SIBLINGS, CORNERS),
    )
    return replace(graph, size=earlier.stop, layers=graph.layers + layers)


_get_short_topology = lru_cache(MAX_CACHED_LENGTH)(_build_topology)


class OpenNodeWeights(PrefixWeights):
    def __init__(self, prefix_weights: PrefixWeights) -> None:
        super().__init__(prefix_weights.base)
        self._prefix_weights = prefix_weights

    def build_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        semiring, size, labels = arithmetic.semiring, self.normal_form.size, self.base.labels
        phrases = np.flatnonzero(~np.isin(self.base.groups, [labels.hidden, labels.ids.get(ROOT, labels.hidden)]))
        ones = np.full(len(phrases), semiring.one, arithmetic.dtype)
        copying = BilinearRules(size, phrases, phrases, np.full(len(phrases), self.grammar.start), ones)
        return {
            **self._prefix_weights.get_tables(arithmetic),
            PHRASES: SparseTable(semiring, copying),
            NO_EDGES: Closure(semiring, size, phrases[:0], phrases[:0], ones[:0]).compile(arithmetic.dtype),
        }
