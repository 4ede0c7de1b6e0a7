"""The probability of each string in new text, whether or not it occurs in the treebank."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.lexicon.characters import CASE_FORM_COUNT, MIN_TYPE_COUNT, CharacterModel, list_case_forms
from pcfgspn.grammar.lexicon.classes import CAPITALS, Classifier
from pcfgspn.grammar.lexicon.derivations import get_stem_group
from pcfgspn.grammar.lexicon.unknown_words import CAPITALS_PROBABILITY, UnknownWordModel, WordList

LIST_WEIGHT = 12.0  # The pseudocount of the frequency list's estimate for a word.
NOVELTY_FACTOR = 2.0  # The rate of unseen words in new text, relative to the Good-Turing estimate.
CLASS_PSEUDOCOUNT = 0.1  # The pseudocount of each class for strings that are in no list.
GROUP_DEPTH = 2  # Classes with the same path down to this depth scale the counts of the word list equally.


class ObservedWords(NamedTuple):
    words: list[str]
    counts: np.ndarray
    in_vocabulary: np.ndarray  # Whether each is a word of the grammar.


def _compute_posterior_counts(counts: np.ndarray | float, expected: np.ndarray) -> np.ndarray:
    """The posterior mean of a Poisson rate, under a gamma prior whose mean is `expected`."""
    return (counts + LIST_WEIGHT) * expected / (expected + LIST_WEIGHT)


def estimate_word_counts(observed: ObservedWords, frequencies: Mapping[str, float]) -> np.ndarray:
    """Each word's expected count in new text of the same size. A word's case forms share its listed frequency."""
    _, caseless = np.unique(np.array([word.lower() for word in observed.words], object), return_inverse=True)
    caseless_counts = np.bincount(caseless, observed.counts)[caseless]
    expected = observed.counts.sum() * np.array([frequencies.get(word.lower(), 0) for word in observed.words])
    return np.where(
        expected > 0,
        _compute_posterior_counts(caseless_counts, expected) * observed.counts / caseless_counts,
        observed.counts,
    )


def build_word_list(observed: ObservedWords, frequencies: Mapping[str, float], guesses: Sequence[str]) -> WordList:
    """The words of the frequency list and of the grammar, with the expected count of an unseen form."""
    expected = {
        word: float(counts)
        for word, counts, in_vocabulary in zip(*observed, strict=True)
        if in_vocabulary and word.islower()
    }
    token_count = float(observed.counts.sum())
    expected |= {word: token_count * frequency for word, frequency in frequencies.items()}
    guess_by_word = dict(zip(frequencies, guesses, strict=True))
    words = sorted(expected)  # They compress best in order.
    list_counts = _compute_posterior_counts(0, np.array([expected[word] for word in words]))
    stored = list_counts.astype(np.float16).astype(float)
    return WordList(words, stored, np.array([guess_by_word.get(word, "") for word in words], object))


def estimate_unknown_word_model(
    seen: ObservedWords, class_ids: np.ndarray, classes: list[str], classifier: Classifier, word_list: WordList
) -> tuple[UnknownWordModel, np.ndarray]:
    """P(string | class), and each class's expected count in new text. `class_ids` are the words' classes.

    By Good-Turing, the unseen words of a class are as likely as its words that were seen once. Words that the
    grammar does not list are unseen too.
    """
    novel_counts = np.where(seen.in_vocabulary, NOVELTY_FACTOR * (seen.counts == 1), seen.counts)
    in_list = np.array(
        [word_list.get_count(word) > 0 and _is_independently_listed(word, word_list) for word in seen.words]
    )
    spelled_counts = CLASS_PSEUDOCOUNT + np.bincount(class_ids, novel_counts * ~in_list, len(classes))

    list_counts = _sum_unseen_counts(set(compress(seen.words, seen.in_vocabulary)), classes, classifier, word_list)
    _, groups = np.unique(["/".join(name[:-1].split("/")[: GROUP_DEPTH + 1]) for name in classes], return_inverse=True)
    observed = np.bincount(groups[class_ids], novel_counts * in_list, groups.max() + 1)
    rates = ((observed + CLASS_PSEUDOCOUNT) / (np.bincount(groups, list_counts) + CLASS_PSEUDOCOUNT))[groups]

    class_counts = spelled_counts + rates * list_counts
    spelling_weights = spelled_counts / class_counts
    spelling_weights[0] /= CASE_FORM_COUNT  # Only `<unk>` contains all case forms.
    characters = CharacterModel.from_words([*seen.words, *word_list.words])
    stem_probs = np.concatenate([np.ones(len(classes), np.float32), _estimate_stem_probs(seen, classifier.usual_tags)])
    prefix_probs = _estimate_prefix_probs(seen.words)
    model = UnknownWordModel(word_list, characters, rates / class_counts, spelling_weights, stem_probs, prefix_probs)
    return model, class_counts


def _estimate_prefix_probs(words: Sequence[str]) -> dict[str, float]:
    """The relative frequencies of the parts before a hyphen, over word types. Rare prefixes are pooled under ""."""
    counts = Counter(prefix for word in words if (prefix := word.rpartition("-")[0]))
    frequent = {prefix: count for prefix, count in counts.items() if count >= MIN_TYPE_COUNT and prefix.isalpha()}
    frequent[""] = 1 + counts.total() - sum(frequent.values())
    return {prefix: count / (1 + counts.total()) for prefix, count in frequent.items()}


def _estimate_stem_probs(observed: ObservedWords, usual_tags: Mapping[str, str]) -> np.ndarray:
    """P(word | stem group) for each vocabulary word, proportional to the square root of its count."""
    _, groups = np.unique([get_stem_group(word, usual_tags) or "" for word in usual_tags], return_inverse=True)
    weights = np.sqrt(observed.counts[observed.in_vocabulary])
    return (weights / np.bincount(groups, weights)[groups]).astype(np.float32)


def _is_independently_listed(word: str, word_list: WordList) -> bool:
    """Whether `word_list` would have the word even if the treebank did not."""
    return bool(word_list.get_guess(word.lower())) or not word.islower()


def _sum_unseen_counts(
    in_vocabulary: set[str], classes: list[str], classifier: Classifier, word_list: WordList
) -> np.ndarray:
    """For each class, the total count of the strings that map to it, at any position in a sentence."""
    ids = {name: i for i, name in enumerate(classes)}
    totals = np.zeros(len(classes))
    for word, count in zip(word_list.words, word_list.counts.tolist(), strict=True):
        for form in list_case_forms(word):
            in_capitals = len(form) > 1 and form == word.upper()
            if form in in_vocabulary or (in_capitals and word in in_vocabulary):
                continue
            first_flags = (False,) if form.islower() or form.isupper() else (False, True)
            for word_class in {classifier.find_class(form, is_first, ids) for is_first in first_flags}:
                totals[ids[word_class.name] if word_class else 0] += count
    return totals


def add_capitals_class(grammar: Grammar) -> Grammar:
    """The grammar with a fraction of each tag's probability reserved for its words in upper case."""
    is_lexical = grammar.children[grammar.offsets[:-1]] < 0
    tags = np.unique(grammar.parents[is_lexical])
    weights = np.where(is_lexical, 1 - CAPITALS_PROBABILITY, 1) * grammar.weights
    return replace(
        grammar,
        words=(*grammar.words, CAPITALS),
        parents=np.concatenate([grammar.parents, tags]),
        offsets=np.concatenate([grammar.offsets, grammar.offsets[-1] + 1 + np.arange(len(tags))]),
        children=np.concatenate([grammar.children, np.full(len(tags), ~len(grammar.words), np.int32)]),
        weights=np.concatenate([weights, np.full(len(tags), CAPITALS_PROBABILITY)]),
    )
