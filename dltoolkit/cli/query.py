"""The `sql` and `query` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import dltoolkit
from dltoolkit import library
from dltoolkit.cli import output
from dltoolkit.cli.options import (
    PATH_HELP,
    Engine,
    Output,
    Rows,
    RunId,
    Sides,
    Strict,
    TracePath,
    ending,
    open_run,
    protect,
)
from dltoolkit.cli.prompt import prompt
from dltoolkit.cli.rows import RowFormat, write_rows
from dltoolkit.errors import QueryError
from dltoolkit.files import replacing


def _execute(
    opened: "dltoolkit.Run", sql: str, format_: RowFormat | None, file: Path | None
) -> None:
    from dltoolkit.api.run import unfetched

    if file and format_ is None and ending(file) == "parquet":
        with replacing(file, binary=True) as binary:
            opened.sql(sql).write_parquet(binary)
        return
    by_ending = {"json": RowFormat.JSON, "csv": RowFormat.CSV}
    format_ = format_ or by_ending.get(ending(file), RowFormat.TABLE)
    with output.destination(file) as out, unfetched(opened, sql) as relation:
        if relation is not None:
            write_rows(relation, format_, out)


def sql(
    path: TracePath,
    statement: Annotated[
        str | None, typer.Argument(metavar="[SQL]", help="Without it: a prompt, or standard input.")
    ] = None,
    format_: Rows = None,
    file: Output = None,
    run: RunId = None,
    sides: Sides = None,
    strict: Strict = False,
    engine: Engine = None,
) -> None:
    """Run any DuckDB SQL over the tables and the queries."""
    protect(path, file)
    with open_run(path, run, sides, strict, engine) as opened:
        if statement is None and sys.stdin.isatty():
            output.warn(opened.warnings)
            prompt(lambda typed: _execute(opened, typed, format_, file))
            return
        statement = sys.stdin.read() if statement is None else statement
        if not statement.strip():
            raise QueryError('No SQL was given. Try: dltoolkit sql PATH "SHOW TABLES"')
        warnings = opened.warnings
        _execute(opened, statement, format_, file)
        output.warn(warnings)


def query(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Such as time_by_op.")] = None,
    path: Annotated[
        str | None, typer.Argument(metavar="PATH", help=f"{PATH_HELP} Without it: NAME's help.")
    ] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="Set a parameter of the query."),
    ] = None,
    list_: Annotated[bool, typer.Option("--list", help="List the queries.")] = False,
    format_: Rows = None,
    file: Output = None,
    run: RunId = None,
    sides: Sides = None,
    strict: Strict = False,
    engine: Engine = None,
) -> None:
    """Run a query from the library."""
    if list_ or name is None:
        output.print_pairs({found.name: found.title for found in library.public_queries()})
        return
    found = library.load(name)
    if path is None:
        print(f"{found.name}: {found.title}; {found.grain}.\n")
        defaults = {f"-p {key}={p.default}": p.doc for key, p in found.parameters.items()}
        output.print_pairs(found.columns | defaults)
        return
    protect(path, file)
    select = found.select(dict(pair.partition("=")[::2] for pair in parameters or ()))
    with open_run(path, run, sides, strict, engine) as opened:
        _execute(opened, select, format_, file)
        output.warn(opened.warnings)
