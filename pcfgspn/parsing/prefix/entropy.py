"""Weights whose imaginary parts carry a mean over derivations through the prefix graph.

With each weight w turned into w (1 + ih t), a sum Z over derivations becomes Z (1 + ih m), where m
is the mean over derivations of their sum of t. For t = log w, the entropy is log Z - m (Hale 2006).

A latent grammar has two more choices, which are no syntax: of subsymbols and of words. They would make up most of
the entropy of a phrase that is still to come, so there they are omitted.
"""

from typing import Any

import numpy as np

from pcfgspn.grammar.normal_form import NormalForm
from pcfgspn.graph.arithmetic import Arithmetic
from pcfgspn.graph.semirings import COMPLEX_STEP, LOG, REAL, Semiring, log
from pcfgspn.parsing.prefix.predictions import Masses, PrefixWeights
from pcfgspn.parsing.weights import Weights

COMPLEX = Arithmetic(REAL, np.complex128)
COMPLEX_LOGS = Arithmetic(LOG, np.complex128)


class TiltedWeights(PrefixWeights):
    """Each weight has the imaginary part that its t in `slopes` gives. An infinite t counts as 0."""

    def __init__(self, base: Weights, slopes: Masses) -> None:
        super().__init__(base)
        if self.is_dense:  # The dense table has no complex kernels, and lanes are the next best.
            self.binary_rules = self.binary_rules._replace(grouped=True)
        finite = (np.where(np.isfinite(slope), slope, 0) for slope in slopes)
        self.logs = Masses(*(logs + 1j * COMPLEX_STEP * slope for logs, slope in zip(self.logs, finite, strict=True)))

    def list_arithmetics(self, semiring: Semiring) -> tuple[Arithmetic, ...]:
        return (COMPLEX, COMPLEX_LOGS) if self.fits_floats else (COMPLEX_LOGS,)

    def compute_rule_values(self, semiring: Semiring) -> np.ndarray:
        return semiring.from_logs(self.logs.rules)

    def compute_empty_values(self, semiring: Semiring) -> np.ndarray:
        return semiring.from_logs(self.logs.empty)

    def build_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        return Weights.build_tables(self, arithmetic) | self.build_prediction_tables(arithmetic)


class Entropies:
    """`means` has t = log w, but omits the symbols' infinite entropies. `infinite_mass` has t = 1 at those."""

    def __init__(self, weights: Weights, shapes_only: bool) -> None:
        normal_form = weights.normal_form
        tree_entropies = (
            _compute_shape_entropies(weights)
            if shapes_only
            else _compute_tree_entropies(normal_form, normal_form.log_totals, with_words=True)
        )
        empty_entropies = (
            _compute_tree_entropies(normal_form, normal_form.log_empty, with_words=False)
            if normal_form.nullable.any()
            else np.zeros(normal_form.size)
        )
        self.start_entropy = float(tree_entropies[normal_form.grammar.start])
        with np.errstate(invalid="ignore"):
            slopes = Masses(
                normal_form.log_weights,
                normal_form.log_totals - tree_entropies,
                normal_form.log_empty - empty_entropies,
            )
        self.means = TiltedWeights(weights, slopes)
        self.infinite_mass = None
        if np.isinf(tree_entropies).any() or np.isinf(empty_entropies).any():
            self.infinite_mass = TiltedWeights(
                weights, Masses(np.zeros(1), np.isinf(tree_entropies), np.isinf(empty_entropies))
            )


def _compute_shape_entropies(weights: Weights) -> np.ndarray:
    """In nats, for each symbol: the mean sum, over a derivation's nodes, of the entropy of their children's labels."""
    normal_form, rules = weights.normal_form, weights.normal_form.rules
    probabilities = normal_form.derivations.compute_probabilities(normal_form.log_weights, normal_form.log_totals)
    phrasal = slice(rules.lexical.start)
    labels = np.append(weights.groups, weights.labels.hidden + 1)  # The last means no child.
    shape = (normal_form.size, labels[-1] + 1, labels[-1] + 1)
    children = (labels[rules.lefts[phrasal]], labels[rules.rights[phrasal]])
    _, shapes = np.unique(np.ravel_multi_index((rules.parents[phrasal], *children), shape), return_inverse=True)
    word_parents = rules.parents[rules.lexical]
    shape_probabilities = np.append(
        np.bincount(shapes, probabilities[phrasal])[shapes],
        np.bincount(word_parents, probabilities[rules.lexical])[word_parents],
    )
    return normal_form.derivations.compute_expected_totals(
        probabilities, np.where(probabilities > 0, -log(np.minimum(shape_probabilities, 1)), 0)
    )


def _compute_tree_entropies(normal_form: NormalForm, log_sums: np.ndarray, with_words: bool) -> np.ndarray:
    """In nats, for each symbol: the entropy of all its trees, or of its empty ones."""
    system = normal_form.derivations
    terms = system.evaluate_terms(LOG, normal_form.log_weights, log_sums)
    if not with_words:
        terms[normal_form.rules.lexical] = -np.inf
    possible = terms > -np.inf
    probabilities = np.zeros(len(terms))
    probabilities[possible] = np.exp(terms[possible] - log_sums[system.targets[possible]])
    information = np.where(probabilities > 0, -log(probabilities), 0)
    return (
        system.compute_expected_totals(probabilities, information)
        if with_words
        else normal_form.compute_empty_expectations(information)
    )
