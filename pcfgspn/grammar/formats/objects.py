"""Grammars to and from Python objects: lists of `Rule`, and NLTK's grammars."""

import math
from collections.abc import Iterable
from typing import Any

lazy import nltk

from pcfgspn.errors import InputError, format_token
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.weights import ROUNDING_TOLERANCE, compute_parent_sums
from pcfgspn.grammar.rules import Rule, RuleArrays, Word


def _validate_rule(rule: Any) -> Rule:
    def create_error(cause: str) -> InputError:
        return InputError(f"{format_token(repr(rule))}: {cause}")

    try:
        parent, side, weight = rule
        checked = Rule(parent, tuple(side), float(weight))
    except TypeError, ValueError, OverflowError:
        raise create_error("a rule is a parent, a tuple of children and a number") from None
    if isinstance(side, str):
        raise create_error("the children must be a tuple, even if there is only one")
    if isinstance(parent, Word):
        raise create_error("a word cannot be a parent")
    if not all(isinstance(name, str) and name for name in (parent, *checked.children)):
        raise create_error("symbols and words must be strings, and not empty")
    if not 0 <= checked.weight < math.inf:
        raise create_error("the weight must be finite and not negative; give probabilities or counts, not their logs")
    return checked


def from_rules(rules: Iterable[Rule], start: str | None) -> RuleArrays:
    builder = GrammarBuilder()
    for parent, children, weight in map(_validate_rule, rules):
        ids = [builder.words[str(child)] if isinstance(child, Word) else builder.symbols[child] for child in children]
        builder.add(builder.symbols[parent], ids, weight)
    return builder.merge_duplicates(builder.build_arrays(start))


def from_nltk(source: Any, weights: str) -> RuleArrays:
    if not isinstance(source, nltk.CFG) or isinstance(source, nltk.grammar.FeatureGrammar):
        raise InputError(f"expected an nltk.CFG or nltk.PCFG, not a {type(source).__name__}")
    builder = GrammarBuilder()
    for production in source.productions():
        children = [
            builder.symbols[str(item.symbol())] if isinstance(item, nltk.Nonterminal) else builder.words[str(item)]
            for item in production.rhs()
            if item != ""
        ]
        weight = builder.weight(str(production.prob())) if hasattr(production, "prob") else math.nan
        builder.add(builder.symbols[str(production.lhs().symbol())], children, weight)
    return builder.finish(str(source.start().symbol()), weights)


def to_nltk(grammar: RuleArrays) -> nltk.PCFG:
    sums = compute_parent_sums(grammar.parents, grammar.weights)
    if (is_unnormalized := abs(sums - 1) >= ROUNDING_TOLERANCE).any():
        raise InputError(
            f"the weights of {grammar.symbols[grammar.parents[is_unnormalized.argmax()]]} sum to "
            f'{sums[is_unnormalized.argmax()]:.10g}, and an nltk.PCFG needs 1; load with `weights="normalize"`'
        )
    symbols = {name: nltk.Nonterminal(name) for name in grammar.symbols}
    productions = [
        nltk.ProbabilisticProduction(
            symbols[parent], [str(item) if isinstance(item, Word) else symbols[item] for item in children], prob=weight
        )
        for parent, children, weight in grammar.rules()
    ]
    return nltk.PCFG(symbols[grammar.symbols[grammar.start]], productions)
