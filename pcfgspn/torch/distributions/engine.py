"""The engine's passes over tensors on the CPU, on as many threads as PyTorch has."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfgspn.execution import Executor
from pcfgspn.graph.native.arena import Arena
from pcfgspn.parsing.array_weights import ArrayWeights
from pcfgspn.parsing.distributions.arrays import ArrayDistribution
from pcfgspn.torch.distributions.recurrence import Potentials

MIN_SHARD_SIZE = 4  # Sentences that share their rules
MAX_POOLED_ARENA_BYTES = 256 << 20

_arena_pool: deque[Arena] = deque(maxlen=16)


def _acquire_arena() -> Arena:
    with suppress(IndexError):
        return _arena_pool.pop()
    return Arena()


def _release_arena(arena: Arena) -> None:
    if arena.nbytes <= MAX_POOLED_ARENA_BYTES:
        _arena_pool.append(arena)


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def map_threads(function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    return list(Executor(torch.get_num_threads()).map(lambda _, task: function(task), None, tasks))


def _slice_arrays(arrays: Sequence[np.ndarray | None], index: slice | int) -> list[Any]:
    return [None if array is None else array[index] for array in arrays]


def _split_into_shards(lengths: np.ndarray) -> list[slice]:
    """A range of sentences for each thread, with about equal cost."""
    shard_count = min(torch.get_num_threads(), len(lengths) // MIN_SHARD_SIZE)
    if shard_count <= 1:
        return [slice(None)]
    costs = np.cumsum(lengths**2)
    bounds = np.searchsorted(costs, costs[-1] * np.arange(1, shard_count) / shard_count, "right").tolist()
    return [slice(start, end) for start, end in pairwise([0, *bounds, len(lengths)]) if start < end]


class EnginePasses:
    """Runs the upward pass eagerly. Raises FloatingPointError if a weight or a sum is outside the range of float64.

    `requires_grad` selects those of `potentials.tensors` that `compute_gradients` differentiates by.
    """

    def __init__(self, potentials: Potentials, requires_grad: Sequence[bool]) -> None:
        self._weights_class = potentials.parameterization.weights_class
        self._lengths = potentials.layout.lengths
        self._requires_grad = requires_grad
        self._inputs = [None if tensor is None else to_numpy(tensor) for tensor in potentials.tensors[:3]]
        self._rules = [to_numpy(tensor) for tensor in potentials.rules]
        self._input_counts = [
            np.zeros(array.shape, array.dtype) if is_required and array is not None else None
            for array, is_required in zip(self._inputs, requires_grad, strict=False)
        ]
        self._rule_counts = [np.empty(array.shape, array.dtype) for array in self._rules if any(requires_grad[3:])]
        self.log_z = np.empty(len(self._lengths))

        self._shards: list[tuple[slice, ArrayDistribution, Arena]] = []
        if potentials.has_sentence_rules:
            map_threads(lambda item: self._run_both_passes(slice(item, item + 1)), range(len(self._lengths)))
        elif not self._rules:
            self._run_both_passes(slice(None))
        else:
            shards = [(items, _acquire_arena()) for items in _split_into_shards(self._lengths)]
            weights = self._weights_class(self._rules, shards[0][1])
            self._shards = map_threads(lambda shard: (shard[0], self._run_upward(weights, *shard), shard[1]), shards)
            if not any(requires_grad):
                self._release_shards()

    def _run_upward(self, weights: ArrayWeights, items: slice, arena: Arena) -> ArrayDistribution:
        root, leaves, phrases = _slice_arrays(self._inputs, items)
        distribution = ArrayDistribution(weights, self._lengths[items], root, leaves, phrases, arena)
        self.log_z[items] = distribution.compute_log_partition()
        return distribution

    def _run_both_passes(self, items: slice) -> None:
        """Without shared rules, counts can be weighted later, so they are computed while the tables are in cache."""
        arena = _acquire_arena()
        weights = self._weights_class(_slice_arrays(self._rules, items.start), arena)
        distribution = self._run_upward(weights, items, arena)
        if any(self._requires_grad):
            out = _slice_arrays(self._input_counts, items) + _slice_arrays(self._rule_counts, items.start)
            distribution.write_counts(np.ones_like(self.log_z[items]), out)
        _release_arena(arena)

    def _release_shards(self) -> None:
        while self._shards:
            _release_arena(self._shards.pop()[2])

    def _count_shards(self, item_weights: np.ndarray) -> None:
        def count_shard(index: int) -> list[np.ndarray]:
            items, distribution, _ = self._shards[index]
            rule_counts = [np.empty_like(array) for array in self._rule_counts] if index else self._rule_counts
            distribution.write_counts(item_weights[items], _slice_arrays(self._input_counts, items) + rule_counts)
            return rule_counts

        for rule_counts in map_threads(count_shard, range(len(self._shards)))[1:]:
            for total, counts in zip(self._rule_counts, rule_counts, strict=True):
                total += counts
        self._release_shards()

    def compute_gradients(self, item_weights: np.ndarray) -> list[np.ndarray]:
        """The required derivatives of `item_weights @ log_z`, to which a sentence with no tree adds nothing.

        This can be called once.
        """
        factors = item_weights = np.where(self.log_z > -np.inf, item_weights.astype(np.float64), 0)
        if self._shards:
            scale = np.abs(item_weights).max() or 1.0  # Tiny or huge weights would leave the range of float32.
            self._count_shards(item_weights / scale)
            factors = np.array([scale])
        counts = zip(self._input_counts + self._rule_counts, self._requires_grad, strict=False)
        gradients = [array for array, is_required in counts if is_required and array is not None]
        if (factors != 1).any():
            for array in gradients:
                array *= factors.astype(array.dtype).reshape(-1, *[1] * (array.ndim - 1))
        return gradients
