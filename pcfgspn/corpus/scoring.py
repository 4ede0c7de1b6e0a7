"""Bracket scores of guessed trees against gold trees."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, zip_longest
from typing import Any

from pcfgspn.corpus.bracketed import Entry, MissingTree
from pcfgspn.corpus.treebank import PUNCTUATION_TAGS, Treebank, read_entries
from pcfgspn.errors import InputError, prefix_location
from pcfgspn.trees.escapes import escape
from pcfgspn.trees.tree import NO_PARSE, Tree

CONVENTIONS = ("evalb", "unlabeled")

# EVALB's COLLINS.prm.
_COLLINS_PUNCTUATION = frozenset([",", ":", "``", "''", "."])
_COLLINS_SYNONYMS = {"PRT": "ADVP"}
_NOT_A_LETTER = re.compile(r"-[lr][rsc]b-|[\W_ʼ]")

BracketCounts = Counter[tuple[str, int, int]]


@dataclass
class BracketAccumulator:
    """Running counts of brackets. Its scores are in percent."""

    sentences: int = 0
    matched: int = 0
    gold: int = 0
    guessed: int = 0
    exact: int = 0
    f1_sum: float = 0.0

    def add(self, gold: BracketCounts, guess: BracketCounts | None) -> None:
        """Counts a sentence. A failed parse, None, has no bracket and scores 0."""
        self.sentences += 1
        self.gold += gold.total()
        if guess is not None:
            matched = (gold & guess).total()
            self.matched += matched
            self.guessed += guess.total()
            self.exact += gold == guess
            self.f1_sum += 2 * matched / (gold.total() + guess.total()) if gold or guess else 1.0

    def compute_scores(self) -> dict[str, float]:
        return {
            "precision": _compute_percent(self.matched, self.guessed),
            "recall": _compute_percent(self.matched, self.gold),
            "f1": _compute_percent(2 * self.matched, self.gold + self.guessed),
            "sentence_f1": _compute_percent(self.f1_sum, self.sentences),
            "exact_match": _compute_percent(self.exact, self.sentences),
        }


def evaluate(
    gold: Treebank,
    guesses: Treebank,
    convention: str = "evalb",
    max_length: int | None = None,
    *,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Precision, recall, F1 and more, in percent, of the guessed trees against the gold ones.

    Each side is a file or directory, or a list of trees (ours, NLTK's or bracketed strings), and is normalised as
    by `read_treebank`. A guess of None is a failed parse. `evalb` counts labelled brackets as EVALB's
    COLLINS.prm does. `unlabeled` follows Kim, Dyer and Rush (2019), and adds the branching baselines.
    The gold tags say which words are punctuation. Sentences past `max_length` are ignored.
    """
    if convention not in CONVENTIONS:
        raise InputError(f"`convention` must be {' or '.join(CONVENTIONS)}, got {convention!r}")
    labeled = convention == "evalb"
    punctuation = _COLLINS_PUNCTUATION if labeled else PUNCTUATION_TAGS
    gold_entries = [entry for entry in read_entries(gold, encoding) if not _is_gap(entry)]
    totals = BracketAccumulator()
    left = BracketAccumulator()
    right = BracketAccumulator()
    failed = words = correct_tag_count = 0
    for gold_tree, guess in _align_trees(gold_entries, list(read_entries(guesses, encoding)), punctuation):
        is_scored = [tag not in punctuation for _, tag in gold_tree.tagged()]
        length = sum(is_scored)
        too_long = max_length and (len(is_scored) if labeled else length) > max_length
        if too_long or (length < 2 and not labeled):
            continue
        brackets = _count_brackets(gold_tree, is_scored, labeled)
        if guess is None or _is_failure(guess):
            failed += 1
            totals.add(brackets, None)
        else:
            is_guess_scored = is_scored if len(guess.leaves()) == len(is_scored) else [True] * length
            totals.add(brackets, _count_brackets(guess, is_guess_scored, labeled))
            correct_tag_count += sum(
                map(str.__eq__, _get_tags(gold_tree, is_scored), _get_tags(guess, is_guess_scored), strict=False)
            )
        words += length
        if not labeled:
            left.add(brackets, Counter(("", 0, end) for end in range(2, length)))
            right.add(brackets, Counter(("", start, length) for start in range(1, length - 1)))
    if not totals.sentences:
        raise InputError(f"no sentence to score in {len(gold_entries):,} gold trees (`max_length` is {max_length})")
    report = {"convention": convention, "sentences": totals.sentences, "failed": failed, **totals.compute_scores()}
    if labeled:
        return {**report, "tag_accuracy": _compute_percent(correct_tag_count, words)}
    return {**report, "left_branching": left.compute_scores(), "right_branching": right.compute_scores()}


def _compute_percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def _count_brackets(tree: Tree, is_scored: Sequence[bool], labeled: bool) -> BracketCounts:
    """The brackets that count, with positions among the words that are `is_scored`."""
    position = [0, *accumulate(is_scored)]
    phrases = [
        (node.label, position[start], position[end])
        for node, start, end in tree.constituents()
        if node is not tree and not node.is_preterminal and position[start] < position[end]
    ]
    if labeled:
        return Counter((_COLLINS_SYNONYMS.get(label, label), start, end) for label, start, end in phrases)
    return Counter({("", start, end) for _, start, end in phrases if 1 < end - start < position[-1]})


def _get_tags(tree: Tree, is_scored: Sequence[bool]) -> list[str]:
    return [escape(tag) for (_, tag), is_word_scored in zip(tree.tagged(), is_scored, strict=True) if is_word_scored]


def _is_failure(guess: Tree) -> bool:
    top = guess.children[0]
    return isinstance(top, Tree) and top.label == NO_PARSE


def _is_gap(entry: Entry) -> bool:
    """An item of a list, which has no line, represents its sentence even if it is empty."""
    return isinstance(entry, MissingTree) and entry.line > 0


def _align_trees(
    gold: list[Entry], guesses: list[Entry], punctuation: frozenset[str]
) -> Iterator[tuple[Tree, Tree | None]]:
    """Each gold tree with its guess, which has the same words, with or without the punctuation."""
    given = [entry for entry in guesses if not _is_gap(entry)]
    # Text taken from a treebank may or may not have had a line for a malformed tree,
    # and text without punctuation has none for a sentence of nothing else.
    if len(gold) != len(given):
        gold = [entry for entry in gold if entry.tree]
    if len(gold) != len(given):
        nonempty_gold = [entry for entry in gold if entry.tree and _get_words(entry.tree, punctuation)]
        gold = nonempty_gold if len(nonempty_gold) == len(given) else gold
    if len(given) < len(gold):
        given = guesses if len(guesses) == len(gold) else _insert_failures(gold, guesses, punctuation)
    for number, (gold_entry, guess) in enumerate(zip_longest(gold, given), 1):
        if gold_entry is None or guess is None:
            extra = gold_entry or guess
            sizes = f"there are {len(gold)} gold trees and {len(given)} guesses"
            raise InputError(f"sentence {number} has no partner: {sizes}", extra.path, extra.line)
        if guess.tree and not _has_same_words(gold_entry.tree, guess.tree, punctuation):
            raise InputError(_format_mismatch(number, gold_entry, guess.tree, punctuation), guess.path, guess.line)
        if gold_entry.tree:
            yield gold_entry.tree, guess.tree


def _insert_failures(gold: list[Entry], guesses: list[Entry], punctuation: frozenset[str]) -> list[Entry]:
    """The guesses, with only those gaps that correspond to a gold sentence. The others are separators."""
    aligned: list[Entry] = []
    gaps: list[Entry] = []
    for guess in guesses:
        if _is_gap(guess):
            gaps.append(guess)
            continue
        for skipped, gold_entry in enumerate(gold[len(aligned) : len(aligned) + len(gaps) + 1]):
            if _has_same_words(gold_entry.tree, guess.tree, punctuation):
                aligned += gaps[:skipped]
                break
        aligned.append(guess)
        gaps = []
    return aligned + gaps[: max(len(gold) - len(aligned), 0)]


def _has_same_words(gold_tree: Tree | None, guess: Tree | None, punctuation: frozenset[str]) -> bool:
    if gold_tree is None or guess is None:
        return True
    actual = list(map(_normalize_word, guess.leaves()))
    return any(
        actual == list(map(_normalize_word, _get_words(gold_tree, ignored_tags)))
        for ignored_tags in (frozenset(), punctuation)
    )


def _get_words(tree: Tree, ignored_tags: frozenset[str]) -> list[str]:
    return [word for word, tag in tree.tagged() if tag not in ignored_tags]


@lru_cache(1 << 16)
def _normalize_word(word: str) -> str:
    """Only the letters and digits, since parsers change case, and rewrite quotes, brackets, dashes and slashes."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", word).casefold())


def _format_mismatch(number: int, gold_entry: Entry, guess: Tree, punctuation: frozenset[str]) -> str:
    assert gold_entry.tree
    actual = guess.leaves()
    words_only = _get_words(gold_entry.tree, punctuation)
    expected = words_only if len(actual) == len(words_only) else gold_entry.tree.leaves()
    differences = map(str.__ne__, map(_normalize_word, expected), map(_normalize_word, actual), strict=False)
    index = [*differences, True].index(True)
    expected_word, actual_word = (
        repr(words[index]) if index < len(words) else "nothing" for words in (expected, actual)
    )
    opening = " ".join(expected[:8]) + " ..." * (len(expected) > 8)
    return (
        f"sentence {number} does not line up: word {index + 1} is {actual_word}, but the gold tree has {expected_word} "
        f"({prefix_location(opening, gold_entry.path, gold_entry.line)}); "
        "parse the words of the gold trees, and do not tokenise them again"
    )
