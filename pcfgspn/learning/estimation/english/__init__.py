"""The language-specific part of `estimate`: English features for trees in the style of the Penn Treebank.

As in Generalized Phrase Structure Grammar, a dependency between distant words becomes a feature on each node
of the path between them.
"""

from pcfgspn.learning.estimation.english.agreement import mark_agreement
from pcfgspn.learning.estimation.english.dependencies import thread_gaps, thread_polarity_items, thread_reflexives
from pcfgspn.learning.estimation.english.orthography import mark_orthography
from pcfgspn.learning.estimation.english.phrases import mark_phrase
from pcfgspn.learning.estimation.english.restoration import restore_annotations
from pcfgspn.learning.estimation.english.words import mark_word
from pcfgspn.learning.estimation.features import build_feature_nodes, build_marked_tree
from pcfgspn.trees.tree import Tree

RIGHT_BRANCHING = ("VP",)
"""A verb comes first, so the intermediate symbol over its complements is shared by all the verb's forms."""


def add_features(tree: Tree) -> Tree:
    """A raw tree with `MarkedLabel` labels. Each step reads the features of those before it."""
    nodes = build_feature_nodes(tree)
    restore_annotations(nodes)
    for node in nodes:
        if node.word:
            mark_word(node)
    for node in reversed(nodes):
        if not node.word:
            mark_phrase(node)
    thread_gaps(nodes)
    thread_reflexives(nodes)
    thread_polarity_items(nodes)
    mark_agreement(nodes)
    mark_orthography(nodes[0])
    return build_marked_tree(nodes)
