"""Output files that appear only once they are complete, and streams that are written in place."""

import contextlib
import os
import re
import stat
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dltoolkit.common.errors import StoreError, reason

PathLike = str | os.PathLike[str]

EXPORT_MARK = "dltoolkit.export"  # A trace attribute, in the first bytes of what we export.
MAX_LINKS = 40

_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # As Python decodes the bytes of a name that are not.
_held: dict[tuple[int, int], int] = {}  # Descriptors, by device and inode.


@contextlib.contextmanager
def replacing(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes the place, group and mode of `path`. A pipe or device is written to."""
    mode = "wb" if binary else "w"
    text: dict[str, Any] = {} if binary else {"encoding": "utf-8", "errors": "replace"}
    try:
        with _opened(path) as descriptor, open(descriptor, mode, closefd=False, **text) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StoreError(f"{path}: cannot be written: {reason(error)}.") from error


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe, a device, or a file that the shell has opened for us."""
    return _inherited(path) is not None or (path.exists() and not path.is_file())


def is_export(path: Path) -> bool:
    """Whether `dltoolkit export` wrote this file."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        head = file.read(64)
        return head.startswith(b"\n") and EXPORT_MARK.encode() in head
    return False


def utf8_path(path: Path) -> str:
    """A name of the file for libraries that take only UTF-8, good in this process.

    An older system may have left a folder's name in Latin-1. Linux names it by a descriptor too.
    """
    if not _NOT_UTF8.search(str(path)) or sys.platform != "linux":
        return str(path)
    odd = next(part for part in (path, *path.parents) if _NOT_UTF8.search(part.name))
    status = odd.stat()
    if (key := (status.st_dev, status.st_ino)) not in _held:
        _held[key] = os.open(odd, os.O_PATH)
    return str(Path(f"/proc/self/fd/{_held[key]}", path.relative_to(odd)))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    if (inherited := _inherited(path)) is not None:
        sys.stdout.flush()
        yield inherited  # Opened afresh, a job's log would be written from its start.
    elif is_stream(path):
        with open(path, "wb", buffering=0) as device:
            yield device.fileno()
    else:
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with open(partial, "xb", buffering=0) as file:
                _copy_access(target, partial)
                yield file.fileno()
            partial.replace(target)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def _inherited(path: Path) -> int | None:
    """The descriptor that `/dev/fd/3` or `/dev/stdout` names, or the log's if the path is that."""
    with contextlib.suppress(OSError):
        link = path
        for _ in range(MAX_LINKS):
            if link.name.isdecimal() and link.parent.resolve() == Path("/dev/fd").resolve():
                return int(link.name)
            link = link.parent / link.readlink()
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
    return None


def _copy_access(old: Path, new: Path) -> None:
    try:
        status = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(status.st_mode)
    if status.st_gid != new.stat().st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except PermissionError:  # Our own group must not gain what the other one had.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(PermissionError):  # Some file systems have no modes.
        new.chmod(mode)
