"""Tables as plain text and as Markdown."""

from dltoolkit.common import terminal
from dltoolkit.report import markdown
from dltoolkit.report.page.table import Table

MAX_CELL = 56


def as_text(table: Table, width: int) -> str:
    numeric = [column.is_number for column in table.columns]
    lines = terminal.table(_cells(table), numeric, width=width, widest_cell=MAX_CELL, indent="  ")
    return "\n".join([_title(table), *lines])


def as_markdown(table: Table) -> str:
    header, *rows = _cells(table)
    numeric = [column.is_number for column in table.columns]
    return f"## {markdown.escape(_title(table))}\n\n{markdown.table(header, rows, numeric)}"


def _title(table: Table) -> str:
    return f"{table.title} (the first {len(table.rows)})" if table.is_cut else table.title


def _cells(table: Table) -> list[list[str]]:
    heading = [column.label for column in table.columns]
    return [heading, *([column.text(row) for column in table.columns] for row in table.rows)]
