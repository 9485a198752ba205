"""A file's bytes, decompressed as they are read."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from isal import igzip, isal_zlib

from dltoolkit.errors import TraceError, reason

GZIP_MAGIC = b"\x1f\x8b"


class Source:
    """Reads `path` from its start. `advance` is told how many bytes of the file were used."""

    def __init__(self, path: Path, file: BinaryIO, advance: Callable[[int], None]) -> None:
        self.path = path
        self._file = file
        self._advance = advance
        self._reported = 0
        compressed = file.read(2) == GZIP_MAGIC
        file.seek(0)
        self._stream = igzip.open(file) if compressed else file  # type: ignore[no-untyped-call]

    def read(self, size: int) -> bytes:
        """The next `size` bytes; fewer only at the end."""
        try:
            data: bytes = self._stream.read(size)
        except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
            raise TraceError(f"{self.path}: cannot be read: {reason(error)}.") from error
        position = self._file.tell()
        self._advance(position - self._reported)
        self._reported = position
        return data


@contextlib.contextmanager
def open_source(path: Path, advance: Callable[[int], None] = lambda _: None) -> Iterator[Source]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise TraceError(f"{path}: cannot be read: {reason(error)}.") from error
    with file:
        yield Source(path, file, advance)
