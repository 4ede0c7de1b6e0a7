"""The log partition function and its gradient, as operations that autograd can differentiate to any order.

On the CPU, both run on the engine. Higher derivatives, and other devices, use `recurrence`.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfgspn.torch.distributions import recurrence
from pcfgspn.torch.distributions.engine import EnginePasses, to_numpy
from pcfgspn.torch.distributions.recurrence import Potentials

Mask = Sequence[bool]
"""For each of some tensors, whether the derivative by it is required."""


def exclude_from_compile[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """As `torch.compiler.disable`, but without importing TorchDynamo, which takes seconds."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return (torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    # TorchDynamo limits the recompilations of each code object, so each wrapper needs a separate one.
    call.__code__ = call.__code__.replace()  # type: ignore[attr-defined]
    return call


def _is_differentiated(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def _try_engine(potentials: Potentials, mask: Mask) -> EnginePasses | None:
    """The upward pass, or None if the device or the range of the weights excludes the engine."""
    if potentials.leaves.device.type == "cpu":
        with suppress(FloatingPointError):
            return EnginePasses(potentials, mask)
    return None


def compute_log_partition(potentials: Potentials) -> Tensor:
    """(B,): the log weight of all trees."""
    passes = _try_engine(potentials, [_is_differentiated(tensor) for tensor in potentials.tensors])
    if passes is None:
        return recurrence.compute_log_partition(potentials)
    return _LogPartition.apply(passes, potentials, *potentials.tensors)


def compute_expected_counts(potentials: Potentials, mask: Mask) -> tuple[Tensor, ...]:
    """The derivatives of the sum of log partitions by the tensors in `mask`, whatever their `requires_grad` is."""
    ones = potentials.leaves.new_ones(len(potentials.leaves))
    if (passes := _try_engine(potentials, mask)) is not None:
        return _ExpectedCounts.apply(passes, potentials, mask, ones, *potentials.tensors)
    create_graph = any(map(_is_differentiated, potentials.tensors))
    with torch.inference_mode(False), torch.enable_grad():
        ones, *tensors = _create_variables([ones, *potentials.tensors], [False, *mask], create_graph)
        return _count_by_recurrence(potentials.replace_tensors(tensors), mask, ones, create_graph)


def _create_variables(tensors: Sequence[Any], mask: Mask, keep_graph: bool) -> list[Any]:
    """New autograd nodes for `tensors`, so that derivatives by them are partial. Those in `mask` require gradients."""
    variables: list[Tensor | None] = []
    for tensor, requires_grad in zip(tensors, mask, strict=True):
        if tensor is None:
            variables.append(None)
        elif keep_graph and tensor.requires_grad:
            variables.append(tensor.view_as(tensor))
        else:
            copy = tensor.clone() if tensor.is_inference() else tensor
            variables.append(copy.detach().requires_grad_(requires_grad))
    return variables


def _differentiate(outputs: Sequence[Tensor], inputs: list[Any], weights: Sequence[Tensor], create_graph: bool) -> Any:
    """As `autograd.grad`, with zeros for unconnected inputs, such as the rules of a sentence of one word."""
    connected = [(output, weight) for output, weight in zip(outputs, weights, strict=True) if output.requires_grad]
    if not connected:
        return tuple(map(torch.zeros_like, inputs))
    outputs, weights = zip(*connected, strict=True)
    with torch.autocast(inputs[0].device.type, enabled=False):
        return torch.autograd.grad(outputs, inputs, weights, create_graph=create_graph, materialize_grads=True)


def _scatter_by_mask(values: Sequence[Tensor], mask: Mask) -> list[Tensor | None]:
    """The inverse of `itertools.compress`."""
    remaining = iter(values)
    return [next(remaining) if is_selected else None for is_selected in mask]


def _count_by_recurrence(potentials: Potentials, mask: Mask, item_weights: Tensor, create_graph: bool) -> Any:
    log_z = recurrence.compute_log_partition(potentials)
    return _differentiate([log_z], list(compress(potentials.tensors, mask)), [item_weights], create_graph)


def _remove_tensors(potentials: Potentials) -> Potentials:
    """For an autograd context, whose tensors must go through `save_for_backward` to be freed after use."""
    return potentials.replace_tensors([None] * len(potentials.tensors))


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: EnginePasses, potentials: Potentials, *tensors: Any) -> Tensor:
        ctx.passes = passes
        ctx.potentials = _remove_tensors(potentials)
        ctx.save_for_backward(*tensors)
        return torch.from_numpy(passes.log_z + np.asarray(potentials.log_offsets)).to(potentials.leaves.dtype)

    @staticmethod
    @exclude_from_compile
    def backward(ctx: Any, *by_log_z: Tensor) -> tuple[Tensor | None, ...]:
        mask = ctx.needs_input_grad[2:]
        potentials = ctx.potentials.replace_tensors(ctx.saved_tensors)
        passes = ctx.passes or EnginePasses(potentials, mask)
        ctx.passes = None  # The next batch reuses its arenas, so a second call repeats the upward pass.
        counts = _ExpectedCounts.apply(passes, potentials, mask, *by_log_z, *potentials.tensors)
        return None, None, *_scatter_by_mask(counts, mask)


class _ExpectedCounts(torch.autograd.Function):
    """The gradient of `item_weights @ log_partition`. `inputs` are `item_weights` and `potentials.tensors`."""

    @staticmethod
    def forward(ctx: Any, passes: EnginePasses, potentials: Potentials, mask: Mask, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.potentials = _remove_tensors(potentials)
        ctx.mask = mask
        ctx.save_for_backward(*inputs)
        return tuple(map(torch.from_numpy, passes.compute_gradients(to_numpy(inputs[0]))))

    @staticmethod
    @exclude_from_compile
    def backward(ctx: Any, *by_counts: Tensor) -> tuple[Tensor | None, ...]:
        input_mask = ctx.needs_input_grad[3:]
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            item_weights, *tensors = inputs = _create_variables(ctx.saved_tensors, [False, *ctx.mask], keep_graph=True)
            counts = _count_by_recurrence(ctx.potentials.replace_tensors(tensors), ctx.mask, item_weights, True)
            derivatives = _differentiate(counts, list(compress(inputs, input_mask)), by_counts, create_graph)
            return None, None, None, *_scatter_by_mask(derivatives, input_mask)
