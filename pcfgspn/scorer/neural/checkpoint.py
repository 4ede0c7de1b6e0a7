"""A directory of completed steps, from which interrupted training resumes."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch

from pcfgspn.errors import logger
from pcfgspn.files import PathLike, replace_atomically

Tensors = dict[str, torch.Tensor]
_PATTERN = "scorer-*.safetensors"
_CHECKSUM = "checksum"


class ScorerCheckpoint:
    """`key` identifies the trees and the settings of the run. Without a `directory`, nothing is saved."""

    def __init__(self, directory: PathLike | None, key: str) -> None:
        self._directory = None if directory is None else Path(directory)
        self._key = key
        if self._directory:
            self._directory.mkdir(exist_ok=True)

    def _get_path(self, name: str) -> Path | None:
        return self._directory and self._directory / _PATTERN.replace("*", f"{self._key}-{name}")

    def load(self, name: str) -> Tensors | None:
        """None if the step is missing or corrupt."""
        path = self._get_path(name)
        if path is None or not path.exists():
            return None
        with suppress(safetensors.SafetensorError):
            tensors = safetensors.torch.load(path.read_bytes())
            checksum = tensors.pop(_CHECKSUM, None)  # Version 0.2.0 stored none.
            is_intact = checksum is None or checksum.item() == _compute_checksum(tensors)
            if is_intact and all(tensor.isfinite().all() for tensor in tensors.values()):
                return tensors
        logger.warning(f"{path} is corrupt, so its contents are computed again.")
        return None

    def save(self, name: str, tensors: Tensors) -> None:
        if path := self._get_path(name):
            tensors = {key: value.detach().cpu() for key, value in tensors.items()}
            with replace_atomically(path, binary=True) as stream:
                stream.write(safetensors.torch.save({**tensors, _CHECKSUM: torch.tensor(_compute_checksum(tensors))}))

    def load_or_compute(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        if (tensors := self.load(name)) is None:
            tensors = compute()
            self.save(name, tensors)
        return tensors


def _compute_checksum(tensors: Tensors) -> int:
    checksum = 0
    for key, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{key} {tensor.dtype} {tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.numpy().tobytes(), checksum)
    return checksum


def remove_checkpoint(directory: PathLike) -> None:
    """Removes the checkpoint's files, and `directory` if it has no others."""
    for path in (*Path(directory).glob(_PATTERN), *Path(directory).glob(f".{_PATTERN}.*.part")):
        path.unlink()
    with suppress(OSError):
        Path(directory).rmdir()
