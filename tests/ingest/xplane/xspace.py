"""Write XPlane files for tests, straight in protobuf's wire format."""

import struct
from dataclasses import dataclass, field

US = 1_000_000  # In picoseconds.


class Unsigned(int):
    pass


class Reference(str):
    """Text that is kept among the plane's stat names."""


def varint(value):
    value %= 1 << 64
    octets = bytearray()
    while value > 127:
        octets.append(value & 127 | 128)
        value >>= 7
    return bytes([*octets, value])


def number(field_number, value):
    return varint(field_number << 3) + varint(value)


def sized(field_number, value):
    value = value.encode() if isinstance(value, str) else value
    return varint(field_number << 3 | 2) + varint(len(value)) + value


def optional(field_number, value):
    """A field that proto3 leaves out when it is 0 or empty."""
    if not value:
        return b""
    return number(field_number, value) if isinstance(value, int) else sized(field_number, value)


@dataclass
class Event:
    name: str | bytes
    offset_ps: int
    duration_ps: int
    stats: dict | list = field(default_factory=dict)
    shared: dict = field(default_factory=dict)  # Stats of its metadata.
    display: str = ""


@dataclass
class Line:
    name: str
    events: list  # Of `Event`, or of bytes to write as an event's body.
    timestamp_ns: int = 0


def event(name, start_us, dur_us, /, **stats):
    return Event(name, start_us * US, dur_us * US, stats)


def plane(name, lines=(), stats=None, unused=(), plane_id=0):
    """`unused` are events of which only the metadata is written."""
    words, kinds = {}, {}

    def word(text):
        return words.setdefault(text, len(words) + 1)

    def stat(key, value):
        match value:
            case Reference():
                body = number(7, word(value))
            case float():
                body = varint(2 << 3 | 1) + struct.pack("<d", value)
            case int():
                body = number(3 if isinstance(value, Unsigned) else 4, value)
            case None:
                body = b""
            case _:
                body = sized(5 if isinstance(value, str) else 6, value)
        return number(1, word(key)) + body

    def all_stats(field_number, pairs):
        pairs = pairs.items() if isinstance(pairs, dict) else pairs
        return b"".join(sized(field_number, stat(*pair)) for pair in pairs)

    def kind(e):
        return kinds.setdefault(e.name, (len(kinds) + 1, e))[0]

    def body(e):
        if isinstance(e, bytes):
            return e
        times = number(2, e.offset_ps) + optional(3, e.duration_ps)
        return number(1, kind(e)) + times + all_stats(4, e.stats)

    data = optional(1, plane_id) + sized(2, name)
    for line_id, line in enumerate(lines, 1):
        head = number(1, line_id) + sized(2, line.name) + optional(3, line.timestamp_ns)
        data += sized(3, head + b"".join(sized(4, body(e)) for e in line.events))
    for e in unused:
        kind(e)
    for key, e in reversed(kinds.values()):
        value = number(1, key) + sized(2, e.name) + optional(4, e.display) + all_stats(5, e.shared)
        data += sized(4, number(1, key) + sized(2, value))
    own = all_stats(6, stats or {})
    for text, key in words.items():
        data += sized(5, number(1, key) + sized(2, number(1, key) + sized(2, text)))
    return sized(1, data + own)


def host(*lines, **stats):
    return plane("/host:CPU", lines, stats)


def space(*planes, hostname="node", start_ns=1_700_000_000 * 10**9):
    environment = plane("Task Environment", stats={"profile_start_time": Unsigned(start_ns)})
    return b"".join(planes) + environment + sized(4, hostname)
