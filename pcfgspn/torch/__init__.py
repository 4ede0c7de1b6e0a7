"""Distributions over trees for PyTorch."""

from pcfgspn.errors import MissingExtraError

try:
    import torch  # noqa: F401
except ModuleNotFoundError:
    raise MissingExtraError("PyTorch", "neural") from None

from pcfgspn.torch.distributions.crf import TreeCRF
from pcfgspn.torch.distributions.grammars import PCFG, LowRankPCFG

__all__ = ["PCFG", "LowRankPCFG", "TreeCRF"]
