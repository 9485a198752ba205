"""The files that a run was made from, and whether they still are what they were."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from dltoolkit.store import checksums

SETTLED_NS = 2 * 10**9  # Some file systems count time in whole seconds, or in two.


@dataclass(frozen=True)
class Origin:
    path: str
    # `trace`; `unread` if it gave none; the kind of a side file; or `part` of what one stands for.
    kind: str
    size: int
    checksum: str
    # The inode and the time of its last change, which no program can set back. While they stay, the
    # content need not be read. None if it had only just changed, and could again within that tick.
    status: str | None

    @classmethod
    def of(cls, file: Path, kind: str, path: str | None = None) -> Self:
        """`path` stands for a file that is in a temporary place."""
        status, size = _status(file), file.stat().st_size
        return cls(path or str(file), kind, size, checksums.of_file(file), status)

    def confirmed(self, file: Path | None = None) -> Self | None:
        """The same with the file's present status; None if the file is gone or has changed."""
        file = file or Path(self.path)
        try:
            if not file.is_file() or file.stat().st_size != self.size:
                return None
            status = _status(file)
            if (status and status == self.status) or checksums.of_file(file) == self.checksum:
                return replace(self, status=status)
        except OSError:
            pass
        return None


def state(file: Path) -> str:
    """Changes whenever the content does."""
    return _status(file) or checksums.of_file(file)


def _status(file: Path) -> str | None:
    found = file.stat()
    if time.time_ns() - found.st_ctime_ns < SETTLED_NS:
        return None
    return f"{found.st_ino} {found.st_ctime_ns} {found.st_mtime_ns}"
