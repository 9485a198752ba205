"""Parse many small protobuf messages at once, into columns.

Each round reads the next field of every message that has one left. Protobuf's own parser would
make a Python object of each stat, which takes several times as long and holds the GIL.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dltoolkit.arrays import Flags, Ints
from dltoolkit.ingest.varints import FIXED32, FIXED64, MAX_FIELDS, PADDING, SIZED, VARINT, varints


@dataclass(frozen=True)
class Shredded:
    """Every field of the messages, in no order but that each message's keep theirs."""

    data: NDArray[np.uint8]
    rows: Ints  # The message that the field is in.
    tags: Ints
    values: Ints  # A varint, or the length of a sized field.
    ends: Ints  # Where the field ends in `data`.
    bad: Flags  # For each message, whether it does not parse. Then it has no fields.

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
    bad = np.zeros(len(records), bool)
    rows = np.flatnonzero(np.diff(offsets))
    position, limit = offsets[rows], offsets[rows + 1]
    rounds = [(rows[:0],) * 4]
    while len(rows):
        tags, body = varints(data, position)
        values, position = varints(data, body)
        wire_type = tags & 7
        sized = wire_type == SIZED
        length = values * sized
        position += length
        broken = (tags < 8) | (length.view(np.uint64) > len(data))
        if len(rare := np.flatnonzero(~sized & (wire_type != VARINT))):
            position[rare] = body[rare] + np.where(wire_type[rare] == FIXED64, 8, 4)
            broken[rare] |= ~np.isin(wire_type[rare], (FIXED64, FIXED32))
        broken |= (position > limit) | (len(rounds) > MAX_FIELDS)
        bad[rows[broken]] = True
        rounds.append((rows, tags, values, position))
        if not (more := (position < limit) & ~broken).all():
            left = np.flatnonzero(more)
            rows, position, limit = rows[left], position[left], limit[left]
    rows, tags, values, ends = map(np.concatenate, zip(*rounds, strict=True))
    if bad.any():
        tags[bad[rows]] = 0
    return Shredded(data, rows, tags, values, ends, bad)
