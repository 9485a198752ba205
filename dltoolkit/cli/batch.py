"""The `batch` command."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import dltoolkit
from dltoolkit.cli import options, output
from dltoolkit.cli.limits import limited
from dltoolkit.common.errors import DLToolkitError

FAILED_INPUTS = 1


def _for_slurm(kind: Any, metavar: str, meaning: str) -> Any:
    return Annotated[kind, typer.Option(metavar=metavar, help=f"With --slurm: {meaning}")]


@limited
@options.adding(
    partition=_for_slurm(str, "NAME", "where the jobs run."),
    account=_for_slurm(str, "NAME", "the account to charge."),
    cores=_for_slurm(int, "N", "a job's cores, and workers. Default: 1."),
    memory=_for_slurm(str, "SIZE", "a job's memory. Default: 3G a core."),
    time=_for_slurm(str, "HH:MM:SS", "a job's limit. Default: 1 hour."),
    interface=_for_slurm(str, "NAME", "the network of the nodes, such as ib0. Default: loopback."),
    sbatch=_for_slurm(list[str], "OPTION", "another option of sbatch."),
)
def batch(
    archive: Annotated[
        Path,
        typer.Argument(
            metavar="ARCHIVE",
            help="A tree of traces, tar and zip files; or a store, to bring it up to date.",
        ),
    ],
    store: Annotated[Path | None, options.output_to("STORE", "Created if need be.")] = None,
    jobs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The jobs' users, GPUs and times: from sacct, or a CSV."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show which files form each run, and store nothing.")
    ] = False,
    retry: Annotated[
        bool, typer.Option("--retry", help="Try failed inputs again, and mend damaged runs.")
    ] = False,
    task_seconds: Annotated[
        int,
        typer.Option(
            metavar="N",
            show_default=False,
            help="Give up on a file or run that takes longer. Default: 1800.",
        ),
    ] = 1800,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Processes (default: one a core), or Slurm jobs (4)."),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Use this Dask cluster. A scheduler file will do."),
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Start workers as Slurm jobs.")] = False,
    **for_slurm: Any,
) -> None:
    """Ingest and analyze every run of an archive into one store."""
    if for_slurm and not slurm:
        raise DLToolkitError(f"--{next(iter(for_slurm))} is an option of --slurm. Add that.")
    # Like Ctrl-C, so that Slurm's jobs are cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = dltoolkit.batch_into(
        archive,
        store,
        jobs=jobs or (),
        dry_run=dry_run,
        retry=retry,
        task_seconds=task_seconds,
        workers=workers,
        scheduler=scheduler,
        slurm=dltoolkit.Slurm(**for_slurm) if slurm else None,
        show_progress=True,
    )
    output.warn(result.warnings)
    with output.destination(None) as out:
        print(result, file=out)
    if result.failures and not dry_run:
        sys.exit(FAILED_INPUTS)
