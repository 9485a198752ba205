"""Tell a file's format from its content, and find the reader for it."""

import importlib
import re
from collections.abc import Callable
from pathlib import Path

from dltoolkit.errors import TraceError
from dltoolkit.ingest.source import Source, open_source
from dltoolkit.ingest.stage import Stage

SNIFF_BYTES = 1 << 16

_READERS = {"chrome-json": "chrome"}
_EXECUTION_TRACE = re.compile(rb'\A\s*\{\s*"schema"\s*:.*?"nodes"\s*:', re.DOTALL)


class ForeignFileError(TraceError):
    """A readable file that is not a timeline. In a folder it is passed over."""


def detect(path: Path) -> str:
    """The name of the file's format."""
    with open_source(path) as source:
        head = source.read(SNIFF_BYTES)
    if not head.strip():
        raise ForeignFileError(f"{path}: is empty. Did the job end before the trace was written?")
    if _EXECUTION_TRACE.match(head) and b'"traceEvents"' not in head:
        raise ForeignFileError(
            f"{path}: is a PyTorch execution trace, an operator graph without times. "
            "Give the profiler's trace instead."
        )
    if re.match(rb'\s*(\{\s*["}]|\[\s*[{\]])', head):
        return "chrome-json"
    raise ForeignFileError(
        f"{path}: is not a trace. Expected Chrome JSON (as `export_chrome_trace` writes), "
        "Perfetto protobuf or an XPlane."
    )


def reader(format_: str) -> Callable[[Source, Stage], None]:
    """Readers are imported when needed, since each brings its own libraries."""
    read: Callable[[Source, Stage], None]
    read = importlib.import_module(f"dltoolkit.ingest.{_READERS[format_]}").read
    return read
