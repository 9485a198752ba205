"""Cut a tree into units of work, without reading a trace."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dltoolkit.common.errors import reason
from dltoolkit.ingest import sidefiles
from dltoolkit.ingest.archives import is_archive
from dltoolkit.ingest.discover import digest
from dltoolkit.ingest.sidefiles import SideFile
from dltoolkit.store.layout import is_store

# Not any prefix: lora_rank8 and lora_rank16 are two jobs, which may have run at the same time.
_PART_OF_A_JOB = re.compile(
    r"(?i)((gpu|compute|global|local|trace|profile)[-_]?)?"
    r"(rank|node|nid|host|worker|task|proc|process|gpu)[-_=]?\d+"
)


@dataclass
class Unit:
    """Files that may belong to one run: a folder's, with those of its folders for ranks.

    A tar or zip file is a unit by itself.
    """

    source: Path
    files: list[Path] = field(default_factory=list)
    side_files: list[SideFile] = field(default_factory=list)
    fault: str | None = None  # Why the folder cannot be listed.

    @property
    def is_packed(self) -> bool:
        return self.files == [self.source] and is_archive(self.source)

    def stamp(self) -> str:
        """Changes when any of the files may have."""
        return digest(*map(_stamp, self.files), *(side.stamp for side in self.side_files))


def walk(root: Path) -> Iterator[Unit]:
    """Hidden files, stores and links to elsewhere in the tree are passed over."""
    if root.is_dir():
        yield from _Walk(root).units(root)
    else:
        yield Unit(root, [root], [] if is_archive(root) else sidefiles.beside(root.parent))


class _Walk:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._seen: set[Path] = set()

    def units(self, folder: Path) -> Iterator[Unit]:
        waiting = [folder]
        while waiting:
            unit = Unit(waiting.pop())
            parts, below = [unit.source], []
            for part in parts:
                try:
                    files, folders = self._list(part)
                except OSError as error:
                    yield Unit(part, fault=f"cannot be listed: {reason(error)}.")
                    continue
                yield from (Unit(path, [path]) for path in files if is_archive(path))
                if loose := [
                    p for p in files if not (is_archive(p) or sidefiles.is_named_as_one(p))
                ]:
                    unit.files += loose
                    unit.side_files += sidefiles.beside(part)
                recorded = any(path.match("timed.*") for path in files)
                for path in folders:
                    if _belongs_to_parent(path):
                        parts.append(path)
                    elif not (recorded and path.name == "detail"):  # Its notes stand for those.
                        below.append(path)
            if unit.files:
                yield unit
            waiting += reversed(below)

    def _list(self, folder: Path) -> tuple[list[Path], list[Path]]:
        files: list[Path] = []
        folders: list[Path] = []
        if (real := folder.resolve()) in self._seen or is_store(folder):
            return files, folders
        self._seen.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = Path(entry.path)
            if entry.name[0] == "." or (entry.is_symlink() and not self._leads_out(path)):
                continue
            if os.path.isdir(path) if entry.is_symlink() else entry.is_dir():
                folders.append(path)
            elif os.path.isfile(path) or not os.path.exists(path):  # Not pipes; but dead links.
                files.append(path)
        return files, folders

    def _leads_out(self, link: Path) -> bool:
        target = Path(os.path.realpath(link))
        if target.is_relative_to(self._root):  # Such as git-annex's, into a hidden folder.
            return any(part[0] == "." for part in target.relative_to(self._root).parts)
        return not self._root.is_relative_to(target)


def _belongs_to_parent(folder: Path) -> bool:
    """A folder for each rank, or the `plugins/profile/<time>` that XLA makes for each cycle."""
    of_xla = ("plugins", "plugins/profile", "plugins/profile/*")
    return bool(_PART_OF_A_JOB.fullmatch(folder.name)) or any(map(folder.match, of_xla))


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return str(path)
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
