"""Validation of the callers' tensors, and conversion between their (start, end) axes and the chart's nodes."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfgspn.errors import InputError
from pcfgspn.parsing.topology import get_chart_topology

Lengths = Tensor | np.ndarray | Sequence[int] | None


def resolve_dtype(tensors: Mapping[str, Any]) -> torch.dtype:
    """The dtype to compute in, which is at least float32. The tensors, by name, must be floats on one device."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            actual = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise InputError(f"`{name}` must be a floating-point tensor of log weights, not {actual}")
    if len({tensor.device for tensor in tensors.values()}) > 1:
        devices = ", ".join(f"`{name}` on {tensor.device}" for name, tensor in tensors.items())
        raise InputError(f"all tensors must be on one device, but these are not: {devices}")
    return reduce(torch.promote_types, [tensor.dtype for tensor in tensors.values()], torch.float32)


def check_axes(name: str, tensor: Tensor, *layouts: tuple[str, ...]) -> None:
    """The tensor must have as many axes as one of the layouts, and none may be empty."""
    if tensor.ndim not in map(len, layouts) or not tensor.numel():
        shapes = " or ".join(map(_format_shape, layouts))
        suffix = "" if tensor.numel() else " with no empty axis"
        raise InputError(f"`{name}` must have the shape {shapes}{suffix}, not {_format_shape(tensor.shape)}")


def check_shape(name: str, tensor: Tensor | np.ndarray, sizes: Mapping[str, int], *layouts: tuple[str, ...]) -> None:
    """The tensor must have one of the layouts, whose axes have these `sizes`."""
    shapes = {layout: tuple(sizes[axis] for axis in layout) for layout in layouts}
    if tuple(tensor.shape) not in shapes.values():
        options = " or ".join(f"{_format_shape(layout)} = {_format_shape(shape)}" for layout, shape in shapes.items())
        raise InputError(f"`{name}` must have the shape {options}, not {_format_shape(tensor.shape)}")


def _format_shape(axes: Sequence[Any]) -> str:
    return f"({axes[0]},)" if len(axes) == 1 else f"({', '.join(map(str, axes))})"


def _validate_lengths(lengths: Lengths, sentence_count: int, word_count: int) -> np.ndarray:
    if lengths is None:
        return np.full(sentence_count, word_count)
    array = np.array(lengths.tolist() if isinstance(lengths, Tensor) else lengths)
    check_shape("lengths", array, {"B": sentence_count}, ("B",))
    if array.dtype.kind not in "iu":
        raise InputError(f"`lengths` must be integers, not {array.dtype}")
    if len(invalid := array[(array < 1) | (array > word_count)]):
        raise InputError(f"`lengths` must be from 1 to n = {word_count}, not {invalid[0]}")
    return array.astype(np.int64)


@lru_cache(64)
def _get_span_indices(sentence_count: int, side: int, length: int, first: int, device: torch.device) -> Tensor:
    """For each sentence's nodes from `first` on: the index in a flattened (B, side, side) tensor."""
    topology = get_chart_topology(length)
    indices = (np.arange(sentence_count)[:, None] * side + topology.starts[first:]) * side + topology.ends[first:]
    with torch.inference_mode(False):  # The result is cached, and autograd may save it later.
        return torch.as_tensor(indices.ravel(), device=device)


class BatchLayout:
    """The spans of a batch that is padded to `word_count` words, as nodes of the chart of its longest sentence."""

    def __init__(self, lengths: Lengths, sentence_count: int, word_count: int, device: torch.device) -> None:
        self.lengths = _validate_lengths(lengths, sentence_count, word_count)
        self.topology = get_chart_topology(int(self.lengths.max()))
        self.device = device
        self.span_shape = (sentence_count, word_count + 1, word_count + 1)
        self.is_padding = self.topology.ends > self.lengths[:, None]  # (B, nodes)

    def to_device(self, array: np.ndarray) -> Tensor:
        with torch.inference_mode(False):  # The result is cached, and autograd may save it later.
            return torch.as_tensor(array, device=self.device)

    @cached_property
    def device_lengths(self) -> Tensor:
        return self.to_device(self.lengths)

    @cached_property
    def _padding_mask(self) -> Tensor | None:
        return self.to_device(self.is_padding[..., None]) if self.is_padding.any() else None

    def _get_indices(self, first: int) -> Tensor:
        return _get_span_indices(*self.span_shape[:2], self.topology.length, first, self.device)

    def fill_padding(self, by_node: Tensor, first: int = 0, value: float = 0.0) -> Tensor:
        """With `value` past the end of each sentence. `by_node` is (B, nodes, L), from the node `first` on."""
        if self._padding_mask is None:
            return by_node
        return by_node.masked_fill(self._padding_mask[:, first : first + by_node.shape[1]], value)

    def gather_nodes(self, spans: Tensor, first: int = 0) -> Tensor:
        """(B, nodes, L) from (B, n + 1, n + 1, L), from the node `first` on. Padding, which may be NaN, becomes 0."""
        by_node = spans.flatten(0, 2).index_select(0, self._get_indices(first))
        return self.fill_padding(by_node.view(len(spans), self.topology.size - first, spans.shape[3]), first)

    def scatter_nodes(self, by_node: Tensor) -> Tensor:
        """(B, n + 1, n + 1, L) from (B, nodes, L), with zeros where there is no span."""
        spans = by_node.new_zeros(*self.span_shape, by_node.shape[2])
        return spans.flatten(0, 2).index_copy_(0, self._get_indices(0), by_node.flatten(0, 1)).view_as(spans)
