"""Unpack tar and zip files. Only plain files are made, and only below the folder that is given."""

import contextlib
import errno
import os
import re
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from dltoolkit.common.errors import TraceError, reason
from dltoolkit.ingest.source import (
    ANY_RATIO_BYTES,
    MAX_RATIO,
    PACKED_ENDING,
    ZIP_MAGIC,
    only_member,
    open_source,
)

MAX_NESTING = 3
HEAD_BYTES = 4096
RESERVE_BYTES = 100_000_000  # Left free, so that one huge member does not stop the other tasks.

ENDING = re.compile(r"(?i)\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|lzma|zst))$")
_ONE_TRACE = re.compile(r"(?i)(\.json|\.pb|\.pftrace|rank[-_]?\d+)\.zip$")
_WEIGHTS = (".pt", ".pth", ".ckpt", ".npz", ".bin", ".keras")
_OF_NO_USE = re.compile(rb"PK\x03\x04|\x80[\x02-\x05]|\x89(PNG|HDF)|\xff\xd8\xff|\x93NUMPY|\x7fELF")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Fault = tuple[Path, str]  # Where below the folder, and what.


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    modified: float
    open: Callable[[], IO[bytes]]


@dataclass
class _Allowance:
    """What an archive, with those inside it, may still unpack to."""

    archive: Path
    left: int

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise TraceError(
                f"{self.archive}: unpacks to over {MAX_RATIO} times its size, which no traces do. "
                "If this archive is sound, unpack it first."
            )


def is_archive(path: Path) -> bool:
    """By name, since checkpoints are zip files too. One zipped trace is just a compressed file."""
    if _ONE_TRACE.search(path.name):
        with contextlib.suppress(OSError, RuntimeError), path.open("rb") as file:
            member = only_member(file)
            return not member or bool(re.search(rf"({PACKED_ENDING}|\.tar|\.tgz)$", member.name))
    return bool(ENDING.search(path.name))


def is_archive_inside(path: Path) -> bool:
    """By content, for a file that the user gave and that is no trace."""
    with open_source(path, as_text=False) as source:
        head = source.read(HEAD_BYTES)
    return head[257:262] == b"ustar" or (head.startswith(ZIP_MAGIC) and path.suffix not in _WEIGHTS)


def unpack(archive: Path, folder: Path) -> list[Fault]:
    """Keeps what can be read. An archive inside becomes a folder of its own name.

    Raises `OSError` if there is no room.
    """
    allowed = max(ANY_RATIO_BYTES, MAX_RATIO * archive.stat().st_size)
    return _unpack(archive, folder, 1, _Allowance(archive, allowed))


def _unpack(archive: Path, folder: Path, depth: int, allowance: _Allowance) -> list[Fault]:
    faults: list[Fault] = []
    folder.mkdir()
    with _noting(faults, folder, "is damaged or unreadable"):
        for member in _members(archive):
            name = PurePosixPath(member.name.replace("\\", "/").lstrip("/"))
            if ".." in name.parts or not (folder / name).is_relative_to(folder):
                faults.append((folder, f"its member {member.name} points outside; left packed."))
                continue
            if any(part[0] == "." for part in name.parts):  # Such as macOS's ._NAME.zip.
                continue
            with _noting(faults, folder / name, "cannot be unpacked"):
                faults += _extract(member, folder / name, depth, allowance)
    return faults


@contextlib.contextmanager
def _noting(faults: list[Fault], where: Path, what: str) -> Iterator[None]:
    import lzma
    import tarfile
    import zipfile

    # RuntimeError: an encrypted member, or an unknown compression.
    damage = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError)
    try:
        yield
    except (*damage, EOFError, OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise
        faults.append((where, f"{what}: {reason(error)}."))


def _extract(member: _Member, target: Path, depth: int, allowance: _Allowance) -> list[Fault]:
    with member.open() as content:
        head = content.read(HEAD_BYTES)
        if _OF_NO_USE.match(head) and not ENDING.search(target.name):
            return []
        allowance.spend(member.size)
        target.parent.mkdir(parents=True, exist_ok=True)
        if member.size + RESERVE_BYTES > shutil.disk_usage(target.parent).free:
            raise OSError(errno.ENOSPC, f"No room to unpack {member.size:,} bytes")
        hidden = target.with_name(f".{target.name}")
        with hidden.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(content, file)
    if is_archive(hidden):
        if depth == MAX_NESTING:
            raise ValueError(f"archives are nested more than {MAX_NESTING} deep")
        faults = _unpack(hidden, target, depth + 1, allowance)
        hidden.unlink()
        return faults
    os.utime(hidden, (member.modified, member.modified))
    hidden.replace(target)
    return []


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return _zipped(archive) if head.startswith(b"PK") else _tarred(archive)


def _zipped(archive: Path) -> Iterator[_Member]:
    import zipfile

    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            if not (info.is_dir() or stat.S_ISLNK(info.external_attr >> 16)):
                yield _Member(
                    info.filename,
                    info.file_size,
                    _zip_time(info.date_time),
                    partial(zipped.open, info),
                )


def _zip_time(parts: tuple[int, int, int, int, int, int]) -> float:
    try:
        return datetime(*parts, tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def _tarred(archive: Path) -> Iterator[_Member]:
    """In one pass. `tarfile`'s own decompression would stop after the first stream."""
    import tarfile

    with (
        open_source(archive, as_text=False) as stream,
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
        while block := rest.read(1 << 20):  # The checksum comes last.
            if b"ustar" in block:
                raise ValueError("another tar file follows its end mark. Unpack it with tar -i")
        if stream.damage:
            raise EOFError(stream.damage.removesuffix("."))
