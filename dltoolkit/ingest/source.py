"""A file's bytes, decompressed as they are read. Text in UTF-16 or UTF-32 becomes UTF-8."""

import codecs
import contextlib
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

from isal import isal_zlib

from dltoolkit.common.errors import TraceError, reason

GZIP_MAGIC = b"\x1f\x8b"
# pzstd starts with a skippable frame.
ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
ZIP_MAGIC = b"PK\x03\x04"
BZIP2_MAGIC = re.compile(rb"BZh[1-9]1AY&SY")
XZ_MAGICS = (b"\xfd7zXZ\0", b"\x5d\0\0\x80")  # The second is its forerunner, LZMA.
PACKED_ENDING = r"\.(gz|zst|xz|lzma|bz2|zip)"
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

    def __init__(
        self, path: Path, file: BinaryIO, advance: Callable[[int], None], as_text: bool = True
    ) -> None:
        self.path = path
        self.damage: str | None = None
        self._file = file
        self._advance = advance
        self._reported = 0
        self._unpacked = 0
        self._blocks = filter(None, self._in_utf8() if as_text else self._decoded())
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

    def _in_utf8(self) -> Iterator[bytes]:
        blocks, head = self._decoded(), b""
        while len(head) < 4 and (block := next(blocks, None)) is not None:
            head += block
        blocks = itertools.chain([head], blocks)
        encoding = json.detect_encoding(head)
        if encoding == "utf-8" or head.startswith(b"\n"):  # So begin the binary formats.
            yield from blocks
            return
        errors = "surrogateescape" if encoding == "utf-8-sig" else "surrogatepass"  # For repair.
        try:
            for text in codecs.iterdecode(blocks, encoding, errors):
                yield text.encode(errors=errors)
        except UnicodeError as error:
            self.damage = f"The text is cut off or corrupt, and was read only in part: {error}."

    def _decoded(self) -> Iterator[bytes]:
        magic = self._file.read(10)
        self._file.seek(0)
        if (codec := _codec(magic[:4])) is None:
            yield from self._through_library(magic)
            return
        given = 0
        with contextlib.suppress(EOFError, *codec.errors):
            for block in _inflate(codec.fast, iter(lambda: self._file.read(codec.step), b"")):
                given += len(block)
                yield block
            return
        yield from self._salvage(codec, given)

    def _through_library(self, magic: bytes) -> Iterator[bytes]:
        """The content of a plain file, or of one in a format that Python reads as a file."""
        if not (magic.startswith((ZIP_MAGIC, *XZ_MAGICS)) or BZIP2_MAGIC.match(magic)):
            yield from iter(lambda: self._file.read(PLAIN_BYTES), b"")
            return
        import bz2
        import lzma
        import zipfile

        name = {b"P": "zip", b"B": "bzip2"}.get(magic[:1], "xz")
        opener: Any = {"zip": _zip_content, "bzip2": bz2.open, "xz": lzma.open}[name]
        decoded = 0
        try:
            stream = opener(self._file)
            for block in iter(lambda: stream.read1(PLAIN_BYTES), b""):
                decoded += len(block)
                yield block
        except EOFError:
            self._note_cut(name, decoded)
        # RuntimeError: an encrypted member, or an unknown compression.
        except (OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if getattr(error, "errno", None):
                raise
            self._note_corrupt(name, decoded, error)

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
            self._note_cut(codec.name, decoded)
        except codec.errors as error:
            self._note_corrupt(codec.name, decoded, error)

    def _note_cut(self, name: str, decoded: int) -> None:
        self.damage = (
            f"The {name} stream is cut off at byte {self._file.tell():,} of the file. "
            f"The {decoded:,} bytes that it holds were read."
        )

    def _note_corrupt(self, name: str, decoded: int, error: Exception) -> None:
        self.damage = (
            f"The {name} stream is corrupt, as found at byte {self._file.tell():,} of "
            f"the file ({reason(error).rpartition(': ')[2]}). The {decoded:,} bytes decoded "
            "up to there were read, and may hold wrong values."
        )


def only_member(file: BinaryIO) -> IO[bytes] | None:
    """The content of a zip file that holds one file. Hidden ones, as macOS adds, do not count."""
    import zipfile

    with contextlib.suppress(zipfile.BadZipFile, ValueError):
        zipped = zipfile.ZipFile(file)
        names = [name for name in zipped.namelist() if not re.search(r"(^|/)\.[^/]|/$", name)]
        if len(names) == 1:
            return zipped.open(names[0])
    return None


def _zip_content(file: BinaryIO) -> IO[bytes]:
    """Any other zip file, such as a checkpoint, stays as it is."""
    if member := only_member(file):
        return member
    file.seek(0)
    return file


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


@contextlib.contextmanager
def open_source(
    path: Path, advance: Callable[[int], None] = lambda _: None, as_text: bool = True
) -> Iterator[Source]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise TraceError(f"{path}: cannot be read: {reason(error)}.") from error
    with file:
        yield Source(path, file, advance, as_text)
