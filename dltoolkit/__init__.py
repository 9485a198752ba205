"""Offline analysis of deep-learning profiler traces. `__all__` is the public interface."""

from dltoolkit.api import Run, open
from dltoolkit.errors import DLToolkitError, QueryError, StoreError, TraceError
from dltoolkit.version import __version__

__all__ = [
    "DLToolkitError",
    "QueryError",
    "Run",
    "StoreError",
    "TraceError",
    "__version__",
    "open",
]
