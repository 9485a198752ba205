"""Protobuf's wire format, a field at a time. `bulk` has the decoding that needs NumPy."""

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
LONGEST_VARINT = 10

_FIXED_BYTES = {FIXED64: 8, FIXED32: 4}


def varint(data: bytes, position: int) -> tuple[int, int]:
    """One varint, and the position after it. That is past the data if the varint has no end."""
    value = 0
    for index, octet in enumerate(data[position : position + LONGEST_VARINT]):
        value |= (octet & 0x7F) << 7 * index
        if octet < 0x80:
            return value, position + index + 1
    return value, len(data) + 1


def field_head(data: bytes, position: int) -> tuple[int, int, int, int] | None:
    """A field's number and wire type, and the start and length of what is left of it after its
    varints. None if the tag is not valid."""
    tag, start = varint(data, position)
    number, wire_type = divmod(tag, 8)
    if wire_type == SIZED:
        length, start = varint(data, start)
    elif wire_type == VARINT:
        length, start = 0, varint(data, start)[1]
    elif wire_type in _FIXED_BYTES:
        length = _FIXED_BYTES[wire_type]
    else:
        return None
    return (number, wire_type, start, length) if number else None
