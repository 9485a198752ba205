"""Give XPlane's events and stats, which are many and small, to the bulk decoder."""

import numpy as np
import pyarrow as pa

from dltoolkit.ingest.protobuf.bulk import PADDING, Fields, scan


def binary(records: list[bytes]) -> pa.Array:
    offsets = np.append(0, np.cumsum(np.fromiter(map(len, records), np.int64, len(records))))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(records))]
    return pa.Array.from_buffers(pa.large_binary(), len(records), buffers)


def shred(records: pa.Array) -> Fields:
    """`records` is a whole array of large binary, without NULL."""
    _, offset_bytes, content = records.buffers()
    offsets = np.frombuffer(offset_bytes or bytes(8), np.int64, len(records) + 1)
    data = np.frombuffer(b"".join([content or b"", PADDING]), np.uint8)
    return scan(data, offsets[:-1], offsets[1:])
