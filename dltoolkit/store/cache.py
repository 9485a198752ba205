"""Keeps the tables and reports of raw traces between commands, within a size bound."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from isal import isal_zlib

from dltoolkit.common.errors import DLToolkitError, StoreError
from dltoolkit.common.files import replacing
from dltoolkit.common.resources import parse_size
from dltoolkit.models.hardware import table
from dltoolkit.store import layout, library
from dltoolkit.store.layout import StoredRun

FOLDER_VARIABLE = "DLTOOLKIT_CACHE_DIR"
LIMIT_VARIABLE = "DLTOOLKIT_CACHE_LIMIT"
DEFAULT_LIMIT = "2GB"
IN_USE_SECONDS = 600  # An entry this fresh may be open in another process.
ABANDONED_SECONDS = 24 * 3600

_BUILDERS = ("store/schema", "ingest", "models")
_CHECKSUM = "checksum"
_ENTRY = re.compile(r"[0-9a-f]{32}")

T = TypeVar("T")


def folder() -> Path:
    if chosen := os.getenv(FOLDER_VARIABLE):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("dltoolkit")


def fetch(identity: str, build: Callable[[Path], None]) -> StoredRun:
    """The cached run with this identity, which `build` writes if need be.

    Raises `OSError` if the cache cannot be written.
    """
    root, limit = folder() / "runs", _limit_bytes()
    entry = root / hashlib.sha256(f"{identity} {_stamp(*_BUILDERS)}".encode()).hexdigest()[:32]
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if (entry / _CHECKSUM).read_text() == _checksum(entry):
            with contextlib.suppress(OSError):
                entry.touch()
            return layout.read_run(entry)
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    if entry.exists():
        layout.remove(entry, root)
    with layout.staging(root) as scratch:
        build(scratch)
        (scratch / _CHECKSUM).write_text(_checksum(scratch))
        layout.publish(scratch, entry)
    with contextlib.suppress(OSError):  # Another process may be evicting too.
        _evict(root, limit)
    return layout.read_run(entry)


def remember(run: StoredRun, type_: type[T], make: Callable[[], T]) -> T:
    """The dataclass that `make` derives from a run. It is kept if the run is in the cache."""
    if run.folder.parent != folder() / "runs":
        return make()
    inputs: list[object] = [_stamp("."), [p.stat().st_mtime_ns for p in library.paths().values()]]
    if devices := os.getenv(table.VARIABLE):
        with contextlib.suppress(OSError):
            devices += Path(devices).expanduser().read_text(errors="replace")
        inputs.append(devices)
    digest = hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]
    path = run.folder / f"{type_.__name__.lower()}-{digest}.json.z"  # Packed for the checksum.
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError, zlib.error):
        return msgspec.convert(json.loads(zlib.decompress(path.read_bytes())), type_)
    made = make()
    with contextlib.suppress(StoreError, OSError), replacing(path, binary=True) as file:
        file.write(zlib.compress(json.dumps(msgspec.to_builtins(made)).encode()))
    return made


def _checksum(entry: Path) -> str:
    total = 0
    for path in (entry / layout.MANIFEST, *sorted(entry.glob("*/*.parquet"))):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                total = isal_zlib.crc32(block, total)
    return str(total)


def _limit_bytes() -> int:
    try:
        return parse_size(os.getenv(LIMIT_VARIABLE) or DEFAULT_LIMIT)
    except DLToolkitError as error:
        raise StoreError(f"{LIMIT_VARIABLE}: {error}") from None


def _stamp(*packages: str) -> int:
    """Changes with every installation, so that results made by other code are not reused."""
    package = Path(__file__).parents[1]
    sources = (path for name in packages for path in package.glob(f"{name}/**/*.py"))
    return sum(path.stat().st_mtime_ns for path in sources)


def _evict(root: Path, limit: int) -> None:
    """Remove the least recently used entries past the limit, and what killed processes left."""
    total = 0
    for entry in sorted(root.iterdir(), key=lambda path: -path.stat().st_mtime):
        age = time.time() - entry.stat().st_mtime
        if entry.name.startswith(layout.STAGING_PREFIX) and age > ABANDONED_SECONDS:
            shutil.rmtree(entry, ignore_errors=True)
        elif _ENTRY.fullmatch(entry.name):
            total += sum(path.stat().st_size for path in entry.glob("*/*.parquet"))
            if total > limit and age > IN_USE_SECONDS:
                layout.remove(entry, root)
