"""Track descriptors, and lanes: the numbered timelines within which slices pair up.

A descriptor may come after its events, so a lane gets its pid, tid and name at the file's end.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, TrackDescriptor

from dltoolkit.db.arrays import to_arrow
from dltoolkit.ingest.perfetto.columns import Text, signed
from dltoolkit.ingest.perfetto.places import Places
from dltoolkit.ingest.perfetto.wire import string

MAX_ANCESTORS = 100  # Also ends the walk up a cycle.
_BUILTIN_COUNTERS = {
    CounterDescriptor.COUNTER_THREAD_TIME_NS: "thread_time",
    CounterDescriptor.COUNTER_THREAD_INSTRUCTION_COUNT: "thread_instruction_count",
}


@dataclass(slots=True)
class Track:
    parent: int = 0
    name: str | None = None
    pid: int | None = None
    tid: int | None = None
    merge_key: Hashable = None  # Siblings with the same key, or else name, are one track.
    multiplier: int = 1
    incremental: bool = False


@dataclass(frozen=True, slots=True)
class Lane:
    """The track `uuid`, a thread, or else what `key` and `name` tell apart within a process."""

    uuid: int | None = None
    pid: int | None = None
    tid: int | None = None
    key: Hashable = None
    name: str | None = None


class Tracks:
    def __init__(self) -> None:
        self.places = Places()
        self._tracks: dict[int, Track] = {}
        self._lanes: dict[Lane, int] = {}

    def __getitem__(self, uuid: int) -> Track:
        return self._tracks.get(uuid) or Track()

    def lane(self, lane: Lane) -> int:
        return self._lanes.setdefault(lane, len(self._lanes))

    def name_process(self, process: Any) -> None:
        if name := process.process_name or next(iter(process.cmdline), None):
            self.places.process_names[process.pid] = string(name)

    def thread(self, thread: Any) -> tuple[int, int]:
        return self.places.thread(thread.pid, thread.tid, string(thread.thread_name))

    def describe(self, descriptor: Any) -> None:
        """A repeated descriptor adds to the earlier ones."""
        track = self._tracks.setdefault(signed(descriptor.uuid), Track())
        track.parent = signed(descriptor.parent_uuid) or track.parent
        name = descriptor.name or descriptor.static_name or descriptor.atrace_name
        track.name = string(name) or track.name or _BUILTIN_COUNTERS.get(descriptor.counter.type)
        if descriptor.HasField("thread"):
            track.pid, track.tid = self.thread(descriptor.thread)
        elif descriptor.HasField("process"):
            track.pid = descriptor.process.pid
            self.name_process(descriptor.process)
        if descriptor.HasField("counter"):
            track.multiplier = descriptor.counter.unit_multiplier or 1
            track.incremental = descriptor.counter.is_incremental
        match descriptor.sibling_merge_behavior:
            case TrackDescriptor.SIBLING_MERGE_BEHAVIOR_NONE:
                track.merge_key = descriptor.uuid
            case TrackDescriptor.SIBLING_MERGE_BEHAVIOR_BY_SIBLING_MERGE_KEY:
                track.merge_key = (descriptor.sibling_merge_key, descriptor.sibling_merge_key_int)

    def pid(self, uuid: int) -> int | None:
        """The process of the track, or of its nearest ancestor that has one."""
        for _ in range(MAX_ANCESTORS):
            if (track := self[uuid]).pid is not None or not track.parent:
                break
            uuid = track.parent
        return track.pid

    def table(self) -> pa.Table:
        """Each lane's pid, tid and name."""
        places = [self._place(lane) for lane in self._lanes]
        pids, tids = np.array(places, np.int64).reshape(-1, 2).T
        names = [lane.name or self[lane.uuid or 0].name for lane in self._lanes]
        numbers = np.arange(len(names))
        columns = {"lane": numbers, "pid": pids, "tid": tids}
        return pa.table(
            {name: to_arrow(values) for name, values in columns.items()}
            | {"lane_name": Text.of(numbers, names).plain()}
        )

    def _place(self, lane: Lane) -> tuple[int, int]:
        if lane.uuid is None:
            if lane.tid is not None:
                return self.places.thread(lane.pid or 0, lane.tid)
            return self.places.track(lane.pid or 0, lane, lane.name)
        track, pid = self[lane.uuid], self.pid(lane.uuid) or 0
        if track.tid is not None:
            return self.places.thread(pid, track.tid)
        key = track.merge_key or track.name or lane.uuid
        return self.places.track(pid, (track.parent, key), track.name)
