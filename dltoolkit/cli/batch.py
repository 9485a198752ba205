"""The `batch` command."""

import signal
from pathlib import Path
from typing import Annotated, Any

import typer

import dltoolkit
from dltoolkit.cli import output
from dltoolkit.errors import DLToolkitError

FAILED_INPUTS = 1


def _for_slurm(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=f"With --slurm: {meaning}")


def batch(
    archive: Annotated[
        Path, typer.Argument(metavar="ARCHIVE", help="A tree of traces, tar and zip files.")
    ],
    store: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="STORE", help="Created if need be.")
    ] = None,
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
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Processes (default: one a core), or Slurm jobs (4)."),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Use this Dask cluster. A scheduler file will do."),
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Start workers as Slurm jobs.")] = False,
    partition: Annotated[str | None, _for_slurm("NAME", "where the jobs run.")] = None,
    account: Annotated[str | None, _for_slurm("NAME", "the account to charge.")] = None,
    cores: Annotated[int | None, _for_slurm("N", "a job's cores, and workers. Default: 1.")] = None,
    memory: Annotated[str | None, _for_slurm("SIZE", "a job's memory. Default: 3G a core.")] = None,
    time: Annotated[str | None, _for_slurm("HH:MM:SS", "a job's limit. Default: 1 hour.")] = None,
    interface: Annotated[
        str | None, _for_slurm("NAME", "the network of the nodes, such as ib0. Default: loopback.")
    ] = None,
    sbatch: Annotated[list[str] | None, _for_slurm("OPTION", "another option of sbatch.")] = None,
) -> None:
    """Ingest and analyze every run of an archive into one store."""
    values: dict[str, Any] = {
        "partition": partition,
        "account": account,
        "cores": cores,
        "memory": memory,
        "time": time,
        "interface": interface,
        "sbatch": sbatch,
    }
    given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if given and not slurm:
        raise DLToolkitError(f"--{next(iter(given))} is an option of --slurm. Add that.")
    # Like Ctrl-C, so that Slurm's jobs are cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = dltoolkit.batch_into(
        archive,
        store,
        jobs=jobs or (),
        dry_run=dry_run,
        retry=retry,
        workers=workers,
        scheduler=scheduler,
        slurm=dltoolkit.Slurm(**given) if slurm else None,
        show_progress=True,
    )
    output.warn(result.warnings)
    with output.destination(None) as out:
        print(result, file=out)
    if result.failures and not dry_run:
        raise typer.Exit(FAILED_INPUTS)
