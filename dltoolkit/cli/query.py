"""The `query` command."""

from typing import Annotated, Any

import typer

from dltoolkit.cli import options, output, rows
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import PATH_HELP, open_run, protect


@limited
@options.opening
def query(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Such as time_by_op.")
    ] = None,
    path: Annotated[
        str | None, typer.Argument(metavar="[PATH]", help=f"{PATH_HELP} Without it: NAME's help.")
    ] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="Set a parameter of the query."),
    ] = None,
    list_: Annotated[bool, typer.Option("--list", help="List the queries.")] = False,
    form: rows.Form = None,
    file: options.File = None,
    **opening: Any,
) -> None:
    """Run a query from the library."""
    from dltoolkit.store import library

    if list_ or name is None:
        output.print_pairs({found.name: found.title for found in library.public_queries()})
        return
    found = library.load(name)
    if path is None:
        output.say(f"{found.name}: {found.title}; {found.grain}.\n")
        defaults = {f"-p {key}={p.default}": p.doc for key, p in found.parameters.items()}
        output.print_pairs(found.columns | defaults)
        return
    protect(path, file)
    select = found.select(dict(pair.partition("=")[::2] for pair in parameters or ()))
    with open_run(path, **opening) as opened:
        if not rows.write(opened, select, form, file) and found.empty:
            output.complain(f"no rows. {found.empty}", "note")
        output.warn(opened.warnings)
