"""Lay processes, threads and counters out as Perfetto tracks."""

import itertools
import math
from collections.abc import Hashable
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackDescriptor

from dltoolkit.db.database import Row
from dltoolkit.report.export.packets import Packets

PIDS = range(1 << 31)
FIRST_SPARE_PID = 1 << 23  # Above any that Linux gives out.


class Timeline:
    """One row of the viewer. A track's slices must nest, so one that does not goes on a sibling
    track, which the viewer merges with the first."""

    def __init__(self, tracks: "Tracks", **descriptor: Any) -> None:
        self._tracks = tracks
        self._descriptor = descriptor
        self._lanes: list[tuple[int, list[float]]] = []  # Each track, and its open slices' ends.

    def place(self, start_ns: int, dur_ns: int | None) -> int:
        """The track for a slice, after ending those before it. Ask in order of start."""
        end_ns = math.inf if dur_ns is None else start_ns + dur_ns
        for track, ends in self._lanes:
            while ends and ends[-1] <= start_ns:
                self._tracks.packets.end(track, int(ends.pop()))
            if not ends or end_ns <= ends[-1]:
                break
        else:
            behavior = TrackDescriptor.SIBLING_MERGE_BEHAVIOR_BY_SIBLING_MERGE_KEY
            track, ends = self._tracks.add(sibling_merge_behavior=behavior, **self._descriptor), []
            self._lanes.append((track, ends))
        if dur_ns != 0:
            ends.append(end_ns)
        return track

    def finish(self) -> None:
        for track, ends in self._lanes:
            for end_ns in filter(math.isfinite, reversed(ends)):
                self._tracks.packets.end(track, int(end_ns))


class Tracks:
    """Describes each track when it is first used. `threads` are the rows of that table."""

    def __init__(self, packets: Packets, threads: list[Row]) -> None:
        self.packets = packets
        self._uuids = itertools.count(1)
        self._mains = {t["trace_id"]: (t["pid"], t["tid"]) for t in threads if t["role"] == "main"}
        self._process_names = {self._process_key(*_ids(t)[:3]): t["process_name"] for t in threads}
        self._thread_names = {_ids(t): t["thread_name"] for t in threads}
        self._free_pids = {t["pid"] for t in threads if t["pid"] in PIDS}
        own = set(self._free_pids)
        self._spare_pids = (pid for pid in itertools.count(FIRST_SPARE_PID) if pid not in own)
        self._processes: dict[Hashable, int] = {}
        self._timelines: dict[Hashable, Timeline] = {}
        self._counters: dict[Hashable, int] = {}

    def add(self, **descriptor: Any) -> int:
        uuid = next(self._uuids)
        self.packets.add().track_descriptor.CopyFrom(TrackDescriptor(uuid=uuid, **descriptor))
        return uuid

    def thread(self, trace_id: str, rank: int | None, pid: int, tid: int) -> Timeline:
        key = (self._process_key(trace_id, rank, pid), tid)
        if key not in self._timelines:
            self._timelines[key] = Timeline(
                self,
                parent_uuid=self._process(trace_id, rank, pid),
                name=self._thread_names.get((trace_id, rank, pid, tid)) or f"thread {tid}",
                sibling_merge_key=str(tid),
            )
        return self._timelines[key]

    def findings(self, rank: int | None) -> Timeline:
        name = "Findings" if rank is None else f"Findings (rank {rank})"
        return self._timelines.setdefault(name, Timeline(self, name=name, sibling_merge_key=name))

    def counter(self, trace_id: str, rank: int | None, pid: int | None, name: str | None) -> int:
        key = (self._process_key(trace_id, rank, pid), name)
        if key not in self._counters:
            parent = self._process(trace_id, rank, pid or 0)
            self._counters[key] = self.add(parent_uuid=parent, name=name, counter={})
        return self._counters[key]

    def finish(self) -> None:
        for timeline in self._timelines.values():
            timeline.finish()

    def _process_key(self, trace_id: str, rank: int | None, pid: int | None) -> Hashable:
        """Profiling cycles are one process: those of a rank, or else of a main thread."""
        return self._mains.get(trace_id, trace_id) if rank is None else rank, pid

    def _process(self, trace_id: str, rank: int | None, pid: int) -> int:
        """A process keeps its pid unless another rank has taken it, or it does not fit."""
        key = self._process_key(trace_id, rank, pid)
        if key not in self._processes:
            name = self._process_names.get(key) or "process"
            if rank is not None and not name.startswith(f"rank {rank}: "):
                name = f"rank {rank}: {name}"
            shown = pid if pid in self._free_pids else next(self._spare_pids)
            self._free_pids.discard(pid)
            if shown != pid and pid >= 0:
                name = f"{name} ({pid})"
            self._processes[key] = self.add(process={"pid": shown, "process_name": name})
        return self._processes[key]


def _ids(thread: Row) -> tuple[str, int | None, int, int]:
    return thread["trace_id"], thread["rank"], thread["pid"], thread["tid"]
