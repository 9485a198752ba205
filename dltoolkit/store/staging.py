"""Private folders for unfinished work. One that a killed process left is cleared by the next.

Each holds a file that says that we made it, and that its process keeps locked. Nothing without that
file is ever removed.
"""

import contextlib
import os
import platform
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PREFIX = ".staging-"
ABANDONED_SECONDS = 7 * 24 * 3600  # Where a lock cannot tell, as for another machine's folder.

_OWNER = "dltoolkit-owner"
_WORK = "work"


@contextlib.contextmanager
def staging(parent: Path, prefix: str = PREFIX) -> Iterator[Path]:
    """A new folder hidden in `parent`. It is removed on exit, unless it was renamed."""
    clear_abandoned(parent, prefix)
    holder = parent / f"{prefix}{uuid.uuid4().hex}"
    holder.mkdir(mode=0o700)
    try:
        with (holder / _OWNER).open("w") as owner:
            if _lock(owner):
                print(platform.node(), file=owner, flush=True)
            (holder / _WORK).mkdir()
            yield holder / _WORK
    finally:
        _remove(holder)


def temporary() -> contextlib.AbstractContextManager[Path]:
    """The same in the system's temporary folder."""
    return staging(Path(tempfile.gettempdir()), "dltoolkit-")


def clear_abandoned(parent: Path, prefix: str = PREFIX) -> None:
    ours = re.compile(re.escape(prefix) + "[0-9a-f]{32}")
    with contextlib.suppress(OSError):
        for name in filter(ours.fullmatch, os.listdir(parent)):
            with contextlib.suppress(OSError, UnicodeError):
                if _is_abandoned(parent / name):
                    _remove(parent / name)


def _is_abandoned(holder: Path) -> bool:
    if holder.is_symlink() or (os.name == "posix" and holder.stat().st_uid != os.geteuid()):
        return False
    with (holder / _OWNER).open("r+") as owner:
        if owner.read() == f"{platform.node()}\n":
            return _lock(owner)
        return time.time() - os.fstat(owner.fileno()).st_mtime > ABANDONED_SECONDS


def _lock(file: IO[str]) -> bool:
    """False if another process has the lock, or if the file system has none."""
    if os.name != "posix":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Waits for other processes to leave such a block, where the file system has locks."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, ImportError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _remove(holder: Path) -> None:
    """The proof goes last, in case this is interrupted too."""
    shutil.rmtree(holder / _WORK, ignore_errors=True)
    shutil.rmtree(holder, ignore_errors=True)


def write_file(target: Path, data: bytes, mode: int, scratch: Path) -> None:
    """Make or replace a file at once. `scratch` is a private folder on its file system."""
    partial = scratch / uuid.uuid4().hex
    partial.write_bytes(data)
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        partial.chmod(mode)
    partial.replace(target)
