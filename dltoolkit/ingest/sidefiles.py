"""Files that add to a trace without being one: notes, logs, operator graphs and snapshots."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from dltoolkit.common.errors import TraceError, reason
from dltoolkit.ingest import snapshot
from dltoolkit.ingest.source import open_source

HEAD_BYTES = 4096

# kind: (where such files lie beside a trace, how their content begins)
_KINDS = {
    "recording": (("*.dltoolkit.json",), re.compile(rb'\s*\{\s*"dltoolkit_recording"')),
    # Only the recorder's own are taken to belong to any trace beside them.
    "snapshot": (("out_of_memory*.snapshot.pickle",), re.compile(rb"(?!)")),
    "compile-log": (
        ("*torch_trace*.log*", "*/*torch_trace*.log*"),
        re.compile(rb"[VDIWE]\d{4} [\d:.]+ .*?\] \{"),
    ),
}
MAX_SIBLINGS = 1000  # A larger folder is an archive, whose subfolders are other runs.

# An execution trace has whatever name its user gave it. In a large folder only the usual are tried.
MAX_OPENED = 100
_GRAPH_NAME = re.compile(r"(^|[._-])et([._-]|\d)|exec(ution)?_?(trace|graph)", re.IGNORECASE)
TIMELINE = re.compile(rb'"(traceEvents|schemaVersion|deviceProperties|ph)"')
_GRAPH_START = re.compile(rb'\s*\{\s*"schema"\s*:.*?"nodes"\s*:', re.DOTALL)


@dataclass(frozen=True)
class SideFile:
    path: Path
    kind: str
    stamp: str  # Changes when the file does.
    named: bool = field(default=False, compare=False)  # By the user.
    parts: tuple[Path, ...] = field(default=(), compare=False)  # Other files that it stands for.


def beside(folder: Path) -> list[SideFile]:
    """Side files are found by name, so that a damaged one is reported instead of overlooked."""
    try:
        names = sorted(os.listdir(folder))
        crowded = len(names) > MAX_SIBLINGS
        tried = [
            n for n in names if ".json" in n and (len(names) <= MAX_OPENED or _GRAPH_NAME.search(n))
        ]
        graphs = [side_file(folder / n, "execution-trace") for n in tried if _is_graph(folder / n)]
        return graphs + [
            side_file(path, kind)
            for kind, (patterns, _) in _KINDS.items()
            for pattern in patterns
            if not (crowded and "/" in pattern)
            for path in sorted(folder.glob(pattern))
            if path.is_file()
        ]
    except OSError:
        return []


def snapshots_in(folder: Path) -> list[SideFile]:
    """Those of a folder that was given as one run."""
    found = []
    for path in sorted((*folder.glob("*.pickle*"), *folder.glob("*.pkl*"))):
        with contextlib.suppress(OSError, TraceError):
            if path.is_file() and snapshot.recognizes(_head(path)):
                found.append(side_file(path, "snapshot"))
    return found


def is_named_as_one(path: Path) -> bool:
    """A snapshot does not count, since it is a run by itself where there is no trace."""
    names = (patterns[0] for kind, (patterns, _) in _KINDS.items() if kind != "snapshot")
    return any(map(path.match, names)) or (
        bool(_GRAPH_NAME.search(path.name)) and ".json" in path.name and _is_graph(path)
    )


def is_execution_trace(head: bytes) -> bool:
    return bool(_GRAPH_START.match(head)) and b'"traceEvents"' not in head


def is_timeline(path: Path) -> bool:
    """Whether a file begins as a Chrome trace does."""
    with contextlib.suppress(TraceError):
        return path.is_file() and bool(TIMELINE.search(_head(path)))
    return False


def _is_graph(path: Path) -> bool:
    """Also true of a damaged one that is named as they usually are."""
    with contextlib.suppress(TraceError):
        if path.is_file():
            head = _head(path)
            if re.search(r"[._]et\.json", path.name):
                return not TIMELINE.search(head)
            return is_execution_trace(head)
    return False


def _head(path: Path) -> bytes:
    with open_source(path) as source:
        return source.read(HEAD_BYTES)


def given(paths: Iterable[Path]) -> tuple[list[SideFile], list[str]]:
    """The files that the user named, and a warning for each that is of no use."""
    files, warnings = [], []
    for path in paths:
        try:
            found = beside(path) if path.is_dir() else [side_file(path, _kind(path))]
            if not found:
                raise TraceError("it holds no side file")
            files += [replace(file, named=True) for file in found]
        except (OSError, EOFError, TraceError) as error:
            warnings.append(f"Left out {path}: {reason(error)}.")
    return files, warnings


def _kind(path: Path) -> str:
    path.stat()
    if is_execution_trace(head := _head(path)):
        return "execution-trace"
    if snapshot.recognizes(head):
        return "snapshot"
    for kind, (_, start) in _KINDS.items():
        if start.match(head):
            return kind
    raise TraceError(
        "it is no execution trace or compile log, nor a memory snapshot or the notes of "
        "`dltoolkit record`"
    )


def side_file(path: Path, kind: str) -> SideFile:
    path = Path(os.path.abspath(path))
    # A recording's notes stand for the detailed files that they name, too.
    named = sorted(path.parent.glob("detail/*")) if kind == "recording" else []
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in (path, *named)]
    return SideFile(path, kind, ascii(stamps), parts=tuple(filter(Path.is_file, named)))
