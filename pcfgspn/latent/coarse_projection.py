"""The projection of a backbone onto the treebank's labels, without features or context."""

from graphlib import CycleError

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.errors import InputError
from pcfgspn.latent.annotation import Backbone

NO_LABEL = -1


class CoarseProjection:
    """A backbone's symbols, merged into *categories* until each labelled tree has exactly one derivation.

    Tags with one label are a category, and so are phrases with one label, and the helpers inside those phrases.
    Only the layers that keep unary rules from forming cycles stay distinct. `grammar` is the backbone of the
    categories. Arrays by symbol or by category end with the missing child of a unary rule.
    """

    def __init__(self, backbone: Backbone) -> None:
        shown = list(backbone.labels)
        shown[backbone.start] = shown[backbone.start] or backbone.symbols[backbone.start]
        ids = {name: label for label, name in enumerate(name for name in dict.fromkeys(shown) if name)}
        labels = np.array([ids.get(name, NO_LABEL) for name in (*shown, "")])

        # A category's first symbol represents it, so labels come in the order that they have in the backbone.
        representatives, self.categories = np.unique(_find_representatives(backbone, labels), return_inverse=True)
        self.labels = labels[representatives]  # (categories + 1,): indices of the grammar's labels
        self.symbol_counts = np.bincount(self.categories)  # (categories + 1,)
        self.members = self.categories.argsort(kind="stable")  # The symbols, category by category
        self.symbol_indices = np.empty_like(self.members)  # Each symbol's index in its category
        self.symbol_indices[self.members] = concatenate_ranges(np.zeros_like(representatives), self.symbol_counts)
        self.start_index = int(self.symbol_indices[backbone.start])

        shape = (len(representatives),) * 3
        keys = np.ravel_multi_index(tuple(self.categories[backbone.rules].T), shape)
        keys, self.rule_of = np.unique(keys, return_inverse=True)  # For each of the backbone's rules
        words, rows = backbone.entries.T
        tags, row_of = np.unique(self.categories[backbone.row_tags], return_inverse=True)
        entry_keys, entry_of = np.unique(words * len(tags) + row_of[rows], return_inverse=True)
        self.grammar = Backbone(
            symbols=tuple(backbone.symbols[symbol] for symbol in representatives[:-1]),
            labels=tuple(backbone.labels[symbol] for symbol in representatives[:-1]),
            words=backbone.words,
            start=int(self.categories[backbone.start]),
            rules=np.column_stack(np.unravel_index(keys, shape)),
            frequencies=np.bincount(self.rule_of, backbone.frequencies),
            entries=np.column_stack(np.divmod(entry_keys, len(tags))),
            entry_frequencies=np.bincount(entry_of, backbone.entry_frequencies),
            row_tags=tags,
        )
        try:
            phrases = self.grammar.phrase_order
        except CycleError:
            raise InputError(
                "the grammar's latent annotations have a cycle of unary rules; estimate it again"
            ) from None
        self.is_phrase = np.isin(np.arange(len(representatives) - 1), phrases)  # (categories,)
        others = np.flatnonzero(~self.is_phrase)
        self.ranks = np.append(others, phrases).argsort()  # (categories,): a unary rule's child is before its parent

    @property
    def has_features(self) -> bool:
        return len(self.labels) < len(self.categories)


def _find_representatives(backbone: Backbone, labels: np.ndarray) -> np.ndarray:
    """For each symbol, the first of its category.

    Symbols with equal signatures are merged if both can top a unary chain, or be the unary child of one category.
    """
    symbols = np.arange(len(labels))
    is_tag = np.isin(symbols, backbone.row_tags)
    phrase_labels = _find_phrase_labels(backbone, labels, ~is_tag & (labels == NO_LABEL))
    signatures = list(zip(is_tag.tolist(), labels.tolist(), phrase_labels.tolist(), strict=True))

    nothing = len(backbone.symbols)
    is_unary = backbone.rules[:, 1] == nothing
    tops = np.union1d(backbone.rules[~is_unary, 1:], [backbone.start, *backbone.row_tags.tolist()])
    seen_chains = backbone.rules[is_unary & (backbone.frequencies >= 1)][:, [0, 2]]
    links = [(nothing, top) for top in tops.tolist()] + seen_chains.tolist()

    representatives = symbols.tolist()
    has_merged = True
    while has_merged:
        has_merged = False
        children: dict[tuple[int, tuple[bool, int, int]], int] = {}
        for parent, child in links:
            sibling = children.setdefault((representatives[parent], signatures[child]), child)
            selected, merged = sorted((representatives[sibling], representatives[child]))
            if selected != merged:
                representatives = [selected if first == merged else first for first in representatives]
                has_merged = True
    return np.array(representatives)


def _find_phrase_labels(backbone: Backbone, labels: np.ndarray, is_helper: np.ndarray) -> np.ndarray:
    """The label of the phrase that each helper is a part of. Any other symbol keeps its label."""
    phrase_labels = labels.copy()
    parents = np.tile(backbone.rules[:, 0], 2)
    children = backbone.rules[:, 1:].T.ravel()
    while (
        mask := is_helper[children] & (phrase_labels[children] == NO_LABEL) & (phrase_labels[parents] != NO_LABEL)
    ).any():
        phrase_labels[children[mask]] = phrase_labels[parents[mask]]
    return phrase_labels
