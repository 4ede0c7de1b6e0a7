"""Reachability among symbols."""

from typing import Any

import numpy as np

from pcfgspn.grammar.rules import RuleArrays

SWEEP_COUNT = 4


def find_reachable(size: int, seeds: Any, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Which of `size` labels are among the seeds, or at the end of a path from one."""
    reached = np.zeros(size, bool)
    reached[seeds] = True
    # A few vectorized passes over all edges suffice for most grammars. A search then follows any long chains.
    for _ in range(SWEEP_COUNT):
        reached[targets[reached[sources]]] = True
        is_pending = ~reached[targets]
        sources, targets = sources[is_pending], targets[is_pending]
    if pending_sources := set(sources[reached[sources]].tolist()):
        order = np.argsort(sources)
        bounds, ends = np.searchsorted(sources[order], np.arange(size + 1)).tolist(), targets[order].tolist()
        visited = set(np.flatnonzero(reached).tolist())
        while pending_sources:
            source = pending_sources.pop()
            new_labels = set(ends[bounds[source] : bounds[source + 1]]) - visited
            visited |= new_labels
            pending_sources |= new_labels
        reached[list(visited)] = True
    return reached


def find_reachable_symbols(grammar: RuleArrays) -> np.ndarray:
    """Which symbols are reachable from the start symbol."""
    parents, is_symbol = np.repeat(grammar.parents, np.diff(grammar.offsets)), grammar.children >= 0
    return find_reachable(len(grammar.symbols), grammar.start, parents[is_symbol], grammar.children[is_symbol])
