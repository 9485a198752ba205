"""The folder that the ranks of one job record into."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dltoolkit.recording.settings import say

LOCK_SECONDS = 30  # A lock that stays for longer was left by a killed process.

_STATE = ".dltoolkit"
# Only these are ever moved. The user may keep other files beside them, in any of the folders.
_OURS = {
    "": r"timed(\.rank\d+)?\.((pt\.trace|et|dltoolkit)\.json|xplane\.pb)(\.\w{2,4})?"
    r"|out_of_memory(\.rank\d+)?\.snapshot\.pickle",
    "detail": r"(detail|clock|loader)(\.rank\d+)?"
    r"(\.pt\.trace|\.et|\.[0-9a-f]{8})?\.json(\.\w{2,4})?",
    "compile_log": r"dedicated_log_torch_trace_.*\.log(\.\w{2,4})?",
    _STATE: r".*",
}
# The step's task count, since the job's is also set in a batch script that runs one process.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


@dataclass
class Folder:
    """A process may learn its rank only when it joins the others."""

    path: Path
    rank: int = 0
    world_size: int = 1

    @classmethod
    def of_this_process(cls, path: Path) -> Self:
        for names in _LAUNCHERS:
            rank, size = (os.getenv(name, "") for name in names)
            if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
                return cls(path.absolute(), int(rank), int(size))
        return cls(path.absolute())

    @classmethod
    def at(cls, path: str, rank: int, world_size: int) -> Self:
        return cls(Path(path), rank, world_size)

    @property
    def compile_log(self) -> Path:
        return self.path / "compile_log"

    def timed(self, suffix: str) -> Path:
        return self.path / f"timed{self._infix}{suffix}"

    def detail(self, suffix: str, stem: str = "detail") -> Path:
        (self.path / "detail").mkdir(exist_ok=True)
        return self.path / "detail" / f"{stem}{self._infix}{suffix}"

    @property
    def clock(self) -> Path:
        return self.detail(".json", "clock")

    def loader(self, name: str) -> Path:
        return self.detail(f".{name}.json", "loader")

    def loaders(self) -> list[Path]:
        return sorted(self.path.glob(f"detail/loader{self._infix}.????????.json"))

    @property
    def notes(self) -> Path:
        return self.timed(".dltoolkit.json")

    @property
    def snapshot(self) -> Path:
        return self.path / f"out_of_memory{self._infix}.snapshot.pickle"

    @property
    def _infix(self) -> str:
        return f".rank{self.rank}" if self.world_size > 1 else ""

    def claim(self) -> None:
        """Take this rank's place. If it is taken, the folder holds an earlier run: move that aside.

        Ranks share no token, and need none: only the first of a new job finds its place taken.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        state = self.path / _STATE
        mine = state / f"{self.rank}-of-{self.world_size}.started"
        with self._lock():
            sizes = {path.stem.rpartition("-")[2] for path in state.glob("*.started")}
            if mine.exists() or sizes - {str(self.world_size)} or (not sizes and self._files()):
                self._move_aside()
            state.mkdir(exist_ok=True)
            mine.touch()

    def leave(self) -> bool:
        """Say that this rank has finished. True for the last one to do so."""
        state = self.path / _STATE
        with self._lock():
            state.mkdir(exist_ok=True)
            (state / f"{self.rank}.finished").touch()
            return len(list(state.glob("*.finished"))) == self.world_size

    def has_traces(self) -> bool:
        return bool(self._files())

    def has_ranks(self) -> bool:
        return any(".rank" in path.name for path in self._files())

    def _files(self, folder: str = "") -> list[Path]:
        found = (self.path / folder).glob("*")
        return [path for path in found if re.fullmatch(_OURS[folder], path.name)]

    def _move_aside(self) -> None:
        places = (self.path / "earlier" / str(number) for number in itertools.count(1))
        target = next(place for place in places if not place.exists())
        for folder in _OURS:
            for path in (moved := self._files(folder)):
                (target / folder).mkdir(parents=True, exist_ok=True)
                path.rename(target / folder / path.name)
            with contextlib.suppress(OSError):  # It holds something of the user's too.
                if folder and moved:
                    (self.path / folder).rmdir()
        say(f"Moved the earlier recording to {target}.")

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        """Making a folder is atomic on NFS and Lustre, where file locks may be turned off."""
        lock, deadline = self.path / f"{_STATE}.lock", time.monotonic() + LOCK_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(FileExistsError):
                lock.mkdir()
                break
            time.sleep(0.02)
        try:
            yield
        finally:
            with contextlib.suppress(FileNotFoundError):
                lock.rmdir()
