"""The `query` command."""

from typing import Annotated, Any

import typer

from dltoolkit.cli import options, output, rows
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import PATH_HELP, open_run


@limited
@options.opening
def query(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="Such as time_by_op, or a FILE.sql of your own."),
    ] = None,
    path: Annotated[
        str | None, typer.Argument(metavar="[PATH]", help=f"{PATH_HELP} Without it: NAME's help.")
    ] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="Set a parameter of the query."),
    ] = None,
    list_: Annotated[bool, typer.Option("--list", help="List the queries and analyses.")] = False,
    form: rows.Form = None,
    file: options.File = None,
    **opening: Any,
) -> None:
    """Run a query or an analysis from the library, or a file of SQL."""
    from dltoolkit.api import queries

    if list_ or name is None:
        output.print_pairs({found.name: found.title for found in queries.public()})
        return
    found = queries.find(name)
    if path is None:
        about = "; ".join(filter(None, (found.title, found.grain))) or "it has no header"
        output.say(f"{found.name}: {about}.\n")
        defaults = {f"-p {key}={p.default}": p.doc for key, p in found.parameters.items()}
        output.print_pairs(found.columns | defaults)
        return
    select = found.select(dict(pair.partition("=")[::2] for pair in parameters or ()))
    with open_run(path, **opening) as opened, opened._catalog.running(found, select):
        if not rows.write(opened, select, form, file) and found.empty:
            output.complain(f"no rows. {found.empty}", "note")
        output.warn(opened.warnings)
