"""A lexicon for open text, from tagged words.

Words and classes form one hierarchy: a word's parent is its class. A class's distributions are
estimated from its rare words, and every distribution backs off to its parent's. That holds for a word's choice of
tag, and for its choice among a tag's subsymbols.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pcfgspn.grammar.lexicon.classes import UNKNOWN_WORD, Classifier, is_sentence_start
from pcfgspn.grammar.lexicon.unknown_words import UnknownWordModel
from pcfgspn.latent.observed import Hierarchy, compute_pruning_factor
from pcfgspn.learning.estimation.features import remove_context_features
from pcfgspn.learning.estimation.privacy import compute_vocabulary_mask
from pcfgspn.learning.estimation.tag_prediction import guess_tags
from pcfgspn.learning.estimation.unseen_words import (
    ObservedWords,
    build_word_list,
    estimate_unknown_word_model,
    estimate_word_counts,
)

MAX_RARE_COUNT = 10  # Words with at most this count are the training data for unknown words.
MIN_CLASS_SIZE = 5  # A class needs this many rare words.
MIN_TAG_PROB = 0.001  # An unseen pair of tag and word is omitted below this probability.
# Pseudocounts from the parent's distribution: for each observed tag of a word, and for a class.
WORD_BACKOFF = 1.4
CLASS_BACKOFF = 10.0
LOWER_CASE_BACKOFF = 0.7  # The pseudocount of a capitalised word from its lower-case form.
RELATED_TAG_WEIGHT = 0.15  # The fraction of a word's pseudocount for tags that co-occur with its observed tags.
CONTEXT_BACKOFF = 8.0  # The pseudocount with which a word's contexts follow those of words with the same initial
CONTEXT_FLOOR = 0.003  # The interpolation weight of the contexts of all words of the tag


class WordStatistics(NamedTuple):
    words: tuple[str, ...]  # The classes, then the vocabulary.
    usual_tags: list[str]  # For each of them; empty for a class.
    unknown_word_model: UnknownWordModel
    entries: np.ndarray  # (E, 2): word, row
    entry_frequencies: np.ndarray
    rows: Hierarchy  # A row is a tag with a class or a word that it was seen with. The words' come last.
    row_tags: np.ndarray
    token_rows: np.ndarray


def compute_word_statistics(
    sentences: Sequence[Sequence[str]], tags: np.ndarray, names: Sequence[str], frequencies: Mapping[str, float]
) -> WordStatistics:
    """`tags` has an index into `names` for each token. `frequencies` is a frequency list, and may be empty."""
    types, token_types, always_first = _index_word_types(sentences)
    used_tags, token_tags = np.unique(tags, return_inverse=True)
    counts = np.zeros((len(types), len(used_tags)), np.float32)
    np.add.at(counts, (token_types, token_tags), 1)
    # A base tag pools the tags that differ only in context features.
    pooled_names = [remove_context_features(names[tag]) for tag in used_tags]
    base_names = list(dict.fromkeys(pooled_names))
    to_base = np.equal.outer(pooled_names, base_names).astype(np.float32)
    base_counts = counts @ to_base
    observed = ObservedWords(types, counts.sum(1), compute_vocabulary_mask(types, base_counts, token_types, sentences))

    usual_tags = {types[i]: base_names[base_counts[i].argmax()] for i in np.flatnonzero(observed.in_vocabulary)}
    guesses = guess_tags(frequencies, _count_caseless_tags(types, base_counts, base_names))
    word_list = build_word_list(observed, frequencies, guesses)
    classifier = Classifier(usual_tags, word_list.get_guess)
    derived_classes = _select_derived_classes(classifier, compress(types, observed.counts <= MAX_RARE_COUNT))
    chains = [
        [word_class.name for word_class in classifier.build_chain(word, is_first, derived_classes)]
        for word, is_first in zip(types, always_first, strict=True)
    ]
    classes, hierarchy = _build_class_hierarchy(chains, observed.counts)
    first_word = len(classes)
    class_ids = hierarchy.parents[first_word:]
    unknown_word_model, class_counts = estimate_unknown_word_model(observed, class_ids, classes, classifier, word_list)

    # From here on, the rows of `counts` are those of the hierarchy.
    counts = np.concatenate([np.zeros((first_word, len(used_tags)), np.float32), counts])
    tag_probs = hierarchy.smooth(counts, np.full(len(counts), CLASS_BACKOFF, np.float32))
    base_probs = _estimate_tag_probs(base_counts, (tag_probs[:first_word] @ to_base)[class_ids], types)
    tag_probs[first_word:] = base_probs @ to_base.T * _estimate_context_probs(counts[first_word:], to_base, types)
    word_counts = np.concatenate([class_counts, estimate_word_counts(observed, frequencies)])
    terminals = np.concatenate([np.arange(first_word), first_word + np.flatnonzero(observed.in_vocabulary)])
    rows, row_ids, row_tags = _build_row_hierarchy(hierarchy, counts)
    min_probs = np.minimum(MIN_TAG_PROB * compute_pruning_factor(len(tags)) ** 2, 1 / word_counts)
    entry_mask = (tag_probs >= min_probs[:, None]) | (counts > 0)
    entry_mask[0] = True  # Every tag can emit `<unk>`.
    word, tag = np.nonzero(entry_mask[terminals])
    return WordStatistics(
        words=(*classes, *compress(types, observed.in_vocabulary)),
        usual_tags=[""] * first_word + list(usual_tags.values()),
        unknown_word_model=unknown_word_model,
        entries=np.stack([word, row_ids[terminals[word], tag]], 1),
        entry_frequencies=word_counts[terminals[word]] * tag_probs[terminals[word], tag],
        rows=rows,
        row_tags=used_tags[row_tags],
        token_rows=row_ids[first_word + token_types, token_tags],
    )


def _index_word_types(sentences: Sequence[Sequence[str]]) -> tuple[list[str], np.ndarray, list[bool]]:
    """The distinct words, each token's, and whether each word only ever starts a sentence."""
    word_counts = Counter(word for sentence in sentences for word in sentence)
    ids: dict[str, int] = {}
    tokens = []
    non_initial_words = set()
    for sentence in sentences:
        for position, word in enumerate(sentence):
            if word_counts[word] <= MAX_RARE_COUNT and len(word) > 1 and word.isupper() and word.lower() in word_counts:
                word = word.lower()
            tokens.append(ids.setdefault(word, len(ids)))
            if word not in non_initial_words and not is_sentence_start(sentence, position):
                non_initial_words.add(word)
    return list(ids), np.array(tokens), [word not in non_initial_words for word in ids]


def _count_caseless_tags(types: list[str], counts: np.ndarray, tag_names: list[str]) -> dict[str, Counter[str]]:
    caseless: dict[str, Counter[str]] = defaultdict(Counter)
    for word, tag in np.argwhere(counts).tolist():
        caseless[types[word].lower()][tag_names[tag]] += int(counts[word, tag])
    return dict(caseless)


def _select_derived_classes(classifier: Classifier, rare_words: Iterable[str]) -> set[str]:
    """The classes of derived words that have enough members when each word takes its preferred analysis."""
    candidates = [[derived.name for derived in classifier.iterate_derived_classes(word)] for word in rare_words]
    sizes = Counter(name for names in candidates for name in names)
    sizes = Counter(next((name for name in names if sizes[name] >= MIN_CLASS_SIZE), "") for names in candidates)
    return {name for name, size in sizes.items() if name and size >= MIN_CLASS_SIZE}


def _build_class_hierarchy(chains: list[list[str]], word_counts: np.ndarray) -> tuple[list[str], Hierarchy]:
    """The classes with enough members, and the hierarchy of those classes and then the words."""
    class_sizes = Counter(name for chain in compress(chains, word_counts <= MAX_RARE_COUNT) for name in chain)
    chains = [[UNKNOWN_WORD, *(name for name in chain[1:] if class_sizes[name] >= MIN_CLASS_SIZE)] for chain in chains]
    depths = {name: depth for chain in chains for depth, name in enumerate(chain)}
    parent_names = {name: chain[depth - 1] for chain in chains for depth, name in enumerate(chain)}
    classes = sorted(depths, key=lambda name: (depths[name], name))
    ids = {name: i for i, name in enumerate(classes)}
    parents = [*(ids[parent_names[name]] for name in classes), *(ids[chain[-1]] for chain in chains)]
    # Each rare word counts once in its class. A common word only makes its tags possible there.
    parent_weights = np.concatenate(
        [np.ones(len(classes)), np.where(word_counts <= MAX_RARE_COUNT, 1, 1e-3) / word_counts]
    )
    levels = [0, *np.cumsum(np.bincount(list(depths.values()))).tolist(), len(parents)]
    return classes, Hierarchy(np.array(parents), parent_weights.astype(np.float32), levels)


def _estimate_tag_probs(counts: np.ndarray, class_probs: np.ndarray, types: list[str]) -> np.ndarray:
    """P(tag | word). It backs off to the word's class, and to tags that co-occur with its observed ones."""
    word_counts = counts.sum(1, keepdims=True)
    relative_frequencies = counts / word_counts
    # Leave one out: a tag that a word has only once was new to it, given its other tags.
    novelties = relative_frequencies.T @ (counts == 1) + 1e-6
    np.fill_diagonal(novelties, 0)
    related_probs = relative_frequencies @ (novelties / (novelties.sum(1, keepdims=True) + 1e-9))
    # A word that has shown many tags is likelier to show another (Witten and Bell 1991).
    backoff = WORD_BACKOFF * np.count_nonzero(counts, axis=1, keepdims=True)
    smoothed = counts + backoff * ((1 - RELATED_TAG_WEIGHT) * class_probs + RELATED_TAG_WEIGHT * related_probs)
    ids = {word: i for i, word in enumerate(types)}
    for i, word in enumerate(types):
        if (lower := ids.get(word.lower(), i)) != i:
            smoothed[i] += LOWER_CASE_BACKOFF * relative_frequencies[lower]
    return smoothed / smoothed.sum(1, keepdims=True)


def _estimate_context_probs(counts: np.ndarray, to_base: np.ndarray, types: list[str]) -> np.ndarray:
    """(words, tags): P(tag | base tag, word). It backs off to words with the same first character, then to all."""

    def smooth(values: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return (values + CONTEXT_BACKOFF * prior) / (values @ to_base @ to_base.T + CONTEXT_BACKOFF)

    initials, initial_ids = np.unique([word[0] for word in types], return_inverse=True)
    initial_counts = np.zeros((len(initials), counts.shape[1]), np.float32)
    np.add.at(initial_counts, initial_ids, np.log2(1 + counts))  # A frequent word must not dominate its group.
    totals = counts.sum(0)
    overall = totals / (totals @ to_base @ to_base.T)
    probs = smooth(counts, smooth(initial_counts, overall)[initial_ids])
    return probs + CONTEXT_FLOOR * (overall - probs)


def _build_row_hierarchy(words: Hierarchy, counts: np.ndarray) -> tuple[Hierarchy, np.ndarray, np.ndarray]:
    """The hierarchy of the seen pairs of tag and word or class; each pair's nearest row; each row's tag."""
    observed = counts > 0
    for level in reversed(words.lower_levels):
        np.logical_or.at(observed, words.parents[level], observed[level].copy())
    word, tag = np.nonzero(observed)
    ids = np.cumsum(observed).reshape(observed.shape) - 1
    for level in words.lower_levels:
        ids[level] = np.where(observed[level], ids[level], ids[words.parents[level]])
    bounds = np.searchsorted(word, words.levels).tolist()
    return Hierarchy(ids[words.parents[word], tag], words.parent_weights[word], bounds), ids, tag
