"""The one guard between a result and the file that the user named for it.

Every command and every Python method writes through `writing`. A slip on the command line, such as
`--html run/*.json`, must not cost a trace that took a job to make.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from dltoolkit.common.errors import ForeignFileError, StoreError, TraceError, reason
from dltoolkit.common.files import PathLike, is_export, is_stream, replacing
from dltoolkit.ingest import archives, sidefiles
from dltoolkit.ingest.formats import detect
from dltoolkit.ingest.source import open_source
from dltoolkit.store import layout

_PLAIN = (".txt", ".log", ".out")  # Any text may have these endings.
_TEXT_FORMS = {
    "text": (".txt",),
    "table": (".txt",),
    "json": (".json",),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm"),
    "csv": (".csv",),
    "svg": (".svg",),
}
_BINARY_FORMS = {
    "parquet": (".parquet",),
    "pftrace": (".pftrace", ".perfetto-trace", ".pb"),
    "pdf": (".pdf",),
    "png": (".png",),
}
_ENDINGS = _TEXT_FORMS | _BINARY_FORMS
# An ending that is in no list, as in `report.v2`, claims no format.
_KNOWN = {*_PLAIN, *(ending for endings in _ENDINGS.values() for ending in endings)}
_KNOWN |= {".gz", ".tgz", ".zst", ".xz", ".bz2", ".zip", ".tar", ".tsv", ".jsonl", ".xml"}
_KNOWN |= {".xlsx", ".xls", ".docx", ".jpg", ".jpeg", ".sqlite", ".db", ".nsys-rep"}
_KNOWN |= {".py", ".ipynb", ".sh", ".sbatch", ".sql", ".yaml", ".yml", ".toml"}
_KNOWN |= {".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".npy", ".npz", ".h5", ".nc"}

_STORE_FOLDERS = (layout.RUNS, "fleet", "batch", ".replaced")
_OF_A_TIMELINE = re.compile(rb'"(traceEvents|ph)"\s*:')
_BLOCK_BYTES = 1 << 20


@contextlib.contextmanager
def writing(path: PathLike, form: str, inputs: Iterable[PathLike] = ()) -> Iterator[IO[Any]]:
    """The file for a result of this form, such as `html`. It appears once the block has ended."""
    path = Path(path).expanduser()
    check(path, inputs, form)
    with replacing(path, binary=form in _BINARY_FORMS) as file:
        yield file


def check(path: Path, inputs: Iterable[PathLike] = (), form: str | None = None) -> None:
    """Refuse an output that would destroy something, or whose name promises another form."""
    try:
        fault = _harm(path, inputs, form)
    except OSError as error:
        raise StoreError(f"{path}: cannot be written: {reason(error)}.") from error
    if fault:
        raise StoreError(f"{path}: {fault}, and was left alone. Give the output another name.")
    ending = path.suffix.lower()
    if form and ending in _KNOWN - {*_ENDINGS[form], *(_PLAIN if form in _TEXT_FORMS else ())}:
        raise StoreError(
            f"{path}: ends in {ending}, but the output is {form}. End its name in "
            f"{_ENDINGS[form][0]}."
        )


def _harm(path: Path, inputs: Iterable[PathLike], form: str | None) -> str | None:
    if store := _store_of(Path(os.path.realpath(path))):
        return f"belongs to the store {store}"
    if not path.is_file():
        return None
    if any(os.path.exists(given) and path.samefile(given) for given in inputs):
        return "is an input"
    if is_stream(path):
        return None
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):  # Root may write anything.
        return "is read-only"
    if form in (None, "pftrace") and is_export(path):
        return None
    return _recorded_content(path)


def _store_of(path: Path) -> Path | None:
    """A report may be saved in a store's folder, but not among the store's own files."""
    for part in (path, *path.parents):
        if part.name in (layout.MARKER, *_STORE_FOLDERS) and layout.is_store(part.parent):
            return part.parent
    return None


def _recorded_content(path: Path) -> str | None:
    if sidefiles.is_named_as_one(path) or sidefiles.given([path])[0]:
        return "is a side file of a trace"
    try:
        if archives.is_archive_inside(path):
            return "is an archive, which may hold traces"
        return "is a trace" if detect(path) != "chrome-json" or _has_events(path) else None
    except ForeignFileError:
        return None
    except TraceError:
        return "cannot be read to see whether it is a trace"


def _has_events(path: Path) -> bool:
    """Whether JSON is a timeline, as our reports and rows are not. Any metadata may come first."""
    with open_source(path) as source:
        tail = b""
        while block := source.read(_BLOCK_BYTES):
            if _OF_A_TIMELINE.search(tail + block):
                return True
            tail = block[-64:]
    return False
