"""A store on disk: plain Parquet, one folder for each run, written atomically.

STORE/dltoolkit.json                             the format version
STORE/runs/<run_id>/run.json                     the run's manifest
STORE/runs/<run_id>/<trace_id>/<table>.parquet
"""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from dltoolkit.common.errors import StoreError, reason
from dltoolkit.store.schema import FORMAT_VERSION, TABLES

MARKER = "dltoolkit.json"
RUNS = "runs"
MANIFEST = "run.json"
STAGING_PREFIX = ".staging-"


@dataclass(frozen=True)
class Manifest:
    run_id: str
    name: str
    source: str  # The file or folder that was ingested.
    fingerprints: list[str]  # Of the files in it.
    trace_ids: list[str]
    warnings: list[str]  # About the run as a whole; each trace has its own too.
    modified_ns: int | None = None  # Of the oldest file.
    job_id: str | None = None  # As the path names it.
    # Only `batch` fills these. They tell it that a file has changed, or has moved.
    paths: list[str] = field(default_factory=list)
    recordings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    run_id: str

    @cached_property
    def manifest(self) -> Manifest:
        """Read when first needed, so that a query over thousands of runs need not open each."""
        try:
            return _read_manifest(self.folder)
        except (OSError, ValueError, TypeError) as error:
            raise StoreError(
                f"{self.folder}: is damaged or unreadable: {reason(error)}. Ingest the run again."
            ) from error

    def files(self, table: str) -> list[Path]:
        return [self.folder / trace / f"{table}.parquet" for trace in self.manifest.trace_ids]

    def size(self) -> int:
        """The bytes of its tables on disk."""
        return sum(path.stat().st_size for path in self.folder.glob("*/*.parquet"))

    def is_whole(self) -> bool:
        """Whether every table's file is there, up to Parquet's closing mark."""
        try:
            for table in TABLES:
                for path in self.files(table):
                    with path.open("rb") as file:
                        file.seek(-4, os.SEEK_END)
                        if file.read() != b"PAR1":
                            return False
        except (OSError, StoreError):
            return False
        return True


def is_store(path: Path) -> bool:
    return os.path.isfile(path / MARKER)


def read_runs(store: Path) -> list[StoredRun]:
    try:
        version = json.loads((store / MARKER).read_bytes())["format_version"]
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{store}: has format version {version}, and this DLToolkit reads up to "
                f"{FORMAT_VERSION}. Upgrade it."
            )
        entries = os.scandir(store / RUNS) if (store / RUNS).exists() else ()
        names = sorted(entry.name for entry in entries if entry.is_dir() and entry.name[0] != ".")
        return [StoredRun(store / RUNS / name, name) for name in names]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"{store}: the store is damaged or unreadable: {reason(error)}."
        ) from error


def read_run(folder: Path) -> StoredRun:
    return StoredRun(folder, _read_manifest(folder).run_id)


def _read_manifest(folder: Path) -> Manifest:
    try:  # Python's parser, since a path may not be UTF-8.
        return msgspec.convert(json.loads((folder / MANIFEST).read_bytes()), Manifest)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_text(json.dumps(asdict(manifest), indent=1))


@contextlib.contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A new hidden folder in `parent`. It is removed on exit, unless it was renamed."""
    folder = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, target: Path) -> None:
    """Rename a finished folder. If another process got there first, its equal copy stays."""
    try:
        staged.rename(target)
    except OSError:
        if not (target / MANIFEST).exists():
            raise


@contextlib.contextmanager
def writing(store: Path) -> Iterator[None]:
    """Turns the system's errors into ours."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"{store}: cannot be written: {reason(error)}.") from error


def create(store: Path) -> None:
    """Make a store, unless it is one. Several processes may do so at once."""
    _refuse_other_files(store)
    if not is_store(store):
        store.mkdir(parents=True, exist_ok=True)
        with staging(store) as scratch:
            (scratch / MARKER).write_text(json.dumps({"format_version": FORMAT_VERSION}))
            (scratch / MARKER).replace(store / MARKER)
    (store / RUNS).mkdir(exist_ok=True)


@contextlib.contextmanager
def adding_run(store: Path, run_id: str) -> Iterator[Path]:
    """A folder to write a run into. The store, new or not, changes only if the block succeeds."""
    created = [folder for folder in (store, *store.parents) if not os.path.lexists(folder)]
    try:
        with writing(store):
            _refuse_other_files(store)
            store.mkdir(parents=True, exist_ok=True)
            with staging(store) as scratch:
                (scratch / "run").mkdir()
                yield scratch / "run"
                create(store)
                publish(scratch / "run", store / RUNS / run_id)
    finally:
        for folder in created:
            with contextlib.suppress(OSError):
                folder.rmdir()  # Only if nothing came of it.


def _refuse_other_files(store: Path) -> None:
    # The marker is looked for last: another process writes it before anything else.
    if store.exists() and _holds_other_files(store) and not is_store(store):
        raise StoreError(f"{store}: exists and is not a store. Give a new or empty folder.")


def _holds_other_files(path: Path) -> bool:
    return not path.is_dir() or any(not p.name.startswith(STAGING_PREFIX) for p in path.iterdir())


def remove(folder: Path, scratch_parent: Path) -> None:
    """Take a run away at once, so that no reader sees half of it."""
    with contextlib.suppress(OSError), staging(scratch_parent) as scratch:
        folder.rename(scratch / "removed")
