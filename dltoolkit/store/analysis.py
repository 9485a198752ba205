"""What an analysis is: a function from tables to a table, for what SQL expresses badly."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from dltoolkit.db.database import Row, read_parquet
from dltoolkit.store.layout import StoredRun
from dltoolkit.store.schema import TABLES, Table

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")


class Tables(Protocol):
    """The stored tables, the queries and the other analyses, read with SQL."""

    runs: Sequence[StoredRun]

    def rows(self, select: str) -> list[Row]: ...

    def scalar(self, select: str) -> Any: ...

    def arrow(self, select: str) -> "pa.Table": ...

    def shared(self, build: "Callable[[Tables], T]") -> T: ...


def rows_of(tables: Tables, trace_id: str, select: str) -> list[Row]:
    """The result of a SELECT in which the stored tables hold only this trace.

    A filter on `trace_id` would open the files of all traces, and so be quadratic in a loop.
    """
    folder = tables.shared(_folders)[trace_id]
    own = ", ".join(
        f"{name} AS NOT MATERIALIZED (FROM {read_parquet([folder / f'{name}.parquet'])})"
        for name in sorted(TABLES.keys() & re.findall(r"(?:FROM|JOIN)\s+(\w+)", select))
    )
    return tables.rows(f"WITH {own}" + re.sub(r"^\s*WITH\b", ",", f" {select}"))


def _folders(tables: Tables) -> dict[str, Path]:
    return {path.parent.name: path.parent for run in tables.runs for path in run.files("traces")}


@dataclass(frozen=True)
class Analysis(Table):
    """A table that is computed when SQL first names it.

    `builder` is `module:function`, imported only then. The function takes `Tables` and returns an
    Arrow table, a list of rows, or a SELECT. Columns that it leaves out are NULL.
    """

    builder: str
    internal: bool = False  # As for a query.
