"""The flows of a trace that does not fit in memory. Each end is bound in its own period."""

from collections.abc import Iterator

import numpy as np

from dltoolkit.db.arrays import NONE, Ints, from_arrow, stream, take
from dltoolkit.ingest.link import flows, tables
from dltoolkit.ingest.link.dictionary import Dictionary, Distinct
from dltoolkit.ingest.link.disk_columns import DiskColumns
from dltoolkit.ingest.link.intervals import FOREVER
from dltoolkit.ingest.link.slices import Slices
from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.writer import Batch

_ENDS = ("from", "to")


class DiskFlows:
    def __init__(self, stage: Stage, events: DiskColumns, tracks: Dictionary) -> None:
        self._events = events
        self._disk = DiskColumns(stage.scratch_file(".flows"), times=("from_ns", "to_ns"))
        self._categories = Distinct("key", ["category"])
        self._waiting: Ints = np.empty(0, np.int64)  # For the next slice of their track.
        count = 0
        for batch in stream(stage.db, f"SELECT *, hash(category) AS key FROM ({flows.RECORDS})"):
            columns = {
                "category": self._categories.add(batch),
                "to_next": from_arrow(batch["to_next"], fill=False),
            }
            for end in _ENDS:
                ids = from_arrow(batch[f"{end}_id"])
                columns[f"{end}_id"] = np.where(events.holds(ids), ids, NONE)
                columns[f"{end}_ns"] = from_arrow(batch[f"{end}_ns"], fill=FOREVER)
                columns[f"{end}_track"] = flows.tracks_at(batch, end, tracks)
            self._disk.add(np.arange(count, count := count + len(batch)), columns)

    def bind(self, slices: Slices, parent: Ints, start_ns: int, end_ns: int) -> None:
        """Call this for each period in turn."""
        for end in _ENDS:
            records = self._disk.between(f"{end}_ns", start_ns, end_ns)
            if end == "to":
                records = np.concatenate([self._waiting, records])
            if len(records):
                names = [f"{end}_track", f"{end}_ns", "to_next"]
                track, time, to_next = self._disk.get(records, names).values()
                to_next &= end == "to"
                rows = flows.bind_at(slices, parent, track, time, to_next)
                self._disk.put(records, {f"{end}_id": take(slices.event_id, rows)})
                if end == "to":
                    self._waiting = records[to_next & (rows == NONE) & (track != NONE)]

    def into_backward(self) -> tuple[Ints, Ints]:
        """The event ids at both ends of the flows that attribution uses."""
        pairs = [np.empty((2, 0), np.int64)]
        for source, target, _ in self._bound():
            backward = self._events.get(target, ["backward"])["backward"]
            pairs.append(np.stack([source, target])[:, backward])
        source, target = np.concatenate(pairs, axis=1)
        return source, target

    def batches(self) -> Iterator[Batch]:
        for source, target, category in self._bound():
            yield from tables.flows(source, target, category, Dictionary(self._categories.table()))

    def _bound(self) -> Iterator[tuple[Ints, Ints, Ints]]:
        ids = ["from_id", "to_id"]
        for records in self._disk.scan(ids, lambda c: np.minimum(*(c[n] for n in ids)) != NONE):
            source, target, category = self._disk.get(records, [*ids, "category"]).values()
            yield source, target, category
