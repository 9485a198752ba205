"""Keeps the tables and reports of raw traces between commands, within a size bound."""

import contextlib
import hashlib
import json
import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from dltoolkit.common.errors import DLToolkitError, StoreError
from dltoolkit.common.resources import parse_size
from dltoolkit.models.hardware import table
from dltoolkit.store import layout, stamps
from dltoolkit.store.runs import MANIFEST, StoredRun, encode_manifest, read_run
from dltoolkit.store.staging import staging, write_file

FOLDER_VARIABLE = "DLTOOLKIT_CACHE_DIR"
LIMIT_VARIABLE = "DLTOOLKIT_CACHE_LIMIT"
DEFAULT_LIMIT = "2GB"
IN_USE_SECONDS = 600  # An entry this fresh may be open in another process.

_ENTRY = re.compile(r"[0-9a-f]{32}")
_TAG = "dltoolkit-cache"  # A file in each entry. Those of format 1 have a `checksum` instead.

T = TypeVar("T")
Build = Callable[[Path], None]


@dataclass(frozen=True)
class _CachedRun(StoredRun):
    """Its tables are checked when one is first needed, which for a cached report is never."""

    build: Build
    checked: threading.Event = field(default_factory=threading.Event)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def files(self, table: str, trace_id: str | None = None) -> list[Path]:
        with self.lock:
            if not (self.checked.is_set() or self.is_whole()):
                with layout.writing(self.folder):
                    _make(self.folder, self.build)
                vars(self).pop("manifest", None)
            self.checked.set()
        return self._paths(table, trace_id)


def folder() -> Path:
    if chosen := os.getenv(FOLDER_VARIABLE):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("dltoolkit")


def fetch(identity: str, build: Build, files: Mapping[str, Path]) -> StoredRun:
    """The cached run with this identity, which `build` writes if need be.

    `files` are those whose content must not have changed, by the paths that the manifest has for
    them. Raises `OSError` if the cache cannot be written.
    """
    root, limit = folder() / "runs", _limit_bytes()
    entry = root / hashlib.sha256(f"{identity} {stamps.tables()}".encode()).hexdigest()[:32]
    with contextlib.suppress(StoreError):
        run = read_run(entry)
        if _confirm(run, files):
            with contextlib.suppress(OSError):
                os.utime(entry)
            return _CachedRun(entry, run.run_id, build)
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    _make(entry, build)
    with contextlib.suppress(OSError):  # Another process may be evicting too.
        _evict(root, limit)
    return _CachedRun(entry, read_run(entry).run_id, build)


def _make(entry: Path, build: Build) -> None:
    layout.remove(entry, entry.parent)
    with staging(entry.parent) as scratch:
        build(scratch)
        (scratch / _TAG).touch()
        for path in (scratch, *scratch.rglob("*")):
            with contextlib.suppress(OSError):  # Some file systems have no modes.
                path.chmod(0o700 if path.is_dir() else 0o600)
        layout.publish(scratch, entry)


def _confirm(run: StoredRun, files: Mapping[str, Path]) -> bool:
    """Whether the files are unchanged. Their status is noted, to spare reading them again."""
    known = run.manifest.origins or []
    now = [
        origin.confirmed(files[origin.path]) if origin.path in files else origin for origin in known
    ]
    if None in now:
        return False
    if now != known:
        manifest = replace(run.manifest, origins=list(filter(None, now)))
        with contextlib.suppress(OSError):
            layout.keep_beside(run, MANIFEST, encode_manifest(manifest))
    return True


def remember(run: StoredRun, type_: type[T], make: Callable[[], T]) -> T:
    """The dataclass that `make` derives from a run. It is kept if the run is in the cache."""
    if run.folder.parent != folder() / "runs":
        return make()
    inputs = [stamps.findings()]
    if devices := os.getenv(table.VARIABLE):
        with contextlib.suppress(OSError):
            devices += Path(devices).expanduser().read_text(errors="replace")
        inputs.append(devices)
    digest = hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]
    path = run.folder / f"{type_.__name__.lower()}-{digest}.json.z"  # Packed for the checksum.
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError, zlib.error):
        return msgspec.convert(json.loads(zlib.decompress(path.read_bytes())), type_)
    made = make()
    packed = zlib.compress(json.dumps(msgspec.to_builtins(made)).encode())
    with contextlib.suppress(OSError), staging(run.folder.parent) as scratch:
        write_file(path, packed, 0o600, scratch)
    return made


def _limit_bytes() -> int:
    try:
        return parse_size(os.getenv(LIMIT_VARIABLE) or DEFAULT_LIMIT)
    except DLToolkitError as error:
        raise StoreError(f"{LIMIT_VARIABLE}: {error}") from None


def _evict(root: Path, limit: int) -> None:
    """Remove the least recently used entries past the limit."""
    total = 0
    for entry in sorted(filter(_is_entry, root.iterdir()), key=lambda p: -p.stat().st_mtime):
        total += sum(path.stat().st_size for path in entry.glob("*/*.parquet"))
        if total > limit and time.time() - entry.stat().st_mtime > IN_USE_SECONDS:
            layout.remove(entry, root)


def _is_entry(path: Path) -> bool:
    """The folder may be shared with other programs, which name their files by digests too."""
    if not _ENTRY.fullmatch(path.name) or path.is_symlink():
        return False
    with contextlib.suppress(StoreError):
        return os.path.isfile(path / _TAG) or (
            os.path.isfile(path / "checksum") and bool(read_run(path))
        )
    return False
