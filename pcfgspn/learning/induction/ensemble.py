"""An ensemble of small grammars that estimates the phrases of a strict text.

A large grammar can fit such a text with almost any trees. A small one must reuse its symbols, which favours true
phrases. The members' errors differ, so their mean is more accurate than most of them.
"""

from collections.abc import Sequence

import numpy as np

from pcfgspn.corpus.examples import Examples
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.learning.induction.random_rules import sample_binary_rules
from pcfgspn.learning.methods import StepwiseEM, TrainingState, run_passes
from pcfgspn.learning.settings import INDUCTION_PRIOR, MIN_BATCH_COUNT, TrainingSettings
from pcfgspn.learning.training_corpus import TrainingCorpus
from pcfgspn.parsing.core import CoreParser

CANDIDATE_COUNT = 24
MEMBER_COUNT = 12  # The candidates with the highest likelihood
NONTERMINALS = 10
MAX_SENTENCE_COUNT = 500
MAX_LENGTH = 14  # Tokens, unless most sentences have more
PASSES = 6
MIN_BATCH_SIZE = 16
_BLOCK_SIZE = 128


def compute_ensemble_posteriors(sentences: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """For each sentence of word classes, (n + 1, n + 1): the mean posterior that each multi-word span is a phrase.

    Only the first sentences are used for training, so `sentences` should be shuffled.
    """
    names = [str(number) for number in range(max(map(max, sentences)) + 1)]
    texts = [[names[number] for number in sentence] for sentence in sentences]
    longest = max(MAX_LENGTH, np.median(list(map(len, texts))))
    examples = Examples.from_sentences(
        [text for text in texts if len(text) <= longest][:MAX_SENTENCE_COUNT], merge=False
    )
    candidates = [_train_candidate(examples, names, rng) for _ in range(CANDIDATE_COUNT)]
    candidates.sort(key=lambda candidate: -candidate[0])

    votes = [np.zeros((len(text) + 1, len(text) + 1)) for text in texts]
    for _, parser in candidates[:MEMBER_COUNT]:
        for first in range(0, len(texts), _BLOCK_SIZE):
            block = parser.span_posteriors(texts[first : first + _BLOCK_SIZE])
            for index, posteriors in enumerate(block, first):
                votes[index] += np.nan_to_num(posteriors[..., :NONTERMINALS].sum(2))  # NaN if too long
    return [vote_sum / MEMBER_COUNT for vote_sum in votes]


def _train_candidate(examples: Examples, names: list[str], rng: np.random.Generator) -> tuple[float, CoreParser]:
    """The log likelihood and parser of a grammar trained from random weights, with one preterminal per class."""
    root = np.full(NONTERMINALS, 1 / NONTERMINALS)
    grammar = Grammar.from_arrays(root, sample_binary_rules(NONTERMINALS, len(names), rng), np.eye(len(names)), names)
    parser = CoreParser(grammar, threads=1)
    text = TrainingCorpus(examples, parser, "training")
    batch_size = max(len(examples) // MIN_BATCH_COUNT + 1, MIN_BATCH_SIZE)
    learner = StepwiseEM(grammar, parser, text, TrainingSettings(batch_size=batch_size, prior=INDUCTION_PRIOR))
    parser = learner.get_parser(run_passes(learner, TrainingState(grammar.weights), PASSES, rng).weights)
    return text.compute_log_likelihood(parser.score(text.corpus)), parser
