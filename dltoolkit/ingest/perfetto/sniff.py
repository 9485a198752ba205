"""Tell a Perfetto trace from an XPlane and from text, which can start with the same byte."""

import re

from dltoolkit.ingest.protobuf import FIXED_BYTES, SIZED, VARINT, varint

PACKET_TAG = 0x0A
# An XSpace is framed exactly as a trace is, but a plane has no field with a higher number.
LAST_PLANE_FIELD = 6

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def recognizes(head: bytes) -> bool:
    """Whether whole packets lead up to one with a field that only a trace has."""
    if not _BINARY.search(head):
        return False
    at = 0
    while at < len(head) and head[at] == PACKET_TAG:
        size, at = varint(head, at + 1)
        highest = _highest_field(head, at, at + size)
        at += size
        if highest is None:
            return False
        if highest > LAST_PLANE_FIELD:
            return at >= len(head) or head[at] == PACKET_TAG
    return False


def _highest_field(head: bytes, at: int, end: int) -> int | None:
    """Of as much of a message as the head holds. None if it is no message."""
    highest = 0
    while at < min(end, len(head)):
        tag, at = varint(head, at)
        number, wire_type = divmod(tag, 8)
        if number and wire_type in FIXED_BYTES:
            at += FIXED_BYTES[wire_type]
        elif number and wire_type in (VARINT, SIZED):
            value, at = varint(head, at)
            at += value if wire_type == SIZED else 0
        else:
            return None
        highest = max(highest, number)
    return highest if at <= end else None
