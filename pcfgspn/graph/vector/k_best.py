"""The k best derivations of a pass in the max semiring.

`ranking.py` searches a hypergraph with sorted edges. A chart's hypergraph is too large to materialise, so a vertex's
best k edges are listed only when the search reaches it.
"""

from typing import NamedTuple

import numpy as np

from pcfgspn.graph import ranking
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.heap import Heap, pop, push
from pcfgspn.graph.native.interning import InternTable, clear_table, intern, mix_hash
from pcfgspn.graph.native.jit import irregular_kernel, routine, step
from pcfgspn.graph.ranking import CAPACITY_EXCEEDED, LAST, MAX_EDGES, NO_CHILD, SORTED_EDGE, TOO_LARGE, Search
from pcfgspn.graph.semirings import MAX, Max
from pcfgspn.graph.vector import choices
from pcfgspn.graph.vector.choices import CHOICE, VERTEX, Hypergraph, Vertex
from pcfgspn.graph.vector.derivations import Derivations

INITIAL_CAPACITY = 64  # The initial capacity, in derivations per item
ITEMS_PER_CALL = 64


@bundle
class _EdgeCache(NamedTuple):
    """The edges of one item that the search has reached. An edge's children are set when the search takes it."""

    edges: np.ndarray  # (capacity,) SORTED_EDGE
    choices: np.ndarray  # (capacity,) CHOICE: each edge's choice
    vertices: np.ndarray  # (capacity,) VERTEX: each edge's head
    size: np.ndarray  # (1,) int64
    best_edges: InternTable  # By vertex
    k: int
    # For the current vertex:
    candidates: np.ndarray  # CHOICE
    heap: Heap  # The best k candidates so far, with the worst on top

    @classmethod
    def allocate(cls, capacity: int, k: int, candidates: np.ndarray) -> _EdgeCache:
        edges, edge_choices, vertices = (np.empty(capacity, kind) for kind in (SORTED_EDGE, CHOICE, VERTEX))
        heap = Heap.allocate(min(k, len(candidates)))
        best_edges = InternTable.allocate(capacity + 1)
        return cls(edges, edge_choices, vertices, np.zeros(1, np.int64), best_edges, k, candidates, heap)


@routine
def _get_best_edge(semiring: Max, graph: Hypergraph, item: int, vertex: Vertex, cache: _EdgeCache) -> int:
    """Lists the vertex's edges on the first visit. Returns the index of the best, or CAPACITY_EXCEEDED."""
    begin = cache.size[0]
    key = mix_hash(mix_hash(mix_hash(0, vertex.node), vertex.label), vertex.pending)
    known = intern(cache.best_edges, key, begin)
    if known != begin:
        return known

    candidates = cache.candidates
    heap = cache.heap
    for c in range(choices.list_choices(semiring, graph, item, vertex, candidates)):
        if heap.size[0] == cache.k and candidates[c].score > heap.keys[0]:
            pop(heap)
        if heap.size[0] < cache.k:
            push(heap, candidates[c].score, -c)  # The first found wins a tie.
    end = cache.size[0] = begin + heap.size[0]
    if end > len(cache.edges):
        heap.size[0] = 0
        return CAPACITY_EXCEEDED
    for index in range(end - 1, begin - 1, -1):
        score, payload = pop(heap)
        cache.choices[index] = candidates[-payload]
        choices.write_vertex(cache.vertices[index], vertex)
        cache.edges[index].next_loss = LAST if index == end - 1 else score - cache.choices[index + 1].score
    return begin


@step
def _set_children(semiring: Max, graph: Hypergraph, item: int, index: int, cache: _EdgeCache) -> bool:
    """Returns False if the capacity is exceeded."""
    edge = cache.edges[index]
    choice = cache.choices[index]
    edge.left = edge.right = NO_CHILD
    for side in range(choice.arity):
        child = choices.get_child(graph, item, choices.read_vertex(cache.vertices[index]), choice, side)
        best_edge = _get_best_edge(semiring, graph, item, child, cache)
        if best_edge == CAPACITY_EXCEEDED:
            return False
        if side:
            edge.right = best_edge
        else:
            edge.left = best_edge
    return True


@step
def _list_below(semiring: Max, graph: Hypergraph, item: int, index: int, cache: _EdgeCache) -> bool:
    """Lists all vertices of the best derivation of edge `index`. Returns False if the capacity is exceeded."""
    unseen = cache.size[0]
    while _set_children(semiring, graph, item, index, cache):
        if unseen == cache.size[0]:
            return True
        index = unseen  # The best edge of a new vertex
        while cache.edges[unseen].next_loss != LAST:
            unseen += 1
        unseen += 1
    return False


@step
def _write_edges(
    graph: Hypergraph, item: int, edges: np.ndarray, cache: _EdgeCache, out: Derivations, number: int
) -> bool:
    """Writes `edges` as derivation `number` of `out`. Returns False if the capacity is exceeded."""
    begin = out.ends[number - 1] if number else 0
    if number == len(out.ends) or begin + len(edges) > len(out.edges):
        return False
    log_value = 0.0
    for i in range(len(edges)):
        vertex = choices.read_vertex(cache.vertices[edges[i]])
        out.edges[begin + i] = cache.choices[edges[i]].edge
        out.labels[begin + i] = vertex.label
        out.nodes[begin + i] = vertex.node
        log_value += choices.get_log_weight(graph, item, vertex, out.edges[begin + i])
    out.ends[number] = begin + len(edges)
    out.log_values[number] = log_value
    return True


@bundle
class _SearchBatch(NamedTuple):
    root: int
    label: int
    items: np.ndarray
    counts: np.ndarray  # The number of derivations of each of `items`


@irregular_kernel
def _run_search(
    semiring: Max, graph: Hypergraph, batch: _SearchBatch, cache: _EdgeCache, search: Search, out: Derivations
) -> int:
    """Returns the number of items completed within the capacity, or TOO_LARGE."""
    written = 0
    for done in range(len(batch.items)):
        item = batch.items[done]
        batch.counts[done] = 0
        root_vertex = choices.enter_node(graph, item, batch.root, batch.label)
        if not choices.get_log_value(semiring, graph, item, root_vertex) > -np.inf:
            continue
        cache.size[0] = 0
        clear_table(cache.best_edges)
        root = _get_best_edge(semiring, graph, item, root_vertex, cache)
        ranking.start_search(search)
        end = 0
        while batch.counts[done] < cache.k and ranking.has_next(search):
            fork = ranking.get_next_fork(search, root)
            if root == CAPACITY_EXCEEDED or not _list_below(semiring, graph, item, fork, cache):
                return done
            begin = end
            end = ranking.derive_next(cache.edges, root, search, begin)
            if end == TOO_LARGE:
                return TOO_LARGE
            if end == CAPACITY_EXCEEDED or not _write_edges(graph, item, search.edges[begin:end], cache, out, written):
                return done
            written += 1
            batch.counts[done] += 1
    return len(batch.items)


def find_k_best(
    graph: Hypergraph, root: tuple[int, int], items: np.ndarray, k: int, candidates: np.ndarray
) -> tuple[Derivations, np.ndarray]:
    """`root` is (node, label). `candidates` can hold the choices of any vertex."""
    items = np.ascontiguousarray(items, np.int64)
    counts = np.zeros(len(items), np.int64)
    parts = [Derivations.allocate(0, 0)]
    capacity = 4 * (graph.child_ranges.first + 2) * min(k, INITIAL_CAPACITY)
    done = 0
    while done < len(items) and k:
        batch = _SearchBatch(*root, items[done : done + ITEMS_PER_CALL], counts[done:])
        size = max(capacity, min(capacity * len(batch.items), MAX_EDGES))
        out = Derivations.allocate(size, size)
        cache = _EdgeCache.allocate(capacity, k, candidates)
        finished = _run_search(MAX, graph, batch, cache, Search.allocate(capacity), out)
        if finished == TOO_LARGE:
            raise ranking.build_size_error()
        parts.append(out.take_first(batch.counts[:finished].sum()))
        done += finished
        if not finished:
            capacity *= 4
    return Derivations.concatenate(parts), counts
