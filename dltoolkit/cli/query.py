"""The `query` command."""

from pathlib import Path
from typing import Any

import click

from dltoolkit.cli import options, output, rows
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import PATH_HELP, open_run, protect


@click.command()
@click.argument("name", required=False, metavar="[NAME]", help="Such as time_by_op.")
@click.argument(
    "path", required=False, metavar="[PATH]", help=f"{PATH_HELP} Without it: NAME's help."
)
@click.option(
    "--param",
    "-p",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a parameter of the query.",
)
@click.option("--list", "list_", is_flag=True, help="List the queries.")
@rows.option
@options.file
@options.opening
@limited
def query(
    name: str | None,
    path: str | None,
    parameters: tuple[str, ...],
    list_: bool,
    form: str | None,
    file: Path | None,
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
    select = found.select(dict(pair.partition("=")[::2] for pair in parameters))
    with open_run(path, **opening) as opened:
        if not rows.write(opened, select, form, file) and found.empty:
            output.complain(f"no rows. {found.empty}", "note")
        output.warn(opened.warnings)
