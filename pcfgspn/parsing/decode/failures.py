"""Why a sentence has no tree."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcfgspn.errors import format_names, format_token, logger
from pcfgspn.execution.memory import format_bytes
from pcfgspn.parsing.input.encoding import Encoded
from pcfgspn.parsing.input.reading import CONTINUATION, GAP
from pcfgspn.parsing.model import Model
from pcfgspn.parsing.scheduling import Scheduler
from pcfgspn.parsing.weights import ANY_WORD, NO_WORD


class Failure(NamedTuple):
    status: str  # too_long, unknown_word, empty or no_parse
    reason: str


def describe_memory_failure(subject: str, byte_count: float, max_memory: int) -> Failure:
    required, limit = format_bytes(int(byte_count)), format_bytes(max_memory)
    return Failure("too_long", f"{subject} need about {required}, and `max_memory` is {limit}")


def check_limits(scheduler: Scheduler, length: int, downward: bool = False) -> Failure | None:
    """The failure of a sentence of `length` tokens, if it exceeds `max_length` or `max_memory`."""
    if length > scheduler.max_length:
        reason = f"{length} tokens are more than the limit of {scheduler.max_length}; raise `max_length`"
        return Failure("too_long", reason)
    if (byte_count := scheduler.estimate_bytes(length, downward)) > scheduler.max_memory:
        return describe_memory_failure(f"{length} tokens", byte_count, scheduler.max_memory)
    return None


def find_limit_failures(scheduler: Scheduler, corpus: Encoded, downward: bool) -> dict[int, Failure]:
    """By index, the lines of `corpus` that have a sentence past `max_length` or `max_memory`."""
    lengths = corpus.sentences.lengths
    if not check_limits(scheduler, int(lengths.max(initial=0)), downward):
        return {}
    max_lengths = enumerate(np.maximum.reduceat(lengths, corpus.first_sentences[:-1]).tolist())
    return {line: failure for line, length in max_lengths if (failure := check_limits(scheduler, length, downward))}


def warn_of_limit_failures(failures: Mapping[int, Failure]) -> None:
    if failures:
        numbers = format_names([str(line + 1) for line in sorted(failures)])
        logger.warning(f"Sentences skipped as too_long: {numbers}. In the first, {failures[min(failures)].reason}.")


def explain_failure(
    scheduler: Scheduler, corpus: Encoded, line: int, tokens: Sequence[str], downward: bool = False
) -> Failure:
    """For a `line` of `corpus` that has no tree."""
    first, last = corpus.first_sentences[line : line + 2]
    max_length = int(corpus.sentences.lengths[first:last].max())
    return check_limits(scheduler, max_length, downward) or explain_no_parse(scheduler.model, corpus, line, tokens)


def explain_no_parse(model: Model, corpus: Encoded, line: int, tokens: Sequence[str]) -> Failure:
    """For a `line` of `corpus` that is within the limits and has no tree."""
    words = corpus.get_words(line)
    for position in np.flatnonzero(words == NO_WORD)[:1].tolist():
        token = tokens[position]
        if token == CONTINUATION:
            return Failure("no_parse", f"{CONTINUATION} can only end a pattern; use one {GAP} for each missing word")
        reason = f"the grammar does not have the word '{format_token(token)}' (token {position + 1})"
        if (similar := model.vocabulary.find_similar_word(token)) is not None:
            remedy = "; `lowercase` ignores capitals" if token.lower() == similar else ""
            reason += f", but has '{format_token(similar)}'{remedy}"
        return Failure("unknown_word", reason)

    labels = model.weights.labels
    evidence = corpus.get_evidence(line)
    is_pattern = evidence.open_ended or bool((words == ANY_WORD).any())
    for label, start, end in evidence.required:
        if end > len(words):
            subject = f"a {'pattern' if is_pattern else 'sentence'} of {len(words)} tokens"
            return Failure("no_parse", f"{subject} is too short for {labels.names[label]}:{start}:{end}")
    root = labels.names[labels.root]
    if not len(words) and not evidence.open_ended:
        return Failure("empty", f"the line is blank, and {root} cannot be empty")
    reason = "no tree fits the pattern" if is_pattern else f"no tree of {root} has these tokens"
    constraints = evidence.required or evidence.span_weights
    kinds = {"tags": evidence.tags, "brackets": evidence.brackets, "the constraints": constraints}
    return Failure("no_parse", " and ".join([reason, *(kind for kind, given in kinds.items() if given)]))
