"""`batch_into`: a whole archive into one store."""

import os
from collections.abc import Sequence
from pathlib import Path

from dltoolkit.batch import engines
from dltoolkit.batch.coordinator import run_batch
from dltoolkit.batch.engines.base import Slurm
from dltoolkit.common.errors import DLToolkitError, StoreError
from dltoolkit.common.files import PathLike
from dltoolkit.report.batch import BatchResult
from dltoolkit.store import layout

MAX_TASK_SECONDS = 1_000_000  # The system cannot wait much longer in one call.


def batch_into(
    archive: PathLike,
    output: PathLike | None = None,
    *,
    jobs: PathLike | Sequence[PathLike] = (),
    dry_run: bool = False,
    retry: bool = False,
    task_seconds: int = 1800,
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: Slurm | None = None,
    show_progress: bool = False,
) -> BatchResult:
    """Ingest and analyze each run of a tree into the store `output`, unless it is there already.

    `jobs` are files from `sacct`, or CSV files. `dry_run` only finds the runs, on this machine.
    `retry` tries failed inputs again and mends damaged runs. The work is done by `workers` local
    processes, by the Dask cluster at the address `scheduler`, or by `workers` jobs of `slurm`.
    A file whose reading, or a run whose analysis, takes over `task_seconds` becomes a failure.
    Runs that other code made are derived again. To do only that, give the store as `archive`.
    """

    def whole(path: PathLike) -> Path:
        return Path(os.path.abspath(Path(path).expanduser()))

    if not 0 < task_seconds <= MAX_TASK_SECONDS:
        raise DLToolkitError(f"A task's time limit must be from 1 to {MAX_TASK_SECONDS:,} seconds.")
    if dry_run:
        output, engine = None, engines.choose(None if slurm else workers, None, None)
    elif output is None and not layout.is_store(whole(archive)):
        raise StoreError(f"{archive}: where shall its runs go? Give a store with -o, or --dry-run.")
    else:
        output, engine = output or archive, engines.choose(workers, scheduler, slurm)
    files = [whole(path) for path in ([jobs] if isinstance(jobs, str | os.PathLike) else jobs)]
    folder = None if output is None else whole(output)
    outcome = run_batch(whole(archive), folder, engine, files, retry, task_seconds, show_progress)
    return BatchResult(**vars(outcome))
