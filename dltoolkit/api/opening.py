"""From a path to stored runs: `open` and `ingest_into`."""

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dltoolkit.analyses import all_analyses
from dltoolkit.api import updating
from dltoolkit.api.run import Run, listed
from dltoolkit.common import progress
from dltoolkit.common.errors import DLToolkitError, StoreError, reason
from dltoolkit.common.files import PathLike
from dltoolkit.db.database import literal
from dltoolkit.ingest.archives import ENDING
from dltoolkit.ingest.discover import Plan, discover
from dltoolkit.ingest.stage import Options
from dltoolkit.store import cache, layout, origins
from dltoolkit.store.catalog import Catalog, FleetTables
from dltoolkit.store.runs import StoredRun, read_run
from dltoolkit.store.staging import temporary


def open(
    path: PathLike,
    *,
    run: str | None = None,
    side_files: Sequence[PathLike] = (),
    strict: bool = False,
    trace_processor: PathLike | None = None,
    step: str | None = None,
    step_count: int | None = None,
    show_progress: bool = False,
) -> Run:
    """Open a trace file, a folder or archive that holds one run, or a store.

    `run` picks one run of a store, by its id or its job's. `side_files` are those that do not lie
    beside the trace, such as compile logs. `strict` refuses a damaged file instead of repairing it.
    `trace_processor` names Perfetto's program of that name, to read with it instead.
    `step` names the annotation, function or operator that starts each step, and `step_count` says
    how many times the loop ran; use them where the steps that were inferred are wrong.
    """
    path, sides = Path(path).expanduser(), [Path(side) for side in side_files]
    options = _options(strict, trace_processor, step, step_count)
    inputs: list[Path] = []
    with contextlib.ExitStack() as cleanup:
        folder = path.absolute() if layout.is_store(path) else None
        if folder:
            runs = _stored(folder, run, options, show_progress, cleanup)
        else:
            raw, inputs = _raw(path, sides, options, show_progress, cleanup)
            runs = [raw] if run is None else [_pick([raw], run, path)]
        fleet = _fleet_tables(folder, runs, run is None, len(runs) <= updating.MAX_UPDATED)
        return Run(str(path), runs, fleet, cleanup.pop_all(), inputs=[path, *sides, *inputs])


def ingest_into(
    path: PathLike,
    output: PathLike,
    *,
    side_files: Sequence[PathLike] = (),
    strict: bool = False,
    trace_processor: PathLike | None = None,
    step: str | None = None,
    step_count: int | None = None,
    show_progress: bool = False,
) -> str:
    """Add a run to the store `output`, which is created if need be, and return the run's id.

    A run that is already there stays as it is. One whose folder has since gained files is replaced.
    One whose files have since been purged or cut is kept, with a warning, and its id is returned.
    """
    from dltoolkit.batch.holdings import Holdings, is_unchanged

    path, output = Path(path).expanduser(), Path(output).expanduser().absolute()
    options = _options(strict, trace_processor, step, step_count)
    if layout.is_store(path):
        raise StoreError(f"{path}: is already a store. Give a trace file or a folder of them.")
    with discover(path, [Path(side) for side in side_files]) as plan:
        holdings = Holdings(output)
        while (same := holdings.runs.get(plan.run_id)) and same.is_whole():
            if not is_unchanged(same, plan):
                plan = replace(plan, edition=plan.edition + 1)
                continue
            steps_as_asked = (same.manifest.step, same.manifest.step_count) == (step, step_count)
            if not (same.is_fresh and steps_as_asked):
                break
            if strict:
                updating.refuse_damaged(same)
            return plan.run_id
        with layout.preparing(output) as folder:
            _read(plan, folder, options, show_progress)
            outcome = holdings.add(folder)
    for warning in outcome.warnings:
        updating.warn(warning, show_progress)
    return outcome.run_id


def _options(
    strict: bool, trace_processor: PathLike | None, step: str | None, step_count: int | None
) -> Options:
    if step_count is not None and step_count < 1:
        raise DLToolkitError(f"{step_count} is no number of steps. Give a whole number from 1.")
    binary = None if trace_processor is None else os.fspath(trace_processor)
    return Options(strict, binary, step, step_count)


def _stored(
    folder: Path,
    wanted: str | None,
    options: Options,
    show_progress: bool,
    cleanup: contextlib.ExitStack,
) -> list[StoredRun]:
    if options.step or options.step_count:
        raise StoreError(
            f"{folder}: its steps were fixed when it was ingested. "
            "Give --step or --step-count to `dltoolkit ingest`."
        )
    runs = layout.read_runs(folder)
    if wanted is not None:
        runs = [_pick(runs, _run_of_job(folder, runs, wanted) or wanted, folder)]
    runs = updating.up_to_date(folder, runs, cleanup, show_progress)
    for run in runs if options.strict else ():
        updating.refuse_damaged(run)
    return runs


def _read(plan: Plan, folder: Path, options: Options, show_progress: bool) -> None:
    from dltoolkit.ingest.run import ingest_run

    total = sum(file.path.stat().st_size for file in plan.inputs)
    with progress.reading(total, show_progress) as advance:
        ingest_run(plan, folder, options, advance)


def _raw(
    path: Path,
    sides: list[Path],
    options: Options,
    show_progress: bool,
    cleanup: contextlib.ExitStack,
) -> tuple[StoredRun, list[Path]]:
    """The run of a path that is no store, by way of the cache, and the files that it reads."""
    planned = functools.cache(lambda: cleanup.enter_context(discover(path, sides)))
    files: dict[str, Path] = {}
    if ENDING.search(path.name) and os.path.isfile(path) and os.access(path, os.R_OK) and not sides:
        identity: object = os.path.abspath(path), origins.state(path)  # Spares unpacking it.
    else:
        identity, files = (planned().run_id, planned().warnings), planned().files

    def build(folder: Path) -> None:
        _read(planned(), folder, options, show_progress)

    try:
        return cache.fetch(ascii((identity, options)), build, files), [*files.values()]
    except (OSError, StoreError) as error:
        # A home folder at its quota shows only once tables are written.
        cause = error.__cause__ if isinstance(error, StoreError) else error
        if not isinstance(cause, OSError):
            raise
        warning = (
            f"The cache in {cache.folder()} cannot be written ({reason(cause)}), so every command "
            "reads the trace again. Set DLTOOLKIT_CACHE_DIR to a folder of yours."
        )
    folder = cleanup.enter_context(temporary())
    plan = replace(planned(), warnings=[*planned().warnings, warning])
    _read(plan, folder, options, show_progress)
    return read_run(folder), [*files.values()]


def _fleet_tables(
    folder: Path | None, runs: list[StoredRun], whole: bool, renew: bool
) -> FleetTables:
    """`batch/` is imported only once SQL names a fleet table."""

    @functools.cache
    def reader() -> FleetTables:
        from dltoolkit.batch.index import Reader

        return Reader(folder, runs, whole, renew)

    return lambda db, table: reader()(db, table)


def _run_of_job(folder: Path, runs: list[StoredRun], job_id: str) -> str | None:
    if not job_id[:1].isdecimal() or any(run.run_id == job_id for run in runs):
        return None
    with contextlib.closing(
        Catalog(runs, all_analyses(), _fleet_tables(folder, runs, whole=True, renew=False))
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
