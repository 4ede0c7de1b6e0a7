"""Per-token measures of a sentence's best tree: node counts, depth and left-corner embedding depth."""

from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import numpy as np

from pcfgspn.corpus.punctuation import is_punctuation
from pcfgspn.corpus.treebank import ROOT
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode.decoder import decode_corpus
from pcfgspn.parsing.input.encoding import Lines
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.trees.tree import Tree

NODE_COUNTS = ("nodes_top_down", "nodes_bottom_up", "nodes_left_corner")
DEPTHS = ("depth", "embedding_depth")
_POSSESSIVE_TAG = "POS"  # Its apostrophe is a word.


@dataclass
class TokenStructure:
    """A phrase is any node but a tag and ROOT."""

    tag: str | None = None
    nodes_top_down: int = 0  # The phrases that start with the token
    nodes_bottom_up: int = 0  # Those that end with it
    nodes_left_corner: int = 0  # Those whose first child ends with it
    depth: int = 0  # Those above it
    embedding_depth: int = 0  # The incomplete fragments that a left-corner parser stores after it, ignoring punctuation


def compute_token_structures(tree: Tree) -> list[TokenStructure]:
    """An empty phrase starts with the next token and ends with the previous one, where those exist."""
    tokens = [TokenStructure(tag) for _, tag in tree.tagged()]
    if not tokens:
        return tokens

    ends: dict[int, int] = {}
    depth_changes = [0] * (len(tokens) + 1)
    for node, start, end in tree.constituents():
        ends[id(node)] = end
        if _is_phrase(node):
            first_child = node.children[0] if node.children else node
            corner_end = start + 1 if isinstance(first_child, str) else ends[id(first_child)]
            tokens[min(start, len(tokens) - 1)].nodes_top_down += 1
            tokens[max(end - 1, 0)].nodes_bottom_up += 1
            tokens[max(corner_end - 1, 0)].nodes_left_corner += 1
            depth_changes[start] += 1
            depth_changes[end] -= 1

    depths = zip(accumulate(depth_changes[:-1]), _compute_embedding_depths(tree), strict=True)
    for token, (depth, embedding_depth) in zip(tokens, depths, strict=True):
        token.depth, token.embedding_depth = depth, embedding_depth
    return tokens


def _compute_embedding_depths(tree: Tree) -> list[int]:
    """The store size of a left-corner parser after each token (van Schijndel and Schuler 2013).

    The store has a fragment for each run of right children on the path from the root to the next word. Long rules
    branch to the right. As in ModelBlocks, punctuation is removed first, and repeats the previous word's value.
    """
    is_word = [tag == _POSSESSIVE_TAG or not is_punctuation(token) for token, tag in tree.tagged()]
    if not any(is_word):  # A formal language, such as one of brackets
        is_word = [True] * len(is_word)
    word_counts = [0, *accumulate(is_word)]
    lengths = {id(node): end - start for node, start, end in tree.constituents()}

    depths_before_words = []
    pending: list[tuple[Tree | str, int, int, bool]] = [(tree, 0, 0, False)]
    while pending:
        node, start, fragment_count, is_right_child = pending.pop()
        if isinstance(node, str):
            depths_before_words.append(fragment_count)
            continue
        offsets = accumulate(
            (1 if isinstance(child, str) else lengths[id(child)] for child in node.children), initial=start
        )
        children = [
            (child, child_start)
            for child, (child_start, child_end) in zip(node.children, pairwise(offsets), strict=True)
            if child_start == child_end or word_counts[child_start] < word_counts[child_end]
        ]
        for index, (child, child_start) in reversed(list(enumerate(children))):
            opens_fragment = index > 0 and not is_right_child
            is_last = is_right_child if len(children) == 1 else index == len(children) - 1
            pending.append((child, child_start, fragment_count + opens_fragment, is_last))
    depths_by_word_count = [0, *depths_before_words[1:], 0]
    return [depths_by_word_count[word_count] for word_count in word_counts[1:]]


def _is_phrase(node: Tree) -> bool:
    return not node.is_preterminal and node.label != ROOT


def compute_structure_columns(parser: CoreParser, lines: Lines) -> dict[str, np.ndarray]:
    """With a row for each token and for each line's end. A sentence with no tree has None and NaN."""
    corpus = lines.corpus
    sentences = corpus.sentences
    trees = decode_corpus(parser.scheduler, lines, DecodeOptions(log_prob=False, exact=parser.exact)).trees
    words, offsets = list(chain.from_iterable(lines.words)), sentences.offsets.tolist()
    tree_words = [words[offsets[index] : offsets[index + 1]] for index in trees.items.tolist()]
    built = trees.build_trees(parser.labels, tree_words, Tree)
    tokens = [token for tree in built for token in compute_token_structures(tree)]

    has_tree = np.isin(np.arange(len(sentences)), trees.items)
    is_line_parsed = corpus.sum_by_line((~has_tree).astype(int)) == 0
    is_token_parsed = np.repeat(has_tree, sentences.lengths)
    columns = {}
    for name in ("tag", *NODE_COUNTS, *DEPTHS):
        column = np.full(len(is_token_parsed), None if name == "tag" else np.nan)
        column[is_token_parsed] = [getattr(token, name) for token in tokens]
        end_values = np.full(len(corpus), None) if name == "tag" else np.where(is_line_parsed, 0, np.nan)
        columns[name] = np.insert(column, corpus.offsets[1:], end_values)
    return columns
