"""Who may read a store: nobody who may not read the files that it was made from."""

import contextlib
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_ACL = "system.posix_acl_access"


@dataclass(frozen=True)
class _Gate:
    """A file or folder on the way to a source, and whom it lets pass besides its owner."""

    gid: int
    group: bool
    others: bool


_CLOSED = _Gate(-1, False, False)


class Audience:
    """Those who may read all of some files."""

    def __init__(self, sources: Iterable[str | Path], store: Path) -> None:
        """A folder above both guards the store as well as the sources, so it does not count."""
        shared = set(Path(os.path.realpath(store)).parents)
        files = {_on_disk(Path(source)) for source in sources}
        folders = {folder for file in files if file for folder in file.parents} - shared
        self._gates = {_gate(file, stat.S_IROTH) if file else _CLOSED for file in files}
        self._gates |= {_gate(folder, stat.S_IXOTH) for folder in folders}

    def mode_for(self, path: Path) -> int:
        """Its present mode, less the rights of those who are not of this audience."""
        status = path.stat()
        mode = stat.S_IMODE(status.st_mode)
        if not all(g.group and (g.others or g.gid == status.st_gid) for g in self._gates):
            mode &= ~stat.S_IRWXG
        if not all(g.group and g.others for g in self._gates):
            mode &= ~stat.S_IRWXO
        return mode

    def restrict(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with contextlib.suppress(OSError):  # Some file systems have no modes.
                path.chmod(self.mode_for(path))


def _on_disk(source: Path) -> Path | None:
    """The file itself, or the archive that it is a member of. None for a pipe."""
    if source.is_absolute():
        for path in (source, *source.parents):
            if os.path.isfile(path):
                return Path(os.path.realpath(path))
    return None


def _gate(path: Path, right: int) -> _Gate:
    try:
        status = path.stat()
    except OSError:
        return _CLOSED
    group, others = bool(status.st_mode & right << 3), bool(status.st_mode & right)
    with contextlib.suppress(OSError, AttributeError):
        if _ACL in os.listxattr(path):  # The group's bits then only limit what the list grants.
            group = group and others
    return _Gate(status.st_gid, group, others)


def mode_of(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def is_ours(path: Path) -> bool:
    return os.name != "posix" or path.stat().st_uid == os.geteuid()


def may_change(path: Path) -> bool:
    """Whether it is this user's, and has not been made read-only."""
    return is_ours(path) and bool(mode_of(path) & stat.S_IWUSR) and os.access(path, os.W_OK)


def inherit(new: Path, old_folder: Path, old_file: Path) -> None:
    """Give a tree the modes and the group of the one that it replaces."""
    for path in (new, *new.rglob("*")):
        status = (old_folder if path.is_dir() else old_file).stat()
        mode = stat.S_IMODE(status.st_mode)
        if path.stat().st_gid != status.st_gid:
            try:
                os.chown(path, -1, status.st_gid)
            except OSError:
                mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with contextlib.suppress(OSError):
            path.chmod(mode)
