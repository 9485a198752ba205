"""Builds `work_kinds`."""

from dltoolkit.db.database import Row
from dltoolkit.models.kernels import kind_of
from dltoolkit.store.analysis import Tables


def build(tables: Tables) -> list[Row]:
    named = tables.rows("SELECT DISTINCT kernel, op FROM work_totals")
    return [row | kind_of(row["kernel"], row["op"])._asdict() for row in named]
