"""Maps a function over chunks, on threads or on a Dask cluster."""

from pcfgspn.execution.executor import Executor

__all__ = ["Executor"]
