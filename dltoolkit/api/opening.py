"""From a path to stored runs: `open` and `ingest_into`."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dltoolkit.analyses import all_analyses
from dltoolkit.api.run import Run, listed
from dltoolkit.common import progress
from dltoolkit.common.errors import StoreError, reason
from dltoolkit.common.files import PathLike
from dltoolkit.db.database import literal
from dltoolkit.ingest.discover import Plan, discover
from dltoolkit.ingest.stage import Options
from dltoolkit.store import cache, layout
from dltoolkit.store.catalog import Catalog, FleetTables
from dltoolkit.store.layout import StoredRun


def open(
    path: PathLike,
    *,
    run: str | None = None,
    side_files: Sequence[PathLike] = (),
    strict: bool = False,
    trace_processor: PathLike | None = None,
    show_progress: bool = False,
) -> Run:
    """Open a trace file, a folder that holds one run, or a store.

    `run` picks one run of a store, by its id or its job's. `side_files` are those that do not lie
    beside the trace, such as compile logs. `strict` refuses a damaged file instead of repairing it.
    `trace_processor` names Perfetto's program of that name, to read with it instead.
    """
    path = Path(path).expanduser()
    cleanup = contextlib.ExitStack()
    folder = path.absolute() if layout.is_store(path) else None
    if folder:
        runs = layout.read_runs(folder)
    else:
        with discover(path, [Path(side) for side in side_files]) as plan:
            runs = [_cached(plan, _options(strict, trace_processor), show_progress, cleanup)]
    if run is not None:
        runs = [_pick(runs, _run_of_job(folder, runs, run) or run, path)]
    return Run(str(path), runs, _fleet_tables(folder, runs, whole=run is None), cleanup)


def ingest_into(
    path: PathLike,
    output: PathLike,
    *,
    side_files: Sequence[PathLike] = (),
    strict: bool = False,
    trace_processor: PathLike | None = None,
    show_progress: bool = False,
) -> str:
    """Add a run to the store `output`, which is created if need be, and return the run's id.

    A run that is already there stays as it is. One whose folder has since gained files is replaced.
    """
    path, output = Path(path).expanduser(), Path(output).expanduser().absolute()
    if layout.is_store(path):
        raise StoreError(f"{path}: is already a store. Give a trace file or a folder of them.")
    with discover(path, [Path(side) for side in side_files]) as plan:
        earlier = layout.read_runs(output) if layout.is_store(output) else []
        same = next((run for run in earlier if run.run_id == plan.run_id), None)
        if same and same.is_whole():
            return plan.run_id
        with layout.adding_run(output, plan.run_id) as folder:
            _read(plan, folder, _options(strict, trace_processor), show_progress)
            if same:
                layout.remove(same.folder, output)
    fingerprints = {file.fingerprint for file in plan.inputs}
    for run in earlier:
        with contextlib.suppress(StoreError):  # Another run's damage does not concern this one.
            of_batch = bool(run.manifest.paths)
            if (of_batch or run.manifest.source == plan.source) and (
                run.run_id != plan.run_id and set(run.manifest.fingerprints) <= fingerprints
            ):
                layout.remove(run.folder, output)
    return plan.run_id


def _options(strict: bool, trace_processor: PathLike | None) -> Options:
    return Options(strict, None if trace_processor is None else os.fspath(trace_processor))


def _read(plan: Plan, folder: Path, options: Options, show_progress: bool) -> None:
    from dltoolkit.ingest.run import ingest_run

    total = sum(file.path.stat().st_size for file in plan.inputs)
    with progress.reading(total, show_progress) as advance:
        ingest_run(plan, folder, options, advance)


def _cached(
    plan: Plan, options: Options, show_progress: bool, cleanup: contextlib.ExitStack
) -> StoredRun:
    try:
        return cache.fetch(
            ascii((plan.run_id, plan.warnings, options)),
            lambda folder: _read(plan, folder, options, show_progress),
        )
    except (OSError, StoreError) as error:
        # A home folder at its quota shows only once tables are written.
        cause = error.__cause__ if isinstance(error, StoreError) else error
        if not isinstance(cause, OSError):
            raise
        warning = (
            f"The cache in {cache.folder()} cannot be written ({reason(cause)}), so every command "
            "reads the trace again. Set DLTOOLKIT_CACHE_DIR to a folder of yours."
        )
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dltoolkit-")))
    _read(replace(plan, warnings=[*plan.warnings, warning]), folder, options, show_progress)
    return layout.read_run(folder)


def _fleet_tables(folder: Path | None, runs: list[StoredRun], whole: bool) -> FleetTables:
    """`batch/` is imported only once SQL names a fleet table."""

    @functools.cache
    def reader() -> FleetTables:
        from dltoolkit.batch.index import Reader

        return Reader(folder, runs, whole)

    return lambda db, table: reader()(db, table)


def _run_of_job(folder: Path | None, runs: list[StoredRun], job_id: str) -> str | None:
    if not (folder and job_id[:1].isdecimal()) or any(run.run_id == job_id for run in runs):
        return None
    with contextlib.closing(
        Catalog(runs, all_analyses(), _fleet_tables(folder, runs, whole=True))
    ) as catalog:
        found = catalog.rows(f"SELECT run_id FROM runs WHERE job_id = {literal(job_id)}")
    if found[1:]:
        ids = listed([row["run_id"] for row in found])
        raise StoreError(f"{folder}: job {job_id} has several runs. Pick one:{ids}")
    return found[0]["run_id"] if found else None


def _pick(runs: list[StoredRun], wanted: str, path: Path) -> StoredRun:
    """The run with this id, or the only one whose id starts so."""
    ids = {run.run_id: run for run in runs}
    matches = [wanted] if wanted in ids else [name for name in ids if name.startswith(wanted)]
    if len(matches) != 1:
        fault = "several runs that start with" if matches else "no run"
        raise StoreError(f"{path}: has {fault} {wanted!r}. Its runs:{listed(matches or list(ids))}")
    return ids[matches[0]]
