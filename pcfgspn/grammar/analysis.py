"""Static analysis of a grammar: total mass, cycles and useless symbols."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError, format_names
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.normal_form import NormalForm
from pcfgspn.grammar.reachability import find_reachable_symbols
from pcfgspn.graph.closure import find_cycles
from pcfgspn.graph.semirings import log

TOLERANCE = 1e-9


class Diagnosis(NamedTuple):
    """The mean length, and the entropy over trees in bits, are those of finite trees (Chi 1999)."""

    start: str
    rules: int
    symbols: int
    words: int
    total_mass: float
    expected_length: float | None
    entropy: float | None
    cycles: list[list[str]]  # The symbols of each cycle of unary rules
    problems: list[str]


def _find_symbol_problems(grammar: Grammar, normal_form: NormalForm) -> Iterator[str]:
    names, size = np.array(grammar.symbols, object), len(grammar.symbols)
    has_rules = np.bincount(grammar.parents, minlength=size) > 0
    sums = np.bincount(grammar.parents, grammar.weights, size)
    if len(unnormalized := np.flatnonzero(has_rules & (np.abs(sums - 1) > TOLERANCE))):
        details = [f"{names[symbol]} ({sums[symbol]:.6g})" for symbol in unnormalized]
        yield f"weights do not sum to 1: {format_names(details)}"
    productive = np.bincount(normal_form.rules.parents, minlength=size)[:size] > 0
    for mask, description in (
        (~has_rules, "symbols with no rules"),
        (has_rules & ~productive, "symbols that derive no finite string"),
        (~find_reachable_symbols(grammar), f"symbols that cannot be reached from {names[grammar.start]}"),
    ):
        if mask.any():
            yield f"{description}: {format_names(names[mask].tolist())}"


def diagnose_grammar(grammar: Grammar) -> Diagnosis:
    """Raises InputError for a divergent cycle of unary or empty rules, since nothing can be parsed with one."""
    normal_form, start = NormalForm(grammar), grammar.start
    closure, problems = normal_form.real_closure, list(_find_symbol_problems(grammar, normal_form))
    cycles = [
        [grammar.symbols[label] for label in cycle.tolist() if label < len(grammar.symbols)]
        for cycle in find_cycles(normal_form.size, closure.targets, closure.sources)
    ]
    length = entropy = None
    try:
        log_mass = float(normal_form.log_totals[start])
    except InputError as error:
        log_mass = math.inf
        problems.append(str(error))
    with np.errstate(over="ignore"):
        mass = float(np.exp(log_mass))
    if math.isfinite(log_mass):
        system = normal_form.derivations
        probabilities = system.compute_probabilities(normal_form.log_weights, normal_form.log_totals)
        is_word = np.arange(len(probabilities)) >= normal_form.rules.lexical.start
        length, entropy = (
            float(system.compute_expected_totals(probabilities, values)[start])
            for values in (is_word, -log(probabilities) / math.log(2))
        )
        if entropy == math.inf:
            problems.append("the grammar is critical: its trees are finite, but their mean size is infinite")
    if log_mass < math.inf and abs(mass - 1) > TOLERANCE:
        problems.append(f"finite trees have a total mass of {mass:.10g}, not 1")
    sizes = len(grammar), len(grammar.symbols), len(grammar.words)
    return Diagnosis(grammar.symbols[start], *sizes, mass, length, entropy, cycles, problems)
