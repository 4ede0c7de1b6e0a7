"""A parse graph times a few extra factors over its words and spans, solved exactly.

This is Demski's equation 2 at the top product. The parse graph's message has an axis for each variable
that it shares with the factors, and each entry of that message is one cubic run of the chart.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import InputError
from pcfgspn.expression import ExpressionGraph, Table, Variable
from pcfgspn.expression.evidence import Evidence, build_zero_evidence_error
from pcfgspn.expression.nodes import Node
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.decode.analysis import Answer
from pcfgspn.parsing.input.reading import CONTINUATION, GAP, split_pattern
from pcfgspn.trees.spans import Span

OTHER = "other"
MAX_JOINT_STATES = 1 << 16

Constituent = tuple[str, int, int]


class Coupled(NamedTuple):
    """`log_prob` sums the trees' probabilities times the factors. The rest is normalised by that sum."""

    log_prob: float
    marginals: dict[str, dict[str, float]]  # Of the factors' variables
    gaps: dict[int, dict[str, float]]  # The words at each open position, most probable first
    spans: list[Span]


class Coupling:
    """The trees of a pattern, in which `<?>` is any word. `word` and `span` make variables for factors."""

    def __init__(self, parser: CoreParser, pattern: str | Sequence[str]) -> None:
        self.parser = parser
        self._grammar = parser.scheduler.weights.grammar
        self.pattern = split_pattern(pattern, self._grammar.tokenize) if isinstance(pattern, str) else list(pattern)
        if not self.pattern or not all(isinstance(token, str) and token != CONTINUATION for token in self.pattern):
            raise InputError(f"`pattern` must be one or more tokens or {GAP}, with no {CONTINUATION}, got {pattern!r}")
        self._classes: dict[Variable, tuple[int, list[set[str]]]] = {}
        self._spans: dict[Variable, Constituent] = {}

    def word(self, position: int, classes: Mapping[str, Iterable[str]]) -> Variable:
        """The class of the word at this position. Words with no class make a last state, "other"."""
        if not 0 <= position < len(self.pattern):
            raise InputError(f"`position` must be from 0 to {len(self.pattern) - 1}, got {position}")
        token, vocabulary = self.pattern[position], self._grammar.word_ids
        members = [{words} if isinstance(words, str) else set(words) for words in classes.values()]
        listed = set().union(*members)
        if len(listed) < sum(map(len, members)):
            duplicate = min(word for word in listed if sum(word in words for words in members) > 1)
            raise InputError(f"the word {duplicate!r} is in two of the `classes`; put such words in a separate class")
        if token == GAP and (unknown := listed - set(vocabulary)):
            raise InputError(f"the grammar does not have the word {min(unknown)!r} of `classes`")
        unlisted = (set(vocabulary) if token == GAP else {*vocabulary, token}) - listed
        if unlisted and OTHER in classes:
            raise InputError(f"`classes` cannot have the name {OTHER!r}, which is reserved for all unlisted words")
        earlier = sum(index == position for index, _ in self._classes.values())
        variable = Variable(f"w{position}" + "'" * earlier, [*classes, OTHER] if unlisted else list(classes))
        self._classes[variable] = position, [*members, unlisted]
        return variable

    def span(self, label: str, start: int, end: int) -> Variable:
        """Whether the tree has this constituent: "no" or "yes"."""
        variable = Variable(f"{label}[{start},{end}]", ("no", "yes"))
        self._spans[variable] = label, start, end
        return variable

    def solve(self, factors: Node, evidence: Evidence | None = None) -> Coupled:
        """`factors` is any expression over these variables and any others. `evidence` may name either."""
        extra = ExpressionGraph(factors, max_memory=self.parser.scheduler.max_memory)
        shared = [variable for variable in extra.variables if variable in self._classes or variable in self._spans]
        if (count := prod(map(len, shared))) > MAX_JOINT_STATES:
            raise InputError(f"`factors` has {count:,} joint word and span states; the limit is {MAX_JOINT_STATES:,}")
        weights = extra.joint(shared, evidence)
        answers = self._query_states(shared, list(map(tuple, np.argwhere(weights).tolist())))
        if not answers:
            raise build_zero_evidence_error()
        logs = np.full(weights.shape, -np.inf)
        for case, answer in answers.items():
            logs[case] = answer.log_prob
        message = np.exp(logs - logs.max())
        combined = ExpressionGraph(factors * Table(shared, message), extra.variables, extra.max_memory)
        log_value, marginals = combined.marginals(evidence)

        posteriors = weights * message / (weights * message).sum()
        gaps: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        spans: dict[tuple[str, int, int | None], float] = defaultdict(float)
        for case, answer in answers.items():
            state_posterior = float(posteriors[case])
            for position, words in answer.gaps:
                for word, probability in words.items():
                    gaps[position][word] += state_posterior * probability
            for label, start, end, posterior in answer.spans or ():
                spans[label, start, end] += state_posterior * posterior
        return Coupled(
            log_value + float(logs.max()),
            marginals,
            {position: dict(sorted(words.items(), key=lambda item: -item[1])) for position, words in gaps.items()},
            [Span(*key, min(spans[key], 1.0)) for key in sorted(spans, key=lambda key: (key[1], -(key[2] or 0)))],
        )

    def _query_states(self, shared: list[Variable], cases: list[tuple[int, ...]]) -> dict[tuple[int, ...], Answer]:
        """The chart's answer for each case that has a tree. Cases that agree on the spans are one batch."""
        batches: dict[tuple[int, ...], dict[tuple[int, ...], list[str | set[str]]]] = defaultdict(dict)
        for case in cases:
            states = dict(zip(shared, case, strict=True))
            if (pattern := self._restrict_pattern(states)) is not None:
                batches[tuple(states.get(variable, -1) for variable in self._spans)][case] = pattern
        answers = {}
        for present, patterns in batches.items():
            without, given = (
                [span for span, state in zip(self._spans.values(), present, strict=True) if state == selected_state]
                for selected_state in (0, 1)
            )
            results = self.parser.query(list(patterns.values()), given=given, without=without, kbest=0, spans=0.0)
            for case, answer in zip(patterns, results, strict=True):
                if answer.status == "ok":
                    answers[case] = answer
                elif answer.status != "no_parse":
                    raise InputError(str(answer.reason))
        return answers

    def _restrict_pattern(self, states: Mapping[Variable, int]) -> list[str | set[str]] | None:
        """The pattern with its gaps restricted to these classes, or None if a class excludes a position's word."""
        pattern: list[str | set[str]] = list(self.pattern)
        for variable in states.keys() & self._classes.keys():
            position, classes = self._classes[variable]
            words, token = classes[states[variable]], pattern[position]
            if isinstance(token, set) or token == GAP:
                pattern[position] = words & token if isinstance(token, set) else words
            elif token not in words:
                return None
        return pattern if all(pattern) else None
