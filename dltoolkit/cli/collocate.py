"""The `collocate` command."""

from pathlib import Path

import click

from dltoolkit.cli import forms, options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run, protect


@click.command()
@click.argument("path", metavar="STORE", help="A store; or one trace or run.")
@forms.option("text", "json")
@options.file
@limited
def collocate(path: str, form: str | None, file: Path | None) -> None:
    """Say which jobs can share a GPU, and how."""
    protect(path, file)
    with output.destination(file) as out, open_run(path) as opened:
        forms.write_plain(opened.collocate(), form, file, out)
