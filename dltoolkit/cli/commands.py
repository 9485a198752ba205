"""The commands and their arguments."""

import os
import re
import sys
import textwrap
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dltoolkit import api, library, rules
from dltoolkit.cli import output
from dltoolkit.cli.prompt import prompt
from dltoolkit.cli.rows import RowFormat, write_rows
from dltoolkit.errors import QueryError, StoreError
from dltoolkit.files import replacing
from dltoolkit.report import text
from dltoolkit.version import __version__

MAX_STEPS = 1_000_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


_PATH_HELP = "A trace file, a folder that holds one run, a store, or - for standard input."
TracePath = Annotated[str, typer.Argument(metavar="PATH", help=_PATH_HELP)]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="One run of a store.")]
Sides = Annotated[
    list[Path] | None,
    typer.Option("--with", metavar="FILE", help="A side file, such as a compile log."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse a damaged file; do not repair it.")]
Engine = Annotated[
    str | None,
    typer.Option(
        "--trace-processor", metavar="BINARY", help="Read Perfetto files with this program."
    ),
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here instead.")
]
Rows = Annotated[
    RowFormat | None,
    typer.Option(
        "--format",
        metavar="table|json|csv",
        help="Default: by the ending of FILE (also .parquet), else table.",
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dltoolkit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Why is this slow, which line do I change, and how much will I gain?"""


def _open(
    path: str, run: str | None, sides: list[Path] | None, strict: bool, engine: str | None
) -> api.Run:
    return api.open(
        path,
        run=run,
        side_files=sides or (),
        strict=strict,
        trace_processor=engine,
        show_progress=True,
    )


def _protect(path: str, file: Path | None) -> None:
    if file and os.path.isfile(path) and os.path.isfile(file) and file.samefile(path):
        raise StoreError(f"{file}: is the trace itself. Give the output another name.")


def _ending(file: Path | None) -> str:
    return file.suffix.lower().removeprefix(".") if file else ""


@app.command()
def analyze(
    path: TracePath,
    format_: Annotated[
        ReportFormat | None,
        typer.Option(
            "--format",
            metavar="text|json|markdown",
            help="Default: by the ending of FILE, else text.",
        ),
    ] = None,
    file: Output = None,
    run: RunId = None,
    sides: Sides = None,
    strict: Strict = False,
    engine: Engine = None,
) -> None:
    """Give the verdict and the findings."""
    _protect(path, file)
    by_ending = {"json": ReportFormat.JSON, "md": ReportFormat.MARKDOWN}
    format_ = format_ or by_ending.get(_ending(file), ReportFormat.TEXT)
    with output.destination(file) as out, _open(path, run, sides, strict, engine) as opened:
        report = opened.analyze()
        if format_ is ReportFormat.TEXT:
            print(text.render(report, output.width(out), output.wants_colour(out)), file=out)
        else:
            print(
                report.to_json() if format_ is ReportFormat.JSON else report.to_markdown(), file=out
            )
    output.warn(report.warnings)


def _execute(opened: api.Run, sql: str, format_: RowFormat | None, file: Path | None) -> None:
    if file and format_ is None and _ending(file) == "parquet":
        with replacing(file, binary=True) as binary:
            opened.sql(sql).write_parquet(binary)
        return
    by_ending = {"json": RowFormat.JSON, "csv": RowFormat.CSV}
    format_ = format_ or by_ending.get(_ending(file), RowFormat.TABLE)
    with output.destination(file) as out, opened._result(sql) as relation:
        if relation is not None:
            write_rows(relation, format_, out)


@app.command()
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
    _protect(path, file)
    with _open(path, run, sides, strict, engine) as opened:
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


@app.command()
def query(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Such as time_by_op.")] = None,
    path: Annotated[
        str | None, typer.Argument(metavar="PATH", help=f"{_PATH_HELP} Without it: NAME's help.")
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
        _print_pairs({found.name: found.title for found in library.all_queries()})
        return
    found = library.load(name)
    if path is None:
        print(f"{found.name}: {found.title}; {found.grain}.\n")
        defaults = {f"-p {key}={p.default}": p.doc for key, p in found.parameters.items()}
        _print_pairs(found.columns | defaults)
        return
    _protect(path, file)
    select = found.select(dict(pair.partition("=")[::2] for pair in parameters or ()))
    with _open(path, run, sides, strict, engine) as opened:
        _execute(opened, select, format_, file)
        output.warn(opened.warnings)


@app.command()
def explain(
    rule: Annotated[
        str | None, typer.Argument(metavar="RULE", help="Without it: the list.")
    ] = None,
) -> None:
    """Say what a finding means, how to fix it, and when it is wrong."""
    if rule is None:
        _print_pairs({found.id: found.summary for found in rules.all_rules().values()})
        return
    paragraphs = f"{rule}: {rules.get(rule).help}".split("\n\n")
    print(
        "\n\n".join(
            textwrap.fill(p, output.width(sys.stdout), break_on_hyphens=False) for p in paragraphs
        )
    )


@app.command()
def ingest(
    path: TracePath,
    store: Annotated[
        Path, typer.Option("--output", "-o", metavar="STORE", help="Created if need be.")
    ],
    sides: Sides = None,
    strict: Strict = False,
    engine: Engine = None,
) -> None:
    """Add a run to a store of Parquet files, and print its id."""
    run_id = api.ingest_into(
        path,
        store,
        side_files=sides or (),
        strict=strict,
        trace_processor=engine,
        show_progress=True,
    )
    print(run_id)
    with api.open(store, run=run_id) as opened:
        output.warn(opened.warnings)


@app.command()
def export(
    path: TracePath,
    file: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .pftrace file.")],
    steps: Annotated[
        str | None, typer.Option("--steps", metavar="LIST", help="Only these, such as 5,7-9.")
    ] = None,
    run: RunId = None,
    sides: Sides = None,
    strict: Strict = False,
    engine: Engine = None,
) -> None:
    """Write one timeline of all ranks for the Perfetto viewer, with the findings marked."""
    numbers = None if steps is None else _step_numbers(steps)
    _protect(path, file)
    with _open(path, run, sides, strict, engine) as opened:
        opened.export(file, numbers)
        output.warn(opened.warnings)


def _step_numbers(text: str) -> set[int]:
    numbers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[MAX_STEPS:]:
            raise QueryError(f"--steps takes numbers and ranges, such as 5,7-9, not {part!r}.")
        numbers.update(span)
    return numbers


def _print_pairs(pairs: dict[str, str]) -> None:
    width = max(map(len, pairs), default=0)
    for key, meaning in pairs.items():
        print(f"{key:<{width}}  {meaning}")
