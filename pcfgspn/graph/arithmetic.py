"""The semiring and dtype of a pass."""

from typing import Any, NamedTuple

import numpy as np

from pcfgspn.graph.semirings import LOG, MAX, REAL, Semiring


class Arithmetic(NamedTuple):
    """A semiring and the dtype of its entries."""

    semiring: Semiring
    dtype: Any = np.float64
    counting: bool = False  # Every weight is 1.


FLOAT32 = Arithmetic(REAL, np.float32)
FLOAT64 = Arithmetic(REAL)
LOGS = Arithmetic(LOG)
MAXIMA = Arithmetic(MAX)
