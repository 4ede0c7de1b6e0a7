"""BitPar's two files: `count VP V NP` in `.rules`, and `word TAG count ...` in `.lex`."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, replace_atomically
from pcfgspn.grammar.formats import writing
from pcfgspn.grammar.formats.builder import GrammarBuilder
from pcfgspn.grammar.formats.eisner import has_arrow
from pcfgspn.grammar.formats.lint import format_excerpt
from pcfgspn.grammar.formats.weights import is_normalized, scale_to_counts
from pcfgspn.grammar.rules import RuleArrays

_DEFAULT_STARTS = ("TOP", "ROOT")
_RULE_EXAMPLE = "a rule in the bitpar format is like '7 VP V NP'"
_ENTRY_EXAMPLE = "a line of a bitpar lexicon is like 'saw VBD 7 NN 1'"


def list_lexicon_paths(rules: PathLike) -> list[Path]:
    """Where the lexicon may be. The first, where it is written, is compressed if the rules are."""
    compressed = Path(rules).suffix.lower() == ".gz"
    plain = Path(rules).with_suffix("") if compressed else Path(rules)
    if plain.suffix == ".lex":
        raise InputError("this name is for the lexicon; name the .rules file beside it", rules)
    suffixes = [".lex.gz", ".lex"] if compressed else [".lex", ".lex.gz"]
    return [plain.with_suffix(suffix) for suffix in suffixes]


def find_lexicon(rules: PathLike) -> Path:
    paths = list_lexicon_paths(rules)
    lexicon = next(filter(Path.exists, paths), None)
    if lexicon is None:
        raise InputError(f"a bitpar grammar needs its lexicon, {paths[0].name}, in the same directory", rules)
    return lexicon


def read_rules(builder: GrammarBuilder, lines: Sequence[str]) -> None:
    builder.weighting = "counts"
    builder.default_starts = _DEFAULT_STARTS
    builder.may_be_scaled = True
    symbol = builder.symbols.__getitem__
    for builder.line, line in enumerate(lines, 1):
        if fields := line.split():
            weight = builder.weight(fields[0], _RULE_EXAMPLE)
            if len(fields) < 3 or has_arrow(builder, fields):
                raise builder.create_error(f"cannot read {format_excerpt(line)}; {_RULE_EXAMPLE}")
            builder.add(symbol(fields[1]), list(map(symbol, fields[2:])), weight)


def read_lexicon(builder: GrammarBuilder, lines: Iterable[str]) -> None:
    for builder.line, line in enumerate(lines, 1):
        if line := line.strip():
            word, *tags = line.split("\t" if "\t" in line else None, 1)  # Before a tab, a word may have spaces.
            fields = "".join(tags).split()
            if not fields or len(fields) % 2:
                raise builder.create_error(f"cannot read {format_excerpt(line)}; {_ENTRY_EXAMPLE}")
            children = [builder.words[word.rstrip()]]
            for tag, count in zip(fields[::2], fields[1::2], strict=True):
                builder.add(builder.symbols[tag], children, builder.weight(count, _ENTRY_EXAMPLE))


def write(grammar: RuleArrays, path: PathLike) -> None:
    writing.validate_unquoted_fields(grammar, "bitpar")
    lexical = np.logical_or.reduceat(grammar.children < 0, grammar.offsets[:-1])
    if (mixed := lexical & (np.diff(grammar.offsets) > 1)).any():
        parent = grammar.symbols[grammar.parents[mixed.argmax()]]
        raise writing.create_format_error(
            "bitpar", f"a word inside a longer rule, as {parent} has (`cnf` removes those)"
        )
    phrasal = np.flatnonzero(~lexical)
    phrasal = phrasal[np.argsort(grammar.parents[phrasal] != grammar.start, kind="stable")]
    entries = np.flatnonzero(lexical)
    entries = entries[np.argsort(~grammar.children[grammar.offsets[entries]], kind="stable")]
    _check_start(grammar, first_rule=phrasal[0] if len(phrasal) else entries[0])
    writing.warn_about_losses(grammar, "bitpar")
    if is_normalized(grammar.parents, grammar.weights):
        grammar = grammar.with_weights(scale_to_counts(grammar.weights))  # BitPar smooths counts under 0.5.

    with replace_atomically(path) as rules, replace_atomically(list_lexicon_paths(path)[0]) as lexicon:
        formatted = writing.format_rules(grammar, phrasal, grammar.symbols, grammar.words, "\t")
        rules.writelines(f"{weight}\t{parent}\t{side}\n" for parent, side, weight in formatted)
        rules.flush()  # A full disk must raise before the lexicon is replaced.
        formatted = writing.format_rules(grammar, entries, grammar.symbols, grammar.words)
        for word, tags in groupby(formatted, lambda rule: rule[1]):
            lexicon.write(word + "".join(f"\t{tag} {weight}" for tag, _, weight in tags) + "\n")


def _check_start(grammar: RuleArrays, first_rule: int) -> None:
    """The files do not name their start symbol, so it must be the one that a reader would choose."""
    defined = {grammar.symbols[symbol] for symbol in np.flatnonzero(np.bincount(grammar.parents))}
    implied = next((name for name in _DEFAULT_STARTS if name in defined), grammar.symbols[grammar.parents[first_rule]])
    start = grammar.symbols[grammar.start]
    if implied != start:
        raise writing.create_format_error("bitpar", f"the start symbol {start}, since a reader would take {implied}")
