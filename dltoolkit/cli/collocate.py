"""The `collocate` command."""

from typing import Annotated

import typer

from dltoolkit.cli import forms, options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run


@limited
def collocate(
    path: Annotated[str, typer.Argument(metavar="STORE", help="A store; or one trace or run.")],
    form: forms.OfPlain = None,
    file: options.File = None,
) -> None:
    """Say which jobs can share a GPU, and how."""
    form = forms.plain(form, file)
    with output.destination(file, form) as out, open_run(path) as opened:
        forms.write(opened.collocate(), form, out)
