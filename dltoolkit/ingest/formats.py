"""Tell a file's format from its content, and find the reader for it."""

import importlib
import re
from pathlib import Path
from typing import Protocol, cast

from dltoolkit.common.errors import ForeignFileError, TraceError
from dltoolkit.ingest import snapshot
from dltoolkit.ingest.sidefiles import is_execution_trace
from dltoolkit.ingest.source import ZIP_MAGIC, Source, open_source
from dltoolkit.ingest.stage import Stage

SNIFF_BYTES = 1 << 16
PROFILER_NAME = re.compile(r"\.(nsys-rep|qdrep|sqlite)\b|_results\.(db|json)|_trace\.csv")

_READERS = {"chrome-json": "chrome", "xplane": "xplane", "perfetto": "perfetto"}
_READERS |= {"nsight": "nsight", "rocprof": "rocprof", snapshot.FORMAT: "snapshot"}
_SQLITE = b"SQLite format 3\0"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class Reader(Protocol):
    """The package of a format."""

    def read(self, source: Source, stage: Stage) -> None: ...

    def recognizes(self, head: bytes) -> bool:
        """Whether a file that starts so has this format. Chrome JSON is not asked."""


def detect(path: Path) -> str:
    """The name of the file's format."""
    with open_source(path) as source:
        head = source.read(SNIFF_BYTES)
    if source.damage and not head.strip():
        raise TraceError(f"{path}: holds nothing that can be read. {source.damage}")
    if not head.strip():
        raise ForeignFileError(f"{path}: is empty. Did the job end before the trace was written?")
    if head.startswith(ZIP_MAGIC) and path.suffix == ".zip":
        raise ForeignFileError(f"{path}: is a zip file that is damaged, or holds several files.")
    if is_execution_trace(head):
        raise ForeignFileError(
            f"{path}: is a PyTorch execution trace, an operator graph without times. "
            "Give the profiler's trace, with this file beside it or after --with."
        )
    if head.startswith(_LFS_POINTER):
        kind = TraceError if PROFILER_NAME.search(path.name) else ForeignFileError
        raise kind(
            f"{path}: is a Git LFS pointer, and not the file that it stands for. Fetch that with "
            "`git lfs pull`."
        )
    if head.startswith(_SQLITE):
        return _database_format(path, head)
    for format_ in (snapshot.FORMAT, "nsight", "rocprof"):
        if reader(format_).recognizes(head):
            return format_
    if head[:1] == b"\n":  # The first field's tag in both binary formats, or a blank line of JSON.
        for format_ in ("xplane", "perfetto"):
            if reader(format_).recognizes(head):
                return format_
    if re.match(rb'\s*(\{\s*(["}]|\Z)|\[[\s,]*([{\]]|\Z))', head):
        return "chrome-json"
    raise ForeignFileError(
        f"{path}: is not a trace. Expected Chrome JSON (as `export_chrome_trace` writes), "
        "Perfetto protobuf, an XPlane, a CUDA memory snapshot, or the output of Nsight Systems or "
        "rocprofv3."
    )


def _database_format(path: Path, head: bytes) -> str:
    """The list of tables may lie anywhere. Of a compressed or damaged file, the start must do."""
    from dltoolkit.ingest.system.sqlite import table_names

    listed = " ".join(table_names(path)).encode()
    if b"rocpd_" in (listed or head):
        return "rocprof"
    if re.search(rb"StringIds|CUPTI_ACTIVITY_KIND_|META_DATA_EXPORT", listed or head):
        return "nsight"
    if not listed and (named := PROFILER_NAME.search(path.name)):
        return "rocprof" if "results" in named[0] else "nsight"
    raise ForeignFileError(
        f"{path}: is a SQLite database with a schema that DLToolkit does not know. Expected an "
        "export of Nsight Systems, or rocprofv3's rocpd."
    )


def reader(format_: str) -> Reader:
    """Readers are imported when needed, since each brings its own libraries."""
    return cast(Reader, importlib.import_module(f"dltoolkit.ingest.{_READERS[format_]}"))
