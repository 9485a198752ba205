"""Protobuf's wire types, and its varints decoded many at a time."""

import numpy as np
from numpy.typing import NDArray

from dltoolkit.arrays import Ints

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
PADDING = bytes(32)  # Must follow the data: reads may run past a damaged last message.
MAX_FIELDS = 1 << 16  # In one message. Each costs a round of decoding.
_LONGEST_VARINT = 10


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
