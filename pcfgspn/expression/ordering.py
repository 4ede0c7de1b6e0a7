"""Elimination orders, by greedy weighted minimum fill with random restarts."""

import heapq
import math
import random
from collections.abc import Sequence
from itertools import combinations

from pcfgspn.expression.cost import TooLarge
from pcfgspn.graph.contraction.kernels import MAX_AXES

# Restarts continue while they have taken a small fraction of the time that the best order will take to run.
PRODUCTS_PER_VISIT = 2000
MAX_VISITS = 2_000_000
MAX_RESTARTS = 200
MAX_RESTART_COST = 1e14


def find_elimination_order(
    scopes: Sequence[Sequence[int]], sizes: Sequence[int], summed: Sequence[int], thorough: bool
) -> list[int]:
    """An order in which to eliminate `summed` from a product of tables with `scopes`."""
    if len(summed) < 2:
        return list(summed)
    variables = {variable for scope in scopes for variable in scope}
    graph = _InteractionGraph({variable: sizes[variable] for variable in variables}, sizes)
    order, cost = graph.eliminate_variables(scopes, dict.fromkeys(summed, 1.0), math.inf)
    visits, generator = graph.visits, None
    for attempt in range(MAX_RESTARTS if thorough and cost < MAX_RESTART_COST else 0):
        if visits > min(cost // PRODUCTS_PER_VISIT, MAX_VISITS):
            break
        generator = generator or random.Random(0)
        graph = _InteractionGraph({variable: sizes[variable] if attempt % 2 else 1 for variable in variables}, sizes)
        amplitude = (0.01, 0.3, 1.0)[attempt % 3]
        noise = {variable: 1 + amplitude * generator.random() for variable in summed}
        other, other_cost = graph.eliminate_variables(scopes, noise, cost)
        visits += graph.visits
        if other_cost < cost:
            order, cost = other, other_cost
    return order


class _InteractionGraph:
    """The interaction graph: two variables are neighbours if a table has both.

    A variable's fill is the sum, over its non-adjacent pairs of neighbours, of the product of their weights. It is
    updated incrementally, edge by edge, so a variable of high degree is cheap.
    """

    def __init__(self, weights: dict[int, int], sizes: Sequence[int]) -> None:
        self.weights, self.sizes = weights, sizes
        self.neighbours: dict[int, set[int]] = {variable: set() for variable in weights}
        self.degree = dict.fromkeys(weights, 0)  # The neighbours' total weight.
        self.fill = dict.fromkeys(weights, 0)
        self.visits = 0

    def _connect_clique(self, variables: Sequence[int] | set[int]) -> set[int]:
        """Connects `variables` into a clique. Returns the variables whose fill decreased."""
        weights, neighbours, degree, fill = self.weights, self.neighbours, self.degree, self.fill
        lowered: set[int] = set()
        for a, b in combinations(variables, 2):
            if b not in neighbours[a]:
                common, both, pair = neighbours[a] & neighbours[b], 0, weights[a] * weights[b]
                for other in common:
                    fill[other] -= pair
                    both += weights[other]
                lowered |= common
                fill[a] += weights[b] * (degree[a] - both)
                fill[b] += weights[a] * (degree[b] - both)
                degree[a] += weights[b]
                degree[b] += weights[a]
                neighbours[a].add(b)
                neighbours[b].add(a)
                self.visits += 2 + len(common) // 4
        return lowered

    def eliminate_variables(
        self, scopes: Sequence[Sequence[int]], noise: dict[int, float], bound: float
    ) -> tuple[list[int], float]:
        """An order for the keys of `noise`, and the entries that it visits. Aborts at `bound` entries."""
        weights, neighbours, degree, fill = self.weights, self.neighbours, self.degree, self.fill
        for scope in scopes:
            self._connect_clique(scope)
        keys = {variable: (fill[variable] * noise[variable], degree[variable], variable) for variable in noise}
        heap = sorted(keys.values())
        order, cost = [], 0
        while keys:
            key = heapq.heappop(heap)
            variable = key[2]
            if keys.get(variable) is not key:
                continue
            del keys[variable]
            order.append(variable)
            clique = neighbours[variable]
            entries = math.prod([self.sizes[other] for other in clique])
            cost += entries * self.sizes[variable]
            if cost >= bound:
                return order, math.inf
            if len(clique) > MAX_AXES:
                raise TooLarge.from_table_size(entries)
            changed = self._connect_clique(clique) | clique if fill[variable] else clique
            for other in clique:
                neighbours[other].remove(variable)
                degree[other] -= weights[variable]
                fill[other] -= weights[variable] * (degree[other] - degree[variable] + weights[other])
            self.visits += len(changed)
            for other in changed:
                if other in keys:
                    keys[other] = key = (fill[other] * noise[other], degree[other], other)
                    heapq.heappush(heap, key)
        return order, cost
