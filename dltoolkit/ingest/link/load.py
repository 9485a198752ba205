"""Load a trace's slices: into memory if they fit, else onto disk."""

from concurrent.futures import Executor

import numpy as np

from dltoolkit.db.arrays import Columns, Ints
from dltoolkit.ingest.dialects.base import Dialect
from dltoolkit.ingest.link import flows
from dltoolkit.ingest.link.disk_columns import DiskColumns
from dltoolkit.ingest.link.part import Trace
from dltoolkit.ingest.link.slices import joined, read_slices
from dltoolkit.ingest.link.whole import WholeTrace
from dltoolkit.ingest.stage import Stage

PERIODS_IN_MEMORY = 4  # Leaves room for a period's partners, and for writing beside it.
SAMPLES_PER_PERIOD = 1024


def load(stage: Stage, dialect: Dialect, pool: Executor) -> Trace:
    keeper = _Keeper(stage)
    vocabulary = read_slices(stage, dialect, keeper.add)
    if keeper.disk is None:
        arrows = pool.submit(flows.load, stage.db)
        return WholeTrace(vocabulary.in_order(joined(keeper.batches)), arrows)
    from dltoolkit.ingest.link.disk_trace import DiskTrace

    return DiskTrace(stage, keeper.disk, vocabulary, keeper.edges())


class _Keeper:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._period = stage.resources.linked_events // PERIODS_IN_MEMORY
        self._stride = max(1, self._period // SAMPLES_PER_PERIOD)
        self._starts: list[Ints] = []
        self._count = 0
        self.batches: list[Columns] = []
        self.disk: DiskColumns | None = None

    def add(self, batch: Columns) -> None:
        self.batches.append(batch)
        self._starts.append(batch["start_ns"][:: self._stride].copy())
        self._count += len(batch["start_ns"])
        if self._count > self._stage.resources.linked_events:
            self.disk = self.disk or DiskColumns(
                self._stage.scratch_file(".slices"), ["start_ns"], ["correlation", "sequence"]
            )
            while self.batches:
                columns = self.batches.pop()
                self.disk.add(columns.pop("event_id"), columns)

    def edges(self) -> Ints:
        """The times that cut the slices into periods of about equal size."""
        every = self._period // self._stride
        return np.unique(np.sort(np.concatenate(self._starts))[every::every])
