"""Sentences and evidence as callers give them, validated and converted to tokens and `SentenceEvidence`."""

import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import accumulate, chain, islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.errors import InputError, format_names, format_token, logger
from pcfgspn.grammar.evidence import Choice, LabelAtSpan, SentenceEvidence
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.grammar.lexicon.sentences import split_sentences
from pcfgspn.parsing.labels import Labels
from pcfgspn.parsing.weights import NO_WORD

GAP, CONTINUATION = "<?>", "<*>"
BLOCK_SIZE = 4096
MAX_REQUIRED_LABELS = 6  # On one span. Each doubles that span's cost.

Words = str | Set[str] | Mapping[str, float]
Token = Words | tuple[Words, str | Mapping[str, float]]
"""A word or a choice of words, alone or with its tag or weighted tags."""
Sentence = str | Sequence[Token]
Brackets = Sequence[tuple[int, int]]
LabelledSpan = str | tuple[str, int, int]
Constituents = Iterable[LabelledSpan] | Iterable[Iterable[LabelledSpan]]
SpanWeights = Mapping[tuple[str, int, int], float] | np.ndarray


class EvidenceArguments(NamedTuple):
    """The keywords that most methods of a parser take."""

    brackets: Iterable[Brackets] | None = None
    given: Constituents = ()
    without: Constituents = ()
    span_weights: Iterable[SpanWeights | None] | None = None
    first_id: int = 1  # The first sentence's id in error messages

    def __bool__(self) -> bool:
        return self.brackets is not None or self.span_weights is not None or bool(self.given or self.without)


class SeveralSentences(list[Any]):
    """The tokens of a line that holds several sentences. Each but the first starts at one of `breaks`."""

    breaks: Sequence[int] = ()


def mark_sentence_breaks(tokens: list[Any], words: list[str] | None = None) -> list[Any]:
    """Raw text's tokens, marked where a new sentence starts. `words` are their spellings, if they have tags."""
    sentences = split_sentences(tokens if words is None else words)
    if len(sentences) < 2:
        return tokens
    marked = SeveralSentences(tokens)
    marked.breaks = list(accumulate(map(len, sentences[:-1])))
    return marked


def split_pattern(line: str, tokenize: Callable[[Sequence[str]], list[list[str]]]) -> list[str]:
    """A pattern's tokens. GAP and CONTINUATION are never split."""
    tokens: list[str] = []
    for part in re.split(r"(<[?*]>)", line):
        tokens += [part] if part in (GAP, CONTINUATION) else tokenize([part])[0]
    return tokens


def iterate_token_blocks(
    grammar: Grammar, sentences: Iterable[Sentence], patterns: bool = False
) -> Iterator[list[Any]]:
    """The sentences as lists of tokens, in blocks. One that is a string is split as on the command line."""
    if isinstance(sentences, str):
        raise InputError(f"expected a list of sentences, not one string, {sentences[:40]!r}; put it in a list")
    if not isinstance(sentences, Iterable):
        raise InputError(f"expected sentences as strings or lists of tokens, not {type(sentences).__name__}")

    def tokenize_sentence(sentence: Any) -> Any:
        if isinstance(sentence, str):
            tokens = split_pattern(sentence, grammar.tokenize) if patterns else grammar.tokenize([sentence])[0]
            return mark_sentence_breaks(tokens) if grammar.lexicon.splits_sentences else tokens
        if not isinstance(sentence, Iterable):
            raise InputError(f"a sentence is a string or a list of tokens, not {sentence!r}")
        return sentence if isinstance(sentence, list | tuple) else list(sentence)

    remaining = iter(sentences)
    while block := list(islice(remaining, BLOCK_SIZE)):
        types = set(map(type, block))
        if types == {str} and len(block) > 1 and all(len(str(sentence).split()) == 1 for sentence in block):
            logger.warning(
                f"Each of these {len(block):,} sentences is a single word. "
                "If they are the tokens of one sentence, put their list in another list."
            )
        yield block if types <= {list, tuple} else list(map(tokenize_sentence, block))


def check_whitespace(token: str, sentence_id: int, position: int) -> None:
    """For a token that is out of vocabulary, and that the lexicon would otherwise encode as an unknown word."""
    if not token or token != token.strip():
        problem = "starts or ends with whitespace" if token.strip() else "is empty or whitespace"
        raise InputError(f"sentence {sentence_id}: token {position + 1}, {token!r}, {problem}; remove the whitespace")


def has_only_strings(sentences: Sequence[Sequence[Any]]) -> bool:
    """Whether all tokens are strings."""
    try:
        "".join(chain.from_iterable(sentences))
    except TypeError:
        return False
    return True


class TokenReader:
    """Separates tags and choices of words from tokens. In `patterns`, a final CONTINUATION sets `open_ended`."""

    def __init__(self, grammar: Grammar, labels: Labels, patterns: bool) -> None:
        self._lexicon = grammar.lexicon
        self._labels = labels
        self._patterns = patterns
        self._unknown_tags: dict[str, None] = {}

    def read(self, tokens: Sequence[Any], sentence_id: int) -> tuple[list[str], SentenceEvidence]:
        """The words, with a GAP for each choice, and the evidence."""
        open_ended = self._patterns and list(tokens[-1:]) == [CONTINUATION]
        words: list[Any] = list(tokens[: len(tokens) - open_ended])
        tags = {}
        for position, token in enumerate(words):
            if isinstance(token, tuple | list) and len(token) == 2:
                words[position] = token[0]
                tags[position] = self._parse_tags(token[1])
        options = {position: word for position, word in enumerate(words) if not isinstance(word, str)}
        for position in options:
            words[position] = GAP
        choices = {
            position: self._parse_choice(given, words, sentence_id, position) for position, given in options.items()
        }
        if isinstance(tokens, SeveralSentences):
            words = SeveralSentences(words)
            words.breaks = [index for index in tokens.breaks if index < len(words)]
        return words, SentenceEvidence(choices=choices, tags=tags, open_ended=open_ended)

    def _parse_tags(self, given: Any) -> dict[int, float]:
        ids = self._labels.ids
        if isinstance(given, str) and given in ids:
            return {ids[given]: 0.0}
        logs = _parse_log_weights(given, "tags")
        self._unknown_tags.update(dict.fromkeys(tag for tag in logs if tag not in ids))
        return {ids[tag]: log_weight for tag, log_weight in logs.items() if tag in ids}

    def _parse_choice(self, given: Any, sentence: list[str], sentence_id: int, position: int) -> Choice:
        names, words, log_weights = [], [], []
        for name, log_weight in _parse_log_weights(given, "words").items():
            word, log_spelling = self._lexicon.word_ids.get(name), 0.0
            if word is None:
                word, _, log_spelling = self._lexicon.read([*sentence[:position], name], position)
                if word != NO_WORD:
                    check_whitespace(name, sentence_id, position)
            if word != NO_WORD:
                names.append(name)
                words.append(word)
                log_weights.append(log_weight + log_spelling)
        return Choice(names, words, log_weights, [name for name in names if name not in self._lexicon.word_ids])

    def warn_unknown_tags(self) -> None:
        if self._unknown_tags:
            names = format_names([format_token(tag) for tag in self._unknown_tags])
            logger.warning(f"The grammar lacks these tags, so no tree has them: {names}.")


def _parse_log_weights(given: Any, description: str) -> dict[str, float]:
    """From one name, a set of names, or names with their weights. Zero weights are omitted."""
    if isinstance(given, str | Set):
        given = dict.fromkeys([given] if isinstance(given, str) else sorted(given, key=str), 1)
    if not isinstance(given, Mapping):
        types = f"strings, pairs of a word and its tag, or {description} with their weights"
        raise InputError(f"tokens must be {types}, and {given!r} is not one")
    for name, weight in given.items():
        if not (isinstance(name, str) and isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise InputError(f"a choice takes {description} with finite weights from 0 up, not {name!r}: {weight!r}")
    return {name: math.log(weight) for name, weight in given.items() if weight}


def add_span_evidence(
    sentences: Sequence[SentenceEvidence], evidence: EvidenceArguments, labels: Labels, lengths: Sequence[int]
) -> list[SentenceEvidence]:
    """Each of `sentences`, with its part of the `evidence` on spans."""
    count = len(sentences)
    brackets = _validate_per_sentence(evidence.brackets, count, "lists of brackets")
    span_weights = _validate_per_sentence(evidence.span_weights, count, "sets of span weights")
    given = _parse_constituents(evidence.given, count, labels)
    without = _parse_constituents(evidence.without, count, labels)

    combined = []
    for index, (sentence, length) in enumerate(zip(sentences, lengths, strict=True)):
        try:
            weights, array = _parse_span_weights(span_weights[index], labels, length)
            weights.update(dict.fromkeys(without[index], -math.inf))
            spans = _parse_brackets(brackets[index], length)
            sentence = replace(sentence, brackets=spans, required=given[index], span_weights=weights, span_array=array)
            _check_limits(sentence, labels, length)
        except InputError as error:
            raise InputError(f"sentence {evidence.first_id + index} {error}") from None
        combined.append(sentence)
    return combined


def _validate_per_sentence(given: Iterable[Any] | None, count: int, description: str) -> list[Any]:
    if given is None:
        return [None] * count
    if isinstance(given, Mapping | str) or not isinstance(given, Iterable):
        raise InputError(f"expected a list of {description}, one for each sentence, not {type(given).__name__}")
    entries = list(given)
    if len(entries) != count:
        raise InputError(f"there are {count} sentences, but {len(entries)} {description}")
    return entries


def _parse_brackets(given: Any, length: int) -> list[tuple[int, int]]:
    try:
        brackets = [(int(str(start)), int(str(end))) for start, end in (() if given is None else given)]
    except TypeError, ValueError:
        raise InputError(f"needs a list of brackets such as [(0, 2)], not {given!r}") from None
    for start, end in brackets:
        if not 0 <= start <= end <= length:
            raise InputError(f"has no span from {start} to {end}")
    return [(start, end) for start, end in brackets if end - start > 1]  # Nothing can cross the others.


def _parse_span_weights(given: Any, labels: Labels, length: int) -> tuple[dict[LabelAtSpan, float], np.ndarray | None]:
    if given is None:
        return {}, None
    try:
        values = np.asarray(list(given.values()) if isinstance(given, Mapping) else given, float)
    except TypeError, ValueError:
        raise InputError(f"has `span_weights` that are not numbers: {reprlib.repr(given)}") from None
    if not (values < np.inf).all():
        raise InputError(f"has the span weight {values.max()}; these are logs, so NaN and +inf are invalid")
    if not isinstance(given, Mapping):
        shape = (length + 1, length + 1, len(labels.names))
        if values.shape != shape:
            raise InputError(f"needs span weights of the shape {shape}, by start, end and label, not {values.shape}")
        return {}, values
    try:
        spans = [_parse_constituent(key, labels) for key in given]
    except InputError as error:
        raise InputError(f"has a bad span weight: {error}") from None
    for span in spans:
        if span.end > length:
            raise InputError(f"has no span from {span.start} to {span.end}")
    return dict(zip(spans, values.tolist(), strict=True)), None


def _parse_constituents(given: Any, count: int, labels: Labels) -> list[list[LabelAtSpan]]:
    """One list of constituents applies to every sentence. A list of such lists has one for each."""
    if isinstance(given, str):
        raise InputError(f"expected a list of constituents, not one string, {given!r}; put it in a list")
    entries = list(given)

    def is_list_of_constituents(entry: Any) -> bool:
        return isinstance(entry, list | tuple) and all(
            isinstance(part, list | tuple) or (isinstance(part, str) and part.count(":") > 1) for part in entry
        )

    def parse_all(spans: Iterable[Any]) -> list[LabelAtSpan]:
        return list(dict.fromkeys(_parse_constituent(span, labels) for span in spans))

    if entries and all(map(is_list_of_constituents, entries)):
        return list(map(parse_all, _validate_per_sentence(entries, count, "lists of constituents")))
    return [parse_all(entries)] * count


def _parse_constituent(given: Any, labels: Labels) -> LabelAtSpan:
    """From a triple, or from text of the form LABEL:START:END, whose label may itself hold colons."""
    parts = given.rsplit(":", 2) if isinstance(given, str) else given
    try:
        label, start, end = parts
        start, end = int(str(start)), int(str(end))
    except TypeError, ValueError:
        raise InputError(f"{given!r} is not a label with a start and an end, such as NP:0:2") from None
    if not 0 <= start < end:
        raise InputError(f"{label}:{start}:{end} covers no word; spans count from 0 and exclude their end")
    return LabelAtSpan(labels.get_id(label), start, end)


def _check_limits(evidence: SentenceEvidence, labels: Labels, length: int) -> None:
    if max(Counter(span[1:] for span in evidence.required).values(), default=0) > MAX_REQUIRED_LABELS:
        raise InputError(f"requires too much: at most {MAX_REQUIRED_LABELS} labels can be required of one span")
    if not evidence.open_ended:
        return
    for label, start, end in (*evidence.required, *evidence.span_weights):
        if end > length:
            constituent = f"{labels.names[label]}:{start}:{end}"
            raise InputError(f"is too short: {constituent} reaches into the {CONTINUATION}; add a {GAP} for each word")
