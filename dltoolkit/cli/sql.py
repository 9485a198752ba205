"""The `sql` command."""

import sys
from typing import Annotated, Any

import typer

from dltoolkit.cli import options, output, rows
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run
from dltoolkit.cli.prompt import prompt
from dltoolkit.common.errors import QueryError


@limited
@options.opening
def sql(
    path: options.Input,
    statement: Annotated[
        str | None, typer.Argument(metavar="[SQL]", help="Without it: a prompt, or standard input.")
    ] = None,
    form: rows.Form = None,
    file: options.File = None,
    **opening: Any,
) -> None:
    """Run any DuckDB SQL over the tables and the queries."""
    with open_run(path, **opening) as opened:
        if statement is None and sys.stdin.isatty():
            output.warn(opened.warnings)
            prompt(lambda typed: rows.write(opened, typed, form, file))
            return
        statement = sys.stdin.read() if statement is None else statement
        if not statement.strip():
            raise QueryError('No SQL was given. Try: dltoolkit sql PATH "SHOW TABLES"')
        warnings = opened.warnings
        rows.write(opened, statement, form, file)
        output.warn(warnings)
