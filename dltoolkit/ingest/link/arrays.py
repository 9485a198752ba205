"""Move integer columns between DuckDB and NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dltoolkit.database import Connection

Columns = dict[str, NDArray[Any]]
NONE = -1  # Stands for NULL in ids, ranks and step numbers, which are never negative.


def fetch(db: Connection, select: str) -> Columns:
    """The result's columns, which must hold no NULL."""
    return {name: np.asarray(column) for name, column in db.execute(select).fetchnumpy().items()}


def insert(db: Connection, table: str, columns: Mapping[str, NDArray[Any]]) -> None:
    db.register("arrays", {name: np.ascontiguousarray(c) for name, c in columns.items()})
    db.execute(f"INSERT INTO {table} BY NAME FROM arrays")
    db.unregister("arrays")
