"""Distributions over the binary trees of a batch of B sentences of up to n words. All tensors are log weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from math import inf
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfgspn.errors import InputError
from pcfgspn.parsing.decode.mbr import find_best_bracketings
from pcfgspn.parsing.distributions.base import TreeDistribution
from pcfgspn.parsing.distributions.chart import ChartDistribution
from pcfgspn.parsing.evidence import Evidence
from pcfgspn.parsing.listed_weights import HIDDEN, ListedWeights
from pcfgspn.parsing.topology import get_chart_topology
from pcfgspn.torch.distributions.autograd import compute_expected_counts, compute_log_partition, exclude_from_compile
from pcfgspn.torch.distributions.engine import to_numpy
from pcfgspn.torch.distributions.logs import replace_neginf
from pcfgspn.torch.distributions.recurrence import Potentials
from pcfgspn.torch.distributions.shapes import BatchLayout
from pcfgspn.trees.batch import TreeBatch

Decoder = Callable[[TreeDistribution, np.ndarray], TreeBatch]
"""From the distribution of some sentences of one length, and their indices in the batch, to their trees."""


def cached_tensor_property(compute: Callable[[Any], Any]) -> Any:
    """A property that is computed once for each grad mode, so that a value from under `no_grad` loses no gradient."""

    @wraps(compute)
    def get_value(self: Any) -> Any:
        key = (compute.__name__, torch.is_grad_enabled())
        if key not in self._cache:
            self._cache[key] = compute(self)
        return self._cache[key]

    return property(exclude_from_compile(get_value))


class TensorDistribution(ABC):
    """A tree is a tensor like `marginals`, with a 1 at each of its labelled spans.

    A sentence with no tree has a `log_partition` of minus infinity, and zeros for all else, gradients included.
    """

    def __init__(self, layout: BatchLayout, label_count: int, dtype: torch.dtype) -> None:
        self._layout = layout
        self._label_count = label_count
        self._dtype = dtype
        self._cache: dict[tuple[str, bool], Any] = {}

    @abstractmethod
    def _build_potentials(self) -> Potentials: ...

    @abstractmethod
    def _compute_node_marginals(self) -> Tensor:
        """(B, nodes, labels)"""

    @abstractmethod
    def _find_k_best(self, count: int, decode: Decoder) -> Tensor: ...

    @abstractmethod
    def _sample_trees(self, count: int, decode: Decoder, generator: torch.Generator | None) -> Tensor: ...

    def _compute_entropy(self) -> Tensor:
        """The log partition minus the expected log weight. A common offset would dominate both, so it is removed."""
        potentials = self._build_potentials().center_logs()._replace(log_offsets=0.0)
        log_z = compute_log_partition(potentials)
        rule_shape = (len(log_z), *[-1] * potentials.parameterization.rule_ndim)  # For counts by sentence
        potentials = potentials._replace(rules=[rules.expand(rule_shape) for rules in potentials.rules])
        tensors = [tensor for tensor in potentials.tensors if tensor is not None]
        all_counts = compute_expected_counts(potentials, [tensor is not None for tensor in potentials.tensors])
        terms = (counts * replace_neginf(logs) for counts, logs in zip(all_counts, tensors, strict=True))
        return replace_neginf(log_z) - sum(term.flatten(1).sum(1) for term in terms)

    @cached_tensor_property
    def log_partition(self) -> Tensor:
        """(B,): the log of the total weight of each sentence's trees."""
        return compute_log_partition(self._build_potentials()).to(self._dtype)

    @cached_tensor_property
    def marginals(self) -> Tensor:
        """(B, n + 1, n + 1, labels): the probability that a tree has this label from this start to this end."""
        return self._layout.scatter_nodes(self._compute_node_marginals())

    @cached_tensor_property
    def entropy(self) -> Tensor:
        """(B,): of the labelled trees, in nats."""
        return self._compute_entropy().to(self._dtype)

    def argmax(self) -> Tensor:
        """(B, n + 1, n + 1, labels): the best tree."""
        return self.topk(1)[0]

    @exclude_from_compile
    @torch.no_grad()
    def topk(self, k: int) -> Tensor:
        """(k, B, n + 1, n + 1, labels): the best trees, best first, and then zeros if a sentence has too few."""
        count = _validate_tree_count(k)
        return self._find_k_best(count, lambda distribution, _: distribution.find_k_best(count))

    @exclude_from_compile
    @torch.no_grad()
    def sample(self, k: int = 1, generator: torch.Generator | None = None) -> Tensor:
        """(k, B, n + 1, n + 1, labels): independent, exact samples."""
        shape = (len(self._layout.lengths), _validate_tree_count(k))
        device = generator.device if generator else "cpu"
        seeds = to_numpy(torch.randint(1 << 62, shape, generator=generator, device=device))
        return self._sample_trees(shape[1], lambda trees, items: trees.sample_trees(seeds[items]), generator)

    @exclude_from_compile
    @torch.no_grad()
    def mbr(self) -> Tensor:
        """(B, n + 1, n + 1, labels): the tree with the most correct spans in expectation (Goodman 1996).

        The spans are chosen without regard to labels. Then each gets its most probable label.
        """
        marginals, topology, is_padding = self._compute_node_marginals(), self._layout.topology, self._layout.is_padding
        posteriors = to_validated_numpy("marginals", marginals.sum(2))
        # A shorter sentence's tree extends over the padding in exactly one way: word by word.
        extension = np.where((topology.starts == 0) | (topology.ends - topology.starts == 1), 0, -inf)
        nodes = find_best_bracketings(topology, np.where(is_padding, extension, posteriors))
        items = np.indices(nodes.shape)[0]
        is_used = ~is_padding[items, nodes] & (posteriors[:, :1] > 0)  # Every tree has the first word.
        items, nodes = items[is_used], nodes[is_used]
        return self._build_tree_tensor(1, 0 * items, items, nodes, to_numpy(marginals.argmax(2))[items, nodes])[0]

    def _decode_trees(
        self, decode: Decoder, weights: ListedWeights, items: np.ndarray, leaves: np.ndarray, phrases: np.ndarray | None
    ) -> np.ndarray:
        """(4, spans): the rank of the tree, the item, the node and the label of each span in the trees of `items`."""
        topology, lengths = self._layout.topology, self._layout.lengths
        parts = []
        for length in np.unique(lengths[items]).tolist():
            group, chart = items[lengths[items] == length], get_chart_topology(length)
            columns = topology.get_node(chart.starts[length:], chart.ends[length:]) - topology.length
            group_phrases = None if phrases is None else phrases[np.ix_(group, columns)]
            nonterminal_count = weights.first_tag or leaves.shape[2]  # If tags start at 0, phrases share their labels.
            evidence = Evidence.from_arrays(
                weights.size, leaves[group, :length].astype(float), weights.first_tag, group_phrases, nonterminal_count
            )
            trees = decode(ChartDistribution(weights, evidence), group)
            ranks = np.arange(len(trees.items)) - np.searchsorted(trees.items, trees.items)
            by_tree = np.repeat([ranks, group[trees.items]], trees.sizes, axis=1)
            by_vertex = np.vstack([by_tree, topology.get_node(*trees.compute_spans()), trees.labels])
            parts.append(by_vertex[:, trees.labels != HIDDEN])
        return np.concatenate(parts, axis=1)

    def _build_tree_tensor(self, count: int, *spans: np.ndarray) -> Tensor:
        """(count, B, n + 1, n + 1, labels), from the rows of `_decode_trees`."""
        layout, (ranks, items, nodes, labels) = self._layout, spans
        trees = torch.zeros(count, *layout.span_shape, self._label_count, dtype=self._dtype, device=layout.device)
        index = np.array([ranks, items, layout.topology.starts[nodes], layout.topology.ends[nodes], labels])
        trees[tuple(layout.to_device(index))] = 1
        return trees


def _validate_tree_count(k: Any) -> int:
    if not isinstance(k, Integral) or int(k) < 1:
        raise InputError(f"`k` must be an integer of at least 1, not {k!r}")
    return int(k)


def to_validated_numpy(name: str, logs: Tensor) -> np.ndarray:
    array = to_numpy(logs)
    if not (maximum := array.max(initial=0)) < inf:
        raise InputError(f"trees need log weights that are neither NaN nor plus infinity, but `{name}` has {maximum}")
    return array
