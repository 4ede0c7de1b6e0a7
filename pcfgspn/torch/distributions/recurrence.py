"""The inside recurrence in plain tensor code. It serves GPUs, second derivatives, and weights beyond a float's range.

    inside[i, j, a] = spans[i, j, a] * the sum, over k, b and c, of W[a, b, c] inside[i, k, b] inside[k, j, c]

This is `graph/vector/tables/reference.py` with all spans of one width at once. Everything is in logs, and
autograd gives the outside algorithm (Eisner 2016). The distributions differ only in how they parameterise W.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfgspn.parsing.array_weights import (
    ArrayWeights,
    BracketingWeights,
    DenseArrayWeights,
    LowRankWeights,
    RankSpaceWeights,
)
from pcfgspn.torch.distributions.logs import LogMatrix, UnderflowMonitor, compute_shift, find_offset, sum_logs
from pcfgspn.torch.distributions.shapes import BatchLayout


class Potentials(NamedTuple):
    """The log weights of B sentences. A phrase is a span of two or more words, in the order of the chart's nodes.

    Entries past the end of a sentence are finite, and have no effect.
    """

    parameterization: type[Parameterization]
    layout: BatchLayout
    root: Tensor  # (B, N)
    leaves: Tensor  # (B, n, T)
    phrases: Tensor | None  # (B, phrases, N), or (B, phrases, 1) if all labels have the same weight
    rules: Sequence[Tensor] = ()  # Either all have a leading axis of B, or none has.
    log_offsets: Tensor | float = 0.0  # (B,): a constant in the log weight of each sentence's trees

    @property
    def has_sentence_rules(self) -> bool:
        return any(rules.ndim > self.parameterization.rule_ndim for rules in self.rules)

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return (self.root, self.leaves, self.phrases, *self.rules)

    def replace_tensors(self, tensors: Sequence[Tensor | None]) -> Potentials:
        root, leaves, phrases, *rules = tensors
        return self._replace(root=root, leaves=leaves, phrases=phrases, rules=rules)  # type: ignore[arg-type]

    def center_logs(self) -> Potentials:
        """The same distribution, with each tensor's common offset moved to `log_offsets`, where it rounds nothing else.

        Every tree has one root, one leaf for each word, and n - 1 phrases and rules.
        """
        layout, phrases = self.layout, self.phrases
        root_offsets, leaf_offsets = find_offset(self.root, 1), layout.fill_padding(find_offset(self.leaves, 1))
        rule_offsets = [find_offset(rules, self.parameterization.rule_ndim) for rules in self.rules]
        per_phrase = sum(offsets.flatten() for offsets in rule_offsets)
        if phrases is not None and phrases.numel():
            first = self.leaves.shape[1]
            phrase_offsets = find_offset(layout.fill_padding(phrases.detach(), first, inf), 2)
            phrases = layout.fill_padding(phrases - phrase_offsets, first)
            per_phrase = per_phrase + phrase_offsets.flatten()
        log_offsets = root_offsets[:, 0] + leaf_offsets.sum((1, 2)) + per_phrase * (layout.device_lengths - 1)
        rules = [rules - offsets for rules, offsets in zip(self.rules, rule_offsets, strict=True)]
        centered = self.replace_tensors([self.root - root_offsets, self.leaves - leaf_offsets, phrases, *rules])
        return centered._replace(log_offsets=self.log_offsets + log_offsets)


def compute_log_partition(potentials: Potentials) -> Tensor:
    """(B,): the log weight of all trees. Unless a sum underflows, no step of the loop synchronises with the host."""
    with torch.autocast(potentials.leaves.device.type, enabled=False):
        potentials = potentials.center_logs()
        monitor = UnderflowMonitor([tensor for tensor in potentials.tensors[1:] if tensor is not None])
        inside = _compute_inside(potentials, monitor)
        if monitor.has_underflow():
            del inside  # Frees its autograd graph before the next is built.
            inside = _compute_inside(potentials, None)
        return sum_logs(potentials.root + inside, dim=1) + potentials.log_offsets


def _compute_inside(potentials: Potentials, monitor: UnderflowMonitor | None) -> Tensor:
    """(B, N): the inside values of the whole sentences."""
    leaves, phrases = potentials.leaves, potentials.phrases
    word_count = leaves.shape[1]
    by_width = () if phrases is None else phrases.split([*range(word_count - 1, -1, -1)], dim=1)
    rules = potentials.parameterization(potentials.rules, monitor)
    # For each span of the last width: the spans that share its start, and those that share its end.
    by_start, by_end = (side[:, :, None] for side in rules.project_children(leaves, are_words=True))
    prefixes = [leaves[:, 0] if rules.weights_class.min_length == 1 else torch.full_like(potentials.root, -inf)]
    for width in range(2, word_count + 1):
        lefts, rights = by_start[:, :-1], by_end[:, 1:]
        inside = rules.combine_children(lefts, rights)
        if by_width:
            inside = inside + by_width[width - 2]
        prefixes.append(inside[:, 0])
        left, right = rules.project_children(inside, are_words=False)
        by_start = torch.cat([lefts, left[:, :, None]], dim=2)
        by_end = torch.cat([right[:, :, None], rights], dim=2)
    items = torch.arange(len(leaves), device=leaves.device)
    return torch.stack(prefixes)[potentials.layout.device_lengths - 1, items]


class Parameterization:
    """A way to represent W. This base class has one label and W = 1. Tensors are (B, spans, ...)."""

    weights_class: type[ArrayWeights] = BracketingWeights  # The engine's weights for the same `rules`
    rule_ndim = 0  # Of each of `rules`, without a batch axis

    def __init__(self, rules: Sequence[Tensor], monitor: UnderflowMonitor | None) -> None:
        pass

    def project_children(self, inside: Tensor, are_words: bool) -> tuple[Tensor, Tensor]:
        """What these spans contribute to a parent as its left child, and as its right child."""
        return inside, inside

    def combine_children(self, lefts: Tensor, rights: Tensor) -> Tensor:
        """The parents' values, from their children's at each split. The first left and the last right are words."""
        return sum_logs(lefts + rights, dim=2)


class LowRank(Parameterization):
    """W[a, b, c] = the sum over r of heads[a, r] lefts[b, r] rights[c, r]."""

    weights_class = LowRankWeights
    rule_ndim = 2

    def __init__(self, rules: Sequence[Tensor], monitor: UnderflowMonitor | None) -> None:
        heads, *sides = rules
        phrases, words = torch.cat(sides, dim=-1).tensor_split([heads.shape[-2]], dim=-2)
        self._for_phrases, self._for_words = LogMatrix(phrases, monitor), LogMatrix(words, monitor)
        self._heads: LogMatrix | None = None
        if self.weights_class is LowRankWeights:
            self._heads = LogMatrix(heads.mT, monitor)
        else:
            self._for_phrases = LogMatrix(self._for_phrases.multiply(heads.mT), monitor)

    def project_children(self, inside: Tensor, are_words: bool) -> tuple[Tensor, Tensor]:
        left, right = (self._for_words if are_words else self._for_phrases).multiply(inside).chunk(2, dim=-1)
        return left, right

    def combine_children(self, lefts: Tensor, rights: Tensor) -> Tensor:
        by_rank = super().combine_children(lefts, rights)
        return by_rank if self._heads is None else self._heads.multiply(by_rank)


class RankSpace(LowRank):
    """The same with the nonterminals summed out, so that a phrase's label is its rank (Yang, Liu and Tu 2022).

    `root` is (B, R) and includes the top phrase's head, so `heads` must be centred before that product.
    """

    weights_class = RankSpaceWeights


class Dense(Parameterization):
    """W is (N, N + T, N + T). Only words are preterminals, so each split needs just one of its four blocks."""

    weights_class = DenseArrayWeights
    rule_ndim = 3

    def __init__(self, rules: Sequence[Tensor], monitor: UnderflowMonitor | None) -> None:
        (weights,) = rules
        self._monitor = monitor
        self._sizes = [weights.shape[-3], weights.shape[-1] - weights.shape[-3]]
        phrase_phrase, phrase_word, word_phrase, word_word = (
            block.flatten(-2) for half in weights.split(self._sizes, -2) for block in half.split(self._sizes, -1)
        )
        self._for_two_words = LogMatrix(word_word.mT, monitor)
        self._for_three_words = LogMatrix(torch.cat([word_phrase, phrase_word], dim=-1).mT, monitor)
        self._for_more = LogMatrix(torch.cat([word_phrase, phrase_word, phrase_phrase], dim=-1).mT, monitor)

    def project_children(self, inside: Tensor, are_words: bool) -> tuple[Tensor, Tensor]:
        padded = pad(inside, (0, max(self._sizes) - inside.shape[-1]))  # So that words and phrases can be stacked
        return padded, padded

    def combine_children(self, lefts: Tensor, rights: Tensor) -> Tensor:
        nonterminals, preterminals = map(slice, self._sizes)
        first_word, last_word = lefts[:, :, 0, preterminals], rights[:, :, -1, preterminals]
        if lefts.shape[2] == 1:
            return self._for_two_words.multiply(_add_outer(first_word, last_word))
        after_first, before_last = rights[:, :, 0, nonterminals], lefts[:, :, -1, nonterminals]
        pairs = [_add_outer(first_word, after_first), _add_outer(before_last, last_word)]
        if lefts.shape[2] == 2:
            return self._for_three_words.multiply(torch.cat(pairs, dim=-1))
        lefts, rights = lefts[:, :, 1:-1, nonterminals], rights[:, :, 1:-1, nonterminals]
        shift = compute_shift(lefts, -1)  # Wide children weigh far less than narrow ones, but all splits weigh alike.
        pairs.append(LogMatrix(rights + shift, self._monitor).multiply((lefts - shift).mT).flatten(-2))
        return self._for_more.multiply(torch.cat(pairs, dim=-1))


def _add_outer(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., :, None] + right[..., None, :]).flatten(-2)
