"""Read what the sampled steps recorded. Times count from the start of their lane."""

from dataclasses import dataclass

import numpy as np

from dltoolkit.analyses.replay.columns import Columns, fetch, join
from dltoolkit.analyses.replay.sample import LONGEST_QUEUE_NS, Sample
from dltoolkit.common import causes
from dltoolkit.db.database import literal
from dltoolkit.store import library
from dltoolkit.store.analysis import Tables

CAUSES = tuple(name for name, cause in causes.CAUSES.items() if cause.of_host)
KERNEL, TRANSFER, MEMORY, COLLECTIVE, HOST_COLLECTIVE = range(5)
SYNC, COPY, FREE, STREAM_WAIT, GRAPH, QUEUE, GATHER = range(7)
DEVICE, STREAM, EVENT, ARRAY = range(4)  # What a sync is for.

# Beside a device, a span has the cause that `idle_causes` would give it if the device waited.
_IDLE = library.load("idle_causes", documented=False).parameters
_BESIDE_DEVICE = f"""(
SELECT * REPLACE (if(dur_ns <= {_IDLE["short_gap_ns"].default}, brief_cause, cause) AS cause)
FROM span_causes)"""
_ALONE = "(SELECT trace_id, rank, step, h.* FROM host_causes h JOIN windows USING (window_id))"
_END = "e.start_ns + e.dur_ns"
_TIMES = f"lane, e.start_ns - from_ns AS start, {_END} - from_ns AS stop, e.event_id"

_WORK = f"""{_TIMES}, device, stream, launch_id, launch_ns - from_ns AS launch,
    launch_ns + launch_dur_ns - from_ns AS launched,
    CASE WHEN communication THEN {COLLECTIVE} WHEN kind = 'kernel' THEN {KERNEL}
        WHEN direction IN ('HtoD', 'DtoH') THEN {TRANSFER} ELSE {MEMORY} END AS kind"""

_CALLS = f"""(
SELECT *, CASE WHEN blocking = 'sync' THEN {SYNC} WHEN blocking = 'copy' THEN {COPY}
    WHEN kind = 'alloc' AND contains(name, 'Free') THEN {FREE}
    WHEN contains(name, 'StreamWaitEvent') THEN {STREAM_WAIT}
    WHEN contains(name, 'GraphLaunch') THEN {GRAPH} END AS reason
FROM runtime_calls WHERE reason IS NOT NULL)"""

# A newer profiler can record which stream or event each wait was for.
_SYNC_RECORDS = """
WITH found AS (
    SELECT lane, event_id, e.start_ns - from_ns AS start, category, name,
        json_transform(args, '{{"correlation": "BIGINT", "device": "BIGINT", "stream": "BIGINT",
            "wait_on_stream": "BIGINT", "wait_on_cuda_event_record_corr_id": "BIGINT"}}') AS a
    FROM {}
)
SELECT r.lane, c.event_id, r.a.device, r.a.stream AS waiter,
    if(r.name = 'Stream Sync', r.a.stream, r.a.wait_on_stream) AS awaited,
    if(r.name = 'Stream Sync', c.start, mark.start) AS mark
FROM found r
JOIN found c ON c.lane = r.lane AND c.a.correlation = r.a.correlation AND c.category <> r.category
LEFT JOIN found mark ON mark.lane = r.lane AND mark.category <> r.category
    AND mark.a.correlation = r.a.wait_on_cuda_event_record_corr_id
WHERE r.category = 'cuda_sync' AND awaited >= 0 AND mark IS NOT NULL ORDER BY r.lane, c.event_id"""
_SYNC_EVENTS = """(FROM events WHERE category = 'cuda_sync' OR kind = 'runtime'
    AND regexp_matches(name, 'EventRecord|StreamWaitEvent|(Event|Stream)Synchronize'))"""


@dataclass(frozen=True)
class Records:
    """Each is in order of `lane`."""

    spans: Columns
    work: Columns  # Device events, and the collectives that a background thread runs.
    calls: Columns  # Those that make the host or a stream wait, and launches of graphs.
    sync_records: Columns | None
    parts: Columns | None  # Of the collectives that were matched across ranks.


def spans_select(sample: Sample, columns: str) -> str:
    spans = sample.within(_BESIDE_DEVICE if sample.on_device else _ALONE, end=_END)
    return f"SELECT {columns} FROM {spans} ORDER BY lane, e.start_ns"


def work_select(sample: Sample, columns: str) -> str:
    work = sample.within("device_events", "least(e.launch_ns, e.start_ns)", f"{_END} + 1")
    return f"SELECT {columns} FROM {work} WHERE e.dur_ns >= 0 ORDER BY lane, e.event_id"


def read(tables: Tables, sample: Sample) -> Records:
    cause = f"list_position({literal(CAUSES)}, cause) - 1 AS cause"
    spans = fetch(tables, spans_select(sample, f"{_TIMES}, {cause}, top_op IS NOT NULL AS is_op"))
    names = ("lane", "start", "stop", "event_id", "device", "stream", "launch_id", "launch")
    work = Columns(**dict.fromkeys((*names, "launched", "kind", "row"), np.empty(0)))
    calls = Columns(**dict.fromkeys((*names[:4], "reason", "scope"), np.empty(0)))
    sync_records = parts = None
    if sample.on_device:
        work = fetch(tables, work_select(sample, _WORK))
        work = work.plus(row=np.arange(len(work)))
        calls = fetch(tables, _calls_select(sample))
        if len(np.unique(work.stream)) > 1 and tables.scalar(
            "SELECT 1 FROM events WHERE category = 'cuda_sync' LIMIT 1"
        ):
            sync_records = fetch(tables, _SYNC_RECORDS.format(sample.within(_SYNC_EVENTS)))
    if np.isin(spans.cause, [CAUSES.index("communication"), CAUSES.index("host-comm")]).any():
        work = join([work, fetch(tables, _host_collectives_select(sample))])
        work = work[np.argsort(work.lane, kind="stable")]
    if (work.kind >= COLLECTIVE).any() and len({lane.rank for lane in sample.lanes}) > 1:
        parts = fetch(tables, _parts_select(sample))
    return Records(spans, work, calls, sync_records, parts)


def _calls_select(sample: Sample) -> str:
    return f"""
    SELECT {_TIMES}, reason,
        CASE WHEN contains(name, 'StreamSynchronize') THEN {STREAM}
            WHEN contains(name, 'EventSynchronize') THEN {EVENT}
            WHEN regexp_matches(name, 'Synchronize|Free') THEN {DEVICE} ELSE {ARRAY} END AS scope
    FROM {sample.within(_CALLS)} WHERE dur_ns IS NOT NULL ORDER BY lane, start"""


def _host_collectives_select(sample: Sample) -> str:
    """Each thread that runs them counts as a stream."""
    events = """(FROM events SEMI JOIN (FROM collectives WHERE device IS NULL)
        USING (trace_id, event_id))"""
    return f"""
    SELECT {_TIMES}, -1 AS device, tid AS stream, event_id AS launch_id, start AS launch,
        start AS launched, {HOST_COLLECTIVE} AS kind, -1 AS row
    FROM {sample.within(events, end=_END)}"""


def _parts_select(sample: Sample) -> str:
    parts = sample.within("collectives", f"e.start_ns - {LONGEST_QUEUE_NS}", _END)
    return f"""
    SELECT lane, event_id, dense_rank() OVER (ORDER BY collective_id) AS collective, parts,
        transfer_ns AS transfer, parts < group_size AS blind,
        arrival_ns - (e.start_ns - from_ns) - min(arrival_ns) OVER () AS origin
    FROM {parts}
    WHERE parts > 1 ORDER BY lane, event_id"""
