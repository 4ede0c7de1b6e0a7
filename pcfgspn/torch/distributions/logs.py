"""Sums and matrix products in logs. Minus infinity is an exact zero, and gives no NaN in derivatives of any order."""

from collections.abc import Sequence
from functools import cached_property
from math import inf

import torch
from torch import Tensor


def compute_shift(logs: Tensor, dim: int) -> Tensor:
    """A constant to subtract before `exp`: the largest entry, or 0 if that is not finite."""
    return logs.detach().amax(dim, keepdim=True).nan_to_num(0.0, 0.0, 0.0)


def find_offset(logs: Tensor, axis_count: int) -> Tensor:
    """Over the last `axis_count` axes, which remain with size 1: the finite entry nearest to zero, or 0.

    Subtracting it removes an offset that all entries share, and at most doubles the magnitude of any entry.
    """
    entries = logs.detach().flatten(-axis_count)
    offset = entries.gather(-1, entries.abs().min(-1, keepdim=True).indices).nan_to_num(0.0, 0.0, 0.0)
    return offset.view(*entries.shape[:-1], *[1] * axis_count)


def sum_logs(logs: Tensor, dim: int) -> Tensor:
    """As `logsumexp`, whose derivative is NaN if all terms are minus infinity."""
    shift = compute_shift(logs, dim)
    sums = (logs - shift).exp_().sum(dim)
    is_zero = sums == 0
    return (sums.masked_fill(is_zero, 1).log() + shift.squeeze(dim)).masked_fill(is_zero, -inf)


def replace_neginf(logs: Tensor) -> Tensor:
    """With 0 for minus infinity, for terms whose probability is zero."""
    return logs.masked_fill(logs == -inf, 0)


def _get_underflow_threshold(sums: Tensor) -> float:
    """In a sum above this, the terms that underflowed are below rounding error."""
    return torch.finfo(sums.dtype).tiny ** 0.7


class UnderflowMonitor:
    """Collects the smallest sum of each product on the device, so that one synchronisation checks all of them."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = inputs
        self.minima: list[Tensor] = []

    @cached_property
    def has_zeros(self) -> bool:
        """Whether any of `inputs` has minus infinity. If none has, every sum of zero is an underflow."""
        return bool(torch.stack([logs.isneginf().any() for logs in self._inputs]).any())

    def has_underflow(self) -> bool:
        return bool(self.minima and (torch.stack(self.minima) < _get_underflow_threshold(self.minima[0])).any())


class LogMatrix:
    """A (..., K, M) matrix of logs, which is exponentiated once for all its products.

    With a `monitor`, products only record underflow. Without, each one synchronises and recomputes such entries.
    """

    def __init__(self, logs: Tensor, monitor: UnderflowMonitor | None = None) -> None:
        self._logs = logs
        self._shift = compute_shift(logs, -2)
        self._scaled = (logs - self._shift).exp_()
        self._monitor = monitor
        self._may_have_zeros = monitor is None or monitor.has_zeros

    @cached_property
    def _support(self) -> Tensor:
        return (self._logs > -inf).to(self._logs.dtype)

    def multiply(self, rows: Tensor) -> Tensor:
        """log(exp(rows) @ exp(self)), for `rows` (..., S, K)."""
        shift = compute_shift(rows, -1)
        sums = (rows - shift).exp_() @ self._scaled
        values, threshold = sums.detach(), _get_underflow_threshold(sums)
        product = values.log().add_(shift).add_(self._shift)
        if sums.requires_grad:  # This term is 0. It has the derivatives of log, without overflow in 1 / sums ** 2.
            product = product + ((sums - values) / values.clamp_min(threshold)).log1p()

        if self._monitor is None and values.amin() >= threshold:
            return product
        if self._may_have_zeros:
            values = values.masked_fill((rows > -inf).to(rows.dtype) @ self._support == 0, 1)
        if self._monitor is not None:
            self._monitor.minima.append(values.amin())
            return product
        *batch, row, column = underflows = (values < threshold).nonzero(as_tuple=True)
        all_rows = rows.expand(*sums.shape[:-2], -1, -1)
        all_columns = self._logs.mT.expand(*sums.shape[:-2], -1, -1)
        return product.index_put(underflows, sum_logs(all_rows[*batch, row] + all_columns[*batch, column], -1))
