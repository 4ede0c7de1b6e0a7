"""The parts of scorers that need PyTorch: training, and pretrained encoders."""

from pcfgspn.errors import MissingExtraError

try:
    import torch  # noqa: F401
except ModuleNotFoundError:
    raise MissingExtraError("PyTorch", "neural") from None
