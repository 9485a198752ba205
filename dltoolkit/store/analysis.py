"""What an analysis is: a function from tables to a table, for what SQL expresses badly."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from dltoolkit.common.errors import QueryError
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

    `builder` is a function, or `module:function`, which is imported only then. With `inputs`, a
    SELECT for each of its parameters, it takes Polars frames and returns one. Without, it takes
    `Tables` and returns an Arrow table, a list of rows or a SELECT, whose missing columns are NULL.
    Nothing that `analyze` needs has `inputs`: importing Polars takes a tenth of a second.
    """

    builder: str | Callable[..., Any]
    title: str = ""
    inputs: Mapping[str, str] | None = None
    internal: bool = False  # As for a query.

    @property
    def function(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(self.builder) if isinstance(self.builder, str) else self.builder

    def compute(self, tables: Tables) -> "pa.Table | list[Row] | str":
        if self.inputs is None:
            return self.function(tables)
        import polars as pl

        frames = {name: pl.DataFrame(tables.arrow(sql)) for name, sql in self.inputs.items()}
        for name, frame in frames.items():
            # SQL's sums of integers arrive as decimals without places, whose quotients have none.
            exact = {k: kind for k, kind in frame.schema.items() if isinstance(kind, pl.Decimal)}
            frames[name] = frame.cast(
                {k: pl.Float64 if v.scale else pl.Int64 for k, v in exact.items()}
            )
        made = self.function(**frames)
        if not isinstance(made, pl.DataFrame | pl.LazyFrame):
            raise QueryError(f"The analysis must return a Polars frame, not {type(made).__name__}.")
        made = made.lazy().collect()
        if set(made.columns) != set(self.columns):
            raise QueryError(
                f"The analysis returned the columns {made.columns}, but its `columns` are "
                f"{list(self.columns)}."
            )
        return made.to_arrow()
