"""A table that the reader can sort, search and save, with the SQL that gives it."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dltoolkit.common.wording import cut, duration, percent, size
from dltoolkit.db.database import Row
from dltoolkit.report.page.names import brief, brief_path, shapes

MAX_ROWS = 200
MAX_CHARACTERS = 400  # Of a cell's whole text. Some kernels' names have thousands.


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _signed(form: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: ("+" if value > 0 else "−" if value else "") + form(abs(value))


_NUMBERS: dict[str, Callable[[Any], str]] = {
    "ns": duration,
    "bytes": size,
    "share": percent,
    "number": _number,
    "id": str,
    "ns_change": _signed(duration),
    "bytes_change": _signed(size),
}
_TEXTS: dict[str, Callable[[str], str]] = {
    "text": str,
    "code": str,
    "name": brief,
    "place": brief_path,
    "shapes": shapes,
}


@dataclass(frozen=True)
class Column:
    key: str
    label: str
    kind: str = "text"  # A key of `_NUMBERS` or `_TEXTS`.
    meaning: str = ""
    bar: bool = False  # Draw each value's size behind it.

    @property
    def is_number(self) -> bool:
        return self.kind in _NUMBERS

    def value(self, row: Row) -> Any:
        """What is sorted, searched and saved."""
        value = row[self.key]
        if value is None or self.is_number:
            return value
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        return cut(text, MAX_CHARACTERS)

    def text(self, row: Row) -> str:
        value = self.value(row)
        return "–" if value is None else (_NUMBERS | _TEXTS)[self.kind](value)


class Table:
    """Shows the first `limit` rows, and leaves out the columns that are all NULL."""

    def __init__(
        self,
        title: str,
        columns: Sequence[Column],
        rows: Sequence[Row],
        sql: str = "",
        limit: int = MAX_ROWS,
    ) -> None:
        self.title = title
        self.rows = rows[:limit]
        self.is_cut = len(rows) > limit
        self.columns = [c for c in columns if any(row[c.key] is not None for row in self.rows)]
        self.sql = textwrap.dedent(sql).strip()
        self._largest = {
            column.key: max(abs(row[column.key] or 0) for row in self.rows)
            for column in self.columns
            if column.bar
        }

    def bar(self, column: Column, row: Row) -> int:
        """In percent of the column's largest value."""
        return round(100 * abs(row[column.key] or 0) / (self._largest[column.key] or 1))
