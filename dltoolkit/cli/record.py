"""The `record` command."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dltoolkit.errors import StoreError, TraceError, reason
from dltoolkit.recording.settings import Settings

# Everything after the script is the script's, even if it looks like one of our options.
CONTEXT = {"allow_interspersed_args": False}


class Detail(StrEnum):
    FULL = "full"
    LIGHT = "light"


def record(
    command: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT [ARGS]...", help="A Python script, and its arguments."),
    ],
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Created if need be.")
    ],
    is_module: Annotated[
        bool, typer.Option("-m", help="SCRIPT is a module, as in `python -m`.")
    ] = False,
    step: Annotated[
        str | None,
        typer.Option(
            metavar="FUNCTION",
            help="The function that is one step. Default: an optimizer's step, or a jitted call.",
        ),
    ] = None,
    warmup: Annotated[
        int, typer.Option(metavar="N", min=2, help="Steps to skip.")
    ] = Settings.warmup,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="Steps to time.")] = Settings.steps,
    detail: Annotated[
        Detail,
        typer.Option(
            metavar="full|light", help="`light` records timings only, and no source lines."
        ),
    ] = Detail.FULL,
    max_seconds: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=0.001, help="How long a script without steps is recorded."
        ),
    ] = Settings.max_seconds,
    stop: Annotated[
        bool, typer.Option("--stop", help="End the script once it has been recorded.")
    ] = False,
    report: Annotated[bool, typer.Option(help="Print the report, to standard error.")] = True,
) -> None:
    """Run an unmodified PyTorch or JAX script, record a few steps, and print the report."""
    from dltoolkit.recording.launch import Request, launch

    target, *arguments = command
    if not is_module and not os.path.isfile(target):
        hint = " Leave out `python`." if os.path.basename(target).startswith("python") else ""
        raise TraceError(f"{target}: no such script.{hint}")
    settings = Settings(warmup, steps, "light" if detail is Detail.LIGHT else "full", max_seconds)
    request = Request(str(folder.expanduser()), settings, is_module, step, stop, report)
    try:
        launch(request, target, arguments)
    except OSError as error:
        raise StoreError(f"{folder}: cannot be written: {reason(error)}.") from error
