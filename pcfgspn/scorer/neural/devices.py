"""PyTorch's devices and threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pcfgspn.errors import InputError


def find_device(name: str) -> torch.device:
    """`auto` selects the available accelerator, such as an NVIDIA or Apple GPU, and otherwise the CPU."""
    if name == "auto":
        name = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except RuntimeError, AssertionError, ImportError:
        raise InputError(f"PyTorch has no device {name!r} here; `device` may be auto, cpu, cuda or mps") from None
    return device


@contextmanager
def limit_torch_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
