"""The ordinary `Grammar` of a latent annotation, with one rule for each weight that survives pruning.

The cost of an exact pass is proportional to the number of rules. A pruned weight's probability goes to the
remaining weights of its block, so that a rare construction is as likely as before.
"""

from dataclasses import replace

import numpy as np

from pcfgspn.grammar.grammar import Grammar
from pcfgspn.latent.annotation import Annotation, Layout, from_codes, make_distinct, to_codes
from pcfgspn.latent.observed import compute_pruning_factor, compute_size_factor

# Decoding only ranks trees, whereas probabilities must be accurate for rare constructions, so these smooth more.
SYMBOL_PSEUDOCOUNT = 10.0
# A weight is retained if it reaches either the expected count, or the fraction of its parent or word.
MIN_RULE_COUNT = 0.6
MIN_RULE_PROB = 0.03
MIN_ENTRY_COUNT = 0.1
MIN_ENTRY_FRACTION = 0.005
# A subsymbol with this expected count of a backbone rule retains its most probable pair of children.
MIN_BLOCK_COUNT = 0.1


def flatten(annotation: Annotation) -> Grammar:
    """Each block keeps the weight of its most frequent subsymbols, so every tree of the backbone stays possible."""
    backbone = replace(annotation.layout.backbone, symbol_pseudocount=SYMBOL_PSEUDOCOUNT)
    layout = Layout(backbone, annotation.layout.sizes)
    annotation = replace(annotation, layout=layout)
    token_count = backbone.entry_frequencies.sum()
    pruning_factor = compute_pruning_factor(token_count)
    rules, rule_probs = _prune_rules(annotation, compute_size_factor(token_count))
    entries, entry_counts = _prune_entries(annotation, pruning_factor)
    sizes = layout.sizes[:-1].tolist()
    symbols = make_distinct(
        name if size == 1 else f"{name}-{x}"
        for name, size in zip(backbone.symbols, sizes, strict=True)
        for x in range(size)
    )
    labels = tuple(label for label, size in zip(backbone.labels, sizes, strict=True) for _ in range(size))
    # Few distinct weights make a small file.
    weights = from_codes(to_codes(np.concatenate([rule_probs, entry_counts]), np.int16)).astype(np.float64)
    return backbone.assemble_grammar(
        symbols, labels, int(layout.first_subsymbols[backbone.start]), rules, entries, weights
    )


def _prune_rules(annotation: Annotation, size_factor: float) -> tuple[np.ndarray, np.ndarray]:
    """(rules, 3): parent, left and right subsymbols; and their probabilities."""
    layout = annotation.layout
    occupancy = annotation.occupancy
    most_frequent = layout.first_subsymbols + occupancy.argmax(1)
    column_rules, left, right = layout.list_columns()
    _, left_symbols, right_symbols = layout.backbone.rules[column_rules].T
    is_default = (left == most_frequent[left_symbols]) & (right == most_frequent[right_symbols])
    rules = []
    weights = []
    for symbol, columns, probs in layout.iterate_matrices(annotation.weights.entries):
        _, block_starts, blocks = np.unique(column_rules[columns], return_index=True, return_inverse=True)
        block_probs = np.add.reduceat(probs, block_starts, axis=1)
        is_block_maximum = probs == np.maximum.reduceat(probs, block_starts, axis=1)[:, blocks]
        parent_counts = occupancy[symbol, : len(probs), None] / size_factor
        keep_mask = (probs * parent_counts >= MIN_RULE_COUNT) | (probs >= MIN_RULE_PROB)
        keep_mask |= is_block_maximum & (block_probs * parent_counts >= MIN_BLOCK_COUNT)[:, blocks]
        keep_mask[np.arange(len(probs)), probs.argmax(1)] = True
        # A rule whose children are the most frequent subsymbols terminates, so no subsymbol is left only recursive.
        keep_mask[np.arange(len(probs)), (probs * is_default[columns]).argmax(1)] = True
        keep_mask[occupancy[symbol].argmax()] |= is_default[columns]
        selected_probs = np.add.reduceat(probs * keep_mask, block_starts, axis=1)
        x, column = np.nonzero(keep_mask)
        rules.append([layout.first_subsymbols[symbol] + x, left[columns][column], right[columns][column]])
        block = blocks[column]
        weights.append(probs[x, column] / selected_probs[x, block] * block_probs[x, block])
    return np.hstack(rules).T, np.concatenate(weights)


def _prune_entries(annotation: Annotation, pruning_factor: float) -> tuple[np.ndarray, np.ndarray]:
    """(entries, 2): subsymbol and word, sorted by subsymbol; and their expected counts."""
    backbone = annotation.layout.backbone
    words, rows = backbone.entries.T
    tags = backbone.row_tags[rows]
    counts = annotation.row_probs[rows] * backbone.entry_frequencies[:, None]
    word_counts = np.bincount(words, backbone.entry_frequencies)
    min_counts = np.minimum(MIN_ENTRY_FRACTION * pruning_factor * word_counts, MIN_ENTRY_COUNT) * pruning_factor
    keep_mask = counts >= min_counts[words, None]
    keep_mask[np.arange(len(tags)), annotation.occupancy.argmax(1)[tags]] = True
    keep_mask[words == 0] = counts[words == 0] > 0  # `<unk>`, so that every subsymbol has a terminal
    counts *= (backbone.entry_frequencies / (counts * keep_mask).sum(1))[:, None]
    entry, x = np.nonzero(keep_mask)
    entries = np.column_stack([annotation.layout.first_subsymbols[tags[entry]] + x, words[entry]])
    order = np.argsort(entries[:, 0], kind="stable")
    return entries[order], counts[keep_mask][order]
