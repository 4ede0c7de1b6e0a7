"""Reduced precision for an encoder's linear layers: bfloat16, or else 8-bit integers."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import nn

# AVX2 adds two products of bytes in 16 bits, which is exact only if weights have at most 7 bits.
MAX_WEIGHT = 63
MAX_INPUT = 127
ZERO_POINT = 128  # Inputs are unsigned.


class BFloat16Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear.bfloat16()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.linear(inputs.bfloat16()).float()


class Int8Linear(nn.Module):
    """Quantizes each piece with a separate scale, so that its result is independent of the batch.

    A few outlier channels would determine that scale. So the channels are centred, and those that are large in
    the `sample` of inputs are scaled down while their weights are scaled up (Xiao et al. 2023).
    """

    def __init__(self, linear: nn.Linear, sample: torch.Tensor) -> None:
        super().__init__()
        sample = sample.flatten(0, -2)
        centres = sample.mean(dim=0)
        deviations = sample.std(dim=0)
        self.factors = (deviations / deviations.mean()).nan_to_num(1).clamp(min=1).rsqrt()
        self.offsets = -centres * self.factors
        self.bias = linear(centres)

        weight = linear.weight / self.factors
        self.scales = weight.abs().amax(dim=1).clamp(min=1e-12) / MAX_WEIGHT
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.packed = torch.ops.onednn.qlinear_prepack(weight.div_(self.scales[:, None]).round_().char(), None)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = torch.addcmul(self.offsets, inputs.flatten(0, -2), self.factors)
        magnitudes = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
        steps = magnitudes.clamp_(min=1e-12) / MAX_INPUT
        levels = rows.div_(steps).add_(ZERO_POINT + 0.5).short().byte()  # Rounds down, and is faster in two casts.
        products = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, ZERO_POINT, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, products, steps, out=products).unflatten(0, inputs.shape[:-1])


def select_dtype(device: torch.device) -> torch.dtype:
    """The fastest type on a CPU, and float32 on a GPU."""
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return torch.float32
    if getattr(torch.cpu, "_is_amx_tile_supported", bool)():
        return torch.bfloat16
    return torch.int8 if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else torch.float32


@torch.no_grad()
def replace_linear_layers(model: nn.Module, dtype: torch.dtype, run_sample: Callable[[], object]) -> None:
    """Converts the linear layers of `model` to `dtype`. `run_sample` runs `model` on typical text."""
    if dtype == torch.float32:
        return
    linears = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    samples: dict[nn.Module, torch.Tensor] = {}
    with ExitStack() as hooks:
        for linear in linears.values():
            hooks.enter_context(linear.register_forward_pre_hook(lambda layer, args: samples.update({layer: args[0]})))
        run_sample()
    for name, linear in linears.items():
        if linear in samples:
            replacement = Int8Linear(linear, samples[linear]) if dtype == torch.int8 else BFloat16Linear(linear)
            model.set_submodule(name, replacement)
