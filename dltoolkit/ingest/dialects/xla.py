"""XLA's profiler."""

from dltoolkit.ingest.dialects.base import Dialect

XLA = Dialect("xla", lambda _: False, lambda _: "", lambda _: "")
