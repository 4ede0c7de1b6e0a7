"""Locates an encoder's files: in a directory, in the Hugging Face cache, or on the hub at an exact revision."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import partial
from http.client import responses
from pathlib import Path
from typing import NamedTuple

import httpx2
from huggingface_hub import HfApi, constants, errors, try_to_load_from_cache

from pcfgspn.errors import InputError, format_token, logger

MAX_TIMEOUT_SECONDS = 300
RETRY_DELAYS_SECONDS = (1, 3)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_STATUS_CAUSES = {
    401: "the name is wrong, or the model is private and HF_TOKEN is missing or invalid",
    403: "access to the model is denied; accept its terms on the hub, and check HF_TOKEN and any proxy",
    404: "the model or the revision does not exist",
    **dict.fromkeys(_TRANSIENT_STATUSES, "the server is unavailable; try again later"),
}
_CONFIG, _WEIGHTS = "config.json", "model*.safetensors"
_DOWNLOAD_PATTERNS = ("*.json", "*.txt", "*.model", _WEIGHTS)
_REQUIRED_PATTERNS = {
    _CONFIG: [_CONFIG],
    "model.safetensors, and weights in other formats are not read": [_WEIGHTS],
    "tokenizer.json": ["tokenizer.json", "vocab.*", "*.model"],
}


class EncoderFiles(NamedTuple):
    name: str
    directory: Path
    revision: str | None  # The commit hash on the hub; None for a local directory


def locate_encoder(name: str, revision: str | None = None) -> EncoderFiles:
    """The directory `name`, or else the hub's model at `revision` (by default `main`), which is downloaded once."""
    if Path(name).is_dir():
        files = EncoderFiles(name, Path(name), None)
    else:
        snapshot = _find_cached_snapshot(name, revision) or _download_snapshot(name, revision)
        files = EncoderFiles(name, snapshot, snapshot.name)
    if missing_file := _find_missing_file(files.directory):
        raise InputError(f"this encoder has no {missing_file}", name)
    return files


def summarize_error(error: BaseException) -> str:
    """The first sentence of a library's message."""
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__


def _find_missing_file(directory: Path) -> str | None:
    for description, patterns in _REQUIRED_PATTERNS.items():
        if not any(path.is_file() for pattern in patterns for path in directory.glob(pattern)):
            return description
    return None


def _find_cached_snapshot(name: str, revision: str | None) -> Path | None:
    with suppress(OSError, ValueError):
        config_path = try_to_load_from_cache(name, _CONFIG, revision=revision)
        if isinstance(config_path, str) and not _find_missing_file(Path(config_path).parent):
            return Path(config_path).parent
    return None


def _download_snapshot(name: str, revision: str | None) -> Path:
    """Requests single files, because `snapshot_download` lists them with no timeout and hides the HTTP status."""
    api = HfApi()
    try:
        with _limit_timeouts():
            timeout = constants.HF_HUB_ETAG_TIMEOUT
            info = _call_with_retries(
                partial(api.model_info, name, revision=revision, timeout=timeout, files_metadata=True)
            )
            sizes = {
                file.rfilename: file.size or 0
                for file in info.siblings or ()
                if "/" not in file.rfilename and any(fnmatch(file.rfilename, glob) for glob in _DOWNLOAD_PATTERNS)
            }
            logger.warning(
                f"Downloading the encoder {name} ({sum(sizes.values()) / 1e6:,.0f} MB) from Hugging Face "
                f"to {constants.HF_HUB_CACHE}."
            )
            # Required files come last, so an interrupted download is not mistaken for a complete snapshot.
            for filename in sorted({*sizes, _CONFIG}, key=lambda file: (file == _CONFIG, fnmatch(file, _WEIGHTS))):
                path = _call_with_retries(partial(api.hf_hub_download, name, filename, revision=info.sha))
            if revision is None:  # Records the commit of `main` in the cache, for offline use.
                _call_with_retries(partial(api.hf_hub_download, name, _CONFIG))
            return Path(path).parent
    except Exception as error:  # The client raises the exceptions of its HTTP and storage libraries too.
        at_revision = f" at revision {format_token(revision)}" if revision else ""
        raise InputError(
            f"the encoder {format_token(name)} is not a directory, and could not be downloaded from Hugging Face"
            f"{at_revision}: {_describe_failure(error)}. A directory with a copy can be given as `encoder`"
        ) from None


@contextmanager
def _limit_timeouts() -> Iterator[None]:
    """The client lets its environment variables override every argument, even with values that sockets reject."""
    timeouts = {name: getattr(constants, name) for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")}
    for name, seconds in timeouts.items():
        setattr(constants, name, seconds if 0 < seconds < MAX_TIMEOUT_SECONDS else MAX_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        vars(constants).update(timeouts)


def _call_with_retries[Result](request: Callable[[], Result]) -> Result:
    for delay in RETRY_DELAYS_SECONDS:
        try:
            return request()
        except errors.HfHubHTTPError as error:
            if error.response.status_code not in _TRANSIENT_STATUSES:
                raise
        except httpx2.TransportError:
            pass
        time.sleep(delay)
    return request()


def _describe_failure(error: BaseException) -> str:
    match error:
        case errors.LocalEntryNotFoundError(__cause__=BaseException() as cause):
            return _describe_failure(cause)
        case errors.OfflineModeIsEnabled():
            return "it is not in the cache, and HF_HUB_OFFLINE is set"
        case errors.HfHubHTTPError():
            status = error.response.status_code
            return f"HTTP {status} {responses.get(status, 'Error')} ({_STATUS_CAUSES.get(status, error.response.url)})"
        case httpx2.TimeoutException():
            return f"the request to {constants.ENDPOINT} timed out"
        case httpx2.TransportError():
            return f"no connection to {constants.ENDPOINT} ({summarize_error(error)})"
    return summarize_error(error)
