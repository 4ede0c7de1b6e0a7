"""The vocabulary of an induced grammar, and a sample of the corpus for word statistics."""

import unicodedata
from collections import Counter
from functools import cached_property
from itertools import islice

import numpy as np

from pcfgspn.corpus.examples import Examples
from pcfgspn.corpus.punctuation import is_punctuation
from pcfgspn.errors import InputError
from pcfgspn.grammar.lexicon.classes import UNKNOWN_WORD
from pcfgspn.learning.induction.word_classes import compute_context_vectors

MAX_TOKEN_COUNT = 1_000_000


class CorpusSample:
    """Evenly spaced sentences of the corpus, as ids of `words`, which are in order of frequency with `<unk>` last."""

    def __init__(self, examples: Examples, min_count: int, vocabulary: int) -> None:
        frequencies, token_count = _count_words(examples)
        if not frequencies:
            raise InputError("the training text has no words")
        common = [word for word, n in frequencies.most_common() if n >= min_count and word != UNKNOWN_WORD]
        self.words = [*common[:vocabulary], UNKNOWN_WORD]
        self.frequencies = np.array([frequencies[word] for word in self.words], np.float64)
        self.frequencies[-1] = max(frequencies.total() - self.frequencies[:-1].sum(), 1)

        step = -(-token_count // MAX_TOKEN_COUNT)
        self.sentence_indices = np.arange(0, len(examples), step)
        ids = {word: i for i, word in enumerate(self.words)}
        self.sentences = [
            np.array([ids.get(_normalize_token(token), len(ids) - 1) for token in tokens], np.int32)
            for tokens in islice(examples.iterate_sentences(), 0, None, step)
        ]
        self.punctuation_mask = np.array(list(map(is_punctuation, self.words)))

    @cached_property
    def stream(self) -> np.ndarray:
        """The concatenated sentences, with the boundary id `len(words)` before and after each."""
        boundary = len(self.words)
        return np.concatenate([[boundary], *(np.append(words, boundary) for words in self.sentences)])

    @cached_property
    def vectors(self) -> np.ndarray:
        """(V, D): words with similar contexts have similar vectors."""
        return compute_context_vectors(self.stream, len(self.words))


def _normalize_token(token: str) -> str:
    return unicodedata.normalize("NFC", token)


def _count_words(examples: Examples) -> tuple[Counter[str], int]:
    """The frequency of each word, and the token count of the distinct sentences.

    A sentence is counted by the maximum of its copies and its weight.
    """
    spellings: Counter[str] = Counter()
    token_count = 0
    for tokens, weight, copies in zip(examples.iterate_sentences(), examples.weights, examples.copies, strict=True):
        times = max(round(weight), copies) if weight else 0
        spellings.update(tokens if times == 1 else {token: n * times for token, n in Counter(tokens).items()})
        token_count += len(tokens)
    frequencies: Counter[str] = Counter()
    for token, count in spellings.items():
        frequencies[_normalize_token(token)] += count
    return +frequencies, token_count
