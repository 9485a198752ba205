"""The `batch` command."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import dltoolkit
from dltoolkit.cli import options, output
from dltoolkit.cli.limits import limited
from dltoolkit.common.errors import DLToolkitError

FAILED_INPUTS = 1


def _for_slurm(name: str, metavar: str, meaning: str, **settings: Any) -> Callable[..., Any]:
    return click.option(name, metavar=metavar, help=f"With --slurm: {meaning}", **settings)


@click.command()
@click.argument(
    "archive", type=options.PATH, metavar="ARCHIVE", help="A tree of traces, tar and zip files."
)
@options.output_to("store", "STORE", "Created if need be.")
@click.option(
    "--jobs",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="The jobs' users, GPUs and times: from sacct, or a CSV.",
)
@click.option("--dry-run", is_flag=True, help="Show which files form each run, and store nothing.")
@click.option("--retry", is_flag=True, help="Try failed inputs again, and mend damaged runs.")
@click.option(
    "--task-seconds",
    default=1800,
    metavar="N",
    show_default=False,
    help="Give up on a file or run that takes longer. Default: 1800.",
)
@click.option(
    "--workers", type=int, metavar="N", help="Processes (default: one a core), or Slurm jobs (4)."
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Use this Dask cluster. A scheduler file will do."
)
@click.option("--slurm", is_flag=True, help="Start workers as Slurm jobs.")
@_for_slurm("--partition", "NAME", "where the jobs run.")
@_for_slurm("--account", "NAME", "the account to charge.")
@_for_slurm("--cores", "N", "a job's cores, and workers. Default: 1.", type=int)
@_for_slurm("--memory", "SIZE", "a job's memory. Default: 3G a core.")
@_for_slurm("--time", "HH:MM:SS", "a job's limit. Default: 1 hour.")
@_for_slurm("--interface", "NAME", "the network of the nodes, such as ib0. Default: loopback.")
@_for_slurm("--sbatch", "OPTION", "another option of sbatch.", multiple=True)
@limited
def batch(
    archive: Path,
    store: Path | None,
    jobs: tuple[Path, ...],
    dry_run: bool,
    retry: bool,
    task_seconds: int,
    workers: int | None,
    scheduler: str | None,
    slurm: bool,
    **for_slurm: Any,
) -> None:
    """Ingest and analyze every run of an archive into one store."""
    given = {name: value for name, value in for_slurm.items() if value not in (None, ())}
    if given and not slurm:
        raise DLToolkitError(f"--{next(iter(given))} is an option of --slurm. Add that.")
    # Like Ctrl-C, so that Slurm's jobs are cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = dltoolkit.batch_into(
        archive,
        store,
        jobs=jobs,
        dry_run=dry_run,
        retry=retry,
        task_seconds=task_seconds,
        workers=workers,
        scheduler=scheduler,
        slurm=dltoolkit.Slurm(**given) if slurm else None,
        show_progress=True,
    )
    output.warn(result.warnings)
    with output.destination(None) as out:
        print(result, file=out)
    if result.failures and not dry_run:
        sys.exit(FAILED_INPUTS)
