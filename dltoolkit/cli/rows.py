"""Write a query's result as a table, JSON, CSV or Parquet. Text from a trace stays text in each."""

import csv
import io
import itertools
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal

import msgspec

import dltoolkit
from dltoolkit.cli import forms, output
from dltoolkit.cli.options import ending
from dltoolkit.common.terminal import table
from dltoolkit.common.wording import printable
from dltoolkit.report.masking import masked_cell

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

TABLE_ROWS = 100
_FETCH_ROWS = 4096
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROLS = re.compile("[\x7f-\x9f]")

Form = Annotated[
    Literal["table", "json", "csv"] | None,
    forms.option("table|json|csv", "by the ending of FILE (also .parquet), else table"),
]


def write(opened: "dltoolkit.Run", sql: str, form: str | None, file: Path | None) -> bool:
    """Whether there were rows."""
    from dltoolkit.api.run import unfetched

    form = form or (ending(file) if ending(file) in ("json", "csv", "parquet") else "table")
    if file and form == "parquet":
        with output.destination(file, form) as binary:
            # Polars would turn a full disk into an error of its own.
            (frame := opened.sql(sql)).write_parquet(encoded := io.BytesIO())
            binary.write(encoded.getbuffer())
        return not frame.is_empty()
    with output.destination(file, form) as out, unfetched(opened, sql) as relation:
        writer = {"json": _json, "csv": _csv}.get(form, _table)
        return relation is not None and writer(relation, out)


def _rows(relation: "Relation") -> Iterator[tuple[Any, ...]]:
    """The first rows are fetched at once, so that SQL that fails has written nothing."""
    rows = map(_masked, relation.iter_rows())
    return itertools.chain(list(itertools.islice(rows, _FETCH_ROWS)), rows)


def _masked(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([masked_cell(value) for value in row])


def _json(relation: "Relation", file: IO[str]) -> bool:
    encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
    names: list[str] = []
    for name in relation.columns:
        names.append(f"{name}_{len(names)}" if name in names else name)
    nested = [
        name for name, type_ in zip(names, relation.types, strict=True) if str(type_) == "JSON"
    ]
    separator = "["
    for row in _rows(relation):
        values = dict(zip(names, row, strict=True))
        values |= {name: _parsed(values[name]) for name in nested if values[name] is not None}
        text = _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", encode(values).decode())
        file.write(f"{separator}\n{text}")
        separator = ","
    file.write("[]\n" if separator == "[" else "\n]\n")
    return separator != "["


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # DuckDB's JSON may hold NaN, which other readers refuse.
        return text


def _csv(relation: "Relation", file: IO[str]) -> bool:
    terminal = file.isatty()

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = printable(value) if terminal else value
        return f"'{text}" if _FORMULA.match(value) else text  # Or a spreadsheet would run it.

    rows = _rows(relation)
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(cell, relation.columns))
    first = list(itertools.islice(rows, 1))
    writer.writerows(map(cell, row) for row in itertools.chain(first, rows))
    return bool(first)


def _table(relation: "Relation", file: IO[str]) -> bool:
    """On a terminal, long text is cut and only the first rows are shown."""
    terminal = file.isatty()
    rows = list(_rows(relation.limit(TABLE_ROWS + 1) if terminal else relation))
    shown = rows[:TABLE_ROWS] if terminal else rows
    cells = [relation.columns, *([_cell(value) for value in row] for row in shown)]
    numeric = [not any(isinstance(row[i], str) for row in shown) for i in range(len(cells[0]))]
    width = shutil.get_terminal_size().columns if terminal else None
    file.writelines(f"{line}\n" for line in table(cells, numeric, width=width, ruled=True))
    if len(shown) < len(rows):
        output.complain(f"only the first {TABLE_ROWS} rows are shown. Use -o FILE for all.", "note")
    return bool(rows)


def _cell(value: object) -> str:
    if value is None:
        return "NULL"
    return f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e5 else str(value)
