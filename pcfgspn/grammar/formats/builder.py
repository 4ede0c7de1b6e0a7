"""Collects the rules that a reader finds, and builds a grammar from them, for any format."""

import math
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import count

import numpy as np

from pcfgspn.errors import InputError, logger, prefix_location
from pcfgspn.files import PathLike
from pcfgspn.grammar.duplicates import find_duplicate_rules
from pcfgspn.grammar.formats.annotations import StoredAnnotations
from pcfgspn.grammar.formats.lint import find_suspicious_words, find_useless_symbols, format_excerpt
from pcfgspn.grammar.formats.weights import (
    FLOAT_TOLERANCE,
    ROUNDING_TOLERANCE,
    compute_parent_sums,
    from_counts,
    normalize_weights,
    parse_number,
    validate_policy,
)
from pcfgspn.grammar.numbering import group_symbols_by_corner
from pcfgspn.grammar.rules import MAX_RULE_LENGTH, RuleArrays

_OTHER_POLICIES = (
    'give `weights="normalize"` to scale each symbol\'s weights to 1, or `weights="raw"` to use them as written'
)


def find_start(grammar: RuleArrays, name: str, path: PathLike | None) -> int:
    """The id of a start symbol, which must have rules."""
    if name in grammar.symbols and (grammar.parents == grammar.symbols.index(name)).any():
        return grammar.symbols.index(name)
    name = str(name)
    candidates = [grammar.symbols[symbol] for symbol in np.unique(grammar.parents)[:5000]]
    close_matches = get_close_matches(name.upper(), candidates, 1) or [grammar.symbols[grammar.parents[0]]]
    cause = (
        f"the start symbol {format_excerpt(name)} has no rules; name another with `start`, such as {close_matches[0]}"
    )
    raise InputError(cause, path)


class GrammarBuilder:
    """A reader sets `line`, looks ids up in `symbols` and `words`, and calls `add`. The caller then calls `finish`."""

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = path
        self.line = 0
        self.symbols: dict[str, int] = defaultdict(count().__next__)
        self.words: dict[str, int] = defaultdict(count(-1, -1).__next__)
        self.weighting = "probabilities"  # Or "counts" or "raw".
        self.may_be_scaled = False  # Whether the weights may be probabilities that `scale_to_counts` scaled up.
        self.bare_words = False  # Whether symbols without rules are words, even if other words are marked.
        self.may_omit_quotes = False  # Whether they are words so long as no word is marked.
        self.start: str | None = None
        self.default_starts: tuple[str, ...] = ()  # Without `start`: the first of these that has rules.
        self.expects_default_start = False  # Whether falling back on the first rule logs a warning.
        self.annotations: StoredAnnotations | None = None
        self.pseudocounts: dict[int, float] = {}
        self._warnings: list[str] = []
        self._files = [(0, path)]  # Each file, after the index of its first rule.
        self._parents: list[int] = []
        self._read_children: list[int] = []
        self._offsets = array("q", [0])
        self._weights = array("d")
        self._lines = array("q")

    def __len__(self) -> int:
        return len(self._parents)

    def has_weights(self) -> bool:
        return not np.isnan(self._weights).all()

    def get_max_rule_length(self) -> int:
        return int(np.diff(self._offsets).max(initial=0))

    def create_error(self, cause: str) -> InputError:
        return InputError(cause, self.path, self.line)

    def create_extra_column_error(self, text: str) -> InputError:
        return self.create_error(
            f"{format_excerpt(text)} follows the rule's right side, as an extra column; "
            "put # before a comment, and only spaces between the items of a right side"
        )

    def add_warning(self, message: str) -> None:
        """A warning about this line, deferred until `finish`, since the file may still be read in another format."""
        self._warnings.append(prefix_location(message, self.path, self.line))

    def weight(self, text: str, remedy: str = "write it as 0.25, 2.5e-1 or 1/4") -> float:
        weight = parse_number(text)
        if 0 <= weight < math.inf:
            return weight
        if weight < 0:
            raise self.create_error(f"the weight {text} is negative; give probabilities or counts, not their logs")
        raise self.create_error(f"the weight {format_excerpt(text)} is not a finite number; {remedy}")

    def set_pseudocount(self, text: str) -> None:
        """Gives the next rule a pseudocount, which may be negative."""
        if not math.isfinite(pseudocount := parse_number(text)):
            raise self.create_error(f"the pseudocount {format_excerpt(text)} is not a finite number")
        self.pseudocounts[len(self)] = pseudocount

    def add(self, parent: int, children: Sequence[int], weight: float) -> None:
        """Adds a rule. A weight of NaN is a missing one."""
        if len(children) > MAX_RULE_LENGTH:
            raise self.create_error(
                f"a right side has {len(children):,} items, and the limit is {MAX_RULE_LENGTH:,}; "
                "split it into shorter rules"
            )
        self._parents.append(parent)
        self._read_children += children
        self._offsets.append(len(self._read_children))
        self._weights.append(weight)
        self._lines.append(self.line)

    def switch_file(self, path: PathLike) -> None:
        """The rules from now on come from another file."""
        self.path = path
        self._files.append((len(self), path))

    def extend(self, other: GrammarBuilder) -> None:
        """Appends the rules of another file of the same grammar."""
        if self.start and other.start and self.start != other.start:
            raise InputError(f"the start symbol is {other.start} here, but {self.start} in an earlier file", other.path)
        if self.annotations and other.annotations:
            raise InputError("this file and an earlier one each hold a whole trained grammar", other.path)
        self.start = self.start or other.start
        self.annotations = self.annotations or other.annotations
        self.default_starts = self.default_starts or other.default_starts
        self.bare_words |= other.bare_words
        self.may_omit_quotes |= other.may_omit_quotes
        if self.weighting == "probabilities":
            self.weighting = other.weighting
        self._warnings += other._warnings

        first = len(self)
        self._files += [(first + rule, path) for rule, path in other._files]
        self.pseudocounts |= {first + rule: value for rule, value in other.pseudocounts.items()}
        ids = [self.symbols[name] for name in other.symbols]
        ids += reversed([self.words[word] for word in other.words])  # Words index it from its end.
        self._offsets.extend(len(self._read_children) + offset for offset in other._offsets[1:])
        self._parents += [ids[parent] for parent in other._parents]
        self._read_children += [ids[child] for child in other._read_children]
        self._weights += other._weights
        self._lines += other._lines

    def finish(self, start: str | None, policy: str) -> RuleArrays:
        """The grammar, with its weights scaled as `policy` says, and a warning for each probable mistake."""
        validate_policy(policy)
        for warning in self._warnings:
            logger.warning(warning)
        grammar = self.build_arrays(start)
        if self.may_be_scaled:
            grammar = grammar.with_weights(from_counts(grammar.parents, grammar.weights))
        policy = self._resolve_policy(grammar, policy)
        warnings = [*find_useless_symbols(grammar), *(find_suspicious_words(grammar) if self._has_bare_words else ())]
        for message, rule in warnings:
            self._log_warning(message, rule)
        grammar = self.merge_duplicates(grammar)
        if policy == "normalize":
            grammar = grammar.with_weights(normalize_weights(grammar.parents, grammar.weights))
        return group_symbols_by_corner(grammar) if self.annotations is None else self.annotations.apply_to(grammar)

    @property
    def _has_bare_words(self) -> bool:
        return self.bare_words or (self.may_omit_quotes and not self.words)

    def _get_location(self, rule: int | np.integer) -> tuple[PathLike | None, int]:
        path = next(path for first, path in reversed(self._files) if first <= rule)
        return path, self._lines[rule]

    def _log_warning(self, message: str, rule: int | np.integer) -> None:
        logger.warning(prefix_location(message, *self._get_location(rule)))

    def build_arrays(self, start: str | None) -> RuleArrays:
        """The rules as read, with words in NFC and 1 for a missing weight.

        Symbols with rules come first, in the order of the file. Checkpoints are tied to these ids.
        """
        _, first_path = self._files[0]
        if not self._parents:
            raise InputError("there are no rules", first_path)
        names = list(self.symbols)
        defined = list(dict.fromkeys(self._parents))
        undefined = sorted(set(range(len(names))).difference(defined))
        bare = undefined if self._has_bare_words else []
        symbols = defined if self._has_bare_words else defined + undefined

        word_ids: dict[str, int] = defaultdict(count(-1, -1).__next__)
        ids = np.empty(len(names) + len(self.words), np.int32)  # Words index it from its end.
        ids[symbols] = np.arange(len(symbols))
        ids[~np.arange(len(self.words))] = [word_ids[unicodedata.normalize("NFC", word)] for word in self.words]
        ids[bare] = [word_ids[unicodedata.normalize("NFC", names[symbol])] for symbol in bare]
        pseudocounts = None
        if self.pseudocounts:
            pseudocounts = np.full(len(self), np.nan)
            pseudocounts[list(self.pseudocounts)] = list(self.pseudocounts.values())
        grammar = RuleArrays(
            symbols=tuple(names[symbol] for symbol in symbols),
            words=tuple(word_ids),
            start=0,
            parents=ids[np.array(self._parents, np.intp)],
            offsets=np.array(self._offsets),
            children=ids[np.array(self._read_children, np.intp)],
            weights=np.nan_to_num(np.array(self._weights), copy=False, nan=1.0),
            pseudocounts=pseudocounts,
        )
        if start is None:
            start = self.start or self._select_default_start(grammar.symbols[: len(defined)])
        return replace(grammar, start=find_start(grammar, start, first_path))

    def _select_default_start(self, defined: Sequence[str]) -> str:
        start = next((name for name in self.default_starts if name in defined), defined[0])
        if self.expects_default_start and start not in self.default_starts:
            self._log_warning(f"{self.default_starts[0]} has no rules, so the start symbol is {start}", 0)
        return start

    def _resolve_policy(self, grammar: RuleArrays, policy: str) -> str:
        """`normalize` or `raw`. Under `auto`, probabilities must be complete and sum to about 1."""
        missing = np.isnan(self._weights)
        sums = compute_parent_sums(grammar.parents, np.where(missing, 0, grammar.weights))
        if missing.any() and not missing.all():
            rule = missing.argmax()
            name = grammar.symbols[grammar.parents[rule]]
            if policy == "auto":
                raise InputError(
                    f"a rule of {name} has no weight, though other rules do (those of {name} sum to "
                    f"{sums[rule]:.10g}); add the weight, or, to count it as 1, {_OTHER_POLICIES}",
                    *self._get_location(rule),
                )
            self._log_warning(f"missing weights count as 1 ({missing.sum():,}, the first in a rule of {name})", rule)
        if policy != "auto":
            return policy
        if self.weighting == "raw":
            return "raw"
        is_unnormalized = np.abs(sums - 1) > ROUNDING_TOLERANCE + FLOAT_TOLERANCE
        if self.weighting == "probabilities" and not missing.all() and is_unnormalized.any():
            rule = is_unnormalized.argmax()
            others = len(np.unique(grammar.parents[is_unnormalized])) - 1
            raise InputError(
                f"the probabilities of {grammar.symbols[grammar.parents[rule]]} sum to "
                f"{sums[rule]:.10g}, not 1"
                + (f" (and {others:,} more of the sums are off)" if others else "")
                + f"; correct them, or {_OTHER_POLICIES}",
                *self._get_location(rule),
            )
        return "normalize"

    def merge_duplicates(self, grammar: RuleArrays) -> RuleArrays:
        """Each rule once, at its first occurrence, with the sums of its weights and of its pseudocounts."""
        duplicates = find_duplicate_rules(grammar.parents, grammar.offsets, grammar.children)
        if not duplicates:
            return grammar
        duplicate_indices = list(duplicates)
        parent, children, _ = grammar.get_rule(duplicate_indices[0])
        self._log_warning(
            f"the rule {format_excerpt(' '.join([parent, '->', *children]))} is repeated, so its weights add up"
            + (f" (likewise for {len(duplicate_indices) - 1:,} more)" if len(duplicate_indices) > 1 else ""),
            duplicate_indices[0],
        )
        first_indices = np.arange(len(grammar))
        first_indices[duplicate_indices] = list(duplicates.values())
        keep_mask = first_indices == np.arange(len(grammar))
        weights = np.bincount(first_indices, grammar.weights, len(grammar))
        if np.isinf(weights).any():
            raise InputError("a repeated rule's weights add up to infinity", *self._get_location(weights.argmax()))
        pseudocounts = grammar.pseudocounts
        if pseudocounts is not None:
            given = np.bincount(first_indices, ~np.isnan(pseudocounts)) > 0
            pseudocounts = np.where(given, np.bincount(first_indices, np.nan_to_num(pseudocounts)), np.nan)[
                first_indices
            ]
        return replace(grammar, weights=weights, pseudocounts=pseudocounts).select_rules(keep_mask)
