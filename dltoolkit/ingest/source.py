"""A file's bytes, decompressed as they are read. Text with a byte-order mark becomes UTF-8."""

import codecs
import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from isal import isal_zlib

from dltoolkit.common.errors import TraceError, reason

GZIP_MAGIC = b"\x1f\x8b"
# pzstd starts with a skippable frame.
ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
PLAIN_BYTES = 256 << 10
# Real traces unpack to under 50 times their size, and a run of one byte to 1,000 or more.
MAX_RATIO = 500
ANY_RATIO_BYTES = 64 << 20
MAX_LINE_BYTES = 128 << 20


@dataclass(frozen=True)
class _Codec:
    name: str
    fast: Callable[[], Any]  # Makes the decompressor of one member or frame.
    exact: Callable[[], Any]  # The same, for one that holds no output back.
    errors: tuple[type[Exception], ...]
    step: int  # Input for one call. Small outputs are cheap to allocate; none passes 128 MB.


def _codec(magic: bytes) -> _Codec | None:
    if magic.startswith(GZIP_MAGIC):
        return _Codec(
            "gzip",
            lambda: isal_zlib.decompressobj(wbits=31),
            lambda: zlib.decompressobj(wbits=31),
            (isal_zlib.error, zlib.error),  # type: ignore[arg-type]
            8 << 10,
        )
    if magic in ZSTD_MAGICS:
        import zstandard

        frame = zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj
        return _Codec("zstd", frame, frame, (zstandard.ZstdError,), 4 << 10)
    return None


class Source:
    """Reads `path` from its start. `advance` is told how many bytes of the file were used.

    A compressed stream that is cut off or corrupt ends early, and `damage` then says so.
    """

    def __init__(self, path: Path, file: BinaryIO, advance: Callable[[int], None]) -> None:
        self.path = path
        self.damage: str | None = None
        self._file = file
        self._advance = advance
        self._reported = 0
        self._unpacked = 0
        self._blocks = _as_utf8(self._decoded())
        self._held = memoryview(b"")

    def read(self, size: int) -> bytes:
        """The next `size` bytes; fewer only at the end."""
        pieces = []
        try:
            while size > 0 and (held := self._held or memoryview(next(self._blocks, b""))):
                pieces.append(held[:size])
                self._held = held[size:]
                size -= len(pieces[-1])
        except OSError as error:
            raise TraceError(f"{self.path}: cannot be read: {reason(error)}.") from error
        position = max(self._file.tell(), self._reported)
        self._advance(position - self._reported)
        self._reported = position
        data = b"".join(pieces)
        self.count_unpacked(len(data))
        return data

    def count_unpacked(self, size: int) -> None:
        """Refuses a file that would fill the disk. A reader adds what it unpacks itself."""
        self._unpacked += size
        if self._unpacked > max(ANY_RATIO_BYTES, MAX_RATIO * self._reported):
            raise TraceError(
                f"{self.path}: unpacks to over {MAX_RATIO} times its size, which no trace does. "
                "If this one is sound, decompress it first."
            )

    def lines(self) -> Iterator[bytes]:
        """Each with its line break, if it has one."""
        open_line = bytearray()
        while block := self.read(PLAIN_BYTES):
            *whole, rest = block.split(b"\n")
            for line in whole:
                yield b"%s%s\n" % (open_line, line)
                open_line.clear()
            open_line += rest
            if len(open_line) > MAX_LINE_BYTES:
                raise TraceError(f"{self.path}: has a line of over {MAX_LINE_BYTES >> 20} MB.")
        if open_line:
            yield bytes(open_line)

    def _decoded(self) -> Iterator[bytes]:
        codec = _codec(self._file.read(4))
        self._file.seek(0)
        if codec is None:
            yield from iter(lambda: self._file.read(PLAIN_BYTES), b"")
            return
        given = 0
        with contextlib.suppress(EOFError, *codec.errors):
            for block in _inflate(codec.fast, iter(lambda: self._file.read(codec.step), b"")):
                given += len(block)
                yield block
            return
        yield from self._salvage(codec, given)

    def _salvage(self, codec: _Codec, given: int) -> Iterator[bytes]:
        """A call that fails loses its output: start again, and near the fault go byte by byte."""
        steps = max(0, (self._file.tell() - 1) // codec.step)
        self._file.seek(0)
        sizes = itertools.chain(
            itertools.repeat(codec.step, steps),
            itertools.repeat(1, codec.step),
            itertools.repeat(codec.step),
        )
        decoded = 0
        try:
            for block in _inflate(
                codec.exact, itertools.takewhile(len, map(self._file.read, sizes))
            ):
                yield block[max(0, given - decoded) :]
                decoded += len(block)
        except EOFError:
            self.damage = (
                f"The {codec.name} stream is cut off at byte {self._file.tell():,} of the file. "
                f"The {decoded:,} bytes that it holds were read."
            )
        except codec.errors as error:
            self.damage = (
                f"The {codec.name} stream is corrupt, as found at byte {self._file.tell():,} of "
                f"the file ({reason(error).rpartition(': ')[2]}). The {decoded:,} bytes decoded "
                "up to there were read, and may hold wrong values."
            )


def _inflate(start: Callable[[], Any], chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The content of every member or frame. Zeros between and after them are padding."""
    member = None
    for chunk in chunks:
        while chunk := chunk if member else chunk.lstrip(b"\0"):
            member = member or start()
            yield member.decompress(chunk)
            chunk, member = (member.unused_data, None) if member.eof else (b"", member)
    if member:
        raise EOFError


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Blocks that are never empty. Spaces replace a UTF-8 mark, so that offsets stay true."""
    head = b""
    while len(head) < len(codecs.BOM_UTF8) and (block := next(blocks, None)) is not None:
        head += block
    if head.startswith(codecs.BOM_UTF8):
        head = head.replace(codecs.BOM_UTF8, b"   ", 1)
    blocks = itertools.chain([head], blocks)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("surrogatepass")
        blocks = (decoder.decode(block).encode(errors="surrogatepass") for block in blocks)
    yield from filter(None, blocks)


@contextlib.contextmanager
def open_source(path: Path, advance: Callable[[int], None] = lambda _: None) -> Iterator[Source]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise TraceError(f"{path}: cannot be read: {reason(error)}.") from error
    with file:
        yield Source(path, file, advance)
