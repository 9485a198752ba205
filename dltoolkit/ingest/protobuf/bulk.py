"""Protobuf's wire format, decoded for many messages at a time.

Protobuf's own parser makes a Python object of each message, which takes several times as long and
holds the GIL. Here Python's share grows with the fields of one message, not with the messages.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dltoolkit.db.arrays import Flags, Ints
from dltoolkit.ingest.protobuf import FIXED32, FIXED64, LONGEST_VARINT, SIZED, VARINT

PADDING = bytes(32)  # Must follow the data: reads may run past a damaged last message.
MAX_FIELDS = 1 << 16  # In one message. Each costs a round of decoding.


@dataclass(frozen=True)
class Fields:
    """Every field of some messages, in no order but that each message's keep theirs."""

    data: NDArray[np.uint8]
    rows: Ints  # The message that the field is in.
    tags: Ints
    values: Ints  # A varint, the bits of a 64-bit field, or the length of a sized one.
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
        return self.rows[found], self.values[found].view(np.float64)

    def sized(self, number: int) -> tuple[Ints, Ints, pa.Array]:
        return self.distinct(np.flatnonzero(self.tags == number << 3 | SIZED))

    def distinct(self, found: Ints) -> tuple[Ints, Ints, pa.Array]:
        """Of sized fields: the rows in order, an index for each, and the values that it indexes."""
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


def scan(data: NDArray[np.uint8], start: Ints, end: Ints) -> Fields:
    """Each round reads the next field of every message that has one left."""
    words = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))
    bad = np.zeros(len(start), bool)
    rows = np.flatnonzero(start < end)
    position, limit = start[rows], end[rows]
    rounds = [(rows[:0],) * 4]
    while len(rows):
        tags, body = varints(data, position)
        values, position = varints(data, body)
        wire_type = tags & 7
        length = values * (wire_type == SIZED)
        position += length
        broken = (tags < 8) | (length.view(np.uint64) > len(data))
        if len(rare := np.flatnonzero(wire_type & ~SIZED)):
            values[rare] = words[body[rare]]
            position[rare] = body[rare] + np.where(wire_type[rare] == FIXED64, 8, 4)
            broken[rare] |= (wire_type[rare] != FIXED64) & (wire_type[rare] != FIXED32)
        broken |= (position > limit) | (len(rounds) > MAX_FIELDS)
        bad[rows[broken]] = True
        rounds.append((rows, tags, values, position))
        if not (more := (position < limit) & ~broken).all():
            left = np.flatnonzero(more)
            rows, position, limit = rows[left], position[left], limit[left]
    rows, tags, values, ends = map(np.concatenate, zip(*rounds, strict=True))
    sound = ~bad[rows] if bad.any() else slice(None)
    return Fields(data, rows[sound], tags[sound], values[sound], ends[sound], bad)


def varints(data: NDArray[np.uint8], position: Ints) -> tuple[Ints, Ints]:
    """The varint at each position, as a signed number, and the position after it."""
    octet = data.take(position)
    values, after = octet.astype(np.int64), position + 1
    if len(longer := np.flatnonzero(octet > 0x7F)):
        at, value = after[longer], values[longer] & 0x7F
        unfinished = np.ones(len(longer), bool)
        for shift in range(7, 7 * LONGEST_VARINT, 7):
            octet = data.take(at) * unfinished
            value |= (octet & 0x7F).astype(np.int64) << shift
            at += unfinished
            if not (unfinished := octet > 0x7F).any():
                break
        values[longer], after[longer] = value, at
    return values, after
