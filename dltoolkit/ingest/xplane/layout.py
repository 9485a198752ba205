"""Find where a file's planes and lines are, and cut the lines into chunks of whole events.

A plane's names follow its events, and one line can be most of the file, so this pass comes first
and holds no more than a chunk. It stops where the file does, and says what was whole.
"""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from dltoolkit.ingest.protobuf import SIZED, field_head
from dltoolkit.ingest.xplane import messages

CHUNK_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 14
_GUESSES = 16
_CHAIN = 8
_EVENT_START = re.compile(rb"\x22[\x80-\xff]?[\x00-\x7f]\x08")
_LONGEST_HEAD = 20  # A tag and a length.


class Span(NamedTuple):
    start: int
    end: int


class Field(NamedTuple):
    number: int
    sized: bool
    start: int
    body: Span  # As declared: it may reach past the end of the file.


@dataclass
class Line:
    id: int
    name: str
    timestamp_ns: int
    chunks: list[Span]
    lost_bytes: int


@dataclass
class Plane:
    lines: list[Line] = field(default_factory=list)
    others: list[Span] = field(default_factory=list)  # Every whole field that is not a line.
    whole: bool = True


@dataclass
class Layout:
    size: int
    planes: list[Plane] = field(default_factory=list)
    texts: dict[int, list[str]] = field(default_factory=dict)  # By field of the XSpace.
    whole_bytes: int = 0  # Where the last whole field ends.


def read_span(file: BinaryIO, span: Span) -> bytes:
    file.seek(span.start)
    return file.read(span.end - span.start)


def find_layout(file: BinaryIO) -> Layout:
    layout = Layout(file.seek(0, os.SEEK_END))
    for found in _fields(file, Span(0, layout.size)):
        whole = found.body.end <= layout.size
        if found.sized and found.number == messages.PLANES:
            layout.planes.append(_plane(file, found.body, layout.size))
        elif not found.sized or found.number > messages.HOSTNAMES:
            break  # Far likelier to be noise than a field that XSpace has gained.
        elif whole:
            words = messages.text(read_span(file, found.body))
            layout.texts.setdefault(found.number, []).append(words)
        if whole:
            layout.whole_bytes = found.body.end
    return layout


def _plane(file: BinaryIO, span: Span, size: int) -> Plane:
    plane, position, end = Plane(), span.start, min(span.end, size)
    for found in _fields(file, Span(span.start, end)):
        if found.body.end > end:
            break
        if found.sized and found.number == messages.PLANE_LINES:
            plane.lines.append(_line(file, found.body))
        else:
            plane.others.append(Span(found.start, found.body.end))
        position = found.body.end
    plane.whole = position == span.end
    return plane


def _line(file: BinaryIO, span: Span) -> Line:
    """A chunk that starts at a field and parses has ended at one, which proves a guessed cut."""
    header, chunks, start = messages.Line(), [], span.start

    def accept(end: int) -> bool:
        try:
            part = messages.Line.FromString(read_span(file, Span(start, end)))
        except DecodeError:
            return False
        part.DiscardUnknownFields()
        header.MergeFrom(part)
        chunks.append(Span(start, end))
        return True

    while start < span.end:
        rest = Span(start, span.end)
        if not any(end > start and accept(end) for end in _cuts(file, rest)):
            break
        start = chunks[-1].end
    name = messages.text(header.display_name or header.name)
    return Line(header.id, name, header.timestamp_ns, chunks, span.end - start)


def _cuts(file: BinaryIO, span: Span) -> Iterator[int]:
    """Where the first chunk may end: a quick guess, and then what a walk over it finds."""
    target = span.start + CHUNK_BYTES
    if target >= span.end:
        yield span.end
    else:
        window = read_span(file, Span(target, min(target + _SEARCH_BYTES, span.end)))
        for match in itertools.islice(_EVENT_START.finditer(window), _GUESSES):
            guess = target + match.start()
            chain = list(itertools.islice(_fields(file, Span(guess, span.end)), _CHAIN))
            # An event's stats have the same tag as a line's events, but an event follows them.
            if len(chain) == _CHAIN and all(_is_event(file, found) for found in chain):
                yield guess
                break
    end = span.start
    for found in _fields(file, span):
        if found.body.end > span.end or end >= target:
            break
        end = found.body.end
    yield end


def _is_event(file: BinaryIO, found: Field) -> bool:
    head = read_span(file, Span(found.body.start, found.body.start + _LONGEST_HEAD))
    return found.sized and re.match(rb"\x08[\x80-\xff]*[\x00-\x7f]\x10", head) is not None


def _fields(file: BinaryIO, span: Span) -> Iterator[Field]:
    """The fields that start in `span`, up to the first whose tag or length is not valid."""
    start = span.start
    while start < span.end:
        head = read_span(file, Span(start, min(start + _LONGEST_HEAD, span.end)))
        if (found := field_head(head, 0)) is None:
            return
        number, wire_type, used, length = found
        if used > len(head) or number >= 1 << 29:
            return
        body = Span(start + used, start + used + length)
        yield Field(number, wire_type == SIZED, start, body)
        start = body.end
