"""Compiles the `SentenceEvidence` of a batch to the `Evidence` that `infer` takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pcfgspn.grammar.evidence import LabelAtSpan, SentenceEvidence, find_crossing_spans
from pcfgspn.graph.vector.node_evidence import BLOCKED, PLAIN, NodeEvidence
from pcfgspn.parsing.evidence import NO_RULE, Evidence, Leaves
from pcfgspn.parsing.topology import Topology, get_chart_topology, get_prefix_topology
from pcfgspn.parsing.weights import NO_WORD, Weights


class Batch(NamedTuple):
    """B sentences of n tokens, which share a graph. Either all are open-ended, or none is."""

    sentence_indices: np.ndarray  # (B,): their indices in the corpus
    words: np.ndarray  # (B, n) int32: ids, NO_WORD or ANY_WORD
    weights: np.ndarray  # (B,): the sentences' weights in training
    log_spellings: np.ndarray | None = None  # (B, n): the log probability of each token, given its word or class
    evidence: Sequence[SentenceEvidence] | None = None

    @classmethod
    def from_words(cls, words: np.ndarray, evidence: Sequence[SentenceEvidence] | None = None) -> Batch:
        return cls(np.arange(len(words)), np.asarray(words, np.int32), np.ones(len(words)), evidence=evidence)

    @property
    def open_ended(self) -> bool:
        return self.evidence is not None and self.evidence[0].open_ended

    def take(self, items: Sequence[int] | np.ndarray) -> Batch:
        log_spellings = None if self.log_spellings is None else self.log_spellings[items]
        evidence = None if self.evidence is None else [self.evidence[item] for item in items]
        return Batch(self.sentence_indices[items], self.words[items], self.weights[items], log_spellings, evidence)


def build_evidence(weights: Weights, batch: Batch) -> Evidence:
    """The batch's evidence over the symbols of `weights`."""
    length = batch.words.shape[1]
    evidence = Evidence(
        graph=get_prefix_topology(length) if batch.open_ended else get_chart_topology(length),
        rows=weights.get_lexicon_rows(batch.words),
        log_factors=0.0 if batch.log_spellings is None else batch.log_spellings.sum(axis=1),
    )
    if batch.evidence is None or not length:
        return evidence
    if any(sentence.choices or sentence.tags for sentence in batch.evidence):
        item_rows = np.arange(batch.words.size, dtype=np.int32).reshape(batch.words.shape)
        evidence = evidence._replace(rows=item_rows, leaves=_build_leaves(weights, batch.words, batch.evidence))
    if any(sentence.on_spans for sentence in batch.evidence):
        evidence = evidence._replace(node_evidence=_build_node_evidence(weights, evidence.graph, batch.evidence))
    return evidence


@dataclass(frozen=True)
class _Entries:
    """Entries of `Leaves` in any order, each with its token."""

    tokens: np.ndarray
    labels: np.ndarray
    log_weights: np.ndarray
    rules: np.ndarray
    words: np.ndarray


def _build_leaves(weights: Weights, words: np.ndarray, sentences: Sequence[SentenceEvidence]) -> Leaves:
    """A row for each token of the batch."""
    length = words.shape[1]
    choices, tags = {}, {}
    for item, sentence in enumerate(sentences):
        choices.update({item * length + position: choice for position, choice in sentence.choices.items()})
        tags.update({item * length + position: tag_weights for position, tag_weights in sentence.tags.items()})

    plain_words = words.flatten()
    plain_words[list(choices)] = NO_WORD
    parts = [_gather_lexical_entries(weights, np.arange(words.size), plain_words)]
    for token, choice in choices.items():
        entries = _gather_lexical_entries(weights, np.arange(len(choice.words)), np.array(choice.words, np.int32))
        options = entries.tokens
        log_weights = entries.log_weights + np.array(choice.log_weights)[options]
        parts.append(replace(entries, tokens=np.full(len(options), token), log_weights=log_weights, words=options))
    entries = _concatenate_entries(parts)
    if tags:
        entries = _apply_tags(weights, entries, tags, words.size)

    selected = np.flatnonzero(entries.log_weights > -np.inf)
    selected = selected[np.argsort(entries.tokens[selected], kind="stable")]
    starts = np.searchsorted(entries.tokens[selected], np.arange(words.size + 1))
    labels = entries.labels[selected].astype(np.uint32)
    return Leaves(starts, labels, entries.log_weights[selected], entries.rules[selected], entries.words[selected])


def _gather_lexical_entries(weights: Weights, tokens: np.ndarray, words: np.ndarray) -> _Entries:
    lexicon = weights.lexicon
    rules, row_indices = lexicon.find_entries(weights.get_lexicon_rows(words))
    return _Entries(tokens[row_indices], lexicon.labels[rules], lexicon.log_weights[rules], rules, lexicon.words[rules])


def _concatenate_entries(parts: Sequence[_Entries]) -> _Entries:
    return _Entries(*(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True)))


def _apply_tags(weights: Weights, entries: _Entries, tags: Mapping[int, Mapping[int, float]], size: int) -> _Entries:
    """Multiplies the entries by the weights of their tags."""
    tag_logs = np.zeros((size, weights.labels.hidden + 1))
    tag_logs[list(tags)] = -np.inf
    for token, tag_weights in tags.items():
        for tag, log_weight in tag_weights.items():
            tag_logs[token, tag] = log_weight

    if weights.grammar.lexicon.is_estimated:
        # A treebank cannot show every tag of every word. Under a new tag, a word counts as that tag's rarest.
        is_new = np.zeros(tag_logs.shape, bool)
        is_new[list(tags)] = tag_logs[list(tags)] > -np.inf
        is_new[entries.tokens, weights.tags[entries.labels]] = False
        rarest = weights.min_word_log_weights
        tokens, labels = np.nonzero(is_new[:, weights.tags] & (rarest < np.inf))
        no_rules = np.full(len(tokens), NO_RULE)
        new_entries = _Entries(tokens, labels, rarest[labels], no_rules, np.zeros_like(tokens))
        entries = _concatenate_entries([entries, new_entries])

    return replace(entries, log_weights=entries.log_weights + tag_logs[entries.tokens, weights.tags[entries.labels]])


def gather_span_log_weights(
    topology: Topology, sentence: SentenceEvidence, label_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The spans that have weights or required labels, as nodes, and their (nodes, labels) log weights."""
    weighted = [span for span in (*sentence.span_weights, *sentence.required) if span.end <= topology.length]
    if sentence.span_array is None:
        nodes = np.unique([topology.get_node(span.start, span.end) for span in weighted]).astype(int)
        log_weights = np.zeros((len(nodes), label_count))
    else:
        nodes = np.arange(topology.span_count)
        log_weights = sentence.span_array[topology.starts, topology.ends].astype(float)
    for span, log_weight in sentence.span_weights.items():
        if span.end <= topology.length:
            log_weights[np.searchsorted(nodes, topology.get_node(span.start, span.end)), span.label] += log_weight
    return nodes, log_weights


def _find_blocked_nodes(topology: Topology, required: Sequence[LabelAtSpan]) -> np.ndarray:
    """(nodes,): those that no tree with the required constituents has, even as a helper's."""
    if not required or any(span.end > topology.length for span in required):
        return np.full(topology.size, bool(required))
    return find_crossing_spans(
        *topology.get_spans(np.arange(topology.size)), [(span.start, span.end) for span in required]
    )


def _build_node_evidence(weights: Weights, topology: Topology, sentences: Sequence[SentenceEvidence]) -> NodeEvidence:
    label_count = weights.labels.hidden
    # A span that crosses a bracket may still hold helpers, since they are no constituents.
    helpers_only = 0 if (weights.groups == label_count).any() else BLOCKED
    row_log_weights = [np.full((1, label_count), -np.inf)]
    required: dict[int, set[int]] = {}
    rows = np.full((len(sentences), topology.size), PLAIN, np.int32)
    row_count = 1
    for item_rows, sentence in zip(rows, sentences, strict=True):
        nodes, log_weights = gather_span_log_weights(topology, sentence, label_count)
        item_rows[nodes] = row_count + np.arange(len(nodes))
        row_log_weights.append(log_weights)
        row_count += len(nodes)

        required_nodes = [
            (topology.get_node(span.start, span.end), span.label)
            for span in sentence.required
            if span.end <= topology.length
        ]
        for node, label in required_nodes:
            required.setdefault(int(item_rows[node]), set()).add(label)
        if sentence.brackets:
            crosses = find_crossing_spans(*topology.get_spans(np.arange(topology.size)), sentence.brackets)
            item_rows[crosses] = helpers_only
            item_rows[[node for node, _ in required_nodes if crosses[node]]] = BLOCKED
        item_rows[_find_blocked_nodes(topology, sentence.required)] = BLOCKED

    required_labels = np.full((row_count, max(map(len, required.values()), default=0)), -1, np.int32)
    for row, labels in required.items():
        required_labels[row, : len(labels)] = sorted(labels)
    log_weights = np.pad(np.concatenate(row_log_weights), [(0, 0), (0, 1)])
    return NodeEvidence(rows, log_weights, required_labels, weights.groups)
