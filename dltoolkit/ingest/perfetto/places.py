"""Give each track a pid and a tid, as the tables need."""

import re
from collections.abc import Hashable

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import to_arrow
from dltoolkit.ingest.perfetto.columns import Text

# PyTorch's traces name a track for the thread or stream that it stands for.
_NUMBERED = re.compile(r"(?:thread|stream) (\d{1,18})\b")


class Places:
    def __init__(self) -> None:
        self.process_names: dict[int, str] = {}
        self.thread_names: dict[tuple[int, int], str | None] = {}
        self._tids: dict[tuple[int, Hashable], int] = {}

    def thread(self, pid: int, tid: int, name: str | None = None) -> tuple[int, int]:
        self.thread_names[pid, tid] = name or self.thread_names.get((pid, tid))
        return pid, tid

    def track(self, pid: int, key: Hashable, name: str | None) -> tuple[int, int]:
        """The place of a track that is no thread. Ask only once every thread is known."""
        if (pid, key) not in self._tids:
            numbered = _NUMBERED.match(name or "")
            if numbered and (pid, int(numbered[1])) not in self.thread_names:
                self._tids[pid, key] = int(numbered[1])
            else:
                self._tids[pid, key] = -2 - len(self._tids)
        return self.thread(pid, self._tids[pid, key], name)

    def table(self) -> pa.Table:
        """The rows of `raw_threads`."""
        pids, tids = np.array(list(self.thread_names), np.int64).reshape(-1, 2).T
        names = Text.of(np.arange(len(pids)), list(self.thread_names.values()))
        return pa.table(
            {
                "pid": to_arrow(pids),
                "tid": to_arrow(tids),
                "process_name": Text.mapped(self.process_names.get, pids).plain(),
                "thread_name": names.plain(),
            }
        )
