"""Functions common to the writers of text formats."""

from collections.abc import Iterator, Sequence

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.errors import InputError, logger
from pcfgspn.grammar.formats.weights import is_normalized
from pcfgspn.grammar.rules import RuleArrays

_CHUNK_SIZE = 1 << 16


def format_rules(
    grammar: RuleArrays, rules: np.ndarray, symbols: Sequence[str], words: Sequence[str], separator: str = " "
) -> Iterator[tuple[str, str, float]]:
    """The left side, the right side and the weight of these rules, given the formatted symbols and words."""
    spellings = np.array([*symbols, *reversed(words)], object)
    for first in range(0, len(rules), _CHUNK_SIZE):
        chunk = rules[first : first + _CHUNK_SIZE]
        starts = grammar.offsets[chunk]
        lengths = grammar.offsets[chunk + 1] - starts
        ends = np.cumsum(lengths)
        children = spellings[grammar.children[concatenate_ranges(starts, lengths)]].tolist()
        sides = [separator.join(children[a:b]) for a, b in zip((ends - lengths).tolist(), ends.tolist(), strict=True)]
        yield from zip(spellings[grammar.parents[chunk]].tolist(), sides, grammar.weights[chunk].tolist(), strict=True)


def order_start_first(grammar: RuleArrays) -> np.ndarray:
    """The rules in their order, except that one of the start symbol's comes first."""
    first = (grammar.parents == grammar.start).argmax()
    return np.concatenate([[first], np.delete(np.arange(len(grammar)), first)])


def find_undefined_symbols(grammar: RuleArrays) -> list[str]:
    """Symbols that rules use, but that have no rules."""
    undefined = np.zeros(len(grammar.symbols), bool)
    undefined[grammar.children[grammar.children >= 0]] = True
    undefined[grammar.parents] = False
    return [grammar.symbols[i] for i in np.flatnonzero(undefined)]


def create_format_error(format: str, what: str) -> InputError:
    alternative = ".npz" if format == "nltk" else ".pcfg or .npz"
    return InputError(f"the {format} format cannot hold {what}; write {alternative} instead")


def validate_unquoted_fields(grammar: RuleArrays, format: str) -> None:
    """For the formats that split a line on white space, and have neither quotes nor empty rules."""
    for name in (*grammar.symbols, *grammar.words):
        if name.split() != [name]:
            raise create_format_error(format, f"{name!r}, which is empty or has white space in it")
    if (empty := np.diff(grammar.offsets) == 0).any():
        raise create_format_error(format, f"the empty rule of {grammar.symbols[grammar.parents[empty.argmax()]]}")


def warn_about_losses(grammar: RuleArrays, format: str) -> None:
    """Warns about the data, other than rules and weights, that the format cannot store."""
    lost = {
        "pseudocounts": grammar.pseudocounts is not None and format != "johnson",
        "labels for trees": grammar.labels is not None and format != "nltk",
        "mark of an induced grammar": grammar.induced and format != "nltk",
        f"extras ({', '.join(grammar.extras)})": bool(grammar.extras) and format != "nltk",
    }
    if any(lost.values()):
        parts = ", ".join(part for part, is_lost in lost.items() if is_lost)
        logger.warning(f"The {format} format cannot store this grammar's {parts}; .npz keeps everything.")
    if format != "nltk" and not is_normalized(grammar.parents, grammar.weights):
        logger.warning(f'The weights do not sum to 1, and {format} files hold counts: read with `weights="raw"`.')
