"""Limits BLAS to one thread: chunks already occupy the cores, and rounding must not depend on the core count."""

import functools
import sys
from typing import Any

lazy from threadpoolctl import ThreadpoolController


def limit_blas_threads() -> Any:
    """Applies the limit immediately. As a context manager, it restores the previous limit on exit."""
    return _get_controller("numpy" in sys.modules, "scipy.linalg" in sys.modules).limit(limits=1)


@functools.cache
def _get_controller(*imported: bool) -> Any:
    """Scanning for libraries is slow, so it is repeated only after an import that loads a new BLAS."""
    return ThreadpoolController().select(user_api="blas")
