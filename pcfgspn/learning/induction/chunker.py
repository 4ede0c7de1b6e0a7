"""Unsupervised chunking with a right-linear grammar trained by EM (Ponvert, Baldridge and Erk 2011).

A text is a sequence of chunks and single words. The last word of a chunk and the last word of the text have the same
tag, so chunks end on words that end sentences: "dog", but not "the". Training is deterministic.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np

from pcfgspn.grammar.formats.weights import normalize_weights
from pcfgspn.grammar.grammar import Grammar, Rule, Word
from pcfgspn.graph.vector.layers import Bilinear, Input
from pcfgspn.graph.vector.wiring import Wiring
from pcfgspn.parsing.evidence import Evidence
from pcfgspn.parsing.inference import infer
from pcfgspn.parsing.topology import RULES, UNARY, WORDS, Topology
from pcfgspn.parsing.weights import Weights

# Each nonterminal spans a suffix of the text, and is named after the suffix's first element.
CHAIN_RULES = {
    "ROOT": ["Chunk", "Single"],
    "Chunk": ["first Rest"],
    "Rest": ["middle Rest", "last Chunk", "last Single", "last"],
    "Single": ["lone Single", "opener Chunk", "last"],
}
TAGS = ("first", "middle", "last", "lone", "opener")
ITERATIONS = 50
PSEUDOCOUNT = 0.1


def compute_join_probabilities(texts: Sequence[np.ndarray], word_count: int) -> list[np.ndarray]:
    """For each non-empty text of word ids, the probability that each word is in the same chunk as the next."""
    weights = Weights(_build_initial_grammar(texts, word_count))
    batches = list(_iterate_batches(texts))
    for _ in range(ITERATIONS):
        accumulator = weights.create_accumulator()
        for sentence_indices, evidence in batches:
            infer(weights, evidence).accumulate_counts(np.ones(len(sentence_indices)), accumulator)
        counts = weights.compute_rule_counts(accumulator) + PSEUDOCOUNT
        weights = weights.replace_weights(normalize_weights(weights.grammar.parents, counts))

    joining_tags = [weights.grammar.symbols.index(tag) for tag in ("first", "middle")]
    continues_chunk = np.isin(weights.lexicon.labels, joining_tags)
    probabilities: dict[int, np.ndarray] = {}
    for sentence_indices, evidence in batches:
        tags = infer(weights, evidence).compute_leaf_marginals(np.arange(evidence.rows.size))
        joins = np.bincount(tags.tokens, tags.values * continues_chunk[tags.entries])
        probabilities.update(zip(sentence_indices, joins.reshape(evidence.rows.shape), strict=True))
    return [probabilities[index] for index in range(len(texts))]


def _build_initial_grammar(texts: Sequence[np.ndarray], word_count: int) -> Grammar:
    """Unigram emissions for every tag, except that `last` favours words that are over-represented at text ends."""
    counts = np.bincount(np.concatenate(texts), minlength=word_count) + PSEUDOCOUNT
    final_counts = np.bincount([text[-1] for text in texts], minlength=word_count)
    expected = counts * (len(texts) / counts.sum())
    emissions = dict.fromkeys(TAGS, counts) | {"last": counts * (final_counts + 1) / (expected + 1)}

    rules = [Rule(parent, tuple(side.split()), 1.0) for parent, sides in CHAIN_RULES.items() for side in sides]
    for tag, word_weights in emissions.items():
        rules += [Rule(tag, (Word(str(word)),), weight) for word, weight in enumerate(word_weights.tolist())]
    grammar = Grammar.from_rules(rules)
    return grammar.with_weights(normalize_weights(grammar.parents, grammar.weights))


def _iterate_batches(texts: Sequence[np.ndarray]) -> Iterator[tuple[list[int], Evidence]]:
    """The indices and the evidence of the texts of each length."""
    by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    for length, group in groupby(by_length, lambda index: len(texts[index])):
        sentence_indices = list(group)
        words = np.array([texts[index] for index in sentence_indices], np.int32)
        yield sentence_indices, Evidence(_build_suffix_graph(length), words)


@lru_cache(256)
def _build_suffix_graph(length: int) -> Topology:
    """The part of a chart that a right-linear grammar uses: the words, and the spans that end with the last one."""
    words = np.arange(length)
    suffix_starts = words[:-1][::-1]
    # A suffix is a word and the next shorter suffix, which is the node before it.
    pairs = [[(start, node - 1)] for node, start in enumerate(suffix_starts.tolist(), length)]
    wiring = Wiring.from_pairs(length, pairs)
    layers = (Input(0, length, WORDS, UNARY), Bilinear(wiring, RULES, UNARY))
    starts = np.append(words, suffix_starts)
    ends = np.append(words + 1, np.full(length - 1, length))
    return Topology(len(starts), layers[:length], length, wiring, starts, ends)
