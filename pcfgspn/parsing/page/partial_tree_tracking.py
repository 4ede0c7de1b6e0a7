"""The best partial trees after each word of a sentence, and the earlier hypothesis that each one extends."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.grammar.evidence import SentenceEvidence
from pcfgspn.parsing.decode.analysis import Analysis, Decoded
from pcfgspn.parsing.decode.decoder import decode_corpus
from pcfgspn.parsing.input.encoding import Encoded, Lines, Tokens
from pcfgspn.parsing.options import DecodeOptions
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.trees.tree import Tree

TREES_PER_STEP = 3

Node = tuple[str, int, int]  # Its label, start and end


class Hypothesis(NamedTuple):
    number: int  # The most probable tree that extends a hypothesis inherits its number. Others get new ones.
    tree: Tree
    posterior: float


class Step(NamedTuple):
    hypotheses: list[Hypothesis]  # By descending posterior
    lost: Hypothesis | None = None  # The previous step's best hypothesis, if its posterior has more than halved,
    lost_bound: float = 0.0  # and an upper bound on its remaining posterior


def compute_steps(scheduler: Scheduler, lines: Lines, step_counts: Sequence[int], exact: bool) -> Iterator[list[Step]]:
    """For each line, its entry of `step_counts` steps: one after each token, and then one after its end."""
    words, corpus = lines
    line_indices = np.repeat(np.arange(len(words)), step_counts)
    positions = concatenate_ranges(np.ones(len(words), int), np.array(step_counts, int))
    lengths = np.minimum(positions, corpus.lengths[line_indices])
    tokens = Tokens(*(column[concatenate_ranges(corpus.offsets[line_indices], lengths)] for column in corpus.tokens))
    evidence = [SentenceEvidence(open_ended=is_open) for is_open in (positions == lengths).tolist()]
    prefixes = Lines(
        [words[index][:length] for index, length in zip(line_indices.tolist(), lengths.tolist(), strict=True)],
        Encoded(corpus.vocabulary, tokens, np.append(0, np.cumsum(lengths)), evidence=evidence),
    )
    options = DecodeOptions(kbest=TREES_PER_STEP, exact=exact, rescore=False)  # The last step is the grammar's too.
    results = iter(Decoded(scheduler, prefixes, options).build_analyses())

    def compute_min_posterior(result: Analysis, nodes: Sequence[Node]) -> float:
        line = Lines([result.tokens], prefixes.corpus.take([result.id - 1]))
        spans = decode_corpus(scheduler, line, replace(options, kbest=0, spans=0.0)).spans
        label_id = scheduler.weights.labels.get_id
        return min((spans.get_posterior(label_id(label), start, end) for label, start, end in nodes), default=1.0)

    return (list(_track_hypotheses(islice(results, step_count), compute_min_posterior)) for step_count in step_counts)


def _track_hypotheses(
    results: Iterator[Analysis], compute_min_posterior: Callable[[Analysis, Sequence[Node]], float]
) -> Iterator[Step]:
    numbers = count()
    before: list[Hypothesis] = []
    length_before = 0
    for result in results:
        # A tree extends a partial tree if it starts with the same text, up to the closing brackets.
        unmatched = {str(hypothesis.tree).rstrip(") "): hypothesis.number for hypothesis in before}
        hypotheses = []
        for scored in result.trees:
            text = str(scored.tree)
            beginning = next((beginning for beginning in unmatched if text.startswith(beginning)), None)
            number = next(numbers) if beginning is None else unmatched.pop(beginning)
            hypotheses.append(Hypothesis(number, scored.tree, scored.posterior or 0.0))

        step = Step(hypotheses)
        if before and hypotheses and before[0].number in unmatched.values():
            bound = max(1 - sum(hypothesis.posterior for hypothesis in hypotheses), 0)
            if len(result.tokens) > length_before:  # The spans of a whole sentence may be pruned.
                bound = min(bound, compute_min_posterior(result, _list_closed_nodes(before[0].tree, length_before)))
            if bound < before[0].posterior / 2:
                step = Step(hypotheses, before[0], bound)
        yield step
        before = hypotheses
        length_before = len(result.tokens)


def _list_closed_nodes(tree: Tree, length: int) -> list[Node]:
    """The closed nodes of a partial `tree` of `length` tokens."""
    return [(node.label, start, end) for node, start, end in tree.constituents() if start < end < length]
