"""Find the compile log of each trace among those that lie beside it, and report the others."""

import contextlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from dltoolkit.common.errors import TraceError
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.enrich.jit.log import Compile, Writer, read_log, writer_of
from dltoolkit.ingest.trace import Identity

EPOCH_NS = 10**18  # A trace that starts earlier than this is not on the wall clock.
LATEST_NS = 1 << 62
OLDEST_NS = 14 * 24 * 3600 * 10**9  # How long before a trace its code can have been compiled.


@dataclass(frozen=True)
class Seen:
    """What a trace shows of compiled code."""

    regions: set[str]
    keys: set[str]


class Logs:
    def __init__(self, run: Linked) -> None:
        self._run = run
        self._writers: dict[Path, Writer] = {}
        self._read: dict[Path, list[Compile]] = {}
        self._faults: dict[Path, str] = {}
        self._used: set[Path] = set()
        for path in dict.fromkeys(f.path for f in run.side_files if f.kind == "compile-log"):
            try:
                if writer := writer_of(path):
                    self._writers[path] = writer
                    self._faults[path] = "it was written by another process"
            except TraceError as error:
                self._faults[path] = str(error)

    def candidates(self, trace: Identity) -> list[Path]:
        return [
            path
            for path, writer in self._writers.items()
            if writer.pid == trace.pid
            and (writer.rank == trace.rank or None in (writer.rank, trace.rank))
        ]

    def compiles(self, trace: Identity, seen: Seen) -> dict[str, Compile]:
        """By region, the compiles up to the trace's end. Empty if no log is the trace's.

        In containers every job has the same pid, so of the logs that fit, the latest counts.
        """
        fitting = []
        for path in self.candidates(trace):
            try:
                if path not in self._read:
                    self._read[path] = read_log(path)
                compiles = self._until_end(self._read[path], trace)
                _check(compiles, seen)
                fitting.append((max(c.start_ns for c in compiles.values()), path, compiles))
                self._faults[path] = "a later run wrote the log that fits"
            except TraceError as error:
                self._faults[path] = str(error)
        if not fitting:
            return {}
        _, path, compiles = max(fitting, key=lambda found: found[:2])
        self._used.add(path)
        return compiles

    def _until_end(self, compiles: list[Compile], trace: Identity) -> dict[str, Compile]:
        """What compiles later, as the detailed steps of `dltoolkit record` may, does not count."""
        if any(not 0 <= ns < LATEST_NS for c in compiles for ns in (c.start_ns, c.dur_ns or 0)):
            raise TraceError("it is damaged: it holds impossible times")
        if trace.start_ns < EPOCH_NS:
            return {c.region: c for c in compiles}
        first_ns = trace.start_ns - OLDEST_NS
        last_ns = min([trace.end_ns, *_detail_starts(self._run, trace)])
        return {c.region: c for c in compiles if first_ns <= c.start_ns <= last_ns}

    def warnings(self) -> list[str]:
        by_fault = defaultdict(list)
        for path, fault in self._faults.items():
            if path not in self._used:
                by_fault[fault].append(path.name)
        return [
            f"Left out the compile log {names[0]}"
            + (f" and {len(names) - 1} more like it" if names[1:] else "")
            + f": {fault}."
            for fault, names in by_fault.items()
        ]


def _check(compiles: dict[str, Compile], seen: Seen) -> None:
    if not compiles:
        raise TraceError("it holds no finished compile from the time of this run")
    if missing := seen.regions - compiles.keys():
        raise TraceError(
            f"it lacks the compiled region {min(missing)}, so it is from another run or cut short"
        )
    keys = {graph.key for c in compiles.values() for graph in c.graphs if graph.key}
    if keys and seen.keys and not keys & seen.keys:
        raise TraceError("its graphs are not the trace's, so it is from another run")


def _detail_starts(run: Linked, trace: Identity) -> list[int]:
    """When recording began to change the program, by the notes on this trace."""
    starts = []
    for file in run.side_files:
        if file.kind == "recording":
            # The step that reads the rest of the notes reports them if they are damaged.
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
                notes = json.loads(file.path.read_bytes())
                if Path(notes["trace"]["path"]).name == trace.file.path.name:
                    starts.append(int(notes["detail_start_ns"]))
    return [start for start in starts if start > trace.start_ns]
