"""The exact probability of labelled trees under the flat grammar: the sum over all subsymbols and features."""

import numpy as np

from pcfgspn.graph.native.interning import InternTable, intern, mix_hash
from pcfgspn.graph.native.jit import irregular_kernel
from pcfgspn.graph.ragged.arrays import UNIT, Edges
from pcfgspn.graph.ragged.derivations import EdgeLists
from pcfgspn.graph.ragged.sparse import SparseBilinear, SparseMessages
from pcfgspn.graph.ragged.sparse_blocks import LeafSums, SparseBlocks
from pcfgspn.latent.forest import Forest


def compute_tree_log_probs(forest: Forest, trees: EdgeLists, weights: SparseBlocks, leaves: LeafSums) -> np.ndarray:
    """(trees,), with the evidence's weights. `leaves` are the forest's, in the rows of these `weights`.

    This is the upward pass on a graph with a node for each distinct subtree, so trees share their work.
    """
    capacity = len(trees.edges) + 1
    subtrees = Edges(
        np.zeros(capacity, np.int32), np.append(0, np.arange(capacity)), *np.empty((3, capacity), np.int32)
    )
    stack = np.empty(capacity, np.int32)
    count = _number_subtrees(forest.edges, trees.edges, InternTable.allocate(capacity), subtrees, stack)
    roots = stack[: len(trees.ends)][::-1]

    sources, left, right = (column[: count - 1] for column in subtrees[2:])
    nodes = np.append(UNIT, forest.edges.first.searchsorted(sources, "right") - 1)
    edges = Edges(forest.edges.kinds[nodes], subtrees.first[: count + 1], forest.edges.blocks[sources], left, right)
    layer = SparseBilinear(edges, leaves, forest.log_weights[nodes], np.ones((count, forest.is_allowed.shape[1]), bool))
    messages = SparseMessages.allocate(layer, weights)
    layer.upward(messages)
    return messages.get_log_means(roots, forest.start_index)


@irregular_kernel
def _number_subtrees(forest: Edges, used: np.ndarray, table: InternTable, subtrees: Edges, stack: np.ndarray) -> int:
    """Returns their number, with `UNIT`, and leaves the whole trees on the `stack`. A subtree's block is its edge."""
    count = UNIT + 1
    height = 0
    for edge in used[::-1]:
        left = right = UNIT
        if forest.left[edge] != UNIT:
            height -= 1
            left = stack[height]
        if forest.right[edge] != UNIT:
            height -= 1
            right = stack[height]
        subtree = intern(table, mix_hash(mix_hash(mix_hash(0, edge), left), right), count)
        if subtree == count:
            subtrees.blocks[count - 1] = edge
            subtrees.left[count - 1] = left
            subtrees.right[count - 1] = right
            count += 1
        stack[height] = subtree
        height += 1
    return count
