"""Word vectors from a pretrained encoder."""

from pcfgspn.errors import MissingExtraError

try:
    import transformers  # noqa: F401
except ModuleNotFoundError:
    raise MissingExtraError("Transformers", "neural") from None
