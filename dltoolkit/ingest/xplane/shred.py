"""Read the fields of XPlane's events and stats, which are many and small, as columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dltoolkit.arrays import Flags, Ints
from dltoolkit.ingest.protobuf import FIXED64, PADDING, SIZED, VARINT, scan


@dataclass(frozen=True)
class Shredded:
    """Some messages' bytes, and their `protobuf.Fields`."""

    data: NDArray[np.uint8]
    rows: Ints
    tags: Ints
    values: Ints
    ends: Ints
    bad: Flags

    def varints(self, number: int) -> tuple[Ints, Ints]:
        """The rows that have the field, and its signed values."""
        found = np.flatnonzero(self.tags == number << 3 | VARINT)
        return self.rows[found], self.values[found]

    def dense(self, number: int) -> Ints:
        """A varint for each message: 0 where it is absent, as protobuf has it."""
        rows, found = self.varints(number)
        values = np.zeros(len(self.bad), np.int64)
        values[rows] = found
        return values

    def doubles(self, number: int) -> tuple[Ints, NDArray[np.float64]]:
        found = np.flatnonzero(self.tags == number << 3 | FIXED64)
        octets = self.data[self.ends[found, None] + np.arange(-8, 0)]
        return self.rows[found], octets.view("<f8").ravel()

    def sized(self, number: int) -> tuple[Ints, Ints, pa.Array]:
        """The rows in order, an index for each, and the distinct values that it indexes."""
        found = np.flatnonzero(self.tags == number << 3 | SIZED)
        found = found[np.argsort(self.ends[found], kind="stable")]
        ends = self.ends[found]
        # The bytes between two values stand as a NULL, so that nothing is copied.
        offsets = np.zeros(2 * len(found) + 1, np.int64)
        offsets[1::2], offsets[2::2] = ends - self.values[found], ends
        valid = np.full(len(found) // 4 + 1, 0b1010_1010, np.uint8)
        buffers = [pa.py_buffer(buffer) for buffer in (valid, offsets, self.data)]
        encoded = pa.Array.from_buffers(pa.large_binary(), 2 * len(found), buffers)
        encoded = encoded.dictionary_encode()
        codes = np.frombuffer(encoded.indices.buffers()[1] or b"", np.int32, len(encoded))
        return self.rows[found], codes[1::2], encoded.dictionary


def binary(records: list[bytes]) -> pa.Array:
    offsets = np.append(0, np.cumsum(np.fromiter(map(len, records), np.int64, len(records))))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(records))]
    return pa.Array.from_buffers(pa.large_binary(), len(records), buffers)


def shred(records: pa.Array) -> Shredded:
    """`records` is a whole array of large binary, without NULL."""
    _, offset_bytes, content = records.buffers()
    offsets = np.frombuffer(offset_bytes or bytes(8), np.int64, len(records) + 1)
    data = np.frombuffer(b"".join([content or b"", PADDING]), np.uint8)
    return Shredded(data, *scan(data, offsets[:-1], offsets[1:]))
