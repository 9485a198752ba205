"""Columns of numbers, and their way between NumPy and Arrow.

The conversions go through buffers, because `pyarrow.array` and `to_numpy` import pandas where it
is installed, which takes longer than reading a small trace.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dltoolkit.db.database import Connection

Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]
NONE = -1  # No row, or NULL in a column that is never negative.
BATCH_ROWS = 1 << 16


def take(values: NDArray[Any], rows: Ints, fill: object = NONE) -> NDArray[Any]:
    """`values[rows]`, with `fill` where a row is `NONE`."""
    if not len(values):
        return np.full(len(rows), fill, values.dtype)
    # The method is the faster, but would first copy a column that is broadcast.
    taken: NDArray[Any] = values.take(rows) if values.flags.c_contiguous else values[rows]
    taken[rows < 0] = fill
    return taken


def stream(db: Connection, select: str) -> Iterator[pa.RecordBatch]:
    """A result in Arrow batches, on a cursor of its own so that any thread can read it."""
    with db.cursor() as cursor:
        yield from cursor.sql(select).to_arrow_reader(BATCH_ROWS)


def from_arrow(column: pa.Array, fill: int = NONE) -> NDArray[Any]:
    """A numeric or boolean column, with `fill` for NULL."""
    if isinstance(column, pa.ChunkedArray):
        column = pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])
    validity, data = column.buffers()
    window = slice(column.offset, column.offset + len(column))
    if pa.types.is_boolean(column.type):
        values = _bits(data)[window]
    else:
        values = np.frombuffer(data or b"", str(column.type), window.stop)[window]
    if column.null_count:
        values = np.where(_bits(validity)[window], values, values.dtype.type(fill))
    return values


def _bits(buffer: pa.Buffer | None) -> Flags:
    return np.unpackbits(np.frombuffer(buffer or b"", np.uint8), bitorder="little").view(bool)


def to_arrow(values: NDArray[Any], valid: Flags | None = None) -> pa.Array:
    """A numeric or boolean column that is NULL where it is not `valid`."""
    type_ = pa.from_numpy_dtype(values.dtype)
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    mask = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(
        type_, len(values), [mask, pa.py_buffer(np.ascontiguousarray(data))]
    )


def nullable(values: Ints) -> pa.Array:
    return to_arrow(values, values != NONE)


def strings(values: list[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def coded(codes: Ints, words: pa.Array) -> pa.Array:
    """Text that is `words[code]`, or NULL for `NONE`, without a copy of it for each row."""
    return pa.DictionaryArray.from_arrays(nullable(codes.astype(np.int32)), words, safe=False)
