"""A conditional random field over labelled spans."""

from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfgspn.graph.native.exponential import compute_exponentials
from pcfgspn.parsing.listed_weights import ListedWeights
from pcfgspn.torch.distributions.autograd import compute_expected_counts, exclude_from_compile
from pcfgspn.torch.distributions.base import Decoder, TensorDistribution, cached_tensor_property, to_validated_numpy
from pcfgspn.torch.distributions.engine import to_numpy
from pcfgspn.torch.distributions.logs import find_offset, replace_neginf
from pcfgspn.torch.distributions.recurrence import Parameterization, Potentials
from pcfgspn.torch.distributions.shapes import BatchLayout, Lengths, check_axes, check_shape, resolve_dtype


def _sum_labels(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's `logsumexp` over its labels, as two (B, nodes, 1) terms: a constant maximum, and a finite rest."""
    maxima = scores.detach().amax(2, keepdim=True)
    sums = (scores - maxima.nan_to_num(0.0, 0.0, 0.0)).exp().sum(2, keepdim=True)
    return maxima, sums.masked_fill(sums == 0, 1).log()


class _LabelSums(torch.autograd.Function):
    """`_sum_labels` of the nodes of `spans` on the CPU, where autograd's version would take longer than the chart."""

    @staticmethod
    def forward(ctx: Any, spans: Tensor, layout: BatchLayout) -> tuple[Tensor, Tensor]:
        scores = layout.gather_nodes(spans)
        maxima, weights = scores.amax(2, keepdim=True), torch.empty_like(scores)
        compute_exponentials(to_numpy(scores), to_numpy(maxima.nan_to_num(0.0, 0.0, 0.0)), to_numpy(weights))
        sums = weights.sum(2, keepdim=True).clamp_min_(1)  # Only a sum of 0 is below 1.
        ctx.layout = layout
        ctx.save_for_backward(spans, weights, sums)
        ctx.mark_non_differentiable(maxima)
        return maxima, sums.log()

    @staticmethod
    @exclude_from_compile
    def backward(ctx: Any, *by_outputs: Tensor) -> tuple[Tensor, None]:
        (spans, weights, sums), layout, by_logs = ctx.saved_tensors, ctx.layout, by_outputs[1]
        if torch.is_grad_enabled():
            _, logs = _sum_labels(layout.gather_nodes(spans))
            return torch.autograd.grad(logs, spans, by_logs, create_graph=True)[0], None
        by_nodes = to_numpy(weights * layout.fill_padding(by_logs / sums))
        by_spans = np.zeros(spans.shape, by_nodes.dtype)
        by_spans[:, layout.topology.starts, layout.topology.ends] = by_nodes
        return torch.from_numpy(by_spans), None


class TreeCRF(TensorDistribution):
    """Binary trees with one of L labels on each span, single words included (Stern, Andreas and Klein 2017).

    `spans` is (B, n + 1, n + 1, L), by start and end. A tree's log weight is the sum of those of its labelled spans.
    A span's label is independent of the rest of the tree, so the chart has only each span's total over its labels.
    """

    @exclude_from_compile
    def __init__(self, spans: Tensor, lengths: Lengths = None) -> None:
        dtype = resolve_dtype({"spans": spans})
        axes = ("B", "n+1", "n+1", "L")
        check_axes("spans", spans, axes)
        sizes = {"B": len(spans), "n+1": max(*spans.shape[1:3], 2), "L": spans.shape[3]}
        check_shape("spans", spans, sizes, axes)
        super().__init__(BatchLayout(lengths, len(spans), sizes["n+1"] - 1, spans.device), sizes["L"], dtype)
        self._spans = spans.to(dtype)

    @cached_tensor_property
    def _label_sums(self) -> tuple[Tensor, Tensor]:
        if self._spans.is_cpu:
            return _LabelSums.apply(self._spans, self._layout)
        return _sum_labels(self._layout.gather_nodes(self._spans))

    def _compute_label_log_probs(self) -> Tensor:
        maxima, log_sums = self._label_sums
        return self._layout.gather_nodes(self._spans) - replace_neginf(maxima) - log_sums

    def _build_potentials(self) -> Potentials:
        """In float64 where the device has it: they are small, and one huge score must not round the others."""
        layout, (maxima, log_sums) = self._layout, self._label_sums
        maxima = maxima if maxima.is_mps else maxima.double()
        offsets = find_offset(layout.fill_padding(maxima, value=inf), 2)
        totals = layout.fill_padding(maxima - offsets) + log_sums
        leaves, phrases = totals.split([layout.topology.length, layout.topology.size - layout.topology.length], dim=1)
        log_offsets = offsets.view(-1) * layout.to_device(2 * layout.lengths - 1)
        return Potentials(Parameterization, layout, totals.new_zeros(len(totals), 1), leaves, phrases, (), log_offsets)

    def _compute_span_posteriors(self) -> Tensor:
        """(B, nodes, 1)"""
        return torch.cat(compute_expected_counts(self._build_potentials(), (False, True, True)), 1).to(self._dtype)

    def _compute_node_marginals(self) -> Tensor:
        return self._compute_span_posteriors() * self._compute_label_log_probs().exp()

    def _compute_entropy(self) -> Tensor:
        """That of the bracketings, plus the expected entropy of their labels."""
        log_probs = self._compute_label_log_probs()
        label_terms = (log_probs.exp() * replace_neginf(log_probs)).sum(2, keepdim=True)
        return super()._compute_entropy() - (self._compute_span_posteriors() * label_terms).sum((1, 2))

    def _decode_scores(self, decode: Decoder, scores: Tensor) -> np.ndarray:
        """As `_decode_trees`, for (B, nodes, K) `scores`."""
        leaves, phrases = np.split(to_validated_numpy("spans", scores), [self._layout.topology.length], axis=1)
        weights = ListedWeights.from_label_count(scores.shape[2])
        return self._decode_trees(decode, weights, np.arange(len(scores)), leaves, phrases)

    def _find_k_best(self, count: int, decode: Decoder) -> Tensor:
        # The `count` best trees have only each span's `count` best labels.
        scores, labels = self._layout.gather_nodes(self._spans).topk(min(count, self._label_count), dim=2)
        ranks, items, nodes, columns = self._decode_scores(decode, scores)
        return self._build_tree_tensor(count, ranks, items, nodes, to_numpy(labels)[items, nodes, columns])

    def _sample_trees(self, count: int, decode: Decoder, generator: torch.Generator | None) -> Tensor:
        _, leaves, phrases = self._build_potentials().tensors
        ranks, items, nodes, _ = self._decode_scores(decode, torch.cat([leaves, phrases], dim=1))  # type: ignore[list-item]
        index = tuple(self._layout.to_device(np.array([items, nodes])))
        probs = self._compute_label_log_probs()[index].exp()
        labels = torch.multinomial(probs.to(generator.device) if generator else probs, 1, generator=generator)
        return self._build_tree_tensor(count, ranks, items, nodes, to_numpy(labels)[:, 0])
