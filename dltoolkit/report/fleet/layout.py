"""Tables as plain text and as Markdown."""

from dltoolkit.common import terminal
from dltoolkit.common.wording import printable
from dltoolkit.report import markdown
from dltoolkit.report.page.table import Table

MAX_CELL = 56
MIN_CELL = 12
INDENT = "  "


def as_text(table: Table, width: int) -> str:
    """The widest texts are cut short until the table fits; last of all those that end a row."""
    cells = [[printable(cell) for cell in row] for row in _cells(table)]
    widths = [min(MAX_CELL, max(map(len, column))) for column in zip(*cells, strict=True)]
    numeric = [column.is_number for column in table.columns]
    for kept in ([*numeric[:-1], True], numeric):
        terminal.narrow(widths, kept, width - len(INDENT), MIN_CELL)
    lines = ((INDENT + line).rstrip() for line in terminal.aligned(cells, widths, numeric))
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
