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
from dltoolkit.common.files import is_export
from dltoolkit.ingest import archives, rocprof, sidefiles, snapshot
from dltoolkit.ingest.formats import detect
from dltoolkit.ingest.sidefiles import SideFile
from dltoolkit.ingest.source import PACKED_ENDING, open_source
from dltoolkit.store.layout import RUNS, is_store
from dltoolkit.store.staging import temporary

STDIN = "-"
MAX_DEPTH = 4  # JAX writes plugins/profile/<time>/<host>.xplane.pb.
SAMPLE_BYTES = 1 << 16
TWIN_SECONDS = 60
MAX_REPORT_BYTES = 1 << 20  # Of longer JSON, only the reader can say that it is no trace.

_TRACE_NAME = re.compile(r"trace|\.xplane\.pb|\.nsys-rep|_results\.db", re.IGNORECASE)
_DOCUMENT = re.compile(r"(?i)\.(html?|md|txt|csv|tsv|parquet|svg|png|pdf)$")
_EXTENSIONS = re.compile(
    r"(\.(pt|trace|json|xplane|pb|pftrace|tar|tgz|sqlite|nsys-rep|csv|db|pickle|pkl)"
    rf"|{PACKED_ENDING})+$"
)

Unpacked = tuple[tuple[Path, Path], ...]  # Temporary folders, each with the archive that it holds.


@dataclass(frozen=True)
class Input:
    path: Path
    label: str  # What messages call it.
    stored_path: str
    format: str
    fingerprint: str
    modified_ns: int | None = None

    @property
    def parts(self) -> list[Path]:
        """The other files that are read with it."""
        return _parts(self.path, self.format)


@dataclass(frozen=True)
class Plan:
    """A run that has not been read yet."""

    name: str
    source: str
    inputs: list[Input]
    warnings: list[str]
    side_files: tuple[SideFile, ...] = ()
    unpacked: Unpacked = ()
    faults: tuple[str, ...] = ()  # Those of the warnings that strict reading refuses.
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
        others = (*sides, *(part for file in self.inputs for part in file.parts))
        shown = {self.shown(str(path)): path for path in others}
        return shown | {file.stored_path: file.path for file in self.inputs}

    def shown(self, text: str) -> str:
        return _shown(text, self.unpacked)


def _shown(text: str, unpacked: Unpacked) -> str:
    """With ARCHIVE/MEMBER for each file that was unpacked."""
    for folder, archive in unpacked:
        text = text.replace(str(folder), str(archive))
    return text


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def looks_like_trace(path: Path) -> bool:
    """Whether the user would want to hear that a file of this name was passed over."""
    named = _TRACE_NAME.search(path.name) or re.search(r"rank\d*.*\.json", path.name)
    return bool(named) and not (_DOCUMENT.search(path.name) or archives.is_archive(path))


@contextlib.contextmanager
def discover(path: Path, side_paths: Sequence[Path] = ()) -> Iterator[Plan]:
    """Pipes and archives become temporary files, which last as long as the block."""
    with contextlib.ExitStack() as stack:
        search = _Search(stack)
        try:
            plan = search.plan(path)
            given, warnings = sidefiles.given(side_paths)
            folders = dict.fromkeys(file.path.parent for file in plan.inputs)
            found = [side for folder in folders for side in sidefiles.beside(folder)]
            if all(file.format == snapshot.FORMAT for file in plan.inputs):
                found = []
            elif not path.is_file():
                found += [side for folder in folders for side in sidefiles.snapshots_in(folder)]
            side_files = tuple(dict.fromkeys(given + found))
            yield replace(plan, warnings=plan.warnings + warnings, side_files=side_files)
        except TraceError as error:
            error.args = (search.shown(str(error)),)
            raise


def identify(path: Path, stored_path: str | None = None) -> Input:
    """`stored_path` stands for a file that was unpacked to a temporary place."""
    format_, status = detect(path), path.stat()
    with path.open("rb") as file:
        head = file.read(SAMPLE_BYTES)
        file.seek(max(0, status.st_size - SAMPLE_BYTES))
        content = hashlib.sha256(head + file.read(SAMPLE_BYTES)).hexdigest()
    absolute = stored_path or os.path.abspath(path)
    parts = [(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in _parts(path, format_)]
    fingerprint = digest(absolute, status.st_size, status.st_mtime_ns, content, *parts)
    return Input(path, stored_path or str(path), absolute, format_, fingerprint, status.st_mtime_ns)


def _parts(path: Path, format_: str) -> list[Path]:
    is_table = format_ == "rocprof" and "_trace.csv" in path.name
    return rocprof.other_tables(path.absolute()) if is_table else []


class _Search:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._unpacked: Unpacked = ()
        self._warnings: list[str] = []
        self._faults: list[str] = []

    def shown(self, text: str) -> str:
        return _shown(text, self._unpacked)

    def plan(self, path: Path) -> Plan:
        try:
            mode = stat.S_IFIFO if str(path) == STDIN else path.stat().st_mode
            if stat.S_ISFIFO(mode):
                name = source = "standard input" if str(path) == STDIN else str(path)
                inputs = self._pipe(path, name)
            else:
                source = os.path.abspath(path)
                name = os.path.basename(source)
                inputs = self._folder(path) if stat.S_ISDIR(mode) else self._file(path)
        except FileNotFoundError as error:
            raise TraceError(f"{error.filename or path}: no such file or folder.") from error
        except OSError as error:
            where = error.filename or path
            raise TraceError(f"{where}: cannot be read: {reason(error)}.") from error
        if not inputs:
            raise TraceError(" ".join([f"{source}: holds no trace.", *self._warnings[:3]]))
        return Plan(name, source, inputs, self._warnings, (), self._unpacked, tuple(self._faults))

    def _file(self, path: Path) -> list[Input]:
        try:
            file = identify(path)  # A zip file of one trace passes as that trace.
        except TraceError:
            if archives.is_archive(path) or archives.is_archive_inside(path):
                return self._tree([self._unpack(path, Path(os.path.abspath(path)))])
            raise
        if file.format == "chrome-json" and (twin := xplane_twin(path)):
            self._warnings.append(
                f"{twin.name} lies beside this export and holds more. Analyze that one."
            )
        return [file]

    def _pipe(self, path: Path, label: str) -> list[Input]:
        copy = self._stack.enter_context(temporary()) / "input"
        with contextlib.ExitStack() as stack:
            pipe = sys.stdin.buffer if str(path) == STDIN else stack.enter_context(path.open("rb"))
            shutil.copyfileobj(pipe, stack.enter_context(copy.open("wb")))
        self._unpacked += ((copy, Path(label)),)
        try:
            format_ = detect(copy)
        except TraceError:
            if archives.is_archive_inside(copy):
                return self._tree([self._unpack(copy, Path(label))])
            raise
        with copy.open("rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return [Input(copy, label, label, format_, fingerprint)]

    def _folder(self, root: Path) -> list[Input]:
        """Archives count only if there is no loose trace, since most hold code or data."""
        runs = Path(os.path.abspath(root)).parent
        if runs.name == RUNS and is_store(runs.parent):
            raise TraceError(
                f"{root}: is one run of a store. Give {runs.parent}, and pick it with --run."
            )
        loose = self._tree([root])
        packed = [path for path in _entries([root]) if path.is_file() and archives.is_archive(path)]
        if not any(map(holds_events, loose)) and packed:
            return self._tree([self._unpack(p, Path(os.path.abspath(p))) for p in packed]) or loose
        for path in packed:
            if re.search(r"(?i)\.json|rank", path.name):
                self._warnings.append(f"Left out {path}: it is an archive beside loose traces.")
        return loose

    def _unpack(self, archive: Path, shown: Path) -> Path:
        folder = self._stack.enter_context(temporary()) / "members"
        self._unpacked += ((folder, shown),)
        try:
            faults = archives.unpack(archive, folder)
        except OSError as error:
            raise TraceError(
                f"{shown}: cannot be unpacked into {folder.parents[2]} (TMPDIR): {reason(error)}."
            ) from error
        for path, fault in faults:
            self._leave_out(f"{path}: {fault}", is_damage=True)
        # Archives often keep the whole path of a job's folder.
        while len(inside := _entries([folder])) == 1 and inside[0].is_dir():
            folder = inside[0]
        return folder

    def _leave_out(self, why: str, is_damage: bool) -> None:
        self._warnings.append(self.shown(f"Left out {why}"))
        self._faults += self._warnings[-1:] if is_damage else []

    def _tree(self, level: list[Path]) -> list[Input]:
        """The traces of the shallowest level that has any. Our own exports are the last resort."""
        exports: list[Input] = []
        others: list[Input] = []
        for _ in range(MAX_DEPTH):
            entries = _entries(level)
            inputs = list(filter(None, map(self._candidate, filter(Path.is_file, entries))))
            exports = exports or [file for file in inputs if is_export(file.path)]
            inputs = [file for file in inputs if not is_export(file.path)]
            if traces := list(filter(holds_events, inputs)):
                return traces
            others = others or inputs
            level = [path for path in entries if path.is_dir() and not is_store(path)]
        return exports or others

    def _candidate(self, path: Path) -> Input | None:
        if sidefiles.is_named_as_one(path):
            return None
        try:
            shown = self.shown(str(path))
            file = identify(path, shown if shown != str(path) else None)
        except TraceError as error:
            if looks_like_trace(path) or not isinstance(error, ForeignFileError):
                self._leave_out(str(error), not isinstance(error, ForeignFileError))
            return None
        return None if has_better_twin(file) else file


def _entries(folders: list[Path]) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.iterdir()) if path.name[0] != "."]


def holds_events(file: Input) -> bool:
    """False for settings, a report or a snapshot, which must not disturb the run beside it."""
    if file.format != "chrome-json":
        return file.format != snapshot.FORMAT
    seen = b""
    with contextlib.suppress(TraceError), open_source(file.path) as source:
        while block := source.read(SAMPLE_BYTES):
            if sidefiles.TIMELINE.search(seen := seen + block) or len(seen) > MAX_REPORT_BYTES:
                return True
        # One that is empty or cut off may have been meant as a trace, and the reader will say so.
        is_whole = seen.rstrip().endswith((b"}", b"]")) and b'"' in seen and not source.damage
        return not is_whole and looks_like_trace(file.path)
    return True


def has_better_twin(file: Input) -> bool:
    """Whether a file beside it holds the same recording, and is read in its place."""
    path = file.path
    if file.format == "chrome-json":
        return bool(xplane_twin(path))
    if file.format == "nsight":
        twins = [path.with_suffix(".sqlite")] if path.suffix in (".nsys-rep", ".qdrep") else []
    else:
        outputs = rocprof.outputs(path)
        twins = outputs[: outputs.index(path)] if path in outputs else []
    return any(_stands_for(twin, path) for twin in twins)


def _stands_for(twin: Path, path: Path) -> bool:
    """One that is much older is left from an earlier run with the same name."""
    with contextlib.suppress(TraceError, OSError):
        is_recent = twin.stat().st_mtime > path.stat().st_mtime - TWIN_SECONDS
        return is_recent and detect(twin) in ("nsight", "rocprof")
    return False


def xplane_twin(export: Path) -> Path | None:
    """The XPlane from which JAX made this JSON export."""
    name = export.name.removesuffix(".gz")
    for twin in export.parent.glob("*.xplane.pb"):
        if name in ("perfetto_trace.json", twin.name.replace(".xplane.pb", ".trace.json")):
            return twin
    return None
