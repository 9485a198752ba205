"""What batches have done, so that the next one can leave it alone.

STORE/batch/lock
STORE/batch/units/<digest>.json    a unit that is finished, and the stamp of its files
STORE/batch/files/<trace_id>.json  what reading a file gave
STORE/batch/read/<trace_id>/       its tables, until its run is stored
STORE/batch/work/                  what tasks are writing

Every entry appears by a rename. Losing one costs only the time to make it again.
"""

import contextlib
import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dltoolkit.batch.model import Refusal
from dltoolkit.batch.result import Failure
from dltoolkit.batch.tasks import trace_id
from dltoolkit.ingest.discover import Input, digest
from dltoolkit.ingest.trace import Identity
from dltoolkit.store import access, checksums, layout, stamps
from dltoolkit.store.staging import write_file

ABANDONED_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Record:
    source: str
    stamp: str | None  # None if something failed that may work next time.
    run_ids: list[str]
    failures: list[Failure]
    passed_over: int
    version: str  # The stamp of the code that read its files.


class Ledger:
    def __init__(self, folder: Path, work: Path) -> None:
        self.work = work
        self._store = folder.parent
        self.tables = folder / "read"
        self._units, self._files = folder / "units", folder / "files"
        for path in (self.tables, self._units, self._files):
            path.mkdir(access.mode_of(self._store), exist_ok=True)
        work.mkdir(0o700)
        self.records: dict[str, Record] = {}
        for path in self._units.glob("[!.]*.json"):
            with contextlib.suppress(KeyError, TypeError):
                values = _load(path)
                values["failures"] = [Failure(**failure) for failure in values["failures"]]
                self.records[values["source"]] = Record(**values)

    def record(self, record: Record) -> None:
        self._save(self._units / f"{digest(record.source)}.json", asdict(record))
        self.records[record.source] = record

    def forget(self, source: str) -> None:
        (self._units / f"{digest(source)}.json").unlink(missing_ok=True)
        del self.records[source]

    def note(self, file: Input, outcome: tuple[Identity, Path] | Refusal) -> None:
        """Take over what `tasks.read` made."""
        if isinstance(outcome, Refusal):
            values = vars(outcome)
        else:
            trace, folder = outcome
            values = {key: value for key, value in vars(trace).items() if key != "file"}
            if self.recall(file) != trace:  # Other code, or other content, gave what is there.
                self.drop_tables(trace)
            if not self.has_tables(trace):
                folder.rename(self.tables / trace.trace_id)
            shutil.rmtree(folder.parent, ignore_errors=True)
        self._save(self._files / f"{trace_id(file)}.json", values | {"version": stamps.tables()})

    def recall(self, file: Input) -> Identity | Refusal | None:
        values = _load(self._files / f"{trace_id(file)}.json")
        if values.pop("version", None) == stamps.tables():
            with contextlib.suppress(TypeError):
                return Refusal(**values) if "cause" in values else Identity(file, **values)
        return None

    def has_tables(self, trace: Identity) -> bool:
        return (self.tables / trace.trace_id).is_dir()

    def drop_tables(self, trace: Identity) -> None:
        self.discard(self.tables / trace.trace_id)

    def discard(self, folder: Path) -> None:
        """At once, so that a kill never leaves half of a folder under its name."""
        doomed = self.work / uuid.uuid4().hex
        with contextlib.suppress(FileNotFoundError):
            folder.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)

    def _save(self, path: Path, values: dict[str, Any]) -> None:
        write_file(path, checksums.to_json(values), layout.file_mode(self._store), self.work)


@contextlib.contextmanager
def opened(store: Path, say: Callable[[str], None]) -> Iterator[Ledger]:
    """Waits for another batch to end, and clears away what killed ones left."""
    folder = store / "batch"
    for path in (folder, folder / "work"):
        path.mkdir(access.mode_of(store), exist_ok=True)
    if not (folder / "lock").exists():
        (folder / "lock").touch(layout.file_mode(store))
    with (folder / "lock").open("a") as lock:
        alone = _lock(lock.fileno(), say)
        left = list((folder / "work").iterdir())
        ledger = Ledger(folder, folder / "work" / uuid.uuid4().hex)
        try:
            for path in left:
                with contextlib.suppress(FileNotFoundError):
                    if alone or time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                        ledger.discard(path)
            yield ledger
        finally:
            shutil.rmtree(ledger.work, ignore_errors=True)


def _lock(descriptor: int, say: Callable[[str], None]) -> bool:
    """False where the file system has no locks. Two batches then repeat each other's work."""
    if os.name != "posix":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            return False
        say("Waiting for another batch on this store to end.")
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return True


def _load(path: Path) -> dict[str, Any]:
    try:
        return checksums.from_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
