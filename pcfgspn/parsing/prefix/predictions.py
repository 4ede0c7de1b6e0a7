"""Prefix probabilities on top of the chart (Jelinek and Lafferty 1991; Stolcke 1995).

Each position k gets one more node, its prediction. Entry a is the weight of all ways to derive the
first k words, then the symbol a, then anything at all. A symbol is predicted when the span of its left
sibling ends, or as the left corner of a predicted symbol:

    F_k[c] = the sum, over i < k and rules a -> b c, of weight * F_i[a] * inside(i, k)[b]

and then the left-corner closure. The prefix that continues with the word w weighs the sum, over the
rules a -> w, of weight * F_k[a].
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.grammar.normal_form import NormalForm
from pcfgspn.graph.arithmetic import LOGS, Arithmetic
from pcfgspn.graph.closure import Closure
from pcfgspn.graph.semirings import LOG, REAL, Semiring
from pcfgspn.graph.vector.layers import Rows
from pcfgspn.graph.vector.marginals import Grouping
from pcfgspn.graph.vector.messages import Outputs
from pcfgspn.graph.vector.tables.choice import BilinearRules, bilinear_table
from pcfgspn.parsing.topology import CORNERS, SIBLINGS, START, Topology
from pcfgspn.parsing.weights import DerivedWeights, Weights

# Plain floats hold the total weights only if their logs are well within this.
LOG_RANGE = 200


class Masses(NamedTuple):
    """The weights of the rules, and each symbol's weight over all its trees and over its empty ones."""

    rules: np.ndarray
    totals: np.ndarray
    empty: np.ndarray


class PrefixWeights(DerivedWeights):
    """The grammar's tables, and those of predictions. Raises InputError if a total weight diverges."""

    def __init__(self, base: Weights) -> None:
        super().__init__(base)
        normal_form, lexicon = self.normal_form, self.lexicon
        self.logs = Masses(normal_form.log_weights, normal_form.log_totals, normal_form.log_empty)
        self.log_word_totals = LOG.sum_into(normal_form.size, lexicon.labels, lexicon.log_weights)
        """(symbols,): the log weight of all of a symbol's rules for single words."""
        self.word_symbols = np.flatnonzero(self.log_word_totals > -np.inf)
        totals = np.append(normal_form.log_totals, normal_form.log_empty)
        self.fits_floats = np.abs(totals[totals > -np.inf]).max(initial=0) < LOG_RANGE

    def list_arithmetics(self, semiring: Semiring) -> tuple[Arithmetic, ...]:
        return self.base.list_arithmetics(semiring) if self.fits_floats else (LOGS,)

    def get_outputs(self, graph: Topology) -> Outputs:
        """A sentence that starts with these words ends with them, or has a word that the last prediction gives."""
        tags = self.word_symbols
        continuations = Outputs(np.full(len(tags), graph.predictions[-1]), tags, self.log_word_totals[tags])
        return Outputs(*map(np.append, self.base.get_outputs(graph), continuations, strict=True))

    @cached_property
    def corner_grouping(self) -> Grouping:
        """As `grouping`, for predictions. Left recursion can put a label there many times."""
        corners = _build_left_corner_closure(self.normal_form, LOG, self.logs)
        with np.errstate(over="ignore"):
            corners = replace(corners, semiring=REAL, weights=np.exp(corners.weights))
        return Grouping(self.base.grouping.groups, self.base.grouping.count, corners)

    def build_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        return {**self.base.get_tables(arithmetic), **self.build_prediction_tables(arithmetic)}

    def build_prediction_tables(self, arithmetic: Arithmetic) -> dict[str, Any]:
        normal_form, semiring, dtype = self.normal_form, arithmetic.semiring, arithmetic.dtype
        masses = Masses(*map(semiring.from_logs, self.logs))
        rules = self.binary_rules
        with normal_form.translate_divergence_error("the left recursion through"), np.errstate(over="ignore"):
            # The rule a -> b c, rotated so that it maps a and b to c.
            rotated = BilinearRules(
                size=normal_form.size,
                parents=rules.rights,
                lefts=rules.parents,
                rights=rules.lefts,
                weights=masses.rules[normal_form.rules.binary].astype(dtype),
                grouped=self.is_dense or rules.grouped,
            )
            return {
                START: Rows(
                    np.arange(2), np.array([normal_form.grammar.start], np.uint32), np.full(1, semiring.one, dtype)
                ),
                SIBLINGS: bilinear_table(semiring, rotated),
                CORNERS: _build_left_corner_closure(normal_form, semiring, masses).compile(dtype),
            }


def _build_left_corner_closure(normal_form: NormalForm, semiring: Semiring, masses: Masses) -> Closure:
    """An edge from each symbol to each child that can hold its first word."""
    rules = normal_form.rules
    branching = slice(rules.unary.start, rules.binary.stop)
    after_empty = rules.binary.start + np.flatnonzero(normal_form.nullable[rules.lefts[rules.binary]])
    parents = np.append(rules.parents[branching], rules.parents[after_empty])
    corners = np.append(rules.lefts[branching], rules.rights[after_empty])
    right_siblings = np.append(masses.totals, semiring.one)[rules.rights[branching]]
    siblings = np.append(right_siblings, masses.empty[rules.lefts[after_empty]])
    terms = semiring.times(np.append(masses.rules[branching], masses.rules[after_empty]), siblings)

    # A symbol with no word below it is no corner, and a cycle of such symbols may weigh 1.
    selected = normal_form.nonempty[corners] if normal_form.nullable.any() else slice(None)
    edges, edge_indices = np.unique(
        corners[selected].astype(np.int64) * normal_form.size + parents[selected], return_inverse=True
    )
    return Closure(
        semiring,
        normal_form.size,
        *np.divmod(edges, normal_form.size),
        semiring.sum_into(len(edges), edge_indices, terms[selected]),
    )
