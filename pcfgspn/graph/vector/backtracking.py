"""Best and sampled derivations, by backtracking from the root through the upward messages."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.interning import mix_hash
from pcfgspn.graph.native.jit import irregular_kernel, step
from pcfgspn.graph.ranking import MAX_EDGES, build_size_error, iterate_k_best
from pcfgspn.graph.semirings import Semiring, is_scaled
from pcfgspn.graph.vector import choices
from pcfgspn.graph.vector.choices import CHOICE, EMPTY, VERTEX, Hyperedges, Hypergraph, Vertex, draw_pair
from pcfgspn.graph.vector.derivations import Derivations
from pcfgspn.graph.vector.k_best import find_k_best
from pcfgspn.graph.vector.layers import Rows
from pcfgspn.graph.vector.messages import Messages
from pcfgspn.graph.vector.wiring import Wiring


@bundle
class _BacktrackingJob(NamedTuple):
    items: np.ndarray
    root: int
    label: int
    choices: np.ndarray  # CHOICE: of the current vertex
    stack: np.ndarray  # VERTEX: the vertices not yet expanded


_NO_DERIVATION = -1


@step
def _find_best(candidates: np.ndarray, count: int) -> int:
    best = 0
    for c in range(1, count):
        best = c if candidates[c].score > candidates[best].score else best
    return best


@step
def _draw_choice(candidates: np.ndarray, count: int, fraction: float) -> int:
    """Inverse-CDF sampling: the choice at `fraction` of the total weight. Overwrites the scores with the CDF."""
    highest = candidates[_find_best(candidates, count)].score
    total = 0.0
    for c in range(count):
        total += np.exp(candidates[c].score - highest)
        candidates[c].score = total
    drawn = 0
    while drawn < count - 1 and candidates[drawn].score <= fraction * total:
        drawn += 1
    return drawn


@step
def _select_choice(
    semiring: Semiring, graph: Hypergraph, item: int, vertex: Vertex, candidates: np.ndarray, fraction: Any
) -> int:
    """The index in `candidates` of the choice at `fraction` of the vertex's value, or of the best if it is None."""
    if fraction is not None and is_scaled(semiring) and draw_pair(semiring, graph, item, vertex, fraction, candidates):
        return 0
    count = choices.list_choices(semiring, graph, item, vertex, candidates)
    if not count:
        return _NO_DERIVATION
    return _find_best(candidates, count) if fraction is None else _draw_choice(candidates, count, fraction)


@irregular_kernel
def _backtrack(
    semiring: Semiring, graph: Hypergraph, job: _BacktrackingJob, seeds: np.ndarray | None, out: Derivations
) -> int:
    """Returns the number of derivations completed within the capacity of `out`, or _NO_DERIVATION."""
    candidates = job.choices
    stack = job.stack
    written = 0
    for index in range(len(job.items)):
        item = job.items[index]
        begin = written
        root = choices.enter_node(graph, item, job.root, job.label)
        if not choices.get_log_value(semiring, graph, item, root) > -np.inf:
            return _NO_DERIVATION
        choices.write_vertex(stack[0], root)
        height = 1
        log_value = 0.0
        while height:
            height -= 1
            vertex = choices.read_vertex(stack[height])
            if written == len(out.edges) or height + 2 > len(stack):
                return index
            if seeds is None:
                chosen = _select_choice(semiring, graph, item, vertex, candidates, None)
            else:
                fraction = (np.uint64(mix_hash(seeds[index], written - begin)) >> np.uint64(11)) * 2.0**-53
                chosen = _select_choice(semiring, graph, item, vertex, candidates, fraction)
            if chosen == _NO_DERIVATION:
                return _NO_DERIVATION
            choice = candidates[chosen]
            out.edges[written] = choice.edge
            out.labels[written] = vertex.label
            out.nodes[written] = vertex.node
            written += 1
            log_value += choices.get_log_weight(graph, item, vertex, choice.edge)
            for side in range(choice.arity - 1, -1, -1):
                choices.write_vertex(stack[height], choices.get_child(graph, item, vertex, choice, side))
                height += 1
        out.ends[index] = written
        out.log_values[index] = log_value
    return len(job.items)


class Backtracker:
    """Derivations of `label` at `root`, for the items of `messages`. `leaves` are the input rows in log space."""

    def __init__(
        self, messages: Messages, wiring: Wiring, edges: Hyperedges, leaves: Rows, root: int, label: int
    ) -> None:
        self._semiring = messages.semiring
        self._graph = Hypergraph(messages.nodes, messages.evidence, wiring.child_ranges, edges, leaves, messages.inputs)
        self._root = int(root) if messages.nodes.values.shape[1] else EMPTY
        self._label = int(label)
        used = messages.inputs[:, : wiring.child_ranges.first]
        longest_row = int((leaves.starts[used + 1] - leaves.starts[used]).max(initial=0))
        capacity = edges.max_edge_count * (wiring.max_pair_count + 3) + longest_row + 1
        self._choices = messages.arena.empty("choices", (capacity,), CHOICE)

    def backtrack(self, items: np.ndarray, seeds: np.ndarray | None = None) -> Derivations:
        """A derivation for each of `items`, which must have one.

        In the max semiring it is the best; the first found wins a tie. In sums, `seeds` gives exact samples.
        """
        items = np.ascontiguousarray(items, np.int64)
        seeds = None if seeds is None else np.ascontiguousarray(seeds, np.uint64)
        capacity = 4 * (self._graph.child_ranges.first + 2)
        while True:
            out = Derivations.allocate(len(items), capacity * len(items))
            job = _BacktrackingJob(items, self._root, self._label, self._choices, np.empty(capacity, VERTEX))
            finished = _backtrack(self._semiring, self._graph, job, seeds, out)
            if finished == _NO_DERIVATION:
                raise ValueError(f"one of items={items} has no derivation")
            if finished == len(items):
                return out.take_first(finished)
            if capacity > MAX_EDGES:
                raise build_size_error()
            capacity *= 4

    def find_k_best(self, items: np.ndarray, k: int) -> tuple[Derivations, np.ndarray]:
        """In the max semiring: up to `k` best derivations of each item, and the number for each item."""
        return find_k_best(self._graph, (self._root, self._label), items, k, self._choices)

    def iterate_derivations(self, item: int) -> Iterator[Derivations]:
        """Lazily yields all derivations of `item`, best first. The messages must be maxima, and must not change."""
        return iterate_k_best(lambda count: self.find_k_best(np.array([item]), count)[0].split())
