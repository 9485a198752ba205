"""rocprofv3's profiler."""

from dltoolkit.ingest.dialects.base import Dialect

ROCPROF = Dialect("rocprofv3", lambda _: False, lambda _: "", lambda _: "")
