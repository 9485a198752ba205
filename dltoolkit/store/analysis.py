"""What an analysis is: a function from tables to a table, for what SQL expresses badly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from dltoolkit.db.database import Row
from dltoolkit.store.schema import Table

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")


class Tables(Protocol):
    """The stored tables, the queries and the other analyses, read with SQL."""

    def rows(self, select: str) -> list[Row]: ...

    def rows_of(self, trace_id: str, select: str) -> list[Row]: ...

    def scalar(self, select: str) -> Any: ...

    def arrow(self, select: str) -> "pa.Table": ...

    def shared(self, build: "Callable[[Tables], T]") -> T: ...


@dataclass(frozen=True)
class Analysis(Table):
    """A table that is computed when SQL first names it.

    `builder` is `module:function`, imported only then. The function takes `Tables` and returns an
    Arrow table, a list of rows, or a SELECT. Columns that it leaves out are NULL.
    """

    builder: str
    internal: bool = False  # As for a query.
