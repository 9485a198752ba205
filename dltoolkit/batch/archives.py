"""Unpack tar and zip files. Only plain files are made, and only below the folder that is given."""

import bz2
import contextlib
import errno
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from dltoolkit.common.errors import reason
from dltoolkit.ingest.source import GZIP_MAGIC, ZSTD_MAGICS, open_source

MAX_NESTING = 3
HEAD_BYTES = 4096
RESERVE_BYTES = 100_000_000  # Left free, so that one huge member does not stop the other tasks.

# By name, since checkpoints and NumPy's files are zip files too.
_NAME = re.compile(r"(?i)\.(zip|tar|tgz|tbz2|txz|tzst|tar\.(gz|bz2|xz|zst))$")
_OF_NO_USE = re.compile(rb"PK\x03\x04|\x80[\x02-\x05]|\x89(PNG|HDF)|\xff\xd8\xff|\x93NUMPY|\x7fELF")
_BZIP2 = re.compile(rb"BZh[1-9]1AY&SY")
_LZMA_MAGICS = (b"\xfd7zXZ\0", b"\x5d\0\0\x80")
# RuntimeError: an encrypted member, or an unknown compression.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Fault = tuple[Path, str]  # Where below the folder, and what.


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    modified: float
    open: Callable[[], IO[bytes]]


def is_archive(path: Path) -> bool:
    return bool(_NAME.search(path.name))


def unpack(archive: Path, folder: Path, depth: int = 1) -> list[Fault]:
    """Keeps what can be read. An archive inside becomes a folder of its own name.

    Raises `OSError` if there is no room.
    """
    faults: list[Fault] = []
    folder.mkdir()
    with _noting(faults, folder, "is damaged or unreadable"):
        for member in _members(archive):
            name = PurePosixPath(member.name.replace("\\", "/").lstrip("/"))
            if ".." in name.parts:
                faults.append((folder, f"its member {member.name} points outside; left packed."))
                continue
            if any(part[0] == "." for part in name.parts):  # Such as macOS's ._NAME.zip.
                continue
            with _noting(faults, folder / name, "cannot be unpacked"):
                faults += _extract(member, folder / name, depth)
    return faults


@contextlib.contextmanager
def _noting(faults: list[Fault], where: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise
        faults.append((where, f"{what}: {reason(error)}."))


def _extract(member: _Member, target: Path, depth: int) -> list[Fault]:
    with member.open() as content:
        head = content.read(HEAD_BYTES)
        nested = is_archive(target)
        if nested and depth == MAX_NESTING:
            raise ValueError(f"archives are nested more than {MAX_NESTING} deep")
        if not nested and _OF_NO_USE.match(head):
            return []
        target.parent.mkdir(parents=True, exist_ok=True)
        if member.size + RESERVE_BYTES > shutil.disk_usage(target.parent).free:
            raise OSError(errno.ENOSPC, f"No room to unpack {member.size:,} bytes")
        hidden = target.with_name(f".{target.name}")
        with hidden.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(content, file)
    if nested:
        faults = unpack(hidden, target, depth + 1)
        hidden.unlink()
        return faults
    os.utime(hidden, (member.modified, member.modified))
    hidden.replace(target)
    return []


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return _zipped(archive) if head.startswith(b"PK") else _tarred(archive, head)


def _zipped(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            if not (info.is_dir() or stat.S_ISLNK(info.external_attr >> 16)):
                yield _Member(
                    info.filename, info.file_size, _zip_time(info), partial(zipped.open, info)
                )


def _zip_time(info: zipfile.ZipInfo) -> float:
    try:
        return datetime(*info.date_time, tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def _inflated(archive: Path, head: bytes) -> contextlib.AbstractContextManager[object]:
    """`tarfile`'s own decompression stops after the first stream, and misses a cut checksum."""
    if head.startswith((GZIP_MAGIC, *ZSTD_MAGICS)):
        return open_source(archive)
    if _BZIP2.match(head):
        return bz2.open(archive)
    return lzma.open(archive) if head.startswith(_LZMA_MAGICS) else archive.open("rb")


def _tarred(archive: Path, head: bytes) -> Iterator[_Member]:
    """In one pass."""
    with (
        _inflated(archive, head) as stream,
        tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|") as tar,
    ):
        for info in tar:
            if info.isfile():
                opener = cast(Callable[[], IO[bytes]], partial(tar.extractfile, info))
                yield _Member(info.name, info.size, info.mtime, opener)
        # `tarfile` takes a lost or garbled header for the end, which is two blocks of zeros.
        rest = cast(IO[bytes], tar.fileobj)
        if rest.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends before its end mark")
        while rest.read(1 << 20):  # The checksum comes last.
            pass
        if damage := getattr(stream, "damage", None):
            raise EOFError(damage.removesuffix("."))
