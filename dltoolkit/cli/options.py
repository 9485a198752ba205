"""Arguments that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import dltoolkit
from dltoolkit.common.errors import StoreError

Command = Callable[..., None]

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)
PATH_HELP = "A trace file, a folder that holds one run, a store, or - for standard input."


def output_to(name: str, metavar: str, meaning: str, required: bool = False) -> Callable[..., Any]:
    return click.option(
        "--output", "-o", name, type=PATH, metavar=metavar, required=required, help=meaning
    )


path = click.argument("path", metavar="PATH", help=PATH_HELP)
file = output_to("file", "FILE", "Write here instead.")
html = click.option(
    "--html", type=PATH, metavar="FILE", help="Also write one page that works offline."
)
redact = click.option(
    "--redact", is_flag=True, help="Remove user names, hosts, absolute paths and source text."
)

# These have the names of the parameters of `dltoolkit.open`.
run = click.option("--run", metavar="ID", help="One run of a store.")
side_files = click.option(
    "--with",
    "side_files",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="A side file, such as an execution trace.",
)
strict = click.option("--strict", is_flag=True, help="Refuse a damaged file; do not repair it.")
trace_processor = click.option(
    "--trace-processor", metavar="BINARY", help="Read Perfetto files with this program."
)


def opening(command: Command) -> Command:
    """All the options of `open_run`."""
    return run(side_files(strict(trace_processor(command))))


def open_run(path: str, **options: Any) -> "dltoolkit.Run":
    return dltoolkit.open(path, show_progress=True, **options)


def protect(path: str, file: Path | None) -> None:
    if file and os.path.isfile(path) and os.path.isfile(file) and file.samefile(path):
        raise StoreError(f"{file}: is the trace itself. Give the output another name.")


def ending(file: Path | None) -> str:
    return file.suffix.lower().removeprefix(".") if file else ""
