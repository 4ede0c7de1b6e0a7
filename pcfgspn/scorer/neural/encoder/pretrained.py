"""Loads an encoder from its files without running any code that came with them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from pcfgspn.errors import InputError
from pcfgspn.scorer.neural.encoder.hub import EncoderFiles, summarize_error

_SAFE_OPTIONS: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


@contextmanager
def _suppress_logging() -> Iterator[None]:
    """Transformers would list every weight of the layers that are omitted."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def _report_load_error(name: str) -> Iterator[None]:
    try:
        with _suppress_logging():
            yield
    except InputError:
        raise
    except Exception as error:  # Each file's reader raises different exceptions.
        raise InputError(f"this encoder cannot be loaded ({summarize_error(error)})", name) from None


def count_layers(files: EncoderFiles) -> int:
    with _report_load_error(files.name):
        return int(transformers.AutoConfig.from_pretrained(files.directory, **_SAFE_OPTIONS).num_hidden_layers)


def load_pretrained(files: EncoderFiles, layers: int) -> tuple[Any, Any]:
    """The tokeniser, and the model with its first `layers`."""
    name, directory = files.name, files.directory
    with _report_load_error(name):
        config = transformers.AutoConfig.from_pretrained(directory, **_SAFE_OPTIONS)
        if config.is_encoder_decoder:
            raise InputError("this model has a decoder too; choose an encoder, such as FacebookAI/roberta-base", name)
        config.num_hidden_layers = min(layers, config.num_hidden_layers)
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **_SAFE_OPTIONS)
        model, report = transformers.AutoModel.from_pretrained(
            directory,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            attn_implementation="eager",  # A configuration could name a kernel to fetch.
            output_loading_info=True,
            **_SAFE_OPTIONS,
        )
    if missing_keys := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"this encoder's weights lack {missing_keys[0]}", name)
    if hasattr(model, "pooler"):
        model.pooler = None  # It is not used, and is random where the file has none.
    return tokenizer, model.eval().requires_grad_(False)


def compute_fingerprint(tokenizer: Any, model: torch.nn.Module) -> str:
    """A hash of the vocabulary and the weights, independent of their file format."""
    vocabulary = tokenizer.get_vocab()
    digests = sorted(hashlib.sha256(weights.contiguous().numpy().data).digest() for weights in model.parameters())
    pieces = "\n".join(sorted(vocabulary, key=vocabulary.get)).encode()
    return hashlib.sha256(b"".join(digests) + pieces).hexdigest()
