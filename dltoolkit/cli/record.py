"""The `record` command."""

import os
from pathlib import Path
from typing import get_args

import click

from dltoolkit.cli import options
from dltoolkit.common.errors import StoreError, TraceError, reason
from dltoolkit.recording.settings import Detail, Settings


# Everything after the script is the script's, even if it looks like one of our options.
@click.command(context_settings={"allow_interspersed_args": False})
@click.argument(
    "command",
    nargs=-1,
    required=True,
    metavar="SCRIPT [ARGS]...",
    help="A Python script, and its arguments.",
)
@options.output_to("folder", "DIR", "Created if need be.", required=True)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as in `python -m`.")
@click.option(
    "--step",
    metavar="FUNCTION",
    help="The function that is one step. Default: an optimizer's step, or a jitted call.",
)
@click.option(
    "--warmup",
    type=click.IntRange(min=2),
    default=Settings.warmup,
    metavar="N",
    help="Steps to skip.",
)
@click.option(
    "--steps", type=options.COUNT, default=Settings.steps, metavar="N", help="Steps to time."
)
@click.option(
    "--detail",
    type=click.Choice(get_args(Detail)),
    default=Settings.detail,
    metavar="|".join(get_args(Detail)),
    help="`light` records timings only, and no source lines.",
)
@click.option(
    "--max-seconds",
    type=click.FloatRange(min=0.001),
    default=Settings.max_seconds,
    metavar="SECONDS",
    help="How long a script without steps is recorded.",
)
@click.option("--stop", is_flag=True, help="End the script once it has been recorded.")
@click.option("--report/--no-report", default=True, help="Print the report, to standard error.")
def record(
    command: tuple[str, ...],
    folder: Path,
    is_module: bool,
    step: str | None,
    warmup: int,
    steps: int,
    detail: Detail,
    max_seconds: float,
    stop: bool,
    report: bool,
) -> None:
    """Run an unmodified PyTorch or JAX script, record a few steps, and print the report."""
    from dltoolkit.recording.launch import Request, launch

    target, *arguments = command
    if not is_module and not os.path.isfile(target):
        hint = " Leave out `python`." if os.path.basename(target).startswith("python") else ""
        raise TraceError(f"{target}: no such script.{hint}")
    settings = Settings(warmup, steps, detail, max_seconds)
    request = Request(str(folder.expanduser()), settings, is_module, step, stop, report)
    try:
        launch(request, target, arguments)
    except OSError as error:
        raise StoreError(f"{folder}: cannot be written: {reason(error)}.") from error
