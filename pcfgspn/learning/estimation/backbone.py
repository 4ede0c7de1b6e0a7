"""Rule counts of a binarized treebank."""

import numpy as np

from pcfgspn.latent.annotation import Backbone, make_distinct
from pcfgspn.latent.observed import NONE
from pcfgspn.learning.estimation.markovization import GLUE, BinaryTreebank
from pcfgspn.learning.estimation.word_statistics import WordStatistics

GLUE_PROBABILITY = 1e-7  # The approximate probability that a sentence is a flat sequence of phrases and tags
SUBSTITUTION_WEIGHT = 0.01  # Scales the smoothed count of a word under the preterminal of a different word


def build_backbone(treebank: BinaryTreebank, lexicon: WordStatistics) -> tuple[Backbone, np.ndarray]:
    """The observed rules and the glue rules; and for each node its rule index, or its lexicon row if it is a tag."""
    symbols, trees, _ = treebank
    no_child = len(symbols)
    start = int(trees.kinds[trees.roots[0]])
    is_phrase = trees.heights > 0
    left = np.where(trees.left == NONE, no_child, trees.kinds[trees.left])
    observed_rules = np.column_stack([trees.kinds, left, trees.kinds[trees.right]])[is_phrase]
    glue_rules, glue_counts = _build_glue_rules(treebank, start)

    shape = (no_child + 1,) * 3
    keys = np.ravel_multi_index(tuple(np.vstack([observed_rules, glue_rules]).T), shape)
    keys, rule_indices = np.unique(keys, return_inverse=True)
    node_rules = np.empty(len(is_phrase), np.int32)
    node_rules[is_phrase] = rule_indices[: len(observed_rules)]
    node_rules[~is_phrase] = lexicon.token_rows

    words, rows = lexicon.entries.T
    is_substitution = np.array([symbol.terminal > 0 for symbol in symbols])[lexicon.row_tags[rows]]
    is_substitution &= np.array(list(map(bool, lexicon.usual_tags)))[words] & ~np.isin(rows, lexicon.token_rows)
    backbone = Backbone(
        symbols=make_distinct(symbol.name for symbol in symbols),
        labels=tuple(symbol.output_label for symbol in symbols),
        words=lexicon.words,
        start=start,
        rules=np.column_stack(np.unravel_index(keys, shape)),
        frequencies=np.bincount(rule_indices, np.concatenate([np.ones(len(observed_rules)), glue_counts])),
        entries=lexicon.entries,
        entry_frequencies=lexicon.entry_frequencies * np.where(is_substitution, SUBSTITUTION_WEIGHT, 1),
        row_tags=lexicon.row_tags,
    )
    return backbone, node_rules


def _build_glue_rules(treebank: BinaryTreebank, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Rules, (R, 3), that let the root derive any sequence of phrases and tags; and their pseudocounts, (R,)."""
    symbols, trees, _ = treebank
    glue = symbols.index(GLUE)
    no_child = len(symbols)
    children = [i for i, symbol in enumerate(symbols) if symbol.siblings is None and not symbol.layer and i != start]
    rules = [(parent, left, right) for parent in (start, glue) for left in (glue, no_child) for right in children]
    child_counts = np.bincount(trees.kinds)[children]
    return np.array(rules), np.tile(GLUE_PROBABILITY * len(trees.roots) * child_counts / child_counts.sum(), 4)
