"""Protobuf's wire format, decoded for many messages at a time.

Protobuf's own parser makes a Python object of each message, which takes several times as long and
holds the GIL. Here Python's share grows with the fields of one message, not with the messages.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dltoolkit.arrays import Flags, Ints

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
FIXED_BYTES = {FIXED64: 8, FIXED32: 4}
PADDING = bytes(32)  # Must follow the data: reads may run past a damaged last message.
MAX_FIELDS = 1 << 16  # In one message. Each costs a round of decoding.
_LONGEST_VARINT = 10


class Fields(NamedTuple):
    """Every field of some messages, in no order but that each message's keep theirs."""

    rows: Ints  # The message that the field is in.
    tags: Ints
    values: Ints  # A varint, or the length of a sized field.
    ends: Ints  # Where the field ends in the data.
    bad: Flags  # For each message, whether it does not parse. Then it has no fields.


def scan(data: NDArray[np.uint8], start: Ints, end: Ints) -> Fields:
    """Each round reads the next field of every message that has one left."""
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
    return Fields(rows[sound], tags[sound], values[sound], ends[sound], bad)


def varint(data: bytes, position: int) -> tuple[int, int]:
    """One varint, and the position after it. That is past the data if the varint has no end."""
    value = 0
    for index, octet in enumerate(data[position : position + _LONGEST_VARINT]):
        value |= (octet & 0x7F) << 7 * index
        if octet < 0x80:
            return value, position + index + 1
    return value, len(data) + 1


def varints(data: NDArray[np.uint8], position: Ints) -> tuple[Ints, Ints]:
    """The varint at each position, as a signed number, and the position after it."""
    octet = data.take(position)
    values, after = octet.astype(np.int64), position + 1
    if len(longer := np.flatnonzero(octet > 0x7F)):
        at, value = after[longer], values[longer] & 0x7F
        unfinished = np.ones(len(longer), bool)
        for shift in range(7, 7 * _LONGEST_VARINT, 7):
            octet = data.take(at) * unfinished
            value |= (octet & 0x7F).astype(np.int64) << shift
            at += unfinished
            if not (unfinished := octet > 0x7F).any():
                break
        values[longer], after[longer] = value, at
    return values, after
