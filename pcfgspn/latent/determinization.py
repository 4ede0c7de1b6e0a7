"""Keeps the trees of a forest on whose hidden features all rules can agree.

Two anchored rules may each be possible, and yet need different symbols of the node where they meet. So nodes are
split by the subset construction for tree automata: a *state* is a node, and the set of its symbols that derive
some labelled subtree. Each labelled tree still has one derivation.
"""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.native.bits import clear_bits, count_words, has_bit, set_bit
from pcfgspn.graph.native.bundles import bundle
from pcfgspn.graph.native.interning import InternTable, intern, mix_hash
from pcfgspn.graph.native.intrinsics import pointer
from pcfgspn.graph.native.jit import irregular_kernel, step
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ragged.sparse_blocks import LEFT, PARENT, RIGHT, LeafSums, Tiles
from pcfgspn.latent.forest import Forest, ForestSizeError

EDGE_BYTES = 128  # With the hash table, and with the arrays that sort the edges.
_CAPACITY_EXCEEDED = -1


@bundle
class Symbols(NamedTuple):
    """A backbone's rules and lexicon, by the indices of symbols in their categories."""

    tiles: Tiles
    of_rows: np.ndarray  # The tag of each row of its lexicon


@bundle
class _States(NamedTuple):
    first: np.ndarray  # (nodes + 1,): node p has the states from `first[p]` to `first[p + 1]`
    sets: np.ndarray  # (states, words) int64
    numbers: InternTable


@bundle
class _Transitions(NamedTuple):
    """An edge of the forest between states."""

    edges: np.ndarray
    parents: np.ndarray
    left: np.ndarray
    right: np.ndarray


def determinize_forest(forest: Forest, symbols: Symbols, max_bytes: int) -> Edges | None:
    """A graph of states whose `kinds` are the forest's nodes, and whose `blocks` are its edges. None if it is empty."""
    capacity = len(forest.edges.blocks) + 3 * int(
        np.count_nonzero(forest.edges.right != UNIT)
    )  # A leaf needs only one.
    while True:
        if capacity * EDGE_BYTES > max_bytes:
            raise ForestSizeError(forest.spans[-1, 1], max_bytes)
        sets = np.empty((capacity + 2, count_words(forest.is_allowed.shape[1])), np.int64)
        states = _States(np.zeros(len(forest.spans) + 1, np.int64), sets, InternTable.allocate(capacity))
        sets[UNIT] = 1
        transitions = _Transitions(*np.empty((4, capacity), np.int32))
        count = _split_nodes(forest.edges, forest.leaves.sums, forest.is_allowed, symbols, states, transitions)
        if count != _CAPACITY_EXCEEDED:
            break
        capacity *= 4
    if states.first[-2] == states.first[-1]:
        return None
    nodes = np.arange(len(forest.spans), dtype=np.int32).repeat(states.first[1:] - states.first[:-1])
    order = transitions.parents[:count].argsort(kind="stable")
    return Edges.from_parents(
        nodes, transitions.parents[order], transitions.edges[order], transitions.left[order], transitions.right[order]
    )


@step
def _add_tags(leaves: LeafSums, leaf: int, symbols: Symbols, is_allowed: np.ndarray, out: Any) -> None:
    for term in range(leaves.first[leaf], leaves.first[leaf + 1]):
        tag = symbols.of_rows[leaves.rows[term]]
        if is_allowed[tag]:
            set_bit(out, tag)


@step
def _add_parents(tiles: Tiles, block: int, children: tuple[Any, Any], is_allowed: np.ndarray, out: Any) -> None:
    left, right = children
    for tile in range(tiles.first[block], tiles.first[block + 1]):
        parts = pointer(tiles.parts, tile)
        if is_allowed[parts[PARENT]] and has_bit(left, parts[LEFT]) and has_bit(right, parts[RIGHT]):
            set_bit(out, parts[PARENT])


@irregular_kernel
def _split_nodes(
    edges: Edges, leaves: LeafSums, is_allowed: np.ndarray, symbols: Symbols, states: _States, transitions: _Transitions
) -> int:
    """Returns the number of transitions, or `_CAPACITY_EXCEEDED`."""
    states.first[UNIT + 1] = state_count = 1
    count = 0
    words = states.sets.shape[1]
    for node in range(UNIT + 1, len(edges.kinds)):
        for edge in range(edges.first[node], edges.first[node + 1]):
            for left in range(states.first[edges.left[edge]], states.first[edges.left[edge] + 1]):
                for right in range(states.first[edges.right[edge]], states.first[edges.right[edge] + 1]):
                    new_set = pointer(states.sets, state_count)
                    clear_bits(new_set, words)
                    if right == UNIT:
                        _add_tags(leaves, edges.blocks[edge], symbols, is_allowed[node], new_set)
                    else:
                        children = (pointer(states.sets, left), pointer(states.sets, right))
                        _add_parents(symbols.tiles, edges.blocks[edge], children, is_allowed[node], new_set)
                    key = mix_hash(0, node)
                    any_symbol = 0
                    for word in range(words):
                        key = mix_hash(key, new_set[word])
                        any_symbol |= new_set[word]
                    if not any_symbol:
                        continue
                    if count == len(transitions.edges):
                        return _CAPACITY_EXCEEDED
                    state = intern(states.numbers, key, state_count)
                    state_count += state == state_count
                    transitions.edges[count] = edge
                    transitions.parents[count] = state
                    transitions.left[count] = left
                    transitions.right[count] = right
                    count += 1
        states.first[node + 1] = state_count
    return count
