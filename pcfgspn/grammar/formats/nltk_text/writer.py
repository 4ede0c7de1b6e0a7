"""Writes the `nltk` format, a rule a line, so that it reads back with the same symbols and floats."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from pcfgspn.errors import logger
from pcfgspn.grammar.formats import writing
from pcfgspn.grammar.formats.annotations import StoredAnnotations, has_annotations, validate_extras
from pcfgspn.grammar.formats.lint import EMPTY_NAMES, format_excerpt
from pcfgspn.grammar.formats.nltk_text.syntax import ANNOTATIONS, format_label, format_word
from pcfgspn.grammar.formats.weights import is_normalized
from pcfgspn.grammar.rules import RuleArrays


def _format_decimal(weight: float) -> str:
    """NLTK itself reads no exponents, so they are kept for weights that would fill the line."""
    text = repr(weight)
    if "e-" not in text or weight < 1e-40:
        return text
    digits, exponent = text.split("e-")
    return "0." + "0" * (int(exponent) - 1) + digits.replace(".", "")


def format_lines(grammar: RuleArrays) -> Iterator[str]:
    if "" in grammar.symbols or "" in grammar.words:
        raise writing.create_format_error("nltk", "a symbol or a word with no characters")
    undefined = writing.find_undefined_symbols(grammar)
    if undefined and not (grammar.children < 0).any():
        raise writing.create_format_error("nltk", f"{undefined[0]}, a symbol without rules, in a grammar without words")
    if empty := next(filter(EMPTY_NAMES.fullmatch, undefined), None):
        raise writing.create_format_error(
            "nltk", f"{empty}, a symbol without rules, which it takes for the empty string"
        )
    writing.warn_about_losses(grammar, "nltk")
    symbols = list(map(format_label, grammar.symbols))
    head = [f"%start {symbols[grammar.start]}\n"]
    if not is_normalized(grammar.parents, grammar.weights):
        head.append("%weights raw\n")
    if has_annotations(grammar):
        head.append(f"{ANNOTATIONS}{StoredAnnotations.from_grammar(grammar, validate_extras(grammar)).to_json()}\n")
    words = list(map(format_word, grammar.words))
    if escaped := [word for word, formatted in zip(grammar.words, words, strict=True) if formatted[1:-1] != word]:
        logger.warning(f"The word {format_excerpt(escaped[0])} needs an escape, which pcfgspn reads and NLTK does not.")
    rules = writing.format_rules(grammar, np.arange(len(grammar)), symbols, words)
    return chain(
        head, (f"{parent} -> {side}{side and ' '}[{_format_decimal(weight)}]\n" for parent, side, weight in rules)
    )
