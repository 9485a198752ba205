"""What a store would lose if a new run took the place of one that it holds.

Scratch disks purge and cut files, and the store may by then be the only copy. The two runs' tables
are compared, rather than their files, since a file may also have been compressed or renamed.
"""

import os
from dataclasses import dataclass

import duckdb

from dltoolkit.common.errors import StoreError, reason
from dltoolkit.db import database
from dltoolkit.db.database import Row
from dltoolkit.store import tables
from dltoolkit.store.runs import Manifest, StoredRun

# What side files add to a trace: a table, and how much of that it holds.
_ADDED = {
    "the recording's notes": ("traces", "count(metadata ->> '$.recording')"),
    "exact source lines": ("ops", "count(*) FILTER (source_exact)"),
    "shapes": ("ops", "count(input_dims)"),
    "the dataflow graph": ("dataflow_nodes", "count(*)"),
    "tensors": ("tensors", "count(*)"),
    "compilations": ("compilations", "count(*) + count(source_line)"),
    "graph breaks": ("graph_breaks", "count(*) + count(source_line)"),
    "the sources of fused kernels": ("fusion_sources", "count(*) + count(source_line)"),
}
_EVENTS = "count(*) AS events, arg_min((pid, start_ns), event_id)::VARCHAR AS first_event"


@dataclass(frozen=True)
class Difference:
    lost: list[str]
    has_other_traces: bool  # The new run has a recording that the old one does not.


def compare(old: StoredRun, new: StoredRun) -> Difference:
    if contents(old.manifest, "trace") and contents(old.manifest) <= contents(new.manifest):
        return Difference([], True)
    try:
        stored = _describe(old)
    except (StoreError, duckdb.Error) as error:
        return Difference([f"the stored run cannot be compared ({reason(error)})"], True)
    found, lost = _describe(new), []
    others = {trace["trace_id"] for trace in found}
    for trace in stored:
        name = os.path.basename(trace["path"])
        now = next((t for t in found if t["path"] == trace["path"]), None) or next(
            (t for t in found if t["rank"] == trace["rank"] and _is_one_recording(trace, t)), None
        )
        if now is None:
            lost.append(f"{name} is gone or cannot be read")
            continue
        if same := _is_one_recording(trace, now):
            others.discard(now["trace_id"])
        if (same or now["damaged"]) and now["events"] < trace["events"]:
            lost.append(f"{name} now has {now['events']:,} events, and had {trace['events']:,}")
        elif now["damaged"] and not trace["damaged"]:
            lost.append(f"{name} is now damaged")
        elif less := [k for k in _ADDED if now[k] < trace[k] and (same or not now[k])]:
            lost.append(f"{name} now lacks all or part of {', '.join(less)}")
    return Difference(lost, bool(others))


def contents(manifest: Manifest, kind: str | None = None) -> set[tuple[int, str]]:
    """Of the files that a run was made from. Empty for a run of format 1."""
    used = (origin for origin in manifest.origins or () if origin.kind != "unread")
    return {(origin.size, origin.checksum) for origin in used if kind in (None, origin.kind)}


def _is_one_recording(a: Row, b: Row) -> bool:
    """A file that is cut short keeps its first event, though perhaps not its earliest."""
    same_start = a["start_ns"] == b["start_ns"] or a["first_event"] == b["first_event"]
    return bool(same_start and b["base_ns"] in (a["base_ns"], None))


def _describe(run: StoredRun) -> list[Row]:
    with database.temporary() as db:

        def by_trace(table: str, columns: str) -> dict[str, Row]:
            select = f"SELECT trace_id, {columns} FROM ({tables.select([run], table)}) GROUP BY ALL"
            return {row["trace_id"]: row for row in database.rows(db, select)}

        traces = by_trace("traces", "path, rank, base_ns, start_ns, cut_off, warnings")
        events = by_trace("events", _EVENTS)
        added = {what: by_trace(table, f"{size} AS n") for what, (table, size) in _ADDED.items()}
    for trace_id, trace in traces.items():
        trace |= events.get(trace_id, {"events": 0, "first_event": trace_id})
        trace |= {what: rows.get(trace_id, {"n": 0})["n"] for what, rows in added.items()}
        repairs = run.manifest.repairs or ()
        trace["damaged"] = trace["cut_off"] or any(r.startswith(trace["path"]) for r in repairs)
    return list(traces.values())
