"""Find the trace files that a path stands for, and give the run a stable id."""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dltoolkit.common.errors import ForeignFileError, TraceError, reason
from dltoolkit.ingest import sidefiles
from dltoolkit.ingest.formats import detect
from dltoolkit.ingest.sidefiles import SideFile
from dltoolkit.store.layout import RUNS, is_store
from dltoolkit.store.staging import temporary

STDIN = "-"
MAX_DEPTH = 4  # JAX writes plugins/profile/<time>/<host>.xplane.pb.
SAMPLE_BYTES = 1 << 16

_TRACE_NAME = re.compile(r"trace|\.xplane\.pb", re.IGNORECASE)
_EXTENSIONS = re.compile(r"(\.(pt|trace|json|xplane|pb|pftrace|gz|zst))+$")


@dataclass(frozen=True)
class Input:
    path: Path
    label: str  # What messages call it.
    stored_path: str
    format: str
    fingerprint: str
    modified_ns: int | None = None


@dataclass(frozen=True)
class Plan:
    """A run that has not been read yet."""

    name: str
    source: str
    inputs: list[Input]
    warnings: list[str]
    side_files: tuple[SideFile, ...] = ()
    unpacked: tuple[tuple[Path, Path], ...] = ()  # Temporary folders, each with its archive.
    edition: int = 0  # Tells apart the runs of files that were rewritten with their size and time.

    @property
    def run_id(self) -> str:
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", _EXTENSIONS.sub("", self.name)).strip("-")
        stamps = [file.fingerprint for file in self.inputs] + [f.stamp for f in self.side_files]
        suffix = digest(self.source, *stamps, *range(self.edition))[:12]
        return f"{stem[:40] or 'run'}-{suffix}"

    @property
    def files(self) -> dict[str, Path]:
        """All that reading it opens, by the paths that a manifest has for them."""
        sides = (path for side in self.side_files for path in (side.path, *side.parts))
        return {self.shown(str(p)): p for p in sides} | {f.stored_path: f.path for f in self.inputs}

    def shown(self, text: str) -> str:
        """With ARCHIVE/MEMBER for each file that was unpacked."""
        for folder, archive in self.unpacked:
            text = text.replace(str(folder), str(archive))
        return text


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def looks_like_trace(path: Path) -> bool:
    """Whether the user would want to hear that a file of this name was passed over."""
    return bool(_TRACE_NAME.search(path.name) or re.search(r"rank\d*.*\.json", path.name))


@contextlib.contextmanager
def discover(path: Path, side_paths: Sequence[Path] = ()) -> Iterator[Plan]:
    """A pipe is copied to a temporary file, which lasts as long as the block."""
    with contextlib.ExitStack() as stack:
        try:
            mode = stat.S_IFIFO if str(path) == STDIN else path.stat().st_mode
            if stat.S_ISDIR(mode):
                plan = _folder(path)
            elif stat.S_ISFIFO(mode):
                plan = _pipe(path, stack.enter_context(temporary()) / "input")
            else:
                plan = _file(path)
        except FileNotFoundError as error:
            raise TraceError(f"{error.filename or path}: no such file or folder.") from error
        except OSError as error:
            where = error.filename or path
            raise TraceError(f"{where}: cannot be read: {reason(error)}.") from error
        given, warnings = sidefiles.given(side_paths)
        folders = dict.fromkeys(file.path.parent for file in plan.inputs)
        found = [side for folder in folders for side in sidefiles.beside(folder)]
        side_files = tuple(dict.fromkeys(given + found))
        yield replace(plan, warnings=plan.warnings + warnings, side_files=side_files)


def identify(path: Path, stored_path: str | None = None) -> Input:
    """`stored_path` stands for a file that was unpacked to a temporary place."""
    format_, status = detect(path), path.stat()
    with path.open("rb") as file:
        head = file.read(SAMPLE_BYTES)
        file.seek(max(0, status.st_size - SAMPLE_BYTES))
        content = hashlib.sha256(head + file.read(SAMPLE_BYTES)).hexdigest()
    absolute = stored_path or os.path.abspath(path)
    fingerprint = digest(absolute, status.st_size, status.st_mtime_ns, content)
    return Input(path, stored_path or str(path), absolute, format_, fingerprint, status.st_mtime_ns)


def _file(path: Path) -> Plan:
    file = identify(path)
    warnings = []
    if file.format == "chrome-json" and (twin := xplane_twin(path)):
        warnings.append(f"{twin.name} lies beside this export and holds more. Analyze that one.")
    return Plan(path.name, file.stored_path, [file], warnings)


def _pipe(path: Path, copy: Path) -> Plan:
    label = "standard input" if str(path) == STDIN else str(path)
    with contextlib.ExitStack() as stack:
        pipe = sys.stdin.buffer if str(path) == STDIN else stack.enter_context(path.open("rb"))
        shutil.copyfileobj(pipe, stack.enter_context(copy.open("wb")))
    try:
        format_ = detect(copy)
    except TraceError as error:
        raise type(error)(str(error).replace(str(copy), label)) from None
    with copy.open("rb") as file:
        fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return Plan(label, label, [Input(copy, label, label, format_, fingerprint)], [])


def _folder(root: Path) -> Plan:
    """The traces of the shallowest level that has any."""
    runs = Path(os.path.abspath(root)).parent
    if runs.name == RUNS and is_store(runs.parent):
        raise TraceError(
            f"{root}: is one run of a store. Give {runs.parent}, and pick it with --run."
        )
    level, warnings = [root], []
    for _ in range(MAX_DEPTH):
        entries = sorted(p for folder in level for p in folder.iterdir() if p.name[0] != ".")
        inputs = []
        for path in filter(Path.is_file, entries):
            if sidefiles.is_named_as_one(path):
                continue
            try:
                file = identify(path)
            except TraceError as error:
                if looks_like_trace(path) or not isinstance(error, ForeignFileError):
                    warnings.append(f"Left out {error}")
                continue
            if file.format != "chrome-json" or not xplane_twin(path):
                inputs.append(file)
        level = [path for path in entries if path.is_dir() and not is_store(path)]
        if any(holds_events(file) for file in inputs) or (inputs and not level):
            absolute = os.path.abspath(root)
            return Plan(os.path.basename(absolute), absolute, inputs, warnings)
    raise TraceError(" ".join([f"{root}: holds no trace.", *warnings[:3]]))


def holds_events(file: Input) -> bool:
    """False for JSON that is probably settings: it must not hide the traces in a subfolder."""
    if file.format != "chrome-json" or file.path.stat().st_size > SAMPLE_BYTES:
        return True
    text = file.path.read_bytes()
    return b'"ph"' in text or not text.lstrip().startswith((b"{", b"["))


def xplane_twin(export: Path) -> Path | None:
    """The XPlane from which JAX made this JSON export."""
    name = export.name.removesuffix(".gz")
    for twin in export.parent.glob("*.xplane.pb"):
        if name in ("perfetto_trace.json", twin.name.replace(".xplane.pb", ".trace.json")):
            return twin
    return None
