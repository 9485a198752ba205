"""Decoded records on their way through disk, so that memory does not grow with the file."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dltoolkit.db.arrays import to_arrow
from dltoolkit.db.database import read_parquet
from dltoolkit.ingest.stage import Stage


class Phase(IntEnum):
    BEGIN = 1
    END = 2
    WHOLE = 3  # A slice that has its duration, or an instant.
    COUNTER = 4
    ARROW = 5  # A legacy flow event, which binds to a slice by its time.
    UNKNOWN = 6


class Role(IntEnum):
    """What a record does in a flow."""

    START = 1  # Flows leave it.
    STEP = 2  # They arrive and leave.
    JOIN = 3  # They arrive, and later ones still leave from where these did.
    FINISH = 4  # They arrive, and the id is free again.
    FINISH_AT_NEXT = 5  # Likewise, at the next slice to start.
    SUBMITS = 6  # These two give the id of a render stage instead of a flow's.
    AWAITS = 7


class Scope(IntEnum):
    """Ids of different scopes are unrelated."""

    TRACK_EVENT = 1
    BIND_ID = 2
    ARROW = 3
    GPU = 4


_INT, _WORDS = pa.int64(), pa.dictionary(pa.int32(), pa.string())
_TIMED = {"lane": _INT, "clock": _INT, "ts": _INT}
# `position` is the number of the record's packet.
_SCHEMAS = {
    "records": pa.schema(
        _TIMED
        | dict.fromkeys(("position", "event_id", "phase", "dur_ns", "stage_id"), _INT)
        | {"name": _WORDS, "category": _WORDS, "args": pa.string()}
    ),
    "points": pa.schema(dict.fromkeys(("position", "scope", "id", "role"), _INT)),
    "samples": pa.schema(_TIMED | {"value": pa.float64()}),
}


class Spool:
    """Once closed, each table is a view of the stage's database, as `spooled_<table>`."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._paths = {table: stage.scratch_file(".parquet") for table in _SCHEMAS}
        self._files = {table: path.open("wb") for table, path in self._paths.items()}
        self._writers = {
            table: pq.ParquetWriter(
                self._files[table],
                schema,
                use_dictionary=[field.name for field in schema if field.type == _WORDS],
                column_encoding={f.name: "DELTA_BINARY_PACKED" for f in schema if f.type == _INT},
                write_statistics=["position"],
                store_schema=False,
            )
            for table, schema in _SCHEMAS.items()
        }
        self.counts = dict.fromkeys(_SCHEMAS, 0)
        self.clocks: set[int] = set()
        self._slices = 0

    def add(self, table: str, **columns: Any) -> None:
        """Columns are NumPy or Arrow arrays, or one number for all rows. The rest are NULL."""
        if not (count := len(columns["id" if table == "points" else "ts"])):
            return
        if table == "records":
            is_slice = np.isin(np.broadcast_to(columns["phase"], count), (Phase.BEGIN, Phase.WHOLE))
            columns["event_id"] = to_arrow(self._slices + is_slice.cumsum() - 1, is_slice)
            self._slices += int(is_slice.sum())
        if "clock" in columns:
            self.clocks.update(to_arrow(columns["clock"]).unique().to_pylist())
        schema = _SCHEMAS[table]
        arrays = [_array(columns.get(field.name), field.type, count) for field in schema]
        self._writers[table].write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))
        self.counts[table] += count

    def close(self) -> None:
        for table, path in self._paths.items():
            with self._files[table]:
                self._writers[table].close()
            self._stage.db.execute(f"CREATE VIEW spooled_{table} AS FROM {read_parquet([path])}")


def _array(column: Any, type_: pa.DataType, count: int) -> pa.Array:
    if column is None:
        return pa.nulls(count, type_)
    if isinstance(column, int):
        column = np.full(count, column, np.int64)
    return to_arrow(column) if isinstance(column, np.ndarray) else column
