"""The most probable partial trees where each has many derivations, as under latent subsymbols.

The outside values give each subtree an exact posterior, which bounds that of every tree containing it. So each span
has a beam of subtrees, which is widened until the k-th tree is more probable than everything pruned. The list is then
optimal. That can take exponential time, so widening also stops at `MAX_OPERATIONS`, and the list is then approximate.
The weight of each listed tree is exact in both cases.
"""

import math
from contextlib import suppress

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.parsing.distributions.partial.beam import Beam, BeamItem, BeamSearch, SearchBudgetExceededError
from pcfgspn.parsing.distributions.partial.contexts import Contexts
from pcfgspn.trees.batch import TreeBatch

INITIAL_FRACTION = 0.3  # Divided by k
FRACTION_DIVISOR, WIDTH_FACTOR = 20, 3
WIDE_BEAM_WIDTH, WIDE_BEAM_OPERATIONS = 2000, 100_000
MAX_OPERATIONS = 100_000  # A beam that exceeds this and has k trees is not widened.
MAX_INCOMPLETE_OPERATIONS = 10_000_000  # The limit for a beam with fewer than k trees
MAX_PARTIAL_TREES = 1000
ROUNDING = 1e-10


def search_partial_trees(contexts: Contexts, k: int) -> TreeBatch:
    """Up to `k` trees, best first."""
    if k > MAX_PARTIAL_TREES:
        raise InputError(
            f"with this grammar or evidence, a prefix's `kbest` must be at most {MAX_PARTIAL_TREES:,}, got {k}"
        )
    trees = _find_k_best(contexts, k)
    log_posteriors = np.array([tree.log_posterior for tree in trees])
    labels, arities, words = np.array([vertex for tree in trees for vertex in tree.vertices], np.int32).reshape(-1, 3).T
    ends = np.cumsum([len(tree.vertices) for tree in trees], dtype=np.int64)
    shapes = TreeBatch.from_vertices(np.full(len(trees), contexts.item), ends, labels, arities)
    return shapes._replace(log_probs=log_posteriors + contexts.log_z, log_posteriors=log_posteriors, words=words)


def _find_k_best(contexts: Contexts, k: int) -> list[BeamItem]:
    beam = Beam(math.log(INITIAL_FRACTION / k), k + 1)
    previous_count = 0
    while True:
        trees = BeamSearch(contexts, beam).find_trees()[:k]
        has_enough = len(trees) == k
        log_floor = trees[-1].log_posterior if has_enough else -math.inf
        has_all = len(trees) == previous_count and sum(math.exp(tree.log_posterior) for tree in trees) > 1 - ROUNDING
        exceeds_budget = beam.operation_count > (MAX_OPERATIONS if has_enough else MAX_INCOMPLETE_OPERATIONS)
        if _is_optimal(beam, trees, k) or has_all or exceeds_budget:
            return trees

        if has_enough and previous_count < k:
            # The first floor usually prunes enough that the beam needs no other limit.
            wide_beam = Beam(
                -math.inf,
                max(WIDE_BEAM_WIDTH, beam.width),
                log_floor - ROUNDING,
                max_operation_count=WIDE_BEAM_OPERATIONS,
            )
            with suppress(SearchBudgetExceededError):
                best = BeamSearch(contexts, wide_beam).find_trees()[:k]
                if _is_optimal(wide_beam, best, k):
                    return best
        previous_count = len(trees)
        beam = Beam(beam.log_fraction - math.log(FRACTION_DIVISOR), beam.width * WIDTH_FACTOR, log_floor - ROUNDING)


def _is_optimal(beam: Beam, trees: list[BeamItem], k: int) -> bool:
    return beam.log_max_pruned <= (trees[-1].log_posterior + ROUNDING if len(trees) == k else -math.inf)
