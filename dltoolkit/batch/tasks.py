"""What workers do. A task writes into a new folder below `work`, and returns its path."""

import gc
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import duckdb

from dltoolkit.batch import summary, survey
from dltoolkit.batch.model import Refusal
from dltoolkit.common.errors import DLToolkitError, StoreError, TraceError, reason
from dltoolkit.common.plugins import Plugins, using
from dltoolkit.common.resources import Resources
from dltoolkit.common.version import __version__
from dltoolkit.ingest import grouping
from dltoolkit.ingest.discover import Input, Plan, digest
from dltoolkit.ingest.enrich import enrich
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.rederive import rederive
from dltoolkit.ingest.run import manifest_of, origins_of
from dltoolkit.ingest.stage import Options
from dltoolkit.ingest.trace import Identity, ingest_trace
from dltoolkit.store import stamps
from dltoolkit.store.runs import StoredRun, write_manifest

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    archive: Path
    work: Path
    version: str
    plugins: Plugins = field(default_factory=Plugins)
    stamp: str = field(default_factory=lambda: stamps.tables())


@dataclass(frozen=True)
class Assembly:
    """A run whose traces have been read, each by itself."""

    plan: Plan
    traces: list[Identity]
    tables: Path  # Holds a folder for each trace.
    job_id: str | None


def attempt(context: Context, task: Callable[..., T], *arguments: object) -> T | Refusal:
    """Whatever goes wrong with one input is a result. Only an unfit worker is an error."""
    if (context.version, context.stamp) != (__version__, stamps.tables()):
        raise StoreError(
            f"A worker has other code than this DLToolkit {context.version}, and calls it "
            f"{__version__}. Install the same there."
        )
    for path in (context.work, context.archive, *context.plugins.files):
        if not path.exists():
            raise StoreError(f"{path}: a worker cannot see it. Workers need this machine's paths.")
    work = context.work / uuid.uuid4().hex
    try:
        work.mkdir()
        with using(context.plugins):
            return task(work, *arguments)
    except Exception as error:
        shutil.rmtree(work, ignore_errors=True)
        return _refusal(error)
    finally:
        gc.collect(1)


def _refusal(error: Exception) -> Refusal:
    root = error
    while isinstance(root.__cause__, Exception):
        root = root.__cause__
    if isinstance(root, MemoryError | duckdb.OutOfMemoryException):
        return Refusal("crashed", f"ran out of memory: {reason(root)}")
    if isinstance(error, TraceError):
        return Refusal("refused", str(error))
    if isinstance(root, OSError | duckdb.IOException):
        return Refusal(
            "unwritten", f"its tables or working files were not written: {reason(root)}."
        )
    name = "" if isinstance(error, DLToolkitError) else f"{type(error).__name__}: "
    return Refusal("error", f"{name}{reason(error)}")


def trace_id(file: Input) -> str:
    return digest(file.fingerprint)[:16]


def recording_id(trace: Identity) -> str:
    return digest(grouping.recording(trace))[:16]


def read(work: Path, file: Input) -> tuple[Identity, Path] | Refusal:
    """Which run the trace belongs to is not known yet."""
    folder = work / trace_id(file)
    try:
        return ingest_trace(file, "", folder, Options(), Resources(), lambda _: None), folder
    except TraceError as error:
        shutil.rmtree(work, ignore_errors=True)
        return survey.refusal(file.path, file.stored_path, error)


def assemble(work: Path, run: Assembly) -> Path:
    """Works on copies of the tables, since it changes them and may be run again."""
    plan = run.plan
    origins = origins_of(plan.inputs, plan.side_files)
    linked = Linked(work, run.traces, list(plan.side_files), Options(), list(plan.warnings))
    for trace in run.traces:
        shutil.copytree(run.tables / trace.trace_id, work / trace.trace_id)
        _name_run(linked, trace.trace_id, plan.run_id)
    enrich(linked)
    manifest = replace(
        manifest_of(plan, linked, origins, plan.warnings),
        job_id=run.job_id,
        paths=[file.stored_path for file in plan.inputs],
        recordings=sorted(map(recording_id, run.traces)),
    )
    write_manifest(work, manifest)
    summarize(work, StoredRun(work, plan.run_id))
    return work


def summarize(work: Path, run: StoredRun) -> Path:
    (work / summary.FILE).write_bytes(summary.encode(run, summary.make(run)))
    return work / summary.FILE


def update(work: Path, run: StoredRun) -> Path:
    """Derive the tables of a run again, and analyze it."""
    rederive(run, work)
    summarize(work, StoredRun(work, run.run_id))
    return work


def _name_run(run: Linked, trace: str, run_id: str) -> None:
    from dltoolkit.db.arrays import strings

    run.writer(trace).rewrite("traces", lambda row: {**row, "run_id": strings([run_id])})
