"""Tell a Perfetto trace from an XPlane and from text, which can start with the same byte."""

import re

from dltoolkit.ingest.protobuf import field_head, varint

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
        if (found := field_head(head, at)) is None:
            return None
        number, _, start, length = found
        highest, at = max(highest, number), start + length
    return highest if at <= end else None
