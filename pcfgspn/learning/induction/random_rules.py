"""Random initial weights for binary rules."""

import numpy as np


def sample_binary_rules(nonterminals: int, preterminals: int, rng: np.random.Generator) -> np.ndarray:
    """(N, N + T, N + T): each parent's distribution over pairs of children."""
    symbols = nonterminals + preterminals
    # Per-rule noise averages out, so each parent also gets random factors for its left and right children.
    by_kind = np.repeat([1 / nonterminals, 1 / preterminals], [nonterminals, preterminals])
    lefts = by_kind[:, None] * rng.lognormal(size=(nonterminals, symbols, 1))
    rights = by_kind * rng.lognormal(size=(nonterminals, 1, symbols))
    rules = lefts * rights * rng.lognormal(size=(nonterminals, symbols, symbols))
    return rules / rules.sum((1, 2), keepdims=True)
