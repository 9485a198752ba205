"""Decode many protobuf messages of one type at once, into NumPy columns.

Field names and types come from the `perfetto` package's descriptors, and rare messages are left to
its classes.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from dltoolkit.db.arrays import Flags, Ints, to_arrow
from dltoolkit.ingest.perfetto.columns import Text
from dltoolkit.ingest.protobuf import FIXED64, SIZED, VARINT
from dltoolkit.ingest.protobuf.bulk import PADDING, scan, varints

Field = str | int  # A name, or the number of an extension.

_WIRE_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: FIXED64,
    FieldDescriptor.TYPE_FIXED64: FIXED64,
    FieldDescriptor.TYPE_STRING: SIZED,
    FieldDescriptor.TYPE_BYTES: SIZED,
    FieldDescriptor.TYPE_MESSAGE: SIZED,
}


class Buffer:
    """The bytes that some messages lie in."""

    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self.data = data + PADDING
        self.octets = np.frombuffer(self.data, np.uint8)
        self.malformed = 0  # How many messages could not be decoded.

    def varints(self, at: Ints) -> tuple[Ints, Ints]:
        return varints(self.octets, at)

    def packed(self, start: int, size: int, wire_type: int) -> Ints:
        if wire_type == FIXED64:
            return np.frombuffer(self.data, "<i8", size // 8, start)
        ends = start + 1 + np.flatnonzero(self.octets[start : start + size] < 0x80)
        return self.varints(np.append(start, ends)[:-1])[0]


class Messages:
    """Messages of one type, in the order of the buffer. A malformed one has no fields."""

    def __init__(self, buffer: Buffer, descriptor: Any, start: Ints, end: Ints) -> None:
        self.buffer = buffer
        self.descriptor = descriptor
        self.start = start
        self.end = end
        self._fields = scan(buffer.octets, start, end)
        buffer.malformed += int(self._fields.bad.sum())

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def _present(self) -> set[int]:
        return set(to_arrow(self._fields.tags).unique().to_pylist())

    @property
    def field_numbers(self) -> set[int]:
        return {tag >> 3 for tag in self._present}

    def _locate(self, field: Field, wire_type: int | None = None) -> Ints:
        """The field's occurrences. Those of one message are in order."""
        if isinstance(field, int):
            tag = field << 3 | (VARINT if wire_type is None else wire_type)
        else:
            number = self.descriptor.fields_by_name[field].number
            tag = number << 3 | (self._wire_type(field) if wire_type is None else wire_type)
        return (
            np.flatnonzero(self._fields.tags == tag)
            if tag in self._present
            else np.empty(0, np.int64)
        )

    def _wire_type(self, field: Field) -> int:
        if isinstance(field, int):
            return VARINT
        return _WIRE_TYPES.get(self.descriptor.fields_by_name[field].type, VARINT)

    def _in_order(self, found: Ints) -> Ints:
        return found[np.argsort(self._fields.rows[found], kind="stable")]

    def has(self, *fields: str) -> Flags:
        """Which messages have any of the fields."""
        flags = np.zeros(len(self), bool)
        for field in fields:
            flags[self._fields.rows[self._locate(field)]] = True
        return flags

    def count(self, *fields: str) -> Ints:
        """How often the fields occur in each message."""
        found = np.concatenate([self._locate(field) for field in fields])
        return np.bincount(self._fields.rows[found], minlength=len(self))

    def rows_with(self, number: int) -> Ints:
        """The messages that have a field of this number, whatever its type."""
        return np.unique(self._fields.rows[self._fields.tags >> 3 == number])

    def number(self, field: str, default: int | Ints = 0) -> Ints:
        """The 64 bits of a numeric field."""
        values = np.full(len(self), default, np.int64)
        found = self._locate(field)
        values[self._fields.rows[found]] = self._fields.values[found]
        return values

    def numbers(self, field: Field) -> tuple[Ints, Ints]:
        """The row and value of each element of a repeated numeric field, packed or not."""
        found = self._locate(field)
        rows, values = [self._fields.rows[found]], [self._fields.values[found]]
        for run in self._locate(field, SIZED).tolist():
            size = self._fields.values[run]
            values.append(
                self.buffer.packed(self._fields.ends[run] - size, size, self._wire_type(field))
            )
            rows.append(np.full(len(values[-1]), self._fields.rows[run]))
        order = np.argsort(every := np.concatenate(rows), kind="stable")
        return every[order], np.concatenate(values)[order]

    def texts(self, field: str) -> tuple[Ints, Text]:
        """The row and value of each element of a repeated string field."""
        rows, codes, blobs = self.blobs(field)
        return rows, Text(codes, [blob.decode(errors="replace") for blob in blobs])

    def text(self, field: str) -> Text:
        rows, values = self.texts(field)
        return values.spread(rows, len(self))

    def blobs(self, field: Field) -> tuple[Ints, Ints, list[bytes]]:
        """Each occurrence's row and its index in the list of the field's distinct contents."""
        if not len(found := self._locate(field, SIZED)):
            return found, found, []
        rows, codes, contents = self._fields.distinct(found)
        return rows, codes.astype(np.int64), contents.to_pylist()

    def children(self, field: Field, among: Flags | None = None) -> tuple[Ints, "Messages"]:
        """The messages in a field, and the row that each is in."""
        found = self._in_order(self._locate(field, SIZED))
        if among is not None:
            found = found[among[self._fields.rows[found]]]
        end = self._fields.ends[found]
        inner = None if isinstance(field, int) else self._message_type(field)
        return self._fields.rows[found], Messages(
            self.buffer, inner, end - self._fields.values[found], end
        )

    def converted(self, field: str, convert: Callable[[Any], str]) -> tuple[Ints, Text]:
        """Each occurrence's row, and the text made of it as an instance of the package's class."""
        rows, codes, blobs = self.blobs(field)
        parsed = (self._parse(self._message_type(field), blob) for blob in blobs)
        return rows, Text.of(codes, [None if one is None else convert(one) for one in parsed])

    def parsed(self, among: Flags) -> Iterator[tuple[int, Any]]:
        """The chosen rows, each with its message as an instance of the package's class."""
        for row in np.flatnonzero(among).tolist():
            data = self.buffer.data[self.start[row] : self.end[row]]
            if (message := self._parse(self.descriptor, data)) is not None:
                yield row, message

    def _message_type(self, field: str) -> Any:
        return self.descriptor.fields_by_name[field].message_type

    def _parse(self, descriptor: Any, data: bytes) -> Any:
        try:
            return GetMessageClass(descriptor).FromString(data)
        except DecodeError:
            self.buffer.malformed += 1
            return None


def string(value: str | bytes) -> str:
    """A string field of a parsed message, which is bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
