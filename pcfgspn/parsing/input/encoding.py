"""Sentences as arrays of word ids."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from pcfgspn.arrays import concatenate_ranges
from pcfgspn.errors import InputError
from pcfgspn.grammar.evidence import NO_EVIDENCE, LabelAtSpan, SentenceEvidence
from pcfgspn.grammar.grammar import Grammar
from pcfgspn.parsing.input.evidence_builder import Batch
from pcfgspn.parsing.input.reading import (
    CONTINUATION,
    GAP,
    EvidenceArguments,
    Sentence,
    SeveralSentences,
    TokenReader,
    add_span_evidence,
    check_whitespace,
    has_only_strings,
    iterate_token_blocks,
)
from pcfgspn.parsing.weights import ANY_WORD, NO_WORD, Weights


class Tokens(NamedTuple):
    """Columns with an entry for each token."""

    words: np.ndarray  # int32: an id, NO_WORD or ANY_WORD
    unseen: np.ndarray  # bool: the token is not among the grammar's words
    log_spellings: np.ndarray  # The log probability of the token, given the word or class that it is read as
    starts_sentence: np.ndarray  # bool: a new sentence starts here, inside a line


_NO_TOKENS = Tokens(np.empty(0, np.int32), np.empty(0, bool), np.empty(0), np.empty(0, bool))


@dataclass(frozen=True)
class Encoded:
    """Line s has the `tokens` from `offsets[s]` to `offsets[s + 1]`. A line mostly holds one sentence."""

    vocabulary: tuple[tuple[str, ...], tuple[str, ...]]  # The words and the labels that the ids refer to
    tokens: Tokens
    offsets: np.ndarray
    weights: np.ndarray | None = None
    evidence: Sequence[SentenceEvidence] | None = None
    line_words: Sequence[Sequence[str]] = ()  # `CoreParser.encode` stores the tokens for a scorer.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<Encoded: {len(self):,} sentences, {self.offsets[-1]:,} tokens>"

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def find_lines(self, tokens: np.ndarray) -> np.ndarray:
        """The line of each of these tokens."""
        return np.searchsorted(self.offsets, tokens, "right") - 1

    @cached_property
    def unreadable(self) -> np.ndarray:
        """For each line, whether it has a token that the grammar cannot read."""
        return np.bincount(self.find_lines(np.flatnonzero(self.tokens.words == NO_WORD)), minlength=len(self)) > 0

    @cached_property
    def open_ended(self) -> np.ndarray:
        flags = [evidence.open_ended for evidence in self.evidence or ()]
        return np.array(flags) if flags else np.zeros(len(self), bool)

    @cached_property
    def has_tags(self) -> bool:
        return any(evidence.tags for evidence in self.evidence or ())

    def get_words(self, index: int) -> np.ndarray:
        return self.tokens.words[self.offsets[index] : self.offsets[index + 1]]

    def get_evidence(self, index: int) -> SentenceEvidence:
        return NO_EVIDENCE if self.evidence is None else self.evidence[index]

    def iterate_unseen_tokens(self, lines: Sequence[Sequence[str]]) -> Iterator[tuple[int, str]]:
        """Each token that is not among the grammar's words, after the index of its line."""
        unseen = np.flatnonzero(self.tokens.unseen)
        indices = self.find_lines(unseen)
        for index, position in zip(indices.tolist(), (unseen - self.offsets[indices]).tolist(), strict=True):
            yield index, lines[index][position]
        for index, evidence in enumerate(self.evidence or ()):
            yield from ((index, name) for choice in evidence.choices.values() for name in choice.unseen)

    def take(self, indices: Sequence[int] | np.ndarray) -> Encoded:
        """These lines, in this order."""
        indices = np.asarray(indices, np.int64)
        lengths = self.lengths[indices]
        token_indices = concatenate_ranges(self.offsets[indices], lengths)
        return Encoded(
            vocabulary=self.vocabulary,
            tokens=Tokens(*(column[token_indices] for column in self.tokens)),
            offsets=np.append(0, np.cumsum(lengths)),
            weights=None if self.weights is None else self.weights[indices],
            evidence=None if self.evidence is None else [self.evidence[index] for index in indices.tolist()],
        )

    @cached_property
    def first_sentences(self) -> np.ndarray:
        """(lines + 1,): line s holds the `sentences` from `first_sentences[s]` to the next."""
        breaks = np.flatnonzero(self.tokens.starts_sentence)
        return np.arange(len(self) + 1) + np.searchsorted(breaks, self.offsets)

    @cached_property
    def has_multi_sentence_lines(self) -> bool:
        """Whether any line holds several sentences."""
        return bool(self.tokens.starts_sentence.any())

    @property
    def sentences(self) -> Encoded:
        """The same tokens, with a line for each sentence."""
        return self._split if self.has_multi_sentence_lines else self

    @cached_property
    def _split(self) -> Encoded:
        offsets = np.sort(np.append(self.offsets, np.flatnonzero(self.tokens.starts_sentence)))
        tokens = self.tokens._replace(starts_sentence=np.zeros_like(self.tokens.starts_sentence))
        weights = None if self.weights is None else np.repeat(self.weights, np.diff(self.first_sentences))
        if self.evidence is None:
            return Encoded(self.vocabulary, tokens, offsets, weights)
        parts = []
        for evidence, (first, last) in zip(self.evidence, pairwise(self.first_sentences.tolist()), strict=True):
            bounds = (offsets[first : last + 1] - offsets[first]).tolist()
            parts += [evidence.slice_sentence(start, end, is_last=end == bounds[-1]) for start, end in pairwise(bounds)]
        return Encoded(self.vocabulary, tokens, offsets, weights, parts)

    def sum_by_line(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of the `sentences`."""
        return np.add.reduceat(values, self.first_sentences[:-1]) if self.has_multi_sentence_lines else values

    @cached_property
    def _has_spellings(self) -> bool:
        return bool(self.tokens.log_spellings.any())

    def build_batch(self, indices: np.ndarray) -> Batch:
        """These sentences, which have one length."""
        tokens = self.offsets[indices, None] + np.arange(self.lengths[indices[0]])
        return Batch(
            sentence_indices=indices,
            words=self.tokens.words[tokens],
            weights=np.ones(len(indices)) if self.weights is None else self.weights[indices],
            log_spellings=self.tokens.log_spellings[tokens] if self._has_spellings else None,
            evidence=None if self.evidence is None else [self.evidence[index] for index in indices.tolist()],
        )


class Lines(NamedTuple):
    """Encoded lines, with their tokens as plain words."""

    words: Sequence[Sequence[str]]
    corpus: Encoded


def validate_vocabulary(weights: Weights, corpus: Encoded) -> Encoded:
    if corpus.vocabulary != (weights.grammar.words, weights.labels.names):
        raise InputError("`sentences` were encoded for a grammar with other words or labels; encode them again")
    return corpus


def encode(
    weights: Weights,
    sentences: Iterable[Sentence],
    evidence: EvidenceArguments | None = None,
    *,
    patterns: bool = False,
    keep_words: bool = True,
) -> Lines:
    """Without `keep_words`, only a block of the tokens is held at a time. `patterns` may have gaps and open ends."""
    grammar = weights.grammar
    reader = TokenReader(grammar, weights.labels, patterns)
    line_words: list[Sequence[str]] = []
    line_evidence: list[SentenceEvidence] = []
    columns = [_NO_TOKENS]
    lengths: list[int] = []
    has_evidence = False
    for block in iterate_token_blocks(grammar, sentences, patterns):
        first_id = (evidence.first_id if evidence is not None else 1) + len(lengths)
        words = None if patterns else _look_up_plain_words(grammar, block)
        if words is None:
            block, block_evidence = map(
                list, zip(*map(reader.read, block, range(first_id, first_id + len(block)), strict=True), strict=True)
            )
            line_evidence += block_evidence
            has_evidence = True
            words = _look_up_words(grammar, block)
            _mark_gaps(words, block, block_evidence, patterns)
        else:
            line_evidence += repeat(NO_EVIDENCE, len(block))
        columns.append(_read_words(grammar, block, words, patterns, first_id))
        lengths += map(len, block)
        line_words += block if keep_words else ()
    reader.warn_unknown_tags()

    if evidence:
        line_evidence = add_span_evidence(line_evidence, evidence, weights.labels, lengths)
        has_evidence = True
    corpus = Encoded(
        vocabulary=(grammar.words, weights.labels.names),
        tokens=Tokens(*map(np.concatenate, zip(*columns, strict=True))),
        offsets=np.cumsum([0, *lengths]),
        evidence=line_evidence if has_evidence and any(line_evidence) else None,
    )
    return Lines(line_words, _adapt_evidence_to_sentences(corpus, weights.labels.root))


def add_sentence_weights(corpus: Encoded, weights: Iterable[float]) -> Encoded:
    try:
        array = np.fromiter(weights, float)
    except TypeError, ValueError:
        raise InputError(
            f"the weights of sentences must be numbers, one for each, not {reprlib.repr(weights)}"
        ) from None
    if len(array) != len(corpus):
        raise InputError(f"there are {len(corpus)} sentences, but {len(array)} weights")
    if not (is_valid := np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"the weights of sentences must be finite and not negative, not {array[~is_valid][0]}")
    return replace(corpus, weights=array)


def _adapt_evidence_to_sentences(corpus: Encoded, root: int) -> Encoded:
    """Removes the sentence boundaries inside brackets and required constituents, and moves evidence on the `root`."""
    if corpus.evidence is None or not corpus.tokens.starts_sentence.any():
        return corpus
    adapted = []
    for evidence, (first, last) in zip(corpus.evidence, pairwise(corpus.offsets.tolist()), strict=True):
        starts_sentence = corpus.tokens.starts_sentence[first:last]
        for *label, start, end in (*evidence.brackets, *evidence.required):
            if (*label, start, end) != (root, 0, last - first):
                starts_sentence[start + 1 : end] = False
        offsets = [0, *np.flatnonzero(starts_sentence).tolist(), last - first]
        adapted.append(_move_root_evidence(evidence, root, offsets) if len(offsets) > 2 else evidence)
    return replace(corpus, evidence=adapted)


def _move_root_evidence(evidence: SentenceEvidence, root: int, offsets: Sequence[int]) -> SentenceEvidence:
    """A line's tree has one root in place of its sentences' roots. The last of those receives the evidence on it."""
    line_root = LabelAtSpan(root, 0, offsets[-1])
    sentence_roots = [LabelAtSpan(root, start, end) for start, end in pairwise(offsets)]
    moves = {line_root: sentence_roots[-1]}
    weights = {
        moves.get(span, span): value for span, value in evidence.span_weights.items() if span not in sentence_roots
    }
    weights |= {span: -np.inf for span in evidence.required if span in sentence_roots}
    if (array := evidence.span_array) is not None:
        array = array.copy()
        array[offsets[:-1], offsets[1:], root] = 0
        array[offsets[-2], -1, root] = array[0, -1, root]
    required = [moves.get(span, span) for span in evidence.required]
    return replace(evidence, required=required, span_weights=weights, span_array=array)


def _look_up_words(grammar: Grammar, lines: Sequence[Any]) -> np.ndarray:
    ids = map(grammar.lexicon.word_ids.get, chain.from_iterable(lines), repeat(NO_WORD))
    return np.fromiter(ids, np.int32, sum(map(len, lines)))


def _look_up_plain_words(grammar: Grammar, lines: Sequence[Any]) -> np.ndarray | None:
    """None if some token is not a string."""
    try:
        words = _look_up_words(grammar, lines)
    except TypeError:  # A choice of words or tags cannot even be looked up.
        return None
    return words if NO_WORD not in words or has_only_strings(lines) else None


def _mark_gaps(
    words: np.ndarray, lines: Sequence[Any], line_evidence: Sequence[SentenceEvidence], patterns: bool
) -> None:
    offset = 0
    for line, evidence in zip(lines, line_evidence, strict=True):
        gaps = [position for position, word in enumerate(line) if word == GAP] if patterns else evidence.choices
        words[[offset + position for position in gaps]] = ANY_WORD
        offset += len(line)


def _read_words(grammar: Grammar, lines: Sequence[Any], words: np.ndarray, patterns: bool, first_id: int) -> Tokens:
    """`words` has the ids of the tokens that the grammar lists verbatim. The lexicon reads the others."""
    lexicon = grammar.lexicon
    offsets = np.cumsum([0, *map(len, lines)])
    tokens = Tokens(words, np.zeros(len(words), bool), np.zeros(len(words)), np.zeros(len(words), bool))

    sentence_starts = offsets[:-1]
    if SeveralSentences in set(map(type, lines)):
        for line, offset in zip(lines, offsets.tolist(), strict=False):
            tokens.starts_sentence[[offset + index for index in getattr(line, "breaks", ())]] = True
        sentence_starts = np.union1d(sentence_starts, np.flatnonzero(tokens.starts_sentence))

    missing = np.flatnonzero(words == NO_WORD)
    indices = np.searchsorted(offsets, missing, "right") - 1
    token_sentence_starts = sentence_starts[np.searchsorted(sentence_starts, missing, "right") - 1]
    for token, index, start in zip(missing.tolist(), indices.tolist(), token_sentence_starts.tolist(), strict=True):
        prefix = lines[index][start - offsets[index] : token - offsets[index] + 1]
        if patterns and prefix[-1] == CONTINUATION:  # Before a pattern's end it matches nothing, not an unknown word.
            continue
        words[token], tokens.unseen[token], tokens.log_spellings[token] = lexicon.read(prefix, token - start)
        if words[token] != NO_WORD:
            check_whitespace(prefix[-1], first_id + index, token - offsets[index])
    return tokens
