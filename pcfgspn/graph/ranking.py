"""The derivations of a hypergraph, best first (Lawler 1972).

Each derivation shares a prefix with an earlier one, up to a *fork*. There it takes the vertex's next best edge, and
only best edges after it. So its loss relative to the best derivation is known before it is built, even in a cyclic
hypergraph.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.heap import Heap, pop, push
from pcfgspn.graph.native.jit import irregular_kernel, routine, step

MAX_EDGES = 1_000_000

SORTED_EDGE = np.dtype([("next_loss", np.float64), ("left", np.int64), ("right", np.int64)])
"""A hypergraph is an array of these, with each vertex's edges contiguous and sorted best first.

`next_loss` is the next edge's extra loss, or LAST. A child is identified by the index of its best edge.
"""
LAST = -1.0
NO_CHILD = -1
CAPACITY_EXCEEDED, TOO_LARGE = -1, -2
_NO_FORK = -1


def build_size_error() -> InputError:
    return InputError(f"a tree has more than {MAX_EDGES:,} nodes, because of its unary or empty rules")


@bundle
class Search(NamedTuple):
    """The derivations found so far, concatenated, each as its edges in preorder."""

    edges: np.ndarray  # (capacity,): edge indices
    start_offsets: np.ndarray  # (capacity,): the start offset of each edge's derivation
    forks: Heap  # Indices into `edges`, keyed by the loss of the derivation that forks there
    stack: np.ndarray  # (capacity + 2,): the vertices not yet expanded

    @classmethod
    def allocate(cls, capacity: int) -> Search:
        edges, start_offsets, stack = (np.empty(size, np.int64) for size in (capacity, capacity, capacity + 2))
        return cls(edges, start_offsets, Heap.allocate(capacity + 1), stack)


@step
def start_search(search: Search) -> None:
    search.forks.size[0] = 0
    push(search.forks, 0.0, _NO_FORK)


@step
def has_next(search: Search) -> bool:
    return search.forks.size[0] > 0


@step
def get_next_fork(search: Search, root: int) -> int:
    """The first edge in which the next derivation differs from the earlier one."""
    fork = search.forks.payloads[0]
    return root if fork == _NO_FORK else search.edges[fork] + 1


@routine
def derive_next(edges: np.ndarray, root: int, search: Search, begin: int) -> int:
    """Writes the next derivation to `search.edges[begin:]`. Returns its end, CAPACITY_EXCEEDED or TOO_LARGE."""
    loss, fork = pop(search.forks)
    earlier = 0 if fork == _NO_FORK else search.start_offsets[fork]
    shared = fork - earlier
    search.stack[0] = root
    height = 1
    size = 0
    while height:
        if size == MAX_EDGES:
            return TOO_LARGE
        if begin + size == len(search.edges):
            return CAPACITY_EXCEEDED
        height -= 1
        index = search.edges[earlier + size] + (size == shared) if size <= shared else search.stack[height]
        edge = edges[index]
        search.edges[begin + size] = index
        search.start_offsets[begin + size] = begin
        if size >= shared and edge.next_loss != LAST:
            push(search.forks, loss + edge.next_loss, begin + size)
        size += 1
        for child in (edge.right, edge.left):
            search.stack[height] = child
            height += child != NO_CHILD
    return begin + size


@irregular_kernel
def _run_search(edges: np.ndarray, root: int, search: Search, ends: np.ndarray) -> int:
    """Fills `ends[1:]` (K,). Returns the number of derivations, or a negative error code."""
    start_search(search)
    count = 0
    while count < len(ends) - 1 and has_next(search):
        ends[count + 1] = derive_next(edges, root, search, ends[count])
        count += 1
        if ends[count] < 0:
            return ends[count]
    return count


def _find_k_best(edges: np.ndarray, root: int, count: int) -> list[np.ndarray]:
    ends = np.zeros(count + 1, np.int64)
    search = Search.allocate(128 * count)
    while (status := _run_search(edges, root, search, ends)) == CAPACITY_EXCEEDED:
        search = Search.allocate(4 * len(search.edges))
    if status == TOO_LARGE:
        raise build_size_error()
    return np.split(search.edges, ends[1 : status + 1])[:-1]


def iterate_k_best[Derivation](find_k_best: Callable[[int], Sequence[Derivation]]) -> Iterator[Derivation]:
    """Yields all derivations, given a function that returns the k best."""
    count = 1
    seen = 0
    while len(derivations := find_k_best(count)) == count:
        yield from derivations[seen:]
        seen = count
        count *= 4
    yield from derivations[seen:]


def iterate_derivations(edges: np.ndarray, root: int) -> Iterator[np.ndarray]:
    """Lazily yields the derivations of a SORTED_EDGE array, each as its edge indices in preorder."""
    return iterate_k_best(partial(_find_k_best, edges, int(root)))


def build_sorted_edges(losses: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Edges whose children are unset. Each vertex's `losses` ascend, and end at its entry of `ends`."""
    edges = np.empty(len(losses), SORTED_EDGE)
    with np.errstate(invalid="ignore"):  # Two infinite losses are equal.
        edges["next_loss"][:-1] = np.fmax(np.diff(losses), 0)
    edges["next_loss"][ends - 1] = LAST
    edges["left"] = edges["right"] = NO_CHILD
    return edges
